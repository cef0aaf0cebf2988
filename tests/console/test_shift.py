"""An operator's shift in headless Chromium: from a message on a real broker to what the page shows."""

import re
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from cps_edge.input.clock import format_time
from tests.brokers import wait_for
from tests.console.rig import LISTING, STATUS, alert, status

START = 1803902400
"""When the alerts of the rig begin: 21:00 in Tokyo."""
PHONE = {"width": 360, "height": 640}
TANK, PUMP = "sensors/tank", "sensors/pump"
FOREVER = "2099-01-01T00:00:00Z"


@pytest.fixture
def visit(page, rig):
    with rig.serving() as url:
        page.context.add_cookies([{"name": "cps-zone", "value": "Asia/Tokyo", "url": url}])
        yield lambda path="/": page.goto(url + path)


def site(changed=(), **changes):
    sources = {f"sensors/room{number}": {"state": "ok"} for number in range(10)}
    sources |= {TANK: {"state": "ok"}, PUMP: {"state": "ok"}} | dict(changed)
    return status(**{"sources": sources, "watched_sources": 12} | changes)


def at(minutes):
    return format_time(START + 60 * minutes)


def finding(minutes, value, source=TANK, field="level"):
    reason = {"field": field, "value": value, "normal": [2, 8], "expected": [4, 6], "check": "prediction"}
    return {"time": at(minutes), "source": source, "score": 9, "reason": reason}


def trend(first, values, low=4, high=6, **beside):
    series = {"values": values, "low": [low] * len(values), "high": [high] * len(values)}
    return {
        "times": [START + 60 * (first + n) for n in range(len(values))],
        "fields": {"level": series},
        **beside,
    }


def named(state="open", *, worst=None, latest=None, **changes):
    first = finding(0, 9.5)
    findings = {"first": first, "worst": worst or first, "latest": latest or worst or first}
    return alert(
        state=state, **{"pattern": "false-reading", "sources": [TANK], "findings": findings} | changes
    )


def tile(page, name):
    return page.locator(".devices li", has_text=name)


def test_the_first_screen_is_green_only_while_every_device_is_watched(page, rig, visit):
    waiting = {"state": "waiting"}
    for sent, said in (
        (site(), "All is quiet 12 of 12 watched."),
        (
            site({PUMP: waiting}, mutes=[{"source": "tank", "until": FOREVER}]),
            "10 of 12 watched: 1 muted, 1 not heard.",
        ),
        (site(dict.fromkeys(site()["sources"], waiting)), "0 of 12 watched: 12 not heard."),
        (
            site(mutes=[{"source": TANK, "field": "level", "until": FOREVER}]),
            "11 of 12 watched: 1 partly muted.",
        ),
        (site({TANK: {"state": "ok", "unguarded": ["level"]}}), "1 device has lost a witness"),
        (
            site(watched_sources=900, mutes=[{"source": "far", "until": FOREVER}]),
            "899 of 900 watched: 1 muted.",
        ),
        (
            status(sources={TANK: waiting}, watched_sources=900),
            "0 of 900 watched: 899 not listed, 1 not heard.",
        ),
        (status(sources={}, watched_sources=0), "No device is watched yet."),
    ):
        rig.send(sent, topic=STATUS)
        visit()
        expect(page.locator("#headline")).to_contain_text(said)
        expect(page.locator(".headline.ok")).to_have_count(int(sent == site()))

    rig.send(
        site({PUMP: {"state": "ok", "unguarded": ["flow"]}}, mutes=[{"source": TANK, "until": FOREVER}]),
        topic=STATUS,
    )
    rig.send(site(shadow=True), topic="cps/trial/status")
    visit()
    expect(page.locator("#headline")).to_contain_text("11 of 12 watched: 1 muted.")
    expect(tile(page, TANK).first).to_contain_text("Muted")
    expect(tile(page, PUMP).first).to_contain_text("No witness for flow")


def test_an_open_trial_incident_is_not_quiet(page, rig, visit):
    rig.send(site(shadow=True), topic=STATUS)
    rig.send(alert(severity="critical", trial=True))
    visit()
    expect(page.locator(".headline.unknown")).to_contain_text(
        re.compile("1 incident still open.*1 on trial", re.S)
    )
    expect(tile(page, TANK)).to_contain_text("1 open incident, on trial")


