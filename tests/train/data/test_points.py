"""Simulated exports with several clocks, a file for each point, repeated names, wrappers and status words."""

import json

import numpy as np
import pandas as pd
import pytest

from cps_edge.errors import UserError
from cps_train.data.config import Config
from cps_train.data.load import load_rows

START = pd.Timestamp("2026-03-14 23:00")


def point(step, rows, level):
    times = pd.date_range(START, periods=rows, freq=f"{step}s")
    values = np.random.default_rng(step).normal(level, 1, rows).round(2)
    return pd.DataFrame({"time": times, "value": values})


POINTS = {"FT102": point(70, 90, 12), "LT101": point(30, 200, 60), "PT103": point(600, 11, 3)}
WIDE = POINTS["LT101"].rename(columns={"value": "level"}).assign(flow=point(1, 200, 12).value)
BAD = WIDE.index.isin([7, 8])


def frame(dataset):
    times = pd.to_datetime(dataset.train.times, unit="s")
    return pd.DataFrame(dataset.train.values, times, [each.name for each in dataset.fields])


def assert_points(dataset, missing=()):
    found = frame(dataset)
    assert list(found) == list(POINTS)
    for name, own in POINTS.items():
        np.testing.assert_array_equal(found[name][own.time], own.value.mask(own.index.isin(missing)))


def side_by_side(columns, *headings):
    """Each point's `columns`, under a row for each heading. A heading's {} is the tag and its # a number."""
    table = pd.concat([pd.concat(columns(each), axis=1) for each in POINTS.values()], axis=1)
    rows = (",".join(each.format(tag).replace("#", tag[-1]) for tag in POINTS) + "\n" for each in headings)
    return "".join(rows) + table.to_csv(index=False, header=False)


def pair(own):
    return [own.time, own.value]


def with_quality(own):
    return [own.time, own.value.mask(own.index == 5, 0), pd.Series(np.where(own.index == 5, "Bad", "Good"))]


PAIRS = {
    "numbered": side_by_side(pair, "Zeit #,{}"),
    "repeated": side_by_side(pair, "Timestamp,{}"),
    "unnamed": side_by_side(pair, ",{}"),
    "wincc": side_by_side(pair, "{0} Time,{0} ValueY"),
    "the tag over the times": side_by_side(pair, "{},"),
    "two rows": side_by_side(pair, "{},", "Time,Value"),
    "values first": side_by_side(lambda own: pair(own)[::-1], "{0},{0} time"),
    "spacers": side_by_side(lambda own: [*pair(own), own.value * np.nan], "Time,{},"),
    "dates apart": side_by_side(lambda own: [own.time.dt.date, own.time.dt.time, own.value], "Date,Time,{}"),
}


@pytest.mark.parametrize("export", PAIRS)
def test_each_tag_is_read_at_its_own_times(export, read):
    assert_points(read(PAIRS[export]))


@pytest.mark.parametrize("headings", [["Time,{},Quality"], ["{},,", "Time,Value,Quality"]])
def test_each_tag_has_its_own_quality(headings, read):
    assert_points(read(side_by_side(with_quality, *headings)), missing=[5])


def test_a_model_reads_later_pairs_as_it_read_its_own(read, save, manifest_of):
    dataset = read(PAIRS["dates apart"])
    rows = load_rows([save(PAIRS["dates apart"])], manifest_of(dataset), Config())
    np.testing.assert_array_equal(rows.values, dataset.train.values)


def test_times_that_may_or_may_not_be_pairs_are_asked_about(read):
    table = WIDE.assign(received=WIDE.time + pd.Timedelta("1h"))[["time", "level", "received", "flow"]]
    with pytest.raises(UserError, match=r"'time', 'received' all hold times.*--time"):
        read(table)
    np.testing.assert_array_equal(frame(read(table, time="time")).flow[WIDE.time], WIDE.flow)


TIME, EARLIER = WIDE.time.dt, (WIDE.time - pd.Timedelta("20min")).dt
CLOCKS = {
    "another date": {
        "Due": pd.date_range("2027-01-01", periods=200).date,
        "Date": TIME.date,
        "Time": TIME.time,
    },
    "start and end": {
        "Start date": EARLIER.date,
        "End date": TIME.date,
        "Start time": EARLIER.time,
        "End time": TIME.time,
    },
    "a duration": {"Runtime": EARLIER.time, "Date": TIME.date, "Time": TIME.time},
    "parts": {part: getattr(TIME, part) for part in ("year", "month", "day", "hour", "minute", "second")},
    "a date and parts": {"Date": TIME.date, "Hour": TIME.hour, "Min": TIME.minute, "Sec": TIME.second},
    "parts and a time": {"Year": TIME.year, "Month": TIME.month, "Day": TIME.day, "Time": TIME.time},
    "local and UTC": {"Local time": WIDE.time + pd.Timedelta("1h"), "Time UTC": WIDE.time},
    "a zone after the time": {"Date": TIME.date, "Time": TIME.strftime("%H:%M:%S UTC")},
    "a database's day zero": {"Date": TIME.normalize(), "Time": TIME.strftime("1899-12-30 %H:%M:%S")},
    "java": {"when": TIME.strftime("%a %b %d %H:%M:%S UTC %Y")},
}


