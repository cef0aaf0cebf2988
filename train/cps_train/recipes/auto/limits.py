"""Setting limits by one principle: a limit is a return level, as in flood design.

Each side of each check gets an equal share of the false alerts. The limit on each of its averages is the
level that this should pass no more often, by an exponential tail fitted to its peaks in the history.
"""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from cps_edge.arrays import Floats, Mask
from cps_edge.detect.precision import significant
from cps_edge.input.clock import DAY
from cps_edge.model.manifest import MOST_HEADROOM, SPANS, Limits
from cps_train.data.averages import moving_average

BLOCKS = 40
"""A history is cut into so many blocks, and each gives one peak."""
OUTLYING = 3
"""A peak stands out if it is so many times as high as an ordinary one."""
_WANDERING = 0.85
"""An error wanders if subtracting its moving average leaves less than this share of its standard
deviation."""
_CLEARANCE = 1.1
"""What must pass, such as a rounded value, stays under its limit by this factor."""


class Chart(NamedTuple):
    """Which averages of a check's error have limits, as in a control chart."""

    spans: tuple[int, ...] = SPANS
    sides: tuple[int, ...] = (-1, 1)
    follows: bool = False
    """Its centre follows the seasons."""
    cancels: bool = False
    """Rounding errors cancel from one record to the next, as they do in a step, so averages have less of
    them."""
    bounded: bool = False
    """The error is a reading or a count, and not noise about a prediction, so its tolerance adds in full."""
    stretches: bool = True
    """Its limits widen in a season with larger errors."""


class Residuals(NamedTuple):
    """One check's errors in a history, by row. They are NaN where it could not be run."""

    errors: Floats
    chart: Chart
    tolerance: float
    """How far a live error may be off for no fault of the plant's, as by rounding."""
    centre: float | None = None
    """By default, the errors' mean."""


class Risk(NamedTuple):
    """What the budget means for one source's limits."""

    records: float
    """A limit may be passed once in this many records."""
    outliers: int
    """So many blocks of the history may hold a spike that would be flagged again. With no clock, rows."""
    margin: float = 1.0
    """A factor on return levels, where the history cannot be taken for a sample of what is to come."""


def average(errors: Floats, span: float, start: float = 0.0) -> Floats:
    """The EWMA, as the gateway keeps it."""
    return moving_average(errors - start, span) + start if span > 1 else errors


def _restarted(averages: Floats, span: int) -> Floats:
    """The same EWMA if the gateway had been started anew in each block. In a cycle, that overshoots."""
    starts = np.arange(BLOCKS) * len(averages) // BLOCKS
    own = starts.repeat(np.diff(starts, append=len(averages)))
    restarted: Floats = averages - np.r_[0, averages][own] * (1 - 1 / span) ** (1 + np.arange(len(own)) - own)
    return restarted


