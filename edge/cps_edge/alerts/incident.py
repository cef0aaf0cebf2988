"""One event: its episodes, its likeliest cause and its name."""

from collections import defaultdict
from dataclasses import dataclass, field

from cps_edge.alerts.alert import SEVERITIES, Alert, Findings, State
from cps_edge.alerts.episode import Episode, Votes
from cps_edge.alerts.flag import TECHNIQUES
from cps_edge.detect.verdict import Pattern
from cps_edge.input.clock import format_time
from cps_edge.model.manifest import Class

SIGNATURES: tuple[Pattern, ...] = ("flood", "replay", "frozen", "setting-change")
"""These patterns say what was done, so they outweigh the `false-reading` that comes with them."""
_SIGNATURE_SHARE = 0.2
_RIVAL_SHARE = 0.4
"""If a second source gets this share of the first one's blame, no one instrument explains the event."""
_HABIT = 1.5
"""Hysteresis: the published cause and pattern stand until another outweighs them by this factor."""
_MOST_SOURCES, _MOST_EPISODES = 20, 64


@dataclass(slots=True, eq=False)
class Incident:
    id: str
    episodes: list[Episode]
    cause: str = ""
    pattern: Pattern = "unclear"
    severity: int = 0
    told: set[str] = field(default_factory=set)
    """The sources with an episode that its alerts have named."""
    named: Class | None = None
    """The class that a lesson has given it."""
    _earlier_records: int = 0

    @property
    def is_open(self) -> bool:
        return any(each.open for each in self.episodes)

    @property
    def lead(self) -> Episode:
        """The episode whose fields, reasons and trend the alerts give."""
        own = [each for each in self.episodes if each.source == self.cause] or self.episodes
        return next((each for each in own if self.pattern in _names(each)), own[0])

    def add(self, episode: Episode) -> None:
        episode.after_the_end = not episode.commanded and all(each.recovered for each in self.episodes)
        self.episodes.append(episode)
        if len(self.episodes) > _MOST_EPISODES:
            for each in [each for each in self.episodes[1:] if not each.open and each is not self.lead][:1]:
                self._earlier_records += each.records
                self.episodes.remove(each)

    def conclude(self) -> bool:
        """Choose its pattern and its cause again. Returns whether either has changed."""
        earlier = self.cause, self.pattern
        votes: Votes = defaultdict(float)
        for key, seconds in (item for each in self.episodes for item in each.votes.items()):
            votes[key] += seconds
        commanded = (key for each in self.episodes if each.commanded for key in each.votes)
        if order := next((key for key in commanded if key[1] != "unclear"), None):
            self.cause, self.pattern = order
        elif votes:
            self.cause, self.pattern = self._weigh(votes)
        return (self.cause, self.pattern) != earlier

    def _weigh(self, votes: Votes) -> tuple[str, Pattern]:
        blame: dict[str, float] = defaultdict(float)
        for (source, _), seconds in votes.items():
            blame[source] += seconds * (_HABIT if source == self.cause else 1)
        # A source that began the event with one of the SIGNATURES is its cause, whatever follows.
        first = self.episodes[0]
        cause = (
            first.source
            if dominant(first.votes, first.source) in SIGNATURES
            else max(blame, key=blame.__getitem__)
        )
        pattern = dominant(votes, cause, self.pattern)
        if pattern == "unclear" and first.source == cause and first.leapt:
            pattern = "false-reading"
        share = _RIVAL_SHARE / (_HABIT if self.pattern == "process-change" else 1)
        rivals = [
            each for each, seconds in blame.items() if each != cause and seconds >= share * blame[cause]
        ]
        return cause, "process-change" if rivals and pattern not in SIGNATURES else pattern

    def alert(self, state: State, time: float) -> Alert:
        episodes, lead = self.episodes, self.lead
        found, verdict = self.named or episodes[0].found, lead.verdict
        self.severity = max(self.severity, *(each.severity for each in episodes))
        self.told.update(each.source for each in episodes)
        sources = (
            self.cause,
            *(e.source for e in episodes),
            *(name for e in episodes for name in e.witnesses),
        )
        ends = [each.recovered for each in episodes if not each.is_echo]
        own = [each for each in episodes if each.source == lead.source]
        return Alert(
            state=state,
            incident=self.id,
            source=lead.source,
            sources=tuple(dict.fromkeys(sources))[:_MOST_SOURCES],
            label=found.name,
            pattern=self.pattern,
            time=format_time(time),
            started=format_time(min(each.started for each in episodes)),
            recovered=format_time(max(filter(None, ends))) if all(ends) else None,
            attack=found.kind == "attack",
            severity=SEVERITIES[self.severity],
            records=self._earlier_records + sum(each.records for each in episodes),
            confidence=max(each.confidence for each in episodes),
            fields=tuple(dict.fromkeys(name for each in (lead, *own) for name in each.fields)),
            reasons=lead.reasons,
            findings=self._findings(),
            trend=lead.trend or next((each.trend for each in own if each.trend), None),
            closest=verdict.closest if verdict else None,
            technique=found.technique or TECHNIQUES.get(self.pattern),
            family=found.family,
            location=found.location,
            detail=lead.shift if state == "update" else None,
        )

    def _findings(self) -> Findings | None:
        if not (known := [each.findings for each in self.episodes if each.findings and not each.is_echo]):
            return None
        return Findings(
            min((each.first for each in known), key=lambda each: each.time),
            max((each.worst for each in known), key=lambda each: each.score),
            max((each.latest for each in known), key=lambda each: each.time),
        )


def dominant(votes: Votes, source: str, told: Pattern | None = None) -> Pattern:
    """The pattern with most votes among those that blame a source. `told` is the one already published."""
    own = {name: seconds for (each, name), seconds in votes.items() if each == source}
    least = _SIGNATURE_SHARE * sum(own.values())
    own = {name: seconds * (_HABIT if name == told else 1) for name, seconds in own.items()}
    named = [each for each in own if each != "unclear" and own[each] >= least]
    signatures = [each for each in named if each in SIGNATURES]
    return max(signatures or named, key=own.__getitem__, default="unclear")


def _names(episode: Episode) -> list[Pattern]:
    return [name for _, name in episode.votes]
