"""What a user should know about the rows before trusting figures measured on them."""

from collections.abc import Iterator, Sequence

import numpy as np

from cps_edge.errors import excerpt
from cps_edge.model.manifest import Field
from cps_train.data.names import listing
from cps_train.data.rows import Rows
from cps_train.data.split import row_groups

_TINY = 10
_SAMPLE = 10_000


def audit(fields: Sequence[Field], train: Rows, test: Rows | None) -> list[str]:
    return [*_repeats(train), *_classes(train, test), *_shared_times(fields, train)]


def _repeats(train: Rows) -> Iterator[str]:
    groups = row_groups(train.values)
    if repeats := len(train) - int(groups.max()) - 1:
        yield f"Training rows that repeat the values of an earlier one: {_share(repeats, train)}."
    one_label = np.empty(groups.max() + 1, dtype=np.intp)
    one_label[groups] = train.labels
    mixed = np.bincount(groups, train.labels != one_label[groups]) > 0
    if contradictory := int(mixed[groups].sum()):
        yield (
            f"Training rows with the same values as a row of another class: {_share(contradictory, train)}. "
            "No model can tell those apart one at a time."
        )


def _share(count: int, rows: Rows) -> str:
    return f"{count:,} ({count / len(rows):.1%})"


def _classes(train: Rows, test: Rows | None) -> Iterator[str]:
    counts = np.bincount(train.labels)
    if tiny := [each.name for each, count in zip(train.classes, counts, strict=True) if count < _TINY]:
        yield f"Classes with fewer than {_TINY} training rows, too few to learn well: {listing(tiny)}."
    if test is None:
        return
    tested = set(np.unique(test.labels).tolist())
    if untested := [each.name for position, each in enumerate(train.classes) if position not in tested]:
        yield f"Classes with no test rows, and so with no figures: {listing(untested)}."
    if untrained := [each.name for each in test.classes[len(train.classes) :]]:
        yield f"Classes with no training rows, which can be flagged but never named: {listing(untrained)}."


def _shared_times(fields: Sequence[Field], train: Rows) -> Iterator[str]:
    """Several devices in one file, read as one stream, would ruin the context of each."""
    if train.times is None or train.sources is not None or (np.diff(train.times) == 0).sum() * 4 < len(train):
        return
    times = train.times[:_SAMPLE]
    most_at_once = np.unique(times, return_counts=True)[1].max()
    for field, column in zip(fields, train.values[:_SAMPLE].T, strict=True):
        few = 1 < len(np.unique(column)) <= most_at_once
        if few and row_groups(np.column_stack([times, column])).max() + 1 == len(times):
            yield f"Rows that share a time differ in {excerpt(field.name)}. If it is a device, give --source."
            return
