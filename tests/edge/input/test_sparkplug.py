import gzip
import random
import zlib

import pytest

from tests.edge.input.feeding import Feeder, Planned, shown
from tests.edge.input.sparkplug_node import EdgeNode
from tests.models import model_of

BIRTHS = "cps/gw/births"


@pytest.fixture
def node():
    return EdgeNode({"a": "INT16", "b": "DOUBLE"})


def gateway(**settings):
    return Feeder(model_of("a b"), format="sparkplug", **settings)


def born(node, **settings):
    feeder = gateway(**settings)
    feeder.send(*node.birth())
    assert shown(feeder.send(*node.device_birth({"a": 1, "b": 2.5}))) == [{"a": 1, "b": 2.5}]
    return feeder


def protobuf(node, seq):
    """An empty payload of the generated classes, for what pysparkplug's own cannot express."""
    return node.library._protobuf.Payload(timestamp=node.time, seq=seq)


def test_every_scalar_type_comes_back_as_it_was_sent():
    values = {f"INT{bits}": -(2 ** (bits - 1)) for bits in (8, 16, 32, 64)}
    values |= {f"UINT{bits}": 2**bits - 1 for bits in (8, 16, 32, 64)}
    values |= {"FLOAT": 0.1, "DOUBLE": -1e-300, "BOOLEAN": True, "STRING": "Öl", "TEXT": ""}
    node = EdgeNode({kind: kind for kind in values})
    feeder = Planned()
    for message in (node.birth(), node.device_birth(values), node.data(values)):
        feeder.send(*message)
    assert feeder.rows() == [values, values]


def test_each_change_gives_a_row_with_the_held_values_however_old(node):
    feeder = born(node)
    for value in range(-150, 150):  # Long enough for the sequence number to wrap.
        (record,) = feeder.send(*node.data({"a": value}), after=3600)
        assert record.values == {"a": value, "b": 2.5}
    assert (record.source, record.time) == ("plant/gw1/pump3", node.time / 1000)


def test_null_is_missing(node):
    feeder = born(node)
    assert shown(feeder.send(*node.data({"b": None}))) == [{"a": 1, "b": None}]


@pytest.mark.parametrize("good", [192, 200, 203, 216])
def test_bad_quality_is_missing_and_a_sign_extended_to_32_bits_is_read(good, node):
    feeder, payload = born(node), protobuf(node, 2)
    for metric, quality in (
        ({"alias": 1, "int_value": 2**32 - 5}, good),
        ({"alias": 2, "double_value": 1}, 500),
    ):
        properties = payload.metrics.add(**metric).properties
        properties.keys.append("Quality")
        properties.values.add(type=3, int_value=quality)
    assert shown(feeder.send("spBv1.0/plant/DDATA/gw1/pump3", payload.SerializeToString())) == [
        {"a": -5, "b": None}
    ]


def test_buffered_samples_become_rows_in_time_order(node):
    feeder, payload = born(node), protobuf(node, 2)
    for alias, kind in ((1, "int_value"), (2, "double_value")):
        for value in (5, 6):
            payload.metrics.add(alias=alias, timestamp=node.time + value, **{kind: value})
    taken = feeder.send("spBv1.0/plant/DDATA/gw1/pump3", payload.SerializeToString())
    assert shown(taken) == [{"a": 5, "b": 5}, {"a": 6, "b": 6}]


def test_the_members_of_a_template_instance_are_fields(node):
    feeder, birth, data = Planned(), protobuf(node, 0), protobuf(node, 1)
    definition = birth.metrics.add(name="Motor", datatype=19).template_value
    definition.is_definition = True
    definition.metrics.add(name="speed", datatype=1)
    birth.metrics.add(name="m1", alias=4, datatype=19).template_value.metrics.add(
        name="speed", datatype=1, int_value=3
    )
    data.metrics.add(alias=4).template_value.metrics.add(name="speed", int_value=255)
    feeder.send("spBv1.0/plant/NBIRTH/gw1", birth.SerializeToString())
    feeder.send("spBv1.0/plant/NDATA/gw1", data.SerializeToString())
    assert feeder.rows() == [{"m1.speed": 3}, {"m1.speed": -1}]


