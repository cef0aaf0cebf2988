"""A labelled model on traffic that is slightly unlike its history, through the gateway's pipeline."""

from dataclasses import replace

import numpy as np
import pytest

from cps_edge.alerts.flag import Flag
from cps_train.data.config import Config
from cps_train.data.load import load_dataset, load_rows
from cps_train.demo.files import write_history
from cps_train.demo.scenario import Scenario
from cps_train.evaluation.assess import assess
from cps_train.evaluation.judging import judge_rows
from cps_train.recipes.auto import alerts
from cps_train.recipes.auto.variation import rounded, varied
from cps_train.runs.fit import Settings, fit_run

ATTACKS = ("replay", "flooding")


def chance(rows):
    return np.random.default_rng(0).random(len(rows))


UNTIDY = {
    "jitter": lambda rows: replace(rows, times=np.maximum.accumulate(rows.times + 3 * chance(rows))),
    "faster": lambda rows: replace(rows, times=rows.times[0] + 0.85 * (rows.times - rows.times[0])),
    "duplicates": lambda rows: rows.take(np.arange(len(rows)).repeat(1 + (chance(rows) < 0.05))),
    "three digits": lambda rows: replace(rows, values=rounded(rows.values, 3)),
}


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """The history, its model, and later normal and attacked rows."""
    scenario, folder = Scenario(0), tmp_path_factory.mktemp("untidy")
    write_history(folder / "history.csv", scenario.attacked(ATTACKS * 8, hours_between=0.6))
    write_history(folder / "normal.csv", scenario.normal(hours=4))
    write_history(folder / "attacked.csv", scenario.attacked(ATTACKS * 3, hours_between=0.3))
    dataset = load_dataset([folder / "history.csv"], Config(label="state"), holdout=0.05)
    model = fit_run(dataset, Settings()).model
    later = (
        load_rows([folder / name], model.manifest.kind, Config()) for name in ("normal.csv", "attacked.csv")
    )
    return dataset, model, *later


@pytest.mark.parametrize("untidy", UNTIDY)
def test_it_is_not_taken_for_an_attack_and_hides_none(plant, untidy):
    _, model, normal, attacked = plant
    verdicts = assess(model, UNTIDY[untidy](normal)).published.confusion[0]
    assert sum(verdicts[1:-1]) < 0.015 * sum(verdicts)
    recalls = {each.name: each.recall for each in assess(model, UNTIDY[untidy](attacked)).published.classes}
    assert min(recalls[attack] for attack in ATTACKS) > 0.7


@pytest.mark.parametrize(("confidence", "likely"), [(0.7, 0.5), (0.3, 0.0)])
def test_doubtful_flags_open_an_alert_only_if_attacks_would_otherwise_be_missed(
    plant, monkeypatch, confidence, likely
):
    _, model, _, attacked = plant
    flags = {
        row: Flag(attacked.times[row], "replay", confidence, (0,))
        for row in np.flatnonzero(attacked.labels > 0).tolist()
    }
    monkeypatch.setattr(alerts, "judge_rows", lambda *args: replace(judge_rows(*args), flags=flags))
    assert alerts.choose_alert_rule(model, attacked, per_day=1)[0].likely == likely


@pytest.mark.parametrize("seed", range(3))
def test_a_varied_row_keeps_its_label_its_words_and_its_order(plant, seed):
    rows, fields = plant[0].train, plant[0].fields
    copies, origins = varied(rows, fields, rows.labels > 0, np.random.default_rng(seed))
    words = [field.vocabulary is not None for field in fields]
    assert (copies.labels == rows.labels[origins]).all()
    assert (copies.values[:, words] == rows.values[origins][:, words]).all()
    assert copies.values[copies.labels == 0] == pytest.approx(
        rows.values[origins][copies.labels == 0], rel=0.005
    )
    assert all((np.diff(copies.times[own]) >= 0).all() for _, own in copies.by_stream())


def test_rounding_to_three_digits():
    values = np.array([1234.5, -0.012345, 0, np.nan, 99.96])
    assert rounded(values, 3) == pytest.approx([1230, -0.0123, 0, np.nan, 100], nan_ok=True)
