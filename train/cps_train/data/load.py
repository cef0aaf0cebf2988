"""From files to the rows that a recipe trains on, or that a model is scored on."""

from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import replace as replace_rows
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

from cps_edge.arrays import Indices
from cps_edge.errors import UserError
from cps_edge.model.manifest import Class, Field, Manifest
from cps_export.fields import describe_fields
from cps_train.data.audit import audit
from cps_train.data.cells import Cells
from cps_train.data.classes import cost_matrix
from cps_train.data.columns import Column, plan_columns
from cps_train.data.config import Config, parse_config
from cps_train.data.encoding import encode_columns, narrow_vocabulary, with_new_words, words_of
from cps_train.data.history import History, arrange, read_files
from cps_train.data.labels import read_labels
from cps_train.data.leaks import giveaways, looks_like_label
from cps_train.data.names import column_key, find_column, listing
from cps_train.data.rows import NORMAL, UNLABELLED, Dataset, Rows
from cps_train.data.split import split_rows

Paths = Sequence[Path | str]

_MEANING = ("label", "normal", "fault", "unlabelled", "classes", "costs", "time", "source", "keep", "columns")
"""The settings that a model carries. The others say how one file was saved, or which rows to take."""


@dataclass(frozen=True)
class Survey:
    dataset: Dataset
    columns: list[Column]
    config: Config
    """With the columns that were recognised filled in."""
    objection: str | None
    """Why `fit` would stop."""


def load_dataset(
    paths: Paths, config: Config, *, test: Paths = (), holdout: float = 0.25, seed: int = 0
) -> Dataset:
    found = survey(paths, config, test=test, holdout=holdout, seed=seed)
    if found.objection:
        raise UserError(found.objection)
    return found.dataset


def survey(paths: Paths, config: Config, *, test: Paths = (), holdout: float = 0.25, seed: int = 0) -> Survey:
    """Everything that `load_dataset` works out, even if a column would stop it."""
    history = arrange(read_files(paths, config), config)
    config, findings = history.config, list(history.findings)
    labels, classes = read_labels(history)
    columns = plan_columns(history)
    suspects = _unclaimed_labels(history, [each.name for each in columns if each.is_field])
    fields = [
        Field(each.name, words_of(history.table[each.name]) if each.use == "text" else None)
        for each in columns
        if each.is_field
    ]
    if not fields:
        raise UserError("no column is left to learn from: " + "; ".join(map(_fate, columns[:8])))
    rows = _rows(history, fields, labels, classes)
    del history

    kept, held = _split(rows, 0 if test else holdout, seed)
    fields, rows, columns = _narrow(fields, rows, columns, kept)
    train = _reclassed(rows.take(kept), ())
    tested = _reclassed(rows.take(held), train.classes) if len(held) else None
    if test:
        tested = _test_rows(test, config, fields, train.classes)
    if unlabelled := int((labels == UNLABELLED).sum()):
        findings.append(f"Rows with no label are left out of training and of the figures: {unlabelled:,}.")
    findings += [f"The column {_fate(each)}." for each in columns if each.use == "dropped" and not each.asked]
    dataset = Dataset(
        fields=describe_fields(fields, train.values, train.labels == NORMAL),
        train=train,
        test=tested,
        split=_split_in_words(tested, bool(test), holdout),
        time_field=config.time if isinstance(config.time, str) else None,
        source_field=config.source,
        costs=cost_matrix(config, train.classes),
        config={key: value for key, value in config.as_data().items() if key in _MEANING},
        findings=(*findings, *audit(fields, train, tested)),
    )
    return Survey(dataset, columns, config, _label_objection(suspects) or _leak_objection(dataset, config))


def stored_config(manifest: Manifest) -> Config:
    """How the model's own history was read."""
    return parse_config(manifest.provenance.config, "the model's settings")


def load_rows(paths: Paths, manifest: Manifest, config: Config) -> Rows:
    """Rows to score a model on. Those without a label are UNLABELLED, and missing values stay as NaN."""
    history = _read_for(paths, manifest.fields, stored_config(manifest), config)
    return _rows(history, manifest.fields, *read_labels(history, manifest.classes, UNLABELLED))


def load_more(paths: Paths, manifest: Manifest, config: Config) -> tuple[tuple[Field, ...], Rows]:
    """Rows to teach a model. New words and classes are appended, and rows with no label column are normal."""
    history = _read_for(paths, manifest.fields, stored_config(manifest), config)
    used = {column_key(name) for name in (*(each.name for each in manifest.fields), *config.drop)}
    others = [name for name in history.table.columns if column_key(name) not in used]
    if objection := _label_objection(_unclaimed_labels(history, others)):
        raise UserError(objection)
    columns = _columns_for(history.table, manifest.fields)
    fields = tuple(map(with_new_words, manifest.fields, columns))
    return fields, _rows(history, fields, *read_labels(history, manifest.classes))


