"""Signed orders, from `cps-train deploy` through mosquitto to a gateway's process."""

import hashlib
import json
import os
import random
import signal
import subprocess
import threading
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from cps_edge.detect.mutes import Mute
from cps_edge.errors import BadInput, UserError
from cps_edge.orders.format import (
    Install,
    Order,
    RollBack,
    SetMutes,
    fingerprint,
    order_id,
    part_header,
    read_public_key,
    seal,
    unseal,
)
from cps_export.orders import read_private_key
from cps_train.cli.main import main
from tests.brokers import program
from tests.edge.gateway.rig import ALERTS, STATUS, VERDICTS, alerted, attacks, labels, normal, patched, refs
from tests.models import content_of
from tests.orders import make_key

LATER = datetime(2999, 1, 1, tzinfo=UTC)
MODEL, MUTES = "cps/gw/orders/model", "cps/gw/orders/mutes"


def id_of(content):
    return hashlib.sha256(content).hexdigest()[:8]


class Site:
    """A gateway `gw` that trusts the site's key, and the means to give it orders."""

    def __init__(self, broker, gateway, key, folder, model):
        self.broker, self.key, self.folder, self._gateway = broker, key, folder, gateway
        self.peer = broker.collect(VERDICTS, ALERTS, STATUS)
        self.file = folder / "packaged.onnx"
        self.file.write_bytes(model.read_bytes())
        self.packaged = id_of(model.read_bytes())
        self._number = 0

    def start(self, *flags, **options):
        self.peer.forget()
        flags = "--trust", f"{self.key}.pub", "--model", self.file, *flags
        self.edge = self._gateway(self.broker, *flags, **options).online()
        return self

    def status(self):
        """One that is made after this call."""
        seen = len(self.peer.json(STATUS))
        return self.peer.wait(seen + 2, STATUS)[-1]

    def deploy(self, content=None, *flags, key=None):
        if content:
            (self.folder / "new.onnx").write_bytes(content)
        what = self.folder / "new.onnx" if content else "--roll-back"
        flags = what, "--broker", self.broker.url, "--gateway", "gw", "--key", key or self.key, *flags
        return main(["deploy", *map(str, flags)])

    def order(self, action, **changes):
        self._number = max(self._number + 1, int(time.time() * 1000))
        return replace(Order(gateway="gw", number=self._number, by="test", action=action), **changes)

    def sealed(self, order, key=None):
        return seal(order, read_private_key(key or self.key))

    def install(self, content, sent=None):
        """With no check on this side, and perhaps other parts than the order names."""
        order = self.order(Install(hashlib.sha256(content).hexdigest(), len(content)))
        self.peer.publish("cps/gw/orders/parts/0", [part_header(order) + (sent or content)], retain=True)
        return self.sealed(order)

    def give(self, payload, topic=MODEL):
        self.peer.publish(topic, [payload], retain=True)
        return self.answer(payload)

    def answer(self, payload):
        def answers(status):
            return [e for e in status.get("orders", {}).get("answers", []) if e["order"] == order_id(payload)]

        return answers(self.peer.wait_until(answers, STATUS))[-1]

    def mute(self, *mutes):
        action = SetMutes(tuple(Mute(until=LATER, **each) for each in mutes))
        return self.give(self.sealed(self.order(action)), MUTES)

    @property
    def kept(self):
        return next(self.folder.glob("state/*/*/orders"))


@pytest.fixture
def site(broker, gateway, site_key, tmp_path, model):
    return Site(broker, gateway, site_key, tmp_path, model)


LEVEL, FLOW = content_of("level"), content_of("flow")


