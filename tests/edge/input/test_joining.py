import random
import tracemalloc

import pytest

from tests.edge.input.feeding import START, Feeder, Planned, shown
from tests.models import model_of


def rounds(count, fields="abc"):
    return [{field: 10 * n + position for position, field in enumerate(fields)} for n in range(count)]


def send_parts(feeder, row, topics, after=1.0, **extra):
    for position, (topic, fields) in enumerate(topics.items()):
        feeder.send(topic, {name: row[name] for name in fields} | extra, after=0.01 if position else after)


def send_tags(feeder, row, after=0.001, source="sensors/p"):
    for position, (field, value) in enumerate(row.items()):
        feeder.send(f"{source}/{field}", value, after=0.001 if position else after)


def feeder_of(model, **settings):
    return Feeder(model, **settings) if model else Planned(**settings)


@pytest.mark.parametrize("model", [None, model_of("a b c"), model_of("", "a b c")])
@pytest.mark.parametrize(
    ("topics", "mappings"),
    [
        ({"sensors/p": "ab", "controllers/p": "c"}, []),
        ({"plc/x": "c", "tank/x": "a", "line/x": "b"}, [{"source": "p"}]),
    ],
)
def test_topics_that_each_carry_a_part_give_one_row_a_round(model, topics, mappings):
    feeder = feeder_of(model, mapping=mappings)
    for row in rounds(12):
        send_parts(feeder, row, topics)
    assert feeder.rows() == rounds(12)
    assert {each.source for each in feeder.out} == {"p"}


def test_parts_may_share_a_field():
    feeder = Feeder(model_of("address a b c d"))
    for row in rounds(3, "abcd"):
        send_parts(feeder, row, {"sensors/p": "ab", "controllers/p": "cd"}, address=4)
    assert feeder.rows() == [row | {"address": 4} for row in rounds(3, "abcd")]


@pytest.mark.parametrize("seed", range(20))
def test_devices_are_paired_by_name_whatever_order_they_first_speak_in(seed):
    feeder = Feeder(model_of("a b"))
    messages = [
        (f"{kind}/p{n}", {field: n})
        for n in range(3)
        for kind, field in (("sensors", "a"), ("controllers", "b"))
    ]
    random.Random(seed).shuffle(messages)
    for _ in range(3):
        feeder.wait(10)
        feeder.out.clear()
        for topic, payload in messages:
            feeder.send(topic, payload)
    assert sorted((each.source, each.values["a"], each.values["b"]) for each in feeder.out) == [
        (f"p{n}", n, n) for n in range(3)
    ]


def test_a_slow_part_is_held_for_each_report_of_a_fast_one():
    feeder = Feeder(model_of("a b"))
    feeder.send("controllers/p", {"b": 7})
    for value in range(4):
        feeder.send("sensors/p", {"a": value}, after=1)
    assert feeder.rows()[-4:] == [{"a": value, "b": 7} for value in range(4)]


@pytest.mark.parametrize("other", [{"a": 9, "b": 9, "c": 9}, {"b": 9, "c": 9}])
def test_a_device_is_never_filled_in_from_another_of_its_kind(other):
    feeder = Feeder(model_of("a b c"))
    for _ in range(10):
        feeder.send("sensors/q", other)
        feeder.send("sensors/p", {"a": 1, "b": 1})
    assert sorted(feeder.rows(), key=lambda row: row["b"]) == [{"a": 1, "b": 1}] * 10 + [other] * 10


@pytest.mark.parametrize("response_topic", ["controllers/p", "sensors/p"])
def test_whole_records_keep_their_absent_optional_fields_absent(response_topic):
    feeder = Feeder(model_of("address", "setpoint gain pressure crc"), streams="one")
    request, response = {"address": 4, "setpoint": 1, "gain": 2}, {"address": 4, "pressure": 3, "crc": 5}
    for _ in range(10):
        assert shown(feeder.send("controllers/p", request)) == [request]
        assert shown(feeder.send(response_topic, response)) == [response]


@pytest.mark.parametrize("model", [model_of("a b c"), model_of("a", "b c"), None])
@pytest.mark.parametrize("period", [0.001, 1, 60])
def test_rows_sent_as_tags_in_any_order_give_exactly_those_rows(model, period):
    feeder, shuffler = feeder_of(model, format="tags"), random.Random(0)
    for row in rounds(30):
        send_tags(feeder, dict(shuffler.sample(list(row.items()), 3)), after=period)
    assert feeder.rows() == rounds(30)


def test_tags_under_sensors_and_controllers_join_and_other_tags_make_no_row():
    feeder = Feeder(model_of("a b c"), format="tags")
    for row in rounds(4):
        send_tags(feeder, {"uptime": 1, "a": row["a"], "b": row["b"]}, after=5)
        send_tags(feeder, {"c": row["c"], "note": "x"}, source="controllers/p")
    feeder.send("sensors/p/uptime", 2, after=5)
    assert [{name: row[name] for name in "abc"} for row in feeder.rows()] == rounds(4)
    assert {each.source for each in feeder.out} == {"p"}


