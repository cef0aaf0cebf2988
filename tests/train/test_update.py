import json
import shutil

import numpy as np
import pytest

from cps_edge.input.recording import recording_line
from cps_edge.model.session import Model
from cps_train.cli.main import main
from tests.plant import START, gateway_results, tank, train


def update(run, *arguments):
    assert main(["update", str(run), *map(str, arguments), "--jobs", "1"]) == 0
    return run.with_name("run-2")


def labels(run, table):
    return np.array([each.verdict.label for each in gateway_results(run / "graph.onnx", table)])


def recorded(table, path):
    rows = table.drop(columns="state", errors="ignore").to_dict("records")
    path.write_bytes(b"".join(recording_line(row, row["timestamp"], "sensors/tank") for row in rows))
    return path


def later(rows, seed, **options):
    return tank(rows, seed=seed, start=START + 100_000 * seed, **options)


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    return train(tank(attacks=()).drop(columns="state"), tmp_path_factory.mktemp("unlabelled"))


@pytest.fixture
def run(unlabelled, tmp_path):
    """A copy, far from the history that it was fitted on."""
    return shutil.copytree(unlabelled.parent / "run", tmp_path / "run")


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("auto", ""),
        ("pso-svm", "C = 10\nsigma = 1"),
        ("bdt-svm", ""),
        ("focal-lgbm", "rounds = 20"),
    ],
)
def test_every_recipe_learns_a_new_class_without_the_original_file(tmp_path, capsys, recipe, options):
    (tmp_path / "config.toml").write_text(f"keep = ['setpoint']\n[recipe]\n{options}")
    first = tank(1500, attacks=("tamper",)).drop(columns="timestamp")
    train(first, tmp_path, "--recipe", recipe, "--config", str(tmp_path / "config.toml"))
    (tmp_path / "history.csv").unlink()
    later(1000, 1, attacks=("spoof",)).replace({"mode": {"manual": "local"}}).to_csv(
        tmp_path / "new.csv", index=False
    )
    capsys.readouterr()
    new = update(tmp_path / "run", tmp_path / "new.csv")
    assert "Old and new on the same held-out rows" in capsys.readouterr().out
    assert Model.load(new / "graph.onnx").manifest.kind.provenance.recipe == recipe
    test = later(1000, 2)
    for attack in ("spoof", "tamper"):
        assert np.mean(labels(new, test)[test["state"] == attack] == attack) > 0.9


def test_a_class_that_gets_worse_is_named(model, tmp_path, capsys):
    run = shutil.copytree(model.parent / "run", tmp_path / "run")
    later(6000, 1, attacks=("tamper",)).replace({"state": {"tamper": "normal"}}).to_csv(
        tmp_path / "new.csv", index=False
    )
    capsys.readouterr()
    update(run, tmp_path / "new.csv")
    assert "tamper (by" in capsys.readouterr().out.partition("Got worse:")[2]


def test_a_recalibrated_sensor_is_learned_and_attacks_are_still_found(run, tmp_path):
    shifted, test = later(600, 1, attacks=()), later(1000, 2)
    for table in (shifted, test):
        table["pressure"] *= 1.03
    normal = test["state"] == "normal"
    assert np.mean(labels(run, test)[normal] != "normal") > 0.9
    flagged = labels(update(run, recorded(shifted, tmp_path / "week.jsonl")), test) != "normal"
    settled = normal.rolling(20, min_periods=1).min() == 1  # Scores take a few records to clear.
    assert flagged[settled].mean() < 0.01
    assert flagged[~normal].mean() > 0.9


def incidents(run, table):
    alerts = [alert for each in gateway_results(run / "graph.onnx", table) for alert in each.alerts]
    return [each.label for each in {each.incident: each for each in alerts}.values()]


def glitch(seed, field, value):
    table = later(160, seed, attacks=())
    table.loc[100:101, field] = value
    return table


def test_a_false_incident_however_short_is_not_raised_again(run, tmp_path, capsys):
    assert incidents(run, glitch(2, "setpoint", 40))
    new = update(run, "--incident", recorded(glitch(1, "setpoint", 40), tmp_path / "incident.jsonl"), "false")
    assert "Played to the new model, it is quiet" in capsys.readouterr().out
    assert not incidents(new, glitch(2, "setpoint", 40))


def test_a_glitch_called_false_does_not_blind_its_field(run, tmp_path):
    new = update(run, "--incident", recorded(glitch(1, "flow", 3000.5), tmp_path / "glitch.jsonl"), "false")
    lasting = later(200, 2, attacks=())
    lasting.loc[100:, "flow"] += 900
    assert incidents(new, lasting) == incidents(run, lasting) != []


def test_a_lesson_outlives_a_refit(run, tmp_path):
    taught = update(run, "--incident", recorded(glitch(1, "setpoint", 40), tmp_path / "a.jsonl"), "false")
    update(taught, recorded(later(600, 3, attacks=()), tmp_path / "week.jsonl"))
    assert not incidents(tmp_path / "run-3", glitch(2, "setpoint", 40))
    assert incidents(tmp_path / "run-3", glitch(2, "setpoint", 80))


def test_tampering_that_is_no_longer_caught_is_named(run, tmp_path, capsys):
    week = later(1200, 1, attacks=())
    week.loc[100:, "pressure"] += 0.6
    update(run, recorded(week, tmp_path / "week.jsonl"))
    table, _, worse = capsys.readouterr().out.partition("Got worse:")
    assert "Smallest simulated offset caught in pressure" in table
    assert "less tampering is caught" in worse


@pytest.mark.parametrize("verdict", ["flase", "", "Unknown"])
def test_a_slip_of_the_pen_is_no_new_class(run, tmp_path, verdict):
    evidence = recorded(later(200, 1, attacks=("spoof",)), tmp_path / "incident.jsonl")
    assert main(["update", str(run), "--incident", str(evidence), verdict]) == 1


def test_a_longer_export_does_not_leak_the_held_out_rows_and_keeps_its_sources(tmp_path, capsys):
    table = tank(4000, attacks=()).drop(columns="state")
    table["device"] = np.where(table.index % 2, "north", "south")
    train(table[:3000], tmp_path, "--source", "device")
    table.to_csv(tmp_path / "longer.csv", index=False)
    new = update(tmp_path / "run", tmp_path / "longer.csv")
    assert (
        "2,250 rows kept from before and 750 new ones, and tested on 750 and 250" in capsys.readouterr().out
    )
    held_out = [json.loads(line) for line in (new / "held-out.jsonl").read_text().splitlines()]
    assert all(row["device"] == ("north" if row["timestamp"] % 2 else "south") for row in held_out)


@pytest.mark.parametrize("name", ["forged pressure", "abnormal"])
def test_an_incident_given_a_class_is_named_next_time(run, tmp_path, name):
    new = update(run, "--incident", recorded(later(200, 1, attacks=("spoof",)), tmp_path / "a.jsonl"), name)
    repeat = later(200, 2, attacks=("spoof",))
    assert np.mean(labels(new, repeat)[150:170] == name) > 0.8
    assert incidents(new, repeat) == [name]
    assert name not in incidents(new, later(200, 2, attacks=("tamper",)))
