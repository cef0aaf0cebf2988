"""The detector with no labels, on a simulated tank."""

import numpy as np
import pytest

from cps_train.cli.main import main
from tests.plant import gateway_results, tank, train


def plant(rows=4000, seed=0, jitter=False):
    """With a counter that pauses, a totaliser that resets, and a bearing that keeps warming."""
    table = tank(rows, seed=seed, attacks=()).drop(columns="state")
    table["timestamp"] += np.random.default_rng(seed).uniform(-0.01, 0.01, rows).round(3) * jitter
    table["run_seconds"] = 50_000 + table["pump"].cumsum()
    table["total"] = (table["flow"].clip(0) / 10).groupby(table.index // 3300).cumsum().round(2)
    table["bearing"] = (30 + table.index / 200 + np.random.default_rng(seed).normal(0, 0.1, rows)).round(2)
    return table


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return train(plant(), tmp_path_factory.mktemp("unlabelled")).parent


@pytest.fixture
def later():
    return plant(9000, seed=1).iloc[8000:].reset_index(drop=True).astype({"timestamp": float})


def verdicts(folder, table):
    return [each.verdict for each in gateway_results(folder / "model.onnx", table) if each.verdict]


def flagged(folder, table):
    return np.array([verdict.attack for verdict in verdicts(folder, table)])


def test_it_holds_on_much_later_data(folder, later):
    assert flagged(folder, later).mean() <= 0.01


def test_it_holds_when_live_values_are_rounded_more_coarsely(folder, later):
    assert flagged(folder, later.round(2).round({"total": 0})).mean() <= 0.01


def test_counters_and_drifting_fields_are_named(folder):
    notes = (folder / "run/run.json").read_text()
    assert "Counters, checked by their rate: 'run_seconds', 'total'." in notes
    assert "limits follow them closely: 'bearing'." in notes


@pytest.mark.parametrize(
    ("field", "attack"),
    [
        ("pressure", lambda values: values + 0.03),
        ("level", lambda values: values.iloc[0]),
        ("total", lambda values: values + 30 * np.arange(len(values))),
        ("bearing", lambda values: values + 5 * (np.arange(len(values)) % 2)),
    ],
)
def test_attacks_it_never_saw_are_flagged_with_their_field(folder, later, field, attack):
    later.loc[500:559, field] = attack(later.loc[500:559, field])
    during = [verdict for verdict in verdicts(folder, later)[500:560] if verdict.attack]
    assert len(during) > 30
    assert {(verdict.label, verdict.closest) for verdict in during} == {("unknown", None)}
    assert np.mean([field in [reason.field for reason in verdict.reasons] for verdict in during]) > 0.8


def test_a_flag_ends_with_its_cause(folder, later):
    later.loc[500:559, "pressure"] += 0.3
    assert flagged(folder, later)[580:].sum() == 0


def test_a_loop_of_normal_records_is_flagged(folder, later):
    readings = later.columns.drop("timestamp")
    later.loc[500:559, readings] = np.tile(later.loc[490:499, readings], (6, 1))
    checks = {reason.check for verdict in verdicts(folder, later)[510:560] for reason in verdict.reasons}
    assert checks & {"replay", "repeat"}


def test_flooding_shows_in_the_pace(tmp_path, later):
    folder = train(plant(jitter=True), tmp_path).parent
    later.loc[500:, "timestamp"] = later.loc[500, "timestamp"] + np.arange(500) / 10
    assert "seconds since the last record" in [
        reason.field for reason in verdicts(folder, later)[540].reasons
    ]


def test_a_setting_that_rose_once_keeps_its_range_and_a_reading_may_not_vanish(tmp_path, later):
    table = plant()
    table["limit"] = np.where(table.index < 500, 50, 51)
    table.loc[700, "flow"] = np.nan
    train(table, tmp_path)
    later["limit"] = np.where(later.index // 100 == 2, 0, 51)
    later.loc[[400, *range(600, 700)], "flow"] = np.nan
    flags = flagged(tmp_path, later)
    assert flags[200:300].all()
    assert flags[603:700].all()
    assert not flags[400]


def test_evaluate_takes_a_file_with_no_labels_as_normal(folder, later, tmp_path, capsys):
    later.to_csv(tmp_path / "later.csv", index=False)
    assert main(["evaluate", str(folder / "model.onnx"), str(tmp_path / "later.csv")]) == 0
    assert f"False alarms: {flagged(folder, later).mean():.2%}" in capsys.readouterr().out


def test_relations_give_way_to_the_size_limit(folder, later, tmp_path):
    limit = (folder / "model.onnx").stat().st_size - 1000
    assert train(plant(), tmp_path, "--max-size", str(limit)).stat().st_size <= limit
    assert flagged(tmp_path, later.assign(flow=50)).all()


def test_too_short_a_history_is_refused_with_what_is_needed(tmp_path, capsys):
    plant(100).to_csv(tmp_path / "short.csv", index=False)
    assert main(["fit", str(tmp_path / "short.csv"), "-o", str(tmp_path / "run")]) == 1
    assert "75 normal training rows, and 1.00% false alarms takes at least 200" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
