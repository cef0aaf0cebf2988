"""The context features that a model may ask for, each in terms of `Past`, for all fields at once."""

from collections.abc import Callable
from math import tau
from typing import Any

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.detect.past import ROUND, Past
from cps_edge.detect.seen import NEVER
from cps_edge.input.clock import DAY
from cps_edge.model.manifest import ContextKind

Feature = Callable[[Past, int], Floats]
"""It takes the feature's span."""

BRIDGED = 30
"""A hole in a field's past is bridged from a value up to so many records back."""


def stride(past: Past, span: int = 1) -> Floats:
    """The change since the last known value, shared among the records that it took."""
    return (past.values - past.latest.value) / (past.moments.slot - past.latest.slot)


def _past_mean(past: Past, span: int) -> Floats:
    """The mean of the last `span` values before this one. A wild value is forgotten as soon as it is out."""
    means: Floats = past.lags(span)[:, :-1].sum(axis=1) / span
    holed = np.isnan(means) & past.known
    if holed.any():
        # A hole is bridged, so that the mean is still of the same stretch of time.
        values = _interpolated(past.lags(max(span, BRIDGED)).swapaxes(1, 2)[holed])[:, -span - 1 : -1]
        means[holed] = np.nansum(values, axis=1) / (values == values).sum(axis=1)
    return np.where(past.known, means, np.nan)


def _interpolated(rows: Floats) -> Floats:
    """Along rows that end in a known value."""
    places, known = np.arange(rows.shape[1]), rows == rows
    left = np.maximum.accumulate(places * known, axis=1)
    right = np.minimum.accumulate(np.where(known, places, places[-1])[:, ::-1], axis=1)[:, ::-1]
    first, last = np.take_along_axis(rows, left, 1), np.take_along_axis(rows, right, 1)
    filled: Floats = first + (last - first) * (places - left) / np.maximum(right - left, 1)
    return filled


def _switched(past: Past, span: int = 1) -> Floats:
    """1 if the value differs from the last known one, and otherwise 0."""
    return np.where(past.known, past.has_past & (past.values != past.previous), np.nan)


def _rate(past: Past, span: int) -> Floats:
    """A counter's rise a second. It is unknown across a reset."""
    seconds = past.moments.clock - past.latest.clock
    later = past.known & ~(past.has_past & (seconds <= 0))
    rates = (past.values - past.hold("counted", past.values, later)[0]) / seconds
    return np.where(later & (rates >= 0), rates, np.nan)


def _rise(past: Past, span: int) -> Floats:
    """A counter's rise a second, which is negative in a dip or a rollback.

    It is unknown across a reset or a wrap, which is a fall to what could have been counted since. A 0 may be
    a failed read, so the count goes on from the last other value.
    """
    values, clock = past.values, past.moments.clock
    later = past.known & ~(past.has_past & (clock <= past.latest.clock))
    counted = later & (values != 0)
    rises, seconds = values - past.hold("count", values, counted)[0], past.since("counted at", counted)[0]
    reset = (rises < 0) & (values <= 2 * past.layout.fastest * seconds)
    at_zero = later & (values == 0) & (past.previous == 0)
    return np.where(counted & ~reset, rises / seconds, np.where(at_zero, 0.0, np.nan))


def _mean(past: Past, span: int) -> Floats:
    """The moving average of about `span` values, this one included."""
    return past.average("mean", past.values.clip(past.layout.lowest, past.layout.highest), span)


def _deviation(past: Past, span: int) -> Floats:
    """The value less the moving average before it."""
    return past.values - past.hold(f"mean before, over {span}", _mean(past, span), past.known)[0]


def _volatility(past: Past, span: int) -> Floats:
    """The moving average of how far the value moves from one record to the next."""
    moves = np.minimum(abs(past.values - past.previous), past.layout.highest - past.layout.lowest)
    return past.average("move", moves, span)


