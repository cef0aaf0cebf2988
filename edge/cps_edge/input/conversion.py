"""From the plant's names and units to the model's."""

import math
import re
import struct
from datetime import datetime
from typing import Any

import numpy as np

from cps_edge.errors import BadInput, excerpt
from cps_edge.input.clock import parse_time
from cps_edge.input.paths import alternatives
from cps_edge.input.reading import Reading
from cps_edge.input.settings import Conversion
from cps_edge.input.values import read_number

_LAYOUTS = {"int16": ">h", "int32": ">i", "uint32": ">I", "float32": ">f"}


def convert(reading: Reading, fields: dict[str, str | Conversion]) -> None:
    """Put each of `fields` in place of the values it is made from. One that cannot be made is missing."""
    values = reading.values
    made: dict[str, Any] = {}
    used: set[str] = set()
    for field, rule in fields.items():
        origins = (rule,) if isinstance(rule, str) else alternatives(rule.origin or field)
        if not any(origin in values for origin in origins):
            continue
        used.update(origins)
        inputs = [values.get(origin) for origin in origins]
        try:
            made[field] = inputs[0] if isinstance(rule, str) else _compute(rule, inputs)
        except BadInput as error:
            made[field], reading.damage = None, reading.damage or f"{field}: {error}"
    reading.values = {name: value for name, value in values.items() if name not in used} | made


def _compute(rule: Conversion, inputs: list[object]) -> float | None:
    numbers = [read_number(value) for value in inputs]
    if any(map(math.isnan, numbers)):
        return None
    number = numbers[0]
    if rule.type:
        (number,) = struct.unpack(_LAYOUTS[rule.type], b"".join(map(_register, numbers)))
    if rule.type == "float32":
        number = shortest_decimal(number)
    # 3 x 0.1 must equal the 0.3 of the history, since a tree may split exactly there.
    return float(f"{number * rule.scale + rule.offset:.15g}")


def read_time(value: object, spelling: str | None) -> float:
    """Epoch seconds. `spelling` is a strptime pattern, for text that is not ISO 8601."""
    if spelling and isinstance(value, str):
        try:
            value = datetime.strptime(value.strip(), spelling).isoformat()  # noqa: DTZ007  No zone is UTC.
        except (ValueError, re.error):
            raise BadInput(f"the time {excerpt(value)} does not fit the time_format {spelling}") from None
    return parse_time(value)


def shortest_decimal(single: float) -> float:
    """A 32-bit float as a historian prints it: 0.1, and not 0.10000000149."""
    return float(str(np.float32(single)))


def _register(number: float) -> bytes:
    if number != int(number) or not -0x8000 <= number <= 0xFFFF:
        raise BadInput(f"{excerpt(number)} is not a 16-bit register")
    return (int(number) & 0xFFFF).to_bytes(2)
