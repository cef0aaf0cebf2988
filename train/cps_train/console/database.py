"""The one SQLite file: its tables, its format's version, and the bounds on its size."""

import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cps_edge.errors import UserError
from cps_edge.input.clock import DAY
from cps_edge.stored import check_version

MAX_INCIDENTS = 250_000
MAX_BYTES = 2_000_000_000
_APPLICATION = int.from_bytes(b"cpsc")
_PRUNED_AT_ONCE = 1_000
"""Pages wait while the file is pruned."""

# Times are epoch seconds. `started` and `ended` are by the plant's clock, and the rest by the console's.
_FORMAT_1 = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE gateways (name TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE incidents (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
    gateway TEXT NOT NULL, incident TEXT NOT NULL, source TEXT NOT NULL,
    rank INTEGER NOT NULL, health INTEGER NOT NULL, trial INTEGER NOT NULL,
    started REAL NOT NULL, ended REAL, received REAL NOT NULL,
    acknowledged REAL, judgement TEXT,
    UNIQUE (gateway, incident)
);
CREATE INDEX by_time ON incidents (started);
CREATE INDEX by_source ON incidents (source, started, ended);
CREATE INDEX by_age ON incidents (received);
CREATE INDEX open ON incidents (gateway) WHERE ended IS NULL;
CREATE INDEX unseen ON incidents (trial, rank DESC, started DESC)
    WHERE ended IS NOT NULL AND acknowledged IS NULL AND judgement IS NULL;
CREATE INDEX judged ON incidents (started) WHERE judgement IS NOT NULL;
CREATE TABLE accounts (
    number INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE,
    alert BLOB NOT NULL, trend BLOB NOT NULL
);
CREATE TABLE events (
    event INTEGER PRIMARY KEY AUTOINCREMENT, number INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
    time REAL NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL
);
CREATE INDEX events_by_incident ON events (number);
CREATE TABLE parts (
    gateway TEXT NOT NULL, incident TEXT NOT NULL, first INTEGER NOT NULL, received REAL NOT NULL,
    records BLOB NOT NULL, PRIMARY KEY (gateway, incident, first)
);
CREATE TRIGGER parts_go_too AFTER DELETE ON incidents BEGIN
    DELETE FROM parts WHERE gateway = old.gateway AND incident = old.incident;
END;
CREATE TABLE notices (
    number INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE, recipient TEXT NOT NULL,
    rank INTEGER NOT NULL, queued REAL NOT NULL, PRIMARY KEY (number, recipient)
);
CREATE TABLE lessons (time REAL NOT NULL, outcome BLOB NOT NULL);
"""
_FORMAT_2 = """
CREATE TABLE involved (
    source TEXT NOT NULL, number INTEGER NOT NULL REFERENCES incidents ON DELETE CASCADE,
    PRIMARY KEY (source, number)
) WITHOUT ROWID;
CREATE INDEX involved_by_incident ON involved (number);
INSERT INTO involved SELECT source, number FROM incidents;
UPDATE accounts SET trend = (
    SELECT CAST('{"points":{' || json_quote(source) || ':' || CAST(trend AS TEXT) || '}}' AS BLOB)
    FROM incidents WHERE incidents.number = accounts.number
);
CREATE TABLE sequences (
    gateway TEXT NOT NULL, sequence TEXT NOT NULL, highest INTEGER NOT NULL, gaps TEXT NOT NULL,
    PRIMARY KEY (gateway, sequence)
);
CREATE TABLE signed_out (token TEXT PRIMARY KEY, time REAL NOT NULL);
"""
_FORMAT_3 = """
CREATE TABLE orders (
    gateway TEXT NOT NULL, id TEXT NOT NULL, kind TEXT NOT NULL, number INTEGER NOT NULL, time REAL NOT NULL,
    what TEXT NOT NULL, signer TEXT NOT NULL, result TEXT NOT NULL, detail TEXT NOT NULL,
    answered INTEGER NOT NULL, payload BLOB, model TEXT, path TEXT
);
CREATE INDEX orders_by_id ON orders (gateway, id);
CREATE INDEX orders_by_time ON orders (time);
"""
# Add a step whenever an older release would misread the file. A new file takes every step.
_STEPS = (_FORMAT_1, _FORMAT_2, _FORMAT_3)
FORMAT = len(_STEPS)


class Database:
    """Threads take turns at one connection. With no write-ahead log, the file alone is a whole backup."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        path.touch(0o600)
        try:
            self._connection = sqlite3.connect(path, check_same_thread=False)
            self._prepare(path)
        except sqlite3.Error as error:
            raise UserError(f"cannot use {path} as the console's database: {error}") from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """What is written in the block is on the disk when it ends."""
        with self._lock, self._connection:
            yield self._connection

    def token(self, name: str) -> str:
        """A random word that stays the same for the file's life."""
        with self.transaction() as db:
            db.execute("INSERT OR IGNORE INTO facts VALUES (?, ?)", (name, secrets.token_hex(32)))
            return str(db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()[0])

    def prune(self, now: float, keep_days: float) -> bool:
        """Remove some of what is too old or too much. Return whether there may be more."""
        with self.transaction() as db:
            removed = db.execute(
                "DELETE FROM incidents WHERE number IN"
                " (SELECT number FROM incidents WHERE received < ? AND ended IS NOT NULL LIMIT ?)",
                (now - keep_days * DAY, _PRUNED_AT_ONCE),
            ).rowcount
            excess = db.execute("SELECT count(*) FROM incidents").fetchone()[0] - MAX_INCIDENTS
            (size,) = db.execute(
                "SELECT (page_count - freelist_count) * page_size"
                " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            ).fetchone()
            full = size > MAX_BYTES
            # Records can come before their incident's first alert, but not long before.
            strays = db.execute(
                "DELETE FROM parts WHERE rowid IN (SELECT rowid FROM parts p WHERE NOT EXISTS"
                " (SELECT 1 FROM incidents i WHERE i.gateway = p.gateway AND i.incident = p.incident))"
                " AND received < ?",
                (now if full else now - DAY,),
            ).rowcount
            if not (removed or strays) and (full or excess > 0):
                # A flood of alerts must not push out what an operator has worked on.
                removed = db.execute(
                    "DELETE FROM incidents WHERE number IN (SELECT number FROM incidents ORDER BY"
                    " judgement IS NOT NULL, acknowledged IS NOT NULL, ended IS NULL, number LIMIT ?)",
                    (_PRUNED_AT_ONCE if full else min(excess, _PRUNED_AT_ONCE),),
                ).rowcount
            return bool(removed or strays)

    def _prepare(self, path: Path) -> None:
        db = self._connection
        db.execute("PRAGMA foreign_keys = ON")
        version = 0
        if db.execute("SELECT 1 FROM sqlite_master").fetchone():
            if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
                raise UserError(f"{path} is another program's database, so it is left alone; use --database")
            check_version(version := db.execute("PRAGMA user_version").fetchone()[0], FORMAT, path)
        if steps := _STEPS[version:]:
            marks = f"PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {FORMAT};"
            with db:
                db.executescript(f"BEGIN; {''.join(steps)} {marks} COMMIT;")
