"""A subscription to the plant's topics, over as many connections as it takes."""

import logging
import math
import re
import select
import socket
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from cps_edge.input.paths import topic_pattern
from cps_edge.input.record import Message
from cps_edge.mqtt import failures
from cps_edge.mqtt.connection import PATIENCE, Connection, Login, Subscription
from cps_edge.mqtt.failures import ConnectionFailed, Refused, Stalled
from cps_edge.mqtt.inbox import DEFAULT_QUEUE, Inbox
from cps_edge.mqtt.outbox import Outbox, Output
from cps_edge.mqtt.probes import Probes
from cps_edge.mqtt.settings import BrokerSettings
from cps_edge.mqtt.topics import Inputs, dot_restorer, overlap, without_overlap

log = logging.getLogger(__name__)

Reader = Callable[[Message], None]

_COUNTS = (
    *("connections", "stalls", "ignored", "redelivered", "sessions_lost"),
    *("dropped_by_broker", "dropped_by_gateway", "probes_lost", "outputs_refused"),
)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_STEADY_TICKS = 10
"""A connection that has met its deadlines for this long has proved itself."""
_FUTILE_KEEPALIVES = 4
"""Time for some ten connections to stall."""
_AWAY_SECONDS = 1.0
"""Twice the longest that a caller waits in `exchange`."""
_HEAD_START_SHARE, _LONGEST_HEAD_START = 1 / 3, 1.0
"""Time for the broker to take a probe, by how long we were away. Whatever held us up may hold it up too."""
_READS_IN_A_ROW = 4096
"""So that a flood of messages that are not kept cannot hold up the rest."""
_PROBE_EVERY = 256
"""While this many messages wait, a probe goes out for every so many that arrive."""


