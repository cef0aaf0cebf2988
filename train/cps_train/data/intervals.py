"""Stretches of time: the attacks that label a history, and the ranges that are left out of it."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cps_edge.arrays import Floats
from cps_edge.errors import UserError, excerpt
from cps_edge.input.clock import DAY, format_time
from cps_train.data.cells import locate, matches
from cps_train.data.config import Config
from cps_train.data.formats import read_table
from cps_train.data.names import has_word
from cps_train.data.times import DATE, MOMENT, read_times
from cps_train.data.zones import instants

_COLUMNS = ("start|begin|from", "end|stop|to|until", "class|label|type|category")
_ISO_MOMENT = re.compile(rf"(?=\d{{4}}-)(?:{MOMENT})|\d+(\.\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Interval:
    start: float
    end: float
    """Inclusive."""
    label: str = ""

    def among(self, times: Floats) -> slice:
        """The ascending times that it holds."""
        return slice(np.searchsorted(times, self.start), np.searchsorted(times, self.end, "right"))


def read_intervals(path: Path, config: Config) -> list[Interval]:
    table = read_table(path, Config(encoding=config.encoding))
    start, end, label = ([name for name in table.columns if has_word(name, words)] for words in _COLUMNS)
    if len(start) != 1 or len(end) != 1 or len(label) > 1:
        raise UserError(f"{path} needs one column `start`, one `end` and at most one `class`")
    return _intervals(table, start[0], end[0], label, config)


def check_intervals(config: Config, *times: Floats | None) -> None:
    """Intervals that miss every row would pass the attacks off as normal."""
    if not config.intervals:
        return
    known = np.sort(np.concatenate([each for each in times if each is not None]))
    intervals = read_intervals(Path(config.intervals), config)
    if all(each.among(known).start == each.among(known).stop for each in intervals):
        raise UserError(
            f"no interval in {config.intervals} holds a row; the rows run from {format_time(known[0])} "
            f"to {format_time(known[-1])}. Check the dates and their zone."
        )


def read_ranges(config: Config) -> list[Interval]:
    """The `exclude` settings."""
    if not config.exclude:
        return []
    bounds = [[bound.strip() for bound in text.split("/")] for text in config.exclude]
    for text, pair in zip(config.exclude, bounds, strict=True):
        if len(pair) != 2 or not all(map(_ISO_MOMENT.fullmatch, pair)):
            raise UserError(f"--exclude {excerpt(text)} is not START/END, like 2026-01-05T09:30/2026-01-06")
    index = pd.MultiIndex.from_product([["--exclude"], range(1, len(bounds) + 1)])
    return _intervals(pd.DataFrame(bounds, index, ["start", "end"], dtype="str"), "start", "end", [], config)


def _intervals(table: pd.DataFrame, start: str, end: str, label: list[str], config: Config) -> list[Interval]:
    # Read together, so that one order of day and month holds for both.
    both = pd.concat([table[start], table[end]]).rename(f"{start} or {end}")
    written = read_times(both, config)
    times = written.seconds + np.r_[np.zeros(len(table)), matches(table[end], DATE) * (DAY - 1e-6)]
    # Around a change of the clocks, an interval takes in all that it could mean.
    starts, ends = (
        np.where(local, instants(wall, config.timezone or "UTC", later=later, skipped="shift_forward"), wall)
        for wall, local, later in zip(
            np.split(times, 2), np.split(written.local, 2), (False, True), strict=True
        )
    )
    if not (starts <= ends).all():
        raise UserError(f"{locate(table[end], ~(starts <= ends))} must be a time no earlier than its start")
    return [Interval(*each) for each in zip(starts, ends, *(table[name] for name in label), strict=True)]
