"""Feature selection by a rough-set reduct."""

import numpy as np
from numpy.typing import ArrayLike

from cps_edge.arrays import Floats, Indices
from cps_train.estimators.base import Selector
from cps_train.estimators.information import codes, contingency, mutual_information


class RoughSetSelector(Selector):
    """Adds the discrete column that most enlarges the positive region, until `k` are chosen or none can.

    The positive region holds the rows whose values in the chosen columns occur in one class only.
    Mutual information breaks ties, as when no single column decides any row.
    """

    def __init__(self, *, k: int = 6) -> None:
        self.k = k

    def _choose(self, values: Floats, labels: Indices) -> ArrayLike:
        columns = [codes(column) for column in values.T]
        whole = _dependency(np.unique(values, axis=0, return_inverse=True)[1], labels)
        blocks = np.zeros(len(labels), dtype=np.intp)
        chosen: list[int] = []
        remaining = list(range(len(columns)))
        while remaining and len(chosen) < self.k:
            refined = [codes(blocks * len(labels) + columns[index]) for index in remaining]
            merits = [_dependency(each, labels) for each in refined]
            best = merits.index(max(merits))
            blocks = refined[best]
            chosen.append(remaining.pop(best))
            if merits[best] >= whole:
                break
        return chosen


def _dependency(blocks: Indices, labels: Indices) -> tuple[float, float]:
    table = contingency(blocks, labels)
    return float(table[(table > 0).sum(axis=1) == 1].sum()), round(mutual_information(blocks, labels), 9)
