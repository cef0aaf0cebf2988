"""The box-plot discretiser."""

from collections.abc import Sequence

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_export.stage import Stage
from cps_export.stages import Fences
from cps_train.estimators.base import ColumnMap, finite

_DEVIATION_OVER_MEAN = 1.3
# A bell curve's deviation is 0.74 interquartile ranges. At 10, scaling would crush all ordinary values.
_DEVIATION_OVER_IQR = 10.0


class BoxPlotDiscretiser(ColumnMap):
    """Turns a column into 1 beyond its quartiles by more than `whisker` interquartile ranges, and else 0.

    It treats the given `columns`. By default it finds those ruled by their outliers: the deviation is above
    1.3 times the absolute mean, and also above ten interquartile ranges, which spares a signal that merely
    swings about zero. A missing value in such a column becomes 0.
    """

    _supervised = False
    _takes_gaps = True

    def __init__(self, *, columns: Sequence[int] | None = None, whisker: float = 1.5) -> None:
        self.columns = columns
        self.whisker = whisker

    def _fit(self, values: Floats, labels: Indices) -> None:
        known = [x if len(x) else np.zeros(1) for x in map(finite, values.T)]
        lower, upper = np.array([np.quantile(x, [0.25, 0.75]) for x in known]).T
        self.low_ = lower - self.whisker * (upper - lower)
        self.high_ = upper + self.whisker * (upper - lower)
        if self.columns is None:
            mean, deviation = np.array([(x.mean(), x.std()) for x in known]).T
            limit = np.maximum(_DEVIATION_OVER_MEAN * np.abs(mean), _DEVIATION_OVER_IQR * (upper - lower))
            self.columns_ = np.flatnonzero(deviation > limit)
        else:
            self.columns_ = np.arange(values.shape[1])[list(self.columns)]

    def _map(self, values: Floats) -> Floats:
        mapped = values.copy()
        mapped[:, self.columns_] = ((values < self.low_) | (values > self.high_))[:, self.columns_]
        return mapped

    def stages(self) -> list[Stage]:
        return [Fences(self.columns_, self.low_, self.high_)]
