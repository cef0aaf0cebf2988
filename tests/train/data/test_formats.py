import bz2
import csv
import gzip
import json
import lzma

import numpy as np
import pandas as pd
import pytest

from cps_edge.detect.encode import Encoder
from cps_edge.errors import UserError
from cps_edge.input.recording import recording_line
from cps_edge.input.values import LARGEST
from cps_train.data import formats, header
from cps_train.data.config import Config


def as_csv(table, **options):
    return table.to_csv(index=False, **options)


def with_line(table, position, line):
    lines = as_csv(table).splitlines()
    lines.insert(position, line)
    return "\n".join(lines)


def as_arff(table):
    head = "".join(f"@ATTRIBUTE '{name}' string\n" for name in table)
    body = as_csv(table, header=False, quotechar="'", quoting=csv.QUOTE_NONNUMERIC)
    return f"% A comment\n@relation tank\n{head}\n@data\n% it's, another\n{body}"


def with_thousands(table, marks):
    spelled = table.assign(**{name: table[name].map("{:,}".format) for name in ("level", "flow m³/h")})
    return as_csv(spelled, sep=";").translate(str.maketrans(",.", marks))


SAME = {
    "semicolons": lambda table: as_csv(table, sep=";"),
    "tabs": lambda table: as_csv(table, sep="\t"),
    "bars": lambda table: as_csv(table, sep="|"),
    "spaces": lambda table: as_csv(table, sep=" "),
    "decimal commas": lambda table: as_csv(table, sep=";", decimal=","),
    "quoted decimal commas": lambda table: as_csv(table, decimal=","),
    "thousands commas": lambda table: with_thousands(table, ",."),
    "thousands points": lambda table: with_thousands(table, ".,"),
    "thousands spaces": lambda table: with_thousands(table, " ,"),
    "padded quotes": lambda table: as_csv(table, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "padded cells": lambda table: as_csv(table).replace(",", " , "),
    "byte-order mark": lambda table: as_csv(table).encode("utf-8-sig"),
    "utf-16": lambda table: as_csv(table, sep="\t").encode("utf-16"),
    "windows": lambda table: as_csv(table, lineterminator="\r\n").encode("cp1252"),
    "old mac": lambda table: as_csv(table, lineterminator="\r"),
    "titles": lambda table: "Tank 4, March\nExported,2026-04-01,,,,\n\n" + as_csv(table),
    "group names": lambda table: with_line(table, 0, "When,Process,,,,Review"),
    "units": lambda table: with_line(table, 1, "UTC,m,m³/h,-,-,-"),
    "dashes for units": lambda table: with_line(table, 1, ",-,-,-,-,-"),
    "blank rows": lambda table: with_line(table, 9, "\n  \n,,,,,"),
    "repeated header": lambda table: with_line(table, 99, ",".join(table)),
    "totals": lambda table: as_csv(table) + "Total,671.2,501234.5,,160,",
    "separator at each end": lambda table: as_csv(table, lineterminator=",\n").replace(",\n", "\n", 1),
    "index column": lambda table: table.to_csv(),
    "column order": lambda table: as_csv(table.iloc[:, ::-1]),
    "row order": lambda table: as_csv(table.sample(frac=1, random_state=0)),
    "switch words": lambda table: as_csv(table.assign(pump=table.pump.map({0: "Off", 1: "ON"}))),
    "remarks": lambda table: as_csv(table.assign(Remarks="checked")),
    "arff": as_arff,
    "json lines": lambda table: table.to_json(orient="records", lines=True, date_format="iso"),
    "json array": lambda table: table.to_json(orient="records", indent=2, date_format="iso"),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_file_saved_another_way_gives_the_same_rows(variant, table, load, assert_same, clean):
    assert_same(load(SAME[variant](table)), clean)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed_files_are_read_and_truncated_ones_refused(
    suffix, module, table, load, save, assert_same, clean
):
    packed = module.compress(as_csv(table).encode())
    assert_same(load(save(packed, f"a.csv.{suffix}")), clean)
    with pytest.raises(UserError, match="damaged"):
        load(save(packed[:-20], f"a.csv.{suffix}"))


def test_zip_parquet_and_workbooks_give_the_same_rows(table, load, tmp_path, assert_same, clean):
    table.to_csv(tmp_path / "a.csv.zip", index=False)
    table.astype({"pump": bool, "mode": "category"}).to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["Tank 4"]}).to_excel(book, sheet_name="Cover")
        table.to_excel(book, sheet_name="March", index=False, startrow=2, startcol=1)
    for name in ("a.csv.zip", "a.parquet", "a.xlsx"):
        assert_same(load(tmp_path / name), clean)


