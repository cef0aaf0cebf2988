"""What the engineer knows and the history does not."""

import numpy as np
import pandas as pd
import pytest

from cps_edge.input.recording import recording_line
from cps_train.cli.main import main
from tests.plant import train
from tests.train.auto.plants import TROUBLE, Gateway, cistern, opened

CONFIG = """
source = "device"

[[fields]]
name = "Level"
source = "north"
max = 65

[[fields]]
name = "setpoint"
allow = [50, 75]

[[fields]]
name = "heat"
source = "s*"
ignore = true

[[fields]]
name = "inflow"
source = "south"
important = true
"""


def fit(folder, config, records=1500):
    (folder / "plant.toml").write_text(config)
    history = pd.concat([cistern(records).assign(device=name) for name in ("north", "south")])
    return train(history, folder, "--config", str(folder / "plant.toml"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("known"), CONFIG, 3000)


def incidents(model, device, field=None, forge=None):
    table = cistern(TROUBLE + 60, 1).assign(device=device)
    if field:
        table.loc[TROUBLE:, field] = forge(table.loc[TROUBLE:, field])
    return opened(Gateway(model).send(table)[1])


def test_a_hard_limit_is_critical_at_once_even_inside_the_history_and_only_on_its_source(model):
    alert = incidents(model, "north")[0]
    assert alert["row"] == np.argmax(cistern(TROUBLE, 1)["level"] > 65)
    assert (alert["severity"], alert["reasons"][0]["check"]) == ("critical", "limit")
    assert alert["reasons"][0]["expected"][1] == 65
    assert incidents(model, "south") == []


def test_any_value_that_is_allowed_passes_and_no_other(model):
    def blamed(setpoint):
        return [each["fields"][0] for each in incidents(model, "south", "setpoint", lambda _: setpoint)]

    assert "setpoint" not in blamed(50) + blamed(62) + blamed(75)
    assert blamed(76)[0] == "setpoint"


def test_an_ignored_field_fails_no_check_of_its_own_or_of_others(model):
    assert incidents(model, "south", "heat", lambda x: x + 500) == []
    assert "heat" in [each["fields"][0] for each in incidents(model, "north", "heat", lambda x: x + 500)]


def test_an_important_field_ranks_one_severity_higher(model):
    def severity(device):
        found = incidents(model, device, "inflow", lambda x: x + 0.3)
        return next(each["severity"] for each in found if "inflow" in each["fields"])

    assert (severity("north"), severity("south")) == ("low", "medium")


def test_the_report_names_an_ignored_field_as_unprotected(model):
    assert "&#39;south heat&#39;" in (model.parent / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ('name = "levle"\nmax = 1', "no such field"),
        ('name = "level"\nsource = "east"\nmax = 1', "sources are 'north', 'south'"),
        ('name = "level"\nmin = 2\nmax = 1', "rise in that order"),
        ('name = "level"\nmaximum = 1', "unknown field `maximum`"),
    ],
)
def test_a_slip_is_refused_and_not_ignored(tmp_path, capsys, entry, complaint):
    with pytest.raises(AssertionError):
        fit(tmp_path, f'source = "device"\n[[fields]]\n{entry}', 300)
    assert complaint in capsys.readouterr().err


def test_one_setting_called_false_is_quiet_up_to_about_that_value(tmp_path):
    def with_setting(records, seed, setting):
        table = cistern(records, seed)[["timestamp", "outflow", "setpoint"]]
        table.loc[TROUBLE:, "setpoint"] = setting or table["setpoint"]
        return table

    def is_alerted(model, setting):
        return bool(opened(Gateway(model).send(with_setting(TROUBLE + 20, 1, setting))[1]))

    (tmp_path / "plant.toml").write_text('[[fields]]\nname = "setpoint"\nmax = 66')
    old = train(with_setting(4000, 0, None), tmp_path, "--config", str(tmp_path / "plant.toml"))
    reason = opened(Gateway(old).send(with_setting(TROUBLE + 20, 1, 63))[1])[0]["reasons"][0]
    assert reason["detail"] == "Not one of its usual values: 55, 60, 70."
    rows = with_setting(TROUBLE + 20, 2, 62).to_dict("records")
    (tmp_path / "false.jsonl").write_bytes(
        b"".join(recording_line(r, r["timestamp"], "sensors/plant") for r in rows)
    )
    assert main(["update", str(tmp_path / "run"), "--incident", str(tmp_path / "false.jsonl"), "false"]) == 0
    new = tmp_path / "run-2/graph.onnx"
    assert [is_alerted(new, each) for each in (58, 61, 62, 64, 67)] == [True, False, False, True, True]


def test_a_limit_on_a_counter_does_not_make_its_level_a_check(tmp_path):
    def counted(table, start):
        return table[["timestamp", "outflow"]].assign(total=start + table["outflow"].cumsum().round(1))

    (tmp_path / "plant.toml").write_text('[[fields]]\nname = "total"\nmax = 1e6')
    model = train(counted(cistern(1500), 0), tmp_path, "--config", str(tmp_path / "plant.toml"))
    assert [bool(opened(Gateway(model).send(counted(cistern(50, 1), at))[1])) for at in (5e5, 2e6)] == [
        False,
        True,
    ]