def test_a_source_with_none_of_the_models_tags_does_not_pass_in_silence():
    feeder = Feeder(model_of("a"), format="tags")
    feeder.send("sensors/p/A", 1)
    feeder.wait(5)
    assert [each.answer.error for each in feeder.results] == ["no value for a"]


def test_a_hiccup_within_a_round_does_not_tear_the_row():
    feeder = Planned()
    for row in rounds(20):
        send_tags(feeder, row, after=10)
    send_tags(feeder, {"a": 200}, after=10)
    send_tags(feeder, {"b": 201, "c": 202}, after=1.5)
    assert feeder.rows() == rounds(21)


def test_listening_from_the_middle_of_a_round_rights_itself():
    feeder = Feeder(model_of("a b c"), format="tags")
    send_tags(feeder, {"c": -1})
    for row in rounds(5):
        send_tags(feeder, row, after=1)
    assert feeder.rows()[1:] == rounds(5)


def test_own_times_keep_fast_parts_in_step():
    feeder = Feeder(model_of("a b c"))
    feeder.send("controllers/p", {"c": -1, "ts": START - 0.1})
    for n, row in enumerate(rounds(6)):
        send_parts(feeder, row, {"sensors/p": "ab", "controllers/p": "c"}, after=0.01, ts=START + n / 10)
    assert feeder.rows()[-5:] == rounds(6)[1:]
    assert feeder.out[-1].time == START + 0.5


def test_a_change_falls_due_at_the_stated_deadline():
    feeder = Feeder(model_of("a b c"), format="tags")
    send_tags(feeder, {"a": 1, "b": 1, "c": 1})
    feeder.wait(1)
    assert feeder.assembler.deadline is None
    wait = 0.5
    for value in (2, 3):
        feeder.send("sensors/p/b", value)
        assert feeder.assembler.deadline == feeder.now + wait
        assert feeder.wait(wait - 0.01) == []
        assert shown(feeder.wait(0.02)) == [{"a": 1, "b": value, "c": 1}]


def test_a_value_past_the_users_stale_limit_is_rejected_by_name_until_it_is_sent_again():
    feeder = Feeder(model_of("a b"), format="tags", join={"stale": 60})
    send_tags(feeder, {"a": 1, "b": 1})
    send_tags(feeder, {"a": 2}, after=50)
    send_tags(feeder, {"a": 3}, after=50)
    send_tags(feeder, {"a": 4, "b": 4}, after=50)
    assert feeder.rows() == [
        {"a": 1, "b": 1},
        {"a": 2, "b": 1},
        "no value for b in the last 60 s",
        {"a": 4, "b": 4},
    ]
    assert feeder.results[2].answer.error == "no value for b in the last 60 s"


def test_a_retained_message_seeds_a_value_and_is_no_event():
    feeder = Feeder(model_of("a b"))
    feeder.send("controllers/p", {"b": 7}, retained=True)
    feeder.send("sensors/p", {"a": 0}, retained=True)
    assert feeder.wait(10) == []
    feeder.send("sensors/p", {"a": 1})
    assert feeder.rows() == [{"a": 1, "b": 7}]


@pytest.mark.parametrize("seed", range(10))
def test_when_due_rows_are_asked_for_changes_nothing(seed):
    def outcomes(asking):
        feeder, plant = Feeder(model_of("a b c"), format="tags"), random.Random(seed)
        for n in range(400):
            pause = plant.choice([0.001, 0.001, 0.3, 0.7, 3])
            if asking:
                feeder.take([], feeder.now + pause * asking.random())
            feeder.send(
                f"{plant.choice(['sensors', 'controllers'])}/p{plant.randrange(3)}/{plant.choice('abc')}",
                n,
                after=pause,
            )
        return feeder.rows(), feeder.out

    assert outcomes(None) == outcomes(random.Random(1))


def test_a_flood_of_invented_sources_neither_evicts_the_real_one_nor_grows_memory():
    feeder, sizes = Feeder(model_of("a b c"), limits={"sources": 50}), []
    topics = {"sensors/tank": "ab", "controllers/tank": "c"}
    for row in rounds(4):
        send_parts(feeder, row, topics)
    tracemalloc.start()
    for n, row in enumerate(rounds(12)):
        feeder.out.clear()
        feeder.results.clear()
        send_parts(feeder, row, topics, after=30)
        assert [each.values for each in feeder.out if each.source == "tank"] == [row]
        for invented in range(100):
            feeder.send(f"sensors/{n}-{invented}", {"abc"[invented % 3]: -1})
        feeder.assembler.notices.clear()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert feeder.assembler.held_values <= 60
    assert max(sizes[6:]) < 1.2 * max(sizes[:6])
    assert shown(feeder.send("sensors/whole", rounds(1)[0]))[-1:] == rounds(1)


def test_a_new_source_finds_room_once_a_flood_is_over():
    feeder = Feeder(model_of("a b c"), limits={"sources": 50})
    for invented in range(100):
        feeder.send(f"sensors/{invented}", {"a": -1})
    feeder.wait(4000)
    feeder.out.clear()
    send_parts(feeder, rounds(1)[0], {"sensors/tank": "ab", "controllers/tank": "c"})
    assert feeder.rows() == rounds(1)
