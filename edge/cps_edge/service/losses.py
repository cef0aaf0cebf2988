"""Telling the operator when messages went missing between the plant and the gateway."""

from collections import Counter
from collections.abc import Iterator

_ALERTS = {
    "dropped_by_broker": (
        "messages-dropped",
        "The broker dropped {} messages from the gateway's full queue. Raise its max_queued_messages.",
    ),
    "dropped_by_gateway": ("messages-dropped", "The gateway fell behind and dropped {} QoS 0 messages."),
    "sessions_lost": (
        "session-lost",
        "The broker lost the gateway's session, and whatever was sent meanwhile. Turn on its persistence.",
    ),
}


class Losses:
    def __init__(self, counters: Counter[str]) -> None:
        self._counters = counters
        self._told: Counter[str] = Counter()

    def untold(self) -> Iterator[tuple[str, str]]:
        """A label and a detail for each kind of loss that has grown since the last call."""
        for counter, (label, detail) in _ALERTS.items():
            if new := self._counters[counter] - self._told[counter]:
                self._told[counter] += new
                yield label, detail.format(new)
