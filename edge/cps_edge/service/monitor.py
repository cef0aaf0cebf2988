"""The pipeline as a service: what it publishes, and what falls due with time. It touches no socket."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence

import msgspec

from cps_edge.alerts.alert import Alert, Numbering
from cps_edge.alerts.health import Health
from cps_edge.alerts.manager import AlertManager
from cps_edge.alerts.timers import Timers
from cps_edge.config import Config
from cps_edge.detect.mutes import Mute
from cps_edge.errors import UserError, printable
from cps_edge.input.intake import unreadable
from cps_edge.input.record import Message, Record, Rejection
from cps_edge.model.session import Model
from cps_edge.mqtt.outbox import Output
from cps_edge.mqtt.topics import Outputs
from cps_edge.pipeline import Pipeline, Result
from cps_edge.service.deadlines import Deadlines, explained
from cps_edge.service.memory_limit import allowed_mb
from cps_edge.service.rate_limit import ErrorReports, TokenBucket
from cps_edge.service.site_status import site_status
from cps_edge.service.snapshot import hand_over, restore_snapshot, take_snapshot
from cps_edge.service.watch import Watch

log = logging.getLogger(__name__)

_COUNTS = ("messages", "verdicts", "attacks", "muted", "rejected", "alerts", "reloads", "reloads_failed")
_encode = msgspec.json.Encoder().encode


class Monitor:
    def __init__(self, config: Config, model: Model, publish: Callable[[Output], None]) -> None:
        self.config, self._publish = config, publish
        self.counts = Counter(dict.fromkeys(_COUNTS, 0))
        self.numbering = Numbering()
        self.snapshot_due = False
        """Something has changed that the next run should know of."""
        self.pipeline = _pipeline(config, model)
        self._timers = Timers()
        self._health = Health(config.id, self._timers, self._alert)
        self._alerts = AlertManager(
            config.alerts, self._health.trouble, lambda name: self.pipeline.observer.context_of(name)
        )
        self._watch = Watch(self.pipeline, config, self._health, self._timers)
        self.was_deaf = self._watch.was_deaf
        self._topics = Outputs(config.prefix, config.id)
        self._stopped = self._list_due = False
        self._unsent: list[Alert] = []
        self._deadlines = Deadlines(self.pipeline, self._timers, self._watch.waited_until, self._alert)
        self._known = (0, 0, 0)
        self._errors = ErrorReports()
        self._logged_errors = TokenBucket(5, 1 / 60)
        self._logged_attacks, self._logged_health = TokenBucket(20, 1 / 10), TokenBucket(20, 1 / 10)

    def handle(self, messages: Sequence[Message], until: float = -math.inf) -> None:
        """Publish all that the plant's messages come to. Never raises."""
        self.counts["messages"] += len(messages)
        self._take(self.pipeline.assembler.assemble(messages, until))

    def skip(self, message: Message, error: str) -> None:
        """Reject a message without reading it."""
        self.counts["messages"] += 1
        self._take([unreadable(message, error).alone()])

    def flush(self, now: float = math.inf) -> None:
        """Score the joined rows that have waited long enough by `now`; by default, all."""
        self.handle((), now)

    @property
    def deadline(self) -> float | None:
        """When `flush` next has something, by the monotonic clock."""
        return self.pipeline.assembler.deadline

    def tick(self, now: float, listening: bool, wall: float | None = None) -> None:
        """Call it about twice a second with the monotonic time, and once before the first message."""
        self._timers.offset = (time.time() if wall is None else wall) - now
        if not listening:
            self._watch.listen(False)
        self._timers.advance(now)
        if listening:
            self._watch.listen(True)
            self._send(self._topics.evidence, self._alerts.evidence_due())
            self._send(self._topics.errors, self._errors.summary())
            self._publish_for_decoder(final=False)
        self._send_alerts()
        assembler = self.pipeline.assembler
        counts = assembler.intake.decoder.counters()
        births = counts.get("sparkplug_births", 0) + counts.get("sparkplug_deaths", 0)
        known = self._watch.established, assembler.held_values, births
        self.snapshot_due, self._known = self.snapshot_due or known != self._known, known

    def trouble(self, label: str, detail: str) -> None:
        """Raise an alert about the gateway itself."""
        self._start_clock()
        self._health.trouble(label, detail)
        self._send_alerts()

    def reload(self, config: Config, model: Model) -> None:
        earlier, later = self.pipeline, _pipeline(config, model)
        self.flush()
        if config.alerts.shadow != self.config.alerts.shadow:
            self._close_all("Shadow mode was switched.")
        hand_over(earlier.assembler, later.assembler, self._start_clock())
        self._alert(explained(later.take_over(earlier), "The model was replaced."))
        if config.alerts != self.config.alerts:
            self._alerts.configure(config.alerts)
        self.config, self.pipeline, self._deadlines.pipeline = config, later, later
        self._watch.use(later, config)
        self._send_alerts()

    def stop(self) -> None:
        self.flush()
        self._send(self._topics.errors, self._errors.summary())
        self._health.clear_all("The gateway stopped.")
        self._send_alerts()
        self._send(self._topics.evidence, self._alerts.evidence_due())
        self._publish_for_decoder(final=True)
        self._stopped = True

    def snapshot(self) -> bytes:
        self.snapshot_due = False
        return take_snapshot(self.pipeline, self.filters, self._alerts.open.encode(), self._stopped)

    def restore(self, payload: bytes) -> None:
        """Take back an earlier run's snapshot, before any message."""
        try:
            self.recover_incidents(
                restore_snapshot(self.pipeline, self.filters, payload, self._start_clock())
            )
        except (msgspec.DecodeError, ValueError, RecursionError, UserError) as error:
            lost = "Held values and the limits that followed the seasons start afresh."
            self.trouble("state-lost", f"The saved state cannot be read: {error}. {lost}")
        self.snapshot_due = True

    def recover_incidents(self, payload: bytes) -> None:
        """Go on with what an earlier run's list of incidents holds open, or else close it."""
        self._start_clock()
        closes = self._alerts.recover(payload, self._timers.wall, self._resume)
        self._unsent[:0] = closes
        self._list_due = self._list_due or bool(self._unsent)
        self._send_alerts()

    def session_lost(self) -> None:
        self.pipeline.assembler.intake.decoder.session_lost()

    def recall_birth(self, message: Message) -> None:
        assembler = self.pipeline.assembler
        assembler.add_all(assembler.intake.recall(message))

    @property
    def model_id(self) -> str:
        return self.pipeline.model.id

    @property
    def filters(self) -> tuple[str, ...]:
        return self.config.filters_for(self.pipeline.model.manifest.plan)

    @property
    def mutes(self) -> list[Mute]:
        return self.config.mutes_in_force()

    def counters(self) -> dict[str, int]:
        pipeline, assembler = self.pipeline, self.pipeline.assembler
        return {
            **self.counts,
            **assembler.counts,
            **pipeline.counts,
            **assembler.intake.decoder.counters(),
            "senders": len(pipeline.site.sources),
            "held_values": assembler.held_values,
            "streams": sum(
                bool(e.timeline and e.detector and e.detector.kind.context) for e in pipeline.site
            ),
        }

    def status(self) -> dict[str, object]:
        """The part of status that is about the plant. It can be large."""
        summary = {
            "shadow": self.config.alerts.shadow,
            "open_incidents": len(self._alerts.open.open),
            "open_patterns": dict(self.pipeline.incidents.count_patterns()),
        }
        return summary | site_status(self.pipeline, self._health.conditions, self._timers.now)

    def answer(self, result: Result) -> None:
        """Publish a record's verdict or rejection."""
        answer = result.answer
        if isinstance(answer, Rejection):
            self.counts["rejected"] += 1
            if self._logged_errors.take():
                log.warning("Rejected input from %r: %s", answer.source, printable(answer.error))
            self._send(self._topics.errors, self._errors.add([answer]))
            return
        self.counts["verdicts"] += 1
        if answer.attack or answer.muted:
            self.counts["attacks"] += answer.attack
            self.counts["muted"] += answer.muted
        if answer.attack or self.config.verdicts == "all":
            self._publish(Output(self._topics.verdicts(answer.source), _encode(answer), result.record.qos))

    def _resume(self, alert: Alert) -> bool:
        if alert.trial != self.config.alerts.shadow or not self.pipeline.resume(alert, self._timers.now):
            return False
        self._deadlines.time_source(alert.source)
        return True

    def _start_clock(self) -> Message:
        """An empty message that arrives now. Before the first tick, that is by this machine's clocks."""
        timers = self._timers
        if timers.now == -math.inf:
            timers.now = time.monotonic()
            timers.offset = time.time() - timers.now
        return Message("", b"", timers.wall, monotonic=timers.now)

    def _take(self, records: Sequence[Record]) -> None:
        pipeline, timers, notices = self.pipeline, self._timers, self.pipeline.assembler.notices
        for result in pipeline.score(records):
            record = result.record
            while notices and notices[0].monotonic <= record.monotonic:
                self._notice()
            timers.offset = record.arrived - record.monotonic if not record.trusted else 0.0
            timers.advance(record.monotonic)
            if not record.command:
                self._watch.hear(result)
            pipeline.observe(result)
            self.answer(result)
            if (result.judgement or record.command) and (result.alerts or self._alerts.keeps_evidence):
                self._alert(result.alerts, record)
            if result.flag:
                self._deadlines.time_source(result.stream.name)
            if pipeline.commands.to_time:
                self._deadlines.time_commands()
        while notices:
            self._notice()
        if self._unsent:
            self._send_alerts()

    def _notice(self) -> None:
        notice = self.pipeline.assembler.notices.popleft()
        self._timers.advance(notice.monotonic)
        self._watch.notice(notice)

    def _close_all(self, why: str) -> None:
        self._alert(explained(self.pipeline.commands.close_all() + self.pipeline.incidents.close_all(), why))
        self._health.clear_all(why)

    def _alert(self, alerts: Sequence[Alert], record: Record | None = None) -> None:
        self._unsent += alerts
        self._list_due = self._list_due or any(alert.state != "update" for alert in alerts)
        self._alerts.issue(alerts, record)

    def _numbered(self, alert: Alert) -> Alert:
        self.numbering.number += 1
        return msgspec.structs.replace(alert, sequence=self.numbering.sequence, number=self.numbering.number)

    def _send_alerts(self) -> None:
        alerts, self._unsent = list(map(self._numbered, self._unsent)), []
        self.counts["alerts"] += len(alerts)
        # An incident is on the retained list from before it opens until after it closes, whenever we die.
        first_open = next((at for at, each in enumerate(alerts) if each.state == "open"), len(alerts))
        self._send(self._topics.alerts, [_encode(each) for each in alerts[:first_open]])
        if self._list_due:
            self.snapshot_due, self._list_due = True, False
            closing = [each for each in alerts[first_open:] if each.state == "close"]
            self._publish(Output(self._topics.incidents, self._alerts.open.encode(closing), retain=True))
            self._send(self._topics.alerts, [_encode(each) for each in alerts[first_open:]])
            if closing:
                self._publish(Output(self._topics.incidents, self._alerts.open.encode(), retain=True))
        for alert in alerts[first_open:]:
            if (
                alert.state == "open"
                and (self._logged_health if alert.health else self._logged_attacks).take()
            ):
                about = alert.detail or (alert.fields and f"Fields: {', '.join(alert.fields[:8])}.") or ""
                log.warning("Alert: %s", printable(f"{alert.label} at {alert.source}. {about}".rstrip()))

    def _publish_for_decoder(self, final: bool) -> None:
        for each in self.pipeline.assembler.intake.decoder.outgoing(self._topics.births, time.time(), final):
            self._publish(Output(each.topic, each.payload, int(each.retained), each.retained))

    def _send(self, topic: str, payloads: list[bytes]) -> None:
        for payload in payloads:
            self._publish(Output(topic, payload))


def _pipeline(config: Config, model: Model) -> Pipeline:
    for mute in config.mutes_in_force():
        mute.check_against(model.manifest)
    pipeline = Pipeline(config.input, model, allowed_mb(config.memory_mb))
    pipeline.mutes = config.mute
    for detector in pipeline.detectors:
        detector.scores.seasons.following = not config.alerts.hold_baselines
    return pipeline
