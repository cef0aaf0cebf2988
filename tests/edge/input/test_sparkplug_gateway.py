"""Sparkplug through `cps-edge run`, `record` and a real mosquitto, when a node outlives or outruns them."""

import json
from pathlib import Path

import pytest

from cps_edge.input.formats.sparkplug import CERTIFICATES
from cps_train.cli.main import main as train
from tests.brokers import wait_for
from tests.edge.input.logged_site import HISTORY, fan_node, fan_values, time_of

VERDICTS, ERRORS = "cps/+/verdicts/#", "cps/+/errors"
EXAMPLE = Path(__file__).parents[3] / "examples/gateway/mosquitto.conf"


class Fan:
    """Each of its sessions numbers the aliases the other way round."""

    def __init__(self, broker):
        self.peer = broker.collect(VERDICTS, ERRORS, "cps/+/births/#")
        self._minute, self._session, self._fields = HISTORY, 0, ("rpm", "draught")

    def connect(self, *, certified=False):
        if self._session:
            self._publish(*self._node.death())
        self._session, self._fields = self._session + 1, self._fields[::-1]
        self._node = fan_node(self._session, self._fields)
        values = self._next()
        for topic, payload in (self._node.birth(), self._node.device_birth(values, "fan")):
            self._publish(topic, payload)
            if certified:  # As a Sparkplug-aware broker would.
                self.peer.publish(CERTIFICATES + topic, [payload], retain=True)

    def report(self, **changes):
        self._publish(*self._node.data(self._next() | changes, "fan"))

    def labels(self, count):
        return [each["label"] for each in self.peer.wait(count, VERDICTS)]

    def wait_until_kept(self):
        self.peer.wait_until(lambda saved: "fan" in saved["devices"], "cps/+/births/#")

    def _next(self):
        self._minute += 1
        self._node.time = time_of(self._minute) * 1000
        return fan_values(self._minute)

    def _publish(self, topic, payload):
        self.peer.publish(topic, [payload], qos=0)


@pytest.fixture
def run(planned_model, start_edge):
    return lambda broker: start_edge("run", "--broker", broker.url, "--model", planned_model).online()


def test_births_outlive_a_killed_gateway_and_serve_record_too(broker, run, start_edge, tmp_path):
    first, fan, log = run(broker), Fan(broker), tmp_path / "site.jsonl"
    fan.connect()
    fan.wait_until_kept()
    fan.labels(1)
    first.kill()

    run(broker)
    recorder = start_edge("record", "--broker", broker.url, "--rows", 2, "-o", log).wait_log("Listening")
    fan.report(rpm=1401.5)
    assert fan.labels(2) == ["normal"] * 2
    assert recorder.wait() == 0
    assert train(["rows", str(log), "-o", str(tmp_path / "rows.jsonl")]) == 0
    assert json.loads((tmp_path / "rows.jsonl").read_bytes())["rpm"] == 1401.5


@pytest.mark.parametrize("remedy", ["the example's setting", "certificates"])
def test_a_node_that_reconnects_while_the_gateway_is_away_is_read_by_its_new_birth(remedy, start_broker, run):
    certified = remedy == "certificates"
    (setting,) = (line for line in EXAMPLE.read_text().splitlines() if line.startswith("queue_qos0"))
    broker = start_broker("" if certified else setting)
    first, fan = run(broker), Fan(broker)
    fan.connect(certified=certified)
    fan.wait_until_kept()
    assert first.stop() == 0
    fan.connect(certified=certified)

    run(broker)
    fan.report()
    fan.report(draught=90.0)
    count = 3 if certified else 4
    assert fan.labels(count) == ["normal"] * (count - 1) + ["unknown"]
    assert [each["field"] for each in fan.peer.json(VERDICTS)[-1]["reasons"]] == ["draught"]


def test_after_a_lost_session_no_dead_birth_is_used(broker, run):
    gateway, fan = run(broker), Fan(broker)
    fan.connect()
    fan.wait_until_kept()
    assert gateway.stop() == 0
    broker.restart()
    fan.peer = broker.collect(VERDICTS, ERRORS)
    fan.connect()

    run(broker)
    fan.report()
    wait_for(lambda: fan.peer.messages)
    assert "no birth" in fan.peer.json()[0].get("error", "")
    fan.connect()
    assert fan.labels(1) == ["normal"]
