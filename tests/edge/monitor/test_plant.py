"""Alerts with trained models, and with a real gateway and broker."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from cps_edge.config import Config
from cps_edge.detect.mutes import Mute
from cps_edge.input.record import Message
from cps_edge.model.session import Model
from cps_edge.service.monitor import Monitor
from cps_train.cli.main import main
from tests.plant import ATTACK_RECORD, NORMAL_RECORD, START


@pytest.fixture
def monitored(broker, start_edge, model, tmp_path):
    """A gateway in shadow mode that has seen an attack, bad input and a silent source."""
    config = tmp_path / "config.toml"
    config.write_text('status_seconds = 0.2\n[alerts]\nshadow = true\nsilent_after = 2\nevidence = "kept"\n')
    peer = broker.collect("cps/gw/#")
    start_edge("run", "--broker", broker.url, "--model", model, "--id", "gw", "--config", config).online()
    broker.publish("sensors/tank", [NORMAL_RECORD] * 5 + [ATTACK_RECORD] * 12)
    broker.publish("sensors/broken", [{"level": 5}] * 6)
    for label in ("tamper", "input-rejected", "source-silent"):
        peer.wait_until(lambda alert, label=label: alert["label"] == label, "cps/gw/alerts")
    return peer


def run_example(pytestconfig, name, messages, *arguments):
    script = pytestconfig.rootpath / "examples/monitoring" / name
    lines = "".join(json.dumps(each) + "\n" for each in messages)
    command = [sys.executable, script, *arguments]
    return subprocess.run(command, input=lines, capture_output=True, text=True, check=True).stdout


def test_a_gateway_raises_trial_alerts_and_keeps_evidence_beside_its_config(monitored, tmp_path):
    alerts = monitored.json("cps/gw/alerts")
    assert all(alert["trial"] for alert in alerts)
    opened = {alert["label"]: alert for alert in alerts if alert["state"] == "open"}
    assert opened["source-silent"]["source"] == "sensors/tank"
    assert opened["input-rejected"]["source"] == "sensors/broken"
    kept = (tmp_path / "kept" / opened["tamper"]["evidence"]).read_text().splitlines()
    assert [json.loads(line)["setpoint"] for line in kept] == [20] * 5 + [80] * 12


def test_the_examples_turn_alerts_into_findings_and_status_into_metrics(monitored, pytestconfig, tmp_path):
    alerts = monitored.json("cps/gw/alerts")
    attack = next(each for each in alerts if each["attack"]) | {"technique": "T0836", "trial": False}
    *trials, real = map(json.loads, run_example(pytestconfig, "ocsf.py", [*alerts, attack]).splitlines())
    assert [each["finding_info"]["uid"] for each in trials] == [each["incident"] for each in alerts]
    assert not any(each["is_alert"] for each in trials)
    assert (real["type_uid"], real["is_alert"]) == (200401, True)
    assert real["finding_info"]["attacks"] == [{"technique": {"uid": "T0836"}}]

    status = monitored.wait_until(lambda each: each["counters"]["rejected"] == 6, "cps/gw/status")
    run_example(
        pytestconfig, "prometheus.py", [status, {"id": 'a"b', "state": "offline"}], tmp_path / "m.prom"
    )
    metrics = (tmp_path / "m.prom").read_text()
    assert '# TYPE cps_verdicts_total counter\ncps_verdicts_total{gateway="gw"} 17\n' in metrics
    assert 'cps_online{gateway="gw"} 1\ncps_online{gateway="a\\"b"} 0\n' in metrics


def test_a_recalibrated_sensor_is_named_and_muting_it_leaves_the_attacks(real_data, tmp_path):
    folder, run = real_data / "batadal", str(tmp_path / "run")
    assert main(["fit", str(folder / "BATADAL_dataset03.csv.xz"), "--preset", "batadal", "-o", run]) == 0
    assert main(["export", run, "-o", str(tmp_path / "model.onnx")]) == 0
    model = Model.load(tmp_path / "model.onnx")
    table = pd.read_csv(folder / "BATADAL_dataset04.csv.xz", skipinitialspace=True)
    times = pd.to_datetime(table.DATETIME, format="%d/%m/%y %H")
    intervals = pd.read_csv(folder / "attack_intervals.csv")
    attacks = [times.between(each.start, each.end_inclusive) for each in intervals.itertuples()]

    def watch_over(factor, mutes=()):
        rows = table.assign(P_J300=table.P_J300 * factor, DATETIME=times.map(pd.Timestamp.timestamp))
        messages = [Message("net", json.dumps(row).encode(), START) for row in rows.to_dict("records")]
        published = []
        monitor = Monitor(Config(id="gw", mute=mutes), model, published.append)
        for start in range(0, len(messages), 50):
            monitor.handle(messages[start : start + 50])
            monitor.tick(start / 1000, listening=True)
        alerts, verdicts = (
            [json.loads(each.payload) for each in published if each.topic == f"cps/gw/{name}"]
            for name in ("alerts", "verdicts/net")
        )
        opened = times.isin([pd.Timestamp(each["time"][:-1]) for each in alerts if each["state"] == "open"])
        assert all(opened[attack].any() for attack in attacks)
        flagged = np.array([each["attack"] and not each.get("muted") for each in verdicts])
        shifts = {each["detail"] for each in alerts if "detail" in each and not each.get("health")}
        return monitor.status()["drift"].drifting, shifts, np.mean(flagged[~np.any(attacks, axis=0)])

    drifting, shifts, usual = watch_over(1)
    assert "P_J300" not in drifting
    assert not shifts
    drifting, shifts, _ = watch_over(1.02)
    assert "P_J300" in drifting
    assert any("P_J300" in each for each in shifts)
    *_, muted = watch_over(1.02, (Mute(field="P_J300", until=datetime(2100, 1, 1, tzinfo=UTC)),))
    assert muted == pytest.approx(usual, abs=0.02)
