"""Simulated histories in the shapes that historians and loggers export."""

import io

import numpy as np
import pandas as pd
import pytest

from cps_edge.errors import UserError
from cps_train.data.config import parse_config
from cps_train.data.history import arrange, join_tables
from cps_train.data.load import read_files

TAGS = ["flow", "level", "temp"]
ROWS = 120


def plant(seed=0):
    walk = np.random.default_rng(seed).normal(0, 0.2, (ROWS, 3)).cumsum(axis=0) + np.array([12, 55, 80])
    times = pd.date_range("2026-03-14 08:00", periods=ROWS, freq="10s")
    return pd.DataFrame(walk.round(2), columns=TAGS).assign(time=times)


def lines_of(wide):
    return wide.melt("time", var_name="tag").sort_values("time", kind="stable", ignore_index=True)


WIDE, LINES = plant(), lines_of(plant())
BAD = LINES.index.isin([100, 201])
ZEROED = LINES.value.mask(BAD, 0)
EPOCH_MS = (LINES.time - pd.Timestamp(0)) // pd.Timedelta(milliseconds=1)
UNITS = LINES.tag.map({"flow": "m³/h", "level": "%", "temp": "%"})


def csv(columns, **options):
    return pd.DataFrame(columns).to_csv(index=False, **options)


def values_of(dataset):
    return pd.DataFrame(dataset.train.values, columns=[each.name for each in dataset.fields])


def assert_plant(dataset, missing=()):
    wanted = lines_of(WIDE).assign(value=LINES.value.mask(LINES.index.isin(missing)))
    np.testing.assert_array_equal(dataset.train.values, wanted.pivot(index="time", columns="tag"))


def influx(lines, **tags):
    series = lines.sort_values("tag", kind="stable")
    table = {"": "", "result": "", "table": pd.factorize(series.tag)[0], "_start": "2026-03-14T00:00:00Z"}
    table |= {"_time": series.time, "_value": series.value, "_field": series.tag, "_measurement": "m", **tags}
    notes = [
        ["#group", "false"],
        ["#datatype", "string", "long", "dateTime", "double"],
        ["#default", "_result"],
    ]
    return "".join(",".join((row + [""] * 9)[: len(table)]) + "\n" for row in notes) + csv(table) + "\n"


LONG = {
    "any names": csv({"kiedy": LINES.time, "co": LINES.tag, "ile": LINES.value}),
    "sorted by tag": csv(LINES.sort_values("tag").set_axis(["kiedy", "co", "ile"], axis=1)),
    "numbered tags": csv({"a": LINES.time, "b": LINES.index % 3 + 7, "c": LINES.value}),
    "descriptions": csv({"a": LINES.time, "b": LINES.tag, "c": LINES.value, "d": UNITS, "n": LINES.index}),
    "a unit for each": csv({"a": LINES.time, "b": LINES.tag.str[0], "c": LINES.value, "d": LINES.tag}),
    "units in cells": csv(LINES.assign(value=LINES.value.astype(str) + " " + UNITS)),
    "home assistant": csv(
        {"entity_id": "sensor." + LINES.tag, "state": LINES.value, "last_changed": LINES.time}
    ),
    "thingsboard": csv(
        {"entity_id": "7f", "key": LINES.tag, "ts": EPOCH_MS, "bool_v": ""}
        | {"long_v": LINES.value.where(LINES.tag == "flow"), "dbl_v": LINES.value.where(LINES.tag != "flow")}
    ),
    "influx blocks": influx(LINES[LINES.tag != "temp"]) + influx(LINES[LINES.tag == "temp"], room="hall"),
    "sql count": csv(LINES) + "\n(360 rows affected)\n\nCompletion time: 2026-04-01T10:00:00\n",
    "spreadsheet days": csv(LINES.assign(time=EPOCH_MS / 864e5 + 25569)),
}


@pytest.mark.parametrize("export", LONG)
def test_a_line_for_each_value_is_recognised(export, read):
    assert_plant(read(LONG[export]))


def status(good, bad):
    return np.where(BAD, bad, good)


