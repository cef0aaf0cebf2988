"""Install, Roll back and Mute, and the log of orders. Their parts for other pages are in ordering.html."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from flask import Blueprint, abort, current_app, flash, render_template, request
from itsdangerous import BadSignature, URLSafeSerializer
from werkzeug import Response

from cps_edge.detect.mutes import LONGEST_REASON, Mute
from cps_edge.errors import UserError
from cps_edge.input.clock import DAY
from cps_edge.input.plan import stem
from cps_edge.model.session import model_id
from cps_export.orders import signer
from cps_train.console import messages, order_log
from cps_train.console.gateways import Gateway, State
from cps_train.console.messages import moment
from cps_train.console.order_log import WAITING, Entry
from cps_train.console.orders import Orders, Scope
from cps_train.console.web.clock import when
from cps_train.console.web.current import console
from cps_train.console.web.guard import go_back

pages = Blueprint("orders", __name__)

PAGE = 50
UNITS = {"minutes": 60, "hours": 3_600, "days": DAY}
_LONGEST_MUTE = 3_650 * DAY
_NEWS_SECONDS = 600
"""For so long, an order's answer is shown beside the button that gave it."""


class Offer(NamedTuple):
    model: str
    token: str
    """The file's path, signed, so that a form can install only what a page has offered."""


class Muted(NamedTuple):
    scope: Scope
    until: float
    reason: str | None
    state: str
    """`config`, `ordered` or `waiting`."""


@pages.get("/orders")
def log() -> str:
    page = min(max(request.args.get("page", 1, int), 1), 10**9)
    with console().database.transaction() as db:
        entries = order_log.select(db, "1", limit=PAGE + 1, offset=(page - 1) * PAGE)
    return render_template("orders.html", entries=entries[:PAGE], page=page, more=len(entries) > PAGE)


@pages.post("/orders/install")
def install() -> Response:
    try:
        path, model = _offers().loads(request.form["offer"])
    except BadSignature:
        abort(400, "The console did not offer that model. Go back, reload and try again.")
    return _give(lambda orders, gateway, by: orders.install(gateway, Path(path), model, by))


@pages.post("/orders/roll-back")
def roll_back() -> Response:
    if not re.fullmatch("[0-9a-f]{8}", model := request.form["model"]):
        abort(400, "That is no model's id.")
    return _give(lambda orders, gateway, by: orders.roll_back(gateway, model, by))


@pages.get("/mute")
def mute_page() -> str:
    gateway, state = _gateway()
    name, status = request.args.get("device", "").strip(), gateway.status
    kind = status.sources[name].kind if name in status.sources else None
    listed = status.orders.fields if status.orders and name in status.sources else {}
    fields = dict.fromkeys([*listed.get(kind or "", ()), *listed.get(name, ())])
    return render_template(
        "mute.html",
        gateway=gateway,
        state=state,
        device=name,
        fields=fields,
        units=UNITS,
        longest_reason=LONGEST_REASON,
    )


@pages.post("/orders/mute")
def mute() -> Response:
    source, field, label = scope = _scope()
    reason = " ".join(request.form["reason"].split())
    if not (0 < len(reason) <= LONGEST_REASON and reason.isprintable()):
        abort(400, f"Give a reason of up to {LONGEST_REASON} characters.")
    seconds = request.form.get("length", 0.0, float) * UNITS.get(request.form["unit"], 0)
    if not 1 <= seconds <= _LONGEST_MUTE:
        abort(400, "Give a length of time, of up to ten years.")
    until = datetime.fromtimestamp(round(time.time() + seconds), UTC)
    new = Mute(source=source, field=field, label=label, until=until, reason=reason)
    what = f"Mute {scope_in_words(scope)} until {when(until.timestamp())} ({reason})"
    return _give(lambda orders, gateway, by: orders.change_mutes(gateway, scope, new, what, by))


@pages.post("/orders/unmute")
def unmute() -> Response:
    scope = _scope()
    what = f"Unmute {scope_in_words(scope)}"
    return _give(lambda orders, gateway, by: orders.change_mutes(gateway, scope, None, what, by))


@pages.app_template_global()
def offer(path: str | Path) -> Offer | None:
    """None if the file is gone."""
    try:
        model = _model_in(str(path), Path(path).stat().st_mtime_ns)
    except OSError:
        return None
    return Offer(model, _offers().dumps([str(path), model]))


@pages.app_template_global()
def why_no_orders(gateway: Gateway) -> str | None:
    if not (orders := console().orders):
        return "To give orders from here, start the console with --key and the gateway with --trust."
    if not gateway.status.model:  # Only its last will has been heard.
        return None
    if not gateway.status.orders:
        return f"Gateway {gateway.name} takes no orders. Start or package it with --trust."
    if gateway.status.orders.key != orders.fingerprint:
        return f"Gateway {gateway.name} trusts another key than the console's."
    return None


@pages.app_template_global()
def recent_order(gateway: Gateway, kind: str) -> Entry | None:
    with console().database.transaction() as db:
        entry = order_log.latest(db, gateway.name, kind)
    return entry if entry and (entry.result == WAITING or time.time() - entry.time < _NEWS_SECONDS) else None


@pages.app_template_global()
def installed_on(gateway: Gateway) -> list[Entry]:
    with console().database.transaction() as db:
        return order_log.installed(db, gateway.name)


@pages.app_template_global()
def mutes_on(gateway: Gateway, device: str = "") -> list[Muted]:
    """What is in force, and what waits for the gateway. With a device, only what covers that."""
    status, orders = gateway.status, console().orders
    ordered = status.orders.mutes if status.orders else ()
    found = [
        Muted(_scope_of(each), moment(each.until) or 0, each.reason, state)
        for state, mutes in (("ordered", ordered), ("config", [e for e in status.mutes if e not in ordered]))
        for each in mutes
    ]
    if orders and (entry := recent_order(gateway, "mutes")) and entry.result == WAITING:
        sent = [Muted(_scope_of(e), e.until.timestamp(), e.reason, "ordered") for e in orders.mutes_in(entry)]
        found += [each._replace(state="waiting") for each in sent if each not in found]
    return [
        each
        for each in found
        if not 0 < each.until < time.time() and (not device or each.scope[0] in (None, device, stem(device)))
    ]


@pages.app_template_global()
def scope_in_words(scope: Scope) -> str:
    source, field, label = scope
    return " of ".join(filter(None, (label, field, source or "every device")))


def _give(order: Callable[[Orders, str, str], None]) -> Response:
    gateway, _ = _gateway()
    orders = console().orders or abort(400, why_no_orders(gateway))
    response = go_back("/orders")
    try:
        order(orders, gateway.name, f"console of {signer()}, for {request.remote_addr}")
    except UserError as error:
        flash(f"The order was not sent: {error}"[:1_000] + ".", "high")
        response.location = response.location.partition("#")[0]  # The message is at the page's top.
    return response


def _gateway() -> tuple[Gateway, State]:
    named = (each for each in console().gateways.listed() if each[0].name == request.values.get("gateway"))
    return next(named, None) or abort(404, "There is no such gateway.")


def _scope() -> Scope:
    source, field, label = (request.form.get(each) or None for each in ("source", "field", "label"))
    return (source, field, label) if source or field or label else abort(400, "Name a device or a field.")


def _scope_of(mute: Mute | messages.Mute) -> Scope:
    return mute.source, mute.field, mute.label


def _offers() -> URLSafeSerializer:
    return URLSafeSerializer(current_app.secret_key or "", salt="install")


@lru_cache(maxsize=256)
def _model_in(path: str, _changed: int) -> str:
    return model_id(Path(path).read_bytes())
