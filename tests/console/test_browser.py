"""In headless Chromium, with a real broker, gateway and console."""

import re
import shutil

from playwright.sync_api import expect

from cps_train.demo.files import lines
from cps_train.demo.site import ATTACKS, BOILER, Event
from tests.brokers import wait_for
from tests.console.rig import ALERTS, EVIDENCE, STATUS, alert, status
from tests.site import LIVE, site_after_history

HOUR = 3600


class Plant:
    """The simulated site, carrying on from its history."""

    def __init__(self, broker):
        self._site, self.now, self._sent = site_after_history()[0], LIVE, 0
        self._peer = broker.collect("cps/gw/verdicts/#", ALERTS, STATUS)

    def run(self, hours, *events):
        """The events begin after an hour. Returns the sources of the incidents that opened."""
        before, start, self.now = len(self._peer.json(ALERTS)), self.now + HOUR, self.now + hours * HOUR
        samples = list(self._site.run(self.now, [Event(*each, start, 900) for each in events]))
        for sample, line in zip(samples, lines(samples), strict=True):
            self._peer.publish(sample.source, [line], qos=0)
        self._sent += len(samples)
        self._peer.wait_until(lambda each: each["counters"]["verdicts"] == self._sent, STATUS)
        alerts = self._peer.json(ALERTS)[before:]
        return {each["source"] for each in alerts if each["state"] == "open" and not each.get("health")}


def test_a_false_alert_is_judged_and_taught_and_the_new_model_still_catches_attacks(
    page, broker, start_edge, start_console, site_model, site_key, tmp_path
):
    shutil.copytree(site_model.parent / "run", tmp_path / "run")
    model, config = shutil.copy(site_model, tmp_path), tmp_path / "gateway.toml"
    config.write_text("status_seconds = 0.3\n[alerts]\npublish_evidence = true\nsilent_after = 3600\n")
    flags = "--id", "gw", "--model", model, "--config", config, "--trust", f"{site_key}.pub"
    gateway = start_edge("run", "--broker", broker.url, *flags)
    console, plant = start_console("--run", "run", "--key", site_key), Plant(broker)
    gateway.online()
    page.goto(console.url)
    expect(page.locator("#headline")).to_contain_text("0 of 12 watched: 12 not heard.")
    expect(page.locator(".devices li")).to_have_count(12)

    assert plant.run(1.2, (BOILER, "descaling")) == {BOILER}
    page.locator("#open").get_by_role("link", name=BOILER).first.click()
    expect(page.locator("#account")).to_contain_text("setpoint was 76")
    expect(page.get_by_role("img", name="setpoint before and during the incident")).to_be_visible()
    expect(page.locator("#headline")).to_contain_text("JST")
    expect(page.locator("figure").first).to_contain_text("Expected")
    expect(page.get_by_role("row", name="temp").first).to_contain_text(re.compile(r"temp\s+\d"))
    plant.run(3)
    expect(page.locator("#headline")).to_contain_text("ended after")
    for each in console.incidents():
        page.goto(f"{console.url}/incidents/{each}")
        page.get_by_role("button", name="Mark as false").click()
        expect(page.locator("#headline")).to_contain_text("False alert")
    page.goto(console.url)
    expect(page.locator(".headline.ok")).to_contain_text("12 of 12 watched.")
    page.go_back()
    assert plant.run(4, *ATTACKS) == {source for source, _ in ATTACKS}

    page.get_by_role("link", name="teach it").click()
    page.get_by_role("button", name="Teach the model").click()
    expect(page.locator("#outcome tr", has_text="False alert, taught").first).to_contain_text(
        re.compile(r"Alerts, \w+\s+Quiet")
    )
    expect(page.locator("#outcome tr", has_text="Not judged").first).to_contain_text(
        re.compile(r"Alerts, critical\s+Alerts, critical")
    )
    expect(page.locator("#install")).to_contain_text(f"cps-train package {tmp_path / 'run-2/model.onnx'}")
    page.get_by_text("Or with a package").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the model").click()
    assert download.value.path().read_bytes() == (tmp_path / "run-2/model.onnx").read_bytes()
    page.get_by_role("button", name="Install").click()
    expect(page.locator("#outcome")).to_contain_text("Gateway gw runs this model")
    expect(page.locator("#outcome .answer")).to_contain_text("Done: Install model")

    assert plant.run(4, (BOILER, "descaling")) == set()
    assert plant.run(2, *ATTACKS) == {source for source, _ in ATTACKS}
    plant.run(3)

    page.get_by_role("button", name="Roll back").click()
    expect(page.locator("#outcome .answer")).to_contain_text("Done: Roll back")
    assert plant.run(4, (BOILER, "descaling")) == {BOILER}

    page.get_by_role("link", name="Now").click()
    page.get_by_role("link", name=f"Mute {BOILER}").click()
    page.get_by_label("Reason").fill("Descaling")
    page.get_by_role("button", name="Mute").click()
    expect(page.locator(".answer")).to_contain_text(re.compile(f"Done: Mute {BOILER} until .* JST"))
    assert plant.run(4, (BOILER, "descaling")) == set()
    page.get_by_role("button", name="Unmute").click()
    expect(page.locator(".answer")).to_contain_text("Done: Unmute")
    assert plant.run(2, (BOILER, "descaling")) == {BOILER}

    page.get_by_role("link", name="All orders").click()
    expect(page.locator("#orders .badge")).to_have_text(["Done"] * 4)
    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("/", "/orders", "/gateways", "/teach", f"/mute?gateway=gw&device={BOILER}"):
        page.goto(console.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path

    gateway.kill()
    expect(page.get_by_role("alert")).to_contain_text("Gateway gw is offline")


def test_on_a_phone_by_keyboard_and_when_the_console_dies(page, broker, start_console):
    console, long = start_console(), "sensors/" + "long_name" * 20
    broker.publish(STATUS, [status(sources={long: {"state": "ok"}})])
    broker.publish(ALERTS, [alert(source=long)])
    wait_for(console.incidents)
    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("/", "/history", "/teach", "/gateways", "/notifications", "/incidents/a1?hours=8"):
        page.goto(console.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path

    name = page.get_by_label("name it")
    for _ in range(20):
        if page.evaluate("document.activeElement.id") != "name":
            page.keyboard.press("Tab")
    page.keyboard.type("over")
    # The form is drawn again, since the page may now offer to teach. What was typed, and the focus, stay.
    broker.publish(EVIDENCE, [{"version": 1, "incident": "a1", "first": 0, "records": [{"_source": long}]}])
    expect(page.locator("#judgement")).not_to_contain_text("did not publish")
    expect(name).to_be_focused()
    page.keyboard.type("fill\n")
    expect(page.locator("#judgement")).to_contain_text("Attack: overfill")

    console.kill()
    expect(page.get_by_text("This page has lost the console")).to_be_visible()
