"""Finding stretches of supposedly normal history that look like attacks, and would blind a check to them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from cps_edge.arrays import Mask
from cps_train.evaluation.summary import Suspect
from cps_train.recipes.auto.expectations import Expectation
from cps_train.recipes.auto.history import History
from cps_train.recipes.auto.limits import BLOCKS, OUTLYING, Residuals, block_peaks
from cps_train.recipes.auto.roles import RARE

_WINDOW = 9
"""Errors count by their median over so many rows, which a spike does not move."""


@dataclass(frozen=True)
class Stretch:
    rows: slice
    fields: tuple[int, ...]
    """Those that stand out longest come first."""
    frozen: bool

    def described(self, history: History, source: str | None, left_out: bool) -> Suspect:
        assert history.times is not None
        times, names = history.times[self.rows], [history.fields[each].name for each in self.fields]
        shown = tuple(f"{source} {name}" if source else name for name in names)
        return Suspect(times.item(0), times.item(-1), len(times), shown, left_out)


def find_stretches(history: History, residuals: Mapping[Expectation, Residuals]) -> list[Stretch]:
    """The stretches in which an error is far beyond the peak that three quarters of the blocks keep under."""
    outlying: dict[int, Mask] = {}
    frozen = np.zeros(len(history), dtype=bool)
    for check, own in residuals.items():
        if check.kind in ("range", "relation", "schedule", "dynamics", "noise", "rate", "frozen"):
            index, far = check.fields[0], _stands_out(check, own, history)
            outlying[index] = outlying.get(index, False) | far
            frozen |= far & (check.kind == "frozen")
    rows = np.flatnonzero(np.any([*outlying.values(), frozen], axis=0))
    stretches = []
    for run in np.split(rows, np.flatnonzero(np.diff(rows) > 2 * _WINDOW) + 1):
        if len(run) <= _WINDOW / 2:
            continue
        counts = Counter({index: int(own[run].sum()) for index, own in outlying.items()})
        fields = tuple(index for index, count in counts.most_common(3) if count)
        stretches.append(Stretch(slice(int(run[0]), int(run[-1]) + 1), fields, bool(frozen[run].any())))
    return stretches


def follows_a_setting(stretch: Stretch, history: History) -> bool:
    """Whether the plant was only settling, after one of the rare moves of a setting between usual values."""
    rows = rows_of([stretch], len(history))
    for index, field in enumerate(history.fields):
        values = history[index]
        moves = 1 + np.flatnonzero(np.abs(np.diff(values)) > 0)
        if field.role == "setting" and len(moves) * _WINDOW < RARE * len(values):
            begun = moves[rows[moves] & (moves <= stretch.rows.start + _WINDOW)]
            if len(begun) and all(np.mean(values[~rows] == each) > RARE for each in np.unique(values[rows])):
                return True
    return False


def passed(stretches: Sequence[Stretch], count: int) -> Iterator[Stretch]:
    """The stretches that are over. One that goes on to the last row, with short breaks, may show the plant as
    it now is."""
    for each in reversed(stretches):
        if each.frozen or count - each.rows.stop > 2 * (each.rows.stop - each.rows.start):
            yield each
        else:
            count = each.rows.start


def rows_of(stretches: Iterable[Stretch], count: int) -> Mask:
    """The rows of these stretches, with the edges where the trouble was setting in or dying away."""
    rows = np.zeros(count, dtype=bool)
    for each in stretches:
        rows[max(each.rows.start - _WINDOW, 0) : each.rows.stop + _WINDOW] = True
    return rows


def _stands_out(check: Expectation, residuals: Residuals, history: History) -> Mask:
    rows = np.flatnonzero(~np.isnan(residuals.errors) & history.learning)
    errors = median_filter(residuals.errors[rows], _WINDOW, mode="mirror")
    sizes = np.abs(errors - np.median(errors))
    ordinary = block_peaks(sizes)[BLOCKS // 4] + residuals.tolerance
    far = sizes > OUTLYING * ordinary
    if check.kind == "frozen":
        # A field may rest at the end of its range for any time. A freeze began when the field last moved.
        seconds = residuals.errors[rows]
        spells = np.cumsum(np.r_[True, seconds[1:] < seconds[:-1]] | (seconds <= 0))
        far = np.isin(spells, spells[far & (seconds > 0)])
    found = np.zeros(len(history), dtype=bool)
    found[rows[far]] = True
    return found
