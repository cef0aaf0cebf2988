"""Logs as users save them, and the commands that read them."""

import gzip
import json
import lzma
import re
import subprocess
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from cps_edge.cli.main import main as edge
from cps_edge.input.clock import format_time
from cps_edge.input.log import LogReader, header_line
from cps_edge.input.settings import InputSettings, Mapping
from cps_edge.model.session import Model
from cps_train.cli.main import main as train
from tests.brokers import program, wait_for
from tests.edge.input.logged_site import HISTORY, log_lines, time_of, traffic, write_log

LINES = log_lines(traffic(HISTORY, HISTORY + 30))
TEXT = b"".join(LINES)
SAVED = {
    "a.jsonl.gz": gzip.compress(TEXT),
    "a.log.xz": lzma.compress(TEXT),
    "powershell.txt": TEXT.decode().replace("\n", "\r\n").encode("utf-16"),
    "notepad.json": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n\r\n").rstrip(),
    "two-in-one.jsonl": b"".join(
        header_line((), InputSettings()) + b"".join(e) for e in (LINES[:9], LINES[9:])
    ),
}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def call(*words, status=0):
        capsys.readouterr()
        assert train(list(map(str, words))) == status, capsys.readouterr()
        return "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return call


@pytest.fixture
def rows_of(command, tmp_path):
    def call(name, content):
        (tmp_path / name).write_bytes(content)
        said = command("rows", name, "-o", f"{name}.rows")
        return (tmp_path / f"{name}.rows").read_bytes(), said

    return call


@pytest.mark.parametrize("name", SAVED)
def test_however_it_was_saved_it_gives_the_same_rows_and_verdicts(name, rows_of, predict_log, tmp_path):
    assert rows_of(name, SAVED[name])[0] == rows_of("clean.jsonl", TEXT)[0] != b""
    assert predict_log(tmp_path / name).answers == predict_log(tmp_path / "clean.jsonl").answers


def test_bad_lines_are_counted_and_named_and_lose_nothing_else(rows_of, predict_log, tmp_path, caplog):
    bad = [
        b"Connection error: lost\n",
        b"\0\0\xff\n",
        b'{"tst": "noon", "topic": "a", "qos": 0, "retain": 0}\n',
    ]
    rows, said = rows_of("bad.jsonl", b"".join([bad[0], *LINES[:50], *bad[1:], *LINES[50:], LINES[0][:30]]))
    assert rows == rows_of("clean.jsonl", TEXT)[0]
    assert "left out: 4 (bad.jsonl line 1, bad.jsonl line 52, bad.jsonl line 53," in said
    assert predict_log(tmp_path / "bad.jsonl").answers == predict_log(tmp_path / "clean.jsonl").answers
    assert "left out: 4 (bad.jsonl line 1," in caplog.text


