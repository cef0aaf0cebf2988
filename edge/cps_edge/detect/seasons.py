"""How limits follow seasons and wear: slowly, within bounds, and hardly while a field is flagged.

Two things follow. A check's *offset* is the slow average of its error. Its *stretch* widens the limits to
keep clear of the largest errors that have lately passed, so that a livelier season is not one long alarm.
"""

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_edge.detect.batch import Array, Batch
from cps_edge.detect.table import Table
from cps_edge.detect.timeline import SEASON_SPAN
from cps_edge.input.clock import DAY
from cps_edge.model.baselines import Baselines
from cps_edge.model.links import LINK_CHECKS
from cps_edge.model.manifest import MOST_HEADROOM, SPANS

MOST_STRETCH = 4.0
MOST_STRETCH_A_DAY = 1.4
_DAILY_DECAY = 0.99
"""A widened limit is half relaxed after ten weeks."""
NOTABLE = _DAILY_DECAY / MOST_HEADROOM
"""A lower score cannot stretch a limit."""
_FIRST_MARGIN, _MARGIN_A_PERIOD, _MOST_MARGIN = 1.5, 3.0, 12.0
"""After time unwatched, a wandering field may be further off than it drifted in training. These are the
factors: at once, more for each absence as long as the history, and at most."""
_DRIFTING, _SETTLED = 0.25, 0.05
"""The share of recent records beyond training's errors at which a check starts and stops drifting."""
_WHILE_FLAGGED = 0.25
"""While a field is flagged, a wandering check follows at this share of its usual speed."""
_DRIFTING_STRETCH = 2.0
SAVED = ("offsets", "margins", "stretch", "beyond")


