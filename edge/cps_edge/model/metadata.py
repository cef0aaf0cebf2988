"""Taking the metadata out of an ONNX file without copying it.

onnxruntime would keep two copies, and with thousands of sources the manifest is nearly all of the file.
"""

from collections.abc import Iterator

_METADATA, _KEY, _VALUE = 14, 1, 2
"""Field numbers in ONNX's ModelProto, and in an entry of its metadata."""
_VARINT, _LENGTH_DELIMITED = 0, 2


def split_metadata(content: bytes) -> tuple[bytes, dict[str, memoryview]]:
    """The file without its metadata, and that. Raises ValueError or LookupError if it is no ONNX file."""
    rest, metadata = [], {}
    for number, whole, body in _fields(memoryview(content)):
        if number == _METADATA:
            entry = {each: text for each, _, text in _fields(body)}
            metadata[str(entry[_KEY], "utf-8")] = entry.get(_VALUE, body[:0])
        else:
            rest.append(whole)
    return b"".join(rest), metadata


def with_metadata(graph: bytes, key: str, value: bytes) -> bytes:
    """The inverse of `split_metadata`, for one entry."""
    return graph + _field(_METADATA, _field(_KEY, key.encode()) + _field(_VALUE, value))


def _field(number: int, body: bytes) -> bytes:
    head, size = bytearray([number << 3 | _LENGTH_DELIMITED]), len(body)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + body


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    start = 0
    while start < len(message):
        tag, at = _varint(message, start)
        size, at = _varint(message, at)
        end = at + {_VARINT: 0, _LENGTH_DELIMITED: size}[tag & 7]
        if end > len(message):
            raise ValueError("it is cut short")
        yield tag >> 3, message[start:end], message[at:end]
        start = end


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for at in range(start, start + 10):
        value |= (message[at] & 0x7F) << 7 * (at - start)
        if message[at] < 0x80:
            return value, at + 1
    raise ValueError("a number is too long")
