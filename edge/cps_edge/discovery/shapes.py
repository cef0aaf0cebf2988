"""Where one message has its values. Its time, device and good quality codes take more than one to tell."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from cps_edge.errors import BadInput
from cps_edge.input.formats.decoder import PADDING, PRESENCE, holds_no_telemetry
from cps_edge.input.formats.influx import InfluxDecoder
from cps_edge.input.formats.json_repair import read_json
from cps_edge.input.paths import find
from cps_edge.input.record import Message
from cps_edge.input.settings import OPC_UA, InputSettings, Mapping

# What products call each part, the likeliest first, in lower case and without underscores.
_NAME = ("displayname", "tagname", "tag", "name", "key", "n", "metric", "nodeid", "id")
_VALUE = ("value.value", "value.body", "value", "body", "val", "v")
_VALUES = ("values", "fields", "payload", "data", "d", "tags", "metrics", "readings", "measurements")
_QUALITY = ("q", "quality", "qc", "statuscode", "value.statuscode")
_TIME = ("sourcetimestamp", "value.sourcetimestamp", "timestamp", "ts", "time", "t", "lastseen", "receivedat")
DEVICE = (
    *("datasetwriterid", "applicationuri", "device", "deviceid", "devicename", "deveui"),
    *("node", "nodename", "sensorid", "station", "tags.name", "tags.device"),
)
_ENVELOPE = {
    *_TIME,
    *_QUALITY,
    *DEVICE,
    *_NAME,
    "seq",
    "rseq",
    "sequencenumber",
    "version",
    "error",
    "errors",
}
_ENVELOPE |= {"buffer", "qx", "mdhashver"}
_SENML = {"bn", "bt", "bu", "bv", "bs", "bver", "n", "u", "v", "vs", "vb", "vd", "s", "t", "ut"}
_COMMANDS = re.compile(
    r"(?i)(?!controllers/)(.*/)?(cmnd|cmd|set|get|bridge|discovery|\$\w+)(/.*)?|homeassistant/.*/config"
    r"|ie/[ms]/j/simatic/.*"
)
"""Commands, and what bridges say about themselves."""
_OPC_UA_OTHERS = ("ua-keepalive", "ua-metadata", "ua-status")
_ZONED_OR_EPOCH = re.compile(r"(Z|\d[-+]\d\d:?\d\d|^[\d.]+)$")
_LONGEST_WORD = 64

Keys = dict[str, Any]


class Shape(NamedTuple):
    description: str
    mapping: Mapping | None = None
    """None if the message holds no telemetry. Its `time` may yet prove to be no clock."""
    zoneless: bool = False
    """Its time is text that names no zone."""


ANNOUNCEMENT, PRESENCE_ONLY = Shape("commands or announcements"), Shape("presence")
LINES = Shape("line protocol", Mapping(format="influx"))
BARE = Shape("one bare value", Mapping(format="tags"))
SENML = Shape("SenML", Mapping(format="senml"))
_OPC_UA = Shape(
    "OPC UA PubSub",
    Mapping(
        records=("Messages", ""),
        skip={"MessageType": _OPC_UA_OTHERS},
        values=("Payload", "payload"),
        value=("Value.Body", "Value", "Body"),
        quality=tuple(key + part for key in ("StatusCode", "Status") for part in (".Code", ".Symbol", "")),
        good=OPC_UA,
        time="Timestamp",
    ),
)
_lines = InfluxDecoder(InputSettings())


def shape_of(message: Message) -> Shape:
    topic, payload = message.topic, message.payload.strip(PADDING)
    if _COMMANDS.fullmatch(topic):
        return ANNOUNCEMENT
    if holds_no_telemetry(topic, payload):
        return PRESENCE_ONLY
    if payload.startswith((b"{", b"[", b"\xef\xbb\xbf")):
        try:
            return _json_shape(read_json(payload))
        except BadInput:
            return Shape("damaged JSON")
    with suppress(BadInput):
        if any(each.values and not each.damage for each in _lines.decode(message, Mapping())):
            return LINES
    text = payload.decode(errors="replace")
    if len(text) <= _LONGEST_WORD and text.isprintable() and "\ufffd" not in text:
        return BARE
    return Shape("text or binary data in no known format")


def spellings(record: Keys) -> dict[str, str]:
    """The paths of a record's first two levels, by their form in lower case and without underscores."""
    paths = [
        *record,
        *(f"{key}.{sub}" for key, each in record.items() if isinstance(each, dict) for sub in each),
    ]
    return {_plain(path): path for path in paths}


