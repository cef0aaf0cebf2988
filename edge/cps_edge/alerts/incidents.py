"""From flagged records to incidents, so that one attack is one alert.

An incident opens once the scores of a source's latest records add up to enough, so the worse it is the
sooner; or on `flags` unexplained flags within `window` records; or on one near-certain attack. It closes
after `quiet` records without a flag of its own. It explains only its own class and its own fields, so it
never hides another, and it speaks up at once when one of those gets much worse.
"""

import hashlib
from bisect import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from cps_edge.alerts.alert import SEVERITIES, Alert, State, Trend
from cps_edge.alerts.trend import Account
from cps_edge.detect.judgement import Judgement
from cps_edge.detect.verdict import Reason, Verdict
from cps_edge.input.clock import format_time
from cps_edge.model.manifest import UNKNOWN, Baseline, Class, Kind

MAX_OPEN_A_SOURCE = 16

_UNKNOWN = Class(UNKNOWN, "attack")
_SETTLING_WINDOWS = 2
_FLAGS_BESIDE = 3
_LIMIT_OF_NORMAL = 0.5
_FAR_BEYOND_NORMAL = 0.99
_PATIENCE_WITHOUT_A_CLOCK = 600.0
_EVIDENCE_RECORDS = 5
_LOW, _MEDIUM, _HIGH, _CRITICAL = range(len(SEVERITIES))
_SCORES = (2.0, 5.0, 25.0)
"""From which an incident is medium, high and critical."""
_LASTING_RECORDS = 10
_SHIFT_RECORDS, _SHIFTED_SHARE = 200, 0.8
"""A field may have shifted for good if it was blamed in this share of so many records."""
_MUCH_WORSE = 3.0
_FADING = 0.98
"""Of the score that was told is left after each record, so that an early jump hides nothing for long."""


class Flag(Struct, gc=False):
    time: float
    label: str
    confidence: float
    fields: tuple[int, ...]
    failed: Mapping[int, float] = {}
    """The score of each field that fails a check. For `unknown`, these are its `fields`."""
    verdict: Verdict | None = None
    knock_on: tuple[int, ...] = ()
    """Those of the failed fields that the first of them accounts for. They open no incident and join none."""

    @classmethod
    def of(cls, time: float, judgement: Judgement, verdict: Verdict) -> "Flag":
        scores = {field: each.score for field, each in judgement.failed.items()}
        knock_on = tuple(field for field, each in judgement.failed.items() if each.knock_on)
        return cls(time, verdict.label, verdict.confidence, judgement.fields, scores, verdict, knock_on)


@dataclass(slots=True)
class Incident:
    id: str
    source: str
    label: str
    found: Class
    started: float
    opened_at: int
    """Like every `_at`, a count of the source's records."""
    flagged_at: int
    latest: Flag
    fields_at: dict[int, int] = field(default_factory=dict)
    """Its fields, and when each was last blamed."""
    flagged_clock: float = 0.0
    records: int = 0
    confidence: float = 0.0
    severity: int = _LOW
    told: dict[int, float] = field(default_factory=dict)
    """Each field's score, as far as the alerts so far have told of it."""
    reasons: tuple[Reason, ...] = ()
    trend: Trend | None = None
    """Both are as of its latest alert."""
    shift: str | None = None
    blamed: Counter[int] = field(default_factory=Counter)
    counted_at: int = 0
    """`blamed` says how often each field has been, since then."""

    def take(self, flag: Flag, fields: set[int], now: int, clock: float) -> None:
        self.latest, self.flagged_at, self.flagged_clock = flag, now, clock
        self.records += 1
        if flag.label == self.label:
            self.confidence = max(self.confidence, flag.confidence)
        for each in (*flag.fields, *flag.failed):
            if each in fields:
                self.fields_at[each] = now
        self.blamed.update(fields)

    def is_much_worse(self, scores: Mapping[int, float]) -> bool:
        told = self.told
        worse = any(
            score >= _MUCH_WORSE * told.get(each, max(told.values(), default=1.0))
            for each, score in scores.items()
        )
        for each, score in scores.items():
            earlier = told.get(each, score)
            told[each] = max(score, earlier) if worse else min(earlier, max(score, _FADING * earlier))
        return worse


