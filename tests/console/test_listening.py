"""From what gateways publish to what the console holds."""

import itertools
import json
import random
import sqlite3
import time
from pathlib import Path

import pytest

from cps_edge.errors import UserError
from cps_edge.input.clock import DAY
from cps_train.console import database, gateways
from cps_train.console.database import Database
from cps_train.console.settings import Recipient, load_settings
from tests.brokers import wait_for
from tests.console.rig import ALERTS, ENDED, EVIDENCE, LISTING, STATUS, alert, status


def states(rig, **search):
    return {each["incident"]: each["state"] for each in rig.incidents(**search)}


def labels(rig, **search):
    return [each["label"] for each in rig.incidents(**search)]


def test_alerts_in_any_order_and_twice_are_one_incident(rig):
    life = [
        {"state": "open", "severity": "medium"},
        {"state": "update", "severity": "high", "records": 10, "worse": True},
        {"state": "close", "severity": "high", "records": 14},
    ]
    orders = list(itertools.permutations(life))
    rig.send(*(alert(f"n{number}", **each) for number, order in enumerate(orders) for each in order * 2))
    found = rig.incidents()
    assert len(found) == len(orders)
    assert {(e["state"], e["severity"], e["records"], e["ended"]) for e in found} == {
        ("ended", "high", 14, ENDED)
    }
    assert rig.text("/incidents/n0", "#log").count("Ended.") == 1


def test_two_gateways_may_give_one_id(rig):
    rig.send(alert())
    rig.send(alert(trial=True), topic="cps/shadow/alerts")
    live, trial = sorted(rig.incidents(), key=lambda each: each["trial"])
    assert (live["id"], trial["gateway"]) == ("a1", "shadow")
    assert "nobody was notified" in rig.text(f"/incidents/{trial['id']}")


def test_after_kill_9_judgements_are_there_and_the_alerts_of_the_meantime_arrive(broker, start_console):
    console = start_console()
    broker.publish(ALERTS, [alert("a1"), alert("a2")])
    wait_for(lambda: len(console.incidents()) == 2)
    console.post("/incidents/a1", action="false")
    console.post("/incidents/a2", action="attack", name="overfill")
    console.post("/incidents/a2", action="note", text="Valve 7 was forced.")
    console.post("/incidents/a2", action="acknowledge")
    broker.publish(ALERTS, [alert(f"during{number}") for number in range(300)])
    console.kill()
    broker.publish(ALERTS, [alert("a1", "close"), *(alert(f"after{number}") for number in range(300))])

    console = start_console()
    found = wait_for(lambda: len(found := console.incidents()) >= 602 and found)
    assert len(found) == 602
    assert (found["a1"]["judgement"], found["a1"]["state"]) == ("false", "ended")
    assert (found["a2"]["judgement"], found["a2"]["notes"]) == ("overfill", ["Valve 7 was forced."])
    assert found["a2"]["acknowledged"]
    console.process.terminate()
    assert console.process.wait() == 0


def test_a_full_disk_is_shown_and_loses_no_alert(rig, broker):
    with rig.console.database.transaction() as db:
        db.execute("PRAGMA max_page_count = 1")
    broker.publish(ALERTS, [alert(f"n{number}", detail="x" * 900) for number in range(50)])
    wait_for(lambda: "database or disk is full" in rig.text(part="#alarms"))
    with rig.console.database.transaction() as db:
        db.execute("PRAGMA max_page_count = 100000")
    wait_for(lambda: len(rig.incidents(device="sensors/tank")) == 50)
    wait_for(lambda: not rig.text(part="#alarms"))


def test_the_retained_list_makes_up_for_missed_alerts(start_rig, broker):
    rig = start_rig()
    rig.send(alert("over"), alert("lasting"))
    rig.close()
    broker.publish(LISTING, [{"run": "r", "open": [alert("lasting"), alert("unheard")]}], retain=True)
    rig = start_rig()
    wait_for(lambda: states(rig) == {"over": "ended", "lasting": "open", "unheard": "open"})


def numbered(number, sequence="s1"):
    return alert(f"{sequence}-{number}", sequence=sequence, number=number)


def latest(number, sequence="s1"):
    return status(latest_alert={"sequence": sequence, "number": number})


def missed(rig):
    return [each["detail"].partition(".")[0] for each in rig.incidents(device="console")]


def test_alerts_that_the_broker_dropped_without_a_sign_are_counted(start_rig, broker):
    rig = start_rig()
    rig.send(numbered(40), numbered(41))
    rig.close()
    broker.publish(ALERTS, [numbered(44), numbered(2, "s2")])
    broker.publish(STATUS, [latest(5, "s2")], retain=True)
    broker.publish(LISTING, [{"open": [alert("unheard")]}], retain=True)
    rig = start_rig()
    assert wait_for(lambda: missed(rig)) == ["6 alerts of gateway gw never arrived"]
    wait_for(lambda: states(rig, state="open") == {"unheard": "open"})


