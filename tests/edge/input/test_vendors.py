"""Each example config, with messages in the shape that its vendor documents."""

import runpy
from pathlib import Path

import pytest
from msgspec import to_builtins

from cps_edge.config import load_config
from cps_edge.mqtt.topics import Inputs
from tests.edge.input.feeding import START, Feeder, Planned
from tests.models import model_of

EXAMPLES = Path(__file__).parents[3] / "examples" / "payloads"
T = START - 100
MS = T * 1000
ISO = "2025-10-09T08:51:40.0000000Z"
ARRIVAL = None
FORCED = {"Code": 0x0096_0000, "Symbol": "GoodLocalOverride"}


def telegraf(name, pressure):
    return {"fields": {"pressure": pressure}, "name": "modbus", "tags": {"name": name}, "timestamp": T}


def kepware(*items):
    values = [{"id": f"Line1.PLC2.{tag}", "v": v, "q": q, "t": MS + late} for tag, v, q, late in items]
    return {"timestamp": MS + 9000, "values": values}


def opcua(kind, **payload):
    return {"DataSetWriterId": 3, "MessageType": kind, "Timestamp": ISO} | (payload and {"Payload": payload})


def sample(name, value, **status):
    reading = {"Value": value, "SourceTimestamp": ISO, **status}
    return {"NodeId": f"ns=2;s={name}", "ApplicationUri": "urn:plc", "DisplayName": name, "Value": reading}


def enveloped(*messages):
    return {"MessageId": "41", "MessageType": "ua-data", "PublisherId": "plc2", "Messages": messages}


