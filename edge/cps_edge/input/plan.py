"""The site's plan: how its messages become records. `fit` draws it from a log, and the model keeps it."""

import re
from typing import Any

from msgspec import field
from msgspec.structs import asdict, replace

from cps_edge.input.settings import InputSettings, JoinMode, Table

ROOTS = ("sensors/", "controllers/")
"""Topics that differ only in these are one source."""
_COMMAND_TOPIC = re.compile(r"(?i)^(controllers|cmnd)/|/(set|cmd|commands?)$|^spBv1\.0/[^/]+/[ND]CMD/")


def stem(topic: str) -> str | None:
    """What sensors/pump3 and controllers/pump3 have in common."""
    return (topic.partition("/")[2] or None) if topic.startswith(ROOTS) else None


def is_command_topic(topic: str) -> bool:
    """By its name alone."""
    return _COMMAND_TOPIC.search(topic) is not None


class Route(Table, frozen=True, kw_only=True):
    """What some topics send, and how. Those that behave alike share a route."""

    fields: tuple[str, ...]
    mode: JoinMode = "parts"
    timed: bool = False
    """Its payloads have times of their own. If not, its records are timed by their arrival."""
    shared: bool = False
    """Its source has other topics too."""
    awaited: tuple[str, ...] = ()
    """The fields that come in every round, and that a row waits for."""
    stale: dict[str, float] = field(default_factory=dict)
    """For each field that is polled, the seconds after which it goes missing. Any other is kept."""
    renamed: tuple[str, ...] = ()
    """Another topic of its source has these fields too, so in a record they begin with this one's name."""
    command: bool = False
    """Each message is an event, and no reading."""
    lead: float = 0.0
    """The seconds by which its own times were ahead of their arrival, if that is more than a few."""
    topics: tuple[tuple[str, str], ...] = ()
    """Its topics, each with its source. In line protocol, a topic is followed by its series."""

    def name_of(self, topic: str, name: str) -> str:
        return f"{topic}.{name}" if name in self.renamed else name


class Plan(Table, frozen=True):
    input: InputSettings
    filters: tuple[str, ...]
    routes: tuple[Route, ...]
    timezone: str | None = None
    zone_guessed: bool = False
    """The history showed one offset, and so not whether the site keeps summer time. Payloads will show it."""


def overruled(planned: InputSettings, given: InputSettings) -> InputSettings:
    """The planned settings, with the user's first or in their place."""
    changes = _stated(given)
    changes["join"] = replace(planned.join, **_stated(given.join))
    changes["limits"] = replace(planned.limits, **_stated(given.limits))
    changes["ignore"] = tuple(dict.fromkeys((*given.ignore, *planned.ignore)))
    changes["mapping"] = (*given.mapping, *(each for each in planned.mapping if each not in given.mapping))
    # Asking for births is a write to the plant, which only the gateway's own config may allow.
    return replace(planned, **changes | {"rebirth": given.rebirth})


def _stated(table: Table) -> dict[str, Any]:
    defaults = asdict(type(table)())
    return {key: value for key, value in asdict(table).items() if value != defaults[key]}