def test_alerts_that_come_late_twice_or_after_their_status_are_not_missed(rig):
    late = [numbered(each) for each in range(8, 30)] * 2 + [numbered(1, "s2")]
    random.Random(0).shuffle(late)
    rig.send(latest(7), topic=STATUS)
    for each in (latest(29), latest(2, "s2")):
        rig.broker.publish(STATUS, [each])
    rig.send(*late)
    assert wait_for(lambda: missed(rig)) == ["1 alert of gateway gw never arrived"]


def test_an_incident_goes_on_through_its_gateways_restart(rig):
    rig.send(status(open_incidents=1), topic=STATUS)
    rig.send(alert(), alert("over"))
    rig.send({"open": [alert()]}, topic=LISTING)
    rig.send(status(state="offline"), status(instance="i2", open_incidents=1), topic=STATUS)
    wait_for(lambda: states(rig, device="tank") == {"a1": "open", "over": "ended"})


def test_a_restarted_gateway_with_nothing_open_ends_its_old_incidents(rig):
    rig.send(status(open_incidents=1), topic=STATUS)
    rig.send(alert())
    rig.send(status(instance="i2", open_incidents=0), topic=STATUS)
    wait_for(lambda: states(rig) == {"a1": "ended"})


def test_a_lost_broker_is_on_every_page_and_a_lost_session_is_admitted(rig, broker):
    rig.send(status(), topic=STATUS)
    assert "All is quiet" in rig.text()
    broker.stop()
    wait_for(lambda: labels(rig, state="open") == ["broker-lost"])
    for path in ("/", "/history", "/teach", "/gateways", "/notifications"):
        assert "No alerts are arriving" in rig.text(path, "#alarms")
        assert rig.text(path, "title").startswith("NO BROKER")
    assert "Normal" not in rig.text(part="#devices")
    broker.start()
    wait_for(lambda: not labels(rig, state="open") and "alerts-missed" in labels(rig))


def test_a_dead_gateway_stays_an_incident_across_a_restart_until_it_is_forgotten(start_rig):
    rig = start_rig()
    rig.send(status(), {"state": "offline", "instance": "i1", "reason": "lost"}, topic=STATUS, retain=True)
    assert "Gateway gw is offline" in rig.text(part="#alarms")
    assert "3f7ba6a5 sensors/tank Not watched" in rig.text(part="#devices")
    (dead,) = wait_for(rig.incidents)
    assert (dead["label"], dead["severity"]) == ("gateway-offline", "critical")
    rig.close()

    rig = start_rig()
    rig.send()
    assert states(rig) == {dead["incident"]: "open"}
    rig.post("/gateways/forget", name="gw")
    wait_for(lambda: not rig.incidents(state="open"))
    rig.close()

    rig = start_rig()
    rig.send()
    assert "No gateway has reported" in rig.text("/gateways")
    rig.send(status(instance="i2"), topic=STATUS)
    assert "1 of 1 gateway online" in rig.text()


def test_a_gateway_that_stops_reporting_counts_as_dead(rig, monkeypatch):
    rig.send(status(), topic=STATUS)
    monkeypatch.setattr(gateways, "SHORTEST_PATIENCE", 0.1)
    assert wait_for(rig.incidents)[0]["detail"] == "It has stopped reporting."


def test_an_unreadable_key_does_not_cost_the_alert(rig):
    rig.send(alert(trend=7, severity="dire", started="soon", novelty=[1]))
    assert [each["severity"] for each in rig.incidents()] == ["high"]


def test_no_message_stops_the_console_or_breaks_a_page(rig, caplog):
    choose = random.Random(0).choice
    odd = [None, True, -1, 0, 1e308, -1e308, 5e-324, 2**70, "", "x" * 5000, "\0\u202e", "9999-12-31", [], {}]

    def spoiled(value):
        if not choose(range(9)):
            return choose(odd)
        if isinstance(value, dict):
            return {key: spoiled(each) for key, each in value.items()}
        return [spoiled(each) for each in value] if isinstance(value, list) else value

    series = {"values": [5, 5, 9.5], "low": [2, 2, 2], "high": [8, 8, 8]}
    times = [1803902280, 1803902340, 1803902400]
    trend = {
        "times": times,
        "fields": {"level": series},
        "witnesses": [{"source": "sensors/pump", "field": "flow", "times": times, "values": [1, 2, 3]}],
        "commands": [{"time": times[1], "source": "sensors/pump", "values": {"run": 1}}],
    }
    finding = {"time": ENDED, "source": "sensors/tank", "reason": alert()["reasons"][0]}
    told = {
        "trend": trend,
        "findings": dict.fromkeys(("first", "worst", "latest"), finding),
        "sources": ["sensors/tank", "sensors/pump"],
        "pattern": "frozen",
        "recovered": ENDED,
        "last_heard": ENDED,
        "sequence": "s",
        "number": 3,
    }
    record = {"_source": "sensors/tank", "timestamp": 1803902460, "level": 9}
    rig.send(b"\xff", b"[" * 50_000, b'{"a":' * 5_000, b"x" * 1_500_000, b"[]", b"null")
    rig.send(*(spoiled(alert(f"n{n}", choose(["open", "close"]), **told)) for n in range(150)))
    parts = ({"version": 1, "incident": f"n{n}", "first": 0, "records": [record] * 2} for n in range(150))
    rig.send(*map(spoiled, parts), topic=EVIDENCE)
    mutes = [{"source": "sensors/tank", "until": ENDED}]
    for _ in range(15):
        rig.send(*(spoiled(status(uptime=5, mutes=mutes)) for _ in range(3)), topic=STATUS)
        assert rig.client.get("/").status_code == rig.client.get("/gateways").status_code == 200
    found = rig.incidents(limit=1000)
    assert len(found) > 50
    for path in ("/history", "/history.csv", *(f"/incidents/{each['id']}" for each in found)):
        assert rig.client.get(path).text
    assert "could not read" in rig.text("/gateways")
    assert "Traceback" not in caplog.text


