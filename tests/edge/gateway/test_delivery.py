"""On every broker: nothing is lost without an alert, and no health alert comes without its cause."""

import os
import signal
import threading
import time
from base64 import b64decode
from contextlib import closing, contextmanager

import pytest

from cps_edge.service.gateway import QUIET_SECONDS
from tests.brokers import Aedes, Mosquitto, RabbitMQ, wait_for
from tests.edge.gateway.proxy import TO_BROKER, TO_GATEWAY, Proxy, cut_after
from tests.edge.gateway.rig import (
    ALERTS,
    ERRORS,
    STATUS,
    VERDICTS,
    alerted,
    counted,
    hastened,
    labels,
    normal,
    on_record_5,
    patched,
    refs,
    saved,
)
from tests.edge.input.sparkplug_node import EdgeNode
from tests.plant import NORMAL_RECORD

BROKERS = [(Mosquitto, "5"), (Mosquitto, "3.1.1"), (Aedes, "3.1.1")]
if "CPS_RABBITMQ" in os.environ:
    BROKERS += [(RabbitMQ, "5"), (RabbitMQ, "3.1.1")]
KILLED = """
import itertools, os
from cps_edge.mqtt.outbox import Outbox
answered, count = Outbox.answered, itertools.count()
Outbox.answered = lambda *args: os.kill(os.getpid(), 9) if next(count) == 300 else answered(*args)
"""
NOTING_ARRIVALS = """
import json
from cps_edge.mqtt.session import Session
deliver = Session._deliver
def noting(self, message, *rest):
    if message.topic == "sensors/tank":
        print(json.loads(message.payload)["id"], self.counters["connections"], flush=True)
    deliver(self, message, *rest)
Session._deliver = noting
"""


@pytest.fixture(params=BROKERS, ids=lambda each: f"{each[0].__name__.lower()}-{each[1]}")
def broker(request, tmp_path_factory):
    """At its default settings."""
    kind, protocol = request.param
    with closing(kind(tmp_path_factory.mktemp("broker"))) as broker:
        broker.protocol = protocol
        broker.start()
        yield broker


@pytest.fixture
def start(broker, gateway):
    def start(*flags, through=broker, **options):
        return gateway(through, "--protocol", broker.protocol, *flags, **options)

    return start


@pytest.fixture
def peer(broker):
    """It listens at QoS 0, or mosquitto would drop from its queue what the gateway has delivered."""
    return broker.collect(VERDICTS, ALERTS, STATUS, qos=0)


@contextmanager
def stopped(program):
    program.process.send_signal(signal.SIGSTOP)
    yield
    program.process.send_signal(signal.SIGCONT)


def burst(broker, edge, count, qos):
    """Publish messages of 2 kB at a stopped gateway. The broker is busy for a moment as it wakes."""
    payloads = [record | {"padding": "x" * 2000} for record in normal(count)]
    publisher = threading.Thread(target=broker.publish, args=["sensors/tank", payloads], kwargs={"qos": qos})
    edge.process.send_signal(signal.SIGSTOP)
    publisher.start()
    time.sleep(1.5)
    # aedes holds publishers up until every subscriber has read.
    publisher.join(0 if isinstance(broker, Aedes) else None)
    with stopped(broker):
        edge.process.send_signal(signal.SIGCONT)
        time.sleep(0.15)
    publisher.join()


def catch_up(peer, qos=1):
    """Send markers until one is scored, and return the counters of a status that is a tick later."""
    marker = 10**6 + len(peer.messages)

    def scored():
        peer.publish("sensors/marker", normal(1, marker), qos=qos)
        time.sleep(0.1)
        return marker in refs(peer)

    wait_for(scored)
    last = peer.wait(1, STATUS)[-1]
    return peer.wait_until(
        lambda each: each["instance"] == last["instance"] and each.get("uptime", 0) > last["uptime"] + 0.6,
        STATUS,
    )["counters"]


def records(peer):
    return refs(peer, "cps/gw/verdicts/sensors/tank")


def test_a_burst_at_a_stopped_gateway_is_scored_in_order_or_its_loss_is_told(broker, start, peer):
    edge = start(launcher=patched(NOTING_ARRIVALS)).online()
    burst(broker, edge, 5000, qos=1)
    overflows = isinstance(broker, Mosquitto) and broker.protocol == "3.1.1"
    wait_for(lambda: overflows or (len(peer.messages) >= 5000 and len(set(records(peer))) == 5000))
    counters, scored = catch_up(peer), list(dict.fromkeys(records(peer)))
    lost = 5000 - len(scored)
    arrivals = [tuple(map(int, line.split())) for line in edge.stdout.splitlines()]
    assert scored == list(dict.fromkeys(number for number, _ in arrivals))
    # After a reconnect, aedes sends new messages in between those that it has kept.
    mixed = isinstance(broker, Aedes) and any(connection > 1 for _, connection in arrivals)
    assert (sorted(scored) if mixed else scored) == list(range(5000 - lost))
    if overflows:
        # Its queue holds 1,000.
        assert min(lost, counters["dropped_by_broker"]) > 0
        assert labels(peer) == {"messages-dropped"}
    else:
        assert (lost, counters["dropped_by_broker"], labels(peer) - {"connection-lost"}) == (0, 0, set())


