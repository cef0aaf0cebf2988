"""Fields as real devices send them: housekeeping, counters, angles, failed readings and timers."""

import numpy as np
import pandas as pd
import pytest

from cps_edge.model.manifest import Class, Field
from cps_edge.model.session import Model
from cps_export.fields import describe_fields
from cps_train.data.knowledge import Knowledge
from cps_train.data.rows import Rows
from cps_train.recipes.auto.roles import with_roles
from tests.plant import START, train
from tests.train.auto.plants import DAY, Gateway, opened

A_DAY, SUMMER = 144, 190
TROUBLE = A_DAY + 72


def station(days, first_day=0):
    """A record every 10 minutes. It flushes at 03:00 in Berlin, and the wind is from about north."""
    random, count = np.random.default_rng(first_day), days * A_DAY
    times = START + first_day * DAY + 600 * np.arange(count)
    hours = pd.to_datetime(times, unit="s", utc=True).tz_convert("Europe/Berlin").hour
    power = 400 + random.normal(0, 40, count)
    wind = 25 * np.sin(np.arange(count) / 9) + random.normal(0, 4, count)
    return pd.DataFrame(
        {
            "timestamp": times,
            "power": power.round(),
            "energy": (50_000 + power.cumsum() / 6 - 0.1 * (random.random(count) < 0.05)).round(1),
            "probe": np.where(random.random(count) < 0.01, -127, random.normal(4, 0.2, count).round(2)),
            "wind_dir": wind.round(1) % 360,
            "vane_dir": (wind + random.normal(0, 2, count)).round(1) % 360,
            "flush": (hours == 3).astype(int),
            "rssi": random.integers(-70, -60, count),
        }
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(station(10), tmp_path_factory.mktemp("station"), "--timezone", "Europe/Berlin")


def alerts_after(model, field=None, forge=None):
    table = station(3, SUMMER)
    if field:
        table.loc[TROUBLE:, field] = forge(table.loc[TROUBLE:, field].to_numpy())
    return opened(Gateway(model).send(table)[1])


def once(values, value):
    return np.r_[value, values[1:]]


def test_each_fields_role_is_found_and_shown(model):
    roles = {each.name: each.role for each in Model.load(model).manifest.kind.fields}
    assert roles == {
        **dict.fromkeys(("power", "probe"), "reading"),
        **dict.fromkeys(("wind_dir", "vane_dir"), "angle"),
        "energy": "counter",
        "flush": "state",
        "rssi": "housekeeping",
    }
    report = (model.parent / "run/report.html").read_text()
    assert "Housekeeping, which raises no attack: &#39;rssi&#39;" in report
    assert "taken as missing: &#39;probe = -127&#39;" in report


@pytest.mark.parametrize(
    ("field", "forge"),
    [
        (None, None),
        ("rssi", lambda x: x - 30),
        ("energy", lambda x: once(x, 0)),
        ("energy", lambda x: x - x[0] + 12),
        ("probe", lambda x: once(x, 85)),
        ("power", lambda x: once(x, 65535)),
    ],
    ids=["summer time", "weak signal", "failed read", "wrap", "probe restarts", "new fault code"],
)
def test_what_devices_ordinarily_do_is_no_attack(model, field, forge):
    assert alerts_after(model, field, forge) == []


@pytest.mark.parametrize(
    ("field", "forge", "check", "within"),
    [
        ("energy", lambda x: x - 3000, "rate", 2),
        ("energy", lambda x: 0 * x + x[0], "rate", 8),
        ("energy", lambda x: 0 * x, "rate", 8),
        ("probe", lambda x: np.where(x < 0, x, x + 3), "range", 2),
        ("probe", lambda x: 0 * x - 127, "missing", 10),
        ("vane_dir", lambda x: (x + 90) % 360, None, 2),
        ("flush", lambda x: np.r_[1, 1, 1, 1, x[4:]], "timer", 2),
        ("flush", lambda x: 0 * x, "overdue", 100),
    ],
    ids=["rollback", "still", "zeroed", "bias", "dead probe", "turned", "wrong hour", "left out"],
)
def test_tampering_is_alerted_on_its_field(model, field, forge, check, within):
    alert = alerts_after(model, field, forge)[0]
    assert TROUBLE <= alert["row"] < TROUBLE + within
    assert alert["reasons"][0]["field"] == field
    assert check in (None, alert["reasons"][0]["check"])


def test_a_run_of_a_fault_code_that_the_history_lacks_is_told(model):
    table = station(1, SUMMER)
    table.loc[50:, "power"] = 32767
    (alert,) = opened(Gateway(model).send(table)[1], health=True)
    assert "power: 32767 is a failed reading" in alert["detail"]


def field_of(name, values, *knowledge):
    values = np.array(values, dtype=float)[:, None]
    rows = Rows(values, np.zeros(len(values), int), (Class("ok", "normal"),), 60.0 * np.arange(len(values)))
    return with_roles(describe_fields([Field(name)], values, rows.labels == 0), rows, knowledge)[0][0]


NOISE = np.random.default_rng(0).normal(0, 1, 1000).round(2)


@pytest.mark.parametrize("name", ["battery_power", "signal", "channel_level", "voltage", "flora_moisture"])
def test_a_process_value_is_not_taken_for_housekeeping(name):
    assert field_of(name, 50 + NOISE).role == "reading"


def test_a_rare_mode_is_no_failed_reading():
    standby = np.where(np.arange(1000) % 300 < 8, 85, 5 + NOISE)
    assert 85 not in field_of("flow", standby).fault_codes


def test_the_config_overrules_a_role():
    assert field_of("rssi", NOISE - 60, Knowledge("rssi", role="reading")).role == "reading"
