"""From one incident to the bounds within which its repeats are recognised."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from cps_edge.alerts.incident import Incident
from cps_edge.alerts.lessons import Sign
from cps_edge.detect.precision import significant
from cps_edge.input.clock import format_duration
from cps_edge.input.record import Record
from cps_edge.model.commands import Allowed
from cps_edge.model.lessons import Lesson, Mark
from cps_edge.model.manifest import Field, Manifest
from cps_edge.pipeline import Result
from cps_train.runs.evidence import Replay, UnteachableError

FORBIDDEN = ("limit", "rule")
"""The engineer's own checks, which no lesson may silence."""
_LARGER, _HIGHER_SCORE, _LONGER = 1.25, 2.0, 2.0
"""A repeat may exceed the example by these factors. A score varies more than a value does."""
_SLACK_RECORDS, _PACE_WITHOUT_A_CLOCK = 10, 60.0
_OF_SIZE = ("", "frozen", "replay", "flood", "limit")
_WITHOUT_A_SIZE = {
    "response": "changing with no command",
    "ignored": "not following its command",
    "missing": "missing",
}
_WITHOUT_A_LEVEL = ("counter", "angle")


@dataclass
class Example:
    """One incident among the records of its evidence."""

    incident: Incident
    replay: Replay
    manifest: Manifest

    @cached_property
    def places(self) -> set[tuple[str, str]]:
        return _places(self.incident)

    @cached_property
    def started(self) -> float:
        return min(each.started for each in self.incident.episodes)

    @cached_property
    def signs(self) -> list[tuple[Record, Sign]]:
        """Those of its own sources while it lasted, less any that belong to another incident."""
        episodes = self.incident.episodes
        sources, until = {each.source for each in episodes}, max(each.flagged for each in episodes)
        foreign = set[tuple[str, str]]().union(*map(_places, self.replay.incidents)) - self.places
        return [
            (record, sign)
            for record, sign in self.replay.signs
            if sign.source in sources
            and (sign.source, sign.field) not in foreign
            and self.started <= record.time <= until
        ]

    @cached_property
    def cue(self) -> Sign:
        own = [sign for _, sign in self.signs if (sign.source, sign.field) in self.places]
        return next((each for each in own if each.source == self.incident.lead.source), own[0])

    def results(self, source: str) -> list[Result]:
        return [each for each in self.replay.results if each.record.source == source and each.judgement]

    def field(self, source: str, name: str) -> tuple[Field | None, float | None]:
        """With the source's own figures; and its last value before the incident."""
        field = before = None
        for result in self.results(source):
            assert result.detector
            assert result.judgement
            fields, values = (
                result.detector.baselines.fields(result.judgement.baseline),
                result.judgement.values,
            )
            at = next((at for at, each in enumerate(fields) if each.name == name), None)
            field = None if at is None else fields[at]
            if at is None or at >= len(values) or result.record.time >= self.started:
                break
            before = values[at] if values[at] == values[at] else before
        return field, before

    def allowed(self, sign: Sign) -> Allowed | None:
        topics = (each for each in self.manifest.commands if each.source == sign.source)
        return next((each.fields[sign.field] for each in topics if sign.field in each.fields), None)

    def refuse_what_is_forbidden(self) -> None:
        if broken := next((sign for _, sign in self.signs if sign.way in FORBIDDEN), None):
            raise UnteachableError(
                f"It breaks your own {broken.way} for {broken.field} of {broken.source}, which no lesson "
                "overrules. Change that in the config, and fit again."
            )


def with_marks(lesson: Lesson, example: Example) -> Lesson:
    alike = defaultdict(list)
    for _, sign in example.signs:
        alike[sign.source, sign.field, sign.way].append(sign)
    marks = {key: _mark(signs, example) for key, signs in alike.items()}
    sign, episodes = example.cue, example.incident.episodes
    own = marks[sign.source, sign.field, sign.way]
    cue = replace(own, score=None, side=sign.side)
    if lesson.name and cue.range:
        reach = _at_least_half(cue.range, sign, example)
        # Inside its normal range, a false reading errs up or down by which way the plant happens to move.
        cue = replace(cue, range=reach, side=0 if reach == cue.range else cue.side)

    pace = max(each.pace for each in episodes) or _PACE_WITHOUT_A_CLOCK
    ended = max(each.recovered or each.flagged for each in episodes)
    seconds = round(_LONGER * (ended - example.started) + _SLACK_RECORDS * pace)
    # An attack keeps its name however long it lasts. A command that nobody put back has no length.
    endless = lesson.name or all(each.commanded and not each.recovered for each in episodes)
    about = _in_words(own, example) + ("" if endless else f", for up to {format_duration(seconds)}")
    others = dict.fromkeys(
        field if source == sign.source else f"{field} of {source}"
        for source, field, _ in marks
        if (source, field) != (sign.source, sign.field)
    )
    return replace(
        lesson,
        about=about + f", and what followed in {', '.join(others)}" * bool(others),
        cue=cue,
        marks=tuple(marks.values()),
        seconds=None if endless else seconds,
        pause=_SLACK_RECORDS * pace,
    )


