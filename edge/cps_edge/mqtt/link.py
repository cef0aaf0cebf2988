"""One connection to a broker, driven by the caller's thread. A new connection is a new `Link`."""

import logging
import select
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from cps_edge.mqtt import failures
from cps_edge.mqtt.credentials import read_password, tls_context
from cps_edge.mqtt.failures import LinkFailed
from cps_edge.mqtt.outbox import Outbox, Output
from cps_edge.mqtt.settings import BrokerSettings
from cps_edge.mqtt.wire import Delivery, Wire

log = logging.getLogger(__name__)

CONNECT_SECONDS = 5
_TRIAL_SECONDS = 2
"""Some brokers that lack MQTT 5 neither refuse it nor hang up."""
SESSION_SECONDS = 7 * 86_400
RECEIVE_MAXIMUM = 30_000
"""What the broker may send ahead. It queues little beyond that, and drops the rest."""
_FAILURE = 0x80
_PACKET_IDS = range(1000, 65_536)
"""paho numbers its few subscriptions from 1."""
_WINDOW = 256
_WINDOW_UNDER_MQTT_3 = 100


class Terms(NamedTuple):
    client_id: str
    max_payload: int
    keep_session: bool = False
    will: Output | None = None


class Subscription(NamedTuple):
    filter: str
    qos: int = 1
    echo: bool = False
    """Also deliver what this client publishes. MQTT 3.1.1 always does."""
    required: bool = True


class _Paho(paho.Client):
    wire: Wire

    def _create_socket(self) -> Wire:
        return self.wire


def connect(
    settings: BrokerSettings, terms: Terms, outbox: Outbox, deliver: Callable[[Delivery], None]
) -> "Link":
    """Log in with MQTT 5 or, if the broker does not speak it and the settings allow, with 3.1.1."""
    try:
        return Link(
            settings, "5" if settings.protocol == "auto" else settings.protocol, terms, outbox, deliver
        )
    except failures.NotUnderstood:
        if settings.protocol != "auto":
            raise
    return Link(settings, "3.1.1", terms, outbox, deliver)


