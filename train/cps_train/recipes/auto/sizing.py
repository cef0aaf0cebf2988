"""Choosing the size of the classifier and its temperature on validation rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from cps_edge.arrays import Floats
from cps_train.estimators.boosted import BoostedTrees
from cps_train.evaluation.charts import Curve
from cps_train.recipes.auto.table import Column
from cps_train.recipes.auto.validation import Examples, Fold, Quality, Trial, temperature_of

_SHAPES = ((4, True), (8, True), (16, False), (32, False))
"""Leaves, and whether the trees are cautious."""
_ROUNDS = (4, 8, 12, 16, 24, 32, 40, 48, 56, 64, 80, 96, 128, 192)
_TOLERANCE = 0.02
"""How much worse than the best a smaller model may be. At 5%, a stock LightGBM did better than the size that
was chosen."""


@dataclass(frozen=True)
class _Size:
    leaves: int
    rounds: int
    quality: Quality
    trial: Trial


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
    tried: list[_Size] = []
    losses: dict[str, list[float]] = {}
    for leaves, cautious in _SHAPES:
        shape = clone(base).set_params(leaves=leaves, cautious=cautious, rounds=_ROUNDS[-1])
        sizes = list(_sizes(examples.fit_folds(shape, columns, folds)))
        tried += sizes
        curve = [each.quality.loss for each in sizes]
        losses[f"{leaves} leaves"] = curve + curve[-1:] * (len(_ROUNDS) - len(curve))
    best = min((each.quality for each in tried), key=lambda quality: quality.loss)
    size = min(
        (each for each in tried if each.quality.matches(best, _TOLERANCE)), key=lambda each: each.leaves
    )
    trial = size.trial
    temperature = temperature_of(trial.scores(last=size.rounds), trial.labels)
    for model in trial.models:
        model.set_params(rounds=size.rounds, temperature=temperature)
        model.rounds_ = min(size.rounds, model.rounds_)
    chart = Curve(
        "The search for the smallest good classifier", "rounds", "validation loss", list(_ROUNDS), losses
    )
    return Choice(clone(trial.models[0]), trial.models, chart)


def _sizes(trial: Trial) -> Iterator[_Size]:
    """The trial's models cut to each number of rounds, as far as any of them has grown."""
    scores: Floats | float = 0.0
    longest = max(trial.models, key=lambda model: model.rounds_)
    for first, last in zip((0, *_ROUNDS), _ROUNDS, strict=False):
        if first < longest.rounds_:
            scores = scores + trial.scores(first, last)
            rounds = min(last, longest.rounds_)
            leaves = int(longest.leaves_by_round_[rounds - 1])
            yield _Size(leaves, rounds, Quality.of(np.asarray(scores), trial.labels), trial)
