import numpy as np
import pandas as pd
import pytest

from cps_edge.detect.encode import UNSEEN
from cps_edge.errors import UserError

ROWS = np.arange(336)
RANDOM = np.random.default_rng(3)
RUNNING = ROWS % 48 < 40

NO_FIELDS = {
    "n": ROWS + 1,
    "restarting": ROWS % 50,
    "with deleted rows": ROWS + ROWS // 40,
    "with a row twice": ROWS - (ROWS > 100),
    "countdown": 1000 - ROWS,
    "in tens": ROWS * 10,
    "shuffled": RANDOM.permutation(ROWS),
    "TransactionID": RANDOM.integers(10**8, size=336),
    "token": [f"{number:x}z" for number in RANDOM.integers(2**60, size=336)],
    "elapsed time": RANDOM.uniform(1, 2, 336).cumsum(),
    "empty": "",
}
FIELDS = {
    "run hours": RUNNING.cumsum(),
    "totaliser": RANDOM.integers(3, 9, 336).cumsum(),
    "resetting totaliser": (RUNNING * RANDOM.uniform(1, 2, 336)).cumsum() % 200,
    "request or response": ROWS % 2,
    "ramp": abs(ROWS % 40 - 20),
    "unit id": ROWS // 100,
    "ID fan speed": RANDOM.integers(10**4, size=336),
    "constant": 7,
}


def names(dataset):
    return {each.name for each in dataset.fields}


def test_identifiers_and_row_counters_are_left_out_but_physical_counters_stay(table, load, clean):
    dataset = load(table.assign(**NO_FIELDS, **FIELDS))
    assert names(dataset) == names(clean) | set(FIELDS)
    assert all(any(repr(name) in finding for finding in dataset.findings) for name in NO_FIELDS)


def test_a_counter_for_each_source_is_left_out(table, load, clean):
    dataset = load(table.assign(rtu=ROWS % 3, count=ROWS // 3 + 500 * (ROWS % 3)), source="rtu")
    assert names(dataset) == names(clean)
    assert dataset.train.source_names == ("0", "1", "2")


def test_keep_drop_and_text_settle_a_column(table, load):
    dataset = load(table.assign(n=ROWS), keep=["N"], drop=["Flow_m³/h", "level"], text=["pump"])
    assert {each.name: each.vocabulary for each in dataset.fields} == {
        "mode": ("auto", "Hand über", "off line"),
        "n": None,
        "pump": ("0", "1"),
    }
    with pytest.raises(UserError, match=r"no column 'levle' for --drop\. Did you mean 'level'"):
        load(table, drop=["levle"])


def test_one_auto_among_on_and_off_makes_a_column_text(table, load):
    dataset = load(table.assign(pump=["auto", *table.pump[1:].map({0: "off", 1: "on"})]))
    assert dataset.fields[-1].vocabulary == ("auto", "off", "on")


@pytest.mark.parametrize(
    "leak",
    [
        lambda attack: attack.astype(int),
        lambda attack: np.where(attack, ROWS // 24 + 1, 0),
        lambda attack: np.where(attack, "seen by the night shift", ""),
        lambda attack: RANDOM.random(336) + 2 * attack,
    ],
)
def test_a_column_that_gives_the_label_away_stops_the_fit_until_it_is_settled(leak, table, load):
    table["hint"] = leak(table.state != "normal")
    with pytest.raises(UserError, match=r"given away by 'hint'.*--drop.*--keep"):
        load(table)
    assert "hint" in names(load(table, keep=["hint"]))
    assert "hint" not in names(load(table, drop=["hint"]))


def test_columns_that_give_away_part_of_the_label_stop_the_fit(table, load):
    first, second = (ROWS // 20 == 3), (ROWS >= 200) & (ROWS < 240)
    table["state"] = np.where(first | second | (ROWS // 20 == 14), "replay", "normal")
    lagging = np.roll(first, 1) & first
    marks = {"north": second & (ROWS < 225), "south": second & (ROWS > 215), "attack_east": 0}
    with pytest.raises(UserError, match="given away by 'attack_east', 'north', 'south':"):
        load(table.assign(**marks, alarm=lagging))
    assert "alarm" in names(load(table.assign(alarm=lagging)))


def test_a_totaliser_does_not_give_away_one_long_attack(table, load):
    table["state"] = np.where(ROWS > 250, "replay", "normal")
    assert "totaliser" in names(load(table.assign(totaliser=FIELDS["totaliser"])))


@pytest.mark.parametrize("column", [{"ATT_FLAG": 0}, {"Label": ROWS % 2}, {"x": ["Normal", "odd"] * 168}])
def test_without_a_label_a_column_that_looks_like_one_stops_the_fit(column, table, load):
    table = table.drop(columns="state").assign(**column)
    with pytest.raises(UserError, match="looks like a label"):
        load(table, label=None)
    assert not load(table, label=None, drop=list(column)).train.labels.any()


def test_repeats_contradictions_and_thin_classes_are_reported(load):
    states = ["normal"] * 26 + ["early"] * 4 + ["normal"] * 8 + ["late"] * 2
    table = pd.DataFrame({"time": 1.7e9 + ROWS[:40], "x": [5, 5, 9] * 13 + [5], "state": states})
    findings = "\n".join(load(table, holdout=0.25).findings)
    assert "earlier one: 28 (93.3%)" in findings
    assert "another class: 30 (100.0%)" in findings
    assert "too few to learn well: 'early'" in findings
    assert "no figures: 'early'" in findings
    assert "never named: 'late'" in findings


def test_devices_that_share_a_clock_become_sources(table, load):
    both = pd.concat([table.assign(station="north"), table.assign(station="south")])
    assert load(both).train.source_names == ("north", "south")


def test_nothing_is_learned_from_the_test_rows(table, load):
    table.loc[300:, ["mode", "level", "state", "new"]] = "abort", 99.0, "late", 1.5
    dataset = load(table, holdout=0.25)
    _, level, mode, _ = dataset.fields
    assert level.high < 10
    assert mode.vocabulary == ("auto", "Hand über", "off line")
    assert [mode.vocabulary[int(code)] for code in dataset.train.values[:, 2]] == list(table["mode"][:252])
    assert dataset.test.values[-1, 2] == UNSEEN
    assert [each.name for each in dataset.train.classes] == ["normal", "replay"]
    assert dataset.test.classes[dataset.test.labels[-1]].name == "late"
