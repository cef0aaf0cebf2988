"""Real gas-pipeline rows in every format, through `cps-edge run` and a mosquitto with default settings."""

import json
import lzma
import os
from itertools import islice, pairwise

import pytest

from cps_edge.cli.main import main as edge
from cps_edge.model.manifest import UNKNOWN
from cps_edge.model.session import Model
from cps_train.cli.main import main as train
from cps_train.data.load import load_rows, stored_config
from cps_train.evaluation.judging import judge_rows
from tests.edge.input.sparkplug_node import EdgeNode

# With CPS_FULL, the gas-2015 model learns from the whole file, and every row of held-out.jsonl is sent.
FULL = bool(os.environ.get("CPS_FULL"))
VERDICTS = "cps/+/verdicts/#"
BROKER_QUEUE = 1000


def trained(folder, which, *arguments):
    """A model file, and a recording of held-out rows."""
    model, recording = folder / "model.onnx", folder / "rows.jsonl"
    assert train(["fit", *map(str, arguments), "-o", str(folder / "run")]) == 0
    assert train(["export", str(folder / "run"), "--onnx", "-o", str(model)]) == 0
    recording.write_bytes(
        b"".join(
            (folder / "run/held-out.jsonl").read_bytes().splitlines(True)[slice(None) if FULL else which]
        )
    )
    return model, recording


def evaluated_labels(path, recording):
    model = Model.load(path)
    rows = load_rows([recording], model.manifest.kind, stored_config(model.manifest.kind))
    names = [*(each.name for each in model.manifest.kind.classes), UNKNOWN]
    return [names[label] for label in judge_rows(model, rows).labels]


@pytest.fixture(scope="module")
def gas_2014(real_data, tmp_path_factory):
    data = real_data / "gas-2014/gas_10_percent.arff.xz"
    model, recording = trained(tmp_path_factory.mktemp("gas"), slice(0, None, 15), data, "--label", "result")
    fields = [field.name for field in Model.load(model).manifest.kind.fields]
    rows = [{name: json.loads(line)[name] for name in fields} for line in recording.read_text().splitlines()]
    return model, rows, evaluated_labels(model, recording)


def as_json(rows):
    return [[("sensors/rtu", row)] for row in rows]


def as_two_topics(rows):
    def part(row, commands):
        return {name: value for name, value in row.items() if name.startswith("c") == commands}

    return [[("sensors/line", part(row, False)), ("controllers/line", part(row, True))] for row in rows]


def as_line_protocol(rows):
    def line(row):
        return ",".join(f"{name}={value}{'i' * isinstance(value, int)}" for name, value in row.items())

    return [[("sensors/rtu", f"modbus,host=gw1 {line(row)}")] for row in rows]


def as_tags(rows):
    return [[(f"sensors/rtu/{name}", value) for name, value in row.items()] for row in rows]


def as_sparkplug(rows):
    kinds = {name: "INT32" if all(type(row[name]) is int for row in rows) else "DOUBLE" for name in rows[0]}
    node = EdgeNode(kinds)
    messages = [[node.birth(), node.device_birth(rows[0])]]
    for before, row in pairwise(rows):
        changes = {name: value for name, value in row.items() if value != before[name]}
        messages.append([node.data(changes or {"time": row["time"]})])
    return messages


@pytest.mark.parametrize(
    ("payload_format", "encode"),
    [
        ("json", as_json),
        ("json", as_two_topics),
        ("influx", as_line_protocol),
        ("tags", as_tags),
        ("sparkplug", as_sparkplug),
    ],
)
def test_gas_2014_rows_get_the_same_labels_in_every_format(
    gas_2014, broker, start_edge, payload_format, encode
):
    model, rows, labels = gas_2014
    messages = encode(rows)
    peer = broker.collect(VERDICTS, "cps/+/errors")
    gateway = start_edge("run", "--broker", broker.url, "--model", model, "--format", payload_format).online()
    step = BROKER_QUEUE // 2 // len(messages[0])
    for start in range(0, len(rows), step):
        for row in messages[start : start + step]:
            for topic, payload in row:
                peer.publish(topic, [payload], qos=0 if payload_format == "sparkplug" else 1)
        peer.wait(min(start + step, len(rows)), VERDICTS)
    assert gateway.stop() == 0
    assert f"after {len(rows)} verdicts" in gateway.stderr
    assert [each.get("label") for each in peer.json()] == labels
    assert len(set(labels)) > 3


def test_gas_2015_over_two_topics_gets_evaluates_labels_as_one_stream(
    real_data, broker, start_edge, tmp_path
):
    data = [real_data / "gas-2015/IanArffDataset.csv.xz"]
    if not FULL:  # A model of normal behaviour is quick to fit, and has context too.
        with lzma.open(data[0]) as lines:
            header, data = (
                next(lines),
                [tmp_path / "normal.csv", "--test", tmp_path / "later.csv", "--false-alarms", 0.2],
            )
            data[0].write_bytes(header + b"".join(n for n in islice(lines, 6000) if n.endswith(b",0,0,0\n")))
            data[2].write_bytes(header + b"".join(islice(lines, 1000)))
    model, recording = trained(tmp_path, slice(None), *data, "--preset", "gas-2015")
    assert Model.load(model).manifest.kind.context
    labels = evaluated_labels(model, recording)

    split = tmp_path / "split.jsonl"
    with split.open("w") as file:
        for row in map(json.loads, recording.read_text().splitlines()):
            topic = "controllers/requests" if row["command response"] else "sensors/responses"
            carried = {name: value for name, value in row.items() if value is not None}
            print(json.dumps(carried | {"_source": topic}), file=file)
    peer = broker.collect(VERDICTS)
    start_edge("run", "--broker", broker.url, "--model", model, "--streams", "one").online()
    assert edge(["replay", str(split), "--broker", broker.url, "--rate", "500"]) == 0
    verdicts = peer.wait(len(labels))
    assert [each["label"] for each in verdicts] == labels
    assert len({each["source"] for each in verdicts}) == 2
    assert len(set(labels)) > 1
