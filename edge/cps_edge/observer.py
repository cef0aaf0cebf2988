"""From judged records and commands, in the order of their arrival, to alerts."""

from collections.abc import Sequence

import numpy as np

from cps_edge.alerts.alert import SentCommand, Track
from cps_edge.alerts.command_watch import CommandWatch
from cps_edge.alerts.incidents import Incidents
from cps_edge.alerts.lessons import Lessons, signs_of_flag
from cps_edge.alerts.trend import RECORDS, Account
from cps_edge.arrays import Floats
from cps_edge.detect.context import RECENT
from cps_edge.detect.detector import Detector
from cps_edge.detect.mutes import Mute
from cps_edge.detect.timeline import Moments
from cps_edge.input.record import Record
from cps_edge.model.session import Model
from cps_edge.neighbours.neighbourhood import Neighbourhood
from cps_edge.result import Result
from cps_edge.site import Site, Source

_MISSED = Moments._fields.index("missed")


class Observer:
    def __init__(self, model: Model, site: Site, neighbourhood: Neighbourhood) -> None:
        self._site, self._neighbourhood = site, neighbourhood
        self.incidents = Incidents(model.id, self._related)
        self.incidents.lessons = Lessons(model.manifest.lessons)
        self.commands = CommandWatch(model, self.incidents)
        self.batch: Sequence[Result] = ()
        """The records that were judged together with the one that is observed."""
        self.illustrating = True
        """Whether alerts get trends and name their witnesses. That is costly, and changes no incident."""

    def observe(self, result: Result, mutes: Sequence[Mute]) -> None:
        record, flag, lessons = result.record, result.flag, self.incidents.lessons
        lessons.mutes = mutes
        if flag and lessons.taught and result.detector and result.judgement:
            signs = list(signs_of_flag(flag, record, result.detector, result.judgement))
            lessons.see(signs, record, flag.verdict)
        self._follow(result, mutes)
        if self.incidents.quiet:
            result.alerts = [*result.alerts, *self.incidents.review(record)]

    def _follow(self, result: Result, mutes: Sequence[Mute]) -> None:
        record, stream, flag, detector = result.record, result.stream, result.flag, result.detector
        if record.command:
            result.verdict, result.alerts = self.commands.judge(record, mutes)
        if not (detector and (judgement := result.judgement)):
            return
        if record.source in self.commands.watched and not record.aside:
            result.alerts = self.commands.hear(record, judgement.values, mutes)
        if not (flag or (stream.name in self.incidents.sources and not record.partial)):
            return
        outline = detector.baselines.outlines[judgement.baseline]
        if episodes := self.incidents.episodes_of(stream.name, detector.kind, outline, placed=result.placed):
            episodes.heard = record.monotonic
            account = (
                Account(detector, judgement, record, self._beside) if flag and self.illustrating else None
            )
            changes = episodes.observe(record.time, result.clock, flag, account)
            result.alerts = [*result.alerts, *self.incidents.tell(changes, record.time)]
            self.incidents.release(stream.name)
        if flag and flag.verdict and flag.fields:
            named = self.incidents.pattern_of(record.source, detector.kind.watched[flag.fields[0]].name)
            flag.verdict.pattern = named or flag.verdict.pattern

    def context_of(self, source: str) -> list[str]:
        """The sources that its commands and its links go by."""
        topics = [each for each in self.commands.judged.topics.values() if each.source == source]
        places = [each.place for topic in topics for each in topic.rules]
        for action in (each for topic in topics for each in topic.actions):
            places += [each.place for each in (*action.conditions, action.response) if each and each.place]
        party = self._neighbourhood.parties.get(source)
        names = [each.source for each in places] + [
            e.source for e in (party.outline.witnesses if party else ())
        ]
        return [each for each in dict.fromkeys(names) if each != source]

    def _related(self, source: str, field: str) -> set[tuple[str, str]]:
        """The fields that share a check or a command with this one."""
        found = self._neighbourhood.related(source, field) | self.commands.related(source)
        if (own := self._site.sources.get(source)) and (detector := own.detector):
            names = [each.name for each in detector.kind.watched]
            for check in detector.baselines.checks_using(names.index(field)) if field in names else ():
                found.update((source, names[at]) for at in detector.kind.checks[check].fields)
        return found

    def _beside(
        self, record: Record, places: Sequence[tuple[str, str]]
    ) -> tuple[tuple[Track, ...], tuple[SentCommand, ...]]:
        tracks = []
        for name, field in places:
            source = self._site.sources.get(name)
            if source and source.detector and len(rows := self._recent(source, source.detector, record)):
                column = [each.name for each in source.detector.kind.fields].index(field)
                values = [each if each == each else None for each in rows[:, column].tolist()]
                tracks.append(Track(name, field, rows[:, -1].round(3).tolist(), values))
        return tuple(tracks), self.commands.sent_to([record.source, *(name for name, _ in places)])

    def _recent(self, source: Source, detector: Detector, until: Record) -> Floats:
        """A source's latest rows as of another's record. The table may already hold later ones."""
        table, passed = detector.past.columns.get(RECENT), False
        rows: Floats = np.empty((0, 1)) if table is None else table[source.row, -RECORDS:]
        for result in self.batch:
            if (
                result.source is source
                and (own := result.judgement)
                and own.moment
                and own.recent is not None
            ):
                end = own.place - int(own.moment[_MISSED]) if passed else own.place + 1
                rows = own.recent[end - RECORDS : end]
                if passed:
                    break
            passed = passed or result.record is until
        came: Floats = rows[rows[:, -1] == rows[:, -1]]
        return came
