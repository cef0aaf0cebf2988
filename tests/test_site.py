"""A whole simulated site, from its messages to alerts on the right device."""

import json
import math
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from cps_edge.cli.main import main as edge
from cps_edge.input.record import Message
from cps_edge.model.session import Model
from cps_train.cli.main import main
from cps_train.demo.scenario import Scenario
from cps_train.demo.site import ATTACKS, BOILER, COLD_STORE, SKID, Event
from tests.brokers import wait_for
from tests.edge.input.feeding import Feeder
from tests.edge.monitor.rig import Rig, told
from tests.plant import START, tank
from tests.site import DAY, HOUR, LIVE, fit_and_export, later, site_after_history, write


def payload(sample):
    return {"timestamp": sample.time, **sample.readings}


def fed(model, samples):
    feeder = Feeder(Model.load(model))
    messages = [Message(e.source, json.dumps(payload(e)).encode(), e.time, monotonic=e.time) for e in samples]
    feeder.take(messages, math.inf)
    return feeder


def alerted(feeder):
    return {alert.source for alert in feeder.alerts() if alert.state == "open"}


def table_of(samples, source=None):
    chosen = [each for each in samples if source in (None, each.source)]
    return pd.DataFrame([payload(each) | ({} if source else {"device": each.source}) for each in chosen])


def test_four_commands_and_no_config_alert_on_the_right_device(start_broker, start_edge, tmp_path):
    broker = start_broker("max_queued_messages 100000")
    site, history = site_after_history()
    scenario = Scenario()
    pipeline = scenario.normal(hours=24)
    recorder = start_edge(
        "record",
        "--broker",
        broker.url,
        "-o",
        tmp_path / "site.jsonl",
        "--rows",
        len(history) + len(pipeline),
    ).wait_log("Listening")
    peer = broker.collect("cps/gw/alerts", "cps/gw/status")

    def publish(samples):
        for source in {each.source for each in samples}:
            peer.publish(source, [payload(each) for each in samples if each.source == source])

    publish([*history, *pipeline])
    assert recorder.wait() == 0
    listed = [line.split() for line in recorder.stderr.splitlines() if line.startswith("sensors/")]
    assert len(listed) == 13
    assert [SKID, "11,520"] in listed

    model = fit_and_export(tmp_path, tmp_path / "site.jsonl")
    start_edge("run", "--broker", broker.url, "--model", model, "--id", "gw").online()
    events = [Event(*attack, LIVE + HOUR, 1200) for attack in ATTACKS]
    live = [*site.run(LIVE + 2 * HOUR, events), *scenario.attacked(["command-injection"], 0.5)]
    publish(live)
    peer.wait_until(lambda each: each["counters"]["verdicts"] == len(live), "cps/gw/status")
    opened = {each["source"] for each in peer.json("cps/gw/alerts") if each["state"] == "open"}
    assert opened == {COLD_STORE, SKID, BOILER, "sensors/pipeline"}


def test_normal_days_raise_at_most_one_alert_each_on_the_whole_site(site_model):
    assert sum(each.state == "open" for each in fed(site_model, later(48)).alerts()) <= 2


def test_the_model_is_one_valid_file_with_a_baseline_for_each_source(site_model):
    onnx.checker.check_model(site_model, full_check=True)
    kinds = {kind.name: kind for kind in Model.load(site_model).manifest.kinds}
    assert {name: len(kind.baselines) for name, kind in kinds.items()} == {"boiler": 1, "room": 10, "skid": 1}
    page = BeautifulSoup((site_model.parent / "run/report.html").read_text("utf-8"), "html.parser")
    assert COLD_STORE in page.text


def test_a_reason_gives_the_devices_own_range(site_model):
    feeder = fed(site_model, later(1, Event(COLD_STORE, "cooling-off", LIVE + 2400, HOUR)))
    reason = [each for each in feeder.answers() if each.source == COLD_STORE][-1].reasons[0]
    assert reason.field == "temp"
    assert 2 < reason.normal[0] < reason.normal[1] < 6


def test_a_new_device_of_a_known_kind_is_judged_by_the_kinds_limits_and_status_says_so(site_model):
    rig = Rig(Model.load(site_model))
    samples = [payload(each) for each in later(3) if each.source == "sensors/room4"]
    assert rig.publish("sensors/annexe", *samples[:-5]) + rig.wait() == []
    assert rig.status()["sources"]["sensors/annexe"].items() >= {"kind": "room", "new": True}.items()
    hot = rig.publish("sensors/annexe", *(each | {"temp": 90} for each in samples[-5:]))
    assert ("open", "sensors/annexe", "unknown") in told(hot)


def test_a_device_of_no_known_kind_raises_a_single_alert(site_model):
    rig, alerts = Rig(Model.load(site_model)), []
    for n in range(30):
        alerts += rig.publish("sensors/chiller", {"temp": n, "pressure": 2, "rpm": 900}) + rig.wait(100)
    assert [each for each in told(alerts) if each[1] == "sensors/chiller"] == [
        ("open", "sensors/chiller", "new-source")
    ]


