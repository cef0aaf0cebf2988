"""Moving one check's limits to some errors that a person has called normal."""

import numpy as np
from msgspec.structs import replace

from cps_edge.arrays import Floats
from cps_edge.model.manifest import SPANS, Baseline, Limits
from cps_train.data.averages import moving_average

FEWEST_RECORDS = 10
_NOTABLE = 0.5
"""A mean error counts from this share of the tightest limit."""
_STEADY = 0.9
"""With this share of the errors on one side, they have moved. Otherwise they only reach further."""


def known(numbers: Floats) -> Floats:
    finite: Floats = numbers[np.isfinite(numbers)]
    return finite


def is_off(limits: Limits, errors: Floats) -> bool:
    shift = errors.mean().item() - limits.centre
    tightest = min(filter(None, limits.above if shift > 0 else limits.below), default=np.inf)
    one_sided: float = np.mean((errors - limits.centre) * shift > 0).item()
    return bool(abs(shift) > _NOTABLE * tightest and one_sided > _STEADY)


def centred(limits: Limits, errors: Floats) -> Limits:
    return replace(limits, centre=errors.mean().item()) if is_off(limits, errors) else limits


def widened(limits: Limits, errors: Floats) -> Limits:
    """A limit that their averages pass moves beyond them, by as much again."""
    averages = [moving_average(errors - limits.centre, span) for span in SPANS]

    def side(reaches: tuple[float, ...], sign: int) -> tuple[float, ...]:
        furthest = ((sign * each).max().item() for each in averages)
        return tuple(
            reach and max(reach, 2 * far - reach) for reach, far in zip(reaches, furthest, strict=False)
        )

    return replace(limits, above=side(limits.above, 1), below=side(limits.below, -1))


def widening(old: Baseline, new: Baseline, spans: int) -> float:
    """The most that any limit on so many of the shortest spans has grown, as a factor."""
    pairs = ((was, now) for was, now in zip(old.limits, new.limits, strict=True) if was and now)
    sides = (side for was, now in pairs for side in ((was.above, now.above), (was.below, now.below)))
    reaches = (pair for was, now in sides for pair in zip(was[:spans], now[:spans], strict=True))
    return max((now / was for was, now in reaches if was), default=1.0)


def spread_over(limits: Limits, least: float, most: float) -> Limits:
    """Limits that hold for any shift between these two."""
    half = (most - least) / 2
    above, below = (tuple(each and each + half for each in side) for side in (limits.above, limits.below))
    return replace(limits, centre=limits.centre + least + half, above=above, below=below)


def allowing(
    parameters: tuple[float, ...], places: tuple[int, int], new: float, before: float | None
) -> tuple[float, ...]:
    """A new value takes a spare place in a check's set, or else that of the value before it."""
    start, size = places
    allowed = parameters[start : start + size]
    spare = (at for at, each in enumerate(allowed) if each in allowed[:at])
    nearest = np.abs(np.array(allowed) - (new if before is None else before)).argmin().item()
    at = start + next(spare, nearest)
    return *parameters[:at], new, *parameters[at + 1 :]
