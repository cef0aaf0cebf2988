"""The figures that follow from true and predicted labels."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from cps_edge.arrays import Floats, Indices
from cps_edge.model.manifest import Class

Interval = tuple[float, float]


class ClassFigures(Struct, frozen=True):
    """A share is None where it has no rows to be a share of."""

    name: str
    kind: str
    rows: int
    precision: float | None
    recall: float | None
    f1: float | None
    flagged: float | None
    """The share given any label but the normal one."""
    precision_interval: Interval | None
    recall_interval: Interval | None


class Figures(Struct, frozen=True):
    rows: int
    accuracy: float
    macro_precision: float
    macro_recall: float
    macro_f1: float
    """Macro figures average over the classes that occur or were predicted."""
    false_alarms: float | None
    """The share of normal rows flagged."""
    false_alarms_interval: Interval | None
    missed_attacks: float | None
    """The share of attack rows not called an attack."""
    mean_cost: float | None
    classes: list[ClassFigures]
    confusion: list[list[int]]
    """True class by row, verdict by column. One more column is for `unknown` with no closest class."""


def confusion_matrix(truth: Indices, predicted: Indices, classes: int) -> Indices:
    cells = np.bincount(truth * (classes + 1) + predicted, minlength=classes * (classes + 1))
    return cells.reshape(classes, classes + 1)


def measure(
    truth: Indices, predicted: Indices, classes: Sequence[Class], costs: Floats | None = None
) -> Figures:
    """`classes` has the normal one first. Predicting one past the last class means `unknown`."""
    confusion = confusion_matrix(truth, predicted, len(classes))
    each = [_class_figures(found, index, confusion) for index, found in enumerate(classes)]
    present = [figures for figures in each if figures.f1 is not None]
    is_attack = np.array([found.kind == "attack" for found in classes] + [True])
    attacks = confusion[is_attack[:-1]]
    costed = costs is not None and max(truth.max(), predicted.max()) < len(costs)
    return Figures(
        rows=len(truth),
        accuracy=float(np.mean(truth == predicted)),
        macro_precision=float(np.mean([figures.precision or 0 for figures in present])),
        macro_recall=float(np.mean([figures.recall or 0 for figures in present])),
        macro_f1=float(np.mean([figures.f1 or 0 for figures in present])),
        false_alarms=each[0].flagged,
        false_alarms_interval=wilson_interval(int(confusion[0, 1:].sum()), each[0].rows),
        missed_attacks=_share(attacks[:, ~is_attack].sum(), attacks.sum()),
        mean_cost=float(costs[truth, predicted].mean()) if costed and costs is not None else None,
        classes=each,
        confusion=confusion.tolist(),
    )


def wilson_interval(hits: int, trials: int) -> Interval | None:
    """At 95%, for independent rows. Rows of one attack are not independent, so the true range is wider."""
    if not trials:
        return None
    z = 1.96
    centre = (hits + z * z / 2) / (trials + z * z)
    radius = z * (hits * (trials - hits) / trials + z * z / 4) ** 0.5 / (trials + z * z)
    return max(0.0, centre - radius), min(1.0, centre + radius)


def _class_figures(found: Class, index: int, confusion: Indices) -> ClassFigures:
    hits, rows, named = (
        int(confusion[index, index]),
        int(confusion[index].sum()),
        int(confusion[:, index].sum()),
    )
    return ClassFigures(
        name=found.name,
        kind=found.kind,
        rows=rows,
        precision=_share(hits, named),
        recall=_share(hits, rows),
        f1=_share(2 * hits, rows + named),
        flagged=_share(rows - confusion[index, 0], rows),
        precision_interval=wilson_interval(hits, named),
        recall_interval=wilson_interval(hits, rows),
    )


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
