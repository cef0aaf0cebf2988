"""The whole way from messages to verdicts and incidents. `run`, `predict`, `check` and training all take it.

It does no I/O and reads no clock, and the way that a stream is cut into batches never changes a result.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from cps_edge.alerts.alert import Alert
from cps_edge.alerts.flag import Flag
from cps_edge.detect.detector import Detector
from cps_edge.detect.judgement import Judgement
from cps_edge.detect.mutes import Mute
from cps_edge.input.assembler import Assembler, Wanted
from cps_edge.input.record import Message, Record
from cps_edge.input.settings import InputSettings
from cps_edge.model.baselines import DEFAULT
from cps_edge.model.session import Model
from cps_edge.neighbours.blame import Blame
from cps_edge.neighbours.neighbourhood import Neighbourhood, count_unchecked
from cps_edge.observer import Observer
from cps_edge.result import Result
from cps_edge.routing import Router
from cps_edge.site import Site, Source

__all__ = ["ALL_SOURCES", "Pipeline", "Result"]

log = logging.getLogger(__name__)

ALL_SOURCES = "all sources"
"""With `--streams one`, all sources of a kind share the past and incidents of one source, named by this and
the kind."""
_COUNTS = ("input_rejected", "context_restarts", "records_without_context", "records_missed")
_PROGRAM_MB = 130
"""Python and its libraries, a full inbox and outbox, the largest payload, evidence and open incidents."""
_PER_GRAPH_BYTE = 12


class Pipeline:
    def __init__(self, settings: InputSettings, model: Model, memory_mb: float = math.inf) -> None:
        self.model, self.router = model, Router(model.manifest)
        self.detectors = [Detector(model, index) for index in range(len(model.manifest.kinds))]
        self.assembler = Assembler(
            settings, model.manifest.plan, Wanted(self.router.fields, self.router.known)
        )
        self.assembler.intake.keys = self.router.keys
        self.neighbourhood = Neighbourhood(model.manifest)
        self._blame = Blame(self.neighbourhood)
        self.counts = Counter(dict.fromkeys(_COUNTS, 0))
        self.mutes: Sequence[Mute] = ()
        self.explaining = True
        """Whether to find the fields behind a trained class, and so incidents. That is costly."""
        self.strict = False
        """Whether a bug is raised, as it must be in training, or costs only its record."""
        self._one_stream = self.assembler.settings.streams == "one"
        self._bugs: set[type] = set()
        own = sum(e.baselines.nbytes + len(e.kind.baselines) * e.row_bytes for e in self.detectors)
        # During a reload there are two of everything. However little is allowed, some is left to spares.
        room = ((memory_mb - _PROGRAM_MB) * 1e6 - 2 * (own + _PER_GRAPH_BYTE * model.graph_size)) / 2
        self.site = Site(self.assembler.settings.limits.sources, max(room, memory_mb * 1e6 / 16))
        self.observer = Observer(model, self.site, self.neighbourhood)
        self.incidents, self.commands = self.observer.incidents, self.observer.commands

    def process(self, messages: Sequence[Message], until: float = -math.inf) -> list[Result]:
        """Take messages, and then the rows that fall due by the monotonic time `until`. Never raises."""
        return self.judge(self.assembler.assemble(messages, until))

    def judge(self, records: Iterable[Record]) -> list[Result]:
        results = []
        for result in self.score(records):
            self.observe(result)
            results.append(result)
        return results

    def score(self, records: Iterable[Record]) -> Iterator[Result]:
        """Give records their verdicts. Each result must be observed before the next is asked for."""
        waiting: list[Result] = []
        for record in records:
            gone = record.replaces or self._misplaced(record)
            if gone or self.site.wants_sweep(record.monotonic):
                yield from self._judge_together(waiting)  # A row that is freed must be in no batch.
                waiting = []
                self.site.sweep(record.monotonic, gone, spared=self.incidents.sources)
            waiting.append(self._prepare(record))
        yield from self._judge_together(waiting)
        self.observer.batch = ()

    def observe(self, result: Result) -> None:
        """Give a result its alerts; and if it is a command, its verdict."""
        if self.explaining:
            self.observer.observe(result, self.mutes)

    def resume(self, alert: Alert, now: float) -> bool:
        """Go on with an earlier run's incident, if its source is still one to be judged."""
        known = alert.source in self.router.known
        source = self.expect(alert.source) if known else self.site.sources.get(alert.source)
        if alert.health or not (source and source.detector) or self._one_stream:
            return False
        episodes = self.incidents.episodes_of(source.name, source.detector.kind, source.outline)
        assert episodes
        episodes.heard = now
        if alert.sources and alert.sources[0] in self.neighbourhood.parties:
            self._blame.suspect(alert.sources[0])
        self.incidents.resume(alert, source.detector.kind, episodes)
        return True

    def expect(self, name: str) -> Source:
        """A source of the model's, whether or not it has been heard."""
        return self.site.sources.get(name) or self.start(name, self.router.known[name])

    def start(self, name: str, kind: int | None) -> Source:
        """Begin a source afresh, as one of this kind."""
        source = Source(name, known=name in self.router.known or name.startswith(ALL_SOURCES + ","))
        self.incidents.drop(name)
        self._place(source, kind)
        return source

    def forget_blame(self) -> None:
        """As if no source had ever been suspected."""
        self._blame = Blame(self.neighbourhood)

    def take_over(self, earlier: "Pipeline") -> list[Alert]:
        """Keep sources' past as far as it still means the same. Returns the closes of the other incidents."""
        self.counts = earlier.counts
        self.assembler.counts.update(earlier.assembler.counts)
        alike: dict[tuple[Detector, Detector], bool] = {}
        plans = earlier.model.manifest.plan, self.model.manifest.plan
        same_topics = len({each and each.filters for each in plans}) == 1
        kept = []
        for old in earlier.site:
            if old.name not in self.router.known and (old.name in earlier.router.known or not same_topics):
                continue  # It may be gone, or another gateway's. If it speaks, it starts afresh.
            fields = [each.name for each in old.detector.kind.fields] if old.detector else ()
            source = self.start(old.name, self.router.kind_of(old.name, fields))
            source.seen, source.accepted, source.heard = old.seen, old.accepted, old.heard
            source.inputs, source.pauses = old.inputs, old.pauses
            was, now = old.detector, source.detector
            if not (was and now and old.timeline and source.timeline):
                continue
            if (was.context.plan, was.context.fields) == (now.context.plan, now.context.fields):
                now.past.copy(source.row, was.past, old.row)
                source.timeline = old.timeline
                source.timeline.use(source.outline, now.kind.context)
            if (was, now) not in alike:
                alike[was, now] = replace(was.kind, baselines={}) == replace(now.kind, baselines={})
            if (
                alike[was, now]
                and was.baselines.digests[old.baseline] == now.baselines.digests[source.baseline]
            ):
                now.scores.table.copy(source.row, was.scores.table, old.row)
                source.blamed = old.blamed
                kept.append(old.name)
        self.neighbourhood.restore(earlier.neighbourhood.saved())
        return self.incidents.carry_on(earlier.incidents, kept) + self.commands.take_over(earlier.commands)

    def _place(self, source: Source, kind: int | None) -> None:
        if kind is None:
            self.site.place(source, None)
        else:
            detector = self.detectors[kind]
            baseline = detector.baselines.rows.get(self.router.known_as(source.name) or "", DEFAULT)
            self.site.place(source, detector, baseline)

    def _prepare(self, record: Record) -> Result:
        """All that has to be done record by record, in the order of their arrival."""
        if record.command:
            source = self.site.sources.get(record.source) or Source(record.source)
            return Result(record, source, source)
        source = self.site.sources.get(record.source) or self._admit(record)
        source.seen = record.monotonic
        result = Result(record, source, source, established=source.is_established)
        if record.error and not record.values:
            self.counts["input_rejected"] += 1
            result.error = record.error
            return result
        if (detector := source.detector) is None:
            result.error = self.router.why_unknown([*record.values, *record.others])
            return result
        result.detector = detector
        values, lack = detector.encoder.encode(record.values)
        if lack and not (record.partial and lack.startswith("no value") and record.values):
            result.error = record.error or lack
            if not detector.kind.checks or all(map(math.isnan, values)):
                return result
        source.accepted += result.error is None
        result.established = source.is_established
        if self._one_stream and source.timeline:
            name = f"{ALL_SOURCES}, {detector.kind.name}"
            result.stream = self.site.sources.get(name) or self.start(name, detector.index)
        stream = result.stream
        result.judgement = Judgement(values, stream.baseline, not lack, stream.row)
        result.clock = record.monotonic
        if stream.timeline:
            self._place_in_time(result, result.judgement)
        return result

    def _admit(self, record: Record) -> Source:
        if record.source in self.router.known:
            return self.expect(record.source)
        source = Source(record.source)
        self._place(source, self.router.kind_of(record.source, {*record.values, *record.others}))
        return source

    def _misplaced(self, record: Record) -> str | None:
        """Its source's name, if that has never had a record accepted and this one fits another kind."""
        source = self.site.sources.get(record.source)
        if source is None or source.accepted or source.known or record.command:
            return None
        kind = self.router.kind_of(source.name, {*record.values, *record.others})
        return None if kind is None or self.detectors[kind] is source.detector else source.name

    def _place_in_time(self, result: Result, judgement: Judgement) -> None:
        record, timeline = result.record, result.stream.timeline
        assert timeline
        if not record.aside:
            judgement.moment = timeline.advance(record.time, record.monotonic, record.timed, record.shift)
            result.leap, result.lost = timeline.leap, timeline.lost
            self.counts["records_missed"] += timeline.lost
            self.counts["context_restarts"] += timeline.restarted
            if judgement.moment:
                judgement.elapsed = timeline.season(record.time, record.arrived)
                if party := self.neighbourhood.parties.get(record.source):
                    self.neighbourhood.look_up(party, record, judgement, timeline.keeps_step, self.mutes)
        result.clock, result.placed = timeline.clock, True

    def _judge_together(self, results: list[Result]) -> list[Result]:
        kinds: dict[Detector, list[Result]] = {}
        for result in results:
            if result.judgement and result.detector:
                kinds.setdefault(result.detector, []).append(result)
        for detector, own in kinds.items():
            self._judge_kind(detector, own)
        # In the order of their arrival, since blame goes by the other sources' latest records.
        for result in results:
            if result.judgement and result.detector:
                try:
                    self._conclude(result, result.detector, result.judgement)
                except Exception as error:
                    self._fail(result, error)
        self.observer.batch = results
        return results

    def _judge_kind(self, detector: Detector, results: list[Result]) -> None:
        """A bug must cost no more than the record that shows it, and the past of those that came with it."""
        judgements = [each.judgement for each in results if each.judgement]
        try:
            detector.judge(judgements)
            if self.explaining and detector.classifies:
                detector.explain_classes(judgements)
        except Exception as error:
            if self.strict:
                raise
            for result, failed in zip(results, judgements, strict=True):
                if len(results) == 1:
                    self._fail(result, error)
                else:
                    result.judgement = Judgement(failed.values, failed.baseline, failed.complete, failed.row)
                    self._judge_kind(detector, [result])

    def _conclude(self, result: Result, detector: Detector, judgement: Judgement) -> None:
        record = result.record
        if judgement.alone:
            self.counts["records_without_context"] += 1
        culprits: dict[int, str] = {}
        if judgement.moment and (party := self.neighbourhood.parties.get(record.source)):
            count_unchecked(party, judgement)
            culprits = self._blame.weigh(party, detector, judgement)
            if excused := [check for check, source in culprits.items() if self._blame.is_at_fault(source)]:
                detector.excuse(judgement, excused)
        if judgement.label and (mutes := [each for each in self.mutes if each.in_force(record.arrived)]):
            judgement = result.judgement = detector.apply_mutes(judgement, record.source, mutes)
        if judgement.label or not result.error:
            verdict = result.verdict = detector.verdict(record, judgement)
            if judgement.label and not judgement.muted:
                result.flag = Flag.of(record.time, judgement, verdict, culprits)
                verdict.pattern = result.flag.pattern(detector.classes[judgement.label].technique)

    def _fail(self, result: Result, error: Exception) -> None:
        if self.strict:
            raise error
        result.judgement = result.verdict = result.flag = None
        if type(error) not in self._bugs:
            self._bugs.add(type(error))
            log.error("Scoring a record failed, which is a bug in cps-edge.", exc_info=error)
        result.error = f"cps-edge failed on this record ({type(error).__name__}); its log has the details"
