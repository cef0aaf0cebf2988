"""Searching the incidents: as a page, as CSV and as JSON."""

import csv
import io
import re
import time
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any

import msgspec
from flask import Blueprint, abort, render_template, request, stream_with_context
from werkzeug import Response

from cps_edge.input.clock import format_time
from cps_train.console import incidents, words
from cps_train.console.incidents import STATES, Incident, Search
from cps_train.console.messages import moment
from cps_train.console.web.clock import from_input, local
from cps_train.console.web.current import console

pages = Blueprint("history", __name__)

PAGE = 50
MAX_LIMIT = 1_000
_TIMES = ("started", "ended", "acknowledged")
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[ "]*[=+\-@])')
_COLUMNS = (
    *("id", "started", "ended", "state", "severity", "gateway", "source", "label", "title", "summary"),
    *("fields", "records", "health", "trial", "acknowledged", "judgement", "notes"),
    *("pattern", "sources", "recovered"),
)


@pages.get("/history")
def page() -> str:
    numbers = _matching()
    last = max(1, -(-len(numbers) // PAGE))
    current = min(max(request.args.get("page", 1, int), 1), last)
    with console().database.transaction() as db:
        found = incidents.load(db, numbers[(current - 1) * PAGE : current * PAGE])
    asked = {key: value for key in ("device", "state", "from", "to") if (value := request.args.get(key))}
    return render_template(
        "history.html",
        found=found,
        total=len(numbers),
        page=current,
        last=last,
        asked=asked,
        states=STATES,
        periods=_periods(),
    )


def _periods() -> dict[str, dict[str, str]]:
    """Each one's name, and its bounds in the reader's own days."""
    today = local(time.time()).date()
    days_ago = {"Today": (0, 0), "Yesterday": (1, 1), "Last 7 days": (6, 0), "Last 30 days": (29, 0)}
    return {
        name: {"from": str(today - timedelta(first)), "to": str(today - timedelta(last))}
        for name, (first, last) in days_ago.items()
    }


@pages.get("/history.csv")
def as_csv() -> Response:
    numbers = _matching()

    def chunks() -> Iterator[str]:
        # Excel takes a file without the byte order mark for another encoding.
        yield "\ufeff" + ",".join(_COLUMNS) + "\r\n"
        for start in range(0, len(numbers), MAX_LIMIT):
            text = io.StringIO()
            rows = (_row(*each) for each in _with_notes(numbers[start : start + MAX_LIMIT]))
            csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
            yield text.getvalue()

    headers = {"Content-Disposition": "attachment; filename=incidents.csv"}
    return Response(stream_with_context(chunks()), headers=headers, mimetype="text/csv")


@pages.get("/api/incidents")
def as_json() -> Response:
    numbers = _matching()
    limit, offset = request.args.get("limit", 100, int), request.args.get("offset", 0, int)
    if not (0 < limit <= MAX_LIMIT and offset >= 0):
        abort(400, f"`limit` must be from 1 to {MAX_LIMIT}, and `offset` 0 or more.")
    found = [_described(*each) for each in _with_notes(numbers[offset : offset + limit])]
    headers = {"X-Total-Count": str(len(numbers))}
    # While alerts cannot be stored the list is out of date, and whatever monitors the console must notice.
    status = 503 if console().subscriber.unwritable else 200
    return Response(msgspec.json.encode(found), status, headers, mimetype="application/json")


def _matching() -> list[int]:
    state = request.args.get("state", "")
    if state and state not in STATES:
        abort(400, f"`state` must be one of {', '.join(STATES)}.")
    wanted = Search(request.args.get("device", "").strip(), state, _bound("from"), _bound("to"))
    with console().database.transaction() as db:
        return incidents.search(db, wanted)


def _bound(key: str) -> float | None:
    if not (text := request.args.get(key, "").strip()):
        return None
    try:
        return _end_of(text) if key == "to" else from_input(text)
    except (ValueError, OverflowError, OSError):
        abort(400, f"`{key}` must be a time such as 2027-03-01 or 2027-03-01T18:00.")


def _end_of(text: str) -> float:
    """A day, a minute or a second counts to its end. Not every day has 24 hours."""
    if len(text) <= len("2027-03-01"):
        return from_input(str(date.fromisoformat(text) + timedelta(1)))
    return from_input(text) + (1 if re.search(r"[T ]\d\d:?\d\d:?\d\d", text) else 60)


def _with_notes(numbers: Sequence[int]) -> list[tuple[Incident, list[str]]]:
    with console().database.transaction() as db:
        return [
            (each, [event.text for event in incidents.events(db, each.number) if event.kind == "note"])
            for each in incidents.load(db, numbers)
        ]


def _described(incident: Incident, notes: list[str]) -> dict[str, Any]:
    alert = incident.alert
    return {
        "id": incident.id,
        "incident": incident.incident,
        "gateway": incident.gateway,
        "source": incident.source,
        "sources": [incident.source, *alert.others],
        "state": "open" if incident.ended is None else "ended",
        "severity": incident.severity,
        "label": alert.label,
        "title": words.title(alert),
        "summary": words.summary(alert),
        **{key: format_time(at) if (at := getattr(incident, key)) else None for key in _TIMES},
        "judgement": incident.judgement,
        "notes": notes,
        **{key: getattr(alert, key) for key in ("attack", "records", "fields", "reasons", "detail", "model")},
        **{key: getattr(alert, key) for key in ("pattern", "technique", "findings", "recovered")},
        "health": bool(incident.health),
        "trial": bool(incident.trial),
    }


def _row(incident: Incident, notes: list[str]) -> list[str]:
    cells = _described(incident, notes) | {
        "fields": ", ".join(incident.alert.fields),
        "sources": ", ".join([incident.source, *incident.alert.others]),
        "notes": "\n".join(notes),
    }
    times = {key: getattr(incident, key) for key in _TIMES} | {"recovered": moment(incident.alert.recovered)}
    cells |= {key: local(at).isoformat(" ", "seconds") for key, at in times.items() if at}
    return [_inert("" if cells[key] is None else str(cells[key])) for key in _COLUMNS]


def _inert(cell: str) -> str:
    """A spreadsheet runs a cell that begins like a formula. In some countries a semicolon begins a cell."""
    return _FORMULA.sub("\\1'", cell)