def test_a_false_incident_asks_again_when_it_gets_worse_and_an_acknowledged_one_stops(
    page, start_rig, webhook
):
    rig, worse = (
        start_rig(notify=[{"url": webhook.url}]),
        {"state": "update", "severity": "critical", "worse": True},
    )
    rig.send(site(), topic=STATUS)
    rig.send(alert(**worse))
    webhook.wait()
    with rig.serving() as url:
        page.goto(f"{url}/incidents/a1")
        page.get_by_role("button", name="Mark as false").click()
        expect(page.locator("#headline")).to_contain_text("False alert")
        rig.send(alert(**worse), alert(state="update", severity="critical", records=10))
        page.goto(url)
        expect(tile(page, TANK)).to_contain_text("1 open incident, marked false")

        rig.send(alert(**worse, records=14, reasons=[{"field": "setpoint", "value": 92, "normal": [70, 70]}]))
        page.reload()
        expect(page.locator(".headline.critical h1")).to_have_text("1 open incident")
        expect(page.locator(".devices .critical")).to_contain_text(TANK)
        expect(page).to_have_title(re.compile(r"^\(1\)"))
        assert "setpoint was 92" in webhook.wait(2)["message"]

        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator(".headline.unknown")).to_contain_text("1 acknowledged")
        expect(page).to_have_title(re.compile("^Now"))
        expect(page.locator("li.critical, nav .badge")).to_have_count(0)
        expect(tile(page, TANK)).to_contain_text("1 open incident, acknowledged")


def test_an_incident_has_its_name_its_cause_and_its_findings(page, rig, visit):
    rig.send(site(), topic=STATUS)
    flow = finding(0, 1.5, PUMP, "flow")
    rig.send(
        named(
            source=PUMP,
            sources=[PUMP],
            pattern="unclear",
            findings=dict.fromkeys(("first", "worst", "latest"), flow),
            reasons=[flow["reason"]],
            records=2,
        )
    )
    account = {"sources": [TANK, PUMP], "worst": finding(5, 13), "latest": finding(14, 12.5), "records": 15}
    rig.send(named("update", **account))
    visit()
    expect(tile(page, TANK)).to_contain_text("1 open incident")
    expect(tile(page, PUMP)).to_contain_text("Involved in another device's incident")
    expect(page.locator("#open")).to_contain_text("level was 13, above the expected 4 to 6.")

    rig.send(named("close", **account, recovered=at(15), time=at(73)), named("update", **account))
    visit(f"/history?device={PUMP}")
    expect(page.locator("#found")).to_contain_text("Ended after 15 minutes")
    page.locator("#found .what a").click()
    expect(page.locator("h1")).to_have_text("sensors/tank: Likely false reading of level")
    expect(page.locator("h1 + p")).to_contain_text("Check first: the instrument")
    expect(page.locator("#headline")).to_contain_text("ended after 15 minutes")
    expect(page.locator(".findings li")).to_contain_text(
        [
            "First: 1 Mar 2027, 21:00:00 JSTlevel was 9.5",
            "Worst: 1 Mar 2027, 21:05:00 JSTlevel was 13",
            "Latest",
        ]
    )
    expect(page.locator("#involved")).to_contain_text(PUMP)
    expect(page.locator("#log")).to_contain_text("revised its account from “sensors/pump: Unusual flow”")


def test_readings_that_go_wrong_again_have_not_come_back(page, rig, visit):
    rig.send(named(), named("update", recovered=at(3)))
    visit("/incidents/a1")
    expect(page.locator("#headline")).to_contain_text("back to normal after 3 minutes")
    rig.send(named("update", records=10))
    page.reload()
    expect(page.locator("#headline")).not_to_contain_text("back to normal")


def drawn(page, shape):
    """The points of a path in the first plot, as percentages."""
    path = page.locator("figure").first.locator(shape).get_attribute("d")
    return [(float(x), float(y)) for x, y in re.findall(r"[ML]([\d.]+),([\d.]+)", path)]


def test_the_plot_has_one_band_with_the_witnesses_and_commands_beside_it(page, rig, visit):
    witness = {
        "source": PUMP,
        "field": "flow",
        "times": [START - 9000, START, START + 600],
        "values": [3, 3, 3.1],
    }
    beside = {
        "witnesses": [witness],
        "commands": [{"time": START + 60, "source": PUMP, "values": {"run": 0}}],
    }
    rig.send(
        named(trend=trend(-5, [5] * 5 + [22] * 5, **beside)),
        named("close", trend=trend(40, [22] * 5 + [5] * 6, **beside), recovered=at(45), time=at(50)),
    )
    visit("/incidents/a1")
    band = drawn(page, ".band path")
    assert len({y for _, y in band}) == 2
    spans = [(a[0], b[0]) for a, b in zip(band[::2], band[1::2], strict=True)]
    assert [start for start, _ in spans] + [100] == [0] + [end for _, end in spans]
    assert len(drawn(page, "path.outside")) == 10
    expect(page.locator("figure").nth(1)).to_contain_text("flow of sensors/pump Witness")
    expect(page.locator("line.command")).to_have_count(2)
    assert len({each.get_attribute("x1") for each in page.locator("line.began").all()}) == 1
    expect(page.locator("#commands tbody tr")).to_have_text(
        [re.compile("21:01:00 JST.*sensors/pump.*run = 0")]
    )


