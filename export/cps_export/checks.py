"""The stages of a model of normal behaviour. They give each check's error, or NaN if it cannot be run.

What is learned differs by source, so weights and the like are positions in a baseline's parameters.
A record that comes alone pays about as much for each node as for all of its arithmetic, so nodes are few.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_edge.input.clock import DAY
from cps_edge.model.baselines import MOST_SCALE, UNKNOWN_SCALE
from cps_export.graph import Graph
from cps_export.stage import Stage

DOUBT = 0.75
"""Where a term goes beyond all that training saw, so much of the excess may be wrong and is no error."""
NEW_VALUE = 2.0
"""The error of any value outside a set, so that two records of it open an incident."""


@dataclass(frozen=True)
class Predictions:
    """How far columns are from weighted sums of products of two factors.

    The factors are the input's columns, then how far some of those are above their knots, then the baseline.
    """

    targets: Indices
    bent: Indices
    knots: Indices
    terms: Indices
    """For each prediction, positions in the arrays below. They are padded with a term of weight 0."""
    left: Indices
    right: Indices | None
    """None if no term has a second factor."""
    weights: Indices
    lows: Indices
    highs: Indices
    """The least and the most that a term added to its sum in training."""
    turns: Floats
    """For each prediction of an angle, a whole turn, within half of which its error is given. Otherwise 0."""
    noise: bool
    """Whether the same errors follow without their signs."""

    def emit(self, graph: Graph, x: str) -> list[str]:
        def total(operator: str, values: str) -> str:
            return graph.add(operator, graph.columns(values, self.terms), [2], keepdims=0)

        def outside(values: str, lows: str, highs: str) -> str:
            return graph.add("Sub", values, graph.add("Max", graph.add("Min", values, highs), lows))

        factors = graph.add("Concat", x, *self._bends(graph, x), graph.baseline(), axis=1)
        products = graph.columns(factors, self.left)
        if self.right is not None:
            products = graph.add("Mul", products, graph.columns(factors, self.right))
        parts = graph.add("Mul", products, graph.parameters(self.weights))
        excess = outside(parts, graph.parameters(self.lows), graph.parameters(self.highs))
        doubt = graph.add("Mul", total("ReduceL1", excess), DOUBT)
        errors = graph.add("Sub", graph.columns(x, self.targets), total("ReduceSum", parts))
        if self.turns.any():
            whole = graph.add("Round", graph.add("Div", errors, np.where(self.turns, self.turns, 1.0)))
            errors = graph.add("Sub", errors, graph.add("Mul", whole, self.turns))
        errors = outside(errors, graph.add("Neg", doubt), doubt)
        return [errors, graph.add("Abs", errors)] if self.noise else [errors]

    def _bends(self, graph: Graph, x: str) -> list[str]:
        if not len(self.bent):
            return []
        beyond = graph.add("Sub", graph.columns(x, self.bent), graph.parameters(self.knots))
        return [graph.add("Max", beyond, _zero_unless_missing(graph, beyond))]


@dataclass(frozen=True)
class ValueSets:
    """0 where a column has one of its allowed values, and otherwise NEW_VALUE."""

    columns: Indices
    allowed: Indices
    """By check and value."""
    tolerances: Floats

    def emit(self, graph: Graph, x: str) -> list[str]:
        offsets = graph.add("Sub", graph.columns(x, self.columns[:, None]), graph.parameters(self.allowed))
        nearest = graph.add("ReduceMin", graph.add("Abs", offsets), [2], keepdims=0)
        new = graph.add("Mul", graph.widen(graph.add("Greater", nearest, self.tolerances)), NEW_VALUE)
        return [graph.add("Add", new, _zero_unless_missing(graph, nearest))]


@dataclass(frozen=True)
class Timetables:
    """The seconds since the latest of a few times of day; then the same, or 0 if a switch has changed."""

    durations: Indices
    times_of_day: Indices
    opens: Indices
    """By timetable and time."""

    def emit(self, graph: Graph, x: str) -> list[str]:
        now = graph.add("Add", graph.columns(x, self.times_of_day[:, None]), float(DAY))
        ago = graph.add("Mod", graph.add("Sub", now, graph.parameters(self.opens)), float(DAY), fmod=1)
        seconds = graph.add("ReduceMin", ago, [2], keepdims=0)
        changed = graph.add("Less", graph.columns(x, self.durations), seconds)
        return [seconds, graph.add("Where", changed, 0.0, seconds)]


@dataclass(frozen=True)
class Errors(Stage):
    """Each check's error, picked from the input and the parts' outputs side by side."""

    parts: tuple[Predictions | ValueSets | Timetables, ...]
    picks: Indices
    gates: Mapping[int, tuple[int, float]]
    """These checks are run only while a column of the input is in a given state."""
    scales: Mapping[int, tuple[int, int]]
    """Some checks' `Check.scale`. The others get the first parameter, which must be 0."""

    def emit(self, graph: Graph, x: str) -> str:
        graph.baseline()  # The gateway gives one to every kind with checks, even if none of them reads it.
        outputs = [each for part in self.parts for each in part.emit(graph, x)]
        everything = graph.add("Concat", x, *outputs, axis=1)
        errors = graph.columns(everything, self.picks)
        if self.scales:
            columns, factors = np.transpose([self.scales.get(at, (0, 0)) for at in range(len(self.picks))])
            unknown = np.array([UNKNOWN_SCALE if at in self.scales else 1.0 for at in range(len(self.picks))])
            scale = graph.add("Mul", graph.columns(x, columns), graph.parameters(factors))
            scale = graph.add("Where", graph.add("IsNaN", scale), unknown, scale)
            errors = graph.add("Div", errors, graph.add("Clip", scale, 1.0, MOST_SCALE))
        if not self.gates:
            return errors
        gates, states = zip(*(self.gates.get(at, (0, 0.0)) for at in range(len(self.picks))), strict=True)
        running = graph.add("Equal", graph.columns(x, gates), np.array(states, dtype=np.float64))
        running = graph.add("Or", running, [at not in self.gates for at in range(len(self.picks))])
        return graph.add("Where", running, errors, np.nan)


def _zero_unless_missing(graph: Graph, values: str) -> str:
    """ONNX does not say whether Max or a comparison passes a NaN on, but arithmetic always does."""
    return graph.add("Sub", values, values)
