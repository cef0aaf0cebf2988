"""The first screen, and the warnings that every page carries."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from sqlite3 import Connection

from flask import Blueprint, render_template, request
from werkzeug import Response

from cps_edge.alerts.alert import SEVERITIES
from cps_train.console import incidents, intake, words
from cps_train.console.coverage import WATCHED, coverage, device_state
from cps_train.console.gateways import Gateway, State
from cps_train.console.incidents import OpenGroup
from cps_train.console.messages import Device, Listing
from cps_train.console.web.current import console
from cps_train.console.web.guard import go_back

pages = Blueprint("overview", __name__)

_OPEN_SHOWN, _UNSEEN_SHOWN = 50, 20
_ANSWERED = {"acknowledged": "acknowledged", "false": "marked false", "trial": "on trial"}
"""Why an open incident does not ask for attention."""
_FAULTY = ("silent", "rejected", "no-kind")


@dataclass(frozen=True)
class Standing:
    """How the site stands."""

    problem: str | None
    gateways: list[tuple[Gateway, State]]
    open: list[OpenGroup]
    failing: list[str]
    """The recipients that notifications do not reach."""

    @property
    def down(self) -> list[tuple[Gateway, State]]:
        return [each for each in self.gateways if each[1] in ("offline", "silent")]

    @property
    def count(self) -> int:
        """Of the incidents that ask for attention."""
        return self._counts()["asking"]

    @property
    def severity(self) -> str:
        return SEVERITIES[max((each.rank for each in self.open if each.standing == "asking"), default=0)]

    @property
    def answered(self) -> str:
        """The other open incidents, in words."""
        counts = self._counts()
        return ", ".join(f"{counts[key]:,} {said}" for key, said in _ANSWERED.items() if counts[key])

    def _counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for each in self.open:
            counts[each.standing] += each.incidents * each.is_cause
        return counts


@dataclass(frozen=True)
class Tile:
    name: str
    tone: str
    notes: list[str]
    urgency: int


def standing(db: Connection) -> Standing:
    return Standing(
        console().subscriber.problem,
        console().gateways.listed(),
        incidents.open_groups(db),
        [each.name for each in console().notifier.channels if each.failing_since],
    )


@pages.get("/")
def index() -> str:
    with console().database.transaction() as db:
        now = standing(db)
        found = {
            "open": incidents.most_urgent(db, _OPEN_SHOWN),
            "open_count": incidents.count(db, "open"),
            "unseen": incidents.unseen(db, _UNSEEN_SHOWN),
            "unseen_count": incidents.count(db, "unseen"),
        }
    tiles = {gateway.name: _tiles(gateway, state, now) for gateway, state in now.gateways}
    return render_template("index.html", site=now, coverage=coverage(now.gateways), tiles=tiles, **found)


@pages.get("/gateways")
def gateways() -> str:
    teacher = console().teacher
    with console().database.transaction() as db:
        taught = {outcome.model for _, outcome in teacher.outcomes(db)} if teacher else set()
    return render_template("gateways.html", taught=taught)


@pages.post("/gateways/forget")
def forget() -> Response:
    with console().database.transaction() as db:
        for gateway, _ in standing(db).down:
            if gateway.name == request.form["name"]:
                console().gateways.forget(db, gateway.name)
                intake.take_listing(db, gateway.name, Listing([]))
    return go_back("/gateways")


def _tiles(gateway: Gateway, state: State, now: Standing) -> list[Tile]:
    """Those that need a look come first."""
    groups = defaultdict(list)
    for each in now.open:
        if each.gateway == gateway.name and state == "online":
            groups[each.source].append(each)
    tiles = [
        _tile(name, device, device_state(gateway, state, name, device), groups[name], state == "online")
        for name, device in gateway.status.sources.items()
    ]
    return sorted(tiles, key=lambda each: (-each.urgency, _naturally(each.name)))


def _tile(name: str, device: Device, state: str, groups: list[OpenGroup], online: bool) -> Tile:
    about = [", ".join(filter(None, (device.kind, "new" * device.new)))]
    if not online:
        return Tile(name, "unknown", ["Not known" if state == "not known" else "Not watched", *about], 0)
    notes = [state.capitalize()] * (state != WATCHED) + [_incident_note(groups)] * bool(groups)
    if device.unguarded:
        notes.append(f"No witness for {words.listed(device.unguarded)}")
    if ranks := [each.rank for each in groups if each.standing == "asking" and each.is_cause]:
        return Tile(name, SEVERITIES[max(ranks)], notes + about, 2 + max(ranks))
    if not notes:
        return Tile(name, "ok", ["Normal", *about], 0)
    return Tile(name, "medium" if device.state in _FAULTY and not groups else "unknown", notes + about, 1)


def _incident_note(groups: list[OpenGroup]) -> str:
    """Of those that matter most. A device that is only affected, or a witness, is not blamed."""
    own = {each.standing: each.incidents for each in groups if each.is_cause}
    for key, said in {"asking": "", **_ANSWERED}.items():
        if key in own:
            return words.plural(own[key], "open incident") + f", {said}" * bool(said)
    return "Involved in another device's incident"


def _naturally(name: str) -> str:
    """So that room2 comes before room10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name.casefold())
