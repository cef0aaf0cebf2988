"""What a release stored of the simulated water tower, in the folder site-1. Never edit its files.

`record` wrote the log, in which the tower's level is falsified. The model is in format 3, with a plan, links,
commands and a lesson that names that attack. A gateway got it and a mute by order, was sent most of the log,
and was stopped while the incident was open. A console listened meanwhile.
"""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from cps_edge.cli.main import main as edge
from cps_edge.config import load_config
from cps_edge.model.session import Model
from cps_edge.orders.format import fingerprint, read_public_key, unseal
from cps_edge.orders.store import Store
from cps_edge.service.state import StateFolder
from cps_train.cli.main import main as train
from cps_train.console import incidents, order_log
from cps_train.console.database import Database
from tests.edge.monitor.rig import Rig

SITE = Path(__file__).with_name("site-1")
(MODEL,) = SITE.glob("state/orders/*.onnx")
SNAPSHOT = (SITE / "state/snapshot.json").read_bytes()
(INCIDENT,) = (each["incident"] for each in json.loads(SNAPSHOT)["incidents"]["open"])


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("name", ["log.jsonl", "evidence.jsonl"])
def test_the_model_finds_the_false_level_by_its_links_and_names_it_by_its_lesson(name, tmp_path):
    files = ["-o", tmp_path / "verdicts.jsonl", "--alerts", tmp_path / "alerts.jsonl"]
    assert edge(list(map(str, ["predict", SITE / name, "--model", MODEL, *files]))) == 0
    (opened,) = (each for each in read_lines(tmp_path / "alerts.jsonl") if each["state"] == "open")
    assert (opened["source"], opened["label"]) == ("sensors/tower", "false-level")
    assert "sensors/gauge" in opened["sources"]


def test_the_log_gives_a_row_for_each_reading(tmp_path):
    assert train(["rows", str(SITE / "log.jsonl"), "-o", str(tmp_path / "rows.jsonl")]) == 0
    sent = [
        json.loads(e["payload"]) for e in read_lines(SITE / "log.jsonl") if e.get("topic") == "sensors/tower"
    ]
    rows = [each for each in read_lines(tmp_path / "rows.jsonl") if each["_source"] == "sensors/tower"]
    assert [each["level"] for each in rows] == [each["level"] for each in sent] != []


def test_the_model_knows_its_commands():
    rig = Rig(Model.load(MODEL))
    assert [each.pattern for each in rig.publish("controllers/pump", {"purge": 1})] == ["unexpected-command"]


def test_the_snapshot_gives_back_its_incident_its_witnesses_and_its_seasons():
    rig = Rig(Model.load(MODEL), {"topics": []}, saved=SNAPSHOT)
    assert rig.alerts() == []
    before, after = json.loads(SNAPSHOT), json.loads(rig.monitor.snapshot())
    assert [each["incident"] for each in after["incidents"]["open"]] == [INCIDENT]
    assert after["witnessed"] == before["witnessed"] != {}
    seasons = [each["sources"]["sensors/tower"]["seasons"]["arrays"] for each in (before, after)]
    assert seasons[0]["offsets"] == seasons[1]["offsets"]


def test_the_state_folder_has_the_last_run_and_what_was_ordered(tmp_path):
    shutil.copytree(SITE / "state", tmp_path / "north@plant_1883")
    folder = StateFolder(load_config(None, {"id": "north", "broker": "plant", "state_dir": str(tmp_path)}))
    assert (folder.damage, folder.last_run.filters) == (None, ["controllers/#", "sensors/#"])
    store = Store(folder.orders, fingerprint(read_public_key(SITE / "site.pub")))
    assert store.load(store.ledger.models[0]).id == MODEL.stem
    assert [each.reason for each in store.ledger.mutes] == ["New controller"]


def test_its_retained_orders_are_still_accepted():
    key = read_public_key(SITE / "site.pub")
    model, mutes = (unseal((SITE / f"order-{e}.txt").read_bytes(), key, "north") for e in ("model", "mutes"))
    assert model.action.sha256.startswith(MODEL.stem)
    assert [(each.source, each.field) for each in mutes.action.mutes] == [("pump", "start")]


def test_the_consoles_database_has_the_incident_and_the_orders(tmp_path):
    sqlite3.connect(tmp_path / "console.db").executescript((SITE / "console.sql").read_text())
    with Database(tmp_path / "console.db").transaction() as db:
        assert incidents.find(db, INCIDENT).alert.pattern == "false-reading"
        assert [each.result for each in order_log.select(db, "gateway = ?", "north")] == ["done"] * 2
