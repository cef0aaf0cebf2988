"""Turning a line for each value into a column for each tag, and saying what became of each column."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from cps_edge.arrays import Floats, Indices
from cps_edge.errors import UserError, excerpt
from cps_train.data.cells import commonest, gaps, matches, usual_spellings
from cps_train.data.classes import looks_like_label
from cps_train.data.config import Config
from cps_train.data.header import MARKER, MOST_COLUMNS
from cps_train.data.names import find_columns, has_word
from cps_train.data.numbers import read_numbers
from cps_train.data.quality import bad_rows, is_status

UNIT = "units?|uom"
_POLL_SECONDS = 0.5
"""Tags that follow each other as closely as this were read in one poll."""
_MOST_CELLS = 200_000_000
_plain = partial(normalize, "NFKC")


class Layout(NamedTuple):
    devices: list[str]
    """The columns that tell devices apart."""
    tag: str = ""
    """Empty if the table is wide."""
    values: Sequence[str] = ()
    """Several, where a historian has a column for each data type."""


def pivot(
    table: pd.DataFrame, times: Floats, layout: Layout, config: Config, findings: list[str]
) -> tuple[pd.DataFrame, Floats]:
    """The wide table, and the times of its rows."""
    clock, tag, value = config.time_columns[0], layout.tag, layout.values[0]
    origin = f"{table.index[0][0]} with a column for each tag"
    carried = find_columns((*config.roles, *config.keep, *config.drop), table.columns) - {*layout.values}
    rest = [name for name in table.columns if name not in {*carried, tag, *layout.values, *layout.devices}]
    # These go on to the audit, which would otherwise never see that the history holds attacks.
    carried |= {name for name in rest if looks_like_label(table[name]) and not has_word(name, "marker")}
    for name in (each for each in (tag, *rest) if each == tag or is_status(table[each])):
        usual, spellings = usual_spellings(table[name], _plain), table[name].unique()
        table[name] = table[name].map({cell: normalize("NFC", usual[_plain(cell)]) for cell in spellings})
    values = table[value]
    for name in layout.values[1:]:
        values = values.mask(gaps(values), table[name])
    left = []
    for name in (each for each in rest if each not in carried):
        varies = table.groupby(tag)[name].nunique().max() > 1
        # Under any name, a lesser code that always comes with a zero says that there was no value.
        lesser = table[name] != commonest(table[name])[0]
        if is_status(table[name]) or (varies and matches(values[lesser], r"(0[.0]*)?").all()):
            values = values.mask(bad_rows(table[name], findings), "")
        elif varies and has_word(name, UNIT):
            values = values.where(np.isnan(read_numbers(values)), (values + " " + table[name]).str.strip())
            findings.append(f"The column {excerpt(name)} is read with each value.")
        else:
            left.append(name)
    if left:
        findings.append(f"Columns that are no part of a value are left out: {', '.join(map(excerpt, left))}.")
    lines = table[[name for name in table.columns if name in carried | {tag}]].assign(**{clock: times})
    lines = lines.assign(**{value: values})[~matches(table[tag], f"|{MARKER}") & np.isfinite(times)]
    if untagged := np.isfinite(times).sum() - len(lines):
        findings.append(f"Lines with no tag, or with the logger's own marker, are left out: {untagged:,}.")
    if not 0 < (tags := lines[tag].nunique()) <= MOST_COLUMNS:
        raise UserError(f"{origin} would have {tags:,} columns, and the limit is {MOST_COLUMNS:,}")
    instant = [clock, tag, *filter(None, [config.source])]
    if lost := lines.drop_duplicates([*instant, value]).duplicated(instant).sum():
        findings.append(f"Values that give way to a later line with the same tag and time: {lost:,}.")
    wide = widen(lines, time=clock, tag=tag, value=value, source=config.source)
    wide.index = pd.MultiIndex.from_product([[origin], range(1, len(wide) + 1)])
    return wide.astype("str").fillna(""), wide[clock].to_numpy(dtype=float)


def widen(frame: pd.DataFrame, *, time: str, tag: str, value: str, source: str | None = None) -> pd.DataFrame:
    """One column a tag. `time` holds epoch seconds; any other column comes from each row's last line.

    A historian stores only changes, so a value is held until the next one, however old it is.
    """
    keys = [source, time] if source else [time]
    lines = frame.dropna(subset=[*keys, tag]).astype({tag: str}).drop_duplicates([*keys, tag], keep="last")
    lines = lines.sort_values(keys, kind="stable", ignore_index=True)
    tags, others = lines[tag].unique(), lines.drop(columns=[tag, value])
    if clashes := others.columns.intersection(list(tags)).tolist():
        raise UserError(f"{clashes[0]!r} is both a tag and a column; rename one of them")
    rows = _number_rows(lines, keys, tag)
    if (rows[-1] + 1) * len(tags) > _MOST_CELLS:
        raise UserError(f"{len(tags):,} tags make too large a table; export fewer tags or a shorter time")

    last_lines = others[np.diff(rows, append=-1) != 0].reset_index(drop=True)
    sources = last_lines[source].to_numpy() if source else np.zeros(len(last_lines))
    held = lines.set_index([rows, tag])[value].unstack().groupby(sources).ffill()
    # A source's first rows, up to a tenth, are left out while its tags are still appearing.
    counts = held.count(axis=1)
    settled = counts >= counts.groupby(sources).transform(lambda each: each.iloc[len(each) // 10])
    wide: pd.DataFrame = last_lines.join(held)[settled]
    return wide.sort_values(time, kind="stable", ignore_index=True)


def _number_rows(lines: pd.DataFrame, keys: list[str], tag: str) -> Indices:
    """A row ends with its source, at a pause, or when one of its tags comes again."""
    *source, time = keys
    instants = lines.groupby(keys, sort=False).ngroup()
    series = lines.groupby([*source, tag], sort=False).ngroup()
    times = lines[time].astype(float)
    pauses = times.groupby(lines[source[0]] if source else np.zeros(len(lines))).diff()
    # A line that is nearer to its tag's previous one than to the open row starts the next row.
    allowed = np.fmin(times.groupby(series).diff() / 2, _POLL_SECONDS)
    starts = (~(pauses.groupby(instants).transform("max") <= allowed) | pauses.isna()).groupby(instants).any()
    previous = instants.groupby(series).shift(fill_value=-1).groupby(instants).max()
    numbers, row, opened = [], -1, 0
    for instant, (paused, before) in enumerate(zip(starts.tolist(), previous.tolist(), strict=True)):
        if paused or before >= opened:
            row, opened = row + 1, instant
        numbers.append(row)
    return np.array(numbers, dtype=np.intp)[instants]
