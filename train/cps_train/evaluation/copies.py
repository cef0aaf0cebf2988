"""Copies of one source on a gateway, each with its own past, and with its witnesses' true rows to look up.

Their records share batches, since a small batch costs nearly as much as a large one. The witnesses are not
judged themselves, so what only their links would notice is not counted.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from cps_edge.arrays import Floats
from cps_edge.input.record import Record
from cps_edge.model.baselines import DEFAULT
from cps_edge.neighbours.witnesses import Party, Slot
from cps_edge.pipeline import Pipeline
from cps_train.data.rows import Rows
from cps_train.evaluation.judging import as_record, as_values


@dataclass
class Copy:
    name: str
    row: int
    """In the site's table."""
    slots: list[Slot]
    """One for each witness."""
    heard: int
    """How many of the witnesses' values have been noted in them, or passed over."""


class Copies:
    def __init__(self, pipeline: Pipeline, name: str, index: int, rows: Mapping[str, Rows]) -> None:
        """`index` is that of the source's kind, and `rows` has each source's."""
        self.pipeline, self.detector, self._name = pipeline, pipeline.detectors[index], name
        self.baseline = self.detector.kind.baselines.get(name, self.detector.kind.default)
        self._age = max((each.age for each in self.baseline.witnesses), default=0.0)
        self._said = sorted(self._testimony(rows))
        """Each value's time on this source's clock, its witness's position, and the value."""

    def start(self, number: int, time: float) -> Copy:
        """A fresh copy, in the place of any earlier one with that number."""
        pipeline, name = self.pipeline, f"\0copy {number}"  # No topic can have this name.
        source = pipeline.start(name, self.detector.index)
        pipeline.site.place(source, self.detector, self.detector.baselines.rows.get(self._name, DEFAULT))
        pipeline.neighbourhood.parties.pop(name, None)
        # Its witnesses are copies too, or several liars together would put the blame on them.
        own = tuple(
            replace(each, source=name if each.source == self._name else f"{name} of {each.source}")
            for each in self.baseline.witnesses
        )
        slots = [Slot() for _ in own]
        if own:
            party = Party(name, self.detector.kind, replace(self.baseline, witnesses=own), 0.0)
            names = [each.name for each in party.kind.fields]
            party.witnesses = slots
            party.fields = {names.index(e.field): slots[at] for at, e in enumerate(own) if e.source == name}
            pipeline.neighbourhood.parties[name] = party
            pipeline.neighbourhood.users |= {each.source: [party] for each in own if each.source != name}
        return Copy(name, source.row, slots, bisect_left(self._said, (time - 2 * self._age,)))

    def records(self, copy: Copy, values: Floats, times: Floats) -> Iterator[Record]:
        """Before each one is taken, all that the witnesses said earlier is noted."""
        for time, each in zip(times.tolist(), as_values(self.detector.kind.fields, values), strict=True):
            while copy.heard < len(self._said) and self._said[copy.heard][0] < time:
                then, witness, value = self._said[copy.heard]
                copy.slots[witness].note(value, then)
                copy.heard += 1
            yield as_record(copy.name, time, each)

    def _testimony(self, rows: Mapping[str, Rows]) -> Iterator[tuple[float, int, float]]:
        parties = self.pipeline.neighbourhood.parties
        for at, witness in enumerate(self.baseline.witnesses):
            own, party = rows.get(witness.source), parties.get(witness.source)
            if witness.source == self._name or party is None or own is None or own.times is None:
                continue
            values = own.values[:, [each.name for each in party.kind.fields].index(witness.field)]
            known, shift = ~np.isnan(values), parties[self._name].lead - party.lead
            for time, value in zip((own.times[known] + shift).tolist(), values[known].tolist(), strict=True):
                yield time, at, value