@pytest.mark.parametrize("export", CLOCKS)
def test_a_clock_is_built_from_the_columns_that_belong_together(export, read):
    found = frame(read(pd.DataFrame(CLOCKS[export]).join(WIDE[["flow", "level"]])))
    assert list(found) == ["flow", "level"]
    np.testing.assert_array_equal(found.level[WIDE.time], WIDE.level)


def test_a_clock_that_is_missing_or_has_only_dates_is_pointed_out(read):
    assert "No clock was found" in read(WIDE.assign(time=TIME.time)).findings[0]
    assert "only dates" in read(WIDE.assign(time=TIME.date)).findings[0]


def niagara(tag, own):
    down = own.index == 5
    table = {"Timestamp": own.time.dt.strftime("%d-%b-%y %I:%M:%S %p UTC"), "Trend Flags": "{ }"}
    table |= {"Status": np.select([down, own.index == 6], ["{down,stale}", "{alarm}"], "{ok}")}
    table |= {"Value (°C)": own.value.mask(down, 0)}
    return f"history:Plant/{tag}\n\n" + pd.DataFrame(table).to_csv(index=False)


def test_files_with_one_header_are_the_points_that_their_titles_name(read, save):
    files = [save(niagara(tag, own), f"export ({tag[-1]}).csv") for tag, own in POINTS.items()]
    assert_points(read(files), missing=[5])
    assert list(frame(read(files[:1]))) == ["FT102"]
    assert "Value (°C)" in frame(read(files[:1], keep=["Value (°C)"]))


def test_files_that_overlap_are_the_points_that_their_names_say(read, save):
    halves = {
        "2026-03-14": lambda own: own[own.time.dt.day == 14],
        "20260315": lambda own: own[own.time.dt.day == 15],
    }
    files = [
        save(half(own), f"{tag}_{day}.csv") for tag, own in POINTS.items() for day, half in halves.items()
    ]
    assert_points(read(files))


@pytest.mark.parametrize("name", ["meter_20110{}.csv", "{}/log.csv"])
def test_points_are_told_apart_by_folders_or_by_numbers_that_look_like_dates(name, read, save, tmp_path):
    for folder in "123":
        (tmp_path / folder).mkdir()
    assert len(read([save(own, name.format(tag[-1])) for tag, own in POINTS.items()]).fields) == 3


@pytest.mark.parametrize("long", [False, True])
def test_files_that_overlap_with_named_fields_are_devices(long, read, save):
    tables = {"north": WIDE, "south": WIDE.assign(level=WIDE.level + 9, flow=WIDE.flow + 1)}
    files = [save(t.melt("time", var_name="tag") if long else t, f"{name}.csv") for name, t in tables.items()]
    rows = read(files).train
    assert rows.source_names == ("north", "south")
    np.testing.assert_array_equal(rows.of_sources(["north"]).values, WIDE[["flow", "level"]])
    assert read(files, source="_source").train.source_names == rows.source_names
    assert read(files, drop=["_source"]).train.sources is None


def test_exports_of_one_point_or_of_different_tags_may_overlap(read, load, save):
    own = POINTS["LT101"]
    assert list(frame(read([save(own[:180], "a.csv"), save(own[20:], "b.csv")]))) == ["value"]
    assert_points(read([save(each.assign(tag=tag), f"{tag[-1]}.csv") for tag, each in POINTS.items()]))
    classes = WIDE.assign(state=np.where(WIDE.index % 20 < 5, "replay", "normal")).groupby("state")
    assert load([save(rows, f"{name}.csv") for name, rows in classes]).train.sources is None


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("time,P,P", ["P", "P 2"]),
        (",East,West\ntime,P,P", ["East", "West"]),
        ("time,P,P\n,kW,kvar", ["kvar P", "kW P"]),
    ],
)
def test_columns_with_one_name_are_all_read(heading, names, read):
    found = frame(read(heading + "\n" + WIDE.to_csv(index=False, header=False)))
    assert list(found) == names
    assert sorted(found.iloc[0]) == [WIDE.flow[0], WIDE.level[0]]


