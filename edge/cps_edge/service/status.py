"""The retained status: what the gateway says about itself."""

import os
import time
from typing import Any

import msgspec

from cps_edge import __version__
from cps_edge.mqtt.outbox import Output
from cps_edge.records.clock import format_time

CRASH_NOTE = "the previous run ended without a clean stop, so its held values and context are lost"


class Status:
    def __init__(self, topic: str, name: str, after_crash: bool) -> None:
        self._topic = topic
        self._started = time.monotonic()
        self._instance = os.urandom(8).hex()
        self._own_came_back = False
        self._about = {"id": name, "instance": self._instance, "version": __version__}
        self._history = {"started": format_time(time.time()), "after_crash": after_crash}

    def will(self) -> Output:
        return self._output({"state": "offline", **self._about, "reason": "the connection was lost"})

    def report(self, state: str, details: dict[str, Any]) -> Output:
        clock = {"time": format_time(time.time()), "uptime": round(time.monotonic() - self._started, 1)}
        return self._output({"state": state, **self._about, **clock, **self._history, **details})

    def is_from_twin(self, payload: bytes) -> bool:
        """For each message on the status topic. An earlier run's all come before our own first one."""
        if self._instance.encode() in payload:
            self._own_came_back = True
            return False
        return self._own_came_back and bool(payload)

    def _output(self, content: dict[str, Any]) -> Output:
        return Output(self._topic, msgspec.json.encode(content), retain=True)
