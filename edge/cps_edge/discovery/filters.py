"""Few topic filters for many topics. They reach beyond those seen, so that a quiet device is not left out."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from cps_edge.input.formats.json import PLAIN
from cps_edge.input.settings import Mapping
from cps_edge.mqtt.topics import MAX_FILTERS

_TOGETHER = {"sensors/#", "controllers/#"}


def trees(topics: Iterable[str]) -> tuple[str, ...]:
    found = set(map(_tree, topics))
    found |= _TOGETHER if found & _TOGETHER else set()
    return tuple(sorted(found)) if len(found) <= MAX_FILTERS else ("#",)


def generalise(
    found: dict[str, Mapping | None], particular: set[str], reserved: Iterable[str]
) -> tuple[list[Mapping], list[str]]:
    """Mappings and `ignore` filters that treat each topic as `found` says, and touch none of `reserved`.

    What holds for a `particular` topic is not assumed of others, unless several like it agree.
    """
    meanings = {topic: repr(mapping) for topic, mapping in found.items()}
    under: dict[str, Counter[str]] = defaultdict(Counter)
    for topic in (*found, *reserved):
        for each in _wider(topic):
            under[each][meanings.get(topic, "")] += 1
    ordinary: dict[str, list[str]] = defaultdict(list)
    for topic, mapping in found.items():
        ordinary[_tree(topic)] += [topic] if mapping and topic not in particular else []
    usual = {tree: _commonest(topics, meanings) for tree, topics in ordinary.items() if topics}
    exceptions: dict[str, Mapping | None] = {}
    for topic, mapping in found.items():
        if meanings[topic] != meanings.get(usual.get(_tree(topic), "")):
            agreed = (each for each in _wider(topic)[: None if mapping else 1] if len(under[each]) == 1)
            enough = (each for each in agreed if topic not in particular or under[each].total() > 1)
            exceptions[next(enough, topic)] = mapping
    defaults = {tree: found[topic] for tree, topic in usual.items() if found[topic] != PLAIN}
    mappings = [
        replace(each, topic=topic) for topic, each in (*exceptions.items(), *defaults.items()) if each
    ]
    return mappings, [topic for topic, mapping in exceptions.items() if mapping is None]


def _commonest(topics: list[str], meanings: dict[str, str]) -> str:
    counts = Counter(meanings[topic] for topic in topics)
    return max(topics, key=lambda topic: counts[meanings[topic]])


def _tree(topic: str) -> str:
    levels = topic.split("/")
    return "/".join([*levels[: 1 if levels[0] else 2], "#"])


def _wider(topic: str) -> list[str]:
    """Filters that take in a topic: by its last level, then by its parent."""
    first, *rest = topic.split("/")
    if len(rest) < 2:
        return [topic]
    head = [first] if first else [first, rest.pop(0)]
    return ["/".join([*head, *["+"] * (len(rest) - 1), rest[-1]]), f"{topic.rpartition('/')[0]}/+"]