# For each config: the model's fields, the messages, and each record's source, time and values.
CASES = {
    "telegraf": (
        "pressure",
        [
            ("telegraf/gw1/modbus", telegraf("pump 3", 3.5)),
            ("telegraf/gw1/modbus", {"metrics": [telegraf("pump 3", 3.6), telegraf("pump 4", 1)]}),
        ],
        [("pump 3", T, 3.5), ("pump 3", T, 3.6), ("pump 4", T, 1)],
    ),
    "telegraf-influx": (
        "pressure run_hours",
        [("telegraf/gw1/modbus", rf"modbus,host=gw1,name=pump\ 3 pressure=3.5,run\ hours=812i {T}000000000")],
        [("pump 3", T, 3.5, 812)],
    ),
    "thingsboard": (
        "level",
        [
            (
                "v1/gateway/telemetry",
                {
                    "Tank 1": [{"ts": MS + n * 1000, "values": {"level": n}} for n in (0, 1)],
                    "T.2": [{"level": 9}],
                },
            ),
            ("v1/devices/me/telemetry", {"level": 3}),
            ("v1/devices/me/telemetry", [{"ts": MS, "values": {"level": 4}}]),
        ],
        [
            ("Tank 1", T, 0),
            ("Tank 1", T + 1, 1),
            ("T.2", ARRIVAL, 9),
            ("device", ARRIVAL, 3),
            ("device", T, 4),
        ],
    ),
    "tasmota": (
        "power voltage temperature",
        [
            (
                "tele/plug7/SENSOR",
                {"Time": ISO[:19], "ENERGY": {"Power": 410, "Voltage": 229}, "AM2301": {"Temperature": 19.4}},
            )
        ],
        [("plug7", ARRIVAL, 410, 229, 19.4)],
    ),
    "zigbee2mqtt": (
        "temperature state",
        [
            ("zigbee2mqtt/bridge/state", "online"),
            ("zigbee2mqtt/hall/door/availability", "online"),
            ("zigbee2mqtt/valve/set", {"state": "OFF"}),
            ("zigbee2mqtt/hall/door", {"temperature": 18.25, "state": "ON"}),
            ("zigbee2mqtt/valve", {"temperature": 5, "state": "OFF", "last_seen": ISO}),
        ],
        [("hall/door", ARRIVAL, 18.25, "ON"), ("valve", T, 5, "OFF")],
    ),
    "kepware": (
        "pressure flow",
        [
            ("iotgateway", kepware(("Pressure", 3.5, True, 0), ("Flow", 12, True, 0))),
            ("iotgateway", kepware(("Pressure", 3.6, True, 1000), ("Pressure", 3.7, True, 2000))),
            ("iotgateway", kepware(("Flow", 0, False, 3000))),
        ],
        [
            ("line1", T, 3.5, 12),
            ("line1", T + 1, 3.6, 12),
            ("line1", T + 2, 3.7, 12),
            ("line1", T + 3, 3.7, None),
        ],
    ),
    "opcua": (
        "Pressure Flow",
        [
            (
                "opcua/json/data/plc2/fast",
                enveloped(
                    opcua("ua-keyframe", Pressure={"Value": 3.5}, Flow={"Type": 10, "Body": 12}),
                    opcua("ua-keepalive"),
                ),
            ),
            ("opcua/json/data/plc2/fast", opcua("ua-keyframe", Pressure=7, Flow=8) | {"DataSetWriterId": 4}),
            ("opcua/json/data/plc2/fast", opcua("ua-deltaframe", Pressure=3.6)),
            ("opcua/json/data/plc2/fast", opcua("ua-deltaframe", Flow={"Value": 99, "Status": FORCED})),
            (
                "opcua/json/data/plc2/fast",
                opcua("ua-deltaframe", Flow={"Value": 0, "Status": {"Code": 2**31}}),
            ),
        ],
        [
            *(("plc2/3", T, 3.5, 12), ("plc2/4", T, 7, 8), ("plc2/3", T, 3.6, 12)),
            *(("plc2/3", T, 3.6, 99), ("plc2/3", T, 3.6, None)),
        ],
    ),
    "opc-publisher": (
        "a b",
        [("opc/telemetry", [sample("a", 1, StatusCode={"Symbol": "GoodClamped"}), sample("b", 2)])],
        [("urn:plc", T, 1, 2)],
    ),
    "neuron": (
        "pressure flow",
        [
            ("/neuron/mqtt/plc2/fast", {"timestamp": MS, "node": "plc2", "values": {"pressure": 3.5}}),
            ("/neuron/mqtt/plc2/slow", {"timestamp": MS, "node": "plc2", "values": {"flow": 12}}),
            (
                "/neuron/mqtt/plc2/slow",
                {"timestamp": MS + 1000, "node": "plc2", "values": {}, "errors": {"flow": 1}},
            ),
            ("/neuron/mqtt/plc2/fast", {"timestamp": MS + 1000, "node": "plc2", "values": {"pressure": 3.6}}),
        ],
        [("plc2", T, 3.5, 12), ("plc2", T + 1, 3.6, None)],
    ),
    "siemens": (
        "speed running",
        [
            (
                "ie/d/j/simatic/v1/s7c1/dp/r/Line1/default",
                {
                    "vals": [
                        {"id": "101", "qc": 3, "ts": ISO, "val": 49.6},
                        {"id": "102", "qc": 0, "val": False},
                    ]
                },
            )
        ],
        [("Line1", T, 49.6, None)],
    ),
    "senml": (
        "temperature door",
        [("channels/7", [{"bn": "a1:", "bt": T, "n": "temperature", "v": 3.6}, {"n": "door", "vb": True}])],
        [("channels/7/a1", T, 3.6, True)],
    ),
    "node-red": (
        "pressure temperature flow",
        [
            ("modbus/rtu1", [350, 65531, 0, 16480]),
            ("modbus/rtu1", {"data": [3, 12, 52429, 15820], "buffer": {"type": "Buffer", "data": [1, 94]}}),
        ],
        [("rtu1", ARRIVAL, 3.5, 19.5, 3.5), ("rtu1", ARRIVAL, 0.03, 21.2, 0.1)],
    ),
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_the_example_config_reads_its_vendors_messages(path):
    fields, messages, expected = CASES[path.stem]
    config = load_config(path)
    feeder = Feeder(model_of(fields), **to_builtins(config.input))
    for topic, payload in messages:
        assert Inputs(config.filters_for(None)).match(topic)
        feeder.send(topic, payload)
    assert [
        (each.source, ARRIVAL if each.time >= START else each.time, *map(each.values.get, fields.split()))
        for each in feeder.out
    ] == expected


def test_a_name_value_list_with_a_failed_read_leaves_that_value_missing():
    feeder = Planned(mapping=[{"values": "tags", "name": "name", "value": "value"}])
    feeder.send("t", {"tags": [{"name": "pressure", "value": 3.5}, {"name": "flow", "error": 3002}]})
    assert feeder.rows() == [{"pressure": 3.5, "flow": None}]


def test_the_ocsf_example_puts_a_sub_technique_under_its_technique():
    finding = runpy.run_path(str(EXAMPLES.parent / "monitoring" / "ocsf.py"))["finding"]
    alert = {"state": "open", "incident": "i", "label": "MPCI", "source": "s", "attack": True}
    event = finding(alert | {"time": ISO, "started": ISO, "technique": "T1692.001"})
    (attack,) = event["finding_info"]["attacks"]
    assert attack == {"technique": {"uid": "T1692"}, "sub_technique": {"uid": "T1692.001"}}
