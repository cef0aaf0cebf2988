"""The Naive Scaler, which despite its name is a discretiser."""

from collections.abc import Sequence

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from cps_edge.arrays import Floats, Indices
from cps_export.stage import Stage
from cps_export.stages import Bins
from cps_train.estimators.base import ColumnMap
from cps_train.estimators.information import contingency


class NaiveScaler(ColumnMap):
    """Numbers the bins between cuts, which lie midway between neighbouring values that differ in class.

    Of more than `max_cuts` cuts, those that tell most about the class and leave no sliver of a bin are kept.
    Missing values stay missing, and the `categorical` columns, being bins already, stay as they are.
    """

    _takes_gaps = True

    def __init__(self, *, max_cuts: int = 32, categorical: Sequence[int] = ()) -> None:
        self.max_cuts = max_cuts
        self.categorical = categorical

    def _fit(self, values: Floats, labels: Indices) -> None:
        self.cuts_ = [
            None if index in self.categorical else self._cuts(column[known], labels[known])
            for index, (column, known) in enumerate(zip(values.T, np.isfinite(values.T), strict=True))
        ]

    def _cuts(self, column: Floats, labels: Indices) -> Floats:
        distinct, positions = np.unique(column, return_inverse=True)
        if len(distinct) < 2:
            return np.empty(0)
        present = contingency(positions, labels) > 0
        mixed = (present[:-1] | present[1:]).sum(axis=1) > 1
        cuts: Floats = (distinct[:-1] / 2 + distinct[1:] / 2)[mixed]
        if len(cuts) <= self.max_cuts:
            return cuts
        # Grown on bin numbers, since scikit-learn's trees narrow their input to float32.
        grower = DecisionTreeClassifier(
            criterion="entropy",
            max_leaf_nodes=self.max_cuts + 1,
            # A sliver of a bin holds chance. Classes weigh alike, so a rare one can still fill a bin.
            min_weight_fraction_leaf=1 / (3 * (self.max_cuts + 1)),
            class_weight="balanced",
            random_state=0,
        )
        tree = grower.fit(np.searchsorted(cuts, column)[:, None], labels).tree_
        return cuts[np.sort(tree.threshold[tree.feature == 0]).astype(np.intp)]

    def _map(self, values: Floats) -> Floats:
        bins = [
            column if cuts is None else np.searchsorted(cuts, column)
            for column, cuts in zip(values.T, self.cuts_, strict=True)
        ]
        return np.where(np.isnan(values), np.nan, np.column_stack(bins))

    def stages(self) -> list[Stage]:
        return [Bins(self.cuts_)]
