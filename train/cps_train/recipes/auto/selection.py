"""Choosing the context features that earn their cost on the gateway."""

from collections.abc import Callable, Sequence

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.model.manifest import ContextFeature, ContextKind, Field
from cps_train.estimators.boosted import BoostedTrees
from cps_train.recipes.auto.table import Column
from cps_train.recipes.auto.validation import Examples, Fold, Quality

_ANY_FIELD: tuple[tuple[ContextKind, int], ...] = (
    ("previous", 1),
    ("since_change", 1),
    ("since_seen", 1),
    ("novelty", 4),
    ("novelty", 16),
)
_NUMBERS: tuple[tuple[ContextKind, int], ...] = (
    ("change", 1),
    ("deviation", 8),
    ("mean", 4),
    ("volatility", 4),
    ("volatility", 16),
)
_COUNTS = (96, 64, 48, 32, 16, 8, 4)
_TOLERANCE = 0.06
"""Wider than that of the trees' size, since a feature costs the gateway far more time than a tree."""
_MOST_FIELDS = 48
_MOST_CELLS = 50_000_000


def select_columns(
    examples: Examples,
    folds: Sequence[Fold],
    scout: BoostedTrees,
    progress: Callable[[str], None],
) -> list[Column]:
    """Drop the least useful features step by step, and keep the fewest that do as well as any."""
    table = examples.table
    counters = [index for index, each in enumerate(table.fields) if each.role == "counter"]
    plain = [i for i, each in enumerate(table.fields) if each.role not in ("counter", "housekeeping")]
    alone: list[Column] = list(plain or range(len(table.fields)))
    if table.plan is None:
        return alone

    def attempt(columns: list[Column]) -> tuple[Quality, list[Column]]:
        trial = examples.fit_folds(scout, columns, folds)
        importance = sum(model.column_importance() for model in trial.models)
        ranked = [columns[position] for position in np.argsort(-importance, kind="stable")]
        return Quality.of(trial.scores(), trial.labels), ranked

    quality, ranked = attempt(alone)
    attempts = [(quality, alone)]
    most_fields = min(_MOST_FIELDS, _MOST_CELLS // (len(table.rows) * (len(_ANY_FIELD) + len(_NUMBERS))))
    followed = [
        index for index in ranked if isinstance(index, int) and index in plain and _varies(table[index])
    ]
    features: list[Column] = [table.gap, table.repeat]
    features += [ContextFeature("mean", table.repeat, span) for span in (4, 16)]
    features += [ContextFeature("rise", index) for index in counters]
    for index in [table.gap, *followed[:most_fields]]:
        features += _candidates(index, table.watched[index])
    for count in (len(features), *(count for count in _COUNTS if count < len(features))):
        progress(f"trying {count} context features")
        columns = [*plain, *features[:count]]
        quality, ranked = attempt(columns)
        features = [column for column in ranked if table.is_context(column)]
        if count <= _COUNTS[1]:
            attempts.append((quality, columns))
            if quality.loss > 1.25 * min(each.loss for each, _ in attempts[1:]) + 0.005:
                break
    best = min((quality for quality, _ in attempts), key=lambda each: each.loss)
    return min((columns for quality, columns in attempts if quality.matches(best, _TOLERANCE)), key=len)


def _candidates(index: int, field: Field) -> list[Column]:
    kinds = [*_ANY_FIELD, *(_NUMBERS if field.vocabulary is None else ())]
    if not field.required:
        kinds.append(("last", 1))
    return [ContextFeature(kind, index, span) for kind, span in kinds]


def _varies(values: Floats) -> bool:
    return bool(np.fmax.reduce(values) > np.fmin.reduce(values))
