"""The stages of a support vector machine, as dense algebra. ONNX's own SVM operator is many times slower."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cps_export.graph import Graph
from cps_export.stage import Stage

# Past this, exp(-x) is as good as zero, and computing it would be slow (subnormal) or overflow.
LARGEST_EXPONENT = 80.0


@dataclass(frozen=True)
class Rbf(Stage):
    """exp(-gamma |x - v|^2), one column for each vector v."""

    vectors: NDArray[np.floating]
    gamma: float

    def emit(self, graph: Graph, x: str) -> str:
        vectors = graph.widen(self.vectors)
        own, theirs = (graph.add("ReduceSumSquare", matrix, [1]) for matrix in (x, vectors))
        squares = graph.add("Gemm", x, vectors, graph.add("Transpose", theirs), alpha=-2.0, transB=1)
        exponents = graph.add("Mul", graph.add("Add", squares, own), -self.gamma)
        return graph.add("Exp", graph.add("Max", exponents, -LARGEST_EXPONENT))


@dataclass(frozen=True)
class PairwiseCoupling(Stage):
    """From the log-odds of every pair of classes to one probability a class."""

    sides: NDArray[np.int8]
    """One row a pair: 1 at the class that positive log-odds favour, -1 at the other."""

    def emit(self, graph: Graph, x: str) -> str:
        contests = np.array([np.flatnonzero(column) for column in _both_ways(self.sides).T], dtype=np.int32)
        against = graph.add("Gather", _odds_against(graph, x), contests, axis=1)
        shares = graph.add(
            "Div", 1.0, graph.add("Add", graph.add("ReduceSum", against, [2], keepdims=0), 1.0)
        )
        return graph.add("Div", shares, graph.add("ReduceSum", shares, [1]))


@dataclass(frozen=True)
class TreePaths(Stage):
    """From the log-odds at each node of a binary tree to the probability of reaching each leaf."""

    sides: NDArray[np.int8]
    """One row a node: 1 at the classes below the branch that positive log-odds favour, -1 below the other."""

    def emit(self, graph: Graph, x: str) -> str:
        surprises = graph.add("Log", graph.add("Add", _odds_against(graph, x), 1.0))
        return graph.add("Exp", graph.add("Gemm", surprises, graph.widen(_both_ways(self.sides)), alpha=-1.0))


def _both_ways(sides: NDArray[np.int8]) -> NDArray[np.bool_]:
    return np.vstack([sides > 0, sides < 0])


def _odds_against(graph: Graph, log_odds: str) -> str:
    """The odds against each positive side, then those against each negative side."""
    both = graph.add("Concat", graph.add("Neg", log_odds), log_odds, axis=1)
    return graph.add("Exp", graph.add("Min", both, LARGEST_EXPONENT))
