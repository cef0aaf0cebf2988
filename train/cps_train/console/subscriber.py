"""The console's side of the broker. A message is acknowledged only once it is on the disk."""

import logging
import math
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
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
from cps_train.console import gaps, incidents, intake, order_log
from cps_train.console.database import Database
from cps_train.console.gateways import MAX_GATEWAYS, Gateways
from cps_train.console.incidents import CONSOLE, Incident
from cps_train.console.messages import MAX_PAYLOAD, Alert, Listing, Part, Status, read
from cps_train.console.settings import Settings
from cps_train.console.words import plural, why_down

log = logging.getLogger(__name__)

GRACE_SECONDS = 10.0
"""Pages show a lost gateway or broker at once. An incident waits so long, so that a restart wakes nobody."""
_TOPICS = {"alerts": 1, "evidence": 1, "status": 0, "incidents": 0}
"""And their QoS. The retained ones would only crowd alerts out of the queue for an absent console."""
_TICK_SECONDS = 0.25
_RETRY_SECONDS = 2.0
_CAUGHT_UP_SECONDS = 2.0
"""With no alert for so long, the broker's backlog is over and a gateway's list can be trusted."""
_GAP_SECONDS = 10.0
"""A status can overtake the alerts that it counts. If none has come for so long, they are lost."""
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
        self.unwritable = False
        """The problem is the database."""
        self.unreadable, self.latest_unreadable = 0, ""
        self._settings, self._database, self._gateways, self._on_news = settings, database, gateways, on_news
        self._login = Login(f"cps-console-{database.token('client')[:11]}", MAX_PAYLOAD, keep_session=True)
        self._arrived: list[Message] = []
        self._listings: dict[str, Listing] = {}
        self._doubted: dict[str, float] = {}
        """Gateways whose alerts may have been missed, and when their lists can be trusted."""
        self._gaps_due = math.inf
        self._outage: Alert | None = None
        """About the database, until it has been written again for a while."""
        self._outage_span = (0.0, 0.0)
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
                self._notify_unstored()
                if self._session.connection:
                    self._session.connection.abandon()
                self._session, self._connections = self._new_session(), 0
        self._session.close()

    def _notify_unstored(self) -> None:
        """Listen on until the next try at the database, so that people hear of incidents all the same."""
        now, self.unwritable = time.monotonic(), True
        self._outage_span = self._outage_span[0] if self._outage else now, now
        self._outage = self._outage or _own_alert(
            "console", "storage-failed", "critical", f"The console {self.problem}."
        )
        if now - self._outage_span[0] >= GRACE_SECONDS:
            with self._database.transaction() as db:
                self._on_news(db, intake.unstored(CONSOLE, self._outage))
        with suppress(ConnectionFailed):
            while time.monotonic() < now + _RETRY_SECONDS:
                self._notify_of_arrivals()
                self._session.exchange(_TICK_SECONDS)
                self._session.inbox.pop_all()
        self._notify_of_arrivals()
        time.sleep(max(0.0, now + _RETRY_SECONDS - time.monotonic()))

    def _notify_of_arrivals(self) -> None:
        """A broker holds alerts back once a few are unacknowledged, but the lists of open ones still come."""
        for message in self._arrived:
            _, gateway, topic = message.topic.split("/")
            if topic in ("alerts", "incidents") and NAME.fullmatch(gateway):
                with suppress(BadInput, sqlite3.Error), self._database.transaction() as db:
                    payload = message.payload
                    for alert in [read(payload, Alert)] if topic == "alerts" else read(payload, Listing).open:
                        if news := intake.unstored_news(db, gateway, alert):
                            self._on_news(db, news)
        self._arrived.clear()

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
            self._gaps_due = time.monotonic() + _GAP_SECONDS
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
                db.commit()
                log.info("Listening to the gateways at %s.", self._settings.address)
                self.problem, self._has_session, self._was_let_in = None, True, True
                self.unwritable = False
            self._catch_up(db)
            self._watch(db)
        if time.monotonic() >= self._prune_at and not self._database.prune(
            time.time(), self._settings.keep_days
        ):
            self._prune_at = time.monotonic() + _PRUNE_SECONDS

    def _lose(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("The console %s. It keeps trying.", problem)
        self.problem, self.unwritable = problem, False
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
            alert = read(message.payload, Alert)
            self._take_alert(db, gateway, alert)
            if alert.sequence and gaps.note(db, gateway, alert.sequence, alert.number, arrived=True):
                self._gaps_due = time.monotonic() + _GAP_SECONDS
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
            if status.orders:
                order_log.take_answers(db, gateway, status.orders.answers)
            latest = status.latest_alert
            if latest and gaps.note(db, gateway, latest.sequence, latest.number, arrived=False):
                self._gaps_due = time.monotonic() + _GAP_SECONDS
        if doubted:
            self._doubted[gateway] = time.monotonic() + _CAUGHT_UP_SECONDS

    def _take_alert(self, db: Connection, gateway: str, alert: Alert) -> None:
        if news := intake.take_alert(db, gateway, alert):
            self._on_news(db, news)

    def _catch_up(self, db: Connection) -> None:
        now = time.monotonic()
        for gateway in [name for name, due in self._doubted.items() if now >= due]:
            del self._doubted[gateway]
            if listing := self._listings.get(gateway):
                for news in intake.take_listing(db, gateway, listing):
                    self._on_news(db, news)
        for counter, cause in _LOSSES.items():
            if self._session.counters.pop(counter, 0):
                db.execute("REPLACE INTO facts VALUES ('loss', ?)", (cause,))
        if now >= self._gaps_due and not self.problem:
            self._admit_losses(db)
            self._gaps_due = math.inf
        if self._outage and not self.problem and now - self._outage_span[1] >= GRACE_SECONDS:
            if self._outage_span[1] - self._outage_span[0] >= GRACE_SECONDS:
                self._take_ended(db, self._outage)
            self._outage = None

    def _admit_losses(self, db: Connection) -> None:
        """By the gateways' numbers, and by the broker's behaviour for gateways that send none."""
        missed = gaps.give_up(db)
        said = [
            f"{plural(count, 'alert')} of gateway {name} never arrived." for name, count in missed.items()
        ]
        said += [cause for (cause,) in db.execute("SELECT value FROM facts WHERE name = 'loss'")]
        if said:
            db.execute("DELETE FROM facts WHERE name = 'loss'")
            self._doubted |= dict.fromkeys(missed, time.monotonic())
            detail = " ".join([*said, "Incidents that are still open have been caught up with."])
            self._take_ended(db, _own_alert("console", "alerts-missed", "medium", detail))

    def _watch(self, db: Connection) -> None:
        """Raise what no gateway can: that it is dead, or that the broker is."""
        down, unsure = {}, set()
        if self.problem and not self.unwritable:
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
                self._take_alert(db, CONSOLE, _own_alert(source, label, "critical", detail))

    def _take_ended(self, db: Connection, alert: Alert) -> None:
        self._take_alert(db, CONSOLE, alert)
        self._take_alert(db, CONSOLE, replace(alert, state="close"))


def _own_alert(source: str, label: str, severity: Severity, detail: str) -> Alert:
    return Alert(
        state="open",
        incident=secrets.token_hex(8),
        source=source,
        label=label,
        started=format_time(time.time()),
        severity=severity,
        detail=detail,
        health=True,
    )
