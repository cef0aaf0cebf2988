"""Numbers as people and spreadsheets write them."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from cps_edge.arrays import Floats
from cps_edge.errors import BadInput, UserError
from cps_edge.input.values import LARGEST, read_number
from cps_train.data.cells import GAPS, Cells, by_distinct, has_any, locate, matches, unique

PLAIN = r"-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?"
_SPACERS = " '\u2019"
_MINUS = "\u2212"
_ADDRESS = r"\d{1,3}(\.\d{1,3}){3}"


def _spelling(decimal: str) -> str:
    """A pattern for numbers with this decimal mark, whose thousands may be marked too."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{'.' if decimal == ',' else ','}{_SPACERS}]\d{{3}})+"
    return rf"[-+{_MINUS}]?(?:(?:{grouped}|\d+)(?:[{decimal}]\d+)?|[{decimal}]\d+)(?:e[-+]?\d+)?"


_SPELLINGS = {decimal: _spelling(decimal) for decimal in ".,"}
ANY_NUMBER = f"{PLAIN}|{_SPELLINGS['.']}|{_SPELLINGS[',']}"


def read_numbers(cells: Cells) -> Floats:
    """What the gateway makes of each cell; NaN where it would refuse one."""
    try:
        return _read_plain(cells)
    except pa.ArrowInvalid:
        numbers, plain = np.empty(len(cells)), matches(cells, PLAIN)
    numbers[plain] = _read_plain(cells[plain])
    numbers[~plain] = by_distinct(cells[~plain], _read_one)
    return numbers


def _read_plain(cells: Cells) -> Floats:
    """Arrow rounds exactly as Python's float() does, and is many times faster."""
    text = pa.array(cells)
    numbers = compute.if_else(compute.is_in(text, GAPS), None, text).cast(pa.float64())
    held: Floats = np.array(numbers, dtype=float).clip(-LARGEST, LARGEST)
    return held + 0.0  # -0.0 becomes 0.0


def _read_one(cell: str) -> float:
    try:
        return read_number(cell)
    except BadInput:
        return math.nan


def respell_numbers(table: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Rewrite decimal commas, thousands marks and typographic minus signs as plain numbers."""
    marks = f",{_SPACERS}{_MINUS}{'.' if decimal == ',' else ''}"
    if not any(has_any(table[name], marks) and len(_numbers_in(table[name])) for name in table.columns):
        return table
    numbers = {name: _numbers_in(table[name]) for name in table.columns}
    shown = {name: _marks_shown(cells) for name, cells in numbers.items()}
    in_file = {decimal} if decimal else set().union(*shown.values())
    for name, cells in numbers.items():
        if not has_any(cells, f".,{_SPACERS}{_MINUS}"):
            continue
        possible = shown[name] or _marks_possible(cells, in_file, given=bool(decimal))
        if len(possible) > 1:
            raise _ambiguity(table[name], mixed=bool(shown[name]))
        mark = possible.pop()
        plain = table[name].str.replace(f"[{'.' if mark == ',' else ','}{_SPACERS}]", "", regex=True)
        plain = plain.str.replace(",", ".").str.replace(_MINUS, "-")
        table[name] = plain.where(matches(table[name], _SPELLINGS[mark]), table[name])
    return table


def _numbers_in(cells: Cells) -> Cells:
    """A column's distinct numbers, unless it is mostly other text."""
    distinct = unique(cells)
    numbers, addresses = matches(distinct, ANY_NUMBER), matches(distinct.iloc[:100], _ADDRESS).all()
    return distinct[numbers & (numbers.sum() * 2 > len(numbers) and not addresses)]


def _marks_shown(numbers: Cells) -> set[str]:
    """0,5 and 1.234,5 show a decimal comma. 1,234 shows nothing."""
    point, comma = (matches(numbers, _SPELLINGS[mark]) for mark in ".,")
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def _marks_possible(numbers: Cells, in_file: set[str], given: bool) -> set[str]:
    """For a column that shows no decimal mark of its own."""
    commas = matches(numbers, ".*,.*")
    # Even beside 0.5, a column of nothing but 1,234 and 2,500 could be either.
    if not given and (commas.any() if not in_file else commas.all() and in_file == {"."}):
        return {".", ","}
    return set(in_file) if in_file and matches(numbers, ".*[.,].*").any() else {"."}


def _ambiguity(cells: Cells, mixed: bool) -> UserError:
    if mixed:
        commas = matches(cells, _SPELLINGS[","]) & ~matches(cells, _SPELLINGS["."])
        return UserError(f"{locate(cells, commas)} has a decimal comma among decimal points; use one mark")
    return UserError(
        f"{locate(cells, matches(cells, '.*[.,].*'))} could have a decimal mark or a thousands mark. "
        "Name the decimal one: --decimal , or --decimal ."
    )
