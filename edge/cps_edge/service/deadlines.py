"""What becomes of incidents when nothing arrives: a source stops sending, or a response fails to come."""

import math
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from cps_edge.alerts.alert import Alert
from cps_edge.alerts.timers import Timers
from cps_edge.pipeline import Pipeline


class Deadlines:
    def __init__(
        self,
        pipeline: Pipeline,
        timers: Timers,
        waited_until: Callable[[float, float], float],
        publish: Callable[[Sequence[Alert]], None],
    ) -> None:
        """`waited_until` is when so many seconds of listening will have passed since a time."""
        self.pipeline, self._timers, self._waited_until, self._publish = (
            pipeline,
            timers,
            waited_until,
            publish,
        )
        self._timed: set[str] = set()

    def time_source(self, name: str) -> None:
        """Close its incidents once it has stopped sending."""

        def due() -> float:
            episodes = self.pipeline.incidents.sources.get(name)
            return self._waited_until(episodes.heard, episodes.patience) if episodes else -math.inf

        def close() -> None:
            self._timed.remove(name)
            self._publish(explained(self.pipeline.incidents.drop(name), "Its source stopped sending."))

        if name not in self._timed and name in self.pipeline.incidents.sources:
            self._timed.add(name)
            self._timers.keep_until(due, close)

    def time_commands(self) -> None:
        while self.pipeline.commands.to_time:
            self._time_command(*self.pipeline.commands.to_time.pop())

    def _time_command(self, key: object, heard: float, seconds: float) -> None:
        def time_is_up() -> None:
            pipeline, timers = self.pipeline, self._timers
            self._publish(pipeline.commands.time_is_up(key, timers.now, pipeline.mutes, timers.wall))
            self.time_commands()

        self._timers.keep_until(lambda: self._waited_until(heard, seconds), time_is_up)


def explained(alerts: Sequence[Alert], why: str) -> list[Alert]:
    """With the reason for each close among them."""
    return [replace(each, detail=why) if each.state == "close" else each for each in alerts]
