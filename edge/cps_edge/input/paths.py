"""Finding things in decoded messages and in topics."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from heapq import heappop, heappush
from itertools import count
from typing import Any

from cps_edge.errors import BadInput, excerpt
from cps_edge.input.reading import Reading
from cps_edge.input.settings import MAX_TEXT, Limits, Paths

Branch = dict[str, Any] | list[Any]

ABSENT: Any = object()
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_LEVELS = re.compile(r"topic(?:\[(-?\d+)\]|\[(-?\d+)?:(-?\d+)?\])?")


def alternatives(paths: Paths) -> tuple[str, ...]:
    return (paths,) if isinstance(paths, str) else paths


def find(paths: Paths, *scopes: object) -> Any:
    """What the first path that exists leads to, in the nearest scope that has one; or ABSENT."""
    for scope in scopes:
        for path in alternatives(paths):
            if (found := _follow(path, scope)) is not ABSENT:
                return found
    return ABSENT


def find_scalar(paths: Paths, *scopes: object) -> Any:
    """The same, cut down to size: an envelope's value is read again for each of its records."""
    found = find(paths, *scopes)
    if isinstance(found, dict | list):
        return type(found)()
    return found[: MAX_TEXT + 1] if isinstance(found, str) else found


def _follow(path: str, node: object) -> Any:
    while path:
        if isinstance(node, dict) and path in node:  # The plant's own keys may hold dots.
            return node[path]
        step, _, path = path.partition(".")
        if isinstance(node, dict) and step in node:
            node = node[step]
        elif isinstance(node, list) and step.isdecimal() and int(step) < len(node):
            node = node[int(step)]
        else:
            return ABSENT
    return node


def flatten(readings: Sequence[Reading], limits: Limits) -> None:
    """Join the nested keys and array positions of one message's values with dots.

    Small branches are taken first, so that a limit costs the branch that broke it and not its neighbours.
    """
    values, characters, order = limits.values, limits.payload_bytes, count()
    branches: list[tuple[int, int, Reading, str, Branch, int]] = []

    def expand(reading: Reading, prefix: str, branch: Branch, depth: int) -> None:
        for key, value in branch.items() if isinstance(branch, dict) else enumerate(branch):
            name = f"{prefix}{key}"
            if len(name) > MAX_TEXT:
                reading.damage = reading.damage or f"{excerpt(name)} is longer than {MAX_TEXT} characters"
            elif not isinstance(value, dict | list):
                reading.values[name] = value
            elif value:
                size = len(value) * (len(name) + 1)
                heappush(branches, (size, next(order), reading, f"{name}.", value, depth + 1))

    for reading in readings:
        body, reading.values = reading.values, {}
        if isinstance(body, dict):  # The payload spells these names out, so its size bounds them.
            expand(reading, "", body, 1)
        else:
            heappush(branches, (len(body), next(order), reading, "", body, 1))
    while branches:
        size, _, reading, prefix, branch, depth = heappop(branches)
        if depth <= limits.nesting and len(branch) <= values and size <= characters:
            values, characters = values - len(branch), characters - size
            expand(reading, prefix, branch, depth)
        elif not reading.damage:
            limit = (
                "nesting" if depth > limits.nesting else "values" if len(branch) > values else "payload_bytes"
            )
            reading.damage = f"{excerpt(prefix[:-1]) if prefix else 'the array'} is {limits.exceeded(limit)}"


def as_name(value: object) -> str:
    """Text or a number as the name of a source or field. 4 and 4.0 are the same name."""
    if isinstance(value, int | float):
        value = str(value).removesuffix(".0")
    if not isinstance(value, str) or not 0 < len(value) <= MAX_TEXT:
        raise BadInput(f"{excerpt(value)} is not a name of 1 to {MAX_TEXT} characters")
    return value


def fill(templates: Paths, topic: str, scopes: Sequence[object]) -> str:
    """Replace {topic}, {topic[1]}, {topic[1:-1]} and {any.path}, in the first template that has them all."""

    def replacement(placeholder: re.Match[str]) -> str:
        if levels := _LEVELS.fullmatch(placeholder[1]):
            found = _pick_levels(topic, *(None if bound is None else int(bound) for bound in levels.groups()))
        else:
            found = find_scalar(placeholder[1], *scopes)
        if found is ABSENT:
            raise BadInput(f"the message has nothing for {placeholder[0]} in its mapping")
        return as_name(found)

    *preferred, last = alternatives(templates)
    for template in preferred:
        with suppress(BadInput):
            return as_name(_PLACEHOLDER.sub(replacement, template))
    return as_name(_PLACEHOLDER.sub(replacement, last))


def _pick_levels(topic: str, index: int | None, start: int | None, stop: int | None) -> Any:
    if index is not None:
        start, stop = index, index + 1 or None
    return "/".join(topic.split("/")[start:stop]) or ABSENT


def topic_pattern(topic_filters: Iterable[str]) -> re.Pattern[str]:
    """A pattern whose `fullmatch` accepts what any of the MQTT filters does."""

    def translate(topic_filter: str) -> str:
        levels = ({"+": "[^/]*", "#": ".*"}.get(level, re.escape(level)) for level in topic_filter.split("/"))
        return "/".join(levels).replace("/.*", "(?:/.*)?")

    return re.compile("|".join(map(translate, topic_filters)) or "(?!)", re.DOTALL)
