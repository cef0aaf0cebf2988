"""Telling a table from its framing: the titles, names and units above it, and the totals below."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import pandas as pd

from cps_edge.errors import UserError, excerpt
from cps_edge.input.values import GAP_WORDS, SWITCH_WORDS, fold
from cps_train.data.cells import gaps, has_any, matches
from cps_train.data.names import UNNAMED, VALUE, is_named, unique_name
from cps_train.data.numbers import ANY_NUMBER
from cps_train.data.times import MOMENT
from cps_train.data.units import MEASURE

TOP_ROWS = 200
MOST_COLUMNS = 2000
MOST_BYTES = 2 * 10**9
MARKER = r"#(?:group|datatype|default)|\$\w+\$"
"""InfluxDB's annotations, and what WinCC logs about itself, such as $RT_OFF$."""
_FIXED_SPACES = "\u00a0\u202f"
_MOST_UNIT_ROWS, _MOST_CLOSING_ROWS = 3, 8
_SUMMARY = r"((grand )?totals?|sum|average|count):?|.*\b(rows|records)\b.*"
_VALUE = re.compile(f"{ANY_NUMBER}|{MOMENT}|{MEASURE}|true|false", re.IGNORECASE)

Row = Sequence[str]


def usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    widths = Counter(len(row) for row in rows if any(cell.strip() for cell in row))
    return max(widths.items(), key=lambda each: (each[1], each[0]), default=(0, 0))


def check_width(width: int) -> None:
    if width > MOST_COLUMNS:
        raise UserError(f"it has {width:,} columns and the limit is {MOST_COLUMNS:,}; export fewer")


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise UserError(f"it holds more than {MOST_BYTES / 1e9:g} GB; export less time or fewer columns")


def distinct_names(names: Sequence[str], headings: Iterable[Row] = ()) -> list[str]:
    """Columns with one name are told apart by another row of the heading, or else numbered."""
    check_width(len(names))
    # A title over several columns stands in the first of them.
    filled = (pd.Series(row).replace("", None).ffill().fillna("") for row in headings)
    distinct, titles = list(names), [row.tolist() for row in filled]
    for name in (name for name, count in Counter(names).items() if count > 1):
        places = [at for at, each in enumerate(names) if each == name]
        row = next((row for row in titles if len({row[at] for at in places} - {""}) == len(places)), None)
        for at in places:
            wanted = f"{row[at]} {name}" if row else name
            distinct[at] = unique_name(wanted, {*distinct[:at], *(each for each in names if each != name)})
    return distinct


def find_header(top: Sequence[Row], columns: Sequence[str]) -> tuple[list[str], range]:
    """The names, and the rows that give them and their units. `columns` names a table that has no header."""
    width, _ = usual_width(top)
    check_width(width)
    # One cell fewer is a header that lacks the separator at the end of each data row.
    trimmed = {
        at: [cell.strip() for cell in (*row, "")] for at, row in enumerate(top) if len(row) >= width - 1
    }
    rows = {at: row[:width] for at, row in trimmed.items() if any(row) and not any(row[width:])}
    rows = {at: row for at, row in rows.items() if not re.fullmatch(MARKER, row[0])}
    if not rows:
        raise UserError("it is empty")
    # A spreadsheet pads every row to the width of the title, so only the columns that hold data count.
    used = {at for row in list(rows.values())[len(rows) // 2 :] for at, cell in enumerate(row) if cell}
    start = max(rows, key=lambda at: len({rows[at][each] for each in used if _is_name(rows[at][each])}))
    below = [at for at in rows if at > start]
    numeric = [at for at in used if sum(_is_value(rows[n][at]) - _is_word(rows[n][at]) for n in below) > 0]

    def names_numbers(row: Row) -> bool:
        return any(_is_word(row[at]) for at in numeric)

    if any(map(_is_value, rows[start])) and not names_numbers(rows[start]):
        if len(columns) != width:
            raise UserError(
                f"it has no row of column names for its {width} columns. "
                f"Add one, or list {width} names as `columns` in a config."
            )
        first = next(at for at in rows if len(top[at]) == width)
        return distinct_names(columns), range(first, first)
    last = start
    for at in below[:_MOST_UNIT_ROWS]:
        dashes = all(fold(cell) in GAP_WORDS for cell in rows[at])
        if not dashes and (any(map(_is_value, rows[at])) or not names_numbers(rows[at])):
            break
        last = at
    # Under `LT101,,FT102,` the row `Time,Value,Time,Value` has the names.
    gapped = last > start and not all(rows[start][at] for at in used if at)
    if gapped and all(rows[below[0]][at] for at in used) and any(is_named(c, VALUE) for c in rows[below[0]]):
        start = below[0]
    names = [name or f"{UNNAMED}{at}" for at, name in enumerate(rows[start], 1)]
    return distinct_names(names, [row for at, row in rows.items() if at <= last]), range(start, last + 1)


def _is_value(cell: str) -> bool:
    return len(cell) < 100 and _VALUE.fullmatch(cell) is not None


def _is_name(cell: str) -> bool:
    return bool(cell) and not _is_value(cell)


def _is_word(cell: str) -> bool:
    return _is_name(cell) and fold(cell) not in GAP_WORDS and fold(cell) not in SWITCH_WORDS


def without_framing(raw: pd.DataFrame, findings: list[str]) -> pd.DataFrame:
    """Trim the cells, and leave out blank rows and columns, repeated headers, markers and closing totals.

    It empties `raw`, so that a large table is not held twice.
    """
    table = pd.DataFrame({name: _trimmed(raw.pop(name)) for name in list(raw.columns)}, copy=False)
    named = [name for name in table.columns if not name.startswith(UNNAMED)]
    wanted = ~(table == "").all(axis=1) & ~((table[named] == named).all(axis=1) & bool(named))
    if wanted.any():
        first = table.iloc[:, 0][wanted]
        words = matches(first, r"\(?(\d+ )?\pL{3}.*") & ~gaps(first) & ~matches(first, MOMENT)
        # Under a column of times or numbers, any word begins a summary.
        closing = (words if words.mean() < 0.5 else matches(first, _SUMMARY)) & ~matches(first, MARKER)
        count = int(closing.sum())
        framing = matches(first, MARKER) | closing & (count <= _MOST_CLOSING_ROWS and closing[-count:].all())
        findings += [f"passed over the rows that begin {excerpt(each)}" for each in first[framing].unique()]
        wanted[first.index[framing]] = False
    if not wanted.any():
        raise UserError("it has no rows of data")
    table = table if wanted.all() else table[wanted]
    table = table[[name for name in table.columns if name in named or (table[name] != "").any()]]
    table.attrs = raw.attrs
    return table


def _trimmed(column: "pd.Series[str]") -> "pd.Series[str]":
    """Spreadsheets and browsers put spaces that do not break into numbers and times."""
    cells = column.astype("str").fillna("")
    if has_any(cells, _FIXED_SPACES):
        cells = cells.str.replace(f"[{_FIXED_SPACES}]", " ", regex=True)
    return cells.str.strip()
