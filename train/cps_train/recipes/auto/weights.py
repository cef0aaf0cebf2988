"""Fitting one prediction to one source, and finding the errors that it makes on rows that it has not seen."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.stats import circmean

from cps_edge.arrays import Floats
from cps_edge.detect.precision import significant
from cps_train.recipes.auto.expectations import Factor, Prediction, Term, column_of
from cps_train.recipes.auto.history import History
from cps_train.recipes.auto.table import field_of

_BLOCKS = 10
_FULL_WEIGHT = 0.99
"""The share of rows that count fully. The rest count less the worse they fit, so a glitch tilts nothing."""
FEWEST_ROWS = 100


class Fit(NamedTuple):
    numbers: Floats
    """As `Prediction.unpack` takes them."""
    errors: Floats
    """For each row, by weights that were fitted without it."""
    tolerance: float
    """How far rounding may move an error."""


def fit_prediction(prediction: Prediction, history: History, barred: Collection[int] = ()) -> Fit | None:
    """Terms that use a `barred` field get no weight. None if too few rows have all that it needs."""
    known = [history[each.column][~np.isnan(history[each.column])] for each in prediction.bends]
    if not all(map(len, known)):
        return None
    shares = (each.share for each in prediction.bends)
    knots = np.array([np.quantile(*pair, method="nearest") for pair in zip(known, shares, strict=True)])
    design, target = prediction.design(history.__getitem__, knots), history[prediction.target]
    rows = np.flatnonzero(~np.isnan(design.sum(axis=0) + target) & history.learning)
    if len(rows) < FEWEST_ROWS:
        return None
    noise = np.array([term_noise(term, history) for term in prediction.terms])
    weights, errors = np.ones(len(design)), np.full(len(target), np.nan)
    if prediction.fitted:
        used = np.array(
            [{field_of(column_of(f)) for f in t}.isdisjoint(barred) for t in prediction.terms], bool
        )
        weights[~used] = 0
        weights[used], errors[rows] = _regress(design[used][:, rows], target[rows], noise[used])
    weights = np.array([significant(each) for each in weights])
    parts = design.T * weights
    left = target - parts.sum(axis=1)
    rounding = math.hypot(history.noise(prediction.target), *noise * weights)
    place = 2 - math.floor(math.log10(rounding + float(left[rows].std())))
    intercept = round(float(np.average(left[rows], weights=_row_weights(left[rows]))), place)
    lows, highs = parts[rows].min(axis=0).round(place), parts[rows].max(axis=0).round(place)
    if turn := prediction.turn:
        intercept = round(float(circmean(left[rows], turn / 2, -turn / 2)), place)
        lows, highs = lows - turn, highs + turn
    numbers = np.concatenate([[intercept], weights, lows, highs, knots])
    # Rows that the user has vouched for are not fitted on, and get the errors that the gateway will see.
    final = prediction.errors(history.__getitem__, numbers)
    return Fit(numbers, np.where(np.isnan(errors), final, errors), rounding)


def fit_scale(column: Floats, errors: Floats, presumed: bool) -> float:
    """A `Scale`'s number: it makes errors in the column's top quarter no larger than in its lower half.

    Unless they are `presumed` to grow beyond what the history shows, they must clearly do so within it.
    """
    known = ~np.isnan(column + errors)
    if known.sum() < FEWEST_ROWS or column[known].min() < 0:
        return 0.0
    column, sizes = column[known], np.abs(errors[known] - np.median(errors[known]))
    middle, high = np.quantile(column, (0.5, 0.75))
    calm, lively = sizes[column <= middle].mean(), sizes[column >= high].mean()
    if not presumed and lively < 1.25 * calm:
        return 0.0
    start = max(middle, column[column >= high].mean() * (calm / lively if calm < lively else 1))
    return significant(1 / start, 3) if start else 0.0


def term_noise(term: Term, history: History) -> float:
    """A term's rounding error. As a ridge penalty, it keeps a fit from relying on decimals that live values
    may lack."""

    def noise(factor: Factor) -> float:
        return history.noise(column_of(factor))

    if len(term) == 1:
        return noise(term[0])
    left, right = (history.magnitude(column_of(factor)) for factor in term)
    return math.hypot(noise(term[0]) * right, noise(term[1]) * left)


def _row_weights(errors: Floats) -> Floats:
    sizes = np.abs(errors - np.median(errors))
    largest = float(np.quantile(sizes, _FULL_WEIGHT))
    return (largest / np.maximum(sizes, largest)) ** 2 if largest else np.ones(len(errors))


def _regress(design: Floats, target: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """The weights, and each row's error in forward validation.

    Each block of the later half is predicted from the rows before it. An earlier block has too few before
    it, and is predicted from all the others.
    """
    columns = np.vstack([design, target])
    columns = np.vstack([np.ones(len(target)), columns - columns.mean(axis=1, keepdims=True)])
    # Rounding is uniform, so its variance is a third of its bound's square.
    ridge = np.diag(np.r_[0.0, noise**2 / 3])

    def solve(sums: Floats) -> Floats:
        system = sums[:-1, :-1] + ridge * sums[0, 0]
        return np.linalg.solve(system + 1e-12 * np.diag(system.diagonal() + 1e-30), sums[:-1, -1])

    weighted = columns * _row_weights(columns[-1] - solve(columns @ columns.T) @ columns[:-1])
    blocks = np.array_split(columns, _BLOCKS, axis=1)
    sums = np.array([a @ b.T for a, b in zip(np.array_split(weighted, _BLOCKS, axis=1), blocks, strict=True)])
    errors = []
    for index, block in enumerate(blocks):
        seen = sums[:index] if 2 * index >= _BLOCKS else np.delete(sums, index, axis=0)
        errors.append(block[-1] - solve(seen.sum(axis=0)) @ block[:-1])
    return solve(sums.sum(axis=0))[1:], np.concatenate(errors)
