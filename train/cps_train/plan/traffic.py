"""What each topic of a log sends, and when."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.input.clock import CLOCK_IS_SET
from cps_edge.input.reading import Reading
from cps_edge.input.settings import JoinMode

MOST_FIELDS = 10_000
"""Of one topic."""
NEARLY_ALL = 0.9
_FEWEST_CHANGES, _CHANGED_SHARE = 3, 0.8
_MOST_SHAPES, _TIMED_SAMPLE = 16, 100
_IN_TIME = 10.0
"""Seconds by which a clock may be off, or a message late, and still count as right."""


@dataclass(slots=True)
class Traffic:
    """The readings of one source on one topic."""

    named: bool
    """A mapping gave the source."""
    stated: JoinMode | None
    """The mode that its mapping or its format gives."""
    count: int = 0
    timed: int = 0
    dated: int = 0
    """Of those that are timed, how many have a date, and not a count since the device started."""
    fields: Counter[str] = field(default_factory=Counter)
    arrivals: dict[str | None, "array[float]"] = field(default_factory=dict)
    """Of single values by name, and of other messages under None."""
    shapes: set[frozenset[str]] = field(default_factory=set)
    """The first few sets of fields that came together."""
    leads: list[float] = field(default_factory=list)
    """For the first few, how far their own time was ahead of their arrival."""
    toggles: int = 0
    """How many messages undid the one before, as a stop undoes a start."""
    _latest: tuple[object, object] = None, None
    _last: dict[str, Any] = field(default_factory=dict)
    _partial: Counter[str] = field(default_factory=Counter)
    _changed: Counter[str] = field(default_factory=Counter)

    def add(self, reading: Reading) -> None:
        values = reading.values
        if len(self.fields) + len(values) > MOST_FIELDS:
            room = [name for name in values if name not in self.fields][: MOST_FIELDS - len(self.fields)]
            values = {name: values[name] for name in (*room, *values.keys() & self.fields.keys())}
        self.fields.update(values.keys())
        if not reading.event or reading.late:
            return
        self.count += 1
        if reading.time is not None:
            self.timed, self.dated = self.timed + 1, self.dated + (reading.time > CLOCK_IS_SET)
            if len(self.leads) < _TIMED_SAMPLE:
                self.leads.append(reading.time - reading.arrived)
        for part in values if self.stated == "tags" or len(values) == 1 else (None,):
            if part not in self.arrivals:
                self.arrivals[part] = array("d")
            self.arrivals[part].append(reading.monotonic)
        if len(self.shapes) < _MOST_SHAPES:
            self.shapes.add(frozenset(values))
        if len(values) < len(self.fields) and not self.stated:
            self._partial.update(values.keys())
            self._changed.update(name for name, value in values.items() if self._last.get(name) != value)
        self._last.update(values)
        self.toggles += self._latest[0] == values != self._latest[1]
        self._latest = self._latest[1], values

    @property
    def has_clock(self) -> bool:
        return self.dated >= NEARLY_ALL * self.count > 0

    @property
    def lead(self) -> float:
        """Of a clock that is steadily wrong."""
        low, lead, high = np.quantile(self.leads, [0.25, 0.5, 0.75]) if self.has_clock else (0, 0, 0)
        return float(round(lead)) if high - low < _IN_TIME < abs(lead) else 0.0

    @property
    def reports_changes(self) -> bool:
        """Whether some field is often left out, and has a new value whenever only some fields come.

        A field that always comes with the same others belongs to a type of message, such as an alarm.
        """
        return any(
            self.fields[name] < NEARLY_ALL * self.count
            and self._changed[name] >= max(_FEWEST_CHANGES, _CHANGED_SHARE * count)
            and sum(name in shape for shape in self.shapes) > 1
            for name, count in self._partial.items()
        )

    @property
    def has_single_values(self) -> bool:
        """Whether it sends several fields, and always one at a time."""
        return len(self.arrivals) > 1 and None not in self.arrivals

    def times(self, part: str | None) -> Floats:
        """Of one field, or with None of all messages."""
        parts = self.arrivals.values() if part is None else [self.arrivals[part]]
        return np.sort(np.concatenate([np.empty(0), *parts]))
