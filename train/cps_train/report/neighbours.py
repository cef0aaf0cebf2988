"""Who vouches for whom, in a form that stays small however large the site is."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from cps_edge.model.manifest import Baseline, Field, Kind

_MOST_ROWS = 24
_MANY = 4


def witnesses_by_field(kind: Kind, baseline: Baseline) -> dict[str, list[str]]:
    """For each of a source's fields, the other sources that it is checked against."""
    found: dict[str, dict[str, None]] = {each.name: {} for each in kind.fields}
    for link in baseline.links:
        name = kind.fields[kind.checks[link.check].fields[0]].name
        found[name] |= dict.fromkeys(source for source, _ in link.others(baseline.witnesses))
    return {name: list(own) for name, own in found.items()}


class Row(NamedTuple):
    """A source, or on a large site a group of them."""

    name: str
    fields: int
    vouched: int
    by: Counter[str]
    """For other rows' names, how many of its fields they vouch for."""


class Alone(NamedTuple):
    kind: str
    field: Field
    sources: list[str]


class Vouching:
    def __init__(self, kinds: Iterable[Kind]) -> None:
        self._kinds = {name: kind for kind in kinds for name in kind.baselines}
        self._witnesses = {
            name: witnesses_by_field(kind, kind.baselines[name]) for name, kind in self._kinds.items()
        }
        self._counts = [len(each) for own in self._witnesses.values() for each in own.values()]
        self.sources = len(self._kinds)
        self.is_grouped = self.sources > _MOST_ROWS

    def summary(self) -> str:
        fields, sources = sum(map(bool, self._counts)), sum(any(e.values()) for e in self._witnesses.values())
        if not fields:
            return "No device vouches for another, so each is judged by its own past alone."
        return (
            f"Other devices vouch for {fields:,} of {len(self._counts):,} fields, "
            f"on {sources:,} of {self.sources:,} sources."
        )

    def rows(self) -> list[Row]:
        """Those that vouch for each other stand together, and those with no part in it come last."""
        groups = self._groups()
        fields, vouched = Counter[str](), Counter[str]()
        by: dict[str, Counter[str]] = defaultdict(Counter)
        near: dict[str, set[str]] = {name: set() for name in sorted(groups.values())}
        for source, group in groups.items():
            for witnesses in self._witnesses[source].values():
                others = {groups[each] for each in witnesses if each in groups}
                fields[group] += 1
                vouched[group] += bool(others)
                by[group].update(others)
                near[group] |= others
                for each in others:
                    near[each].add(group)
        order: list[str] = []
        for first in sorted(near, key=lambda name: not near[name]):
            cluster = [] if first in order else [first]
            for name in cluster:
                cluster += near[name].difference(cluster)
            order += sorted(cluster)
        return [Row(name, fields[name], vouched[name], by[name]) for name in order]

    def by_number(self) -> dict[str, int]:
        """How many fields have no witness, one, two and so on."""
        counts = Counter(min(each, _MANY) for each in self._counts)
        names = ["No witness", "1 device", *(f"{n} devices" for n in range(2, _MANY)), f"{_MANY} or more"]
        return {name: counts[number] for number, name in enumerate(names)}

    def alone(self) -> list[Alone]:
        """The fields that nobody vouches for, each with those sources of a kind on which that is so."""
        found: dict[tuple[str, str], Alone] = {}
        for source, kind in self._kinds.items():
            for field in kind.fields:
                if not self._witnesses[source][field.name]:
                    entry = found.setdefault((kind.name, field.name), Alone(kind.name, field, []))
                    entry.sources.append(source)
        return sorted(found.values(), key=lambda each: each.field.role not in (None, "reading"))

    def _groups(self) -> dict[str, str]:
        if not self.is_grouped:
            return {name: name for name in self._kinds}
        sizes = Counter(kind.name for kind in self._kinds.values())
        named = dict(sizes.most_common(_MOST_ROWS - 1))
        rest = f"all others ({self.sources - sum(named.values()):,})"
        return {
            name: f"{kind.name} ({named[kind.name]:,})" if kind.name in named else rest
            for name, kind in self._kinds.items()
        }
