"""The console's orders, to a real gateway."""

import time

import pytest

from cps_edge.model.session import model_id
from cps_train.cli.main import main
from cps_train.console.web.orders import offer
from tests.brokers import wait_for
from tests.console.rig import STATUS, status
from tests.models import content_of
from tests.orders import make_key
from tests.plant import NORMAL_RECORD


@pytest.fixture
def gateway(broker, start_edge, model, site_key, tmp_path):
    """`gateway(rig)` starts one, and returns once the console sees that it has heard two devices."""
    config = tmp_path / "gateway.toml"
    config.write_text('status_seconds = 0.1\n[[mute]]\nfield = "mode"\nuntil = 2999-01-01T00:00:00Z')

    def start(rig):
        flags = "--broker", broker.url, "--model", model, "--config", config, "--trust", f"{site_key}.pub"
        edge = start_edge("run", "--id", "gw", *flags).online()
        for name in "ab":
            broker.publish(f"sensors/{name}", [NORMAL_RECORD] * 3)
        shows(rig, "/", "sensors/b")
        return edge

    return start


def shows(rig, path, text, part="main"):
    wait_for(lambda: text in rig.text(path, part), lambda: f"{text!r} in {rig.text(path, part)!r}")


def logged(rig):
    return [" ".join(each.get_text(" ").split()) for each in rig.page("/orders").select("#orders li")]


def muted(rig, *expected):
    def now():
        return [(each.source, each.field) for each in rig.console.gateways.listed()[0][0].status.orders.mutes]

    wait_for(lambda: now() == list(expected) and "Waiting" not in rig.text("/orders"), now)


def mute(rig, source, **changes):
    form = {"gateway": "gw", "source": source, "length": "2", "unit": "hours", "reason": "Service"}
    return rig.post("/orders/mute", **form | changes).status_code


def test_mutes_add_up_across_consoles_and_an_absence_and_a_refused_one_leaves_no_trace(
    start_rig, gateway, site_key, tmp_path
):
    rig = start_rig(key=str(site_key))
    edge = gateway(rig)
    assert [each.text for each in rig.page("/mute?gateway=gw&device=sensors/a").select("[name=field] *")] == [
        "The whole device",
        *sorted(NORMAL_RECORD),
    ]
    assert mute(rig, "sensors/a", reason="<b>Service</b>") == 303
    muted(rig, ("sensors/a", None))
    assert "<b>Service</b>" in rig.text("/gateways")
    assert "In the gateway's config" in rig.text("/gateways")
    until = rig.console.gateways.listed()[0][0].status.orders.mutes[0].until
    assert until[:13] in {time.strftime("%Y-%m-%dT%H", time.gmtime(time.time() + s)) for s in (7200, 6600)}

    other = start_rig(key=str(site_key), database=str(tmp_path / "other.db"))
    shows(other, "/orders", "Mute sensors/a")
    mute(other, "sensors/b", field="level")
    muted(rig, ("sensors/a", None), ("sensors/b", "level"))
    mute(other, "sensors/bb")
    shows(other, "/gateways", "Refused: Mute sensors/bb")
    assert "has not heard of" in logged(other)[0]

    edge.stop()
    shows(other, "/gateways", "It was stopped")
    other.post("/orders/unmute", gateway="gw", source="sensors/a")
    mute(other, "sensors/a", field="flow")
    assert "The broker keeps the order until the gateway is back" in other.text("/gateways")
    assert "flow of sensors/a" in other.text("/gateways", ".orders")
    gateway(rig)
    muted(other, ("sensors/b", "level"), ("sensors/a", "flow"))
    assert [each.split()[0] for each in logged(other)] == ["Done", "Superseded", "Refused", "Done", "Done"]


def test_a_forged_status_cannot_get_a_mute_signed(start_rig, broker, site_key):
    rig, orders = start_rig(key=str(site_key)), broker.collect("cps/gw/orders/mutes")
    forged = [{"source": "sensors/victim", "until": "2999-01-01T00:00:00Z"}]
    report = {"key": rig.console.orders.fingerprint, "number": 0, "mutes": forged}
    rig.send(status(mutes=forged, orders=report), topic=STATUS, retain=True)
    mute(rig, "sensors/tank")
    wait_for(lambda: orders.messages)
    assert b"sensors/tank" in orders.messages[0].payload
    assert b"victim" not in orders.messages[0].payload
    rig.send(status(orders=report | {"number": 2**52}), topic=STATUS, retain=True)
    mute(rig, "sensors/tank")
    assert "The order was not sent" in rig.text("/orders")


def test_every_earlier_model_can_come_back_and_every_order_is_logged(
    start_rig, gateway, broker, site_key, model, tmp_path
):
    rig, packaged = start_rig(key=str(site_key)), model_id(model.read_bytes())
    gateway(rig)

    def runs(name):
        shows(rig, "/gateways", name, "dd")
        wait_for(lambda: logged(rig)[0].startswith("Done"))

    def press(name):
        form = rig.page("/gateways").select_one(f"button[id$='{name}']").parent
        rig.post(form["action"], **{each["name"]: each["value"] for each in form.select("input")[1:]})
        runs(name)

    offers = []
    for name in ("level", "flow", "pump"):
        (tmp_path / f"{name}.onnx").write_bytes(content_of(name, "mode"))
        with rig.app.app_context():
            offers.append(offer(tmp_path / f"{name}.onnx"))
        rig.post("/orders/install", gateway="gw", offer=offers[-1].token)
        runs(offers[-1].model)
    for name in (offers[1].model, offers[0].model, packaged):
        press(name)

    (tmp_path / "pump.onnx").write_bytes(content_of("other"))
    assert "Its file is gone or has changed" in rig.text("/gateways")
    rig.post("/orders/install", gateway="gw", offer=offers[2].token)
    assert "is no longer model" in rig.text("/orders")
    assert rig.post("/orders/install", gateway="gw", offer=str(model)).status_code == 400

    flags = "--broker", broker.url, "--gateway", "gw", "--key", str(site_key)
    assert main(["deploy", "--roll-back", *flags]) == 0
    broker.publish("cps/gw/orders/model", ["junk"])
    shows(rig, "/orders", "A false order")
    assert [each.split()[:2] for each in logged(rig)[::-1]] == [
        *(["Done", each] for each in ("Install", "Install", "Install", "Roll", "Install", "Roll", "Roll")),
        ["Refused", "A"],
    ]


def test_what_cannot_be_ordered_is_explained(start_rig, broker, site_key, tmp_path):
    rig = start_rig()
    rig.send(status(), topic=STATUS, retain=True)
    assert "--key" in rig.text("/gateways")
    assert (mute(rig, "sensors/tank"), rig.page().select("a.mute")) == (400, [])
    rig.close()

    rig = start_rig(key=str(make_key(tmp_path / "other")))
    assert "takes no orders" in rig.text("/mute?gateway=gw&device=sensors/tank")
    rig.send(status(orders={"key": "SHA256:x", "number": 0}), topic=STATUS, retain=True)
    assert "trusts another key" in rig.text("/gateways")
    wrong = [{"reason": " "}, {"reason": "x" * 201}, *({"length": e} for e in ("", "nan", "-1", "1e99"))]
    assert {mute(rig, "sensors/tank", **each) for each in wrong} == {mute(rig, "")} == {400}
    assert mute(rig, "sensors/tank", gateway="nobody") == 404
    broker.stop()
    mute(rig, "sensors/tank")
    assert "The order was not sent" in rig.text("/orders")
    assert not logged(rig)
