"""From a record's values to the numbers that the graph takes. Training encodes its tables with this too."""

import math
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from cps_edge.errors import BadInput, excerpt
from cps_edge.input.values import BLANK_WORDS, LARGEST, fold, read_number
from cps_edge.model.manifest import Field

UNSEEN = -1.0
"""The code of a word that is not in its field's vocabulary."""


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
        self._readers = [(field.name, field_reader(field)) for field in fields]
        self._required = [index for index, field in enumerate(fields) if field.required]
        self._names = [field.name for field in fields]
        self._codes = [frozenset(field.fault_codes) for field in fields]
        self._any_code = frozenset[float]().union(*self._codes)
        plain = len(fields) > 1 and all(field.required and field.vocabulary is None for field in fields)
        self._all_numbers: Callable[[Any], Any] | None = itemgetter(*self._names) if plain else None

    def encode(self, values: Mapping[str, object]) -> tuple[list[float], str | None]:
        """One number a field, NaN where it is missing or unreadable; and what keeps it from being whole."""
        get = values.get
        if self._all_numbers:
            # One call that fails for anything but numbers of ordinary size, which need no reading.
            try:
                if math.hypot(*(plain := self._all_numbers(values))) < LARGEST and self._any_code.isdisjoint(
                    plain
                ):
                    return [*plain], None
            except (KeyError, TypeError, OverflowError):
                pass
        row, unreadable = [], []
        for name, read in self._readers:
            try:
                row.append(read(get(name)))
            except BadInput as error:
                row.append(math.nan)
                unreadable.append(f"{name}: {error}")
        failed = [] if self._any_code.isdisjoint(row) else self._failed(row)
        for index in failed:
            if index in self._required:
                unreadable.append(f"{self._names[index]}: {row[index]:g} is a failed reading")
            row[index] = math.nan
        if unreadable:
            return row, "; ".join(unreadable[:3])
        if math.isnan(sum(row)):
            missing = [self._names[index] for index in self._required if math.isnan(row[index])]
            if missing or (all(map(math.isnan, row)) and not failed):
                return row, no_value_for(missing)
        return row, None

    def _failed(self, row: Sequence[float]) -> list[int]:
        return [index for index, codes in enumerate(self._codes) if row[index] in codes]


def no_value_for(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"no value for {', '.join(names[:8])}{more}" if names else "no value for any of the model's fields"
