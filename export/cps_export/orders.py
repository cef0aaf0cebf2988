"""Giving a gateway an order over MQTT, and hearing its answer."""

import getpass
import hashlib
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_ssh_private_key,
)
from msgspec import Struct

from cps_edge.errors import BadInput, UserError, printable
from cps_edge.input.clock import DAY, format_time
from cps_edge.model.session import Model
from cps_edge.mqtt.client import Client
from cps_edge.mqtt.topics import Outputs, check_name
from cps_edge.orders.format import (
    MAX_MODEL_BYTES,
    MAX_ORDER_BYTES,
    Action,
    Answer,
    Install,
    Kind,
    Order,
    Report,
    fingerprint,
    order_id,
    part_header,
    seal,
    unseal,
)

PASSPHRASE_VARIABLE = "CPS_KEY_PASSPHRASE"
_PART_BYTES = 32_000
"""Few brokers set a lower limit, and under MQTT 3.1.1 none tells what it is."""
_PACKET_OVERHEAD = 256
_RETAINED_SECONDS = 1.0
"""Nothing tells that a broker retains no message on a topic, so that is how long to wait for one."""
_LOOKS = 10
"""A busy broker, or a cluster, may take that many times as long to hand back what it was just given."""


class Standing(Struct):
    """What matters here in a gateway's status. Anyone who can publish there could have written it."""

    state: str
    model: str | None = None
    orders: Report | None = None


class Courier:
    """It carries orders to one gateway."""

    def __init__(self, client: Client, prefix: str, gateway: str, key: Ed25519PrivateKey) -> None:
        check_name("gateway's id", gateway)
        self.standing: Standing | None = None
        self.retained: dict[Kind, tuple[str, Order]] = {}
        """The orders that the broker holds, and their ids, if our key has signed them."""
        self._client, self.gateway, self._key = client, gateway, key
        self._topics = topics = Outputs(prefix, gateway)
        client.subscribe([topics.order("model"), topics.order("mutes"), topics.status])
        deadline = time.monotonic() + _RETAINED_SECONDS
        while self.standing is None and time.monotonic() < deadline:
            self._listen(deadline)

    @property
    def online(self) -> bool:
        return bool(self.standing and self.standing.state == "online")

    def sign(self, action: Action, by: str, after: int = 0) -> tuple[Order, bytes]:
        """Raises `UserError` if the gateway's status shows that it would not take the order."""
        gateway, now = self.gateway, int(time.time() * 1000)
        report = self.standing and self.standing.orders
        if self.online and not report:
            raise UserError(f"gateway {gateway} takes no orders; start or package it with --trust")
        if self.online and report and report.key != (ours := fingerprint(self._key.public_key())):
            raise UserError(f"gateway {gateway} trusts the key {printable(report.key)}, and this is {ours}")
        taken = [order.number for _, order in self.retained.values()]
        latest = max([after, *taken, report.number if report else 0])
        if latest > now + DAY * 1000:
            raise UserError(
                f"the latest order or the model file of gateway {gateway} is dated more than a day after "
                f"{format_time(now / 1000)}; check this machine's clock and the gateway's"
            )
        order = Order(gateway=gateway, number=max(now, latest + 1), by=by, action=action)
        if len(payload := seal(order, self._key)) > MAX_ORDER_BYTES:
            raise UserError(f"the order is over the limit of {MAX_ORDER_BYTES:,} bytes")
        return order, payload

    def send(self, order: Order, payload: bytes, model: bytes = b"") -> None:
        """Returns once the broker has it all. The order goes last, so that it never lacks its model."""
        client, topics = self._client, self._topics
        if not (client.retains or (self.online and not model)):
            raise UserError("the broker retains no messages, so it cannot hold this order for the gateway")
        size = min(_PART_BYTES, (client.largest_packet or sys.maxsize) - _PACKET_OVERHEAD)
        starts = range(0, len(model), max(size, 1))
        for index, start in enumerate(starts):
            client.publish(topics.part(index), part_header(order) + model[start : start + size], retain=True)
        client.flush()
        client.publish(topics.order(order.action.kind), payload, retain=True)
        _, earlier = self.retained.get(order.action.kind, (None, None))
        if earlier and isinstance(earlier.action, Install):
            for index in range(len(starts), -(-earlier.action.size // max(size, 1))):
                client.publish(topics.part(index), b"", retain=True)
        client.flush()
        if client.retains and not any(self._is_held(order) for _ in range(_LOOKS)):
            raise UserError(
                "the broker did not keep the order; check that its ACL allows reading and writing "
                f"{topics.order('#')}"
            )

    def answer(self, name: str, seconds: float = 0.0) -> Answer | None:
        """The answer to the order with this id. It is waited for only while the gateway is online."""
        deadline = time.monotonic() + seconds
        while True:
            report = self.standing and self.standing.orders
            found = next((each for each in report.answers if each.order == name), None) if report else None
            if found or not self.online or time.monotonic() >= deadline:
                return found
            self._listen(deadline)

    def _is_held(self, order: Order) -> bool:
        """Under MQTT 3.1.1, a broker confirms even a message that it drops."""
        self._client.subscribe([self._topics.order(order.action.kind)])
        deadline = time.monotonic() + _RETAINED_SECONDS
        while time.monotonic() < deadline:
            self._listen(deadline)
            if any(each == order for _, each in self.retained.values()):
                return True
        return False

    def _listen(self, deadline: float) -> None:
        for message in self._client.receive(max(deadline - time.monotonic(), 0)):
            with suppress(BadInput, msgspec.DecodeError, UnicodeError, RecursionError):
                if message.topic == self._topics.status:
                    self.standing = msgspec.json.decode(message.payload, type=Standing)
                else:
                    order = unseal(message.payload, self._key.public_key(), self.gateway)
                    self.retained[order.action.kind] = order_id(message.payload), order


def read_model(path: Path) -> tuple[Install, bytes]:
    """Only a model that passes its self-test here is sent."""
    if Model.load(path, serving=True).size > MAX_MODEL_BYTES:
        raise UserError(
            f"{path} is over the {MAX_MODEL_BYTES // 10**6} MB that an order may carry; put it in a package"
        )
    content = path.read_bytes()
    return Install(hashlib.sha256(content).hexdigest(), len(content)), content


def read_private_key(path: Path) -> Ed25519PrivateKey:
    try:
        content = path.read_text("utf-8-sig").encode()
        try:
            key = load_ssh_private_key(content, None)
        except TypeError:
            key = load_ssh_private_key(content, _passphrase(path).encode())
    except OSError as error:
        raise UserError(f"cannot read the key {path}: {error.strerror}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise UserError(
            f"cannot open the key {path} ({error}); give the file without .pub that `ssh-keygen -t ed25519` "
            "writes, and its passphrase if it has one"
        ) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise UserError(f"{path} is no Ed25519 key; make one with `ssh-keygen -t ed25519`")
    return key


def write_new_key(private: Path, public: Path) -> None:
    key = Ed25519PrivateKey.generate()
    private.touch(0o600)
    private.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    public.write_bytes(key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n")


def signer() -> str:
    """Who is giving orders, for the log."""
    with suppress(OSError, KeyError):  # A container's user may have no name.
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()


def _passphrase(path: Path) -> str:
    if PASSPHRASE_VARIABLE in os.environ:
        return os.environ[PASSPHRASE_VARIABLE]
    if not sys.stdin.isatty():
        raise UserError(f"the key {path} has a passphrase; set {PASSPHRASE_VARIABLE}")
    return getpass.getpass(f"Passphrase of {path}: ")
