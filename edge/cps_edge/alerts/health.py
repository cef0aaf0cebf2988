"""One table of what is wrong with the detector's view of the plant, by source and label.

An alert is a change in that table.
"""

import math
import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from cps_edge.alerts.alert import Alert
from cps_edge.alerts.timers import Timers
from cps_edge.input.clock import format_time

TROUBLE_SECONDS = 600.0
"""A condition that comes from events, such as a lost message, ends after this long without one."""
MOST_OF_A_LABEL = 100
"""The most open alerts of one label for sources that the model does not know. The model's own always get
theirs."""
_CROWD_SECONDS, _CROWD_UPDATE_SECONDS = 600.0, 60.0
"""New sources or fields within the first number of seconds share one alert, called a crowd. It is updated at
most once in the second number."""
_MOST_IN_CROWDS, _LISTED = 20_000, 20


@dataclass(slots=True, eq=False)
class _Condition:
    alert: Alert
    """The latest alert about it."""
    until: float
    rationed: bool = False
    members: list[tuple[str, str]] = field(default_factory=list)
    """In a crowd: the source and field of each newcomer."""
    joined_at: float = -math.inf
    told: int = 1


class Health:
    def __init__(self, gateway: str, timers: Timers, publish: Callable[[list[Alert]], None]) -> None:
        self.gateway, self._timers, self._publish = gateway, timers, publish
        self.conditions: dict[tuple[str, str], _Condition] = {}
        self._rationed: Counter[str] = Counter()
        self._members: dict[tuple[str, str], _Condition] = {}
        self._crowds: dict[str, _Condition] = {}

    def set(
        self,
        source: str,
        label: str,
        detail: str,
        fields: tuple[str, ...] = (),
        *,
        lasts: float = math.inf,
        rationed: bool = False,
        last_heard: float | None = None,
    ) -> None:
        """Open a condition, or keep it open. It is heard from again only when it spreads to another field."""
        until = self._timers.now + lasts
        if condition := self.conditions.get((source, label)):
            condition.until = until
            if not {*fields} <= {*condition.alert.fields} and len(condition.alert.fields) < _LISTED:
                self._tell(
                    condition, "update", detail, tuple(dict.fromkeys((*condition.alert.fields, *fields)))
                )
        elif rationed and self._rationed[label] >= MOST_OF_A_LABEL:
            detail = (
                f"Over {MOST_OF_A_LABEL} sources that the model does not know have {label}, such as {source}."
            )
            self.trouble("many-sources", f"{detail} The rest get no alert of their own.")
        else:
            self._rationed[label] += rationed
            now = format_time(self._timers.wall)
            alert = Alert(
                state="open",
                incident=secrets.token_hex(8),
                source=source,
                label=label,
                time=now,
                started=now,
                last_heard=None if last_heard is None else format_time(last_heard),
                attack=False,
                health=True,
            )
            condition = self.conditions[source, label] = _Condition(alert, until, rationed)
            self._timers.keep_until(lambda: condition.until, lambda: self._end(condition))
            self._tell(condition, "open", detail, fields)

    def trouble(self, label: str, detail: str) -> None:
        """Something went wrong in the gateway itself."""
        self.set(self.gateway, label, detail, lasts=TROUBLE_SECONDS)

    def newcomer(self, source: str, label: str, detail: str, fields: tuple[str, ...], lasts: float) -> None:
        """A topic or field that the inventory lacks. Many at once raise one alert, which names them."""
        now, members = self._timers.now, [(source, name) for name in fields or ("",)]
        for known in filter(None, map(self._members.get, members)):
            known.until = now + lasts
        if not (members := [each for each in members if each not in self._members]):
            return
        crowd = self.conditions.get((source, label)) or self._crowds.get(label)
        if crowd is None or (now - crowd.joined_at > _CROWD_SECONDS and crowd.alert.source != source):
            self.set(source, label, detail, fields, lasts=lasts)
            crowd = self._crowds[label] = self.conditions[source, label]
            crowd.told = len(members)
        elif crowd.told == len(crowd.members) and len(self._members) < _MOST_IN_CROWDS:
            self._timers.at(now + _CROWD_UPDATE_SECONDS, lambda: self._tell_of_crowd(crowd))
        crowd.joined_at, crowd.until = now, now + lasts
        if len(self._members) < _MOST_IN_CROWDS:
            crowd.members += members
            self._members.update(dict.fromkeys(members, crowd))

    def clear(self, source: str, label: str, why: str | None = None) -> None:
        if condition := self.conditions.get((source, label)):
            self._end(condition, why)

    def clear_all(self, why: str) -> None:
        for condition in list(self.conditions.values()):
            self._end(condition, why)

    def _end(self, condition: _Condition, why: str | None = None) -> None:
        key = condition.alert.source, condition.alert.label
        if self.conditions.get(key) is not condition:
            return
        del self.conditions[key]
        self._rationed[key[1]] -= condition.rationed
        for member in condition.members:
            del self._members[member]
        if self._crowds.get(key[1]) is condition:
            del self._crowds[key[1]]
        condition.until, condition.members = -math.inf, []
        self._tell(condition, "close", why, condition.alert.fields)

    def _tell_of_crowd(self, crowd: _Condition) -> None:
        if not crowd.members:
            return
        sources, fields = (tuple(dict.fromkeys(each)) for each in zip(*crowd.members, strict=True))
        crowd.told, crowd.alert.sources = len(crowd.members), sources[:_LISTED]
        what = (
            f"{len(fields):,} fields on {len(sources):,} sources"
            if any(fields)
            else f"{len(sources):,} sources"
        )
        self._tell(crowd, "update", f"{what} are new to the model.", tuple(filter(None, fields))[:_LISTED])

    def _tell(self, condition: _Condition, state: str, detail: str | None, fields: tuple[str, ...]) -> None:
        time = format_time(self._timers.wall)
        condition.alert = replace(condition.alert, state=state, time=time, detail=detail, fields=fields)
        self._publish([replace(condition.alert)])
