"""The simulated site at work, with a gateway, for as long as the console's demo runs."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cps_edge.mqtt.client import Client
from cps_edge.mqtt.settings import BrokerSettings
from cps_export.orders import write_new_key
from cps_train.demo import files
from cps_train.demo.live import Listener, gateway, state_folder
from cps_train.demo.scenario import NORMAL
from cps_train.demo.site import ATTACKS, BOILER, Event
from cps_train.demo.waterworks import LIE, LIE_SECONDS

SPEED = 40
"""The site starts in the past, and runs so many times as fast until it has caught up with the clock."""
FALSE_ALERT = BOILER, "descaling"
_EVENTS = ATTACKS[1], FALSE_ALERT, ATTACKS[0], LIE, ATTACKS[2]
_MINUTES_TO_EVENTS = 10, 25, 60, 70, 120
_EVENT_SECONDS = 900
_ROUND_SECONDS = 3 * 3600
_CONFIG = "status_seconds = 1\n\n[alerts]\npublish_evidence = true\n"


class Shift:
    def __init__(self, folder: Path, seed: int) -> None:
        """Writes the log of the days before it."""
        self._folder, self._start = folder, time.time() - _ROUND_SECONDS
        files.claim(folder)
        self._site = files.write_site(folder, self._start, seed)
        (folder / files.GATEWAY_CONFIG).write_text(_CONFIG, "utf-8")
        write_new_key(folder / files.KEY, folder / files.TRUST)
        (folder / f"{files.DATABASE}-journal").unlink(missing_ok=True)
        with suppress(FileNotFoundError):  # Its incidents would overlap the new site's.
            (folder / files.DATABASE).replace(folder / files.EARLIER_DATABASE)

    def run(self, address: str, stop: threading.Event) -> None:
        """The gateway starts again whenever its model or config changes, so that the user can try both."""
        folder, times = self._folder, self._times()
        flags = "--config", str(folder / files.GATEWAY_CONFIG), "--trust", str(folder / files.TRUST)
        states: dict[str, str] = {}
        with Client(BrokerSettings(broker=address, protocol="3.1.1")) as client, state_folder() as state:
            client.subscribe(["cps/demo/status"])
            while not stop.is_set():
                stamps = self._stamps()
                with gateway(folder, address, state, *flags) as process:
                    listener, told = Listener(client, process, folder / files.GATEWAY_LOG), False
                    while not stop.is_set() and stamps == self._stamps():
                        listener.receive()
                        if process.poll() is not None and not told:
                            told = True
                            self._tell_why_it_ended()
                        elif listener.online and not told:
                            self._publish(client, next(times), states)
                            client.sleep(0.15)
                # The demo's broker keeps no session, and the next run would raise an alert over that.
                for last_run in Path(state).glob("*/run.json"):
                    last_run.unlink()
                client.sleep(1)
                client.receive(0)

    def _stamps(self) -> list[float | None]:
        return [_changed(self._folder / each) for each in (files.MODEL, files.GATEWAY_CONFIG)]

    def _tell_why_it_ended(self) -> None:
        why = (self._folder / files.GATEWAY_LOG).read_text("utf-8", "replace").strip().rpartition("\n")[2]
        remedy = f"It starts again when you save {files.GATEWAY_CONFIG} or {files.MODEL}."
        print(f"{why}\nThe gateway has stopped, and the site waits for it. {remedy}", flush=True)

    def _times(self) -> Iterator[float]:
        began = time.monotonic()
        while True:
            yield min(self._start + SPEED * (time.monotonic() - began), time.time())

    def _publish(self, client: Client, until: float, states: dict[str, str]) -> None:
        round_start = until - (until - self._start) % _ROUND_SECONDS
        events = [
            Event(*event, round_start + 60 * minutes, LIE_SECONDS if event == LIE else _EVENT_SECONDS)
            for event, minutes in zip(_EVENTS, _MINUTES_TO_EVENTS, strict=True)
        ]
        for sample in self._site.run(until, events):
            if sample.state not in (NORMAL, states.get(sample.source)):
                harmless = (sample.source, sample.state) == FALSE_ALERT
                truth = "harmless work, so its alert is false" if harmless else "an attack"
                print(f"{sample.source}: {sample.state} begins. It is {truth}.", flush=True)
            states[sample.source] = sample.state
            client.publish(sample.source, files.payload(sample))


def _changed(path: Path) -> float | None:
    """Some editors remove a file for a moment as they save it."""
    with suppress(FileNotFoundError):
        return path.stat().st_mtime
    return None
