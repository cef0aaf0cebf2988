"""Sparkplug B. Each birth or data message yields all of its device's current values."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from cps_edge.errors import BadInput
from cps_edge.input.clock import parse_time
from cps_edge.input.formats.decoder import Decoder, reject_if_empty
from cps_edge.input.formats.sparkplug_nodes import Device, Node, Nodes
from cps_edge.input.formats.sparkplug_order import Order, distance, is_late
from cps_edge.input.formats.sparkplug_payload import Metric, Metrics, Payload, read_payload, rebirth_request
from cps_edge.input.reading import Reading
from cps_edge.input.record import Message
from cps_edge.input.settings import InputSettings, Mapping

CERTIFICATES = "$sparkplug/certificates/"
"""A Sparkplug-aware broker retains the latest births under this prefix."""
KEPT_BIRTHS = f"{CERTIFICATES}kept"
"""In a log, the topic of a node that a gateway had kept."""
SPARKPLUG_TOPICS = ("spBv1.0/", CERTIFICATES)

_TOPIC = re.compile(r"spBv1\.0/([^/]+)/([ND])(BIRTH|DATA|DEATH|CMD|RECORD)/([^/]+)(?:/([^/]+))?")
_WAITING_PAYLOADS = 4
# A node is asked at most once in this time, and only so many nodes are.
_REBIRTH_SECONDS, _MOST_REBIRTHS = 30.0, 100


class SparkplugDecoder(Decoder):
    def __init__(self, settings: InputSettings) -> None:
        super().__init__(settings)
        self._nodes = Nodes(settings.limits)
        self._order = Order(self._nodes, _WAITING_PAYLOADS * settings.limits.payload_bytes)
        self._counts = dict.fromkeys(("sparkplug_gaps", "sparkplug_births", "sparkplug_deaths"), 0)
        self._requests: list[str] = []
        self._asked: dict[str, float] = {}

    def decode(self, message: Message, mapping: Mapping) -> list[Reading]:
        if message.topic.startswith("spBv1.0/STATE/"):
            return []
        if message.topic == KEPT_BIRTHS:
            return self._restore(message.payload)
        levels = _TOPIC.fullmatch(message.topic.removeprefix(CERTIFICATES))
        if not levels or (levels[2] == "D") != bool(levels[5]):
            raise BadInput("the topic is not spBv1.0/<group>/<type>/<node>[/<device>]")
        kind, name, device = levels[3], f"{levels[1]}/{levels[4]}", levels[5] or ""
        node = self._nodes.get(name) or Node(name, message.arrived)
        if not (message.payload or kind == "DEATH"):
            return []
        payload = read_payload(message.payload, self.limits)
        if kind == "CMD":
            return self._command(node, device, payload, message.topic)
        if message.topic.startswith(CERTIFICATES) or (message.retained and kind == "BIRTH"):
            return self._certificate(node, device, payload) if kind == "BIRTH" else []
        if message.retained and node.born:
            return []
        node.heard = message.arrived
        if not device and kind in ("BIRTH", "DEATH"):
            return self._birth(node, "", payload) if kind == "BIRTH" else self._end_session(node, payload)
        late = is_late(node, payload)
        gap = [] if late else self._check_sequence(node, payload)
        if kind == "RECORD":  # An event of Cirrus Link's modules, which takes a number like any message.
            return gap
        if kind == "DATA":
            return gap + self._data(node, device, payload, late)
        return gap + (self._birth(node, device, payload) if kind == "BIRTH" else self._death(node, device))

    def in_order(self, messages: Iterable[Message], until: float) -> Iterator[Message]:
        """The messages to decode now, one by one, and those that have waited for their turn up to `until`."""
        for message in messages:
            if self._order.count:
                yield from self._order.overdue(message.monotonic)
            if "spBv1.0/" in message.topic:
                yield from self._take_turn(message)
            else:
                yield message
        if self._order.count:
            yield from self._order.overdue(until)

    @property
    def deadline(self) -> float | None:
        """When a message that `in_order` holds back will have waited long enough."""
        return self._order.deadline if self._order.count else None

    def overhear(self, message: Message) -> None:
        """Take note of a message that the user ignores, since a node numbers those of all its devices."""
        if message.topic.startswith(SPARKPLUG_TOPICS):
            with suppress(BadInput):
                self.decode(message, Mapping())

    def session_lost(self) -> None:
        """The broker kept nothing while the gateway was away, so any birth known so far may have died."""
        self._nodes.forget_all()

    def outgoing(self, prefix: str, now: float, final: bool) -> list[Message]:
        names, self._requests = self._requests, []
        requests = [Message(_topic(name, "NCMD"), rebirth_request(int(now * 1000)), now) for name in names]
        return self._nodes.save(prefix, now, final) + requests

    def saved(self) -> list[bytes]:
        """The payloads from which `recall` would bring back all that it holds."""
        return self._nodes.encoded()

    def recall(self, message: Message) -> list[Reading]:
        """Take a node that `outgoing` or `saved` gave, or a broker's certificate."""
        if message.topic.startswith(CERTIFICATES):
            self.overhear(message)
            return []
        return self._restore(message.payload)

    def _restore(self, saved: bytes) -> list[Reading]:
        if node := self._nodes.restore(saved):
            devices = ((name, node.device(name)) for name in node.devices)
            return [_reading(node, name, device.values) for name, device in devices if device]
        return []

    def counters(self) -> dict[str, int]:
        counts = self._counts | {"sparkplug_waiting": self._order.count}
        return counts if self.settings.format == "sparkplug" or any(counts.values()) else {}

    def _take_turn(self, message: Message) -> Iterable[Message]:
        levels = _TOPIC.fullmatch(message.topic)
        node = levels and levels[3] != "CMD" and self._nodes.get(f"{levels[1]}/{levels[4]}")
        if levels and node and not message.retained and len(message.payload) <= self.limits.payload_bytes:
            with suppress(BadInput):
                payload = read_payload(message.payload, self.limits)
                return self._order.admit(message, node, levels[2] + levels[3], payload)
        return (message,)

    def _check_sequence(self, node: Node, payload: Payload) -> list[Reading]:
        last, missed = node.seq, distance(node, payload.seq)
        node.seq, node.time = payload.seq, payload.time
        if not missed:
            return []
        self._counts["sparkplug_gaps"] += 1
        node.missed = True
        self._ask_for_birth(node)
        error = f"message {payload.seq} follows {last}; values that changed in between are out of date"
        return [Reading(node.name, {}, error=error)]

    def _birth(self, node: Node, name: str, payload: Payload) -> list[Reading]:
        device, metrics = self._describe(payload)
        ended = [] if name else _gone(node, node.devices)
        node = node if name else self._start_session(node, payload, metrics.session)
        self._hold(node, name, device)
        return ended + _with_damage([_reading(node, name, device.values, payload.time)], metrics.damage)

    def _command(self, node: Node, name: str, payload: Payload, topic: str) -> list[Reading]:
        device = node.device(name) or Device()
        metrics = Metrics(payload, device.aliases, device.datatypes, self.limits, birth=False, command=True)
        reading = _reading(node, name, {each.name: each.value for each in metrics.found})
        reading.command, reading.sender, reading.damage = True, topic, metrics.damage
        return reject_if_empty([reading])

    def _certificate(self, node: Node, name: str, payload: Payload) -> list[Reading]:
        """The broker's copy of a birth makes no record. Those of a node and its devices come in any order."""
        device, metrics = self._describe(payload)
        device.certified, device.seq = True, payload.seq or 0
        devices = {name: device}
        if not name and self._nodes.is_news(node, metrics.session, payload.time):
            earlier = node.devices.items()
            devices |= {key: each for key, each in earlier if key and (each.certified or not node.born)}
            node = self._start_session(node, payload, metrics.session)
        elif not name or (name in node.devices and node.devices[name].birth == payload.time):
            return []
        for key, each in devices.items():
            self._hold(node, key, each)
            if node.device(key) and not node.sent_data:
                node.seq = max(node.seq or 0, each.seq)
        return []

    def _describe(self, payload: Payload) -> tuple[Device, Metrics]:
        device = Device(birth=payload.time)
        metrics = Metrics(payload, device.aliases, device.datatypes, self.limits, birth=True)
        device.values = {each.name: None if each.historical else each.value for each in metrics.found}
        return device, metrics

    def _hold(self, node: Node, name: str, device: Device) -> None:
        self._nodes.put(node, name, device)
        self._nodes.changed(node.name, urgent=True)
        self._counts["sparkplug_births"] += 1

    def _start_session(self, earlier: Node, payload: Payload, session: int | None) -> Node:
        self._nodes.drop(earlier.name)
        return Node(earlier.name, earlier.heard, {}, session, payload.seq, payload.time, True, payload.time)

    def _end_session(self, node: Node, payload: Payload) -> list[Reading]:
        session = self._describe(payload)[1].session
        if node.session is not None and session not in (None, node.session):
            return []  # The will of an earlier connection, delivered late.
        self._counts["sparkplug_deaths"] += 1
        self._nodes.end_session(node, node.session if session is None else session)
        return _gone(node, node.devices)

    def _death(self, node: Node, name: str) -> list[Reading]:
        self._counts["sparkplug_deaths"] += 1
        gone = _gone(node, [name])
        if name in node.devices:
            self._nodes.put(node, name, Device(birth=node.devices[name].birth))
            self._nodes.changed(node.name, urgent=True)
        return gone

    def _data(self, node: Node, name: str, payload: Payload, late: bool) -> list[Reading]:
        """A late message is scored, or an old number would hide anything, but it replaces no newer value."""
        device = node.device(name) or Device()
        metrics = Metrics(payload, device.aliases, device.datatypes, self.limits, birth=False)
        if metrics.undescribed or not (node.born and node.device(name)):
            self._ask_for_birth(node)
        if metrics.undescribed and node.missed and device.aliases:
            # The node was born again in the gap, so the aliases that are known may mean other metrics.
            self._nodes.end_session(node, node.session)
            return [*_gone(node, node.devices), Reading(node.name, {}, error=metrics.damage)]
        past = [each for each in metrics.found if late or each.historical]
        readings, _ = self._scans(node, name, device, past, late=True)
        present = [each for each in metrics.found if not (late or each.historical)]
        current, values = self._scans(node, name, device, present, late=False)
        if current:
            self._nodes.put(node, name, replace(device, values=values))
            self._nodes.changed(node.name, urgent=False)
        node.sent_data = True
        return _with_damage(readings + current or [_reading(node, name, {})], metrics.damage)

    def _scans(
        self, node: Node, name: str, device: Device, metrics: list[Metric], *, late: bool
    ) -> tuple[list[Reading], dict[str, Any]]:
        """Readings in time order, and the values after the last. A metric that comes again starts another."""
        scans: list[dict[str, Metric]] = []
        for metric in sorted(metrics, key=lambda each: each.time):
            if not scans or metric.name in scans[-1]:
                scans.append({})
            scans[-1][metric.name] = metric
        self.check_count(len(scans))
        readings, values = [], device.values
        for scan in scans:
            values = values | {key: each.value for key, each in scan.items()}
            readings.append(_reading(node, name, values, max(each.time for each in scan.values()), late=late))
            if len(readings) * len(values) > self.limits.held_values:
                raise self.limits.exceeded("held_values")
        return readings, values

    def _ask_for_birth(self, node: Node) -> None:
        if not self.settings.rebirth:
            return
        self._asked = {
            name: at for name, at in self._asked.items() if abs(node.heard - at) < _REBIRTH_SECONDS
        }
        if node.name not in self._asked and max(len(self._asked), len(self._requests)) < _MOST_REBIRTHS:
            self._asked[node.name] = node.heard
            self._requests.append(node.name)


def _reading(
    node: Node, device: str, values: dict[str, Any], time: int = 0, *, late: bool = False
) -> Reading:
    topic = f"{_topic(node.name, 'DDATA')}/{device}" if device else _topic(node.name, "NDATA")
    source = f"{node.name}/{device}" if device else node.name
    seconds = parse_time(time / 1000) if time else None
    return Reading(source, dict(values), seconds, late=late, join="parts", topic=topic)


def _with_damage(readings: list[Reading], damage: str | None) -> list[Reading]:
    readings[-1].damage = damage
    return reject_if_empty([each for each in readings if each.values or each.damage])


def _gone(node: Node, names: Iterable[str]) -> list[Reading]:
    devices = ((name, node.device(name)) for name in names)
    gone = [_reading(node, name, dict.fromkeys(device.values)) for name, device in devices if device]
    return [replace(each, event=False) for each in gone]


def _topic(node: str, kind: str) -> str:
    return f"spBv1.0/{node.replace('/', f'/{kind}/')}"
