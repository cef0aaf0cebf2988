"""How the graph computes each check's error."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, count, groupby

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_edge.model.manifest import Check
from cps_export.checks import Errors, Predictions, Timetables, ValueSets
from cps_export.stage import Stage
from cps_train.recipes.auto.expectations import (
    Bend,
    Expectation,
    Learned,
    Prediction,
    Subject,
    Timetable,
    ValueSet,
    Weights,
)
from cps_train.recipes.auto.table import Column

_ZERO, _ONE, _FIRST = 0, 1, 2
"""Positions in a baseline's parameters."""


class NormalModel:
    """Expectations as an exportable transformer of the matrix whose columns are `layout`."""

    def __init__(self, expectations: Sequence[Expectation], layout: Sequence[Column]) -> None:
        self._expectations = expectations
        self._positions = {column: position for position, column in enumerate(layout)}
        used = (each for check in expectations for each in (check.subject, check.scale))
        learned = list(dict.fromkeys(each for each in used if isinstance(each, Learned)))
        starts = accumulate((each.size for each in learned), initial=_FIRST)
        self._places = {each: at + np.arange(each.size) for each, at in zip(learned, starts, strict=False)}
        self.checks = tuple(map(self._described, expectations))

    def parameters(self, numbers: Mapping[Learned, Floats]) -> tuple[float, ...]:
        """What a source has not learned is 0, and the checks on it have no limits."""
        parts = (numbers.get(each, np.zeros(each.size)) for each in self._places)
        return tuple(np.concatenate([[0.0, 1.0], *parts]).tolist())

    def transform(self, features: Floats, parameters: Sequence[float]) -> Floats:
        def lookup(column: Column) -> Floats:
            return features[:, self._positions[column]]

        given = np.array(parameters)
        numbers = {each: given[places] for each, places in self._places.items()}
        return np.array([each.errors(lookup, numbers) for each in self._expectations]).T

    def stages(self) -> list[Stage]:
        predictions = [each for each in self._places if isinstance(each, Prediction)]
        sets = sorted((each for each in self._places if isinstance(each, ValueSet)), key=_size_class)
        timetables = [each for each in self._places if isinstance(each, Timetable)]
        noise = any(each.kind == "noise" for each in self._expectations)
        parts: list[Predictions | ValueSets | Timetables] = []
        parts += [self._predictions(predictions, noise)] if predictions else []
        parts += [self._sets(list(alike)) for _, alike in groupby(sets, key=_size_class)]
        parts += [self._timetables(timetables)] if timetables else []
        # Predictions and timetables give a second error each, which `noise` and `overdue` take.
        outputs: list[tuple[Subject, bool]] = [(each, False) for each in predictions]
        outputs += [*((each, True) for each in predictions if noise), *((each, False) for each in sets)]
        outputs += [(each, second) for second in (False, True) for each in timetables]
        picks = {key: at for at, key in enumerate(outputs, len(self._positions))}

        def pick(each: Expectation) -> int:
            if isinstance(each.subject, Subject):
                return picks[each.subject, each.kind in ("noise", "overdue")]
            return self._positions[each.subject]

        gates = {at: each.when for at, each in enumerate(self._expectations) if each.when}
        scales = {at: each.scale for at, each in enumerate(self.checks) if each.scale}
        picked = np.array(list(map(pick, self._expectations)))
        return [Errors(tuple(parts), picked, gates, scales)]

    def _described(self, expectation: Expectation) -> Check:
        subject = expectation.subject
        values = (int(self._places[subject][0]), subject.size) if isinstance(subject, ValueSet) else None
        return Check(expectation.kind, expectation.fields, values, self._scale(expectation))

    def _scale(self, expectation: Expectation) -> tuple[int, int] | None:
        scale = expectation.scale
        return (self._positions[scale.column], int(self._places[scale][0])) if scale else None

    def _columns(self, columns: Iterable[Column]) -> Indices:
        return np.array([self._positions[column] for column in columns], dtype=np.intp)

    def _unpacked(self, prediction: Prediction) -> Weights:
        """Where its numbers are among the parameters."""
        return prediction.unpack(self._places[prediction])  # type: ignore[arg-type]

    def _predictions(self, predictions: Sequence[Prediction], noise: bool) -> Predictions:
        bends = [bend.column for each in predictions for bend in each.bends]
        bent = count(len(self._positions))
        one = len(self._positions) + len(bends) + _ONE

        def terms_of(prediction: Prediction) -> Iterator[tuple[int, ...]]:
            intercept, *learned, _ = self._unpacked(prediction)
            for term, *places in zip(prediction.terms, *learned, strict=True):
                factors = (next(bent) if isinstance(each, Bend) else self._positions[each] for each in term)
                yield *(*factors, one)[:2], *places
            yield one, one, *[int(intercept)] * 3

        terms: list[tuple[int, ...]] = [(one, one, _ZERO, _ZERO, _ZERO)]
        members = np.zeros((len(predictions), 1 + max(len(each.terms) for each in predictions)), np.intp)
        for row, each in zip(members, predictions, strict=True):
            row[: 1 + len(each.terms)] = len(terms) + np.arange(1 + len(each.terms))
            terms += terms_of(each)
        left, right, weights, lows, highs = np.transpose(terms)
        return Predictions(
            targets=self._columns(each.target for each in predictions),
            bent=self._columns(bends),
            knots=np.array([place for each in predictions for place in self._unpacked(each).knots]),
            terms=members,
            left=left,
            right=right if np.any(right != one) else None,
            weights=weights,
            lows=lows,
            highs=highs,
            turns=np.array([each.turn for each in predictions]),
            noise=noise,
        )

    def _sets(self, sets: Sequence[ValueSet]) -> ValueSets:
        targets, tolerances = self._columns(each.target for each in sets), [each.tolerance for each in sets]
        return ValueSets(targets, self._padded(sets), np.array(tolerances))

    def _timetables(self, timetables: Sequence[Timetable]) -> Timetables:
        durations, times = (self._columns(each.columns[at] for each in timetables) for at in (0, 1))
        return Timetables(durations, times, self._padded(timetables))

    def _padded(self, alike: Sequence[Learned]) -> Indices:
        most = max(each.size for each in alike)
        return np.array([np.pad(self._places[each], (0, most - each.size), "edge") for each in alike])


def _size_class(values: ValueSet) -> int:
    """Sets of like size share their nodes in the graph, with little padding."""
    return values.size.bit_length() // 3
