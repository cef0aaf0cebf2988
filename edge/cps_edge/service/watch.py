"""Whether the gateway can see the site: which sources are silent, rejected or new, and what was lost."""

import math
from collections.abc import Iterable
from functools import partial

from cps_edge.alerts.drift import blame
from cps_edge.alerts.health import TROUBLE_SECONDS, Health
from cps_edge.alerts.timers import Timers
from cps_edge.config import Config
from cps_edge.detect.judgement import Judgement
from cps_edge.input.clock import CLOCK_IS_SET, DAY, format_duration
from cps_edge.input.paths import topic_pattern
from cps_edge.input.plan import ROOTS, stem
from cps_edge.input.record import Notice
from cps_edge.model.manifest import UNKNOWN
from cps_edge.pipeline import Pipeline, Result
from cps_edge.site import FORGOTTEN_SECONDS, Source

SHORTEST_SILENCE = 90.0
"""Longer than it takes to notice a frozen broker, which would otherwise look like every source's silence."""
_MISSED_TURNS, _PACE_IF_UNKNOWN = 10, 60.0
_REMEMBERED_PAUSES, _SHORTEST_PAUSE = 8, 0.5
_BACKLOG_SECONDS = 30.0
"""What the broker still held for a deaf gateway has arrived so long after."""
# Five rejections in a row open an alert, and so does a steady fifth of the input.
_REJECTIONS_SPAN, _OPENING_SHARE, _CLOSING_SHARE = 20, 0.2, 0.02
_ALONE_SPAN = 150
"""Half of about so many records must have lacked context before that is told. A start is far fewer."""
_NAMED = 8
_UNGUARDED_RECORDS = 100
_LEAPING_SECONDS = 7_200.0
"""A clock that keeps leaping is one condition."""
_NEWCOMERS = {
    "new-source": "Record it and update the model, or add it to input.ignore.",
    "new-field": "It is not judged. If it belongs there, fit again on a log that has it.",
}


