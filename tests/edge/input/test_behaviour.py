"""With no settings, how a publisher behaved in the log decides how its messages become rows."""

import random

import pytest

from cps_edge.input.plan import overruled
from tests.edge.input.feeding import START, Feeder, Planned
from tests.models import model_of


@pytest.fixture(params=["plan", "fixed rules"])
def feeder_of(request):
    def make(fields, **settings):
        return Planned(**settings) if request.param == "plan" else Feeder(model_of(fields), **settings)

    return make


def walk(count, seed):
    """Rows in which one field always moves, one sometimes, and one hardly ever."""
    chance, row, rows = random.Random(seed), {"flow": 1.0, "level": 50, "setpoint": 20}, []
    for n in range(count):
        row = row | {
            "flow": 1.0 + n,
            "level": row["level"] + (chance.random() < 0.3),
            "setpoint": 20 + n // 150,
        }
        rows.append(row)
    return rows


def changes(rows, keyframe=10**9):
    return [
        {name: value for name, value in row.items() if n % keyframe == 0 or value != rows[n - 1][name]}
        for n, row in enumerate(rows)
    ]


def test_devices_whose_fields_differ_stay_apart():
    feeder = Planned()
    skid, boiler = {"level": 50, "flow": 40, "pressure": 3.2}, {"temp": 70, "gas": 12, "pressure": 1.5}
    topics = {
        "sensors/skid": skid,
        "sensors/boiler": boiler,
        "a/data": {"x": 1, "y": 2},
        "b/data": {"z": 3, "w": 4},
    }
    for _ in range(3):
        for topic, values in topics.items():
            feeder.send(topic, values)
    feeder.rows()
    assert sorted((each.source, str(each.values)) for each in feeder.out) == sorted(
        [(topic, str(values)) for topic, values in topics.items()] * 3
    )


@pytest.mark.parametrize("first", ["sensors", "controllers"])
def test_namesakes_that_disagree_on_a_field_keep_both_values(first):
    feeder = Planned()
    parts = {"sensors/p": {"a": 1, "b": 2, "speed": 49}, "controllers/p": {"c": 3, "d": 4, "speed": 50}}
    for topic in sorted(parts, key=lambda each: not each.startswith(first)):
        feeder.send(topic, parts[topic])
    assert feeder.rows() == [
        {"a": 1, "b": 2, "c": 3, "d": 4, "sensors/p.speed": 49, "controllers/p.speed": 50}
    ]


@pytest.mark.parametrize("keyframe", [10**9, 7])
@pytest.mark.parametrize("seed", range(5))
def test_a_publisher_of_changes_gives_whole_rows_however_long_a_field_is_steady(seed, keyframe):
    rows = [row | {"unit": 7} for row in walk(200, seed)]
    for feeder in (Planned(), Feeder(model_of("flow level setpoint unit"), mapping=[{"mode": "changes"}])):
        for message in changes(rows, keyframe):
            feeder.send("sensors/p", message | {"unit": 7}, after=60)
        assert feeder.rows() == rows


@pytest.mark.parametrize("repeating", [True, False])
def test_a_polled_device_whose_sensor_dies_is_never_filled_in(feeder_of, repeating):
    feeder = feeder_of("a b c")
    sent = [{"a": n, "b": 7 if repeating else -n} | ({"c": n} if n < 5 else {}) for n in range(50)]
    for message in sent:
        feeder.send("sensors/p", message, after=1)
    assert feeder.rows() == sent


def test_requests_and_responses_on_one_topic_are_not_merged():
    feeder = Planned()
    sent = [{"address": 4, "setpoint": n} if n % 2 else {"address": 4, "pressure": n} for n in range(20)]
    for message in sent:
        feeder.send("sensors/p", message)
    assert feeder.rows() == sent


def test_messages_of_one_value_each_give_a_row_a_round():
    feeder, rows = Planned(), walk(50, 0)
    for row in rows:
        feeder.now += 10
        for name, value in row.items():
            feeder.send("sensors/p", {name: value})
    assert feeder.rows() == rows


