"""From one source's flagged records to episodes.

An episode opens once the scores of a source's latest records add up to enough, so the worse it is the
sooner; or on `flags` unexplained flags within `window` records; or on one near-certain attack. It closes
after `quiet` records without a flag of its own. It explains only its own class and its own fields, so it
never hides another, and it speaks up at once when one of those gets much worse.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from cps_edge.alerts.episode import CRITICAL, HIGH, LOW, MEDIUM, UNKNOWN_CLASS, Episode, severity_of
from cps_edge.alerts.flag import Clue, Flag
from cps_edge.alerts.trend import Account, Band
from cps_edge.input.clock import DAY
from cps_edge.model.manifest import SPANS, UNKNOWN, Baseline, Kind

MAX_OPEN_A_SOURCE = 16

_SETTLING_WINDOWS = 2
_FLAGS_BESIDE = 3
_LIMIT_OF_NORMAL = 0.5
_FAR_BEYOND_NORMAL = 0.99
_PATIENCE_WITHOUT_A_CLOCK = 600.0
_EVIDENCE_RECORDS = 5
_LASTING_RECORDS = 10
_SHIFT_RECORDS, _SHIFTED_SHARE = 200, 0.8
"""A field may have shifted for good if it was blamed in the second number's share of that many records."""
_HEARSAY, _PLAIN_SCORE = 8, 3.0
"""A failure that only links show, with a score under the second number, must last for the first number of
records. A plant passes through states that its links never saw, but does not stay in them."""
_JUMP_RECORDS = 300
"""An offset or a replay can go on with no flag. Its episode then stays open for at most this many records,
and at most a day."""


class Change(NamedTuple):
    episode: Episode
    news: bool = False
    """The change is worth an update alert, if the episode has not just opened or closed."""
    worse: bool = False


@dataclass(slots=True, eq=False)
class _Running:
    episode: Episode
    opened_at: int
    """Like every `_at`, a count of the source's records."""
    flagged_at: int
    flagged_clock: float = 0.0
    fields_at: dict[int, int] = field(default_factory=dict)
    """Its fields, and when each was last blamed."""
    drawn: dict[int, Band | None] = field(default_factory=dict)
    """The check whose band each field's trend shows."""
    blamed: Counter[int] = field(default_factory=Counter)
    counted_at: int = 0
    """`blamed` counts how often each field has been blamed since this record."""


