"""Working out, from a site's messages, the settings that read them."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cps_edge.discovery.shapes import Shape, shape_of
from cps_edge.input.record import Message
from cps_edge.input.settings import InputSettings, Mapping


class Discovered(NamedTuple):
    input: InputSettings
    """The user's settings, which overrule, and then those that were found."""
    filters: tuple[str, ...]
    """Whole trees that cover the telemetry topics."""
    findings: tuple[str, ...]
    """Sentences for the user."""


def discover(messages: Iterable[Message], given: InputSettings) -> Discovered:
    shapes: dict[str, Shape] = {}
    for message in messages:
        if message.topic not in shapes or shapes[message.topic].keys is None:
            shapes[message.topic] = shape_of(message)
    found = [msgspec.convert({"topic": t, **s.keys}, Mapping) for t, s in shapes.items() if s.keys]
    trees = {f"{t.partition('/')[0]}/#" for t, s in shapes.items() if s.keys is not None}
    return Discovered(replace(given, mapping=(*given.mapping, *found)), tuple(sorted(trees)), ())
