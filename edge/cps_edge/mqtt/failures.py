"""Why there is no connection, in words that name the cause."""

import re
import socket
import ssl

from cps_edge.errors import UserError
from cps_edge.mqtt.settings import Address


class ConnectionFailed(UserError):
    """The broker is away, or the connection broke. Trying again may help."""


class NotUnderstood(ConnectionFailed):
    """The other end did not take our CONNECT. Another protocol version may help."""


class Refused(ConnectionFailed):
    """The broker, TLS or our own settings said no. Somebody has to change something."""


class Unclear(NotUnderstood):
    """The other end gave no answer to our CONNECT, or one that is not MQTT."""


class FilterRefused(Refused):
    """The broker refused a subscription. EMQX does so by default for `#`."""


class WillRefused(Refused):
    """The broker lacks something that the last will asks for."""

    def __init__(self, message: str, **change: int) -> None:
        super().__init__(message)
        self.change = change


class Stalled(ConnectionFailed):
    """The connection is open, but something that we wait for is overdue."""


class Lagging(Stalled):
    """No answer comes to anything, though messages still do."""


class Silent(Stalled):
    """Nothing comes at all."""


def unreachable(address: Address, error: OSError) -> ConnectionFailed:
    if isinstance(error, socket.gaierror):
        return ConnectionFailed(f"cannot reach the broker {address}: no host of that name is known")
    reason = (error.strerror or "no answer").lower()
    if isinstance(error, ConnectionResetError):
        return ConnectionFailed(
            f"cannot reach the broker {address}: {reason}; check that this port speaks TLS"
        )
    return ConnectionFailed(
        f"cannot reach the broker {address}: {reason}; check the address and that it is running"
    )


def unanswered(address: Address) -> ConnectionFailed:
    return Unclear(f"cannot reach the broker {address}: it takes the connection but does not answer")


def login_broken(address: Address, protocol: str, garbled: bool, paho_log: str) -> ConnectionFailed:
    if alert := re.search(r"\w+ alert [a-z ]+\w", paho_log):
        return _tls_refused(address, alert[0])
    advice = "demands a client certificate" if address.tls else "speaks TLS (mqtts://)"
    advice += " or serves WebSockets (ws://, wss://)"
    if protocol != "5":
        advice += ", and use MQTT 5 if the broker forbids QoS 1 or retained messages"
    kind, deed = (Unclear, "gave a malformed answer to") if garbled else (NotUnderstood, "hung up on")
    return kind(f"{address} {deed} an MQTT {protocol} login; check whether this port {advice}")


def no_websocket(address: Address) -> ConnectionFailed:
    return ConnectionFailed(
        f"{address} did not open a WebSocket; check the port, the path and whether it needs wss://"
    )


def tls_failed(address: Address, error: ssl.SSLError) -> ConnectionFailed:
    if isinstance(error, ssl.SSLCertVerificationError):
        return Refused(
            f"the certificate of {address} is not trusted: {error.verify_message.rstrip('.')}; "
            "check --ca-file, the broker's name and this machine's clock"
        )
    reason = (error.reason or "closed").lower().replace("_", " ")
    if "alert" in reason:
        return _tls_refused(address, reason)
    return ConnectionFailed(
        f"TLS with {address} failed ({reason}); check that this port speaks TLS, and the client certificate"
    )


def _tls_refused(address: Address, reason: str) -> Refused:
    return Refused(f"{address} refused TLS ({reason}); check --cert-file and --key-file")


def login_refused(address: Address, protocol: str, reason: str) -> ConnectionFailed:
    if reason == "Unsupported protocol version":
        return NotUnderstood(f"{address} does not speak MQTT {protocol}; choose another --protocol")
    if reason in ("Server unavailable", "Server busy", "Connection rate exceeded"):
        return ConnectionFailed(f"{address} takes no connection at present ({reason})")
    refusal = f"{address} refused the login ({reason})"
    if reason == "Retain not supported":
        return WillRefused(refusal, retain=False)
    if reason == "QoS not supported":
        return WillRefused(refusal, qos=0)
    if reason in ("Not authorized", "Bad user name or password"):
        return Refused(f"{refusal}; check the user name, password and certificate")
    return Refused(f"{refusal}; its log may say more")


def filter_refused(address: Address, topic_filter: str, reason: str) -> FilterRefused:
    advice = "name the plant's topics with --topic, or " * (topic_filter[0] in "#+") + "allow it in its ACL"
    return FilterRefused(f"{address} refused the subscription to {topic_filter} ({reason}); {advice}")


def publish_refused(address: Address, topic: str, reason: str) -> Refused:
    advice = "; allow it in its ACL" if reason == "Not authorized" else ""
    return Refused(f"{address} refused a publish to {topic} ({reason}){advice}")


def closed(address: Address, client_id: str) -> ConnectionFailed:
    return ConnectionFailed(
        f"lost the connection to {address}: the broker stopped, the network failed "
        f"or another client logged in as {client_id}"
    )


def disconnected(address: Address, client_id: str, reason: str) -> ConnectionFailed:
    if reason == "Session taken over":
        reason = f"another client logged in as {client_id}; each gateway needs its own --id"
    return ConnectionFailed(f"lost the connection to {address}: {reason}")


def stalled(address: Address, what: str, kind: type[Stalled] = Stalled) -> Stalled:
    return kind(f"gave up the connection to {address}: the broker {what}")


def silent(address: Address) -> Stalled:
    return stalled(address, "stopped answering", Silent)
