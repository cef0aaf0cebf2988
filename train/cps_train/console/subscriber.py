"""The console's side of the broker. A message is acknowledged only once it is on the disk."""

import logging
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable
from sqlite3 import Connection

from msgspec.structs import replace

from cps_edge.alerts.alert import Severity
from cps_edge.errors import BadInput, printable
from cps_edge.input.clock import format_time
from cps_edge.input.record import Message
from cps_edge.mqtt.connection import Login, Subscription
from cps_edge.mqtt.failures import ConnectionFailed, Refused
from cps_edge.mqtt.session import Session
from cps_edge.mqtt.topics import NAME, Inputs
from cps_edge.service.rate_limit import TokenBucket
from cps_train.console import incidents, intake
from cps_train.console.database import Database
from cps_train.console.gateways import MAX_GATEWAYS, Gateways
from cps_train.console.incidents import CONSOLE, Incident
from cps_train.console.messages import MAX_PAYLOAD, Alert, Listing, Part, Status, read
from cps_train.console.settings import Settings
from cps_train.console.words import why_down

log = logging.getLogger(__name__)

GRACE_SECONDS = 10.0
"""Pages show a lost gateway or broker at once. An incident waits so long, so that a restart wakes nobody."""
_TOPICS = {"alerts": 1, "evidence": 1, "status": 0, "incidents": 0}
"""And their QoS. The retained ones would only crowd alerts out of the queue for an absent console."""
_TICK_SECONDS = 0.25
_RETRY_SECONDS = 2.0
_CAUGHT_UP_SECONDS = 2.0
"""With no alert for so long, the broker's backlog is over and a gateway's list can be trusted."""
_PRUNE_SECONDS = 60.0
_MESSAGES_AT_ONCE = 200
_LOSSES = {
    "sessions_lost": "The broker lost the console's session. Turn on its persistence.",
    "dropped_by_broker": "The broker's queue for the console overflowed. Raise its max_queued_messages.",
}


