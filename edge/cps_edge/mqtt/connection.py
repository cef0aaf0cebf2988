"""One connection through paho's client, driven by the caller's thread. Every wait on it has a deadline.

Deadlines are counted in ticks, of which there are ten in each `keepalive`. None passes while the process
stands still or is behind with reading, so a pause of our own is not taken for a stall.
"""

import logging
import select
import socket
import ssl
import struct
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

from paho.mqtt import MQTTException
from paho.mqtt.client import ConnectFlags, MQTTMessage, WebsocketConnectionError
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from cps_edge.input.clock import DAY
from cps_edge.input.record import Message
from cps_edge.mqtt import failures
from cps_edge.mqtt.credentials import read_password, tls_context
from cps_edge.mqtt.outbox import Outbox, Output
from cps_edge.mqtt.paho_client import PahoClient
from cps_edge.mqtt.settings import BrokerSettings

log = logging.getLogger(__name__)

PATIENCE = 4
"""The whole ticks that an answer may take."""
LOGIN_SECONDS = 15
SESSION_SECONDS = 7 * DAY
_RECEIVE_MAXIMUM = 30_000
"""What the broker may send ahead. mosquitto keeps that much of a burst, and only 1,000 messages beyond it."""
_WINDOW, _WINDOW_UNDER_MQTT_3 = 256, 100
_FILTERS_AT_ONCE = 8
"""AWS IoT takes no more in one packet."""


class Login(NamedTuple):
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


