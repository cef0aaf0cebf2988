"""Orders and answers as they cross the broker. docs/orders.md describes them.

An order is a line of JSON, and then a line with its Ed25519 signature in base64.
"""

import base64
import hashlib
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_ssh_public_key
from msgspec import Meta, Struct

from cps_edge.detect.mutes import Mute
from cps_edge.errors import BadInput, UserError, excerpt
from cps_edge.stored import check_version

VERSION = 1
MAX_ORDER_BYTES = 64_000
"""So much passes whatever the gateway's limit on payloads is."""
MAX_MODEL_BYTES = 64_000_000
_PURPOSE = b"cps-detect order\0"
"""It is signed too, so that nothing else which the key has signed can pass for an order."""

Kind = Literal["model", "mutes"]
"""The broker retains one order of each kind, and each kind's numbers rise on their own."""
Result = Literal["done", "refused", "superseded"]
Number = Annotated[int, Meta(ge=0, lt=2**53)]
ModelId = Annotated[str, Meta(pattern=r"^[0-9a-f]{8}\Z")]


class Install(Struct, tag="install", forbid_unknown_fields=True):
    kind: ClassVar[Kind] = "model"
    sha256: str
    size: Annotated[int, Meta(gt=0)]

    def __str__(self) -> str:
        return f"Install model {self.sha256[:8]}"


class RollBack(Struct, tag="roll-back", forbid_unknown_fields=True):
    """To a model that the gateway has kept."""

    kind: ClassVar[Kind] = "model"
    model: ModelId

    def __str__(self) -> str:
        return f"Roll back to model {self.model}"


class SetMutes(Struct, tag="mutes", forbid_unknown_fields=True):
    """They take the place of those of earlier orders."""

    kind: ClassVar[Kind] = "mutes"
    mutes: tuple[Mute, ...]

    def __str__(self) -> str:
        return "Set the mutes"

    def changes(self, before: tuple[Mute, ...]) -> str:
        said = [f"Mute {each}" for each in self.mutes if each not in before]
        said += [f"End the mute of {each}" for each in before if each not in self.mutes]
        return ". ".join(said) or str(self)


Action = Install | RollBack | SetMutes


class Order(Struct, kw_only=True, forbid_unknown_fields=True):
    version: int = VERSION
    gateway: str
    number: Number
    """When it was given, in epoch milliseconds, or later if the gateway's number was already past that."""
    by: str
    action: Action


class Answer(Struct, omit_defaults=True):
    order: str
    """The `order_id` of the message."""
    time: str
    result: Result
    detail: str = ""
    what: str = ""
    by: str = ""
    kind: str = ""
    number: int = 0
    """These four are left out for a false order."""


class Report(Struct):
    """The part of a gateway's status that is about orders."""

    key: str
    """The trusted key's fingerprint."""
    number: Number
    """An order with a higher one is new."""
    previous: ModelId | None = None
    packaged: ModelId | None = None
    """The models that it can roll back to: the one before, and that of the config's file."""
    mutes: tuple[Mute, ...] = ()
    """Those that came by order."""
    fields: dict[str, list[str]] = {}
    """What a mute can name, by kind or, for commands, by source. A large site's are left out."""
    answers: Annotated[tuple[Answer, ...], Meta(max_length=100)] = ()


class _Versioned(Struct):
    version: int


def seal(order: Order, key: Ed25519PrivateKey) -> bytes:
    text = msgspec.json.encode(order)
    return text + b"\n" + base64.b64encode(key.sign(_PURPOSE + text))


def unseal(payload: bytes, key: Ed25519PublicKey, gateway: str) -> Order:
    """Nothing in it is parsed before its signature has been checked."""
    if len(payload) > MAX_ORDER_BYTES:
        raise BadInput(f"it is over the limit of {MAX_ORDER_BYTES:,} bytes")
    text, _, signature = payload.partition(b"\n")
    try:
        key.verify(base64.b64decode(signature), _PURPOSE + text)
        check_version(msgspec.json.decode(text, type=_Versioned).version, VERSION, "it")
        order = msgspec.json.decode(text, type=Order)
    except (msgspec.DecodeError, UserError) as error:
        raise BadInput(str(error)) from None
    except (InvalidSignature, ValueError):
        raise BadInput("it was altered, or not signed with the trusted key") from None
    if order.gateway != gateway:
        raise BadInput(f"it is for the gateway {excerpt(order.gateway)}")
    return order


def order_id(payload: bytes) -> str:
    return hashlib.sha256(payload).hexdigest()[:16]


def part_header(order: Order) -> bytes:
    """Each part of a model starts with it. The next order's parts will take the same topics."""
    return order.number.to_bytes(8)


def read_public_key(path: Path) -> Ed25519PublicKey:
    try:
        key = load_ssh_public_key(path.read_text("utf-8-sig").strip().encode())
    except OSError as error:
        raise UserError(f"cannot read the key {path}: {error.strerror}") from None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise UserError(f"{path} is no public Ed25519 key; give the .pub file of `ssh-keygen -t ed25519`")
    return key


def fingerprint(key: Ed25519PublicKey) -> str:
    """As `ssh-keygen -l` prints it."""
    blob = base64.b64decode(key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).split()[1])
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")
