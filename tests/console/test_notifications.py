"""What reaches a mock service on loopback."""

import logging
import time
from types import SimpleNamespace

import pytest
from apprise.plugins.custom_json import NotifyJSON

from cps_train.console.intake import take_alert
from cps_train.console.messages import Alert
from cps_train.console.notifications import BURST
from tests.brokers import wait_for
from tests.console.rig import ALERTS, LISTING, STATUS, alert, status


def waiting(rig):
    with rig.console.database.transaction() as db:
        return rig.console.notifier.channels[0].waiting(db)


def test_severe_incidents_and_dead_gateways_notify_once_and_trials_never(start_rig, webhook):
    rig = start_rig(notify=[{"url": webhook.url, "severity": "high"}])
    real = alert("real", severity="high")
    rig.send(alert("trial", severity="critical", trial=True), alert("mild", severity="medium"), real)
    first = webhook.wait()
    assert first["title"] == "High: sensors/tank: Unusual level"
    assert first["message"].endswith("\nhttp://127.0.0.1:8750/incidents/real")
    wait_for(lambda: not waiting(rig))
    rig.send(real, alert("real", "close", severity="high"), alert("mild", "update", severity="critical"))
    assert webhook.wait(2)["title"] == "Critical: sensors/tank: Unusual level"
    rig.send(status(state="offline"), topic=STATUS)
    assert webhook.wait(3)["title"] == "Critical: gw: Gateway is offline"


def test_past_the_rate_incidents_wait_and_go_as_one(start_rig, webhook, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr("cps_edge.service.rate_limit.time", clock)
    rig = start_rig(notify=[{"url": webhook.url, "per_hour": 1}])
    for number in range(BURST):
        rig.send(alert(f"n{number}"))
        webhook.wait(number + 1)
    rig.send(*(alert(f"late{number}") for number in range(30)), alert("worst", severity="critical"))
    time.sleep(0.2)
    assert len(webhook.received) == BURST
    clock.monotonic = lambda: 3601.0
    digest = webhook.wait(BURST + 1)
    assert digest["title"] == "Critical: sensors/tank: Unusual level (and 30 more)"
    assert "And 21 more" in digest["message"]


def test_a_failure_is_shown_without_the_secret_and_retried_even_after_a_restart(start_rig, webhook, caplog):
    caplog.set_level(logging.INFO)
    notify, webhook.refusing = [{"url": webhook.url, "name": "On call"}], True
    rig = start_rig(notify=notify)
    rig.send(alert())
    wait_for(lambda: webhook.refused > 2)  # A try has two forms of the message.
    assert "not reaching On call" in rig.text(part="#alarms")
    assert webhook.SECRET not in rig.client.get("/notifications").text + caplog.text
    rig.close()
    webhook.refusing = False
    start_rig(notify=notify)
    assert "/incidents/a1" in webhook.wait()["message"]


@pytest.mark.parametrize(
    ("limit", "title", "listed"), [(1600, 0, 4), (1024, 250, 3), (160, 0, 0), (67, 0, 0)]
)
def test_a_message_fits_its_service(start_rig, webhook, monkeypatch, limit, title, listed):
    for name, value in (("body_maxlen", limit), ("title_maxlen", title)):
        monkeypatch.setattr(NotifyJSON, name, value)
    webhook.longest = limit
    rig = start_rig(notify=[{"url": webhook.url}])
    with rig.console.database.transaction() as db:
        for n in range(12):
            told = Alert(state="open", incident=f"n{n}", source=f"Kühlraum{n}", label="unknown")
            told.severity, told.detail = "critical" if n == 7 else "high", "It is warm. " * 6
            rig.console.notifier.queue(db, take_alert(db, "gw", told))
    text = " ".join(webhook.wait()[key] for key in ("title", "message")).strip()
    assert text.startswith("Critical: Kühlraum7: Unusu")
    assert "(and 11 more)" in text
    assert text.count("/incidents/") >= listed
    assert text.endswith("http://127.0.0.1:8750/")
    assert not webhook.refused


def test_a_service_with_a_limit_that_nobody_knows_gets_the_short_form(start_rig, webhook):
    webhook.longest = 160
    rig = start_rig(notify=[{"url": webhook.url}])
    rig.send(alert(source="sensors/" + "long" * 50))
    assert webhook.wait()["message"] == "http://127.0.0.1:8750/incidents/a1"
    wait_for(lambda: not waiting(rig))
    assert not rig.text(part="#alarms")


def test_a_service_that_answers_slowly_is_told_once(start_rig, webhook, monkeypatch):
    monkeypatch.setattr(NotifyJSON, "socket_read_timeout", 0.05)
    webhook.seconds = 0.3
    rig = start_rig(notify=[{"url": webhook.url}])
    rig.send(alert())
    wait_for(lambda: not waiting(rig) or len(webhook.received) > 1)
    assert len(webhook.received) == 1


def test_with_a_full_disk_people_are_told_all_the_same_and_only_once(start_rig, broker, webhook):
    rig = start_rig(notify=[{"url": webhook.url, "severity": "high", "per_hour": 1e6}])
    rig.send(alert("before", source="sensors/before"))
    webhook.wait()
    wait_for(lambda: not waiting(rig))

    def refuse_writes(refusing):
        with rig.console.database.transaction() as db:
            db.execute(f"PRAGMA query_only = {refusing}")

    def times_told(heading):
        return sum(each["message"].count(heading) for each in webhook.received)

    refuse_writes(True)
    attack = alert("attack", severity="critical")
    broker.publish(ALERTS, [*(alert(f"mild{n}", severity="low") for n in range(40)), attack])
    listed = [alert("before", source="sensors/before"), alert("listed", source="sensors/listed")]
    broker.publish(LISTING, [{"open": listed, "unlisted": 41}], retain=True)
    headings = ("Critical: sensors/tank", "High: sensors/listed", "Critical: console: Console cannot store")
    wait_for(lambda: all(map(times_told, headings)))
    assert rig.client.get("/api/incidents").status_code == 503
    assert "No alerts are being stored" in rig.text(part="#alarms")
    assert rig.post("/incidents/before", action="acknowledge").status_code == 503

    refuse_writes(False)
    wait_for(lambda: len(rig.incidents()) == 44)
    assert rig.client.get("/api/incidents").status_code == 200
    rig.send(alert("after", source="sensors/after"))
    wait_for(lambda: times_told("High: sensors/after"))
    assert [times_told(each) for each in (*headings, "High: sensors/before")] == [1, 1, 1, 1]


def test_the_test_button_says_how_it_went(start_rig, webhook):
    rig = start_rig(notify=[{"url": webhook.url, "name": "On call"}])
    for webhook.refusing, words in ((True, "could not be sent"), (False, "was sent")):
        rig.post("/notifications", name="On call")
        assert words in rig.text("/notifications", ".notice")
    assert webhook.wait()["title"] == "Test from cps-detect"


def test_names_from_the_broker_make_no_link_mention_or_line(start_rig, webhook):
    rig = start_rig(notify=[{"url": webhook.url}])
    rig.send(alert(source="[here](https://other.example) <b>@everyone\nBcc: x"))
    told = webhook.wait()
    assert not any(each in told["title"] + told["message"] for each in ("[", "<", "@", "https://", "\nBcc"))