class Subscriber:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        gateways: Gateways,
        on_news: Callable[[Connection, Incident], None],
    ) -> None:
        self.problem: str | None = f"is still connecting to {settings.address}"
        """Why the console is not hearing the gateways."""
        self.unreadable, self.latest_unreadable = 0, ""
        self._settings, self._database, self._gateways, self._on_news = settings, database, gateways, on_news
        self._login = Login(f"cps-console-{database.token('client')[:11]}", MAX_PAYLOAD, keep_session=True)
        self._arrived: list[Message] = []
        self._listings: dict[str, Listing] = {}
        self._doubted: dict[str, float] = {}
        """Gateways whose alerts may have been missed, and when their lists can be trusted."""
        self._down_since: dict[tuple[str, str], float] = {}
        self._connections, self._prune_at, self._was_let_in = 0, 0.0, False
        with database.transaction() as db:
            self._has_session = bool(db.execute("SELECT 1 FROM facts WHERE name = 'session'").fetchone())
        self._logged = TokenBucket(5, 1 / 60)
        self._session = self._new_session()

    def run(self, stop: threading.Event) -> None:
        """Raises `Refused` if the broker turns the console away from the start."""
        while not stop.is_set():
            try:
                self._step()
            except sqlite3.Error as error:
                # What was not stored is not acknowledged either, so the broker will bring it again.
                self._lose(f"cannot write to {self._settings.database}: {error}")
                self._arrived.clear()
                if self._session.connection:
                    self._session.connection.abandon()
                self._session, self._connections = self._new_session(), 0
                time.sleep(_RETRY_SECONDS)
        self._session.close()

    def _new_session(self) -> Session:
        readers = {
            Subscription(f"{self._settings.prefix}/+/{name}", qos): self._arrived.append
            for name, qos in _TOPICS.items()
        }
        session = Session(self._settings, self._login, Inputs(()), readers=readers)
        session.held_filters = () if self._has_session else None
        return session

    def _step(self) -> None:
        session = self._session
        try:
            session.exchange(_TICK_SECONDS)
        except ConnectionFailed as failure:
            if isinstance(failure, Refused) and not self._was_let_in:
                raise
            self._lose(str(failure))
            time.sleep(_RETRY_SECONDS)
        if session.counters["connections"] != self._connections:
            self._connections = session.counters["connections"]
            self._listings.clear()
            self._gateways.connected(True)
        while self._arrived:
            with self._database.transaction() as db:
                for message in self._arrived[:_MESSAGES_AT_ONCE]:
                    self._take(db, message)
            del self._arrived[:_MESSAGES_AT_ONCE]
        session.inbox.pop_all()
        session.inbox.acknowledge_after(0)
        with self._database.transaction() as db:
            if session.online and self.problem:
                db.execute("REPLACE INTO facts VALUES ('session', '')")
                log.info("Listening to the gateways at %s.", self._settings.address)
                self.problem, self._has_session, self._was_let_in = None, True, True
            self._catch_up(db)
            self._watch(db)
        if time.monotonic() >= self._prune_at and not self._database.prune(
            time.time(), self._settings.keep_days
        ):
            self._prune_at = time.monotonic() + _PRUNE_SECONDS

    def _lose(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("The console %s. It keeps trying.", problem)
        self.problem = problem
        self._gateways.connected(False)

    def _take(self, db: Connection, message: Message) -> None:
        _, gateway, topic = message.topic.split("/")
        try:
            if not NAME.fullmatch(gateway):
                raise BadInput("no gateway can have that id")
            if message.payload:  # An empty one only clears what the broker retained.
                self._take_from(db, gateway, topic, message)
        except sqlite3.Error:
            raise
        except Exception as error:  # Even a bug: the session would bring the message back at every start.
            self.unreadable += 1
            self.latest_unreadable = f"{printable(message.topic[:100])}: {printable(str(error))}"
            if self._logged.take():
                log.warning(
                    "Ignored a message on %s.",
                    self.latest_unreadable,
                    exc_info=not isinstance(error, BadInput),
                )

    def _take_from(self, db: Connection, gateway: str, topic: str, message: Message) -> None:
        doubted = gateway in self._doubted
        if topic == "alerts":
            self._take_alert(db, gateway, read(message.payload, Alert))
        elif topic == "evidence":
            intake.take_part(db, gateway, read(message.payload, Part))
        elif topic == "incidents":
            if gateway in self._listings or len(self._listings) < MAX_GATEWAYS:
                self._listings[gateway] = read(message.payload, Listing)
            doubted |= message.retained
        else:
            status = read(message.payload, Status)
            doubted = self._gateways.take(db, gateway, status, message.retained)
            if doubted and status.open_incidents == 0:
                self._listings.setdefault(gateway, Listing([]))
        if doubted:
            self._doubted[gateway] = time.monotonic() + _CAUGHT_UP_SECONDS

    def _take_alert(self, db: Connection, gateway: str, alert: Alert) -> None:
        if news := intake.take_alert(db, gateway, alert):
            self._on_news(db, news)

    def _catch_up(self, db: Connection) -> None:
        for gateway in [name for name, due in self._doubted.items() if time.monotonic() >= due]:
            del self._doubted[gateway]
            if listing := self._listings.get(gateway):
                for news in intake.take_listing(db, gateway, listing):
                    self._on_news(db, news)
        for counter, cause in _LOSSES.items():
            if self._session.counters.pop(counter, 0):
                detail = f"{cause} Incidents that are still open have been caught up with."
                self._raise(db, "console", "alerts-missed", "medium", detail, over=True)

    def _watch(self, db: Connection) -> None:
        """Raise what no gateway can: that it is dead, or that the broker is."""
        down, unsure = {}, set()
        if self.problem:
            down["console", "broker-lost"] = f"The console {self.problem}."
        for gateway, state in self._gateways.listed():
            if state == "unknown":
                unsure.add((gateway.name, "gateway-offline"))
            elif state != "online":
                down[gateway.name, "gateway-offline"] = why_down(gateway.status, state)
        now = time.monotonic()
        self._down_since = {key: self._down_since.get(key, now) for key in down}
        raised = incidents.select(db, "gateway = ? AND ended IS NULL", CONSOLE)
        for each in raised:
            if not (
                down.pop((each.source, each.alert.label), None) or (each.source, each.alert.label) in unsure
            ):
                self._take_alert(db, CONSOLE, replace(each.alert, state="close"))
        for (source, label), detail in down.items():
            if now - self._down_since[source, label] >= GRACE_SECONDS:
                self._raise(db, source, label, "critical", detail)

    def _raise(
        self, db: Connection, source: str, label: str, severity: Severity, detail: str, over: bool = False
    ) -> None:
        alert = Alert(
            state="open",
            incident=secrets.token_hex(8),
            source=source,
            label=label,
            started=format_time(time.time()),
            severity=severity,
            detail=detail,
            health=True,
        )
        self._take_alert(db, CONSOLE, alert)
        if over:
            self._take_alert(db, CONSOLE, replace(alert, state="close"))