def _json_shape(document: Any) -> Shape:
    record = _first(document)
    if not isinstance(record, dict):
        return Shape("JSON, values by position", Mapping(values=("data", "")))
    if _is_senml(document):
        return SENML
    if "Messages" in record or {"Payload", "DataSetWriterId"} <= record.keys():
        return _OPC_UA
    if record.get("MessageType") in _OPC_UA_OTHERS or len(record) == 0:
        return ANNOUNCEMENT
    if len(record) == 1 and PRESENCE.fullmatch(str(*record.values()).encode()):
        return PRESENCE_ONLY
    keys: Keys = {}
    scopes = [record]
    batches = [key for key, each in record.items() if _is_batch(each)]
    if len(batches) == len(record) and _are_devices(record):
        keys, scopes = {"records": "*"}, [record[batches[0]][0]]
    elif len(batches) == 1 and _is_envelope(record, batches[0]) and not _name_of(record[batches[0]][0]):
        keys, scopes = {"records": (batches[0], "")}, [record[batches[0]][0], record]
    description, found, item = _values(scopes[0])
    keys |= found
    scope = next((each for each in (item, *scopes) if _find(each, _TIME, scalar=True)), {})
    # The gateway finds a plain message's `timestamp` or `ts` by itself.
    if (time := _find(scope, _TIME, scalar=True)) and (keys or time not in ("timestamp", "ts")):
        keys["time"] = time
    zoneless = "time" in keys and not _ZONED_OR_EPOCH.search(str(find(time, scope)))
    return Shape(f"JSON, {description}", Mapping(**keys), zoneless)


def _is_senml(document: Any) -> bool:
    if not isinstance(document, list) or not all(isinstance(each, dict) for each in document):
        return False
    labels = {label for each in document for label in each}
    return bool(
        labels & {"n", "bn"} and labels & {"v", "vs", "vb", "s"} and (labels <= _SENML or "bn" in labels)
    )


def _are_devices(record: Keys) -> bool:
    first = next(iter(record.values()))[0]
    return not _find(record, _VALUES) and not _name_of(first) and bool(_find(first, _TIME))


def _name_of(item: Keys) -> str:
    """The path of its name, if it is a name with a value."""
    value = _find(item, _VALUE, scalar=True)
    return _find(item, _NAME, scalar=True) if value and _is_envelope(item, value) else ""


def _values(record: Keys) -> tuple[str, Keys, Keys]:
    """Where a record has its values, and one of them if each is an object."""
    if name := _name_of(record):
        return "an item for each value", {"field": f"{{{name}}}"} | _item(record), record
    if (value := _find(record, _VALUE, scalar=True)) and _is_envelope(record, value):
        named = {"field": "{topic[-1]}", "source": ("{topic[:-1]}", "{topic}")}
        return "one value a topic", named | _item(record), record
    for key, each in record.items():
        if _is_batch(each) and (name := _name_of(each[0])) and _is_envelope(record, key):
            return "a list of names and values", {"values": key, "name": name} | _item(each[0]), each[0]
    inner = _find(record, _VALUES)
    body = record[inner] if inner and _is_envelope(record, inner) else None
    if isinstance(body, list) and not _is_batch(body):
        return "values by position", {"values": ("data", "") if inner == "data" else inner}, {}
    keys, body = ({"values": (inner, "")}, body) if isinstance(body, dict) and body else ({}, record)
    items = [each for each in body.values() if isinstance(each, dict)]
    if items and all(_find(each, _VALUE, scalar=True) for each in items):
        return "an object for each value", keys | _item(items[0]), items[0]
    return "an object of values", keys, {}


def _item(item: Keys) -> Keys:
    keys: Keys = {"value": _find(item, _VALUE, scalar=True)}
    quality = _find(item, _QUALITY)
    if quality and "statuscode" not in _plain(quality) and not isinstance(find(quality, item), dict):
        return keys | {"quality": quality}
    if not quality and "Value" not in item:
        return keys
    # OPC UA leaves a good status out, so its place is mapped though it has not been seen.
    quality = quality or ("Value.StatusCode" if "." in keys["value"] else "StatusCode")
    return keys | {"quality": (f"{quality}.Code", f"{quality}.Symbol", quality), "good": OPC_UA}


def _first(node: Any) -> Any:
    return node[0] if _is_batch(node) else node


def _is_batch(node: Any) -> bool:
    return isinstance(node, list) and bool(node) and isinstance(node[0], dict)


def _is_envelope(record: Keys, path: str) -> bool:
    """Whether a mapping that takes only this path leaves no reading behind."""
    taken = path.partition(".")[0]
    return not _any_number(
        each for key, each in record.items() if key != taken and _plain(key) not in _ENVELOPE
    )


def _any_number(nodes: Iterable[Any]) -> bool:
    for node in nodes:
        inner = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        if isinstance(node, int | float) or _any_number(inner):
            return True
    return False


def _plain(key: str) -> str:
    return key.lower().replace("_", "")


def _find(record: Keys, names: tuple[str, ...], *, scalar: bool = False) -> str:
    """The record's own spelling of the first of these paths that it has; empty if it has none."""
    paths = spellings(record)
    found = (paths[name] for name in names if name in paths)
    return next((path for path in found if not (scalar and isinstance(find(path, record), dict | list))), "")
