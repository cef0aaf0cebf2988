"""Recognising the events that a model was taught.

A lesson changes no limit and no score. Incidents form as ever, and it only names them or holds back their
alerts. So one that outgrows its lesson opens with the start and the severity that it would have had.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cps_edge.alerts.flag import Flag
from cps_edge.alerts.incident import Incident
from cps_edge.detect.detector import Detector
from cps_edge.detect.judgement import Judgement
from cps_edge.detect.mutes import Mute
from cps_edge.detect.verdict import Verdict
from cps_edge.input.record import Record
from cps_edge.model.lessons import Lesson, Mark
from cps_edge.model.manifest import UNKNOWN, Class
from cps_edge.neighbours.commands import Objection, as_value

_PATTERNS, _CHECKS = ("frozen", "replay", "flood"), ("limit", "values", "missing")
"""Each of these is a distinct way to fail. All other checks only say that a value is too high or too low."""


class Sign(NamedTuple):
    """One field's part in a flagged record or command."""

    source: str
    field: str
    way: str
    value: float | str | None
    score: float
    side: int = 0
    behind: str | None = None
    """If it only follows from another field's failure, that field's source."""


def signs_of_flag(flag: Flag, record: Record, detector: Detector, judgement: Judgement) -> Iterator[Sign]:
    watched, source = detector.kind.watched, record.source

    def value(at: int) -> float | str | None:
        is_word = watched[at].vocabulary is not None
        return as_value(record.values.get(watched[at].name) if is_word else judgement.features.item(at))

    for at, failure in judgement.failed.items():
        clue, check = flag.clues.get(at), detector.kind.checks[failure.check]
        way = check.kind if check.kind in _CHECKS and check.fields[0] == at else ""
        way = clue.pattern if clue and clue.pattern in _PATTERNS and way != "limit" else way
        behind = source if failure.knock_on else clue.culprit if clue else None
        yield Sign(source, watched[at].name, way, value(at), failure.score, clue.side if clue else 0, behind)
    for at in flag.fields if flag.label != UNKNOWN else ():
        yield Sign(source, watched[at].name, flag.label, value(at), 0.0)


def signs_of_objections(objections: Iterable[Objection]) -> Iterator[Sign]:
    for source, pattern, score, reason in objections:
        way = "ignored" if pattern == "command-ignored" else reason.check or ""
        yield Sign(source, reason.field, way, reason.value, score)


def is_within(sign: Sign, mark: Mark) -> bool:
    if (sign.source, sign.field, sign.way) != (mark.source, mark.field, mark.way):
        return False
    if mark.range and isinstance(sign.value, float) and not mark.range[0] <= sign.value <= mark.range[1]:
        return False
    small = mark.score is None or sign.score <= mark.score or sign.behind is not None
    return small and mark.side in (0, sign.side) and (not mark.values or sign.value in mark.values)


@dataclass(slots=True, eq=False)
class _Event:
    """What has lately been flagged on one lesson's sources."""

    lesson: Lesson
    cue: Mark
    latest: Record
    began: Record | None = None
    """The record that first matched the lesson's cue, which is how its event begins."""
    outgrown: bool = False
    explained: dict[tuple[str, str], bool] = field(default_factory=dict)
    """By source and field, whether the lesson accounts for all of its flags."""
    incidents: list[Incident] = field(default_factory=list)

    def take(self, signs: Sequence[Sign], record: Record) -> None:
        lesson, cue, marks = self.lesson, self.cue, self.lesson.marks
        sources = {each.source for each in marks}
        for sign in signs:
            place, fits = (sign.source, sign.field), any(is_within(sign, each) for each in marks)
            marked = any((each.source, each.field) == place for each in marks)
            if not self.began and fits and (is_within(sign, cue) or sign.behind == cue.source != sign.source):
                self.began = record
            # A lesson that names an event looks only at the cue's field. One that silences it must account
            # for every field.
            self.outgrown |= marked and not fits and (not lesson.name or place == (cue.source, cue.field))
            follows = not marked and sign.behind in sources
            self.explained[place] = self.explained.get(place, True) and (fits or follows)
            self.latest = record if marked else self.latest
        self.outgrown |= self.latest is record and self.is_too_long(record)

    def is_too_long(self, now: Record) -> bool:
        longest = self.lesson.seconds
        return bool(self.began and longest is not None and _seconds(self.began, now) > longest)

    def is_over(self, now: Record) -> bool:
        return _seconds(self.latest, now) > self.lesson.pause and not any(e.is_open for e in self.incidents)

    def covers(self, places: Iterable[tuple[str, str]], *, wholly: bool) -> bool:
        if self.outgrown or not self.began:
            return False
        if wholly:
            return all(self.explained.get(each) for each in places)
        return (self.cue.source, self.cue.field) in places