class Link:
    def __init__(
        self,
        settings: BrokerSettings,
        protocol: str,
        terms: Terms,
        outbox: Outbox,
        deliver: Callable[[Delivery], None],
    ) -> None:
        self.protocol = protocol
        self.session_present = False
        self.subscribed = False
        self._address = settings.address
        self._client_id = terms.client_id
        self._outbox = outbox
        self._packet_ids = (each for _ in count() for each in _PACKET_IDS)
        self._accepted = False
        self._failure: LinkFailed | None = None
        self._subscriptions: Sequence[Subscription] = ()
        self._client = self._new_client(settings, terms)
        self._socket = _open_socket(settings)
        self._client.wire = self._wire = Wire(self._socket, protocol == "5", terms.max_payload, deliver)
        try:
            self._log_in(settings, terms.keep_session)
        except LinkFailed:
            self.abandon()
            raise

    @property
    def congested(self) -> bool:
        """The broker has not taken all that was written."""
        return bool(self._wire.unsent)

    def subscribe(self, subscriptions: Sequence[Subscription]) -> None:
        """`subscribed` turns true with the broker's answer."""
        self._subscriptions = subscriptions
        if self.protocol == "5":
            self._client.subscribe(
                [(each.filter, SubscribeOptions(each.qos, noLocal=not each.echo)) for each in subscriptions]
            )
        else:
            self._client.subscribe([(each.filter, each.qos) for each in subscriptions])

    def unsubscribe(self, filters: list[str]) -> None:
        self._client.unsubscribe(filters)

    def send(self) -> None:
        """Write what the outbox lets go, and the acknowledgements that are due."""
        self._outbox.release(self._publish, self._acknowledge)
        self._client.loop_misc()
        self._client.loop_write()
        with self._failures_named():
            self._wire.flush()

    def receive(self, timeout: float, wakers: Sequence[socket.socket] = ()) -> None:
        """Wait until there is something to read or room to write."""
        writers = [self._socket] if self._wire.unsent else []
        if self._socket not in select.select([self._socket, *wakers], writers, [], timeout)[0]:
            return
        with self._failures_named():
            self._wire.fill()
            while self._wire.unread and self._client.socket():
                self._client.loop_read()
            while self._wire.answers:
                packet_id, code = self._wire.answers.popleft()
                refusal = str(ReasonCode(PacketTypes.PUBACK, identifier=code)) if code >= _FAILURE else None
                self._outbox.answered(packet_id, refusal)

    def close(self) -> None:
        """Say goodbye, so that the broker discards the last will."""
        with suppress(LinkFailed):
            self.send()
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_write()
        with suppress(OSError):
            self._wire.flush()
            # Closing with input unread would reset the connection, and the goodbye could be lost.
            self._socket.settimeout(1)
            deadline = time.monotonic() + 1
            self._socket.shutdown(socket.SHUT_WR)
            while self._socket.recv(65_536) and time.monotonic() < deadline:
                pass
        self.abandon()

    def abandon(self) -> None:
        self._socket.close()
        self._outbox.disconnected()

    def _new_client(self, settings: BrokerSettings, terms: Terms) -> _Paho:
        client = _Paho(
            CallbackAPIVersion.VERSION2,
            terms.client_id,
            clean_session=None if self.protocol == "5" else not terms.keep_session,
            protocol=paho.MQTTv5 if self.protocol == "5" else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.username_pw_set(settings.username, read_password(settings))
        if will := terms.will:
            client.will_set(will.topic, will.payload, will.qos, will.retain)
        # Without this callback paho would write each packet as it is made.
        client.on_socket_register_write = lambda *_: None
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_disconnect = self._on_disconnect
        return client

    def _log_in(self, settings: BrokerSettings, keep_session: bool) -> None:
        options: dict[str, Any] = {}
        if self.protocol == "5":
            # No Maximum Packet Size: mosquitto stops delivering once it has withheld a window of messages.
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.ReceiveMaximum = RECEIVE_MAXIMUM
            properties.SessionExpiryInterval = SESSION_SECONDS if keep_session else 0
            options = {"clean_start": not keep_session, "properties": properties}
        self._client.connect(self._address.host, self._address.port, settings.keepalive, **options)
        self._client.loop_write()
        on_trial = (settings.protocol, self.protocol) == ("auto", "5")
        deadline = time.monotonic() + (_TRIAL_SECONDS if on_trial else CONNECT_SECONDS)
        while not self._accepted:
            if time.monotonic() > deadline:
                raise failures.unanswered(self._address)
            with self._failures_named():
                self._wire.flush()
            self.receive(0.1)

    def _publish(self, output: Output) -> int:
        packet_id = next(self._packet_ids) if output.qos else 0
        self._wire.publish(output.topic, output.payload, packet_id, output.retain)
        return packet_id

    def _acknowledge(self, packet_id: int) -> None:
        self._client.ack(packet_id, 1)

    @contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except ssl.SSLError as error:
            raise (self._closed() if self._accepted else failures.tls_failed(self._address, error)) from None
        except (OSError, IndexError, ValueError):  # The last two come of bytes that are not MQTT.
            raise self._closed() from None
        if self._failure:
            raise self._failure

    def _closed(self) -> LinkFailed:
        if self._accepted:
            return failures.closed(self._address, self._client_id)
        return failures.not_understood(self._address, self.protocol)

    def _on_connect(
        self, _client: object, _data: object, flags: paho.ConnectFlags, reason: ReasonCode, limits: object
    ) -> None:
        if reason.is_failure:
            self._failure = failures.login_refused(self._address, self.protocol, str(reason))
            return
        self._accepted = True
        self.session_present = flags.session_present
        window = getattr(limits, "ReceiveMaximum", _WINDOW) if self.protocol == "5" else _WINDOW_UNDER_MQTT_3
        self._outbox.connected(min(window, _WINDOW), getattr(limits, "MaximumPacketSize", None))

    def _on_subscribe(
        self, _client: object, _data: object, _id: int, reasons: list[ReasonCode], _: object
    ) -> None:
        for subscription, reason in zip(self._subscriptions, reasons, strict=False):
            if reason.is_failure:
                refusal = failures.subscription_refused(self._address, subscription.filter, str(reason))
                if subscription.required:
                    self._failure = refusal
                    return
                log.warning("%s.", refusal)
        self.subscribed = True

    def _on_disconnect(
        self, _client: object, _data: object, flags: paho.DisconnectFlags, reason: ReasonCode, _: object
    ) -> None:
        if flags.is_disconnect_packet_from_server or reason == "Keep alive timeout":
            self._failure = failures.disconnected(self._address, self._client_id, str(reason))
        self._failure = self._failure or self._closed()


def _open_socket(settings: BrokerSettings) -> socket.socket:
    address = settings.address
    context = tls_context(settings) if address.tls else None
    try:
        opened = socket.create_connection((address.host, address.port), CONNECT_SECONDS)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return context.wrap_socket(opened, server_hostname=address.host) if context else opened
    except ssl.SSLError as error:
        raise failures.tls_failed(address, error) from None
    except OSError as error:
        raise failures.unreachable(address, error) from None
