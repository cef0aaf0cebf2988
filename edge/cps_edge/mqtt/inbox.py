"""Messages from their arrival until they are scored and acknowledged."""

from array import array
from collections import Counter, deque
from zlib import crc32

from msgspec import Struct

from cps_edge.input.record import Message

FULL_BYTES, MAX_BYTES = 8_000_000, 12_000_000
DEFAULT_QUEUE = 1_000
"""The messages that mosquitto and EMQX queue for a client, unless they are told otherwise."""
_OBJECT_BYTES = 250
_PACKET_IDS = 65_535


class Delivery(Struct, gc=False):
    message: Message
    packet_id: int
    """0 if it needs no acknowledgement."""
    wanted: bool
    """False if it is only to be acknowledged."""
    size: int
    """About what it takes in memory."""


def fingerprint(message: Message) -> int:
    return crc32(message.payload, crc32(message.topic.encode())) or 1


class Inbox:
    """Reading stops when it is `full`, unless scoring waits for confirmations that lie behind more messages.

    Then a QoS 0 message that finds no room is dropped. A QoS 1 message stays unacknowledged, as does every
    later one, and the broker delivers them again on the next connection.
    """

    def __init__(self, counters: Counter[str], persistent: bool = True) -> None:
        self.closed = self.deferring = self._had_backlog = False
        self.qos_0_arrivals = self.qos_1_arrivals = self.unacknowledged = self.bytes = 0
        self._counters, self._persistent = counters, persistent
        self.waiting: deque[Delivery] = deque()
        self._popped: list[int] = []
        self._owed: deque[tuple[int, list[int]]] = deque()
        self.forget()

    def __len__(self) -> int:
        return len(self.waiting)

    @property
    def full(self) -> bool:
        return self.bytes >= FULL_BYTES

    def put(self, message: Message, packet_id: int, duplicate: bool, wanted: bool = True) -> None:
        if self.closed:
            return
        if packet_id:
            self.qos_1_arrivals += 1
            if self.deferring or self.bytes >= MAX_BYTES:
                self.deferring = True
                return
            if self._is_redelivery(fingerprint(message), packet_id, duplicate):
                self._counters["redelivered"] += wanted
                wanted, message = False, Message("", b"", 0.0)
            self.unacknowledged += 1
        elif not wanted:
            return
        else:
            self.qos_0_arrivals += not message.retained
            if self.bytes >= MAX_BYTES:
                self._counters["dropped_by_gateway"] += 1
                return
        size = len(message.topic) + len(message.payload) + _OBJECT_BYTES
        self.waiting.append(Delivery(message, packet_id, wanted, size))
        self.bytes += size

    def pop(self) -> Delivery:
        delivery = self.waiting.popleft()
        self.bytes -= delivery.size
        if delivery.packet_id:
            self._popped.append(delivery.packet_id)
        return delivery

    def pop_all(self) -> list[Message]:
        deliveries = [self.pop() for _ in range(len(self.waiting))]
        return [each.message for each in deliveries if each.wanted]

    def acknowledge_after(self, output_number: int) -> None:
        """Hold what was popped until the broker has confirmed the outputs up to this one."""
        if self._popped:
            self._owed.append((output_number, self._popped))
            self._popped = []

    def to_acknowledge(self, settled: int) -> list[int]:
        packet_ids = []
        while self._owed and self._owed[0][0] <= settled:
            packet_ids += self._owed.popleft()[1]
        # mosquitto keeps what overflows its write queue for the next connection, without a sign. So once a
        # backlog of that size has been scored, we make one.
        self._had_backlog |= self._persistent and self.unacknowledged > DEFAULT_QUEUE * 1.1
        self.unacknowledged -= len(packet_ids)
        self.deferring |= self._had_backlog and not self.waiting
        return packet_ids

    def disconnected(self) -> None:
        """What waits is still scored, as the broker may have lost it. Only a redelivery is acknowledged."""
        packet_ids = [each for _, owed in self._owed for each in owed]
        for delivery in self.waiting:
            packet_ids.append(delivery.packet_id)
            delivery.packet_id = 0
        if len(self._due_again) > _PACKET_IDS:
            self._due_again.clear()
        self._due_again.update(self._seen[each] for each in packet_ids if each)
        self._owed.clear()
        self.deferring = self._had_backlog = False
        self.unacknowledged = 0

    def forget(self) -> None:
        """In a new session, packet ids start again."""
        self._seen = array("I", [0]) * (_PACKET_IDS + 1)
        """The fingerprint of the latest message with each packet id."""
        self._due_again: Counter[int] = Counter()
        self._latest_id = 0

    def _is_redelivery(self, mark: int, packet_id: int, duplicate: bool) -> bool:
        """Two signs of three are enough: RabbitMQ gives a new packet id, and aedes sets no flag."""
        # A steady value meets its own fingerprint when the ids have gone round.
        same_id = self._seen[packet_id] == mark and packet_id != self._latest_id % _PACKET_IDS + 1
        self._seen[packet_id] = mark
        if duplicate + same_id + (mark in self._due_again) < 2:
            self._latest_id = packet_id
            return False
        if (left := self._due_again.pop(mark, 0) - 1) > 0:
            self._due_again[mark] = left
        return True
