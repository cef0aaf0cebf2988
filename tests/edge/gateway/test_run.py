"""`cps-edge run` on a good day."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing

import pytest

from tests.brokers import Peer, free_port, wait_for
from tests.edge.gateway.rig import (
    ALERTS,
    ERRORS,
    STATUS,
    VERDICTS,
    alerted,
    attacks,
    counted,
    hastened,
    normal,
    refs,
)
from tests.edge.input.sparkplug_node import EdgeNode
from tests.models import content_of, planned
from tests.plant import NORMAL_RECORD


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@pytest.mark.parametrize("qos", [0, 1])
def test_each_record_gets_the_verdict_that_predict_gives_at_its_own_qos(
    broker, gateway, model, protocol, qos
):
    records = normal(150) + attacks(50, first_id=150)
    peer = broker.collect(VERDICTS)
    gateway(broker, "--protocol", protocol).online()
    peer.publish("sensors/tank", records, qos=qos)
    lines = "".join(json.dumps(record) + "\n" for record in records)
    command = [sys.executable, "-m", "cps_edge", "predict", "--model", model]
    predicted = subprocess.run(command, input=lines, capture_output=True, text=True, check=True).stdout

    def essence(verdicts):
        return [(each["ref"], each["label"], each["confidence"]) for each in verdicts]

    assert essence(peer.wait(200)) == essence(map(json.loads, predicted.splitlines()))
    assert {each["attack"] for each in peer.json()} == {True, False}
    assert {(each.topic, each.qos) for each in peer.messages} == {("cps/gw/verdicts/sensors/tank", qos)}


def test_a_clean_stop_hands_on_incidents_and_leaves_a_retained_status_with_every_count(broker, gateway):
    peer = broker.collect(ALERTS, VERDICTS)
    edge = gateway(broker).online()
    peer.publish("sensors/tank", [b"junk", *attacks(20)])
    opened = peer.wait(1, ALERTS)[0]
    peer.wait(20, VERDICTS)
    assert edge.stop() == 0
    (status,) = broker.collect(STATUS).wait()
    assert (status["state"], status["after_crash"]) == ("offline", False)
    assert (
        status["counters"].items() >= {"messages": 21, "verdicts": 20, "attacks": 20, "rejected": 1}.items()
    )
    assert "close" not in [each["state"] for each in peer.json(ALERTS)]
    gateway(broker).online()
    peer.publish("sensors/tank", normal(100, first_id=20))
    peer.wait_until(lambda each: (each["state"], each["incident"]) == ("close", opened["incident"]), ALERTS)


def test_only_attack_verdicts_on_request(broker, gateway):
    peer = broker.collect(VERDICTS, STATUS)
    gateway(broker, "--verdicts", "attacks").online()
    peer.publish("sensors/tank", normal(30) + attacks(5, first_id=30))
    counted(peer, verdicts=35)
    assert refs(peer) == list(range(30, 35))


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_overlapping_filters_and_its_own_output_add_no_verdict(broker, gateway, protocol):
    peer = broker.collect(VERDICTS, STATUS)
    gateway(broker, "--protocol", protocol, "--topic", "#", "--topic", "sensors/#").online()
    peer.publish("sensors/tank", normal(10))
    peer.wait(10, VERDICTS)
    peer.publish("sensors/tank", normal(1, first_id=10))
    counters = counted(peer, verdicts=11)
    assert (counters["messages"], counters["dropped_by_broker"], refs(peer)) == (11, 0, list(range(11)))


@pytest.mark.parametrize("disk", ["", 'state_dir = "elsewhere"'], ids=["same disk", "fresh disk"])
def test_the_filters_of_an_earlier_run_do_not_linger_in_the_session(broker, gateway, disk):
    gateway(broker, "--topic", "sensors/#").online().stop()
    peer = broker.collect(VERDICTS, STATUS)
    gateway(broker, "--topic", "sensors/tank", config=disk)
    peer.wait(4, STATUS)
    peer.publish("sensors/other", normal(1, first_id=9))
    peer.publish("sensors/tank", normal(3))
    peer.wait(3, VERDICTS)
    assert refs(peer) == [0, 1, 2]


def test_a_retained_message_is_no_event(broker, gateway):
    broker.publish("sensors/tank", attacks(1, first_id=9), retain=True)
    peer = broker.collect(VERDICTS, STATUS)
    gateway(broker).online()
    peer.publish("sensors/tank", normal(1))
    assert (counted(peer, verdicts=1)["messages_retained"], refs(peer)) == (1, [0])


def test_tags_are_acknowledged_before_their_row_is_complete_and_the_row_falls_due_unprompted(broker, gateway):
    peer = broker.collect(VERDICTS)
    gateway(broker, "--format", "tags", "--protocol", "3.1.1").online()
    # More tags than the 20 that mosquitto sends unacknowledged.
    for field, value in ({f"spare{number}": 0 for number in range(40)} | NORMAL_RECORD).items():
        peer.publish(f"sensors/tank/{field}", [str(value)])
    assert peer.wait(1)[0]["source"] == "sensors/tank"


def test_sparkplug_births_outlive_a_crash_and_a_lost_disk(broker, gateway):
    node = EdgeNode(dict.fromkeys(NORMAL_RECORD, "DOUBLE") | {"mode": "STRING"})
    peer = broker.collect("cps/#")
    edge = gateway(broker, "--format", "sparkplug").online()
    for topic, payload in (node.birth(), node.device_birth(NORMAL_RECORD)):
        peer.publish(topic, [payload], qos=0)
    wait_for(lambda: "setpoint" in repr(peer.json("cps/gw/births/#")))
    edge.kill()
    gateway(broker, "--format", "sparkplug", config='state_dir = "elsewhere"').online()
    topic, payload = node.data({"setpoint": 80})
    peer.publish(topic, [payload], qos=0)
    assert peer.wait_until(lambda each: each["attack"], VERDICTS)["label"] == "tamper"


def test_a_source_named_by_the_payload_cannot_leave_the_prefix(broker, gateway):
    peer = broker.collect("#")
    gateway(broker, config='[[input.mapping]]\nsource = "{device}"').online()
    names = ["a/#", "+", "../status", "nul\0", "/" * 400]
    peer.publish("sensors/tank", [record | {"device": n} for record, n in zip(normal(5), names, strict=True)])
    assert [each["source"] for each in peer.wait(5, VERDICTS)] == names
    assert counted(peer, verdicts=5)["connections"] == 1


def test_errors_are_rationed_and_their_counts_add_up(broker, gateway):
    peer = broker.collect(ERRORS)
    edge = gateway(broker).online()
    peer.publish("sensors/tank", [b"junk"] * 900)
    wait_for(lambda: sum(each["count"] for each in peer.json()) == 900)
    assert len(peer.messages) < 450
    assert "not JSON" in peer.json()[0]["error"]
    assert edge.stderr.count("Rejected") < 10


def test_two_gateways_split_the_topics(broker, gateway):
    peer = broker.collect("cps/+/verdicts/#")
    for edge in [gateway(broker, "--id", side, "--topic", f"sensors/{side}/#") for side in ("east", "west")]:
        edge.online()
    peer.publish("sensors/east/tank", normal(20))
    peer.publish("sensors/west/tank", normal(20, first_id=20))
    peer.wait(40)
    assert (refs(peer, "cps/east/#"), refs(peer, "cps/west/#")) == (list(range(20)), list(range(20, 40)))


def test_sighup_swaps_the_model_in_a_stream_and_keeps_it_if_the_next_is_bad(
    broker, gateway, model, context_model, tmp_path
):
    path = tmp_path / "model.onnx"
    path.write_bytes(model.read_bytes())
    peer = broker.collect(VERDICTS, ALERTS)
    edge = gateway(broker, "--model", path).online()
    records = normal(600)
    peer.publish("sensors/tank", records[:200])
    peer.wait(1, VERDICTS)
    path.write_bytes(context_model.read_bytes())
    edge.process.send_signal(signal.SIGHUP)
    peer.publish("sensors/tank", records[200:400])
    edge.wait_log("Reloaded")
    path.write_bytes(model.read_bytes()[:500])
    edge.process.send_signal(signal.SIGHUP)
    assert "cut short" in peer.wait_until(lambda each: each["label"] == "reload-failed", ALERTS)["detail"]
    peer.publish("sensors/tank", records[400:])
    models = [each["model"] for each in peer.wait(600, VERDICTS)]
    assert refs(peer) == list(range(600))
    assert (len(set(models)), len(set(models[400:]))) == (2, 1)
    assert models[0] != models[-1]


def test_sighup_reloads_mutes_and_an_expired_one_covers_nothing(broker, gateway):
    peer = broker.collect(VERDICTS, ALERTS, STATUS)
    edge = gateway(broker).online()
    with edge.config.open("a") as config:
        config.write('[[mute]]\nsource = "sensors/a"\nuntil = 2999-01-01T00:00:00Z\n')
        config.write('[[mute]]\nsource = "sensors/b"\nuntil = 2000-01-01T00:00:00Z\n')
    edge.process.send_signal(signal.SIGHUP)
    edge.wait_log("Reloaded")
    for source in ("sensors/a", "sensors/b"):
        peer.publish(source, attacks(10))
    assert counted(peer, verdicts=20)["muted"] == 10
    assert {each["source"] for each in peer.json(VERDICTS) if each.get("muted")} == {"sensors/a"}
    assert {each["source"] for each in peer.json(ALERTS)} == {"sensors/b"}


def test_systemd_hears_ready_and_the_watchdog_while_the_broker_is_away(start_broker, gateway):
    name = f"cps-test-{os.urandom(8).hex()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(60)
        edge = gateway(start_broker(running=False), env={"NOTIFY_SOCKET": f"@{name}"})
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        edge.process.terminate()
        wait_for(lambda: systemd.recv(99) == b"STOPPING=1")
    assert edge.wait() == 0


def test_a_broker_without_mqtt_5_is_spoken_to_in_3_1_1(start_edge, model):
    pytest.importorskip("amqtt")
    port = free_port()
    script = f"""
