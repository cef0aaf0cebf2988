"""Telling which column is the clock."""

from enum import IntEnum

import numpy as np
import pandas as pd

from cps_train.data.cells import Cells, gaps, matches, sample
from cps_train.data.names import natural_order, words_in
from cps_train.data.numbers import PLAIN, read_numbers
from cps_train.data.times import DATE, MOMENT, SPREADSHEET_DAYS, TIME_OF_DAY

_EPOCH_SECONDS = (946_684_800, 2_524_608_000)
"""2000 to 2050."""
_TIME_WORDS = {"time", "date", "datetime", "timestamp", "stamp", "ts", "t", "epoch", "unix", "utc", "clock"}
_METER_WORDS = {
    *("total", "totaliser", "totalizer", "tot", "count", "counter", "cumulative", "meter", "pulses"),
    *("energy", "wh", "kwh", "volume", "litres", "liters", "gallons", "bytes", "octets", "packets"),
    *("run", "running", "hours", "up", "on", "operating", "cycle", "cycles", "id", "serial"),
}


class TimeKind(IntEnum):
    """What a column's values say about time; a higher kind is a surer clock."""

    NONE = 0
    OF_DAY = 1
    RISING_EPOCH = 2
    DATE = 3
    MOMENT = 4


def named_like_time(name: str) -> bool:
    words = set(words_in(name))
    return bool(words & _TIME_WORDS) and not words & _METER_WORDS


def time_kind(cells: Cells) -> TimeKind:
    some = sample(cells)
    if some.empty:
        return TimeKind.NONE
    named = named_like_time(str(cells.name))
    if matches(some, PLAIN).mean() > 0.5 and not (
        named and matches(some, MOMENT).all() and _is_compact(some)
    ):
        return _numeric_kind(cells, some, named)
    # Most, so that a damaged cell is reported and does not hide the clock. 1.2.10 could be a version.
    if not named and matches(some, r"\d\.\d\d?\.\d\d").all():
        return TimeKind.NONE
    if matches(some, rf"({DATE})([ t]00:00(:00(\.0+)?)?)?").all():
        return TimeKind.DATE
    if matches(some, rf"{MOMENT}|({DATE}).{{1,2}}\d\d?:\d\d.*").mean() > 0.5:
        return TimeKind.MOMENT
    return TimeKind.OF_DAY if matches(some, TIME_OF_DAY).mean() > 0.5 else TimeKind.NONE


def _is_compact(some: Cells) -> bool:
    return bool(some.str.len().isin([8, 14]).all())


def _numeric_kind(cells: Cells, some: Cells, named: bool) -> TimeKind:
    low, high = np.nanquantile(read_numbers(some), [0.02, 0.98], method="nearest")
    if named and SPREADSHEET_DAYS[0] <= low < high <= SPREADSHEET_DAYS[1] and _rising_share(cells) > 0.9:
        return TimeKind.MOMENT
    if not any(
        _EPOCH_SECONDS[0] * unit <= low < high <= _EPOCH_SECONDS[1] * unit for unit in (1, 1e3, 1e6, 1e9)
    ):
        return TimeKind.NONE
    if named:
        return TimeKind.MOMENT
    # A totaliser can reach the size of an epoch, but it pauses, or its name gives it away.
    steps = np.diff(read_numbers(cells))
    steady = (steps > 0).mean() > 0.99 or (
        (steps >= 0).all() and len(np.unique(steps)) == 2 and _ticks(steps)
    )
    metered = set(words_in(str(cells.name))) & _METER_WORDS
    return TimeKind.RISING_EPOCH if steady and not metered else TimeKind.NONE


def _ticks(steps: np.ndarray) -> bool:
    """Whether each value lasts equally long, as when several sources report at each time."""
    return len(np.unique(np.diff(np.flatnonzero(steps)))) == 1


def _rising_share(cells: Cells) -> float:
    steps = np.diff(read_numbers(cells))
    return float(max((steps >= 0).mean(), (steps <= 0).mean()))


def find_clock(table: pd.DataFrame, candidates: list[str]) -> tuple[str, ...]:
    """The clock's column, or its date and time columns, or none."""
    kinds = {name: time_kind(table[name]) for name in sorted(candidates, key=natural_order)}
    distinct = {name: table[name].nunique() for name, kind in kinds.items() if kind}
    # The time of the last service is a date too, but it seldom changes or is seldom filled in.
    ranked = sorted(
        (name for name in distinct if gaps(table[name]).mean() < 0.5),
        key=lambda name: (kinds[name] is not TimeKind.RISING_EPOCH, distinct[name], named_like_time(name)),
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