def test_a_band_that_moves_is_not_made_up_between_alerts(page, rig, visit):
    rig.send(named(trend=trend(-5, [5] * 5 + [9])), named("update", trend=trend(1, [9] * 3, 3, 5)))
    visit("/incidents/a1")
    expect(page.locator("#account")).not_to_contain_text("no band")
    rig.send(named("update", trend=trend(40, [9] * 3, 1, 2)))
    page.reload()
    expect(page.locator("#account")).to_contain_text("Where there is no band")


def test_an_older_gateways_band_does_not_follow_the_lie(page, rig, visit):
    rig.send(
        alert(trend=trend(-5, [5] * 5 + [22] * 2)),
        alert(state="close", trend=trend(2, [22] * 3 + [5] * 4, 21, 23)),
    )
    visit("/incidents/a1")
    expect(page.locator("h1")).to_have_text("sensors/tank: Unusual level")
    outside, line = drawn(page, "path.outside"), drawn(page, "path.line")
    assert outside == line[5:10]


def test_a_command_incident_needs_no_series(page, rig, visit):
    reason = {"field": "open", "value": 0, "normal": [], "check": "command", "detail": "Never sent at night."}
    sent = {
        "times": [],
        "fields": {},
        "commands": [{"time": START, "source": "valve", "values": {"open": 0}}],
    }
    rig.send(
        alert(source="valve", pattern="unexpected-command", fields=["open"], reasons=[reason], trend=sent)
    )
    visit("/incidents/a1")
    expect(page.locator("h1")).to_have_text("valve: Unexpected command")
    expect(page.locator(".findings")).to_have_text("Never sent at night.")
    expect(page.locator("#commands")).to_contain_text("open = 0")


def test_a_silent_device_was_last_heard_and_an_earlier_incident_has_its_values(page, broker, start_rig):
    silent = alert("silent", label="source-silent", health=True, reasons=[], last_heard=at(-10), source=PUMP)
    broker.publish(LISTING, [{"open": [silent, named(reasons=[], worst=finding(5, 13))]}], retain=True)
    rig = start_rig()
    wait_for(rig.incidents)
    with rig.serving() as url:
        page.goto(url)
        expect(page.locator("#open")).to_contain_text("level was 13, above the expected 4 to 6.")
        page.get_by_role("link", name="Device is silent").click()
        expect(page.locator("#account")).to_contain_text("It was last heard on 1 Mar 2027, 20:50:00 JST.")


def test_on_a_phone_an_answer_keeps_the_typed_note_and_the_place(page, rig, visit):
    rig.send(named(trend=trend(-5, [5] * 5 + [22] * 5)))
    page.set_viewport_size(PHONE)
    visit("/incidents/a1")
    note, answer = page.get_by_label("Note"), page.locator("#answer")
    note.fill("Called the fitter.")
    answer.evaluate("each => each.scrollIntoView()")
    place = answer.bounding_box()["y"]
    for button, done in (("Acknowledge", "Acknowledged."), ("Mark as false", "False alert")):
        page.get_by_role("button", name=button).dblclick(delay=100)
        expect(answer).to_contain_text(done)
        expect(note).to_have_value("Called the fitter.")
        assert answer.bounding_box()["y"] == pytest.approx(place, abs=1)

    page.get_by_role("button", name="Add the note").dblclick()
    expect(note).to_have_value("")
    rig.post("/incidents/a1", action="note", text="Called the fitter.")
    page.get_by_role("button", name="Remove the note").click()
    expect(page.locator("#log")).not_to_contain_text("Called the fitter.")
    page.get_by_role("button", name="Bring it back").click()
    expect(page.locator("#log blockquote")).to_have_text(["Called the fitter."])
    assert "undone" not in page.locator("#log").inner_text()


def test_an_answer_that_is_refused_says_why_and_keeps_what_was_typed(page, rig, visit):
    rig.send(alert())
    visit("/incidents/a1")
    page.get_by_label("name it").fill("normal")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text(
        "That was not saved. An attack cannot be called normal."
    )
    expect(page.get_by_label("name it")).to_have_value("normal")


def test_history_takes_whole_days_and_whole_numbers(page, rig, visit):
    now = datetime.fromtimestamp(time.time(), ZoneInfo("Asia/Tokyo"))
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    for name, seconds in (("room1", -30), ("room10", -86_400), ("room11", 0), ("room12", -86_401)):
        moment = format_time(midnight.timestamp() + seconds)
        rig.send(alert(name, "close", source=f"sensors/{name}", started=moment, time=moment))
    found, yesterday = page.locator("#found bdi"), str((midnight - timedelta(1)).date())
    visit("/history")
    page.get_by_role("link", name="Yesterday").click()
    expect(found).to_have_text(["sensors/room1", "sensors/room10"])
    expect(page.locator("[name=to][type=date]")).to_have_value(yesterday)
    page.get_by_label("Device").fill("room1")
    page.get_by_role("button", name="Search").click()
    expect(found).to_have_text(["sensors/room1"])
    visit(f"/history?from={yesterday}T23:00&to={yesterday}T23:59")
    expect(found).to_have_text(["sensors/room1"])
