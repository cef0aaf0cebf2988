"""What the oversamplers have in common."""

from abc import abstractmethod
from bisect import bisect_right
from typing import Any

import numpy as np
from imblearn.over_sampling.base import BaseOverSampler
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_random_state

from cps_edge.arrays import Floats, Indices


def common_size(counts: Indices, additions: int) -> int:
    """The largest size to which all smaller classes can be raised with so many new rows."""
    sizes = range(int(counts.max()) + max(additions, 0) + 1)
    return bisect_right(sizes, max(additions, 0), key=lambda size: np.maximum(size - counts, 0).sum()) - 1


class Oversampler(BaseOverSampler):
    """Appends new rows, class by class. With the strategy "auto", `_auto_size` says how large classes get."""

    def _fit_resample(self, X: Any, y: NDArray[Any]) -> tuple[Any, NDArray[Any]]:
        values = X.toarray() if sparse.issparse(X) else X
        random = check_random_state(self.random_state)
        wanted = self.sampling_strategy_
        if self.sampling_strategy == "auto":
            classes, counts = np.unique(y, return_counts=True)
            wanted = dict(zip(classes, np.maximum(self._auto_size(counts) - counts, 0), strict=True))
        parts, labels = [values], [y]
        for label, count in wanted.items():
            if count:
                parts.append(self._draw(values[y == label].astype(np.float64), int(count), random))
                labels.append(np.full(count, label, dtype=y.dtype))
        grown = np.vstack(parts, dtype=values.dtype if values.dtype.kind == "f" else np.float64)
        return type(X)(grown) if sparse.issparse(X) else grown, np.concatenate(labels)

    @abstractmethod
    def _auto_size(self, counts: Indices) -> int: ...

    @abstractmethod
    def _draw(self, members: Floats, count: int, random: np.random.RandomState) -> Floats: ...
