"""Whether a topic carries several devices, and what in its payloads names them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from cps_edge.discovery.shapes import DEVICE, spellings
from cps_edge.input.paths import find_scalar
from cps_edge.input.reading import Reading
from cps_edge.input.settings import Mapping

_LABELS = (
    *(
        "sensor",
        "mac",
        "serial",
        "serialnumber",
        "imei",
        "asset",
        "machine",
        "location",
        "room",
        "host",
        "name",
    ),
    *("enddeviceids.deviceid", "deviceinfo.deveui", "id"),
)
"""These name a device only where two of their values come with the same field."""
_FEW = 10
"""Readings that are too few to show whether names take turns."""
_MOST_PATHS = 32


class Naming(NamedTuple):
    paths: list[str]
    """Together they tell the devices apart. Empty if there is one device."""
    doubtful: list[str]
    """These changed, but not as they do where devices share a topic."""


def find_naming(readings: Sequence[Reading], mapping: Mapping) -> Naming:
    naming = Naming([], [])
    devices: list[tuple[object, ...]] = [() for _ in readings]
    for path, certain in _candidates(readings, mapping).items():
        names = [find_scalar(path, each.values, *each.labels) for each in readings]
        groups: dict[object, list[object]] = defaultdict(list)
        for reading, device, name in zip(readings, devices, names, strict=True):
            if type(name) is str or (certain and type(name) is int):
                groups[device, certain or _first_number(reading)].append(name)
        varied = [each for each in groups.values() if len(set(each)) > 1]
        if path.lower() == "id":  # More often it is the message's own.
            varied = [each for each in varied if _are_recurring_words(each)]
        if any(map(_take_turns, varied)):
            naming.paths.append(path)
            devices = [(*device, str(name)) for device, name in zip(devices, names, strict=True)]
        elif varied:
            naming.doubtful.append(path)
    return naming


def _candidates(readings: Sequence[Reading], mapping: Mapping) -> dict[str, bool]:
    """Paths, the likeliest first, and whether each can only mean a device."""
    paths: dict[str, str] = {}
    tags: list[str] = []
    for reading in readings[:: len(readings) // _FEW + 1]:
        for scope in (reading.values, *reading.labels):
            paths |= spellings(scope) if isinstance(scope, dict) else {}
        tags += reading.labels[0] if mapping.format == "influx" else ()
    tags += [path for path in paths.values() if path.startswith("tags.")]
    certain = ["_source", "bn"] if mapping.records != "*" else ["key"]
    certain = [path for path in certain if _is_used(path, readings)]
    certain += [paths[name] for name in DEVICE if name in paths]
    likely = [paths[name] for name in _LABELS if name in paths]
    # Among tags, `measurement` is the last resort.
    likely = sorted([*likely, *tags], key=lambda path: (path == "measurement", path != "name"))
    usable = [path for path in dict.fromkeys([*certain, *likely]) if not {"{", "}"} & set(path)]
    return {path: path in certain for path in usable[:_MOST_PATHS] if f"{{{path}}}" != mapping.field}


def _is_used(path: str, readings: Sequence[Reading]) -> bool:
    return any(isinstance(each, dict) and path in each for r in readings for each in (r.values, *r.labels))


def _first_number(reading: Reading) -> str:
    return min((name for name, value in reading.values.items() if isinstance(value, int | float)), default="")


def _are_recurring_words(names: list[object]) -> bool:
    return len(set(names)) * 3 <= len(names) and not any(str(name).isdecimal() for name in names)


def _take_turns(names: list[object]) -> bool:
    """Neither one stray message, nor a device that was replaced or renamed."""
    counts = Counter(names)
    if len(names) < _FEW:
        return True
    changes = sum(one != other for one, other in pairwise(names))
    replaced = changes == len(counts) - 1 and len(names) >= _FEW * len(counts)
    return len(names) - max(counts.values()) > 1 and not replaced
