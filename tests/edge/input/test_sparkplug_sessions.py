"""Which birth a Sparkplug message is decoded with, and what is read beside its current values."""

import subprocess
import sys
from itertools import permutations
from pathlib import Path

import pytest

from tests.edge.input.decoding import NOW, Reader, message
from tests.edge.input.sparkplug_node import EdgeNode

ROOT = Path(__file__).parents[3]
VALUES = {"a": 1.0, "b": 2.0}
NDATA, NBIRTH = "spBv1.0/plant/NDATA/gw1", "spBv1.0/plant/NBIRTH/gw1"


@pytest.fixture
def old():
    return EdgeNode({"a": "DOUBLE", "b": "DOUBLE"})


@pytest.fixture
def new(old):
    """The same node in its next session, with its aliases swapped."""
    node = EdgeNode({"b": "DOUBLE", "a": "DOUBLE"}, session=8)
    node.time = old.time + 60_000
    return node


def births(node):
    return [node.birth(), node.device_birth(VALUES)]


def reader_of(messages):
    reader = Reader()
    for each in messages:
        reader.read(*each)
    return reader


def saved(node):
    (kept,) = reader_of(births(node)).decoder.outgoing("births", NOW, True)
    return kept


def certificate(topic, payload):
    return message(f"$sparkplug/certificates/{topic}", payload, retained=True)


@pytest.mark.parametrize("news", ["death", "lost session"])
@pytest.mark.parametrize("news_first", [True, False])
def test_a_saved_birth_is_not_used_once_its_session_may_have_ended(news, news_first, old, new):
    reader, kept = Reader(), saved(old)
    steps = [
        lambda: reader.intake.recall(kept),
        reader.decoder.session_lost if news == "lost session" else lambda: reader.read(*old.death()),
    ]
    for step in reversed(steps) if news_first else steps:
        step()
    births(new)
    assert "no birth has described" in reader.shown(*new.data({"a": 5.0}))[-1]
    assert [(each.topic, each.payload) for each in reader.decoder.outgoing("births", NOW, True)] == [
        (kept.topic, b"")
    ]


def test_an_unknown_alias_after_a_gap_ends_the_use_of_the_birth(old):
    reader, grown = reader_of(births(old)), EdgeNode(dict.fromkeys("bac", "DOUBLE"))
    grown.seq, grown.time = 40, old.time
    assert "no birth has described alias 3" in reader.shown(*grown.data({"a": 5.0, "c": 1.0}))[-1]
    assert "no birth has described" in reader.shown(*grown.data({"a": 5.0}))[-1]


@pytest.mark.parametrize("way", ["recall", "read"])
def test_certificates_replace_a_dead_birth_in_whatever_order_they_come(way, old, new):
    kept, certificates = saved(old), [certificate(*each) for each in births(new)]
    data = new.data({"a": 5.0})
    for messages in permutations([kept, *certificates]):
        reader = Reader()
        for each in messages:
            taken = getattr(reader.intake, "recall" if each is kept else way)(each)
            assert not any(reading.event for reading in taken)
        assert reader.shown(*data) == [{"a": 5.0, "b": 2.0}]


def test_the_certificates_of_a_dead_session_are_not_used(old, new):
    dead = [certificate(*each) for each in births(old)]
    node_birth, _ = births(new)
    data = new.data({"a": 5.0})
    for messages in ([message(*old.death()), *dead], [dead[1], certificate(*node_birth)], dead[1:]):
        reader = Reader()
        for each in messages:
            reader.intake.read(each)
        assert "no birth has described" in reader.shown(*data)[-1]


def test_the_certificate_of_a_known_birth_changes_nothing(old):
    known = births(old)
    reader = reader_of([*known, old.data({"b": 7.0})])
    assert [each for birth in known for each in reader.intake.read(certificate(*birth))] == []
    assert reader.shown(*old.data({"a": 5.0})) == [{"a": 5.0, "b": 7.0}]


def test_a_node_saved_by_the_first_release_is_recalled(old):
    device = {"datatypes": {"a": 10}, "aliases": {"1": "a"}, "values": {"a": 1.0, "b": 4.0}}
    node = {"name": "plant/gw1", "heard": NOW, "devices": {"pump3": device}, "born": True, "version": 1}
    reader = Reader()
    reader.intake.recall(message("births/x", node, retained=True))
    assert reader.shown(*old.data({"a": 5.0})) == [{"a": 5.0, "b": 4.0}]


def test_history_is_a_late_reading_at_its_own_time_and_replaces_nothing(old):
    reader = reader_of(births(old))
    payload = old.library._protobuf.Payload(timestamp=old.time, seq=2)
    payload.metrics.add(alias=2, double_value=3)
    payload.metrics.add(alias=1, double_value=9, is_historical=True, timestamp=old.time - 5000)
    readings = reader.read("spBv1.0/plant/DDATA/gw1/pump3", payload.SerializeToString())
    assert [(each.late, each.time * 1000 - old.time, each.values) for each in readings] == [
        (True, -5000, {"a": 9, "b": 2}),
        (False, 0, {"a": 1, "b": 3}),
    ]


def test_a_template_member_sent_by_alias_alone_has_its_name(old):
    birth, data = (old.library._protobuf.Payload(seq=seq) for seq in (0, 1))
    for alias, (instance, member) in enumerate([("M1", "speed"), ("M2", "load")]):
        template = birth.metrics.add(name=instance, alias=alias, datatype=19).template_value
        template.metrics.add(name=member, alias=9, datatype=1, int_value=3)
    data.metrics.add(alias=0).template_value.metrics.add(alias=9, int_value=255)
    reader = reader_of([(NBIRTH, birth.SerializeToString())])
    assert reader.shown(NDATA, data.SerializeToString()) == [{"M1.speed": -1, "M2.load": 3}]


@pytest.mark.parametrize("damage", ["no birth", "longer than", "limits.nesting", "limits.payload_bytes"])
def test_a_metric_that_cannot_be_read_costs_only_itself(damage, old):
    data = old.library._protobuf.Payload(seq=1)
    junk = data.metrics.add(alias=77, name={"no birth": "", "longer than": "k" * 600}.get(damage, "k" * 400))
    for _ in range(20 if damage == "limits.nesting" else 0):
        junk = junk.template_value.metrics.add(name="x")
    for number in range(6000 if damage == "limits.payload_bytes" else 0):
        junk.template_value.metrics.add(name=str(number))
    data.metrics.add(name="setpoint", double_value=92)
    (reading,) = reader_of([old.birth()]).read(NDATA, data.SerializeToString())
    assert reading.values == {"setpoint": 92}
    assert damage in reading.damage


@pytest.mark.parametrize("kind", ["json", "sparkplug"])
def test_sparkplug_is_served_beside_other_formats(kind, old):
    reader = Reader(format=kind, mapping=[{"topic": "t/#", "format": "tags"}])
    messages = [*births(old), ("sensors/p", {"a": 3}), ("t/p/a", "4")]
    readings = [reading for each in messages for reading in reader.read(*each)]
    assert [(each.values, each.join) for each in readings] == [
        (VALUES, "parts"),
        ({"a": 3}, None),
        ({"a": 4}, "tags"),
    ]


def test_a_site_without_sparkplug_does_not_load_protobuf():
    program = (
        "import sys; from tests.edge.input.decoding import Reader; Reader().read('t', {'a': 1});"
        "sys.exit('google.protobuf' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=False).returncode == 0
