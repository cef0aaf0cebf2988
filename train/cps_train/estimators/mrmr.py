"""Minimum-redundancy maximum-relevance feature selection."""

import numpy as np
from numpy.typing import ArrayLike

from cps_edge.arrays import Floats, Indices
from cps_train.estimators.base import Selector
from cps_train.estimators.information import codes, mutual_information


class Mrmr(Selector):
    """Picks `k` columns, each time the one whose mutual information with the class most exceeds its mean
    mutual information with those already picked. Columns that say nothing of the class come last.

    A column with more than `bins` distinct values is cut at quantiles first.
    """

    def __init__(self, *, k: int = 10, bins: int = 16) -> None:
        self.k = k
        self.bins = bins

    def _choose(self, values: Floats, labels: Indices) -> ArrayLike:
        columns = [self._binned(column) for column in values.T]
        relevance = np.array([mutual_information(column, labels) for column in columns])
        redundancy = np.zeros(len(columns))
        chosen: list[int] = []
        remaining = list(range(len(columns)))
        while remaining and len(chosen) < self.k:
            merit = np.where(relevance > 0, relevance - redundancy / max(len(chosen), 1), -np.inf)
            chosen.append(remaining.pop(merit[remaining].argmax()))
            redundancy[remaining] += [mutual_information(columns[i], columns[chosen[-1]]) for i in remaining]
        return chosen

    def _binned(self, column: Floats) -> Indices:
        distinct = codes(column)
        if distinct.max() < self.bins:
            return distinct
        edges = np.quantile(column, np.arange(1, self.bins) / self.bins)
        # A value that spans several quantiles, such as a filled-in mean, gets a bin to itself.
        heavy = edges[1:][edges[1:] == edges[:-1]]
        return codes(np.searchsorted(edges, column) + np.searchsorted(heavy, column, side="right"))