def test_a_known_device_that_is_silent_from_the_start_is_reported(site_model):
    rig, alerts = Rig(Model.load(site_model)), []
    for sample in later(0.5):
        alerts += rig.wait(sample.time - LIVE - rig.now)
        if sample.source != BOILER:
            alerts += rig.publish(sample.source, payload(sample))
    assert told(alerts) == [("open", BOILER, "source-silent")]


def test_a_gateway_does_not_wait_for_devices_on_another_gateways_topics(site_model):
    rig = Rig(Model.load(site_model), {"topics": [SKID]}, silent_after=5)
    assert {source for _, source, label in told(rig.wait(10)) if label == "source-silent"} == {SKID}


@pytest.mark.parametrize(("source", "event"), [(BOILER, "descaling"), (COLD_STORE, "cooling-off")])
def test_updating_one_device_leaves_the_others_verdicts_unchanged(site_model, tmp_path, source, event):
    samples = later(12, Event(source, event, LIVE + HOUR, 10 * HOUR))
    new = write(tmp_path / "new.jsonl", [each for each in samples if each.source == source])
    run = tmp_path / "run-2"
    assert main(["update", str(site_model.parent / "run"), str(new), "-o", str(run)]) == 0
    attacked = later(
        6, Event(source, event, LIVE + HOUR, 10 * HOUR), Event(SKID, "overpressure", LIVE + HOUR, 600)
    )
    before, after = fed(site_model, attacked), fed(run / "graph.onnx", attacked)

    def others(feeder):
        return [(e.key, e.label, e.confidence, e.reasons) for e in feeder.answers() if e.source != source]

    assert others(after) == others(before)
    assert source in alerted(before)
    assert SKID in (run / "report.html").read_text("utf-8")
    assert not [each for each in after.answers() if each.source == source][-1].attack
    assert main(["export", str(run), "-o", str(tmp_path / "model.onnx")]) == 0


@pytest.mark.parametrize(
    ("event", "answer"), [((BOILER, "descaling"), "false"), *((e, e[1]) for e in ATTACKS)]
)
def test_one_example_holds_for_fresh_repeats_and_spares_other_attacks(site_model, tmp_path, event, answer):
    source, turn = event[0], 2.3 * HOUR
    events = [Event(*event, LIVE + number * turn, 900) for number in range(1, 12)]
    events.append(Event(BOILER, "setpoint-raised", LIVE + 12 * turn, 900))
    samples = [each for each in later(30, *events) if each.source == source]
    example = write(tmp_path / "example.jsonl", [each for each in samples if each.time < LIVE + 1.5 * turn])
    words = "--incident", str(example), answer, "-o", str(tmp_path / "run")
    assert main(["update", str(site_model.parent / "run"), *words]) == 0

    def incidents(model):
        alerts = fed(model, [each for each in samples if each.time > LIVE + 1.5 * turn]).alerts()
        return list({each.incident: (each.started, each.severity, each.label) for each in alerts}.values())

    before, after = incidents(site_model), incidents(tmp_path / "run/graph.onnx")
    assert len(before) >= 10
    assert after == (before[-1:] if answer == "false" else [(*each[:2], answer) for each in before])


def test_update_adds_a_new_device_and_a_new_kind(site_model, tmp_path):
    samples = later(30)
    annexe = [replace(each, source="sensors/annexe") for each in samples if each.source == COLD_STORE]
    meter = [
        replace(each, source="sensors/meter", readings={"kw": each.readings["gas"], "hz": 50})
        for each in samples
        if each.source == BOILER
    ]
    new, run = write(tmp_path / "new.jsonl", [*annexe, *meter]), tmp_path / "run-2"
    assert main(["update", str(site_model.parent / "run"), str(new), "-o", str(run)]) == 0
    known = [name for kind in Model.load(run / "graph.onnx").manifest.kinds for name in kind.baselines]
    assert sorted(known) == sorted({each.source for each in (*samples, *annexe, *meter)})


def test_evaluate_gives_each_sources_figures(site_model, tmp_path, capsys):
    samples = later(3, Event(SKID, "overpressure", LIVE + HOUR, 1800))
    capsys.readouterr()
    assert main(["evaluate", str(site_model), str(write(tmp_path / "later.jsonl", samples)), "--json"]) == 0
    sources = {each["name"]: each for each in json.loads(capsys.readouterr().out)["sources"]}
    assert len(sources) == 12
    assert [name for name, each in sources.items() if each["false_alerts"]] == [SKID]


def test_check_lists_the_sources_and_compares_each_with_its_own_baseline(site_model, broker, start_edge):
    check = start_edge("check", site_model, "--broker", broker.url, "--seconds", 600).wait_log("Listening")
    broker.publish("sensors/chiller", [{"rpm": 1, "load": 2}] * 2)
    broker.publish(COLD_STORE, [{"temp": 21.01, "humidity": 45.1}] * 3)
    echo = broker.collect("sensors/#")
    broker.publish("sensors/last", [{"a": 1, "b": 2}] * 200)
    wait_for(lambda: len(echo.json()) == 200)
    assert check.stop() == 0
    report = " ".join(check.stdout.split())
    assert "sensors/chiller none fits" in report
    assert "21.01 100% outside training's range" in report.partition(f"Field of {COLD_STORE}")[2]


