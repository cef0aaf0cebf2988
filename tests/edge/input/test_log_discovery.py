"""What only a whole log shows: devices that share a topic, good quality codes, and clocks."""

import random
import tracemalloc

import msgspec
import pytest
from msgspec import to_builtins

from cps_edge.discovery import discover, sampling
from cps_edge.input.paths import topic_pattern
from cps_edge.input.settings import InputSettings
from tests.edge.input.decoding import NOW, Reader, message
from tests.edge.input.sparkplug_node import EdgeNode
from tests.edge.input.test_vendors import MS, enveloped, opcua, telegraf


def found_in(messages, **given):
    return discover((message(*each) for each in messages), msgspec.convert(given, InputSettings))


def readings(found, messages):
    reader, wanted = Reader(**to_builtins(found.input)), topic_pattern(found.filters).fullmatch
    return [reading for each in messages if wanted(each[0]) for reading in reader.read(*each)]


def sources(messages):
    return {each.error or each.source for each in readings(found_in(messages), messages)}


NAMED = {
    "json": lambda name, n: {"device_id": name, "a": n},
    "json by name": lambda name, n: {"name": name, "a": n, "b": 1},
    "one value": lambda name, n: {"device": name, "value": n},
    "recording": lambda name, n: {"_source": name, "a": n},
    "line protocol": lambda name, n: f"m,host=pc,unit={name},type=t{n % 3} f{n % 3}={n}",
    "telegraf": telegraf,
    "thingsboard": lambda name, n: {name: [{"ts": MS, "values": {"a": n}}]},
    "opc ua": lambda name, n: enveloped(opcua("ua-keyframe", a=n) | {"DataSetWriterId": name}),
    "senml": lambda name, n: [{"bn": f"{name}:", "n": "a", "v": n}, {"n": "b", "vb": True}],
}


@pytest.mark.parametrize("payload", NAMED.values(), ids=NAMED)
def test_a_payload_names_its_source_only_where_a_topic_carries_several(payload):
    shared = [("site/shared", payload(f"p{n % 2}", n)) for n in range(60)]
    alone = [("site/alone", payload("p7", n)) for n in range(60)]
    found = found_in(shared + alone)
    assert {each.error or each.source for each in readings(found, shared)} == {
        "site/shared/p0",
        "site/shared/p1",
    }
    mapping = next(
        (each for each in found.input.mapping if topic_pattern([each.topic]).fullmatch("site/alone")), None
    )
    assert mapping is None or mapping.source in ((), ("{topic[:-1]}", "{topic}"))


def test_a_device_that_appears_late_in_a_long_log_is_found():
    log = [("t", {"device": "b" if n > 18_000 and n % 2 else "a", "x": n}) for n in range(20_000)]
    assert found_in(log).input.mapping[0].source[0] == "{topic}/{device}"


@pytest.mark.parametrize("names", ["a" * 30 + "b" * 30, "a" * 30 + "b" + "a" * 30], ids=["replaced", "stray"])
def test_a_name_that_merely_changes_makes_no_second_source(names):
    log = [("t", {"device": name, "x": 1}) for name in names]
    assert sources(log) == {"t"}
    assert 'source = "{topic}/{device}"' in found_in(log).findings[0]


def test_parts_of_one_device_and_message_ids_make_no_second_source():
    lines = [("t", f"m,type={kind} {kind}={n}") for n in range(30) for kind in ("coil", "register")]
    ids = [("u", {"id": f"m{n}", "a": n, "b": 1}) for n in range(30)]
    counters = [("v", {"id": n % 4, "a": n, "b": 1}) for n in range(30)]
    assert sources(lines + ids + counters) == {"t", "u", "v"}


@pytest.mark.parametrize(
    ("key", "good", "bad", "told"),
    [("qc", 3, 0, False), ("q", 192, 24, False), ("quality", "Good", "Bad", False), ("q", 0, 1, True)],
)
def test_the_good_code_is_learned_though_the_log_starts_and_mostly_stays_bad(key, good, bad, told):
    def scan(value, code):
        return {"seq": 1, "vals": [{"id": "101", key: code, "ts": MS, "val": value}]}

    log = [("ie/d/line1", scan(n, good) if n > 70 else scan(-1, bad)) for n in range(100)]
    log += [("ie/d/dead", scan(-1, bad))] * 5
    found = found_in(log)
    assert [each.values["101"] for each in readings(found, log)] == [None] * 71 + [*range(71, 100)] + [
        None
    ] * 5
    assert found.findings[0].startswith("ie/d/dead: every value is missing")
    assert any("set `good`" in each for each in found.findings) == told


