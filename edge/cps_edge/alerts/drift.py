"""How sources' recent records differ from training, for status."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from msgspec import Struct

from cps_edge.arrays import Floats, Mask
from cps_edge.detect.encode import UNSEEN
from cps_edge.model.manifest import Field

RECORDS = 500
ANY_FIELD = -1
_DRIFTING_SHARE = 0.25
_ENOUGH_RECORDS = 50

Blamed = dict[int, tuple[int, int]]
"""For each field, and ANY_FIELD: a bit for each recent record that blamed it, and the count of the latest."""


class FieldDrift(Struct, omit_defaults=True, kw_only=True, gc=False):
    shift: float | None = None
    """From the typical value to the recent median, in training's spreads. Only for numbers that varied."""
    outside: float
    """The share of recent values beyond training's range or vocabulary."""
    flagged: float
    """The share of recent records that were flagged with this field responsible."""


class Drift(Struct):
    records: int
    flagged: float
    drifting: list[str]
    """The fields that keep being responsible for flags, the foremost first."""
    fields: dict[str, FieldDrift]


def blame(blamed: Blamed, fields: Sequence[int], record: int) -> None:
    for field in (ANY_FIELD, *fields):
        blamed[field] = _bits(blamed, field, record) | 1, record


def blamed_share(blamed: Blamed, field: int, records: int) -> float:
    return round(_bits(blamed, field, records).bit_count() / max(1, min(records, RECORDS)), 3)


def _bits(blamed: Blamed, field: int, record: int) -> int:
    bits, latest = blamed.get(field, (0, record))
    return (bits << min(record - latest, RECORDS)) % (1 << RECORDS)


def source_drift(fields: Sequence[Field], rows: Floats, blamed: Blamed, records: int) -> Drift:
    """`rows` are its latest values, and `records` how many it has sent."""
    counts = np.add.reduce(rows == rows)
    medians = np.sort(rows, axis=0)[counts // 2, np.arange(len(fields))]  # Missing values come last.
    columns = zip(
        fields, counts.tolist(), np.add.reduce(_outside(fields, rows)).tolist(), medians.tolist(), strict=True
    )
    drifts = {}
    for index, (field, count, outside, median) in enumerate(columns):
        if count:
            drift = FieldDrift(
                outside=round(outside / count, 3), flagged=blamed_share(blamed, index, records)
            )
            if field.vocabulary is None and field.spread and field.typical is not None:
                drift.shift = round((median - field.typical) / field.spread, 2) or 0.0  # Not -0.0.
            drifts[field.name] = drift
    ranked = sorted(drifts, key=lambda name: -drifts[name].flagged) if records >= _ENOUGH_RECORDS else ()
    drifting = [name for name in ranked if drifts[name].flagged >= _DRIFTING_SHARE]
    return Drift(min(records, RECORDS), blamed_share(blamed, ANY_FIELD, records), drifting, drifts)


def site_drift(drifts: Sequence[Drift]) -> Drift:
    """Of a field that several sources have, the figures are those of the one where it is worst."""
    records = sum(each.records for each in drifts)
    fields = chain.from_iterable(each.fields.items() for each in drifts)
    return Drift(
        records,
        round(sum(each.flagged * each.records for each in drifts) / max(records, 1), 3),
        list(dict.fromkeys(chain.from_iterable(each.drifting for each in drifts))),
        dict(sorted(fields, key=lambda item: (item[1].flagged, abs(item[1].shift or 0)))),
    )


def share_outside(field: Field, values: Floats) -> float:
    return float(_outside([field], values[:, None]).mean())


def _outside(fields: Sequence[Field], rows: Floats) -> Mask:
    """Which values are beyond training's range or vocabulary. A missing one is not."""
    lows, highs = np.array([_seen_between(each) for each in fields]).T
    outside: Mask = (rows < lows) | (rows > highs)
    return outside


def _seen_between(field: Field) -> tuple[float, float]:
    if field.vocabulary is not None:
        return UNSEEN + 1, np.inf
    return (np.inf, -np.inf) if field.low is None or field.high is None else (field.low, field.high)
