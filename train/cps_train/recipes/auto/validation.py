"""Trying a classifier on training rows that it was not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone

from cps_edge.arrays import Floats, Indices
from cps_train.data.rows import Rows
from cps_train.data.split import row_groups
from cps_train.estimators.boosted import BoostedTrees
from cps_train.recipes.auto.table import Column, Table
from cps_train.recipes.temperature import best_temperature

_FOLDS = 4
_ENOUGH_ROWS = 30_000
_MOST_ROWS = 80_000
_FEWEST_DISTINCT_ROWS = 200
_ALONE_SHARE = 0.1
_VOUCHED_COPIES = 10
_best_temperature = partial(best_temperature, bounds=(0.5, 3.0), within=0.03)


@dataclass(frozen=True)
class Fold:
    fitted: Indices
    judged: Indices


def make_folds(rows: Rows, seed: int) -> list[Fold]:
    """Quarters by time, the latest first, or else by class; as many as it takes to judge every class well."""
    random = np.random.default_rng(seed)
    quarters = (
        _quarters_by_class(rows, random)
        if rows.times is None
        else np.arange(len(rows))[::-1] * _FOLDS // len(rows)
    )
    counts = np.bincount(rows.labels)
    firsts = np.unique(rows.labels, return_index=True)[1]
    folds: list[Fold] = []
    for quarter in range(_FOLDS):
        inside = quarters == quarter
        # A class that lies almost wholly inside cannot be judged. It lends a row, so the fit knows of it.
        lacking = np.bincount(rows.labels[~inside], minlength=len(counts)) < 0.1 * counts
        judged = np.flatnonzero(inside & ~lacking[rows.labels])
        if len(judged):
            judged = np.sort(random.permutation(judged)[:_MOST_ROWS])
            folds.append(Fold(np.union1d(np.flatnonzero(~inside), firsts[lacking]), judged))
            seen = np.bincount(rows.labels[judged_rows(folds)], minlength=len(counts))
            if seen.sum() >= _ENOUGH_ROWS and np.mean(seen > 0) >= 0.75:
                break
    return folds


def judged_rows(folds: Sequence[Fold]) -> Indices:
    return np.concatenate([fold.judged for fold in folds])


def _quarters_by_class(rows: Rows, random: np.random.Generator) -> Indices:
    """Identical rows share a quarter, unless the plant only ever repeats a few."""
    groups = row_groups(rows.values)
    if groups.max() < _FEWEST_DISTINCT_ROWS:
        groups = np.arange(len(rows))
    firsts = np.unique(groups, return_index=True)[1]
    quarters = np.empty(len(firsts), dtype=np.intp)
    quarters[np.lexsort((random.random(len(firsts)), rows.labels[firsts]))] = np.arange(len(firsts)) % _FOLDS
    return quarters[groups]


class Examples:
    """What a classifier learns from: the rows, and some again as they look just after a start."""

    def __init__(self, table: Table, seed: int) -> None:
        self.table = table
        random = np.random.default_rng(seed)
        self._restarted = table.restarted(random) if table.plan else None
        self._alone = random.random(len(table.rows)) < _ALONE_SHARE

    def alone(self, columns: Sequence[Column], rows: Indices) -> Floats:
        """The rows without their context."""
        return np.where(
            [self.table.is_context(column) for column in columns], np.nan, self.table.matrix(columns, rows)
        )

    def of(self, columns: Sequence[Column], rows: Indices) -> tuple[Floats, Indices]:
        if (vouched := self.table.rows.vouched) is not None:
            rows = np.repeat(rows, np.where(vouched[rows], _VOUCHED_COPIES, 1))
        parts = [(self.table.matrix(columns, rows), rows)]
        if self._restarted and any(map(self.table.is_context, columns)):
            restarted, origins = self._restarted
            included = np.flatnonzero(np.isin(origins, rows))
            alone = rows[self._alone[rows]]
            parts += [
                (restarted.matrix(columns, included), origins[included]),
                (self.alone(columns, alone), alone),
            ]
        matrices, positions = zip(*parts, strict=True)
        return np.concatenate(matrices), self.table.rows.labels[np.concatenate(positions)]

    def fit_each(
        self, models: Sequence[BoostedTrees], columns: Sequence[Column], folds: Sequence[Fold]
    ) -> list[list[BoostedTrees]]:
        """By model and fold."""
        data = [self.of(columns, fold.fitted) for fold in folds]
        fitted = Parallel(prefer="threads")(
            delayed(clone(model).fit)(*each) for model in models for each in data
        )
        return [fitted[start : start + len(folds)] for start in range(0, len(fitted), len(folds))]


def calibrated_loss(scores: Floats, labels: Indices) -> float:
    """Log loss at the best temperature, with each class weighted by the square root of its size."""
    counts = np.bincount(labels, minlength=scores.shape[1]) + 1.0
    weights = np.minimum(np.sqrt(counts.max() / counts), 30)
    return _best_temperature(scores + np.log(weights), labels, weights=weights[labels])[1]


def temperature_of(scores: Floats, labels: Indices) -> float:
    return round(_best_temperature(scores, labels)[0], 3)


def as_good(loss: float, best: float) -> bool:
    """Is the difference too small to be worth a larger model?"""
    return loss <= 1.05 * best + 0.002
