"""The contract between an estimator and the exporter.

An estimator describes itself with a `stages()` method, which returns the steps that compute its
`transform`, or its `predict_proba` if it is a classifier.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from cps_export.graph import Graph


class Stage(ABC):
    @abstractmethod
    def emit(self, graph: Graph, x: str) -> str:
        """Add the nodes that turn the float64 matrix `x` into another, and return its name."""

    def thresholds(self) -> Iterable[tuple[int, float]]:
        """Each (input column, value) at which the output jumps. Export probes both sides."""
        return ()

    def origin(self, column: int) -> int | None:
        """The input column whose ordinary values reach this output column unchanged, if there is one."""
        return None
