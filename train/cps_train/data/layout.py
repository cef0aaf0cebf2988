"""Recognising a history in long layout, with a line for each value, and making a wide table of it."""

import pandas as pd

from cps_edge.arrays import Floats
from cps_edge.errors import UserError
from cps_train.data.config import Config, LongLayout
from cps_train.data.header import check_width
from cps_train.data.long import widen
from cps_train.data.names import column_key, require_column, words_in

_TAG_WORDS = {
    *("tag", "tagname", "name", "point", "signal", "variable", "sensor"),
    *("metric", "field", "item", "parameter", "channel"),
}
_VALUE_NAMES = {"value", "val", "reading", "tagvalue"}


def find_long_layout(table: pd.DataFrame, config: Config) -> LongLayout | None:
    if config.long:
        tag, value = (
            require_column(name, table.columns, "--long") for name in (config.long.tag, config.long.value)
        )
        if not config.time or len({tag, value} - {config.label, config.source, *config.time_columns}) < 2:
            raise UserError("--long needs three columns: the tag, the value and a clock (see --time)")
        return LongLayout(tag, value)
    claimed = (config.label, config.source, *config.time_columns, *config.drop, *config.keep)
    taken = {column_key(name) for name in claimed if name}
    free = [name for name in table.columns if column_key(name) not in taken]
    tags = [name for name in free if _TAG_WORDS.intersection(words_in(name))]
    values = [name for name in free if column_key(name) in _VALUE_NAMES]
    if not config.time or len(tags) != 1 or len(values) != 1:
        return None
    # Beside them stand only units, descriptions and quality flags, and no measurement of their own.
    most = max(10, table[tags[0]].nunique())
    plain = all(table[name].nunique() <= most for name in free if name not in (*tags, *values))
    return LongLayout(tags[0], values[0]) if plain else None


def widen_table(
    table: pd.DataFrame, times: Floats, layout: LongLayout, config: Config
) -> tuple[pd.DataFrame, Floats]:
    """A column for each tag, beside the label, clock and source; and the times of its rows."""
    origin = f"{table.index[0][0]} with a column for each tag"
    try:
        check_width(table[layout.tag].nunique())
    except UserError as error:
        raise UserError(f"{origin}: {error}") from None
    clock = config.time_columns[0]
    special = [name for name in (config.label, config.source, *config.time_columns) if name]
    lines = table[list(dict.fromkeys([*special, layout.tag, layout.value]))].assign(**{clock: times})
    for name in table.columns:
        if "quality" in words_in(name):
            lines[layout.value] = lines[layout.value].mask(table[name].str.match("bad", case=False), "")
    lines = lines[(lines[layout.tag] != "") & lines[clock].notna()]
    if lines.empty:
        raise UserError(f"{origin}: no line has both a tag and a time")
    wide = widen(lines, time=clock, tag=layout.tag, value=layout.value, source=config.source)
    wide.index = pd.MultiIndex.from_product([[origin], range(1, len(wide) + 1)])
    return wide.astype("str").fillna(""), wide[clock].to_numpy(dtype=float)