def _read_for(paths: Paths, fields: Sequence[Field], stored: Config, config: Config) -> History:
    """Read files as a model's history was read, though they may lack its label or have another clock."""
    config = stored.overlaid(config)
    needed = [*(each.name for each in fields), *config.time_columns, config.label or "", config.source or ""]
    table = read_files(paths, config, needed)

    def lacks(*names: str) -> bool:
        return not all(find_column(name, table.columns) for name in names)

    if config.label == stored.label and lacks(config.label or ""):
        config = replace(config, label=None)
    if config.time == stored.time and lacks(*config.time_columns):
        config = replace(config, time=None)
    if config.source == stored.source and lacks(config.source or "") and table.attrs.get("sparse"):
        config = replace(config, source=None)
    return arrange(table, replace(config, keep=(*config.keep, *(each.name for each in fields))))


def _test_rows(paths: Paths, config: Config, fields: Sequence[Field], classes: Sequence[Class]) -> Rows:
    history = _read_for(paths, fields, Config(), config)
    return _rows(history, fields, *read_labels(history, classes))


def _columns_for(table: pd.DataFrame, fields: Sequence[Field]) -> list[Cells]:
    names = [find_column(each.name, table.columns) for each in fields]
    # JSON leaves out what it has no value for; a table that lacks a column is a mistake.
    needed = [each.required or not table.attrs.get("sparse") or not any(names) for each in fields]
    if missing := [
        each.name for each, name, need in zip(fields, names, needed, strict=True) if need and not name
    ]:
        raise UserError(f"{table.index[0][0]} lacks columns that the model needs: {listing(missing)}")
    return [table[name] if name else pd.Series("", table.index, dtype="str") for name in names]


def _rows(history: History, fields: Sequence[Field], labels: Indices, classes: tuple[Class, ...]) -> Rows:
    values = encode_columns(fields, _columns_for(history.table, fields))
    return Rows(values, labels, classes, history.times, *history.sources())


def _split(rows: Rows, share: float, seed: int) -> tuple[Indices, Indices]:
    """Unlabelled rows stay among the latest ones, where they are the context of the next."""
    labelled = np.flatnonzero(rows.labels != UNLABELLED)
    kept, held = split_rows(rows if len(labelled) == len(rows) else rows.take(labelled), share, seed)
    kept, held = labelled[kept], labelled[held]
    if not (rows.labels[kept] == NORMAL).any():
        raise UserError("there are no normal rows to train on; add some, or hold fewer out with --holdout")
    return kept, np.arange(held[0], len(rows)) if len(held) and rows.times is not None else held


def _narrow(
    fields: list[Field], rows: Rows, columns: list[Column], kept: Indices
) -> tuple[list[Field], Rows, list[Column]]:
    """Forget the words, and the fields, that only the test rows have."""
    fields = [
        narrow_vocabulary(each, column, column[kept])
        for each, column in zip(fields, rows.values.T, strict=True)
    ]
    filled = [not np.isnan(column[kept]).all() for column in rows.values.T]
    if all(filled):
        return fields, rows, columns
    if not any(filled):
        raise UserError("the training rows have no values")
    empty = {each.name for each, has_values in zip(fields, filled, strict=True) if not has_values}
    return (
        [each for each in fields if each.name not in empty],
        replace_rows(rows, values=rows.values[:, filled]),
        [
            Column(c.name, "dropped", "it has no values in the training rows") if c.name in empty else c
            for c in columns
        ],
    )


def _reclassed(rows: Rows, first: Sequence[Class]) -> Rows:
    """The same rows, whose classes are `first` and then only those others that occur in them."""
    occurring = [rows.classes[label] for label in np.unique(rows.labels) if label != UNLABELLED]
    classes = tuple(dict.fromkeys([*first, *occurring]))
    positions = [classes.index(each) if each in classes else UNLABELLED for each in rows.classes]
    return replace_rows(rows, labels=np.array([*positions, UNLABELLED])[rows.labels], classes=classes)


def _split_in_words(test: Rows | None, given: bool, share: float) -> str:
    if test is None:
        return "No rows were held out."
    if given:
        return "The test rows come from files of their own."
    if test.times is not None:
        return f"The latest {share:.0%} of the rows were held out."
    return f"A random {share:.0%} of each class was held out, with identical rows kept on one side."


def _fate(column: Column) -> str:
    return f"{listing([column.name])} is " + (
        f"left out ({column.reason})" if column.reason else f"the {column.use}"
    )


def _unclaimed_labels(history: History, names: list[str]) -> list[str]:
    if history.config.label:
        return []
    kept = set(map(column_key, history.config.keep))
    return [name for name in names if column_key(name) not in kept and looks_like_label(history.table[name])]


def _label_objection(names: list[str]) -> str | None:
    if not names:
        return None
    return (
        f"{listing(names)} {'looks' if len(names) == 1 else 'look'} like a label, and without --label every row is "
        "taken as normal. Give --label COLUMN; or --drop it; or --keep it if the plant really reports it."
    )


def _leak_objection(dataset: Dataset, config: Config) -> str | None:
    kept = set(map(column_key, config.keep))
    found = [dataset.fields[position].name for position in giveaways(dataset.train)]
    if not (names := [name for name in found if column_key(name) not in kept]):
        return None
    return (
        f"the label is given away by {listing(names)}: alone, {'it' if len(names) == 1 else 'each'} tells normal "
        "rows from attacks. Give --drop COLUMN if it was added along with the label, or --keep COLUMN if the "
        "plant really reports it."
    )
