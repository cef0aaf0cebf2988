"""The site's incidents. What follows from one event, on any source, belongs to one of them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable

from cps_edge.alerts.alert import SEVERITIES, Alert
from cps_edge.alerts.episode import UNKNOWN_CLASS, Episode
from cps_edge.alerts.episodes import Change, Episodes
from cps_edge.alerts.incident import SIGNATURES, Incident, dominant
from cps_edge.alerts.lessons import Lessons
from cps_edge.detect.verdict import Pattern
from cps_edge.input.clock import parse_time
from cps_edge.input.record import Record
from cps_edge.model.manifest import UNKNOWN, Baseline, Kind

Place = tuple[str, str]
"""A source and a field."""

_MOST_WITHOUT_A_ROW = 100
_SETTLING_RECORDS, _SPREADING_RECORDS = 10, 100
"""An event's first effects show within so many records of the slower source, and those through the plant
within the second number."""
_REPEATING = ("frozen", "replay")
_OF_THE_PLANT = ("process-change", "setting-change", "unexpected-command", "command-ignored", "unclear")
"""Events that may move the plant itself, and so other sources' true readings."""


class Incidents:
    def __init__(
        self, model: str = "", related: Callable[[str, str], set[Place]] = lambda *own: {own}
    ) -> None:
        self._model, self._related = model, related
        self.sources: dict[str, Episodes] = {}
        """The sources that have an episode, or have been flagged lately."""
        self._of: dict[Episode, Incident] = {}
        """The incident of each open episode."""
        self._near: dict[str, dict[Incident, None]] = {}
        """For each source, the open incidents that involve it."""
        self._without_a_row: set[str] = set()
        self.lessons = Lessons()
        self.quiet: dict[Incident, None] = {}
        """The open incidents that a lesson has kept from alerting so far."""

    def episodes_of(
        self, name: str, kind: Kind, baseline: Baseline, *, placed: bool = True
    ) -> Episodes | None:
        """None if it has no row in the site's table, and too many such sources are flagged already."""
        if name not in self.sources:
            if not placed:
                if len(self._without_a_row) >= _MOST_WITHOUT_A_ROW:
                    return None
                self._without_a_row.add(name)
            self.sources[name] = Episodes(name, kind, baseline)
        return self.sources[name]

    def tell(self, changes: Iterable[Change], time: float | None) -> list[Alert]:
        """The alerts that these changes call for. With no `time`, a close has that of the latest flag."""
        news: dict[Incident, tuple[bool, bool]] = {}
        for episode, worth, worse in changes:
            if joins := episode not in self._of:
                self._of[episode] = self._join(episode)
            incident = self._of[episode]
            if not episode.open:
                del self._of[episode]
            # An episode that only links show adds nothing to a false reading that is already reported.
            spread = (joins or episode.source not in incident.told) and not episode.witnessed
            risen = episode.severity > incident.severity
            own = episode is incident.lead or not episode.witnessed
            earlier = news.get(incident, (False, False))
            news[incident] = (
                earlier[0] or spread or (worth and episode is incident.lead),
                earlier[1] or risen or (spread and episode.severity >= incident.severity) or (worse and own),
            )
        return [alert for incident, each in news.items() if (alert := self._alert(incident, time, *each))]

    def review(self, now: Record) -> list[Alert]:
        """Open the quiet incidents that no lesson covers any longer."""
        self.lessons.age(now)
        return [alert for each in list(self.quiet) if (alert := self._alert(each, None, False, False))]

    def pattern_of(self, source: str, field: str) -> Pattern | None:
        """The pattern of the open incident that has this field."""
        for incident in self._near.get(source, ()):
            if any(
                each.open and each.source == source and field in each.fields for each in incident.episodes
            ):
                return incident.pattern
        return None

    def is_doubted(self, source: str) -> bool:
        return any(e.cause == source and e.pattern not in _OF_THE_PLANT for e in self._near.get(source, ()))

    def release(self, name: str) -> None:
        if self.sources[name].is_idle:
            self.drop(name)

    def drop(self, name: str) -> list[Alert]:
        """End a source's episodes."""
        self._without_a_row.discard(name)
        episodes = self.sources.pop(name, None)
        return self.tell(episodes.close_all(), None) if episodes else []

    def close_all(self) -> list[Alert]:
        alerts = [alert for name in list(self.sources) for alert in self.drop(name)]
        for episode in self._of:
            episode.open = False
        return alerts + self.tell(map(Change, list(self._of)), None)

    def carry_on(self, earlier: "Incidents", sources: Iterable[str]) -> list[Alert]:
        """Take over the episodes of these sources, and those of commands. Returns the closes of the rest."""
        self.sources = {name: earlier.sources.pop(name) for name in sources if name in earlier.sources}
        closes = [alert for name in list(earlier.sources) for alert in earlier.drop(name)]
        self._of, self._near, self.quiet = earlier._of, earlier._near, earlier.quiet
        return closes

    def resume(self, alert: Alert, kind: Kind, episodes: Episodes) -> None:
        """Go on with an incident from an earlier run's latest alert."""
        found = next((each for each in kind.classes if each.name == alert.label), UNKNOWN_CLASS)
        cause, pattern = (alert.sources or (alert.source,))[0], alert.pattern or "unclear"
        episode = Episode(alert.source, found, parse_time(alert.started or alert.time), witnessed=False)
        episode.fields, episode.witnesses = dict.fromkeys(alert.fields), dict.fromkeys(alert.sources)
        episode.records, episode.confidence = max(alert.records, 1), alert.confidence or 0.0
        episode.severity = SEVERITIES.index(alert.severity or "low")
        episode.findings, episode.flagged = alert.findings, parse_time(alert.time)
        episode.reasons = (alert.findings.worst.reason,) if alert.findings else ()
        episode.vote(cause, pattern, max(episode.flagged - episode.started, 1.0))
        episode.commanded = "command" in pattern
        episode.is_much_worse(
            dict.fromkeys(alert.fields, alert.findings.worst.score if alert.findings else 1)
        )
        episodes.resume(episode)
        incident = Incident(alert.incident, [episode], cause, pattern, episode.severity, {*alert.sources})
        incident.told.add(alert.source)
        incident.named = self.lessons.classes.get(alert.label)
        self._of[episode] = incident
        self._near.setdefault(alert.source, {})[incident] = None

    def count_patterns(self) -> Counter[str]:
        return Counter(each.pattern for each in dict.fromkeys(self._of.values()) if each.told)

    def _alert(self, incident: Incident, time: float | None, worth: bool, worse: bool) -> Alert | None:
        new, revised = not incident.told, incident.conclude()
        name, was_quiet = incident.named, incident in self.quiet
        self.quiet.pop(incident, None)
        quiet = self.lessons.taught and self.lessons.recognise(incident)
        time = max(each.flagged for each in incident.episodes) if time is None else time
        if not incident.is_open:
            for source in {*incident.told, *(each.source for each in incident.episodes)} & self._near.keys():
                self._near[source].pop(incident, None)
                if not self._near[source]:
                    del self._near[source]
            if was_quiet:
                return None
        elif new and quiet:
            self.quiet[incident] = None
            return None
        elif not (new or revised or worth or worse or name != incident.named):
            return None
        alert = incident.alert("open" if new else "update" if incident.is_open else "close", time)
        alert.worse, alert.model = worse and alert.state == "update", self._model or None
        return alert

    def _join(self, episode: Episode) -> Incident:
        related = set[Place]().union(*(self._related(episode.source, each) for each in episode.fields))
        sources = dict.fromkeys([episode.source, *sorted(source for source, _ in related)])
        near = dict.fromkeys(each for source in sources for each in self._near.get(source, ()))
        incident = next((each for each in near if _follows_from(episode, each, related)), None)
        if incident:
            incident.add(episode)
        else:
            incident = Incident(hashlib.blake2b(episode.seed.encode(), digest_size=8).hexdigest(), [episode])
        self._near.setdefault(episode.source, {})[incident] = None
        return incident


