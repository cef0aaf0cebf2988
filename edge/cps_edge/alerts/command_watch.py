"""From commands, and from responses that fail to come, to verdicts and episodes.

An episode lasts until an ordinary command replaces the one that began it, or its response comes, or its time
is up.
"""

from collections import deque
from collections.abc import Sequence

from cps_edge.alerts.alert import Alert, SentCommand, Trend
from cps_edge.alerts.episode import UNKNOWN_CLASS, Episode, severity_of
from cps_edge.alerts.episodes import Change
from cps_edge.alerts.incidents import Incidents
from cps_edge.alerts.lessons import signs_of_objections
from cps_edge.detect.explain import FEW
from cps_edge.detect.mutes import Mute
from cps_edge.detect.verdict import Verdict
from cps_edge.input.clock import DAY, format_time
from cps_edge.input.record import Record
from cps_edge.model.manifest import UNKNOWN
from cps_edge.model.session import Model
from cps_edge.neighbours.commands import TIMING, Awaited, Commands, Objection, as_value

_MOST_OPEN, _REMEMBERED, _SHOWN = 200, 200, 8
_UNCOMMANDED_SECONDS, _RETURNING_SECONDS = 3_600.0, 1_800.0


class CommandWatch:
    def __init__(self, model: Model, incidents: Incidents) -> None:
        self.judged, self._incidents, self._model = (
            Commands(model.manifest, incidents.is_doubted),
            incidents,
            model,
        )
        self.watched = self.judged.watched
        self.to_time: list[tuple[object, float, float]] = []
        """Timers for the caller to set: a key for `time_is_up`, a monotonic time and the seconds after it."""
        self._open: dict[object, Episode] = {}
        """Keyed by the topic, the awaited response, or the source that moved with no command. An episode that
        has been put right is its own key."""
        self._sent: deque[SentCommand] = deque(maxlen=_REMEMBERED)

    def judge(self, record: Record, mutes: Sequence[Mute]) -> tuple[Verdict, list[Alert]]:
        shown = {name: as_value(value) for name, value in list(record.values.items())[:_SHOWN]}
        self._sent.append(SentCommand(round(record.time, 3), record.source, shown))
        found, awaited, called_off = self.judged.judge(record)
        objections = _unmuted(found, mutes, record.arrived)
        verdict = self._verdict(record, objections or found, muted=not objections)
        self._incidents.lessons.see(list(signs_of_objections(objections)), record, verdict)
        self.to_time += [(each, each.heard, each.response.seconds) for each in awaited]
        changes = [change for each in called_off for change in self._settle(each, record)]
        episode = self._open.get(record.command)
        if awaited and objections and all(each.reason.check == TIMING for each in objections):
            awaited[0].objections = objections
        elif objections:
            changes += self._add(record.command, objections, record, DAY)
        elif episode and not found and not episode.fields.keys().isdisjoint(record.values):
            changes += self._put_right(record.command, record)
        return verdict, self._tell(changes, record.time)

    def hear(self, record: Record, values: Sequence[float], mutes: Sequence[Mute]) -> list[Alert]:
        found, met = self.judged.hear(record, values)
        changes = [change for each in met for change in self._settle(each, record)]
        if objections := _unmuted(found, mutes, record.arrived):
            changes += self._add((record.source,), objections, record, _UNCOMMANDED_SECONDS)
            changes[-1].episode.recovered = record.time  # It is a moment. Other checks show what lasts.
        return self._tell(changes, record.time)

    def time_is_up(self, key: object, now: float, mutes: Sequence[Mute], wall: float) -> list[Alert]:
        if isinstance(key, Awaited):
            found, time = self.judged.give_up(key), key.time + now - key.heard
            if found and _unmuted([found], mutes, wall):
                record = Record("", "", time, {}, now, wall)
                return self._tell(self._settle(key, record) + self._add(key, [found], record, DAY), time)
        own = next((each for each, episode in self._open.items() if episode is key), key)
        return self._tell(self._end(own), wall) if isinstance(key, Episode) else []

    def related(self, source: str) -> set[tuple[str, str]]:
        """A command to a source bears on whatever responds to it."""
        actions = (
            each for topic in self.judged.topics.values() if topic.source == source for each in topic.actions
        )
        return {(e.response.place.source, e.response.place.field) for e in actions if e.response}

    def sent_to(self, sources: Sequence[str]) -> tuple[SentCommand, ...]:
        return tuple([each for each in self._sent if each.source in sources][-_SHOWN:])

    def take_over(self, earlier: "CommandWatch") -> list[Alert]:
        """Returns the closes of its episodes, unless the models agree on commands."""
        self._sent, self._open = earlier._sent, earlier._open
        if self.judged.topics == earlier.judged.topics:
            self.judged.take_over(earlier.judged)
            return []
        self.judged.restore(earlier.judged.said)
        return self.close_all()

    def close_all(self) -> list[Alert]:
        return self._tell([change for key in list(self._open) for change in self._end(key)], None)

    def _tell(self, changes: Sequence[Change], time: float | None) -> list[Alert]:
        return self._incidents.tell(changes, time) if changes else []

    def _add(
        self, key: object, objections: Sequence[Objection], record: Record, lasts: float
    ) -> list[Change]:
        worst, time = objections[0], record.time
        self._incidents.lessons.see(list(signs_of_objections(objections)), record)
        # Past the limit they share an episode, so that invented topics hide nothing and fill nothing.
        key = key if key in self._open or len(self._open) < _MOST_OPEN else None
        if new := key not in self._open:
            seed = repr((worst.source, worst.reason.field, time, record.stamp))
            self._open[key] = Episode(
                worst.source, UNKNOWN_CLASS, time, seed, commanded=True, witnessed=False
            )
            self.to_time.append((self._open[key], record.monotonic, lasts))
        episode = self._open[key]
        fields = dict.fromkeys(each.reason.field for each in objections[:_SHOWN])
        spreads = len(episode.fields) < _REMEMBERED and not fields.keys() <= episode.fields.keys()
        episode.fields.update(fields if spreads else {})
        episode.records, episode.flagged = episode.records + 1, time
        episode.confidence = max(episode.confidence, _confidence(worst))
        episode.severity = max(episode.severity, severity_of(worst.score))
        episode.vote(worst.source, worst.pattern)
        episode.find(time, worst.score, tuple(each.reason for each in objections[:FEW]))
        episode.trend = Trend([], {}, commands=self.sent_to([worst.source]))
        # Each of the first few bad commands is a separate act, and gets an update alert.
        return [Change(episode, episode.records <= _SHOWN or spreads, spreads and not new)]

    def _settle(self, awaited: Awaited, record: Record) -> list[Change]:
        """The wait for a response is over."""
        objections, awaited.objections = awaited.objections, ()
        opened = self._add(awaited.topic.topic, objections, record, DAY) if objections else []
        return opened + self._put_right(awaited, record)

    def _put_right(self, key: object, record: Record) -> list[Change]:
        """Its episode stays open for a while, so that the return to normal belongs to it."""
        if (episode := self._open.pop(key, None)) is None:
            return []
        episode.recovered, self._open[episode] = record.time, episode
        self.to_time.append((episode, record.monotonic, _RETURNING_SECONDS))
        return [Change(episode, news=True)]

    def _end(self, key: object) -> list[Change]:
        if (episode := self._open.pop(key, None)) is None:
            return []
        episode.open = False
        return [Change(episode)]

    def _verdict(self, record: Record, objections: Sequence[Objection], *, muted: bool) -> Verdict:
        verdict = Verdict(
            key=record.key,
            ref=record.ref,
            source=record.source,
            time=format_time(record.time),
            label=UNKNOWN if objections else self._model.manifest.kinds[0].classes[0].name,
            attack=bool(objections),
            confidence=_confidence(objections[0]) if objections else 1.0,
            model=self._model.id,
        )
        if objections:
            verdict.pattern, verdict.muted = objections[0].pattern, muted
            verdict.reasons = tuple(each.reason for each in objections[:FEW])
        return verdict


def _unmuted(objections: Sequence[Objection], mutes: Sequence[Mute], now: float) -> list[Objection]:
    """The worst first."""

    def is_muted(each: Objection) -> bool:
        about = (mute for mute in mutes if mute.field in (None, each.reason.field))
        return any(mute.covers(each.source, UNKNOWN) and mute.in_force(now) for mute in about)

    return sorted((each for each in objections if not is_muted(each)), key=lambda each: -each.score)


def _confidence(objection: Objection) -> float:
    return round(1 - 0.5 / objection.score, 3)
