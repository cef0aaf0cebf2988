"""What the engineer knows about a field and the history does not: the config's `[[fields]]` tables."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase
from math import isfinite
from typing import Any

import msgspec
from msgspec import Struct, structs

from cps_edge.errors import UserError, excerpt
from cps_edge.input.plan import Plan
from cps_edge.model.manifest import Field, Role
from cps_train.data.names import find_column, listing
from cps_train.data.rows import Dataset

KEY = "fields"


class Knowledge(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    source: str | None = None
    """A name, or a pattern with `*`. With neither this nor `kind`, it is about all that have the field."""
    kind: str | None = None
    min: float | None = None
    max: float | None = None
    """Hard limits, which hold besides all that is learned."""
    allow: tuple[float, float] | None = None
    """Any value between these is fine, at any time. It replaces all that is learned of the field."""
    ignore: bool | None = None
    important: bool | None = None
    role: Role | None = None
    """In place of the one that `fit` finds."""
    keep: tuple[datetime, ...] | None = None
    """A time in each stretch that stands out but was normal, and so is not to be left out."""

    def __post_init__(self) -> None:
        numbers = [each for each in (self.min, *(self.allow or ()), self.max) if each is not None]
        if not all(map(isfinite, numbers)) or numbers != sorted(numbers):
            raise ValueError(
                f"for {self.name!r}, `min`, `allow` and `max` must be finite, and rise in that order"
            )
        if self.role and self.source:
            raise ValueError(
                f"for {self.name!r}, `role` holds for a whole kind, so give `kind` and no `source`"
            )

    def is_about(self, source: str | None) -> bool:
        return self.source in (None, source) or (
            source is not None and fnmatchcase(source, self.source or "")
        )


def knowledge_of(
    entries: Iterable[Knowledge], source: str | None, fields: Sequence[Field]
) -> dict[int, Knowledge]:
    """By the field's position. Where entries disagree, one that names the source wins, and then the later."""
    positions = {field.name: index for index, field in enumerate(fields)}
    known: dict[int, Knowledge] = {}
    for entry in sorted(entries, key=lambda each: each.source is not None):
        if entry.name in positions and entry.is_about(source):
            given = {key: value for key, value in structs.asdict(entry).items() if value is not None}
            earlier = structs.asdict(known.get(positions[entry.name], entry))
            try:
                known[positions[entry.name]] = Knowledge(**earlier | given)
            except ValueError as error:
                raise UserError(f"the config's [[fields]] tables disagree: {error}") from None
    return known


def stored_knowledge(config: dict[str, Any]) -> tuple[Knowledge, ...]:
    return msgspec.convert(config.get(KEY, ()), tuple[Knowledge, ...])


def informed(dataset: Dataset, entries: Iterable[Knowledge]) -> Dataset:
    """With the entries that are about it, which its model will then carry through every update."""
    own = [found for entry in entries if (found := _as_about(entry, dataset))]
    own = list(dict.fromkeys([*(each for each in stored_knowledge(dataset.config) if each not in own), *own]))
    return replace(dataset, config=dataset.config | {KEY: msgspec.to_builtins(own)}) if own else dataset


def commanded(entry: Knowledge, plan: Plan | None) -> Iterator[tuple[str, str]]:
    """The topic and field of each command that an entry is about."""
    for route in plan.routes if plan else ():
        if route.command and (name := find_column(entry.name, route.fields)):
            yield from ((topic, name) for topic, source in route.topics if entry.is_about(source))


def require_all_used(datasets: Sequence[Dataset], entries: Iterable[Knowledge]) -> None:
    """A limit that a typing error has switched off is worse than none."""
    for entry in entries:
        if any(_as_about(entry, each) for each in datasets):
            continue
        names = dict.fromkeys(field.name for each in datasets for field in each.fields)
        if not find_column(entry.name, names):
            problem = f"the model has no such field; it has {listing(names)}"
        else:
            having = [each for each in datasets if find_column(entry.name, [f.name for f in each.fields])]
            sources = listing(name for each in having for name in each.train.by_source() if name) or "unnamed"
            kinds = listing(each.name for each in having if each.name) or "unnamed"
            problem = (
                f"its `source` or `kind` matches nothing; that field's sources are {sources}, of kind {kinds}"
            )
        raise UserError(f"the config's [[fields]] names {excerpt(entry.name)}, but {problem}")


def require_own_baselines(
    entries: Iterable[Knowledge], sources: Iterable[str], learned: Collection[str]
) -> None:
    """What is said of a source is kept in its baseline, so it must have one."""
    named = [each for each in entries if each.source is not None]
    if short := [
        name for name in sources if name not in learned and any(each.is_about(name) for each in named)
    ]:
        raise UserError(
            f"the config's [[fields]] names {listing(short)}, with too little history for a baseline"
        )


def _as_about(entry: Knowledge, dataset: Dataset) -> Knowledge | None:
    fields = {field.name: field for field in dataset.fields}
    name = find_column(entry.name, fields)
    if not name or entry.kind not in (None, dataset.name):
        return None
    if not any(map(entry.is_about, dataset.train.source_names or (None,))):
        return None
    if fields[name].vocabulary is not None and {entry.min, entry.max, entry.allow} != {None}:
        raise UserError(f"the config gives limits for {excerpt(name)}, which is text")
    if fields[name].vocabulary is not None and entry.role in ("reading", "counter", "angle"):
        raise UserError(f"the config calls {excerpt(name)} a {entry.role}, but it is text")
    return structs.replace(entry, name=name, kind=None)
