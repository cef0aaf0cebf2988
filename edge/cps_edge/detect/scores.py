"""Accumulating errors into scores.

Each check's error is averaged over the last 1, 4, 16 and 64 records, and each average has its own limits. A
gross error passes the first at once, and a small one that lasts passes the last. A check's score is the
largest of the four as a multiple of its limit, so above 1 it fails.
"""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from cps_edge.arrays import Floats, Indices, Mask
from cps_edge.detect.batch import Array, Batch
from cps_edge.detect.seasons import NOTABLE, Seasons
from cps_edge.detect.table import Table
from cps_edge.model.baselines import LARGEST_ERROR, Baselines
from cps_edge.model.manifest import SPANS

CLEARING_RECORDS = 3
"""Averages are capped, so that a score is back under 1 this many records after its cause has gone. `fit` puts
this number in the model."""

_SPANS = np.array(SPANS, dtype=np.float32)[:, None]
_GROSS, _HIGHEST = 10.0, 1e30
_KEPT_IF_GROSS = np.array([1, 1, 0.25, 0.25], dtype=np.float32)[:, None]
"""A gross error needs no long average to show it, and would only linger in one."""


class Scored(NamedTuple):
    """A batch's scores, and what they came from. Arrays are by record first, and by check last."""

    scores: Array
    by_span: Array
    """NaN where a check could not be run."""
    errors: Floats
    averages: Array
    """By span. Like `band`, they are distances from the check's centre."""
    band: Array | None
    """The low and high edge between which an error scores 0, and the factor on the limits beyond them."""

    def signed(self, first: int) -> Array:
        """`by_span` from this check on, negative where the average is below the band."""
        low = 0.0 if self.band is None else self.band[:, :1, first:]
        signed: Array = np.copysign(
            self.by_span[:, :, first:].clip(0, _HIGHEST), self.averages[:, :, first:] - low
        )
        return signed


class Scores:
    def __init__(self, baselines: Baselines, clearing: int = CLEARING_RECORDS) -> None:
        self._caps = np.exp(clearing / _SPANS)
        self.baselines, self.table = baselines, Table()
        shape = len(SPANS), len(baselines.checks)
        self._averages = self.table.column("averages", shape, dtype=np.float32)
        self.seasons = Seasons(baselines, self.table)

    def alone(self, baselines: Indices, errors: Floats) -> Scored:
        """Score each record by itself, for a model that keeps no averages."""
        offsets, reach = self._offsets(baselines, errors)[:, None], self.baselines.reach[baselines, :, :1]
        by_span = np.maximum(offsets / reach[:, 0], -offsets / reach[:, 1])
        return Scored(_highest(by_span), by_span, errors, offsets, None)

    def add(self, batch: Batch, baselines: Indices, errors: Floats, elapsed: Floats, aside: Mask) -> Scored:
        """A record that is `aside` is scored by itself, and leaves no trace.

        `elapsed` is from `Timeline.season`. A record that has a number there must be its source's first here.
        """
        state = self._averages
        if len(due := (elapsed == elapsed).nonzero()[0]):
            rows = batch.rows[due]
            self.seasons.advance(rows, baselines[due], elapsed[due], state.take(rows, 0))
        offsets, band = self._offsets(baselines, errors)[:, None], self.seasons.band.take(batch.rows, 0)
        reach = self.baselines.reach.take(baselines, 0) * band[:, 2:, None]
        low, high = band[:, :1], band[:, 1:2]
        skipped = np.isnan(offsets) | aside[:, None, None]
        values = np.where(skipped, np.float32(0), offsets).repeat(len(SPANS), axis=1)
        spans = np.where(skipped, np.float32(np.inf), _SPANS)

        def score(averages: Array) -> Array:
            by_span: Array = np.maximum((averages - high) / reach[:, 0], (low - averages) / reach[:, 1])
            return by_span

        def accumulate(caps: tuple[Array, Array] | None) -> tuple[Scored, Array]:
            averages, ends = batch.average(state.take(batch.sources, 0), values, spans, caps)
            np.copyto(averages, np.float32(np.nan), where=skipped)
            averages[:, :1] = offsets
            by_span = score(averages)
            return Scored(_highest(by_span), by_span, errors, averages, band), ends

        scored, ends = accumulate(None)
        if (worst := scored.scores.max()) > 1:  # Caps lie beyond the limits, so most batches need none.
            gross = _highest(score(values / _SPANS))[:, None, None] > _GROSS
            caps = np.where(reach < np.inf, reach * self._caps, reach[:, :, :1])
            caps *= np.where(gross, _KEPT_IF_GROSS, np.float32(1))
            np.copyto(caps, np.float32(np.inf), where=skipped[:, None])
            scored, ends = accumulate((low - caps[:, 1], high + caps[:, 0]))
        state[batch.sources] = ends
        if worst > NOTABLE:
            self.seasons.note(batch, np.where(aside[:, None], np.float32(0), scored.scores))
        return scored

    def restore(self, row: int, seasons: dict[str, bytes]) -> None:
        """Averages start where the source's errors have lately been."""
        self._averages[row] = self.seasons.restore(row, seasons)

    def _offsets(self, baselines: Indices, errors: Floats) -> Array:
        offsets = errors - self.baselines.centres.take(baselines, 0)
        return np.minimum(np.maximum(offsets, -LARGEST_ERROR), LARGEST_ERROR).astype(np.float32)


def _highest(by_span: Array) -> Array:
    highest: Array = np.minimum(np.fmax.reduce(by_span, axis=1, initial=0), np.float32(_HIGHEST))
    return highest


class Scoring(Struct, eq=False, gc=False):
    """One record's scores, for when it has to be explained."""

    baselines: Baselines
    baseline: int
    scored: Scored
    at: int
    scores: list[float]
    """By check."""

    def average(self, check: int, span: int) -> float:
        if not span:
            return self.scored.errors.item(self.at, check)
        offset: float = self.scored.averages.item(self.at, span, check)
        return self.baselines.centres.item(self.baseline, check) + offset

    def limits(self, check: int, span: int) -> tuple[float, float]:
        """The limits between which the average over `SPANS[span]` had to stay."""
        band, centre = self.scored.band, self.baselines.centres.item(self.baseline, check)
        low, high, stretch = (0.0, 0.0, 1.0) if band is None else band[self.at, :, check].tolist()
        above, below = self.baselines.reach[self.baseline, :, span, check].tolist()
        least, most = centre + low - stretch * below, centre + high + stretch * above
        # Limits are stored with seven digits, so a limit of 0 would be shown as a millionth of the centre.
        slight = 1e-6 * abs(centre)
        return least if abs(least) > slight else 0.0, most if abs(most) > slight else 0.0

    def shortest_failure(self, check: int) -> int:
        """The first span at which a failed check is past its limits."""
        scores = self.scored.by_span[self.at, :, check].tolist()
        return next((span for span, score in enumerate(scores) if score > 1), 0)
