"""A plant's files as one table in time order, with its label, clock and source columns known."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from cps_edge.arrays import Floats, Indices
from cps_edge.errors import BadInput, UserError, excerpt
from cps_edge.input.clock import parse_time
from cps_edge.input.recording import SOURCE_KEY, TIME_KEY
from cps_train.data.cells import matches
from cps_train.data.clock import Clock, clock_cells, find_clocks, main_clock
from cps_train.data.config import Config
from cps_train.data.intervals import read_ranges
from cps_train.data.layout import find_layout
from cps_train.data.names import find_column, find_columns, is_named, listing, natural_order, require_column
from cps_train.data.numbers import read_numbers
from cps_train.data.pivot import UNIT, Layout, pivot
from cps_train.data.points import TAG, points_of_files, unpair, value_of_point
from cps_train.data.quality import apply_qualities
from cps_train.data.times import DATE, Written, read_times
from cps_train.data.units import read_units
from cps_train.data.zones import choose_zone, from_wall_clock

Paths = Sequence[Path | str]
_MILLISECONDS = "(time)?(ms|msecs?|milli(tm|s|secs?|seconds?))"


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


def join_tables(
    files: Mapping[Path, pd.DataFrame],
    config: Config,
    needed: Sequence[str] | None = None,
    absent_label: str | None = None,
) -> pd.DataFrame:
    """Several files as one table, matched by column name.

    They must agree on the `needed` columns, which by default are all. A file may lack the label column
    if there is an `absent_label` to give its rows.
    """
    paths, tables = list(files), list(files.values())
    if len(tables) == 1:
        return tables[0]
    names = _spell_alike(tables)
    label = find_column(config.label, names) if config.label else None
    wanted = find_columns(names if needed is None else needed, names) - find_columns(config.drop, names)
    for path, table in zip(paths, tables, strict=True):
        if label and label not in table:
            if absent_label is None:
                raise UserError(f"{path} lacks the label column {excerpt(label)}, which another file has")
            table[label] = absent_label
        absent = [name for name in names if name not in table and name in wanted]
        if absent and not table.attrs.get("sparse"):
            raise UserError(f"{path} lacks {listing(absent)}, which another file has; add or --drop it")
    joined = pd.concat(tables).fillna("").astype("str")
    joined.attrs["sparse"] = all(table.attrs.get("sparse") for table in tables)
    joined.attrs["findings"] = [each for table in tables for each in table.attrs["findings"]]
    joined.attrs["titles"] = dict(ChainMap(*(table.attrs["titles"] for table in tables)))
    return joined


def _spell_alike(tables: list[pd.DataFrame]) -> list[str]:
    """Give each column the name that it has in the first table to have it, and return all the names."""
    names: dict[str, None] = {}
    for table in tables:
        known = {name: find_column(name, names) or name for name in table.columns}
        table.columns = pd.Index([name if match in known else match for name, match in known.items()])
        names.update(dict.fromkeys(table.columns))
    return list(names)


def arrange(table: pd.DataFrame, config: Config) -> History:
    """Find the special columns, put the rows in time order and leave out the excluded ones."""
    return arrange_all([(table, config)])[0]


def arrange_all(tables: Iterable[tuple[pd.DataFrame, Config]]) -> list[History]:
    """The tables of one site, which has one time zone."""
    drafts = [_draft(*each) for each in tables]
    zone, clocks = drafts[0].config.timezone, [each.clock for each in drafts if each.clock]
    if clocks and not zone:
        seconds, offsets = np.concatenate(clocks, axis=1)
        zoned = zip(seconds[abs(offsets) > 0], offsets[abs(offsets) > 0], strict=True)
        zone, note = choose_zone(zoned, [each.seconds[each.local] for each in clocks])
        drafts[0].findings.append(note)
    return [_arranged(d.table, replace(d.config, timezone=zone), d.clock, d.findings) for d in drafts]


class _Draft(NamedTuple):
    table: pd.DataFrame
    config: Config
    clock: Written | None
    findings: list[str]


def _draft(table: pd.DataFrame, config: Config) -> _Draft:
    """All that can be done before the zone is known."""
    table, findings = table.copy(deep=False), list(table.attrs.get("findings", ()))
    # JSON's keys are what live messages have too, so they stay as they are.
    plain = not table.attrs.get("sparse")
    if plain:
        apply_qualities(table, _free(table, config, *config.text), findings)
    clocks = find_clocks(table, _free(table, replace(config, time=None)))
    written = [clock for clock, kind in clocks.items() if kind != "unnamed epoch"]
    if plain and not config.long and (lines := unpair(table, written, config, findings)) is not None:
        table, config = lines, replace(config, time=lines.columns[-3])
    config = _resolve(config, table, clocks)
    return _Draft(table, config, _read_clock(table, config, findings), findings)


def _arranged(table: pd.DataFrame, config: Config, clock: Written | None, findings: list[str]) -> History:
    times = None
    if clock and config.timezone:
        times, local = clock.seconds, clock.local
        times[local] = from_wall_clock(times[local], config.timezone)
        if unsure := np.isnan(times[local]).sum():
            findings.append(f"Rows that a change of the clocks puts in doubt are left out: {unsure:,}.")
    layout = _layout(table, times, config, findings)
    config = _with_source(table, layout, config, findings)
    if layout.tag and times is not None:
        table, times = pivot(table, times, layout, config, findings)
    units = read_units(table, config)
    findings += [f"The column {excerpt(name)} is read in {excerpt(unit)}." for name, unit in units.items()]
    config = replace(config, units=config.units | units)
    if times is None:
        if config.exclude or config.intervals:
            raise UserError("--exclude and --intervals need a clock, and none was found; name it with --time")
        return History(table, config, None, tuple(findings))
    order = _time_order(times, config)
    if config.exclude:
        findings.append(f"Rows in excluded ranges are left out: {np.isfinite(times).sum() - len(order):,}.")
    if (np.diff(order) < 0).any():
        findings.append("The rows were not in time order and have been sorted.")
    if not np.array_equal(order, np.arange(len(times))):
        table = table.iloc[order]
    return History(table, config, times[order], tuple(findings))


def _time_order(times: Floats, config: Config) -> Indices:
    """The rows that have a time outside the excluded ranges."""
    order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
    ascending, wanted = times[order], np.ones(len(order), dtype=bool)
    for interval in read_ranges(config):
        wanted[interval.among(ascending)] = False
    if not wanted.any():
        raise UserError("no row is left: each one lacks a time or lies in an --exclude range")
    return order[wanted]


def _free(table: pd.DataFrame, config: Config, *also: str) -> list[str]:
    """The columns that the settings do not speak of."""
    taken = find_columns((*config.roles, *config.drop, *config.keep, *also), table.columns)
    return sorted((name for name in table.columns if name not in taken), key=natural_order)


def _layout(table: pd.DataFrame, times: Floats | None, config: Config, findings: list[str]) -> Layout:
    """Where files are about different things, the table gains a column that says which."""
    if TAG in table:
        return Layout([], TAG, [table.columns[-1]])
    if SOURCE_KEY in table and not config.long:  # A recording's rows are already the gateway's records.
        return Layout([])
    free = _free(table, config)
    value = None if config.long else value_of_point(table, free)
    # The units of several points would pass for their tags.
    layout = find_layout(table.drop(columns=[n for n in free if value and is_named(n, UNIT)]), times, config)
    if layout.tag:
        tags, values = excerpt(layout.tag), listing(layout.values)
        findings.append(f"A line for each value: tags are in {tags}, values in {values}.")
    if times is None or config.source or layout.devices:
        return layout
    if (points := points_of_files(table, times, layout.tag, bool(config.label))) is None:
        return layout
    if value and not layout.tag:
        table[TAG] = points
        findings.append(f"Each file's {excerpt(value)} is a field of its own: {listing(points.unique())}.")
        return Layout([], TAG, [value])
    if points.nunique() == 1:
        return layout
    table[SOURCE_KEY] = points
    if SOURCE_KEY in config.drop:
        return layout
    findings.append(f"The files overlap in time, so each is a device; --drop {SOURCE_KEY} makes them one.")
    return layout._replace(devices=[SOURCE_KEY])


def _resolve(config: Config, table: pd.DataFrame, clocks: Iterable[Clock]) -> Config:
    columns, free = sorted(table.columns, key=natural_order), _free(table, config)
    label = require_column(config.label, columns, "the label") if config.label else None
    # Sources that were files' names are found again.
    source = SOURCE_KEY if SOURCE_KEY in (table if config.source else free) else None
    if config.source and config.source != SOURCE_KEY:
        source = require_column(config.source, columns, "the source")
    time = tuple(require_column(name, columns, "the clock") for name in config.time_columns)
    if not time:
        time = (TIME_KEY,) if table.attrs.get("sparse") and TIME_KEY in free else main_clock(table, clocks)
    roles = [name for name in (label, source, *time) if name]
    if len(set(roles)) < len(roles):
        raise UserError(f"{excerpt(max(roles, key=roles.count))} can be only one of label, clock and source")
    return replace(config, label=label, source=source, time=time[0] if len(time) == 1 else time or None)


def _read_clock(table: pd.DataFrame, config: Config, findings: list[str]) -> Written | None:
    """A column of milliseconds becomes part of the clock, and leaves the table."""
    if not config.time:
        findings.append("No clock was found, so each row is judged alone; --time names one.")
        return None
    clock = clock_cells(table, config.time_columns)
    if matches(clock[:99], DATE).all() and clock.nunique() * 2 < len(clock):
        findings.append(
            "The clock has only dates. If another column has the time of day, give --time for each."
        )
    written = read_times(clock, config)
    times = written.seconds
    if untimed := np.isnan(times).sum():
        findings.append(f"Rows with no time are left out: {untimed:,}.")
    row, live = int(np.argmax(np.isfinite(times))), np.nan
    with suppress(BadInput):
        live = parse_time(clock.iloc[row])
    if len(config.time_columns) > 1 or not abs(live - times[row]) < 1:
        findings.append(
            "The gateway does not read times as this history spells them. "
            "Live records need an epoch or ISO 8601, or a `time_format` in the gateway's config."
        )
    for name in table.columns:
        if is_named(name, _MILLISECONDS) and not find_column(name, (*config.keep, *config.drop)):
            part = np.nan_to_num(read_numbers(table[name]))
            if np.isin(part, range(1000)).all() and not np.nansum(times % 1):
                findings.append(f"The column {excerpt(name)} adds its milliseconds to the clock.")
                times += part / 1000
                del table[name]
    return written


def _with_source(table: pd.DataFrame, layout: Layout, config: Config, findings: list[str]) -> Config:
    """Where it takes several columns to name a device, the first comes to hold them all."""
    if not layout.devices:
        return config
    source, *more = names = [*filter(None, [config.source]), *layout.devices]
    for name in more:
        table[source] = (table[source] + "/" + table[name]).str.strip("/")
    findings.append(f"Devices are told apart by {listing(names)}, as with --source.")
    return replace(config, source=source)
