"""The stages of a model of normal behaviour. Each gives a column a check, above 1 where the check fails.

A check that meets a missing value gives 0.
"""

from dataclasses import dataclass

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_export.graph import Graph
from cps_export.stage import Stage


@dataclass(frozen=True)
class Bands(Stage):
    """How far weighted sums of columns lie from their centres. Of a check's views, the nearest counts."""

    columns: Indices
    """By view, check and term."""
    weights: Floats
    """By check and term."""
    centres: Floats
    below: Floats
    above: Floats
    """The distances from the centre to each limit."""

    def emit(self, graph: Graph, x: str) -> str:
        terms = graph.add("Mul", graph.columns(x, self.columns), self.weights)
        offsets = graph.add("Sub", graph.add("ReduceSum", terms, [3], keepdims=0), self.centres)
        sides = graph.add("Div", offsets, self.above), graph.add("Div", offsets, -self.below)
        return graph.add("ReduceMin", _known(graph, offsets, graph.add("Max", *sides)), [1], keepdims=0)


@dataclass(frozen=True)
class ValueSets(Stage):
    """How far columns lie from the nearest of their allowed values, in tolerances."""

    columns: Indices
    allowed: Floats
    """By check and value."""
    tolerances: Floats

    def emit(self, graph: Graph, x: str) -> str:
        offsets = graph.add("Sub", graph.columns(x, self.columns[:, None]), self.allowed)
        nearest = graph.add("ReduceMin", graph.add("Abs", offsets), [2], keepdims=0)
        return _known(graph, graph.columns(x, self.columns), graph.add("Div", nearest, self.tolerances))


def _known(graph: Graph, inputs: str, deviations: str) -> str:
    return graph.add("Where", graph.add("IsNaN", inputs), np.float64(0), deviations)
