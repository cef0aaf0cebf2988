"""Outputs on their way to the broker, and the inputs whose acknowledgement waits for them."""

from collections import deque
from collections.abc import Callable

from msgspec import Struct

MAX_OUTPUTS = 2_000
MAX_BYTES = 4_000_000
_PACKET_OVERHEAD = 10
_NEVER_TOO_LARGE = 1024
_MOST_ATTEMPTS = 6


class Output(Struct, gc=False):
    topic: str
    payload: bytes
    qos: int = 1
    retain: bool = False
    number: int = 0
    attempts: int = 0


def _packet_size(output: Output) -> int:
    return len(output.topic.encode()) + len(output.payload) + _PACKET_OVERHEAD


class Outbox:
    """It outlives connections: what the broker has not confirmed is sent again on the next one."""

    def __init__(self, on_refusal: Callable[[Output, str], None]) -> None:
        self._on_refusal = on_refusal
        self._unconfirmable: list[Output] = []
        self._waiting: deque[Output] = deque()
        self._in_flight: dict[int, Output] = {}
        self._owed: deque[tuple[int, list[int]]] = deque()
        self._numbered = 0
        self._bytes = 0
        self._window = 0
        self._largest: int | None = None

    def __len__(self) -> int:
        return len(self._unconfirmable) + len(self._waiting) + len(self._in_flight)

    @property
    def full(self) -> bool:
        """Whoever fills the outbox then waits until the broker has taken some."""
        return len(self) >= MAX_OUTPUTS or self._bytes >= MAX_BYTES

    def put(self, output: Output) -> None:
        if output.qos:
            output.number = self._numbered = self._numbered + 1
            self._waiting.append(output)
            self._bytes += len(output.payload)
        else:
            self._unconfirmable.append(output)

    def acknowledge_later(self, packet_ids: list[int]) -> None:
        """Acknowledge these inputs once the broker has confirmed every output that was put so far."""
        if packet_ids:
            self._owed.append((self._numbered, packet_ids))

    def fits(self, output: Output) -> bool:
        """Over the broker's Maximum Packet Size, it would hang up at each attempt."""
        return self._largest is None or _packet_size(output) <= self._largest

    def release(self, publish: Callable[[Output], int], acknowledge: Callable[[int], None]) -> None:
        due, self._unconfirmable = self._unconfirmable, []
        for output in due:
            if self._sendable(output):
                publish(output)
        while self._waiting and len(self._in_flight) < self._window:
            output = self._waiting.popleft()
            self._bytes -= len(output.payload)
            if self._sendable(output):
                self._in_flight[publish(output)] = output
        oldest = next(iter(self._in_flight.values() or self._waiting), None)
        while self._owed and (oldest is None or self._owed[0][0] < oldest.number):
            for packet_id in self._owed.popleft()[1]:
                acknowledge(packet_id)

    def answered(self, packet_id: int, refusal: str | None) -> None:
        output = self._in_flight.pop(packet_id, None)
        if output and refusal:
            self._on_refusal(output, refusal)

    def connected(self, window: int, largest: int | None) -> None:
        self._window, self._largest = window, largest

    def disconnected(self) -> None:
        # The broker redelivers what it still holds. If it lost the session, these ids mean other messages.
        self._owed.clear()
        unconfirmed = list(self._in_flight.values())
        self._in_flight.clear()
        self._waiting.extendleft(reversed(unconfirmed))
        self._bytes += sum(len(each.payload) for each in unconfirmed)
        # An MQTT 3.1.1 broker has no way to refuse a packet for its size but to hang up.
        largest = max(unconfirmed, key=_packet_size, default=None)
        if largest and _packet_size(largest) > _NEVER_TOO_LARGE:
            largest.attempts += 1

    def _sendable(self, output: Output) -> bool:
        if not self.fits(output):
            self._on_refusal(output, f"over the broker's limit of {self._largest} bytes a packet")
        elif output.attempts >= _MOST_ATTEMPTS:
            self._on_refusal(output, f"the broker hung up on it {_MOST_ATTEMPTS} times")
        else:
            return True
        return False