def by_size(lesson: Lesson) -> tuple[float, float]:
    """A sort key. The narrowest lesson that fits an event holds, and in doubt that of an attack."""
    cue, factor = lesson.cue, 1 / _LARGER if lesson.name else 1.0
    own = (e for e in lesson.marks if cue and (e.source, e.field, e.way) == (cue.source, cue.field, cue.way))
    mark = next(own, Mark("", ""))
    return factor * (mark.range[1] - mark.range[0] if mark.range else 0.0), factor * (mark.score or 1.0)


def _mark(signs: Sequence[Sign], example: Example) -> Mark:
    source, name, way = signs[0][:3]
    mark = Mark(source, name, way, significant(_HIGHER_SCORE * max(each.score for each in signs)))
    numbers = [each.value for each in signs if isinstance(each.value, float)]
    exact = replace(mark, values=tuple(dict.fromkeys(each.value for each in signs)))
    field, before = example.field(source, name)
    if way == "command":
        allowed = example.allowed(signs[0])
        if not (allowed and allowed.range and len(numbers) == len(signs)):
            return exact
        return replace(mark, range=_reach(numbers, allowed.range, allowed.range))
    if way in _WITHOUT_A_SIZE:
        return mark
    if way == "timing" or field is None or field.vocabulary is not None:
        return exact
    if not numbers or field.low is None or field.high is None or field.role in _WITHOUT_A_LEVEL:
        return mark
    normal = field.low, field.high
    start = normal if before is None else (before, before)
    if way == "values":
        return replace(mark, range=_reach(numbers, start, start)) if field.role == "setting" else exact
    if field.role == "setting" and not way:
        low, high = _reach(numbers, start, start)
        return replace(mark, range=(min(low, field.low), max(high, field.high)))
    spare = (_LARGER - 1) * (field.high - field.low)
    if way in _OF_SIZE:  # The same move may start from anywhere in the normal range.
        return replace(mark, range=_reach(numbers, start, (field.low - spare, field.high + spare)))
    # A trained class may have been given to ordinary values, so only those near the example's fit.
    spare = (_LARGER - 1) * field.spread
    return replace(mark, range=(min(numbers) - spare, max(numbers) + spare))


def _reach(
    numbers: Sequence[float], start: tuple[float, float], ends: tuple[float, float]
) -> tuple[float, float]:
    """How far the numbers went from their start, with a margin, laid off from these ends."""
    fall, rise = max(start[0] - min(numbers), 0.0), max(max(numbers) - start[1], 0.0)
    return min(ends[0], start[0]) - _LARGER * fall, max(ends[1], start[1]) + _LARGER * rise


def _at_least_half(reach: tuple[float, float], sign: Sign, example: Example) -> tuple[float, float]:
    """A wrong name is worse than none, so a much smaller event does not get it."""
    field, allowed = example.field(sign.source, sign.field)[0], example.allowed(sign)
    low, high = allowed.range if allowed and allowed.range else (field and field.low, field and field.high)
    if isinstance(sign.value, float) and isinstance(low, float) and isinstance(high, float):
        if sign.value > high:
            return (sign.value + high) / 2, reach[1]
        if sign.value < low:
            return reach[0], (sign.value + low) / 2
    return reach


def _in_words(mark: Mark, example: Example) -> str:
    sign = example.cue
    what = f"{'the command ' * (mark.way in ('command', 'timing'))}{mark.field} of {mark.source}"
    if mark.values:
        values = (f"{each:g}" if isinstance(each, float) else str(each) for each in mark.values)
        return f"{what} at {' or '.join(values)}" + " at an unusual moment" * (mark.way == "timing")
    if mark.range and mark.way in ("values", "command"):
        return f"{what} between {mark.range[0]:.4g} and {mark.range[1]:.4g}"
    if mark.way:
        return f"{what} {_WITHOUT_A_SIZE.get(mark.way, f'flagged as {mark.way}')}"
    bound = f", as far as {mark.range[sign.side >= 0]:.4g}" if mark.range else ""
    return f"{what} too {'high' if sign.side >= 0 else 'low'}{bound}"


def _places(incident: Incident) -> set[tuple[str, str]]:
    return {(each.source, name) for each in incident.episodes for name in each.fields}