def test_one_table_with_a_source_column_is_a_site_and_a_short_device_is_named(tmp_path, capsys):
    history = [
        each for each in site_after_history()[1] if each.source in (COLD_STORE, "sensors/room1", BOILER)
    ]
    short = pd.DataFrame({"timestamp": START + np.arange(20), "device": "meter", "kw": np.arange(20) % 3})
    late = table_of(history, "sensors/room1")[-30:].assign(device="annexe")
    pd.concat([table_of(history), short, late]).to_csv(tmp_path / "all.csv", index=False)
    model = fit_and_export(tmp_path, tmp_path / "all.csv", "--source", "device")
    out = capsys.readouterr().out
    assert "Not covered by the model: 'meter', since the history is too short" in out
    assert "judged by their kind's limits: 'annexe'" in out
    samples = later(2, Event(COLD_STORE, "cooling-off", LIVE + HOUR, HOUR))
    assert alerted(fed(model, [each for each in samples if each.source in (COLD_STORE, BOILER)])) == {
        COLD_STORE
    }


def test_files_with_different_columns_are_different_kinds(tmp_path):
    history = [each for each in site_after_history()[1] if each.time > LIVE - 2 * DAY]
    table_of(history, SKID).to_csv(tmp_path / "skid.csv", index=False)
    table_of(history, BOILER).rename(columns={"timestamp": "Time"}).to_csv(
        tmp_path / "boiler.csv", index=False
    )
    model = fit_and_export(tmp_path, tmp_path / "skid.csv", tmp_path / "boiler.csv")
    samples = later(2, Event(SKID, "overpressure", LIVE + HOUR, 600))
    feeder = fed(model, [each for each in samples if each.source in (SKID, BOILER)])
    assert alerted(feeder) == {SKID}
    assert all(each.verdict for each in feeder.results)


def test_a_sensor_that_dies_for_the_last_quarter_is_named_and_fails_nothing(tmp_path, capsys):
    table = tank(attacks=()).drop(columns="state")
    table.loc[2250:, "flow"] = np.nan
    table.to_csv(tmp_path / "history.csv", index=False)
    fit_and_export(tmp_path, tmp_path / "history.csv")
    assert "750 rows\nThose rows lack 'flow'." in capsys.readouterr().out


@pytest.mark.parametrize("command", ["run", "predict", "check", "bench"])
def test_a_second_model_is_an_error(command, capsys):
    with pytest.raises(SystemExit):
        edge([command, "--model", "a.onnx", "--model", "b.onnx"])
    assert "one model" in capsys.readouterr().err


def test_slow_change_raises_drift_for_its_device_among_hundreds(site_model):
    rig, samples = Rig(Model.load(site_model), {"topics": [COLD_STORE]}, wall=LIVE), later(42)
    office = [payload(each) for each in samples[:200] if each.source == "sensors/room4"]
    rig.play((0, f"sensors/office{n}", each) for each in office[:3] for n in range(400))
    alerts = rig.play(
        (at, COLD_STORE, payload(each) | {"temp": round(each.readings["temp"] + at / DAY / 8, 2)})
        for each in samples
        if each.source == COLD_STORE and (at := each.time - LIVE)
    )
    assert [(e.label, e.fields) for e in alerts if e.source == COLD_STORE] == [("drift", ("temp",))]


def test_a_device_whose_first_message_fits_another_kind_is_not_kept_in_that(site_model):
    rig = Rig(Model.load(site_model))
    rig.publish("sensors/annexe", {"temp": "Bad", "humidity": "Bad"})
    rig.publish("sensors/annexe", next(each.readings for each in later(1) if each.source == BOILER))
    assert [each["source"] for each in rig.verdicts] == ["sensors/annexe"]
    assert rig.status()["sources"]["sensors/annexe"]["kind"] == "boiler"


def test_a_device_past_the_tables_capacity_is_judged_without_its_past_under_one_alert(site_model):
    rig = Rig(
        Model.load(site_model), {"topics": ["sensors/x"], "input": {"limits": {"sources": 1}}}, wall=LIVE
    )
    samples = [each for each in later(1) if each.source == SKID]
    frozen = [
        (e.time - LIVE, f"sensors/{name}", payload(e) | samples[0].readings)
        for e in samples
        for name in "abc"
    ]
    opened = [(source, label) for state, source, label in told(rig.play(frozen)) if state == "open"]
    assert opened == [("gw", "many-sources"), ("sensors/a", "unknown")]
    assert len(rig.verdicts) == len(frozen)
    alerts = rig.publish("sensors/c", *[samples[0].readings | {"pressure": 9.5}] * 3)
    assert ("open", "sensors/c", "unknown") in told(alerts)