class Session:
    def __init__(
        self,
        settings: BrokerSettings,
        login: Login,
        inputs: Inputs,
        *,
        probe_topic: str = "",
        readers: Mapping[Subscription, Reader] = {},
        on_refusal: Callable[[Output, str], None] = lambda *_: None,
        on_deaf: Callable[[float, float, ConnectionFailed | None], None] = lambda *_: None,
        on_new_session: Callable[[], None] = lambda: None,
    ) -> None:
        """`readers` are told at once of messages on their topics, which need not be inputs.

        `on_deaf` gets each span in which nothing could be heard, and the failure behind it if there was one.
        """
        self.counters = Counter(dict.fromkeys(_COUNTS, 0))
        self.inbox = Inbox(self.counters, login.keep_session)
        self.outbox = Outbox(self._refused)
        self.probes = Probes(probe_topic, self.counters, self.inbox, self.outbox) if probe_topic else None
        self.connection: Connection | None = None
        self.online = False
        """Subscribed, or taking in a backlog behind which the broker's answer waits."""
        self._left_open: Connection | None = None
        """One that we gave up, until the next has taken over from it.

        mosquitto keeps far fewer messages for a client that is away, so behind a backlog a moment loses some.
        """
        self.fatal: tuple[type[ConnectionFailed], ...] = (ConnectionFailed,)
        """The failures that are raised. After any other, it tries again."""
        self.held_filters: Sequence[str] | None = None
        """The subscriptions in the session that the broker should have; None if it should have none."""
        self._settings, self._inputs = settings, inputs
        self._on_refusal, self._on_deaf, self._on_new_session = on_refusal, on_deaf, on_new_session
        self._offer = self._first_offer = ("5" if settings.protocol == "auto" else settings.protocol, login)
        self._readers: dict[Subscription, tuple[re.Pattern[str], Reader]] = {}
        if self.probes:
            readers = {**readers, Subscription(probe_topic, echo=True, required=False): self.probes.receive}
        self.subscribe(readers)
        self._stale: list[str] = []
        self._retry_at = self._read_at = self._heard_at = 0.0
        self._pause, self._patience = _FIRST_PAUSE, PATIENCE
        self._begun = self._hung_up_on_subscription = False
        self._arrivals_at_login = self._arrivals_since_probe = 0
        self._outage: tuple[float, ConnectionFailed] | None = None
        """Since when nothing has been heard, and why."""
        self._failing_since = math.inf
        self._reported: set[str] = set()

    @property
    def has_room(self) -> bool:
        """Whether to make more outputs."""
        return self.online and not (self.outbox.full or (self.connection and self.connection.congested))

    @property
    def futile(self) -> bool:
        """The broker lets us in, but no connection has held for so long that the fault may be ours."""
        return time.monotonic() - self._failing_since > _FUTILE_KEEPALIVES * self._settings.keepalive

    def subscribe(self, readers: Mapping[Subscription, Reader]) -> None:
        self._readers |= {each: (topic_pattern([each.filter]), reader) for each, reader in readers.items()}
        self._filters = [*self._inputs.filters, *(each.filter for each in self._readers)]
        self._restore_dots = dot_restorer(self._filters)
        if self.connection:
            self.connection.subscribe(list(readers))

    def unsubscribe(self, subscription: Subscription) -> None:
        del self._readers[subscription]
        self.subscribe({})
        self._stale.append(subscription.filter)

    def listen_to(self, inputs: Inputs) -> None:
        earlier, self._inputs = self._inputs.filters, inputs
        self.subscribe({})
        if self.connection and self._begun:
            self.connection.subscribe([Subscription(each) for each in inputs.filters if each not in earlier])
            self.unsubscribe_stale(earlier)
            self.held_filters = inputs.filters

    def unsubscribe_stale(self, earlier: Sequence[str]) -> None:
        """A session keeps an earlier run's filters, and under MQTT 5 each would bring another copy."""
        self._stale += [each for each in without_overlap(earlier) if each not in self._filters]

    def exchange(self, timeout: float, wakers: Sequence[socket.socket] = (), gather: float = 0.0) -> None:
        """Write what is due, let messages `gather` for so many seconds, and read what has come.

        It waits up to `timeout` if there is nothing to score.
        """
        try:
            if connection := self.connection:
                blocked = timeout > 0 and not self.has_room
                self._send(connection)
                if blocked and self.has_room:  # The caller can go on.
                    timeout = 0
                if gather > 0:
                    time.sleep(gather)
                self._receive(connection, timeout, wakers)
            elif (pause := self._retry_at - time.monotonic()) <= 0:
                self.connection = Connection(self._settings, *self._offer, self.outbox, self._deliver)
                self._read_at = time.monotonic()
            elif wakers:
                select.select(wakers, [], [], min(pause, timeout))
            else:
                time.sleep(min(pause, timeout))
        except ConnectionFailed as failure:
            if not self._offer_less(failure):
                self._fail(failure)

    def close(self) -> None:
        if self.connection:
            self.connection.acknowledge(self.inbox.to_acknowledge(self.outbox.settled))
            self.connection.close()
            self._disconnected(None)
        self._close_left_open()

    def _send(self, connection: Connection) -> None:
        if connection.tick() and self.online:
            if connection.ticks > _STEADY_TICKS + connection.patience:
                self._failing_since, self._pause = math.inf, _FIRST_PAUSE
            if self.probes and self.probes.overdue(connection):
                what = f"did not deliver the gateway's own messages on {self.probes.topic}"
                raise failures.stalled(self._settings.address, what)
            self._probe(connection)
        while self._stale and self._begun:
            connection.unsubscribe(self._stale.pop())
        if self.online:
            self.outbox.release(connection.publish)
        if self.inbox.unacknowledged:
            connection.acknowledge(self.inbox.to_acknowledge(self.outbox.settled))
        connection.write()

    def _probe(self, connection: Connection) -> None:
        self._arrivals_since_probe = 0
        if self.probes and self.online and not connection.subscribing:
            self.probes.send(connection)
            self.outbox.release(connection.publish)
            connection.write()

    def _receive(self, connection: Connection, timeout: float, wakers: Sequence[socket.socket]) -> None:
        inbox = self.inbox
        if inbox.deferring and self.online and not (inbox.unacknowledged or inbox.closed or inbox.full):
            log.info("Reconnecting for the rest of the backlog.")
            self._outage = (self._heard_at, ConnectionFailed("reconnected for the rest of a backlog"))
            self._left_open = connection
            self._disconnected(None)
            return
        busy = inbox.waiting and self.has_room
        readable = connection.wait(0 if busy else timeout, wakers, self._may_read())
        away_since, self._read_at = self._read_at, time.monotonic()
        if (away := self._read_at - away_since) > _AWAY_SECONDS and self.probes and self.online:
            # If the broker's queue for us overflowed meanwhile, it stays full until we read.
            self._probe(connection)
            time.sleep(min(away * _HEAD_START_SHARE, _LONGEST_HEAD_START) if readable else 0)
            self._read_at = time.monotonic()
            self._on_deaf(away_since, self._read_at, None)
        if readable:
            self._heard_at = self._read_at
            self._drain(connection)
        if not self.online and connection.accepted:
            self._come_online(connection)

    def _may_read(self) -> bool:
        """With a full inbox, only if scoring waits for a confirmation, which may lie behind more messages."""
        return not (self.inbox.full and self._begun) or bool(
            self.outbox.full and self.outbox.oldest_in_flight
        )

    def _drain(self, connection: Connection) -> None:
        """Reading comes before scoring: mosquitto drops its answers too while its queue for us is full."""
        for _ in range(_READS_IN_A_ROW):
            if not (connection.read() and self._may_read()):
                return
            if self._arrivals_since_probe >= _PROBE_EVERY <= len(self.inbox.waiting):
                self._probe(connection)

    def _come_online(self, connection: Connection) -> None:
        if not self._begun:
            self._begin(connection)
        if connection.subscribing and not self.inbox.full:
            return
        self.online, self._hung_up_on_subscription = True, False
        # Under MQTT 5 the backlog comes before the answer to the subscription, as may a few new messages.
        backlog = self.inbox.qos_1_arrivals - self._arrivals_at_login
        self.counters["dropped_by_broker"] += DEFAULT_QUEUE <= backlog < DEFAULT_QUEUE + 20
        if self._outage:
            self._on_deaf(self._outage[0], time.monotonic(), self._outage[1])
            self._outage = None

    def _begin(self, connection: Connection) -> None:
        self._close_left_open()
        self._begun, self._arrivals_at_login = True, self.inbox.qos_1_arrivals
        connection.patience = self._patience
        self.counters["connections"] += 1
        if self.probes:
            self.probes.connected()
        if not connection.session_present:
            self.inbox.forget()
            self._on_new_session()
            self.counters["sessions_lost"] += self.held_filters is not None
        elif self.held_filters:
            self.unsubscribe_stale(self.held_filters)
        self.held_filters = filters = self._inputs.filters
        # MQTT 3.1.1 sends our own topics through a filter that covers them, and a second would double them.
        own = [
            each
            for each in self._readers
            if connection.protocol == "5" or not any(overlap(each.filter, other) for other in filters)
        ]
        if self._hung_up_on_subscription:  # AWS IoT does so over a topic under `$` that it does not know.
            own = [each for each in own if each.required or each.filter[0] != "$"]
        connection.subscribe([*own, *map(Subscription, filters)])

    def _close_left_open(self) -> None:
        if self._left_open:
            self._left_open.abandon()
            self._left_open = None

    def _deliver(self, message: Message, packet_id: int, duplicate: bool) -> None:
        self._arrivals_since_probe += 1
        if not (wanted := self._inputs.match(message.topic) is not None):
            message.topic = self._restore_dots(message.topic)
            wanted = self._inputs.match(message.topic) is not None
            for pattern, reader in self._readers.values():
                if pattern.fullmatch(message.topic):
                    reader(message)
                    break
            else:
                self.counters["ignored"] += not wanted
        self.inbox.put(message, packet_id, duplicate, wanted)

    def _refused(self, output: Output, reason: str) -> None:
        if self.probes and output.topic == self.probes.topic:
            self.probes.expected = False
            self.probes.connected()
        else:
            self.counters["outputs_refused"] += 1
            self._on_refusal(output, reason)

    def _offer_less(self, failure: ConnectionFailed) -> bool:
        """Log in again at once, if the broker may take an older protocol or a plainer last will."""
        protocol, login = self._offer
        if isinstance(failure, failures.NotUnderstood) and self._settings.protocol == "auto":
            if isinstance(failure, failures.Unclear) and protocol == "5":
                self._warn(f"{failure}. Trying MQTT 3.1.1.")
            protocol = "3.1.1"
        elif isinstance(failure, failures.WillRefused) and login.will:
            login = login._replace(will=replace(login.will, **failure.change))
        if (protocol, login) == self._offer or not self.connection:
            return False
        self.connection.abandon()
        self.connection, self._offer = None, (protocol, login)
        return True

    def _disconnected(self, failure: ConnectionFailed | None) -> None:
        if failure and self.online:
            # A stalled connection may have been half deaf since the wait began.
            waited = self._settings.keepalive / 2 * isinstance(failure, Stalled)
            self._outage = (min(self._heard_at, time.monotonic() - waited), failure)
        self.connection, self.online, self._begun, self._offer = None, False, False, self._first_offer
        # Silence is the network's fault, unless it follows a suspect on a connection that had just answered.
        innocent = not failure or (isinstance(failure, failures.Silent) and not self.outbox.on_trial)
        self.outbox.disconnected(by_output=not innocent)
        self.inbox.disconnected()

    def _fail(self, failure: ConnectionFailed) -> None:
        now, connection, stalled = time.monotonic(), self.connection, isinstance(failure, Stalled)
        restart_may_help = self._begun and not (isinstance(failure, Refused) or self.outbox.on_trial)
        self._failing_since = min(self._failing_since, now) if restart_may_help else math.inf
        self._close_left_open()
        if connection and self.online and stalled:
            self._left_open = connection
        elif connection:
            connection.abandon()
            self._hung_up_on_subscription |= bool(connection.subscribing) and not stalled
        if self.online:
            self._reported.clear()
        if self.outbox.on_trial:
            self._pause = _FIRST_PAUSE
        if self._begun:  # On a slow network, a backlog can keep every answer from us for longer than we wait.
            self._patience = 2 * self._patience if isinstance(failure, failures.Lagging) else PATIENCE
        self.counters["stalls"] += stalled
        self._disconnected(failure)
        if isinstance(failure, self.fatal):
            raise failure
        self._warn(f"{failure}. Trying again until it works.")
        self._retry_at = now + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _warn(self, text: str) -> None:
        if text not in self._reported:
            self._reported.add(text)
            log.warning("%s", text)