def test_a_model_is_swapped_and_rolled_back_with_no_message_lost(site, capsys):
    site.start()
    sender, stop, sent = site.broker.collect(), threading.Event(), []

    def plant():
        while not stop.wait(0.002):
            sent.append(len(sent))
            sender.publish("sensors/tank", normal(1, sent[-1]))

    def judged_by(model):
        seen = len(site.peer.json(VERDICTS))
        return site.peer.wait(seen + 50, VERDICTS)[-1]["model"] == model

    (thread := threading.Thread(target=plant)).start()
    try:
        assert judged_by(site.packaged)
        assert site.deploy(LEVEL) == 0
        assert f"It runs model {id_of(LEVEL)}." in capsys.readouterr().out
        assert judged_by(id_of(LEVEL))
        assert site.deploy() == 0
        assert judged_by(site.packaged)
    finally:
        stop.set()
        thread.join()
    site.peer.wait(len(sent), VERDICTS)
    assert refs(site.peer) == sent
    logged = [json.loads(line) for line in (site.kept / "log.jsonl").read_text().splitlines()]
    assert [(each["what"], each["result"]) for each in logged] == [
        (f"Install model {id_of(LEVEL)}", "done"),
        (f"Roll back to model {site.packaged}", "done"),
    ]


def test_orders_outlast_a_kill_and_the_broker_and_are_not_carried_out_twice(site):
    site.start()
    assert site.deploy(FLOW) == site.deploy(LEVEL) == 0
    assert site.mute({"field": "level"})["result"] == "done"
    site.edge.kill()
    assert len(site.start().status()["orders"]["answers"]) == 3
    assert not labels(site.peer)
    site.edge.kill()
    for topic in (MODEL, MUTES):
        site.peer.publish(topic, [b""], retain=True)
    site.start().edge.process.send_signal(signal.SIGHUP)
    site.edge.wait_log("Reloaded")
    status = site.status()
    assert (status["model"], status["orders"]["previous"]) == (id_of(LEVEL), id_of(FLOW))
    assert [each["field"] for each in status["mutes"]] == ["level"]
    assert {each.stem for each in site.kept.glob("*.onnx")} == {id_of(LEVEL), id_of(FLOW)}

    site.edge.kill()
    (site.kept / f"{id_of(LEVEL)}.onnx").write_bytes(LEVEL[:100])
    assert site.start().status()["model"] == id_of(FLOW)  # It has no `level` for the mute.
    assert "went back to an earlier model" in alerted(site.peer, "state-lost")["detail"]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_gateway_that_was_away_gets_a_model_larger_than_the_brokers_packets(
    start_broker, gateway, site_key, tmp_path, model, protocol, capsys
):
    limit = 5_000 if protocol == "5" else 40_000
    site = Site(start_broker(f"max_packet_size {limit}"), gateway, site_key, tmp_path, model)
    large = content_of("level", parts=json.dumps({"padding": "x" * 200_000}))
    assert site.deploy(large, "--protocol", protocol) == 3
    assert "The order waits for it" in capsys.readouterr().out
    site.start("--protocol", protocol, "--topic", "#")
    status = site.peer.wait_until(lambda each: each["model"] == id_of(large), STATUS)
    assert status["counters"]["messages"] == 0

    assert site.deploy(LEVEL, "--protocol", protocol) == 0
    left = site.broker.collect("cps/gw/orders/parts/#", STATUS)
    left.wait(2, STATUS)
    assert [each.topic for each in left.messages if "parts" in each.topic] == ["cps/gw/orders/parts/0"]
    assert "bad-order" not in labels(site.peer)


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


@pytest.mark.parametrize(
    "step",
    ["orders.download.Download.close", "orders.store.Store.keep", "service.orders.Orders._answer"],
)
def test_a_kill_during_an_install_leaves_the_old_model_and_the_order_is_then_carried_out(site, step):
    site.start().edge.stop()
    module, owner, method = step.rsplit(".", 2)
    code = f"import os, cps_edge.{module} as m; m.{owner}.{method} = lambda *_, **__: os.kill(os.getpid(), 9)"
    site.start(launcher=patched(code))
    site.deploy(LEVEL, "--wait", "0")
    assert site.edge.wait() == -9
    site.start()
    assert f"with model {site.packaged}" in site.edge.stderr
    site.peer.wait_until(lambda each: each.get("model") == id_of(LEVEL), STATUS)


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


