"""The latest values of the fields that are witnesses, and what they imply for a record.

A record looks up what is known when it arrives, and never waits. What is absent or out of date is NaN, and
that switches off the links which use it.
"""

from collections.abc import Mapping, Sequence
from itertools import filterfalse
from math import cos, inf, isnan, nan, sin, tau
from operator import add, mul
from statistics import median

from cps_edge.detect.features import is_weekend
from cps_edge.input.clock import DAY
from cps_edge.model.links import VIEWS, Link
from cps_edge.model.manifest import Baseline, Kind

SAME_ROUND = 0.05
"""Records within this share of their pace of each other may arrive in either order."""
REGULAR = (0.6, 1.4)
"""Only after a gap of about its usual length is a record compared with the one before."""
FEWEST_PEERS = 3
_LONGEST_SURGE, _SETTLING_RECORDS = 30, 2
_EXTRAPOLATING = 10.0
"""A linear fit is less sure beyond its data. With a witness a tenth of its range outside, errors count
half."""


class Slot:
    """One field's last two values, and its integral over time."""

    __slots__ = ("earlier", "earlier_time", "integral", "time", "value")

    def __init__(self) -> None:
        self.value = self.earlier = nan
        self.time = self.earlier_time = -inf
        self.integral = 0.0

    def note(self, value: float, time: float) -> None:
        if self.time > -inf:
            # A wild value must not take the precision of all later means with it.
            self.integral += max(-1e12, min(self.value, 1e12)) * min(time - self.time, DAY)
        self.earlier, self.earlier_time, self.value, self.time = self.value, self.time, value, time


class Party:
    """A source that is a witness or has some."""

    __slots__ = (
        *("beyond", "fields", "kind", "lead", "memory", "name", "outline"),
        *("rare", "time", "unchecked", "witnesses"),
    )

    def __init__(self, name: str, kind: Kind, outline: Baseline, lead: float) -> None:
        self.name, self.kind, self.outline = name, kind, outline
        self.fields: dict[int, Slot] = {}
        """Its own fields that any link uses."""
        self.witnesses: list[Slot] = []
        self.memory: list[tuple[float, float, float]] = []
        """For each witness at its latest record: the value, the one before, and the integral."""
        self.time, self.lead = -inf, lead
        """`lead` is how far its clock is ahead of the gateway's."""
        self.beyond: dict[int, float] = {}
        """The other sources' witnesses that are outside their usual range, and by what share of it."""
        self.rare: dict[int, tuple[int, int]] = {}
        """Its own fields that have lately been in a rare mode: records since it began, and since it ended."""
        self.unchecked: dict[int, int] = {}
        """The fields that no link could check in its latest record, and for how many in a row."""

    def note(self, values: Sequence[float], time: float) -> None:
        for index, slot in self.fields.items():
            if values[index] == values[index]:
                slot.note(values[index], time)

    def unguarded(self, records: int) -> list[str]:
        """The fields that no link has been able to check for more than so many records."""
        return [self.kind.fields[field].name for field, count in self.unchecked.items() if count > records]

    def withdraw(self, field: str | None) -> None:
        """Stop using a muted field as a witness. None stands for all of them."""
        for index, slot in self.fields.items():
            if field in (None, self.kind.fields[index].name):
                slot.time = slot.earlier_time = -inf

    def inputs(self, time: float, local: float) -> list[float]:
        """The inputs of its links, for the record that has just been noted."""
        earlier, self.time = self.time, time
        pace, gap = self.outline.interval or 0.0, time - earlier
        regular = self.memory and REGULAR[0] * pace <= gap <= REGULAR[1] * pace
        memory, gap = (self.memory, gap) if regular else ([(nan, nan, nan)] * len(self.witnesses), nan)
        if self.rare:
            self.rare = {at: (a + 1, b + 1) for at, (a, b) in self.rare.items() if b < _SETTLING_RECORDS}
        inputs: list[float] = []
        self.memory, self.beyond, in_rare_mode = [], {}, set()
        for slot, witness, remembered in zip(self.witnesses, self.outline.witnesses, memory, strict=True):
            age, low, high = witness.age, witness.lowest, witness.highest
            moment = SAME_ROUND * (age if age < pace else pace)
            until = inf if witness.source == self.name else time - moment
            last, since = (slot.value, slot.time) if slot.time < until else (slot.earlier, slot.earlier_time)
            if not (since < until and time - since <= age):
                last = nan
            elif (low is not None and last < low) or (high is not None and last > high):
                in_rare_mode.add(witness.source)
                if until == inf:
                    self._note_rare(witness.field)
                last = last if until == inf else nan
            elif (usual := witness.usual) and not usual[0] <= last <= usual[1]:
                self.beyond[len(self.memory)] = max(usual[0] - last, last - usual[1]) / (usual[1] - usual[0])
            integral = slot.integral + last * (time - slot.time)
            before, before_that, earlier_integral = remembered
            if witness.together and regular:
                before = last if abs(since - earlier) <= moment else nan
            inputs += last, before, (integral - earlier_integral) / gap, last - before, before - before_that
            self.memory.append((last, before, integral))
        angle = local % DAY * (tau / DAY)
        inputs += sin(angle), cos(angle), sin(2 * angle), cos(2 * angle), float(is_weekend(local))
        # One source in a rare mode may be lying. Two show that the plant is in it.
        return [nan] * len(inputs) if len(in_rare_mode) > 1 else inputs

    def surging(self) -> list[int]:
        """Its fields that are passing through a rare mode of the history, or have just left it."""
        return [at for at, (lasted, _) in self.rare.items() if lasted <= _LONGEST_SURGE]

    def _note_rare(self, name: str) -> None:
        at = [each.name for each in self.kind.fields].index(name)
        self.rare[at] = self.rare.get(at, (0, 0))[0], 0


def link_error(link: Link, inputs: Sequence[float], beyond: Mapping[int, float]) -> tuple[float, float]:
    """The error, and what it was divided by."""
    terms = map(mul, link.weights, map(inputs.__getitem__, link.inputs))
    if len(link.offsets) == 1:
        implied = sum(terms, link.offsets[0])
    else:
        known = list(filterfalse(isnan, map(add, terms, link.offsets)))
        implied = median(known) if len(known) >= FEWEST_PEERS else nan
    scale = 1 + link.growth * abs(implied)
    if beyond:
        scale *= 1 + _EXTRAPOLATING * max(beyond.get(each // len(VIEWS), 0.0) for each in link.inputs)
    return (inputs[link.target] - implied) / scale, scale