def test_what_is_left_out_of_a_test_file_is_told_and_once_for_all_kinds(command, tmp_path, caplog):
    lines = log_lines(traffic(0, 400))
    unreadable = lines[-1].replace(b'"{', b'"{{')
    (tmp_path / "history.jsonl").write_bytes(b"".join(lines[: len(lines) // 2]))
    (tmp_path / "later.jsonl").write_bytes(b"".join([*lines[len(lines) // 2 :], b"lost\n", unreadable]))
    fitted = command("fit", "history.jsonl", "--test", "later.jsonl")
    command("evaluate", "cps-run/graph.onnx", "later.jsonl")
    for said in (fitted, caplog.text):
        assert said.count("left out: 1 (later.jsonl line") == said.count("1 messages cannot be read") == 1
    assert fitted.count("The kind ") > fitted.count("The test rows come from files of their own.") == 1


def test_a_kind_or_an_occasional_field_that_a_test_file_lacks_stays_in_the_model(command, tmp_path):
    write_log(tmp_path / "history.jsonl", traffic(0, 300))
    write_log(tmp_path / "room.jsonl", (each for each in traffic(300, 400) if each[1] == "sensors/room"))
    assert "Not covered" not in command("fit", "history.jsonl", "--test", "room.jsonl")
    kinds = Model.load(tmp_path / "cps-run/graph.onnx").manifest.kinds
    scored_on = {name: kind.provenance.scored_on for kind in kinds for name in kind.baselines}
    assert (scored_on["sensors/room"], scored_on["tank"]) == ("test", "validation")


def test_a_log_of_a_later_version_is_refused(command, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b'{"cps_log": 2}\n' + TEXT)
    assert "upgrade" in command("inspect", "a.jsonl", status=1)


def test_the_settings_that_record_was_given_apply(rows_of):
    header = header_line(["sensors/#"], InputSettings(mapping=(Mapping("sensors/cold", source="store"),)))
    rows = map(json.loads, rows_of("a.jsonl", header + TEXT)[0].splitlines())
    assert {each["_source"] for each in rows} == {
        "store",
        *(f"sensors/{e}" for e in ("tank", "pump", "spare", "room")),
    }


@pytest.mark.parametrize("form", ["%j", "%J"])
def test_what_mosquitto_sub_writes_is_a_log(form, broker, tmp_path):
    payloads = [{"a": 1.5, "word": "Öl"}, [1, 2], 7, "Online", None, ""]
    broker.publish("t/kept", [{"a": 0}], retain=True)
    words = [program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.port), "-t", "t/#", "-F", form]
    with (tmp_path / "a.log").open("wb") as file:
        subscriber = subprocess.Popen([*words, "-C", "7"], stdout=file, env={"TZ": "Asia/Kolkata"})
    try:
        wait_for(lambda: (tmp_path / "a.log").read_bytes())
        broker.publish("t/x", [json.dumps(each) for each in payloads])
        subscriber.wait(30)
    finally:
        subscriber.kill()
    kept, *others = LogReader().messages(tmp_path / "a.log")
    assert (kept.topic, kept.retained) == ("t/kept", True)
    assert abs(kept.arrived - (tmp_path / "a.log").stat().st_mtime) < 600
    assert [json.loads(each.payload) for each in others[:3]] == payloads[:3]


def test_replay_publishes_a_logs_own_bytes(broker, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b"".join(LINES[:16]))
    peer, sent = broker.collect("#"), list(LogReader().messages(tmp_path / "a.jsonl"))
    assert edge(["replay", str(tmp_path / "a.jsonl"), "--broker", broker.url, "--speed", "1000"]) == 0
    wait_for(lambda: len(peer.messages) == 16)
    assert [(each.topic, each.payload) for each in peer.messages] == [(e.topic, e.payload) for e in sent]


def test_inspect_shows_the_plan_and_writes_a_config_that_reads_the_log_alike(command, tmp_path):
    write_log(tmp_path / "a.jsonl", traffic(0, 300))
    shown = command("inspect", "a.jsonl", "-o", "site.toml")
    assert "The gateway will subscribe to controllers/#, ie/#, sensors/#, spBv1.0/#." in shown
    assert shown.startswith(command("inspect", "a.jsonl", "--config", "site.toml"))


def test_a_test_log_is_read_by_the_plan_and_adds_nothing_to_it(command, tmp_path):
    for name, minutes in (("a.jsonl", (0, 300)), ("b.jsonl", (300, 330))):
        write_log(tmp_path / name, (each for each in traffic(*minutes) if each[1].endswith("/tank")))
    with (tmp_path / "b.jsonl").open("ab") as file:
        file.writelines(log_lines([(time_of(330), "sensors/tank", {"level": 4, "inflow": 12, "bypass": 1})]))
    command("fit", "a.jsonl", "--test", "b.jsonl", "--jobs", 1)
    command("export", "--onnx")
    assert all(
        "bypass" not in each.fields for each in Model.load(tmp_path / "model.onnx").manifest.plan.routes
    )
    held_out = map(json.loads, (tmp_path / "cps-run/held-out.jsonl").read_bytes().splitlines())
    assert [each["_source"] for each in held_out] == ["tank"] * 31


def test_evaluate_reads_a_log_by_the_models_plan(planned_model, command, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(TEXT)  # No controller speaks in it.
    figures = json.loads(command("evaluate", planned_model, "a.jsonl", "--json"))["figures"]
    assert [(each["rows"], each["recall"]) for each in figures["classes"]] == [(7 * 30, 1)]


def test_update_keeps_the_plan_and_adds_to_it(planned_model, command, predict_log, tmp_path):
    def with_silo(first, last):
        for time, topic, payload in traffic(first, last):
            if topic.endswith("/tank"):
                yield time, topic, payload
            elif topic == "sensors/pump":
                yield time, "yard/silo", {"tonnes": payload["flow"]}
                yield time, topic, payload | {"vibration": 1}

    write_log(tmp_path / "new.jsonl", with_silo(HISTORY, HISTORY + 300))
    said = command("update", planned_model.parent / "run", "new.jsonl", "--jobs", 1, "-o", "run")
    assert "vibration" in said
    command("export", "run", "--onnx")
    old, new = (Model.load(each).manifest for each in (planned_model, tmp_path / "model.onnx"))
    assert new.plan.routes[: len(old.plan.routes)] == old.plan.routes
    assert new.plan.input == old.plan.input
    assert set(new.plan.filters) == {*old.plan.filters, "yard/#"}

    def held(manifest):
        return {f.name for kind in manifest.kinds for f in kind.fields if f.held and not f.required}

    assert held(new) == held(old)
    first = HISTORY + 300
    messages = [*traffic(first, first + 20), (time_of(first + 19) + 9, "yard/silo", {"tonnes": 90})]
    outcome = predict_log(messages, tmp_path / "model.onnx")
    assert [each["source"] for each in outcome.answers if each.get("attack")] == ["yard/silo"]
    assert ("yard/silo", "new-source") not in outcome.opened
    assert all("label" in each for each in outcome.answers)


@pytest.mark.parametrize("ending", ["", "+05:30"])
def test_local_times_in_payloads_show_the_sites_zone(ending, command, tmp_path):
    stamps = ((time_of(n), format_time(time_of(n) + 5.5 * 3600)[:19] + ending) for n in range(300))
    write_log(tmp_path / "a.jsonl", ((t, "tele/plug", {"Time": text, "watts": t % 7}) for t, text in stamps))
    assert re.search("time zone is Asia/(Kolkata|Colombo|Calcutta)", command("inspect", "a.jsonl"))


def test_a_zipped_log_is_not_taken_for_a_table(command, tmp_path):
    with ZipFile(tmp_path / "a.zip", "w", ZIP_DEFLATED) as archive:
        archive.writestr("a.jsonl", TEXT)
    assert "be plain, .gz" in command("fit", "a.zip", status=1)
