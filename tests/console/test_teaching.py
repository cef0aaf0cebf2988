"""Which judgements are taught, and what the page says when they cannot be."""

import json
import os
import re
import shutil
import tempfile

import pytest

from cps_edge.input.clock import format_time
from cps_edge.model.session import Model
from cps_train.demo.files import lines
from cps_train.demo.site import BOILER, COLD_STORE, SKID, Event
from tests.brokers import wait_for
from tests.console.rig import EVIDENCE, STATUS, alert, status
from tests.site import LIVE, site_after_history


@pytest.fixture
def rig(start_rig, site_model, tmp_path):
    return start_rig(run=str(shutil.copytree(site_model.parent / "run", tmp_path / "run")))


def publish_records(rig, incident, records):
    rig.send({"version": 1, "incident": incident, "first": 0, "records": records}, topic=EVIDENCE)


def offered(rig):
    return [each["value"] for each in rig.page("/teach").select("input[checked]")]


def teach(rig, chosen=None):
    assert rig.post("/teach", id=chosen or offered(rig)).status_code == 303
    wait_for(lambda: not rig.console.teacher.job.running, "the lesson")


def test_a_false_alert_is_held_back_while_its_records_may_hold_an_attack(rig):
    rig.send(alert("a1", "close"), alert("a2", started="2027-03-01T12:10:00Z"))
    rig.post("/incidents/a1", action="false")
    assert "did not publish its records" in rig.text("/teach", "#candidates")
    publish_records(rig, "a1", [{"_source": "sensors/tank", "level": 9.5}])
    assert "Held back" in rig.text("/teach", "#candidates")
    assert rig.post("/teach", id="a1").status_code == 400
    rig.post("/incidents/a2", action="false")
    assert offered(rig) == ["a1"]


def happened(rig, incident, source, event, **judgement):
    """The console hears of an event, with its records, and an operator judges it."""
    start = LIVE + 3000 + 86_400 * (event == "setpoint-raised")
    samples = site_after_history()[0].run(start + 2400, [Event(source, event, start, 900)])
    own = [each for each in samples if each.source == source and each.time > start - 3000]
    times = {"started": format_time(start), "time": format_time(start + 2400)}
    rig.send(alert(incident, "close", source=source, **times))
    publish_records(rig, incident, list(map(json.loads, lines(own))))
    if judgement:
        rig.post(f"/incidents/{incident}", **judgement)


def lessons(run):
    return [each.id for each in Model.load(run / "model.onnx").manifest.lessons]


def test_a_named_attack_is_learned_and_a_stranger_does_not_spoil_the_lesson(rig, start_rig, tmp_path):
    happened(rig, "valve", SKID, "overpressure", action="attack", name="abnormal")
    rig.send(alert("stranger", "close"))
    publish_records(rig, "stranger", [{"_source": "sensors/tank", "colour": 9.5}])
    rig.post("/incidents/stranger", action="false")
    teach(rig)
    outcome = rig.text("/teach", "#outcome")
    assert "Alerts, critical Alerts as abnormal, critical" in outcome, rig.text("/teach", "#progress")
    assert "cannot read this device" in outcome
    rig.close()

    rig = start_rig(run=str(tmp_path / "run-2"))
    rig.post("/incidents/valve", action="unjudge")
    assert rig.page("/incidents/valve").select_one("datalist option")["value"] == "abnormal"
    assert "Do not install it" in rig.text("/teach", "#outcome")
    teach(rig)
    assert (lessons(tmp_path / "run-2"), lessons(tmp_path / "run-3")) == (["valve"], [])


def test_a_lesson_that_is_unticked_is_missed_against_the_gateways_model(rig, tmp_path):
    happened(rig, "descaling", BOILER, "descaling", action="false")
    happened(rig, "attack", BOILER, "setpoint-raised")
    teach(rig)
    outcome = rig.text("/teach", "#outcome")
    assert "nothing that was checked got worse" in outcome
    assert "Not judged, not taught. Alerts, critical Alerts, critical" in outcome

    running = Model.load(tmp_path / "run-2/model.onnx").id
    rig.send(status(model=running), topic=STATUS)
    happened(rig, "warm", COLD_STORE, "cooling-off", action="false")
    teach(rig, ["warm"])
    outcome = rig.text("/teach", "#outcome")
    assert f"Then on the gateway {running}" in outcome
    assert re.search("Look before you install it.*Quiet: setpoint of sensors/boiler.*Forgotten", outcome)


def test_a_lasting_change_is_accepted_and_stops_asking(rig, tmp_path):
    samples = site_after_history()[0].run(LIVE + 9000, [Event(BOILER, "descaling", LIVE + 3000, 9000)])
    rig.send(alert("moved", source=BOILER))
    publish_records(rig, "moved", list(map(json.loads, lines([e for e in samples if e.source == BOILER]))))
    assert "Accept as the new normal" in rig.text("/incidents/moved", "#judgement")
    rig.post("/incidents/moved", action="new-normal")
    assert [each["id"] for each in rig.incidents(state="new-normal")] == ["moved"]
    assert not rig.incidents(state="attack")
    teach(rig)
    assert re.search(r"New normal, taught. Normal at.* Alerts, \w+ Quiet", rig.text("/teach", "#outcome"))


def test_stopping_the_console_in_a_lesson_leaves_no_draft(rig, tmp_path, monkeypatch):
    # The learner waits in the middle of writing its run.
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, time\n"
        "sys.addaudithook(lambda e, a: e == 'open' and str(a[0]).endswith('report.html')"
        " and '.draft-' in str(a[0]) and time.sleep(600))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    happened(rig, "valve", SKID, "overpressure", action="false")
    rig.post("/teach", id="valve")
    try:
        wait_for(lambda: list(tmp_path.glob("run-2/.draft-*/held-out.jsonl")), "the draft")
        assert list(tmp_path.glob("cps-lesson-*"))
    finally:
        rig.console.teacher.stop()
    assert not [*tmp_path.glob("run-2"), *tmp_path.glob("cps-lesson-*")]
