"""Listening and publishing for the commands other than `run`: record, check, replay and bench."""

import logging
import math
import os
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from typing import Self

from cps_edge.input.record import Message
from cps_edge.input.settings import Limits
from cps_edge.mqtt.connection import Login, Subscription
from cps_edge.mqtt.failures import ConnectionFailed, publish_refused
from cps_edge.mqtt.outbox import Output
from cps_edge.mqtt.session import Session
from cps_edge.mqtt.settings import BrokerSettings
from cps_edge.mqtt.topics import Inputs, without_overlap

log = logging.getLogger(__name__)

_PAUSE = 0.25
_MAX_PAYLOAD = Limits().payload_bytes
_LOSSES = {
    "sessions_lost": "The broker lost the session, and whatever was sent meanwhile.",
    "dropped_by_broker": "The broker's queue was full. Raise its max_queued_messages.",
}


class Client:
    """One connection. A failure raises `ConnectionFailed`; leaving the block waits for what was published."""

    def __init__(
        self, settings: BrokerSettings, max_payload: int = _MAX_PAYLOAD, client_id: str = ""
    ) -> None:
        self._address = settings.address
        self._messages: list[Message] = []
        login = Login(client_id or _random_id(), max_payload)
        self._session = session = Session(settings, login, Inputs(()), on_refusal=self._refuse)
        self._exchange_until(lambda: session.online)
        assert session.connection
        self._connection = session.connection
        self.retains, self.largest_packet = session.connection.retains, session.outbox.largest

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with closing(self._session):
            if failure is None:
                self.flush()

    def subscribe(self, filters: Sequence[str]) -> None:
        self._session.subscribe(
            {Subscription(each): self._messages.append for each in without_overlap(filters)}
        )
        self._exchange_until(lambda: not self._connection.subscribing)

    def publish(self, topic: str, payload: bytes, qos: int = 1, retain: bool = False) -> None:
        """Send at once, or as soon as the broker keeps up."""
        self._session.outbox.put(Output(topic, payload, qos, retain))
        self._exchange_until(lambda: self._session.has_room)

    def flush(self) -> None:
        """Wait until the broker has confirmed everything."""
        self._exchange_until(lambda: not (self._session.outbox or self._connection.congested))

    def receive(self, timeout: float) -> list[Message]:
        """What has arrived, as soon as there is anything; nothing after `timeout` seconds."""
        self._exchange_until(lambda: bool(self._messages), timeout)
        messages = self._messages.copy()
        self._messages.clear()
        return messages

    def sleep(self, seconds: float) -> None:
        """Wait, while keeping the connection alive and the outbox moving."""
        if seconds > 0:
            self._exchange_until(lambda: False, seconds)

    def _exchange_until(self, done: Callable[[], bool], timeout: float = math.inf) -> None:
        deadline, pause, inbox = time.monotonic() + timeout, 0.0, self._session.inbox
        while True:
            self._session.exchange(pause)
            inbox.pop_all()
            inbox.acknowledge_after(0)
            if done() or (pause := min(deadline - time.monotonic(), _PAUSE)) <= 0:
                return

    def _refuse(self, output: Output, reason: str) -> None:
        raise publish_refused(self._address, output.topic, reason)


def listen(
    settings: BrokerSettings, filters: Sequence[str], max_payload: int = _MAX_PAYLOAD, *, session: str = ""
) -> Generator[list[Message], None, None]:
    """The plant's messages in batches. The first comes once subscribed, then at least four a second.

    A failure to connect raises `ConnectionFailed`, and a refused filter `FilterRefused`. A connection that
    breaks later is made again. A batch is acknowledged when the next is asked for.

    With a client id as `session`, the broker keeps QoS 1 messages meanwhile, until the generator is closed.
    """

    def on_deaf(start: float, end: float, _failure: object) -> None:
        if not session or ours.inbox.qos_0_arrivals:
            what = "what was published at QoS 0" if session else "what was published"
            log.warning("Connected again; %s in the last %.0f s is missing.", what, end - start)

    login = Login(session or _random_id(), max_payload, keep_session=bool(session))
    ours = Session(settings, login, Inputs(filters), on_deaf=on_deaf)
    try:
        while not ours.online:
            ours.exchange(_PAUSE)
        ours.fatal = ()
        while True:
            yield ours.inbox.pop_all()
            ours.inbox.acknowledge_after(0)
            ours.exchange(_PAUSE)
            for counter, warning in _LOSSES.items():
                if ours.counters.pop(counter, 0) and session:
                    log.warning(warning)
    finally:
        ours.close()
        if session and ours.counters["connections"]:
            # A clean login under its client id ends a session.
            with suppress(ConnectionFailed), Client(settings, client_id=session):
                pass


def _random_id() -> str:
    return f"cps-{os.urandom(8).hex()}"