@pytest.mark.parametrize("death", ["death", "device_death"])
def test_nothing_is_held_past_a_death(node, death):
    feeder = born(node)
    assert feeder.send(*getattr(node, death)()) == []
    assert "no birth has described alias 1" in feeder.send(*node.data({"a": 2}))[0].error
    assert shown(feeder.send(*node.data({"b": 3.0}, named=True))) == [{"b": 3.0}]


def test_the_late_will_of_an_earlier_session_is_passed_over(node):
    feeder = born(node)
    feeder.send(*EdgeNode({}, session=6).death())
    assert shown(feeder.send(*node.data({"a": 2}))) == [{"a": 2, "b": 2.5}]


def test_two_devices_that_are_mapped_to_one_source_join_until_one_dies(node):
    feeder = gateway(mapping=[{"source": "line"}])
    for message in (node.birth(), node.device_birth({"a": 1}, "x"), node.device_birth({"b": 2.0}, "y")):
        feeder.send(*message)
    feeder.wait(5)
    feeder.out.clear()
    for message in (node.data({"a": 2}, "x"), node.device_death("y"), node.data({"a": 3}, "x")):
        feeder.send(*message, after=5)
    assert feeder.rows() == [{"a": 2, "b": 2.0}, {"a": 3, "b": None}]


def test_a_gap_is_reported_and_an_ignored_device_makes_none(node):
    feeder = born(node, ignore=["spBv1.0/+/+/+/other", "spBv1.0/+/DCMD/#"])
    assert feeder.send(*node.device_birth({"a": 0}, "other")) == []
    assert feeder.send("spBv1.0/STATE/scada", {"online": True}) == []
    assert len(feeder.send(*node.data({"a": 2}))) == 1
    node.data({"b": 9.0})
    assert feeder.send(*node.data({"a": 3})) == []
    assert feeder.assembler.deadline == feeder.now + 2
    gap, record = feeder.wait(2)
    assert "message 5 follows 3" in gap.error
    assert record.values["a"] == 3
    assert feeder.counters()["sparkplug_gaps"] == 1


def test_messages_that_overtake_each_other_give_the_rows_of_their_true_order(node):
    messages = [node.birth(), node.device_birth({"a": 0, "b": 0.0})]
    messages += [node.data({"a": n} if n % 3 else {"b": float(n)}) for n in range(600)]
    chance, orderly, shuffled = random.Random(0), gateway(), gateway(rebirth=True)
    for at in sorted(range(len(messages)), key=lambda at: at and at + chance.uniform(0, 9)):
        shuffled.send(*messages[at], after=0.1)
    for message in messages:
        orderly.send(*message)
    assert shuffled.rows() == orderly.rows()
    assert shuffled.counters()["sparkplug_gaps"] == 0
    assert all(each.retained for each in shuffled.decoder.outgoing(BIRTHS, shuffled.now, False))


def test_a_message_that_comes_too_late_is_scored_and_replaces_nothing(node):
    feeder = born(node)
    late = node.data({"a": 2})
    feeder.send(*node.data({"a": 3}))
    feeder.wait(2)
    assert shown(feeder.send(*late)) == [{"a": 2, "b": 2.5}]
    assert shown(feeder.send(*node.data({"b": 4.0}))) == [{"a": 3, "b": 4.0}]
    assert feeder.counters()["sparkplug_gaps"] == 1


def test_a_new_session_ends_the_wait_of_the_old_and_keeps_its_own_early_messages(node):
    feeder = born(node)
    node.data({"a": 2})
    feeder.send(*node.data({"a": 3}))
    node.time += 1
    birth = node.birth()
    node.time -= 1000
    feeder.send(*node.device_birth({"a": 7, "b": 7.0}))
    assert shown(feeder.send(*birth))[1:] == [{"a": 3, "b": 2.5}, {"a": 7, "b": 7.0}]


