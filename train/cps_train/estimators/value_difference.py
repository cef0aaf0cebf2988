"""Normalising discrete columns by value-difference distance."""

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_export.stage import Stage
from cps_export.stages import Lookup
from cps_train.estimators.base import ColumnMap
from cps_train.estimators.information import contingency


class ValueDifferenceScaler(ColumnMap):
    """Maps each value to its distance from the column's lowest, over the highest value's distance.

    The distance between two values is the root of the summed absolute differences between their class
    shares. A value that is missing or was never seen is at distance 1. Results can pass 1, and where
    the highest value is at distance 0, nothing is divided.
    """

    _takes_gaps = True

    def _fit(self, values: Floats, labels: Indices) -> None:
        self.keys_: list[Floats] = []
        self.entries_: list[Floats] = []
        self.unknown_ = np.ones(values.shape[1])
        for index, (column, known) in enumerate(zip(values.T, ~np.isnan(values.T), strict=True)):
            keys, positions = np.unique(column[known], return_inverse=True)
            distances = np.empty(0)
            if len(keys):
                counts = contingency(positions, labels[known])
                shares = counts / counts.sum(axis=1, keepdims=True)
                distances = np.sqrt(np.abs(shares - shares[0]).sum(axis=1))
                self.unknown_[index] = 1 / (distances[-1] or 1)
            self.keys_.append(keys)
            self.entries_.append(distances * self.unknown_[index])

    def _map(self, values: Floats) -> Floats:
        mapped = np.tile(self.unknown_, (len(values), 1))
        for column, result, keys, entries in zip(values.T, mapped.T, self.keys_, self.entries_, strict=True):
            known = np.isin(column, keys)
            result[known] = entries[np.searchsorted(keys, column[known])]
        return mapped

    def stages(self) -> list[Stage]:
        return [Lookup(self.keys_, self.entries_, self.unknown_)]
