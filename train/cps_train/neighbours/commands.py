"""Learning a topic's commands: what they may say, when they come, and what follows.

A history holds few of each, so only what would be very unlikely by chance is claimed.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.detect.precision import significant
from cps_edge.input.clock import DAY
from cps_edge.model.commands import Action, Allowed, CommandTopic, Condition, Place, Response
from cps_edge.neighbours.commands import Value, actions_in
from cps_train.neighbours.series import Series, local_times

_FEWEST_FOR_A_CONDITION, _FEWEST_FOR_A_RESPONSE = 10, 4
_CHANCE = 1e-4
"""That a band as narrow would be found in some field, if commands came at random."""
_LARGEST_CODE, _MOST_VALUES, _MOST_FIELDS = 16, 32, 200
_LEEWAY, _STATE_LEEWAY = 0.25, 0.15
"""Of a setting's size, and of the range of a field that a command goes by."""
_MOST_CONDITIONS, _AS_TELLING = 3, 2.0
_HOUR = 3_600.0
_POLLS = (1, 2, 4, 8)
_SERIAL = re.compile(r"(?i)(^|[._/ -])(seq|id|uuid|ts|time|timestamp|nonce|counter|count)$")


class Sent(NamedTuple):
    time: float
    values: dict[str, Value]


def learn_commands(
    topic: str, source: str, sent: Sequence[Sent], site: Mapping[str, Series], zone: str | None
) -> CommandTopic:
    said: dict[str, list[Value]] = {}
    for each in sent:
        for name, value in each.values.items():
            said.setdefault(name, []).append(value)
    fields = {name: _allowed(name, values) for name, values in list(said.items())[:_MOST_FIELDS]}
    switches = tuple(name for name, allowed in fields.items() if allowed == Allowed((0.0, 1.0)))
    times: dict[tuple[str | None, Value], list[float]] = {}
    before: dict[str, Value] = {}
    for each in sent:
        values = {name: value for name, value in each.values.items() if name in fields}
        for field, value in actions_in(switches, before, values):
            if field is None or (fields[field].values and not fields[field].range):
                times.setdefault((field, value), []).append(each.time)
        before |= values
    actions = []
    for (field, value), own in times.items():
        moments = np.array(own)
        conditions = _conditions(moments, site, zone) if len(own) >= _FEWEST_FOR_A_CONDITION else ()
        response = _response(moments, _told(sent, field, value), source, site) if field else None
        actions += [Action(field, value, len(own), conditions, response)] if conditions or response else []
    latest = {name: value for name, value in before.items() if fields[name].range}
    return CommandTopic(topic, source, fields, tuple(actions), latest=latest, switches=switches)


def _allowed(name: str, values: Sequence[Value]) -> Allowed:
    """What says nothing allows anything, as for a serial number."""
    distinct = list(dict.fromkeys(values))
    repeats = 2 * len(distinct) <= len(values) and len(distinct) <= _MOST_VALUES
    numbers = [each for each in distinct if isinstance(each, float)]
    if _SERIAL.search(name):
        return Allowed()
    if len(numbers) < len(distinct):
        return Allowed(tuple(distinct)) if repeats else Allowed()
    if {*numbers} <= {0, 1}:
        return Allowed((0.0, 1.0))
    if 3 * len(distinct) <= len(values) and all(e.is_integer() and abs(e) <= _LARGEST_CODE for e in numbers):
        return Allowed(tuple(sorted(numbers)))
    if len(numbers) == len(values) > _FEWEST_FOR_A_RESPONSE and numbers == sorted(numbers):
        return Allowed()
    low, high = min(numbers), max(numbers)
    margin = max(high - low, _LEEWAY * max(-low, high))
    return Allowed((low, high), (significant(low - margin), significant(high + margin)))


def _fields(site: Mapping[str, Series]) -> Iterator[tuple[Series, int, Place]]:
    for own in site.values():
        for field in own.usable:
            if own.fields[field].vocabulary is None:
                yield own, field, Place(own.name, own.fields[field].name)


