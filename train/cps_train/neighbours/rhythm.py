"""Telling a link from two machines that only happen to cycle alike.

A field that repeats like clockwork is predicted by any other with nearly the same period, until the two
drift apart. No held-out part of the history shows that, so such a link has to prove more.
"""

import math

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.input.clock import DAY
from cps_train.data.averages import moving_average

_CLOCKWORK = 0.2
"""A field repeats if its own distant past leaves under this share of its variance."""
_FEWEST_CYCLES = 2
_LAGS = np.linspace(0.1, 0.3, 32)
"""The distant past, in shares of the history's length."""
_SPAN, _MOST_ROWS = 4, 3000
_CYCLES_TO_TIE, _MOST_ALLOWED = 10, 4.0
"""After so many cycles in step, witnesses need only do as well as the distant past. With more, they may
leave up to so many times its squared error, since they bring noise of their own."""


def error_by_chance(times: Floats, values: Floats) -> float:
    """The mean squared error that a link must stay under. It is infinite for a field with no such rhythm."""
    values = _smoothed(values)
    cycles = np.count_nonzero(np.diff(np.sign(values[abs(values) > values.std() / 2]))) / 2
    # Whatever keeps to the time of day has exactly the same period, and never drifts apart.
    if cycles < _FEWEST_CYCLES or _is_daily(times, values):
        return math.inf
    if (own := _left_by_the_past(times, values)) > _CLOCKWORK * values.var():
        return math.inf
    return own * min(cycles / _CYCLES_TO_TIE, _MOST_ALLOWED)


def squared_error(errors: Floats) -> float:
    """A link's, to compare with `error_by_chance`."""
    return float(_smoothed(errors[~np.isnan(errors)]).var())


def _smoothed(values: Floats) -> Floats:
    return moving_average(values - values.mean(), _SPAN)


def _left_by_the_past(times: Floats, values: Floats) -> float:
    """The mean squared error in the later rows, of a fit to the earlier ones."""
    lags = _LAGS * (times[-1] - times[0])
    rows = np.flatnonzero(times >= times[0] + lags[-1])
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    past = np.interp(times[rows, None] - lags, times, values)
    (seen, unseen), (fitted, judged) = (np.array_split(each, 2) for each in (past, values[rows]))
    weights = np.linalg.lstsq(seen, fitted, rcond=1e-4)[0]
    return float(np.mean((judged - unseen @ weights) ** 2))


def _is_daily(times: Floats, values: Floats) -> bool:
    if times[-1] - times[0] < 2 * DAY:
        return False
    later = times >= times[0] + DAY
    changes = values[later] - np.interp(times[later] - DAY, times, values)
    return bool(changes.var() < 2 * _CLOCKWORK * values.var())
