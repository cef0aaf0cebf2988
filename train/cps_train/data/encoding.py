"""From columns of text to the numbers that the gateway would make of them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from msgspec.structs import replace

from cps_edge.arrays import Floats, Indices
from cps_edge.detect.encode import field_reader
from cps_edge.errors import UserError
from cps_edge.input.values import BLANK_WORDS, fold
from cps_edge.model.manifest import Class, Field
from cps_train.data.cells import Cells, by_distinct, locate, unique, usual_spellings
from cps_train.data.history import History
from cps_train.data.names import find_column, listing
from cps_train.data.numbers import read_numbers
from cps_train.data.rows import Rows

_MOST_CELLS = 300_000_000


def words_of(cells: Cells) -> tuple[str, ...]:
    """A column's vocabulary: each word in its commonest spelling, in alphabetical order."""
    usual = sorted(usual_spellings(cells, fold).items())
    return tuple(" ".join(word.split()) for key, word in usual if key not in BLANK_WORDS)


def with_new_words(field: Field, cells: Cells) -> Field:
    if field.vocabulary is None:
        return field
    known = set(map(fold, field.vocabulary))
    new = [word for word in words_of(cells) if fold(word) not in known]
    return replace(field, vocabulary=(*field.vocabulary, *new))


def columns_for(fields: Sequence[Field], history: History) -> list[Cells]:
    table = history.table
    names = [find_column(each.name, table.columns) for each in fields]
    # JSON leaves out what it has no value for; a table that lacks a column is a mistake.
    lenient = table.attrs.get("sparse") and any(names)
    found = zip(fields, names, strict=True)
    if missing := [each.name for each, name in found if not name and (each.required or not lenient)]:
        raise UserError(f"{table.index[0][0]} lacks columns that the model needs: {listing(missing)}")
    return [table[name] if name else pd.Series("", table.index, dtype="str") for name in names]


def encode_rows(
    history: History, fields: Sequence[Field], labels: Indices, classes: tuple[Class, ...]
) -> Rows:
    if len(fields) * len(labels) > _MOST_CELLS:
        raise UserError(f"the history has more than {_MOST_CELLS:,} values; use less time or fewer columns")
    values = np.empty((len(labels), len(fields)))
    for at, (field, cells) in enumerate(zip(fields, columns_for(fields, history), strict=True)):
        is_number = field.vocabulary is None
        values[:, at] = _encode_numbers(cells) if is_number else by_distinct(cells, field_reader(field))
    return Rows(values, labels, classes, history.times, *history.sources())


def _encode_numbers(cells: Cells) -> Floats:
    """A status word is a missing value. Text with digits in it may be a mistyped number, so it is refused."""
    numbers = read_numbers(cells)
    if mistyped := [word for word in unique(cells[np.isnan(numbers)]) if any(map(str.isdigit, word))]:
        raise UserError(
            f"{locate(cells, cells.isin(mistyped).to_numpy())} is not a number. "
            "Mend it, or give --text for a column of codes, or --drop the column."
        )
    return numbers