def _conditions(times: Floats, site: Mapping[str, Series], zone: str | None) -> tuple[Condition, ...]:
    """The time of day or the fields that are most seldom where they were at each of these times."""
    clock = np.sort(local_times(times, zone) % DAY)
    pauses = np.diff(clock, append=clock[0] + DAY)
    start, arc = float(clock[(pauses.argmax() + 1) % len(clock)]), float(DAY - pauses.max())
    margin, found = max(arc, _HOUR), []
    if arc + 2 * margin < DAY / 2 and times[-1] - times[0] > 3 * DAY:
        usual, allowed = (
            (round(start), round(start + arc)),
            (round(start - margin), round(start + arc + margin)),
        )
        found.append(((arc + 60) / DAY, Condition(None, usual, allowed)))
    fields = list(_fields(site))
    for own, field, place in fields:
        seen, values = own.at(field, times), own.known(field)[1]
        if np.count_nonzero(seen == seen) < max(_FEWEST_FOR_A_CONDITION, 0.8 * len(times)):
            continue
        low, high = float(np.nanmin(seen)), float(np.nanmax(seen))
        margin = max(high - low, _STATE_LEEWAY * float(np.ptp(np.quantile(values, [0.01, 0.99]))))
        band = significant(low - margin), significant(high + margin)
        found.append(
            (float(np.mean((values >= low) & (values <= high))), Condition(place, (low, high), band, own.age))
        )
    best = sorted(found, key=lambda each: each[0])[:_MOST_CONDITIONS]
    if not best or (1 + len(fields)) * len(times) * best[0][0] ** (len(times) - 1) >= _CHANCE:
        return ()
    return tuple(condition for share, condition in best if share <= _AS_TELLING * best[0][0])


def _told(sent: Sequence[Sent], field: str | None, value: Value) -> tuple[Floats, Floats]:
    """The times of the commands that name a field, and whether each gave it this value."""
    times, told = np.array(
        [(e.time, e.values[field] == value) for e in sent if field and field in e.values]
    ).T
    return times, told


def _response(
    times: Floats, told: tuple[Floats, Floats], source: str, site: Mapping[str, Series]
) -> Response | None:
    """The field that most plainly crosses a line after these times; for choice, the source's own."""
    best: tuple[tuple[bool, bool, float], Series, int, Response] | None = None
    for own, field, place in _fields(site):
        (polls, values), before = own.known(field), own.at(field, times)
        after = np.searchsorted(polls, times, side="right")
        known = (before == before) & (after + _POLLS[-1] <= len(polls))
        known[known] = polls[after[known]] - times[known] <= own.age
        if known.sum() < _FEWEST_FOR_A_RESPONSE * (1 if own.name == source else 2):
            continue
        for count, sign in ((count, sign) for count in _POLLS for sign in (1, -1)):
            start, end = (sign * before[known]).max(), (sign * values[after[known] + count - 1]).min()
            gap = (end - start) / np.ptp(values)
            rank = own.name == source, len(np.unique(values[:1000])) <= 2, round(float(gap), 2)
            if gap > 0.3 and (best is None or rank > best[0]):
                later = sign * values[after[known, None] + np.arange(count)] > (start + end) / 2
                delay = (polls[after[known] + later.argmax(axis=1)] - times[known]).max()
                seconds = significant(2 * (delay + own.pace), 2)
                best = (
                    rank,
                    own,
                    field,
                    Response(place, significant(sign * (start + end) / 2), sign > 0, seconds),
                )
    if best is None:
        return None
    _, own, field, response = best
    polls, values = own.known(field)
    there = values > response.threshold if response.rises else values < response.threshold
    latest = np.searchsorted(told[0], polls[1:][there[1:] & ~there[:-1]]) - 1
    exclusive = len(times) > _FEWEST_FOR_A_RESPONSE and bool(told[1][latest[latest >= 0]].all())
    return Response(response.place, response.threshold, response.rises, response.seconds, exclusive)
