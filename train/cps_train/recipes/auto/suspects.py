"""Finding stretches of supposedly normal history that look like attacks."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cps_edge.arrays import Floats, Indices, Mask
from cps_train.evaluation.summary import Suspect
from cps_train.recipes.auto.expectations import Band, Expectation, checked_field
from cps_train.recipes.auto.table import Table

MOST_SUSPECTS = 12
_BLOCKS = 12
_ODD_BLOCKS = 0.3
_TAIL = 0.002
_MARGIN = 2.0
_FEWEST_ROWS = 8
_LONGEST_LULL = 12
_MOST_SHARE = 0.2


def find_suspects(table: Table, normal: Indices, expectations: Sequence[Expectation]) -> tuple[Suspect, ...]:
    """The learned limits stretch to cover such rows, so this goes by limits that most blocks keep to."""
    times = table.rows.times
    if times is None:
        return ()
    failures: dict[int, Mask] = {}
    for band in expectations:
        if isinstance(band, Band) and not band.floor_only and band.kind != "change":
            failed = _outside_typical_limits(band.sums(lambda column: table[column][normal]), band.tolerance)
            if failed.mean() < _MOST_SHARE:
                failures[checked_field(band)] = failed | failures.get(checked_field(band), False)
    odd = np.flatnonzero(np.any(list(failures.values()), axis=0))
    lull = _LONGEST_LULL * max(1, len(set(table.rows.source_names)))
    suspects = []
    for run in _runs(odd, lull):
        if len(run) >= _FEWEST_ROWS and len(run) > (run[-1] - run[0]) / lull:
            counts = Counter(
                {table.watched[field].name: int(failed[run].sum()) for field, failed in failures.items()}
            )
            fields = tuple(name for name, count in counts.most_common(3) if count)
            start, end = times[normal[run[[0, -1]]]].tolist()
            suspects.append(Suspect(start, end, int(run[-1] - run[0]) + 1, fields))
    longest = sorted(suspects, key=lambda each: -each.rows)[:MOST_SUSPECTS]
    return tuple(sorted(longest, key=lambda each: each.start))


def _runs(positions: Indices, lull: int) -> list[Indices]:
    """Split at lulls, except those that are short beside the stretch before them."""
    runs: list[Indices] = []
    for run in np.split(positions, np.flatnonzero(np.diff(positions) > lull) + 1):
        if runs and run[0] - runs[-1][-1] < len(runs[-1]) / 2:
            run = np.r_[runs.pop(), run]
        runs.append(run)
    return runs


def _outside_typical_limits(sums: Floats, tolerance: float) -> Mask:
    known = sums[0][~np.isnan(sums[0])]
    if len(known) < _BLOCKS:
        return np.zeros(sums.shape[1], dtype=bool)
    blocks = np.array_split(known, _BLOCKS)
    lows, highs = np.transpose([np.quantile(block, (_TAIL, 1 - _TAIL)) for block in blocks])
    low, high = np.quantile(lows, _ODD_BLOCKS), np.quantile(highs, 1 - _ODD_BLOCKS)
    outside: Mask = (np.abs(sums - (low + high) / 2) > _MARGIN * (high - low) / 2 + tolerance).all(axis=0)
    return outside
