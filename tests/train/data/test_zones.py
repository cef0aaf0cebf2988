"""A site's zone, and times with none."""

import time

import numpy as np
import pandas as pd
import pytest
from msgspec import structs

from cps_edge.errors import UserError
from cps_train.data.config import Config
from cps_train.data.load import load_rows, load_site
from cps_train.data.zones import choose_zone

AUTUMN, SPRING, JULY = "2025-10-25", "2026-03-28", "2026-07-01"
WALL = "%Y-%m-%d %H:%M:%S"


@pytest.fixture
def desktop(monkeypatch):
    def move_to(zone):
        if not hasattr(time, "tzset"):
            pytest.skip("a process cannot change its zone here")
        monkeypatch.setenv("TZ", zone)
        time.tzset()

    yield move_to
    monkeypatch.undo()
    getattr(time, "tzset", int)()


def plant(start, zone="Europe/Berlin", spelling=WALL, step="10min"):
    """Three days in which `epoch`, less a constant, holds each row's true time."""
    times = pd.date_range(start, pd.Timestamp(start) + pd.Timedelta(days=3), freq=step, tz="UTC")
    epochs = times.as_unit("s").astype(int)
    return pd.DataFrame({"time": times.tz_convert(zone).strftime(spelling), "x": epochs - 1.7e9})


def assert_true_times(dataset, rows):
    assert len(dataset.train) == rows
    np.testing.assert_array_equal(dataset.train.times - 1.7e9, dataset.train.values[:, 0])


@pytest.mark.parametrize("spelling", [WALL, WALL + "%z", "%d-%b-%y %I:%M:%S %p %Z", WALL + "%z[Some/Where]"])
@pytest.mark.parametrize(("start", "zone"), [(AUTUMN, "Europe/Berlin"), ("2026-03-07", "America/New_York")])
def test_the_data_shows_its_zone_and_gives_true_times(spelling, start, zone, read):
    dataset = read(plant(start, zone, spelling), keep=["x"])
    assert dataset.timezone == dataset.config["timezone"] == zone
    assert_true_times(dataset, 433)
    assert any(zone in each and "--timezone" in each for each in dataset.findings)


@pytest.mark.parametrize("step", ["2min", "30min", "1h"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_repeated_hour_is_told_apart_by_the_order_of_the_rows(step, order, read):
    table = plant(AUTUMN, step=step)
    assert_true_times(read(table[::order], keep=["x"]), len(table))


@pytest.mark.parametrize("step", ["10min", "1h"])
@pytest.mark.parametrize("by", ["tag", "value"])
def test_each_tag_passes_through_the_repeated_hour(step, by, read):
    wide = plant(AUTUMN, step=step)
    lines = wide.assign(y=wide.x + 0.5).melt("time", var_name="tag").sort_values(by, kind="stable")
    assert_true_times(read(lines, keep=["x", "y"]), len(wide))


def test_uneven_times_show_the_zone_by_going_back(read):
    table = plant(AUTUMN, step="1min").sample(frac=0.2, random_state=0).sort_index()
    assert_true_times(read(table, keep=["x"]), len(table))


def test_a_repeated_hour_that_was_sorted_together_is_left_out_with_a_word(read):
    dataset = read(plant(AUTUMN).sort_values("time"), keep=["x"])
    assert_true_times(dataset, 433 - 12)
    assert any("in doubt are left out: 12" in each for each in dataset.findings)


def test_the_desktop_decides_where_the_data_does_not(desktop, read):
    desktop("America/Chicago")
    for table in (plant(JULY, "America/Chicago"), plant(JULY, "UTC", WALL + "Z")):
        dataset = read(table, keep=["x"])
        assert dataset.timezone == "America/Chicago"
    assert_true_times(read(plant(JULY, "America/Chicago"), keep=["x"]), 433)
    assert_true_times(read(plant(JULY, "Asia/Tokyo"), keep=["x"], timezone="Asia/Tokyo"), 433)


@pytest.mark.parametrize("start", [AUTUMN, SPRING])
def test_a_clock_that_ignores_the_desktops_summer_time_is_utc(start, desktop, read):
    desktop("Europe/Berlin")
    dataset = read(plant(start, "UTC"), keep=["x"])
    assert dataset.timezone == "UTC"
    assert_true_times(dataset, 433)


def test_a_clock_that_cannot_be_in_the_given_zone_is_refused_unless_its_name_says_why(read):
    with pytest.raises(UserError, match=r"2026-03-29T02:00, an hour that Europe/Berlin skips.*--timezone"):
        read(plant(SPRING, "UTC"), timezone="Europe/Berlin")
    for name, zone in (("time UTC", "UTC"), ("Date Time, GMT-05:00", "Etc/GMT+5")):
        table = plant(SPRING, zone).rename(columns={"time": name})
        assert_true_times(read(table, timezone="Europe/Berlin", keep=["x"]), 433)


def test_offsets_choose_the_desktops_zone_if_it_has_them(desktop):
    july, january = 1_783_000_000.25, 1_768_000_000
    assert choose_zone([(july, 7200), (july, 0)])[0] == "Europe/Berlin"
    assert choose_zone([(july, 7200), (january, 7200)])[0] == "Etc/GMT-2"
    desktop("Africa/Johannesburg")
    assert choose_zone([(july, 7200)])[0] == "Etc/GMT-2"
    assert choose_zone([(july, 7200), (january, 3600)])[0] == "Europe/Berlin"


def test_an_abbreviation_of_several_zones_or_none_is_named(read):
    table = plant(JULY, "Asia/Kolkata", WALL + " %Z")
    with pytest.raises(UserError, match=r"IST' in column 'time' may be in several.*--timezone Asia/Kolkata"):
        read(table)
    assert_true_times(read(table, timezone="Asia/Kolkata", keep=["x"]), 433)
    with pytest.raises(UserError, match="XYZ' in column 'time' names no known zone"):
        read(plant(JULY, spelling=WALL + " XYZ"))
    with pytest.raises(UserError, match="'Berlin' is no IANA time zone"):
        read(table, timezone="Berlin")


def test_all_of_a_sites_files_share_one_zone(save):
    silent = plant("2025-10-20").rename(columns={"x": "y"})
    site = load_site(
        [save(silent, "a.csv"), save(plant(AUTUMN), "b.csv")], Config(keep=("x", "y")), holdout=0
    )
    for dataset in site.datasets:
        assert dataset.timezone == "Europe/Berlin"
        assert_true_times(dataset, 433)


def test_later_files_and_ranges_are_read_in_the_models_zone(read, save, manifest_of):
    dataset = read(plant(AUTUMN), keep=["x"], exclude=["2025-10-26/2025-10-26"])
    assert_true_times(dataset, 433 - 25 * 6)
    kind, later = manifest_of(dataset), [save(plant(JULY), "later.csv")]
    rows = load_rows(later, kind, Config())
    np.testing.assert_array_equal(rows.times - 1.7e9, rows.values[:, 0])
    zoneless = structs.replace(kind, provenance=structs.replace(kind.provenance, config={}))
    np.testing.assert_array_equal(load_rows(later, zoneless, Config()).times, rows.times + 7200)
