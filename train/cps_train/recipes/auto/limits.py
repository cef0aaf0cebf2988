"""Setting the limits of checks by forward validation: each block of rows is judged by those before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from cps_edge.arrays import Floats, Indices, Mask
from cps_train.recipes.auto.expectations import Band, Expectation, ValueSet
from cps_train.recipes.auto.proposals import MOST_LEVELS
from cps_train.recipes.auto.table import Table

BLOCKS = 10
FIRST_JUDGED = 4
_TAILS = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.4])
"""The shares of the false-alarm budget that one side of one check may spend on cutting off its tail."""
_PRICES = (0.5, 1, 2, 4, 8, 16, 64, 1e9)
_MARGINS = (0.1, 0.25, 0.5, 1, 2, 4)
_FLOOR = 0.4
_FAILING_SHARE = 0.02
_FAR, _FEWEST_FAR = 10, 5
_CREEP = 0.15
_ONE_WAY = 0.6


@dataclass(frozen=True)
class Leniency:
    price: float
    """A tail is cut off if that narrows the check, in log width, by this much for each budget it spends."""
    margin: float
    """Then the limits move out by this share of their distance from the centre."""


class Trial:
    """One check, with what its limits would have been at the start of each block."""

    def __init__(self, check: Expectation, table: Table, rows: Indices, budget: float) -> None:
        self.check, self._budget = check, budget
        self._blocks = np.array_split(check.sums(lambda column: table[column][rows]), BLOCKS, axis=1)
        vouched = rows[:0] if table.rows.vouched is None else np.flatnonzero(table.rows.vouched)
        self._vouched = check.sums(lambda column: table[column][vouched])[0]
        shares = [0.5, *(_TAILS * budget), *(1 - _TAILS * budget)]
        self._pasts: dict[int, Floats] = {}
        for block in range(FIRST_JUDGED, BLOCKS + 1):
            past = np.concatenate([each[0] for each in self._blocks[:block]])
            past = past[~np.isnan(past)]
            if len(past):
                is_set = isinstance(check, ValueSet)
                self._pasts[block] = (
                    np.unique(past) if is_set else np.quantile(past, shares, method="nearest")
                )

    def limited(self, leniency: Leniency, block: int = BLOCKS) -> Expectation:
        """The check with limits from the rows before `block`; by default from all."""
        check, past = self.check, self._pasts[block]
        if isinstance(check, ValueSet):
            return replace(check, allowed=tuple(past.tolist()))
        centre, lows, highs = past[0], *np.split(past[1:], 2)
        if check.floor_only:
            floor = _FLOOR * lows[len(lows) // 2] / (1 + leniency.margin) - check.tolerance
            return replace(check, centre=centre, below=centre - floor if floor > 0 else np.inf)
        below, above = (
            side[np.argmin(np.log(side + check.tolerance) + leniency.price * _TAILS)] * (1 + leniency.margin)
            + check.tolerance
            for side in (centre - lows, highs - centre)
        )
        return replace(check, centre=centre, below=below, above=above)

    def failures(self, leniency: Leniency) -> list[Mask]:
        """For each judged block, the rows that fail."""
        return [
            self.limited(leniency, block).deviations(sums) > 1
            if block in self._pasts
            else np.zeros(sums.shape[1], bool)
            for block, sums in enumerate(self._blocks)
            if block >= FIRST_JUDGED
        ]

    def width(self, leniency: Leniency) -> float:
        check = self.limited(leniency)
        return 1.0 if isinstance(check, ValueSet) or check.floor_only else check.below + check.above

    def can_fail(self) -> bool:
        if BLOCKS not in self._pasts:
            return False
        check = self.limited(Leniency(_PRICES[0], _MARGINS[0]))
        return isinstance(check, ValueSet) or check.below < np.inf

    def drifts(self) -> bool:
        """Does it keep leaving all that came before, or creep one way? One step is no drift."""
        blocks = self.failures(Leniency(_PRICES[-1], 0))
        failed = [rows.mean() > max(_FAILING_SHARE, 2.5 / len(rows)) for rows in blocks]
        # One unruly check must not force wide limits on all the others.
        unruly = _flagged_share([self], Leniency(_PRICES[-1], _MARGINS[1])) > self._budget / 4
        return sum(failed) >= 3 or all(failed[-2:]) or unruly or self._creeps()

    def _creeps(self) -> bool:
        known = [block[0][~np.isnan(block[0])] for block in self._blocks]
        if not isinstance(self.check, Band) or self.check.floor_only or not all(map(len, known)):
            return False
        moves = np.diff([np.median(block) for block in known])
        # By the median move, so that a field which flips between two levels has gone nowhere.
        travelled = abs(np.median(moves)) * len(moves)
        one_way = abs(moves.sum()) > _ONE_WAY * np.abs(moves).sum()
        return bool(one_way and travelled > _CREEP * self.width(Leniency(_PRICES[0], 0)))

    def final(self, leniency: Leniency) -> Expectation:
        """With limits from all rows, which also cover those that the user has called a false alarm."""
        check, vouched = self.limited(leniency), self._vouched[~np.isnan(self._vouched)]
        if isinstance(check, ValueSet):
            return replace(check, allowed=tuple(np.union1d(check.allowed, vouched).tolist()))
        # Stretching to a lone glitch would blind the check to everything short of it.
        far = check.deviations(vouched[None]) > _FAR
        if far.sum() < _FEWEST_FAR and len(np.unique(np.concatenate(self._blocks, axis=1)[0])) > MOST_LEVELS:
            vouched = vouched[~far]
        offsets = 1.1 * (vouched - check.centre)
        return replace(
            check, below=-offsets.min(initial=-check.below), above=offsets.max(initial=check.above)
        )


def calibrate(trials: Sequence[Trial], target: float) -> tuple[list[Expectation], float]:
    """The narrowest limits that flag at most `target` of the rows, else the widest; and what they flag."""
    choices = sorted(
        (Leniency(price, margin) for price, margin in product(_PRICES, _MARGINS)),
        key=lambda leniency: sum(np.log(trial.width(leniency)) for trial in trials),
    )
    for leniency in choices:
        if (share := _flagged_share(trials, leniency)) <= target:
            break
    return [trial.final(leniency) for trial in trials], share


def _flagged_share(trials: Sequence[Trial], leniency: Leniency) -> float:
    """The worst block is left out: it may hold the one move to a new level, which the final limits cover."""
    blocks = zip(*(trial.failures(leniency) for trial in trials), strict=True)
    return float(np.mean(sorted(np.any(block, axis=0).mean() for block in blocks)[:-1]))
