"""JSON: flat or nested objects by default, and any other shape through a mapping."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, cast

import msgspec

from cps_edge.errors import BadInput, excerpt
from cps_edge.input.conversion import read_time
from cps_edge.input.formats.decoder import Decoder, holds_no_telemetry, reject_if_empty
from cps_edge.input.formats.json_repair import read_json
from cps_edge.input.paths import ABSENT, alternatives, as_name, fill, find, find_scalar, flatten
from cps_edge.input.reading import Reading
from cps_edge.input.record import Message
from cps_edge.input.settings import MAX_TEXT, OPC_UA, Mapping, Scalar

PLAIN = Mapping()
Scopes = tuple[Any, ...]
"""A record, then what encloses it, from the inside out."""

_decode_flat = msgspec.json.Decoder(dict[str, Scalar | None]).decode
_FIRST_UNCERTAIN = 0x4000_0000
"""The top two bits of an OPC UA status code are its severity."""


class JsonDecoder(Decoder):
    def decode(self, message: Message, mapping: Mapping) -> list[Reading]:
        topic, payload = message.topic, message.payload
        if mapping is PLAIN:
            try:
                values = _decode_flat(payload)
                if len(payload) <= MAX_TEXT or max(map(len, values), default=0) <= MAX_TEXT:
                    return [Reading(topic, values)]
            except (msgspec.DecodeError, UnicodeError):
                pass
        try:
            document = read_json(payload)
        except BadInput:
            if holds_no_telemetry(topic, payload):
                return []
            raise
        if not (mapping.field or isinstance(document, dict | list)) and holds_no_telemetry(topic, payload):
            return []
        records = list(islice(_find_records(document, mapping), self.limits.records + 1))
        self.check_count(len(records))
        readings: list[Reading] = []
        for scopes in records:
            try:
                readings += _read(topic, scopes, mapping)
            except BadInput as error:
                if len(records) == 1:
                    raise
                readings.append(Reading(topic, {}, error=str(error)))
            self.check_count(len(readings))
        flatten(readings, self.limits)
        for reading in readings if mapping.quality else ():
            if reading.labels and not _is_good(mapping, reading.labels[0]):
                reading.values = dict.fromkeys(reading.values)
        return reject_if_empty(readings)


def _read(topic: str, scopes: Scopes, mapping: Mapping) -> list[Reading]:
    """The readings of one record, with their values still nested."""
    if any(find_scalar(path, *scopes) in unwanted for path, unwanted in mapping.skip.items()):
        return []
    body: Any = _require(mapping.values, scopes[0])
    if mapping.field:
        readings = _gather(topic, [(fill(mapping.field, topic, scopes), body)], mapping)
    elif mapping.name:
        items = body if isinstance(body, list) else [body]
        names = [find_scalar(mapping.name, item) for item in items]
        if items and all(name is ABSENT for name in names):
            _require(mapping.name, items[0])
        readings = _gather(topic, zip(names, items, strict=True), mapping)
    elif mapping.value and isinstance(body, dict):
        readings = _gather(topic, body.items(), mapping)
    elif isinstance(body, dict) or (isinstance(body, list) and mapping is not PLAIN):
        readings = [Reading(topic, cast("dict[str, Any]", body))]
    else:
        raise BadInput(f"expected a JSON object of values, not {excerpt(body)}")
    for reading in readings:
        reading.labels = scopes
        if reading.time is None:
            _take_time(reading, mapping, *scopes)
    return readings


def _find_records(document: object, mapping: Mapping) -> Iterator[Scopes]:
    for envelope in _each(document):
        if mapping.records == "*" and isinstance(envelope, dict):
            for key, records in envelope.items():
                yield from ((record, {"key": key}) for record in _each(records))
        else:
            yield from ((record, envelope) for record in _each(_require(mapping.records, envelope)))


def _each(node: object) -> list[Any]:
    """An array with objects in it is a batch. Any other is one record's values, by position."""
    return node if isinstance(node, list) and any(isinstance(item, dict) for item in node) else [node]


def _require(paths: str | tuple[str, ...], node: object) -> Any:
    if (found := find(paths, node)) is ABSENT:
        raise BadInput(f"the mapping expects `{'` or `'.join(alternatives(paths))}` in {excerpt(node)}")
    return found


def _gather(topic: str, items: Iterable[tuple[object, Any]], mapping: Mapping) -> list[Reading]:
    """Named items as values with their latest time. A name that comes again starts another reading."""
    readings = [Reading(topic, {})]
    for label, item in items:
        try:
            name = as_name(None if label is ABSENT else label)
        except BadInput as error:
            readings[-1].damage = str(error)
            continue
        if name in readings[-1].values:
            readings.append(Reading(topic, {}))
        value = item
        if isinstance(item, dict):
            value = find(mapping.value or "", item) if _is_good(mapping, item) else None
            _take_time(readings[-1], mapping, item)
        readings[-1].values[name] = None if value is ABSENT else value
    return [each for each in readings if each.values or each.damage]


def _is_good(mapping: Mapping, node: object) -> bool:
    quality = find_scalar(mapping.quality, node)
    if quality is ABSENT:
        return True
    if mapping.good != OPC_UA:
        return quality in mapping.good
    if isinstance(quality, str):
        return quality.lower().startswith(("good", "ok")) or quality == "0"
    # The code 0 is left out of its object.
    return 0 <= quality < _FIRST_UNCERTAIN if type(quality) is int else quality in (None, {})


def _take_time(reading: Reading, mapping: Mapping, *scopes: object) -> None:
    found = find_scalar(mapping.time, *scopes)
    try:
        if found is not ABSENT and found is not None:
            reading.time = max(read_time(found, mapping.time_format), reading.time or 0.0)
    except BadInput as error:
        reading.damage = str(error)
