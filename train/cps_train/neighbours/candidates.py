"""For each field, the few on other sources that are worth a closer look.

Fields are compared by the correlation of a sample of their levels and steps. On a large site they are first
sorted into small groups of look-alikes by random projections, so the work grows as n log n.
"""

from collections.abc import Iterator, Mapping
from heapq import nlargest

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_train.neighbours.series import Series, calendar

Place = tuple[str, int]
"""A source, and the position of one of its fields."""

_ALL_IF_FEWER, _MOST = 40, 16
_SAMPLES, _STRETCHES = 1024, 16
_LEAF, _TREES = 512, 8
_LEAST_CORRELATION = 0.25


def find_candidates(site: Mapping[str, Series], zone: str | None, seed: int) -> dict[Place, list[Place]]:
    places = [(name, field) for name, own in site.items() for field in own.usable]
    if len(places) < _ALL_IF_FEWER:
        return {own: [other for other in places if other[0] != own[0]] for own in places}
    random = np.random.default_rng(seed)
    sketches = _sketches(site, places, zone, random)
    owners = np.repeat(np.unique([name for name, _ in places], return_inverse=True)[1], 2)
    alike: list[dict[int, float]] = [{} for _ in places]
    for _ in range(1 if len(sketches) <= _LEAF else _TREES):
        for leaf in _leaves(sketches, np.arange(len(sketches)), random):
            similar = abs(sketches[leaf] @ sketches[leaf].T) * (owners[leaf, None] != owners[leaf])
            best = np.argsort(-similar, axis=1)[:, :_MOST]
            strengths = np.take_along_axis(similar, best, axis=1)
            for row, rank in zip(*(strengths > _LEAST_CORRELATION).nonzero(), strict=True):
                own, other = alike[leaf[row] // 2], int(leaf[best[row, rank]]) // 2
                own[other] = max(own.get(other, 0.0), strengths.item(row, rank))
    return {
        place: [places[each] for each in nlargest(_MOST, own, key=own.__getitem__)]
        for place, own in zip(places, alike, strict=True)
    }


def _sketches(
    site: Mapping[str, Series], places: list[Place], zone: str | None, random: np.random.Generator
) -> Floats:
    """Two unit vectors for each field. What most fields share, a daily rhythm or a drift, is taken out."""
    start, end = np.median([own.times[[0, -1]] for own in site.values()], axis=0)
    times, lag = np.sort(random.uniform(start, end, _SAMPLES)), 2 * np.median([e.pace for e in site.values()])
    stretches = np.eye(_STRETCHES).repeat(_SAMPLES // _STRETCHES, axis=0)
    common = np.linalg.qr(np.hstack([stretches, calendar(times, zone)]))[0]
    sketches = np.empty((2 * len(places), _SAMPLES), np.float32)
    for number, (name, field) in enumerate(places):
        own, values = site[name].known(field)
        level, earlier = (np.interp(each, own, values) for each in (times, times - lag))
        pair = np.array([level, level - earlier])
        pair = pair.clip(*np.quantile(pair, [0.005, 0.995], axis=1, keepdims=True))
        pair -= pair @ common @ common.T
        sketches[2 * number : 2 * number + 2] = pair / np.linalg.norm(pair, axis=1, keepdims=True).clip(1e-30)
    return sketches  # type: ignore[return-value]


def _leaves(sketches: Floats, members: Indices, random: np.random.Generator) -> Iterator[Indices]:
    if len(members) <= _LEAF:
        yield members
        return
    # A correlation of either sign counts, so the split goes by which of two members each is more like.
    likeness = abs(sketches[members] @ sketches[random.choice(members, 2, replace=False)].T)
    for half in np.array_split(members[np.argsort(likeness[:, 0] - likeness[:, 1])], 2):
        yield from _leaves(sketches, half, random)
