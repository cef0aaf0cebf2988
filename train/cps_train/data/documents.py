"""JSON as a table: a row on each line, or one document that holds the rows somewhere."""

import re
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa

from cps_edge.errors import BadInput, UserError
from cps_edge.input.paths import flatten
from cps_edge.input.reading import Reading
from cps_edge.input.recording import read_recording
from cps_edge.input.settings import Limits
from cps_train.data.cells import as_text
from cps_train.data.clock import named_like_time
from cps_train.data.header import check_size, check_width
from cps_train.data.names import is_named, listing
from cps_train.data.recordings import start_up_rows

_BATCH = 10_000
_Row = dict[str, Any]


def read_json(text: str, suffix: str, sheet: str | None, findings: list[str]) -> pd.DataFrame:
    if "NaN" in text or "Infinity" in text:  # Python writes these without quotes, which JSON forbids.
        text = re.sub(r'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity', lambda each: each[1] or f'"{each[0]}"', text)
    lone = suffix != ".json" and re.fullmatch(r"\s*+(\{[^\[\n]*\}\s*)?", text)
    lines = lone or re.match(r"\s*\{.*\}\s*\n\s*\{", text)
    try:
        objects = (
            (row for _, row in read_recording(line[0].encode() for line in re.finditer(r".*\n?", text)))
            if lines
            else _unwrap(msgspec.json.decode(text), sheet, findings)
        )
    except msgspec.DecodeError as error:
        raise UserError(f"it is neither one JSON document nor a JSON object on each line: {error}") from None
    shapes, distinct = list[frozenset[str]](), dict[frozenset[str], frozenset[str]]()

    def noting_shape(row: _Row) -> _Row:
        shapes.append(distinct.setdefault(shape := frozenset(row), shape))  # One copy serves all.
        return row

    table = table_of(map(noting_shape, objects))
    return table[~early] if lines and len(table) and (early := start_up_rows(table, shapes)).any() else table


def table_of(objects: Iterator[_Row]) -> pd.DataFrame:
    parts, names = [pa.table({})], set[str]()
    while rows := list(islice(objects, _BATCH)):
        if {dict, list} & set(map(type, chain.from_iterable(map(dict.values, rows)))):
            rows = _flattened(rows)
        names.update(*rows)
        check_width(len(names))
        check_size(len(parts) * len(rows) * len(names) * 8)
        parts.append(_as_cells(rows))
    table: pd.DataFrame = pa.concat_tables(parts, promote_options="default").to_pandas()
    table.attrs["sparse"] = True
    return table


def _flattened(rows: list[_Row]) -> list[_Row]:
    readings = [Reading("", row) for row in rows]
    flatten(readings, Limits(values=sys.maxsize, payload_bytes=sys.maxsize))
    if damage := next((each.damage for each in readings if each.damage), None):
        raise BadInput(damage)
    return [each.values for each in readings]


def _as_cells(rows: list[_Row]) -> Any:
    try:
        batch = pa.array(rows)
    except (pa.ArrowException, OverflowError):  # A column holds several types.
        batch = pa.array([{name: as_text(value) for name, value in row.items()} for row in rows])
    return pa.table({each.name: batch.field(each.name).cast(pa.large_string()) for each in batch.type})


def _unwrap(document: Any, sheet: str | None, findings: list[str]) -> Iterator[_Row]:
    """Several lists of like rows are series, each named after the place where it stands."""
    found = list(_tables(document, "", timed=True)) or list(_tables(document, "", timed=False))
    found = [each for each in found if each[0] == sheet] or found
    if not found:
        raise UserError(
            "it has no rows of data, which in JSON are a list of objects or an object on each line"
        )
    names = dict.fromkeys(name for name, _ in found)
    if len(set.intersection(*(set(rows[0]) for _, rows in found))) < 2 <= len(names):
        raise UserError(f"{listing(names)} all hold tables; choose one with --sheet")
    if any(names):
        findings.append(f"read the rows under {listing(names)}")
    return (row if len(names) == 1 else {"series": name} | row for name, rows in found for row in rows)


def _tables(node: object, name: str, *, timed: bool) -> Iterator[tuple[str, list[_Row]]]:
    """The outermost tables: lists of objects, `columns` beside lists of cells, or a list for each column."""

    def fits(keys: Any) -> bool:
        return not timed or any(named_like_time(str(key)) for key in keys)

    if isinstance(node, list) and node and all(isinstance(each, dict) for each in node) and fits(node[0]):
        yield name, node
    elif isinstance(node, list):
        for each in node:
            yield from _tables(each, name, timed=timed)
    elif isinstance(node, dict) and not {dict, list}.isdisjoint(map(type, node.values())):
        lists = {key: each for key, each in node.items() if isinstance(each, list) and each}
        grids = [each for each in lists.values() if all(isinstance(row, list) for row in each)]
        own = [v for k, v in node.items() if is_named(k, "(tag)?name") and isinstance(v, str)]
        sizes = {len(each) * (not isinstance(each[0], dict)) for each in lists.values()}
        name = own[0] if own else name
        if len(grids) == 1 and "columns" in lists and fits(lists["columns"]):
            yield name, [dict(zip(map(str, lists["columns"]), row, strict=False)) for row in grids[0]]
        elif len(lists) > 1 and len(sizes) == 1 and all(sizes) and fits(lists):
            yield name, [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
        else:
            for key, each in node.items():
                yield from _tables(each, name if own or (name and len(lists) == 1) else key, timed=timed)
