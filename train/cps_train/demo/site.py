"""A simulated site: ten rooms, a water skid and a boiler, each at its own pace."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from random import Random

from cps_edge.input.clock import DAY
from cps_train.demo.pipeline import Readings
from cps_train.demo.scenario import NORMAL, Sample


@dataclass(frozen=True)
class Event:
    """Something that happens to one device for a while."""

    source: str
    name: str
    start: float
    seconds: float


def state_of(source: str, time: float, events: Iterable[Event]) -> str:
    return next((e.name for e in events if e.source == source and 0 <= time - e.start < e.seconds), NORMAL)


class Device:
    period: float

    def __init__(self, random: Random) -> None:
        self.noise = random.gauss

    def read(self, time: float, event: str) -> Readings:
        """Move on by one period."""
        raise NotImplementedError


class Room(Device):
    """Under `cooling-off` it warms to the temperature of an office, which is ordinary for its siblings."""

    period = 120.0

    def __init__(self, random: Random, setpoint: float, humidity: float) -> None:
        super().__init__(random)
        self._setpoint = self._temperature = setpoint
        self._humidity = humidity

    def read(self, time: float, event: str) -> Readings:
        sun = math.sin(2 * math.pi * time / DAY)
        target = 22.0 if event == "cooling-off" else self._setpoint + 0.6 * sun
        self._temperature += 0.35 * (target - self._temperature) + self.noise(0, 0.05)
        return {
            "temp": round(self._temperature + self.noise(0, 0.03), 2),
            "humidity": round(self._humidity - 2 * sun + self.noise(0, 0.4), 1),
        }


class Skid(Device):
    """A tank that an on/off pump fills against a demand. `overpressure` is a closed valve."""

    period = 30.0

    def __init__(self, random: Random) -> None:
        super().__init__(random)
        self._level, self._pump = 50.0, 0

    def read(self, time: float, event: str) -> Readings:
        self._pump = 1 if self._level < 40 else 0 if self._level > 60 else self._pump
        demand = 18 + 4 * math.sin(2 * math.pi * time / DAY) + self.noise(0, 0.5)
        self._level += (40 * self._pump - demand) / 50
        pressure = 9.5 if event == "overpressure" else 2.2 + self._level / 100 + 0.5 * self._pump
        return {
            "level": round(self._level + self.noise(0, 0.05), 2),
            "flow": round(demand + self.noise(0, 0.1), 2),
            "pressure": round(pressure + self.noise(0, 0.01), 3),
            "pump": self._pump,
        }


class Boiler(Device):
    """A burner that holds a setpoint against a load. `setpoint-raised` is a forged command."""

    period = 60.0

    def __init__(self, random: Random) -> None:
        super().__init__(random)
        self._temperature = 70.0

    def read(self, time: float, event: str) -> Readings:
        setpoint = {"setpoint-raised": 92, "descaling": 76}.get(event, 70)
        load = 12 + 3 * math.cos(2 * math.pi * time / DAY) + self.noise(0, 0.3)
        gas = max(0.0, load + 2 * (setpoint - self._temperature))
        self._temperature += (gas - load) / 5 + self.noise(0, 0.1)
        return {
            "temp": round(self._temperature + self.noise(0, 0.05), 2),
            "gas": round(gas + self.noise(0, 0.05), 2),
            "pressure": round(0.8 + self._temperature / 100 + self.noise(0, 0.005), 3),
            "setpoint": setpoint,
        }


COLD_STORE, SKID, BOILER = "sensors/room10", "sensors/skid", "sensors/boiler"
ATTACKS = ((COLD_STORE, "cooling-off"), (SKID, "overpressure"), (BOILER, "setpoint-raised"))


class Site:
    """Each call of `run` carries on where the last one ended."""

    def __init__(self, start: float, seed: int = 0) -> None:
        random = Random(seed)
        self.devices: Mapping[str, Device] = {
            **{f"sensors/room{n}": Room(random, 19 + n / 2, 38 + n) for n in range(1, 10)},
            COLD_STORE: Room(random, 4, 45),
            SKID: Skid(random),
            BOILER: Boiler(random),
        }
        self._due = [
            (round(start + random.uniform(0, each.period), 3), name) for name, each in self.devices.items()
        ]
        heapq.heapify(self._due)

    def run(self, until: float, events: Iterable[Event] = ()) -> Iterator[Sample]:
        events = list(events)
        while self._due[0][0] < until:
            time, name = self._due[0]
            device = self.devices[name]
            heapq.heapreplace(self._due, (round(time + device.period, 3), name))
            state = state_of(name, time, events)
            yield Sample(time, device.read(time, state), state, name)
