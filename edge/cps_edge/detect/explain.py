"""Which fields are responsible for a trained class."""

from collections.abc import Sequence

import numpy as np

from cps_edge.arrays import Floats, Mask
from cps_edge.detect.judgement import Judgement
from cps_edge.model.session import PROBABILITIES, Model

FEW = 3
_TRIALS = 12
_SHARE_OF_STRONGEST = 0.25
_NO_EFFECT = 1e-6
_TINY = 1e-30


class Blame:
    def __init__(self, model: Model, kind: int) -> None:
        self._model, self._kind = model, kind
        described = model.manifest.kinds[kind]
        watched, context = described.watched, described.context_features
        typical = [each.typical for each in watched] + [each.typical for each in context]
        self._typical = np.array(typical, dtype=np.float64)
        self._spread = np.array([field.spread or 1e-9 for field in watched] + [1.0] * len(context))
        owners = [*range(len(watched)), *(feature.field for feature in context)]
        self.columns: Mask = np.equal.outer(range(len(watched)), owners)
        """By field, the columns that are its own or come from its past."""
        self._owned = self.columns.T.astype(np.float64)

    def calmed(self, features: Floats, columns: Mask) -> Floats:
        """Rows as they would be if these columns were ordinary. What is missing stays so."""
        return np.where(columns & (features == features), self._typical, features)

    def explain(self, judgements: Sequence[Judgement]) -> None:
        """Give each the few fields whose return to ordinary most weakens its label against normal."""
        features = np.array([each.features for each in judgements])
        oddness = np.log1p(np.fmax(abs(features - self._typical) / self._spread, 0.0)).dot(self._owned)
        oddest = (-oddness).argsort(kind="stable")[:, :_TRIALS]
        counts = np.minimum(np.maximum(np.add.reduce(oddness > 0, axis=1), 1), _TRIALS)
        records, ranks = (np.arange(oddest.shape[1]) < counts[:, None]).nonzero()
        rows = self.calmed(features[records], self.columns[oddest[records, ranks]])
        trials = self._model.run(rows, self._kind)[PROBABILITIES] + _TINY
        labels = np.array([each.label for each in judgements])[records]
        odds = [(e.probabilities[e.label] + _TINY) / (e.probabilities[0] + _TINY) for e in judgements]
        changes = np.log(trials[np.arange(len(rows)), labels] / trials[:, 0] / np.array(odds)[records])
        each_change = iter(changes.tolist())
        for each, fields, count in zip(judgements, oddest.tolist(), counts.tolist(), strict=True):
            each.fields = _strongest([(next(each_change), field) for field in fields[:count]])


def _strongest(changes: list[tuple[float, int]]) -> tuple[int, ...]:
    """From how calming each field changes the log of the odds. If none lowers it, the oddest is named."""
    ranked = sorted(changes)
    least = min(_SHARE_OF_STRONGEST * ranked[0][0], -_NO_EFFECT)
    return tuple([field for change, field in ranked[:FEW] if change < least]) or (changes[0][1],)
