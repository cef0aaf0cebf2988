"""What a source's witnesses truly said, for the gateway to look up while that source is tampered with."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from cps_edge.input.record import Record
from cps_edge.model.manifest import Manifest
from cps_edge.neighbours.neighbourhood import Neighbourhood
from cps_edge.neighbours.witnesses import Slot
from cps_train.data.rows import Rows


class Testimony:
    """The witnesses are not judged themselves, so what only their links would notice is not counted."""

    def __init__(
        self, name: str, manifest: Manifest, around: Neighbourhood, rows: Mapping[str, Rows]
    ) -> None:
        """`rows` has each source's."""
        self._party, self._next, self._age = around.parties.get(name), 0, 0.0
        self._said: list[tuple[float, float, Slot]] = []
        routes = manifest.plan.routes if manifest.plan else ()
        leads = {source: route.lead for route in routes if not route.command for _, source in route.topics}
        for witness in self._party.outline.witnesses if self._party else ():
            own = rows.get(witness.source)
            if witness.source == name or own is None or own.times is None:
                continue
            names = [each.name for each in around.parties[witness.source].kind.fields]
            values, slot = (
                own.values[:, names.index(witness.field)],
                around.slot(witness.source, witness.field),
            )
            known, shift = ~np.isnan(values), leads.get(name, 0.0) - leads.get(witness.source, 0.0)
            pairs = zip((own.times[known] + shift).tolist(), values[known].tolist(), strict=True)
            self._said += ((time, value, slot) for time, value in pairs)
            self._age = max(self._age, witness.age)
        self._said.sort(key=lambda each: each[0])

    def start(self, time: float) -> None:
        """Forget what has been said, and go on from just before this time."""
        if self._party:
            self._party.memory, self._party.time = [], -np.inf
            for slot in self._party.witnesses:
                slot.clear()
        self._next = bisect_left(self._said, time - 2 * self._age, key=lambda each: each[0])

    def among(self, records: Iterable[Record]) -> Iterator[Record]:
        """Before each record is taken, all that was said earlier is noted."""
        for record in records:
            while self._next < len(self._said) and self._said[self._next][0] < record.time:
                time, value, slot = self._said[self._next]
                slot.note(value, time)
                self._next += 1
            yield record
