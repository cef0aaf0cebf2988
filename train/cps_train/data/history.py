"""A plant's files as one table in time order, with its label, clock and source columns known."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

from cps_edge.arrays import Floats, Indices
from cps_edge.errors import UserError, excerpt
from cps_edge.records.recording import SOURCE_KEY
from cps_train.data.cells import Cells
from cps_train.data.clock import find_clock
from cps_train.data.config import Config
from cps_train.data.formats import read_table
from cps_train.data.intervals import read_ranges
from cps_train.data.names import column_key, find_column, listing, natural_order, require_column
from cps_train.data.times import join_date_and_time, read_times


@dataclass(frozen=True)
class History:
    table: pd.DataFrame
    config: Config
    """Its `label`, `time` and `source` are the table's own names, and are filled in where they were found."""
    times: Floats | None
    findings: tuple[str, ...]

    def sources(self) -> tuple[Indices | None, tuple[str, ...]]:
        if self.config.source is None:
            return None, ()
        codes, names = pd.factorize(self.table[self.config.source], sort=True)
        return codes, tuple(names)


def read_files(
    paths: Sequence[Path | str], config: Config, needed: Sequence[str] | None = None
) -> pd.DataFrame:
    """Several files as one table. They must agree on the `needed` columns, which by default are all."""
    tables = [read_table(Path(path), config) for path in paths]
    names: dict[str, None] = {}
    for table in tables:
        alike = {name: find_column(name, names) for name in table.columns}
        table.columns = pd.Index(
            [known if known and known not in alike else name for name, known in alike.items()]
        )
        names.update(dict.fromkeys(table.columns))
    ignored = set(map(column_key, config.drop)) - {column_key(config.label or "")}
    wanted = set(map(column_key, names if needed is None else needed)) - ignored
    for path, table in zip(paths, tables, strict=True):
        absent = [name for name in names if name not in table and column_key(name) in wanted]
        if absent and not table.attrs.get("sparse"):
            raise UserError(f"{path} lacks {listing(absent)}, which another file has; add or --drop it")
    if len(tables) == 1:
        return tables[0]
    joined = pd.concat(tables).fillna("").astype("str")
    joined.attrs["sparse"] = all(table.attrs.get("sparse") for table in tables)
    return joined


def arrange(table: pd.DataFrame, config: Config) -> History:
    """Find the special columns, put the rows in time order and leave out the excluded ones."""
    config = _resolve(config, table)
    if not config.time:
        if config.exclude or config.intervals:
            raise UserError("--exclude and --intervals need a clock, and none was found; name it with --time")
        return History(table, config, None, ())
    times = read_times(_clock_cells(table, config.time_columns), config.date_order)
    excluded = np.zeros(len(times), dtype=bool)
    for interval in read_ranges(config):
        excluded |= interval.covers(times)
    order = np.argsort(times, kind="stable")
    order = order[~(np.isnan(times) | excluded)[order]]
    if not len(order):
        raise UserError("no row is left: each one lacks a time or lies in an --exclude range")
    findings = [
        (np.isnan(times).any(), f"Rows with no time are left out: {np.isnan(times).sum():,}."),
        (config.exclude, f"Rows in the excluded time ranges are left out: {excluded.sum():,}."),
        ((np.diff(order) < 0).any(), "The rows were not in time order and have been sorted."),
    ]
    if not np.array_equal(order, np.arange(len(times))):
        table = table.iloc[order]
    return History(table, config, times[order], tuple(text for applies, text in findings if applies))


def _resolve(config: Config, table: pd.DataFrame) -> Config:
    columns = sorted(table.columns, key=natural_order)
    label = config.label and require_column(config.label, columns, "the label")
    source = require_column(config.source, columns, "the source") if config.source else None
    if source is None and SOURCE_KEY in columns:
        source = SOURCE_KEY
    time = tuple(require_column(name, columns, "the clock") for name in config.time_columns)
    if not time:
        taken = {find_column(name, columns) for name in (*config.drop, *config.keep)} | {label, source}
        time = find_clock(table, [name for name in columns if name not in taken])
    roles = [name for name in (label, source, *time) if name]
    if len(set(roles)) < len(roles):
        raise UserError(
            f"{excerpt(max(roles, key=roles.count))} can be only one of the label, clock and source"
        )
    return replace(config, label=label, source=source, time=time[0] if len(time) == 1 else time or None)


def _clock_cells(table: pd.DataFrame, columns: tuple[str, ...]) -> Cells:
    return (
        table[columns[0]] if len(columns) == 1 else join_date_and_time(table[columns[0]], table[columns[1]])
    )
