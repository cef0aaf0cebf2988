"""Setting the classifier's thresholds on validation rows, inside the false-alarm budget."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from cps_edge.arrays import Floats, Indices, Mask
from cps_edge.detect.decide import cost_matrix, savings
from cps_edge.model.manifest import Decision
from cps_train.data.rows import NORMAL
from cps_train.estimators.boosted import BoostedTrees
from cps_train.recipes.auto.table import Column
from cps_train.recipes.auto.validation import Examples, Fold, Labelled, Trial, judged_rows

_BLOCKS = 12
_JUST = 1e-6
_PRICE_OF_OVERRUN = 20
_TINY = 1e-30
_RARITY_POWERS = (0, 0.5)
"""How often each attack occurs in a history is largely an accident, so a rare one may count for more."""
_WARMUP_SHARE = 0.25


@dataclass(frozen=True)
class Allowance:
    share: float
    """Of normal rows that may be flagged."""
    spent: Mask
    """The rows that the model of normal behaviour flags, whatever the classifier says."""


@dataclass(frozen=True)
class _Beliefs:
    """The classifier's probabilities for validation rows, and the truth."""

    probabilities: Floats
    labels: Indices

    def evidence(self, costs: Floats) -> Floats:
        """The log of what the best flag would save on attacks over what it would cost on normal rows."""
        gains = savings(self.probabilities * (np.arange(len(costs)) != NORMAL), costs)[:, 1:]
        risks = self.probabilities[:, :1] * (costs[NORMAL, 1:] - costs[NORMAL, NORMAL])
        best: Floats = np.log(np.maximum(gains, _TINY) / np.maximum(risks, _TINY)).max(axis=1)
        return best

    def worth(self, costs: Floats) -> float:
        """The mean share of each abnormal class that is named rightly, less the false alarms."""
        right = savings(self.probabilities, costs).argmax(axis=1) == self.labels
        shares = {label: right[self.labels == label].mean() for label in np.unique(self.labels)}
        return float(shares.pop(NORMAL, 1) - 1 + sum(shares.values()) / max(len(shares), 1))


def choose_decision(
    examples: Examples,
    columns: Sequence[Column],
    folds: Sequence[Fold],
    models: Sequence[BoostedTrees],
    costs: Floats | None,
    allowance: Allowance,
) -> Decision:
    """The config's costs, with a false alarm priced to suit the budget and, if it helps, rare classes dearer.

    To lower the price of a false alarm, and not the saving that a flag needs, keeps the names right: else a
    doubtful record would get whichever class is cheapest to be wrong about.
    """
    table, judged = examples.table, judged_rows(folds)
    # Without a clock the order of the rows means nothing, and blocks are drawn at random.
    order = (
        np.random.default_rng(0).permutation(len(judged)) if table.rows.times is None else np.argsort(judged)
    )

    def beliefs(view: Callable[[Sequence[Column], Indices], Labelled], order: Indices | slice) -> _Beliefs:
        trial = Trial(list(models), [view(columns, fold.judged) for fold in folds])
        probabilities = softmax(trial.scores() / models[0].temperature, axis=1)
        return _Beliefs(probabilities[order], trial.labels[order])

    plain, varied = beliefs(examples.plain, order), beliefs(examples.varied, slice(None))
    allowance = Allowance(allowance.share, allowance.spent[judged[order]])
    counts = np.bincount(table.rows.labels)
    rarity = np.r_[1, counts[1:].max() / counts[1:]]
    tried = []
    for power in _RARITY_POWERS:
        matrix = cost_matrix(costs, len(counts)) * rarity[:, None] ** power
        price = _price_of_false_alarms(matrix, plain, varied, allowance)
        matrix[NORMAL] *= price
        tried.append((matrix, price))
    matrix, price = max(tried, key=lambda each: plain.worth(each[0]))

    warmup = 0.0
    if any(map(table.is_context, columns)):
        # A start must not raise an attack by itself, so a record with no context needs good evidence:
        # at the least, what even odds would save.
        alone = beliefs(examples.alone, order)
        strict = Allowance(allowance.share * _WARMUP_SHARE, np.zeros_like(allowance.spent))
        saved = savings(alone.probabilities, matrix)[:, 1:].max(axis=1)
        warmup = max(0.0, (1 - price) / 2, choose_threshold(saved, alone.labels, strict))
    return Decision(tuple(map(tuple, matrix.tolist())), 0.0, warmup, names_failures=True)


def _price_of_false_alarms(costs: Floats, plain: _Beliefs, varied: _Beliefs, allowance: Allowance) -> float:
    """The factor on the cost of a false alarm. It is lowered only so far as late, lost or rounded traffic
    stays within the budget too."""
    threshold = choose_threshold(plain.evidence(costs), plain.labels, allowance)
    if len(untidy := varied.evidence(costs)[varied.labels == NORMAL]):
        threshold = max(threshold, min(0.0, float(np.quantile(untidy, 1 - allowance.share))))
    return math.exp(threshold)


def choose_threshold(saved: Floats, labels: Indices, allowance: Allowance) -> float:
    """The threshold within the budget at which the mean share flagged of each abnormal class most exceeds
    the share of normal rows flagged. Of equals, the one nearest to the plain verdict, which is 0.

    A later period may have more false alarms, the more so if they come in bursts. Unless it would cost a
    great deal of detection, room is left for two standard errors: that of independent rows, and that
    measured over blocks of rows.
    """
    normal = labels == NORMAL
    if not normal.any():
        return 0.0
    candidates = np.unique(np.r_[0.0, saved[~normal] - _JUST, saved[normal].max() + _JUST])
    blocks = np.array_split(np.where(allowance.spent, np.inf, saved)[normal], min(_BLOCKS, normal.sum()))
    shares = np.array([_share_above(block, candidates) for block in blocks])
    false_alarms = shares.mean(axis=0)
    errors = shares.std(axis=0) / np.sqrt(len(blocks)) + np.sqrt(false_alarms / normal.sum())
    feared = false_alarms + np.sqrt(2) * errors  # The later period has an error of its own.
    detected = [_share_above(saved[labels == label], candidates) for label in np.unique(labels[~normal])]
    gains = np.sum(detected, axis=0) / max(len(detected), 1) - false_alarms
    gains -= _PRICE_OF_OVERRUN * np.maximum(feared - allowance.share, 0)
    gains[false_alarms > max(allowance.share, false_alarms.min())] = -np.inf
    best = candidates[gains >= gains.max() - 1e-12]
    return float(best[np.abs(best).argmin()])


def _share_above(values: Floats, thresholds: Floats) -> Floats:
    return 1 - np.searchsorted(np.sort(values), thresholds, side="right") / len(values)
