"""From flagged records to incidents, so that one attack is one alert.

An incident opens on `flags` unexplained flags within `window` records of a source, or on one near-certain
attack, and closes after `quiet` records without a flag of its own. It explains only flags with its label and
its fields, so it never hides another.
"""

import hashlib
from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct

from cps_edge.alerts.alert import Alert, State
from cps_edge.model.manifest import UNKNOWN, Class, Manifest
from cps_edge.records.clock import format_time
from cps_edge.scoring.scorer import Scored
from cps_edge.scoring.verdict import Verdict

MAX_SOURCES = 2_000
MAX_OPEN_A_SOURCE = 16
OTHER_SOURCES = "(other sources)"
"""Takes the flags of every source past MAX_SOURCES."""

_SETTLING_WINDOWS = 2
_FLAGS_BESIDE = 3
_FAR_BEYOND_NORMAL = 0.99
_PATIENCE_WITHOUT_A_CLOCK = 600.0


class Flag(Struct, gc=False):
    time: float
    label: str
    confidence: float
    fields: tuple[int, ...]
    verdict: Verdict | None = None


@dataclass(slots=True)
class Incident:
    id: str
    source: str
    started: float
    opened_at: int
    """Like every `_at`, a count of the source's records."""
    flagged_at: int
    latest: Flag
    fields_at: dict[int, int] = field(default_factory=dict)
    """Its fields, and when each was last blamed."""
    records: int = 0
    confidence: float = 0.0

    def take(self, flag: Flag, fields: set[int], now: int) -> None:
        self.latest, self.flagged_at = flag, now
        self.records += 1
        self.confidence = max(self.confidence, flag.confidence)
        self.fields_at.update((each, now) for each in flag.fields if each in fields)


@dataclass(slots=True)
class _Source:
    count: int = 0
    swept_at: int = -1
    open: list[Incident] = field(default_factory=list)
    pending: list[tuple[int, Flag, set[int]]] = field(default_factory=list)
    """Recent flags that no incident explains: when, which, and the fields that are new."""


