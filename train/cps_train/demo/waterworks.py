"""A simulated water tower: four small devices that measure one process, and a controller."""

import math
from collections.abc import Iterable, Iterator
from random import Random

from cps_edge.input.clock import DAY
from cps_train.demo.pipeline import Readings
from cps_train.demo.scenario import NORMAL, Sample
from cps_train.demo.site import Event, Site, state_of

PUMP, TOWER, OUTLET, GAUGE = (f"sensors/{name}" for name in ("pump", "tower", "outlet", "gauge"))
CONTROLLER = "controllers/pump"
LIE = TOWER, "false-level"
"""The reported level falls ever further behind the true one, and so never leaves its usual range."""
LIE_SECONDS = 2700

_STEP = 30  # s
_TURNS = (PUMP, TOWER, OUTLET, GAUGE)
"""One device reports at each step."""
_START_LEVEL, _STOP_LEVEL = 3.5, 6.0  # m
_AREA = 25.0  # m²


class Waterworks:
    """A pump fills the tower against the town's demand. The gauge is at its foot.

    Flows are in m³/h, and the pressure is in bar. The controller has a wire of its own to the level.
    """

    def __init__(self, start: float, seed: int = 0) -> None:
        self._random, self._start, self._steps = Random(seed), start, 0
        self._level, self._error = 4.5, 0.0
        self._swing, self._running = 0.0, 0

    def run(self, until: float, events: Iterable[Event] = ()) -> Iterator[Sample]:
        events = list(events)
        while (time := round(self._start + self._steps * _STEP, 3)) < until:
            source = _TURNS[self._steps % len(_TURNS)]
            self._steps += 1
            readings = self._advance(time, lying=state_of(TOWER, time, events) != NORMAL)
            yield Sample(time, readings[source], state_of(source, time, events), source)
            if self._level > _STOP_LEVEL if self._running else self._level < _START_LEVEL:
                self._running = 1 - self._running
                yield Sample(time + 1, {"start": self._running}, NORMAL, CONTROLLER)

    def _advance(self, time: float, *, lying: bool) -> dict[str, Readings]:
        noise = self._random.gauss
        self._swing = 0.995 * self._swing + noise(0, 0.9)
        demand = 45 + self._swing + 8 * math.sin(2 * math.pi * time / DAY)
        pumped = self._running * (110 - 2 * self._level)
        rise = (pumped - demand) * _STEP / 3600 / _AREA
        self._level += rise
        self._error = self._error + math.copysign(rise / 2, self._error or -rise) if lying else 0.0
        return {
            PUMP: {"running": self._running, "flow": round(pumped + self._running * noise(0, 0.5), 1)},
            TOWER: {"level": round(self._level + self._error + noise(0, 0.01), 2)},
            OUTLET: {"flow": round(demand + noise(0, 0.4), 1)},
            GAUGE: {"pressure": round(2 + self._level / 10 - demand / 2000 + noise(0, 0.002), 3)},
        }


class WholeSite:
    """The rooms, the skid and the boiler, with the water tower beside them."""

    def __init__(self, start: float, seed: int = 0) -> None:
        self._parts = Site(start, seed), Waterworks(start, seed)

    def run(self, until: float, events: Iterable[Event] = ()) -> list[Sample]:
        events = list(events)
        samples = (each for part in self._parts for each in part.run(until, events))
        return sorted(samples, key=lambda each: each.time)
