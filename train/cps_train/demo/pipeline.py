"""The physics: a compressor holds the pressure of a gas pipeline while its customers' demand varies."""

import math
from random import Random

Readings = dict[str, float | str]

_HOUR = 3600.0
_LINEPACK = 400.0  # kg of gas for each bar
_SUCTION = 30.0  # bar
_SETPOINTS = (49.0, 50.0, 51.0)  # bar
_RAMP = 0.002  # bar/s, at which the operator's setpoint moves
_GAIN, _RESET_TIME = 15.0, 400.0  # the PI controller: % of speed for each bar, and s
_RELIEF_OPENS, _RELIEF_SHUTS, _RELIEF_FLOW = 54.0, 53.0, 8.0  # bar, bar, kg/s


class Pipeline:
    """Pressures are in bar, flows in kg/s, speed in percent, power in kW and temperature in °C."""

    def __init__(self, start: float, random: Random) -> None:
        self.time = start
        self.forced_setpoint: float | None = None
        self.cooling = True
        self._random = random
        self._target = self._scheduled = self._pressure = 50.0
        self._swing = 0.0
        self._speed = self._integral = (self._flow_out + 0.1 * self._pressure) / 0.26
        self._temperature = self._cooled_temperature
        self._relief = False

    @property
    def settled(self) -> bool:
        """Whether the plant is back where its operator wants it."""
        return (
            abs(self._pressure - self._scheduled) < 0.5
            and abs(self._flow_in - self._flow_out) < 1
            and self._temperature < self._cooled_temperature + 0.5
        )

    def advance(self, seconds: float) -> None:
        self.time += seconds
        self._operate(seconds)
        self._swing += -self._swing * seconds / 600 + self._random.gauss(0, 0.5 * math.sqrt(seconds / 300))
        self._speed += (self._control(seconds) - self._speed) * _lag(seconds, 20)
        self._relief = self._pressure > (_RELIEF_SHUTS if self._relief else _RELIEF_OPENS)
        surplus = self._flow_in - self._flow_out - _RELIEF_FLOW * self._relief
        self._pressure += surplus * seconds / _LINEPACK
        heading = self._cooled_temperature + (0 if self.cooling else 30)
        self._temperature += (heading - self._temperature) * _lag(seconds, 60)

    def read(self) -> Readings:
        """What the instruments say, noise included."""
        noisy = self._random.gauss
        return {
            "pressure": round(noisy(self._pressure, 0.02), 3),
            "setpoint": round(self._setpoint, 2),
            "speed": round(noisy(self._speed, 0.1), 2),
            "power": round(noisy(self._power, 4), 2),
            "flow_in": round(noisy(self._flow_in, 0.05), 3),
            "flow_out": round(noisy(self._flow_out, 0.05), 3),
            "temperature": round(noisy(self._temperature, 0.1), 2),
            "relief_valve": "open" if self._relief else "shut",
        }

    def _operate(self, seconds: float) -> None:
        if self._random.random() < seconds / _HOUR:
            self._target = self._random.choice(_SETPOINTS)
        self._scheduled += _clip(self._target - self._scheduled, -_RAMP * seconds, _RAMP * seconds)

    def _control(self, seconds: float) -> float:
        error = self._setpoint - self._pressure
        wanted = self._integral + _GAIN * error
        if 30 < wanted < 100:  # No wind-up at the compressor's limits.
            self._integral += _GAIN * error * seconds / _RESET_TIME
        return _clip(wanted, 30, 100)

    @property
    def _setpoint(self) -> float:
        return self.forced_setpoint or self._scheduled

    @property
    def _flow_in(self) -> float:
        return 0.26 * self._speed - 0.1 * self._pressure

    @property
    def _flow_out(self) -> float:
        morning_and_evening_peaks = -math.cos(2 * math.pi * (self.time / _HOUR - 1) / 12)
        return (12 + 2 * morning_and_evening_peaks + self._swing) * self._pressure / 50

    @property
    def _power(self) -> float:
        return 190 * self._flow_in * math.log(self._pressure / _SUCTION)

    @property
    def _cooled_temperature(self) -> float:
        return 24 + self._power / 100


def _lag(seconds: float, time_constant: float) -> float:
    return 1 - math.exp(-seconds / time_constant)


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
