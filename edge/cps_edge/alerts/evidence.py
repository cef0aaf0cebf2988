"""The records around each incident: as recordings in a folder of bounded size, and as messages."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from cps_edge.alerts.alert import Alert

LEAD_IN_RECORDS = 100
MAX_FILES = 1_000
MAX_PUBLISHED_RECORDS = 2_000
MAX_PUBLISHED_BYTES = 2_000_000
_PART_RECORDS = 100
"""A message for each record would soon fill the queue that a broker keeps for an absent console."""
_PART_BYTES = 64_000
"""Half of what the strictest brokers take."""
_MAX_WRITING, _MOST_SOURCES = 32, 5
_REMEMBERED_BYTES = 2_000_000
_SHARE_OF_ONE_FILE = 0.1
_NAMES = "incident-" + "[0-9a-f]" * 16 + ".jsonl"

Line = tuple[str, bytes]
"""A record's source, and its line in a recording."""


class LeadIn:
    """The latest lines of all sources."""

    def __init__(self, context: Callable[[str], Sequence[str]]) -> None:
        """`context` gives the sources without which one's records and commands cannot be judged again."""
        self._context = context
        self.clear()

    def sources(self, alert: Alert) -> set[str]:
        return {alert.source, *alert.sources[:_MOST_SOURCES], *self._context(alert.source)[:_MOST_SOURCES]}

    def clear(self) -> None:
        self._lines: deque[Line] = deque()
        self._bytes = 0

    def add(self, source: str, line: bytes) -> None:
        self._lines.append((source, line))
        self._bytes += len(line)
        while self._bytes > _REMEMBERED_BYTES:
            self._bytes -= len(self._lines.popleft()[1])

    def cut(self, source: str) -> None:
        """An incident has ended, and must not be in the next one's evidence."""
        self.add(source, b"")

    def of(self, alert: Alert) -> list[bytes]:
        """Those of its source, and its other sources' over the same time."""
        lines, own, sources = list[bytes](), 0, self.sources(alert)
        for source, line in reversed(self._lines):
            if source == alert.source and (not line or (own := own + 1) > LEAD_IN_RECORDS):
                break
            if line and source in sources and (source == alert.source or len(lines) < 4 * LEAD_IN_RECORDS):
                lines.append(line)
        return lines[::-1]


class Part(Struct, kw_only=True):
    """A message on the evidence topic."""

    version: Literal[1] = 1
    incident: str
    first: int
    """The position of its first record among the incident's, from 0."""
    records: list[Raw]


@dataclass(slots=True)
class _Publishing:
    sources: set[str]
    unsent: list[Raw] = field(default_factory=list)
    unsent_bytes: int = 0
    records: int = 0
    bytes: int = 0


class EvidenceMessages:
    """A part falls due with each of an incident's alerts, and whenever one is full."""

    def __init__(self, lead_in: LeadIn) -> None:
        self._lead_in = lead_in
        self.clear()

    def clear(self) -> None:
        self._open: dict[str, _Publishing] = {}
        self._due: list[bytes] = []

    def keep(self, line: Line | None, alerts: Sequence[Alert]) -> None:
        if line:
            for incident in [each for each, own in self._open.items() if line[0] in own.sources]:
                self._add(incident, line[1])
        for alert in alerts:
            if alert.state == "open" and len(self._open) < _MAX_WRITING:
                self._open[alert.incident] = _Publishing(self._lead_in.sources(alert))
                for earlier in self._lead_in.of(alert):
                    self._add(alert.incident, earlier)
            elif own := self._open.get(alert.incident):
                own.sources |= self._lead_in.sources(alert)
            self._finish_part(alert.incident)
            if alert.state == "close":
                self._open.pop(alert.incident, None)

    def take(self) -> list[bytes]:
        due, self._due = self._due, []
        return due

    def _add(self, incident: str, line: bytes) -> None:
        if not (own := self._open.get(incident)):
            return
        if len(own.unsent) >= _PART_RECORDS or own.unsent_bytes + len(line) > _PART_BYTES:
            self._finish_part(incident)
        own.unsent.append(Raw(line.rstrip()))
        own.unsent_bytes += len(line)
        own.records += 1
        own.bytes += len(line)
        if own.records >= MAX_PUBLISHED_RECORDS or own.bytes >= MAX_PUBLISHED_BYTES:
            self._finish_part(incident)
            del self._open[incident]

    def _finish_part(self, incident: str) -> None:
        if (own := self._open.get(incident)) and own.unsent:
            part = Part(incident=incident, first=own.records - len(own.unsent), records=own.unsent)
            self._due.append(msgspec.json.encode(part))
            own.unsent, own.unsent_bytes = [], 0


class EvidenceFiles:
    def __init__(self, folder: Path, megabytes: float, lead_in: LeadIn) -> None:
        self._folder, self._capacity, self._lead_in = folder, megabytes * 1e6, lead_in
        self._writing: dict[str, set[str]] = {}
        """The sources of each file whose incident is open."""
        self._sizes: dict[str, int] = {}
        """Of every file, the oldest first."""
        self._stored_bytes = 0
        self._surveyed = False

    def keep(self, line: Line | None, alerts: Sequence[Alert]) -> None:
        """Take a record and the alerts that it raised, and name each new file in its alert.

        After an OSError the open files are left as they are, and the next incident tries the disk again.
        """
        try:
            if line and self._writing:
                self._write(*line)
            for alert in alerts:
                if alert.state == "open" and len(self._writing) < _MAX_WRITING:
                    alert.evidence = self._begin(alert)
                elif _name(alert) in self._writing:
                    self._writing[_name(alert)] |= self._lead_in.sources(alert)
        except OSError:
            self._writing.clear()
            self._surveyed = False
            raise
        for alert in alerts:
            if alert.state == "close":
                self._writing.pop(_name(alert), None)

    def _begin(self, alert: Alert) -> str:
        if not self._surveyed:
            self._survey()
        name = _name(alert)
        self._remove(name)
        self._sizes[name], self._writing[name] = 0, self._lead_in.sources(alert)
        self._append(name, self._lead_in.of(alert))
        return name

    def _survey(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        files = sorted(self._folder.glob(_NAMES), key=lambda path: path.stat().st_mtime)
        self._sizes = {path.name: path.stat().st_size for path in files}
        self._stored_bytes, self._surveyed = sum(self._sizes.values()), True

    def _write(self, source: str, line: bytes) -> None:
        for name in list(self._writing):
            if source in self._writing.get(name, ()):
                self._append(name, [line])

    def _append(self, name: str, lines: list[bytes]) -> None:
        content = b"".join(lines)
        room = int(self._capacity * _SHARE_OF_ONE_FILE) - self._sizes[name]
        if len(content) > room:
            content = content[: content.rfind(b"\n", 0, room) + 1]
            del self._writing[name]
        while self._stored_bytes + len(content) > self._capacity or len(self._sizes) > MAX_FILES:
            self._remove(next(other for other in self._sizes if other != name))
        with (self._folder / name).open("ab") as file:
            file.write(content)
        self._sizes[name] += len(content)
        self._stored_bytes += len(content)

    def _remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)
        self._stored_bytes -= self._sizes.pop(name, 0)
        self._writing.pop(name, None)


def _name(alert: Alert) -> str:
    return f"incident-{alert.incident}.jsonl"
