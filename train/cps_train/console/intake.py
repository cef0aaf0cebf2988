"""From alerts to stored incidents. An alert may come twice, late or never, and the outcome is the same."""

import hashlib
import re
import time
from sqlite3 import Connection

import msgspec
from msgspec.structs import asdict, replace

from cps_edge.alerts.evidence import MAX_PUBLISHED_BYTES
from cps_train.console import incidents, words
from cps_train.console.incidents import Incident
from cps_train.console.messages import Alert, Listing, Part, moment
from cps_train.console.trends import extend_trend
from cps_train.runs.answers import FALSE, HARMLESS

_MAX_EVENTS = 50
_MAX_INVOLVED = 50
_encode = msgspec.json.encode


def take_alert(db: Connection, gateway: str, alert: Alert) -> Incident | None:
    """Return its incident if that is news: it is new, more severe, or no longer what was marked false."""
    known = stored(db, gateway, alert)
    incident = known or _insert(db, gateway, alert)
    number, before = incident.number, incident.alert
    extend_trend(db, number, alert)
    if (merged := _merged(before, alert)) != before:
        _revise(db, incident, merged)
    more_severe = alert.rank > incident.rank
    if more_severe:
        incident.rank = alert.rank
        _tell(db, number, f"It became more severe: {incident.severity}.")
    elif alert.worse:
        _tell(db, number, f"It got much worse after {alert.records:,} flagged records.")
    if outgrown := _outgrows(alert, before, incident.judgement, more_severe):
        was = "marked as false" if incident.judgement == FALSE else "accepted as the new normal"
        incident.judgement = None
        incidents.add_event(db, number, "action", f"It is no longer {was}, since it got worse.")
    if more_severe or outgrown:
        incident.acknowledged = None
        query = "UPDATE incidents SET rank = ?, judgement = ?, acknowledged = NULL WHERE number = ?"
        db.execute(query, (incident.rank, incident.judgement, number))
    if alert.state == "close":
        _end(db, incident, moment(alert.time) or time.time(), alert.detail)
    return incident if more_severe or outgrown or not known else None


def stored(db: Connection, gateway: str, alert: Alert) -> Incident | None:
    return next(iter(incidents.select(db, "gateway = ? AND incident = ?", gateway, alert.incident)), None)


def unstored_news(db: Connection, gateway: str, alert: Alert) -> Incident | None:
    """What `take_alert` would return, for when nothing can be written. It has no number and no id."""
    if known := stored(db, gateway, alert):
        more_severe = alert.rank > known.rank
        if not (more_severe or _outgrows(alert, known.alert, known.judgement, more_severe)):
            return None
    return unstored(gateway, alert)


def unstored(gateway: str, alert: Alert) -> Incident:
    now = time.time()
    started = moment(alert.started or alert.time) or now
    about = alert.source, alert.rank, alert.health, alert.trial, started
    return Incident(0, "", gateway, alert.incident, *about, None, now, None, None, _account(alert))


def _outgrows(alert: Alert, before: Alert, judgement: str | None, more_severe: bool) -> bool:
    """Whether it is worse than what was marked false. An alert that comes again has no more records."""
    return judgement in HARMLESS and (more_severe or (alert.worse and alert.records > before.records))


def take_listing(db: Connection, gateway: str, listing: Listing) -> list[Incident]:
    """Agree with a gateway's own list of what is open, in case alerts were missed. Return the news."""
    news = [take_alert(db, gateway, replace(each, state="open")) for each in listing.open]
    listed = {each.incident for each in listing.open}
    db.executemany(
        "UPDATE incidents SET ended = NULL WHERE gateway = ? AND incident = ? AND ended IS NOT NULL",
        [(gateway, each) for each in listed],
    )
    if not listing.unlisted:
        for incident in incidents.select(db, "gateway = ? AND ended IS NULL", gateway):
            if incident.incident not in listed:
                _end(db, incident, time.time(), "The console did not hear when, but it is no longer open.")
    return [each for each in news if each]


