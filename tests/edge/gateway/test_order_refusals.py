"""Orders that are refused, by the gateway or by the broker, change nothing and name the cause."""

import hashlib

import pytest

from cps_edge.orders.format import (
    Install,
    RollBack,
    SetMutes,
    part_header,
)
from tests.edge.gateway.ordering import FLOW, LEVEL, MODEL, Site
from tests.edge.gateway.rig import ALERTS, alerted, patched
from tests.orders import make_key


def _replayed(site):
    first = site.install(LEVEL)
    assert site.give(first)["result"] == "done"
    assert site.deploy() == 0
    site.edge.kill()
    site.start().peer.publish(MODEL, [first])
    alerted(site.peer, "bad-order")
    site.peer.messages[:] = [each for each in site.peer.messages if each.topic == ALERTS]
    return first


def _of_a_later_format(site):
    return site.sealed(site.order(RollBack(site.packaged), version=2))


def _missing_its_model(site):
    site.install(FLOW)
    return site.sealed(site.order(Install(hashlib.sha256(FLOW).hexdigest(), len(FLOW))))


def _forged(site):
    order = site.order(Install(hashlib.sha256(LEVEL).hexdigest(), len(LEVEL)))
    site.peer.publish("cps/gw/orders/parts/0", [part_header(order) + LEVEL], retain=True)
    return site.sealed(order, make_key(site.folder / "other"))


FAILS_SELF_TEST = LEVEL.replace(b'"deviations": [[0]]', b'"deviations": [[9]]')
BAD = {
    "forged": (_forged, "not signed with the trusted key"),
    "altered": (lambda site: site.install(LEVEL).replace(b'"test"', b'"boss"'), "altered"),
    "altered model": (lambda site: site.install(LEVEL, LEVEL[::-1]), "altered on the way"),
    "replayed": (_replayed, "replay"),
    "oversize": (lambda site: b"x" * 3_000_000, "over the limit of 64,000 bytes"),
    "oversize model": (lambda site: site.sealed(site.order(Install("0" * 64, 10**9))), "limit of 64 MB"),
    "misdirected": (lambda site: site.sealed(site.order(SetMutes(()), gateway="south")), "gateway 'south'"),
    "later format": (_of_a_later_format, "upgrade cps-detect"),
    "incomplete": (_missing_its_model, "does not deliver cps/gw/orders/parts/0"),
    "no model": (lambda site: site.install(b"junk"), "not an ONNX file"),
    "wrong model": (lambda site: site.install(FAILS_SELF_TEST), "fails its self-test"),
    "unknown model": (lambda site: site.sealed(site.order(RollBack("0" * 8))), "no longer has model"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_order_changes_nothing_and_raises_an_alert(site, case):
    site.start(launcher=patched("import cps_edge.orders.download as module; module.PATIENCE_SECONDS = 1"))
    make, why = BAD[case]
    site.peer.publish(MODEL, [make(site)])
    alert = site.peer.wait_until(lambda each: each["label"] in ("bad-order", "order-failed"), ALERTS)
    assert why in alert["detail"]
    status = site.status()
    assert (status["model"], status["mutes"]) == (site.packaged, [])
    assert why in status["orders"]["answers"][-1]["detail"]
    assert why in (site.kept / "log.jsonl").read_text()
    assert site.deploy(FLOW) == 0


def test_an_order_that_keeps_killing_the_gateway_is_refused(site, gateway):
    site.start().edge.stop()
    fatal = patched(
        "import os, cps_edge.orders.store as m; m.Store.keep = lambda *_: os.kill(os.getpid(), 9)"
    )
    assert site.deploy(LEVEL) == 3
    for _ in range(2):
        assert site.start(launcher=fatal).edge.wait() == -9
    site.start(launcher=fatal)
    assert "died 2 times" in alerted(site.peer, "order-failed")["detail"]
    assert site.status()["model"] == site.packaged


def test_an_order_that_cannot_be_kept_is_refused(site, capsys):
    site.start(config=f'state_dir = "{site.file}/state"')
    assert site.deploy(LEVEL) == 1
    assert "cannot write to its state folder" in capsys.readouterr().err
    assert site.status()["model"] == site.packaged


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_an_order_that_the_brokers_acl_forbids_is_not_said_to_wait(
    start_broker, gateway, site_key, tmp_path, model, protocol, capsys, monkeypatch
):
    monkeypatch.setattr("cps_export.orders._RETAINED_SECONDS", 0.05)
    (tmp_path / "acl").write_text("topic read cps/#\n")
    site = Site(start_broker(f"acl_file {tmp_path / 'acl'}"), gateway, site_key, tmp_path, model)
    assert site.deploy(LEVEL, "--protocol", protocol) == 1
    assert "ACL" in capsys.readouterr().err


def test_what_a_withdrawn_key_ordered_is_void(site, capsys):
    site.start()
    assert site.deploy(LEVEL) == 0
    site.edge.stop()
    old, site.key = site.key, make_key(site.folder / "new")
    assert site.start().status()["model"] == site.packaged
    assert site.deploy(FLOW, key=old) == 1
    assert "trusts the key SHA256:" in capsys.readouterr().err


def test_without_trust_the_gateway_needs_no_cryptography_and_hears_no_orders(
    start_broker, gateway, site_key, tmp_path, model, capsys
):
    site = Site(start_broker("log_type all"), gateway, site_key, tmp_path, model)
    without = patched("import sys; sys.modules['cryptography'] = None")
    gateway(site.broker, launcher=without).online()
    assert "orders" not in site.status()
    assert "cps/gw/incidents" in site.broker.log.read_text()
    assert "orders/" not in site.broker.log.read_text()
    assert site.deploy(LEVEL) == 1
    assert "takes no orders" in capsys.readouterr().err
    trusting = gateway(site.broker, "--trust", f"{site_key}.pub", launcher=without)
    assert (trusting.wait(), "built with --trust" in trusting.stderr) == (1, True)
