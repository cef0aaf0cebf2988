"""Brokers that are slow to answer, throttle, set limits or talk nonsense. A proxy makes mosquitto so."""

import itertools
import signal
import time

import pytest

from cps_edge.mqtt.client import listen
from cps_edge.mqtt.settings import BrokerSettings
from tests.brokers import wait_for
from tests.edge.gateway.proxy import CONNACK, PUBACK, PUBLISH, SUBSCRIBE, TO_BROKER, TO_GATEWAY, Proxy
from tests.edge.gateway.rig import (
    ALERTS,
    STATUS,
    VERDICTS,
    attacks,
    counted,
    hastened,
    labels,
    normal,
)
from tests.edge.input.sparkplug_node import EdgeNode
from tests.plant import NORMAL_RECORD


def test_a_login_that_takes_six_seconds_stays_in_mqtt_5(broker, gateway):
    with Proxy(broker.port) as proxy:
        proxy.fault = lambda _, packet: time.sleep(6 / 4 * (packet[0] >> 4 == CONNACK)) or packet
        (line,) = gateway(proxy, launcher=hastened(4)).online().stderr.splitlines()
    assert "(MQTT 5)" in line


@pytest.mark.parametrize(
    "answer", [b"\x20\x01\x00", b"\x20\x04\x00\x00\x01\x7f", b"\x20\x03\x00\x55\x00", b"\x20\x03\x00\x00\x09"]
)
def test_a_malformed_answer_to_the_login_is_outlived(broker, gateway, answer):
    logins = itertools.count()
    with Proxy(broker.port) as proxy:
        proxy.fault = lambda _, packet: answer if packet[0] >> 4 == CONNACK and not next(logins) else packet
        assert "Traceback" not in gateway(proxy).online().stderr


def test_the_brokers_reason_for_hanging_up_is_told(broker, gateway):
    taken_over = b"\xe0\x01\x8e"
    with Proxy(broker.port) as proxy:
        edge = gateway(proxy).online()
        proxy.fault = lambda way, packet: taken_over if way == TO_GATEWAY else packet
        broker.publish("sensors/tank", normal(1))
        edge.wait_log("each gateway needs its own --id")


def test_a_shorter_keepalive_that_the_broker_sets_is_obeyed(broker):
    one_second, ping, seen = b"\x20\x06\x00\x00\x03\x13\x00\x01", b"\xc0\x00", []
    with Proxy(broker.port) as proxy:
        proxy.fault = lambda _, packet: (
            one_second if packet[0] >> 4 == CONNACK else seen.append(packet) or packet
        )
        batches = listen(BrokerSettings(broker=proxy.url, keepalive=600), ["sensors/#"])
        wait_for(lambda: next(batches) or ping in seen)


def test_an_alert_that_the_broker_throttles_is_sent_again(broker, gateway):
    peer, throttled = broker.collect(ALERTS, STATUS), []

    def fault(direction, packet):
        """The first alert goes to a topic that nobody hears, so that the answer to it comes in turn."""
        if (
            (direction, packet[0] >> 4) == (TO_BROKER, PUBLISH)
            and ALERTS.encode() in packet
            and not throttled
        ):
            throttled.append(packet.partition(ALERTS.encode())[2][:2])
            return packet.replace(ALERTS.encode(), b"cps/gw/unseen")
        if (direction, packet[0] >> 4) == (TO_GATEWAY, PUBACK) and throttled == [packet[2:4]]:
            throttled.append("answered")
            return b"\x40\x03" + packet[2:4] + b"\x97"
        return packet

    with Proxy(broker.port) as proxy:
        proxy.fault = fault
        gateway(proxy).online()
        peer.publish("sensors/tank", attacks(5))
        assert peer.wait(1, ALERTS)[0]["label"] == "tamper"
        assert (counted(peer, verdicts=5)["outputs_refused"], labels(peer), len(throttled)) == (0, set(), 2)


def test_the_limits_of_aws_iot_are_kept_and_its_short_session_is_told(broker, gateway):
    peer, filters = broker.collect(STATUS), []

    def fault(_, packet):
        if packet[0] >> 4 == SUBSCRIBE:
            filters.append(packet.count(b"line/") + packet.count(b"cps/"))
        return b"\x20\x08\x00\x00\x05\x11" + (3600).to_bytes(4) if packet[0] >> 4 == CONNACK else packet

    with Proxy(broker.port) as proxy:
        proxy.fault = fault
        gateway(proxy, *(f"--topic=line/{n}" for n in range(20))).online()
        assert "for only 3,600 s" in peer.wait(1)[0]["notes"][0]
    assert (max(filters), sum(filters)) == (8, 23)


def test_a_flood_at_qos_0_stays_with_the_broker_while_the_inbox_is_full(start_broker, gateway):
    broker = start_broker("max_queued_messages 100000")
    peer = broker.collect(STATUS)
    edge = gateway(broker).online()
    edge.process.send_signal(signal.SIGSTOP)
    peer.publish("sensors/tank", [each | {"padding": "x" * 50_000} for each in normal(600)], qos=0)
    edge.process.send_signal(signal.SIGCONT)
    counters = peer.wait_until(
        lambda e: e["counters"]["verdicts"] + e["counters"]["dropped_by_gateway"] == 600
    )
    assert counters["counters"]["dropped_by_gateway"] == 0


def test_the_brokers_own_copies_of_births_decode_a_node_that_was_born_before(broker, gateway):
    node = EdgeNode(dict.fromkeys(NORMAL_RECORD, "DOUBLE") | {"mode": "STRING"})
    peer = broker.collect(VERDICTS)
    for topic, payload in (node.birth(), node.device_birth(NORMAL_RECORD)):
        peer.publish(f"$sparkplug/certificates/{topic}", [payload], retain=True)
    gateway(broker, "--format", "sparkplug").online()
    topic, payload = node.data(NORMAL_RECORD | {"setpoint": 80})
    peer.publish(topic, [payload], qos=0)
    assert peer.wait(1)[0]["label"] == "tamper"
