"""The training rows with whatever context columns are asked for, computed by the gateway's code."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from msgspec import structs

from cps_edge.arrays import Floats, Indices
from cps_edge.detect.context import Context
from cps_edge.detect.features import OF_THE_CALENDAR
from cps_edge.model.manifest import Baseline, ContextFeature, ContextPlan, Field
from cps_export.fields import describe_fields, typical_value
from cps_train.data.rows import NORMAL, Rows
from cps_train.evaluation.alerting import source_gaps
from cps_train.evaluation.streams import with_context
from cps_train.recipes.baselines import longest_usual_gap

Column = int | ContextFeature
"""A position in the manifest's watched fields, or something computed from one."""
Baselines = tuple[Baseline, Mapping[str, Baseline]]
"""The kind's, and each source's."""

_GAP = "seconds since the last record"
_REPEAT = Field(
    "repeat of a recent record", required=False, low=0.0, high=0.0, typical=0.0, spread=1.0, step=1.0
)
WARMUP = 16
_FEWEST_RECORDS_A_SOURCE = 5 * WARMUP


def field_of(column: Column) -> int:
    return column if isinstance(column, int) else column.field


def is_clock(column: Column) -> bool:
    return not isinstance(column, int) and column.kind in OF_THE_CALENDAR


def empty_plan(rows: Rows, timezone: str | None) -> ContextPlan | None:
    """A plan with no features yet, or None where the rows have no past to speak of."""
    if rows.times is None or len(rows) < _FEWEST_RECORDS_A_SOURCE * len(np.unique(rows.streams)):
        return None
    gaps = source_gaps(rows)
    if np.mean(gaps > 0) < 0.01:
        return None
    longest = longest_usual_gap(gaps)
    usual = gaps[gaps <= longest].round(6)[:, None]
    (gap,) = describe_fields([Field(_GAP)], usual, np.ones(len(usual), dtype=bool))
    return ContextPlan(structs.replace(gap, required=False), (), longest, WARMUP, _REPEAT, timezone)


class Table:
    def __init__(
        self, rows: Rows, fields: Sequence[Field], plan: ContextPlan | None, baselines: Baselines
    ) -> None:
        self.baselines = baselines
        self.rows, self.fields, self.plan = rows, tuple(fields), plan
        self.watched = (*fields, *plan.derived) if plan else self.fields
        self.gap, self.repeat = len(fields), len(fields) + 1
        self.predictors: list[Column] = [*range(self.repeat + 1, len(self.watched))]
        """Further values that the context supplies. They help to predict fields, and are not checked."""
        self._columns: dict[Column, Floats] = dict(enumerate(rows.values.T))

    def __getitem__(self, column: Column) -> Floats:
        if column not in self._columns:
            self.prepare([column, *self._alike(column)])
        return self._columns[column]

    def _alike(self, column: Column) -> list[Column]:
        """The same feature of the other fields. One pass gives them all, and they are usually wanted next."""
        if isinstance(column, int) or is_clock(column):
            return []
        return [structs.replace(column, field=each) for each in range(len(self.fields))]

    def prepare(self, columns: Iterable[Column]) -> None:
        """Compute these in one pass."""
        missing = [column for column in dict.fromkeys(columns) if column not in self._columns]
        if missing:
            assert self.plan is not None
            assert self.rows.times is not None
            features = tuple(column for column in missing if not isinstance(column, int))
            context = Context(structs.replace(self.plan, features=features), self.fields)
            computed = with_context(self.rows, context, *self.baselines)
            names: list[Column] = [*range(self.gap, len(self.watched)), *features]
            self._columns.update(zip(names, computed[:, self.gap :].T.copy(), strict=True))

    def matrix(self, columns: Sequence[Column], which: Indices | slice = slice(None)) -> Floats:
        self.prepare(columns)
        return np.array([self._columns[column][which] for column in columns]).T

    def is_context(self, column: Column) -> bool:
        return not isinstance(column, int) or column >= self.gap

    def layout(
        self, classified: Sequence[Column], checked: Iterable[Column]
    ) -> tuple[ContextPlan | None, list[Column]]:
        """The plan that provides these columns, and all the columns of the graph's input under it."""
        used = [*classified, *checked]
        context = [column for column in dict.fromkeys(used) if self.is_context(column)]
        if self.plan is None or not context:
            return None, list(range(self.gap))
        features = sorted(
            (c for c in context if not isinstance(c, int)), key=lambda c: (c.field, c.kind, c.span)
        )
        normal = self.rows.labels == NORMAL
        described = tuple(
            structs.replace(each, typical=typical_value(self[each][normal])) if each in classified else each
            for each in features
        )
        repeat = self.plan.repeat if self.repeat in map(field_of, context) else None
        plan = structs.replace(self.plan, features=described, repeat=repeat)
        return plan, [*range(self.gap + len(plan.derived)), *features]
