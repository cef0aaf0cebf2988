import json

import pytest

from cps_edge.input.assembler import Assembler, Wanted
from cps_edge.input.settings import InputSettings, Joining
from tests.edge.input.decoding import Reader, message
from tests.edge.input.feeding import START, Feeder, shown
from tests.models import model_of


def test_a_flat_object_is_a_record_of_its_topic_at_its_arrival():
    feeder = Feeder(model_of("a b"))
    (record,) = feeder.send("sensors/rtu4", {"a": 1, "b": 2, "extra": "x", "id": 17})
    assert (record.source, record.time, record.ref) == ("sensors/rtu4", feeder.now, 17)
    assert (record.values["a"], record.values["b"]) == (1, 2)


def test_nested_keys_join_with_dots_and_an_array_is_a_batch():
    feeder = Feeder(model_of("pump.speed taps.1"))
    feeder.send("t", [{"pump": {"speed": n}, "taps": [0, -n]} for n in (1, 2)])
    assert [(row["pump.speed"], row["taps.1"]) for row in feeder.rows()] == [(1, -1), (2, -2)]


def test_one_bad_element_does_not_cost_the_others_their_records():
    first, bad, *others = Feeder(model_of("a")).send("t", [{"a": 1}, 5, {"a": 2, "ts": "x"}, {"a": 3}])
    assert shown([first, *others]) == [{"a": 1}, {"a": 2}, {"a": 3}]
    assert "JSON object" in bad.error


@pytest.mark.parametrize(
    "stamps",
    [
        {"clock": START - 5, "timestamp": 1, "ts": 2},
        {"clock": None, "timestamp": "2025-10-09T10:53:15+02:00", "ts": 2},
        {"ts": (START - 5) * 1000},
    ],
)
def test_time_is_the_training_clock_else_timestamp_else_ts(stamps):
    (record,) = Feeder(model_of("a", time_field="clock")).send("t", {"a": 1, **stamps})
    assert record.time == START - 5


def test_a_mapping_reads_times_in_a_local_spelling():
    feeder = Feeder(model_of("a", time_field="clock"), mapping=[{"time_format": "%d/%m/%y %H:%M"}])
    assert feeder.send("t", {"a": 1, "clock": "09/10/25 08:53"})[0].time == START - 20
    assert feeder.send("t", {"a": 1, "clock": "noon"})[0].time == feeder.now
    assert "time_format" in feeder.assembler.notices[0].detail


def test_a_field_called_ts_is_no_clock():
    feeder = Feeder(model_of("ts"))
    assert feeder.send("t", {"ts": 21.5})[0].time == feeder.now


@pytest.mark.parametrize(
    ("mappings", "sources"),
    [([], ["t"] * 4), ([{"source": ["{station}", "{topic}"]}], ["4", "4", "north", "t"])],
)
def test_the_source_column_names_the_source_only_through_a_mapping(mappings, sources):
    feeder = Feeder(model_of("a", source_field="station", context=True), mapping=mappings)
    for station in (4, 4.0, "north", None):
        feeder.send("t", {"a": 1, "station": station})
    assert [each.source for each in feeder.out] == sources


def test_the_key_follows_source_and_content_and_not_what_came_before():
    seasoned = Feeder(model_of("a", "b"))
    seasoned.send("t", {"a": 0, "b": 0})

    def key(feeder, topic, payload):
        return [*feeder.send(topic, payload), *feeder.wait(5)][0].key

    fresh = key(Feeder(model_of("a", "b")), "t", {"a": 1})
    assert key(seasoned, "t", {"a": 1}) == fresh
    assert len({fresh, key(seasoned, "u", {"a": 1}), key(seasoned, "t", {"a": 1, "id": 2})}) == 3


def test_a_model_without_context_takes_any_number_of_topics():
    feeder = Feeder(model_of("a"))
    assert [feeder.send(topic, {"a": 1})[0].source for topic in "xy"] == ["x", "y"]


