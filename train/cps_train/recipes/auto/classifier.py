"""Choosing the size of the classifier and its temperature on validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from cps_edge.arrays import Floats
from cps_train.estimators.boosted import BoostedTrees
from cps_train.evaluation.charts import Curve
from cps_train.recipes.auto.table import Column
from cps_train.recipes.auto.validation import (
    Examples,
    Fold,
    as_good,
    calibrated_loss,
    judged_rows,
    temperature_of,
)

_LEAVES = (4, 8, 16, 32)
_ROUNDS = (4, 8, 12, 16, 24, 32, 48, 64, 96)


@dataclass(frozen=True)
class Choice:
    model: BoostedTrees
    """Not fitted."""
    by_fold: list[BoostedTrees]
    chart: Curve


def choose_size(
    examples: Examples, columns: Sequence[Column], folds: Sequence[Fold], base: BoostedTrees
) -> Choice:
    """The model with the fewest leaves among those that do as well as any."""
    labels = examples.table.rows.labels[judged_rows(folds)]
    judged = [examples.table.matrix(columns, fold.judged) for fold in folds]
    shapes = [clone(base).set_params(leaves=leaves, rounds=_ROUNDS[-1]) for leaves in _LEAVES]
    tried: list[tuple[int, float, float, int, list[BoostedTrees]]] = []
    losses: dict[str, list[float]] = {}
    for models in examples.fit_each(shapes, columns, folds):
        scores: Floats | float = 0.0
        for first, last in zip((0, *_ROUNDS), _ROUNDS, strict=False):
            scores = scores + np.concatenate(
                [m.scores(rows, first, last) for m, rows in zip(models, judged, strict=True)]
            )
            loss = calibrated_loss(scores, labels)
            size = int(models[0].leaves_by_round_[min(last, models[0].rounds_) - 1])
            tried.append((size, loss, temperature_of(scores, labels), last, models))
            losses.setdefault(f"{models[0].leaves} leaves", []).append(loss)
    best = min(each[1] for each in tried)
    _, _, temperature, rounds, models = min(
        (each for each in tried if as_good(each[1], best)), key=lambda each: each[0]
    )
    for model in models:
        model.set_params(rounds=rounds, temperature=temperature).rounds_ = min(rounds, model.rounds_)
    chart = Curve(
        "The search for the smallest good classifier", "rounds", "validation loss", list(_ROUNDS), losses
    )
    return Choice(clone(models[0]), models, chart)
