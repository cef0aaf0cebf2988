"""Recognising run hours and totalisers. Their level only tells the date, so the detector uses their rate."""

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_train.data.rows import NORMAL
from cps_train.recipes.auto.table import Table

_SMALL_RISE = 0.05
_RISES_A_RESET = 20


def find_counters(table: Table) -> list[int]:
    """The fields that in normal rows rise or pause, and fall only in the rare reset."""
    rows = table.rows
    normal = np.flatnonzero(rows.labels == NORMAL)
    order = normal[np.argsort(rows.streams[normal], kind="stable")]
    return [
        index
        for index, field in enumerate(table.fields)
        if field.vocabulary is None
        and _counts(table[index][order], rows.streams[order], rows.times is not None)
    ]


def _counts(values: Floats, streams: Indices, timed: bool) -> bool:
    known = ~np.isnan(values)
    steps = np.diff(values[known])[np.diff(streams[known]) == 0]
    rises, falls = int((steps > 0).sum()), int((steps < 0).sum())
    if rises < max(_RISES_A_RESET * falls, 1 if timed else _RISES_A_RESET):
        return False
    # The hours of a standby pump may rise only once or twice, but unlike a setting, by very little.
    return rises > 2 or bool(steps.max() < _SMALL_RISE * np.nanmin(values))
