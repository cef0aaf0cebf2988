"""The site's table: every source that the gateway follows, and its row in its kind's arrays."""

import math
from collections.abc import Container, Iterator

from cps_edge.detect.detector import Detector
from cps_edge.detect.table import NOBODY
from cps_edge.detect.timeline import Timeline
from cps_edge.input.clock import DAY
from cps_edge.model.baselines import DEFAULT
from cps_edge.model.manifest import Baseline

ESTABLISHED = 3
"""A source with this many judged records counts as a real device, and is watched for silence."""
FORGOTTEN_SECONDS = 7 * DAY
"""A source that the model does not know may lose its place after so long a silence."""
_STRAY_SECONDS, _SWEEP_SECONDS = 3_600, 600
_SOURCE_BYTES = 1_200
"""For a source's Python objects, beside its row."""
_MOST_STRANGERS = 1_000
"""Sources that fit no kind are listed apart, so that junk takes no device's place."""
_NO_BASELINE = Baseline()


class Source:
    __slots__ = (
        *("accepted", "alone", "baseline", "blamed", "detector", "heard", "inputs", "known"),
        *("name", "pauses", "rejected", "row", "seen", "timeline", "timer"),
    )

    def __init__(self, name: str, *, known: bool = False) -> None:
        self.name, self.known = name, known
        self.detector: Detector | None = None
        self.baseline, self.row = DEFAULT, NOBODY
        self.timeline: Timeline | None = None
        """Only a source with a row has one."""
        self.seen, self.accepted = -math.inf, 0
        # The rest is what its health is judged by.
        self.heard: float | None = None
        self.inputs, self.timer = 0, False
        self.pauses: tuple[float, ...] = ()
        self.rejected = self.alone = 0.0
        """The shares of its recent records that were rejected, and that lacked context."""
        self.blamed: dict[int, tuple[int, int]] | None = None
        """For each field: a bit for each recent record that blamed it, as of so many inputs."""

    @property
    def outline(self) -> Baseline:
        return self.detector.baselines.outlines[self.baseline] if self.detector else _NO_BASELINE

    @property
    def is_established(self) -> bool:
        return self.known or self.accepted >= ESTABLISHED

    def has_gone(self, now: float) -> bool:
        patience = FORGOTTEN_SECONDS if self.is_established else _STRAY_SECONDS
        return not self.known and now - self.seen > max(patience, 3 * (self.outline.interval or 0))


class Site:
    """The model's sources always have a row. Others get a spare one, first come first served."""

    def __init__(self, spares: int, spare_bytes: float) -> None:
        self.sources: dict[str, Source] = {}
        self.spares = self._bytes = self._strangers = 0
        self._most_spares, self._most_bytes = spares, spare_bytes
        self._rows: dict[Detector, int] = {}
        self._free: dict[Detector, list[int]] = {}
        self._full, self._swept = False, -math.inf

    def __iter__(self) -> Iterator[Source]:
        return iter(self.sources.values())

    @property
    def share_used(self) -> float:
        return max(self.spares / self._most_spares, self._bytes / self._most_bytes)

    @property
    def limit(self) -> str:
        """The one that is nearest, in words."""
        if self.spares >= self._most_spares:
            return f"at its limit of {self.spares:,} sources beside the model's (input.limits.sources)"
        return f"out of the memory that it may use (memory_mb), with {len(self.sources):,} sources"

    def place(self, source: Source, detector: Detector | None, baseline: int = DEFAULT) -> None:
        """Begin a source afresh as one of this kind, or of none. If there is no room, it gets no row."""
        self._forget(source.name)
        source.detector, source.baseline = detector, baseline
        if detector is None:
            if self._strangers < _MOST_STRANGERS:
                self.sources[source.name], self._strangers = source, self._strangers + 1
            else:
                self._full = True
            return
        size = detector.row_bytes + _SOURCE_BYTES
        if not source.known:
            if self.spares >= self._most_spares or self._bytes + size > self._most_bytes:
                self._full = True
                return
            self.spares, self._bytes = self.spares + 1, self._bytes + size
        if free := self._free.get(detector):
            source.row = free.pop()
        else:
            source.row = self._rows[detector] = self._rows.get(detector, NOBODY) + 1
        detector.past.clear(source.row)
        detector.scores.table.clear(source.row)
        source.timeline = Timeline(source.outline, detector.kind.context)
        self.sources[source.name] = source

    def _forget(self, name: str) -> None:
        if (source := self.sources.pop(name, None)) is None:
            return
        if (detector := source.detector) is None:
            self._strangers -= 1
            return
        self._free.setdefault(detector, []).append(source.row)
        source.row, source.timeline = NOBODY, None
        if not source.known:
            self.spares, self._bytes = self.spares - 1, self._bytes - detector.row_bytes - _SOURCE_BYTES

    def wants_sweep(self, now: float) -> bool:
        return self._full and now - self._swept >= _SWEEP_SECONDS

    def sweep(self, now: float, gone: str | None, spared: Container[str]) -> None:
        """Free the places of those that have gone. An invented source never evicts one that still speaks."""
        names = [gone] if gone else []
        if self.wants_sweep(now):
            self._full, self._swept = False, now
            names += [each.name for each in self if each.has_gone(now)]
        for name in names:
            if name not in spared:
                self._forget(name)
