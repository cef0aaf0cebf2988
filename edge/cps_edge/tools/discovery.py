"""What each topic on a broker seems to publish, and a first config that reads it."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cps_edge.config import PATH_KEYS, VERSION, Config
from cps_edge.discovery.shapes import SPARKPLUG, Shape, shape_of
from cps_edge.errors import UserError
from cps_edge.input.paths import topic_pattern
from cps_edge.input.record import Message
from cps_edge.input.settings import MAX_TEXT, InputSettings
from cps_edge.mqtt.settings import BrokerSettings
from cps_edge.mqtt.topics import MAX_FILTERS
from cps_edge.pipeline import Pipeline
from cps_edge.tools.inventory import Inventory
from cps_edge.tools.table import table

_MOST_TOPICS = 10_000
_SHAPED = 20
"""Messages of each topic whose shape is worked out."""
_MOST_KEPT, _MOST_KEPT_BYTES = 50_000, 20_000_000
"""The messages on which the config is tried."""
_SHOWN = 40


@dataclass
class _Topic:
    messages: int = 0
    shapes: list[Shape] = field(default_factory=list)

    @property
    def shape(self) -> Shape:
        """The commonest one that holds telemetry: a keep-alive says nothing of a topic."""
        return _commonest([each for each in self.shapes if each.keys is not None] or self.shapes)


class Discovery:
    def __init__(self, config: Config) -> None:
        # With no model there is nothing that a birth must be asked for.
        self.listening = replace(config, topics=config.topics or ("#",), input=InputSettings())
        self._config = config
        self._topics: dict[str, _Topic] = {}
        self._kept: list[Message] = []
        self._bytes = 0

    def take(self, messages: Iterable[Message]) -> None:
        for message in messages:
            usable = len(message.topic) <= MAX_TEXT and message.topic.isprintable()
            if not usable or (message.topic not in self._topics and len(self._topics) >= _MOST_TOPICS):
                continue
            topic = self._topics.setdefault(message.topic, _Topic())
            topic.messages += 1
            if len(topic.shapes) < _SHAPED:
                topic.shapes.append(shape_of(message))
            if len(self._kept) < _MOST_KEPT and self._bytes < _MOST_KEPT_BYTES:
                # A retained message shows its device's fields as well as any other.
                self._kept.append(replace(message, retained=False))
                self._bytes += len(message.payload)

    def report(self) -> list[str]:
        if not self._topics:
            raise UserError("nothing arrived; check the broker's ACL, name a --topic, or add --seconds")
        rows = [(name, f"{each.messages:,}", each.shape.description) for name, each in self._topics.items()]
        more = [(f"and {len(rows) - _SHOWN:,} more", "", "")] if len(rows) > _SHOWN else []
        lines = table(("Topic", "Messages", "Seems to hold"), [*sorted(rows)[:_SHOWN], *more])
        settings = self._settings()
        if not settings["topics"]:
            return lines[:-1]
        if SPARKPLUG in self._shapes().values() and settings["input"].get("format") != "sparkplug":
            lines += ["Sparkplug is left out, as it needs a config of its own: add --topic 'spBv1.0/#'.", ""]
        return [*lines, *self._try(settings)]

    def config_text(self) -> str:
        settings = self._settings()
        if not settings["topics"]:
            raise UserError("no topic seems to hold telemetry; listen for longer with --seconds")
        given = msgspec.to_builtins(self._config)
        login = {key: given[key] for key in BrokerSettings.__struct_fields__ if key in given}
        login |= {key: str(Path(login[key]).absolute()) for key in PATH_KEYS if key in login}
        mappings = settings["input"].pop("mapping")
        tables = [
            (
                "# Written by cps-edge check. docs/payloads.md describes each key.",
                {"version": VERSION} | login,
            ),
            ("", {"topics": settings["topics"]}),
            *([("[input]", settings["input"])] if settings["input"] else []),
            *(("[[input.mapping]]", each) for each in mappings),
        ]
        texts = ([head, *(f"{key} = {_toml(each)}" for key, each in keys.items())] for head, keys in tables)
        return "\n\n".join("\n".join(lines).strip() for lines in texts) + "\n"

    def _shapes(self) -> dict[str, Shape]:
        return {name: self._topics[name].shape for name in sorted(self._topics)}

    def _settings(self) -> dict[str, Any]:
        """Whole trees are read, so that a device that was quiet meanwhile is not left out."""
        shapes = self._shapes()
        useful = [name for name in shapes if shapes[name].keys is not None]
        if sum(shapes[name] is SPARKPLUG for name in useful) * 2 > len(useful):
            return {"topics": ["spBv1.0/#"], "input": {"format": "sparkplug", "mapping": []}}
        trees = sorted({_tree(name) for name in useful if shapes[name] is not SPARKPLUG})
        mappings, ignored = [], []
        for tree in trees:
            own = {name: shape for name, shape in shapes.items() if _tree(name) == tree}
            usual = _commonest([shape for shape in own.values() if shape.keys is not None])
            others = {name: shape for name, shape in own.items() if shape.keys != usual.keys}
            for topic, keys in _filters(others, own).items():
                ignored += [topic] if keys is None else []
                mappings += [] if keys is None else [{"topic": topic, **keys}]
            mappings += [{"topic": tree, **usual.keys}] if usual.keys else []
        topics = self._config.topics or (trees if len(trees) <= MAX_FILTERS else ["#"])
        input_keys = {"mapping": mappings} | ({"ignore": ignored} if ignored else {})
        return {"topics": list(topics) if trees else [], "input": input_keys}

    def _try(self, settings: dict[str, Any]) -> list[str]:
        """What `record` would have made of the same messages."""
        pipeline = Pipeline(msgspec.convert(settings["input"], InputSettings))
        wanted = topic_pattern(settings["topics"]).fullmatch
        records = pipeline.assemble([each for each in self._kept if wanted(each.topic)], math.inf)
        inventory, errors = Inventory(), Counter(each.error for each in records if each.error)
        inventory.add(each for each in records if not each.error)
        rejected = table(("Rejected", "Reason"), [(str(n), error) for error, n in errors.most_common(10)])
        return [*inventory.lines(), *(["", *rejected[:-1]] if rejected else [])]


def _commonest(shapes: Sequence[Shape]) -> Shape:
    counts = Counter(map(repr, shapes))
    return max(shapes, key=lambda shape: counts[repr(shape)])


def _tree(topic: str) -> str:
    levels = topic.split("/")
    return "/".join([*levels[: 1 if levels[0] else 2], "#"])


def _filters(topics: dict[str, Shape], everything: dict[str, Shape]) -> dict[str, dict[str, Any] | None]:
    """Filters for some topics of a tree: by their last level alone, where that takes in no other shape."""
    meanings: dict[str, set[str]] = {}
    for name, shape in everything.items():
        meanings.setdefault(_by_last_level(name), set()).add(repr(shape.keys))
    return {
        _by_last_level(name) if len(meanings[_by_last_level(name)]) == 1 else name: shape.keys
        for name, shape in topics.items()
    }


def _by_last_level(topic: str) -> str:
    levels = topic.split("/")
    return "/".join([levels[0], *["+"] * (len(levels) - 2), levels[-1]]) if len(levels) > 2 else topic


def _toml(value: object) -> str:
    """JSON's numbers, switches and arrays are TOML's too. Whatever might steer a terminal is escaped."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + " }"
    text = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
