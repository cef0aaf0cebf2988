"""The gateway's exponentially weighted average, for whole columns at once."""

import scipy  # It loads `signal` on first use, which saves most commands half a second.

from cps_edge.arrays import Floats


def moving_average(values: Floats, span: float) -> Floats:
    """Down each column, starting from zero. Each new value has a weight of 1 / `span`."""
    averages: Floats = scipy.signal.lfilter([1 / span], [1, 1 / span - 1], values, axis=0)
    return averages
