"""Drawing the plan from whole logs."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cps_edge.discovery import discover
from cps_edge.errors import BadInput, UserError, printable
from cps_edge.input.clock import parse_time
from cps_edge.input.formats.sparkplug import CERTIFICATES
from cps_edge.input.intake import Intake
from cps_edge.input.log import LogReader
from cps_edge.input.plan import Plan, Route, overruled
from cps_edge.input.record import Message
from cps_edge.input.settings import InputSettings
from cps_edge.mqtt.topics import MAX_FILTERS, Inputs, without_overlap
from cps_train.plan.routes import Topics, by_source, routes_of
from cps_train.plan.traffic import Traffic

_OFFSET = re.compile(rb'"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:[.,]\d+)?([+-]\d\d:?\d\d)?"')
_OFFSETS_ONE_IN = 97
_ZONE_STEP, _FARTHEST, _CLOCK_ERROR = 1800, 14 * 3600, 10
_MOST_TOPICS, _NAMED = 200_000, 3


@dataclass(frozen=True)
class Drawn:
    plan: Plan
    findings: tuple[str, ...]
    """What was guessed or left out, one sentence each."""
    offsets: list[tuple[float, float]]
    """Some times of arrival, each with the seconds east of UTC that its payload showed."""


def draw_plan(logs: Sequence[Path], given: InputSettings, earlier: Plan | None = None) -> Drawn:
    """What is `given` overrules what `record` was given. An `earlier` plan only gains new sources."""
    reader, offsets = LogReader(), list[tuple[float, float]]()
    for path in logs:
        next(reader.messages(path), None)
    for settings in (*(each.input for each in reader.headers), *([earlier.input] if earlier else ())):
        given = overruled(settings, given)
    chosen = [each for header in reader.headers for each in header.filters if each != "#"]

    reader = LogReader()
    found = discover(_noting_offsets(chain.from_iterable(map(reader.messages, logs)), offsets), given)
    if not found.filters:
        names = ", ".join(each.name for each in logs)
        raise UserError(" ".join([f"no topic in {names} seems to hold telemetry.", *found.findings]))
    settings = replace(found.input, rebirth=False)
    trees = without_overlap([*(earlier.filters if earlier else ()), *(chosen or found.filters)])
    filters = tuple(trees) if len(trees) <= MAX_FILTERS else ("#",)

    sources = by_source(_traffic(logs, settings, filters), settings)
    known = {topic: source for route in (earlier.routes if earlier else ()) for topic, source in route.topics}
    known_sources = set(known.values())
    new = {
        name: topics
        for name, topics in sources.items()
        if name not in known_sources
        and not any(known.get(topic, name) != name and not own.named for topic, own in topics.items())
    }
    routes = [route for name, topics in new.items() for route in routes_of(name, topics, settings)]
    findings = (*found.findings, *_findings(new, routes))
    plan = Plan(settings, filters, _merged([*(earlier.routes if earlier else ()), *routes]))
    return Drawn(
        replace(
            plan, timezone=earlier and earlier.timezone, zone_guessed=bool(earlier and earlier.zone_guessed)
        ),
        findings,
        offsets,
    )


def heard(messages: Iterable[Message], filters: Sequence[str]) -> Iterator[Message]:
    """Those that a gateway with these filters would take in."""
    wanted = lru_cache(_MOST_TOPICS)(Inputs([*filters, f"{CERTIFICATES}#"]).match)
    return (each for each in messages if wanted(each.topic))


def _noting_offsets(messages: Iterator[Message], offsets: list[tuple[float, float]]) -> Iterator[Message]:
    for first in messages:
        if east := _offset(first):
            offsets.append((first.arrived, east))
        yield first
        yield from islice(messages, _OFFSETS_ONE_IN - 1)


def _offset(message: Message) -> float:
    """Seconds east of UTC. A time with no zone shows them by how far it is from its arrival."""
    if not (found := _OFFSET.search(message.payload[:1000])):
        return 0.0
    try:
        wall = parse_time(found[1].decode())
        if found[2]:
            return wall - parse_time((found[1] + found[2]).decode())
    except BadInput:
        return 0.0
    east = round((wall - message.arrived) / _ZONE_STEP) * _ZONE_STEP
    return east if abs(wall - message.arrived - east) < _CLOCK_ERROR and abs(east) <= _FARTHEST else 0.0


def _traffic(
    logs: Sequence[Path], settings: InputSettings, filters: Sequence[str]
) -> dict[tuple[str, str], Traffic]:
    traffic: dict[tuple[str, str], Traffic] = {}
    intake, reader = Intake(settings), LogReader()
    messages = heard(chain.from_iterable(map(reader.messages, logs)), filters)
    for message in intake.decoder.in_order(messages, math.inf):
        for reading in intake.read(message):
            if reading.error or not reading.values:
                continue
            if (own := traffic.get(key := (reading.sender, reading.source))) is None:
                if len(traffic) >= _MOST_TOPICS:
                    raise UserError(f"the logs have over {_MOST_TOPICS:,} topics or sources; ignore some")
                own = traffic[key] = Traffic(
                    reading.named, reading.mode or settings.join.mode or reading.join
                )
            own.add(reading)
    return traffic


def _merged(routes: Iterable[Route]) -> tuple[Route, ...]:
    alike: dict[bytes, tuple[Route, list[tuple[str, str]]]] = {}
    for route in routes:
        alike.setdefault(msgspec.json.encode(replace(route, topics=())), (route, []))[1].extend(route.topics)
    return tuple(replace(route, topics=tuple(topics)) for route, topics in alike.values())


def _findings(sources: dict[str, Topics], routes: Sequence[Route]) -> Iterator[str]:
    clashes = {route.topics[0][1]: route for route in routes if route.renamed}
    for source, route in islice(clashes.items(), _NAMED):
        example = route.name_of(route.topics[0][0], route.renamed[0])
        yield printable(
            f"Several topics of {source} send {route.renamed[0]}, so each has a field of its own, such as "
            f"{example}. If they are separate devices, give each its own `source` in the mapping."
        )
    everyone = (each for topics in sources.values() for each in topics.items())
    if clockless := [topic for topic, own in everyone if own.timed and not own.has_clock]:
        more = f" and {len(clockless) - _NAMED:,} more" * (len(clockless) > _NAMED)
        yield printable(
            f"{', '.join(clockless[:_NAMED])}{more}: the time is often absent or is no date, "
            "so the time of arrival is used."
        )
