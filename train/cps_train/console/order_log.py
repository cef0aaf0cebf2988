"""The log of orders: those that the console gave, and any other that a gateway has answered."""

import time
from dataclasses import astuple, dataclass
from sqlite3 import Connection

from cps_train.console.messages import Answer, moment

WAITING, DONE, SUPERSEDED, UNSENT = "waiting", "done", "superseded", "unsent"
MAX_FOREIGN = 10_000
"""Of the orders that the console did not give. Anyone who can forge a status can invent those."""


@dataclass
class Entry:
    gateway: str
    id: str
    kind: str
    number: int
    time: float
    what: str
    signer: str
    result: str = WAITING
    detail: str = ""
    answered: bool = False
    payload: bytes | None = None
    """The signed order, if the console gave it."""
    model: str | None = None
    path: str | None = None
    """The model that it installs, and the file that this came from."""


def add(db: Connection, entry: Entry) -> None:
    values = astuple(entry)
    db.execute(f"INSERT INTO orders VALUES ({', '.join('?' * len(values))})", values)


def select(db: Connection, where: str, *values: object, limit: int = -1, offset: int = 0) -> list[Entry]:
    """The latest first."""
    query = f"SELECT * FROM orders WHERE {where} ORDER BY time DESC LIMIT ? OFFSET ?"
    return [Entry(*row) for row in db.execute(query, (*values, limit, offset))]


def latest(db: Connection, gateway: str, kind: str) -> Entry | None:
    where = "gateway = ? AND kind = ? AND payload NOT NULL"
    return next(iter(select(db, where, gateway, kind, limit=1)), None)


def installed(db: Connection, gateway: str) -> list[Entry]:
    """The models that the console has installed there, each once."""
    found: dict[str | None, Entry] = {}
    for entry in select(db, "gateway = ? AND result = ? AND path NOT NULL", gateway, DONE):
        found.setdefault(entry.model, entry)
    return list(found.values())


def not_sent(db: Connection, entry: Entry, why: str) -> None:
    query = "UPDATE orders SET result = ?, detail = ? WHERE gateway = ? AND id = ? AND NOT answered"
    db.execute(query, (UNSENT, why, entry.gateway, entry.id))


def supersede(db: Connection, gateway: str, kind: str, number: int) -> None:
    """The broker holds one order of a kind. If an earlier one is answered after all, that answer stands."""
    db.execute(
        "UPDATE orders SET result = ?, detail = 'a later order took its place'"
        " WHERE gateway = ? AND kind = ? AND number < ? AND result = ?",
        (SUPERSEDED, gateway, kind, number, WAITING),
    )


def take_answers(db: Connection, gateway: str, answers: tuple[Answer, ...]) -> None:
    """Every status repeats them."""
    for each in answers:
        known = select(db, "gateway = ? AND id = ?", gateway, each.order)
        # A replay has the id of the order that it repeats, and another result.
        if any(entry.answered and entry.result == each.result for entry in known):
            continue
        if any(not entry.answered for entry in known):
            db.execute(
                "UPDATE orders SET result = ?, detail = ?, answered = 1 WHERE gateway = ? AND id = ?",
                (each.result, each.detail, gateway, each.order),
            )
        else:
            when = min(moment(each.time) or time.time(), time.time())
            said = each.what, each.by, each.result, each.detail
            add(db, Entry(gateway, each.order, each.kind, each.number, when, *said, answered=True))
            db.execute(
                "DELETE FROM orders WHERE rowid IN"
                " (SELECT rowid FROM orders WHERE payload IS NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                (MAX_FOREIGN,),
            )
        supersede(db, gateway, each.kind, each.number)
