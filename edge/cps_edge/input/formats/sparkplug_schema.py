"""The parts of Sparkplug B's protobuf schema that are read here, by their field numbers."""

from functools import cache
from typing import Any

from cps_edge.errors import BadInput

# A message within another is declared as bytes and parsed by itself. Damage or deep nesting then costs one
# metric and not the payload, and a megabyte of empty metrics is refused before it is unfolded.
_SCHEMA = {
    "Payload": """uint64 timestamp = 1; repeated bytes metrics = 2; uint64 seq = 3;
        bytes uuid = 4; bytes body = 5""",
    "Metric": """bytes name = 1; uint64 alias = 2; uint64 timestamp = 3; uint32 datatype = 4;
        bool is_historical = 5; bool is_null = 7; bytes properties = 9;
        uint64 int_value = 10; uint64 long_value = 11; float float_value = 12; double double_value = 13;
        bool boolean_value = 14; bytes string_value = 15; bytes template_value = 18""",
    "Template": "repeated bytes metrics = 2; bool is_definition = 5",
    "PropertySet": "repeated bytes keys = 1; repeated bytes values = 2",
    "PropertyValue": "uint64 int_value = 3; uint64 long_value = 4",
}


def parse(name: str, data: bytes) -> dict[str, Any]:
    """The fields that are present."""
    classes, damaged = _load()
    try:
        return {field.name: value for field, value in classes[name].FromString(data).ListFields()}
    except damaged:
        raise BadInput("not a Sparkplug B payload, or cut short") from None


def serialize(name: str, /, **fields: object) -> bytes:
    return bytes(_load()[0][name](**fields).SerializeToString())


@cache
def _load() -> tuple[dict[str, Any], type[Exception]]:
    """protobuf takes megabytes, so only a site with Sparkplug imports it."""
    from google.protobuf import descriptor_pb2, message, message_factory

    file, field = descriptor_pb2.FileDescriptorProto(name="sparkplug"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _SCHEMA.items():
        described = file.message_type.add(name=name)
        for *repeated, kind, key, _, number in map(str.split, fields.split(";")):
            label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            described.field.add(name=key, number=int(number), label=label, type=f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file]), message.DecodeError
