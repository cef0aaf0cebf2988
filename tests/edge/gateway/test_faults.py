"""`cps-edge run` on a bad day: nothing is lost, or the loss is told."""

import json
import signal

import paho.mqtt.publish
import pytest
from paho.mqtt.client import MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from cps_edge.tools.bench.machine import memory_mb
from tests.brokers import wait_for
from tests.edge.gateway.proxy import Proxy, cut_after
from tests.edge.gateway.rig import (
    ALERTS,
    ERRORS,
    STATUS,
    VERDICTS,
    alerted,
    attacks,
    counted,
    normal,
    on_record_5,
    patched,
    refs,
)

ROOMY = "max_queued_messages 100000"
SLOW = """
import time
from cps_edge.detect.detector import Detector
judge = Detector.judge
Detector.judge = lambda self, rows: time.sleep(len(rows) / 2000) or judge(self, rows)
"""


def test_a_clean_stop_in_a_backlog_neither_loses_nor_repeats_a_verdict(start_broker, gateway):
    broker = start_broker(ROOMY)
    peer = broker.collect(VERDICTS)
    edge = gateway(broker, launcher=patched(SLOW)).online()
    peer.publish("sensors/tank", normal(1000))
    assert edge.stop() == 0
    peer.publish("sensors/tank", normal(1, first_id=1000))
    gateway(broker)
    wait_for(lambda: 1000 in refs(peer))
    assert refs(peer) == list(range(1001))


@pytest.mark.parametrize(
    ("config", "backlog"),
    [('state_dir = "elsewhere"', 0), ('protocol = "5"', 1500), ('protocol = "3.1.1"', 1500)],
    ids=["fresh disk", "full queue", "full queue, 3.1.1"],
)
def test_after_a_crash_status_says_so_and_the_open_incident_is_closed(broker, gateway, config, backlog):
    peer = broker.collect(ALERTS, STATUS)
    edge = gateway(broker).online()
    peer.publish("sensors/tank", attacks(20))
    counted(peer, verdicts=20)
    opened = peer.wait(1, ALERTS)[0]
    edge.kill()
    peer.wait_until(lambda each: each["state"] == "offline", STATUS)
    peer.publish("sensors/tank", normal(backlog))
    gateway(broker, config=config)
    assert "context are lost" in peer.wait_until(lambda each: each.get("after_crash"), STATUS)["notes"][0]
    peer.wait_until(lambda each: (each["state"], each["incident"]) == ("close", opened["incident"]), ALERTS)


def test_a_broker_absent_at_start_is_named_once_and_waited_for(start_broker, gateway):
    broker = start_broker(running=False)
    edge = gateway(broker).wait_log("cannot reach the broker")
    broker.start()
    first, second = edge.online().stderr.splitlines()
    assert f"{broker.url}: connection refused" in first
    assert second.startswith("Online")


def test_a_broker_that_restarts_with_its_sessions_loses_nothing(start_broker, gateway):
    broker = start_broker("persistence true")
    edge = gateway(broker).online()
    edge.process.send_signal(signal.SIGSTOP)
    broker.publish("sensors/tank", normal(300))
    broker.restart()
    peer = broker.collect(VERDICTS, STATUS)
    edge.process.send_signal(signal.SIGCONT)
    counters = counted(peer, connections=2, verdicts=300)
    assert set(refs(peer)) == set(range(300))
    assert counters["sessions_lost"] == counters["dropped_by_broker"] == 0


def test_a_queue_that_overflowed_while_the_gateway_was_away_is_told(broker, gateway):
    gateway(broker).online().stop()
    peer = broker.collect(ALERTS, STATUS)
    peer.publish("sensors/tank", normal(1500))
    gateway(broker)
    assert "max_queued_messages" in alerted(peer, "messages-dropped")["detail"]
    counted(peer, dropped_by_broker=1)


def test_a_frozen_broker_is_noticed_and_outlived(broker, gateway):
    peer = broker.collect(VERDICTS)
    edge = gateway(broker, config="keepalive = 1").online()
    broker.process.send_signal(signal.SIGSTOP)
    edge.wait_log("stopped answering")
    broker.process.send_signal(signal.SIGCONT)
    peer.publish("sensors/tank", normal(5))
    wait_for(lambda: set(refs(peer)) == set(range(5)))


@pytest.mark.parametrize("direction", ["to gateway", "to broker"])
def test_a_cut_in_mid_packet_loses_nothing_and_scores_nothing_twice(
    broker, gateway, context_model, direction
):
    peer = broker.collect(VERDICTS, STATUS)
    with Proxy(broker.port) as proxy:
        gateway(proxy, "--model", context_model).online()
        proxy.fault = cut_after(direction, 10_001)
        peer.publish("sensors/tank", normal(400))
        wait_for(lambda: set(refs(peer)) == set(range(400)))
        peer.publish("sensors/tank", normal(1, first_id=399))
        wait_for(lambda: refs(peer).count(399) > 1)
        counters = counted(peer, verdicts=401, connections=2)
    assert counters["dropped_by_broker"] == 0
    assert counters["redelivered"] > 0 or direction == "to gateway"


