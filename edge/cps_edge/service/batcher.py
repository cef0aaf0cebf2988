"""Cutting the inbox into batches for the monitor."""

import math
import time

from cps_edge.input.record import Message
from cps_edge.mqtt.inbox import fingerprint
from cps_edge.mqtt.outbox import MAX_OUTPUTS
from cps_edge.mqtt.session import Session
from cps_edge.service.monitor import Monitor
from cps_edge.service.state import CRASHES_ALLOWED, StateFolder

BATCH = 512
"""Its messages are acknowledged together, and until then take up room in the broker's queue."""
_BATCH_BYTES = 250_000
"""One message can hold thousands of records, and a batch's outputs are all held at once."""
_MOST_SUSPECTS = MAX_OUTPUTS + 2 * BATCH
"""More than a run can have scored and not yet acknowledged."""
_REDELIVERY_SECONDS = 10
_GATHER_SECONDS, _GATHER_AFTER = 0.004, range(2, 16)
"""A batch of one shows an idle gateway, and a large one is cheap already. Between them, waiting saves CPU."""


class Batcher:
    def __init__(self, session: Session, monitor: Monitor, state: StateFolder) -> None:
        self._session, self._monitor, self._state = session, monitor, state
        self._suspects = _MOST_SUSPECTS * state.last_run.running
        self._suspects_until = 0.0
        self.gather_until = 0.0
        """Under load, the next batch begins no sooner than this."""

    def advance(self) -> float:
        """Score one batch, if there is one and the broker keeps up. Returns when held rows next fall due."""
        session, monitor = self._session, self._monitor
        if not (session.inbox.waiting or monitor.deadline) or not session.has_room:
            return math.inf
        if session.inbox.waiting:
            self._score_batch()
        else:
            monitor.flush(time.monotonic())
        return monitor.deadline or math.inf

    def _score_batch(self) -> None:
        inbox = self._session.inbox
        batch: list[Message] = []
        size, began = 0, time.monotonic()
        for _ in range(min(len(inbox.waiting), BATCH)):
            delivery = inbox.pop()
            if not delivery.wanted:
                continue
            if self._suspects and self._is_suspect(delivery.message):
                self._monitor.handle(batch)
                batch = []
                self._score_suspect(delivery.message)
                continue
            batch.append(delivery.message)
            if (size := size + len(delivery.message.payload)) >= _BATCH_BYTES:
                break
        self._monitor.handle(batch)
        inbox.acknowledge_after(self._session.outbox.numbered)
        if len(batch) in _GATHER_AFTER and not inbox.waiting:
            self.gather_until = began + _GATHER_SECONDS

    def _is_suspect(self, message: Message) -> bool:
        """A message that killed the last run comes again at once. Not every broker flags it as a repeat."""
        self._suspects_until = self._suspects_until or message.monotonic + _REDELIVERY_SECONDS
        self._suspects = self._suspects - message.qos if message.monotonic < self._suspects_until else 0
        return bool(message.qos and self._suspects)

    def _score_suspect(self, message: Message) -> None:
        mark = fingerprint(message)
        if self._state.is_fatal(mark):
            error = f"cps-edge died {CRASHES_ALLOWED} times while it read this message, so it is skipped"
            self._monitor.skip(message, error)
            return
        with self._state.suspecting(mark):
            self._monitor.handle([message])
