"""The kinds of context feature. Each follows one field of one stream, looks only back and has bounded state.

While a record does not carry the field, a feature stays as it was, except where its class says otherwise.
"""

from math import inf, isnan, nan

from cps_edge.model.manifest import ContextFeature, ContextKind, Field

REMEMBERED_VALUES = 256
NEVER = 1e9
"""Stands for the seconds since something that the stream has not shown."""


class Feature:
    __slots__ = ("_previous", "_result")

    def __init__(self, feature: ContextFeature, field: Field) -> None:
        self._previous = self._result = nan

    def step(self, value: float, time: float) -> float:
        raise NotImplementedError


class Last(Feature):
    """The last known value before this record."""

    __slots__ = ()

    def step(self, value: float, time: float) -> float:
        previous = self._previous
        if not isnan(value):
            self._previous = value
        return previous


class Change(Feature):
    """The value less the one before it."""

    __slots__ = ()

    def step(self, value: float, time: float) -> float:
        if not isnan(value):
            self._result, self._previous = value - self._previous, value
        return self._result


class Rate(Feature):
    """A counter's rise a second. It is unknown across a reset."""

    __slots__ = ("_time",)

    def __init__(self, feature: ContextFeature, field: Field) -> None:
        self._previous = self._result = nan
        self._time = -inf

    def step(self, value: float, time: float) -> float:
        if not isnan(value) and time > self._time:
            rise = value - self._previous
            self._result = rise / (time - self._time) if rise >= 0 else nan
            self._previous, self._time = value, time
        return self._result


class Mean(Feature):
    """The moving average of about `span` values, this one included."""

    __slots__ = ("_count", "_highest", "_lowest", "_span")

    def __init__(self, feature: ContextFeature, field: Field) -> None:
        self._previous = self._result = nan
        self._count, self._span = 0, feature.span
        self._lowest, self._highest = plausible_range(field)

    def step(self, value: float, time: float) -> float:
        # One wild value would otherwise spoil the average for hundreds of records.
        if not self._lowest <= value <= self._highest:
            if isnan(value):
                return self._previous
            value = self._lowest if value < self._lowest else self._highest
        if self._count < self._span:
            self._count += 1
        self._previous = (
            value if self._count == 1 else self._previous + (value - self._previous) / self._count
        )
        return self._previous


class Deviation(Mean):
    """The value less the moving average before it."""

    __slots__ = ()

    def step(self, value: float, time: float) -> float:
        if not isnan(value):
            self._result = value - self._previous
            Mean.step(self, value, time)
        return self._result


class Volatility(Mean):
    """The moving average of how far the value moves from one record to the next."""

    __slots__ = ("_value",)

    def __init__(self, feature: ContextFeature, field: Field) -> None:
        super().__init__(feature, field)
        self._value = nan
        self._lowest, self._highest = 0.0, self._highest - self._lowest

    def step(self, value: float, time: float) -> float:
        if isnan(value):
            return self._previous
        move, self._value = abs(value - self._value), value
        return Mean.step(self, move, time)


class SinceChange(Feature):
    """Seconds since the value changed, this record aside. It runs on while the field is absent."""

    __slots__ = ("_changed",)

    def __init__(self, feature: ContextFeature, field: Field) -> None:
        self._previous = nan
        self._changed: float | None = None

    def step(self, value: float, time: float) -> float:
        since = NEVER if self._changed is None else time - self._changed
        if value != self._previous and not isnan(value):
            if not isnan(self._previous):
                self._changed = time
            self._previous = value
        return since


class SinceSeen(Feature):
    """Seconds since this very value last occurred, among the latest distinct ones."""

    __slots__ = ("_seen",)

    def __init__(self, feature: ContextFeature, field: Field) -> None:
        self._result = nan
        self._seen: dict[float, float] = {}

    def step(self, value: float, time: float) -> float:
        if not isnan(value):
            seen = self._seen
            then = seen.pop(value, None)
            seen[value] = time
            self._result = NEVER if then is None else time - then
            if len(seen) > REMEMBERED_VALUES:
                del seen[next(iter(seen))]
        return self._result


class Novelty(SinceSeen):
    """The share of about `span` values that had not occurred lately."""

    __slots__ = ("_span",)

    def __init__(self, feature: ContextFeature, field: Field) -> None:
        super().__init__(feature, field)
        self._previous, self._span = 0.0, feature.span

    def step(self, value: float, time: float) -> float:
        if not isnan(value):
            self._previous += ((SinceSeen.step(self, value, time) == NEVER) - self._previous) / self._span
        return self._previous


def plausible_range(field: Field) -> tuple[float, float]:
    """The normal range, with as much again on either side."""
    if field.low is None or field.high is None:
        return -inf, inf
    margin = field.high - field.low or 1.0
    return field.low - margin, field.high + margin


KINDS: dict[ContextKind, type[Feature]] = {
    "last": Last,
    "change": Change,
    "rate": Rate,
    "mean": Mean,
    "deviation": Deviation,
    "volatility": Volatility,
    "novelty": Novelty,
    "since_change": SinceChange,
    "since_seen": SinceSeen,
}
