"""The probe: a message that the gateway sends itself, to prove that it is heard and can hear."""

import os
from collections import Counter

from cps_edge.input.record import Message
from cps_edge.mqtt.connection import Connection
from cps_edge.mqtt.inbox import Inbox
from cps_edge.mqtt.outbox import Outbox, Output

_LOSSES = ("probes_lost", "dropped_by_broker")
"""The counters of missing probes, by QoS."""


class Probes:
    """They are numbered, and share the broker's queue with the plant's messages of the same QoS.

    So if one is missing, the broker has been dropping those. That holds on any broker.
    """

    def __init__(self, topic: str, counters: Counter[str], inbox: Inbox, outbox: Outbox) -> None:
        self.topic = topic
        self.expected = True
        """False if the broker seems to forbid them. A gateway that can still score must not give up."""
        self._counters, self._inbox, self._outbox = counters, inbox, outbox
        self._head = b'{"from":"%s","number":' % os.urandom(8).hex().encode()
        self._came_back, self._in_outbox, self._arrivals = False, 0, 0
        self._sent = [0, 0]
        self.connected()

    def connected(self) -> None:
        self._returned, self._heard_at = self._sent.copy(), 0

    def send(self, connection: Connection) -> None:
        outbox = self._outbox
        if self._inbox.qos_0_arrivals and not (outbox.on_trial or self.topic in outbox.bans):
            connection.publish(self._next(0))
        if self._in_outbox <= outbox.settled:
            outbox.put(self._next(int(connection.confirms)))
            self._in_outbox = outbox.numbered

    def overdue(self, connection: Connection) -> bool:
        """Whether the broker has long delivered nothing at QoS 1, though it has confirmed probes."""
        arrivals = self._inbox.qos_1_arrivals if connection.confirms else self._returned[0]
        # A probe may be behind a backlog, which only moves on as we acknowledge it.
        if self._in_outbox > self._outbox.settled or self._inbox.unacknowledged or arrivals != self._arrivals:
            self._heard_at, self._arrivals = connection.ticks, arrivals
        elif self.expected and connection.ticks >= self._heard_at + connection.patience:
            self.expected = self._came_back
            return True
        return False

    def receive(self, message: Message) -> None:
        digits, qos = message.payload.removeprefix(self._head)[:-1], message.qos
        if not (message.payload.startswith(self._head) and digits.isdigit() and len(digits) < 20):
            return
        self._came_back = self.expected = True
        if self._returned[qos] < int(digits) <= self._sent[qos]:
            self._counters[_LOSSES[qos]] += int(digits) - self._returned[qos] - 1
            self._returned[qos] = int(digits)

    def _next(self, qos: int) -> Output:
        self._sent[qos] += 1
        return Output(self.topic, b"%s%d}" % (self._head, self._sent[qos]), qos)