def test_each_message_without_an_outcome_is_counted():
    feeder = Feeder(model_of("a b"), ignore=["bridge/#"])
    feeder.send("sensors/whole", {"a": 1, "b": 1}, retained=True)
    feeder.send("bridge", "online")
    feeder.send("sensors/x", {"a": 1})
    assert feeder.out == []
    feeder.send("sensors/x", "{")
    counts = feeder.counters()
    assert [counts[f"messages_{kind}"] for kind in ("retained", "ignored", "held")] == [1, 1, 1]
    assert counts["input_rejected"] == 1


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b'{"a": ', "not JSON"),
        (b"3.5", "JSON object"),
        (b"[]", "JSON object"),
        (b" " * 1_000_001, "limits.payload_bytes"),
        (b'{"a":' * 17 + b"1" + b"}" * 17, "limits.nesting"),
        (b"[" * 400_000, "not JSON"),
        (json.dumps([{"a": 1}] * 10_001).encode(), "limits.records"),
        (json.dumps({"a": [0] * 100_001}).encode(), "limits.values"),
        (json.dumps({"k" * 600: {"a": 1}}).encode(), "longer than"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_unusable_message_is_one_rejection_with_its_reason(payload, reason):
    (rejection,) = Feeder(model_of("a")).send("t", payload)
    assert reason in rejection.error


def test_no_depth_of_nesting_escapes_as_an_exception():
    feeder = Feeder(model_of("a"), mapping=[{"topic": "mapped", "values": "v"}])
    for depth in range(20, 1100, 3):
        for topic in ("plain", "mapped"):
            assert feeder.send(topic, b"[" * depth + b"]" * depth)[0].error


def test_a_small_message_cannot_multiply_held_values_without_bound():
    wide = dict.fromkeys(map(str, range(50_000)), 0)
    assembler = Assembler(InputSettings(join=Joining("changes")), None, Wanted([frozenset(wide)]))
    taken = assembler.assemble([message("t", wide), message("t", [{"0": 1}] * 1000)])
    assert sum(len(each.values) for each in taken) <= 1_200_000
    assert "once joined" in taken[-1].error


def test_input_at_the_limits_is_accepted():
    feeder = Feeder(model_of("a"))
    assert len(feeder.send("t", [{"a": 1}] * 10_000)) == 10_000
    assert feeder.send("t", b'{"a":1,"b":' * 16 + b"1" + b"}" * 16)[0].values
    assert feeder.send("t", b'{"a":1}'.ljust(1_000_000))[0].values


def test_line_protocol_has_types_escapes_tags_and_a_time():
    line = r'm\,1,site=a\ b,k\=1=v p=3.5,run\ h=-812i,u=7u,on=T,off=false,s="x, \"y\" =z" 1760000000500000000'
    first, bad, bare = Reader(format="influx").read("t", f"# c\n{line}\r\nm p=\nm p=1e3\n")
    assert first.values == {
        "site": "a b",
        "k=1": "v",
        "p": 3.5,
        "run h": -812,
        "u": 7,
        "on": True,
        "off": False,
        "s": 'x, "y" =z',
    }
    assert first.time == START + 0.5
    assert "not line protocol" in bad.error
    assert bare.values == {"p": 1000}


def test_series_of_one_device_join_and_series_of_two_devices_do_not():
    feeder = Feeder(model_of("a b"), format="influx", mapping=[{"source": "{name}"}])
    feeder.send("t", "m,name=p1,type=coil a=1\nm,name=p2,type=register b=2\nm,name=p1,type=register b=3")
    assert [
        (each.source, row.get("a"), row["b"]) for row, each in zip(feeder.rows(), feeder.out, strict=True)
    ] == [("p1", 1, 3), ("p2", None, 2)]


def test_a_tag_is_a_bare_number_switch_or_word():
    feeder = Feeder(model_of("a b c d e f"), format="tags")
    for field, payload in zip("abcdef", ("3.5\n", "7", "true", '"auto"', "hand", "null"), strict=True):
        feeder.send(f"plant/pump3/{field}", payload)
    assert feeder.rows() == [{"a": 3.5, "b": 7, "c": True, "d": "auto", "e": "hand", "f": None}]
    assert feeder.out[0].source == "plant/pump3"
    assert "format json" in feeder.send("plant/pump3/a", {"value": 1})[0].error


def test_a_mapping_takes_field_and_source_from_other_levels():
    mapping = {"field": "{topic[1]}.{topic[-2]}", "source": "{topic[0]}", "value": "v", "time": "t"}
    feeder = Feeder(model_of("pump.speed tank.level"), mapping=[mapping], join={"mode": "tags"})
    feeder.send("north/pump/speed/state", {"v": 1, "t": START - 9})
    (record,) = feeder.send("north/tank/level/state", {"v": 2, "t": START - 9})
    assert (record.source, record.time, record.values) == (
        "north",
        START - 9,
        {"pump.speed": 1, "tank.level": 2},
    )


def test_a_mapping_that_does_not_fit_says_what_it_looked_for():
    assert "`data`" in Reader(mapping=[{"values": "data"}]).read("t", {"a": 1})[0].error
    assert "{topic[3]}" in Reader(mapping=[{"source": "{topic[3]}"}]).read("t", {"a": 1})[0].error


def test_a_bad_quality_flag_on_a_record_blanks_its_values():
    feeder = Feeder(model_of("a"), mapping=[{"values": "d", "quality": "q", "good": [192]}])
    for quality in (192, 0):
        feeder.send("t", {"d": {"a": 1}, "q": quality})
    assert feeder.rows() == [{"a": 1}, {"a": None}]
