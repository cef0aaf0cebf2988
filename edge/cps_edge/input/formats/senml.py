"""SenML in JSON (RFC 8428). The records of a pack that share a base name and a time are one reading."""

import math
from typing import Any

from cps_edge.errors import BadInput, excerpt
from cps_edge.input.clock import parse_time
from cps_edge.input.formats.decoder import Decoder, holds_no_telemetry, reject_if_empty
from cps_edge.input.formats.json_repair import read_json
from cps_edge.input.paths import as_name
from cps_edge.input.reading import Reading
from cps_edge.input.record import Message
from cps_edge.input.settings import MAX_TEXT, Mapping
from cps_edge.input.values import read_number

_BASES = ("bn", "bt", "bu", "bv", "bs")
_FIRST_ABSOLUTE = 2**28
"""A smaller time is in seconds from now."""


class SenmlDecoder(Decoder):
    def decode(self, message: Message, mapping: Mapping) -> list[Reading]:
        if holds_no_telemetry(message.topic, message.payload):
            return []
        pack = read_json(message.payload)
        if not isinstance(pack, list):
            raise BadInput(f"expected a SenML pack, which is an array, not {excerpt(pack)}")
        if len(pack) > self.limits.values:
            raise self.limits.exceeded("values")
        readings: list[Reading] = []
        latest: dict[tuple[str, float | None], Reading] = {}
        bases: dict[str, Any] = {}
        for item in pack:
            record = item if isinstance(item, dict) else {"v": [item]}  # It is reported like a bad value.
            bases |= {key: _bounded(record[key]) for key in _BASES if key in record}
            values, time, damage = _resolve(record | bases, message.arrived)
            if not (values or damage):
                continue
            device = str(bases.get("bn", "")).rstrip(":/._-")
            reading = latest.get((device, time))
            if reading is None or not reading.values.keys().isdisjoint(values):
                labels = ({"bn": device},) if device else ()
                reading = latest[device, time] = Reading(message.topic, {}, time, labels=labels)
                readings.append(reading)
                self.check_count(len(readings))
            reading.values |= values
            reading.damage = reading.damage or damage
        return reject_if_empty(sorted(readings, key=lambda each: each.time or message.arrived))


def _bounded(base: object) -> object:
    """A base is read again for each record after it, so it is kept short."""
    return base[:MAX_TEXT] if isinstance(base, str) else [] if isinstance(base, dict | list) else base


def _resolve(record: dict[str, Any], now: float) -> tuple[dict[str, Any], float | None, str | None]:
    """A record's values, its time, and what could not be read."""
    time = damage = None
    try:
        if seconds := _add(record, "bt", "t"):
            time = parse_time(seconds if seconds >= _FIRST_ABSOLUTE else now + seconds)
    except BadInput as error:
        damage = f"the time: {error}"
    try:
        name = as_name(record.get("n") or record.get("u") or record.get("bu") or "value")
        word = record.get("vb", record.get("vs"))
        values: dict[str, Any] = {name: word} if isinstance(word, bool | str) else {}
        values |= {name: _add(record, "bv", "v")} if "v" in record else {}
        values |= {as_name(f"{name}.sum"): _add(record, "bs", "s")} if "s" in record else {}
    except BadInput as error:
        return {}, time, str(error)
    return values, time, damage


def _add(record: dict[str, Any], base: str, key: str) -> float | None:
    number = read_number(record.get(key, 0))
    if record.get(base):
        # 0.1 + 0.2 must equal the 0.3 of a history.
        number = float(f"{read_number(record[base]) + number:.15g}")
    return None if math.isnan(number) else number
