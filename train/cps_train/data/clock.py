"""Telling which column is the clock."""

import re
from collections.abc import Iterable
from itertools import product, takewhile
from typing import Literal

import numpy as np
import pandas as pd

from cps_edge.arrays import Floats
from cps_edge.input.clock import DAY
from cps_train.data.cells import Cells, gaps, matches, sample
from cps_train.data.names import column_key, has_word, is_named
from cps_train.data.numbers import PLAIN, read_numbers
from cps_train.data.times import COMPACT, CTIME, DATE, EPOCH_UNITS, MIDNIGHT, MOMENT, are_spreadsheet_days

_EARLIEST, _LATEST = 946_684_800, 2_524_608_000
"""2000 and 2050."""
_DAY_ZERO = "(1899-12-3[01]|1900-01-01)[ T]"
"""The date that spreadsheets and databases put before a time of day."""
_TIME_OF_DAY = rf"({_DAY_ZERO})?\d\d?:\d\d(:\d\d([.,:]\d+)?)? ?([ap]m)?(z|[-+]\d\d:?\d\d| [a-z]{{3,4}})?"
_VERSION_NUMBER = r"\d\.\d\d?\.\d\d"
_TIME = "time|date|datetime|timestamp|stamp|tstamp|ts|t|epoch|unix|utc|clock"
_METER = (
    "tot(al.*)?|count(er)?|cumulative|meter|pulses|energy|k?wh|volume|lit(re|er)s|gallons|bytes|octets|packets"
    "|run(ning)?|hours|up|on|operating|cycles?|id|serial"
)
_DATE_PARTS = ("year|yyyy|yr", "month|mo", "day|dd|dy")
_TIME_PARTS = ("hour|hh|hr|hourending", "minutes?|min|mi", "seconds?|secs?|ss")

Clock = tuple[str, ...]
"""The columns that together give a time."""


def named_like_time(name: str) -> bool:
    return has_word(name, _TIME) and not has_word(name, _METER)


def time_kind(cells: Cells) -> Literal["moment", "date", "time of day", "unnamed epoch"] | None:
    """By most of the cells, so that a damaged one is reported and does not hide the clock."""
    name = str(cells.name)
    some, named = sample(cells), named_like_time(name)
    if some.empty or (not named and matches(some, _VERSION_NUMBER).all()):
        return None
    if matches(some, PLAIN).mean() > 0.5 and not (named and matches(some, COMPACT).all()):
        low, high = np.nanquantile(read_numbers(some), [0.02, 0.98], method="nearest")
        if any(_EARLIEST * unit <= low < high <= _LATEST * unit for unit in EPOCH_UNITS):
            if named or has_word(name, _METER):
                return "moment" if named else None
            return "unnamed epoch" if _ticks(cells) else None
        days = named and low < high and are_spreadsheet_days(low, high)
        return "moment" if days and (is_named(name, _TIME) or _ticks(cells)) else None
    if matches(some, _TIME_OF_DAY).mean() > 0.5:
        return "time of day"
    if matches(some, f"({DATE})({MIDNIGHT})?").all():
        return "date"
    return "moment" if matches(some, rf"{MOMENT}|{CTIME}|({DATE}).{{1,2}}\d\d?:\d\d.*").mean() > 0.5 else None


def _ticks(cells: Cells) -> bool:
    """A totaliser can reach the size of an epoch, but it pauses. A clock runs on, or steps evenly."""
    numbers = read_numbers(cells)
    steps = np.diff(numbers)
    if max((steps > 0).mean(), (steps < 0).mean()) > 0.9 and (steps == 0).mean() < 0.001:
        return True
    # Rows may be out of order, and several sources may report at each time.
    moments, rows = np.unique(numbers, return_counts=True)
    return len(moments) > 10 and is_even(moments) and bool(rows.max() <= 1.5 * np.median(rows))


def is_even(ascending: Floats) -> bool:
    steps = np.diff(ascending)
    return bool(np.isclose(steps, np.nanmedian(steps), rtol=1e-3).mean() > 0.8)


