"""Why there is no connection, in words that name the cause."""

import socket
import ssl

from cps_edge.errors import UserError
from cps_edge.mqtt.settings import Address


class LinkFailed(UserError):
    """The broker is away, or the connection broke. Trying again may help."""


class NotUnderstood(LinkFailed):
    """The other end did not take our CONNECT. Another protocol version may help."""


class Refused(LinkFailed):
    """The broker, TLS or our own settings said no. Somebody has to change something."""


def unreachable(address: Address, error: OSError) -> LinkFailed:
    if isinstance(error, socket.gaierror):
        return LinkFailed(f"cannot reach the broker {address}: no host of that name is known")
    reason = (error.strerror or "no answer").lower()
    if isinstance(error, ConnectionResetError):
        return LinkFailed(f"cannot reach the broker {address}: {reason}; check that this port speaks TLS")
    return LinkFailed(
        f"cannot reach the broker {address}: {reason}; check the address and that it is running"
    )


def unanswered(address: Address) -> LinkFailed:
    return NotUnderstood(f"cannot reach the broker {address}: it takes the connection but does not answer")


def not_understood(address: Address, protocol: str) -> LinkFailed:
    advice = "demands a client certificate" if address.tls else "speaks TLS, which needs mqtts://"
    return NotUnderstood(f"{address} hung up on an MQTT {protocol} login; check whether this port {advice}")


def tls_failed(address: Address, error: ssl.SSLError) -> LinkFailed:
    if isinstance(error, ssl.SSLCertVerificationError):
        return Refused(
            f"the certificate of {address} is not trusted: {error.verify_message.rstrip('.')}; "
            "check --ca-file, the broker's name and this machine's clock"
        )
    reason = (error.reason or "closed").lower().replace("_", " ")
    if "alert" in reason:
        return Refused(f"{address} refused TLS ({reason}); check --cert-file and --key-file")
    return LinkFailed(
        f"TLS with {address} failed ({reason}); check that this port speaks TLS, and the client certificate"
    )


def login_refused(address: Address, protocol: str, reason: str) -> LinkFailed:
    if reason == "Unsupported protocol version":
        return NotUnderstood(f"{address} does not speak MQTT {protocol}; choose another --protocol")
    if reason in ("Server unavailable", "Server busy", "Connection rate exceeded"):
        return LinkFailed(f"{address} takes no connection at present ({reason})")
    return Refused(f"{address} refused the login ({reason}); check the user name, password and certificate")


def subscription_refused(address: Address, topic_filter: str, reason: str) -> Refused:
    return Refused(f"{address} refused the subscription to {topic_filter} ({reason}); allow it in its ACL")


def publish_refused(address: Address, topic: str, reason: str) -> Refused:
    advice = "; allow it in its ACL" if reason == "Not authorized" else ""
    return Refused(f"{address} refused a publish to {topic} ({reason}){advice}")


def closed(address: Address, client_id: str) -> LinkFailed:
    return LinkFailed(
        f"lost the connection to {address}: the broker stopped, the network failed "
        f"or another client logged in as {client_id}"
    )


def disconnected(address: Address, client_id: str, reason: str) -> LinkFailed:
    if reason == "Session taken over":
        reason = f"another client logged in as {client_id}; each gateway needs its own --id"
    elif reason == "Keep alive timeout":
        reason = "the broker stopped answering"
    return LinkFailed(f"lost the connection to {address}: {reason}")
