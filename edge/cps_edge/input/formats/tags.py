"""One bare value a topic."""

import math

from cps_edge.errors import BadInput, excerpt
from cps_edge.input.formats.decoder import PADDING, PRESENCE, PRESENCE_LEVELS, Decoder
from cps_edge.input.paths import as_name, fill
from cps_edge.input.reading import Reading
from cps_edge.input.record import Message
from cps_edge.input.settings import MAX_TEXT, Mapping

_WORDS = {"true": True, "false": False, "null": None}


class TagDecoder(Decoder):
    def decode(self, message: Message, mapping: Mapping) -> list[Reading]:
        source, _, level = message.topic.rpartition("/")
        field = fill(mapping.field, message.topic, ()) if mapping.field else as_name(level)
        word = message.payload.strip(PADDING)
        if not word or (
            PRESENCE.fullmatch(word) and PRESENCE_LEVELS.fullmatch(level) and field not in self.fields
        ):
            return []
        return [Reading(source or "plant", {field: _read_value(word)}, join="tags")]


def _read_value(word: bytes) -> object:
    try:
        text = word.decode().strip()
    except UnicodeError:
        raise BadInput("the payload is not UTF-8 text") from None
    if len(text) > MAX_TEXT or text.startswith(("{", "[")):
        raise BadInput(f"{excerpt(text)} is not one bare value; is the format json?")
    if text in _WORDS:
        return _WORDS[text]
    try:
        number = float(text)
    except ValueError:
        return text.strip('"')
    if not math.isfinite(number):
        return text  # JSON, in which a recording is written, has no such numbers.
    return int(text) if text.isdecimal() else number
