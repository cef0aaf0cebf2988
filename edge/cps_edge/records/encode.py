"""From a record's values to the numbers that the graph takes. Training encodes its tables with this too."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unicodedata import normalize

from cps_edge.errors import BadInput, excerpt
from cps_edge.model.manifest import Field

LARGEST = 3.4028234663852886e38
"""The largest float32. Infinities and larger numbers are held at it, so that no later step overflows."""
UNSEEN = -1.0
"""The code of a word that is not in its field's vocabulary."""

SWITCH_WORDS = {"true": 1.0, "on": 1.0, "yes": 1.0, "false": 0.0, "off": 0.0, "no": 0.0}
BLANK_WORDS = frozenset({"", "?", "nan", "null", "n/a", "#n/a"})
"""These stand for a missing value in any field."""
GAP_WORDS = BLANK_WORDS | {
    *("-", "--", "---", "na", "none", "#value!", "#div/0!", "#num!", "#ref!", "#null!"),
    *("bad", "bad input", "bad quality", "calc failed", "comm fail", "configure", "error", "i/o timeout"),
    *("intf shut", "no data", "not connect", "out of serv", "over range", "pt created", "scan off"),
    *("shutdown", "uncertain", "under range"),
}
"""What historians and spreadsheets write in place of a number."""


def fold(word: str) -> str:
    """The form in which words that differ only in case, spacing or how accents are stored are equal."""
    return normalize("NFC", " ".join(word.split()).casefold())


def read_number(value: object) -> float:
    """A number, a switch or their spelling as text; NaN if it is missing."""
    if isinstance(value, float | int):
        if -LARGEST <= value <= LARGEST:
            return value
        return LARGEST if value > 0 else -LARGEST if value < 0 else math.nan
    if value is None:
        return math.nan
    if isinstance(value, str):
        word = fold(value)
        if word in GAP_WORDS:
            return math.nan
        try:
            return SWITCH_WORDS[word] if word in SWITCH_WORDS else read_number(float(word))
        except ValueError:
            pass
    raise BadInput(f"{excerpt(value)} is not a number")


def field_reader(field: Field) -> Callable[[object], float]:
    if field.vocabulary is None:
        return read_number
    codes = dict.fromkeys(BLANK_WORDS, math.nan)
    codes.update((fold(word), float(code)) for code, word in enumerate(field.vocabulary))

    def read_word(value: object) -> float:
        if isinstance(value, str):
            return codes[value] if value in codes else codes.get(fold(value), UNSEEN)
        if isinstance(value, float | int):
            return codes.get(fold(str(value).removesuffix(".0")), UNSEEN)
        if value is None:
            return math.nan
        raise BadInput(f"{excerpt(value)} is not text")

    return read_word


class Encoder:
    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._readers = [(field.name, field_reader(field)) for field in fields]
        self._required = [index for index, field in enumerate(fields) if field.required]
        self._names = [field.name for field in fields]
        self._all_numbers = all(field.required and field.vocabulary is None for field in fields)

    def encode(self, values: Mapping[str, object]) -> list[float]:
        """One number a field, NaN where an optional one is missing."""
        get = values.get
        if self._all_numbers:
            plain: list[Any] = list(map(get, self._names))
            # One call that fails for anything but numbers of ordinary size, which need no reading.
            try:
                if math.hypot(*plain) < LARGEST:
                    return plain
            except (TypeError, OverflowError):
                pass
        try:
            row = [read(get(name)) for name, read in self._readers]
        except BadInput:
            raise BadInput(self._name_unreadable(values)) from None
        if math.isnan(sum(row)):
            self._check_missing(row)
        return row

    def _check_missing(self, row: list[float]) -> None:
        if missing := [self._fields[index].name for index in self._required if math.isnan(row[index])]:
            more = f" and {len(missing) - 8} more" if len(missing) > 8 else ""
            raise BadInput(f"no value for {', '.join(missing[:8])}{more}")
        if not self._required and all(map(math.isnan, row)):
            raise BadInput("no value for any of the model's fields")

    def _name_unreadable(self, values: Mapping[str, object]) -> str:
        problems = []
        for name, read in self._readers:
            try:
                read(values.get(name))
            except BadInput as error:
                problems.append(f"{name}: {error}")
        return "; ".join(problems[:3])
