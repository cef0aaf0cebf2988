"""What a label means: its class, and that class's kind, family, technique and costs."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.errors import UserError
from cps_edge.model.manifest import Class
from cps_train.data.cells import Cells, matches, unique
from cps_train.data.config import ClassRule, Config, Label
from cps_train.data.names import class_key, class_name, column_key, has_word, is_named, listing, natural_order

LABEL_WORDS = "labels?|attack|att|anomaly|anomalous|malicious|intrusion"
MOST_CLASSES = 100
_OPERATING = r"on|off|idle|ready|standby|auto|manual|night|(wait|sleep|run|start|stop|(dis)?charg)\w*"
"""A device may call itself normal beside these states."""
_TECHNIQUES = tomllib.loads(Path(__file__).with_name("techniques.toml").read_text(encoding="utf-8"))


class Naming:
    """The config's class rules, as they apply to its label column."""

    def __init__(self, config: Config) -> None:
        label = column_key(config.label or "")
        self._rules = [rule for rule in config.classes if column_key(rule.column or label) == label]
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
        if class_key(name) in self._faults:
            return Class(name, "fault", rule.family, rule.location, rule.technique or None)
        known = technique_of(name) or technique_of(rule.family or "") if rule.technique is None else None
        return Class(name, "attack", rule.family, rule.location, rule.technique or known)


def looks_like_label(cells: Cells) -> bool:
    name, values = str(cells.name), unique(cells)
    if not 0 < len(values) <= MOST_CLASSES or matches(values, r"-?\d*\.\d*[1-9]\d*").any():
        return False
    named = has_word(name, LABEL_WORDS) or has_word(name, "class|result|marker", last=True)
    values = values[~matches(values, _OPERATING)]
    telling = len(values) > 1 and matches(values, r"(normal|benign|attack|anomaly|malicious)\.?").any()
    return bool(named or telling or is_named(name, "target|y|category|outcome|fault"))


def technique_of(name: str) -> str | None:
    spellings = {key: "|".join(phrases).replace(" ", "[-_ ]?") for key, phrases in _TECHNIQUES.items()}
    found = [key for key, each in spellings.items() if re.search(f"(?i)(?<![a-z])({each})(?![a-z])", name)]
    return found[0] if len(found) == 1 else None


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
            if unheard := sorted(set(keys) - set(positions) - declared):
                raise UserError(f"`costs` names {listing(unheard)}, which is in no row and not in `classes`")
            if keys[0] in positions and keys[1] in positions:
                costs[positions[keys[0]], positions[keys[1]]] = cost
    return costs
