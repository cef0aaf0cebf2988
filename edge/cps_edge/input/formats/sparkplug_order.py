"""Putting a node's messages back in order. They travel on several topics, so one can overtake another."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from cps_edge.input.formats.sparkplug_nodes import Node, Nodes
from cps_edge.input.formats.sparkplug_payload import Payload
from cps_edge.input.record import Message

WAIT = 2.0
"""Seconds for which a message waits for those before it."""
_SEQUENCE = 256
_MOST_LATE = 16
"""Further back than this, a number more likely means that many messages were missed."""
_MOST_WAITING = 1000


def distance(node: Node | None, seq: int | None) -> int:
    """How many messages lie between the node's last and this one."""
    return 0 if seq is None or node is None or node.seq is None else (seq - node.seq - 1) % _SEQUENCE


def is_late(node: Node, payload: Payload) -> bool:
    """Whether its turn has passed."""
    return distance(node, payload.seq) >= _SEQUENCE - _MOST_LATE and payload.time <= node.time


class Order:
    """Each message that it yields must be decoded before the next, since that moves its node on."""

    def __init__(self, nodes: Nodes, most_bytes: int) -> None:
        self._nodes, self._most_bytes = nodes, most_bytes
        self._early: dict[str, dict[int, tuple[Message, int]]] = {}
        """Messages and their times, by node and `seq`. The node that has waited longest is first."""
        self._bytes = self.count = 0

    @property
    def deadline(self) -> float | None:
        waiting = (message for early in self._early.values() for message, _ in early.values())
        return next(waiting).monotonic + WAIT if self.count else None

    def overdue(self, now: float) -> Iterator[Message]:
        while (deadline := self.deadline) is not None and (
            deadline <= now or self._bytes > self._most_bytes or self.count > _MOST_WAITING
        ):
            yield from self._give_up(next(iter(self._early)), min(deadline, now))

    def admit(self, message: Message, node: Node, kind: str, payload: Payload) -> Iterator[Message]:
        name, now, seq = node.name, message.monotonic, payload.seq
        if kind in ("NBIRTH", "NDEATH"):
            # What was written after a birth belongs to the session that it starts.
            yield from self._give_up(name, now, (kind == "NBIRTH" and payload.time) or math.inf)
        elif seq is not None and distance(node, seq) and not is_late(node, payload):
            early = self._early.get(name, {})
            if seq in early or len(early) >= _SEQUENCE // 2:  # The numbers may have gone round.
                yield from self._give_up(name, now)
            if distance(node, seq):
                self._early.setdefault(name, {})[seq] = message, payload.time
                self._bytes, self.count = self._bytes + len(message.payload), self.count + 1
                return
        yield message
        while due := [
            each for each in self._early.get(name, ()) if not distance(self._nodes.get(name), each)
        ]:
            yield self._release(name, due[0], now)

    def _give_up(self, name: str, now: float, before: float = math.inf) -> list[Message]:
        numbers = [seq for seq, (_, time) in self._early.get(name, {}).items() if time < before]
        numbers.sort(key=lambda seq: distance(self._nodes.get(name), seq))
        return [self._release(name, seq, now) for seq in numbers]

    def _release(self, name: str, seq: int, now: float) -> Message:
        message, _ = self._early[name].pop(seq)
        if not self._early[name]:
            del self._early[name]
        self._bytes, self.count = self._bytes - len(message.payload), self.count - 1
        return replace(message, monotonic=now)
