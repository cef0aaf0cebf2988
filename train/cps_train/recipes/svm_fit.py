"""Fitting an SVM recipe's pipeline, with as few vectors as validation and the size limit allow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from cps_edge.arrays import Floats
from cps_export.convert import stages_of
from cps_train.data.rows import Rows
from cps_train.estimators.kernel_machine import KernelMachine
from cps_train.recipes.room import spare_bytes
from cps_train.recipes.sampling import validation_split
from cps_train.recipes.steps import Steps, fit_steps, transformed
from cps_train.recipes.task import Task

_SIZES = (16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
_ACCURACY_LOSS = 0.002
# Accuracy alone would not notice a rare class or the confidence being spoilt.
_PROBABILITY_SHIFT = 0.03


@dataclass(frozen=True)
class FittedSvm:
    pipeline: Any
    trained_on: Rows
    """As the SVM saw them."""
    note: str


def fit_svm(
    front: Steps, steps: Steps, svm: KernelMachine, rows: Rows, task: Task, *, compact: bool
) -> FittedSvm:
    """`front` is already fitted, and `rows` have been through it."""
    validated = _validate_compaction(steps, svm, rows, task) if compact else None
    task.progress("fitting the SVM")
    transformers, prepared = fit_steps(steps, rows)
    full = svm = clone(svm).fit(prepared.values, prepared.labels)
    count = len(full.vectors_)
    note = f"The SVM keeps all {count:,} support vectors."
    if validated:
        size, loss = validated
        # This is another fit than the one validated, so it too must stay faithful at that size.
        if found := _smallest_faithful(full, transformed(transformers, rows), size):
            svm = found[0]
            note = (
                f"The SVM is compacted from {count:,} vectors to {len(svm.vectors_):,}; in validation, "
                f"compaction changed accuracy by {-100 * loss:+z.2f} points."
            )
    excess = -spare_bytes(task, stages_of(make_pipeline(*front, *transformers, svm)))
    if excess > 0 and len(svm.vectors_) > _SIZES[0]:
        task.progress("shrinking the SVM to the size limit")
        fitting = len(svm.vectors_) - 1 - excess // (svm.vectors_[0].nbytes + svm.weights_[0].nbytes)
        svm = next(full.reductions([int(np.clip(fitting, _SIZES[0], _SIZES[-1]))]))
        note = (
            f"To meet the size limit the SVM is cut from {count:,} vectors to {len(svm.vectors_):,}, "
            "which can cost accuracy; a larger --max-size would keep more."
        )
    return FittedSvm(make_pipeline(*front, *transformers, svm), prepared, note)


def _validate_compaction(
    steps: Steps, svm: KernelMachine, rows: Rows, task: Task
) -> tuple[int, float] | None:
    """The fewest vectors that do as well on held-out rows, and the accuracy that they lose."""
    task.progress("validating a smaller SVM")
    seen, unseen = validation_split(rows, task.seed)
    transformers, prepared = fit_steps(steps, seen)
    trial = clone(svm).fit(prepared.values, prepared.labels)
    found = _smallest_faithful(trial, transformed(transformers, unseen), 0)
    return (len(found[0].vectors_), found[1]) if found else None


def _smallest_faithful(svm: KernelMachine, rows: Rows, least: int) -> tuple[KernelMachine, float] | None:
    def accuracy(probabilities: Floats) -> float:
        return float(np.mean(svm.classes_[probabilities.argmax(axis=1)] == rows.labels))

    original = svm.predict_proba(rows.values)
    per_class = 1 / np.bincount(rows.labels)[rows.labels]
    for reduced in svm.reductions(size for size in _SIZES if least <= size < len(svm.vectors_)):
        probabilities = reduced.predict_proba(rows.values)
        loss = accuracy(original) - accuracy(probabilities)
        shift = np.average(np.abs(probabilities - original).sum(axis=1) / 2, weights=per_class)
        if loss < _ACCURACY_LOSS and shift < _PROBABILITY_SHIFT:
            return reduced, loss
    return None
