"""Which topics the gateway listens to, and which it writes."""

import hashlib
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import combinations, zip_longest
from urllib.parse import quote

from cps_edge.errors import UserError
from cps_edge.input.paths import topic_pattern

PREFIX = "cps"
BENCH_PREFIX = "cps-bench"
MAX_FILTERS = 256
NAME = re.compile(r"\w[\w.-]{0,63}")
"""A gateway's id, or a prefix."""

_FILTER = re.compile(r"(([^/+#]*|\+)/)*([^/+#]*|\+|#)")
_OUTPUT = "(verdicts/.*|births/.*|orders/.*|alerts|errors|evidence|status|incidents|probe)"
_LONGEST_SOURCE = 512
_MOST_LEVELS = 32
_PORTABLE_LEVELS, _PORTABLE_BYTES = 8, 256
"""What AWS IoT takes, the strictest broker known."""


def check_filter(topic_filter: str) -> None:
    if topic_filter.startswith(("$share/", "$queue/")):
        raise UserError(
            f"{topic_filter} is a shared subscription, which would scatter each source's context, "
            "held values and incidents over several gateways; give each gateway its own topics instead"
        )
    if not (0 < len(topic_filter) <= 1024 and topic_filter.isprintable() and _FILTER.fullmatch(topic_filter)):
        raise UserError(
            f"{topic_filter!r} is not a topic filter: + stands for one whole level, # for the rest"
        )


def check_name(key: str, name: str) -> None:
    """For the id and the prefix, which become part of every topic."""
    if not NAME.fullmatch(name):
        raise UserError(f"the {key} {name!r} must be up to 64 letters, digits, dots, dashes or underscores")


def without_overlap(filters: Sequence[str]) -> list[str]:
    """Filters that cover the same topics, and perhaps more, and of which no two match one topic.

    Under MQTT 5 a broker delivers a message once for each filter that it matches.
    """
    filters = list(dict.fromkeys(filters))
    for first, second in combinations(filters, 2):
        if both := _cover_if_overlapping(first, second):
            return without_overlap([both, *(each for each in filters if each not in (first, second))])
    return filters


def _cover_if_overlapping(first: str, second: str) -> str | None:
    if first.startswith("$") != second.startswith("$"):
        return None
    levels: list[str] = []
    for one, other in zip_longest(first.split("/"), second.split("/")):
        if "#" in (one, other):
            return "/".join([*levels, "#"])
        if one is None or other is None or (one != other and "+" not in (one, other)):
            return None
        levels.append(one if one == other else "+")
    return "/".join(levels)


def overlap(first: str, second: str) -> bool:
    return _cover_if_overlapping(first, second) is not None


def dot_restorer(filters: Sequence[str]) -> Callable[[str], str]:
    """RabbitMQ delivers `spBv1.0/a` as `spBv1/0/a`. Dots that come before any wildcard can be put back."""
    heads = [re.split("[+#]", each)[0] for each in filters]
    changed = [(head.replace(".", "/"), head) for head in heads if "." in head]

    def restore(topic: str) -> str:
        return next((head + topic[len(head) :] for start, head in changed if topic.startswith(start)), topic)

    return restore


def client_id(name: str) -> str:
    return f"cps-edge-{name}"


class Inputs:
    """The topics that carry the plant's data: those that the filters match, less what gateways write."""

    def __init__(self, filters: Sequence[str], prefix: str = PREFIX, name: str = "") -> None:
        for each in filters:
            check_filter(each)
        self.filters = without_overlap(filters)
        undotted = re.escape(f"{prefix}/{name}".replace(".", "/"))
        ours = [f"(({PREFIX}|{re.escape(prefix)})/[^/]+|{undotted})/{_OUTPUT}$"]
        if prefix != BENCH_PREFIX:
            ours.append(f"{BENCH_PREFIX}/")
        # A wildcard in the first level does not match a topic that begins with `$`.
        wanted = "|".join(r"(?!\$)" * (each[0] in "+#") + topic_pattern([each]).pattern for each in filters)
        self.match = re.compile(f"(?!{'|'.join(ours)})(?:{wanted or '(?!)'})", re.DOTALL).fullmatch


class Outputs:
    """The topics of one gateway."""

    def __init__(self, prefix: str, name: str) -> None:
        self._base = f"{prefix}/{name}"
        self.everything = f"{self._base}/#"
        self.alerts = f"{self._base}/alerts"
        self.errors = f"{self._base}/errors"
        self.evidence = f"{self._base}/evidence"
        self.status = f"{self._base}/status"
        self.incidents = f"{self._base}/incidents"
        self.probe = f"{self._base}/probe"
        self.births = f"{self._base}/births"

    def order(self, kind: str) -> str:
        return f"{self._base}/orders/{kind}"

    def part(self, index: int) -> str:
        return f"{self._base}/orders/parts/{index}"

    def verdicts(self, source: str) -> str:
        return f"{self._base}/verdicts/{_as_levels(source)}"


@lru_cache(maxsize=1024)
def _as_levels(source: str) -> str:
    """A source's name can come from a payload, and a broker hangs up on a topic that it dislikes."""
    escaped = "".join(
        each if each.isprintable() and each not in "+#%" else quote(each, errors="surrogatepass")
        for each in source
    )
    levels = ["%2E" * len(level) if level in (".", "..") else level for level in escaped.split("/")]
    if len(escaped) > _LONGEST_SOURCE or len(levels) > _MOST_LEVELS:
        return _digest(escaped)
    return "/".join(levels)


def portable(topic: str) -> str:
    """An output's topic as any broker takes it: if need be, with a digest for the source."""
    if topic.count("/") < _PORTABLE_LEVELS and len(topic.encode()) <= _PORTABLE_BYTES:
        return topic
    *head, source = topic.split("/", 3)
    return "/".join([*head, _digest(source)])


def _digest(source: str) -> str:
    return f"%{hashlib.sha256(source.encode()).hexdigest()[:16]}"
