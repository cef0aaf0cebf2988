"""A bounded sample of rows that keeps rare classes and, where there is a clock, whole stretches of time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cps_edge.arrays import Indices
from cps_train.data.rows import Rows

_STRETCH = 1000


def sample_rows(rows: Rows, most: int, seed: int) -> Rows:
    """About `most` rows: half of them shared equally among the classes, and the rest drawn evenly.

    A stretch that does not follow on from the last becomes a stream of its own, so no context spans a cut.
    """
    if len(rows) <= most:
        return rows
    units = np.arange(len(rows)) if rows.times is None else _stretches(rows, min(_STRETCH, 1 + most // 20))
    sizes = np.bincount(units)
    ranks = np.random.default_rng(seed).permutation(len(sizes))
    chosen = np.zeros(len(sizes), dtype=bool)
    labels = np.unique(rows.labels)
    for label in labels:
        holding = np.unique(units[rows.labels == label])
        chosen[_first(holding, ranks, sizes, most // (2 * len(labels)))] = True
    if rows.vouched is not None:
        chosen[units[rows.vouched]] = True
    chosen[_first(np.flatnonzero(~chosen), ranks, sizes, most - sizes[chosen].sum())] = True
    if rows.times is not None:
        sources = np.zeros(len(sizes), dtype=np.intp)
        sources[units] = rows.streams
        follows = np.r_[False, chosen[:-1] & (np.diff(sources) == 0)]
        starts = chosen & ~follows
        names = tuple(rows.source_names[source] for source in sources[starts]) if rows.source_names else ()
        rows = replace(rows, sources=np.cumsum(starts)[units] - 1, source_names=names)
    return rows.take(chosen[units])


def _first(units: Indices, ranks: Indices, sizes: Indices, quota: int) -> Indices:
    """As many of the units as fit the quota, by rank, and at least one."""
    ordered = units[np.argsort(ranks[units])]
    return ordered[: max(1, int(np.searchsorted(sizes[ordered].cumsum(), quota, side="right")))]


def _stretches(rows: Rows, length: int) -> Indices:
    """Number the runs of `length` consecutive records of one source."""
    streams = pd.Series(rows.streams)
    return np.array(streams.groupby([streams, streams.groupby(streams).cumcount() // length]).ngroup())
