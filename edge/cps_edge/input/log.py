"""Logs: a broker's messages as they arrived, one JSON object a line.

`cps-edge record` begins with a line about the log itself. The others have the keys that `mosquitto_sub -F %j`
writes, so both are read alike.
"""

import math
from base64 import b64decode, b64encode
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from cps_edge.errors import BadInput, UserError
from cps_edge.input.clock import parse_time
from cps_edge.input.record import Message
from cps_edge.input.recording import line_batches
from cps_edge.input.settings import InputSettings
from cps_edge.stored import check_version

VERSION = 1
_LONGEST_LINE = 64_000_000
_TRIED_LINES, _NAMED_LINES = 5, 5
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError, BadInput)


class Header(Struct, omit_defaults=True):
    cps_log: int
    filters: tuple[str, ...] = ()
    input: InputSettings = InputSettings()


class _Line(Struct, omit_defaults=True, gc=False):
    tst: float | str
    topic: str
    qos: int
    retain: int | bool
    payload: Any = None
    base64: str | None = None
    """In place of a payload that is not UTF-8 text."""


class _Versioned(Struct):
    cps_log: int


_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(_Line, strict=False).decode


def header_line(filters: Sequence[str], settings: InputSettings) -> bytes:
    return _encode(Header(VERSION, tuple(filters), settings)) + b"\n"


def log_line(message: Message) -> bytes:
    line = _Line(round(message.arrived, 6), message.topic, message.qos, int(message.retained))
    try:
        line.payload = message.payload.decode()
    except UnicodeError:
        line.base64 = b64encode(message.payload).decode()
    return _encode(line) + b"\n"


def open_lines(path: Path) -> tuple[bool, Generator[list[bytes], None, None]]:
    """Whether a file is a log, and its lines in batches. Standard input cannot be opened twice."""
    batches = line_batches(path, _LONGEST_LINE)
    first = next((each for each in batches if any(map(bytes.strip, each))), [])

    def all_lines() -> Generator[list[bytes], None, None]:
        yield first
        yield from batches

    return _is_log(first), all_lines()


def _is_log(lines: Iterable[bytes]) -> bool:
    """By its first few lines, any of which may be damaged."""
    for line in islice(filter(bytes.strip, lines), _TRIED_LINES):
        for kind in (_Line, _Versioned):
            try:
                msgspec.json.decode(line, type=kind, strict=False)
            except _UNREADABLE:
                continue
            return True
    return False


class LogReader:
    """Reads one log, or several in turn."""

    def __init__(self) -> None:
        self.headers: list[Header] = []
        self.bad_lines = 0
        self._named: list[str] = []
        self._arrived, self._set_back = -math.inf, 0.0

    @property
    def problem(self) -> str | None:
        if not self.bad_lines:
            return None
        more = ", ..." * (self.bad_lines > len(self._named))
        return f"Lines that are no message are left out: {self.bad_lines:,} ({', '.join(self._named)}{more})."

    def messages(self, path: Path) -> Iterator[Message]:
        return chain.from_iterable(self.batches(path, line_batches(path, _LONGEST_LINE)))

    def batches(self, path: Path, lines: Iterable[list[bytes]]) -> Iterator[list[Message]]:
        number = 0
        for batch in lines:
            messages = []
            for number, line in enumerate(batch, number + 1):  # noqa: B020
                try:
                    messages.append(self._message(_decode(line)))
                except _UNREADABLE:
                    self._take_other(line, path, number)
            yield messages

    def _message(self, line: _Line) -> Message:
        # mosquitto writes local time, a Z, and then the true offset.
        arrived = parse_time(
            line.tst.replace("Z+", "+").replace("Z-", "-") if type(line.tst) is str else line.tst
        )
        if type(line.payload) is str:
            payload = line.payload.encode()
        else:  # With %J, mosquitto writes a payload of JSON as it is.
            payload = b64decode(line.base64 or "") if line.payload is None else _encode(line.payload)
        if arrived < self._arrived:  # The recorder's clock was set back.
            self._set_back += self._arrived - arrived
        self._arrived, qos = arrived, 1 if line.qos else 0
        return Message(line.topic, payload, arrived, bool(line.retain), qos, arrived + self._set_back)

    def _take_other(self, line: bytes, path: Path, number: int) -> None:
        if not line.strip():
            return
        try:
            check_version(msgspec.json.decode(line, type=_Versioned).cps_log, VERSION, path)
        except _UNREADABLE:
            self.bad_lines += 1
            if len(self._named) < _NAMED_LINES:
                self._named.append(f"{path.name} line {number}")
            return
        try:
            self.headers.append(msgspec.json.decode(line, type=Header))
        except msgspec.ValidationError as error:
            raise UserError(f"{path}: the settings in line {number} cannot be read: {error}") from None
