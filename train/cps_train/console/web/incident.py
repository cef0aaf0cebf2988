"""An incident's page, and what an operator can do there."""

import time
from sqlite3 import Connection
from typing import NamedTuple

import tomli_w
from flask import Blueprint, abort, render_template, request, url_for
from werkzeug import Response

from cps_edge.errors import UserError
from cps_edge.model.manifest import UNKNOWN, Coverage
from cps_edge.routing import Router
from cps_train.console import incidents
from cps_train.console.incidents import CONSOLE, Incident
from cps_train.console.messages import is_plausible
from cps_train.console.trends import load_trend
from cps_train.console.web.clock import local
from cps_train.console.web.current import console
from cps_train.console.web.guard import go_back
from cps_train.console.web.plot import plots
from cps_train.runs.answers import HARMLESS, read_answer

pages = Blueprint("incident", __name__)

LONGEST_NOTE, LONGEST_NAME = 2_000, 60
MUTE_HOURS = {1: "1 hour", 8: "8 hours", 24: "1 day", 168: "1 week"}
_EARLIER_SHOWN = 10
_MUTABLE_HEALTH = ("source-silent", "input-rejected", "new-source", "drift")


class Known(NamedTuple):
    """What a model knows of a device."""

    model: str
    coverage: list[Coverage]
    """The incident's own fields first."""
    attacks: set[str]


@pages.get("/incidents/<id_>")
def show(id_: str) -> str:
    with console().database.transaction() as db:
        incident = _find(db, id_)
        clauses = "source = ? AND number != ? ORDER BY started DESC LIMIT ?"
        others = incidents.select(db, clauses, incident.source, incident.number, _EARLIER_SHOWN)
        events, trend = incidents.events(db, incident.number), load_trend(db, incident.number)
        records, known = incidents.records(db, incident), _known(db, incident)
        has_records = incidents.has_records(db, incident)
        attacks = incidents.attack_names(db).union(known.attacks if known else ())
    hours = request.args.get("hours", type=int)
    hours = hours if hours in MUTE_HOURS else 8
    return render_template(
        "incident.html",
        incident=incident,
        others=others,
        events=events,
        has_records=has_records,
        plots=plots(incident, trend, records),
        commands=[each for each in trend.commands if is_plausible(each.time)],
        known=known,
        attacks=sorted(attacks),
        hours=hours,
        mute_hours=MUTE_HOURS,
        mutes=_mutes(incident, hours),
        longest_note=LONGEST_NOTE,
        longest_name=LONGEST_NAME,
    )


@pages.post("/incidents/<id_>")
def change(id_: str) -> Response:
    with console().database.transaction() as db:
        incident = _find(db, id_)
        match request.form["action"]:
            case "acknowledge" | "unacknowledge" as action:
                incidents.acknowledge(db, incident, action == "acknowledge")
            case answer if answer in HARMLESS and not incident.health:
                incidents.judge(db, incident, answer)
            case "attack" if not incident.health:
                incidents.judge(db, incident, _attack_name(request.form["name"]))
            case "unjudge":
                incidents.judge(db, incident, None)
            case "note":
                incidents.add_note(db, incident, _note(request.form["text"]))
            case "unnote" | "renote" as action:
                incidents.show_note(
                    db, incident, request.form.get("event", 0, int) % 2**63, action == "renote"
                )
            case _:
                abort(400, "That cannot be done with this incident.")
    return go_back(url_for(".show", id_=id_))


@pages.post("/acknowledge")
def acknowledge_shown() -> Response:
    """The form names them, so that one that came after the page was drawn is not waved through."""
    with console().database.transaction() as db:
        for id_ in request.form.getlist("id"):
            if incident := incidents.find(db, id_):
                incidents.acknowledge(db, incident, True)
    return go_back()


def _find(db: Connection, id_: str) -> Incident:
    days = console().settings.keep_days
    return incidents.find(db, id_) or abort(
        404, f"There is no such incident. History goes back {days:g} days."
    )


def _attack_name(text: str) -> str:
    name = " ".join(text.split())
    if not (0 < len(name) <= LONGEST_NAME and name.isprintable() and any(map(str.isalnum, name))):
        abort(400, f"Give the attack a name of up to {LONGEST_NAME} characters, such as setpoint-tampering.")
    try:
        if read_answer(name) in HARMLESS:
            abort(400, f"An attack cannot be called {name}. If the plant was fine, use the button for that.")
    except UserError as error:
        abort(400, f"That name cannot be taught: {error}.")
    return name


def _note(text: str) -> str:
    text = text.strip().replace("\r\n", "\n")
    return text if 0 < len(text) <= LONGEST_NOTE else abort(400, f"Write 1 to {LONGEST_NOTE:,} characters.")


def _known(db: Connection, incident: Incident) -> Known | None:
    if not (teacher := console().teacher):
        return None
    model, manifest = teacher.manifest(db, incident.alert.model)
    router = Router(manifest)
    baseline = manifest.kinds[0].default if len(manifest.kinds) == 1 else None
    if name := router.known_as(incident.source):
        baseline = manifest.kinds[router.known[name]].baselines[name]
    attacks = {each.name for kind in manifest.kinds for each in kind.classes[1:]}
    attacks |= {each.name for each in manifest.lessons if each.name}
    coverage = baseline.coverage if baseline else ()
    return Known(model, sorted(coverage, key=lambda each: each.field not in incident.alert.fields), attacks)


def _mutes(incident: Incident, hours: int) -> dict[str, str]:
    """Each choice in words, and its text for the gateway's config."""
    alert, until = incident.alert, local(time.time() // 60 * 60 + hours * 3600)

    def table(**parts: str) -> str:
        return "[[mute]]\n" + tomli_w.dumps({"source": incident.source, **parts, "until": until})

    if incident.gateway == CONSOLE or (incident.health and alert.label not in _MUTABLE_HEALTH):
        return {}
    narrow = {}
    if not incident.health and alert.label != UNKNOWN:
        narrow[f"Only {alert.label} on this device"] = table(label=alert.label)
    elif alert.fields:
        narrow["Only the fields of this incident"] = "\n".join(
            table(field=each) for each in alert.fields[:20]
        )
    return narrow | {"The whole device": table()}
