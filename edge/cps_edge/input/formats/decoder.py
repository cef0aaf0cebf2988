"""What every payload format provides."""

import re
from abc import ABC, abstractmethod

from cps_edge.input.reading import Reading
from cps_edge.input.record import Message
from cps_edge.input.settings import InputSettings, Mapping

PADDING = b" \t\r\n\0"
"""Firmware in C often sends a string's closing NUL, or its whole buffer."""
PRESENCE_LEVELS = re.compile(r"(?i)lwt|will|status|availability|available|\$state|\$?online|connected")
"""The last levels of topics on which a device says that it is there."""
PRESENCE = re.compile(rb'(?i)"?(online|offline|connected|disconnected|lost)"?')


class Decoder(ABC):
    fields: frozenset[str] = frozenset()
    """The model's, if there is one."""

    def __init__(self, settings: InputSettings) -> None:
        self.settings, self.limits = settings, settings.limits

    @abstractmethod
    def decode(self, message: Message, mapping: Mapping) -> list[Reading]:
        """Raises BadInput if the whole message is unusable. One bad reading among several has an `error`."""

    def check_count(self, records: int) -> None:
        if records > self.limits.records:
            raise self.limits.exceeded("records")


def reject_if_empty(readings: list[Reading]) -> list[Reading]:
    """Where nothing could be read, the damage is an error."""
    for reading in readings:
        if reading.damage and not reading.values:
            reading.error, reading.damage = reading.damage, None
    return readings


def holds_no_telemetry(topic: str, payload: bytes) -> bool:
    """For formats in which a bare word is never a reading."""
    word = payload.strip(PADDING)
    if not word or PRESENCE.fullmatch(word):
        return True
    return bool(PRESENCE_LEVELS.fullmatch(topic.rpartition("/")[2]) and re.fullmatch(rb'[\w "-]{1,32}', word))