def test_a_burst_at_qos_0_is_scored_or_its_loss_is_told(broker, start, peer):
    burst(broker, start().online(), 5000, qos=0)
    catch_up(peer, qos=0)
    assert ("messages-dropped" in labels(peer)) == (len(records(peer)) < 5000)


def test_a_restart_and_kills_in_a_backlog_lose_nothing_and_raise_nothing(broker, start, peer):
    assert start().online().stop() == 0
    broker.publish("sensors/tank", normal(800))
    for _ in range(2):
        assert start(launcher=patched(KILLED)).wait() == -signal.SIGKILL
    start().online()
    catch_up(peer)
    assert (set(records(peer)), labels(peer)) == (set(range(800)), set())
    assert len({each["key"] for each in peer.json("cps/gw/verdicts/sensors/tank")}) == 800


def test_cuts_in_mid_packet_lose_nothing_and_raise_nothing(broker, start, peer):
    with Proxy(broker.port) as proxy:
        start(through=proxy).online()
        for turn, direction in enumerate([TO_GATEWAY, TO_BROKER] * 2):
            proxy.fault = cut_after(direction, 10_001)
            broker.publish("sensors/tank", normal(200, first_id=200 * turn))
            wait_for(lambda turn=turn: len(set(records(peer))) == 200 * (turn + 1))
        counters = catch_up(peer)
    assert (labels(peer), counters["connections"] >= 5, counters["redelivered"] > 0) == (set(), True, True)


def test_after_a_broker_restart_scoring_goes_on_and_a_lost_session_is_told(broker, start):
    edge = start().online()
    with stopped(edge):
        broker.publish("sensors/tank", normal(100))
        broker.restart()
        broker.publish("sensors/tank", normal(100, first_id=100))
        peer = broker.collect(VERDICTS, ALERTS, STATUS, qos=0)
    counted(peer, connections=2)
    catch_up(peer)
    assert labels(peer) == (set() if isinstance(broker, RabbitMQ) else {"session-lost"})
    assert (set(records(peer)) == set(range(200))) == isinstance(broker, RabbitMQ)


@pytest.mark.parametrize("qos", [0, 1])
def test_a_refused_verdict_holds_up_no_other(broker, start, peer, qos):
    # mosquitto has no ACL by default, but hangs up on a topic of more than 200 levels.
    deep = "import cps_edge.mqtt.topics as t; t._MOST_LEVELS = t._PORTABLE_LEVELS = t._PORTABLE_BYTES = 999"
    source = "sensors/forbidden" + "/a" * 198 * isinstance(broker, Mosquitto)
    start(launcher=hastened(3, deep)).online()

    def refused():
        peer.publish(source, normal(2), qos=qos)
        time.sleep(0.1)
        return "publish-refused" in labels(peer)

    wait_for(refused)
    before = catch_up(peer)["connections"]
    assert "sensors/forbidden" in alerted(peer, "publish-refused")["detail"]
    for record in normal(50):
        for topic in (source, "sensors/tank"):
            peer.publish(topic, [record])
    # The topic is tried again when its ban runs out.
    assert catch_up(peer)["connections"] <= before + 2
    assert set(records(peer)) == set(range(50))
    assert labels(peer) - {"connection-lost"} == {"publish-refused"}


def test_dots_in_the_id_and_in_a_filter_do_no_harm(broker, start):
    peer = broker.collect("cps/#")
    edge = start("--id", "gw.plant.local", "--topic", "line.1/#", launcher=hastened(10)).online()
    peer.publish("line.1/tank", normal(1))
    assert peer.wait_until(lambda each: "ref" in each)["source"] == "line.1/tank"
    assert peer.wait_until(lambda each: each.get("uptime", 0) > QUIET_SECONDS + 1)["counters"]["ignored"] == 0
    assert "has not come back" not in edge.stderr


def test_a_message_that_kills_the_process_is_given_up(broker, start):
    peer = broker.collect(VERDICTS, ERRORS)
    start().online().stop()
    peer.publish("sensors/tank", normal(10))
    deadly = on_record_5("os._exit(9)")
    assert [start(launcher=deadly).wait() for _ in range(3)] == [9, 9, 9]
    start(launcher=deadly)
    assert "died 2 times" in peer.wait(1, ERRORS)[0]["error"]
    wait_for(lambda: set(refs(peer)) == set(range(10)) - {5})


def test_two_gateways_with_one_id_both_name_the_cause(start):
    for edge in (start().online(), start()):
        edge.wait_log("Another gateway uses the id gw")


def test_sparkplug_births_outlive_a_crash_without_retained_messages(broker, start, tmp_path):
    node = EdgeNode(dict.fromkeys(NORMAL_RECORD, "DOUBLE") | {"mode": "STRING"})
    peer = broker.collect("cps/#")
    edge = start("--format", "sparkplug").online()
    for topic, payload in (node.birth(), node.device_birth(NORMAL_RECORD)):
        peer.publish(topic, [payload], qos=0)
    peer.wait(1, "cps/gw/births/#")
    wait_for(lambda: any(b"setpoint" in b64decode(each) for each in saved(tmp_path).get("births", ())))
    edge.kill()
    for topic in {each.topic for each in peer.messages if "/births/" in each.topic}:
        peer.publish(topic, [b""], retain=True)
    start("--format", "sparkplug").online()
    topic, payload = node.data({"setpoint": 80})
    peer.publish(topic, [payload], qos=0)
    assert peer.wait_until(lambda each: each["attack"], VERDICTS)["label"] == "tamper"