class Incidents:
    def __init__(self, manifest: Manifest) -> None:
        self._rule = manifest.alerts
        self._classes = {each.name: each for each in (*manifest.classes, Class(UNKNOWN, "attack"))}
        self._names = [each.name for each in manifest.watched]
        self._sources: dict[str, _Source] = {}
        self.patience = (
            2 * self._rule.quiet * manifest.interval if manifest.interval else _PATIENCE_WITHOUT_A_CLOCK
        )
        """So many seconds without a flag also close an incident, however few records came."""

    @property
    def open(self) -> list[Incident]:
        return [incident for source in self._sources.values() for incident in source.open]

    def observe_all(self, scored: Scored) -> list[Alert]:
        alerts = []
        for record, verdict, fields in zip(scored.records, scored.verdicts, scored.fields, strict=True):
            if fields and not verdict.muted:
                flag = Flag(record.time, verdict.label, verdict.confidence, fields, verdict)
                alerts += self.observe(record.source, record.time, flag)
            elif record.source in self._sources:
                alerts += self.observe(record.source, record.time, None)
        return alerts

    def observe(self, name: str, time: float, flag: Flag | None) -> list[Alert]:
        """Take a source's next record, with its flag if it has one."""
        source = self._sources.get(name)
        if source is None:
            if flag is None:
                return []
            name = name if len(self._sources) < MAX_SOURCES else OTHER_SOURCES
            source = self._sources.setdefault(name, _Source())
        source.count += 1
        alerts = []
        for incident in source.open[:]:
            # A stray flag or two should not keep an incident open for long.
            quiet = min(self._rule.quiet, self._rule.window * incident.records)
            if source.count - incident.flagged_at > quiet or time - incident.latest.time > self.patience:
                source.open.remove(incident)
                alerts.append(self.alert(incident, "close", time))
        while source.pending and source.count - source.pending[0][0] >= self._rule.window:
            del source.pending[0]
        if flag:
            alerts += self._explain(name, source, flag)
        elif not source.open and not source.pending:
            del self._sources[name]
        return alerts

    def sweep(self) -> list[Alert]:
        """Close the incidents of sources that were silent since the last sweep, `patience` seconds ago."""
        idle = [name for name, source in self._sources.items() if source.swept_at == source.count]
        for source in self._sources.values():
            source.swept_at = source.count
        return [alert for name in idle for alert in self._forget(name)]

    def close_all(self) -> list[Alert]:
        return [alert for name in list(self._sources) for alert in self._forget(name)]

    def alert(self, incident: Incident, state: State, time: float) -> Alert:
        found, verdict = self._classes[incident.latest.label], incident.latest.verdict
        return Alert(
            state=state,
            incident=incident.id,
            source=incident.source,
            label=found.name,
            time=format_time(time),
            started=format_time(incident.started),
            attack=found.kind == "attack",
            records=incident.records,
            confidence=incident.confidence,
            fields=tuple(self._names[index] for index in incident.fields_at),
            reasons=verdict.reasons if verdict else (),
            closest=verdict.closest if verdict else None,
            technique=found.technique,
            family=found.family,
            location=found.location,
            model=verdict.model if verdict else None,
        )

    def _forget(self, name: str) -> list[Alert]:
        return [self.alert(each, "close", each.latest.time) for each in self._sources.pop(name).open]

    def _explain(self, name: str, source: _Source, flag: Flag) -> list[Alert]:
        alerts = []
        new = set(flag.fields)
        for incident in source.open:
            if incident.latest.label == flag.label and (
                claimed := self._claim(incident, flag, new, source.count)
            ):
                incident.take(flag, claimed, source.count)
                new -= claimed
                if _is_milestone(incident.records):
                    alerts.append(self.alert(incident, "update", flag.time))
        if new:
            source.pending.append((source.count, flag, new))
            # During an attack odd fields come and go, and each would otherwise open an incident.
            beside = any(each.latest.label == flag.label for each in source.open)
            certain = flag.confidence >= self._rule.certain
            if flag.label == UNKNOWN:
                far = flag.confidence >= _FAR_BEYOND_NORMAL and len(new) == len(flag.fields)
                certain = far and self._rule.lone_unknown
            if certain or len(source.pending) >= max(self._rule.flags, _FLAGS_BESIDE * beside):
                labels = Counter(each.label for _, each, _ in reversed(source.pending))
                alerts += self._open(name, source, flag.label if certain else labels.most_common(1)[0][0])
        return alerts

    def _claim(self, incident: Incident, flag: Flag, fields: set[int], now: int) -> set[int]:
        """Those of a flag's fields that belong to an incident with the same label."""
        own = {each for each in fields if now - incident.fields_at.get(each, -(10**9)) <= self._rule.quiet}
        # A classifier's reasons vary within one attack, and an attack's first effects spread.
        settling = now - incident.opened_at <= _SETTLING_WINDOWS * self._rule.window
        return set(fields) if own and (settling or flag.label != UNKNOWN) else own

    def _open(self, name: str, source: _Source, label: str) -> list[Alert]:
        flags = [entry for entry in source.pending if entry[1].label == label]
        source.pending = [entry for entry in source.pending if entry[1].label != label]
        now, first = source.count, flags[0][1]
        time = flags[-1][1].time
        seed = repr((name, label, first.time, first.fields, flags[0][2], first.verdict and first.verdict.key))
        incident = Incident(
            hashlib.blake2b(seed.encode(), digest_size=8).hexdigest(), name, first.time, now, now, first
        )
        for _, flag, fields in flags:
            incident.take(flag, fields, now)
        source.open.append(incident)
        alerts = [self.alert(incident, "open", time)]
        if len(source.open) > MAX_OPEN_A_SOURCE:
            alerts.append(self.alert(source.open.pop(0), "close", time))
        return alerts


def _is_milestone(records: int) -> bool:
    """10, 100, 1,000 and so on: a long incident is heard from again, but ever more rarely."""
    return records > 1 and str(records).rstrip("0") == "1"
