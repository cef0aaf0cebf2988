"""How fields predict each other: for each, a linear fit on the few others that explain it best."""

from collections.abc import Iterator, Sequence

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_edge.model.manifest import ContextFeature
from cps_train.recipes.auto.expectations import Band
from cps_train.recipes.auto.proposals import SPAN, tolerance
from cps_train.recipes.auto.table import Table

_MOST_PREDICTORS = 8
_ROWS_A_PREDICTOR = 30
_LEAST_GAIN = 0.05
_MOST_UNEXPLAINED = 0.25
_LEAST_PRESENT = 0.95


def relation_checks(table: Table, candidates: Sequence[int], rows: Indices, most: int) -> Iterator[Band]:
    """The tightest relations. With a clock, moving averages are checked too: they show smaller offsets."""
    usable = [index for index in candidates if _is_usable(table, index, rows)]
    if len(usable) < 2:
        return
    fields = [table.fields[index] for index in usable]
    values = table.matrix(usable, rows)
    values = values[
        ((values >= [each.low for each in fields]) & (values <= [each.high for each in fields])).all(axis=1)
    ]
    most_predictors = min(_MOST_PREDICTORS, len(values) // _ROWS_A_PREDICTOR)
    if not most_predictors:
        return
    tolerances = np.array([tolerance(each) for each in fields])
    # Rounding is noise that live values may have. Counting it keeps a fit from resting on the last decimals.
    noise = np.where([each.step == 1 for each in fields], 1e-3, 1) * tolerances
    covariance = np.cov(values.T) + np.diag(noise**2 / 3)
    fits = [_select(covariance, target, most_predictors) for target in range(len(usable))]
    tight = sorted((left, target) for target, (_, left) in enumerate(fits) if left <= _MOST_UNEXPLAINED)
    for target in sorted(target for _, target in tight[:most]):
        predictors = fits[target][0]
        slopes = np.linalg.solve(covariance[np.ix_(predictors, predictors)], covariance[predictors, target])
        weights = (1.0, *(float(f"{-slope:.8g}") for slope in slopes))
        terms = [target, *predictors]
        slack = float(np.linalg.norm(noise[terms] * weights))
        now = tuple(usable[term] for term in terms)
        yield Band("relation", (now,), weights, slack)
        if table.plan:
            yield Band(
                "offset", (tuple(ContextFeature("mean", index, SPAN) for index in now), now), weights, slack
            )


def _is_usable(table: Table, index: int, rows: Indices) -> bool:
    field = table.fields[index]
    return (
        field.vocabulary is None
        and field.spread > 0
        and float(np.mean(~np.isnan(table[index][rows]))) >= _LEAST_PRESENT
    )


def _select(covariance: Floats, target: int, most: int) -> tuple[list[int], float]:
    """Forward selection. Returns the predictors and the share of the target's variance that they leave."""
    shared, left = covariance[target].copy(), covariance.diagonal().copy()
    directions = np.empty((0, len(left)))
    predictors: list[int] = []
    while len(predictors) < most:
        gains = shared**2 / np.maximum(left, 1e-9 * covariance.diagonal())
        gains[[target, *predictors]] = 0
        best = int(gains.argmax())
        if gains[best] <= _LEAST_GAIN * left[target]:
            break
        direction = (covariance[best] - directions[:, best] @ directions) / np.sqrt(left[best])
        shared -= direction * direction[target]
        left -= direction**2
        directions = np.vstack([directions, direction])
        predictors.append(best)
    return predictors, float(left[target] / covariance[target, target])
