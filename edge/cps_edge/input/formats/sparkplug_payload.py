"""A Sparkplug B payload, and its metrics under their full names."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from cps_edge.errors import BadInput, excerpt
from cps_edge.input.conversion import shortest_decimal
from cps_edge.input.formats.sparkplug_schema import parse, serialize
from cps_edge.input.settings import MAX_TEXT, Limits

_GOOD_QUALITIES = range(192, 220)
"""OPC's Good codes, which take in Ignition's 200 to 203 and a local override, 216."""
_ZLIB_OR_GZIP, _BARE_DEFLATE = 32 + zlib.MAX_WBITS, -zlib.MAX_WBITS
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}
_BOOLEAN = 11
_SESSION = "bdSeq"
_HOUSEKEEPING = ("Node Control/", "Device Control/", "Properties/")


class Payload(Struct, gc=False):
    time: int
    """Epoch milliseconds, or 0."""
    seq: int | None
    metrics: Sequence[bytes]


class Metric(Struct, gc=False):
    name: str
    time: int
    value: Any
    """None if it is null, of bad quality, or of a type that is no field."""
    historical: bool


def read_payload(data: bytes, limits: Limits) -> Payload:
    fields = parse("Payload", data)
    if fields.get("uuid") == b"SPBV1.0_COMPRESSED":
        inner = parse("Payload", _unpack(fields.get("body", b""), limits))
        if inner.get("uuid") == fields["uuid"]:
            raise BadInput("the payload is compressed more than once")
        fields |= {"metrics": ()} | inner
    if len(fields.get("metrics", ())) > limits.values:
        raise limits.exceeded("values")
    return Payload(fields.get("timestamp", 0), fields.get("seq"), fields.get("metrics", ()))


def rebirth_request(milliseconds: int) -> bytes:
    metric = serialize("Metric", name=b"Node Control/Rebirth", datatype=_BOOLEAN, boolean_value=True)
    return serialize("Payload", timestamp=milliseconds, metrics=[metric])


class Metrics:
    """Those of one payload. A birth fills in `aliases` and `datatypes`, and any other message looks there."""

    def __init__(
        self,
        payload: Payload,
        aliases: dict[str, str],
        datatypes: dict[str, int],
        limits: Limits,
        *,
        birth: bool,
        command: bool = False,
    ) -> None:
        self.found: list[Metric] = []
        self.session: int | None = None
        self.damage: str | None = None
        self.undescribed = False
        """Whether a metric needs a birth that is not at hand."""
        self._aliases, self._datatypes, self._limits, self._birth = aliases, datatypes, limits, birth
        self._command = command
        self._members, self._characters = limits.values, limits.payload_bytes
        self._read_all(payload.metrics, "", {"timestamp": payload.time}, 1)

    def _read_all(self, metrics: Sequence[bytes], prefix: str, inherited: dict[str, Any], depth: int) -> None:
        for encoded in metrics:
            try:
                self._read(parse("Metric", encoded), prefix, inherited, depth)
            except BadInput as error:
                self.damage = self.damage or str(error)

    def _read(self, fields: dict[str, Any], prefix: str, inherited: dict[str, Any], depth: int) -> None:
        name = self._name(fields, prefix)
        if name.startswith(_HOUSEKEEPING) and not self._command:
            return
        state = {
            "timestamp": fields.get("timestamp") or inherited["timestamp"],
            "historical": fields.get("is_historical") or inherited.get("historical", False),
            "missing": fields.get("is_null") or inherited.get("missing") or not _has_good_quality(fields),
        }
        if name == _SESSION:
            self.session = fields.get("long_value", fields.get("int_value"))
        elif "template_value" not in fields:
            if self._birth:
                self._datatypes[name] = fields.get("datatype", 0)
            value = None if state["missing"] else self._value(name, fields)
            self.found.append(Metric(name, state["timestamp"], value, state["historical"]))
        elif not (template := parse("Template", fields["template_value"])).get("is_definition"):
            members = template.get("metrics", ())
            for limit, broken in (
                ("nesting", depth >= self._limits.nesting),
                ("values", len(members) > self._members),
                ("payload_bytes", len(members) * len(name) > self._characters),
            ):
                if broken:
                    raise BadInput(f"{excerpt(name)} is {self._limits.exceeded(limit)}")
            self._members -= len(members)
            self._read_all(members, f"{name}.", state, depth + 1)

    def _name(self, fields: dict[str, Any], prefix: str) -> str:
        # The members of two instances may have the same aliases, so each is kept under its instance's name.
        alias = f"{prefix}{fields.get('alias')}"
        own = fields.get("name", b"").decode(errors="replace") or self._aliases.get(alias)
        if not own:
            raise self._no_birth(f"alias {alias}") if "alias" in fields else BadInput("a metric has no name")
        if len(name := prefix + own) > MAX_TEXT:
            raise BadInput(f"{excerpt(name)} is longer than {MAX_TEXT} characters")
        if prefix:
            self._characters -= len(name)
            if self._characters < 0:
                raise self._limits.exceeded("payload_bytes")
        if self._birth and "alias" in fields:
            self._aliases[alias] = own
        return name

    def _value(self, name: str, fields: dict[str, Any]) -> object:
        if "float_value" in fields:
            return shortest_decimal(fields["float_value"])
        if "string_value" in fields:
            return fields["string_value"].decode(errors="replace")[:MAX_TEXT]
        if (value := fields.get("int_value", fields.get("long_value"))) is None:
            return fields.get("double_value", fields.get("boolean_value"))
        if (datatype := self._datatypes.get(name, fields.get("datatype"))) is None:
            raise self._no_birth(name)  # Only the datatype tells whether an integer has a sign.
        if bits := _SIGNED_BITS.get(datatype):
            value &= (1 << bits) - 1  # Some publishers extend the sign to 32 bits and some do not.
            value -= value >> (bits - 1) << bits
        return value

    def _no_birth(self, what: str) -> BadInput:
        self.undescribed = True
        remedy = "restart the node, or let the gateway ask for births with input.rebirth = true"
        return BadInput(f"no birth has described {what}; {remedy}")


def _unpack(body: bytes, limits: Limits) -> bytes:
    """The body's own header says more than the `algorithm` metric, which is optional."""
    for framing in (_ZLIB_OR_GZIP, _BARE_DEFLATE):
        with suppress(zlib.error):
            stream = zlib.decompressobj(framing)
            data = stream.decompress(body, limits.payload_bytes + 1)
            if len(data) > limits.payload_bytes:
                raise limits.exceeded("payload_bytes")
            if stream.eof:
                return data
    raise BadInput("the compressed payload is neither DEFLATE nor GZIP, or is cut short")


def _has_good_quality(fields: dict[str, Any]) -> bool:
    properties = parse("PropertySet", fields["properties"]) if "properties" in fields else {}
    for key, value in zip(properties.get("keys", ()), properties.get("values", ()), strict=False):
        if key == b"Quality":
            return any(code in _GOOD_QUALITIES for code in parse("PropertyValue", value).values())
    return True
