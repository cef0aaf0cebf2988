"""The retained status: what the gateway says about itself, and what others have said on its topic."""

import os
import time
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from cps_edge import __version__
from cps_edge.config import Config
from cps_edge.errors import UserError
from cps_edge.input.clock import format_time
from cps_edge.mqtt.connection import SESSION_SECONDS
from cps_edge.mqtt.outbox import Output
from cps_edge.mqtt.session import Session
from cps_edge.mqtt.topics import MAX_FILTERS, Outputs, check_filter
from cps_edge.service.monitor import Monitor
from cps_edge.service.mutes import mismatch
from cps_edge.service.state import StateFolder

_CRASH_NOTE = "the previous run ended without a clean stop, so its latest held values and context are lost"


class Heard(Struct):
    """What matters in a status that comes from the broker."""

    instance: str
    state: str
    topics: Annotated[list[str], Meta(max_length=MAX_FILTERS)]
    reason: str | None = None

    def __post_init__(self) -> None:
        for each in self.topics:
            check_filter(each)

    @property
    def stopped_cleanly(self) -> bool:
        return self.state == "offline" and not self.reason


def parse_status(payload: bytes) -> Heard | None:
    try:
        return msgspec.json.decode(payload, type=Heard)
    except (msgspec.DecodeError, UnicodeError, RecursionError, UserError):
        return None


class Status:
    def __init__(self, config: Config, filters: tuple[str, ...], folder: StateFolder) -> None:
        self.instance = os.urandom(8).hex()
        self.after_crash = folder.last_run.running
        self._folder = folder
        self._topic = Outputs(config.prefix, config.id).status
        self._started, self._started_at = time.monotonic(), format_time(time.time())
        self._about = {
            "id": config.id,
            "instance": self.instance,
            "version": __version__,
            "topics": filters,
        }

    def will(self) -> Output:
        return self._output({"state": "offline", **self._about, "reason": "the connection was lost"})

    def report(self, state: str, session: Session, monitor: Monitor, orders: Struct | None) -> Output:
        connection = session.connection
        assert connection
        mutes = {each: mismatch(each, monitor.pipeline) for each in monitor.mutes}
        notes = [
            self.after_crash and _CRASH_NOTE,
            self._folder.problem,
            not connection.retains and "the broker retains nothing, so only present subscribers see status",
            not connection.confirms and "the broker allows only QoS 0, so messages can be lost unnoticed",
            connection.session_seconds < SESSION_SECONDS
            and f"the broker keeps messages for an absent gateway for only {connection.session_seconds:,} s",
            *mutes.values(),
        ]
        summary = {
            "state": state,
            **self._about,
            "topics": monitor.filters,
            "model": monitor.model_id,
            "protocol": connection.protocol,
            "time": format_time(time.time()),
            "started": self._started_at,
            "uptime": round(time.monotonic() - self._started, 1),
            "after_crash": self.after_crash,
            "notes": [note for note in notes if note],
            "counters": {**monitor.counters(), **session.counters},
            "waiting": {"inbox": len(session.inbox), "outbox": len(session.outbox)},
            "mutes": [each for each, problem in mutes.items() if not problem],
            "latest_alert": monitor.numbering,
            **({"orders": orders} if orders else {}),
        }
        whole = self._output(summary | monitor.status())
        return self._output(summary) if session.outbox.refusal(whole) else whole

    def _output(self, content: dict[str, Any]) -> Output:
        return Output(self._topic, msgspec.json.encode(content), retain=True)
