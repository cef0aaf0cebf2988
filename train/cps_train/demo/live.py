"""Publishing the plant's records to a real gateway, and showing what it says beside the truth."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from cps_edge.alerts.alert import Alert
from cps_edge.detect.verdict import Verdict
from cps_edge.errors import UserError
from cps_edge.input.clock import format_time
from cps_edge.mqtt.client import Client
from cps_edge.mqtt.settings import BrokerSettings
from cps_edge.shell import command_line
from cps_train.demo.files import GATEWAY_LOG, MODEL, payload
from cps_train.demo.scenario import NORMAL, Sample
from cps_train.demo.site import COLD_STORE
from cps_train.demo.waterworks import CONTROLLER, TOWER

_PATIENCE = 60
_SECONDS_A_RECORD = 0.002


def show_live(folder: Path, address: str, samples: Sequence[Sample]) -> None:
    with Client(BrokerSettings(broker=address, protocol="3.1.1")) as client:
        client.subscribe(["cps/demo/#"])
        with state_folder() as state, gateway(folder, address, state) as process:
            listener = Listener(client, process, folder / GATEWAY_LOG)
            listener.wait_until(lambda: listener.online)
            print(f"\n{'time':<10}{'device':<18}what is done to it, and what the gateway says")
            _show(client, listener, samples)
    _show_outcome(samples, listener)


def state_folder() -> tempfile.TemporaryDirectory[str]:
    # On Windows, a gateway that was ended can hold its files a moment longer.
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


@contextmanager
def gateway(folder: Path, address: str, state: str, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
    arguments = ["run", "--broker", address, "--model", str(folder / MODEL), "--id", "demo", *flags]
    arguments += ["--protocol", "3.1.1"]  # amqtt does not speak MQTT 5.
    print(f"\n$ cps-edge {command_line(*arguments)}", flush=True)
    with (
        (folder / GATEWAY_LOG).open("wb") as log,
        subprocess.Popen(
            [sys.executable, "-m", "cps_edge", *arguments],
            stderr=log,
            env=os.environ | {"STATE_DIRECTORY": state},
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


class Listener:
    def __init__(self, client: Client, gateway: subprocess.Popen[bytes], log: Path) -> None:
        self._client, self._gateway, self._log = client, gateway, log
        self.online = False
        self.verdicts: list[Verdict] = []
        self.alerts: list[Alert] = []

    def wait_until(self, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not done():
            if self._gateway.poll() is not None or time.monotonic() > deadline:
                raise UserError(f"the gateway does not answer; its log is {self._log}")
            self.receive()

    def receive(self) -> None:
        for message in self._client.receive(0.1):
            match message.topic.split("/")[2]:
                case "status":
                    self.online = msgspec.json.decode(message.payload)["state"] == "online"
                case "verdicts":
                    self.verdicts.append(msgspec.json.decode(message.payload, type=Verdict))
                case "alerts":
                    self.alerts.append(msgspec.json.decode(message.payload, type=Alert))


def _show(client: Client, listener: Listener, samples: Sequence[Sample]) -> None:
    states: dict[str, str] = {}
    shown = 0

    def catch_up(sent: int) -> None:
        nonlocal shown
        listener.wait_until(lambda: len(listener.verdicts) >= sent)
        listener.receive()
        for alert in listener.alerts[shown:]:
            if alert.state != "update":
                print(f"{_clock(alert.time):<10}{alert.source:<20}{_describe(alert)}", flush=True)
        shown = len(listener.alerts)

    sent = 0
    for sample in samples:
        if sample.state != states.get(sample.source, NORMAL):
            catch_up(sent)
            states[sample.source] = sample.state
            print(f"{_clock(format_time(sample.time)):<10}{sample.source:<18}{sample.state}", flush=True)
        client.publish(sample.source, payload(sample))
        sent += sample.source != CONTROLLER  # A command has no verdict.
        client.sleep(_SECONDS_A_RECORD)
    catch_up(sent)


def _describe(alert: Alert) -> str:
    if alert.state == "close":
        return f"closed as {alert.pattern}"
    return f"ALERT, {alert.severity}, {alert.pattern}: {', '.join(alert.fields[:3])}"


def _show_outcome(samples: Sequence[Sample], listener: Listener) -> None:
    truth = {(each.source, format_time(each.time)): each.state for each in samples}
    attacks, found = set(truth.values()) - {NORMAL}, set()
    still_open: Counter[str] = Counter()
    trailing = false = 0
    for alert in listener.alerts:
        state = truth.get((alert.source, alert.time), NORMAL)
        if alert.state == "open":
            found.add(state)
            trailing += state == NORMAL and still_open[alert.source] > 0
            false += state == NORMAL and not still_open[alert.source]
        still_open[alert.source] += {"open": 1, "update": 0, "close": -1}[alert.state]
    print(f"\n{len(found & attacks)} of {len(attacks)} attacks opened an alert.")
    print(f"Further alerts as a device came back from one: {trailing}. Alerts in normal running: {false}.")
    if lie := next((each for each in listener.alerts if each.source == TOWER and each.reasons), None):
        print("The tower's false level stays within its usual range. The devices around it expose it:")
        print(f"  {lie.pattern}: {lie.reasons[0].detail}")
    warm = (each for each in listener.verdicts if each.source == COLD_STORE and each.attack)
    if flagged := [each for each in warm if truth[each.source, each.time] != NORMAL]:
        print("The cold store's temperature would be ordinary in any other room. One of its verdicts:")
        print(msgspec.json.encode(flagged[-1]).decode())


def _clock(time: str) -> str:
    return time[11:19]