class Lessons:
    def __init__(self, lessons: Sequence[Lesson] = ()) -> None:
        """Where several fit, the first holds."""
        self.taught = bool(lessons)
        self.mutes: Sequence[Mute] = ()
        self.classes = {each.name: _class_of(each) for each in lessons if each.name}
        self._by_source: dict[str, dict[int, Lesson]] = {}
        for rank, lesson in enumerate(lessons):
            for mark in lesson.marks:
                self._by_source.setdefault(mark.source, {})[rank] = lesson
        self._events: dict[int, _Event] = {}

    def see(self, signs: Sequence[Sign], record: Record, verdict: Verdict | None = None) -> None:
        """Take what is wrong with a record before its incident does, and mark its verdict."""
        about = {name for each in signs for name in (each.source, each.behind) if name in self._by_source}
        lessons = {rank: lesson for name in about for rank, lesson in self._by_source[name].items()}
        for rank, lesson in lessons.items():
            if lesson.cue and (rank not in self._events or self._events[rank].is_over(record)):
                self._events[rank] = _Event(lesson, lesson.cue, record)
            self._events[rank].take(signs, record)
        places = [(each.source, each.field) for each in signs]
        if verdict and (event := self._fitting(lessons, places)):
            lesson = event.lesson
            verdict.lesson, verdict.muted = lesson.id, self._is_quiet(event, places)
            if lesson.name:
                verdict.label, verdict.closest = lesson.name, None
                verdict.attack, verdict.fault = lesson.answer == "attack", lesson.answer == "fault"
                verdict.family, verdict.location = lesson.family, lesson.location

    def recognise(self, incident: Incident) -> bool:
        """Name an incident if it fits a lesson. Returns whether it is to stay quiet."""
        places = [(each.source, name) for each in incident.episodes for name in each.fields]
        ranks = {
            rank for source, _ in places for rank in self._by_source.get(source, ())
        } & self._events.keys()
        if event := self._fitting(ranks, places):
            incident.named = self.classes.get(event.lesson.name)
            event.incidents = [e for e in event.incidents if e.is_open and e is not incident] + [incident]
        elif any(incident in self._events[rank].incidents for rank in ranks):
            incident.named = None
        return bool(event and self._is_quiet(event, places))

    def age(self, now: Record) -> None:
        """An event may outlast its lesson with no flag, as a jump or a command does if it is not undone."""
        for event in self._events.values():
            if not event.outgrown and event.is_too_long(now):
                episodes = (each for incident in event.incidents for each in incident.episodes)
                event.outgrown = any(each.open and not each.recovered for each in episodes)

    def _fitting(self, ranks: Iterable[int], places: Sequence[tuple[str, str]]) -> _Event | None:
        events = (self._events[rank] for rank in sorted(ranks))
        return next((each for each in events if each.covers(places, wholly=not each.lesson.name)), None)

    def _is_quiet(self, event: _Event, places: Sequence[tuple[str, str]]) -> bool:
        if not (name := event.lesson.name):
            return True
        mutes = (e for e in self.mutes if e.label == name and e.field in (None, event.cue.field))
        muted = any(e.covers(event.cue.source, name) and e.in_force(event.latest.arrived) for e in mutes)
        return muted and event.covers(places, wholly=True)


def _seconds(earlier: Record, later: Record) -> float:
    """By the gateway's clock, or by the source's own if that says more, as it does in a backlog."""
    own = later.time - earlier.time if later.source == earlier.source else 0.0
    return max(later.monotonic - earlier.monotonic, own)


def _class_of(lesson: Lesson) -> Class:
    about = lesson.family, lesson.location, lesson.technique
    return Class(lesson.name, "fault" if lesson.answer == "fault" else "attack", *about)
