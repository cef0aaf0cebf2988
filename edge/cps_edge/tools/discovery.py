"""What each topic on a broker seems to publish, and a first config that reads it."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cps_edge.config import PATH_KEYS, VERSION, Config
from cps_edge.discovery.sampling import Sampler
from cps_edge.discovery.survey import Discovered, survey
from cps_edge.errors import UserError
from cps_edge.input.assembler import Assembler, Wanted
from cps_edge.input.intake import Intake
from cps_edge.input.paths import topic_pattern
from cps_edge.input.record import Message
from cps_edge.mqtt.settings import BrokerSettings
from cps_edge.tools.inventory import Inventory
from cps_edge.tools.table import table

_MOST_KEPT, _MOST_KEPT_BYTES = 50_000, 20_000_000
"""The messages on which the config is tried."""
_SHOWN = 40


class Discovery:
    def __init__(self, config: Config) -> None:
        # With no model there is nothing that a birth must be asked for.
        self.listening = replace(
            config, topics=config.topics or ("#",), input=replace(config.input, rebirth=False)
        )
        self._config = config
        self._sampler = Sampler(config.input.limits.payload_bytes)
        self._kept: list[Message] = []
        self._bytes = 0

    def take(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._sampler.take([message])
            if len(self._kept) < _MOST_KEPT and self._bytes < _MOST_KEPT_BYTES:
                # A retained message shows its device's fields as well as any other.
                self._kept.append(replace(message, retained=False))
                self._bytes += len(message.payload)

    def report(self) -> list[str]:
        if not (topics := self._sampler.topics):
            raise UserError("nothing arrived; check the broker's ACL, name a --topic, or add --seconds")
        rows = [(name, f"{topics[name].count:,}", holds) for name, holds in self._found.holds.items()]
        more = [(f"and {len(rows) - _SHOWN:,} more", "", "")] if len(rows) > _SHOWN else []
        lines = table(("Topic", "Messages", "Seems to hold"), [*rows[:_SHOWN], *more])
        lines += [*self._found.findings, ""] if self._found.findings else []
        return [*lines, *self._try()] if self._found.filters else lines[:-1]

    @property
    def needs_mapping(self) -> bool:
        return bool(self._sampler.topics) and self._found.input != self._config.input

    def config_text(self) -> str:
        if not self._found.filters:
            raise UserError("no topic seems to hold telemetry; listen for longer with --seconds")
        given = msgspec.to_builtins(self._config)
        login = {key: given[key] for key in BrokerSettings.__struct_fields__ if key in given}
        login |= {key: str(Path(login[key]).absolute()) for key in PATH_KEYS if key in login}
        settings = msgspec.to_builtins(self._found.input)
        mappings = settings.pop("mapping", ())
        tables: list[tuple[str, dict[str, Any]]] = [
            (
                "# Written by cps-edge check. docs/payloads.md describes each key.",
                {"version": VERSION} | login,
            ),
            ("", {"topics": self._config.topics or self._found.filters}),
            *([("[input]", settings)] if settings else []),
            *(("[[input.mapping]]", each) for each in mappings),
        ]
        texts = ([head, *(f"{key} = {_toml(each)}" for key, each in keys.items())] for head, keys in tables)
        return "\n\n".join("\n".join(lines).strip() for lines in texts) + "\n"

    @cached_property
    def _found(self) -> Discovered:
        return survey(self._sampler, self._config.input)

    def _try(self) -> list[str]:
        """The records that the config makes of the same messages."""
        wanted = topic_pattern(self._found.filters).fullmatch
        messages, intake = [each for each in self._kept if wanted(each.topic)], Intake(self._found.input)
        fields = frozenset(name for each in messages for found in intake.read(each) for name in found.values)
        records = Assembler(self._found.input, None, Wanted([fields])).assemble(messages, math.inf)
        inventory, errors = Inventory(), Counter(each.error for each in records if each.error)
        inventory.add(each for each in records if not each.error)
        rejected = table(("Rejected", "Reason"), [(str(n), error) for error, n in errors.most_common(10)])
        return [*inventory.lines(), *(["", *rejected[:-1]] if rejected else [])]


def _toml(value: object) -> str:
    """JSON's numbers, switches and arrays are TOML's too. Whatever might steer a terminal is escaped."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + " }"
    if isinstance(value, float):
        return repr(value)
    text = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
