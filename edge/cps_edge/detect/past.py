"""The five ways to look at a batch's past: lag, average, time since, seen and calendar.

Every array has a row for each record and a column for each watched field. Each way keeps its state in the
table under the name that it is given, and only once it is used.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cps_edge.arrays import Floats, Indices, Mask
from cps_edge.detect.batch import Batch
from cps_edge.detect.precision import rounding_step
from cps_edge.detect.seen import WINDOW, ages, repeats
from cps_edge.detect.table import Table
from cps_edge.detect.timeline import Moments
from cps_edge.input.clock import utc_offset
from cps_edge.model.manifest import ContextPlan, Field

LATEST = "latest"
"""The one column that outlives a long gap, so that the gap cannot hide a jump."""
ROUND = 1e-6
"""A value is a round number if it is within this share of a step from one."""


class Layout:
    """What the features of a kind need to know of its watched fields."""

    def __init__(self, plan: ContextPlan, fields: Sequence[Field]) -> None:
        self.timezone = plan.timezone
        self.held = np.array([each.held for each in fields])
        self.remembered = sorted({e.field for e in plan.features if e.kind in ("since_seen", "novelty")})
        self.sequenced = np.array([e.field for e in plan.features if e.kind == "repeats"], dtype=np.intp)
        self.fastest = np.array([each.fastest for each in fields])
        self.low = np.array([np.nan if each.low is None else each.low for each in fields])
        self.high = np.array([np.nan if each.high is None else each.high for each in fields])
        # One wild value would spoil an average for hundreds of records, so it is held near the range.
        margin = np.where(self.high == self.low, 1.0, self.high - self.low)
        self.lowest = np.nan_to_num(self.low - margin, nan=-np.inf)
        self.highest = np.nan_to_num(self.high + margin, nan=np.inf)
        steps, coarsest = np.array([(each.step, rounding_step(each)) for each in fields]).T
        self.band = np.maximum(steps, np.minimum(coarsest, 0.01)) / 2
        """The deadband: the least change that counts as a move."""
        self.rounding = np.where(coarsest > steps, coarsest, 1e300)
        """The step of round numbers. If live values cannot be coarser than history, only 0 is one."""


class Latest(NamedTuple):
    """For each record and field, about the last earlier record that had that field."""

    value: Floats
    clock: Floats
    records: Floats
    slot: Floats


class Past:
    def __init__(
        self, layout: Layout, batch: Batch, table: Table, moments: Moments, lags: tuple[Floats, Indices]
    ) -> None:
        """`lags` is from `Batch.lags`, of the watched fields and one column more."""
        self.layout, self.moments, self._batch, self._table = layout, moments, batch, table
        self._joined, self._places = lags
        self.values = self.lag(0)
        self.known: Mask = self.values == self.values
        self._averages: dict[str, Floats] = {}

    # Lag

    def lag(self, records: int) -> Floats:
        """NaN where that record lacked the field, or never came."""
        return self._joined.take(self._places - records, 0)[:, :-1]

    def lags(self, records: int) -> Floats:
        """By record, lag and field: so many before each record, the oldest first, and then itself."""
        return self._joined.take(self._places[:, None] + np.arange(-records, 1), 0)[..., :-1]

    @cached_property
    def latest(self) -> Latest:
        moments, (count, width) = self.moments, self.values.shape
        values = np.empty((count, len(Latest._fields), width))
        values[:, 0], values[:, 1] = self.values, moments.clock
        values[:, 2], values[:, 3] = moments.records, moments.slot
        held = self.hold(LATEST, values.reshape(count, -1), np.concatenate([self.known] * 4, axis=1))[0]
        return Latest(*held.reshape(values.shape).swapaxes(0, 1))

    @cached_property
    def has_past(self) -> Mask:
        """Whether the field has had a value since the source's past began."""
        return self.latest.slot >= self.moments.first_slot

    @cached_property
    def previous(self) -> Floats:
        """The last known value."""
        return np.where(self.has_past, self.latest.value, np.nan)

    def hold(self, name: str, values: Floats, taken: Mask) -> tuple[Floats, Floats]:
        """The latest value that was taken, before each record and after it."""
        return self._batch.hold(self._table.column(name, values.shape[1:], np.nan), values, taken)

    # Average

    def average(self, name: str, values: Floats, span: int, *, from_zero: bool = False) -> Floats:
        """Over about `span` of the values that are known. The first few are averaged evenly."""
        name = f"{name} over {span}"
        if name not in self._averages:
            batch, known = self._batch, values == values
            spans = np.full(values.shape, float(span))
            if not from_zero:
                spans = np.minimum(
                    batch.count(self._table.column(f"{name}, count", known.shape[1:]), known), span
                )
            state = self._table.column(name, values.shape[1:])
            averages, state[batch.sources] = batch.average(
                state.take(batch.sources, 0), np.where(known, values, 0.0), np.where(known, spans, np.inf)
            )
            self._averages[name] = np.where(known, averages, np.nan)
        return self._averages[name]

    # Time since

    def since(self, name: str, happened: Mask) -> tuple[Floats, Floats]:
        """Seconds since something last happened, leaving each record out and counting it. NaN if never."""
        clock = self.moments.clock
        before, after = self.hold(name, clock.repeat(happened.shape[1], axis=1), happened)
        return clock - before, clock - after

    @cached_property
    def moved(self) -> Mask:
        """Whether a value has moved by more than its last decimal place can show."""
        state = self._table.column("resting at", self.values.shape[1:], np.inf)
        return self._batch.deadband(state, self.values, self.layout.band)

    @cached_property
    def since_moved(self) -> Floats:
        return self.since("moved", self.moved)[1]

    # Seen

    @cached_property
    def age(self) -> Floats:
        """Seconds since this very value last occurred, among the latest distinct ones."""
        found = np.full(self.values.shape, np.nan)
        for field in self.layout.remembered:
            values = self.values[:, [field]] + 0.0  # That makes -0.0 the same as 0.0.
            found[:, field] = ages(self._batch, self._table, f"seen {field}", values, self.moments.clock)
        return np.where(self.known, found, np.nan)

    def repeats(self) -> Floats:
        """How many sampled windows in a row have occurred before. Moves that do not show are ignored."""
        fields, found = self.layout.sequenced, np.full(self.values.shape, np.nan)
        windows = (self.lags(WINDOW - 1)[:, :, fields] / (2 * self.layout.band[fields])).round() + 0.0
        found[:, fields] = repeats(self._batch, self._table, np.ascontiguousarray(windows.swapaxes(1, 2)))
        return found

    # Calendar

    @cached_property
    def local_time(self) -> Floats:
        """Seconds since 1970 on the site's wall clock, in a single column."""
        times, zone = self.moments.calendar, self.layout.timezone
        return times + [[utc_offset(zone, each)] for each in times[:, 0].tolist()] if zone else times
