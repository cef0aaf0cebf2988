"""One source's normal rows, made ready to learn from."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cps_edge.arrays import Floats, Mask
from cps_edge.detect.precision import rounding_step
from cps_edge.model.manifest import Field
from cps_export.fields import STRAY_WIDTHS
from cps_train.data.rows import NORMAL, Rows
from cps_train.evaluation.alerting import mean_interval
from cps_train.recipes.auto.roles import DISCRETE, MOST_LEVELS
from cps_train.recipes.auto.table import Column, Table, field_of, is_clock


class History:
    def __init__(self, rows: Rows, like: Table, seed: int = 0) -> None:
        """`like` gives the kind's fields and context."""
        order = np.flatnonzero(rows.labels == NORMAL)
        if rows.times is None:
            order = np.random.default_rng(seed).permutation(order)
        rows = rows.take(order[np.argsort(rows.streams[order], kind="stable")])
        self.learning: Mask = np.ones(len(rows), dtype=bool) if rows.vouched is None else ~rows.vouched
        """The rows to learn from. The others are those that the user has called a false alarm, and limits are
        widened to pass them."""
        values = rows.values.copy()
        for column, field in zip(values.T, like.fields, strict=True):
            if field.vocabulary is None:
                column[_strays(column, self.learning)] = np.nan
        self.table = Table(replace(rows, values=values), like.fields, like.plan, like.baselines)
        self.fields: Sequence[Field] = like.fields
        self.times = rows.times
        self.pace = mean_interval(rows) if like.plan else None
        self._magnitudes: dict[Column, float] = {}

    def __len__(self) -> int:
        return len(self.learning)

    def __getitem__(self, column: Column) -> Floats:
        return self.table[column]

    def prepare(self, columns: Iterable[Column]) -> None:
        self.table.prepare(columns)

    def without(self, rows: Mask) -> "History":
        return History(self.table.rows.take(~rows), self.table)

    @cached_property
    def rounded(self) -> Table:
        """The same rows, rounded as coarsely as live values may be."""
        table = self.table
        steps = [min(rounding_step(e), 1.0 if e.role == "counter" else math.inf) for e in self.fields]
        rows = replace(table.rows, values=(table.rows.values / steps).round() * steps)
        return Table(rows, table.fields, table.plan, table.baselines)

    @cached_property
    def levels(self) -> list[Floats]:
        """Each field's distinct values."""
        return [np.unique(each[~np.isnan(each)]) for each in self.table.rows.values[self.learning].T]

    def is_discrete(self, index: int) -> bool:
        return self.table.watched[index].role in DISCRETE

    def tolerance(self, index: int) -> float:
        """How far rounding may move a live value."""
        return rounding_step(self.table.watched[index]) / 2

    def noise(self, column: Column) -> float:
        """How far a column may be off by rounding or jitter alone."""
        index, kind = field_of(column), "" if isinstance(column, int) else column.kind
        if is_clock(column):
            return 1e-3
        if index in (self.table.gap, self.table.repeat):
            return (self.pace or 1.0) / 1000
        field = self.table.watched[index]
        if kind == "rise":
            # A counter's size says nothing of its precision, so it may be rounded as far as whole units.
            return max(field.step, min(1.0, 2 * self.tolerance(index))) / (self.pace or 1.0)
        if field.vocabulary is not None or (field.step == 1 and self.is_discrete(index)):
            return self.tolerance(index) / 1000  # Nobody rounds a code.
        return self.tolerance(index) * (2 if kind in ("step", "past_step", "stride") else 1)

    def magnitude(self, column: Column) -> float:
        if column not in self._magnitudes:
            known = self[column][~np.isnan(self[column])]
            self._magnitudes[column] = math.sqrt(known @ known / max(len(known), 1))
        return self._magnitudes[column]


def _strays(values: Floats, learning: Mask) -> Mask:
    """Glitches, which would spoil a least-squares fit.

    A far value that keeps coming back is a rare mode, such as a standby pump's flow, unless it is absurd.
    """
    known = values[~np.isnan(values) & learning]
    if not len(known):
        return np.zeros(len(values), dtype=bool)
    low, high = np.quantile(known, (0.005, 0.995), method="nearest")
    distances = np.maximum(low - values, values - high) / (high - low or max(abs(high), 1.0))
    far: Mask = distances > STRAY_WIDTHS
    if len(np.unique(np.flatnonzero(far & learning) * 20 // len(values))) >= 3:
        far = distances > 100
    # A far value that the user called normal is kept if it is a new level or one of a few values, but not if
    # it is a lone glitch.
    if (far & ~learning).sum() >= 5 or len(np.unique(known)) <= MOST_LEVELS:
        far &= learning
    return far