def _past_volatility(past: Past, span: int) -> Floats:
    return past.hold(f"move before, over {span}", _volatility(past, span), past.known)[0]


def _novelty(past: Past, span: int) -> Floats:
    """The share of about `span` values that had not occurred lately."""
    return past.average("novelty", np.where(past.known, past.age == NEVER, np.nan), span, from_zero=True)


def _since_change(past: Past, span: int) -> Floats:
    """Seconds since the value changed, this record aside."""
    return np.fmin(past.since("switched", _switched(past) == 1)[0], NEVER)


def _stillness(past: Past, span: int) -> Floats:
    """Seconds since the value last moved.

    They are negative at a value where a working sensor may rest: zero, an end of its range, or a round
    number, as all are if live values are rounded more coarsely than history. So each case has its own limit.
    With a `span` over 1, a round number counts only once the value has moved to about so many in a row.
    """
    values, layout, seconds = past.values, past.layout, past.since_moved
    from_round = abs(values - (values / layout.rounding).round() * layout.rounding)
    inside = (layout.low + layout.band < values) & (values < layout.high - layout.band)
    is_round = from_round <= np.minimum(ROUND * layout.rounding, layout.band)
    if span > 1:
        shares = past.average("round", np.where(past.moved, is_round, np.nan), span)
        is_round &= (past.hold(f"round, over {span}", shares, past.moved)[1] > 1 - 1 / span) | (values == 0)
    return np.where(past.known, np.where(inside & ~is_round, seconds, 0 - seconds), np.nan)


def _absence(past: Past, span: int) -> Floats:
    """How many records in a row have lacked the field. A held one is not missed before it first comes."""
    since_start = np.where(past.layout.held, 0.0, past.moments.records)
    absent = np.where(past.has_past, past.moments.records - past.latest.records, since_start)
    return np.where(past.known, 0.0, absent)


def is_weekend(local_time: Any) -> Any:
    """For a number or an array. The epoch was a Thursday."""
    return (local_time // DAY + 5) % 7 < 2


def _day_angle(past: Past, crests: int) -> Floats:
    return past.local_time % DAY * (crests * tau / DAY)


OF_EVERY_RECORD: dict[ContextKind, Feature] = {
    "before": lambda past, _: past.lag(1),
    "step": lambda past, _: past.values - past.lag(1),
    "past_step": lambda past, _: past.lag(1) - past.lag(2),
    "past_mean": _past_mean,
    "stride": lambda past, _: np.where(past.has_past, stride(past), np.nan),
    "switched": _switched,
    "stillness": _stillness,
    "absence": _absence,
    "past_volatility": _past_volatility,
    "repeats": lambda past, _: past.repeats(),
}
"""Features that are NaN where a value is missing. Predictions use these, since one from a stale value would
be wrong."""

OF_KNOWN_VALUES: dict[ContextKind, Feature] = {
    "last": lambda past, _: past.values,
    "previous": lambda past, _: past.previous,
    "change": lambda past, _: past.values - past.previous,
    "rate": _rate,
    "rise": _rise,
    "mean": _mean,
    "deviation": _deviation,
    "volatility": _volatility,
    "novelty": _novelty,
    "since_seen": lambda past, _: past.age,
    "since_change": _since_change,
    "duration": lambda past, _: past.since("began", past.known & (past.values != past.previous))[1],
}
"""Features that keep their last value through a record that lacks their field."""

OF_THE_CALENDAR: dict[ContextKind, Feature] = {
    "day_sine": lambda past, crests: np.sin(_day_angle(past, crests)),
    "day_cosine": lambda past, crests: np.cos(_day_angle(past, crests)),
    "time_of_day": lambda past, _: past.local_time % DAY,
    "weekend": lambda past, _: is_weekend(past.local_time) + 0 * past.local_time,
}
"""These ignore their field, and give a single column."""

FEATURES = OF_EVERY_RECORD | OF_KNOWN_VALUES | OF_THE_CALENDAR