class Episodes:
    """The episodes of one source."""

    def __init__(self, name: str, kind: Kind, baseline: Baseline) -> None:
        self._name, self._kind, self._rule, self._baseline = name, kind, kind.alerts, baseline
        self._count, self._now = 0, 0.0
        self._account: Account | None = None
        self.heard = 0.0
        """When the source's latest record arrived, by the monotonic clock."""
        self._running: list[_Running] = []
        self._pending: list[tuple[int, Flag, set[int]]] = []
        """Recent flags that no episode explains: when, which, and the fields that are new."""
        self.patience = (
            2 * self._rule.quiet * baseline.interval if baseline.interval else _PATIENCE_WITHOUT_A_CLOCK
        )
        """This many seconds without a flag also close an episode, however few records came."""

    @property
    def is_idle(self) -> bool:
        return not (self._running or self._pending)

    def observe(
        self, time: float, clock: float, flag: Flag | None, account: Account | None = None
    ) -> Sequence[Change]:
        """Take the next record, with its flag if it has one. `time` is shown, and `clock` measures pauses."""
        if not (flag or self._running or self._pending):
            return ()
        self._count, self._now = self._count + 1, clock
        changes = [self._close(each) for each in self._running[:] if self._is_over(each, flag)]
        kept = max(self._rule.window, _EVIDENCE_RECORDS)
        self._pending = [
            each
            for each in self._pending
            if self._count - each[0] < (2 * _HEARSAY if _is_hearsay(each[1]) else kept)
        ]
        if flag:
            self._account = account
            changes += self._explain(flag)
            self._account = None  # It holds the arrays of a whole batch.
        for each in self._running:
            episode = each.episode
            if each.flagged_at < self._count and not (episode.jumps or episode.recovered):
                episode.recovered = time
        return changes

    def resume(self, episode: Episode) -> None:
        """Go on with an episode that an earlier run left open. The source's context is gone, so the episode
        gets time to show again."""
        grace = self._count + SPANS[-1] + (self._kind.context.warmup if self._kind.context else 0)
        fields = {at: grace for at, each in enumerate(self._kind.watched) if each.name in episode.fields}
        self._running.append(_Running(episode, -grace, grace, float("inf"), fields))

    def close_all(self) -> list[Change]:
        self._pending = []
        return [self._close(each) for each in self._running[:]]

    def _close(self, running: _Running) -> Change:
        self._running.remove(running)
        running.episode.open = False
        return Change(running.episode)

    def _is_over(self, running: _Running, flag: Flag | None) -> bool:
        episode, records = running.episode, self._count - running.flagged_at
        seconds = self._now - running.flagged_clock
        # An episode of only a flag or two closes sooner.
        quiet = (
            records > min(self._rule.quiet, self._rule.window * episode.records) or seconds > self.patience
        )
        if not (quiet and _may_go_unseen(episode)) or records > _JUMP_RECORDS or seconds > DAY:
            return quiet
        clues = flag.clues.items() if flag else ()
        return any(_is_another_event(episode, self._kind.watched[at].name, clue) for at, clue in clues)

    def _explain(self, flag: Flag) -> list[Change]:
        changes = []
        new_class, unexplained = flag.label != UNKNOWN, set(flag.failed).difference(flag.knock_on)
        for running in self._running:
            episode, patience = (
                running.episode,
                self._rule.quiet + _JUMP_RECORDS * _may_go_unseen(running.episode),
            )
            own = {each for each, at in running.fields_at.items() if self._count - at <= patience}
            claimed = unexplained.union(flag.knock_on) & own
            if episode.found.name == flag.label and not own.isdisjoint(flag.fields):
                new_class = False
                # A classifier's reasons vary within one attack, and an attack's first effects spread.
                claimed.update(flag.fields if flag.label != UNKNOWN else ())
                if self._count - running.opened_at <= _SETTLING_WINDOWS * self._rule.window:
                    claimed |= unexplained
            if claimed:
                returned = self._count - running.flagged_at > self._rule.quiet
                had_jumped, worse = bool(episode.jumps), self._take(running, flag, claimed)
                unexplained -= claimed
                back = returned or (had_jumped and not episode.jumps and episode.recovered is not None)
                if news := worse or back or _is_milestone(episode.records) or self._has_shifted(running):
                    self._draw(running)
                changes.append(Change(episode, news, worse))
        if new_class:
            changes += self._weigh(flag, unexplained.union(flag.fields))
        elif unexplained:
            if flag.label != UNKNOWN:
                flag = replace(flag, label=UNKNOWN, confidence=_LIMIT_OF_NORMAL, fields=tuple(flag.failed))
            changes += self._weigh(flag, unexplained)
        return changes

    def _take(self, running: _Running, flag: Flag, fields: set[int]) -> bool:
        """Returns whether the episode has got much worse."""
        episode, watched = running.episode, self._kind.watched
        running.flagged_at, running.flagged_clock = self._count, self._now
        for each in fields:
            running.blamed[each] += 1
        episode.records, episode.flagged = episode.records + 1, flag.time
        episode.verdict = flag.verdict or episode.verdict
        if flag.label == episode.found.name:
            episode.confidence = max(episode.confidence, flag.confidence)
        own = [each for each in dict.fromkeys((*flag.fields, *flag.failed)) if each in fields]
        running.fields_at.update(dict.fromkeys(own, self._count))
        episode.fields.update(dict.fromkeys(watched[each].name for each in own))
        clues = {each: flag.clues[each] for each in own if each in flag.clues}
        astray = [
            each
            for each, clue in clues.items()
            if episode.follow(watched[each].name, clue, [watched[at].name for at in clue.inputs])
        ]
        if not (astray or flag.label != UNKNOWN or not clues or episode.findings is None):
            if not (episode.recovered or episode.jumps):
                episode.recovered = flag.time
                self._draw(running)
            return False
        scores = {watched[each].name: flag.failed[each] for each in own if each in flag.failed}
        score = max(scores.values(), default=0.0)
        reasons = flag.verdict.reasons if flag.verdict else ()
        if self._account and self._account.record.time == flag.time:
            reasons = self._account.reasons(astray or own) or reasons
            episode.witnesses.update(dict.fromkeys(self._account.witnesses(own)))
        episode.find(flag.time, score or flag.confidence, reasons)
        pattern = replace(flag, clues=clues).pattern(episode.found.technique)
        clue = next(iter(clues.values()), None)
        episode.vote((clue and clue.culprit) or episode.source, pattern, self._baseline.interval or 1.0)
        episode.witnessed = episode.witnessed and bool(clue and clue.witnessed)
        episode.inputs.update(watched[each].name for clue in clues.values() for each in clue.inputs)

        severity = max(severity_of(score), MEDIUM if episode.records >= _LASTING_RECORDS else LOW)
        if episode.found.kind == "attack" and episode.found.name != UNKNOWN:
            severity = max(severity, HIGH if episode.confidence >= self._rule.certain else MEDIUM)
        severity = min(
            CRITICAL, severity + any(each in running.fields_at for each in self._baseline.important)
        )
        risen, episode.severity = severity > episode.severity, max(severity, episode.severity)
        return (bool(scores) and episode.is_much_worse(scores)) or risen

    def _draw(self, running: _Running) -> None:
        if self._account:
            running.episode.trend = self._account.trend(running.fields_at, running.drawn)

    def _has_shifted(self, running: _Running) -> bool:
        """Whether it has just shown itself to be a steady shift."""
        episode = running.episode
        if episode.shift or episode.records % _SHIFT_RECORDS or not self._account:
            return False
        lasting = [each for each, count in running.blamed.items() if count >= _SHIFTED_SHARE * _SHIFT_RECORDS]
        running.blamed.clear()
        if self._count - running.counted_at <= _SHIFT_RECORDS / _SHIFTED_SHARE:
            episode.shift = self._account.steady_shift(lasting)
        running.counted_at = self._count
        return episode.shift is not None

    def _weigh(self, flag: Flag, fields: set[int]) -> list[Change]:
        """Add a flag that no episode explains to the pending ones, and open one if they suffice."""
        self._pending.append((self._count, flag, fields))
        certain = flag.confidence >= self._rule.certain
        if flag.label == UNKNOWN:
            all_new = len(fields) + len(flag.knock_on) == len(flag.fields)
            certain = flag.confidence >= _FAR_BEYOND_NORMAL and all_new and self._rule.lone_unknown
        if certain:
            return self._open(flag.label)
        if _is_hearsay(flag):
            return self._open(flag.label) if len(self._pending) >= _HEARSAY else []
        # During an attack odd fields come and go, and each would otherwise open an episode.
        beside = any(flag.label in (each.episode.found.name, UNKNOWN) for each in self._running)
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
        needed = self._rule.evidence or max(self._rule.flags, _FLAGS_BESIDE)
        return len(scores) > 1 and sum(scores) >= needed

    def _open(self, label: str) -> list[Change]:
        flags = [entry for entry in self._pending if entry[1].label == label]
        self._pending = [entry for entry in self._pending if entry[1].label != label]
        (_, first, first_fields), (now, last, _) = flags[0], flags[-1]
        arrival = self._account.record.stamp if self._account else None
        episode = Episode(
            # A stream may span several sources, and the alert names the one that it was seen on.
            last.verdict.source if last.verdict else self._name,
            next((each for each in self._kind.classes if each.name == label), UNKNOWN_CLASS),
            first.time,
            repr((self._name, label, first.time, sorted(first_fields), arrival)),
            self._baseline.interval or 0.0,
        )
        running = _Running(episode, now, now, counted_at=now)
        for _, flag, fields in flags:
            self._take(running, flag, fields)
        self._draw(running)
        self._running.append(running)
        crowded = [self._close(self._running[0])] if len(self._running) > MAX_OPEN_A_SOURCE else []
        return [Change(episode, news=True), *crowded]


def _is_another_event(episode: Episode, field: str, clue: Clue) -> bool:
    """While an episode goes unseen, a flag on its field is a new event, unless it jumps back or repeats."""
    if field in episode.jumps:
        return not (clue.stepped and clue.side * episode.jumps[field] < 0)
    return not episode.jumps and field in episode.fields and clue.pattern not in ("replay", "frozen")


def _may_go_unseen(episode: Episode) -> bool:
    """An offset may be flagged only when it begins and ends, and a replay is not flagged while the plant
    rests."""
    return bool(episode.jumps) or (
        episode.records > _LASTING_RECORDS and (episode.source, "replay") in episode.votes
    )


def _is_hearsay(flag: Flag) -> bool:
    slight = flag.label == UNKNOWN and max(flag.failed.values(), default=0.0) < _PLAIN_SCORE
    return slight and bool(flag.clues) and all(each.witnessed for each in flag.clues.values())


def _is_milestone(records: int) -> bool:
    """10, 100, 1,000 and so on: a long episode is heard from again, but ever more rarely."""
    return not records % 10 and str(records).rstrip("0") == "1"
