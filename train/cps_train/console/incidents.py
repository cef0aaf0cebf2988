"""The stored incidents: finding them, and what an operator does with them."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any, NamedTuple

import msgspec

from cps_edge.alerts.alert import SEVERITIES, Severity
from cps_edge.input.recording import SOURCE_KEY
from cps_train.console.messages import Alert, moment
from cps_train.runs.answers import FALSE, HARMLESS, NEW_NORMAL

CONSOLE = "(console)"
"""Stands as the gateway of the incidents that the console itself raises. No gateway can have this id."""

_HARMLESS = f"(ifnull(judgement, '') IN {HARMLESS})"
_ASKING = f"NOT trial AND acknowledged IS NULL AND NOT {_HARMLESS}"
_UNSEEN = "ended IS NOT NULL AND acknowledged IS NULL AND judgement IS NULL"
STATES = {
    "open": ("Open", "ended IS NULL"),
    "ended": ("Ended", "ended IS NOT NULL"),
    "unseen": ("Ended, and not yet seen", _UNSEEN),
    "acknowledged": ("Acknowledged", "acknowledged IS NOT NULL"),
    "false": ("Marked false", f"judgement = '{FALSE}'"),
    NEW_NORMAL: ("Accepted as the new normal", f"judgement = '{NEW_NORMAL}'"),
    "attack": ("Named as an attack", f"judgement NOT IN {HARMLESS}"),
    "health": ("About the detector's health", "health"),
    "trial": ("Trials", "trial"),
}
"""What history can be searched for: its words, and its condition."""

_decode_alert = msgspec.json.Decoder(Alert).decode


@dataclass(slots=True)
class Incident:
    number: int
    id: str
    """In links: the gateway's own id for it, unless that is taken or unfit for a link."""
    gateway: str
    incident: str
    source: str
    rank: int
    health: bool
    trial: bool
    started: float
    ended: float | None
    received: float
    acknowledged: float | None
    judgement: str | None
    alert: Alert
    """All that its alerts have said, less the trend."""

    @property
    def severity(self) -> Severity:
        return SEVERITIES[self.rank]

    @property
    def counts(self) -> bool:
        """Whether it is a reason to say that something is wrong."""
        return not self.trial and self.judgement not in HARMLESS

    @property
    def asking(self) -> bool:
        """Whether it is open and waits for someone's attention."""
        return self.ended is None and self.counts and self.acknowledged is None

    @property
    def until(self) -> float | None:
        """When the readings came back, or else when it ended. A gateway closes it a while after they do."""
        back = moment(self.alert.recovered) or self.ended
        return back and max(back, self.started)


class OpenGroup(NamedTuple):
    """Open incidents that involve one source and stand alike."""

    gateway: str
    source: str
    is_cause: bool
    standing: str
    """asking, acknowledged, false or trial."""
    rank: int
    incidents: int


class Event(NamedTuple):
    event: int
    time: float
    kind: str
    text: str


@dataclass(frozen=True)
class Search:
    device: str = ""
    state: str = ""
    since: float | None = None
    before: float | None = None


def select(db: Connection, clauses: str, *values: object) -> list[Incident]:
    """`clauses` follows WHERE. Only the rows that it picks are read whole."""
    numbers = [number for (number,) in db.execute(f"SELECT number FROM incidents WHERE {clauses}", values)]
    return load(db, numbers)


def load(db: Connection, numbers: Sequence[int]) -> list[Incident]:
    rows = db.execute(
        "SELECT incidents.*, alert FROM json_each(?) AS wanted"
        " JOIN incidents ON incidents.number = wanted.value JOIN accounts USING (number) ORDER BY wanted.key",
        (msgspec.json.encode(numbers).decode(),),
    )
    return [Incident(*columns, _decode_alert(alert)) for *columns, alert in rows]  # type: ignore[call-arg]


def find(db: Connection, id_: str) -> Incident | None:
    return next(iter(select(db, "id = ?", id_)), None)


def search(db: Connection, wanted: Search) -> list[int]:
    """The numbers of those that match, the latest first."""
    conditions, values = [STATES[wanted.state][1] if wanted.state else "1"], list[object]()
    if wanted.device:
        named = "SELECT value FROM json_each(?)"
        conditions.append(f"number IN (SELECT number FROM involved WHERE source IN ({named}))")
        values.append(msgspec.json.encode(_devices(db, wanted.device)).decode())
    for condition, bound in (("(ended IS NULL OR ended >= ?)", wanted.since), ("started < ?", wanted.before)):
        if bound is not None:
            conditions.append(condition)
            values.append(bound)
    query = (
        f"SELECT number FROM incidents WHERE {' AND '.join(conditions)} ORDER BY started DESC, number DESC"
    )
    return [number for (number,) in db.execute(query, values)]