import asyncio, sys
from amqtt.broker import Broker
async def serve():
    listeners = {{"default": {{"type": "tcp", "bind": "127.0.0.1:{port}"}}}}
    plugins = {{"amqtt.plugins.authentication.AnonymousAuthPlugin": {{"allow_anonymous": True}}}}
    await Broker({{"listeners": listeners, "plugins": plugins}}).start()
    print("listening", file=sys.stderr)
    await asyncio.Event().wait()
asyncio.run(serve())
"""
    start_edge(launcher=[sys.executable, "-c", script]).wait_log("listening")
    flags = ["--broker", f"127.0.0.1:{port}", "--model", model, "--id", "gw"]
    edge = start_edge("run", *flags, launcher=hastened(10)).online()
    with closing(Peer(port, [VERDICTS])) as peer:
        peer.publish("sensors/tank", normal(50))
        peer.wait(50, VERDICTS)
    assert edge.stderr.count("Trying MQTT 3.1.1") == edge.stderr.count("(MQTT 3.1.1)") == 1
    assert refs(peer) == list(range(50))


def test_a_reload_follows_the_new_plans_filters_and_waits_for_no_source_of_the_old(broker, gateway, tmp_path):
    def install(source):
        route = {"fields": ["level"], "topics": [[source, source]]}
        plan = {"input": {}, "filters": [source.replace("tank", "#")], "routes": [route]}
        (tmp_path / "model.onnx").write_bytes(planned(content_of("level"), plan))

    install("east/tank")
    peer = broker.collect(VERDICTS, ALERTS, STATUS)
    edge = gateway(broker, "--model", tmp_path / "model.onnx", config="[alerts]\nsilent_after = 0.5").online()
    peer.publish("east/tank", [{"level": 5, "id": 0}] * 3)
    silent = alerted(peer, "source-silent")
    install("west/tank")
    edge.process.send_signal(signal.SIGHUP)
    peer.wait_until(lambda each: (each["state"], each["incident"]) == ("close", silent["incident"]), ALERTS)
    peer.wait_until(lambda each: each["topics"] == ["west/#"], STATUS)
    peer.publish("east/tank", [{"level": 5, "id": 1}])
    peer.publish("west/tank", [{"level": 5, "id": 2}] * 3)
    peer.wait_until(lambda each: (each["source"], each["label"]) == ("west/tank", "source-silent"), ALERTS)
    assert refs(peer) == [0, 0, 0, 2, 2, 2]
    assert [each["state"] for each in peer.json(ALERTS) if each["source"] == "east/tank"] == ["open", "close"]
    assert (counted(peer, verdicts=6)["ignored"], counted(peer, verdicts=6)["connections"]) == (0, 1)
