"""What one run hands on to the next through `state_dir`, and what it notices of the time between."""

import itertools
import signal
import time

import pytest

from cps_edge.config import Config
from cps_edge.service.state import StateFolder
from tests.brokers import wait_for
from tests.edge.gateway.proxy import PUBLISH, TO_GATEWAY, Proxy, drop
from tests.edge.gateway.rig import ALERTS, STATUS, VERDICTS, alerted, attacks, counted, labels, normal, saved
from tests.plant import NORMAL_RECORD, START

QUICK_SILENCE = "[alerts]\nsilent_after = 1"


@pytest.fixture
def forgetful(start_broker):
    """A broker that leaves it all to the gateway's disk."""
    return start_broker("retain_available false")


def timed(count, first):
    return [each | {"timestamp": START + each["id"]} for each in normal(count, first)]


def test_an_incident_outlives_a_crash_and_closes_when_its_source_recovers(forgetful, gateway, tmp_path):
    peer = forgetful.collect(ALERTS)
    edge = gateway(forgetful).online()
    peer.publish("sensors/tank", attacks(20))
    incident = peer.wait(1)[0]["incident"]
    wait_for(lambda: incident in repr(saved(tmp_path)))
    edge.kill()
    gateway(forgetful).online()
    peer.publish("sensors/tank", normal(100, first_id=20))
    peer.wait_until(lambda each: (each["state"], each["incident"]) == ("close", incident))


def test_steady_tags_outlive_a_restart(forgetful, gateway):
    peer = forgetful.collect(VERDICTS)
    edge = gateway(forgetful, "--format", "tags").online()
    for field, value in NORMAL_RECORD.items():
        peer.publish(f"sensors/tank/{field}", [str(value)])
    peer.wait(1)
    assert edge.stop() == 0
    gateway(forgetful, "--format", "tags").online()
    peer.publish("sensors/tank/setpoint", ["80"])
    assert peer.wait_until(lambda each: each["attack"])["label"] == "tamper"


def test_a_silent_source_is_reported_again_after_a_restart(broker, gateway):
    peer = broker.collect(ALERTS)
    edge = gateway(broker, config=QUICK_SILENCE).online()
    peer.publish("sensors/tank", normal(5))
    first = alerted(peer, "source-silent")
    assert edge.stop() == 0
    gateway(broker, config=QUICK_SILENCE)
    again = peer.wait_until(
        lambda each: each["label"] == "source-silent" and each["incident"] != first["incident"]
    )
    assert (again["state"], again["source"]) == ("open", "sensors/tank")


def test_a_status_word_or_a_stray_message_is_no_input(broker, gateway):
    broker.publish("sensors/tank/status", ["offline"], retain=True)
    peer = broker.collect(ALERTS, STATUS)
    gateway(broker, config=QUICK_SILENCE).online()
    peer.publish("sensors/test", [{"hello": 1}])
    counted(peer, messages=2)
    assert alerted(peer, "no-input")["source"] == "gw"


@pytest.mark.parametrize("cause", ["a stop", "a restart"])
def test_a_hole_in_a_sources_times_is_loss_only_if_the_gateway_was_not_listening(broker, gateway, cause):
    peer = broker.collect(ALERTS, STATUS)
    with Proxy(broker.port) as proxy:
        edge = gateway(proxy).online()
        peer.publish("sensors/tank", timed(100, 0) + timed(100, 110), qos=0)
        counted(peer, verdicts=200, records_missed=10)
        assert labels(peer) == set()
        if cause == "a stop":
            # The network stands in for a broker whose queue overflows.
            edge.process.send_signal(signal.SIGSTOP)
            proxy.fault = drop(TO_GATEWAY, PUBLISH, 50)
            peer.publish("sensors/tank", timed(100, 210), qos=0)
            time.sleep(1.5)
            edge.process.send_signal(signal.SIGCONT)
        else:
            assert edge.stop() == 0
            peer.publish("sensors/tank", timed(50, 210), qos=0)
            gateway(proxy).online()
            peer.publish("sensors/tank", timed(50, 260), qos=0)
        assert "records of sensors/tank were lost" in alerted(peer, "messages-dropped")["detail"]


@pytest.mark.parametrize("name", ["snapshot.json", "run.json"])
def test_damaged_state_raises_an_alert_and_is_passed_over(broker, gateway, tmp_path, name):
    gateway(broker).online().stop()
    (path,) = tmp_path.glob(f"state/*/*/{name}")
    path.write_bytes(path.read_bytes()[:30])
    peer = broker.collect(ALERTS)
    gateway(broker).online()
    assert "cannot be read" in alerted(peer, "state-lost")["detail"]


@pytest.mark.parametrize(("changed", "saves"), [(False, range(140, 145)), (True, range(720, 731))])
def test_the_disk_is_written_seldom_however_much_changes(monkeypatch, tmp_path, changed, saves):
    now, count = 0.0, itertools.count()
    monkeypatch.setattr("time.monotonic", lambda: now)
    monkeypatch.setattr("os.fsync", lambda _: None)
    folder = StateFolder(Config(broker="plant"))
    while (now := now + 0.5) < 86_400:
        if folder.wants_snapshot(changed):
            folder.save_snapshot(b"%d" % next(count))
    assert saved(tmp_path) in saves
