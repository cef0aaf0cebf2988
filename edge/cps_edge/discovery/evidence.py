"""What only many messages can tell about a shape: whether its time is a clock, and which quality is good."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from cps_edge.errors import BadInput
from cps_edge.input.formats import DECODERS
from cps_edge.input.formats.json import PLAIN
from cps_edge.input.reading import Reading
from cps_edge.input.record import Message
from cps_edge.input.settings import OPC_UA, InputSettings, Mapping, Scalar

_ZONE_SECONDS = 600
"""A time with no zone that is further than this from its arrival is local time."""
_FIRST_DATE = 1e9
"""A smaller number is the time since the device started."""
_SIEMENS_GOOD = (2, 3)
_OPC_GOOD = (192, 200, 201, 202, 203, 216)
_OPC_UA_WORDS = re.compile("(?i)good|ok")
_MOST_CODES = 8
_MOST_READINGS = 4096


def read(messages: Iterable[Message], mapping: Mapping, settings: InputSettings) -> Iterator[Reading]:
    """A message that cannot be read is a reading with an `error`."""
    name = mapping.format or settings.format
    decoder = DECODERS["json" if name == "sparkplug" else name](settings)
    mapping = PLAIN if mapping == PLAIN else mapping
    room = _MOST_READINGS
    for message in messages:
        try:
            readings = decoder.decode(message, mapping)
        except BadInput as error:
            readings = [Reading(message.topic, {}, error=str(error))]
        yield from readings[:room]
        # Large batches are cut short, and every message still has its say.
        room = max(room - len(readings), 16)


def has_clock(
    messages: Sequence[Message], mapping: Mapping, settings: InputSettings, *, zoneless: bool
) -> bool:
    """Whether most messages hold a date at the mapping's `time`, and not uptime or local time."""
    votes = []
    for message in messages:
        for reading in islice((each for each in read([message], mapping, settings) if each.values), 1):
            time = reading.time or 0.0
            votes.append(abs(time - message.arrived) < _ZONE_SECONDS if zoneless else time > _FIRST_DATE)
    return 2 * sum(votes) >= len(votes)


def with_good_codes(
    messages: Sequence[Message], mapping: Mapping, settings: InputSettings
) -> tuple[Mapping, list[Scalar]]:
    """The mapping with its `good`, and the codes that were seen if they follow no known standard."""
    values: dict[Scalar, set[tuple[str, str]]] = defaultdict(set)
    of_values = replace(mapping, quality=(), time=())
    of_codes = replace(of_values, value=mapping.quality)
    for reading, codes in zip(
        read(messages, of_values, settings), read(messages, of_codes, settings), strict=False
    ):
        for name, code in codes.values.items():
            if code is not None and reading.values.get(name) is not None:
                values[code].add((name, str(reading.values[name])))
    # A failed sensor stands still, so the good code is the one under which values vary most.
    seen = sorted(values, key=lambda code: -len(values[code]))
    if not seen or isinstance(seen[0], bool):
        return mapping, []
    if any(code in _OPC_GOOD for code in seen[:_MOST_CODES]):
        return replace(mapping, good=_OPC_GOOD), []
    if mapping.quality == "qc" and seen[0] in _SIEMENS_GOOD:
        return replace(mapping, good=_SIEMENS_GOOD), []
    if any(isinstance(code, str) and _OPC_UA_WORDS.match(code) for code in seen[:_MOST_CODES]):
        return replace(mapping, good=OPC_UA), []
    return replace(mapping, good=(seen[0],)), seen[:_MOST_CODES]
