"""Selectors that need no labels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cps_edge.arrays import Floats, Indices
from cps_train.estimators.base import Selector, finite


class DropConstant(Selector):
    """Drops each column whose finite values differ by no more than `tolerance` times their size."""

    _supervised = False
    _takes_gaps = True

    def __init__(self, *, tolerance: float = 1e-12) -> None:
        self.tolerance = tolerance

    def _choose(self, values: Floats, labels: Indices) -> ArrayLike:
        columns = map(finite, values.T)
        return np.flatnonzero([len(x) and np.ptp(x) > self.tolerance * np.abs(x).max() for x in columns])


class KeepColumns(Selector):
    """Keeps the columns at the given positions."""

    _supervised = False
    _takes_gaps = True

    def __init__(self, *, columns: Sequence[int] = (0,)) -> None:
        self.columns = columns

    def _choose(self, values: Floats, labels: Indices) -> ArrayLike:
        return np.arange(values.shape[1])[list(self.columns)]
