"""Telling which column is the clock."""

from enum import Enum

import numpy as np
import pandas as pd

from cps_edge.arrays import Floats
from cps_train.data.cells import Cells, gaps, matches, sample
from cps_train.data.names import natural_order, words_in
from cps_train.data.numbers import PLAIN, read_numbers
from cps_train.data.times import (
    COMPACT,
    DATE,
    DAY,
    EPOCH_UNITS,
    MIDNIGHT,
    MOMENT,
    TIME_OF_DAY,
    are_spreadsheet_days,
)

_EPOCH_SECONDS = (946_684_800, 2_524_608_000)
"""2000 to 2050."""
_VERSION_NUMBER = r"\d\.\d\d?\.\d\d"
_TIME_WORDS = {"time", "date", "datetime", "timestamp", "stamp", "ts", "t", "epoch", "unix", "utc", "clock"}
_METER_WORDS = {
    *("total", "totaliser", "totalizer", "tot", "count", "counter", "cumulative", "meter", "pulses"),
    *("energy", "wh", "kwh", "volume", "litres", "liters", "gallons", "bytes", "octets", "packets"),
    *("run", "running", "hours", "up", "on", "operating", "cycle", "cycles", "id", "serial"),
}


class TimeKind(Enum):
    """What a column's values say about time."""

    NONE = 0
    OF_DAY = 1
    UNNAMED_EPOCH = 2
    DATE = 3
    MOMENT = 4


def named_like_time(name: str) -> bool:
    words = set(words_in(name))
    return bool(words & _TIME_WORDS) and not words & _METER_WORDS


def time_kind(cells: Cells) -> TimeKind:
    """By most of the cells, so that a damaged one is reported and does not hide the clock."""
    some = sample(cells).str.replace("\u202f", " ")
    if some.empty:
        return TimeKind.NONE
    named = named_like_time(str(cells.name))
    compact = named and matches(some, COMPACT).all()
    if matches(some, PLAIN).mean() > 0.5 and not compact:
        return _numeric_kind(cells, some)
    if not named and matches(some, _VERSION_NUMBER).all():
        return TimeKind.NONE
    if matches(some, f"({DATE})({MIDNIGHT})?").all():
        return TimeKind.DATE
    if matches(some, rf"{MOMENT}|({DATE}).{{1,2}}\d\d?:\d\d.*").mean() > 0.5:
        return TimeKind.MOMENT
    return TimeKind.OF_DAY if matches(some, TIME_OF_DAY).mean() > 0.5 else TimeKind.NONE


def _numeric_kind(cells: Cells, some: Cells) -> TimeKind:
    words = set(words_in(str(cells.name)))
    if words & _METER_WORDS:
        return TimeKind.NONE
    low, high = np.nanquantile(read_numbers(some), [0.02, 0.98], method="nearest")
    if low < high and are_spreadsheet_days(low, high) and words & _TIME_WORDS:
        return TimeKind.MOMENT if words <= _TIME_WORDS or _ticks(read_numbers(cells)) else TimeKind.NONE
    if not any(_EPOCH_SECONDS[0] * unit <= low < high <= _EPOCH_SECONDS[1] * unit for unit in EPOCH_UNITS):
        return TimeKind.NONE
    if words & _TIME_WORDS:
        return TimeKind.MOMENT
    return TimeKind.UNNAMED_EPOCH if _ticks(read_numbers(cells)) else TimeKind.NONE


def _ticks(numbers: Floats) -> bool:
    """A totaliser can reach the size of an epoch, but it pauses. A clock runs on, or steps evenly."""
    steps = np.diff(numbers)
    if max((steps > 0).mean(), (steps < 0).mean()) > 0.9 and (steps == 0).mean() < 0.001:
        return True
    # Rows may be out of order, and several sources may report at each time.
    moments, rows = np.unique(numbers, return_counts=True)
    steps = np.diff(moments[~np.isnan(moments)])
    even = np.isclose(steps, np.median(steps), rtol=1e-3).mean() > 0.8
    return bool(even and len(steps) > 10 and rows.max() <= 1.5 * np.median(rows))


def repeats_time(cells: Cells, times: Floats | None) -> bool:
    """Whether a column that is not the clock holds times all the same."""
    kind = time_kind(cells)
    if kind is TimeKind.UNNAMED_EPOCH and times is not None:
        return any(np.nanmedian(abs(read_numbers(cells) / unit - times)) < DAY for unit in EPOCH_UNITS)
    return kind is not TimeKind.NONE


def find_clock(table: pd.DataFrame, candidates: list[str]) -> tuple[str, ...]:
    """The clock's column, or its date and time columns, or none."""
    kinds = {name: time_kind(table[name]) for name in sorted(candidates, key=natural_order)}
    distinct = {name: table[name].nunique() for name, kind in kinds.items() if kind is not TimeKind.NONE}
    # The time of the last service is a date too, but it seldom changes or is seldom filled in.
    ranked = sorted(
        (name for name in distinct if gaps(table[name]).mean() < 0.5),
        key=lambda name: (kinds[name] is not TimeKind.UNNAMED_EPOCH, distinct[name], named_like_time(name)),
        reverse=True,
    )
    dates = [name for name in ranked if kinds[name] is TimeKind.DATE]
    for name in ranked:
        if kinds[name] is TimeKind.OF_DAY:
            if dates:
                return dates[0], name
        elif distinct[name] > 1 and (named_like_time(name) or distinct[name] * 100 > len(table)):
            return (name,)
    return ()