class Incidents:
    """Those of one source."""

    __slots__ = (
        "_account",
        "_count",
        "_important",
        "_kind",
        "_name",
        "_now",
        "_pending",
        "_rule",
        "heard",
        "open",
        "patience",
    )

    def __init__(self, name: str, kind: Kind, baseline: Baseline) -> None:
        self._name, self._kind, self._rule = name, kind, kind.alerts
        self._count, self._now = 0, 0.0
        self._important = frozenset(baseline.important)
        self._account: Account | None = None
        self.heard = 0.0
        """When the source's latest record arrived, by the monotonic clock."""
        self.open: list[Incident] = []
        self._pending: list[tuple[int, Flag, set[int]]] = []
        """Recent flags that no incident explains: when, which, and the fields that are new."""
        self.patience = (
            2 * self._rule.quiet * baseline.interval if baseline.interval else _PATIENCE_WITHOUT_A_CLOCK
        )
        """So many seconds without a flag also close an incident, however few records came."""

    @property
    def is_idle(self) -> bool:
        return not (self.open or self._pending)

    def observe(
        self, time: float, clock: float, flag: Flag | None, account: Account | None = None
    ) -> Sequence[Alert]:
        """Take the next record, with its flag if it has one. `time` is shown, and `clock` measures pauses."""
        if not (flag or self.open or self._pending):
            return ()
        self._count, self._now = self._count + 1, clock
        alerts = []
        for incident in self.open[:]:
            # A stray flag or two should not keep an incident open for long.
            quiet = min(self._rule.quiet, self._rule.window * incident.records)
            if self._count - incident.flagged_at > quiet or clock - incident.flagged_clock > self.patience:
                self.open.remove(incident)
                alerts.append(self.alert(incident, "close", time))
        while self._pending and self._count - self._pending[0][0] >= max(
            self._rule.window, _EVIDENCE_RECORDS
        ):
            del self._pending[0]
        if flag:
            self._account = account
            alerts += self._explain(flag)
            self._account = None  # It holds the arrays of a whole batch.
        return alerts

    def close_all(self) -> list[Alert]:
        closed, self.open, self._pending = self.open, [], []
        return [self.alert(each, "close", each.latest.time) for each in closed]

    def alert(self, incident: Incident, state: State, time: float) -> Alert:
        found, verdict, watched = incident.found, incident.latest.verdict, self._kind.watched
        if state != "close" and incident.flagged_at == self._count:
            own, incident.trend = self._account.of(incident.fields_at) if self._account else (None, None)
            incident.reasons = own or (verdict.reasons if verdict else ())
        return Alert(
            state=state,
            incident=incident.id,
            source=incident.source,
            label=found.name,
            time=format_time(time),
            started=format_time(incident.started),
            attack=found.kind == "attack",
            severity=SEVERITIES[incident.severity],
            records=incident.records,
            confidence=incident.confidence,
            fields=tuple(watched[index].name for index in incident.fields_at),
            reasons=incident.reasons,
            trend=incident.trend,
            closest=verdict.closest if verdict else None,
            technique=found.technique,
            family=found.family,
            location=found.location,
            detail=incident.shift if state == "update" else None,
            model=verdict.model if verdict else None,
        )

    def _explain(self, flag: Flag) -> list[Alert]:
        alerts = []
        new_class, unexplained = flag.label != UNKNOWN, set(flag.failed).difference(flag.knock_on)
        for incident in self.open:
            own = {each for each, at in incident.fields_at.items() if self._count - at <= self._rule.quiet}
            claimed = unexplained.union(flag.knock_on) & own
            if incident.label == flag.label and not own.isdisjoint(flag.fields):
                new_class = False
                # A classifier's reasons vary within one attack, and an attack's first effects spread.
                claimed.update(flag.fields if flag.label != UNKNOWN else ())
                if self._count - incident.opened_at <= _SETTLING_WINDOWS * self._rule.window:
                    claimed |= unexplained
            if claimed:
                incident.take(flag, claimed, self._count, self._now)
                unexplained -= claimed
                if (worse := self._rank(incident, flag, claimed)) or _is_milestone(incident.records):
                    alerts.append(replace(self.alert(incident, "update", flag.time), worse=worse))
                elif self._has_shifted(incident):
                    alerts.append(self.alert(incident, "update", flag.time))
        if new_class:
            alerts += self._weigh(flag, unexplained.union(flag.fields))
        elif unexplained:
            if flag.label != UNKNOWN:
                flag = replace(flag, label=UNKNOWN, confidence=_LIMIT_OF_NORMAL, fields=tuple(flag.failed))
            alerts += self._weigh(flag, unexplained)
        return alerts

    def _has_shifted(self, incident: Incident) -> bool:
        """Whether it has just shown itself to be a steady shift."""
        if incident.shift or incident.records % _SHIFT_RECORDS or not self._account:
            return False
        lasting = [
            each for each, count in incident.blamed.items() if count >= _SHIFTED_SHARE * _SHIFT_RECORDS
        ]
        incident.blamed.clear()
        if self._count - incident.counted_at <= _SHIFT_RECORDS / _SHIFTED_SHARE:
            incident.shift = self._account.steady_shift(lasting)
        incident.counted_at = self._count
        return incident.shift is not None

    def _weigh(self, flag: Flag, fields: set[int]) -> list[Alert]:
        """Add a flag that no incident explains to the pending ones, and open one if they suffice."""
        self._pending.append((self._count, flag, fields))
        certain = flag.confidence >= self._rule.certain
        if flag.label == UNKNOWN:
            far = flag.confidence >= _FAR_BEYOND_NORMAL and len(fields) + len(flag.knock_on) == len(
                flag.fields
            )
            certain = far and self._rule.lone_unknown
        if certain:
            return self._open(flag.label)
        # During an attack odd fields come and go, and each would otherwise open an incident.
        beside = any(flag.label in (each.label, UNKNOWN) for each in self.open)
        recent = [each.confidence for at, each, _ in self._pending if self._count - at < self._rule.window]
        enough = len(recent) >= max(self._rule.flags, _FLAGS_BESIDE * beside)
        if not ((enough and max(recent) >= self._rule.likely) or self._has_evidence()):
            return []
        labels = Counter(each.label for _, each, _ in reversed(self._pending))
        return self._open(labels.most_common(1)[0][0])

    def _has_evidence(self) -> bool:
        scores = [
            max(own)
            for at, flag, fields in self._pending[-_EVIDENCE_RECORDS:]
            if self._count - at < _EVIDENCE_RECORDS
            and (own := [flag.failed[i] for i in fields & flag.failed.keys()])
        ]
        return len(scores) > 1 and sum(scores) >= (
            self._rule.evidence or max(self._rule.flags, _FLAGS_BESIDE)
        )

    def _rank(self, incident: Incident, flag: Flag, fields: set[int]) -> bool:
        """Update its severity with a flag that it has taken. Returns whether it has got much worse."""
        scores = {each: score for each, score in flag.failed.items() if each in fields}
        severity = bisect(_SCORES, max(scores.values(), default=0.0))
        if incident.found.kind == "attack" and incident.label != UNKNOWN:
            severity = max(severity, _HIGH if incident.confidence >= self._rule.certain else _MEDIUM)
        severity = max(severity, _MEDIUM if incident.records >= _LASTING_RECORDS else _LOW)
        severity = min(_CRITICAL, severity + (not self._important.isdisjoint(incident.fields_at)))
        risen, incident.severity = severity > incident.severity, max(severity, incident.severity)
        return (bool(scores) and incident.is_much_worse(scores)) or risen

    def _open(self, label: str) -> list[Alert]:
        flags = [entry for entry in self._pending if entry[1].label == label]
        self._pending = [entry for entry in self._pending if entry[1].label != label]
        (_, first, first_fields), (now, last, _) = flags[0], flags[-1]
        seed = repr(
            (self._name, label, first.time, sorted(first_fields), first.verdict and first.verdict.key)
        )
        # A stream may span several sources, and the alert names the one that it was seen on.
        shown = last.verdict.source if last.verdict else self._name
        id_ = hashlib.blake2b(seed.encode(), digest_size=8).hexdigest()
        found = next((each for each in self._kind.classes if each.name == label), _UNKNOWN)
        incident = Incident(id_, shown, label, found, first.time, now, now, first, counted_at=now)
        for _, flag, fields in flags:
            incident.take(flag, fields, now, self._now)
            self._rank(incident, flag, fields)
        self.open.append(incident)
        alerts = [self.alert(incident, "open", last.time)]
        if len(self.open) > MAX_OPEN_A_SOURCE:
            alerts.append(self.alert(self.open.pop(0), "close", last.time))
        return alerts


def _is_milestone(records: int) -> bool:
    """10, 100, 1,000 and so on: a long incident is heard from again, but ever more rarely."""
    return not records % 10 and str(records).rstrip("0") == "1"
