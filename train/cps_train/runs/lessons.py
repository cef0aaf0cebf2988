"""Teaching a model the incidents that a person has judged, and making it forget them. Nothing is refitted."""

import hashlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from cps_edge.alerts.alert import Alert
from cps_edge.alerts.incident import Incident
from cps_edge.errors import UserError
from cps_edge.input.record import Record
from cps_edge.model.lessons import Lesson
from cps_edge.model.manifest import Manifest
from cps_edge.model.session import Model
from cps_export.freeze import Frozen
from cps_train.data.classes import Naming
from cps_train.data.config import Config
from cps_train.data.load import stored_config
from cps_train.data.names import class_key, listing
from cps_train.runs.answers import FALSE, NEW_NORMAL, read_answer
from cps_train.runs.evidence import Replay, UnteachableError, read_evidence, replay
from cps_train.runs.marks import Example, by_size, with_marks
from cps_train.runs.new_normal import accept, settled_from, undo

_UNDER_WAY = 10
"""What is flagged within so many records of the evidence's start had begun before it."""


class UnreadableError(UnteachableError):
    """The evidence is of another site."""


@dataclass(frozen=True)
class Review:
    """An incident's evidence, and what the user says it was."""

    path: Path
    answer: str
    id: str | None = None
    source: str | None = None
    started: float | None = None
    """These three are as its alert had them, if that is at hand."""


@dataclass
class Trial:
    """What came of one review."""

    review: Review
    lesson: Lesson | None = None
    left_out: UnteachableError | None = None
    """Why there is no lesson."""
    others: int = 0
    """The incidents in its evidence that were left alone."""
    records: list[Record] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)

    def alerts(self, model: Model) -> list[Alert]:
        """Those that the same event raises on its own sources."""
        return replay(model, self.records).latest_alerts(self.sources)


def teach(frozen: Frozen, reviews: Sequence[Review], config: Config) -> tuple[Frozen, list[Trial]]:
    """An incident that was taught before loses its earlier lesson."""

    def load(manifest: Manifest) -> Model:
        return Model(frozen.with_whole(manifest).content)

    model, trials = Model(frozen.content), [Trial(each) for each in reviews]
    blanks = [_blank(each, model.manifest, config) for each in reviews]
    manifest = forget(model.manifest, {each.id for each in blanks})
    for trial, blank in zip(trials, blanks, strict=True):
        if manifest.kinds != model.manifest.kinds or manifest.commands != model.manifest.commands:
            model = load(manifest)
        trial.records = read_evidence(trial.review.path, manifest)
        trial.sources = [trial.review.source] if trial.review.source else [e.source for e in trial.records]
        try:
            played = replay(model, trial.records)
            example = Example(_choose(played, trial.review), played, manifest)
            trial.sources = [each.source for each in example.incident.episodes]
            trial.others = len(played.incidents) - 1
            if not blank.name:
                example.refuse_what_is_forbidden()
            if blank.answer == NEW_NORMAL:
                manifest, trial.lesson = accept(blank, example, load)
                trial.records = [each for each in trial.records if each.time >= settled_from(example)]
            else:
                trial.lesson = with_marks(blank, example)
            manifest = replace(manifest, lessons=(*manifest.lessons, trial.lesson))
        except UnteachableError as error:
            trial.left_out = error
    # New normals have no size, so they stay in the order in which they were taught.
    return frozen.with_whole(replace(manifest, lessons=tuple(sorted(manifest.lessons, key=by_size)))), trials


def forget(manifest: Manifest, ids: Collection[str]) -> Manifest:
    """A later new normal goes too, if it moved a baseline on from where one of these had put it."""
    gone, moved = [], set[object]()
    for lesson in manifest.lessons:
        own = {*((e.kind, e.source) for e in lesson.baselines), *(e.topic for e in lesson.commands)}
        if lesson.id in ids or own & moved:
            gone.append(lesson)
            moved |= own
    for lesson in reversed(gone):
        manifest = undo(manifest, lesson)
    return replace(manifest, lessons=tuple(each for each in manifest.lessons if each not in gone))


def _blank(review: Review, manifest: Manifest, config: Config) -> Lesson:
    """Its id and its answer."""
    named = re.fullmatch(r"incident-([0-9a-f]{16})\..*", review.path.name)
    id_ = review.id or (named[1] if named else hashlib.sha256(review.path.read_bytes()).hexdigest()[:16])
    answer = read_answer(review.answer)
    if answer == NEW_NORMAL:
        return Lesson(id_, NEW_NORMAL, "")
    naming = Naming(stored_config(manifest.kinds[0]).overlaid(config))
    known = {class_key(each.name): each for kind in manifest.kinds for each in kind.classes}
    found = known.get(class_key(naming.name(answer))) or naming.describe(naming.name(answer))
    if answer == FALSE or found.kind == "normal":
        return Lesson(id_, FALSE, "")
    return Lesson(id_, found.kind, "", found.name, found.family, found.location, found.technique)


def _choose(played: Replay, review: Review) -> Incident:
    """Evidence also holds its witnesses' records, and so whatever else was going on there."""
    if not any(each.judgement or each.record.command for each in played.results):
        names = dict.fromkeys(each.record.source for each in played.results)
        raise UnreadableError(f"The run's model cannot read this device: {listing(names)}.")
    own = [e for e in played.incidents if review.source in (None, *(each.source for each in e.episodes))]
    if not own:
        raise UnteachableError(
            "Its records alone open no incident with the run's model, so they do not show what to learn. "
            "If that model raised it, it may open again."
        )
    if (started := review.started) is not None:
        return min(own, key=lambda each: abs(each.episodes[0].started - started))

    def is_under_way(incident: Incident) -> bool:
        first = incident.episodes[0]
        earlier = (e.record.source == first.source and e.record.time < first.started for e in played.results)
        return sum(earlier) < _UNDER_WAY

    return min(own, key=is_under_way)


def check_taught(manifest: Manifest, ids: Collection[str]) -> None:
    known = [each.id for each in manifest.lessons]
    if unknown := [each for each in ids if each not in known]:
        raise UserError(f"the run has no lesson {listing(unknown)}; it has {listing(known) or 'none'}")
