"""Weighting discrete columns for a kernel."""

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_export.stage import Stage
from cps_export.stages import Columnwise
from cps_train.estimators.base import ColumnMap
from cps_train.estimators.information import codes, entropy, mutual_information


class GainRatioWeights(ColumnMap):
    """Scales each column so that its full range adds its gain ratio to a squared distance.

    The gain ratio is the column's mutual information with the class over its own entropy.
    """

    def _fit(self, values: Floats, labels: Indices) -> None:
        self.ratios_ = np.array(
            [mutual_information(x, labels) / (entropy(np.bincount(x)) or 1) for x in map(codes, values.T)]
        )
        spans = np.ptp(values, axis=0)
        self.factors_ = np.sqrt(self.ratios_.clip(0)) / np.where(spans, spans, 1)

    def _map(self, values: Floats) -> Floats:
        weighted: Floats = values * self.factors_
        return weighted

    def stages(self) -> list[Stage]:
        return [Columnwise("Mul", self.factors_)]
