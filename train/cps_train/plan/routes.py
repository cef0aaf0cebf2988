"""From each topic's traffic to its route: its source, how it is joined, and what an absent field means."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from cps_edge.arrays import Floats
from cps_edge.input.assembler import STALE_SECONDS
from cps_edge.input.formats.sparkplug import SPARKPLUG_TOPICS
from cps_edge.input.join import PATIENCE
from cps_edge.input.plan import Route, is_command_topic, stem
from cps_edge.input.settings import InputSettings, JoinMode
from cps_train.plan.traffic import NEARLY_ALL, Traffic

_FEWEST_POLLS, _SLOWEST_POLL = 8, 7_200
_FEW_COMMANDS, _COMMAND_SHARE = 200, 0.25
_POLLED_SHARE, _POLL_JITTER = 0.7, 0.25
"""A topic is polled if this share of its pauses is within this share of the usual one."""

Topics = Mapping[str, Traffic]
"""Those of one source."""


def by_source(traffic: Mapping[tuple[str, str], Traffic], settings: InputSettings) -> dict[str, Topics]:
    """sensors/pump and controllers/pump become the source `pump`, unless the user has said otherwise."""
    stems = Counter(stem(name) for name in {name for (_, name), own in traffic.items() if not own.named})
    sources: dict[str, dict[str, Traffic]] = {}
    for (topic, name), own in sorted(traffic.items()):
        paired = not (own.named or settings.streams) and stems[stem(name)] > 1
        sources.setdefault((paired and stem(name)) or name, {})[topic] = own
    return dict(sources)


def routes_of(source: str, topics: Topics, settings: InputSettings) -> Iterator[Route]:
    busiest = max(topics.values(), key=lambda own: own.count)
    commands = {
        topic: own
        for topic, own in topics.items()
        if _carries_commands(topic, own, busiest, len(topics) == 1)
    }
    for topic, own in commands.items():
        fields = tuple(sorted(own.fields))
        yield Route(
            fields=fields, timed=own.has_clock, command=True, lead=own.lead, topics=((topic, source),)
        )
    yield from _of_readings(source, {k: own for k, own in topics.items() if k not in commands}, settings)


def _carries_commands(topic: str, own: Traffic, busiest: Traffic, alone: bool) -> bool:
    """A controller may as well publish its state, as often or as regularly as a sensor does."""
    if not is_command_topic(topic) or topic.startswith(SPARKPLUG_TOPICS):
        return is_command_topic(topic)
    times = own.times(None)
    # A tank that fills and empties at an even pace has its pump started and stopped like clockwork.
    switched = own.toggles >= _POLLED_SHARE * own.count
    polled = not switched and _is_polled(times) and np.median(np.diff(times)) < _SLOWEST_POLL
    rare = own.count < _FEW_COMMANDS if alone else own.count < _COMMAND_SHARE * busiest.count
    return rare and not polled and own.count > 0


def _of_readings(source: str, topics: Topics, settings: InputSettings) -> Iterator[Route]:
    senders = Counter(name for own in topics.values() for name in own.fields)
    modes = {topic: _mode(own, shared=len(topics) > 1) for topic, own in topics.items()}
    parts = {
        topic: {part: own.times(part) for part in (own.arrivals if modes[topic] == "tags" else (None,))}
        for topic, own in topics.items()
    }
    leader = max((times for own in parts.values() for times in own.values()), key=len, default=np.empty(0))
    for topic, own in topics.items():
        fields = tuple(sorted(own.fields))
        route = Route(
            fields=fields,
            mode=modes[topic],
            timed=own.has_clock,
            lead=own.lead,
            shared=len(topics) > 1,
            renamed=tuple(name for name in fields if senders[name] > 1),
            topics=((topic, source),),
        )
        if not route.shared and route.mode != "tags":
            yield replace(route, awaited=fields if route.mode == "changes" else ())
            continue
        awaited, stale = list[str](), dict[str, float]()
        # Tags that are sent only when they change may yet follow, so then a pause ends the round.
        within = PATIENCE * settings.join.wait
        follow = route.mode == "tags" and any(
            _mostly_near(times, leader, within) and not _in_step(times, leader, within) and len(times) > 1
            for times in parts[topic].values()
        )
        for part, times in parts[topic].items():
            names = fields if part is None else (part,)
            if _is_polled(leader) and _in_step(times, leader, within) and not follow:
                awaited += names
            if _is_polled(times) and route.mode != "changes":
                stale |= dict.fromkeys(names, _staleness(times))
        yield replace(route, awaited=tuple(sorted(awaited)), stale=stale)


def held_fields(route: Route, topic: str) -> Iterator[str]:
    """Those that a gateway may not know for a long while after its start, as they are named in records."""
    if route.shared or route.mode in ("changes", "tags"):
        always = route.awaited if route.mode != "changes" else ()
        yield from (route.name_of(topic, name) for name in route.fields if name not in always)


def _mode(own: Traffic, *, shared: bool) -> JoinMode:
    if own.stated:
        return own.stated
    if own.has_single_values and not shared:
        return "tags"
    # A controller's commands set one thing at a time, and leave the others as they are.
    commands = shared and own.count > 0 and not _is_polled(own.times(None))
    incomplete = any(count < own.count for count in own.fields.values())
    return "changes" if own.reports_changes or (commands and incomplete) else "parts"


def _is_polled(times: Floats) -> bool:
    pauses = np.diff(times)
    if len(pauses) < _FEWEST_POLLS:
        return False
    usual = np.median(pauses)
    # A history that was replayed at speed has no pace to speak of, and is one burst.
    return bool(np.mean(abs(pauses - usual) <= max(_POLL_JITTER * usual, 0.05)) >= _POLLED_SHARE)


def _in_step(times: Floats, leader: Floats, within: float) -> bool:
    """Whether it comes in nearly every round of the source's most frequent topic."""
    return len(times) >= NEARLY_ALL * len(leader) and _mostly_near(leader, times, within)


def _mostly_near(times: Floats, others: Floats, within: float) -> bool:
    after = np.searchsorted(others, times - within).clip(max=len(others) - 1)
    return bool(np.mean(abs(others[after] - times) <= within) >= NEARLY_ALL)


def _staleness(times: Floats) -> float:
    """Rounded up, so that devices of one kind share a route."""
    return STALE_SECONDS * max(1, math.ceil(3 * np.quantile(np.diff(times), NEARLY_ALL) / STALE_SECONDS))
