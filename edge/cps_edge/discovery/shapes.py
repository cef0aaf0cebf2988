"""Working out the mapping that reads a message, from the message alone."""

import re
from typing import Any, NamedTuple

import msgspec

from cps_edge.errors import BadInput
from cps_edge.input.clock import parse_time
from cps_edge.input.formats.decoder import PADDING, holds_no_telemetry
from cps_edge.input.formats.influx import is_line_protocol
from cps_edge.input.formats.json import read_json
from cps_edge.input.paths import find
from cps_edge.input.record import Message
from cps_edge.input.settings import OPC_UA

# What products call each part, the likeliest first, in lower case and without underscores.
_NAME = ("displayname", "tagname", "tag", "name", "key", "n", "metric", "nodeid", "id")
_VALUE = ("value.value", "value.body", "value", "body", "val", "v")
_VALUES = ("values", "fields", "payload", "data", "d", "tags", "metrics", "readings", "measurements")
_QUALITY = ("q", "quality", "qc", "statuscode", "value.statuscode")
_TIME = ("sourcetimestamp", "value.sourcetimestamp", "timestamp", "ts", "time", "t", "lastseen", "receivedat")
_DEVICE = (
    *("datasetwriterid", "applicationuri", "device", "deviceid", "devicename", "deveui"),
    *("node", "nodename", "sensorid", "station", "tags.name", "tags.device"),
)
_NOT_TELEMETRY = re.compile(
    r"(?i)(.*/)?(cmnd|cmd|set|get|bridge|discovery|\$\w+)(/.*)?|homeassistant/.*/config"
)
"""Commands, and what bridges say about themselves."""
_OPC_UA_OTHERS = ["ua-keepalive", "ua-metadata", "ua-status"]
_ZONE_SECONDS = 600
"""A time with no zone that is further than this from its arrival is local time."""
_LONGEST_WORD = 64

Keys = dict[str, Any]
"""Those of a mapping in the config."""


class Shape(NamedTuple):
    description: str
    keys: Keys | None = None
    """None if the message holds no telemetry."""


SPARKPLUG = Shape("Sparkplug B", {})
_OPC_UA = Shape(
    "OPC UA PubSub",
    {
        "records": ["Messages", ""],
        "skip": {"MessageType": _OPC_UA_OTHERS},
        "values": ["Payload", "payload"],
        "value": ["Value.Body", "Value", "Body"],
        "quality": [key + part for key in ("StatusCode", "Status") for part in (".Code", ".Symbol", "")],
        "good": OPC_UA,
        "time": "Timestamp",
        "source": ["{topic}/{DataSetWriterId}", "{topic}"],
    },
)


def shape_of(message: Message) -> Shape:
    topic, payload = message.topic, message.payload.strip(PADDING)
    if topic.startswith("spBv1.0/"):
        return SPARKPLUG
    if _NOT_TELEMETRY.fullmatch(topic):
        return Shape("commands or announcements")
    if holds_no_telemetry(topic, payload):
        return Shape("presence")
    if payload.startswith((b"{", b"[", b"\xef\xbb\xbf")):
        try:
            return _json_shape(read_json(payload), message)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return Shape("damaged JSON")
    text = payload.decode(errors="replace")
    if is_line_protocol(text.partition("\n")[0].strip()):
        return Shape("line protocol", {"format": "influx"})
    if len(text) <= _LONGEST_WORD and text.isprintable() and "\ufffd" not in text:
        return Shape("one bare value", {"format": "tags"})
    return Shape("text or binary data in no known format")


def _json_shape(document: Any, message: Message) -> Shape:
    record = _first(document)
    if not isinstance(record, dict):
        return Shape("JSON, values by position", {"values": ["data", ""]})
    if "Messages" in record or {"Payload", "DataSetWriterId"} <= record.keys():
        return _OPC_UA
    if record.get("MessageType") in _OPC_UA_OTHERS or len(record) == 0:
        return Shape("commands or announcements")
    if len(record) == 1 and holds_no_telemetry("", str(*record.values()).encode()):
        return Shape("presence")
    keys: Keys = {}
    scopes = [record]
    batches = [key for key, each in record.items() if _is_batch(each)]
    if (
        len(batches) == len(record)
        and not _find(record, _VALUES)
        and _find(_first(record[batches[0]]), _TIME)
    ):
        keys, scopes = {"records": "*", "source": "{key}"}, [_first(record[batches[0]])]
    elif len(batches) == 1 and _is_envelope(record, batches[0]):
        keys, scopes = {"records": [batches[0], ""]}, [_first(record[batches[0]]), record]
    description, found, item = _values(scopes[0])
    if len(scopes) == 2 and found.get("field", "{topic[-1]}") != "{topic[-1]}":
        # Read as one list, the items make one record at once.
        description, keys = (
            "a list of names and values",
            {"values": batches[0], "name": found.pop("field")[1:-1]},
        )
        scopes = [record]
    keys = (
        _device(scopes, message.topic)
        | found
        | keys
        | _time([item, *scopes], message, plain=not (found or keys))
    )
    return Shape(f"JSON, {description}", keys)


