"""Seeded mutations of good input. CPS_FUZZ multiplies their number for a longer run."""

import json
import os
import random

import msgspec
import pytest
from msgspec.structs import replace

from cps_edge.config import load_config
from cps_edge.errors import UserError
from cps_edge.input.clock import format_time
from cps_edge.input.record import Message
from cps_edge.input.recording import record_line
from cps_edge.model.manifest import FORMAT
from cps_edge.model.parsing import parse_manifest
from tests.edge.input.feeding import Feeder
from tests.edge.input.sparkplug_node import EdgeNode
from tests.edge.input.test_vendors import CASES, EXAMPLES
from tests.models import model_of

ROUNDS = 1500 * int(os.environ.get("CPS_FUZZ", "1"))
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1e308,
    -1e308,
    10**400,
    2**64,
    "",
    "nan",
    "inf",
    "x" * 600,
    "\0",
    [],
    {},
    [[]],
    [{}],
]
ODD_BYTES = [
    b"\xff" * 11,
    b"\0",
    b'"',
    b"\\",
    b"[",
    b"{",
    b",",
    b" ",
    b"\n",
    b"=",
    b"9" * 5000,
    b"e999",
    b"\\ud800",
]


def with_odd_value(node, chance):
    """A copy in which one value, at any depth, is odd or gone."""
    if not isinstance(node, dict | list) or not node or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    copy = node.copy()
    key = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if chance.random() < 0.1:
        del copy[key]
    else:
        copy[key] = with_odd_value(copy[key], chance)
    return copy


def mutated(payload, chance):
    if not isinstance(payload, bytes | str):
        payload = json.dumps(payload)
        if chance.random() < 0.7:
            return json.dumps(with_odd_value(json.loads(payload), chance)).encode()
    data = bytearray(payload.encode() if isinstance(payload, str) else payload)
    for _ in range(chance.randrange(3)):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, 1, 1, 8, 999])] = chance.choice(
            [chance.randbytes(1), chance.randbytes(1), chance.choice(ODD_BYTES), data[at // 2 : at]]
        )
    return bytes(data)


def fuzz(messages, model, **settings):
    feeder, chance, kinds = Feeder(model, **settings), random.Random(0), set()
    for _ in range(ROUNDS):
        topic, payload = chance.choice(messages)
        if chance.random() < 0.1:
            topic = mutated(topic, chance).decode(errors="replace")
        before = feeder.counters()
        taken = feeder.send(topic, mutated(payload, chance), after=chance.choice([0.001, 1, 1000]))
        assert taken or feeder.counters() != before, "a message left no trace"
        for each in taken:
            kinds.add(each.error is None)
            assert format_time(each.time)
            assert json.loads(record_line(each))
        msgspec.json.encode([each.answer for each in feeder.results])
        feeder.out.clear()
        feeder.results.clear()
    assert len(kinds) == 2, "the mutations should give both records and rejections"
    return feeder


@pytest.mark.parametrize("vendor", CASES)
def test_no_message_breaks_a_mapping(vendor):
    fields, messages, _ = CASES[vendor]
    settings = msgspec.to_builtins(load_config(EXAMPLES / f"{vendor}.toml").input)
    fuzz(messages, model_of(fields), **settings)


def test_no_message_breaks_the_default_input():
    whole = {"a": 1, "b": {"c": [2.5]}, "id": 7, "clock": "2026-01-05T09:30:00Z", "station": "x"}
    messages = [("sensors/p", whole), ("sensors/q", [whole, whole]), ("s/r", {"a": 1}), ("c/r", {"b.c.0": 1})]
    model = model_of("a b.c.0", time_field="clock", source_field="station")
    fuzz(messages, model, limits={"sources": 30, "held_values": 40})


def test_no_message_breaks_tags():
    messages = [("sensors/p/a", "3.5"), ("sensors/p/b", "true"), ("controllers/p/c", "12")]
    fuzz(messages, model_of("a b c", context=True), format="tags", limits={"sources": 30})


def test_no_message_or_saved_birth_breaks_sparkplug():
    values = {"a": -3, "b": 0.5, "c": "on"}
    node = EdgeNode({"a": "INT16", "b": "FLOAT", "c": "STRING"})
    alive = [node.birth(), *[node.device_birth(values), node.data(values), node.data(values, named=True)] * 4]
    settings = {"format": "sparkplug", "rebirth": True, "limits": {"sources": 30}}
    feeder = fuzz([*alive, node.device_death(), node.death()], model_of("a b"), **settings)
    assert feeder.decoder.outgoing("births", feeder.now, False)

    feeder, chance = Feeder(model_of("a b"), **settings), random.Random(0)
    for message in alive:
        feeder.send(*message)
    saved = json.loads(feeder.decoder.outgoing("births", feeder.now, False)[0].payload)
    for _ in range(ROUNDS // 5):
        restarted = Feeder(model_of("a b"), **settings)
        restarted.recall(Message("births/x", mutated(saved, chance), feeder.now, True))
        assert restarted.send(*alive[2]) or restarted.wait(2) or restarted.counters()["messages_held"]
        restarted.decoder.outgoing("births", feeder.now, final=True)


def test_a_damaged_manifest_is_a_users_error_and_nothing_else():
    model = model_of("a b", "c", context=True, time_field="t", interval=1.0)
    good, chance, refused = (
        json.loads(msgspec.json.encode(replace(model.manifest, format=FORMAT))),
        random.Random(0),
        0,
    )
    for _ in range(2 * ROUNDS):
        try:
            parse_manifest(mutated(good, chance))
        except UserError:
            refused += 1
    assert ROUNDS < refused < 2 * ROUNDS
