"""Simulated tampering with a stretch of one source's normal rows."""

import numpy as np

from cps_edge.arrays import Floats, Mask
from cps_edge.detect.encode import UNSEEN

_FORGED_SPREADS = 2
_EASING_RECORDS = 30
_TRIED_SPLICES = 300


class Stretch:
    """Each method returns a tampered copy of the rows from `start` to `end`."""

    def __init__(self, values: Floats, times: Floats, start: int, end: int, signs: Floats) -> None:
        """`signs` says for each field whether it is moved up or down."""
        self.start, self.end = start, end
        self.true = values[start:end]
        self._values, self._signs = values, signs
        self._hours = (times[start:end] - times[start - 1]) / 3600

    def bias(self, field: int, size: float) -> Floats:
        return self._with(field, self.true[:, field] + self._signs[field] * size)

    def ramp(self, field: int, size: float) -> Floats:
        """Of `size` an hour."""
        return self._with(field, self.true[:, field] + self._signs[field] * size * self._hours)

    def freeze(self, field: int, step: float = 0.0) -> Floats:
        """At its last value, or at the nearest multiple of `step`."""
        before = self._values[: self.start, field]
        last = before[~np.isnan(before)][-1:].sum()
        return self._with(field, np.full(len(self.true), round(last / step) * step if step else last))

    def replay(self, field: int) -> Floats:
        """Its own true values, from a third of the rows away."""
        return self._with(
            field, np.roll(self._values[:, field], len(self._values) // 3)[self.start : self.end]
        )

    def noise(self, field: int, spread: float) -> Floats:
        noise = np.random.default_rng(self.start).normal(0, spread, len(self.true))
        return self._with(field, self.true[:, field] + noise)

    def chatter(self, field: int) -> Floats:
        """Noise for a field with few values: any of them, at random."""
        values = np.unique(self._values[:, field])
        return self._with(field, np.random.default_rng(self.start).choice(values, len(self.true)))

    def new_word(self, field: int) -> Floats:
        return self._with(field, np.full(len(self.true), UNSEEN))

    def forgery(self, field: int, spread: float, smooth: Mask) -> Floats:
        """A bias that is eased in, while the `smooth` fields move along with it as they usually do."""
        centred = np.nan_to_num(self._values - _means(self._values))
        slopes = smooth * (centred[:, field] @ centred) / (centred[:, field] @ centred[:, field] or 1.0)
        slopes[field] = 1
        eased = np.minimum(np.arange(1, len(self.true) + 1) / _EASING_RECORDS, 1)
        shifts: Floats = np.outer(self._signs[field] * _FORGED_SPREADS * spread * eased, slopes)
        return self.true + shifts

    def device(self, spreads: Floats, smooth: Mask, counts: Mask) -> Floats:
        """All its fields as they were at another time, so that they agree among themselves.

        Of the times at which some field was a `spread` away from the truth, that which joins on best is used.
        What is left of the jump is eased out, except that the `counts` keep it. With none, it is the truth.
        """
        length, scales = len(self.true), np.where(spreads > 0, spreads, np.inf)
        starts = np.unique(np.linspace(1, len(self._values) - length, _TRIED_SPLICES).astype(np.intp))
        jumps = np.nan_to_num(self._values[self.start - 1] - self._values[starts - 1])
        eased = np.maximum(1 - np.arange(length) / _EASING_RECORDS, 0)
        kept = np.where(counts, 1.0, np.outer(eased, smooth))
        for at in np.argsort((abs(jumps) / scales)[:, ~counts].sum(axis=1), kind="stable"):
            other = self._values[starts[at] : starts[at] + length] + kept * jumps[at]
            forged = np.where(np.isnan(other + self.true), self.true, other)
            if (_means(abs(forged - self.true)) / scales).max() >= 1:
                return forged
        return self.true

    def _with(self, field: int, values: Floats) -> Floats:
        """A value that the plant did not send is not made up, nor a true one lost."""
        forged = self.true.copy()
        np.copyto(forged[:, field], values, where=~np.isnan(values + forged[:, field]))
        return forged


def _means(values: Floats) -> Floats:
    means: Floats = np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)
    return means
