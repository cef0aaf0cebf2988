"""Recordings: one flat JSON object a line, each of which is also a valid default payload."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from cps_edge.errors import UserError
from cps_edge.input.record import Record
from cps_edge.stored import check_version

VERSION = 1
TIME_KEY = "timestamp"
REF_KEY = "id"
# The underscore keeps these apart from a plant's own names.
SOURCE_KEY = "_source"
VERSION_KEY = "_version"
STANDARD_INPUT = Path("-")

_CHUNK = 1 << 17
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def recording_line(
    values: Mapping[str, Any], time: float | None = None, source: str | None = None, ref: object = None
) -> bytes:
    """One line, with its newline. NaN is written as null."""
    given = {VERSION_KEY: VERSION, TIME_KEY: time, SOURCE_KEY: source, REF_KEY: ref}
    own = {key: value for key, value in given.items() if value is not None}
    return msgspec.json.encode({**own, **values, **own}) + b"\n"


def record_line(record: Record) -> bytes:
    """A command goes under its topic's name, so that it cannot pass for one of its device's readings."""
    return recording_line(record.values, record.time, record.command or record.source, record.ref)


def recorded_source(line: bytes) -> str | None:
    """The source of a line, if it comes from a recording and has one."""
    if b'"_' not in line:
        return None
    try:
        row = _decode(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    check_version(row.get(VERSION_KEY), VERSION, "the recording")
    return source if isinstance(source := row.get(SOURCE_KEY), str) else None


def line_batches(path: Path, limit: int = sys.maxsize) -> Iterator[list[bytes]]:
    """The lines that have arrived, without waiting for more. A line is cut somewhere past the limit."""
    unfinished = bytearray()
    for chunk in _in_utf8(path):
        whole, newline, rest = chunk.rpartition(b"\n")
        if newline:
            yield io.BytesIO(unfinished + whole + newline).readlines()
            unfinished.clear()
        unfinished += rest
        del unfinished[limit + 1 :]
    yield [bytes(unfinished)]


def _in_utf8(path: Path) -> Iterator[bytes]:
    """Windows PowerShell's `>` writes UTF-16. Bytes that are no UTF-8 stay, and spoil only their own line."""
    opener = _OPENERS.get(path.suffix.lower(), open)
    with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else opener(path, "rb") as file:
        # Python cannot exit while a thread waits inside a buffered stream.
        read = partial(getattr(file, "raw", file).read, _CHUNK)
        try:
            first = read()
            chunks = chain([first], iter(read, b"") if first else ())
            for text in codecs.iterdecode(chunks, json.detect_encoding(first), "surrogateescape"):
                yield text.encode(errors="surrogateescape")
        except (UnicodeError, EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise UserError(f"{path}: it is damaged, or is no text ({error})") from None


def read_recording(lines: Iterable[bytes]) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Each line and its object. A last line that a power cut left unfinished is passed over."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = _decode(line)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            if number > 1 and not line.endswith(b"\n"):
                return
            raise UserError(f"line {number} of the recording is not a JSON object ({error})") from None
        check_version(row.get(VERSION_KEY), VERSION, "the recording")
        row.pop(VERSION_KEY, None)
        yield line.strip(), row
