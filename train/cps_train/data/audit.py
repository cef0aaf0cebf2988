"""What a user should know about the rows before trusting figures measured on them."""

from collections.abc import Iterator

import numpy as np

from cps_train.data.names import listing
from cps_train.data.rows import Rows
from cps_train.data.split import row_groups

_TINY = 10


def audit(train: Rows, test: Rows | None) -> list[str]:
    """Repeated rows can flatter a classifier. In a stream with no labels they are only a steady plant."""
    return [*(_repeats(train) if len(train.classes) > 1 else ()), *_classes(train, test)]


def _repeats(train: Rows) -> Iterator[str]:
    groups = row_groups(train.values)
    if repeats := len(train) - int(groups.max()) - 1:
        share = repeats / len(train)
        yield f"Training rows that repeat the values of an earlier one: {repeats:,} ({share:.1%})."
    one_label = np.empty(groups.max() + 1, dtype=np.intp)
    one_label[groups] = train.labels
    if mixed := int((np.bincount(groups, train.labels != one_label[groups]) > 0)[groups].sum()):
        yield (
            f"Training rows with the same values as a row of another class: {mixed:,} "
            f"({mixed / len(train):.1%}). No model can tell those apart one at a time."
        )


def _classes(train: Rows, test: Rows | None) -> Iterator[str]:
    names, counts = [each.name for each in (test or train).classes], np.bincount(train.labels)
    if tiny := [names[label] for label in np.flatnonzero(counts < _TINY)]:
        yield f"Classes with fewer than {_TINY} training rows, too few to learn well: {listing(tiny)}."
    if test and (untested := [names[label] for label in np.setdiff1d(range(len(counts)), test.labels)]):
        yield f"Classes with no test rows, and so with no figures: {listing(untested)}."
    if untrained := names[len(counts) :]:
        yield f"Classes with no training rows, which can be flagged but never named: {listing(untrained)}."
