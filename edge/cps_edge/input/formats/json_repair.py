"""Parsing JSON so that a part which a strict parser refuses does not cost the rest."""

import math
import re
from codecs import BOM_UTF8
from typing import Any

import msgspec
import numpy as np

from cps_edge.errors import BadInput
from cps_edge.input.formats.decoder import PADDING

_decode = msgspec.json.Decoder().decode
_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
# Strings are matched too, so that words and numbers in them are left alone.
_TOKENS = re.compile(
    rb"(?is)%s|(?P<nan>[-+]?(?:nan(?:\(\w{1,8}\))?|ovf))" % _STRING
    + rb"|\+?(?P<number>inf(?:inity)?|\d++(?:\.\d++)?(?:e[-+]?\d++)?)"
)
_ESCAPES = re.compile(rb"(?is)\\ud[89ab]..\\ud[c-f]..|(?P<surrogate>\\ud[89a-f]..)|\\.")
_DEEPEST = 200
"""Beyond any `limits.nesting`, and well within Python's recursion limit."""


def read_json(payload: bytes) -> Any:
    """Also as firmware prints it: padded, not in UTF-8, or with `nan` or `inf` where a sensor has failed."""
    if payload.count(b"[") + payload.count(b"{") > _DEEPEST:
        payload = _without_deep_branches(payload)
    try:
        return _decode(payload)
    except (msgspec.DecodeError, UnicodeError):
        text = payload.strip(PADDING).removeprefix(BOM_UTF8).decode(errors="replace").encode()
    text = _ESCAPES.sub(lambda found: rb"\ufffd" if found["surrogate"] else found[0], text)
    try:
        return _decode(_TOKENS.sub(_respell, text))
    except msgspec.DecodeError as error:
        raise BadInput(f"not JSON ({error})") from None


def _respell(found: re.Match[bytes]) -> bytes:
    if found["number"] and math.isinf(float(found["number"])):
        return b"1e39"
    return b"null" if found["nan"] else found[0]


def _without_deep_branches(payload: bytes) -> bytes:
    unescaped = np.frombuffer(payload.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    outside_strings = ~np.logical_xor.accumulate(unescaped == ord('"'))
    opens = outside_strings & ((unescaped == ord("[")) | (unescaped == ord("{")))
    closes = outside_strings & ((unescaped == ord("]")) | (unescaped == ord("}")))
    depth = np.cumsum(opens.view(np.int8) - closes.view(np.int8), dtype=np.int32) - opens
    return bytes(np.frombuffer(payload, np.uint8)[depth <= _DEEPEST])