class Watch:
    def __init__(self, pipeline: Pipeline, config: Config, health: Health, timers: Timers) -> None:
        self._pipeline, self._config, self._health, self._timers = pipeline, config, health, timers
        self._listening_since = math.inf
        self._deaf = (math.inf, -math.inf)
        self._latest_record, self._hearing, self._awaiting_input = -math.inf, False, False
        self._streams: dict[int, Source] = {}
        self.established = 0
        """How often a source has begun to be watched."""

    def use(self, pipeline: Pipeline, config: Config) -> None:
        self._pipeline, self._config = pipeline, config
        self._streams.clear()
        for source, label in list(self._health.conditions):
            dropped = label == "source-silent" and source not in pipeline.site.sources
            if dropped or label in (*_NEWCOMERS, "drift") or self._is_muted(source):
                self._health.clear(source, label, "The gateway was reloaded.")
        if self._listening_since < math.inf:
            self._expect()

    def listen(self, listening: bool) -> None:
        """Time without a broker is nobody's silence."""
        if not listening:
            self._listening_since = math.inf
        elif self._listening_since == math.inf:
            self._listening_since = self._timers.now
            self._expect()
            self._await_input()

    def was_deaf(self, start: float, end: float) -> None:
        if start <= self._deaf[1] + _BACKLOG_SECONDS:
            start, end = min(start, self._deaf[0]), max(end, self._deaf[1])
        self._deaf = start, end

    def waited_until(self, heard: float | None, seconds: float) -> float:
        """When what was last heard then will have been silent for so long, while the gateway listened."""
        return max(self._listening_since, -math.inf if heard is None else heard) + seconds

    def notice(self, notice: Notice) -> None:
        _, source, label, detail, fields = notice
        if not source:
            self._health.trouble(label, detail)
        elif label in _NEWCOMERS and not self._is_muted(source):
            self._health.newcomer(source, label, f"{detail} {_NEWCOMERS[label]}", fields, DAY)
        else:
            self._set(self._pipeline.site.sources.get(source) or Source(source), label, detail, happens=True)

    def hear(self, result: Result) -> None:
        source, judgement, now = result.source, result.judgement, self._timers.now
        source.inputs += 1
        if result.error or source.rejected:
            self._weigh_rejection(result)
        if judgement is None and result.detector is None:
            if source.detector is None and (result.record.values or result.record.others):
                self._fits_no_kind(result)
            return
        if result.record.partial:
            return
        before, source.heard = source.heard, now
        if before is not None and now - before > _SHORTEST_PAUSE:
            source.pauses = (now - before, *source.pauses[: _REMEMBERED_PAUSES - 1])
        if not (source.timer and self._hearing):
            self._is_there(source, result.established)
        if judgement:
            self._weigh_judgement(result, judgement, before)

    def _weigh_judgement(self, result: Result, judgement: Judgement, before: float | None) -> None:
        source = result.source
        if judgement.label:
            source.blamed = source.blamed or {}
            blame(source.blamed, judgement.fields, source.inputs)
        if judgement.moment and (judgement.alone or source.alone):
            self._weigh_context(source, judgement.alone)
        if judgement.linked:
            self._check_witnesses(source)
        if judgement.drifting is not None:
            self._seasons_moved(result, judgement.drifting)
        if result.leap or result.lost > 0 or not result.placed or result.record.arrived < CLOCK_IS_SET:
            self._time_and_room(result, before)

    def _set(
        self,
        source: Source,
        label: str,
        detail: str,
        fields: Iterable[str] = (),
        *,
        happens: bool = False,
        least: float = TROUBLE_SECONDS,
    ) -> None:
        if not self._is_muted(source.name):
            lasts = max(least, self._patience(source)) if happens else math.inf
            self._health.set(
                source.name, label, detail, tuple(fields), lasts=lasts, rationed=not source.known
            )

    def _is_muted(self, name: str) -> bool:
        return None in self._muted_fields(name, "")

    def _muted_fields(self, name: str, label: str) -> set[str | None]:
        """None stands for all."""
        now = self._timers.wall
        return {e.field for e in self._config.mute if e.covers(name, label) and e.in_force(now)}

    # Silence

    def _expect(self) -> None:
        """Of the model's sources, wait only for those on this gateway's topics. Others may serve the rest."""
        pipeline, plan = self._pipeline, self._pipeline.model.manifest.plan
        heard = topic_pattern(self._config.filters_for(plan)).fullmatch

        def topics(name: str) -> list[str]:
            planned = [topic.partition(",")[0] for topic, _ in pipeline.assembler.planned.get(name, ())]
            tags = [f"{each}/value" for each in planned]  # The plan has these without their last level.
            return [*planned, *tags] or [root + name for root in ("", *ROOTS)]

        whole_plan = pipeline.assembler.planned if plan and all(map(heard, plan.filters)) else ()
        ours = [name for name in pipeline.router.known if name in whole_plan or any(map(heard, topics(name)))]
        for name in ours or [name for name in pipeline.router.known if not stem(name)]:
            pipeline.expect(name)
        for source in pipeline.site:
            if source.is_established and (source.accepted or source.name in pipeline.router.known):
                self._await(source)

    def _patience(self, source: Source) -> float:
        """For how many seconds it may be silent."""
        if self._config.alerts.silent_after:
            return self._config.alerts.silent_after
        # The second longest pause: one that uploads in bursts repeats its pauses, and an outage does not.
        outline, own = source.outline, sorted(source.pauses)[-2] if len(source.pauses) > 1 else 0.0
        usual = _MISSED_TURNS * (max(own, outline.interval or 0.0) or _PACE_IF_UNKNOWN)
        return max(SHORTEST_SILENCE, usual, 2 * outline.gaps[1] if outline.gaps else 0.0)

    def _await(self, source: Source, seconds: float = 0.0) -> None:
        if not source.timer and self._listening_since < math.inf:
            source.timer = True
            # Its patience may shrink, as its pace shows.
            due = self.waited_until(source.heard, self._patience(source))
            soonest = self._timers.now + (SHORTEST_SILENCE if not source.outline.interval else math.inf)
            self._timers.at(
                max(min(due, soonest), self._timers.now + seconds), partial(self._check_silence, source)
            )

    def _check_silence(self, source: Source) -> None:
        source.timer, now = False, self._timers.now
        if self._pipeline.site.sources.get(source.name) is not source:
            return
        if self.waited_until(source.heard, self._patience(source)) > now:
            self._await(source)
        elif self._is_muted(source.name):
            self._await(source, 1.0)
        else:
            since = (
                "since the gateway started" if source.heard is None else f"for {now - source.heard:,.0f} s"
            )
            lasts = math.inf if source.known else FORGOTTEN_SECONDS
            self._health.set(
                source.name,
                "source-silent",
                f"Nothing has arrived {since}.",
                lasts=lasts,
                rationed=not source.known,
                last_heard=None if source.heard is None else source.heard + self._timers.offset,
            )

    def _is_there(self, source: Source, established: bool) -> None:
        health = self._health
        self._latest_record = self._timers.now
        health.clear(health.gateway, "no-input")
        health.clear(source.name, "source-silent")
        if established and source.timeline:
            self._hearing, self.established = True, self.established + 1
            self._await(source)
            self._check_streams(source)
        else:
            self._await_input()

    def _await_input(self) -> None:
        """Once a source is watched, no input is that one's silence."""
        if not (self._hearing or self._awaiting_input):
            self._awaiting_input = True
            self._timers.keep_until(self._no_input_due, self._no_input)

    def _no_input_due(self) -> float:
        slowest = max(kind.default.interval or 0 for kind in self._pipeline.router.kinds)
        patience = self._config.alerts.silent_after or max(SHORTEST_SILENCE, 2 * slowest)
        return self.waited_until(self._latest_record, patience)

    def _no_input(self) -> None:
        self._awaiting_input = False
        if not (self._hearing or any(label == "input-rejected" for _, label in self._health.conditions)):
            filters = ", ".join(self._config.filters_for(self._pipeline.model.manifest.plan))
            advice = "Check the topics, and that the broker's ACL lets the gateway read them."
            self._health.set(
                self._health.gateway, "no-input", f"No record has arrived on {filters}. {advice}"
            )

    # What a record shows

    def _weigh_rejection(self, result: Result) -> None:
        source = result.source
        if result.error and source.detector is None and not result.record.error:
            return
        source.rejected += (bool(result.error) - source.rejected) / _REJECTIONS_SPAN
        if result.error and source.rejected > _OPENING_SHARE:
            self._set(
                source, "input-rejected", f"Its input keeps being rejected: {result.error}", happens=True
            )
        elif source.rejected < _CLOSING_SHARE:
            source.rejected = 0.0
            self._health.clear(source.name, "input-rejected")

    def _fits_no_kind(self, result: Result) -> None:
        fields = ", ".join(sorted([*result.record.values, *result.record.others])[:12])
        detail = f"It fits none of the model's kinds of device, so it is not judged. It sends {fields}."
        self.notice(Notice(0.0, result.source.name, "new-source", detail))

    def _weigh_context(self, source: Source, alone: bool) -> None:
        source.alone += (alone - source.alone) / _ALONE_SPAN
        if source.alone < 1 / _ALONE_SPAN / 2:
            source.alone = 0.0
        elif alone and source.alone > 0.5:
            cost = "so its records are judged one by one and a replay or flood would pass"
            detail = f"{source.name} does not come at the pace of the training history, {cost}."
            self._set(source, "no-context", detail, happens=True)

    def _check_witnesses(self, source: Source) -> None:
        """A silent or muted witness has been told of, and one never heard is another gateway's."""
        parties = self._pipeline.neighbourhood.parties
        party = parties[source.name]
        if not (party.unchecked and (fields := party.unguarded(_UNGUARDED_RECORDS))):
            return
        slots = zip(party.outline.witnesses, party.witnesses, strict=True)
        away = dict.fromkeys(
            each.source
            for (each, slot), (last, *_) in zip(slots, party.memory, strict=True)
            if last != last
            and slot.time > -math.inf
            and (each.source, "source-silent") not in self._health.conditions
        )
        if away:
            detail = (
                f"The values of {', '.join(list(away)[:_NAMED])} are missing or out of date, though it sends."
            )
            detail += f" Meanwhile {', '.join(fields[:_NAMED])} is checked only against its own past."
            self._set(source, "unguarded", detail, fields, happens=True)

    def _seasons_moved(self, result: Result, drifting: list[int]) -> None:
        """Tell of the fields that have left what training saw, though slowly enough to pass."""
        assert result.detector
        source, kind = result.source, result.detector.kind
        muted = self._muted_fields(source.name, UNKNOWN) if drifting else set()
        checks = ([kind.watched[each].name for each in kind.checks[index].fields] for index in drifting)
        names = list(dict.fromkeys(fields[0] for fields in checks if muted.isdisjoint(fields)))
        if not names or None in muted:
            self._health.clear(source.name, "drift")
            return
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        detail = (
            f"Slowly leaving what training saw: {', '.join(names[:_NAMED])}{more}. A season or wear "
            "looks like this, and so does a patient forgery. If the plant is sound, "
            "update the model with recent records."
        )
        self._set(source, "drift", detail, names)

    def _time_and_room(self, result: Result, before: float | None) -> None:
        assert result.detector
        source, health = result.source, self._health
        if not result.placed:
            limit = self._pipeline.site.limit
            health.trouble(
                "many-sources", f"The gateway is {limit}. Further sources are judged without their past."
            )
        if result.record.arrived < CLOCK_IS_SET and self._config.mute:
            health.trouble("clock-unset", "The gateway's clock is not set. Until it is, no mute is in force.")
        if result.leap and result.detector.kind.context:
            label, verb = (
                ("time-went-back", "went back") if result.leap < 0 else ("time-jumped", "jumped ahead")
            )
            cause = "Its clock was set, or its times are forged or resent. It is still judged with its past."
            detail = f"The time of {source.name} {verb} by {format_duration(abs(result.leap))}. {cause}"
            self._set(source, label, detail, happens=True, least=_LEAPING_SECONDS)
        # A source can skip records by itself. It is a loss only if the gateway was not listening then.
        start, end = self._deaf
        if result.lost > 0 and (
            before is None or (before <= end + _BACKLOG_SECONDS and self._timers.now >= start)
        ):
            detail = f"By its own times, about {result.lost:,} records of {source.name} were lost"
            health.trouble("messages-dropped", f"{detail} while the gateway was not listening.")

    def _check_streams(self, source: Source) -> None:
        detector = source.detector
        if (
            not detector
            or detector.kind.source_field
            or not detector.kind.context
            or self._config.input.streams
        ):
            return
        first = self._streams.setdefault(detector.index, source)
        if first is not source and first.timer and first.timeline:
            detail = f"The model learned one stream, and now {first.name} and {source.name} both fit it."
            advice = "Add --streams one if they are parts of it, or --streams per-topic for two devices."
            self._health.set(self._health.gateway, "several-streams", f"{detail} {advice}")
        else:
            self._streams[detector.index] = source