def test_a_backlog_larger_than_the_inbox_is_fetched_in_parts(start_broker, gateway):
    broker = start_broker(ROOMY)
    peer = broker.collect(VERDICTS, STATUS)
    gateway(broker).online().stop()
    peer.publish("sensors/tank", [record | {"padding": "x" * 10_000} for record in normal(4000)])
    edge = gateway(broker)
    counters = counted(peer, verdicts=4000)
    assert (refs(peer), counters["dropped_by_broker"]) == (list(range(4000)), 0)
    assert counters["connections"] > 1
    assert memory_mb(edge.process.pid) < 110


def test_ten_thousand_bad_messages_are_counted_and_the_good_ones_answered(start_broker, gateway):
    broker = start_broker(ROOMY)
    peer = broker.collect(VERDICTS, STATUS)
    # The kernel refuses the process more than this much private memory.
    cap = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (200_000_000,) * 2)"
    edge = gateway(broker, launcher=patched(cap)).online()
    bad = [b"{", b"\xff\xfe", b'{"level":', b"[" * 2000, b'{"a":' * 200, b"null", b'{"x":1e999}', b'"text"']
    payloads = []
    for record in normal(250):
        payloads += [*(bad * 5)[1:], bytes(1_200_000) if record["id"] % 5 == 0 else b"}", record]
    peer.publish("sensors/tank", [bytes(120_000_000), *payloads[1:]])
    counters = counted(peer, messages=10_250)
    assert (counters["rejected"], refs(peer)) == (10_000, list(range(250)))
    assert memory_mb(edge.process.pid) < 110


def test_properties_that_paho_cannot_parse_do_no_harm(broker, gateway):
    peer = broker.collect(VERDICTS, STATUS)
    gateway(broker).online()
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("note", "\ufeff")
    message = {
        "topic": "sensors/tank",
        "payload": json.dumps(normal(1)[0]),
        "qos": 1,
        "properties": properties,
    }
    paho.mqtt.publish.multiple([message], "127.0.0.1", broker.port, protocol=MQTTv5)
    assert counted(peer, verdicts=1)["connections"] == 1


def test_a_bug_costs_only_the_record_that_shows_it(broker, gateway):
    peer = broker.collect(VERDICTS, ERRORS)
    gateway(broker, launcher=on_record_5("1 / 0")).online()
    peer.publish("sensors/tank", normal(10))
    peer.wait(9, VERDICTS)
    assert refs(peer) == [0, 1, 2, 3, 4, 6, 7, 8, 9]
    assert peer.wait(1, ERRORS)[0]["ref"] == 5


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_an_output_over_the_brokers_packet_limit_does_not_block_the_rest(start_broker, gateway, protocol):
    # The topic comes back twice in the verdict, which is then larger than its input.
    topic, payload = "sensors/" + "€" * 500, json.dumps(normal(1)[0] | {"id": "y" * 500})
    broker = start_broker(f"max_packet_size {len((topic + payload).encode()) + 20}")
    peer = broker.collect(VERDICTS, ALERTS)
    gateway(broker, "--protocol", protocol, config="status_seconds = 600").online()
    peer.publish(topic, [payload])
    peer.publish("sensors/tank", normal(3))
    alerted(peer, "publish-refused")
    wait_for(lambda: set(refs(peer)) == {0, 1, 2})


@pytest.mark.parametrize("jump", [-(10**9), 10**9])
def test_a_clock_that_jumps_stops_neither_verdicts_nor_status(broker, gateway, jump):
    jumping = f"""
import signal, time
clock = time.time
signal.signal(signal.SIGUSR1, lambda *_: setattr(time, "time", lambda: clock() + {jump}))
"""
    peer = broker.collect("cps/#")
    edge = gateway(broker, launcher=patched(jumping)).online()
    peer.publish("sensors/tank", normal(5))
    year = peer.wait(1, STATUS)[0]["time"][:4]
    edge.process.send_signal(signal.SIGUSR1)
    peer.wait_until(lambda each: each["time"][:4] != year, STATUS)
    peer.publish("sensors/tank", normal(5, first_id=5))
    assert counted(peer, verdicts=10)["connections"] == 1
    assert peer.json(ALERTS) == []


def test_a_disk_that_takes_no_writes_is_told_and_changes_no_verdict(broker, gateway):
    full = """
import os, resource, sys
sys.stderr = open(os.devnull, "w")
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
"""
    peer = broker.collect("cps/#")
    edge = gateway(broker, launcher=patched(full), config='[alerts]\nevidence = "evidence"')
    assert "cannot write" in peer.wait_until(lambda each: each["notes"], STATUS)["notes"][0]
    peer.publish("sensors/tank", attacks(20))
    counted(peer, verdicts=20)
    peer.wait_until(lambda each: each["attack"], ALERTS)
    assert edge.stop() == 0


def test_a_megabyte_of_long_names_fits_the_services_memory_and_hides_no_attack(broker, gateway):
    gateway(broker).online().stop()
    peer = broker.collect(ALERTS, STATUS)
    for number in range(100):
        peer.publish(f"sensors/new{number}", [b'{"%s":[%s0]}' % (b"%491d" % number, b"0," * 5999)])
    peer.publish("sensors/tank", attacks(5))
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_DATA, ({600 * 2**20},) * 2)"
    edge = gateway(broker, launcher=patched(limit)).wait_log("tamper at sensors/tank")
    assert alerted(peer, "tamper")["source"] == "sensors/tank"
    assert memory_mb(edge.process.pid) < 150
