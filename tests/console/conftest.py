from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from cps_train.console import notifications, subscriber
from tests.brokers import PATIENCE, program
from tests.console.rig import Command, Rig, Webhook


@pytest.fixture
def start_rig(broker, tmp_path, monkeypatch):
    """Every console of a test has the same database, and waits less than a real one."""
    waits = {"GRACE": 0.2, "_RETRY": 0.1, "_CAUGHT_UP": 0.2, "_GAP": 0.5, "_TICK": 0.02}
    for name, seconds in waits.items():
        monkeypatch.setattr(subscriber, f"{name}_SECONDS", seconds)
    monkeypatch.setattr(notifications, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(notifications, "_FIRST_RETRY", 0.05)
    with ExitStack() as stack:

        def start(**settings):
            rig = Rig(broker, tmp_path, **settings)
            stack.callback(rig.close)
            return rig

        yield start


@pytest.fixture
def rig(start_rig):
    return start_rig()


@pytest.fixture
def start_console(broker, tmp_path):
    with ExitStack() as stack:

        def start(*flags):
            command = Command(broker, tmp_path, *flags)
            stack.callback(command.kill)
            return command.listening()

        yield start


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        # Chromium's own services find no host.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program("chromium"), args=[offline])


@pytest.fixture
def page(browser):
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        yield page
        assert not faults
