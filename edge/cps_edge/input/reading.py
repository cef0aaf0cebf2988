"""What a decoder finds in a message, before it is joined into a record."""

from hashlib import blake2b
from typing import Any

import msgspec
from msgspec import Struct

from cps_edge.input.record import Record
from cps_edge.input.settings import JoinMode

_encode = msgspec.json.Encoder(order="sorted").encode


class Reading(Struct, gc=False):
    source: str
    values: dict[str, Any]
    time: float | None = None
    """Its own time, if it has one."""
    ref: str | int | float | None = None
    key: str = ""
    sender: str = ""
    """The topic that it came from. Several senders can share a source."""
    series: dict[str, str] | None = None
    """What tells apart the senders that share a topic, such as the tags of line protocol."""
    named: bool = False
    """The payload or a mapping gave the source, so it is never joined with another."""
    whole: bool = False
    """It is a row already, as the lines of a recording are."""
    event: bool = True
    """Otherwise it changes held values and makes no record."""
    error: str | None = None
    damage: str | None = None
    """What could not be read, such as its time. The rest is judged all the same."""
    late: bool = False
    """Newer values are already known, so it is judged alone and replaces none of them."""
    join: JoinMode | None = None
    """How its format says that it is to be joined."""
    topic: str = ""
    """The topic whose mapping applies, if that is not the message's."""
    labels: tuple[dict[str, Any], ...] = ()
    """Where a template may look for the source, besides the values."""
    # These are its message's.
    arrived: float = 0.0
    monotonic: float = 0.0
    qos: int = 0
    retained: bool = False
    payload_bytes: int = 0

    def alone(self) -> Record:
        timed = self.time is not None
        time = self.arrived if self.time is None else self.time
        return Record(
            self.key, self.source, time, self.values, self.ref, timed, self.monotonic, self.qos, self.error
        )

    def content(self) -> bytes:
        return _encode((self.values, self.time, self.ref))


def record_key(source: str, content: bytes) -> str:
    return blake2b(source.encode(errors="replace") + b"\0" + content, digest_size=8).hexdigest()
