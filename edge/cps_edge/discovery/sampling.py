"""An even sample of each topic's messages, taken in one pass and in bounded memory."""

import random
from collections.abc import Iterable
from dataclasses import dataclass, field

from cps_edge.input.record import Message
from cps_edge.input.settings import MAX_TEXT
from cps_edge.mqtt.topics import Inputs

MOST_TOPICS = 100_000
_MOST_MESSAGES = 1024
"""Of one topic."""
_BUDGET, _CEILING = 32_000_000, 128_000_000
"""Past the first, each topic's share of the bytes is halved. Past the second, no more is kept."""
_LARGEST_SHARE, _SMALLEST_SHARE = 4_000_000, 1000
_OVERHEAD = 200
"""The bytes that a kept message takes beside its payload."""


@dataclass(slots=True)
class Sample:
    """Each message had the same chance to be kept. Taking every nth would miss devices that take turns."""

    count: int = 0
    messages: list[Message] = field(default_factory=list)
    size: int = 0
    chance: float = 1.0


class Sampler:
    def __init__(self, payload_bytes: int) -> None:
        self.topics: dict[str, Sample] = {}
        self.passed_over = 0
        """Messages on topics that there was no room for, or whose names are unusable."""
        self._payload_bytes = payload_bytes
        self._is_plants = Inputs(["#"]).match
        self._random = random.Random(0).random
        self._size, self._share = 0, _LARGEST_SHARE

    def take(self, messages: Iterable[Message]) -> None:
        for message in messages:
            # An empty payload only clears a retained message, and says nothing of its topic.
            if message.payload and (sample := self.topics.get(message.topic) or self._open(message.topic)):
                sample.count += 1
                if self._random() < sample.chance:
                    self._keep(sample, message)

    def _open(self, topic: str) -> Sample | None:
        if not self._is_plants(topic):
            return None
        usable = 0 < len(topic) <= MAX_TEXT and topic.isprintable() and not {"+", "#"} & set(topic)
        if usable and len(self.topics) < MOST_TOPICS:
            return self.topics.setdefault(topic, Sample())
        self.passed_over += 1
        return None

    def _keep(self, sample: Sample, message: Message) -> None:
        if len(message.payload) > self._payload_bytes or self._size > _CEILING:
            return
        sample.messages.append(message)
        sample.size += _size(message)
        self._size += _size(message)
        self._thin(sample)
        while self._size > _BUDGET and self._share > _SMALLEST_SHARE:
            self._share //= 2
            for each in self.topics.values():
                self._thin(each)

    def _thin(self, sample: Sample) -> None:
        while len(sample.messages) > (1 if sample.size > self._share else _MOST_MESSAGES):
            sample.chance /= 2
            half = [each for each in sample.messages if self._random() < 0.5]
            sample.messages = half or sample.messages[-1:]
            self._size -= sample.size
            sample.size = sum(map(_size, sample.messages))
            self._size += sample.size


def _size(message: Message) -> int:
    return len(message.payload) + len(message.topic) + _OVERHEAD
