"""History in long layout, a line for each value, as a row for each poll."""

import numpy as np
import pandas as pd

from cps_edge.arrays import Indices
from cps_edge.errors import UserError

_POLL_SECONDS = 0.5
"""Tags that follow each other as closely as this were read in one poll."""
_MOST_CELLS = 200_000_000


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
