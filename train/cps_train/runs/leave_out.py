"""How well a recipe detects each attack class when training never shows it that class."""

from dataclasses import replace

import numpy as np
from msgspec import Struct

from cps_edge.errors import UserError
from cps_edge.model.manifest import Kind
from cps_edge.model.session import Model
from cps_export.fields import describe_fields
from cps_train.data.classes import cost_matrix
from cps_train.data.load import stored_config
from cps_train.data.rows import NORMAL, Dataset, Rows
from cps_train.data.split import split_rows
from cps_train.evaluation.assess import assess
from cps_train.evaluation.judging import whole_rows
from cps_train.runs.fit import HOLDOUT, Progress, Settings, fit_model


class LeftOut(Struct, frozen=True):
    name: str
    rows: int
    flagged: float
    false_alarms: float | None


def leave_each_out(kind: Kind, rows: Rows, progress: Progress) -> list[LeftOut]:
    """Split the rows as `fit` would, and refit the model's recipe once for each attack class."""
    settings = Settings.of(kind)
    rows = rows.take(whole_rows(kind.fields, rows) & (rows.labels >= NORMAL))
    kept, held = split_rows(rows, HOLDOUT, settings.seed)
    results = []
    for label in np.unique(rows.labels[held]).tolist():
        if rows.classes[label].kind != "attack":
            continue
        name = rows.classes[label].name
        progress(f"fitting without {name}")
        train, test = _renumbered(rows.take(kept[rows.labels[kept] != label]), rows.take(held))
        fields = describe_fields(kind.fields, train.values, train.labels == NORMAL)
        costs = cost_matrix(stored_config(kind), test.classes)
        known = slice(len(train.classes))
        dataset = Dataset(fields, train, test, "", costs=None if costs is None else costs[known, known])
        dataset = replace(dataset, timezone=stored_config(kind).timezone)
        _, frozen = fit_model(dataset, train, settings, lambda _: None)
        figures = assess(Model(frozen.content), test).figures
        (own,) = (each for each in figures.classes if each.name == name)
        results.append(LeftOut(name, own.rows, own.flagged or 0.0, figures.false_alarms))
    if not results:
        raise UserError("the held-out quarter of this data has no attack to leave out")
    return results


def _renumbered(train: Rows, test: Rows) -> tuple[Rows, Rows]:
    """Give the classes that the training rows still have the first positions."""
    counts = np.bincount(train.labels, minlength=len(train.classes))
    if not counts[NORMAL]:
        raise UserError("the training part of this data has no normal rows")
    order = np.argsort(counts == 0, kind="stable")
    classes, positions = tuple(train.classes[label] for label in order), np.argsort(order)
    return (
        replace(train, labels=positions[train.labels], classes=classes[: np.count_nonzero(counts)]),
        replace(test, labels=positions[test.labels], classes=classes),
    )
