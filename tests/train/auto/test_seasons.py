"""Limits that follow the seasons, and know the time of day."""

import numpy as np
import pandas as pd
import pytest

from cps_edge.model.session import Model
from tests.plant import train
from tests.train.auto.plants import Gateway, opened, room

HISTORY, A_DAY = 21, 72
SPRING = room(70, HISTORY, warming=0.1)
"""By its end every night is warmer than any day of the history."""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(room(HISTORY), tmp_path_factory.mktemp("room"))


@pytest.fixture(scope="module")
def spring(model):
    """What came of all but the last days, and the gateway's state then."""
    gateway = Gateway(model)
    flags, alerts = gateway.send(SPRING[: -5 * A_DAY])
    return flags, alerts, gateway.monitor.snapshot()


def test_a_season_is_no_attack_and_one_drift_alert_names_its_field(spring):
    flags, alerts, _ = spring
    assert flags.mean() < 0.002
    (drift,) = alerts
    assert (drift["label"], drift["fields"], drift["severity"]) == ("drift", ["temperature"], "low")
    assert A_DAY < drift["row"] < 25 * A_DAY


def test_steady_weeks_raise_no_drift_alert(model):
    assert Gateway(model).send(room(30, HISTORY))[1] == []


def test_a_setting_holds_the_limits_still(model):
    assert Gateway(model, hold_baselines=True).send(SPRING)[0][-A_DAY:].all()


def test_what_was_followed_survives_a_restart_and_a_reload(model, spring):
    last_days = SPRING[-5 * A_DAY :]
    assert Gateway(model).send(last_days)[0].mean() > 0.9
    gateway = Gateway(model, saved=spring[2])
    assert not gateway.send(last_days[:A_DAY])[0].any()
    gateway.monitor.reload(gateway.config, Model.load(model))
    assert not gateway.send(last_days[A_DAY:])[0].any()


def test_a_bias_is_still_caught_in_the_new_season(model, spring):
    last_days = SPRING[-5 * A_DAY :].copy()
    last_days.loc[last_days.index[A_DAY:], "temperature"] += 2
    assert opened(Gateway(model, saved=spring[2]).send(last_days)[1])[0]["row"] <= A_DAY + 1


def test_a_flagged_field_is_never_followed(model):
    table = room(40, HISTORY)
    table.loc[A_DAY:, "temperature"] += 2
    flags, alerts = Gateway(model).send(table)
    assert flags[-A_DAY:].all()
    assert len(opened(alerts)) == 1
    assert opened(alerts, health=True) == []


def test_a_forged_time_does_not_hurry_the_limits(model):
    table = room(4, HISTORY, warming=3)
    forged = table.assign(timestamp=table["timestamp"] + np.arange(len(table)) // 24 * 30 * 86_400)
    assert Gateway(model).send(forged, arrivals=table["timestamp"])[0][-A_DAY // 2 :].mean() > 0.9


def test_a_night_that_is_as_warm_as_a_day_is_alerted(model):
    table = room(2, HISTORY)
    table.loc[36:, "temperature"] = 23 + np.random.default_rng(0).normal(0, 0.1, len(table) - 36).round(2)
    reason = opened(Gateway(model).send(table)[1])[0]["reasons"][0]
    assert reason["field"] == "temperature"
    assert reason["expected"][1] < reason["value"] < reason["normal"][1] + 0.3


def test_summer_time_is_followed_by_the_sites_zone(tmp_path):
    def in_berlin(table):
        local = pd.to_datetime(table["timestamp"], unit="s").dt.tz_localize("Europe/Berlin")
        return table.assign(timestamp=(local - pd.Timestamp(0, tz="UTC")).dt.total_seconds())

    model = train(in_berlin(room(HISTORY)), tmp_path, "--timezone", "Europe/Berlin")
    july = room(4, 190)
    assert opened(Gateway(model).send(in_berlin(july))[1]) == []
    assert opened(Gateway(model).send(july.assign(timestamp=july["timestamp"] - 3600))[1]) != []


def test_a_reading_in_whole_degrees_may_take_a_new_one(tmp_path):
    def rounded(table):
        return table.assign(temperature=table["temperature"].round())

    model = train(rounded(room(HISTORY)), tmp_path)
    assert opened(Gateway(model).send(rounded(SPRING[: 40 * A_DAY]))[1]) == []
