"""From a log through `fit` to verdicts and alerts: nothing is guessed live, and no payload is believed."""

import json
import random

import pytest

from cps_edge.cli.main import main as edge
from cps_edge.input.clock import DAY, format_time
from cps_train.console.settings import Recipient
from tests.brokers import wait_for
from tests.edge.input.feeding import Planned
from tests.edge.input.logged_site import HISTORY, SIEMENS, time_of, traffic, write_log

ONSET = time_of(HISTORY + 20)


def later(topic=None, change=None, minutes=60):
    """What follows the history. From the onset, `change` is applied to the payloads of one topic."""
    return [
        (time, name, change(payload, time) if name == topic and time >= ONSET else payload)
        for time, name, payload in traffic(HISTORY, HISTORY + minutes)
    ]


def labels(outcome, source, since=0):
    own = (each for each in outcome.answers if each["source"] == source)
    return [each.get("label", "rejected") for each in own if each["time"] >= format_time(since)]


def test_normal_running_is_quiet_and_every_device_is_judged(predict_log):
    outcome = predict_log(later(minutes=200))
    assert outcome.opened == []
    sources = {"tank", "pump", "sensors/cold", "sensors/spare", "sensors/room", SIEMENS, "plant/gw1/fan"}
    assert {each["source"] for each in outcome.answers} == sources
    for source in sources:  # The room has dropped its humidity.
        assert labels(outcome, source).count("normal") >= 195


def test_a_pump_is_judged_before_its_first_command(predict_log):
    messages = later("sensors/pump", lambda values, _: values | {"flow": 60})
    outcome = predict_log([each for each in messages if each[1] != "controllers/pump"])
    assert labels(outcome, "pump")[:21] == ["normal"] * 20 + ["unknown"]


def test_a_wild_setpoint_alerts_at_once_though_its_topic_seldom_speaks(predict_log):
    outcome = predict_log([*later(), (ONSET + 30, "controllers/tank", {"stop_level": 9.7})])
    assert outcome.opened == [("tank", "unknown")]
    assert outcome.alerts[0]["time"] == format_time(ONSET + 30)


def test_a_wild_siemens_value_alerts(predict_log):
    outcome = predict_log(later(SIEMENS, lambda sent, _: sent | {"vals": [sent["vals"][0] | {"val": 90}]}))
    assert outcome.opened == [(SIEMENS, "unknown")]


def test_tanks_that_are_mapped_to_one_source_keep_a_level_each_and_fit_says_so():
    site = Planned(mapping=[{"source": "farm"}])
    for _ in range(12):
        site.now += 60
        for tank in (1, 2, 3):
            site.send(f"tank{tank}", {"level": tank})
    assert site.rows() == [{"tank1.level": 1, "tank2.level": 2, "tank3.level": 3}] * 12
    assert "Several topics of farm send level" in site.drawn.findings[0]


def test_a_payload_cannot_name_another_source(predict_log):
    outcome = predict_log(
        later("sensors/cold", lambda sent, _: sent | {"temp": 21.0, "_source": "sensors/spare"})
    )
    assert set(labels(outcome, "sensors/cold", ONSET)) == {"unknown"}
    assert sorted(outcome.opened) == [("sensors/cold", "unknown"), ("sensors/cold", "wrong-source")]


