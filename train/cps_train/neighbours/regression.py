"""Predicting a column from a few of many others, judged on stretches of time that the fit did not see."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cps_edge.arrays import Floats, Indices, Mask
from cps_train.data.averages import moving_average

FOLDS = 5
FEWEST_ROWS = 150
_MOST_TERMS, _MOST_SOURCES = 8, 5
_GAIN, _GAIN_OF_A_SOURCE = 0.97, 0.92
"""A term must leave at most this share of the squared error; the second, if it adds a source."""
_SEARCHED_ROWS = 6_000
_OUT_OF_STEP = 11
_RIDGE, _WILD = 1e-7, 6.0


class Choice(NamedTuple):
    columns: list[int]
    left: float
    """The share of the squared error that other sources leave, of what the rest would."""


class Fit(NamedTuple):
    weights: Floats
    offsets: Floats
    predictions: Floats
    """Each from a fit that did not see its row."""


def choose_columns(
    inputs: Floats, target: Floats, sources: Sequence[str | None], usable: Mask, stretches: Indices, span: int
) -> Choice:
    """Forward selection. `sources` names each column's, or has None for the own past and the calendar."""
    rows = np.flatnonzero(~np.isnan(target))
    if len(rows) < FEWEST_ROWS:
        return Choice([], 1.0)
    table = _standardised(np.column_stack([inputs[rows], target[rows]]), stretches[rows], span)
    table = table[:: 1 + len(rows) // _SEARCHED_ROWS]
    free = np.array([each is None for each in sources])
    chosen, errors = _select(*_grams(table), sources, usable)
    if free[chosen].all():
        return Choice(chosen, 1.0)
    alone = _select(*_grams(table), sources, free)[1]
    # Unrelated machines whose cycles are about as long predict each other too, but just as well out of step.
    shift = len(table) // _OUT_OF_STEP
    shifted = np.where(np.append(free, True), table[shift:], table[:-shift])
    by_chance = _select(*_grams(shifted), sources, usable)[1]
    # Two fields that only happen to drift alike do so in some stretches and not in others.
    return Choice(chosen, float(max(np.sort(errors / alone)[-2], np.median(errors / by_chance))))


def _grams(table: Floats) -> tuple[Floats, Floats]:
    """For each fold, the mean products of the columns in the other rows, and in its own."""
    held = np.array([part.T @ part for part in np.array_split(table, FOLDS)]) / len(table)
    return held.sum(axis=0) - held + _RIDGE * np.eye(table.shape[1]), held


def fit_linear(inputs: Floats, target: Floats, stretches: Indices, span: int) -> Fit | None:
    rows = np.flatnonzero(~np.isnan(target + inputs.sum(axis=1)))
    if len(rows) < FEWEST_ROWS:
        return None
    table = np.column_stack([inputs, target])[rows]
    centred = moving_average(_without_drift(table, stretches[rows]), span)
    scales = centred.std(axis=0).clip(1e-30)

    def solve(which: Mask) -> tuple[Floats, float]:
        gram = (part := centred[which] / scales).T @ part + _RIDGE * len(rows) * np.eye(len(scales))
        weights = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]) * scales[-1] / scales[:-1]
        return weights, float(np.mean(table[which, -1] - table[which, :-1] @ weights))

    errors = abs(centred[:, -1] - centred[:, :-1] @ solve(np.ones(len(rows), dtype=bool))[0])
    tame, folds = errors <= _WILD * np.quantile(errors, 0.9), np.arange(len(rows)) * FOLDS // len(rows)
    predictions = np.full(len(target), np.nan)
    for fold in range(FOLDS):
        weights, offset = solve(tame & (folds != fold))
        predictions[rows[folds == fold]] = table[folds == fold, :-1] @ weights + offset
    weights, offset = solve(tame)
    return Fit(weights, np.array([offset]), predictions)


def fit_median(inputs: Floats, target: Floats, fewest: int) -> Fit | None:
    """Each peer gives its own prediction, and the median of those stands when a few are out or false."""
    lines = []
    for column in inputs.T:
        if (both := ~np.isnan(column + target)).sum() < FEWEST_ROWS:
            return None
        # By quantiles, which outages of either hardly move.
        (low, high), (least, most) = (np.quantile(each[both], [0.2, 0.9]) for each in (column, target))
        slope = (most - least) / (high - low) if high > low else 1.0
        lines.append((slope, np.median(target[both] - slope * column[both])))
    weights, offsets = np.array(lines).T
    each = inputs * weights + offsets
    enough, predictions = (~np.isnan(each)).sum(axis=1) >= fewest, np.full(len(target), np.nan)
    predictions[enough] = np.nanmedian(each[enough], axis=1)
    return Fit(weights, offsets, predictions)


def _select(
    seen: Floats, held: Floats, sources: Sequence[str | None], allowed: Mask
) -> tuple[list[int], Floats]:
    """From each fold's Gram matrices, whose last column is the target: the columns, and each fold's error."""
    chosen: list[int] = []
    allowed, diagonal = allowed.copy(), np.arange(len(sources))
    floor = 1e-9 * held[:, -1, -1] + 1e-300
    while len(chosen) < _MOST_TERMS and allowed.any():
        slopes = seen[:, :-1, -1] / seen[:, diagonal, diagonal]
        now = np.maximum(held[:, -1, -1], floor)[:, None]
        after = now - 2 * slopes * held[:, :-1, -1] + slopes**2 * held[:, diagonal, diagonal]
        shares = np.exp(np.log(np.maximum(after, floor[:, None]) / now).mean(axis=0))
        used = {sources[each] for each in chosen} - {None}
        new = np.array([each is not None and each not in used for each in sources])
        shares /= np.where(new, _GAIN_OF_A_SOURCE, _GAIN)
        shares[~allowed | (new & (len(used) >= _MOST_SOURCES))] = np.inf
        if shares[best := int(shares.argmin())] >= 1:
            break
        chosen.append(best)
        allowed[best] = False
        # Take out of every column what the chosen one explains of it.
        factors = seen[:, best] / seen[:, best, best, None]
        factors[:, best] = 0
        for gram in (seen, held):
            gram -= factors[:, :, None] * gram[:, None, best].copy()
            gram -= gram[:, :, best, None].copy() * factors[:, None]
    return chosen, np.maximum(held[:, -1, -1], floor)


def _standardised(table: Floats, stretches: Indices, span: int) -> Floats:
    """A missing value counts as an average one, so a witness that is often away predicts poorly."""
    table = _without_drift(table, stretches)
    table = moving_average(table.clip(-(far := _WILD * table.std(axis=0)), far), span)
    standardised: Floats = table / table.std(axis=0).clip(1e-30)
    return standardised


def _without_drift(table: Floats, stretches: Indices) -> Floats:
    """Less each stretch's mean. The gateway follows drift anyway, and it relates anything to anything."""
    known = ~np.isnan(table)
    table, starts = np.where(known, table, 0.0), np.flatnonzero(np.diff(stretches, prepend=-1))
    means = np.add.reduceat(table, starts) / np.add.reduceat(known, starts, dtype=np.intp).clip(1)
    return np.where(known, table - means.repeat(np.diff(starts, append=len(table)), axis=0), 0.0)
