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
    """A mapping gave the source, or a row from the user's own file did."""
    whole: bool = False
    """It comes from a recording, and so needs no joining."""
    event: bool = True
    """False for a retained message, which changes held values and makes no record."""
    error: str | None = None
    damage: str | None = None
    """What could not be read, such as its time. The rest is judged all the same."""
    late: bool = False
    """Newer values are already known, so it is judged alone and replaces none of them."""
    command: bool = False
    """Its format marks it as a command, as Sparkplug's NCMD does."""
    join: JoinMode | None = None
    """How its format says that it is to be joined."""
    topic: str = ""
    """The topic whose mapping applies, if that is not the message's."""
    labels: tuple[dict[str, Any], ...] = ()
    """Where a template may look for the source, besides the values."""
    mode: JoinMode | None = None
    """How its mapping says that it is to be joined."""
    notice: tuple[str, str] | None = None
    """The label and detail of a health alert that it calls for."""
    others: tuple[str, ...] = ()
    """Some names of the values that the model does not use."""
    # These are copied from its message.
    arrived: float = 0.0
    monotonic: float = 0.0
    qos: int = 0
    retained: bool = False
    trusted: bool = False

    def alone(self, source: str | None = None) -> Record:
        timed = self.time is not None
        time = self.arrived if self.time is None else self.time
        now = time if self.trusted else self.monotonic
        record = Record(
            self.key, source or self.source, time, self.values, now, self.arrived, self.ref, timed
        )
        record.qos, record.error, record.aside, record.others = self.qos, self.error, self.late, self.others
        record.trusted = self.trusted
        return record

    def aside(self, source: str) -> Record:
        """A record of these values only, which is judged by itself."""
        record = self.alone(source)
        record.aside = record.partial = True
        return record

    def content(self) -> bytes:
        return _encode((self.values, self.time, self.ref))


def record_key(source: str, content: bytes) -> str:
    return blake2b(source.encode(errors="replace") + b"\0" + content, digest_size=8).hexdigest()