def test_a_frozen_device_cannot_shed_its_past_by_leaps_of_its_time(predict_log):
    def frozen(_, time):
        return {"timestamp": time + DAY * ((time - ONSET) // (8 * 60)), "temp": 4.0}

    outcome = predict_log(later("sensors/cold", frozen, minutes=120))
    assert sorted(outcome.opened) == [("sensors/cold", "time-jumped"), ("sensors/cold", "unknown")]


def test_arrays_that_claim_many_days_do_not_move_a_limit(predict_log):
    noise = random.Random(0).gauss
    warming = [
        {"timestamp": ONSET + 60 * n, "temp": round(noise(4 + n / 14_400, 0.2), 2)} for n in range(14_400)
    ]
    outcome = predict_log(
        [(ONSET + n / 4, "sensors/cold", warming[1440 * n : 1440 * (n + 1)]) for n in range(10)]
    )
    assert set(labels(outcome, "sensors/cold")[-240:]) == {"unknown"}


@pytest.mark.parametrize(
    "junk", [{"timestamp": -1}, json.loads('{"x":' * 17 + "1" + "}" * 17), {"k" * 600: 1}], ids=range(3)
)
def test_junk_beside_a_wild_value_does_not_hide_it(predict_log, junk):
    outcome = predict_log(
        [*later(), (ONSET + 30, "sensors/cold", {"timestamp": ONSET + 30, "temp": 92} | junk)]
    )
    assert {("sensors/cold", "unknown"), ("sensors/cold", "input-damaged")} <= set(outcome.opened)


def notifies_by_default(alert):
    severities = ["low", "medium", "high", "critical"]
    return severities.index(alert["severity"]) >= severities.index(Recipient(url="").severity)


def test_a_new_field_raises_one_alert_and_the_others_are_still_judged(predict_log):
    outcome = predict_log(later("sensors/tank", lambda sent, _: sent | {"disable_interlock": True}))
    assert outcome.opened == [("tank", "new-field")]
    assert outcome.alerts[0]["fields"] == ["disable_interlock"]
    assert notifies_by_default(outcome.alerts[0])
    assert "normal" in labels(outcome, "tank", ONSET)


@pytest.mark.parametrize("count", [1, 30])
def test_new_topics_that_copy_a_tanks_fields_raise_one_alert(predict_log, count):
    tank = [each for each in later() if each[1] == "sensors/tank" and each[0] >= ONSET]
    copies = [(time + 9, f"sensors/copy{n}", sent) for time, _, sent in tank for n in range(count)]
    outcome = predict_log([*later(), *copies])
    assert outcome.opened == [("sensors/copy0", "new-source")]
    assert notifies_by_default(outcome.alerts[0])
    assert count == 1 or outcome.alerts[1]["detail"].startswith("30 sources")


def test_run_and_predict_agree_on_what_record_heard(planned_model, predict_log, broker, start_edge, tmp_path):
    """The devices without a clock come at the replay's pace, and so may be flagged for it."""
    attacks = [(ONSET + 30, "controllers/tank", {"stop_level": 9.7}), (ONSET + 31, "sensors/new", {"x": 1})]
    sent = [*later("sensors/cold", lambda values, _: values | {"temp": 9}, minutes=30), *attacks]
    peer, heard = broker.collect("cps/+/verdicts/#", "cps/+/errors", "cps/+/alerts"), tmp_path / "heard.jsonl"
    gateway = start_edge("run", "--broker", broker.url, "--model", planned_model)
    recorder = start_edge("record", "--broker", broker.url, "--rows", len(sent), "-o", heard)
    gateway.online()
    recorder.wait_log("Listening")
    assert edge(["replay", str(write_log(tmp_path / "sent.jsonl", sent)), "--broker", broker.url]) == 0
    assert recorder.wait() == 0

    offline = predict_log(heard)
    verdicts = [each for each in offline.answers if "label" in each]
    live = peer.wait(len(verdicts), "cps/+/verdicts/#")
    assert [(e["key"], e["label"]) for e in live] == [(e["key"], e["label"]) for e in verdicts]
    wait_for(lambda: len(peer.json("cps/+/alerts")) >= len(offline.alerts))
    assert [
        (e["source"], e["label"]) for e in peer.json("cps/+/alerts") if e["state"] == "open"
    ] == offline.opened
    assert {("tank", "unknown"), ("sensors/cold", "unknown"), ("sensors/new", "new-source")} <= {
        *offline.opened
    }


@pytest.mark.parametrize(("tree", "source"), [("spBv1.0/", "plant/gw1/fan"), ("ie/", SIEMENS)])
def test_a_planned_device_that_never_speaks_is_missed(predict_log, tree, source):
    outcome = predict_log([each for each in later() if not each[1].startswith(tree)])
    assert outcome.opened == [(source, "source-silent")]