def _devices(db: Connection, text: str) -> list[str]:
    """A whole name finds that device alone. Part of one never cuts a number, so room1 is not room10."""
    names = [name for (name,) in db.execute("SELECT DISTINCT source FROM involved")]
    start, end = r"(?<!\d)" * text[0].isdecimal(), r"(?!\d)" * text[-1].isdecimal()
    part = re.compile(start + re.escape(text.casefold()) + end)
    return [text] if text in names else [each for each in names if part.search(each.casefold())]


def count(db: Connection, state: str) -> int:
    return int(db.execute(f"SELECT count(*) FROM incidents WHERE {STATES[state][1]}").fetchone()[0])


def most_urgent(db: Connection, limit: int) -> list[Incident]:
    order = f"trial OR {_HARMLESS}, acknowledged IS NOT NULL, rank DESC, started DESC"
    return select(db, f"ended IS NULL ORDER BY {order} LIMIT ?", limit)


def unseen(db: Connection, limit: int) -> list[Incident]:
    return select(db, f"{_UNSEEN} ORDER BY trial, rank DESC, started DESC LIMIT ?", limit)


def open_groups(db: Connection) -> list[OpenGroup]:
    standing = (
        f"CASE WHEN {_ASKING} THEN 'asking' WHEN trial THEN 'trial'"
        f" WHEN {_HARMLESS} THEN 'false' ELSE 'acknowledged' END"
    )
    rows = db.execute(
        f"SELECT gateway, involved.source, involved.source = incidents.source, {standing},"
        " max(rank), count(*) FROM incidents INDEXED BY open CROSS JOIN involved USING (number)"
        " WHERE ended IS NULL GROUP BY 1, 2, 3, 4"
    )
    return list(map(OpenGroup._make, rows))


def attack_names(db: Connection) -> set[str]:
    rows = db.execute("SELECT DISTINCT judgement FROM incidents WHERE judgement IS NOT NULL")
    return {name for (name,) in rows} - {*HARMLESS}


def events(db: Connection, number: int) -> list[Event]:
    rows = db.execute("SELECT event, time, kind, text FROM events WHERE number = ? ORDER BY event", (number,))
    return list(map(Event._make, rows))


def evidence(db: Connection, incident: Incident) -> list[dict[str, Any]]:
    """What the gateway published of it, with its witnesses' records and its commands."""
    parts = db.execute(
        "SELECT records FROM parts WHERE gateway = ? AND incident = ? ORDER BY first",
        (incident.gateway, incident.incident),
    )
    rows = (row for (part,) in parts for row in msgspec.json.decode(part))
    return [row for row in rows if isinstance(row.get(SOURCE_KEY), str)]


def records(db: Connection, incident: Incident) -> list[dict[str, Any]]:
    """Those of its own device."""
    return [row for row in evidence(db, incident) if row[SOURCE_KEY] == incident.source]


def has_records(db: Connection, incident: Incident) -> bool:
    query = "SELECT 1 FROM parts WHERE gateway = ? AND incident = ?"
    return bool(db.execute(query, (incident.gateway, incident.incident)).fetchone())


def add_event(db: Connection, number: int, kind: str, text: str) -> None:
    db.execute(
        "INSERT INTO events (number, time, kind, text) VALUES (?, ?, ?, ?)", (number, time.time(), kind, text)
    )


def acknowledge(db: Connection, incident: Incident, seen: bool) -> None:
    if seen != (incident.acknowledged is not None):
        when = time.time() if seen else None
        db.execute("UPDATE incidents SET acknowledged = ? WHERE number = ?", (when, incident.number))
        add_event(db, incident.number, "action", "Acknowledged." if seen else "Acknowledgement undone.")


def judge(db: Connection, incident: Incident, judgement: str | None) -> None:
    if judgement != incident.judgement:
        db.execute("UPDATE incidents SET judgement = ? WHERE number = ?", (judgement, incident.number))
        words = {
            None: "Judgement undone.",
            FALSE: "Marked as a false alert.",
            NEW_NORMAL: "Accepted as the new normal.",
        }
        add_event(db, incident.number, "action", words.get(judgement, f"Named as an attack: {judgement}."))


def add_note(db: Connection, incident: Incident, text: str) -> None:
    """A form that is sent twice adds it once."""
    if [(each.kind, each.text) for each in events(db, incident.number)[-1:]] != [("note", text)]:
        add_event(db, incident.number, "note", text)


def show_note(db: Connection, incident: Incident, event: int, shown: bool) -> None:
    """A removed note is kept, so that removing it can be undone."""
    db.execute(
        "UPDATE events SET kind = ? WHERE event = ? AND number = ? AND kind IN ('note', 'removed-note')",
        ("note" if shown else "removed-note", event, incident.number),
    )
