"""The figures that a manifest gives for each field."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from cps_edge.arrays import Floats, Mask
from cps_edge.detect.precision import decimal_step, significant
from cps_edge.model.manifest import Field

_USUAL_WORDS = 6
STRAY_WIDTHS = 3
"""A value is far from the others if it is so many times their range beyond them."""


def describe_fields(fields: Sequence[Field], values: Floats, normal: Mask) -> tuple[Field, ...]:
    """Fill in what the encoded training rows say about fields that have only a name and a vocabulary."""
    return tuple(_describe(field, column, normal) for field, column in zip(fields, values.T, strict=True))


def typical_value(values: Floats) -> float | None:
    """The median, as a value that really occurs."""
    known = values[~np.isnan(values)]
    return float(np.quantile(known, 0.5, method="lower")) if len(known) else None


def _describe(field: Field, column: Floats, normal: Mask) -> Field:
    present = ~np.isnan(column)
    field = replace(field, required=bool(present.all()) and not field.held)
    known = column[present & normal]
    if not len(known):
        return field
    if field.vocabulary is not None:
        codes, counts = np.unique(known, return_counts=True)
        commonest = codes[np.argsort(-counts, kind="stable")][:_USUAL_WORDS]
        usual = tuple(field.vocabulary[int(code)] for code in commonest if code >= 0)
        return replace(field, typical=float(commonest[0]), usual=usual)
    known = _without_strays(known)
    return replace(
        field,
        low=float(known.min()),
        high=float(known.max()),
        typical=typical_value(known),
        spread=significant(known.std(), 4) if np.ptp(known) else 0.0,
        step=decimal_step(np.unique(known)),
    )


def _without_strays(values: Floats) -> Floats:
    """Leave out the rare value that lies far beyond all others, such as a failed reading."""
    low, high = np.quantile(values, (0.005, 0.995), method="nearest")
    reach = STRAY_WIDTHS * (high - low or max(abs(high), 1.0))
    kept: Floats = values[(low - reach <= values) & (values <= high + reach)]
    return kept
