"""Outputs on their way to the broker. None of them can hold up the others for long."""

import logging
import time
from bisect import insort
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from cps_edge.mqtt.topics import portable

log = logging.getLogger(__name__)

MAX_OUTPUTS = 2_000
MAX_BYTES = 4_000_000
_MAX_TOPICS = 10_000
_PACKET_OVERHEAD = 10
_NEVER_TOO_LARGE = 1024
_SUSPECT, _GUILTY = 2, 6
"""In failed connections. A suspect goes alone, and a bad network seldom cuts one packet four times."""
_FIRST_BAN, _LONGEST_BAN = 10.0, 3600.0
_RETRY_SECONDS = 60
"""Trying a banned topic again costs a connection, so with many of them the tries are this far apart."""
_THROTTLE_PAUSE, _LONGEST_THROTTLE = 0.25, 60.0


class Output(Struct, gc=False):
    topic: str
    payload: bytes
    qos: int = 1
    retain: bool = False
    number: int = 0
    sent_at: int = 0
    """In the connection's ticks."""
    failures: int = 0
    throttled_since: float = 0.0

    @property
    def size(self) -> int:
        return len(self.topic.encode()) + len(self.payload) + _PACKET_OVERHEAD


class _Ban(NamedTuple):
    from_size: int
    seconds: float
    until: float


