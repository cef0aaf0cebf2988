"""Joining the values that a source sends in pieces into rows. docs/joining.md states the rules."""

import math
from collections.abc import Collection, Iterator
from heapq import heappop, heappush
from itertools import count
from typing import Any

from cps_edge.input.reading import Reading, record_key
from cps_edge.input.record import Record

PATIENCE = 4
"""A row whose rest is known to be coming waits so many times longer, so that a delay does not tear it."""
_LONGEST_TEXT = 256
"""Characters of a held value."""


class Held:
    """One source's latest values, and the row that they are making."""

    __slots__ = (
        *("awaited", "due", "fresh", "name", "open", "origins"),
        *("planned", "queued", "replaces", "rows", "stale", "values"),
    )

    def __init__(self, name: str, awaited: Collection[str] = (), *, planned: bool = False) -> None:
        self.name, self.planned, self.rows = name, planned, 0
        self.values: dict[str, Any] = {}
        self.origins: dict[str, Reading] = {}
        """For each field, the latest reading that covered it."""
        self.awaited = set(awaited)
        """A row is complete once these have been reported. With none, only a pause completes it."""
        self.stale: dict[str, float] = {}
        """The seconds for which a field's value is good, if they are limited."""
        self.fresh: set[str] = set()
        self.open: list[Reading] = []
        """The fields and readings of the row that is being made."""
        self.due, self.queued = math.inf, False
        self.replaces: str | None = None

    def take(self, reading: Reading, values: dict[str, Any], covered: Collection[str], keep: bool) -> None:
        """`covered` are the fields that the reading could have had. Unless `keep`, one that it lacks is
        missing."""
        for name in covered:
            if reading.retained and (known := self.origins.get(name)) and not _is_newer(reading, known):
                continue
            if name in values:
                value = values[name]
                self.values[name] = value[:_LONGEST_TEXT] if type(value) is str else value
            elif reading.retained:
                continue
            elif not keep:
                self.values.pop(name, None)
            self.origins[name] = reading

    def close(self, stale: float | None) -> Record:
        """End the open row. `stale` is the seconds for which every value is good, if the user has said."""
        last, newest = self.open[-1], max(reversed(self.open), key=lambda each: each.time or 0.0)
        row = last.alone()
        row.source, row.values = self.name, self.values.copy()
        row.replaces, self.replaces = self.replaces, None
        if newest.time is not None:
            row.time, row.timed = newest.time, True
        row.ref = next((each.ref for each in reversed(self.open) if each.ref is not None), None)
        if expired := {
            name: seconds
            for name, seconds in (dict.fromkeys(self.values, stale) if stale else self.stale).items()
            if name in row.values and name not in self.fresh and _age(self.origins[name], newest) > seconds
        }:
            row.values = {name: value for name, value in row.values.items() if name not in expired}
            row.error = (
                f"no value for {', '.join(sorted(expired)[:8])} in the last {min(expired.values()):g} s"
            )
        if any(each is not last for each in self.origins.values()):
            row.key = record_key(self.name, Reading("", row.values, newest.time, row.ref).content())
        self.rows, self.due, self.open = self.rows + 1, math.inf, []
        self.fresh.clear()
        return row

    def saved(self) -> Iterator[tuple[Reading, dict[str, Any]]]:
        """Each topic's latest reading, and the values that are held for it."""
        topics: dict[str, tuple[Reading, dict[str, Any]]] = {}
        for name, value in self.values.items():
            topics.setdefault(self.origins[name].sender, (self.origins[name], {}))[1][name] = value
        return iter(topics.values())


class Rows:
    """Decides when each source's row is complete."""

    def __init__(self, wait: float, stale: float | None) -> None:
        self._wait, self._stale = wait, stale
        self._queue: list[tuple[float, int, Held]] = []
        self._order = count()

    @property
    def deadline(self) -> float | None:
        """By the monotonic clock, nothing is due before this."""
        return self._queue[0][0] if self._queue else None

    def due(self, now: float) -> list[Record]:
        """The rows that have waited long enough."""
        rows = []
        while self._queue and self._queue[0][0] <= now:
            due, _, held = heappop(self._queue)
            held.queued = False
            if held.due <= due:
                rows.append(held.close(self._stale))
            elif held.open:
                self._enqueue(held)
        return rows

    def add(
        self, held: Held, reading: Reading, covered: Collection[str], keep: bool, *, settled: bool = True
    ) -> list[Record]:
        """The rows that a reading ends. Unless the source is `settled`, its row may have further parts."""
        rows, values = [], reading.values
        if (
            reading.event
            and held.open
            and (not held.fresh.isdisjoint(covered) or self._is_next(held, reading, covered))
        ):
            rows.append(held.close(self._stale))
        held.take(reading, values, covered, keep)
        if (
            reading.event
            and not held.open
            and held.planned
            and held.awaited
            and held.awaited.isdisjoint(covered)
        ):
            # Joined with the last round's values, this reading would look like a poll in which nothing moved.
            rows.append(reading.aside(held.name))
        elif reading.event:
            held.open.append(reading)
            held.fresh.update(covered)
            if settled and held.awaited and held.fresh >= held.awaited:
                rows.append(held.close(self._stale))
            else:
                expected = held.awaited and (held.planned or reading.time is not None)
                held.due = reading.monotonic + self._wait * (PATIENCE if expected else 1)
                self._enqueue(held)
        reading.values = {}
        return rows

    def _is_next(self, held: Held, reading: Reading, covered: Collection[str]) -> bool:
        """Whether a reading's own time shows that it belongs to the next round."""
        latest = held.open[-1].time
        if reading.time is None or latest is None or reading.time <= latest:
            return False
        before = held.origins.get(next(iter(covered), ""))
        period = reading.time - before.time if before and before.time else math.inf
        return reading.time - latest > min(self._wait, period / 2)

    def _enqueue(self, held: Held) -> None:
        if not held.queued:
            held.queued = True
            heappush(self._queue, (held.due, next(self._order), held))


def _age(earlier: Reading, later: Reading) -> float:
    if earlier.time is None or later.time is None:
        return later.monotonic - earlier.monotonic
    return later.time - earlier.time


def _is_newer(retained: Reading, known: Reading) -> bool:
    """A broker sends its retained message at each reconnect, however old it is."""
    if retained.time is None or known.time is None:
        return known.retained
    return retained.time >= known.time
