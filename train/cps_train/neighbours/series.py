"""Each source's normal history on the site's clock, and what one source's records see of another's field."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_edge.detect.features import is_weekend
from cps_edge.detect.precision import significant
from cps_edge.input.clock import DAY, utc_offset
from cps_edge.model.links import Witness
from cps_edge.model.manifest import Field, Kind
from cps_edge.neighbours.witnesses import REGULAR, SAME_ROUND
from cps_train.data.knowledge import knowledge_of, stored_knowledge
from cps_train.data.rows import NORMAL, Rows

_NO_WITNESS = ("housekeeping", "counter", "angle")
_NEARLY_ALL = 0.95
_RARE, _FAR = 0.003, 3.0


@dataclass(frozen=True)
class Series:
    name: str
    kind: str
    fields: tuple[Field, ...]
    usable: tuple[int, ...]
    """The fields that vary, and that a straight line can be drawn through."""
    pace: float
    times: Floats
    values: Floats

    @property
    def age(self) -> float:
        """For how long one of its values is good."""
        return significant(max(1.2 * self.pace, 1.1 * np.quantile(np.diff(self.times), _NEARLY_ALL)), 3)

    def known(self, field: int) -> tuple[Floats, Floats]:
        """The times and values of the records that have a field."""
        rows = ~np.isnan(self.values[:, field])
        return self.times[rows], self.values[rows, field]

    def at(self, field: int, times: Floats) -> Floats:
        """The latest value as of these times, if it was still good."""
        own, values = self.known(field)
        before = np.searchsorted(own, times, side="right") - 1
        return np.where((before >= 0) & (times - own[before] <= self.age), values[before], np.nan)


def site_series(kinds: Iterable[tuple[Kind, Rows]], leads: Mapping[str, float]) -> dict[str, Series]:
    found = {}
    for kind, rows in kinds:
        if rows.times is None or not kind.context:
            continue
        knowledge = stored_knowledge(kind.provenance.config)
        for name, positions in rows.by_source().items():
            if not ((baseline := kind.baselines.get(name)) and baseline.interval and len(positions) > 2):
                continue
            positions = positions[np.argsort(rows.times[positions], kind="stable")]
            values = np.where(rows.labels[positions, None] == NORMAL, rows.values[positions], np.nan)
            known, fields = knowledge_of(knowledge, name, kind.fields), kind.fields_of(baseline)
            usable = tuple(
                at
                for at, field in enumerate(kind.fields)
                if field.role not in _NO_WITNESS
                and len(field.vocabulary or ()) <= 2
                and not (at in known and (known[at].ignore or known[at].allow))
                and np.fmax.reduce(values[:, at]) > np.fmin.reduce(values[:, at])
            )
            times = rows.times[positions] - leads.get(name, 0.0)
            found[name] = Series(name, kind.name, fields, usable, baseline.interval, times, values)
    return found


def as_witness(own: Series, other: Series, field: int) -> Witness:
    age, together = other.age, False
    if other is not own and abs(other.pace / own.pace - 1) < SAME_ROUND:
        moment = SAME_ROUND * min(own.pace, age)
        after = np.searchsorted(other.times, own.times - moment).clip(max=len(other.times) - 1)
        together = bool(np.mean(abs(other.times[after] - own.times) <= moment) > 0.5)
    low, high = (_edge(other.known(field)[1], side) for side in (-1, 1))
    least, most = (significant(each) for each in np.quantile(other.known(field)[1], [_RARE, 1 - _RARE]))
    usual = (least, most) if other is not own and least < most else None
    return Witness(other.name, other.fields[field].name, age, together, low, high, usual)


def _edge(values: Floats, side: int) -> float | None:
    """Where a field's ordinary values end, if the history has a few far beyond."""
    near, edge, extreme = np.quantile(side * values, [1 - 10 * _RARE, 1 - _RARE, 1.0])
    return significant(side * (2 * edge - near)) if extreme - edge > _FAR * (edge - near) > 0 else None


def views(own: Series, other: Series, field: int, witness: Witness) -> Floats:
    """By record and view, what the gateway's `Party.inputs` works out one record at a time."""
    (times, values), now = other.known(field), own.times
    gaps = np.diff(now, prepend=-np.inf)
    regular = (gaps >= REGULAR[0] * own.pace) & (gaps <= REGULAR[1] * own.pace)
    moment = SAME_ROUND * min(own.pace, witness.age)
    at: Indices = (
        np.searchsorted(times, now, "right") if other is own else np.searchsorted(times, now - moment)
    )
    at -= 1
    last = np.where((at >= 0) & (now - times[at] <= witness.age), values[at], np.nan)
    if other is not own:
        last[last < (-np.inf if witness.lowest is None else witness.lowest)] = np.nan
        last[last > (np.inf if witness.highest is None else witness.highest)] = np.nan
    sums = np.r_[0.0, np.cumsum(values[:-1] * np.diff(times).clip(max=DAY))]
    integral = sums[at] + last * (now - times[at])

    def earlier(column: Floats) -> Floats:
        return np.where(regular, np.r_[np.nan, column[:-1]], np.nan)

    before = earlier(last)
    if witness.together:
        before = np.where(abs(times[at] - earlier(now)) <= moment, last, np.nan)
    mean = (integral - earlier(integral)) / np.where(regular, gaps, np.nan)
    return np.column_stack([last, before, mean, last - before, before - earlier(before)])


def local_times(times: Floats, zone: str | None) -> Floats:
    if not zone:
        return times
    hours, which = np.unique(times // 1800, return_inverse=True)
    local: Floats = times + np.array([utc_offset(zone, 1800 * each) for each in hours.tolist()])[which]
    return local


def calendar(times: Floats, zone: str | None) -> Floats:
    local = local_times(times, zone)
    angle = local % DAY * (2 * np.pi / DAY)
    return np.column_stack(
        [np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle), is_weekend(local)]
    )
