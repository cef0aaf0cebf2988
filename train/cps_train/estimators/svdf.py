"""Feature selection by the support vector decision function."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.preprocessing import minmax_scale
from sklearn.svm import LinearSVC

from cps_edge.arrays import Floats, Indices
from cps_train.estimators.base import Selector, strongest


class SvdfSelector(Selector):
    """Keeps the `k` columns that move the decision functions of linear SVMs most, one SVM for each class.

    A column's influence is its absolute weight times its deviation, summed over the SVMs.
    """

    def __init__(self, *, k: int = 6) -> None:
        self.k = k

    def _choose(self, values: Floats, labels: Indices) -> ArrayLike:
        scaled = minmax_scale(values)
        weights = LinearSVC(dual=False, tol=1e-3).fit(scaled, labels).coef_
        self.scores_ = np.abs(weights).sum(axis=0) * scaled.std(axis=0)
        return strongest(self.scores_, self.k)
