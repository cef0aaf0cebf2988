"""Matching the names of columns and classes, however they are typed."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import count

from cps_edge.errors import UserError, excerpt

UNNAMED = "unnamed "
VALUE = r"(.*value(string|text)?|val|reading|.*wert|(bool|str|long|dbl|json)?v)(\(.*\))?"
"""The names of a column that holds values, and does not say of what."""
_LISTED = 12


def column_key(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFC", name)).casefold()


def class_name(label: str | int) -> str:
    """A label as it is shown: with single spaces, and `1.0` as `1`."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(str(label).split()))


def class_key(label: str | int) -> str:
    return unicodedata.normalize("NFKC", class_name(label)).replace(" ", "").casefold().removesuffix(".")


def _words(name: str) -> list[str]:
    """The words of `pumpRun_hours2` are pump, run and hours."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def has_word(name: str, pattern: str, *, last: bool = False) -> bool:
    return any(re.fullmatch(pattern, word) for word in _words(name)[-1 if last else 0 :])


def own_words(name: str, other: str) -> tuple[str, ...]:
    """Beside `LT101 Value`, those of `LT101 Time` are just time."""
    return tuple(word for word in _words(name) if word not in _words(other))


def is_named(name: str, pattern: str) -> bool:
    return re.fullmatch(pattern, column_key(name)) is not None


def unique_name(name: str, taken: Collection[str]) -> str:
    base = re.sub(r" \d+$", "", name)
    return name if name not in taken else next(each for n in count(2) if (each := f"{base} {n}") not in taken)


def natural_order(name: str) -> tuple[list[str], str]:
    """A sort key that puts P2 before P10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", column_key(name))], name


def listing(names: Iterable[str]) -> str:
    shown = [excerpt(name) for name in names]
    more = f" and {len(shown) - _LISTED} more" if len(shown) > _LISTED else ""
    return ", ".join(shown[:_LISTED]) + more


def find_column(name: str, columns: Collection[str]) -> str | None:
    if name in columns:
        return name
    key = column_key(name)
    alike = [column for column in columns if column_key(column) == key]
    return alike[0] if len(alike) == 1 else None


def find_columns(names: Iterable[str], columns: Collection[str]) -> set[str]:
    return {found for name in names if (found := find_column(name, columns))}


def require_column(name: str, columns: Collection[str], purpose: str) -> str:
    if found := find_column(name, columns):
        return found
    near = get_close_matches(name, list(columns), n=3)
    hint = f"Did you mean {listing(near)}?" if near else f"The columns are {listing(columns)}."
    raise UserError(f"there is no column {excerpt(name)} for {purpose}. {hint}")