class Seasons:
    def __init__(self, baselines: Baselines, table: Table) -> None:
        self._baselines, checks = baselines, (len(baselines.checks),)
        self.following = True
        self._checked = np.array([check.fields[0] for check in baselines.checks], dtype=np.intp)
        self._while_flagged = np.array(
            [1.0 if e.kind in LINK_CHECKS else _WHILE_FLAGGED for e in baselines.checks]
        )
        self.band = table.column("band", (3, *checks), np.array([[0], [0], [1]]), np.float32)
        """As in `Scored`."""
        self._offsets, self._margins, self._beyond = (
            table.column(name, checks, dtype=np.float32) for name in ("offsets", "margins", "beyond")
        )
        self._peaks = table.column("peaks", checks, dtype=np.float16)
        """Today's highest score of each check, while its field was not flagged."""
        self._wanted = table.column("wanted", checks, dtype=np.float16)
        self._flagged, self._flagged_today, self._drifting = (
            table.column(name, checks, dtype=bool) for name in ("flagged", "flagged today", "drifting")
        )
        self._day = table.column("day", (1,), np.nan)
        """The seconds that have been followed today. NaN before the source's first record."""

    def drifting(self, rows: list[int]) -> Array:
        """The checks that pass only because their limits have followed, or by a narrow margin."""
        return self._drifting[rows]

    def note(self, batch: Batch, scores: Array) -> None:
        records, checks = (scores > NOTABLE).nonzero()
        peaks = scores[records, checks]
        if (over := peaks > 1).any():
            failed = np.zeros((len(scores), self._checked.max() + 1), dtype=bool)
            failed[records[over], self._checked[checks[over]]] = True
            flagged = failed.take(self._checked, 1)
            self._flagged[batch.sources] |= np.logical_or.reduceat(flagged, batch.starts)
            peaks[flagged[records, checks]] = 0
        np.maximum.at(self._peaks, (batch.rows[records], checks), peaks.astype(self._peaks.dtype))

    def advance(self, rows: Indices, baselines: Indices, elapsed: Floats, averages: Array) -> None:
        known, seconds, day = self._baselines, elapsed[:, None], self._day[rows]
        outlines = [known.outlines[each] for each in baselines.tolist()]
        paces = np.array([[each.interval or 0.0] for each in outlines])
        periods = np.array([[each.period[1] - each.period[0] if each.period else 0.0] for each in outlines])
        first, flagged, follows = np.isnan(day), self._flagged[rows], known.follows[baselines]
        # A gap must not pass for weeks of normal running.
        watched = np.where(first, 0.0, np.minimum(seconds, 2 * SPANS[SEASON_SPAN] * paces))
        strayed, wanders = known.strayed[baselines], known.wanders[baselines]
        # What wandered in the history may shift for good, which must not be an endless alarm.
        shares = np.minimum(watched / follows, 1.0) * np.where(flagged, wanders * self._while_flagged, 1.0)
        self._watch_drift(rows, baselines, averages, shares, strayed * wanders)
        self._flagged_today[rows] |= flagged
        self._flagged[rows] = False
        shares, watched = shares * self.following, watched * self.following

        offsets = self._offsets[rows]
        offsets += shares * (averages[:, SEASON_SPAN] - offsets)
        times = np.minimum(
            _FIRST_MARGIN + _MARGIN_A_PERIOD * seconds / np.maximum(periods, 1.0), _MOST_MARGIN
        )
        away = first | ((seconds > follows) & ~flagged & self.following)
        margins = np.where(away, times * strayed * wanders, self._margins[rows] * (1 - shares))
        # Both limits of a wandering check move with its offset. Of a steady one, only that on its side.
        new = offsets - np.minimum(np.maximum(offsets, -strayed), strayed)
        self.band[rows, 0] = np.where(wanders, offsets - margins, np.minimum(new, 0))
        self.band[rows, 1] = np.where(wanders, offsets + margins, np.maximum(new, 0))
        self._offsets[rows], self._margins[rows] = offsets, margins
        day = self._day[rows] = np.where(first, 0.0, day + watched)
        if (ended := day[:, 0] >= DAY).any():
            self._end_day(rows[ended], baselines[ended])

    def saved(self, row: int) -> dict[str, bytes]:
        """The arrays in SAVED that differ from their initial values, in little-endian float32."""
        parts = self._offsets[row], self._margins[row], self.band[row, 2] - 1, self._beyond[row]
        return {name: e.astype("<f4").tobytes() for name, e in zip(SAVED, parts, strict=True) if e.any()}

    def restore(self, row: int, saved: dict[str, bytes]) -> Array:
        """Returns the offsets."""
        offsets, margins, stretch, beyond = (
            np.nan_to_num(np.frombuffer(saved.get(name) or bytes(4 * len(self._checked)), "<f4"))
            for name in SAVED
        )
        self._offsets[row], self._margins[row], self._beyond[row] = offsets, margins, beyond
        self.band[row, 2] = (stretch + 1).clip(1.0, MOST_STRETCH)
        self._drifting[row], self._day[row] = beyond > _DRIFTING, 0.0 if saved else np.nan
        return np.asarray(offsets)

    def _end_day(self, rows: Indices, baselines: Indices) -> None:
        stretch, known = self.band[rows, 2], self._baselines
        headroom = np.maximum(
            known.headroom[baselines], np.minimum(known.room[baselines], MOST_STRETCH_A_DAY)
        )
        wanted = stretch * np.minimum(self._peaks[rows] * headroom, MOST_STRETCH_A_DAY)
        # An attack passes under the limit on its way up. So a day with a flag widens a limit only as far as
        # the day before also called for.
        agreed = np.minimum(wanted, np.maximum(self._wanted[rows], stretch))
        agreed = np.where(self._flagged_today[rows], agreed, wanted)
        self.band[rows, 2] = np.maximum(agreed, _DAILY_DECAY * stretch).clip(1.0, MOST_STRETCH)
        self._wanted[rows] = wanted
        self._day[rows] = self._peaks[rows] = self._flagged_today[rows] = 0

    def _watch_drift(
        self, rows: Indices, baselines: Indices, averages: Array, shares: Floats, allowed: Array
    ) -> None:
        reach, room = self._baselines.reach[baselines], self._baselines.room[baselines]
        allowed = allowed[:, None]
        unfollowed = np.maximum((averages - allowed) / reach[:, 0], (-averages - allowed) / reach[:, 1])
        # Halfway from training's largest error to the limit, so that rounding at a range's end is no drift.
        beyond = self._beyond[rows]
        beyond += shares * ((2 * unfollowed.max(axis=1) * room > room + 1) - beyond)
        drifting = beyond > np.where(self._drifting[rows], _SETTLED, _DRIFTING)
        self._beyond[rows], self._drifting[rows] = beyond, drifting | (self.band[rows, 2] > _DRIFTING_STRETCH)
