"""Finding jobs that a timer starts at the same local times every day, such as a filter's backwash."""

from typing import NamedTuple

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.detect.features import is_weekend
from cps_edge.input.clock import DAY, utc_offset
from cps_train.recipes.auto.history import History

LEEWAY = 1800.0
"""The seconds by which a job may be earlier or later than it ever was."""
_FEWEST_DAYS, _MOST_A_DAY = 4, 6


class Timer(NamedTuple):
    opens: Floats
    """For each of a day's runs, the seconds after midnight from which it may start."""
    daily: bool
    """No run was left out, even on a weekend."""


def find_timer(history: History, index: int, state: float) -> Timer | None:
    """If nearly all of the times at which a field takes this state are the same few on most days."""
    assert history.times is not None
    assert history.table.plan is not None
    known = ~np.isnan(history[index]) & history.learning
    running, times = history[index][known] == state, history.times[known]
    starts = times[1:][running[1:] & ~running[:-1]]
    days = len(np.unique(times // 3600)) / 24
    if not _FEWEST_DAYS <= len(starts) <= _MOST_A_DAY * (days + 1):
        return None
    zone = history.table.plan.timezone
    starts = starts + [utc_offset(zone, each) if zone else 0 for each in starts.tolist()]
    starts = starts[np.argsort(starts % DAY)]
    gaps = np.diff(starts % DAY, append=starts[0] % DAY + DAY)
    first = gaps.argmax() + 1  # A run may start on either side of midnight.
    runs = np.split(np.roll(starts, -first), np.flatnonzero(np.roll(gaps, -first)[:-1] > LEEWAY) + 1)
    runs = [
        each
        for each in runs
        if len(each) >= max(_FEWEST_DAYS, days / 2) and (each[-1] - each[0]) % DAY <= 2 * LEEWAY
    ]
    if sum(map(len, runs)) < 0.9 * len(starts):
        return None
    daily = all(len(each) > days - 1 and is_weekend(each).any() for each in runs)
    return Timer(np.array([(each[0] - LEEWAY) % DAY for each in runs]).round(), daily)
