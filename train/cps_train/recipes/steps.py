"""Running the transformers and samplers that come before a classifier, keeping the rows that come out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sklearn.base import clone

from cps_train.data.rows import Rows

Steps = Sequence[Any]


def fit_steps(steps: Steps, rows: Rows) -> tuple[list[Any], Rows]:
    """Fitted copies of the transformers, and the rows that the classifier would be trained on."""
    transformers = []
    for step in map(clone, steps):
        if hasattr(step, "fit_resample"):
            values, labels = step.fit_resample(rows.values, rows.labels)
            rows = Rows(values, labels, rows.classes)
        else:
            transformers.append(step.fit(rows.values, rows.labels))
            rows = transformed([step], rows)
    return transformers, rows


def transformed(transformers: Steps, rows: Rows) -> Rows:
    for step in transformers:
        rows = replace(rows, values=step.transform(rows.values))
    return rows
