"""An incident's trend, put together from the short ones in its alerts."""

from collections.abc import Iterable
from itertools import islice, zip_longest
from sqlite3 import Connection

import msgspec
from msgspec import Struct

from cps_train.console.messages import Alert, SentCommand

MAX_FIELDS = 6
"""Of one source."""
MAX_SOURCES = 6
MAX_POINTS = 200
MAX_COMMANDS = 40

Point = tuple[float, float | None, float | None, float | None]
"""A time, the value, and the lowest and highest that were expected."""


class WholeTrend(Struct, omit_defaults=True):
    """Of a long incident, it keeps how it began and how it stands."""

    points: dict[str, dict[str, list[Point]]] = {}
    """By source and field. A witness has values and no expectation."""
    commands: list[SentCommand] = []


def load_trend(db: Connection, number: int) -> WholeTrend:
    (content,) = db.execute("SELECT trend FROM accounts WHERE number = ?", (number,)).fetchone()
    return msgspec.json.decode(content, type=WholeTrend)


def extend_trend(db: Connection, number: int, alert: Alert) -> None:
    if not (trend := alert.trend):
        return
    whole = load_trend(db, number)
    # In gateways that send no findings, the expectation follows the readings once an incident is open.
    trusted = alert.findings or alert.state == "open"
    for name, series in trend.fields.items():
        low, high = (series.low, series.high) if trusted else ([], [])
        points = islice(zip_longest(trend.times, series.values, low, high), len(trend.times))
        _add(whole, alert.source, name, points, 2 * MAX_SOURCES)
    for each in trend.witnesses:
        seen = ((time, value, None, None) for time, value in zip(each.times, each.values, strict=False))
        _add(whole, each.source, each.field, seen, MAX_SOURCES)
    commands = {(each.time, each.source): each for each in (*trend.commands, *whole.commands)}
    whole.commands = [commands[each] for each in sorted(commands)]
    del whole.commands[MAX_COMMANDS // 2 : -MAX_COMMANDS // 2]
    db.execute("UPDATE accounts SET trend = ? WHERE number = ?", (msgspec.json.encode(whole), number))


def has_band(point: Point) -> bool:
    return point[2:] != (None, None)


def _add(whole: WholeTrend, source: str, name: str, new: Iterable[Point], most_sources: int) -> None:
    if source not in whole.points and len(whole.points) >= most_sources:
        return
    fields = whole.points.setdefault(source, {})
    if name in fields or len(fields) < MAX_FIELDS:
        # What was first said of a moment stands, unless it came without an expectation.
        by_time = {each[0]: each for each in sorted((*new, *fields.get(name, ())), key=has_band)}
        fields[name] = [by_time[each] for each in sorted(by_time)]
        del fields[name][MAX_POINTS // 2 : -MAX_POINTS // 2]
