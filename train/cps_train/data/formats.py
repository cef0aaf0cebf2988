"""One file, in any format that plants export, as a table of text."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
from bs4.dammit import UnicodeDammit
from chardetng_py import detect  # type: ignore[import-untyped]
from pyarrow import parquet
from python_calamine import CalamineError, CalamineWorkbook

from cps_edge.errors import BadInput, UserError, excerpt
from cps_train.data.cells import as_text
from cps_train.data.config import Config
from cps_train.data.delimited import read_arff, read_delimited
from cps_train.data.documents import read_json
from cps_train.data.header import TOP_ROWS, check_size, distinct_names, find_header, without_framing
from cps_train.data.logs import is_log, read_log
from cps_train.data.names import listing
from cps_train.data.numbers import respell_numbers
from cps_train.data.quality import without_marks

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_JSON = {".json", ".jsonl", ".ndjson"}
_TITLE = r'(?im)^"?(?:history|point|tag)(?: name)?:[ /]*([^",;\t\r\n]+)"?[,;\t]*[\r\n]'
"""A line above the table that names the file's point, such as Niagara's `history:Plant/SupplyTemp`."""
_DAMAGE = (
    *(EOFError, OSError, lzma.LZMAError, zlib.error, zipfile.BadZipFile),
    *(csv.Error, pa.ArrowException, CalamineError, RecursionError, BadInput),
)


def read_table(path: Path, config: Config) -> pd.DataFrame:
    """Trimmed cells with plain numbers, indexed by file and row.

    `attrs["sparse"]` marks JSON, and `attrs["findings"]` says what was guessed or passed over.
    """
    findings: list[str] = []
    with path.open("rb") as file:
        try:
            table = (
                read_log(path, config, findings)
                if is_log(path)
                else _read_format(file, path, config, findings)
            )
            if {"tst", "topic", "retain", "payload"} <= {*table.columns}:
                raise UserError("a log must have a message on each line, and be plain, .gz, .bz2 or .xz")
            table = without_framing(table, findings)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        except _DAMAGE as error:
            raise UserError(f"{path} is damaged, or is no plain table: {error}") from None
    table.index = pd.MultiIndex.from_product([[str(path)], table.index + 1])
    for name in table.columns:
        table[name] = without_marks(table[name], findings)
    table.attrs["findings"] = [f"{path.name}: {each.removesuffix('.')}." for each in findings]
    table.attrs["titles"] = {str(path): title} if (title := table.attrs.pop("title", None)) else {}
    return respell_numbers(table, config.decimal)


def _open_zip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not re.fullmatch("__MACOSX.*|.*/", name)]
    if len(members) != 1:
        raise UserError(f"it holds {len(members)} files; unpack it and name those to read")
    try:
        return archive.open(members[0])
    except RuntimeError:
        raise UserError("it has a password or an unusual compression; unpack it first") from None


_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    ".zip": _open_zip,
}


def _read_format(file: IO[bytes], path: Path, config: Config, findings: list[str]) -> pd.DataFrame:
    check_size(path.stat().st_size)
    if unpack := _UNPACKERS.get(path.suffix.lower()):
        file, path = unpack(file), path.with_suffix("")
    content = io.BytesIO()
    while block := file.read(1 << 24):
        check_size(content.tell() + content.write(block))
    content.seek(0)
    if path.suffix.lower() in _WORKBOOKS:
        return _read_workbook(content, config)
    if content.getvalue().startswith(b"PAR1"):
        return _read_parquet(content)
    text = _decode(content.getvalue(), config.encoding, findings)
    content.close()
    if re.match(r"(\s|%[^\n]*\n)*+@relation", text, re.IGNORECASE):
        return read_arff(text)
    if path.suffix.lower() in _JSON or re.match(r"\s*(\[\s*)*\{", text):
        return read_json(text, path.suffix.lower(), config.sheet, findings)
    table = read_delimited(text, config.columns, findings)
    table.attrs["title"] = title[1].strip() if (title := re.search(_TITLE, text[:1000])) else None
    return table


def _decode(content: bytes, encoding: str | None, findings: list[str]) -> str:
    try:
        if encoding or not content:
            text = content.decode(encoding or "utf-8")
        else:
            # Without a western domain, the detector takes m³/h for Polish.
            likeliest = detect(content[: 1 << 20].rpartition(b"\n")[0], tld=b"us")
            found = UnicodeDammit(content, user_encodings=["utf-8", likeliest])
            text = found.unicode_markup or ""
            if found.original_encoding != "utf-8":
                findings.append(f"read as {found.original_encoding}; if names look wrong, give --encoding")
    except (LookupError, UnicodeError) as error:
        raise UserError(f"it cannot be read with --encoding {encoding}: {error}") from None
    if "\0" in text:
        raise UserError("it holds NUL bytes, so it is not a text table. For UTF-16, try --encoding utf-16-le")
    return text.removeprefix("\ufeff")


def _read_parquet(content: IO[bytes]) -> pd.DataFrame:
    file = parquet.ParquetFile(content)
    check_size(file.metadata.num_rows * file.metadata.num_columns * 8)
    table = file.read()
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    names = distinct_names([name.strip() for name in table.column_names])
    return pd.DataFrame(pa.table([each.cast(pa.large_string()) for each in table.columns], names).to_pandas())


def _read_workbook(content: IO[bytes], config: Config) -> pd.DataFrame:
    book = CalamineWorkbook.from_filelike(content)
    if config.sheet and config.sheet not in book.sheet_names:
        raise UserError(f"it has no sheet {excerpt(config.sheet)}, only {listing(book.sheet_names)}")
    names = [config.sheet] if config.sheet else book.sheet_names
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    # Cover sheets and notes are small or narrow beside the data.
    rivals = [s.name for s in sheets if s.height * 10 > largest.height and s.width * 2 > largest.width]
    if len(rivals) > 1:
        raise UserError(f"the sheets {listing(rivals)} all hold tables; choose one with --sheet")
    rows = [[as_text(cell) for cell in row] for row in largest.to_python()]
    names, heading = find_header(rows[:TOP_ROWS], config.columns)
    return pd.DataFrame(rows[heading.stop :], columns=names, dtype="str")
