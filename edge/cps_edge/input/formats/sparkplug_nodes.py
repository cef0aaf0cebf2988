"""What is known about each Sparkplug edge node: bounded, and saved so that it outlives a restart."""

import math
from typing import Literal

import msgspec
from msgspec import Struct

from cps_edge.errors import BadInput
from cps_edge.input.reading import record_key
from cps_edge.input.record import Message
from cps_edge.input.settings import Limits, Scalar

_SAVE_SECONDS = 10.0
_STRAY_SECONDS = 60.0
_TEXT_UNIT = 64


class Device(Struct):
    datatypes: dict[str, int] = {}
    aliases: dict[str, str] = {}
    values: dict[str, Scalar | None] = {}
    birth: int = 0
    """The time of its birth."""
    certified: bool = False
    """Its birth is the broker's copy, which can be left from an earlier session."""
    seq: int = 0

    @property
    def size(self) -> int:
        """In held values, of which long text counts as several."""
        texts = [*self.aliases, *self.aliases.values(), *self.values, *self.values.values()]
        long_text = sum(len(text) // _TEXT_UNIT for text in texts if isinstance(text, str))
        return max(len(self.values), len(self.aliases)) + long_text


class Node(Struct):
    name: str
    """group/node"""
    heard: float
    devices: dict[str, Device] = {}
    """The node's own metrics are under the empty name."""
    session: int | None = None
    """bdSeq, which ties a death to its birth."""
    seq: int | None = None
    time: int = 0
    """That of the message with this `seq`."""
    born: bool = False
    birth: int = 0
    sent_data: bool = False
    missed: bool = False
    """Whether messages were lost since its birth, perhaps with another birth among them."""
    version: Literal[1] = 1

    def device(self, name: str) -> Device | None:
        """Unless its birth belongs to another session."""
        device = self.devices.get(name)
        outdated = device and device.certified and not (self.born and device.birth >= self.birth)
        return None if outdated else device


class Nodes:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._nodes: dict[str, Node] = {}
        self._dead: dict[str, tuple[int | None, float]] = {}
        """The session that last ended on each node, and the time of its birth if that is known."""
        self._deaths_missed = False
        self._devices = self._metrics = 0
        self._unsaved: set[str] = set()
        self._urgent = False
        self._saved = self._swept = -math.inf

    def get(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def put(self, node: Node, name: str, device: Device) -> None:
        """Hold a device and its node, if there is room for them."""
        earlier = node.devices.get(name)
        devices, metrics = (0, device.size - earlier.size) if earlier else (1, device.size)
        if self._limits.passed_by(self._devices + devices, self._metrics + metrics):
            self._sweep(node)
        if limit := self._limits.passed_by(self._devices + devices, self._metrics + metrics):
            raise self._limits.exceeded(limit)
        self._devices += devices
        self._metrics += metrics
        self._nodes[node.name], node.devices[name] = node, device

    def drop(self, name: str) -> None:
        if node := self._nodes.pop(name, None):
            self._devices -= len(node.devices)
            self._metrics -= sum(device.size for device in node.devices.values())
            self.changed(name, urgent=True)

    def end_session(self, node: Node, session: int | None) -> None:
        self.drop(node.name)
        self._dead[node.name] = session, (node.birth or node.time) if node.born else math.inf
        if len(self._dead) > self._limits.sources:
            del self._dead[next(iter(self._dead))]

    def is_news(self, node: Node, session: int | None, birth: int) -> bool:
        """Whether a birth is neither the node's present one nor one that has died."""
        known = (node.session, node.birth or node.time) if node.born else self._dead.get(node.name)
        return known is None or known[0] != session or birth > known[1]

    def forget_all(self) -> None:
        self._deaths_missed = True
        for name in list(self._nodes):
            self.drop(name)

    def changed(self, name: str, *, urgent: bool) -> None:
        if len(self._unsaved) < 2 * self._limits.sources:
            self._unsaved.add(name)
        self._urgent |= urgent

    def save(self, prefix: str, now: float, final: bool) -> list[Message]:
        """Retained messages for the nodes that changed: at once after a birth or death, else now and then."""
        if not (self._unsaved and (final or self._urgent or abs(now - self._saved) > _SAVE_SECONDS)):
            return []
        nodes = {f"{prefix}/{record_key(name, b'')}": self.get(name) for name in sorted(self._unsaved)}
        self._unsaved, self._urgent, self._saved = set(), False, now
        return [
            Message(at, msgspec.json.encode(node) if node else b"", now, True) for at, node in nodes.items()
        ]

    def encoded(self) -> list[bytes]:
        return [msgspec.json.encode(node) for node in self._nodes.values()]

    def restore(self, payload: bytes) -> Node | None:
        """The node that `save` wrote, unless it is damaged, may have died or is known better."""
        try:
            node = msgspec.json.decode(payload, type=Node)
            if self._deaths_missed or node.name in self._dead:
                self.changed(node.name, urgent=True)  # Or the next start would find it again.
                return None
            known = self._nodes.get(node.name) or Node(node.name, 0.0)
            if (known.born and known.heard >= node.heard) or any(d.certified for d in known.devices.values()):
                return None
            self.drop(node.name)
            devices, node.devices = node.devices, {}
            for name, device in devices.items():
                self.put(node, name, device)
        except (msgspec.DecodeError, UnicodeError, RecursionError, BadInput):
            return None
        return node

    def _sweep(self, newcomer: Node) -> None:
        """Forget nodes that never sent both a birth and data, and have since been silent."""
        if abs(newcomer.heard - self._swept) > _STRAY_SECONDS:
            self._swept = newcomer.heard
            for node in list(self._nodes.values()):
                if not (node.born and node.sent_data) and newcomer.heard - node.heard > _STRAY_SECONDS:
                    self.drop(node.name)
