"""Judging batches of one kind's records, by the tables of its sources."""

from collections.abc import Collection, Sequence
from functools import cached_property
from math import isnan, nan
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from cps_edge.arrays import Floats, Indices, as_matrix, packer
from cps_edge.detect.batch import Batch, in_waves
from cps_edge.detect.context import Context
from cps_edge.detect.decide import choose_label, cost_matrix, savings
from cps_edge.detect.encode import Encoder
from cps_edge.detect.explain import Blame
from cps_edge.detect.failures import find_failures
from cps_edge.detect.judgement import Judgement
from cps_edge.detect.mutes import Mute
from cps_edge.detect.reasons import OF_VALUES, reasons
from cps_edge.detect.scores import Scored, Scores, Scoring
from cps_edge.detect.table import Table
from cps_edge.detect.timeline import Moments
from cps_edge.detect.verdict import Verdict
from cps_edge.input.clock import format_time
from cps_edge.input.record import Record
from cps_edge.model.manifest import UNKNOWN, Class
from cps_edge.model.session import DEVIATIONS, PROBABILITIES, Model

_PREDICTIONS = ("relation", "schedule", "dynamics", "noise", "change")
_EXPLAINED_TOGETHER = 64
_MOST_CELLS = 20_000
"""Larger batches are no faster, and their arrays would be the gateway's peak of memory."""
_FRESH = Moments._fields.index("records")
_row_of = attrgetter("row")