FLAGGED = {
    "wincc": csv(
        {"VarName": LINES.tag, "TimeString": LINES.time.dt.strftime("%d.%m.%Y %H:%M:%S"), "VarValue": ZEROED}
        | {"Validity": status(1, 0), "Time_ms": EPOCH_MS / 86.4 + 25569e6},
        sep=";",
        decimal=",",
    )
    + '"$RT_OFF$";"14.03.2026 08:20:00";0;2;46095347222,2\n"$RT_COUNT$";361;;;\n',
    "factorytalk": csv(
        {
            ";Date": LINES.time.dt.strftime("%m/%d/%Y"),
            "Time": LINES.time.dt.time,
            "Millitm": LINES.index % 3 * 9,
        }
        | {"TagIndex": LINES.index % 3, "Value": ZEROED, "Status": status(" ", "E")}
        | {"Marker": np.where(LINES.index < 3, "B", ""), "Internal": LINES.index - 3}
    ),
    "ignition": csv(
        {"tagid": LINES.index % 3 + 1, "intvalue": ZEROED.where(LINES.tag == "flow"), "stringvalue": ""}
        | {
            "floatvalue": ZEROED.where(LINES.tag != "flow"),
            "dataintegrity": status(192, 500),
            "t_stamp": EPOCH_MS,
        }
    ),
    "aveva": csv(
        {"DateTime": LINES.time, "TagName": LINES.tag, "Value": ZEROED, "vValue": ZEROED}
        | {"Quality": status(0, 1), "QualityDetail": status(192, 24)}
    ),
    "pi flags": csv(LINES.assign(_index=LINES.index // 3, questionable=BAD, substituted=False)),
    "pi states": csv(LINES.assign(value=LINES.value.astype(object).mask(BAD, "I/O Timeout"))),
    "opc ua": csv(
        LINES.assign(code=status(np.resize(["Good"] * 9 + ["GoodLocalOverride"], 360), "BadTimeout"))
    ),
    "any names": csv({"a": LINES.time, "b": LINES.tag, "c": ZEROED, "d": status("gut", "gestört")}),
}


@pytest.mark.parametrize("export", FLAGGED)
def test_a_value_that_its_historian_calls_bad_is_missing(export, read):
    assert_plant(read(FLAGGED[export]), missing=[100, 201])


@pytest.mark.parametrize(
    "export", [LONG["descriptions"], FLAGGED["factorytalk"], FLAGGED["aveva"]], ids="abc"
)
def test_every_column_is_accounted_for(export, save):
    history = arrange(
        join_tables(read_files([save(export)], parse_config({})), parse_config({})), parse_config({})
    )
    for name in pd.read_csv(io.StringIO(export)):
        assert name in history.config.roles or repr(name) in " ".join(history.findings)


def test_tags_that_are_logged_on_change_each_keep_their_own_times(read):
    random = np.random.default_rng(1)
    lines = LINES.assign(time=LINES.time + pd.to_timedelta(random.integers(9000, size=360), "ms"))
    dataset = read(lines.sample(frac=0.6, random_state=0).set_axis(["a", "b", "c"], axis=1).sort_values("b"))
    assert (values_of(dataset).median() - WIDE[TAGS].median()).abs().max(skipna=False) < 1


@pytest.mark.parametrize(
    ("tag", "device", "names"),
    [("_field", "sensor_id", ["P1", "P2"]), ("co", "gdzie", ["P1", "P2"]), ("tag", "gdzie", [1, 2])],
)
def test_a_column_that_tells_devices_apart_is_the_source(tag, device, names, read):
    lines = pd.concat([lines_of(plant(n)).assign(**{device: name}) for n, name in enumerate(names)])
    dataset = read(lines.rename(columns={"tag": tag}))
    assert (dataset.source_field, dataset.train.source_names) == (device, tuple(map(str, names)))
    np.testing.assert_array_equal(dataset.train.values[dataset.train.sources == 1], plant(1)[TAGS])


def test_two_columns_can_name_a_device(read):
    places = [("north", "P1"), ("north", "P2"), ("south", "P1")]
    dataset = read(pd.concat([LINES.assign(site=site, pump=pump) for site, pump in places]))
    assert len(dataset.train.source_names) == 3
    assert len(dataset.train) == 3 * ROWS


def test_a_log_of_one_tag_gives_a_field_of_that_name(read):
    assert list(values_of(read(LINES[LINES.tag == "flow"]))) == ["flow"]


def test_where_the_layout_is_unsure_the_option_to_give_is_named(read):
    alike = LINES.assign(value=np.random.default_rng(0).random(360)).set_axis(["a", "b", "c d"], axis=1)
    with pytest.raises(UserError, match=r"--long b 'c d'.*--source b"):
        read(alike)
    assert list(values_of(read(alike, long={"tag": "b", "value": "c d"}))) == TAGS
    assert list(values_of(read(alike, source="b"))) == ["c d"]
    with pytest.raises(UserError, match="--long tag avg"):
        read(LINES.assign(max=LINES.value + 1).rename(columns={"value": "avg"}))
    flagged = LINES.set_axis(["a", "b", "c"], axis=1).assign(
        c=LINES.value * (LINES.index < 280), d=LINES.index < 280
    )
    with pytest.raises(UserError, match="--long b c"):
        read(flagged)
    assert np.isnan(read(flagged, long={"tag": "b", "value": "c"}).train.values).sum() == 80
    with pytest.raises(UserError, match="--long b c --time"):
        read(flagged.assign(a=LINES.time.dt.strftime("day %j of %Y, %H:%M:%S")))
    with pytest.raises(UserError, match="--time"):
        read(LINES.assign(time=LINES.index // 3 * 2.5))


def test_a_state_is_no_tag_and_keep_turns_the_layout_off(read):
    running = np.arange(ROWS) % 30 < 20
    wide = WIDE[["time"]].assign(mode=np.where(running, "run", "stop"), flow=WIDE.flow * running)
    assert list(values_of(read(wide))) == ["flow", "mode"]
    assert "value" in values_of(read(LINES, keep=["value"]))


def test_a_label_among_the_lines_is_not_lost(read):
    with pytest.raises(UserError, match="'attack' looks like a label"):
        read(LINES.assign(attack=(LINES.index > 200).astype(int)))


TOA5 = '"TOA5","Well","CR300","77","OS.9","CPU:a.CR3","12","Min"\n'
TOA5 += '"time","flow","level","temp"\n"TS","l/s","m","C"\n'


def body(rows=slice(None)):
    return WIDE[["time", *TAGS]][rows].to_csv(index=False, header=False)


FRAMED = {
    "toa5": TOA5 + body(),
    "toa5 from a spreadsheet": (TOA5 + body()).replace("\n", ",,,,\n").replace(",,,,", "", 1),
    "toa5 twice": TOA5 + body(slice(60)) + TOA5.replace("12", "13") + body(slice(60, None)),
    "hobo": '"Plot Title: 7"\n' + WIDE.assign(**{"Host Connected": ""}).to_csv(index_label="#"),
    "closing words": csv(WIDE) + "Total records: 120\nEnd of report\n",
    "closing figures": "time,flow,level,temp\n" + body() + "Minimum,1,2,3\nMaximum,4,5,6\n120 rows,,,\n",
}


@pytest.mark.parametrize("export", FRAMED)
def test_a_tools_framing_is_passed_over(export, read):
    assert_plant(read(FRAMED[export]))


def test_a_short_line_among_the_rows_is_damage(read):
    with pytest.raises(UserError, match="line 4 has 1 cells"):
        read(csv(LINES[["tag", "time", "value"]]).replace("temp,2026-03-14 08:00:00,", "temp", 1))


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["997 W", "1.00 kW", "1.2 MW", "-3 mW"], [997, 1000, 1.2e6, -0.003]),
        (["101.3 kPa", "99 kPa"], [101.3, 99]),
        (["21,5 °C", "Bad", "-0,5°C"], [21.5, np.nan, -0.5]),
        (["1,250.5 m³/h", "7 m³/h"], [1250.5, 7]),
        (["5 min", "7 min"], [5, 7]),
        (["12%", "13.5%"], [12, 13.5]),
    ],
)
def test_a_unit_in_every_cell_is_read(cells, numbers, read):
    np.testing.assert_array_equal(read(pd.DataFrame({"x": cells, "z": 1})).train.values[:, 0], numbers)


def test_the_config_chooses_the_unit_and_a_unit_column_counts_too(read):
    table = pd.DataFrame({"x": ["997 W", "1.5 kW"], "z": 1})
    assert read(table, units={"x": "kW"}).train.values[:, 0].tolist() == [0.997, 1.5]
    scaled = LINES.assign(value=LINES.value.mask(BAD, LINES.value / 1000), unit=status("W", "kW"))
    np.testing.assert_allclose(read(scaled).train.values, WIDE[TAGS])


@pytest.mark.parametrize(
    "cells", [["20 °C", "68 °F"], ["1 bar", "14 psi"], ["1 m³", "9 dm³"], ["9 s", "2 min"]]
)
def test_mixed_units_are_refused_by_name(cells, read):
    with pytest.raises(UserError, match="column 'x' is not in") as refusal:
        read(pd.DataFrame({"x": cells, "z": 1}))
    assert all(cell.split()[1] in str(refusal.value) for cell in cells)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("cp1251", "Расход Уровень Давление"), ("cp932", "流量 タンク水位 温度"), ("cp1252", "m³/h Höhe °C")],
)
def test_an_encoding_is_recognised_and_named(encoding, names, read):
    dataset = read(csv(WIDE.set_axis([*names.split(), "time"], axis=1)).encode(encoding))
    assert set(values_of(dataset)) == set(names.split())
    assert "read as" in dataset.findings[0]
