"""From messages to records: by the plan for the topics that it knows, and by a few fixed rules for others."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from cps_edge.input.clock import stated_offset, utc_offset
from cps_edge.input.intake import Intake
from cps_edge.input.join import Held, Rows
from cps_edge.input.plan import ROOTS, Plan, Route, is_command_topic, overruled, stem
from cps_edge.input.reading import Reading
from cps_edge.input.record import Message, Notice, Record
from cps_edge.input.settings import MAX_TEXT, InputSettings, JoinMode

STALE_SECONDS = 900.0
"""The least for which a polled value is good: three times the slowest usual reporting period."""
_FORGOTTEN_SECONDS = 3_600.0
_MOST_JOINED_VALUES = 1_000_000
_MOST_NOTICES, _NAMED = 20_000, 32
_MOST_COMMAND_VALUES, _SUMMER_TIME = 1_000, 3_600


class Wanted(NamedTuple):
    """The fields and sources that a model uses."""

    kinds: Sequence[frozenset[str]] = ()
    """Each kind's fields."""
    sources: Mapping[str, int] = {}
    """The kind of each source that the model knows."""


class _Planned(NamedTuple):
    route: Route
    fields: frozenset[str]
    source: str


class Assembler:
    def __init__(self, settings: InputSettings, plan: Plan | None = None, wanted: Wanted = Wanted()) -> None:  # noqa: B008
        self.settings = settings = overruled(plan.input, settings) if plan else settings
        self.intake, self._rows = Intake(settings), Rows(settings.join.wait, settings.join.stale)
        self.counts = Counter(dict.fromkeys(("messages_held", "messages_retained", "messages_ignored"), 0))
        self.notices: deque[Notice] = deque(maxlen=_MOST_NOTICES)
        self.overhear: Callable[[Reading], None] | None = None
        """Called with each reading as it was sent, before any joining."""
        self.held_values = 0
        self._held: dict[str, Held] = {}
        self._wanted, self._fields = wanted, frozenset[str]().union(*wanted.kinds)
        self.intake.decoder.fields = self._fields
        self._has_plan, self._swept = plan is not None, -math.inf
        self._guessed_zone = plan.timezone if plan and plan.zone_guessed else None
        self._routes: dict[tuple[str, str], _Planned] = {}
        self.planned: dict[str, tuple[tuple[str, Route], ...]] = {}
        """Each source's topics."""
        for route in plan.routes if plan else ():
            fields = frozenset(route.fields)
            for topic, source in route.topics:
                source = topic if source == topic else source  # One copy serves both.
                self._routes[topic, source] = _Planned(route, fields, source)
                self.planned[source] = (*self.planned.get(source, ()), (topic, route))

    @property
    def deadline(self) -> float | None:
        """When something next falls due, by the monotonic clock."""
        rows, messages = self._rows.deadline, self.intake.decoder.deadline
        return rows if messages is None else messages if rows is None else min(rows, messages)

    def assemble(self, messages: Iterable[Message], until: float = -math.inf) -> list[Record]:
        """Take messages, and then the rows that fall due by the monotonic time `until`."""
        records = []
        for message in self.intake.decoder.in_order(messages, until):
            records += self._rows.due(message.monotonic)
            readings = self.intake.read(message)
            if rows := self.add_all(readings):
                records += rows
                if self._guessed_zone and (offset := stated_offset(message.payload)):
                    for row in rows:
                        shift = offset - utc_offset(self._guessed_zone, row.time)
                        row.shift = shift if abs(shift) == _SUMMER_TIME else 0.0
            else:
                fate = "retained" if message.retained else "held" if readings else "ignored"
                self.counts[f"messages_{fate}"] += 1
        return records + self._rows.due(until)

    def add_all(self, readings: Iterable[Reading]) -> list[Record]:
        """The rows that one message's readings end. A reading that cannot be used is a row with an error."""
        rows: list[Record] = []
        room = _MOST_JOINED_VALUES
        for reading in readings:
            if room < 0:
                reading.error = f"the message's records have over {_MOST_JOINED_VALUES} values once joined"
            for row in self._add(reading):
                rows.append(row)
                room -= len(row.values)
        return rows

    def saved(self) -> Iterator[tuple[Reading, dict[str, Any]]]:
        """The held values that the next message would not bring again, for a snapshot."""
        for held in self._held.values():
            topics = list(held.saved())
            if held.planned or len(topics) > 1 or any(self._mode(each) != "parts" for each, _ in topics):
                yield from topics

    def _add(self, reading: Reading) -> list[Record]:
        if self.overhear:
            self.overhear(reading)
        planned = self._routes.get((reading.sender, reading.source))
        if not (planned or reading.named):
            planned = self._routes.get((reading.sender, stem(reading.source) or ""))
        if reading.notice:
            self._notice(reading, planned.source if planned else reading.source, *reading.notice)
        if reading.error:
            reading.values = {}
            return [reading.alone(planned.source if planned else self._known_as(reading))]
        if (planned.route.command if planned else self._is_new_command(reading)) and not reading.whole:
            return self._command(reading, planned)
        if planned and not reading.whole:
            return self._by_plan(reading, planned)
        source = reading.source if reading.whole else self._known_as(reading)
        from_a_table = source in self._wanted.sources and source not in self.planned
        if self._has_plan and reading.event and not (reading.trusted or from_a_table):
            self._notice(reading, source, "new-source", f"The plan does not know the topic {reading.sender}.")
        _keep_only(reading, self._fields)
        if source in self.planned and not reading.trusted:
            # The topic names a planned source but is not one of its topics, so it must not enter that
            # source's past.
            return [reading.aside(source)] if reading.event else []
        return self._by_fixed_rules(reading, source)

    def _is_new_command(self, reading: Reading) -> bool:
        if reading.command or not (self._has_plan and is_command_topic(reading.sender)) or reading.trusted:
            return reading.command
        source = self._known_as(reading)
        return source in self.planned or source not in self._wanted.sources

    def _command(self, reading: Reading, planned: _Planned | None) -> list[Record]:
        """Without a plan nothing is known of commands. A retained one was given long ago."""
        if not (self._has_plan and reading.event and reading.values):
            return []
        if not (planned and planned.route.timed):
            reading.time = None
        reading.values = {
            name[:80]: reading.values[name] for name in islice(reading.values, _MOST_COMMAND_VALUES)
        }
        device = next(
            (e for e in (stem(reading.source), f"{ROOTS[0]}{stem(reading.source)}") if e in self.planned),
            None,
        )
        record = reading.aside(planned.source if planned else device or reading.source)
        record.command = reading.sender
        return [record]

    def _mode(self, reading: Reading, route: Route | None = None) -> JoinMode:
        return reading.mode or self.settings.join.mode or (route.mode if route else reading.join or "parts")

    def _notice(
        self, reading: Reading, source: str, label: str, detail: str, fields: tuple[str, ...] = ()
    ) -> None:
        self.notices.append(Notice(reading.monotonic, source, label, detail, fields))

    def _by_plan(self, reading: Reading, planned: _Planned) -> list[Record]:
        route, fields, source = planned
        if reading.retained and route.renamed:  # A snapshot has them under their names in a record.
            reading.values = {k.removeprefix(f"{reading.sender}."): v for k, v in reading.values.items()}
        _keep_only(reading, fields)
        if reading.others and reading.event:
            detail = f"The plan does not know {', '.join(reading.others[:8])} on {reading.sender}."
            self._notice(reading, source, "new-field", detail, reading.others[:8])
        if not (route.timed or reading.trusted):
            reading.time = None
        mode = self._mode(reading, route)
        if route.renamed:
            reading.values = {route.name_of(reading.sender, k): v for k, v in reading.values.items()}
        if reading.late or mode == "off" or (mode == "parts" and not route.shared):
            return [reading.alone(source)] if reading.event else []
        if not reading.values and (mode != "parts" or reading.others):
            return []
        if (held := self._held.get(source)) is None:
            held = self._held[source] = Held(source, planned=True)
            for topic, own in self.planned[source]:
                held.awaited.update(own.name_of(topic, each) for each in own.awaited)
                held.stale.update((own.name_of(topic, each), seconds) for each, seconds in own.stale.items())
        covered = (
            reading.values if mode == "tags" else [route.name_of(reading.sender, e) for e in route.fields]
        )
        return self._join(held, reading, covered, mode)

    def _join(
        self, held: Held, reading: Reading, covered: Iterable[str], mode: JoinMode, settled: bool = True
    ) -> list[Record]:
        self.held_values -= len(held.origins)
        rows = self._rows.add(held, reading, list(covered), mode != "parts", settled=settled)
        self.held_values += len(held.origins)
        return rows

    # The fixed rules.

    def _known_as(self, reading: Reading) -> str:
        """The name that a reading's source had in training, or else its own."""
        name, known = reading.source, self._wanted.sources
        if not known or name in known or reading.named:
            return name
        names = (stem(name), *(f"{name}/{tag}" for tag in (reading.series or {}).values()))
        return next((each for each in names if each and each in known and each not in self.planned), name)

    def _is_whole(self, source: str, fields: Mapping[str, object]) -> bool:
        kinds, kind = self._wanted.kinds, self._wanted.sources.get(source)
        return any(map(fields.keys().__ge__, kinds if kind is None else kinds[kind : kind + 1]))

    def _by_fixed_rules(self, reading: Reading, source: str) -> list[Record]:
        mode, topic, streams = self._mode(reading), reading.sender, self.settings.streams
        apart = reading.named or source in self._wanted.sources or streams
        key = source if apart else stem(source) or source
        held = self._held.get(key)
        own = [name for name, origin in held.origins.items() if origin.sender == topic] if held else []
        pairs = reading.named or (topic.startswith(ROOTS) and not (streams and source == topic))
        complete = mode == "parts" and not (
            own or reading.series or (pairs and not self._is_whole(source, reading.values))
        )
        useless = not (held or reading.values or mode == "tags")
        if reading.whole or reading.late or mode == "off" or complete or useless:
            return [reading.alone(source)] if reading.event else []
        if held and held.origins and not (reading.values or (own and mode == "parts")):
            return []
        rows: list[Record] = []
        if held and held.origins and not own:
            if not reading.named and (device := _another_device(held, reading)):
                reading.source, reading.named = device, True
                return self._by_fixed_rules(reading, device)
            if held.name != key and source != held.name:
                held.name, held.replaces = key, held.name
        if not (held := self._room_for(held, key, source, reading)):
            return [reading.alone(source)] if reading.event else []
        if len(own) < len(held.origins):
            rows = self._disputed(held, reading)
        covered = dict.fromkeys((*own, *reading.values) if mode != "tags" else reading.values)
        if reading.event:
            held.awaited.update(covered)
        if mode == "parts" and topic.startswith(ROOTS[0]):
            pause = reading.monotonic - held.origins[own[0]].monotonic if own else 0.0
            held.stale.update(dict.fromkeys(covered, max(STALE_SECONDS, 3 * pause)))
        settled = held.rows > 0 or self._is_whole(source, dict.fromkeys((*held.fresh, *covered)))
        return self._join(held, reading, covered, mode, settled) + rows

    def _disputed(self, held: Held, reading: Reading) -> list[Record]:
        """One topic's value never overwrites another's. Where they differ, it is judged by itself."""
        values, disputed = reading.values, {}
        for name in [e for e in values if e in held.origins and held.origins[e].sender != reading.sender]:
            if (value := values.pop(name)) != held.values.get(name) and not (
                reading.series and name in reading.series
            ):
                disputed[name] = value
        row = reading.aside(held.name)
        row.values = disputed
        return [row] if disputed and reading.event else []

    def _room_for(self, held: Held | None, key: str, source: str, reading: Reading) -> Held | None:
        limits, known = self.settings.limits, self._wanted.sources

        def has_room() -> bool:
            new = len(reading.values.keys() - held.origins.keys() if held else reading.values)
            sources = len(self._held) + (not held) - len(known)
            return not new or (sources <= limits.sources and self.held_values + new <= limits.held_values)

        if not (source in known or has_room()):
            self._forget_strays(reading.monotonic, but=held)
            if not has_room():
                self._notice(reading, "", "many-sources", f"The gateway is {limits.exceeded('held_values')}.")
                return None
        return held or self._held.setdefault(key, Held(source))

    def _forget_strays(self, now: float, but: Held | None) -> None:
        if now - self._swept < _FORGOTTEN_SECONDS / 6:
            return
        self._swept = now
        for key, held in list(self._held.items()):
            heard = max((each.monotonic for each in held.origins.values()), default=-math.inf)
            needed = held is but or held.open or held.planned or key in self._wanted.sources
            if not needed and now - heard > _FORGOTTEN_SECONDS * max(held.rows, 1):
                self.held_values -= len(self._held.pop(key).origins)


def _keep_only(reading: Reading, fields: frozenset[str]) -> None:
    """Drop unused values at once, since a small payload can flatten to megabytes of names."""
    values = reading.values
    if not fields.issuperset(values):
        reading.others = tuple(name[:80] for name in islice((e for e in values if e not in fields), _NAMED))
        reading.values = {name: value for name, value in values.items() if name in fields}


def _another_device(held: Held, reading: Reading) -> str | None:
    """A name for a second device, if all of a reading's numbers are already fields of another topic or
    series."""
    numbers = [name for name, value in reading.values.items() if type(value) is not str]
    if not numbers or not held.origins.keys() >= set(numbers):
        return None
    theirs = held.origins[numbers[0]].series or {}
    tags = [tag for key, tag in (reading.series or {}).items() if theirs.get(key) != tag]
    return "/".join([reading.source, *tags])[:MAX_TEXT]