def take_part(db: Connection, gateway: str, part: Part) -> None:
    query = "SELECT total(length(records)) FROM parts WHERE gateway = ? AND incident = ?"
    if db.execute(query, (gateway, part.incident)).fetchone()[0] < MAX_PUBLISHED_BYTES:
        row = gateway, part.incident, part.first, time.time(), _encode(part.records)
        db.execute("INSERT OR IGNORE INTO parts VALUES (?, ?, ?, ?, ?)", row)


def _insert(db: Connection, gateway: str, alert: Alert) -> Incident:
    id_ = alert.incident
    # A gateway on trial beside another hears the same records, and gives its incidents the same ids.
    if not re.fullmatch(r"[\w-]{1,64}", id_, re.ASCII) or incidents.find(db, id_):
        id_ = "~" + hashlib.sha256(f"{gateway}/{id_}".encode()).hexdigest()[:24]
    new = unstored(gateway, alert)
    number = db.execute(
        "INSERT INTO incidents (id, gateway, incident, source, rank, health, trial, started, received)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (id_, gateway, new.incident, new.source, new.rank, new.health, new.trial, new.started, new.received),
    ).lastrowid
    assert number
    db.execute("INSERT INTO accounts VALUES (?, ?, ?)", (number, _encode(new.alert), b"{}"))
    _involve(db, number, alert)
    return incidents.load(db, [number])[0]


def _revise(db: Connection, incident: Incident, account: Alert) -> None:
    before, number = incident.alert, incident.number
    incident.alert, incident.source = account, account.source
    incident.started = moment(account.started) or incident.started
    db.execute("UPDATE accounts SET alert = ? WHERE number = ?", (_encode(account), number))
    query = "UPDATE incidents SET source = ?, started = ? WHERE number = ?"
    db.execute(query, (incident.source, incident.started, number))
    _involve(db, number, account)
    if (account.source, account.pattern) != (before.source, before.pattern):
        was, now = (f"{each.source}: {words.title(each)}" for each in (before, account))
        _tell(db, number, f"The gateway revised its account from \u201c{was}\u201d to \u201c{now}\u201d.")


def _involve(db: Connection, number: int, account: Alert) -> None:
    db.execute("DELETE FROM involved WHERE number = ?", (number,))
    sources = [account.source, *account.others[:_MAX_INVOLVED]]
    db.executemany("INSERT INTO involved VALUES (?, ?)", [(each, number) for each in sources])


def _account(alert: Alert) -> Alert:
    """What it says of the incident as a whole. A close's `detail` is only why it closed."""
    detail = None if alert.state == "close" else alert.detail
    return replace(
        alert, state="open", time="", worse=False, trend=None, detail=detail, sequence=None, number=0
    )


def _merged(known: Alert, alert: Alert) -> Alert:
    """The account with more records behind it wins, and the other fills its gaps."""
    new = _account(alert)
    earlier, later = sorted((known, new), key=lambda each: (each.records, bool(each.recovered)))
    merged = replace(earlier, **{key: value for key, value in asdict(later).items() if value})
    # As an incident dies away its reasons grow faint. Those that raised it, or made it worse, explain it.
    revised = (new.source, new.pattern) != (known.source, known.pattern)
    reasons = new.reasons if later is new and (alert.worse or revised) else ()
    if not reasons and merged.source == known.source:
        reasons = known.reasons or (new.reasons if new.source == known.source else ())
    # These can be taken back: readings go wrong again, and a revised pattern may have no technique.
    return replace(merged, reasons=reasons, recovered=later.recovered, technique=later.technique)


def _end(db: Connection, incident: Incident, when: float, why: str | None) -> None:
    if incident.ended is None:
        _tell(db, incident.number, f"Ended. {why or ''}".strip())
    incident.ended = max(when, incident.started)
    db.execute(
        "UPDATE incidents SET ended = min(ifnull(ended, ?1), ?1) WHERE number = ?2",
        (incident.ended, incident.number),
    )


def _tell(db: Connection, number: int, text: str) -> None:
    told = [each.text for each in incidents.events(db, number) if each.kind == "gateway"]
    if text not in told and len(told) < _MAX_EVENTS:
        incidents.add_event(db, number, "gateway", text)
