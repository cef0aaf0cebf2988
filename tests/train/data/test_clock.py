import numpy as np
import pandas as pd
import pytest

from cps_edge.errors import UserError
from cps_edge.input.clock import parse_time


def epoch(times):
    return (times - pd.Timestamp(0)) / pd.Timedelta(seconds=1)


def names(dataset):
    return [each.name for each in dataset.fields]


@pytest.mark.parametrize(
    "spelling",
    [
        *(
            "%Y-%m-%dT%H:%M:%SZ",
            "%Y/%m/%d %H:%M",
            "%d/%m/%y %H",
            "%d.%m.%Y %H:%M:%S,000",
            "%m/%d/%Y %I:%M:%S %p",
        ),
        *(
            "%d-%b-%y %H:%M:%S",
            "%B %d, %Y %H:%M",
            "%a, %d %b %Y %H:%M:%S GMT",
            "%Y%m%d%H%M%S",
            "%Y%m%dT%H%M%S",
        ),
    ],
)
def test_dates_are_read_however_they_are_spelled(spelling, table, load):
    dataset = load(table.assign(time=table.time.dt.strftime(spelling)))
    np.testing.assert_array_equal(dataset.train.times, epoch(table.time))
    assert "time" not in names(dataset)


@pytest.mark.parametrize("unit", [1, 1000, 10**6, 10**9])
@pytest.mark.parametrize("name", ["ts", "zeit"])
def test_epochs_are_recognised_in_any_unit_and_order(unit, name, table, load):
    clocked = table.drop(columns="time").assign(**{name: epoch(table.time).astype(int) * unit})
    dataset = load(clocked.sample(frac=1, random_state=0))
    assert dataset.time_field == name
    np.testing.assert_array_equal(dataset.train.times, epoch(table.time))


def test_spreadsheet_day_numbers_are_dates(table, load):
    dataset = load(table.assign(time=epoch(table.time) / 86400 + 25569))
    np.testing.assert_array_equal(dataset.train.times, epoch(table.time))


def test_zones_and_fractions_give_the_time_that_the_gateway_reads(table, load):
    random = np.random.default_rng(0)
    moments = table.time + pd.to_timedelta(random.integers(10**9, size=len(table)), "us")
    zones = random.choice(["+02:00", "-0530", "Z", ""], len(table))
    written = moments.dt.strftime("%Y-%m-%dT%H:%M:%S.%f") + zones
    assert load(table.assign(time=written)).train.times.tolist() == sorted(map(parse_time, written))


def test_separate_date_and_time_columns_make_one_clock(table, load):
    parts = {"Datum": table.time.dt.strftime("%d.%m.%Y"), "Uhrzeit": table.time.dt.strftime("%H:%M")}
    dataset = load(table.drop(columns="time").assign(**parts)[:20])
    np.testing.assert_array_equal(dataset.train.times, epoch(table.time[:20]))
    assert names(dataset) == ["flow m³/h", "level", "mode", "pump"]


def test_a_spelling_that_the_gateway_cannot_read_is_pointed_out(table, load):
    assert not load(table, timezone="UTC").findings
    assert "time_format" in load(table.assign(time=table.time.dt.strftime("%d.%m.%Y %H:%M"))).findings[0]


def test_an_ambiguous_order_is_refused_with_the_setting_to_give(table, load):
    early = table[:100].assign(time=table.time.dt.strftime("%d/%m/%Y %H:%M"))
    with pytest.raises(UserError, match=r"'05/03/2026 00:00'.*--date-order dmy.*--date-order mdy"):
        load(early)
    np.testing.assert_array_equal(load(early, date_order="dmy").train.times, epoch(table.time[:100]))


def test_a_two_digit_year_in_front_is_not_taken_for_the_day(table, load):
    written = table.assign(time=table.time.dt.strftime("%y-%m-%d %H:%M"))
    with pytest.raises(UserError, match="--date-order ymd"):
        load(written)
    np.testing.assert_array_equal(load(written, date_order="ymd").train.times, epoch(table.time))


@pytest.mark.parametrize("cell", ["2026-02-30 10:00", "2026-03-05 25:00", "yesterday"])
def test_a_damaged_time_is_named(cell, table, load):
    with pytest.raises(UserError, match=f"data row 1: '{cell}' in column 'time' is not a time"):
        load(table.assign(time=[cell, *table.time[1:]]))


def test_rows_with_no_time_are_counted_and_left_out(table, load):
    dataset = load(table.assign(time=["", *table.time[1:]]))
    assert len(dataset.train) == len(table) - 1
    assert "Rows with no time are left out: 1." in dataset.findings


def test_an_interval_called_time_is_a_field(table, load):
    dataset = load(table.assign(time=table.level.abs()))
    assert dataset.train.times is None
    assert "time" in names(dataset)


@pytest.mark.parametrize(("name", "pauses"), [("FQ101", True), ("total_litres", False)])
def test_a_totaliser_as_large_as_an_epoch_is_no_clock(name, pauses, table, load):
    total = 1.5e9 + (100 * table.pump if pauses else table["flow m³/h"]).cumsum()
    dataset = load(table.drop(columns="time").assign(**{name: total}))
    assert dataset.train.times is None
    assert name in names(dataset)


def test_other_times_beside_the_clock_are_no_fields_but_a_totaliser_is(table, load):
    others = {
        "received": epoch(table.time) + table.level,
        "serviced": table.time.dt.floor("7D"),
        "FQ101": 1.5e9 + table["flow m³/h"].cumsum(),
    }
    dataset = load(table.assign(**others))
    assert dataset.time_field == "time"
    assert set(others) & set(names(dataset)) == {"FQ101"}


def test_excluded_ranges_include_both_ends_and_a_date_means_its_whole_day(table, load):
    dataset = load(table, exclude=["2026-03-06/2026-03-07", "2026-03-10T01:00/2026-03-10T04:00+01:00"])
    assert len(dataset.train) == len(table) - 48 - 3
    assert "exclude" not in dataset.config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("06/03/2026", "START/END"),
        ("2026-03-07/2026-03-05", "no earlier"),
        ("2026-01-01/2027-01-01", "no row is left"),
    ],
)
def test_a_wrong_range_is_refused(text, message, table, load):
    with pytest.raises(UserError, match=message):
        load(table, exclude=[text])
