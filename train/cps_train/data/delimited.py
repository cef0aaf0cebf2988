"""Text with separators: CSV, TSV and ARFF."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice, pairwise

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from cps_edge.errors import UserError, excerpt
from cps_train.data.header import MARKER, TOP_ROWS, distinct_names, find_header, usual_width

# On a tie the first wins: commas also stand in numbers and in names.
_SEPARATORS = "\t;|,"
_TOP_CHARACTERS = 4_000_000
_OPENING = 12
"""A line that shares this many first characters with the header is a header too."""
_NO_DATA = re.compile(rf'[\s,;|\x1a]*|\s*(#(?![A-Z/0]+[!?]?[,;|\t])|%|```|"?({MARKER})).*')
_WORDS = r'[\s"(]*(\d+ )?[^\W\d]'
_ATTRIBUTE = re.compile(
    r"""^[ \t]*@attribute\s+(?:'((?:\\.|[^'\\\n])*)'|"([^"\n]*)"|([^\s{]+))""", re.I | re.M
)


def read_delimited(text: str, columns: Sequence[str], findings: list[str], above: int = 0) -> pd.DataFrame:
    lines = list(islice(io.StringIO(text[:_TOP_CHARACTERS], newline=""), TOP_ROWS))
    separator = max(_SEPARATORS, key=lambda each: _regularity(lines, each))
    if not _regularity(lines, separator):
        separator = " " if _regularity(lines, " ") else ","
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    top, ends = [], [0]
    for row in reader:
        top.append(row)
        ends.append(reader.line_num)
    names, heading = find_header(top, columns)
    start, stop = ends[heading.start], ends[heading.stop]
    body, blocks = text[sum(map(len, lines[:stop])) :], list[str]()
    if heading:
        # Exports that were put end to end repeat their headings, and a later one may name other columns.
        header = lines[start].rstrip("\r\n")
        for repeated in (lines[:stop], lines[start:stop]):
            body = body.replace("\n" + "".join(repeated), "\n" + header + "\n" * len(repeated))
        opening = header[: len(header) - len(header.lstrip(separator)) + _OPENING]
        if len(opening) >= _OPENING:
            body, *blocks = re.split(rf"\n(?={re.escape(opening)})(?!{re.escape(header)}[\r\n])", body)
    tables = [_parse(body, names, above + stop, findings, separator)]
    for before, block in pairwise([body, *blocks]):
        above += before.count("\n") + 1
        tables.append(read_delimited(block, columns, findings, above + stop))
    return pd.concat(tables, ignore_index=True)


def _regularity(lines: list[str], separator: str) -> int:
    width, rows = usual_width(list(csv.reader(lines, delimiter=separator)))
    return rows if width > 1 else 0


def read_arff(text: str) -> pd.DataFrame:
    start = re.search(r"^[ \t]*@data[ \t]*(?=[\r\n%]|\Z)", text, re.I | re.M)
    if start is None:
        raise UserError("it begins as ARFF but has no @data line")
    head, body = text[: start.end()], re.sub(r"(?m)^[ \t]*%.*", "", text[start.end() :])
    if re.match(r"\s*\{", body):
        raise UserError("it is sparse ARFF; save it with every value written out")
    names = [re.sub(r"\\(.)", r"\1", "".join(found)).strip() for found in _ATTRIBUTE.findall(head)]
    quote = '"' if re.search('"(?<![^,\\s]")', body) and not re.search("'(?<![^,\\s]')", body) else "'"
    return _parse(body, distinct_names(names), head.count("\n"), [], ",", quote)


def _parse(
    body: str, names: list[str], above: int, findings: list[str], separator: str, arff_quote: str = ""
) -> pd.DataFrame:
    quote, width = arff_quote or '"', len(names) - 1
    ragged: list[str] = []

    def judge(row: arrow_csv.InvalidRow) -> str:
        if _NO_DATA.fullmatch(row.text):
            return "skip"
        # A count or a title stands at the table's edge. Among the rows, or with a value first, it is damage.
        start = body.find(f"\n{row.text}") + 1
        later = (each for each in body[start : start + 10_000].splitlines() if each.count(separator) == width)
        if re.match(_WORDS, row.text) and not arff_quote and names[-1] in next(later, names[-1]):
            findings.append(f"passed over {excerpt(row.text)}")
            return "skip"
        line = above + body.count("\n", 0, start) + 1
        ragged.append(
            f"line {line} has {row.actual_columns} cells where the table has {row.expected_columns}: "
            f"{excerpt(row.text)}. Mend or remove it."
        )
        return "error"

    if not body or body.isspace():
        return pd.DataFrame(columns=names)
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body.encode()),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 23),
            arrow_csv.ParseOptions(
                delimiter=separator,
                quote_char=quote,
                escape_char="\\" if arff_quote else False,
                newlines_in_values=True,
                invalid_row_handler=judge,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        raise UserError(ragged[0] if ragged else f"it is not a table: {error}") from None
    cells: pd.DataFrame = table.to_pandas()
    return _mend_quotes(cells, separator, quote) if quote in body else cells


def _mend_quotes(table: pd.DataFrame, separator: str, quote: str) -> pd.DataFrame:
    for name in table.columns:
        cells = table[name]
        broken = cells[cells.str.contains("\n", regex=False)]
        if len(swallowed := broken[broken.str.count(re.escape(separator)) >= max(len(table.columns) - 1, 2)]):
            raise UserError(
                f"a quote is never closed, and takes in the next rows: {excerpt(swallowed.iloc[0])}"
            )
        # The parser sees a quote only straight after the separator.
        if cells.str.startswith(" ").any():
            table[name] = cells.str.replace(rf"^ +{quote}(.*){quote} *$", r"\1", regex=True)
    return table
