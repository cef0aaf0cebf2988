"""Everything that `fit` works out about a history before it trains."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from cps_edge.arrays import Indices
from cps_edge.errors import UserError
from cps_edge.model.manifest import Class, Field
from cps_export.fields import describe_fields
from cps_train.data.audit import audit
from cps_train.data.classes import cost_matrix
from cps_train.data.columns import Column, plan_columns
from cps_train.data.config import Config
from cps_train.data.encoding import encode_rows, words_of
from cps_train.data.history import History
from cps_train.data.intervals import check_intervals
from cps_train.data.kinds import Files, of_sources
from cps_train.data.labels import read_labels
from cps_train.data.leaks import label_objection, leak_objection
from cps_train.data.logs import with_held
from cps_train.data.matching import arrange_matching
from cps_train.data.rows import NORMAL, UNLABELLED, Dataset, Rows
from cps_train.data.split import split_rows

_MEANING = (
    *("label", "normal", "fault", "unlabelled", "classes", "costs"),
    *("time", "timezone", "source", "drop", "columns", "long", "units"),
)
"""The settings that a model carries. The others say how one file was saved, or which rows to take."""
_UNTRAINED = "it has no values in the training rows"


@dataclass(frozen=True)
class Survey:
    dataset: Dataset
    columns: list[Column]
    config: Config
    """With the columns that were recognised filled in."""
    objection: str | None
    """Why `fit` would stop."""


def survey(
    history: History,
    *,
    test: Files | None = None,
    others: Collection[str] = (),
    holdout: float = 0.25,
    seed: int = 0,
) -> Survey:
    """Of one kind's history. `others` are the sources of other kinds, which the `test` files may hold too."""
    config, findings = history.config, history.findings
    labels, classes = read_labels(history)
    columns = plan_columns(history.table, config, history.times, history.sources()[0])
    fields = _fields(history, columns, slice(None))
    objection = label_objection(history, [each.name for each in fields])
    rows = encode_rows(history, fields, labels, classes)

    kept, held = _split(rows, 0 if test else holdout, seed)
    # The words and the fields that only the test rows have are forgotten.
    empty = {f.name for f, values in zip(fields, rows.values.T, strict=True) if np.isnan(values[kept]).all()}
    columns = [Column(each.name, "dropped", _UNTRAINED) if each.name in empty else each for each in columns]
    if (trained := _fields(history, columns, kept)) != fields:
        fields, rows = trained, encode_rows(history, trained, labels, classes)
    train = _reclassed(rows.take(kept), ())
    tested = _reclassed(rows.take(held), train.classes) if len(held) else None
    described = describe_fields(fields, train.values, train.labels == NORMAL)
    described = with_held(described, config.plan, rows.source_names)
    if test:
        history = arrange_matching(test, fields, Config(long=config.long), config)
        findings += tuple(each for each in history.findings if each not in findings)
        history = of_sources(history, set(history.sources()[1]) - set(others))
        objection = objection or label_objection(history, list(history.table.columns))
        if len(history.table):  # Otherwise they hold only other kinds, and this one is validated.
            tested = encode_rows(history, described, *read_labels(history, train.classes))
    check_intervals(config, rows.times, tested.times if tested else None)

    if unlabelled := int((labels == UNLABELLED).sum()):
        findings += (f"Rows with no label are left out of training and of the figures: {unlabelled:,}.",)
    findings += tuple(each.describe() for each in columns if each.reason and not each.asked)
    dataset = Dataset(
        fields=described,
        train=train,
        test=tested,
        split=_split_in_words(tested, bool(test), holdout),
        time_field=config.time if isinstance(config.time, str) else None,
        source_field=config.source,
        timezone=None if rows.times is None else config.timezone,
        costs=cost_matrix(config, train.classes),
        config={key: value for key, value in config.as_data().items() if key in _MEANING},
        findings=(*findings, *audit(train, tested)),
        plan=config.plan,
    )
    return Survey(dataset, columns, config, objection or leak_objection(fields, train, config))


def _fields(history: History, columns: list[Column], rows: Indices | slice) -> list[Field]:
    fields = [
        Field(each.name, words_of(history.table[each.name].iloc[rows]) if each.use == "text" else None)
        for each in columns
        if each.use in ("number", "text")
    ]
    if not fields:
        reasons = " ".join(each.describe() for each in columns[:8])
        raise UserError(f"no column is left to learn from. {reasons}")
    return fields


def _split(rows: Rows, share: float, seed: int) -> tuple[Indices, Indices]:
    """Unlabelled rows stay among the latest ones, where they are the context of the next."""
    labelled = np.flatnonzero(rows.labels != UNLABELLED)
    kept, held = split_rows(rows if len(labelled) == len(rows) else rows.take(labelled), share, seed)
    kept, held = labelled[kept], labelled[held]
    if not (rows.labels[kept] == NORMAL).any():
        raise UserError("there are no normal rows to train on; add some, or hold fewer out with --holdout")
    return kept, np.arange(held[0], len(rows)) if len(held) and rows.times is not None else held


def _reclassed(rows: Rows, first: tuple[Class, ...]) -> Rows:
    """The same rows, whose classes are `first` and then only those others that occur in them."""
    occurring = [rows.classes[label] for label in np.unique(rows.labels) if label != UNLABELLED]
    classes = tuple(dict.fromkeys([*first, *occurring]))
    positions = [classes.index(each) if each in classes else UNLABELLED for each in rows.classes]
    return replace(rows, labels=np.array([*positions, UNLABELLED])[rows.labels], classes=classes)


def _split_in_words(test: Rows | None, given: bool, share: float) -> str:
    if test is None:
        return "No rows were held out."
    if given:
        return "The test rows come from files of their own."
    if test.times is not None:
        return f"The latest {share * 100:g}% of the rows were held out."
    return f"A random {share * 100:g}% of each class was held out, with identical rows kept on one side."
