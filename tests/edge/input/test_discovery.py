"""`cps-edge check --broker` with no model, and the config that it writes."""

import math
import random
import time

import pytest

from cps_edge.cli.main import main as edge
from cps_edge.config import Config, load_config
from cps_edge.errors import UserError
from cps_edge.input.assembler import Assembler, Wanted
from cps_edge.input.intake import Intake
from cps_edge.mqtt.topics import Inputs
from cps_edge.tools.discovery import Discovery
from tests.edge.input.decoding import message
from tests.edge.input.sparkplug_node import EdgeNode
from tests.edge.input.test_fuzz import mutated
from tests.edge.input.test_vendors import CASES, ISO, MS, T, enveloped, kepware, opcua, sample, telegraf


@pytest.fixture
def discover(tmp_path):
    """The records that a config written for some messages makes of them, and of later ones."""

    def discover(messages, later=()):
        discovery = Discovery(Config())
        discovery.take(message(*each) for each in messages)
        discovery.report()
        (tmp_path / "found.toml").write_text(discovery.config_text(), encoding="utf-8")
        config = load_config(tmp_path / "found.toml")
        heard = [
            message(*each) for each in (*messages, *later) if Inputs(config.filters_for(None)).match(each[0])
        ]
        intake = Intake(config.input)
        fields = frozenset(name for each in heard for found in intake.read(each) for name in found.values)
        return Assembler(config.input, None, Wanted([fields])).assemble(heard, math.inf)

    return discover


# A topic, its message, and each record's source, own time and values.
SHAPES = {
    "flat": ("plant/p1", {"value": 1, "b": 2, "ts": MS}, [("plant/p1", T, {"value": 1, "b": 2})]),
    "kepware": (
        "iotgateway",
        kepware(("A", 3.5, True, 0), ("B", 0, False, 0)),
        [("iotgateway", T, {"Line1.PLC2.A": 3.5, "Line1.PLC2.B": None})],
    ),
    "telegraf": (
        "telegraf/gw",
        {"metrics": [telegraf("p3", 3.6), telegraf("p4", 1)]},
        [("telegraf/gw/p3", T, {"pressure": 3.6}), ("telegraf/gw/p4", T, {"pressure": 1})],
    ),
    "line protocol": ("t/gw", f"m a=1 {T}000000000", [("t/gw", T, {"a": 1})]),
    "thingsboard": (
        "v1/gateway/telemetry",
        {"Tank": [{"ts": MS, "values": {"a": 1}}]},
        [("v1/gateway/telemetry", T, {"a": 1})],
    ),
    "neuron": (
        "/neuron/app",
        {"timestamp": MS, "node": "plc2", "values": {"a": 1}, "errors": {"b": 3002}},
        [("/neuron/app", T, {"a": 1})],
    ),
    "opc ua": (
        "opcua/plc",
        enveloped(opcua("ua-keyframe", a={"Value": 1}), opcua("ua-keepalive")),
        [("opcua/plc", T, {"a": 1})],
    ),
    "opc publisher": (
        "opc/t",
        [sample("a", 1), sample("b", 2, StatusCode={"Code": 2**31})],
        [("opc/t", T, {"a": 1, "b": None})],
    ),
    "one value a topic": ("hall/ahu/a", {"val": 4, "time": ISO, "q": 192}, [("hall/ahu", T, {"a": 4})]),
    "wrapped values": ("x/y", {"a": {"value": 1, "unit": "bar"}}, [("x/y", None, {"a": 1})]),
    "registers": ("modbus/rtu1", [350, 12], [("modbus/rtu1", None, {"0": 350, "1": 12})]),
    "readings beside a list": (
        "x/y",
        {"level": 2, "data": [{"name": "a", "value": 1}]},
        [("x/y", None, {"level": 2, "data.0.name": "a", "data.0.value": 1})],
    ),
    "local time": (
        "tele/plug/SENSOR",
        {"Time": "2025-10-09T10:53:20", "a": 1},
        [("tele/plug/SENSOR", None, {"Time": "2025-10-09T10:53:20", "a": 1})],
    ),
    "bare": ('b"\\é/pump/a', "3.5\0", [('b"\\é/pump', None, {"a": 3.5})]),
}


def summary(records):
    return [(each.source, each.time if each.timed else None, each.error or each.values) for each in records]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_written_config_reads_the_messages(shape, discover):
    topic, payload, wanted = SHAPES[shape]
    assert summary(discover([(topic, payload)])) == wanted


def test_one_config_reads_a_mixed_site_and_its_quiet_devices(discover):
    messages = [
        ("site/p1/data", {"a": 1, "b": 2}),
        ("site/p2/data", {"a": 3, "b": 4}),
        ("site/t1/level", "7"),
    ]
    messages += [("site/p1/set", {"a": 9}), ("site/p1/LWT", "Online"), ("camera/1", b"\xff\xd8\x00\x01")]
    later = [("site/p3/data", {"a": 5, "b": 6}), ("site/t2/level", "8"), ("site/p3/set", {"a": 9})]
    assert {each.source: each.error or each.values for each in discover(messages, later)} == {
        **{f"site/p{n}/data": {"a": 2 * n - 1, "b": 2 * n} for n in (1, 2, 3)},
        "site/t1": {"level": 7},
        "site/t2": {"level": 8},
    }


def test_sparkplug_is_recognised(discover):
    node = EdgeNode({"a": "INT16"})
    (record,) = discover([node.birth(), node.device_birth({"a": -1})])
    assert (record.source, record.values) == ("plant/gw1/pump3", {"a": -1})


def test_whatever_arrives_the_config_loads_or_the_reason_is_given(discover):
    chance, written, reasons = random.Random(0), 0, set()
    known = [each[:2] for each in SHAPES.values()] + [each for case in CASES.values() for each in case[1]]
    for _ in range(300):
        try:
            written += bool(
                discover([(t, mutated(payload, chance)) for t, payload in chance.sample(known, 2)])
            )
        except UserError as error:
            reasons.add(str(error).partition(";")[0])
    assert written > 200
    assert reasons <= {"no topic seems to hold telemetry"}


def test_check_with_no_model_writes_a_config_once(broker, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    broker.publish("hall/tank", [{"timestamp": time.time(), "values": {"level": 3}}], retain=True)
    command = ["check", "--broker", f"127.0.0.1:{broker.port}", "--seconds", "1"]
    assert edge(command) == 0
    assert "JSON, an object of values" in capsys.readouterr().out
    config, written = load_config(tmp_path / "gateway.toml"), (tmp_path / "gateway.toml").read_text()
    assert (config.address.port, config.topics) == (broker.port, ("hall/#",))
    assert edge([*command, "--topic", "hall/+"]) == 0
    assert (tmp_path / "gateway.toml").read_text() == written
    assert edge([*command, "--model", "absent.onnx"]) == 1