def test_a_workbook_with_two_tables_asks_which(table, load, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        table[:200].to_excel(book, sheet_name="March", index=False)
        table[200:].to_excel(book, sheet_name="April", index=False)
    with pytest.raises(UserError, match="--sheet"):
        load(tmp_path / "a.xlsx")
    assert len(load(tmp_path / "a.xlsx", sheet="April").train) == 136


def test_several_files_are_matched_by_column_name(table, load, save, assert_same, clean):
    later = save(table[200:].iloc[:, ::-1].rename(columns=str.upper), "b.csv", sep=";", decimal=",")
    assert_same(load([save(table[:200], "a.csv"), later]), clean)
    with pytest.raises(UserError, match=r"c\.csv lacks 'level'"):
        load([save(table[:200], "a.csv"), save(table[200:].drop(columns="level"), "c.csv")])


def test_a_file_without_a_header_needs_its_columns_named(table, load):
    headerless = as_csv(table, header=False)
    with pytest.raises(UserError, match="no row of column names"):
        load(headerless)
    dataset = load(headerless, columns=list(table))
    assert [each.name for each in dataset.fields] == ["level", "flow m³/h", "mode", "pump"]
    assert len(dataset.train) == len(table)


def test_register_addresses_can_be_column_names(table, load):
    dataset = load(table.set_axis(["time", "40001", "40002", "40003", "40004", "state"], axis=1))
    assert [each.name for each in dataset.fields] == ["40001", "40002", "40003", "40004"]


def test_another_encoding_is_named(table, load, save):
    path = save(as_csv(table.rename(columns={"flow m³/h": "поток"}).drop(columns="mode")).encode("cp1251"))
    assert "поток" in [each.name for each in load(path, encoding="cp1251").fields]
    with pytest.raises(UserError, match="--encoding nonsense"):
        load(path, encoding="nonsense")


def test_a_comma_that_could_mean_either_is_refused(load):
    text = "flow;state\n1,250;normal\n2,500;normal\n"
    with pytest.raises(UserError, match=r"'1,250'.*--decimal"):
        load(text)
    assert load(text, decimal=",").train.values[:, 0].tolist() == [1.25, 2.5]
    assert load(text, decimal=".").train.values[:, 0].tolist() == [1250, 2500]


def test_one_stray_comma_does_not_turn_points_into_thousands_marks(load):
    with pytest.raises(UserError, match="'2,5' in column 'a' has a decimal comma among decimal points"):
        load("a;state\n1.25;normal\n1.013;normal\n2,5;normal\n")
    with pytest.raises(UserError, match=r"'1\.013' in column 'b' could have"):
        load("a;b;c;state\n0.5;1.013;1,2;normal\n0.7;1.015;3,4;normal\n")


def test_addresses_are_not_numbers_with_thousands_marks(load):
    dataset = load("peer;flow;state\n10.100.100.101;1,5;normal\n10.100.100.102;2,5;normal\n")
    assert dataset.fields[1].vocabulary == ("10.100.100.101", "10.100.100.102")


def test_status_words_in_a_numeric_column_are_missing_values(table, load):
    level = ["Bad", "I/O Timeout", "#N/A", "", "Sensor Fault", "inf", "-1e400", *table.level[7:]]
    dataset = load(table.assign(level=level))
    assert dataset.fields[1].vocabulary is None
    assert not dataset.fields[1].required
    np.testing.assert_array_equal(dataset.train.values[:7, 1], [*[np.nan] * 5, LARGEST, -LARGEST])
    assert any("'Sensor Fault'" in finding for finding in dataset.findings)


def test_rows_are_what_the_gateway_encodes_to_the_last_bit(load):
    random = np.random.default_rng(1)
    numbers = random.normal(size=3000) * 10.0 ** random.integers(-45, 45, 3000)
    spelled = [format(number, random.choice([".17g", ".25e", ".30f", "+.3E"])) for number in numbers]
    table = pd.DataFrame(
        {"x": spelled, "mode": random.choice(["A b", "a  B", "c", "?"], 3000), "state": "normal"}
    )
    dataset = load(table)
    encode = Encoder(dataset.fields).encode
    np.testing.assert_array_equal(dataset.train.values, [encode(row)[0] for row in table.to_dict("records")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,state\n", "no rows"),
        ("a,b,state\n1,2,normal\n1,2,normal\n3\n", "line 4 has 1 cells"),
        ('a,b,state\n1,2,normal\n1,2,normal\n1,2,"normal\n3,4,normal\n', "quote is never closed"),
        ("a,state\n1.5,normal\n2.5 bar,normal\n", "data row 2: '2.5 bar' in column 'a' is not a number"),
        ("@relation x\n@attribute a real\n", "no @data"),
        ("@relation x\n@attribute a real\n@data\n{0 1}\n", "sparse"),
        ('{"a": 1}\n{"a": \n{"a": 1}\n', "line 2"),
        ('{"_version": 99, "a": 1}\n', "upgrade"),
        ("\x89PNG\0\0", "not a text table"),
        ("PAR1 and no more", "damaged"),
        (",".join(f"c{n}" for n in range(2001)) + "\n" + ",".join("1" * 2001), "limit is 2,000"),
    ],
    ids=lambda value: value[:24],
)
def test_a_broken_file_is_refused_with_the_cause(text, message, load):
    with pytest.raises(UserError, match=message):
        load(text)


def test_a_file_that_unpacks_past_the_limit_is_refused(load, save, monkeypatch):
    monkeypatch.setattr(header, "MOST_BYTES", 10_000)
    with pytest.raises(UserError, match="holds more than"):
        load(save(gzip.compress(b"1,2\n" * 10_000), "a.csv.gz"))


def test_a_recording_needs_no_options(load, save):
    lines = [
        recording_line({"pump": {"speed": n * n % 7}}, 1000.5 + n, f"sensors/rtu{n % 2}", ref=n // 9)
        for n in range(40)
    ]
    dataset = load(save(b"".join(lines), "a.jsonl"), label=None)
    assert [each.name for each in dataset.fields] == ["pump.speed"]
    assert dataset.train.source_names == ("sensors/rtu0", "sensors/rtu1")
    assert dataset.train.times[0] == 1000.5


def test_a_line_for_each_value_gives_the_wide_table(table, load, assert_same, clean):
    lines = table.melt(["time", "state"], var_name="TagName", value_name="Value").assign(Quality="Good")
    assert_same(load(lines), clean)
    renamed = lines.rename(columns={"TagName": "what", "Value": "is"})
    named = load(renamed, long={"tag": "what", "value": "is"})
    np.testing.assert_array_equal(named.train.values, clean.train.values)

    lines.loc[5, "Quality"] = "Bad_CommFailure"
    assert np.isnan(load(lines).train.values[5, 1])


def test_damage_anywhere_in_a_file_never_ends_in_a_traceback(table, load):
    random = np.random.default_rng(2)
    originals = [as_csv(table[:30]), as_arff(table[:30]), SAME["json lines"](table[:30])]
    loaded = 0
    for attempt in range(90):
        text = bytearray(originals[attempt % 3].encode())
        for position in random.integers(len(text), size=2):
            text[position] = random.choice(list(b"\"',;\n\r\t-:/. 0eT{[%\xff"))
        try:
            loaded += len(load(bytes(text)).train) > 20
        except UserError:
            continue
    assert loaded


def test_json_values_of_mixed_types_and_depths_are_read(load):
    lines = [
        '{"a": 1, "n": {"x": [0.1]}, "b": true}',
        f'{{"a": "2.5", "n": {{"x": [{10**30}]}}, "b": 0}}',
        "{}",
    ]
    dataset = load("\n".join(lines), label=None)
    assert [each.name for each in dataset.fields] == ["a", "b", "n.x.0"]
    assert dataset.train.values.tolist() == [[1, 1, 0.1], [2.5, 0, 1e30]]


def test_start_up_rows_are_left_out_and_those_with_optional_fields_absent_are_kept(tmp_path):
    def kept(rows):
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return formats.read_table(tmp_path / "rows.jsonl", Config())["b"].tolist()

    partial, full = {"a": 1}, {"a": 1, "b": 2}
    assert kept([partial] * 5 + [full] * 95) == ["2"] * 95
    assert kept([partial, full] * 50) == ["", "2"] * 50
    assert kept([partial | {"_source": "sensors/x"}] * 5 + [full | {"_source": "x"}] * 95) == ["2"] * 95
