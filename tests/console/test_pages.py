"""What an operator sees and does."""

import csv
import io
import time

import pytest

from cps_edge.config import load_config
from tests.console.rig import STATUS, alert, status

MARKUP = '<img src=x onerror="go()">{{7*7}}'


def listed(rig, part, path="/"):
    return [each["href"].removeprefix("/incidents/") for each in rig.page(path).select(f"{part} .what a")]


def test_the_first_screen_puts_the_worst_first_and_keeps_what_ended_unseen(rig):
    assert "Waiting for a gateway" in rig.text()
    rig.send(status(), topic=STATUS)
    rig.send(
        alert("trial", severity="critical", trial=True),
        *(alert(each, severity=each) for each in ("medium", "critical", "low", "high")),
        alert("night", "close"),
    )
    assert listed(rig, "#open") == ["critical", "high", "medium", "low", "trial"]
    assert rig.text(part="h1") == "4 open incidents need you"
    assert rig.text(part=".devices .critical") == "sensors/tank 4 open incidents"
    assert listed(rig, "#unseen") == ["night"]
    rig.post("/acknowledge", id=["night"])
    assert not listed(rig, "#unseen")


def test_every_answer_can_be_undone(rig):
    rig.send(alert())
    (untouched,) = rig.incidents()
    for do, undo, key in (
        ({"action": "acknowledge"}, {"action": "unacknowledge"}, "acknowledged"),
        ({"action": "false"}, {"action": "unjudge"}, "judgement"),
        ({"action": "attack", "name": "Überfüllung"}, {"action": "unjudge"}, "judgement"),
        ({"action": "note", "text": "Called the fitter."}, {"action": "unnote"}, "notes"),
    ):
        assert rig.post("/incidents/a1", **do).status_code == 303
        assert rig.incidents()[0][key]
        notes = [each["value"] for each in rig.page("/incidents/a1").select("[name=event]")]
        rig.post("/incidents/a1", **undo, event=notes)
        assert rig.incidents() == [untouched]


@pytest.mark.parametrize("name", ["", "False", "unknown", "?", "x" * 61])
def test_an_attack_needs_a_name_that_can_be_taught(rig, name):
    rig.send(alert())
    assert rig.post("/incidents/a1", action="attack", name=name).status_code == 400
    assert rig.incidents()[0]["judgement"] is None


def test_an_incident_that_gets_more_severe_must_be_acknowledged_again(rig):
    rig.send(alert(severity="low"))
    rig.post("/incidents/a1", action="acknowledge")
    rig.send(alert(state="update", severity="low", records=10))
    assert rig.incidents()[0]["acknowledged"]
    rig.send(alert(state="update", severity="critical", records=12))
    assert not rig.incidents()[0]["acknowledged"]


def test_the_plot_joins_the_alerts_trends_and_marks_what_was_outside(rig):
    def trend(start, values):
        series = {"values": values, "low": [2] * len(values), "high": [8] * len(values)}
        return {
            "times": [1803902400 + 60 * (start + n) for n in range(len(values))],
            "fields": {"level": series},
        }

    rig.send(alert(trend=trend(-3, [5, None, 5, 9.5])), alert(state="update", trend=trend(0, [9.5, 9, 1])))
    page = rig.page("/incidents/a1")
    assert page.select_one("path.outside")["d"].count("M") == 3
    assert page.select_one("path.line")["d"].count("M") == 2
    assert page.select_one("line.began")["x1"] == "60.0%"
    assert "level was 9.5, above the expected 2 to 8." in page.text
    assert "did not publish this incident's records" in page.text


def test_a_mute_is_ready_to_paste(rig, tmp_path):
    rig.send(alert(source='sensors/"odd"\\', fields=["level", "flow"]))
    narrow, whole = (each.text for each in rig.page("/incidents/a1?hours=24").select("#mute pre"))
    (tmp_path / "config.toml").write_text(f"[alerts]\nshadow = true\n{narrow}\n{whole}")
    mutes = load_config(tmp_path / "config.toml").mute
    assert [(each.source, each.field) for each in mutes] == [
        ('sensors/"odd"\\', e) for e in ("level", "flow", None)
    ]
    assert [mutes[0].in_force(time.time() + hours * 3600) for hours in (23, 25)] == [True, False]


def test_history_is_searched_by_device_state_and_the_readers_own_time(rig):
    rig.send(
        alert("one", "close", source="sensors/room1"),
        alert("ten", source="sensors/Room10", started="2027-03-05T23:30:00Z"),
        alert("tank", "close", started="2027-02-01T00:00:00Z", time="2027-02-01T01:00:00Z"),
    )
    rig.post("/incidents/one", action="false")
    rig.client.set_cookie("cps-zone", "Asia/Tokyo")
    for query, expected in {
        "": ["ten", "one", "tank"],
        "device=sensors/room1": ["one"],
        "device=ROOM": ["ten", "one"],
        "device=%25": [],
        "state=false": ["one"],
        "state=unseen": ["tank"],
        "to=2027-03-05": ["one", "tank"],
        "to=2027-03-06": ["ten", "one", "tank"],
        "from=2027-03-01T21:15&to=2027-03-01T21:20": ["one"],
    }.items():
        assert listed(rig, "#found", f"/history?{query}") == expected, query
    assert "1 Mar 2027, 21:00:00 JST" in rig.text("/incidents/one")
    assert "2027-03-01 21:00:00+09:00" in rig.client.get("/history.csv?state=false").text
    assert [each["id"] for each in rig.incidents(limit=1, offset=1)] == ["one"]
    for query in ("state=odd", "from=yesterday", "limit=0"):
        assert rig.client.get(f"/api/incidents?{query}").status_code == 400


def test_what_comes_from_the_broker_stays_text(rig):
    reasons = [{"field": MARKUP, "value": MARKUP, "normal": [MARKUP], "detail": MARKUP}]
    rig.send(alert(MARKUP, source=MARKUP, label=MARKUP, detail=MARKUP, reasons=reasons, model=MARKUP))
    rig.send(status(model=MARKUP, notes=[MARKUP], sources={MARKUP: {"state": MARKUP}}), topic=STATUS)
    path = f"/incidents/{rig.incidents()[0]['id']}"
    rig.post(path, action="note", text=MARKUP)
    rig.post(path, action="attack", name=MARKUP)
    for each in ("/", "/history", "/gateways", path):
        page = rig.page(each)
        assert MARKUP in page.text
        assert not page.select("img, [onerror]")
    assert "script-src 'self';" in rig.client.get("/").headers["Content-Security-Policy"]


def test_no_cell_of_the_csv_is_a_formula(rig):
    rig.send(alert(source="=1+1", label="@SUM(A1)", fields=["a;-2+3"]))
    rig.post("/incidents/a1", action="note", text='+49 555, "Kühlung"\nsecond line')
    (row,) = csv.DictReader(io.StringIO(rig.client.get("/history.csv").data.decode("utf-8-sig")))
    assert (row["source"], row["label"], row["fields"]) == ("'=1+1", "'@SUM(A1)", "a;'-2+3")
    assert row["notes"] == '\'+49 555, "Kühlung"\nsecond line'
