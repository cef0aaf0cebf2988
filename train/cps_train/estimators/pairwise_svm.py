"""The usual multi-class SVM, with probabilities that a graph can compute."""

from itertools import combinations

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_export.kernels import PairwiseCoupling
from cps_export.stage import Stage
from cps_train.estimators.kernel_machine import KernelMachine, Sides


class PairwiseSvm(KernelMachine):
    """One RBF SVM for each pair of classes.

    A class's probability is in proportion to 1 / (1 + the summed odds against it in its pairs). This closed
    form is exact when the pairs are consistent, and unlike libsvm's iteration it is smooth in the input.
    """

    def _divide(self, values: Floats, labels: Indices) -> Sides:
        classes = np.eye(len(self.classes_), dtype=np.int8)
        return np.array([first - second for first, second in combinations(classes, 2)])

    def _combine(self, against_positive: Floats, against_negative: Floats) -> Floats:
        shares: Floats = 1 / (1 + against_positive @ (self.sides_ > 0) + against_negative @ (self.sides_ < 0))
        shares /= shares.sum(axis=1, keepdims=True)
        return shares

    def _combining_stage(self) -> Stage:
        return PairwiseCoupling(self.sides_)
