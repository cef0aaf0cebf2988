"""Looking back along a batch of records, for many sources at once.

A batch is sorted by source, so it holds one run of records for each. Every method takes `state`, a column of
the site's table, starts each run from its source's row there, and leaves the run's end in it. So a lone
record, one record from each of many sources and a long run from one are the same work, with the same result.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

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


class Batch:
    def __init__(self, positions: list[int], rows: list[int]) -> None:
        """`rows` has each record's row in the table, and `positions` its place among the caller's records."""
        self.positions = positions
        self._starts = [at for at, row in enumerate(rows) if not at or row != rows[at - 1]]
        self._lengths = [
            end - start for start, end in zip(self._starts, [*self._starts[1:], len(rows)], strict=True)
        ]
        self.rows: Indices = np.array(rows)
        self.starts: Indices = np.array(self._starts)
        self.sources: Indices = self.rows[self.starts]
        self.ends: Indices = self.starts + self._lengths - 1
        self.runs: Indices = np.arange(len(self._starts)).repeat(self._lengths)
        """For each record, the position of its source in `sources`."""

    def lags(self, state: Floats, values: Floats, missed: Indices) -> tuple[Floats, Indices]:
        """The values with their past before them, and where each is. A record that never came is all NaN."""
        depth = state.shape[1]
        places = (missed + 1).cumsum() + depth * self.runs + (depth - 1)
        joined = np.full((places[-1] + 1, values.shape[1]), np.nan)
        back = np.arange(-depth, 0)
        joined[(places - missed)[self.starts, None] + back] = state[self.sources]
        joined[places] = values
        state[self.sources] = joined[places[self.ends, None] + (back + 1)]
        return joined, places

    def hold(self, state: Floats, values: Floats, taken: Mask) -> tuple[Floats, Floats]:
        """Sample and hold: the latest value that was taken, before each record and after it."""
        heads, places, own_heads = self._interleaved
        joined = np.empty((len(values) + len(heads), values.shape[1]))
        joined[heads], joined[places] = state[self.sources], values
        latest = np.maximum.accumulate(np.where(taken, places[:, None], own_heads))
        after = joined[places] = joined[latest, np.arange(values.shape[1])]
        state[self.sources] = after[self.ends]
        return joined[places - 1], after

    def count(self, state: Floats, counted: Mask) -> Floats:
        """How many have been counted, up to and including each record."""
        counts = counted.cumsum(axis=0, dtype=np.float64)
        counts += (state[self.sources] - (counts - counted)[self.starts])[self.runs]
        state[self.sources] = counts[self.ends]
        return counts

    def average(
        self, start: Array, values: Array, spans: Array, caps: tuple[Array, Array] | None = None
    ) -> tuple[Array, Array]:
        """Exponential moving averages after each record, and those to go on from, by source like `start`.

        A value with an infinite span is passed over. `caps` bound what the next record starts from.
        """
        longest_first, order, restore, rounds = self._rounds
        kept, averages, spans = start[longest_first], values[order], spans[order]
        low, high = (caps[0][order], caps[1][order]) if caps else (None, None)
        for part, running in rounds:
            earlier, step = kept[running], averages[part]
            step -= earlier
            step /= spans[part]
            earlier += step
            step[...] = earlier
            if low is not None and high is not None:
                np.minimum(np.maximum(earlier, low[part], out=earlier), high[part], out=earlier)
        ends = np.empty_like(kept)
        ends[longest_first] = kept
        return averages[restore], ends

    def deadband(self, state: Floats, values: Floats, band: Floats) -> Mask:
        """Which values are further than `band` from the last one that was. `state` must start as infinite."""
        longest_first, order, restore, rounds = self._rounds
        sources = self.sources[longest_first]
        anchors, values, moved = state[sources], values[order], np.empty(values.shape, dtype=bool)
        for part, running in rounds:
            own, anchor = values[part], anchors[running]
            np.copyto(anchor, own, where=np.greater(abs(own - anchor), band, out=moved[part]))
        state[sources] = anchors
        restored: Mask = moved[restore]
        return restored

    def each_run(self) -> Iterator[range]:
        return (range(start, start + size) for start, size in zip(self._starts, self._lengths, strict=True))

    @cached_property
    def _interleaved(self) -> tuple[Indices, Indices, Indices]:
        """Places for each source's state and then its records; and for each record, its state's."""
        heads = self.starts + np.arange(len(self.starts))
        return heads, np.arange(1, len(self.rows) + 1) + self.runs, heads[self.runs, None]

    @cached_property
    def _rounds(self) -> tuple[Indices, Indices, Indices, list[tuple[slice, slice]]]:
        """An order with every source's first record, then every second one, and so on; and its inverse.

        With the longest run first, each round is a slice of that order, and its sources are the first few.
        """
        lengths = self._lengths
        longest_first = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
        starts, running = [self._starts[each] for each in longest_first], len(lengths)
        order: list[int] = []
        rounds = []
        for number in range(lengths[longest_first[0]]):
            while lengths[longest_first[running - 1]] <= number:
                running -= 1
            rounds.append((slice(len(order), len(order) + running), slice(running)))
            order += [start + number for start in starts[:running]]
        ordered = np.array(order)
        return np.array(longest_first), ordered, ordered.argsort(), rounds
