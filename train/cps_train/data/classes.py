"""What a label means: its class, and that class's kind, family, technique and costs."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.errors import UserError, excerpt
from cps_edge.model.manifest import Class
from cps_train.data.config import ClassRule, Config, Label
from cps_train.data.names import class_key, class_name, column_key, natural_order


class Naming:
    """The config's class rules, as they apply to its label column."""

    def __init__(self, config: Config) -> None:
        label = column_key(config.label or "")
        self._rules = [
            rule for rule in config.classes if rule.column is None or column_key(rule.column) == label
        ]
        self._by_key = {class_key(rule.name): rule for rule in self._rules}
        self._by_key |= {class_key(value): rule for rule in self._rules for value in rule.values}
        self._faults = self.keys(config.fault)

    def name(self, label: Label) -> str:
        rule = self._by_key.get(class_key(label))
        return rule.name if rule else class_name(label)

    def keys(self, labels: Iterable[Label]) -> set[str]:
        return {class_key(self.name(label)) for label in labels}

    def order(self, name: str) -> tuple[int, tuple[list[str], str]]:
        """A sort key: the config's order, then by name."""
        listed = [rule.name for rule in self._rules]
        return listed.index(name) if name in listed else len(listed), natural_order(name)

    def describe(self, name: str) -> Class:
        """Any class but the normal one."""
        rule = next((rule for rule in self._rules if rule.name == name), ClassRule(name))
        kind: Literal["attack", "fault"] = "fault" if class_key(name) in self._faults else "attack"
        technique = rule.technique
        if technique is None and kind == "attack":
            technique = technique_of(name) or technique_of(rule.family or "")
        return Class(name, kind, rule.family, rule.location, technique or None)


def technique_of(name: str) -> str | None:
    found = [technique for technique, pattern in _techniques().items() if pattern.search(name)]
    return found[0] if len(found) == 1 else None


@cache
def _techniques() -> dict[str, re.Pattern[str]]:
    table = tomllib.loads(Path(__file__).with_name("techniques.toml").read_text(encoding="utf-8"))
    return {
        technique: re.compile(
            rf"(?<![a-z])({'|'.join(phrases).replace(' ', '[-_ ]?')})(?![a-z])", re.IGNORECASE
        )
        for technique, phrases in table.items()
    }


def cost_matrix(config: Config, classes: Sequence[Class]) -> Floats | None:
    """True class by row, verdict by column. A mistake that the config does not price costs 1."""
    if not config.costs:
        return None
    naming = Naming(config)
    positions = {class_key(each.name): position for position, each in enumerate(classes)}
    declared = naming.keys(rule.name for rule in config.classes)
    costs = 1 - np.eye(len(classes))
    for true, row in config.costs.items():
        for verdict, cost in row.items():
            keys = class_key(naming.name(true)), class_key(naming.name(verdict))
            if unheard := [key for key in keys if key not in positions and key not in declared]:
                raise UserError(
                    f"`costs` names {excerpt(unheard[0])}, which is neither a training class nor in `classes`"
                )
            if keys[0] in positions and keys[1] in positions:
                costs[positions[keys[0]], positions[keys[1]]] = cost
    return costs
