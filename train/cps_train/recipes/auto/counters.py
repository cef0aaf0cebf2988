"""Recognising run hours and totalisers. Their level only tells the date, so the detector uses their rate."""

import numpy as np

from cps_train.recipes.auto.table import Table

_SMALL_RISE = 0.05
_RISES_A_RESET = 20


def find_counters(table: Table) -> list[int]:
    """The fields that rise or pause, and fall only in the rare reset."""
    order = np.argsort(table.rows.streams, kind="stable")
    streams = table.rows.streams[order]
    counters = []
    for index, field in enumerate(table.fields):
        values = table[index][order]
        known = ~np.isnan(values)
        steps = np.diff(values[known])[np.diff(streams[known]) == 0]
        rises, falls = (steps > 0).sum(), (steps < 0).sum()
        if field.vocabulary is not None or not rises or rises < _RISES_A_RESET * falls:
            continue
        # The hours of a standby pump may rise only once, but unlike a setting, by very little.
        if rises > 1 or steps.max() < _SMALL_RISE * np.nanmin(values):
            counters.append(index)
    return counters
