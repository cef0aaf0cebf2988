"""The loop: score whatever has arrived, and in between do what falls due."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cps_edge.alerts.alert import Numbering
from cps_edge.config import Config
from cps_edge.detect.mutes import Mute
from cps_edge.errors import UserError
from cps_edge.input.record import Message
from cps_edge.model.session import Model
from cps_edge.mqtt.connection import SESSION_SECONDS, Login, Subscription
from cps_edge.mqtt.failures import ConnectionFailed, Refused, Stalled, publish_refused
from cps_edge.mqtt.outbox import Output
from cps_edge.mqtt.session import Reader, Session
from cps_edge.mqtt.topics import Inputs, Outputs, client_id, overlap
from cps_edge.service.batcher import Batcher
from cps_edge.service.monitor import Monitor
from cps_edge.service.mutes import misfit
from cps_edge.service.state import LastRun, StateFolder
from cps_edge.service.status import Status, parse_status
from cps_edge.service.supervisor import Supervisor

if TYPE_CHECKING:
    from cps_edge.service.orders import Orders

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
QUIET_SECONDS = 15
_STOP_SECONDS = 3
_RELOADABLE = ("model", "mute", "alerts", "verdicts")
_LOSSES = {
    "dropped_by_broker": (
        "messages-dropped",
        "The broker's queue for the gateway was full, so it dropped messages. Raise its max_queued_messages.",
    ),
    "probes_lost": (
        "messages-dropped",
        "The broker dropped QoS 0 messages on their way to the gateway, which was too slow or had stopped. "
        "Publish at QoS 1, or raise the broker's limit (mosquitto's max_queued_messages).",
    ),
    "dropped_by_gateway": ("messages-dropped", "The gateway fell behind and dropped {count} QoS 0 messages."),
    "sessions_lost": (
        "session-lost",
        "The broker lost the gateway's session, and whatever was sent meanwhile. {remedy}",
    ),
}


class Gateway:
    def __init__(self, read_config: Callable[[], Config], supervisor: Supervisor) -> None:
        self._read_config, self._supervisor = read_config, supervisor
        self._config = config = read_config()
        self._state = StateFolder(config)
        self._topics = Outputs(config.prefix, config.id)
        self._orders = _orders(config, self._state.orders)
        model = self._load_model(config)
        filters = config.filters_for(model.manifest.plan)
        self._status = Status(config, filters, self._state)
        self._session = self._new_session(filters)
        self._monitor = Monitor(_muted(config, model, self._ordered_mutes), model, self._session.outbox.put)
        if self._orders:
            self._orders.loaded(Path(config.model), model)
            self._orders.listen(self._session, self._monitor, lambda *new: self._switch(self._config, *new))
        self._monitor.numbering = self._state.last_run.latest_alert or Numbering(self._status.instance)
        if (snapshot := self._state.load_snapshot()) is not None:
            self._monitor.restore(snapshot)
        if self._state.damage:
            self._monitor.trouble("state-lost", self._state.damage)
        self._batcher = Batcher(self._session, self._monitor, self._state)
        self._losses_told: Counter[str] = Counter()
        self._heard_itself = self._futile = False
        self._greeted = self._times_displaced = 0
        self._first_status: Output | None = None
        self._next_tick = self._next_status = 0.0
        self._quiet_at = float("inf")

    def run(self) -> None:
        # Ready even with the broker away, or a gateway that boots before its broker would be given up.
        self._supervisor.notify("READY=1")
        try:
            while not self._supervisor.stop_requested:
                if self._supervisor.reload_requested:
                    self._supervisor.reload_requested = False
                    self._reload()
                self._step()
            self._supervisor.notify("STOPPING=1")
            self._stop()
        except UserError:
            self._save_run(running=False)
            raise

    def _new_session(self, filters: tuple[str, ...]) -> Session:
        config, topics = self._config, self._topics
        readers: dict[Subscription, Reader] = {
            Subscription(topics.status, qos=0, echo=True, required=False): self._on_status,
            Subscription(topics.incidents, qos=0, required=False): self._on_incidents,
        }
        session = Session(
            config,
            Login(client_id(config.id), config.input.limits.payload_bytes, True, self._status.will()),
            Inputs(filters, config.prefix, config.id),
            probe_topic=topics.probe,
            readers=readers | self._birth_readers(filters),
            on_refusal=self._on_refusal,
            on_deaf=self._on_deaf,
            on_new_session=lambda: self._monitor.session_lost(),
        )
        session.held_filters = self._state.last_run.filters
        session.fatal = () if self._supervisor.is_systemd else (Refused,)
        return session

    def _birth_readers(self, filters: tuple[str, ...]) -> dict[Subscription, Reader]:
        if self._config.input.format != "sparkplug" and not any(overlap(e, "spBv1.0/#") for e in filters):
            return {}
        births = f"{self._topics.births}/#", "$sparkplug/certificates/#"
        return {Subscription(each, qos=0, required=False): self._on_birth for each in births}

    def _step(self) -> None:
        session = self._session
        if self._greeted != session.counters["connections"] and session.online:
            self._greet()
        if self._orders and session.online and self._orders.advance():
            self._next_status = 0
        rows_due = self._batcher.advance()
        now = time.monotonic()
        if now >= self._next_tick:
            self._tick(now)
        if now >= self._next_status:
            self._publish_status("online")
        due = min(self._next_tick, self._next_status, rows_due)
        session.exchange(max(due - now, 0), (self._supervisor.waker,), self._batcher.gather_until - now)

    def _greet(self) -> None:
        session, config = self._session, self._config
        assert session.connection
        self._tell_losses()
        status = self._publish_status("online")
        if not self._greeted:
            self._first_status = status
            session.fatal = ()
            self._quiet_at = time.monotonic() + QUIET_SECONDS
            self._save_run(running=True)
        self._greeted = session.counters["connections"]
        log.info(
            "Online at %s (MQTT %s) with model %s: from %s to %s.",
            *(config.address, session.connection.protocol, self._monitor.model_id),
            *(" and ".join(self._monitor.filters), self._topics.everything),
        )

    def _tick(self, now: float) -> None:
        self._next_tick = now + TICK_SECONDS
        was_futile, self._futile = self._futile, self._session.futile
        if not self._futile:
            self._supervisor.notify("WATCHDOG=1")
        elif not was_futile and self._supervisor.is_systemd:
            log.error(
                "No connection to the broker holds. Unless one does, the watchdog restarts the gateway."
            )
        self._monitor.tick(now, self._session.online)
        self._tell_losses()
        if self._session.online and self._state.wants_snapshot(self._monitor.snapshot_due):
            self._state.save_snapshot(self._monitor.snapshot())
        if now >= self._quiet_at and self._session.online and not self._session.inbox:
            self._quiet_at = float("inf")
            self._explain_silence()

    def _explain_silence(self) -> None:
        """What an ACL forbids can fail without a word: any subscription, and under MQTT 3.1.1 a publish."""
        if not self._monitor.counts["messages"]:
            log.warning(
                "Nothing has arrived yet. Check --topic, and that the broker's ACL allows reading it."
            )
        if not self._heard_itself:
            log.warning(
                "The gateway's own status has not come back. Check that the broker's ACL allows "
                "writing and reading %s.",
                self._topics.everything,
            )

    def _tell_losses(self) -> None:
        for counter, (label, detail) in _LOSSES.items():
            if new := self._session.counters[counter] - self._losses_told[counter]:
                self._losses_told[counter] += new
                self._monitor.trouble(label, detail.format(count=new, remedy=self._session_remedy()))
                self._next_status = 0

    def _session_remedy(self) -> str:
        connection = self._session.connection
        if connection and connection.session_seconds < SESSION_SECONDS:
            return f"It keeps a session for only {connection.session_seconds:,} s; raise its session expiry."
        return "Turn on its persistence."

    def _publish_status(self, state: str) -> Output | None:
        self._next_status = time.monotonic() + self._config.status_seconds
        if not self._session.online:
            return None
        orders = self._orders.report() if self._orders else None
        status = self._status.report(state, self._session, self._monitor, orders)
        self._session.outbox.put(status)
        return status

    @property
    def _ordered_mutes(self) -> tuple[Mute, ...]:
        return self._orders.mutes if self._orders else ()

    def _load_model(self, config: Config) -> Model:
        file = Path(config.model)
        return self._orders.load_model(file) if self._orders else Model.load(file, serving=True)

    def _switch(self, config: Config, model: Model, ordered_mutes: tuple[Mute, ...]) -> None:
        """Between two batches, so that no message is lost. If it raises `UserError`, nothing has changed."""
        earlier = self._monitor.filters
        self._monitor.reload(_muted(config, model, ordered_mutes), model)
        self._config = config
        if (filters := self._monitor.filters) != earlier:
            self._session.listen_to(Inputs(filters, config.prefix, config.id))
            self._session.subscribe(self._birth_readers(filters))
            self._save_run(running=bool(self._greeted))

    def _reload(self) -> None:
        try:
            wanted = self._read_config()
            config = replace(self._config, **{key: getattr(wanted, key) for key in _RELOADABLE})
            model = self._load_model(config)
            self._switch(config, model, self._ordered_mutes)
        except UserError as error:
            self._monitor.counts["reloads_failed"] += 1
            log.error("Reload failed: %s", error)
            self._monitor.trouble("reload-failed", f"The gateway keeps its model and settings: {error}")
        else:
            self._monitor.counts["reloads"] += 1
            if self._orders:
                self._orders.loaded(Path(config.model), model)
            log.info("Reloaded: model %s, %d mutes.", self._monitor.model_id, len(config.mute))
            if wanted != config:
                log.warning("Changes to keys other than %s wait for a restart.", ", ".join(_RELOADABLE))
        self._next_status = 0

    def _stop(self) -> None:
        session = self._session
        session.inbox.closed = True
        self._work_while(lambda: bool(session.inbox))
        self._monitor.stop()
        self._publish_status("offline")
        self._work_while(lambda: bool(session.outbox))
        if not session.outbox:  # Or the last status may be among what is left, and the last will stands in.
            session.close()
        if self._greeted:  # Or the last run's incidents would be forgotten before anyone heard them close.
            self._state.save_snapshot(self._monitor.snapshot())
        self._save_run(running=False)
        log.info("Stopped after %d verdicts.", self._monitor.counts["verdicts"])

    def _work_while(self, unfinished: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        while self._session.online and unfinished() and time.monotonic() < deadline:
            self._batcher.advance()
            self._session.exchange(0.01)

    def _save_run(self, running: bool) -> None:
        if self._greeted or running:
            filters, latest = list(self._session.held_filters or ()), self._monitor.numbering
            self._state.save_run(
                LastRun(running=running, filters=filters, latest_alert=None if running else latest)
            )

    def _on_deaf(self, start: float, end: float, failure: ConnectionFailed | None) -> None:
        """A connection that merely broke is no news, if the broker has kept what came meanwhile."""
        self._monitor.was_deaf(start, end)
        lossy = self._session.inbox.qos_0_arrivals
        if isinstance(failure, Stalled) or (failure and lossy):
            loss = " QoS 0 messages sent meanwhile are lost." if lossy else ""
            detail = f"The gateway {failure}. It was cut off for up to {end - start:,.1f} s.{loss}"
            self._monitor.trouble("connection-lost", detail)

    def _on_status(self, message: Message) -> None:
        """Only the retained status is current. Others may have waited in the session since an earlier run."""
        heard = parse_status(message.payload)
        if heard and heard.instance == self._status.instance:
            self._heard_itself = True
            if heard.state == "offline":  # The last will of an earlier connection, which came late.
                self._next_status = 0
        elif heard and message.retained and self._heard_itself:
            # Ours was replaced. Once, that may be a broker that restarted from an old save.
            self._heard_itself = False
            self._times_displaced += 1
            if self._times_displaced > 1:
                detail = f"Another gateway uses the id {self._config.id}, and they throw each other off."
                self._monitor.trouble("duplicate-id", f"{detail} Give each its own --id.")
        elif (
            heard and message.retained and self._state.last_run.filters is None and not self._times_displaced
        ):
            # The disk kept nothing, as in a container, but the broker knows of the run too.
            self._status.after_crash = not heard.stopped_cleanly
            self._session.unsubscribe_stale(heard.topics)

    def _on_incidents(self, message: Message) -> None:
        if message.retained:
            self._monitor.recover_incidents(message.payload)

    def _on_birth(self, message: Message) -> None:
        """Without a session the gateway may have missed a death, so only the broker's own copies are sure."""
        connection = self._session.connection
        if message.retained and (message.topic[0] == "$" or (connection and connection.session_present)):
            self._monitor.recall_birth(message)

    def _on_refusal(self, output: Output, reason: str) -> None:
        refusal = publish_refused(self._config.address, output.topic, reason)
        if output is self._first_status and not self._supervisor.is_systemd:
            raise UserError(str(refusal))
        self._monitor.trouble("publish-refused", str(refusal))


def _orders(config: Config, folder: Path) -> "Orders | None":
    if not config.trust:
        return None
    if not find_spec("cryptography"):
        raise UserError('`trust` needs a package that was built with --trust, or  pip install ".[orders]"')
    from cps_edge.service.orders import Orders

    return Orders(config, folder)


def _muted(config: Config, model: Model, ordered: tuple[Mute, ...]) -> Config:
    """An ordered mute of a field that a later model lacks must not keep that model from running."""
    return replace(config, mute=(*config.mute, *(e for e in ordered if not misfit(e, model.manifest))))