def test_a_newer_package_wins_over_an_older_order(site):
    site.start()
    assert site.deploy(LEVEL) == 0
    site.edge.stop()
    assert site.deploy(FLOW) == 3
    os.utime(site.file, (time.time() + 3600,) * 2)  # The same model, built by a clock that is ahead.
    site.start()
    site.edge.wait_log("superseded")
    assert site.status()["model"] == site.packaged
    assert not labels(site.peer)
    assert site.deploy() == 0
    assert site.status()["model"] == id_of(LEVEL)


def test_mutes_by_order_join_the_configs_and_one_that_matches_nothing_is_refused(site):
    site.start(config='[[mute]]\nsource = "sensors/c"\nuntil = 2999-01-01T00:00:00Z')
    status = site.status()
    assert (status["mutes"], "'sensors/c'" in status["notes"][0]) == ([], True)
    for name in "abc":
        site.peer.publish(f"sensors/{name}", normal(1))
    site.peer.wait(3, VERDICTS)
    assert site.mute({"source": "sensors/a", "reason": "Descaling"})["result"] == "done"
    for wrong in ({"source": "sensor/b"}, {"source": "sensors/b", "field": "levle"}, {"label": "tampre"}):
        answer = site.mute(wrong)
        assert answer["result"] == "refused"
        assert repr([*wrong.values()][-1]) in answer["detail"]
    assert [(each["source"], each["reason"]) for each in site.status()["mutes"]] == [
        ("sensors/c", None),
        ("sensors/a", "Descaling"),
    ]
    for name in "abc":
        site.peer.publish(f"sensors/{name}", attacks(1))
    assert [each.get("muted", False) for each in site.peer.wait(6, VERDICTS)[3:]] == [True, False, True]
    assert site.mute()["what"] == f"End the mute of sensors/a until {LATER.isoformat()} (Descaling)"
    site.peer.publish("sensors/a", attacks(1))
    assert site.peer.wait(7, VERDICTS)[-1]["attack"]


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


def test_no_change_to_an_orders_text_passes(site_key):
    key, chance = read_private_key(site_key), random.Random(0)
    order = Order(gateway="gw", number=1, by="a\nb", action=SetMutes((Mute(source="é", until=LATER),)))
    payload = seal(order, key)
    assert unseal(payload, key.public_key(), "gw") == order
    for at in range(len(payload) - 3):  # The last are base64's padding.
        changed = bytearray(payload)
        changed[at] ^= chance.randrange(1, 256)
        for each in (changed, payload[:at]):
            with pytest.raises(BadInput):
                unseal(bytes(each), key.public_key(), "gw")


def test_keys_as_ssh_keygen_and_windows_write_them(site_key, tmp_path):
    public = site_key.with_suffix(".pub")
    listed = subprocess.run([program("ssh-keygen"), "-lf", public], capture_output=True, text=True).stdout
    for each in (site_key, public):
        (tmp_path / each.name).write_text(each.read_text(), "utf-8-sig", newline="\r\n")
    assert fingerprint(read_public_key(tmp_path / public.name)) in listed
    assert fingerprint(read_private_key(tmp_path / site_key.name).public_key()) in listed
    other = make_key(tmp_path / "ecdsa", "-t", "ecdsa")
    for read, path, why in [
        (read_public_key, site_key, "give the .pub file"),
        (read_public_key, other.with_suffix(".pub"), "no public Ed25519 key"),
        (read_public_key, tmp_path / "none", "cannot read"),
        (read_private_key, public, "without .pub"),
        (read_private_key, other, "no Ed25519 key"),
        (read_private_key, make_key(tmp_path / "locked", "-N", "secret"), "set CPS_KEY_PASSPHRASE"),
    ]:
        with pytest.raises(UserError, match=why):
            read(path)