def test_siemens_time_series_are_read_and_its_metadata_is_not():
    scans = [{"rseq": n, "ts": MS + n * 1000, "vals": [{"id": "1", "qc": 2 + n, "val": n}]} for n in (0, 1)]
    log = [("ie/d/j/simatic/v1/s7c1/dp/r/L/default", {"seq": 1, "records": scans})]
    log += [("ie/m/j/simatic/v1/s7c1/dp", {"seq": 1, "connections": [{"name": "L"}]})]
    assert [(each.time - MS / 1000, each.values) for each in readings(found_in(log), log)] == [
        (0, {"1": 0}),
        (1, {"1": 1}),
    ]


def test_a_clock_is_used_though_it_was_not_set_at_first_and_uptime_is_not():
    log = [("a/t", {"time": NOW if n else 12, "x": 1}) for n in range(9)]
    log += [("a/u", {"time": n, "x": 1}) for n in range(9)]
    found = found_in(log)
    assert [each.time for each in readings(found, [log[1], log[-1]])] == [NOW, None]
    assert found.findings[0].startswith("a/u: `time`")


def test_local_time_is_no_clock_whatever_else_the_payload_holds():
    log = [("a/t", {"Time": "2025-10-09T10:53:20", "started": "2025-01-01T00:00:00Z", "total": 10**10})] * 3
    assert found_in(log).input.mapping == ()


def test_a_topic_that_mostly_keeps_alive_keeps_its_clock():
    log = [("o/t", enveloped(opcua("ua-keepalive")))] * 20 + [("o/t", enveloped(opcua("ua-keyframe", a=1)))]
    assert found_in(log).input.mapping[0].time == "Timestamp"


def test_controllers_come_with_sensors_and_a_gateways_output_is_left_out():
    own = [
        ("cps/gw/verdicts/sensors/p", {"score": 1}),
        ("cps/gw/status", {"a": 1}),
        ("cps-bench/x", {"a": 1}),
    ]
    found = found_in([("sensors/p", {"a": 1}), *own])
    assert (found.filters, found.input, found.findings) == (
        ("controllers/#", "sensors/#"),
        InputSettings(),
        (),
    )
    assert sources([("controllers/p/set", {"a": 1})]) == {"controllers/p/set"}


def test_what_the_user_gives_overrules_and_is_checked():
    log = [("s/1/cmd", {"a": 1}), ("s/2/cmd", {"a": 1}), ("s/3/x", "7"), ("s/4/y", {"a": 1}), ("o/x", "1")]
    mine = [{"topic": "s/1/cmd", "source": "mine"}, {"topic": "s/4/y", "values": "absent"}]
    found = found_in(log, mapping=mine, ignore=["o/#"])
    assert found.filters == ("s/#",)
    assert [each.source for each in readings(found, log) if not each.error] == ["mine", "s/3"]
    assert any(each.startswith("s/4/y: no message can be read") for each in found.findings)


def test_a_topic_in_no_known_format_is_named_and_takes_no_other_with_it():
    found = found_in([("s/1/data", b"\xff\x00\x01"), ("s/1/more", {"a": 1})])
    assert found.input.ignore == ("s/1/data",)
    assert found.findings[0].startswith("s/1/data: ignored")


def test_sparkplug_is_read_beside_the_rest():
    node = EdgeNode({"a": "INT16"})
    log = [node.birth(), node.device_birth({"a": 1}), ("hall/t", {"a": 1})]
    assert sources(log) == {"plant/gw1/pump3", "hall/t"}


def test_any_mixture_of_shapes_is_read_by_the_filters_that_sum_it_up():
    chance = random.Random(0)
    payloads = [{"a": 1}, {"values": {"a": 1}}, "m a=1", [{"n": "a", "v": 1}], b"\xff\x00"]
    for _ in range(60):
        topics = {"/".join(chance.choices(["x", "y", ""], k=chance.randint(1, 4))) or "x" for _ in range(12)}
        log = [(topic, chance.choice(payloads)) for topic in sorted(topics)]
        shown = [(each.source, each.values) for each in readings(found_in(log), log)]
        assert shown == [(topic, {"a": 1}) for topic, payload in log if payload is not payloads[-1]]


def test_many_trees_become_one_filter():
    assert found_in((f"t{n}/x", {"a": 1}) for n in range(300)).filters == ("#",)


def test_memory_and_topics_are_bounded(monkeypatch):
    monkeypatch.setattr(sampling, "_BUDGET", 500_000)
    monkeypatch.setattr(sampling, "MOST_TOPICS", 50)
    tracemalloc.start()
    found = found_in((f"s/{n % 60}", b'{"a": 1, "b": "%s"}' % (b"x" * 2000)) for n in range(6000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000
    assert found.findings[0].startswith("1,000 messages were not examined")
