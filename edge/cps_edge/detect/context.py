"""Adding their sources' past to a batch of records."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from cps_edge.arrays import Floats, Indices
from cps_edge.detect.batch import Batch
from cps_edge.detect.features import BRIDGED, FEATURES, OF_KNOWN_VALUES, OF_THE_CALENDAR, stride
from cps_edge.detect.past import LATEST, Layout, Past
from cps_edge.detect.seen import NEVER, ages
from cps_edge.detect.table import Table
from cps_edge.detect.timeline import Moments
from cps_edge.model.manifest import Check, ContextKind, ContextPlan, Field

RECENT = "recent"
"""The table's column of each source's latest records: the watched fields, and then the time."""


class Extended(NamedTuple):
    features: Floats
    """The graph's input, with each record's context whether or not it may be used."""
    recent: Floats
    """Rows as in RECENT, in which each record follows its own past."""
    places: Indices
    past: Past | None


class Context:
    def __init__(
        self, plan: ContextPlan | None, fields: Sequence[Field], checks: Sequence[Check] = ()
    ) -> None:
        self.plan, self.fields = plan, tuple(fields)
        # An average must follow the gap down to nothing in a flood.
        watched = (*fields, replace(plan.gap, low=0.0), *plan.derived[1:]) if plan else self.fields
        features = plan.features if plan else ()
        self._layout = Layout(plan, watched) if plan else None
        self.watched, self.width = len(watched), len(watched) + len(features)
        self.depth = max([BRIDGED, *(each.span for each in features if each.kind == "past_mean")])
        groups: dict[tuple[ContextKind, int], list[tuple[int, int]]] = {}
        for column, each in enumerate(features, len(watched)):
            field = 0 if each.kind in OF_THE_CALENDAR else each.field
            groups.setdefault((each.kind, each.span), []).append((column, field))
        self._groups = [(FEATURES[kind], span, np.array(own).T) for (kind, span), own in groups.items()]
        held = [(at, e.field) for at, e in enumerate(features, len(watched)) if e.kind in OF_KNOWN_VALUES]
        self._held = np.array(held, dtype=np.intp).reshape(-1, 2).T
        changing = {check.fields[0] for check in checks if check.kind == "change"}
        # Where a plan has both, `stride` comes later and is the one that is checked.
        self._strides = {
            each.field: at
            for at, each in enumerate(features, len(watched))
            if each.kind in ("change", "stride") and each.field in changing
        }

    def extend(self, table: Table, batch: Batch, values: Floats, moments: Moments) -> Extended:
        """A record with which its source's past begins must be that source's first in the batch."""
        plan, fields = self.plan, len(self.fields)
        rows = np.empty((len(values), self.watched + 1))
        rows[:, :fields], rows[:, -1:] = values, moments.time
        state = table.column(RECENT, (self.depth, self.watched + 1), np.nan)
        if plan is None or self._layout is None:
            return Extended(values, *batch.lags(state, rows, np.zeros(len(rows), np.intp)), None)
        if len(fresh := batch.rows[moments.records[:, 0] == 1]):
            table.clear(fresh, but=LATEST)
        rows[:, fields : fields + 1] = moments.gap
        if plan.repeat:
            rows[:, fields + 1] = np.not_equal(ages(batch, table, "seen", values), NEVER)
        recent, places = batch.lags(state, rows, moments.missed[:, 0].astype(np.intp))
        past = Past(self._layout, batch, table, moments, (recent, places))
        features = np.empty((len(values), self.width))
        features[:, : self.watched] = past.values
        for feature, span, (columns, own_fields) in self._groups:
            features[:, columns] = feature(past, span).take(own_fields, 1)
        columns, own_fields = self._held
        if len(columns):
            features[:, columns] = past.hold("features", features[:, columns], past.known[:, own_fields])[1]
        return Extended(features, recent, places, past)

    def withhold(self, extended: Extended) -> tuple[Indices, Floats]:
        """A row gets its whole context or none. The model is trained for both, so a start is no anomaly.

        Returns the rows that got none. If fields are checked by their change, also a second row for each,
        with only that: a field may have moved in a gap only as far as the missing records allow.
        """
        features, _, _, past = extended
        if past is None or self.plan is None:
            return np.empty(0, np.intp), features[:0]
        alone = np.flatnonzero((past.moments.records <= self.plan.warmup) | np.isnan(past.moments.gap))
        if not len(alone):
            return alone, features[:0]
        features[alone, len(self.fields) :] = np.nan
        jumps = features[alone if self._strides else alone[:0]]
        if len(jumps):
            jumps[:, list(self._strides.values())] = stride(past)[alone][:, list(self._strides)]
        return alone, jumps