class Outbox:
    """It outlives connections: what the broker has not confirmed is sent again on the next one.

    Many brokers refuse an output by hanging up. So what was in flight when connections failed is sent again
    singly, and the output that keeps ending them is given up. Its topic is then banned for a growing time.
    """

    def __init__(self, on_refusal: Callable[[Output, str], None]) -> None:
        self.numbered = 0
        """The number of the latest QoS 1 output."""
        self.bans: dict[str, _Ban] = {}
        self.on_trial = False
        """A suspect is in flight, and nothing else may be published."""
        self.skipped = False
        """The latest confirmation was not for the oldest output in flight."""
        self._on_refusal = on_refusal
        self._waiting: deque[Output] = deque()
        self._at_qos_0: list[Output] = []
        """These need no place in the window, so they do not wait for confirmations behind unread input."""
        self._in_flight: dict[int, Output] = {}
        self._bytes = self._window = 0
        self.largest: int | None = None
        self._sent_unconfirmed = self._shortens_topics = False
        self._paused_until = 0.0
        self._accepted: set[str] | None = None
        """If a QoS 0 output may have ended a connection: the topics confirmed since. Others go at QoS 1."""

    def __len__(self) -> int:
        return len(self._waiting) + len(self._at_qos_0) + len(self._in_flight)

    @property
    def full(self) -> bool:
        """Whoever fills the outbox then waits until the broker has taken some."""
        return len(self) >= MAX_OUTPUTS or self._bytes >= MAX_BYTES

    @property
    def oldest_in_flight(self) -> Output | None:
        return next(iter(self._in_flight.values()), None)

    @property
    def settled(self) -> int:
        """Every output up to this number has been confirmed or given up."""
        oldest = self._waiting[0].number if self._waiting else self.numbered + 1
        return min([oldest, *(each.number for each in self._in_flight.values())]) - 1

    def put(self, output: Output) -> None:
        self._bytes += len(output.payload)
        if self._shortens_topics:
            output.topic = portable(output.topic)
        doubted = output.topic in self.bans or not (self._accepted is None or output.topic in self._accepted)
        if output.qos or doubted:
            output.qos = 1
            output.number = self.numbered = self.numbered + 1
            self._waiting.append(output)
        else:
            self._at_qos_0.append(output)

    def refusal(self, output: Output) -> str | None:
        """Why the broker would not take it."""
        if self.largest and output.size > self.largest:
            return f"over the broker's limit of {self.largest} bytes a packet"
        if (ban := self._ban(output)) and time.monotonic() < ban.until:
            return "it fails each time; check the broker's ACL, its quotas and its limits on topics and size"
        return None

    def release(self, publish: Callable[[Output], int]) -> None:
        waiting = self._waiting
        if self._at_qos_0 and not (self.on_trial or (waiting and waiting[0].failures >= _SUSPECT)):
            outputs, self._at_qos_0 = self._at_qos_0, []
            for output in outputs:
                self._send(output, publish)
        if not waiting or time.monotonic() < self._paused_until:
            return
        while waiting and len(self._in_flight) < self._window and not self.on_trial:
            output = waiting[0]
            if self.bans and self._ban(output):  # If the ban has run out, the topic gets one chance.
                output.failures = _GUILTY - 1
            if output.failures >= _SUSPECT and self._in_flight and not self.refusal(output):
                return
            self._send(waiting.popleft(), publish)

    def answered(self, packet_id: int, refusal: str | None) -> None:
        self.skipped = packet_id != next(iter(self._in_flight), packet_id)
        if not (output := self._in_flight.pop(packet_id, None)):
            return
        self.on_trial = False
        if refusal == "Quota exceeded":  # EMQX and AWS IoT throttle with it.
            self._paused_until = time.monotonic() + _THROTTLE_PAUSE
            output.throttled_since = output.throttled_since or time.monotonic()
            self._put_back(output)
            return
        if refusal == "Topic Name invalid" and self._shorten(output):
            self._put_back(output)
            return
        if self.bans and self._ban(output):
            del self.bans[output.topic]
        if self._accepted is not None:
            self._accepted.add(output.topic)
            self._accepted = self._accepted if len(self._accepted) < _MAX_TOPICS else None
        if refusal:
            self._on_refusal(output, refusal)
        elif self._waiting and self._waiting[0].number < output.number:
            # If the broker has long been taking later outputs, its quota is on this one's topic.
            head = self._waiting[0]
            long_throttled = 0 < head.throttled_since < time.monotonic() - _LONGEST_THROTTLE
            if long_throttled and not self.refusal(head):
                self._impose_ban(head)

    def connected(self, window: int, largest: int | None) -> None:
        self._window, self.largest = window, largest

    def disconnected(self, by_output: bool) -> None:
        """`by_output` says whether something that we published may have been the cause."""
        for output in self._in_flight.values():
            self._put_back(output)
            output.failures += by_output
            if by_output and output.failures >= _GUILTY and not self._shorten(output):
                self._impose_ban(output)
        self._in_flight.clear()
        if by_output and self._sent_unconfirmed and not self.on_trial:
            self._accepted = set()
        self.on_trial = self.skipped = self._sent_unconfirmed = False

    def _send(self, output: Output, publish: Callable[[Output], int]) -> None:
        self._bytes -= len(output.payload)
        if self._shortens_topics:
            output.topic = portable(output.topic)
        if (self.largest or self.bans) and (refusal := self.refusal(output)):
            self._on_refusal(output, refusal)
        elif packet_id := publish(output):
            self._in_flight[packet_id] = output
            self.on_trial = output.failures >= _SUSPECT
        else:
            self._sent_unconfirmed = True

    def _put_back(self, output: Output) -> None:
        insort(self._waiting, output, key=lambda each: each.number)
        self._bytes += len(output.payload)

    def _shorten(self, output: Output) -> bool:
        """If the length of its topic may be what the broker dislikes, shorten all such topics from now on."""
        if portable(output.topic) == output.topic:
            return False
        if not self._shortens_topics:
            log.warning("The broker does not take %s, so long topics now end in a digest.", output.topic)
        self._shortens_topics, output.failures = True, 0
        return True

    def _ban(self, output: Output) -> _Ban | None:
        ban = self.bans.get(output.topic)
        return ban if ban and output.size >= ban.from_size else None

    def _impose_ban(self, output: Output) -> None:
        earlier = self.bans.pop(output.topic, None)
        seconds = min(4 * earlier.seconds, _LONGEST_BAN) if earlier else _FIRST_BAN
        # Under MQTT 3.1.1 the cause may be its size, so much smaller ones are still tried.
        from_size = output.size // 2 if output.size > _NEVER_TOO_LARGE else 0
        self.bans[output.topic] = _Ban(
            from_size, seconds, time.monotonic() + max(seconds, _RETRY_SECONDS * len(self.bans))
        )
        if len(self.bans) > _MAX_TOPICS:
            del self.bans[next(iter(self.bans))]
