"""Points that each have their own times: in a pair of columns, or in a file."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from cps_edge.arrays import Floats
from cps_edge.errors import UserError, excerpt
from cps_train.data.clock import Clock, clock_cells, named_like_time
from cps_train.data.config import Config
from cps_train.data.names import UNNAMED, VALUE, find_columns, has_word, is_named, listing, own_words
from cps_train.data.pivot import UNIT
from cps_train.data.quality import is_status

TAG = "_tag"
_EXTENSIONS = r"(?i)(\.(csv|tsv|txt|dat|log|json\w?|xls\w?|ods|parquet|gz|bz2|xz|zst|zip))+$"
_DATE = r"[-_ ]*(19|20)\d\d[-_]?[01]\d[-_T\d]*"


def unpair(
    table: pd.DataFrame, clocks: list[Clock], config: Config, findings: list[str]
) -> pd.DataFrame | None:
    """A line for each value, if the table has a clock beside each tag or group of tags."""
    carried = sorted(find_columns(filter(None, (config.label, config.source)), table.columns))
    names = [name for name in table.columns if name not in carried]
    # The clocks stand before their values, unless the table ends with one.
    names = names[::-1] if any(names[-1] in clock for clock in clocks) else names
    clocks = sorted(clocks, key=lambda clock: names.index(clock[0]))
    edges = [*(names.index(clock[0]) for clock in clocks), len(names)]
    tags = {
        c: [n for n in names[a:b] if n not in c] for c, (a, b) in zip(clocks, pairwise(edges), strict=True)
    }
    if len(tags) < 2 or not all(tags.values()):
        return None
    times = {clock: clock_cells(table, clock) for clock in clocks}
    if all(each.equals(times[clocks[0]]) for each in times.values()):
        return None
    alike = len({own_words(clock[0], own[0]) for clock, own in tags.items()}) == 1
    if not (alike or all(own[0].startswith(UNNAMED) for own in tags.values())):
        if config.time or any(len(tags[c]) > 1 or times[c].nunique() * 2 < len(table) for c in clocks):
            return None
        raise UserError(
            f"{listing(clock[0] for clock in clocks)} all hold times. If one is the clock, give --time. "
            "If each belongs to the column beside it, name them alike, as in 'Time 1' and 'Time 2'."
        )
    parts, time = [], clocks[0][0] if named_like_time(clocks[0][0]) else "time"
    for clock, name in ((clock, name) for clock, own in tags.items() for name in own):
        headed = len(tags[clock]) == 1 and name.startswith(UNNAMED) and not named_like_time(clock[0])
        tag = clock[0] if headed else re.sub(r"(?i)\W+valuey?$", "", name)
        lines = table[carried].assign(**{time: times[clock]}).assign(**{TAG: tag}, _value=table[name])
        parts.append(lines[(times[clock] != "") | (table[name] != "")])
    findings.append(f"Each of {listing(clock[0] for clock in clocks)} is the clock of the values beside it.")
    if left := [name for name in names[: edges[0]] if name not in clocks[0]]:
        findings.append(f"Columns with no clock of their own are left out: {', '.join(map(excerpt, left))}.")
    return pd.concat(parts)


def points_of_files(table: pd.DataFrame, times: Floats, tag: str, labelled: bool) -> "pd.Series[str] | None":
    """What each row's file is about, if their titles say so or they give other values for the same time."""
    codes, files = pd.factorize(table.index.get_level_values(0))
    titles, paths = table.attrs.get("titles", {}), [Path(file).absolute() for file in files]
    stems = [re.sub(_EXTENSIONS, "", path.name) for path in paths]
    if titles:
        whole = [titles.get(file, stem) for file, stem in zip(files, stems, strict=True)]
        leaves = [name.rpartition("/")[2] for name in whole]
        names = leaves if len(set(leaves)) == len(set(whole)) else whole
    else:
        rows = pd.DataFrame({"tag": table[tag].array if tag else "", "file": codes, "time": times})
        if len(files) == 1 or not _overlap(rows, ["tag"]):
            return None
        # Exports of one point may overlap, and one stream may have been split into a file for each class.
        rows = rows[~table.duplicated(keep=False).to_numpy()]
        if not _overlap(rows, ["tag"]) or (labelled and rows.duplicated(["tag", "time"]).mean() < 0.2):
            return None
        # A point may have a file for each month, so the shortest names that leave no overlap are taken.
        namings = [re.sub(_DATE, "", stem) for stem in stems], [path.parent.name for path in paths], stems
        named = ((names, rows.assign(name=np.array(names)[rows["file"]])) for names in namings if all(names))
        names = next((names for names, own in named if not _overlap(own, ["tag", "name"])), list(files))
    return pd.Series(pd.array(names, dtype="str").take(codes), table.index)


def _overlap(rows: pd.DataFrame, keys: list[str]) -> bool:
    """Whether one file spends most of its time beside an earlier one that has the same keys."""
    spans = rows.groupby([*keys, "file"])["time"].agg(["min", "max"]).sort_values("min")
    earlier = spans["max"].groupby(keys).cummax().groupby(keys).shift()
    return bool((spans.mean(axis=1) < earlier).any())


def value_of_point(table: pd.DataFrame, free: list[str]) -> str | None:
    """The column of a table that holds one unnamed value, and otherwise only flags and a file's unit."""

    def describes(name: str) -> bool:
        cells = table[name]
        fixed = cells.groupby(level=0).nunique().max() if is_named(name, UNIT) else cells.nunique()
        return fixed == 1 or is_status(cells) or has_word(name, "flags?")

    values = [name for name in free if is_named(name, VALUE)]
    return values[0] if len(values) == 1 and all(map(describes, {*free} - {*values})) else None