def test_a_batch_with_an_item_for_each_value_is_one_row(feeder_of):
    mapping = {"field": "{name}", "value": "v", "time": "t", "source": "{server}"}
    feeder, rows = feeder_of("flow level setpoint", mapping=[mapping]), walk(20, 0)
    for n, row in enumerate(rows):
        feeder.send(
            "opc", [{"server": "plc", "name": k, "v": v, "t": START + 10 * n} for k, v in row.items()]
        )
    assert feeder.rows() == rows


def test_a_steady_tag_does_not_go_stale_while_its_source_lives(feeder_of):
    feeder, rows = feeder_of("flow level setpoint", format="tags"), walk(140, 0)
    for message in changes(rows):
        feeder.now += 600
        for name, value in message.items():
            feeder.send(f"sensors/p/{name}", value)
    assert feeder.rows() == rows


def test_a_polled_topic_that_stops_goes_stale_though_its_source_lives():
    feeder = Planned()
    for n in range(30):
        feeder.send("sensors/p", {"level": n}, after=60)
        if n < 10:
            feeder.send("controllers/p", {"setpoint": 20})
    rows = feeder.rows(planned_from=20)
    assert rows[20] == {"level": 20, "setpoint": 20}
    assert rows[-1] == "no value for setpoint in the last 900 s"


@pytest.mark.parametrize(
    "lines",
    [
        ['opcua,host=pc,id=i\\=0 a={n},Quality="OK" {t}', 'opcua,host=pc,id=i\\=1 b={n},Quality="OK" {t}'],
        ["modbus,name=plc,type=holding_register a={n} {t}", "modbus,name=plc,type=coil b={n}i {t}"],
    ],
)
def test_lines_with_one_time_are_one_row(feeder_of, lines):
    feeder = feeder_of("a b", format="influx")
    for n in range(10):
        for line in lines:
            feeder.send("telegraf/pc", line.format(n=n, t=(START + n) * 10**9))
    assert [(row["a"], row["b"]) for row in feeder.rows()] == [(n, n) for n in range(10)]


def test_series_with_the_same_fields_on_one_topic_are_different_devices():
    feeder = Planned()
    for n in range(3):
        for kind, field in (("register", "a"), ("coil", "b")):
            for name, offset in (("p1", 10), ("p2", 20)):
                feeder.send("telegraf", f"modbus,name={name},type={kind} {field}={n + offset} {START + n}")
    feeder.rows()
    assert sorted((each.source, each.values["a"], each.values["b"]) for each in feeder.out) == [
        (f"telegraf/{name}", n + offset, n + offset)
        for name, offset in (("p1", 10), ("p2", 20))
        for n in range(3)
    ]


def test_a_controller_that_sends_all_its_settings_when_one_changes_does_not_go_stale(feeder_of):
    feeder = feeder_of("level gain setpoint")
    for n in range(100):
        feeder.send("sensors/p", {"level": n}, after=60)
        if n in (0, 1, 3, 4, 8):
            feeder.send("controllers/p", {"gain": 2, "setpoint": 20 + n})
    settings = {"gain": 2, "setpoint": 28}
    if isinstance(feeder, Planned):  # A plan takes them for commands, which are events.
        assert feeder.rows()[-1] == {"level": 99}
        assert [each.values for each in feeder.out if each.command][-1] == settings
    else:
        assert feeder.rows()[-1] == {"level": 99} | settings


def test_a_topic_that_came_like_clockwork_goes_stale_though_it_never_repeated_a_value(feeder_of):
    feeder = feeder_of("level flow speed")
    for n in range(60):
        feeder.send("controllers/p", {"speed": n}, after=60)
        if n < 30:
            feeder.send("sensors/p", {"level": n, "flow": -n})
    assert feeder.rows()[-1] == "no value for flow, level in the last 900 s"


def test_the_gateways_config_overrules_only_what_it_states():
    planned = Planned(join={"stale": 60}, limits={"payload_bytes": 9}, rebirth=True).settings
    given = Planned(join={"wait": 2}, limits={"sources": 5}).settings
    both = Planned(join={"stale": 60, "wait": 2}, limits={"payload_bytes": 9, "sources": 5}).settings
    assert overruled(planned, given) == both
