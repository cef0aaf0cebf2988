"""Choosing the size of the classifier, its temperature and its thresholds on validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from cps_edge.arrays import Floats, Indices
from cps_edge.model.manifest import Decision
from cps_edge.scoring.decide import cost_matrix, savings
from cps_train.data.rows import NORMAL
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
_WORTH_A_FALSE_ALARM = 1.0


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


def choose_decision(
    examples: Examples,
    columns: Sequence[Column],
    folds: Sequence[Fold],
    choice: Choice,
    costs: Floats | None,
    false_alarms: float,
) -> Decision:
    labels = examples.table.rows.labels[judged_rows(folds)]
    matrix = cost_matrix(costs, len(examples.table.rows.classes))

    def saved(matrices: list[Floats]) -> Floats:
        probabilities = [
            model.predict_proba(rows) for model, rows in zip(choice.by_fold, matrices, strict=True)
        ]
        best: Floats = savings(np.concatenate(probabilities), matrix)[:, 1:].max(axis=1)
        return best

    threshold = choose_threshold(
        saved([examples.table.matrix(columns, fold.judged) for fold in folds]), labels, false_alarms
    )
    alone = threshold
    if any(map(examples.table.is_context, columns)):
        # A start is when people watch, so a record with no context is flagged only on good evidence.
        alone = choose_threshold(
            saved([examples.alone(columns, fold.judged) for fold in folds]), labels, false_alarms / 4
        )
        alone = max(alone, 0.0)
    return Decision(None if costs is None else tuple(map(tuple, costs.tolist())), threshold, alone)


def choose_threshold(saved: Floats, labels: Indices, false_alarms: float) -> float:
    """The threshold within the budget at which the mean share flagged of each abnormal class most exceeds
    the share of normal rows flagged. Where several are as good, the one nearest to the plain verdict, 0."""
    normal = np.sort(saved[labels == NORMAL])
    abnormal = [np.sort(saved[labels == label]) for label in np.unique(labels[labels != NORMAL])]
    if not len(normal):
        return 0.0
    lowest = normal[-1 - int(false_alarms * len(normal))] + 1e-6
    candidates = np.unique(np.maximum(np.r_[lowest, 0.0, saved[labels != NORMAL] - 1e-6], lowest))

    def share_above(values: Floats) -> Floats:
        return 1 - np.searchsorted(values, candidates, side="right") / len(values)

    gains = sum(map(share_above, abnormal)) / max(len(abnormal), 1) - _WORTH_A_FALSE_ALARM * share_above(
        normal
    )
    best = candidates[gains >= gains.max() - 1e-12]
    return float(best[np.abs(best).argmin()])
