"""Fetching a model, whose parts the broker retains."""

import hashlib
import time

from cps_edge.errors import BadInput
from cps_edge.input.record import Message
from cps_edge.mqtt.connection import Subscription
from cps_edge.mqtt.session import Session
from cps_edge.mqtt.topics import Outputs
from cps_edge.orders.format import MAX_MODEL_BYTES, Install, Order, part_header

PATIENCE_SECONDS = 60


class Download:
    """It subscribes to one part at a time.

    So the model never crowds the plant's messages out of the broker's queue, and does not come again with
    each connection. Some brokers would also send nothing retained to a wildcard.
    """

    def __init__(self, order: Order, install: Install, session: Session, topics: Outputs) -> None:
        self._install, self._header = install, part_header(order)
        self._session, self._topics = session, topics
        self._content, self._parts = bytearray(), 0
        self._asked: Subscription | None = None
        self._part: bytes | None = None
        self._waiting_since = time.monotonic()

    def advance(self) -> bytes | None:
        """The model, once it is whole. Raises `BadInput` if it never will be."""
        if self._install.size > MAX_MODEL_BYTES:
            raise BadInput(f"its model is over the limit of {MAX_MODEL_BYTES // 10**6} MB")
        now = time.monotonic()
        if self._part:
            self._content += self._part
            self._part, self._parts = None, self._parts + 1
            self.close()
        if len(self._content) >= self._install.size:
            if hashlib.sha256(self._content).hexdigest() != self._install.sha256:
                raise BadInput("its model was altered on the way")
            return bytes(self._content)
        if not self._asked:
            self._asked = Subscription(self._topics.part(self._parts), qos=0, required=False)
            self._session.subscribe({self._asked: self._receive})
            self._waiting_since = now
        elif not self._session.online or self._session.inbox.full:
            self._waiting_since = now
        elif now - self._waiting_since > PATIENCE_SECONDS:
            raise BadInput(f"the broker does not deliver {self._asked.filter}, a part of its model")
        return None

    def close(self) -> None:
        if self._asked:
            self._session.unsubscribe(self._asked)
            self._asked = None

    def _receive(self, message: Message) -> None:
        if message.payload.startswith(self._header):
            self._part = message.payload.removeprefix(self._header)
