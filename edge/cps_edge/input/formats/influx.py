"""InfluxDB line protocol, as Telegraf publishes it."""

import re

from cps_edge.errors import BadInput, excerpt
from cps_edge.input.clock import parse_time
from cps_edge.input.formats.decoder import PADDING, Decoder, holds_no_telemetry, reject_if_empty
from cps_edge.input.paths import flatten
from cps_edge.input.reading import Reading
from cps_edge.input.record import Message
from cps_edge.input.settings import Mapping

# Every repeat is possessive, so that no input makes matching slower than one pass.
_NAME = r"(?:[^\\,= ]++|\\.)++"
_VALUE = r'"(?:[^\\"]++|\\.)*+"|[^," ]++'
_FIELD = rf"{_NAME}=(?:{_VALUE})"
_LINE = re.compile(rf"((?:[^\\, ]++|\\.)++)((?:,{_NAME}={_NAME})*+) ++({_FIELD}(?:,{_FIELD})*+)(?: ++(.*+))?")
_TAGS = re.compile(rf",({_NAME})=({_NAME})")
_FIELDS = re.compile(rf"({_NAME})=({_VALUE})")
_NAME_ESCAPE = re.compile(r"\\([,= ])")
_TEXT_ESCAPE = re.compile(r'\\(["\\])')
_SWITCHES = {"t": True, "true": True, "f": False, "false": False}


class InfluxDecoder(Decoder):
    def decode(self, message: Message, mapping: Mapping) -> list[Reading]:
        if b"=" not in message.payload and holds_no_telemetry(message.topic, message.payload):
            return []
        if message.payload.count(b"=") > self.limits.values:
            raise self.limits.exceeded("values")
        lines = [
            line.strip() for line in message.payload.rstrip(PADDING).decode(errors="replace").split("\n")
        ]
        lines = [line for line in lines if line and not line.startswith("#")]
        if not lines:
            raise BadInput("the payload holds no line")
        self.check_count(len(lines))
        readings = []
        for line in lines:
            try:
                readings.append(_read_line(message.topic, line))
            except BadInput as error:
                readings.append(Reading(message.topic, {}, error=str(error)))
        flatten(readings, self.limits)
        return reject_if_empty(readings)


def _read_line(topic: str, line: str) -> Reading:
    if not (parts := _LINE.fullmatch(line)):
        raise BadInput(f"{excerpt(line)} is not line protocol")
    measurement, tags, fields, time = _unescape(parts[1]), *parts.groups()[1:]
    series = {_unescape(name): _unescape(text) for name, text in _TAGS.findall(tags)}
    reading = Reading(topic, dict(series), labels=({"measurement": measurement, **series},))
    reading.series = {"": measurement, **series}
    for name, text in _FIELDS.findall(fields):
        try:
            reading.values[_unescape(name)] = _read_value(text)
        except ValueError:
            reading.values[_unescape(name)] = None
            reading.damage = f"{excerpt(text)} is not a value in line protocol"
    try:
        reading.time = parse_time(int(time) if re.fullmatch("[0-9]{1,19}", time) else time) if time else None
    except BadInput as error:
        reading.damage = str(error)
    return reading


def _unescape(name: str) -> str:
    return _NAME_ESCAPE.sub(r"\1", name) if "\\" in name else name


def _read_value(text: str) -> object:
    if text[0] == '"':
        return _TEXT_ESCAPE.sub(r"\1", text[1:-1])
    if text.lower() in _SWITCHES:
        return _SWITCHES[text.lower()]
    return int(text[:-1]) if text[-1] in "iu" else float(text)
