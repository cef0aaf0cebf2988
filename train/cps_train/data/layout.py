"""Recognising a history with a line for each value, by how its columns divide the lines into series."""

from itertools import islice

import numpy as np
import pandas as pd
from msgspec.structs import astuple

from cps_edge.arrays import Floats, Indices
from cps_edge.errors import UserError, excerpt
from cps_edge.shell import command_line
from cps_train.data.cells import commonest, matches
from cps_train.data.classes import looks_like_label
from cps_train.data.clock import is_even, time_kind
from cps_train.data.columns import is_text, plan_column
from cps_train.data.config import Config
from cps_train.data.names import VALUE, find_columns, has_word, is_named, listing, require_column
from cps_train.data.numbers import read_numbers
from cps_train.data.pivot import UNIT, Layout
from cps_train.data.quality import is_status

# Structure cannot always tell a tag from a device, and cannot recognise a log of one tag. There, names help.
_TAG = "(field|tag|var|variable|metric|signal|point|parameter|channel|item|key)(name|id|index|path)?"
_MAYBE_TAG = "(sensor|entity|series|topic|path|name)(name|id)?"
_DEVICE = "device|dev|host|hostname|station|site|machine|asset|equipment|node|plc|rtu|location"
_TAG_LENGTH = 12
"""Beside its tag, a unit is shorter than this and a description longer."""
_MOST_BESIDE = 4
"""A tag's line may add a minimum, a maximum and a mean. With more measurements, the table is wide."""


class _Lines:
    """A table in time order. Each method takes the `keys`: the columns that together name a line's series."""

    def __init__(self, table: pd.DataFrame, times: Floats) -> None:
        self.table, self._random = table, np.random.default_rng(0)
        self.order = np.lexsort((self._random.random(len(times)), times))[: np.isfinite(times).sum()]
        self.times = times[self.order]

    def series(self, keys: list[str]) -> Indices:
        numbered = self.table.groupby(keys).ngroup().to_numpy() if keys else np.zeros(len(self.table), int)
        return numbered[self.order].astype(np.intp)

    def clashes(self, keys: list[str]) -> float:
        """The share of lines whose series already has a line at their time."""
        return float((_steps(self.times, self.series(keys)) == 0).sum() / len(self.times))

    def takes_turns(self, name: str, keys: list[str]) -> bool:
        """Series run side by side, so their names change about as often as if shuffled. A state lasts."""
        own, series, mixed = self.series([name]), self.series(keys), self._random.permutation(len(self.times))
        return bool((_steps(own, series) != 0).sum() > (_steps(own[mixed], series[mixed]) != 0).sum() / 2)

    def jumps(self, name: str, keys: list[str], but: str = "") -> float:
        """How far a column's numbers move in all, from each to the next one of its series."""
        numbers = read_numbers(self.table[name].str.replace(r"(\d)[^\d.e].*", r"\1", regex=True))[self.order]
        series, known = self.series([key for key in keys if key != but]), np.isfinite(numbers)
        return float(abs(_steps(numbers[known], series[known])).sum())


def _steps(values: Floats | Indices, series: Indices) -> Floats:
    order = np.argsort(series, kind="stable")
    return np.array(np.diff(values[order])[np.diff(series[order]) == 0], dtype=float)


