"""Looking back along a batch of records, for many sources at once.

A batch is sorted by source, so it holds one run of records for each. Every method takes `state`, a column of
the site's table, starts each run from its source's row there, and leaves the run's end in it. So a lone
record, one record from each of many sources and a long run from one are the same work, with the same result.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cps_edge.arrays import Floats, Indices, Mask

Array = NDArray[Any]


def in_waves(rows: Sequence[int], cuts: Sequence[bool]) -> list["Batch"]:
    """Split sorted records into batches, so that each one in `cuts` is the first of its source in a batch."""
    waves: list[list[int]] = [[]]
    wave, earlier = 0, -1
    for position, row in enumerate(rows):
        wave, earlier = wave + cuts[position] if row == earlier else 0, row
        if wave == len(waves):
            waves.append([])
        waves[wave].append(position)
    return [Batch(positions, [rows[each] for each in positions]) for positions in waves]


class _Rounds(NamedTuple):
    """An order with every source's first record, then every second one, and so on.

    With the longest run first, each round is a slice of that order, and its sources are the first few.
    """

    longest_first: Indices
    order: Indices
    restore: Indices
    """The inverse of `order`."""
    stages: list[tuple[slice, int]]
    """The rounds that have the same sources: their slice of the order, and how many sources."""


class _Shape:
    """All that follows from the lengths of a batch's runs."""

    def __init__(self, lengths: tuple[int, ...]) -> None:
        self.lengths = np.array(lengths)
        self.ends: Indices = self.lengths.cumsum() - 1
        self.starts: Indices = self.ends + 1 - self.lengths
        self.runs: Indices = np.arange(len(lengths)).repeat(self.lengths)

    @cached_property
    def interleaved(self) -> tuple[Indices, Indices, Indices]:
        """Places for each source's state and then its records; and for each record, its state's."""
        heads = self.starts + np.arange(len(self.starts))
        return heads, np.arange(1, len(self.runs) + 1) + self.runs, heads[self.runs, None]

    @cached_property
    def rounds(self) -> _Rounds:
        longest_first = (-self.lengths).argsort(kind="stable")
        numbers = np.arange(len(self.runs)) - self.starts[self.runs]
        order = np.lexsort((longest_first.argsort()[self.runs], numbers))
        stages, start, done, running = [], 0, 0, len(self.lengths)
        for length, ending in sorted(Counter(self.lengths.tolist()).items()):
            end = start + (length - done) * running
            stages.append((slice(start, end), running))
            start, done, running = end, length, running - ending
        return _Rounds(longest_first, order, order.argsort(), stages)


_shape = lru_cache(maxsize=32)(_Shape)
"""Small batches keep having the same few, and would spend more on working them out than on their records."""


class Batch:
    def __init__(self, positions: list[int], rows: list[int]) -> None:
        """`rows` has each record's row in the table, and `positions` its place among the caller's records."""
        lengths = Counter(rows)
        self.positions, self._shape = positions, _shape(tuple(lengths.values()))
        self.rows: Indices = np.array(rows)
        self.sources: Indices = np.array(list(lengths))
        self.starts, self.ends = self._shape.starts, self._shape.ends
        self.runs = self._shape.runs
        """For each record, the position of its source in `sources`."""

    def lags(self, state: Floats, values: Floats, missed: Indices) -> tuple[Floats, Indices]:
        """The values with their past before them, and where each is. A record that never came is all NaN."""
        depth, width = state.shape[1:]
        places = (missed + 1).cumsum() + depth * self.runs + (depth - 1)
        joined = np.full((places[-1] + 1, width), np.nan)
        back = np.arange(-depth, 0)
        joined[(places - missed).take(self.starts)[:, None] + back] = state.take(self.sources, 0)
        joined[places] = values
        state[self.sources] = joined.take(places.take(self.ends)[:, None] + (back + 1), 0)
        return joined, places

    def hold(self, state: Floats, values: Floats, taken: Mask) -> tuple[Floats, Floats]:
        """Sample and hold: the latest value that was taken, before each record and after it."""
        heads, places, own_heads = self._shape.interleaved
        joined = np.empty((len(values) + len(heads), values.shape[1]))
        joined[heads], joined[places] = state.take(self.sources, 0), values
        latest = np.maximum.accumulate(np.where(taken, places[:, None], own_heads))
        after = joined[places] = joined[latest, np.arange(values.shape[1])]
        state[self.sources] = after.take(self.ends, 0)
        return joined.take(places - 1, 0), after

    def count(self, state: Floats, counted: Mask) -> Floats:
        """How many have been counted, up to and including each record."""
        counts = counted.cumsum(axis=0, dtype=np.float64)
        counts += (state.take(self.sources, 0) - (counts - counted).take(self.starts, 0)).take(self.runs, 0)
        state[self.sources] = counts.take(self.ends, 0)
        return counts

    def average(
        self, start: Array, values: Array, spans: Array, caps: tuple[Array, Array] | None = None
    ) -> tuple[Array, Array]:
        """Exponential moving averages after each record, and those to go on from, by source like `start`.

        A value with an infinite span is passed over. `caps` bound what the next record starts from.
        """
        longest_first, order, restore, stages = self._shape.rounds
        kept = start.take(longest_first, 0)
        averages, *given = (each.take(order, 0) for each in (values, spans, *(caps or ())))
        for part, running in stages:
            earlier = kept[:running]
            for step, span, *bounds in _each_round(part, running, averages, *given):
                step -= earlier
                step /= span
                step += earlier
                earlier = np.minimum(np.maximum(step, bounds[0]), bounds[1]) if bounds else step
            kept[:running] = earlier
        ends = np.empty_like(kept)
        ends[longest_first] = kept
        return averages.take(restore, 0), ends

    def deadband(self, state: Floats, values: Floats, band: Floats) -> Mask:
        """Which values are further than `band` from the last one that was. `state` must start as infinite."""
        longest_first, order, restore, stages = self._shape.rounds
        sources, moved = self.sources.take(longest_first), np.empty(values.shape, dtype=bool)
        anchors, values = state.take(sources, 0), values.take(order, 0)
        for part, running in stages:
            anchor, bands = anchors[:running], band[None].repeat(running, 0)
            for own, beyond in _each_round(part, running, values, moved):
                np.putmask(anchor, np.greater(abs(own - anchor), bands, beyond), own)
        state[sources] = anchors
        return moved.take(restore, 0)

    def each_run(self) -> Iterator[range]:
        return map(range, self.starts.tolist(), (self.ends + 1).tolist())


def _each_round(part: slice, sources: int, *ordered: Array) -> Iterator[tuple[Array, ...]]:
    """Views of these arrays, for each round of a stage."""
    return zip(*[each[part].reshape(-1, sources, *each.shape[1:]) for each in ordered], strict=True)
