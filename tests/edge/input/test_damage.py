"""A part of a message that cannot be read costs only itself."""

import json
import random
import tracemalloc

import pytest

from cps_edge.input.formats.json_repair import read_json
from tests.edge.input.decoding import Reader

NEIGHBOURS = b'"setpoint": 92, "pump": {"speed": 61}'


@pytest.mark.parametrize(
    ("junk", "damage"),
    [
        (b'"x":' + b'{"x":' * 17 + b"1" + b"}" * 17, "limits.nesting"),
        (b'"x":' + b'["]",' * 15 + b"[" * 90_000 + b"]" * 90_015, "limits.nesting"),
        (b'"x": [' + b"0," * 100_000 + b"0]", "limits.values"),
        (b'"%s": [%s0]' % (b"k" * 491, b"0," * 6000), "limits.payload_bytes"),
        (b'"%s": 1' % (b"k" * 600), "longer than"),
        (b'"x": 1e999, "y": -' + b"9" * 5000, None),
        (b'"unit": "\xb0C", "x": "\\ud800 \\\\ud800 \\ud83d\\ude00"', None),
    ],
    ids=["nested", "too deep to parse", "many", "many long names", "long name", "huge numbers", "not UTF-8"],
)
def test_junk_does_not_hide_its_neighbours(junk, damage):
    for payload in (b"{%s, %s}" % (junk, NEIGHBOURS), b"{%s, %s}" % (NEIGHBOURS, junk)):
        (reading,) = Reader().read("t", payload)
        assert (reading.error, reading.values["setpoint"], reading.values["pump.speed"]) == (None, 92, 61)
        assert damage in reading.damage if damage else reading.damage is None


def test_a_long_name_is_dropped_from_a_flat_object_and_from_line_protocol():
    for kind, payload in (("json", {"k" * 600: 1, "a": 2}), ("influx", f"m {'k' * 600}=1,a=2")):
        (reading,) = Reader(format=kind).read("t", payload)
        assert reading.values == {"a": 2}
        assert "longer than" in reading.damage


def test_a_branch_that_would_just_fit_does_not_crowd_out_smaller_ones():
    (reading,) = Reader(limits={"values": 100}).read("t", {"x": [0] * 100, "a": {"b": {"c": 1}}})
    assert reading.values == {"a.b.c": 1}


def test_the_names_of_a_whole_batch_are_bounded():
    payload = json.dumps([{"a": 1, "k" * 491: [0] * 1000}] * 90).encode()
    tracemalloc.start()
    readings = Reader().read("t", payload)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [each.values["a"] for each in readings] == [1] * 90
    assert peak < 6_000_000


@pytest.mark.parametrize(
    ("mapping", "payload", "values"),
    [
        ({"values": "v", "time": "t"}, {"t": -1, "v": {"a": 92}}, {}),
        ({"values": "v", "name": "n", "value": "v", "time": "t"}, {"v": [{"n": "a", "v": 92, "t": "x"}]}, {}),
        ({"values": "v", "name": "n", "value": "v"}, {"v": [{"v": 1}, 5, {"n": "a", "v": 92}]}, {}),
        ({"fields": {"b": {"scale": 2.0}}}, {"a": 92, "b": "junk"}, {"b": None}),
        ({"format": "influx"}, "m a=92 -1", {}),
        ({"format": "influx"}, "m a=92,b=junk", {"b": None}),
        ({"format": "senml"}, [{"n": "a", "v": 92, "t": "x"}], {}),
        ({"format": "senml"}, [{"n": "b", "v": "junk"}, 5, {"n": "a", "v": 92}], {}),
    ],
)
def test_a_spoiled_time_or_field_leaves_the_rest(mapping, payload, values):
    (reading,) = Reader(mapping=[mapping]).read("t", payload)
    assert (reading.error, reading.time, reading.values) == (None, None, {"a": 92, **values})
    assert reading.damage


def test_cutting_deep_branches_changes_no_shallow_document():
    chance = random.Random(0)
    for _ in range(50):
        document = [["".join(chance.choices('[]{}"\\é', k=chance.randrange(9)))] for _ in range(300)]
        document.append("[" * 300)
        assert read_json(json.dumps(document).encode()) == document