def _follows_from(episode: Episode, incident: Incident, related: set[Place]) -> bool:
    first, current = incident.episodes[0], [each for each in incident.episodes if each.open]
    if episode.found.name not in (UNKNOWN, first.found.name):
        return False
    blamed = {source for source, _ in episode.votes}
    pattern, same_source = dominant(episode.votes, episode.source), episode.source == incident.cause
    if episode.commanded:
        return same_source and pattern in ("unclear", "command-ignored")
    # A device that stands still also repeats itself, and a replay has its still moments.
    own = (dominant(each.votes, each.source) for each in current if each.source == episode.source)
    if pattern in _REPEATING and any(each in _REPEATING for each in own):
        return True
    if not same_source and (
        incident.cause in blamed
        or (episode.witnessed and any(e.source in episode.witnesses for e in current))
    ):
        return episode.found.name == UNKNOWN
    if episode.found.name != UNKNOWN or (pattern in SIGNATURES and not same_source):
        return False
    # Effects follow an event's start or its end. One that has long been steady has no new ones.
    turns = (first.started, *(each.recovered for each in current if each.recovered))
    records = min(abs(episode.started - each) for each in turns) / (max(episode.pace, first.pace) or 1.0)
    if same_source and pattern in SIGNATURES and records <= _SETTLING_RECORDS:
        return True
    involved = {(each.source, name) for each in current for name in each.fields}
    if related.isdisjoint(involved) and not any(each.commanded for each in current):
        return False
    predicted = not involved.isdisjoint((episode.source, each) for each in episode.inputs)
    physical = predicted or episode.witnessed or (incident.pattern in _OF_THE_PLANT and not episode.leapt)
    return records <= (_SPREADING_RECORDS if physical else _SETTLING_RECORDS)
