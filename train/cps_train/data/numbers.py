"""Numbers as people and spreadsheets write them."""

import math

import numpy as np
import pandas as pd

from cps_edge.arrays import Floats
from cps_edge.errors import BadInput, UserError
from cps_edge.records.encode import LARGEST, read_number
from cps_train.data.cells import Cells, by_distinct, gaps, locate, matches

PLAIN = r"-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?"
_SPACERS = " '\u00a0\u202f\u2019"
_MINUS = "\u2212"


def _spelling(decimal: str) -> str:
    """A pattern for numbers with this decimal mark, whose thousands may be marked too."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{'.' if decimal == ',' else ','}{_SPACERS}]\d{{3}})+"
    return rf"[-+{_MINUS}]?(?:(?:{grouped}|\d+)(?:[{decimal}]\d+)?|[{decimal}]\d+)(?:e[-+]?\d+)?"


_SPELLINGS = {decimal: _spelling(decimal) for decimal in ".,"}
ANY_NUMBER = f"{PLAIN}|{_SPELLINGS['.']}|{_SPELLINGS[',']}"


def read_numbers(cells: Cells) -> Floats:
    """What the gateway makes of each cell; NaN where it would refuse one."""
    return by_distinct(cells, _read_distinct)


def _read_distinct(cells: Cells) -> Floats:
    # Arrow rounds exactly as Python's float() does, and is many times faster.
    plain = matches(cells, PLAIN)
    numbers = np.empty(len(cells))
    numbers[plain] = cells[plain].astype("float64[pyarrow]").to_numpy(dtype=float).clip(-LARGEST, LARGEST)
    numbers[~plain] = [
        number if (number := as_number(cell)) is not None else math.nan for cell in cells[~plain]
    ]
    return numbers + 0.0  # -0.0 becomes 0.0


def as_number(cell: str) -> float | None:
    try:
        return read_number(cell)
    except BadInput:
        return None


def respell_numbers(table: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Rewrite decimal commas, thousands marks and typographic minus signs as plain numbers."""
    numeric = {name: found for name in table.columns if len(found := _spelled_numbers(table[name]))}
    marks = f"[,{_SPACERS}{_MINUS}{'.' if decimal == ',' else ''}]"
    marked = [name for name, cells in numeric.items() if cells.str.contains(marks).any()]
    if not marked:
        return table
    usual = decimal or _decimal_mark(table, numeric)
    for name in numeric if usual == "," else marked:
        # Columns can differ: a logger's 0.5 beside a spreadsheet's 0,5.
        fitting = [mark for mark in (usual, ".", ",") if matches(numeric[name], _SPELLINGS[mark]).all()]
        table[name] = _respell(table[name], fitting[0] if fitting else usual)
    return table


def _spelled_numbers(cells: Cells) -> Cells:
    """The distinct numbers of a column, unless it is mostly other text."""
    distinct = pd.Series(cells.unique())
    numbers = matches(distinct, ANY_NUMBER)
    others = distinct[~numbers]
    addresses = matches(distinct.iloc[:100], r"\d{1,3}(\.\d{1,3}){3}").all()
    return distinct[numbers & (numbers.sum() > (~gaps(others)).sum() and not addresses)]


def _decimal_mark(table: pd.DataFrame, numeric: dict[str, Cells]) -> str:
    everything = pd.concat(numeric.values())
    point, comma = (matches(everything, _SPELLINGS[mark]) for mark in ".,")
    if (comma & ~point).any():
        return ","
    # Beside 0.5, a column of nothing but 1,234 and 2,500 could still be either.
    for name, cells in numeric.items():
        if cells.str.contains(",").all() or not (point & ~comma).any():
            unclear = matches(table[name], rf"[-+{_MINUS}]?\d+,\d{{3}}")
            if unclear.any() and matches(cells, _SPELLINGS[","]).all():
                raise UserError(
                    f"{locate(table[name], unclear)} could have a decimal comma or a thousands mark. "
                    "Give --decimal , or --decimal ."
                )
    return "."


def _respell(cells: Cells, decimal: str) -> Cells:
    plain = cells.str.replace(f"[{'.' if decimal == ',' else ','}{_SPACERS}]", "", regex=True)
    plain = plain.str.replace(",", ".").str.replace(_MINUS, "-")
    return plain.where(matches(cells, _SPELLINGS[decimal]), cells)