def test_a_fast_node_that_lost_a_message_keeps_its_order_as_the_numbers_go_round(node):
    feeder = born(node)
    node.data({"a": -1})
    for n in range(600):
        feeder.send(*node.data({"a": n}))
    assert [row["a"] for row in feeder.rows()[2:]] == list(range(600))


def test_waiting_messages_are_bounded(node):
    feeder = born(node, limits={"payload_bytes": 200})
    for _ in range(100):
        node.data({"a": 0})
        feeder.send(*node.data({"a": 1}))
        assert feeder.counters()["sparkplug_waiting"] < 40


def test_a_record_takes_its_number_and_makes_no_gap(node):
    feeder = born(node)
    assert feeder.send("spBv1.0/plant/NRECORD/gw1", node.data({"a": 9})[1]) == []
    assert feeder.send("spBv1.0/plant/DBIRTH/gw1/pump3", b"") == []
    assert shown(feeder.send(*node.data({"b": 1.0}))) == [{"a": 1, "b": 1.0}]


def compressed(node, body):
    payload = node.library._protobuf.Payload(uuid="SPBV1.0_COMPRESSED", body=body)
    payload.metrics.add(name="algorithm", datatype=12, string_value="DEFLATE")
    return payload.SerializeToString()


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress, lambda data: zlib.compress(data, wbits=-15)])
def test_compressed_payloads_are_unpacked_within_the_limit(pack, node):
    feeder = gateway()
    for topic, payload in (node.birth(), node.device_birth({"a": 1, "b": 2.5}), node.data({"a": -2})):
        feeder.send(topic, compressed(node, pack(payload)))
    assert feeder.rows() == [{"a": 1, "b": 2.5}, {"a": -2, "b": 2.5}]
    for body, reason in (
        (pack(bytes(2_000_000)), "payload_bytes"),
        (pack(payload)[:-6], "cut short"),
        (pack(compressed(node, pack(payload))), "more than once"),
    ):
        assert reason in feeder.send(topic, compressed(node, body))[0].error


def test_a_rebirth_is_asked_for_only_if_allowed_and_then_seldom(node):
    def requests(**settings):
        feeder = gateway(**settings)
        for _ in range(5):
            feeder.send(*node.data({"a": 1}))
        return [each for each in feeder.decoder.outgoing(BIRTHS, feeder.now, False) if not each.retained]

    assert requests() == []
    (request,) = requests(rebirth=True)
    (metric,) = node.library.NCmd.decode(request.payload).metrics
    assert (request.topic, metric.name, metric.value) == (
        "spBv1.0/plant/NCMD/gw1",
        "Node Control/Rebirth",
        True,
    )


def test_births_and_values_outlive_a_restart_and_a_death_clears_them(node):
    before = born(node)
    (at_birth,) = before.decoder.outgoing(BIRTHS, before.now, False)
    before.send(*node.data({"b": 4.0}))
    assert before.decoder.outgoing(BIRTHS, before.now, False) == []
    (at_stop,) = before.decoder.outgoing(BIRTHS, before.now, final=True)

    after = gateway()
    after.recall(at_stop)
    after.recall(at_birth)  # As after a reconnect: what is known already is newer.
    assert shown(after.send(*node.data({"a": -3}))) == [{"a": -3, "b": 4.0}]
    after.send(*node.death())
    (cleared,) = after.decoder.outgoing(BIRTHS, after.now, False)
    assert (cleared.topic, cleared.payload, cleared.retained) == (at_stop.topic, b"", True)


def test_a_flood_of_births_is_refused_and_costs_a_real_node_nothing(node):
    feeder = born(node, limits={"sources": 20})
    for invented in range(200):
        feeder.send(*EdgeNode({}, f"n{invented}").birth(), after=1)
        assert shown(feeder.send(*node.data({"a": invented})))[-1] == {"a": invented, "b": 2.5}
    assert any("input.limits.sources" in row for row in feeder.rows())
    assert sum(bool(each.payload) for each in feeder.decoder.outgoing(BIRTHS, feeder.now, False)) < 20
