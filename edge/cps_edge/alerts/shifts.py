"""Telling when an incident has become a lasting steady shift, as after a recalibration or a pump swap."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from cps_edge.alerts.drift import Recent, share_outside
from cps_edge.alerts.incidents import Incident
from cps_edge.arrays import Floats
from cps_edge.model.manifest import Field

LASTING_RECORDS = 200
_MAX_SOURCES = 64
_BLAMED_SHARE = 0.8
_STEADY_SPREADS = 2


class Shifts:
    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._followed: dict[str, Recent] = {}
        self._fresh: set[str] = set()

    def follow(self, source: str) -> None:
        if source not in self._followed and len(self._followed) < _MAX_SOURCES:
            self._followed[source] = Recent(self._fields, LASTING_RECORDS)

    def observe(self, sources: Sequence[str], features: Floats, blamed: Sequence[tuple[int, ...]]) -> None:
        if not self._followed:
            return
        rows: defaultdict[str, list[int]] = defaultdict(list)
        for row, source in enumerate(sources):
            if source in self._followed:
                rows[source].append(row)
        for source, own in rows.items():
            self._followed[source].extend(features[own], [blamed[row] for row in own])
        self._fresh.update(rows)

    def describe(self, incidents: Iterable[Incident]) -> Iterator[tuple[Incident, str]]:
        """The incidents that are steady shifts, described. Sources with none given are followed no more."""
        earlier, fresh, self._followed, self._fresh = self._followed, self._fresh, {}, set()
        shifted = {source: self._shifted_fields(earlier[source]) for source in fresh}
        for incident in incidents:
            if incident.source in earlier:
                self._followed[incident.source] = earlier[incident.source]
            own = [index for index in shifted.get(incident.source, ()) if index in incident.fields_at]
            if own and incident.records >= LASTING_RECORDS * _BLAMED_SHARE:
                yield incident, _description([self._fields[index].name for index in own])

    def _shifted_fields(self, recent: Recent) -> list[int]:
        if len(recent.blamed) < LASTING_RECORDS:
            return []
        # Records that repeat are a replay or a frozen link, unless their values are new.
        distinct = {row.tobytes() for row in recent.values}
        moving = len(distinct) > recent.size / 2
        shifted = []
        for index, share in recent.blame_shares().items():
            field, values = recent.fields[index], recent.present(index)
            if share >= _BLAMED_SHARE and len(values):
                steady = np.std(values - values[0]) <= _STEADY_SPREADS * field.spread + field.step
                if steady and (moving or share_outside(field, values) == 1):
                    shifted.append(index)
        return shifted


def _description(names: list[str]) -> str:
    return (
        f"A lasting steady shift in {', '.join(names)}. A recalibration or a change of duty looks like this, "
        "and so does a constant forgery. Only if the plant did change, mute it or update the model."
    )
