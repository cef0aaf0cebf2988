"""Signed orders, from `cps-train deploy` through mosquitto to a gateway's process."""

import json
import os
import signal
import threading
import time

import pytest

from tests.edge.gateway.ordering import FLOW, LATER, LEVEL, MODEL, MUTES, Site, id_of
from tests.edge.gateway.rig import STATUS, VERDICTS, alerted, attacks, labels, normal, patched, refs
from tests.models import content_of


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
