"""Choosing the few terms that predict a column best, for all of a kind's sources at once."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_train.recipes.auto.expectations import Bend, Factor, Term, column_of
from cps_train.recipes.auto.history import History
from cps_train.recipes.auto.table import Column
from cps_train.recipes.auto.weights import FEWEST_ROWS, term_noise

_MOST_TERMS, _ROWS_A_TERM = 10, 30
_LEAST_GAIN = 0.02
"""The share of the unexplained variance that a new term must explain. With few rows, the bar is what chance
alone would gain."""
_PLAIN_IS_BETTER = 0.8
"""The gain of a bend or a product counts only this much, since it extrapolates less well than a plain
term."""
_KNOTS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.97)
_SHAPED = 4
"""So many of the best columns are also tried bent and in products."""
_MOST_ROWS, _MOST_CELLS = 5000, 6_000_000
_LEAST_PRESENT = 0.95
NEIGHBOURS = 60


class Search:
    """It holds a sample of each source's rows. Arrays are by source, then term, then row."""

    def __init__(self, histories: Sequence[History], columns: Sequence[Column]) -> None:
        self._histories = histories
        most = min(_MOST_ROWS, _MOST_CELLS // len(columns), *(int(each.learning.sum()) for each in histories))
        self._rows = [
            np.random.default_rng(0).permutation(np.flatnonzero(each.learning))[: max(most, 10 * FEWEST_ROWS)]
            for each in histories
        ]
        count = min(map(len, self._rows))
        self._values: dict[Factor, Floats] = {}
        for each in histories:
            each.prepare(columns)
        for column in columns:
            pairs = zip(histories, self._rows, strict=True)
            self._values[column] = np.array([each[column][rows[:count]] for each, rows in pairs])
        self._noises: dict[Term, list[float]] = {}

    def neighbours(self, views: Sequence[Sequence[Column]]) -> list[Indices]:
        """For each field, the positions of those that go most with it in any of these views of them."""
        count = len(views[0])
        if count <= NEIGHBOURS:
            return [np.arange(count)] * count
        likeness = np.zeros((count, count))
        for view in views:
            values = _centred(np.stack([self._values[column] for column in view], axis=1))
            values /= np.linalg.norm(values, axis=2, keepdims=True) + 1e-300
            likeness = np.maximum(likeness, np.mean([np.abs(each @ each.T) for each in values], axis=0))
        # With more fields each gets fewer candidates, since the time of a fit grows with their product.
        most = max(NEIGHBOURS // 5, NEIGHBOURS * NEIGHBOURS // count)
        return list(np.argsort(-likeness, axis=1, kind="stable")[:, :most])

    def terms(self, target: Column, columns: Sequence[Column], gates: Sequence[Column]) -> tuple[Term, ...]:
        """`gates` are columns, such as a pump's state, that may switch or scale another's effect."""
        present = ~np.isnan(self._values[target])

        def is_there(column: Column) -> bool:
            return bool((~np.isnan(self._values[column]) & present).sum() >= _LEAST_PRESENT * present.sum())

        plain: list[Term] = [(column,) for column in columns if is_there(column)]
        chosen = self._select(target, plain)
        best = [column_of(term[0]) for term in chosen[:_SHAPED]]
        gates = list(filter(is_there, gates))
        shaped: list[Term] = [
            (Bend(column, share),) for column in best if self._can_bend(column) for share in _KNOTS
        ]
        pairs = [*combinations(best, 2), *((column, gate) for column in best for gate in gates)]
        shaped += dict.fromkeys(pair for pair in pairs if pair[0] != pair[1])
        return tuple(self._select(target, plain + shaped) if shaped else chosen)

    def _can_bend(self, column: Column) -> bool:
        is_level = isinstance(column, int) or column.kind == "before"
        return is_level and len(np.unique(self._values[column][0], equal_nan=True)) > 3

    def _of(self, term: Term) -> Floats:
        if len(term) > 1:
            return self._values[term[0]] * self._values[term[1]]
        if not isinstance(bend := term[0], Bend):
            return self._values[bend]
        values = self._values[bend.column]
        ordered, known = np.sort(values, axis=1), (~np.isnan(values)).sum(axis=1, keepdims=True)
        knots = np.take_along_axis(ordered, (bend.share * known).astype(np.intp), axis=1)
        return np.maximum(values - knots, 0)

    def _noise(self, term: Term) -> list[float]:
        if term not in self._noises:
            self._noises[term] = [term_noise(term, each) for each in self._histories]
        return self._noises[term]

    def _select(self, target: Column, pool: Sequence[Term]) -> list[Term]:
        """Forward selection, by the mean over the sources of the share of variance that a term explains."""
        values = np.stack([*map(self._of, pool), self._values[target]], axis=1)
        # Rows that lack a term are left out while that leaves enough. Otherwise its mean stands in.
        gaps = np.isnan(values)
        absent = gaps.any(axis=1, keepdims=True)
        if 2 * (~absent).sum() < (~gaps[:, -1]).sum():
            absent = gaps[:, -1:]
        values = _centred(np.where(absent, np.nan, values))
        rows = (~absent).sum(axis=2)
        noise = np.transpose([*map(self._noise, pool), self._noise((target,))])
        whole = np.einsum("stn,stn->st", values, values) + rows * noise**2 / 3 + 1e-300
        left, shared = whole.copy(), (values @ values[:, -1, :, None])[..., 0]
        favour = np.array(
            [1 if len(t) == 1 and not isinstance(t[0], Bend) else _PLAIN_IS_BETTER for t in pool]
        )
        needed = max(_LEAST_GAIN, 2 * math.log(len(pool) + 1) / max(rows.max(), 1))
        chosen: list[int] = []
        directions = np.empty((len(values), 0, len(pool) + 1))
        while len(chosen) < min(_MOST_TERMS, len(pool), rows.max() // _ROWS_A_TERM):
            left = np.maximum(left, 1e-9 * whole)
            gains = (shared**2 / left / left[:, -1:]).mean(axis=0)[:-1] * favour
            gains[chosen] = 0
            if gains[best := int(gains.argmax())] <= needed:
                break
            direction = (values @ values[:, best, :, None])[..., 0]
            direction -= np.einsum("sd,sdt->st", directions[:, :, best], directions)
            direction /= np.sqrt(left[:, best, None])
            shared -= direction * direction[:, -1:]
            left -= direction**2
            directions = np.concatenate([directions, direction[:, None]], axis=1)
            chosen.append(best)
        return [pool[index] for index in chosen]


def _centred(values: Floats) -> Floats:
    """Less their means along the last axis, with 0 for what is missing."""
    known = ~np.isnan(values)
    values = np.where(known, values, 0)
    values -= values.sum(axis=-1, keepdims=True) / np.maximum(known.sum(axis=-1, keepdims=True), 1)
    values *= known
    return values
