"""Sorting a site's history into kinds: sources that have the same fields."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from os.path import commonprefix
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec import structs

from cps_edge.arrays import Mask
from cps_edge.input.plan import stem
from cps_edge.input.recording import REF_KEY, SOURCE_KEY
from cps_train.data.cells import gaps
from cps_train.data.config import Config
from cps_train.data.formats import read_table
from cps_train.data.history import History, Paths, arrange_all, join_tables
from cps_train.data.names import column_key, find_column, unique_name
from cps_train.data.rows import FEWEST_ROWS

Files = dict[Path, pd.DataFrame]


def read_kinds(paths: Paths, config: Config) -> list[History]:
    """A history for each kind."""
    groups = group_files(paths, config)
    everywhere = columns_of(*groups)
    while True:
        tables = (join_tables(files, config) for files in groups)
        histories = arrange_all((table, narrowed(config, table.columns, everywhere)) for table in tables)
        pairs = combinations(range(len(groups)), 2)
        if not (pair := next(((i, j) for i, j in pairs if _continue(histories[i], histories[j])), None)):
            break
        groups[pair[0]] |= groups.pop(pair[1])
    groups.clear()
    return [kind for history in histories for kind in by_fields(history)]


def group_files(paths: Paths, config: Config) -> list[Files]:
    """Files that have the same columns, or that are all recordings."""
    ignored = set(map(column_key, (*config.drop, config.label or "")))
    groups: dict[frozenset[str], Files] = {}
    for path in map(Path, paths):
        table = read_table(path, config)
        columns = [SOURCE_KEY] if SOURCE_KEY in table else table.columns
        groups.setdefault(frozenset(map(column_key, columns)) - ignored, {})[path] = table
    return list(groups.values())


def columns_of(*groups: Files) -> set[str]:
    return {name for files in groups for table in files.values() for name in table.columns}


def narrowed(config: Config, columns: Collection[str], everywhere: Collection[str]) -> Config:
    """The settings, less those that name only another kind's columns."""

    def own(*names: str) -> tuple[str, ...]:
        return tuple(n for n in names if find_column(n, columns) or not find_column(n, set(everywhere)))

    return structs.replace(
        config,
        label=config.label if config.label and own(config.label) else None,
        source=config.source if config.source and own(config.source) else None,
        time=config.time if own(*config.time_columns) else None,
        drop=own(*config.drop),
        keep=own(*config.keep),
        text=own(*config.text),
    )


def fields_by_source(history: History) -> dict[str, frozenset[str]]:
    """The columns in which each source ever has a value. A history with no sources has the empty name."""
    codes, names = history.sources()
    columns = _value_columns(history)
    if codes is None:
        return {"": frozenset(columns)}
    filled = {name: np.bincount(codes[~gaps(history.table[name])], minlength=len(names)) for name in columns}
    return {source: frozenset(c for c in columns if filled[c][code]) for code, source in enumerate(names)}


def of_sources(history: History, sources: Collection[str], absent: Collection[str] = ()) -> History:
    """These sources' rows, without the columns that they never fill."""
    if history.config.source is None:
        return history
    rows: Mask = history.table[history.config.source].isin(sources).to_numpy()
    if rows.all() and not absent:
        return history
    table = history.table.drop(columns=list(absent))[rows]
    config = narrowed(history.config, table.columns, history.table.columns)
    return History(table, config, None if history.times is None else history.times[rows], history.findings)


def kind_name(history: History, taken: Collection[str]) -> str:
    """What its sources' names begin with, as `room` for sensors/room1 and sensors/room2; or its file's."""
    names = [stem(each) or each for each in history.sources()[1]]
    names = names or [Path(str(history.table.index[0][0])).name.partition(".")[0]]
    name = names[0] if len(names) == 1 else re.sub(r"[\W\d_]+$", "", commonprefix(names))  # noqa: RUF071
    if len(names) > 1 and len(name) < 3:
        name = ", ".join(sorted(_value_columns(history))[:3])
    return unique_name(name, taken)


def _value_columns(history: History) -> list[str]:
    config = history.config
    keys = {column_key(name) for name in (*config.roles, *config.drop, REF_KEY) if name}
    return [name for name in history.table.columns if column_key(name) not in keys]


def _continue(one: History, other: History) -> bool:
    """Whether two files with different columns seem to be about the same device, and one is at fault."""
    if one.config.source and other.config.source:
        return not set(one.sources()[1]).isdisjoint(other.sources()[1])
    first, second = (set(map(column_key, _value_columns(each))) for each in (one, other))
    if 2 * len(first & second) < len(first | second):
        return False
    if one.times is None or other.times is None:
        return True
    return bool(max(one.times[0], other.times[0]) >= min(one.times[-1], other.times[-1]))


def by_fields(history: History) -> Iterator[History]:
    members: dict[frozenset[str], list[str]] = {}
    for source, fields in fields_by_source(history).items():
        members.setdefault(fields, []).append(source)
    if history.config.label and history.config.source:
        _attach_the_rare(members, history.table[history.config.source].value_counts().to_dict())
    filled = frozenset[str]().union(*members)
    for number, (fields, sources) in enumerate(members.items()):
        kind = of_sources(history, sources, filled - fields)
        yield replace(kind, findings=()) if number else kind


def _attach_the_rare(members: dict[frozenset[str], list[str]], rows: dict[object, int]) -> None:
    """An attacker's few messages come under an address of their own, and need not have every field."""
    sizes = {fields: sum(rows[each] for each in sources) for fields, sources in members.items()}
    common: Sequence[frozenset[str]] = [fields for fields, size in sizes.items() if size >= FEWEST_ROWS]
    for fields in sizes.keys() - set(common):
        if host := min((each for each in common if fields <= each), key=len, default=None):
            members[host] += members.pop(fields)
