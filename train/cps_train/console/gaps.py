"""Alerts that never arrived. A gateway numbers them, so a gap shows whatever the broker."""

from sqlite3 import Connection

import msgspec

_MAX_SEQUENCES = 5_000
_MAX_GAPS = 1_000

Gaps = list[tuple[int, int]]
"""The first and last number of each."""


def note(db: Connection, gateway: str, sequence: str, number: int, *, arrived: bool) -> bool:
    """Take an alert's number, or the latest that a status names. Return whether the gaps have changed."""
    query = "SELECT highest, gaps FROM sequences WHERE gateway = ? AND sequence = ?"
    if row := db.execute(query, (gateway, sequence)).fetchone():
        highest, before = row[0], msgspec.json.decode(row[1], type=Gaps)
    else:
        # What a gateway sent before the console first heard of it was never owed.
        known = db.execute("SELECT 1 FROM sequences WHERE gateway = ?", (gateway,)).fetchone()
        highest, before = 0 if known else number, []
    gaps = [*before, (highest + 1, number)] if number > highest else before
    if arrived:
        halves = (((first, min(last, number - 1)), (max(first, number + 1), last)) for first, last in gaps)
        gaps = [(first, last) for pair in halves for first, last in pair if first <= last]
    if not row or number > highest or gaps != before:
        values = gateway, sequence, max(highest, number), msgspec.json.encode(gaps[:_MAX_GAPS]).decode()
        db.execute("REPLACE INTO sequences VALUES (?, ?, ?, ?)", values)
    if not row:
        oldest_go = "SELECT rowid FROM sequences ORDER BY rowid DESC LIMIT -1 OFFSET ?"
        db.execute(f"DELETE FROM sequences WHERE rowid IN ({oldest_go})", (_MAX_SEQUENCES,))
    return gaps != before


def give_up(db: Connection) -> dict[str, int]:
    """Stop waiting for the alerts in the gaps. Return how many they are, by gateway."""
    missed: dict[str, int] = {}
    for gateway, gaps in db.execute("SELECT gateway, gaps FROM sequences WHERE gaps != '[]'").fetchall():
        count = sum(last - first + 1 for first, last in msgspec.json.decode(gaps, type=Gaps))
        missed[gateway] = missed.get(gateway, 0) + count
    db.execute("UPDATE sequences SET gaps = '[]' WHERE gaps != '[]'")
    return missed
