"""What predicting each field and accumulating the error catches, and what its alerts say."""

import numpy as np
import pytest

from cps_edge.model.session import Model
from tests.plant import train
from tests.train.auto.plants import TROUBLE, Gateway, cistern, opened

RECORDS = TROUBLE + 100


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(cistern(6000), tmp_path_factory.mktemp("cistern"))


def forged(field, forge, records=RECORDS):
    table = cistern(records, 1)
    table.loc[TROUBLE:, field] = forge(table.loc[TROUBLE:, field].to_numpy())
    return table


def alerts_of(model, table, **options):
    return Gateway(model).send(table, **options)[1]


def test_days_of_normal_running_raise_nothing(model):
    flags, alerts = Gateway(model).send(cistern(4000, 2))
    assert flags.mean() < 0.002
    assert alerts == []


@pytest.mark.parametrize(
    ("table", "within", "field", "checks"),
    [
        (lambda: cistern(RECORDS, 1, leak=4), 20, "level", {"dynamics"}),
        (lambda: forged("level", lambda x: x[0]), 10, "level", {"dynamics", "frozen"}),
        (lambda: forged("level", lambda x: x + 4), 2, "level", {"dynamics", "change"}),
        (lambda: forged("level", lambda x: x - 0.1 * np.arange(len(x))), 30, "level", {"dynamics"}),
        (
            lambda: forged("heat", lambda x: x + np.resize([0.4, -0.4], len(x))),
            20,
            "heat",
            {"noise", "dynamics"},
        ),
        (lambda: cistern(RECORDS, 1, cycle=2), 15, "pump", {"switching"}),
    ],
    ids=["leak", "frozen", "bias", "ramp", "noise", "short cycle"],
)
def test_trouble_inside_every_range_is_alerted_with_its_field_first(model, table, within, field, checks):
    alert = opened(alerts_of(model, table()))[0]
    assert TROUBLE <= alert["row"] < TROUBLE + within
    reason = alert["reasons"][0]
    assert reason["field"] == field
    assert reason["check"] in checks
    assert reason["normal"][0] <= reason["value"] <= reason["normal"][1]


def test_a_pump_that_passes_its_stop_level_is_alerted_before_the_level_leaves_its_range(model):
    reason = opened(alerts_of(model, cistern(RECORDS, 1, stops=False)))[0]["reasons"][0]
    assert (reason["field"], reason["check"]) == ("level", "threshold")
    assert 68 < reason["expected"][1] < reason["value"] < reason["normal"][1]


def test_a_whole_plant_held_still_is_not_disguised_by_a_little_noise(model):
    table = cistern(RECORDS, 1)
    readings = table.columns.drop("timestamp")
    table.loc[TROUBLE:, readings] = table.loc[TROUBLE, readings].to_numpy()
    table["heat"] += np.random.default_rng(0).normal(0, 1e-6, len(table))
    assert Gateway(model).send(table)[0][TROUBLE + 10 :].all()


def test_the_worse_it_is_the_sooner_and_the_more_severe_the_alert(model):
    firsts = [opened(alerts_of(model, forged("inflow", lambda x, by=by: x + by)))[0] for by in (0.3, 3, 300)]
    assert firsts[0]["row"] > firsts[1]["row"] > firsts[2]["row"] == TROUBLE
    assert [each["severity"] for each in firsts] == ["low", "medium", "critical"]


def test_a_gross_event_in_pulses_is_one_incident_within_two_records(model):
    table = forged("heat", lambda x: np.where(np.arange(len(x)) % 20 < 10, 100, x))
    (alert,) = opened(alerts_of(model, table))
    assert alert["row"] <= TROUBLE + 1


def test_an_open_incident_says_at_once_that_it_has_got_much_worse(model):
    table = forged("inflow", lambda x: x + np.where(np.arange(len(x)) < 60, 0.8, 40))
    first, *later = [each for each in alerts_of(model, table) if "inflow" in each["fields"]]
    worse = next(each for each in later if each["row"] >= TROUBLE + 60)
    assert (worse["row"], worse["state"], worse["worse"]) == (TROUBLE + 60, "update", True)
    assert (first["severity"], worse["severity"]) == ("low", "critical")
    assert worse["incident"] == first["incident"]


def test_a_second_attack_on_another_field_has_its_own_incident_and_reasons(model):
    table = forged("heat", lambda x: x + 80)
    table.loc[TROUBLE + 50 :, "outflow"] += 5
    first, second = opened(alerts_of(model, table))[:2]
    assert [each["reasons"][0]["field"] for each in (first, second)] == ["heat", "outflow"]


def test_scores_clear_soon_after_their_cause(model):
    table = forged("inflow", lambda x: x + 1e30 * (np.arange(len(x)) < 30))
    flags, _ = Gateway(model).send(table)
    assert flags[TROUBLE : TROUBLE + 30].all()
    assert not flags[TROUBLE + 50 :].any()


def test_an_alert_shows_what_was_expected_before_and_during_it(model):
    table = forged("inflow", lambda x: x + 4)
    alert = opened(alerts_of(model, table))[0]
    rows = table[alert["row"] - 29 : alert["row"] + 1]
    assert alert["trend"]["times"] == rows["timestamp"].tolist()
    inflow = alert["trend"]["fields"]["inflow"]
    assert inflow["values"] == rows["inflow"].tolist()
    low, high = np.array([inflow["low"], inflow["high"]], dtype=float)
    inside = (low < inflow["values"]) & (inflow["values"] < high)
    assert inside[rows.index < TROUBLE][2:].all()  # The first two have no past to be predicted from.
    assert not inside[rows.index == TROUBLE].any()
    reason = alert["reasons"][0]
    assert not reason["expected"][0] <= reason["value"] <= reason["expected"][1]


def test_batching_changes_no_alert(model):
    table = cistern(RECORDS, 1, leak=4)
    assert alerts_of(model, table, batch=1) == alerts_of(model, table, batch=1000) != []


def test_lost_values_and_lost_records_raise_nothing(model):
    table, random = cistern(1500, 3), np.random.default_rng(0)
    readings = ["level", "inflow", "outflow", "heat"]
    table[readings] = table[readings].mask(random.random((len(table), 4)) < 0.01)
    assert opened(alerts_of(model, table[random.random(len(table)) > 0.02])) == []


def test_the_coverage_in_the_model_holds_on_other_rows(model):
    kind = Model.load(model).manifest.kind
    coverage = {each.field: each for each in kind.default.coverage}
    assert list(coverage) == [field.name for field in kind.fields]
    assert {"bias", "ramp", "freeze", "noise"} <= {*coverage["level"].caught}
    bias, ramp = coverage["inflow"].bias, coverage["level"].ramp_per_hour

    def is_caught(field, forge):
        return bool(opened(alerts_of(model, forged(field, forge, TROUBLE + 120))))

    assert is_caught("inflow", lambda x: x + 2 * bias)
    assert not is_caught("inflow", lambda x: x + bias / 10)
    assert is_caught("level", lambda x: x + 2 * ramp * np.arange(len(x)) / 60)
    assert not is_caught("level", lambda x: x + ramp / 10 * np.arange(len(x)) / 60)


def test_a_setpoint_may_be_left_alone_for_longer_than_ever(tmp_path):
    def plant(setpoint):
        return cistern(len(setpoint))[["timestamp", "outflow"]].assign(setpoint=setpoint.round(2))

    ramped = np.convolve(np.resize(np.repeat([49.0, 50, 51, 50], 130), 3040), np.ones(41) / 41, "valid")
    assert opened(alerts_of(train(plant(ramped), tmp_path), plant(np.full(1500, 50.0)))) == []
