"""From the graph's outputs to a label."""

import numpy as np
from numpy.typing import ArrayLike

from cps_edge.arrays import Floats
from cps_edge.detect.judgement import Judgement
from cps_edge.model.manifest import Kind


def cost_matrix(costs: ArrayLike | None, classes: int) -> Floats:
    return 1 - np.eye(classes) if costs is None else np.array(costs, dtype=np.float64)


def savings(probabilities: Floats, costs: Floats) -> Floats:
    """The expected cost that each verdict saves over `normal`, which is the first."""
    return probabilities @ (costs[:, :1] - costs)


def choose_label(judgement: Judgement, kind: Kind) -> None:
    """The class that saves most, if that is enough; else `unknown` if a check fails; else normal."""
    label, unknown = 0, len(kind.classes)
    if unknown > 1 and judgement.complete:
        best = max(judgement.savings[1:])
        failed = judgement.score > 1 and kind.decision.names_failures
        if best > (kind.decision.warmup_threshold if judgement.alone else kind.decision.threshold) or (
            failed and max(judgement.probabilities) > judgement.probabilities[0]
        ):
            label = judgement.savings.index(best, 1)
    # With no examples of an unknown attack, confidence is a distance: 0.5 at the limit of normal.
    score = judgement.score
    if label or (score <= 1 and (unknown > 1 or not kind.checks)):
        judgement.confidence = judgement.probabilities[label]
    elif score <= 1:
        judgement.confidence = 1 - score / 2
    else:
        label, judgement.confidence = unknown, 1 - 0.5 / score
        attacks = [i for i, each in enumerate(kind.classes) if each.kind == "attack" and judgement.complete]
        judgement.closest = max(attacks, key=judgement.probabilities.__getitem__, default=0)
    judgement.label = label
