"""What normal behaviour looks like, as a list of checks that a row passes or fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.model.manifest import Check
from cps_export.checks import Bands, ValueSets
from cps_export.stage import Stage
from cps_export.stages import Branches, Clip
from cps_train.recipes.auto.table import Column, field_of

Lookup = Callable[[Column], Floats]
_LARGEST_DEVIATION = 1e6


@dataclass(frozen=True)
class Band:
    """A weighted sum of columns stays between two limits."""

    kind: str
    views: tuple[tuple[Column, ...], ...]
    """The columns, the checked one first. The limits are learned on the first view.

    Where that is a moving average, the present values are a second view, which must fail too. So a flag
    ends with its cause and does not linger while the average recovers.
    """
    weights: tuple[float, ...]
    tolerance: float
    floor_only: bool = False
    centre: float = 0.0
    below: float = np.inf
    above: float = np.inf

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.views), int(len(self.weights) > 1)

    def sums(self, lookup: Lookup) -> Floats:
        """By view and row."""
        return np.array(
            [sum(w * lookup(c) for c, w in zip(view, self.weights, strict=True)) for view in self.views]
        )

    def deviations(self, sums: Floats) -> Floats:
        offsets = sums - self.centre
        deviations: Floats = np.fmax(np.maximum(offsets / self.above, -offsets / self.below), 0).min(axis=0)
        return deviations


@dataclass(frozen=True)
class ValueSet:
    """A field takes one of a few values."""

    views: tuple[tuple[Column]]
    tolerance: float
    allowed: tuple[float, ...] = ()
    kind: str = "values"

    @property
    def shape(self) -> tuple[int, ...]:
        return 0, len(self.allowed).bit_length() // 3

    def sums(self, lookup: Lookup) -> Floats:
        return lookup(self.views[0][0])[None]

    def deviations(self, sums: Floats) -> Floats:
        nearest = np.full(sums.shape[1], np.inf)
        for value in self.allowed:
            nearest = np.minimum(nearest, np.abs(sums[0] - value))
        deviations: Floats = np.fmax(nearest / self.tolerance, 0)
        return deviations


Expectation = Band | ValueSet


def checked_field(expectation: Expectation) -> int:
    return field_of(expectation.views[0][0])


def columns_of(expectations: Sequence[Expectation]) -> list[Column]:
    return [column for each in expectations for view in each.views for column in view]


class NormalModel:
    """Expectations as an exportable transformer of the matrix whose columns are `layout`."""

    def __init__(self, expectations: Sequence[Expectation], layout: Sequence[Column]) -> None:
        # Checks of one shape share their nodes in the graph, with little padding.
        self._expectations = sorted(expectations, key=lambda each: each.shape)
        self._positions = {column: position for position, column in enumerate(layout)}
        self.checks = tuple(
            Check(each.kind, tuple(map(field_of, each.views[0]))) for each in self._expectations
        )

    def transform(self, features: Floats) -> Floats:
        def lookup(column: Column) -> Floats:
            return features[:, self._positions[column]]

        deviations = np.array([each.deviations(each.sums(lookup)) for each in self._expectations])
        return deviations.T.clip(max=_LARGEST_DEVIATION)

    def stages(self) -> list[Stage]:
        parts: list[Stage] = []
        for _, group in groupby(self._expectations, key=lambda each: each.shape):
            alike = list(group)
            bands = [each for each in alike if isinstance(each, Band)]
            sets = [each for each in alike if isinstance(each, ValueSet)]
            parts.append(self._bands(bands) if bands else self._sets(sets))
        return [Branches(parts), Clip(0.0, _LARGEST_DEVIATION)]

    def _bands(self, bands: Sequence[Band]) -> Bands:
        terms = max(len(band.weights) for band in bands)
        columns = [
            [
                np.pad([self._positions[column] for column in view], (0, terms - len(view)), "edge")
                for view in band.views
            ]
            for band in bands
        ]
        return Bands(
            columns=np.array(columns).swapaxes(0, 1),
            weights=np.array([np.pad(band.weights, (0, terms - len(band.weights))) for band in bands]),
            centres=np.array([band.centre for band in bands]),
            below=np.array([band.below for band in bands]),
            above=np.array([band.above for band in bands]),
        )

    def _sets(self, sets: Sequence[ValueSet]) -> ValueSets:
        most = max(len(each.allowed) for each in sets)
        return ValueSets(
            columns=np.array([self._positions[each.views[0][0]] for each in sets]),
            allowed=np.array([np.pad(each.allowed, (0, most - len(each.allowed)), "edge") for each in sets]),
            tolerances=np.array([each.tolerance for each in sets]),
        )