def test_history_is_bounded_and_a_flood_spares_what_was_judged(rig, monkeypatch):
    rig.send(alert("judged", "close"), alert("lasting"), *(alert(f"n{n}", "close") for n in range(20)))
    rig.send({"version": 1, "incident": "n0", "first": 0, "records": [{}]}, topic=EVIDENCE)
    rig.post("/incidents/judged", action="false")
    monkeypatch.setattr(database, "MAX_INCIDENTS", 3)
    store = rig.console.database
    store.prune(time.time(), keep_days=400)
    assert states(rig).keys() == {"judged", "lasting", "n19"}
    store.prune(time.time() + 399 * DAY, keep_days=400)
    assert len(states(rig)) == 3
    store.prune(time.time() + 401 * DAY, keep_days=400)
    assert states(rig).keys() == {"lasting"}
    monkeypatch.setattr(database, "MAX_BYTES", 1)
    store.prune(time.time(), keep_days=400)
    with store.transaction() as db:
        assert not any(db.execute(f"SELECT 1 FROM {t}").fetchone() for t in ("accounts", "events", "parts"))


def test_a_format_1_file_opens_whole(start_rig, site_model, tmp_path):
    sqlite3.connect(tmp_path / "console.db").executescript(
        Path(__file__).with_name("format-1.sql").read_text()
    )
    rig = start_rig(run=str(site_model.parent / "run"), keep_days=1e6)
    (judged,) = rig.incidents(state="false")
    assert (judged["source"], judged["notes"]) == ("sensors/boiler", ["Descaling, as planned."])
    assert "Expected Outside it" in rig.text(f"/incidents/{judged['id']}", "figure")
    assert rig.incidents(device="boiler") == [judged]
    assert rig.page("/teach").select("input[checked]")
    assert rig.client.get("/gateways").text.count("081a1162") == 1
    with rig.console.database.transaction() as db:
        assert rig.console.teacher.outcomes(db)[0][1].cases[0].taught


def test_a_migration_that_fails_leaves_the_file_as_it_was(tmp_path):
    path = tmp_path / "console.db"
    script = Path(__file__).with_name("format-1.sql").read_text()
    sqlite3.connect(path).executescript(script + "CREATE TABLE signed_out (in_the_way);")
    before = path.read_bytes()
    with pytest.raises(UserError, match="signed_out"):
        Database(path)
    assert path.read_bytes() == before


def test_a_version_1_config_opens(tmp_path):
    (path := tmp_path / "console.toml").write_text(
        'version = 1\nbroker = "plant"\nkeep_days = 30\ndatabase = "old.db"\n'
        '[[notify]]\nname = "On call"\nurl = "json://127.0.0.1"\nseverity = "high"\nper_hour = 6\n'
    )
    settings = load_settings(path, {})
    assert (settings.keep_days, settings.database) == (30, str(tmp_path / "old.db"))
    assert settings.notify == (
        Recipient(name="On call", url="json://127.0.0.1", severity="high", per_hour=6),
    )


def test_a_newer_or_foreign_file_is_left_alone(tmp_path):
    Database(tmp_path / "newer.db")
    sqlite3.connect(tmp_path / "newer.db").execute(f"PRAGMA user_version = {database.FORMAT + 1}")
    sqlite3.connect(tmp_path / "foreign.db").execute("CREATE TABLE readings (value)")
    (tmp_path / "text.db").write_text(json.dumps(alert()))
    for name, cause in (("newer", "upgrade"), ("foreign", "another program"), ("text", "not a database")):
        before = (path := tmp_path / f"{name}.db").read_bytes()
        with pytest.raises(UserError, match=cause):
            Database(path)
        assert path.read_bytes() == before