TEXT = WIDE.astype({"time": str})
ROWS = TEXT.to_dict("records")
SERIES = {
    tag: TEXT[["time", tag]].set_axis(["ts", "value"], axis=1).to_dict("records") for tag in ("flow", "level")
}
WRAPPED = {
    "data": {"count": 200, "links": [{"rel": "next"}], "result": {"data": ROWS}},
    "pages": [{"page": 1, "rows": ROWS[:99]}, {"page": 2, "rows": ROWS[99:]}],
    "influx": {
        "results": [{"series": [{"name": "m", "columns": list(TEXT), "values": TEXT.to_numpy().tolist()}]}]
    },
    "pandas": TEXT.to_dict("split"),
    "columns": {"site": "north", "hourly": TEXT.to_dict("list")},
    "thingsboard": SERIES,
    "pi web api": {"Items": [{"Name": tag, "Items": rows} for tag, rows in SERIES.items()]},
    "home assistant": [[{"entity_id": tag} | row for row in rows] for tag, rows in SERIES.items()],
}


@pytest.mark.parametrize("export", WRAPPED)
def test_rows_are_found_inside_a_wrapper(export, read, save):
    for indent in (None, 1):
        found = frame(read(save(json.dumps(WRAPPED[export], indent=indent) + "\n", "a.json")))
        np.testing.assert_array_equal(found.loc[WIDE.time], WIDE[["flow", "level"]])


def test_a_document_with_two_tables_asks_which(read):
    text = json.dumps({"data": ROWS, "events": [{"time": "2026-03-14", "text": "door"}]})
    with pytest.raises(UserError, match="'data', 'events' all hold tables; choose one with --sheet"):
        read(text)
    assert len(read(text, sheet="data").train) == 200
    with pytest.raises(UserError, match="no rows of data, which in JSON are"):
        read(json.dumps({"values": [[1, "2"], [2, "3"]]}))


ZEROED = WIDE.level.mask(BAD, 0).astype(str)
STATUSES = {
    "braces": {"level": ZEROED + np.where(BAD, " m {fault} @ def", " m {ok} @ 10")},
    "commas": {"level": ZEROED.str.replace(".", ",") + np.where(BAD, " Bad", " Good")},
    "brackets": {"level": ZEROED + np.where(BAD, " (Uncertain)", "")},
    "its own column": {"level": ZEROED, "level.Quality": np.where(BAD, 24, 192)},
}


@pytest.mark.parametrize("export", STATUSES)
def test_a_value_with_a_bad_status_is_missing(export, read):
    found = frame(read(WIDE.assign(**STATUSES[export])))
    np.testing.assert_array_equal(found, WIDE[["flow"]].assign(level=WIDE.level.mask(BAD)))


@pytest.mark.parametrize("states", [("ok", "tripped"), (1, 0), ("NORMAL", "WAITING")])
def test_a_devices_own_status_stays_a_field(states, read):
    found = frame(read(WIDE.assign(flow_status=np.where(BAD, *states[::-1]))))
    assert list(found) == ["flow", "flow_status", "level"]
    assert found.notna().all(axis=None)


@pytest.mark.parametrize("above", ["sep=,\n", "Exported on Monday\n\n"])
def test_a_title_need_not_be_the_first_line(above, read):
    assert list(frame(read(above + niagara("LT101", POINTS["LT101"])))) == ["LT101"]


def test_a_unit_in_each_points_file_is_not_its_tag(read, save):
    units = {"FT102": "l/s", "LT101": "m", "PT103": "m"}
    assert_points(read([save(own.assign(Unit=units[tag]), f"{tag}.csv") for tag, own in POINTS.items()]))


def test_hours_and_minutes_in_one_number_keep_their_place_when_the_zeros_are_lost(read):
    minutes = WIDE[::2].assign(date=TIME.date, time=TIME.hour * 100 + TIME.minute)
    found = frame(read(minutes, time=["date", "time"]))
    np.testing.assert_array_equal(found.index, WIDE.time[::2])


@pytest.mark.parametrize("lines", [False, True])
def test_json_may_have_the_nan_that_python_writes(lines, read):
    rows = TEXT.assign(level=WIDE.level.mask(BAD), mode='say "NaN", NaN').to_dict("records")
    dataset = read("\n".join(map(json.dumps, rows)) if lines else json.dumps(rows))
    np.testing.assert_array_equal(frame(dataset).level, WIDE.level.mask(BAD))
    assert dataset.fields[-1].vocabulary == ('say "NaN", NaN',)


def test_a_document_on_one_line_is_not_taken_for_one_wide_row(read, save):
    with pytest.raises(UserError, match="no rows of data, which in JSON are"):
        read(save(TEXT.to_json(), "a.json"))
    assert len(read(save(json.dumps({"a": {"b": 1}}), "a.jsonl")).train) == 1
