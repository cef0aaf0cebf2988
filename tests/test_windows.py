"""The desktop's commands under an imitation of Windows, which these tests cannot run."""

import errno
import io
import json
import mimetypes
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cps_edge.cli.main import main as edge
from cps_edge.input.recording import recording_line
from cps_edge.model.session import Model
from cps_edge.shell import command_line
from cps_train.cli.main import main as train
from cps_train.console.console import Console
from cps_train.console.lesson import Case
from cps_train.console.settings import load_settings
from cps_train.console.web.app import create_app
from cps_train.runs.timing import row_microseconds
from tests import windows
from tests.brokers import wait_for
from tests.plant import NORMAL_RECORD, tank

NAME = "Störung ω"  # cp1252 has one of these letters, and not the other.


@pytest.fixture
def on_windows(tmp_path):
    return lambda *commands: subprocess.run(
        [*windows.LAUNCHER, *commands], cwd=tmp_path, env=os.environ | windows.ENV, capture_output=True
    )


def test_from_a_folder_of_exports_to_verdicts(on_windows, tmp_path):
    table = tank(1200).drop(columns="timestamp").replace({"state": {"tamper": NAME}})
    (tmp_path / "2026 [tank]").mkdir()
    for name, part in (("a", table[:600]), ("b", table[600:])):
        part.to_csv(tmp_path / "2026 [tank]" / f"{name}.csv", index=False)
    commands = on_windows(
        "cps-train inspect '2026 [tank]/*.csv' --label state -o plant.toml",
        "cps-train fit '2026 [tank]/*.csv' --config plant.toml --jobs 1",
        "cps-train export --onnx",
        "cps-edge check",
        "cps-edge predict cps-run/*.jsonl -o verdicts.jsonl",
        "cps-train evaluate model.onnx '2026 [tank]/?.csv' --json",
    )
    assert commands.returncode == 0, commands.stderr
    verdicts = [json.loads(line) for line in (tmp_path / "verdicts.jsonl").read_bytes().splitlines()]
    assert NAME in {each["label"] for each in verdicts}
    figures = json.loads(commands.stdout[commands.stdout.index(b"\n{") :])["figures"]
    assert {each["name"]: each["rows"] for each in figures["classes"]} == dict(table["state"].value_counts())


def test_record_removes_its_empty_file(on_windows, broker, tmp_path):
    record = on_windows(f"cps-edge record --broker {broker.url} --seconds 0.1 -o site.jsonl")
    assert record.returncode == 1
    assert b"nothing came" in record.stderr
    assert not (tmp_path / "site.jsonl").exists()


def test_ctrl_c_ends_predict_while_it_waits_for_a_line(model):
    command = [*windows.LAUNCHER, f"cps-edge predict --model {model}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, cwd=windows.ROOT, **pipes) as process:
        process.stdin.write(recording_line(NORMAL_RECORD))
        assert b'"label"' in process.stdout.readline()
        blocked = Path(f"/proc/{process.pid}/status")
        wait_for(lambda: "SigBlk:\t0000000000000002" in blocked.read_text(), "it to wait")
        process.send_signal(signal.SIGINT)
        assert wait_for(process.poll) == 130


def test_a_run_with_a_file_open_in_another_program_stays_whole(model, tmp_path, monkeypatch, capsys):
    run, replace = shutil.copytree(model.parent / "run", tmp_path / "run"), Path.replace
    before = {each.name: each.read_bytes() for each in run.iterdir()}
    monkeypatch.setattr(Path, "replace", lambda *two: [*map(windows.refuse_if_open, two), replace(*two)])
    with (run / "held-out.jsonl").open("rb"):
        history = str(model.parent / "history.csv")
        assert train(["fit", history, "--drop", "state", "--jobs", "1", "-o", str(run)]) == 1
    assert f"{run / 'held-out.jsonl'}: The process cannot access" in capsys.readouterr().err
    assert {each.name: each.read_bytes() for each in run.iterdir()} == before


def test_a_reader_that_leaves_is_no_error(model, tmp_path, monkeypatch, capsys):
    class ClosedPipe(io.FileIO):
        def write(self, _):
            raise OSError(errno.EINVAL, "Invalid argument")

    (tmp_path / "r.jsonl").write_bytes(recording_line(NORMAL_RECORD))
    with io.TextIOWrapper(ClosedPipe(tmp_path / "pipe", "w")) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "platform", "win32")
        assert edge(["predict", "--model", str(model), str(tmp_path / "r.jsonl")]) == 141
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("word", "written"),
    [
        (r"C:\plant\cps-run", r"C:\plant\cps-run"),
        (r"C:\Users\O'Neil\R&D (old)", '''"C:\\Users\\O'Neil\\R&D (old)"'''),
        ("a,b;c", '"a,b;c"'),
        ("@tag", '"@tag"'),
        ("$(tag)'s", "'$(tag)''s'"),
        ("\u201ctag\u2019s\u201d", "'\u201ctag\u2019\u2019s\u201d'"),
    ],
)
def test_a_printed_command_is_quoted_for_powershell(monkeypatch, word, written):
    monkeypatch.setattr(sys, "platform", "win32")
    assert command_line("cps-train", "export", word) == f"cps-train export {written}"


def test_the_consoles_script_and_style_keep_their_types_whatever_the_registry_says(tmp_path, monkeypatch):
    mimetypes.guess_type("loads.txt")
    for extension in (".js", ".css", ".svg"):
        monkeypatch.setitem(mimetypes.types_map, extension, "text/plain")
    console = Console(load_settings(None, {"broker": "127.0.0.1", "database": str(tmp_path / "console.db")}))
    client = create_app(console, None).test_client()
    types = []
    for name in ("console.js", "console.css", "icon.svg"):
        with client.get(f"/static/{name}") as response:
            types.append(response.mimetype)
    assert types == ["text/javascript", "text/css", "image/svg+xml"]


def test_incidents_whose_ids_differ_only_in_case_get_different_files():
    names = {Case(each, "", "", 0, None, True).file.casefold() for each in ("ab", "Ab", "aB", "_ab")}
    assert len(names) == 4


def test_a_rows_time_is_measured_though_cpu_time_moves_in_steps_of_16_ms(model, monkeypatch):
    loaded, exact = Model.load(model), time.thread_time
    monkeypatch.setattr(time, "thread_time", lambda: exact() // (1 / 64) / 64)
    rows = tank(10)[["level"] * loaded.manifest.kind.width].to_numpy()
    assert row_microseconds(loaded, rows) > 0


def test_a_clone_that_converts_line_endings_gets_every_file_as_it_is(tmp_path):
    def git(*words):
        return subprocess.run(["git", *words], cwd=tmp_path, check=True, capture_output=True).stdout

    if not shutil.which("git"):
        pytest.skip("git is not installed")
    names = ["export/cps_export/deploy/files/postinst", "tests/stored/format-1/held-out.jsonl"]
    for name in (".gitattributes", *names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(windows.ROOT / name, tmp_path / name)
    git("init")
    git("add", ".")
    for name in names:
        assert b"\r" not in git("-c", "core.autocrlf=true", "cat-file", "--filters", f":{name}")
