"""From the graph's outputs to a label for each row."""

from dataclasses import dataclass

import numpy as np

from cps_edge.arrays import Floats, Indices, Mask
from cps_edge.model.manifest import Manifest
from cps_edge.model.session import DEVIATIONS, PROBABILITIES


@dataclass
class Decisions:
    labels: Indices
    """Positions in the manifest's classes; one past the last is `unknown`."""
    confidence: Floats
    closest: Indices
    """The likeliest attack class, or 0 if none was trained."""


def cost_matrix(costs: object, classes: int) -> Floats:
    return 1 - np.eye(classes) if costs is None else np.array(costs, dtype=np.float64)


def savings(probabilities: Floats, costs: Floats) -> Floats:
    """The expected cost that each verdict saves over `normal`, which is the first."""
    return probabilities @ (costs[:, :1] - costs)


class Decider:
    def __init__(self, manifest: Manifest) -> None:
        self._rule = manifest.decision
        self._costs = cost_matrix(self._rule.costs, len(manifest.classes))
        self._gap = len(manifest.fields) if manifest.context else None
        self._attacks: Mask = np.array([each.kind == "attack" for each in manifest.classes])
        self.unknown = len(manifest.classes)

    def decide(self, features: Floats, outputs: dict[str, Floats]) -> Decisions:
        decisions = self._classify(features, outputs[PROBABILITIES])
        if DEVIATIONS in outputs:
            self._add_unknown(decisions, outputs[DEVIATIONS].max(axis=1))
        return decisions

    def _classify(self, features: Floats, probabilities: Floats) -> Decisions:
        if self.unknown == 1:
            labels = np.zeros(len(features), dtype=np.intp)
            return Decisions(labels, np.ones(len(features)), labels.copy())
        threshold: float | Floats = self._rule.threshold
        if self._gap is not None:
            threshold = np.where(np.isnan(features[:, self._gap]), self._rule.warmup_threshold, threshold)
        saved = savings(probabilities, self._costs)[:, 1:]
        labels = (saved.argmax(axis=1) + 1) * (saved.max(axis=1) > threshold)
        closest = np.where(self._attacks, probabilities, -1).argmax(axis=1)
        return Decisions(labels, probabilities[np.arange(len(labels)), labels], closest)

    def _add_unknown(self, decisions: Decisions, deviation: Floats) -> None:
        """With no examples of an unknown attack, confidence is a distance: 0.5 at the limit of normal."""
        if self.unknown == 1:
            decisions.confidence = 1 - deviation / 2
        strange = (deviation > 1) & (decisions.labels == 0)
        if strange.any():
            decisions.labels[strange] = self.unknown
            decisions.confidence[strange] = 1 - 0.5 / deviation[strange]