class Detector:
    def __init__(self, model: Model, index: int) -> None:
        kind = model.manifest.kinds[index]
        self.kind, self.index, self.baselines = kind, index, model.baselines(index)
        self.encoder = Encoder(kind.fields)
        self.context, self.past = Context(kind.context, kind.fields, kind.checks), Table()
        self.scores = Scores(self.baselines, kind.clearing)
        self.classes = (*kind.classes, Class(UNKNOWN, "attack"))
        self.graph_checks = kind.graph_checks
        self._no_links = [(nan, 1.0)] * (len(kind.checks) - self.graph_checks)
        self.classifies = len(kind.classes) > 1
        self._model, self._pack = model, packer(len(kind.fields) + len(Moments._fields))
        self._most = max(16, _MOST_CELLS // max(len(kind.checks), len(kind.fields)))
        shifted = (
            (row, dict(each.shifts)) for row, each in enumerate(self.baselines.outlines) if each.shifts
        )
        self._shifts = {row: [own.get(at, 0.0) for at in range(kind.width)] for row, own in shifted}
        count = len(kind.classes)
        self._savings = savings(np.eye(count), cost_matrix(kind.decision.costs, count))

    @cached_property
    def row_bytes(self) -> int:
        """What the tables keep for each source."""
        table = Table()
        self._features_of(table, np.full((1, len(self.kind.fields)), nan), np.zeros(1), np.zeros(1))
        self._recent_links(table)
        return table.row_bytes + self.scores.table.row_bytes

    @cached_property
    def _blame(self) -> Blame:
        return Blame(self._model, self.index)

    def judge(self, judgements: list[Judgement]) -> None:
        """Label records, which are in the order of their arrival, and add them to their sources' past."""
        with np.errstate(all="ignore"):
            for start in range(0, len(judgements), self._most):
                self._judge(sorted(judgements[start : start + self._most], key=_row_of))

    def _judge(self, judgements: list[Judgement]) -> None:
        baselines = np.array([each.baseline for each in judgements])
        link_errors = self._link_errors(judgements) if self._no_links else None
        features, jumped, jumps = self._add_context(judgements, link_errors)
        outputs = self._run(features, baselines)
        if self.classifies:
            self._classify(judgements, outputs[PROBABILITIES])
        if (errors := outputs.get(DEVIATIONS)) is not None:
            if jumps:
                second = self._run(np.concatenate(jumps), baselines[jumped])[DEVIATIONS]
                errors[jumped] = np.where(np.nan_to_num(second) != 0, second, errors[jumped])
            if link_errors is not None:
                self._pass_over_surges(judgements, errors)
                errors = np.hstack([errors, link_errors])
            self._score(judgements, baselines, errors)
        for position, each in enumerate(judgements):
            self._decide(each)
            if each.label:
                each.features = features[position]

    def _add_context(
        self, judgements: list[Judgement], link_errors: Floats | None
    ) -> tuple[Floats, list[int], list[Floats]]:
        """The graph's input; and for some records that have no context, a second row with their jumps."""
        fields, features = len(self.kind.fields), np.full((len(judgements), self.context.width), nan)
        positions, rows, starting, packed = [], [], [], []
        for position, each in enumerate(judgements):
            if moment := each.moment:
                positions.append(position)
                rows.append(each.row)
                starting.append(moment[_FRESH] == 1)
                packed.append(self._pack(*each.values, *moment))
            else:
                features[position, :fields], each.alone = each.values, self.kind.context is not None
        jumped, jumps = [], []
        for batch in in_waves(rows, starting) if rows else ():
            given, own = (
                as_matrix([packed[e] for e in batch.positions]),
                [positions[e] for e in batch.positions],
            )
            moments = Moments(*given[:, fields:].T[:, :, None])
            extended = self.context.extend(self.past, batch, given[:, :fields], moments)
            alone, second = self.context.withhold(extended)
            if link_errors is not None:
                missed = moments.missed[:, 0].astype(np.intp)
                recent = batch.lags(self._recent_links(self.past), link_errors[own], missed)[0]
                for position in own:
                    judgements[position].recent_links = recent
            features[own] = extended.features
            for position, place in zip(own, extended.places.tolist(), strict=True):
                judgements[position].recent, judgements[position].place = extended.recent, place
            for at in alone.tolist():
                judgements[own[at]].alone = True
            if len(second):
                jumped += [own[at] for at in alone.tolist()]
                jumps.append(second)
        return features, jumped, jumps

    def _pass_over_surges(self, judgements: Sequence[Judgement], errors: Floats) -> None:
        """Skip the predictions of a field that is in a rare mode, while its value is within its range."""
        for row, each in enumerate(judgements):
            for field in each.surging:
                low, high = self.baselines.ranges[each.baseline, field, :2]
                if low <= each.values[field] <= high:
                    using = self.baselines.checks_using(field)
                    errors[row, [at for at in using if self.kind.checks[at].kind in _PREDICTIONS]] = nan

    def _link_errors(self, judgements: Sequence[Judgement]) -> Floats:
        errors = [error for each in judgements for error, _ in each.linked or self._no_links]
        return np.fromiter(errors, np.float64).reshape(len(judgements), -1)

    def _recent_links(self, table: Table) -> Floats:
        return table.column("recent links", (self.context.depth, len(self._no_links)), nan, np.float32)

    def _run(self, features: Floats, baselines: Indices | list[int]) -> dict[str, Floats]:
        parameters = self.baselines.parameters[baselines] if self.baselines.parameters.size else None
        if not self._shifts:
            return self._model.run(features, self.index, parameters)
        shifts = np.zeros_like(features)
        for row in self._shifts.keys() & set(baselines):
            shifts[np.equal(baselines, row)] = self._shifts[row]
        outputs = self._model.run(features - shifts, self.index, parameters)
        for at, check in enumerate(self.kind.checks):
            if check.kind in OF_VALUES:  # Their limits are on the value as it was sent.
                outputs[DEVIATIONS][:, at] += shifts[:, check.fields[0]]
        return outputs

    def _classify(self, judgements: Sequence[Judgement], probabilities: Floats) -> None:
        saved = probabilities.dot(self._savings).tolist()
        for each, shares, saving in zip(judgements, probabilities.tolist(), saved, strict=True):
            each.probabilities, each.savings = shares, saving

    def _score(self, judgements: list[Judgement], baselines: Indices, errors: Floats) -> None:
        if not self.baselines.remembers:
            _take_scores(judgements, self.scores.alone(baselines, errors))
            return
        due = [each.elapsed == each.elapsed for each in judgements]
        for batch in in_waves([each.row for each in judgements], due):
            own, at = [judgements[each] for each in batch.positions], np.array(batch.positions)
            elapsed, aside = np.array([e.elapsed for e in own]), np.array([not e.moment for e in own])
            scored = self.scores.add(batch, baselines[at], errors[at], elapsed, aside)
            _take_scores(own, scored)
            if self._no_links:
                for each, signed in zip(own, scored.signed(self.graph_checks), strict=True):
                    each.link_scores = signed if each.linked else None
            if moved := [each for each in own if each.elapsed == each.elapsed]:
                for each, checks in zip(
                    moved, self.scores.seasons.drifting([e.row for e in moved]), strict=True
                ):
                    each.drifting = checks.nonzero()[0].tolist()

    def _decide(self, judgement: Judgement, ignored: Collection[int] = ()) -> None:
        if judgement.score > 1:
            scoring = judgement.scoring = self._scoring(judgement, ignored)
            failed = judgement.failed = find_failures(scoring) if scoring else {}
            judgement.fields = tuple(failed)
            judgement.score = max((each.score for each in failed.values()), default=0.0)
        choose_label(judgement, self.kind)

    def _scoring(self, judgement: Judgement, ignored: Collection[int] = ()) -> Scoring | None:
        """As if the checks that involve the `ignored` fields had passed."""
        if (scored := judgement.scored) is None:
            return None
        scores = scored.scores[judgement.at].tolist()
        for check in judgement.excused:
            scores[check] = 0.0
        if ignored:
            checks = zip(scores, self.kind.checks, strict=True)
            scores = [score * set(ignored).isdisjoint(check.fields) for score, check in checks]
        return Scoring(self.baselines, judgement.baseline, scored, judgement.at, scores)

    def excuse(self, judgement: Judgement, checks: Collection[int]) -> None:
        """Label a record again, as if these checks had passed."""
        judgement.excused, judgement.closest = checks, 0
        self._decide(judgement)
        self.explain_classes([judgement])

    def explain_classes(self, judgements: Sequence[Judgement]) -> None:
        """Find the responsible fields of those that got a trained class."""
        classed = [each for each in judgements if 0 < each.label < len(self.kind.classes)]
        for start in range(0, len(classed), _EXPLAINED_TOGETHER):
            self._blame.explain(classed[start : start + _EXPLAINED_TOGETHER])

    def apply_mutes(self, flagged: Judgement, source: str, mutes: Sequence[Mute]) -> Judgement:
        """Mark a flag that mutes cover. One that stands without the muted fields is restated."""

        def muted_fields(judgement: Judgement) -> set[str | None]:
            return {each.field for each in mutes if each.covers(source, self.classes[judgement.label].name)}

        names = muted_fields(flagged)
        if names and None not in names:
            second = self._without(flagged, [i for i, e in enumerate(self.kind.watched) if e.name in names])
            if second.label and None not in muted_fields(second):
                return second
        flagged.muted = bool(names)
        return flagged

    def _without(self, flagged: Judgement, ignored: list[int]) -> Judgement:
        """Judge a record again, as if these fields were normal."""
        second = replace(flagged, closest=0)
        if self.classifies:
            second.features = self._blame.calmed(
                flagged.features, np.logical_or.reduce(self._blame.columns[ignored])
            )
            self._classify([second], self._run(second.features[None], [second.baseline])[PROBABILITIES])
        self._decide(second, ignored)
        self.explain_classes([second])
        second.features = flagged.features
        return second

    def scoring(self, judgement: Judgement) -> Scoring | None:
        return judgement.scoring or self._scoring(judgement)

    def errors_of(self, recent: Floats, baseline: int) -> tuple[Floats, Floats]:
        """The graph's input and errors in a source's latest records, worked out again from those alone."""
        fields = len(self.kind.fields)
        gaps = recent[:, fields] if self.kind.context else recent[:, -1]
        features = self._features_of(Table(), recent[:, :fields], recent[:, -1], gaps)
        return features, self._run(features, [baseline] * len(recent))[DEVIATIONS]

    def _features_of(self, table: Table, values: Floats, times: Floats, gaps: Floats) -> Floats:
        count, zeros = np.arange(1.0, len(times) + 1), np.zeros(len(times))
        columns = times, times, np.fmax.accumulate(times), gaps, count, count, zeros, zeros
        batch, moments = Batch([], [0] * len(times)), Moments(*(each[:, None] for each in columns))
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(self.context.extend(table, batch, values, moments).features)

    def verdict(self, record: Record, judgement: Judgement) -> Verdict:
        found = self.classes[judgement.label]
        verdict = Verdict(
            key=record.key,
            ref=record.ref,
            source=record.source,
            time=format_time(record.time),
            label=found.name,
            attack=found.kind == "attack",
            confidence=round(judgement.confidence * 1000) / 1000,
            model=self._model.id,
        )
        if judgement.label:
            verdict.fault, verdict.muted = found.kind == "fault", judgement.muted
            verdict.family, verdict.location = found.family, found.location
            verdict.closest = self.classes[judgement.closest].name if judgement.closest else None
            verdict.reasons = reasons(judgement, self.baselines, record.values)
        if not (judgement.complete or record.partial):
            fields = zip(self.kind.fields, judgement.values, strict=True)
            verdict.missing = tuple(field.name for field, value in fields if field.required and isnan(value))
        return verdict


def _take_scores(judgements: Sequence[Judgement], scored: Scored) -> None:
    for at, (each, score) in enumerate(zip(judgements, scored.scores.max(axis=1).tolist(), strict=True)):
        each.scored, each.at, each.score = scored, at, score
