"""Limits that follow from the budget, and that a few bad stretches of the history do not spoil."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from cps_edge.model.session import Model
from cps_train.recipes.auto.limits import BLOCKS, Chart, Residuals, Risk, learn_limits, return_level
from tests.plant import START, train
from tests.train.auto.plants import TROUBLE, Gateway, opened

BAD = (400, 900, 1400)


def well(records, seed=0, pace=300):
    """Two slow readings, with two decimals although they are over 10."""
    random = np.random.default_rng(seed)
    level, flow = lfilter([1], [1, -0.9], random.normal(0, 0.2, (2, records))) + np.array([[15], [40]])
    times = START + pace * (seed * 3000 + np.arange(records))
    return pd.DataFrame({"timestamp": times, "level": level.round(2), "flow": flow.round(2)})


def spoiled(table, starts):
    for start in starts:
        table.loc[start : start + 29, "flow"] += 10
    return table


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(spoiled(well(2700), BAD), tmp_path_factory.mktemp("well"))


def first_alert(model, table):
    return next(iter(opened(Gateway(model).send(table)[1])), None)


@pytest.mark.parametrize("draw", ["exponential", "gumbel", "rayleigh"])
def test_a_return_level_is_passed_about_as_often_as_it_says(draw):
    sample = getattr(np.random.default_rng(0), draw)
    levels = [return_level(np.sort(sample(size=BLOCKS))[::-1], 200, False) for _ in range(300)]
    passed = np.mean(sample(size=(300, 2000)) > np.array(levels)[:, None])
    assert 0.1 / 200 < passed < 1.5 / 200


def test_a_smaller_budget_widens_the_limits_on_hourly_data_and_may_outrun_the_history(tmp_path, capsys):
    def widths(budget):
        path = train(well(700, pace=3600), tmp_path / budget, "--false-alerts-per-day", budget)
        kind = Model.load(path).manifest.kind
        pairs = zip(kind.checks, kind.default.limits, strict=True)
        return np.array([own.above[0] for check, own in pairs if check.kind == "dynamics"])

    usual = widths("1")
    assert "too short to promise" not in capsys.readouterr().out
    assert (widths("0.05") > usual).all()
    assert "too short to promise 0.05 false alerts a day" in " ".join(capsys.readouterr().out.split())


def test_a_history_that_is_one_record_short_of_three_days_is_not_called_too_short(tmp_path, capsys):
    train(well(5760, pace=60), tmp_path)
    assert "too short to promise" not in capsys.readouterr().out


def test_an_attack_that_the_history_holds_three_times_is_listed_and_still_caught(model):
    assert len(re.findall(r"keep = \[", (model.parent / "run/report.html").read_text())) == len(BAD)
    alert = first_alert(model, spoiled(well(300, 1), [TROUBLE]))
    assert TROUBLE <= alert["row"] <= TROUBLE + 1
    assert alert["fields"][0] == "flow"


def test_without_a_clock_a_few_bad_rows_blind_no_field_and_many_odd_ones_keep_to_the_budget(tmp_path):
    def flagged(history, table, name):
        model = train(history.drop(columns="timestamp"), tmp_path / name, "--holdout", "0")
        return Gateway(model).send(table)[0].mean()

    assert flagged(spoiled(well(8000), [400]), spoiled(well(30, 1), [0]), "few") == 1
    spiky = pd.DataFrame(np.random.default_rng(0).random((6000, 8)) < 0.005).add_prefix("alarm") * 1
    spiky["timestamp"] = START + np.arange(6000)
    assert flagged(spiky[:4000], spiky[4000:], "many") < 0.01


def test_the_listed_setting_keeps_a_stretch(model, tmp_path):
    keep = re.search(r"keep = \[.*?\]", (model.parent / "run/report.html").read_text())[0]
    (tmp_path / "plant.toml").write_text(f'[[fields]]\nname = "flow"\n{keep}')
    kept = train(spoiled(well(2700), BAD), tmp_path, "--config", str(tmp_path / "plant.toml"))
    assert first_alert(kept, spoiled(well(300, 1), [TROUBLE])) is None


def test_a_freeze_at_a_round_value_is_alerted_as_soon_as_any_other(model):
    def delay(value):
        table = well(400, 1)
        table.loc[TROUBLE:, "level"] = table.loc[TROUBLE - 1, "level"].round(1) + value
        return first_alert(model, table)["row"] - TROUBLE

    assert delay(0) <= delay(0.01) + 1 < 15


def test_one_replayed_reading_is_alerted_beside_a_live_one(model):
    table = well(300, 1)
    earlier = 20 + np.abs(table["level"][20:80] - table["level"][TROUBLE]).argmin()
    table.loc[TROUBLE:, "level"] = table["level"][earlier : earlier + 100].to_numpy()
    alert = first_alert(model, table)
    assert TROUBLE < alert["row"] < TROUBLE + 50
    assert (alert["reasons"][0]["field"], alert["reasons"][0]["check"]) == ("level", "repeat")


def test_a_lone_field_that_is_rounded_live_is_no_replay(tmp_path):
    def lone(records, seed):
        table = well(records, seed)[["timestamp", "level"]]
        return table.assign(level=table["level"] + np.random.default_rng(seed).normal(0, 0.01, records))

    flags, _ = Gateway(train(lone(1500, 0), tmp_path)).send(lone(1000, 1).round(1))
    assert not flags.any()


def test_noise_may_grow_with_the_level(tmp_path):
    def analyser(levels, seed):
        noise = np.random.default_rng(seed).normal(0, 0.03, len(levels))
        times = START + 3600 * (seed * 1000 + np.arange(len(levels)))
        return pd.DataFrame({"timestamp": times, "gas": (levels * (1 + noise)).round(2)})

    model = train(analyser(20 + 3 * np.sin(np.arange(1000) / 60), 0), tmp_path)
    flags, _ = Gateway(model).send(analyser(np.geomspace(20, 120, 2000), 1))
    assert flags.mean() < 0.01


def test_a_device_gets_wider_limits_on_a_site_whose_other_devices_may_be_flagged_too(tmp_path):
    def widths(devices):
        history = pd.concat([well(700, 0, 3600).assign(_source=f"well{at}") for at in range(devices)])
        kind = Model.load(
            train(history, tmp_path / str(devices), "--false-alerts-per-day", "100")
        ).manifest.kind
        pairs = zip(kind.checks, kind.baselines["well0"].limits, strict=True)
        return np.array([own.above[0] for check, own in pairs if check.kind == "dynamics"])

    assert (widths(6) > 1.05 * widths(1)).all()


def test_an_error_at_rest_is_well_inside_the_limits_of_averages_that_a_spike_has_skewed():
    errors, everywhere = np.zeros(4000), np.ones(4000, dtype=bool)
    errors[2000] = 100
    residuals = Residuals(errors, Chart(cancels=True), 0.001)
    limits = learn_limits(residuals, everywhere, ~everywhere, Risk(10_000, 0), 60)
    assert limits.centre <= min(limits.below[1:]) / 2
