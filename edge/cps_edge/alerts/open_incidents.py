"""The list of open incidents. The broker retains it, so the next run can go on with them."""

import logging
import secrets
from collections.abc import Sequence
from itertools import chain, islice
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from cps_edge.alerts.alert import Alert

MAX_LISTED = 200

_log = logging.getLogger(__name__)


class Listing(Struct, kw_only=True):
    version: Literal[1] = 1
    run: str
    open: Annotated[list[Alert], Meta(max_length=MAX_LISTED)]
    unlisted: int = 0


class OpenIncidents:
    def __init__(self) -> None:
        self.open: dict[str, Alert] = {}
        """The latest alert of each open incident."""
        self._run = secrets.token_hex(8)
        self._recovered: set[str] = set()
        """The disk and the broker may each have kept an earlier run's list."""

    def enter(self, alert: Alert) -> None:
        """Note an alert, and give it what earlier ones said about its incident."""
        if earlier := self.open.get(alert.incident):
            alert.evidence = earlier.evidence
        if alert.state == "close":
            self.open.pop(alert.incident, None)
        else:
            self.open[alert.incident] = replace(alert, reasons=(), trend=None)

    def encode(self, closing: Sequence[Alert] = ()) -> bytes:
        """`closing` are listed too, since their closes have yet to be sent."""
        also = (replace(each, state="update", reasons=(), trend=None) for each in closing)
        listed = list(islice(chain(self.open.values(), also), MAX_LISTED))
        unlisted = len(self.open) + len(closing) - len(listed)
        return msgspec.json.encode(Listing(run=self._run, open=listed, unlisted=unlisted))

    def left_open(self, payload: bytes) -> tuple[list[Alert], int]:
        """What another run's list holds and this run does not, and how many more it had no room for."""
        try:
            listing = msgspec.json.decode(payload, type=Listing)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            _log.warning("Ignoring the retained list of open incidents: %s", error)
            return [], 0
        if listing.run == self._run:
            return [], 0
        left = [each for each in listing.open if each.incident not in self.open.keys() | self._recovered]
        self._recovered = {each.incident for each in listing.open}
        return left, listing.unlisted
