"""Which fields are responsible for a flag."""

from collections.abc import Collection
from math import log1p, nan

import numpy as np

from cps_edge.arrays import Floats, Indices, Mask
from cps_edge.model.session import PROBABILITIES, Model

FEW = 3
_TRIALS = 12
_SHARE_OF_STRONGEST = 0.25
_SLICE = 256


class Blame:
    def __init__(self, model: Model) -> None:
        self._model = model
        manifest = model.manifest
        watched, context = manifest.watched, manifest.context_features
        self._checks = manifest.checks
        self._typical = np.array(
            [nan if each.typical is None else each.typical for each in (*watched, *context)]  # type: ignore[attr-defined]
        )
        owners = np.array([*range(len(watched)), *(feature.field for feature in context)])
        self._columns: Mask = owners == np.arange(len(watched))[:, None]
        self._spread = np.array([field.spread or 1e-9 for field in watched] + [1.0] * len(context))

    def calmed(self, features: Floats, fields: Collection[int]) -> Floats:
        """The rows as they would be if these fields, and their past, were ordinary."""
        return self._calm(features, np.any(self._columns[list(fields)], axis=0, keepdims=True))

    def _calm(self, features: Floats, columns: Mask) -> Floats:
        return np.where(columns & ~np.isnan(features), self._typical, features)

    def of_checks(self, deviations: Floats) -> tuple[int, ...]:
        """Every field that failed a check in this row. Those that take part in the worst failures lead."""
        failed = [(self._checks[i].fields, log1p(deviations[i])) for i in np.flatnonzero(deviations > 1)]
        weights = {fields[0]: 0.0 for fields, _ in failed}
        for fields, weight in failed:
            for field in weights.keys() & fields:
                weights[field] += weight
        return tuple(sorted(weights, key=weights.__getitem__, reverse=True))

    def of_classes(self, features: Floats, probabilities: Floats, labels: Indices) -> list[tuple[int, ...]]:
        """For each row, the few fields whose return to ordinary most weakens its label against normal."""
        fields = []
        for start in range(0, len(features), _SLICE):
            part = slice(start, start + _SLICE)
            effects = self._effects(features[part], probabilities[part], labels[part])
            order = np.argsort(-effects, axis=1, kind="stable")[:, :FEW]
            ranked = np.sort(effects, axis=1)[:, : -FEW - 1 : -1]
            counts = 1 + (ranked[:, 1:] > _SHARE_OF_STRONGEST * np.abs(ranked[:, :1])).sum(axis=1)
            fields += [tuple(row[:count]) for row, count in zip(order.tolist(), counts.tolist(), strict=True)]
        return fields

    def _effects(self, features: Floats, probabilities: Floats, labels: Indices) -> Floats:
        """Try each field that is not at its usual value; of many, those farthest from it."""
        distances = np.fmax(np.abs(features - self._typical) / self._spread, 0)
        oddness = np.log1p(distances) @ self._columns.T
        tried = oddness > 0
        if oddness.shape[1] > _TRIALS:
            tried &= oddness >= np.sort(oddness, axis=1)[:, -_TRIALS, None]
        rows, fields = np.nonzero(tried)
        # Where no single field changes anything, the oddest is named.
        effects: Floats = oddness * 1e-6
        if len(rows):
            trials = self._model.run(self._calm(features[rows], self._columns[fields]))[PROBABILITIES]
            weakening = _log_odds(probabilities, labels)[rows] - _log_odds(trials, labels[rows])
            effects[rows, fields] += np.maximum(weakening, 0)
        return effects


def _log_odds(probabilities: Floats, labels: Indices) -> Floats:
    odds: Floats = np.log(
        (probabilities[np.arange(len(labels)), labels] + 1e-30) / (probabilities[:, 0] + 1e-30)
    )
    return odds