def find_layout(table: pd.DataFrame, times: Floats | None, config: Config) -> Layout:
    lines = _Lines(table, np.arange(len(table), dtype=float) if times is None else times)
    free = sorted(set(table.columns) - find_columns((*config.roles, *config.drop), table.columns))
    free = [name for name in free if times is not None or not matches(table[name][:9], r".*\d:\d\d.*").all()]
    kept = find_columns((*config.keep, *config.text), table.columns)
    given, values = [*filter(None, [config.source])], [name for name in free if is_named(name, VALUE)]
    if config.long:
        tag, value = (require_column(name, table.columns, "--long") for name in astuple(config.long))
        if times is None or len({tag, value}.intersection(free)) < 2:
            raise UserError("--long needs three columns: the tag, the value and a clock (see --time)")
        values = _same_value(table, [value, *(name for name in values if name != value)])
        return Layout(_keys(lines, {*free} - {tag, *values, *kept}, [*given, tag]), tag, values)
    if not (found := _keys(lines, {*free} - {*values, *kept}, given)):
        return Layout([])
    keys, values, shared = given + found, _same_value(table, values), lines.clashes(given) > 0.2
    beside = (name for name in free if name not in (*keys, *values) and _measures(lines, name, keys))
    measured = [*values[:1], *islice(beside, _MOST_BESIDE + 1)]
    if 0 < len(measured) <= _MOST_BESIDE and not kept & {*measured} and (rank := _rank(found[0])) < 3:
        value, *more = sorted(measured, key=lambda name: (name not in values, -table[name].nunique()))
        # Of equally likely names, the tag is the one whose series differ far more from each other.
        apart = {name: lines.jumps(value, keys, but=name) for name in found if _rank(name) == rank}
        tag, *rivals = [name for name in apart if apart[name] * 2 >= max(apart.values())]
        generic, decides = bool(values) or is_named(value, "state"), apart[tag] > 2 * lines.jumps(value, keys)
        hinted = (generic and (rank < 2 or shared)) or (rank == 0 and (shared or decides or not more))
        # Beside the value, a column of two or three codes may be a status in another language.
        likely = hinted or (decides and (generic or all(table[name].nunique() <= 3 for name in more)))
        if likely and not (more or rivals or times is None):
            return Layout([key for key in found if key != tag], tag, values or measured)
        if likely or (not more and (shared or not is_even(lines.times))):
            options = " or ".join(f"--long {command_line(name, value)}" for name in (tag, *rivals))
            raise UserError(
                f"this may be a history with a line for each value. If {listing([tag, *rivals])} names what "
                f"{excerpt(value)} holds, give {options}{' --time CLOCK' if times is None else ''}. "
                f"Give --source {command_line(tag)} if it names devices, or --keep if it is a reading itself."
            )
    devices = [key for key in found if _rank(key) != 2 or has_word(key, "id") or is_text(table[key])]
    return Layout([key for key in devices if shared and not given and lines.clashes([key]) < 0.02][:1])


def _rank(name: str) -> int:
    """The likeliest tag comes first, and a device last."""
    return 0 if is_named(name, _TAG) else 1 if is_named(name, _MAYBE_TAG) else 2 + has_word(name, _DEVICE)


def _keys(lines: _Lines, names: set[str], given: list[str]) -> list[str]:
    """The columns of repeating names that run side by side. One that describes a series divides none."""
    table, shared, keys = lines.table, lines.clashes(given) > 0.02, list(given)
    has_value = any(is_named(name, VALUE) for name in table.columns)
    words = {name for name in names if is_text(table[name])}
    codes = {name for name in names if (shared or _rank(name) == 0) and matches(table[name], r"\d+").all()}
    counts = {name: table[name].nunique() for name in words | codes}
    # Of words, the most telling come first. Of numbers, which may be readings, those with fewest values do.
    by_length = sorted(counts, key=lambda n: (abs(table[n].str.len().mean() - _TAG_LENGTH), n))
    for name in sorted(by_length, key=lambda n: (_rank(n), -counts[n] if n in words else counts[n])):
        cells, rank, clashes = table[name], _rank(name), lines.clashes(keys)
        if counts[name] == 1:
            is_key = rank == 0 and has_value and keys == given and not is_named(cells.iloc[0], VALUE)
        elif rank == 0 or (name in words and (rank != 2 or commonest(cells)[1] < 0.9)):
            is_key = rank == 3 or lines.takes_turns(name, keys)
        else:
            is_key = counts[name] * (1 - clashes) < 4 and lines.clashes([*keys, name]) < (clashes - 0.02) / 10
        if is_key and counts[name] * 3 <= len(table) and not is_status(cells) and not time_kind(cells):
            keys.append(name)
    return keys[len(given) :]


def _same_value(table: pd.DataFrame, names: list[str]) -> list[str]:
    """The first of these columns, with the others if they only fill its gaps or repeat it."""
    numbers = np.array([read_numbers(table[name]) for name in names] or [np.zeros(1)])
    agree = np.allclose(np.fmax.reduce(numbers), np.fmin.reduce(numbers), rtol=1e-3, equal_nan=True)
    return names if agree else names[:1]


def _measures(lines: _Lines, name: str, keys: list[str]) -> bool:
    """Not so a unit, a status, a rare mark, a checksum, a line number or a second clock."""
    cells, series = lines.table[name], lines.series(keys)
    if lines.series([*keys, name]).max() == series.max() or is_status(cells) or has_word(name, UNIT):
        return False
    column = plan_column(cells.iloc[lines.order], False, False, lines.times, series)
    return commonest(cells)[1] < 0.9 and column.use != "dropped" and not looks_like_label(cells)
