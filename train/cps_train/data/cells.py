"""Cells of text: every format is read into these, so that the same history gives the same rows."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from cps_edge.arrays import Floats, Mask
from cps_edge.errors import excerpt
from cps_edge.input.values import GAP_WORDS

Cells: TypeAlias = "pd.Series[str]"
"""A column of trimmed text, empty where there is no value. Its index holds each row's file and number."""

GAPS = pa.array(sorted(GAP_WORDS), pa.large_string())
_SAMPLE = 5000


def as_text(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)


def by_distinct(cells: Cells, read: Callable[[str], float]) -> Floats:
    """Read each distinct cell once."""
    codes, distinct = pd.factorize(cells)
    return np.array([read(cell) for cell in distinct], dtype=float)[codes]


def matches(cells: Cells, pattern: str) -> Mask:
    return np.array(compute.match_substring_regex(pa.array(cells), f"(?i)^(?:{pattern})$"), dtype=bool)


def has_any(cells: Cells, characters: str) -> bool:
    """One search of the whole column is several times faster than a search of each cell."""
    text = pa.LargeListArray.from_arrays([0, len(cells)], pa.chunked_array(cells).combine_chunks())
    joined = compute.binary_join(text, pa.scalar("", pa.large_string()))
    return bool(compute.match_substring_regex(joined, f"[{characters}]")[0].as_py())


def gaps(cells: Cells) -> Mask:
    return np.array(compute.is_in(compute.ascii_lower(pa.array(cells)), GAPS), dtype=bool)


def sample(cells: Cells) -> Cells:
    """Enough of a column's values to tell what kind it is."""
    some = cells.sample(_SAMPLE, replace=True, random_state=0) if len(cells) > _SAMPLE else cells
    some = some[~gaps(some)]
    return some if len(some) else cells[~gaps(cells)].iloc[:_SAMPLE]


def unique(cells: Cells) -> Cells:
    """The different cells of a column, less those that stand for no value."""
    distinct = pd.Series(cells.unique(), name=cells.name)
    return distinct[~gaps(distinct)]


def commonest(cells: Cells) -> tuple[str, float]:
    """And its share of the column."""
    counts = cells.value_counts().sort_index()
    return str(counts.idxmax()), counts.max() / len(cells)


def usual_spellings(cells: Cells, key: Callable[[str], str]) -> dict[str, str]:
    """Of the cells that share a key, the commonest."""
    counts = cells.value_counts().sort_index(ascending=False).sort_values(kind="stable")
    return {key(str(cell)): str(cell) for cell in counts.index}


def locate(cells: Cells, which: Mask) -> str:
    """The first of these cells, for a message."""
    position = int(np.argmax(which))
    file, row = cells.index[position]
    return f"{file}, data row {row}: {excerpt(cells.iloc[position])} in column {excerpt(cells.name)}"