def block_peaks(values: Floats) -> Floats:
    """The largest value in each block, the highest first. None is under 0."""
    peaks: Floats = np.maximum.reduceat(values, np.arange(BLOCKS) * len(values) // BLOCKS)
    return np.sort(peaks.clip(min=0))[::-1]


def return_level(peaks: Floats, blocks: float, bounded: bool) -> float:
    """The level that is passed once in so many blocks."""

    def by_highest(count: int) -> float:
        # The tail's scale is itself an estimate. Allowing for that turns its logarithm into this power.
        growth = count * (math.pow(max(count * blocks / len(peaks), 1), 1 / count) - 1)
        return float(peaks[count] + growth * np.mean(peaks[:count] - peaks[count]))

    # A mode that the plant is in only now and then looks like a heavy tail, but its peaks are level.
    # Noise can have level peaks by chance, so for noise the fit to the highest peaks is doubled first.
    fitted = min(by_highest(len(peaks) // 2), by_highest(len(peaks) // 8) * (1 if bounded else 2))
    # No fit overrules the history, where that has passed a level more often.
    return max(fitted, float(peaks[int(len(peaks) / max(blocks, 2))]))


def learn_limits(
    residuals: Residuals, learning: Mask, passing: Mask, risk: Risk, pace: float | None
) -> Limits:
    """Limits that are learned from the `learning` rows, and are wide enough for the `passing` ones."""
    errors, chart, tolerance, centre = residuals
    known = ~np.isnan(errors)
    errors, learning, passing = errors[known], learning[known], passing[known]
    centre = float(errors[learning].mean()) if centre is None else centre
    errors = errors - centre
    follows, strayed, wanders = 0.0, 0.0, False
    if chart.follows and pace:
        follows, offsets, wanders = _following(errors[learning], pace)
        strayed = float(np.abs(offsets).max())
        if wanders:
            errors[learning] -= offsets
            errors[~learning] -= errors[~learning].clip(-strayed, strayed)

    plain = risk.margin == 1 and not chart.bounded and _is_plain_noise(errors[learning])
    limits, scores = np.zeros((2, len(SPANS))), np.zeros(len(errors))
    room, resting = math.inf, float(np.median(errors[learning]))
    for index, span in enumerate(SPANS):
        # With too few rows, an average still depends on its start, and its peaks mean nothing.
        if span not in chart.spans or (span > 1 and not (pace and len(errors) >= span * BLOCKS / 8)):
            continue
        averages, slack = average(errors, span), _CLEARANCE * tolerance / (span if chart.cancels else 1)
        # Plain noise thins out faster than an exponential tail; a power of 2 would fit a normal one. But a
        # level's long averages carry the seasons too.
        power = 1.7 if plain and (span <= SPANS[1] or chart.cancels or not chart.follows) else 1
        restarted = _restarted(averages[learning], span)
        for side in chart.sides:
            peaks = block_peaks(np.maximum(side * averages[learning], side * restarted))
            ranked = peaks if pace else -np.sort(-side * averages[learning])
            peaks = peaks.clip(max=OUTLYING * max(ranked[min(risk.outliers, len(ranked) // 4)], slack))
            level = return_level(peaks**power, risk.records * BLOCKS / learning.sum(), chart.bounded)
            level = risk.margin * level ** (1 / power)
            level = max(level, _CLEARANCE * (side * averages[passing]).max(initial=0))
            if span > 1:
                # A rare spike pulls the centre from where the error rests. An average must come back to well
                # inside its limit, or it would take long to pass it.
                level = max(level, 2 * side * resting)
            limit = limits[max(side, 0), index] = level + slack if chart.bounded else math.hypot(level, slack)
            room = min(room, limit / max(peaks[0], limit / 10))
            scores = np.maximum(scores, side * averages / limit)
    if not limits.any():
        return Limits()
    below, above = (tuple(significant(x, 4) for x in np.trim_zeros(side, "b")) for side in limits)
    centre = round(centre, 3 - math.floor(math.log10(limits[limits > 0].min())))
    usual = significant(math.sqrt(np.mean(scores.clip(max=1) ** 2)), 2) * chart.stretches
    room = round(float(max(room, 1)), 2) * chart.stretches
    headroom = min(room, MOST_HEADROOM)
    return Limits(centre, below, above, usual, room, follows, significant(strayed, 3), wanders, headroom)


def _is_plain_noise(errors: Floats) -> bool:
    """Whether errors are hardly autocorrelated, with a kurtosis nearer to a normal's 3 than to an
    exponential's 6."""
    variance = np.mean(errors**2)
    return bool(np.mean(np.diff(errors) ** 2) > variance and np.mean(errors**4) < 4.5 * variance**2)


def _following(errors: Floats, pace: float) -> tuple[float, Floats, bool]:
    """The seconds in which the centre follows, where it would have been, and whether the error wanders."""

    def offsets(span: float, start: float) -> Floats:
        return np.concatenate([[start], average(errors, span, start)[:-1]])

    # A short history that wanders, as while a rig warms up, must be followed within its own length.
    span = max(SPANS[-1], min(DAY / pace, 2 * len(errors) / BLOCKS))
    quick = offsets(span, float(errors[: int(span)].mean()))
    if (errors - quick).std() < _WANDERING * errors.std():
        return round(span * pace), quick, True
    span = 2 * max(SPANS[-1], DAY / pace)
    return round(span * pace), offsets(span, 0.0), False


def between(low: float | None, high: float | None) -> Limits:
    """Fixed limits that both ends pass. Either may be open."""
    exactly = 1 + 1e-9
    if low is not None and high is not None:
        reach = max((high - low) / 2, 1e-9 * abs(high), 1e-30) * exactly
        return Limits((low + high) / 2, (reach,), (reach,))
    if low is not None:
        return Limits(low + (reach := abs(low) or 1.0), below=(reach * exactly,))
    assert high is not None
    return Limits(high - (reach := abs(high) or 1.0), above=(reach * exactly,))


def envelope(limits: Sequence[Limits]) -> Limits:
    """Limits that pass whatever any of these would."""
    centre = significant(float(np.mean([each.centre for each in limits])), 9)

    def side(sign: int) -> tuple[float, ...]:
        shifts = [sign * (each.centre - centre) + each.strayed * each.wanders for each in limits]
        spans = zip_longest(*(each.above if sign > 0 else each.below for each in limits), fillvalue=0.0)
        return tuple(significant(1.01 * max(np.add(own, shifts)), 3) if all(own) else 0.0 for own in spans)

    follows, room = max(each.follows for each in limits), min(each.room for each in limits)
    return Limits(centre, side(-1), side(1), max(each.usual for each in limits), room, follows)
