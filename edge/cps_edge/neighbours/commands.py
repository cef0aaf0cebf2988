"""Judging commands: what each says, when it comes, and whether its response follows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf, nan
from typing import NamedTuple

from cps_edge.detect.precision import significant
from cps_edge.detect.verdict import Pattern, Reason
from cps_edge.errors import BadInput
from cps_edge.input.clock import CLOCK_IS_SET, DAY, format_duration, utc_offset
from cps_edge.input.record import Record
from cps_edge.input.values import fold, read_number
from cps_edge.model.commands import Action, CommandTopic, Condition, Place, Response, Rule
from cps_edge.model.manifest import Manifest
from cps_edge.neighbours.neighbourhood import site_zone

Value = float | str
TIMING = "timing"
_ROUTINE = frozenset({"Node Control/Rebirth", "Device Control/Rebirth"})
"""Any Sparkplug host asks for these whenever it has missed a message."""
_BACKLOG_AGREES = 3_600.0
_NEW, _FORBIDDEN, _ILL_TIMED, _IGNORED, _UNCOMMANDED = 10.0, 100.0, 10.0, 10.0, 3.0
"""Scores, which decide the severity."""
_LONGEST_WORD = 80


class Objection(NamedTuple):
    source: str
    pattern: Pattern
    score: float
    reason: Reason


@dataclass(slots=True, eq=False)
class Awaited:
    """A response that has yet to come."""

    topic: CommandTopic
    action: Action
    response: Response
    heard: float
    """When the command arrived, by the monotonic clock."""
    time: float
    objections: Sequence[Objection] = ()
    """Objections to the command's timing. They open an incident once it has taken effect, or has failed
    to."""


def as_value(value: object) -> Value | None:
    try:
        number = float(read_number(value))
    except BadInput:
        return fold(str(value))[:_LONGEST_WORD]
    return number if number == number else None


def actions_in(
    switches: Sequence[str], before: Mapping[str, Value], said: Mapping[str, Value]
) -> list[tuple[str | None, Value]]:
    """What a command changes. With duty and standby pumps, starting either is the same action."""
    found: list[tuple[str | None, Value]] = [(k, v) for k, v in said.items() if before.get(k, v) != v]
    more = sum((value == 1) - (value == 0) for name, value in found if name in switches)
    return [*found, (None, 1.0 if more > 0 else -1.0)] if more and len(switches) > 1 else found


class Commands:
    def __init__(self, manifest: Manifest, is_doubted: Callable[[str], bool]) -> None:
        """`is_doubted` says whether a source's readings are thought to be false."""
        self._is_doubted = is_doubted
        self.topics = {each.topic: each for each in manifest.commands}
        self.said: dict[str, dict[str, Value]] = {}
        """By topic, what each field was last told since the gateway began."""
        self.awaited: list[Awaited] = []
        self._zone, self._latest = site_zone(manifest), -inf
        self._values: dict[Place, tuple[float, float]] = {}
        """The latest value of each watched field, with the monotonic time of its arrival."""
        self._exclusive: dict[Place, list[tuple[CommandTopic, Action, Response]]] = {}
        places: set[Place] = set()
        for topic in manifest.commands:
            self._note_settings(topic.source, topic.latest, inf)
            places.update(each.place for each in topic.rules)
            places.update(each.limit for each in topic.rules if isinstance(each.limit, Place))
            for action in topic.actions:
                places.update(e.place for e in (*action.conditions, action.response) if e and e.place)
                if (response := action.response) and response.exclusive:
                    self._exclusive.setdefault(response.place, []).append((topic, action, response))
        self.watched: dict[str, list[tuple[int, Place]]] = {}
        """By source, the fields that commands depend on."""
        for kind in manifest.kinds if places else ():
            for name in kind.baselines.keys() & {each.source for each in places}:
                own = ((at, Place(name, field.name)) for at, field in enumerate(kind.fields))
                self.watched[name] = [(at, place) for at, place in own if place in places]

    def restore(self, said: Mapping[str, Mapping[str, Value]]) -> None:
        """Take back the saved settings, but no switches, since one may have been thrown while the gateway was
        away."""
        for name, values in said.items():
            if topic := self.topics.get(name):
                self.said[name] = {key: value for key, value in values.items() if key not in topic.switches}
                self._note_settings(topic.source, self.said[name], inf)

    def take_over(self, earlier: "Commands") -> None:
        """Take over the state of a judge that has the same topics."""
        self.said, self.awaited, self._values = earlier.said, earlier.awaited, earlier._values

    def judge(self, record: Record) -> tuple[list[Objection], list[Awaited], list[Awaited]]:
        """What is wrong with a command, the responses that it calls for, and those that it calls off."""
        assert record.command
        topic = self.topics.get(record.command) or CommandTopic(record.command, record.source, {})
        values = ((name, as_value(value)) for name, value in record.values.items() if name not in _ROUTINE)
        said = {name: value for name, value in values if value is not None}
        objections = [*self._against_values(topic, said), *self._against_rules(topic, said)]
        if not topic.fields:
            return objections, [], []
        said = {name: value for name, value in said.items() if name in topic.fields}
        before = self.said.setdefault(topic.topic, {})
        # After a start, the first command is taken to change what it names unless its response is there.
        taken = actions_in(topic.switches, before, said)
        unsure = [(name, value) for name, value in said.items() if name not in before]
        before.update(said)
        self._note_settings(topic.source, said, inf)
        own = [each for each in self.awaited if each.topic.topic == topic.topic]
        off = [e for e in own if e.action.field in said and said[e.action.field] != e.action.value]
        new = []
        for action in topic.actions:
            key, response = (action.field, action.value), action.response
            there = bool(response and self._is_met(response))
            if key in taken or (key in unsure and response and response.place in self._values and not there):
                objections += self._against_timing(topic, action, record)
            if response and not there and key in (*taken, *unsure):
                new.append(Awaited(topic, action, response, record.monotonic, record.time))
        self.awaited = [*(each for each in self.awaited if each not in off), *new]
        return objections, new, off

    def hear(self, record: Record, values: Sequence[float]) -> tuple[list[Objection], list[Awaited]]:
        """Take a watched source's record. Returns the moves that nobody ordered, and the responses."""
        self._latest, objections, met = record.time, [], []
        for at, place in self.watched[record.source]:
            if (value := values[at]) != value:
                continue
            earlier = self._values.get(place, (nan, 0.0))[0]
            self._values[place] = value, record.monotonic
            met += [e for e in self.awaited if e.response.place == place and self._is_met(e.response)]
            for topic, action, response in self._exclusive.get(place, ()):
                moved = earlier == earlier and _passes(response, value) and not _passes(response, earlier)
                told = self.said.get(topic.topic, {}).get(action.field or "", action.value)
                if moved and told != action.value:
                    detail = f"It changed to {value:g} with no command. It always followed {_spelt(action)}."
                    reason = Reason(place.field, value, (), "response", detail=detail)
                    objections.append(Objection(place.source, "unclear", _UNCOMMANDED, reason))
        if met:
            self.awaited = [each for each in self.awaited if each not in met]
        return objections, met

    def give_up(self, awaited: Awaited) -> Objection | None:
        """The response is overdue. It is still awaited, so that a late one ends the incident."""
        if awaited not in self.awaited:
            return None
        place, response = awaited.response.place, awaited.response
        value, heard = self._values.get(place, (None, -inf))
        state = "has not been heard" if heard < awaited.heard else f"is still {value:g}"
        detail = f"{format_duration(response.seconds)} after {_spelt(awaited.action)}, {place} {state}."
        reason = Reason(place.field, value, (), "response", detail=detail)
        return Objection(place.source, "command-ignored", _IGNORED, reason)

    def _is_met(self, response: Response) -> bool:
        return _passes(response, self._values.get(response.place, (nan, 0.0))[0])

    def _note_settings(self, source: str, values: Mapping[str, Value], heard: float) -> None:
        for name, value in values.items():
            place = Place(source, name)
            # A device's own report of the same name is the better evidence.
            if isinstance(value, float | int) and self._values.get(place, (0.0, inf))[1] == inf:
                self._values[place] = value, heard

    def _against_values(self, topic: CommandTopic, said: Mapping[str, Value]) -> Iterator[Objection]:
        for name, value in said.items():
            allowed = topic.fields.get(name)
            if allowed is None:
                detail = f"The history has no such command on {topic.topic}."
                reason = Reason(name[:_LONGEST_WORD], value, (), "command", detail=detail)
                yield Objection(topic.source, "unexpected-command", _NEW, reason)
            elif allowed.range and isinstance(value, float):
                if not allowed.range[0] <= value <= allowed.range[1]:
                    detail = "Outside {:g} to {:g}, where it may be set.".format(*allowed.range)
                    reason = Reason(name, value, allowed.values, "command", allowed.range, detail)
                    yield Objection(topic.source, "setting-change", _NEW, reason)
            elif value not in allowed.values and (allowed.values or allowed.range):
                reason = Reason(
                    name, value, allowed.values, "command", detail="It was never given this value."
                )
                yield Objection(topic.source, "unexpected-command", _NEW, reason)

    def _against_rules(self, topic: CommandTopic, said: Mapping[str, Value]) -> Iterator[Objection]:
        for rule in topic.rules:
            if rule.field in said and rule.value in (None, said[rule.field]) and (why := self._broken(rule)):
                reason = Reason(rule.field, said[rule.field], (), "rule", detail=why)
                yield Objection(topic.source, "unexpected-command", _FORBIDDEN, reason)

    def _broken(self, rule: Rule) -> str | None:
        value, given = self._values.get(rule.place, (nan, 0.0))[0], rule.limit
        limit = self._values.get(given, (nan, 0.0))[0] if isinstance(given, Place) else given
        if not (value > limit if rule.above else value < limit):
            return None
        named = f"{given}, {limit:g}" if isinstance(given, Place) else f"{limit:g}"
        return f"Against your rule: {rule.place} is {value:g}, {'above' if rule.above else 'below'} {named}."

    def _against_timing(self, topic: CommandTopic, action: Action, record: Record) -> list[Objection]:
        breaches = [self._breach(each, action.seen, record) for each in action.conditions]
        if not (breaches and all(breaches)):
            return []
        named = [each for each in topic.switches if each in record.values]
        field = action.field or max(
            named, key=lambda each: (as_value(record.values[each]) == 1) == (action.value == 1)
        )
        spelt = _spelt(action)
        detail = f"{spelt[0].upper()}{spelt[1:]} came {breaches[0]}."
        reason = Reason(field, as_value(record.values.get(field)), (), TIMING, detail=detail)
        return [Objection(topic.source, "unexpected-command", _ILL_TIMED, reason)]

    def _breach(self, condition: Condition, seen: int, record: Record) -> str | None:
        if condition.place:
            value, heard = self._values.get(condition.place, (nan, -inf))
            low, high = condition.allowed
            if record.monotonic - heard > condition.age or low <= value <= high:
                return None
            if self._is_doubted(condition.place.source):
                return None
            usual = " to ".join(f"{significant(each, 4):g}" for each in condition.usual)
            return f"while {condition.place} was {value:g}. The {seen} in the history came at {usual}"
        # Its own time counts only if the site's readings agree, as they do in a backlog.
        agreed = record.trusted or abs(record.time - self._latest) < _BACKLOG_AGREES
        times = [self._time_of_day(each + record.shift) for each in (record.arrived, *[record.time] * agreed)]
        if record.arrived < CLOCK_IS_SET or any(_is_within(each, condition) for each in times):
            return None
        usual = " to ".join(dict.fromkeys(map(_on_the_clock, condition.usual)))
        return f"at {_on_the_clock(times[-1])} site time. The {seen} in the history came at {usual}"

    def _time_of_day(self, time: float) -> float:
        return (time + utc_offset(self._zone, time) if self._zone else time) % DAY


def _passes(response: Response, value: float) -> bool:
    return value > response.threshold if response.rises else value < response.threshold


def _is_within(seconds: float, condition: Condition) -> bool:
    start, end = condition.allowed
    return (seconds - start) % DAY <= end - start


def _on_the_clock(seconds: float) -> str:
    return "{:02}:{:02}".format(*divmod(round(seconds / 60) % 1440, 60))


def _spelt(action: Action) -> str:
    if action.field is None:
        return "a start" if action.value == 1 else "a stop"
    value = action.value if isinstance(action.value, str) else f"{action.value:g}"
    return f"the command {action.field} = {value}"