def repeats_time(cells: Cells, times: Floats | None) -> bool:
    """Whether a column that is not the clock holds times all the same."""
    kind = time_kind(cells)
    if kind == "unnamed epoch" and times is not None:
        return any(np.nanmedian(abs(read_numbers(cells) / unit - times)) < DAY for unit in EPOCH_UNITS)
    return kind is not None


def find_clocks(table: pd.DataFrame, candidates: list[str]) -> dict[Clock, str]:
    """Every column of times, or date with its time of day, and its kind. The likeliest clock comes first."""
    kinds = {name: kind for name in candidates if (kind := time_kind(table[name]))}
    dates, times = ([name for name in kinds if kinds[name] == kind] for kind in ("date", "time of day"))
    clocks: dict[Clock, str] = {(name,): kind for name, kind in kinds.items() if name not in times}
    for day, time in sorted(product(dates, times), key=lambda pair: _mismatch(list(table.columns), *pair)):
        if (day,) in clocks and not any(time in clock for clock in clocks):
            clocks[day, time] = clocks.pop((day,))
    if list(clocks) == [(name,) for name in dates] and (parts := _in_parts(table, candidates, dates, times)):
        return {parts: "date"}

    def rank(clock: Clock) -> tuple[bool, int, bool, bool]:
        distinct = max(table[name].nunique() for name in clock) if len(clocks) > 1 else 0
        last = clock[-1]
        return clocks[clock] != "unnamed epoch", distinct, has_word(last, "utc|gmt"), named_like_time(last)

    return {clock: clocks[clock] for clock in sorted(clocks, key=rank, reverse=True)}


def _mismatch(columns: list[str], day: str, time: str) -> tuple[bool, float]:
    """`End date` belongs to `End time`. Where names do not tell, the nearest does, and first the left."""
    own = {re.sub(r"date|time|datum|(uhr)?zeit|day|\W|unnamed\d+", "", column_key(n)) for n in (day, time)}
    return len(own) > 1, abs(columns.index(time) - columns.index(day) - 0.5)


def _in_parts(table: pd.DataFrame, candidates: list[str], dates: list[str], times: list[str]) -> Clock:
    """A clock that has its year, month and day, or its hour, minute and second, in columns of their own."""
    day, time = (
        [next((name for name in candidates if is_named(name, part)), "") for part in parts]
        for parts in (_DATE_PARTS, _TIME_PARTS)
    )
    day = day if all(day) else dates[:1]
    hourly = time[0] and matches(sample(table[time[0]]), r"[01]?\d|2[0-4]").all()
    clock = (*day, *(times[:1] or takewhile(bool, time if hourly else [])))
    return clock if day and len(clock) > 1 else ()


def main_clock(table: pd.DataFrame, clocks: Iterable[Clock]) -> Clock:
    """The time of the last service is a date too, but it seldom changes or is seldom filled in."""
    for clock in clocks:
        cells = table[clock[-1]]
        fewest = 0 if len(clock) > 1 else 1 if named_like_time(clock[0]) else max(1, len(table) / 100)
        if gaps(cells).mean() < 0.5 and cells.nunique() > fewest:
            return clock
    return ()


def clock_cells(table: pd.DataFrame, clock: Clock) -> Cells:
    """A clock's columns as one: a date or a year, month and day, and then a time of day or its parts."""
    cells, *rest = (table[name] for name in clock)
    if not rest:
        return cells
    dated = matches(sample(cells), r"\d{4}|\d\d").mean() < 0.5
    cells = cells.str.replace(f"{MIDNIGHT}$", "", regex=True).mask(gaps(cells))
    for mark, part in zip(" ::::" if dated else "-- ::", rest, strict=False):
        # As a number, 00:05 is 5 beside 2355.
        digits = part.str.len().where(part.str.isdigit(), 2).max()
        padded = part.str.replace(f"^{_DAY_ZERO}", "", regex=True).str.zfill(digits + digits % 2)
        cells = cells + mark + padded.mask(gaps(part))
    return cells.fillna("").rename(" ".join(clock))
