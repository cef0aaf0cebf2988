"""A connection that is open but does not work is given up, and scoring resumes."""

import os
import random
import socket
import threading
import time
from collections import Counter

import pytest

from tests.brokers import wait_for
from tests.edge.gateway.proxy import (
    CONNECT,
    PUBACK,
    PUBLISH,
    SUBACK,
    TO_BROKER,
    TO_GATEWAY,
    Proxy,
    Storm,
    drop,
)
from tests.edge.gateway.rig import ALERTS, STATUS, VERDICTS, alerted, counted, hastened, labels, normal, refs

HASTY = "keepalive = 2"
SOAK_MINUTES = float(os.environ.get("CPS_SOAK_MINUTES", 0))


@pytest.mark.parametrize(
    ("protocol", "lost", "cause"),
    [
        ("5", (TO_GATEWAY, PUBACK, 1), "unconfirmed"),
        ("3.1.1", (TO_GATEWAY, PUBLISH), "did not deliver"),
        ("3.1.1", (TO_BROKER, PUBACK), "did not deliver"),
    ],
    ids=["a confirmation", "messages", "acknowledgements"],
)
def test_a_stall_is_told_and_loses_nothing(broker, gateway, protocol, lost, cause):
    peer = broker.collect(VERDICTS, ALERTS, STATUS)
    with Proxy(broker.port) as proxy:
        edge = gateway(proxy, "--protocol", protocol, config=HASTY).online()
        proxy.fault = drop(*lost)
        peer.publish("sensors/tank", normal(100))
        edge.wait_log("gave up the connection")
        proxy.fault = None
        assert cause in alerted(peer, "connection-lost")["detail"]
        assert counted(peer, verdicts=100)["dropped_by_broker"] == 0
    assert set(refs(peer)) == set(range(100))


def test_the_gateways_own_reconnect_loses_nothing_behind_a_backlog(broker, gateway):
    """mosquitto keeps 30,000 messages for a client that is there, and 1,000 for one that is away."""
    peer = broker.collect(VERDICTS, qos=0)
    logging_in, published = threading.Event(), threading.Event()
    backlog = drop(TO_BROKER, PUBACK)

    def fault(direction, packet):
        if packet[0] >> 4 == CONNECT:
            proxy.fault = None
            logging_in.set()
            published.wait()
        if (direction, packet[0] >> 4) == (TO_GATEWAY, PUBACK):
            return b""
        return backlog(direction, packet)

    with Proxy(broker.port) as proxy:
        gateway(proxy, "--protocol", "5", config="keepalive = 4").online()
        proxy.fault = backlog
        peer.publish("sensors/tank", normal(1050))
        peer.wait(1050)
        proxy.fault = fault
        peer.publish("sensors/skipped", normal(1, first_id=1050))
        wait_for(logging_in.is_set)
        peer.publish("sensors/tank", normal(9, first_id=1051))
        published.set()
        wait_for(lambda: set(refs(peer)) == set(range(1060)), lambda: set(range(1060)) - set(refs(peer)))


def test_a_last_will_that_comes_after_the_reconnect_is_put_right_at_once(broker, gateway):
    peer = broker.collect(STATUS)
    gateway(broker, config="status_seconds = 3600").online()
    (status,) = peer.wait(1)
    peer.publish(STATUS, [status | {"state": "offline"}], retain=True)
    assert [each["state"] for each in peer.wait(3)] == ["online", "offline", "online"]


def test_a_backlog_on_a_slow_network_is_waited_for(broker, gateway):
    gateway(broker).online().stop()
    peer = broker.collect(VERDICTS)
    peer.publish("sensors/tank", normal(300))
    with Proxy(broker.port) as proxy:
        # The answer to the subscription is 1.5 s behind, and the gateway's patience ends after 1.
        proxy.fault = lambda direction, packet: time.sleep(0.005 * (direction == TO_GATEWAY)) or packet
        gateway(proxy, config=HASTY)
        wait_for(lambda: set(refs(peer)) == set(range(300)))


def test_the_watchdog_is_left_to_bite_if_no_connection_ever_works(broker, gateway):
    name = f"cps-test-{os.urandom(8).hex()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, Proxy(broker.port) as proxy:
        systemd.bind(f"\0{name}")
        proxy.fault = drop(TO_GATEWAY, SUBACK)
        edge = gateway(proxy, config="keepalive = 1", env={"NOTIFY_SOCKET": f"@{name}"}, launcher=hastened(4))
        edge.wait_log("left the subscription unanswered")

        def fed():
            systemd.settimeout(1.5)
            try:
                return systemd.recv(99) == b"WATCHDOG=1"
            except TimeoutError:
                return None

        wait_for(lambda: fed() is None)
        edge.wait_log("the watchdog restarts")
        proxy.fault = None
        wait_for(fed)


def test_a_lost_connection_is_told_only_if_input_comes_at_qos_0(broker, gateway):
    peer = broker.collect(ALERTS, STATUS)
    with Proxy(broker.port) as proxy:
        gateway(proxy).online()
        for qos, connections in ((1, 2), (0, 3)):
            assert labels(peer) == set()
            peer.publish("sensors/tank", normal(1), qos=qos)
            counted(peer, verdicts=connections - 1)
            proxy.cut()
            counted(peer, connections=connections)
        assert "QoS 0 messages sent meanwhile are lost" in alerted(peer, "connection-lost")["detail"]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_after_any_storm_scoring_resumes_within_30_s_and_nothing_is_lost(start_broker, gateway, protocol):
    """CPS_SOAK_MINUTES makes it a long run at the default keepalive. `pytest -s` shows the counts."""
    broker = start_broker()
    peer = broker.collect(VERDICTS, ALERTS, STATUS, qos=0)
    storm, generator = Storm(seed=1), random.Random(1)
    longest, pause = (30, 0.1) if SOAK_MINUTES else (1, 0.02)
    sent, waits, end = 0, [], time.monotonic() + 60 * SOAK_MINUTES

    def send_one():
        nonlocal sent
        peer.publish("sensors/tank", normal(1, first_id=sent))
        sent += 1
        time.sleep(pause)

    def scored(first):
        return any(b'"ref":%d,' % first in each.payload for each in peer.messages[heard:])

    with Proxy(broker.port) as proxy:
        pace = (
            {"config": "status_seconds = 5"}
            if SOAK_MINUTES
            else {"config": "keepalive = 4", "launcher": hastened(4)}
        )
        gateway(proxy, "--protocol", protocol, **pace).online()
        while len(waits) < 3 or len(storm.counts) < 5 or time.monotonic() < end:
            proxy.fault, storm.severity = storm, generator.choice([1, 3, 10, 30])
            for _ in range(round(generator.uniform(longest / 4, longest) / pause)):
                send_one()
            proxy.fault, calm_at, first, heard = None, time.monotonic(), sent, len(peer.messages)
            while not scored(first):
                send_one()
                assert time.monotonic() - calm_at < 30
            waits.append(time.monotonic() - calm_at)
        # A message that the network dropped comes with the next connection.
        proxy.cut()
        wait_for(lambda: set(refs(peer)) == set(range(sent)))
        counters = counted(peer, verdicts=sent)
    assert labels(peer) <= {"connection-lost", "messages-dropped"}
    print(f"\n{len(waits)} storms, {sent} records, {len(refs(peer))} verdicts, packets {dict(storm.counts)}")
    print(f"Resumed after {sorted(waits)[len(waits) // 2]:.1f} s (median), {max(waits):.1f} s (longest)")
    print(counters, Counter(each["label"] for each in peer.json(ALERTS) if each["state"] == "open"))
