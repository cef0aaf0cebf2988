import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from cps_edge.input.settings import InputSettings
from cps_train.cli.main import main
from cps_train.demo.files import write_history, write_log
from cps_train.demo.scenario import TRAINED_ATTACKS, UNTRAINED_ATTACK, Scenario
from cps_train.demo.waterworks import CONTROLLER, Waterworks
from cps_train.plan.draw import draw_plan


@pytest.fixture(scope="module")
def plant():
    samples = Scenario(seed=1).attacked((*TRAINED_ATTACKS, UNTRAINED_ATTACK) * 4, hours_between=1)
    table = pd.DataFrame([{"time": each.time, **each.readings, "state": each.state} for each in samples])
    return table.assign(gap=table.time.diff())


def test_the_seed_decides_the_history():
    first, again, other = (Scenario(seed).attacked(TRAINED_ATTACKS, 0.1) for seed in (1, 1, 2))
    assert first == again != other


def test_the_controller_holds_the_pressure_and_gas_is_conserved():
    table = pd.DataFrame([each.readings for each in Scenario().normal(hours=24)])
    assert (table.pressure - table.setpoint).abs().max() < 1
    assert set(table.relief_valve) == {"shut"}
    gained = (table.flow_in - table.flow_out).rolling(30).sum()
    assert gained.corr(table.pressure.diff(30)) > 0.9


def test_an_injected_setpoint_lifts_the_relief_valve(plant):
    assert set(plant.state[plant.relief_valve == "open"]) == {"command-injection"}


def test_replay_and_flooding_show_only_over_time(plant):
    readings = plant.select_dtypes("number").drop(columns=["time", "gap"])
    normal, subtle = readings[plant.state == "normal"], readings[plant.state.isin(["replay", "flooding"])]
    assert np.mean((subtle >= normal.min()) & (subtle <= normal.max())) > 0.99
    assert set(plant.state[readings.duplicated()]) == {"replay"}
    assert set(plant.state[plant.gap < 5]) == {"flooding"}


def test_the_files_follow_each_other_and_training_lacks_one_attack(tmp_path):
    assert main(["demo", "--files-only", "-o", str(tmp_path)]) == 0
    history = pd.read_csv(tmp_path / "history.csv")
    assert set(history.state) == {"normal", *TRAINED_ATTACKS}
    normal, attacks = (
        [json.loads(line) for line in (tmp_path / name).read_bytes().splitlines()]
        for name in ("normal.jsonl", "attacks.jsonl")
    )
    assert attacks[0]["timestamp"] - normal[-1]["timestamp"] == pytest.approx(10, abs=1)
    assert "state" not in attacks[0]


def test_the_example_history_is_the_simulators(tmp_path, pytestconfig):
    write_history(tmp_path / "again.csv", Scenario().attacked(TRAINED_ATTACKS * 4, hours_between=0.45))
    shipped = pd.read_csv(pytestconfig.rootpath / "examples/pipeline.csv")
    pd.testing.assert_frame_equal(shipped, pd.read_csv(tmp_path / "again.csv"), rtol=1e-3)


def test_it_replaces_its_own_files_and_nobody_elses(tmp_path, capsys):
    for _ in range(2):
        assert main(["demo", "--files-only", "-o", str(tmp_path / "demo")]) == 0
    (tmp_path / "history.csv").write_text("mine")
    assert main(["demo", "--files-only", "-o", str(tmp_path)]) == 1
    assert "left alone" in capsys.readouterr().err
    assert (tmp_path / "history.csv").read_text() == "mine"


def test_without_its_broker_it_names_the_extra(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "amqtt", None)
    assert main(["demo", "-o", str(tmp_path)]) == 1
    assert ".[demo]" in capsys.readouterr().err


def test_the_demo_catches_every_attack_and_ends_by_itself(tmp_path):
    pytest.importorskip("amqtt")
    done = subprocess.run(
        [sys.executable, "-m", "cps_train", "demo"], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert "9 of 9 attacks opened an alert" in done.stdout
    assert '"source":"sensors/room10"' in done.stdout
    assert re.search(r"false-reading: level is [\d.]+ \w+ what sensors/gauge", done.stdout)
    assert "Alerts in normal running: 0." in done.stdout
    assert "Stopped after" in (tmp_path / "cps-demo/gateway.log").read_text()
    assert "sensors/boiler" in (tmp_path / "cps-demo/run/report.html").read_text("utf-8")


def test_a_controller_that_switches_like_clockwork_is_not_taken_for_a_polled_sensor(tmp_path):
    write_log(tmp_path / "site.jsonl", list(Waterworks(1.8e9).run(1.8e9 + 2 * 86_400)))
    routes = draw_plan([tmp_path / "site.jsonl"], InputSettings()).plan.routes
    assert [topic for route in routes if route.command for topic, _ in route.topics] == [CONTROLLER]