def _values(record: Keys) -> tuple[str, Keys, Keys]:
    """Where a record has its values, and one of them if each is an object."""
    value = _find(record, _VALUE, scalar=True)
    if value and (name := _find(record, _NAME, scalar=True)) and _is_envelope(record, value):
        return "an item for each value", {"field": f"{{{name}}}"} | _item(record), record
    if value and _is_envelope(record, value):
        named = {"field": "{topic[-1]}", "source": ["{topic[:-1]}", "{topic}"]}
        return "one value a topic", named | _item(record), record
    inner = _find(record, _VALUES)
    body = record[inner] if inner and _is_envelope(record, inner) else None
    if isinstance(body, list) and not _is_batch(body):
        return "values by position", {"values": ["data", ""] if inner == "data" else inner}, {}
    keys, body = ({"values": [inner, ""]}, body) if isinstance(body, dict) and body else ({}, record)
    items = [each for each in body.values() if isinstance(each, dict)]
    if items and all(_find(each, _VALUE, scalar=True) for each in items):
        return "an object for each value", keys | _item(items[0]), items[0]
    return "an object of values", keys, {}


def _item(item: Keys) -> Keys:
    keys: Keys = {"value": _find(item, _VALUE, scalar=True)}
    quality = _find(item, _QUALITY)
    code = find(quality, item) if quality else None
    if not quality and "Value" not in item:
        return keys
    if isinstance(code, bool):
        return keys | {"quality": quality}
    if isinstance(code, int) and "statuscode" not in quality.lower():
        return keys | {"quality": quality, "good": [code] if code == 1 else [192, 200, 201, 202, 203, 216]}
    # OPC UA leaves a good status out, so its place is mapped though it has not been seen.
    quality = quality or ("Value.StatusCode" if "." in keys["value"] else "StatusCode")
    paths = [f"{quality}.Code", f"{quality}.Symbol", quality] if not isinstance(code, str) else quality
    return keys | {"quality": paths, "good": OPC_UA}


def _device(scopes: list[Keys], topic: str) -> Keys:
    """The topic stays in the name, so that a publisher cannot speak for another's devices."""
    for scope in scopes:
        if (path := _find(scope, _DEVICE, scalar=True)) and str(find(path, scope)) not in topic.split("/"):
            return {"source": [f"{{topic}}/{{{path}}}", "{topic}"]}
    return {}


def _time(scopes: list[Keys], message: Message, *, plain: bool) -> Keys:
    for scope in scopes:
        if not (path := _find(scope, _TIME, scalar=True)) or (plain and path in ("timestamp", "ts")):
            continue
        written = find(path, scope)
        try:
            off = abs(parse_time(written) - message.arrived)
        except BadInput:
            continue
        zoned = isinstance(written, str) and re.search(r"(Z|[-+]\d\d:?\d\d)$", written)
        # A small number is the time since the device started.
        if off < _ZONE_SECONDS or zoned or (not isinstance(written, str) and written > 1e9):
            return {"time": path}
    return {}


def _first(node: Any) -> Any:
    return node[0] if _is_batch(node) else node


def _is_batch(node: Any) -> bool:
    return isinstance(node, list) and bool(node) and isinstance(node[0], dict)


def _is_envelope(record: Keys, path: str) -> bool:
    """Whether a mapping that takes only this path leaves no reading behind."""
    known = {
        *_TIME,
        *_QUALITY,
        *_DEVICE,
        *_NAME,
        "seq",
        "sequencenumber",
        "version",
        "error",
        "errors",
        "buffer",
    }
    beside = (
        each for key, each in record.items() if key != path.partition(".")[0] and _plain(key) not in known
    )
    return not any(_has_number(each) for each in beside)


def _has_number(node: Any) -> bool:
    if isinstance(node, dict | list):
        return any(map(_has_number, node.values() if isinstance(node, dict) else node))
    return isinstance(node, int | float)


def _plain(key: str) -> str:
    return key.lower().replace("_", "")


def _find(record: Keys, names: tuple[str, ...], *, scalar: bool = False) -> str:
    """The record's own spelling of the first of these paths that it has; empty if it has none."""
    paths = {_plain(key): key for key in record}
    for key, each in record.items():
        paths |= {_plain(f"{key}.{sub}"): f"{key}.{sub}" for sub in each} if isinstance(each, dict) else {}
    found = (paths[name] for name in names if name in paths)
    return next((path for path in found if not (scalar and isinstance(find(path, record), dict | list))), "")
