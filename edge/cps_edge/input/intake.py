"""From a message to readings: decode it, and find each reading's source, time and field names."""

from collections.abc import Sequence
from typing import NamedTuple

from cps_edge.errors import BadInput, excerpt
from cps_edge.input.conversion import convert, read_time
from cps_edge.input.formats import SiteDecoder
from cps_edge.input.formats.decoder import PADDING
from cps_edge.input.formats.json import PLAIN
from cps_edge.input.paths import as_name, fill, topic_pattern
from cps_edge.input.plan import stem
from cps_edge.input.reading import Reading, record_key
from cps_edge.input.record import Message
from cps_edge.input.recording import REF_KEY, SOURCE_KEY, TIME_KEY, VERSION_KEY
from cps_edge.input.settings import MAX_TEXT, InputSettings, Mapping


class Keys(NamedTuple):
    """The keys of a payload that are no values. A model adds the columns that its history had for these."""

    time: Sequence[str] = (TIME_KEY, "ts")
    source: Sequence[str] = (SOURCE_KEY,)
    ref_is_value: bool = False


class Intake:
    def __init__(self, settings: InputSettings) -> None:
        self.decoder = SiteDecoder(settings)
        self.keys = Keys()
        self.settings = settings
        self._ignored = topic_pattern(settings.ignore)
        self._mappings = [(topic_pattern([mapping.topic]), mapping) for mapping in settings.mapping]

    def read(self, message: Message) -> list[Reading]:
        """What cannot be read is a reading with an `error`."""
        topic, limit = message.topic, self.settings.limits.payload_bytes
        try:
            if len(topic) > MAX_TEXT:
                raise BadInput(f"the topic is longer than {MAX_TEXT} characters")
            if len(message.payload) > limit:
                raise self.settings.limits.exceeded("payload_bytes")
            if self.settings.ignore and self._ignored.fullmatch(topic):
                self.decoder.overhear(message)
                return []
            mapping = self._mapping(topic)
            readings = self.decoder.decode(message, mapping)
        except BadInput as error:
            return [unreadable(message, str(error), limit)]
        for position, reading in enumerate(readings):
            _stamp(reading, message)
            if reading.error:
                reading.key = record_key(topic, f"{position} {reading.error}".encode())
                continue
            own_mapping = self._mapping(reading.topic) if reading.topic else mapping
            self._identify(reading, reading.topic or topic, own_mapping)
            content = message.payload.strip(PADDING) if len(readings) == 1 else reading.content()
            reading.key = record_key(reading.source, content)
        return readings

    def recall(self, message: Message) -> list[Reading]:
        """Take back a retained message that the decoder's `outgoing` gave before a restart."""
        readings = self.decoder.recall(message)
        for reading in readings:
            _stamp(reading, message)
            self._identify(reading, reading.topic, self._mapping(reading.topic))
        return readings

    def _mapping(self, topic: str) -> Mapping:
        for pattern, mapping in self._mappings:
            if pattern.fullmatch(topic):
                return mapping
        return PLAIN

    def _identify(self, reading: Reading, topic: str, mapping: Mapping) -> None:
        """Give a reading its ref, field names, source and time, or else an error."""
        reading.sender, reading.mode = reading.sender or reading.topic or reading.source, mapping.mode
        if reading.series:
            reading.sender += "".join(f",{key}={text}" for key, text in reading.series.items())
        ref = reading.values.get(REF_KEY)
        if type(ref) in (int, float) or (type(ref) is str and len(ref) <= MAX_TEXT):
            reading.ref = ref
        try:
            if mapping is not PLAIN:
                _apply(mapping, reading, topic)
            self._take_keys(reading, mapping)
        except BadInput as error:
            reading.error = str(error)
        if reading.damage and not reading.notice:
            reading.notice = (
                "input-damaged",
                f"Part of a message cannot be read: {reading.damage}. The rest is judged.",
            )
        reading.labels = ()  # They hold the whole message, and a reading may be kept.

    def _take_keys(self, reading: Reading, mapping: Mapping) -> None:
        values, keys = reading.values, self.keys
        for key in keys.source:
            if (name := values.pop(key, None)) is not None and not reading.named:
                _consider_source(reading, key, name)
        for key in keys.time:
            if (time := values.pop(key, None)) is not None and reading.time is None:
                try:
                    reading.time = read_time(time, mapping.time_format)
                except BadInput as error:
                    reading.damage = str(error)
        if not keys.ref_is_value:
            values.pop(REF_KEY, None)
        reading.whole = values.pop(VERSION_KEY, None) is not None and reading.trusted


def _apply(mapping: Mapping, reading: Reading, topic: str) -> None:
    if mapping.source:
        reading.source, reading.named = fill(mapping.source, topic, (reading.values, *reading.labels)), True
    if mapping.fields:
        convert(reading, mapping.fields)
    if mapping.field:
        reading.join = "tags"


def _consider_source(reading: Reading, key: str, name: object) -> None:
    """A payload says who it is from. The broker's ACL vouches only for its topic."""
    if reading.trusted:
        reading.source, reading.named = as_name(name), True
    elif str(name).removesuffix(".0") not in (
        reading.source,
        stem(reading.source),
        *reading.source.split("/"),
    ):
        reading.notice = (
            "wrong-source",
            f"A payload on {reading.source} says it is from {excerpt(name)}, and is judged by its topic. "
            f'If the topic does carry several devices, map it with source = "{{{key}}}".',
        )


def unreadable(message: Message, error: str, limit: int | None = None) -> Reading:
    key = record_key(message.topic, message.payload[:limit].strip())
    return _stamp(Reading(message.topic[:MAX_TEXT], {}, key=key, error=error), message)


def _stamp(reading: Reading, message: Message) -> Reading:
    reading.arrived, reading.monotonic, reading.qos = message.arrived, message.monotonic, message.qos
    reading.trusted = message.trusted
    if message.retained:
        reading.retained, reading.event = True, False
    return reading
