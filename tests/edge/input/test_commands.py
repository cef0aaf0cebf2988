"""predict, check and replay, with a model of the simulated pipeline that has no plan."""

import io
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from cps_edge.cli.main import main as edge
from cps_edge.errors import UserError
from cps_edge.input.recording import read_recording, recording_line
from cps_train.cli.main import main as train
from cps_train.demo.scenario import Scenario
from tests.brokers import wait_for

VERDICTS = "cps/+/verdicts/#"


def fitted(recording, folder):
    assert train(["fit", str(recording), "--jobs", "1", "-o", str(folder / "run")]) == 0
    assert train(["export", str(folder / "run"), "--onnx", "-o", str(folder / "model.onnx")]) == 0
    return str(folder / "model.onnx")


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    folder, scenario = tmp_path_factory.mktemp("pipeline"), Scenario()
    history, live = scenario.normal(hours=12), scenario.attacked(["command-injection"], hours_between=0.1)
    (folder / "history.jsonl").write_bytes(b"".join(recording_line(s.readings, s.time) for s in history))
    lines = [recording_line(s.readings, s.time, "sensors/line", ref) for ref, s in enumerate(live)]
    (folder / "live.jsonl").write_bytes(b"".join(lines))
    model = fitted(folder / "history.jsonl", folder)
    return SimpleNamespace(model=model, history=history, live=live, lines=lines, file=folder / "live.jsonl")


@pytest.fixture
def predict(pipeline, monkeypatch, capsys):
    def call(data, *flags, model=pipeline.model):
        capsys.readouterr()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert edge(["predict", "--model", model, *flags]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return call


def test_predict_answers_every_line_in_order(pipeline, predict):
    first, second, last = pipeline.lines[:3]
    lacking = json.dumps({key: value for key, value in json.loads(second).items() if key != "speed"}).encode()
    lines = [b"\xef\xbb\xbf" + first.strip() + b"\r", b"", b"{oops", lacking, b"x" * 3_000_000, last.strip()]
    good, broken, partial, huge, final = predict(b"\n".join(lines))
    assert (good["ref"], good["source"], good["label"], final["ref"]) == (0, "sensors/line", "normal", 2)
    assert "not JSON" in broken["error"]
    assert partial["error"] == "no value for speed"
    assert "payload_bytes" in huge["error"]


def test_predict_answers_a_pipe_line_by_line_as_it_answers_a_file(pipeline, predict):
    command = [sys.executable, "-m", "cps_edge", "predict", "--model", pipeline.model]
    answers = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for line in pipeline.lines:
            process.stdin.write(line)
            answers.append(json.loads(process.stdout.readline()))
    assert answers == predict(b"".join(pipeline.lines))
    assert {each["attack"] for each in answers} == {True, False}


def test_replay_into_run_gives_what_predict_gives(pipeline, predict, broker, start_edge):
    peer = broker.collect(VERDICTS)
    start_edge("run", "--broker", broker.url, "--model", pipeline.model).online()
    assert edge(["replay", str(pipeline.file), "--broker", broker.url, "--speed", "5000"]) == 0
    # Limits follow the plant no faster than real time, so the reasons differ in their digits.
    live, offline = peer.wait(len(pipeline.lines)), predict(b"".join(pipeline.lines))
    assert [(e["key"], e["time"], e["label"]) for e in live] == [
        (e["key"], e["time"], e["label"]) for e in offline
    ]


def test_replay_publishes_where_a_gateway_listens_unless_told_otherwise(broker, tmp_path):
    path, peer = tmp_path / "r.jsonl", broker.collect("#")
    path.write_bytes(
        b"".join(recording_line({"a": 1}, None, each) for each in ("controllers/x", "a#b", None))
    )
    assert edge(["replay", str(path), "--broker", broker.url]) == 0
    assert edge(["replay", str(path), "--broker", broker.url, "--topic", "t"]) == 0
    peer.wait(6)
    assert [each.topic for each in peer.messages] == [
        "controllers/x",
        "sensors/a_b",
        "sensors/replay",
        *"ttt",
    ]


def test_a_recording_may_end_in_a_torn_line_but_not_be_of_a_newer_version():
    line = recording_line({"a": 1})
    assert [row for _, row in read_recording([line, b"\n", line[:9]])] == [{"a": 1}]
    with pytest.raises(UserError, match="line 2"):
        list(read_recording([line, b"{\n", line]))
    with pytest.raises(UserError, match="upgrade"):
        list(read_recording([b'{"_version": 2}']))


def test_check_describes_a_model_and_refuses_a_damaged_one(pipeline, tmp_path, capsys):
    assert edge(["check", "--model", pipeline.model]) == 0
    described = capsys.readouterr().out
    assert all(word in described for word in ("relief_valve", "one stream", "Self-test  passed"))
    (tmp_path / "cut.onnx").write_bytes(b"\x08")
    assert edge(["check", str(tmp_path / "cut.onnx")]) == 1
    assert "cut short" in capsys.readouterr().err


def test_check_tells_of_rounding_that_leaves_only_two_values(pipeline, broker, capsys):
    for number, sample in enumerate(pipeline.history[:8]):
        broker.publish(f"sensors/{number}", [dict(sample.readings, flow_in=11 + number % 2)], retain=True)
    edge(["check", "--model", pipeline.model, "--broker", broker.url, "--seconds", "1"])
    assert "coarser: in steps of 1" in capsys.readouterr().out


def test_check_says_how_live_traffic_differs(pipeline, broker, capsys):
    for number, sample in enumerate(pipeline.history[::320]):
        values = dict(sample.readings, relief_valve="stuck\x1b[2J", temperature=99)
        values |= {"Line1": {"Pressure": values.pop("pressure")}, "power": round(values["power"])}
        broker.publish(f"sensors/{number}", [values], retain=True)
    assert edge(["check", "--model", pipeline.model, "--broker", broker.url, "--seconds", "1"]) == 1
    out, err = capsys.readouterr()
    rows = {line.split()[0]: line for line in out.splitlines() if line}
    assert "sensors/8" in rows
    assert "nearest: Line1.Pressure" in rows["pressure"]
    assert "100% outside" in rows["temperature"]
    assert "coarser: in steps of 1, training in steps of 0.01" in rows["power"]
    assert "is new" in rows["relief_valve"]
    assert "\x1b" not in out
    assert "1 of the required fields never arrived" in err


def test_check_passes_traffic_that_fits(pipeline, broker, start_edge):
    check = start_edge("check", "--model", pipeline.model, "--broker", broker.url, "--seconds", 2)
    peer = broker.collect()
    wait_for(lambda: peer.publish("sensors/line", pipeline.lines[:1]) or check.process.poll() is not None)
    assert check.wait() == 0, check.stderr
    assert "Verdict" in check.stdout


def test_check_writes_the_mapping_that_a_model_without_a_plan_needs(
    pipeline, predict, broker, tmp_path, capsys
):
    sample, config = pipeline.live[0], tmp_path / "gateway.toml"
    payload = {"values": [{"id": name, "v": value, "q": True} for name, value in sample.readings.items()]}
    broker.publish("sensors/line", [payload], retain=True)
    assert edge(["check", pipeline.model, "--broker", broker.url, "--seconds", "1", "-o", str(config)]) == 1
    assert f"Wrote {config}" in capsys.readouterr().out
    (verdict,) = predict(json.dumps(payload).encode(), "--config", str(config), "--topic", "sensors/line")
    assert verdict["label"] == "normal"
