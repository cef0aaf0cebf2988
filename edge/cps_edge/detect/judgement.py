"""What the detector works out about one record, step by step."""

from collections.abc import Collection, Mapping, Sequence
from math import nan
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from cps_edge.arrays import Floats
from cps_edge.detect.scores import Scored, Scoring
from cps_edge.detect.table import NOBODY
from cps_edge.detect.timeline import Moment

_NOTHING = np.empty(0)


class Failure(NamedTuple):
    check: int
    """Of a field's failed checks, the one that says most. If it has none, one that is predicted from it."""
    score: float
    """The highest score of the field's failed checks."""
    knock_on: bool = False
    """Each of those checks predicts it from the likeliest cause, so this field may well be true."""


class Judgement(Struct, eq=False, gc=False):
    values: Sequence[float]
    """The kind's fields, encoded."""
    baseline: int
    """Its source's row in the kind's baselines."""
    complete: bool = True
    """It has every required value. The classifier never saw a row without one, so it is not asked."""
    row: int = NOBODY
    """Its source's row in the kind's table."""
    moment: Moment | None = None
    """Its place in its source's timeline. Without one it is judged by itself, and is no part of that source's
    past."""
    elapsed: float = nan
    """If its source's limits are due to move, the seconds since they last did."""
    linked: Sequence[tuple[float, float]] = ()
    """For each of the kind's link checks, if the source has links: the error, and what it was divided by."""
    surging: Sequence[int] = ()
    """The fields that are in a mode that the history shows too seldom for a prediction to have learned it."""

    alone: bool = False
    """Its kind has context, and it got none."""
    recent: Floats | None = None
    place: int = 0
    """Its source's latest records are those of `recent` up to here."""
    probabilities: Sequence[float] = (1.0,)
    savings: Sequence[float] = ()
    """For each class, the expected cost that calling it saves over calling the record normal."""
    scored: Scored | None = None
    at: int = 0
    """Its place in `scored`."""
    score: float = 0.0
    """The highest score of any check. Above 1, the record is flagged."""
    link_scores: Floats | None = None
    """By span and link check, and negative below the centre."""
    recent_links: Floats | None = None
    """Like `recent`, the errors of the link checks."""
    excused: Collection[int] = ()
    """The checks that fail through another source's fault."""
    drifting: list[int] | None = None
    """If its source's limits have just moved, the checks that pass only because their limits have
    followed."""

    label: int = 0
    """A position in the kind's classes; one past the last is `unknown`."""
    confidence: float = 0.0
    # The rest is only for a record that is not normal.
    features: Floats = _NOTHING
    """The graph's input. Its first columns are `Kind.watched`."""
    scoring: Scoring | None = None
    closest: int = 0
    """For `unknown`, the likeliest attack class. Otherwise, or if none was trained, 0."""
    fields: tuple[int, ...] = ()
    """The responsible fields as positions in `Kind.watched`, the strongest first."""
    failed: Mapping[int, Failure] = MappingProxyType({})
    """The fields that fail a check, whatever the label. The likeliest cause comes first."""
    muted: bool = False