class Connection:
    """Only opening it blocks. `accepted` turns true with the broker's answer to the login."""

    def __init__(
        self,
        settings: BrokerSettings,
        protocol: str,
        login: Login,
        outbox: Outbox,
        deliver: Callable[[Message, int, bool], None],
    ) -> None:
        """`deliver` gets each message, its packet id and its duplicate flag. It must not send anything."""
        self.protocol, self._v5 = protocol, protocol == "5"
        self.accepted = self.session_present = False
        self.retains = self.confirms = True
        """Whether the broker takes retained messages, and QoS 1."""
        self.session_seconds = SESSION_SECONDS
        self.ticks, self.patience = 0, PATIENCE
        self.subscribing: dict[int, Sequence[Subscription]] = {}
        """What the broker has yet to answer, by packet id."""
        self._address, self._client_id = settings.address, login.client_id
        self._outbox, self._deliver = outbox, deliver
        self._subscribed_at = self._heard_at = self._answered_at = self._packets_in = self._packets_out = 0
        self._caught_up = self._owes_tcp_ack = False
        self._last_words = ""
        self._tick_seconds, self._next_tick = settings.keepalive / 10, 0.0
        self._paho = self._open(settings, login)
        self._login_deadline = time.monotonic() + LOGIN_SECONDS
        self._stream = cast(ssl.SSLSocket, self._paho.socket())
        # paho hides the socket behind TLS and WebSockets, and closes it too early after a goodbye.
        self._tcp = socket.fromfd(self._stream.fileno(), socket.AF_INET, socket.SOCK_STREAM)
        self._tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._tls = self._address.tls

    @property
    def congested(self) -> bool:
        """The broker has not taken all that was written."""
        return self._paho.want_write()

    def subscribe(self, subscriptions: Sequence[Subscription]) -> None:
        self._subscribed_at = self._subscribed_at if self.subscribing else self.ticks
        for at in range(0, len(subscriptions), _FILTERS_AT_ONCE):
            part = tuple(subscriptions[at : at + _FILTERS_AT_ONCE])
            wishes: list[Any] = [
                (each.filter, SubscribeOptions(each.qos, noLocal=not each.echo) if self._v5 else each.qos)
                for each in part
            ]
            self.subscribing[self._paho.subscribe(wishes)[1] or 0] = part

    def unsubscribe(self, topic_filter: str) -> None:
        self._paho.unsubscribe(topic_filter)

    def publish(self, output: Output) -> int:
        """Return the packet id under which the broker will confirm it, or 0 if it will not."""
        qos, output.sent_at = output.qos if self.confirms else 0, self.ticks
        self._packets_out += 1
        return self._paho.publish(output.topic, output.payload, qos, output.retain and self.retains).mid * qos

    def acknowledge(self, packet_ids: Sequence[int]) -> None:
        self._packets_out += len(packet_ids)
        for each in packet_ids:
            self._paho.ack(each, 1)

    def write(self) -> None:
        """Send as much as the socket takes of what has built up."""
        if self._paho.want_write():
            # paho writes each packet by itself. The cork lets them leave together.
            if corked := self._packets_out > 1:
                self._set_on_linux("TCP_CORK", 1)
            # With this callback, paho would build two costly objects for each QoS 0 message that it writes.
            self._paho.on_publish = None
            self._check(self._paho.loop_write())
            self._paho.on_publish = self._on_confirmed
            if corked:
                self._set_on_linux("TCP_CORK", 0)
        elif self._owes_tcp_ack:
            # A default mosquitto holds its next small packet until the last is acknowledged, which the
            # kernel puts off for 40 ms if it has nothing to send.
            self._set_on_linux("TCP_QUICKACK", 1)
        self._packets_out, self._owes_tcp_ack = 0, False

    def wait(self, timeout: float, wakers: Sequence[socket.socket] = (), reading: bool = True) -> bool:
        """Wait for something to read or room to write. Return whether there is something to read."""
        if reading and self._tls and self._stream.pending():
            return True
        ours = [self._tcp]
        readable = select.select([*ours * reading, *wakers], ours * self.congested, (), timeout)[0]
        self._caught_up |= timeout > 0 and self._tcp not in readable
        return self._tcp in readable

    def read(self) -> bool:
        """Take in a packet, or a few. Return whether to read on, which is never right after the login."""
        before, self._heard_at, self._owes_tcp_ack = self._packets_in, self.ticks, True
        try:
            code = self._paho.loop_read()
        except (LookupError, ValueError, MQTTException, struct.error):
            code = MQTTErrorCode.MQTT_ERR_PROTOCOL
        if code:
            self._check(code)
        if self._packets_in == before:
            self._caught_up = True
        return self._packets_in != before

    def tick(self) -> bool:
        """Return whether it was time to. Raises `Stalled` if an answer is overdue."""
        if (now := time.monotonic()) < self._next_tick:
            return False
        if not self.accepted:
            if now > self._login_deadline and not self.wait(0):
                raise failures.unanswered(self._address)
            return False
        self._next_tick = now + self._tick_seconds
        if self._paho.loop_misc():
            raise failures.silent(self._address)
        if self._caught_up:
            self.ticks, self._caught_up = self.ticks + 1, False
            self._check_deadlines()
        return True

    def close(self) -> None:
        """Say goodbye, so that the broker discards the last will."""
        self._paho.disconnect()
        self._paho.loop_write()
        # Closing with input unread would reset the connection, and the goodbye could be lost.
        deadline = time.monotonic() + 1
        with suppress(OSError):
            self._tcp.settimeout(1)
            while self._tcp.recv(65_536) and time.monotonic() < deadline:
                pass
        self.abandon()

    def abandon(self) -> None:
        self._stream.close()
        self._tcp.close()

    def _open(self, settings: BrokerSettings, login: Login) -> PahoClient:
        address, clean = self._address, not login.keep_session
        client = PahoClient(address, self._v5, login.client_id, clean, login.max_payload)
        client.max_inflight_messages = 0  # The outbox keeps the window.
        client.on_socket_register_write = lambda *_: None  # Or paho would write at each call.
        client.on_connect, client.on_disconnect = self._on_login, self._on_disconnect
        client.on_subscribe, client.on_message = self._on_subscribed, self._on_message
        client.on_log = self._on_log
        client.ws_set_options(address.path, {"Host": address.authority})
        client.username_pw_set(settings.username or None, read_password(settings))
        if address.tls:
            client.tls_set_context(tls_context(settings))
        if will := login.will:
            client.will_set(will.topic, will.payload, will.qos, will.retain)
        # No Maximum Packet Size: mosquitto stops delivering once it has withheld a window of messages.
        wishes = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        wishes.ReceiveMaximum = _RECEIVE_MAXIMUM
        wishes.SessionExpiryInterval = SESSION_SECONDS * login.keep_session
        options: dict[str, Any] = {"clean_start": clean, "properties": wishes} if self._v5 else {}
        try:
            client.connect(address.host, address.port, settings.keepalive, **options)
        except ssl.SSLError as error:
            raise failures.tls_failed(address, error) from None
        except (WebsocketConnectionError, UnicodeError, IndexError):
            raise failures.no_websocket(address) from None
        except OSError as error:
            raise failures.unreachable(address, error) from None
        return client

    def _set_on_linux(self, option: str, value: int) -> None:
        if sys.platform == "linux":
            self._tcp.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def _check(self, code: MQTTErrorCode) -> None:
        if code and self.accepted:
            raise failures.closed(self._address, self._client_id)
        if code:
            garbled = code == MQTTErrorCode.MQTT_ERR_PROTOCOL
            raise failures.login_broken(self._address, self.protocol, garbled, self._last_words)

    def _check_deadlines(self) -> None:
        patience = self.patience
        if self.subscribing:
            asked_at, what = self._subscribed_at, "left the subscription unanswered"
            if self.ticks > asked_at + 1:
                # mosquitto drops the answer behind a large backlog, and would on any new connection too.
                for part in set(self.subscribing.values()):
                    self.subscribe(part)
        elif oldest := self._outbox.oldest_in_flight:
            asked_at, what = oldest.sent_at, f"left a publish to {oldest.topic} unconfirmed"
            # Confirmations come in order, so one that was skipped is hardly worth waiting for.
            patience = 1 if self._outbox.skipped else patience
        else:
            return
        if self.ticks > asked_at + patience:
            if self._heard_at <= asked_at and not self.subscribing:
                raise failures.silent(self._address)
            lagging = self._answered_at <= asked_at and self._heard_at >= self.ticks - 1
            raise failures.stalled(self._address, what, failures.Lagging if lagging else failures.Stalled)

    # paho's callbacks. Their first two arguments are its client and its user data.

    def _on_log(self, _c: object, _u: object, _level: int, text: str) -> None:
        """Under TLS 1.3 a certificate is refused after the handshake, and paho tells only its log."""
        self._last_words += text

    def _on_login(
        self, _c: object, _u: object, flags: ConnectFlags, code: ReasonCode, limits: object
    ) -> None:
        if code.is_failure:
            raise failures.login_refused(self._address, self.protocol, str(code))
        self._paho.on_log = None
        self.accepted, self.session_present = True, flags.session_present
        self.retains = bool(getattr(limits, "RetainAvailable", 1))
        self.confirms = bool(getattr(limits, "MaximumQoS", 1))
        self.session_seconds = getattr(limits, "SessionExpiryInterval", SESSION_SECONDS)
        self._paho.obey_keepalive(limits)
        self._tick_seconds = min(self._tick_seconds, self._paho.keepalive / 10 or self._tick_seconds)
        window = getattr(limits, "ReceiveMaximum", _WINDOW if self._v5 else _WINDOW_UNDER_MQTT_3)
        self._outbox.connected(min(window, _WINDOW), getattr(limits, "MaximumPacketSize", None))

    def _on_subscribed(self, _c: object, _u: object, mid: int, codes: list[ReasonCode], _p: object) -> None:
        self._packets_in, self._answered_at = self._packets_in + 1, self.ticks
        answered = self.subscribing.get(mid, ())
        self.subscribing = {key: part for key, part in self.subscribing.items() if part != answered}
        for subscription, code in zip(answered, codes, strict=False):
            if code.is_failure:
                refusal = failures.filter_refused(self._address, subscription.filter, str(code))
                if subscription.required:
                    raise refusal
                log.log(logging.DEBUG if subscription.filter[0] == "$" else logging.WARNING, "%s.", refusal)

    def _on_confirmed(self, _c: object, _u: object, mid: int, code: ReasonCode, _p: object) -> None:
        self._packets_in, self._answered_at = self._packets_in + 1, self.ticks
        self._outbox.answered(mid, str(code) if code.is_failure else None)

    def _on_message(self, _c: object, _u: object, sent: MQTTMessage) -> None:
        self._packets_in += 1
        try:
            topic = sent.topic
        except UnicodeDecodeError as error:
            topic = error.object.decode(errors="replace")
        message = Message(topic, bytes(sent.payload), time.time(), sent.retain, sent.qos, sent.timestamp)
        self._deliver(message, sent.mid, sent.dup)

    def _on_disconnect(self, _c: object, _u: object, flags: Any, code: ReasonCode, _p: object) -> None:
        if flags.is_disconnect_packet_from_server:
            raise failures.disconnected(self._address, self._client_id, str(code))
