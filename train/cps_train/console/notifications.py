"""Telling people who are not looking. What is owed waits in the database, so a restart loses none of it."""

import logging
import sqlite3
import threading
import time
from contextlib import suppress
from sqlite3 import Connection

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType, OverflowMode

from cps_edge.alerts.alert import SEVERITIES
from cps_edge.errors import UserError
from cps_edge.input.clock import DAY
from cps_edge.service.rate_limit import TokenBucket
from cps_train.console import incidents
from cps_train.console.database import Database
from cps_train.console.incidents import Incident
from cps_train.console.notices import MOST_LISTED, SMS_BYTES, Notice, compose
from cps_train.console.settings import Recipient, Settings

log = logging.getLogger(__name__)

BURST = 5
_POLL_SECONDS = 0.5
_FIRST_RETRY, _LONGEST_RETRY = 2.0, 300.0
_GIVE_UP_SECONDS = DAY
_ANSWER_SECONDS = 50.0
"""Apprise waits 4 s. A service that answers later has delivered the message, and would get it again."""
_MOST_IN_MEMORY = 10_000

Key = tuple[str, str]
"""An incident's gateway and its id there, which it has even if it was never stored."""


class Channel:
    """One recipient. Each has a thread of its own, so that one that hangs delays no other."""

    def __init__(self, recipient: Recipient, position: int, link: str, database: Database) -> None:
        # With no picture, a message makes nobody's client fetch anything.
        asset = AppriseAsset(app_id="cps-detect", app_desc="cps-detect", app_url=link, async_mode=False)
        asset.image_url_mask = asset.image_url_logo = ""
        self._apprise = Apprise(asset=asset)
        if not self._apprise.add(recipient.url):
            raise UserError(
                f"the url of [[notify]] number {position} is not one that Apprise knows; "
                "`apprise --details` lists their forms"
            )
        plugin = self._apprise[0]
        if "rto=" not in recipient.url:
            plugin.socket_read_timeout = _ANSWER_SECONDS
        # Escaping for a service can still make a message longer than it was composed.
        if plugin.overflow_mode == OverflowMode.UPSTREAM:
            plugin.overflow_mode = OverflowMode.TRUNCATE
        self._plugin, self.service = plugin, str(plugin.service_name)
        self.name = recipient.name or f"{self.service} ({position})"
        self.severity, self.per_hour = recipient.severity, recipient.per_hour
        self.sent_at: float | None = None
        self.failing_since: float | None = None
        self._link, self._database = link, database
        self._allowance = TokenBucket(BURST, recipient.per_hour / 3600)
        self._sending = threading.Lock()
        # These two change only inside a transaction, which keeps threads apart.
        self._unstored: dict[Key, Incident] = {}
        """Owed, while the database cannot be written."""
        self._told: dict[Key, int] = {}
        """The rank of what has been sent, until the database knows."""

    def test(self) -> bool:
        body = f"This is a test from the console. Incidents of severity {self.severity} or more come here."
        return self._send([Notice("Test from cps-detect", f"{body}\n{self._link}/")], NotifyType.INFO)

    def waiting(self, db: Connection) -> int:
        return len(self._owed(db))

    def queue(self, db: Connection, incident: Incident) -> None:
        if incident.trial or incident.rank < SEVERITIES.index(self.severity):
            return
        key = incident.gateway, incident.incident
        if incident.number:
            notice = incident.number, self.name, incident.rank, time.time()
            db.execute("REPLACE INTO notices VALUES (?, ?, ?, ?)", notice)
        elif self._is_untold(key, incident.rank) and len(self._unstored) + len(self._told) < _MOST_IN_MEMORY:
            self._unstored[key] = max(incident, self._unstored.get(key, incident), key=lambda each: each.rank)

    def run(self, stop: threading.Event) -> None:
        retry = 0.0
        while not stop.wait(retry or _POLL_SECONDS):
            try:
                delivered = self._deliver(retrying=retry > 0)
            except sqlite3.Error:
                delivered = False
            retry = 0.0 if delivered else min(2 * retry or _FIRST_RETRY, _LONGEST_RETRY)

    def _deliver(self, retrying: bool) -> bool:
        """All that waits goes in one message, so the limit on the rate delays incidents and drops none."""
        with suppress(sqlite3.Error):
            self._strike_off()
        with self._database.transaction() as db:
            if not ((owed := self._owed(db)) and (retrying or self._allowance.take())):
                return True
            worst = sorted(owed.items(), key=lambda each: -each[1][0])[:MOST_LISTED]
            listed = [incidents.load(db, [n])[0] if n else self._unstored[key] for key, (_, n) in worst]
        kind = NotifyType.FAILURE if listed[0].severity in ("high", "critical") else NotifyType.WARNING
        # A webhook may stand before a service with a limit that Apprise cannot know, and must not jam on it.
        room = self._plugin.body_maxlen
        forms = [compose(listed, len(owed), self._link, each) for each in (room, min(room, SMS_BYTES))]
        if not self._send(list(dict.fromkeys(forms)), kind):
            return False
        with self._database.transaction():
            self._told |= {key: rank for key, (rank, _) in owed.items()}
            # One that has become more severe meanwhile is still owed.
            self._unstored = {key: e for key, e in self._unstored.items() if self._is_untold(key, e.rank)}
        with suppress(sqlite3.Error):
            self._strike_off()
        return True

    def _owed(self, db: Connection) -> dict[Key, tuple[int, int]]:
        """The rank and number of each, the oldest first."""
        owed = {key: (rank, n) for key, rank, n in self._stored(db) if self._is_untold(key, rank)}
        for key, incident in self._unstored.items():
            owed[key] = max(owed.get(key, (0, 0)), (incident.rank, 0))
        return owed

    def _stored(self, db: Connection) -> list[tuple[Key, int, int]]:
        rows = db.execute(
            "SELECT gateway, incident, notices.rank, number FROM notices CROSS JOIN incidents USING (number)"
            " WHERE recipient = ? ORDER BY number",
            (self.name,),
        )
        return [((gateway, incident), rank, number) for gateway, incident, rank, number in rows]

    def _is_untold(self, key: Key, rank: int) -> bool:
        return key not in self._told or rank > self._told[key]

    def _strike_off(self) -> None:
        """Take what has been sent, or is too old to send, out of the database."""
        with self._database.transaction() as db:
            oldest = time.time() - _GIVE_UP_SECONDS
            done = [(key, rank, n) for key, rank, n in self._stored(db) if not self._is_untold(key, rank)]
            query = "DELETE FROM notices WHERE number = ? AND recipient = ?"
            db.executemany(query, [(number, self.name) for _, _, number in done])
            db.execute("DELETE FROM notices WHERE queued < ?", (oldest,))
            db.commit()
            for key, rank, _ in done:
                if rank == self._told[key]:
                    del self._told[key]

    def _send(self, forms: list[Notice], kind: NotifyType) -> bool:
        """Try each form of a message in turn, unless the service did not answer at all."""
        with self._sending:
            for title, body in forms:
                began = time.monotonic()
                sent = bool(self._apprise.notify(body, title, kind, body_format=NotifyFormat.TEXT))
                if sent or time.monotonic() - began >= self._plugin.socket_read_timeout:
                    break
        if sent:
            self.sent_at, self.failing_since = time.time(), None
        elif not self.failing_since:
            self.failing_since = time.time()
            log.warning("A notification to %s failed.", self.name)
        return sent


class Notifier:
    def __init__(self, settings: Settings, database: Database) -> None:
        # Its messages can quote a URL, with the token in it.
        logging.getLogger("apprise").propagate = False
        self.channels = [
            Channel(each, position, settings.link, database)
            for position, each in enumerate(settings.notify, 1)
        ]
        if len({each.name for each in self.channels}) < len(self.channels):
            raise UserError("two [[notify]] tables have the same name")

    def queue(self, db: Connection, incident: Incident) -> None:
        for channel in self.channels:
            channel.queue(db, incident)
