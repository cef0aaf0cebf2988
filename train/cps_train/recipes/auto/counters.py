"""Recognising run hours and totalisers. Their level only tells the date, so the detector uses their rate."""

import re

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_train.data.rows import NORMAL
from cps_train.recipes.auto.table import Table

_MANY_RISES = 10
_NAME = re.compile("hour|hrs|run.?time|total|kwh|odometer|starts", re.IGNORECASE)
_RISES_A_RESET = 20


def find_counters(table: Table) -> list[int]:
    """The fields that in normal rows rise or pause, and fall only in the rare reset."""
    rows = table.rows
    normal = np.flatnonzero(rows.labels == NORMAL)
    order = normal[np.argsort(rows.streams[normal], kind="stable")]
    return [
        index
        for index, field in enumerate(table.fields)
        if field.vocabulary is None and _counts(field.name, table[index][order], rows.streams[order])
    ]


def _counts(name: str, values: Floats, streams: Indices) -> bool:
    known = ~np.isnan(values)
    steps = np.diff(values[known])[np.diff(streams[known]) == 0]
    rises = steps > 0
    if not rises.any() or rises.sum() < _RISES_A_RESET * (steps < 0).sum():
        return False
    # The hours of a standby pump rise seldom, and so may a setting, which must keep its range.
    return bool(rises.sum() >= _MANY_RISES or (rises[1:] & rises[:-1]).any() or _NAME.search(name))
