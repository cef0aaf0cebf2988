"""A kind's baselines as arrays with a row for each, which is how a batch of records needs them."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import inf, nan

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from cps_edge.arrays import Floats
from cps_edge.model.links import CALENDAR, LINK_CHECKS, VIEWS, Link
from cps_edge.model.manifest import SPANS, Baseline, Check, Field, Limits

DEFAULT = 0
"""The row of the kind's own baseline."""
MOST_SCALE, UNKNOWN_SCALE = 8.0, 2.0
"""The most that a check's `scale` may be, and what it is while its column is missing."""
LARGEST_ERROR = 1e37
"""Errors and limits are kept in float32, as distances from a centre. Differences of these cannot overflow."""

_DIGESTED = 8
_NO_LIMITS = Limits()
_OF_A_SCORE = Limits(above=(1.0,))
_NO_RANGE = (nan,) * 4
_OPEN = (0.0,) * len(SPANS)


def bounded_scale(products: Floats) -> Floats:
    return np.clip(np.where(products == products, products, UNKNOWN_SCALE), 1.0, MOST_SCALE)


class Baselines:
    """Unless said otherwise, an array has a column for each check."""

    def __init__(
        self,
        checks: Sequence[Check],
        watched: Sequence[Field],
        default: Baseline,
        own: Iterable[tuple[str, Baseline]],
        count: int,
    ) -> None:
        """`own` has the `count` sources' baselines. It may decode them one by one, as none is kept whole."""
        self.checks, self._watched = checks, watched
        self.in_units = bool(default.limits)
        """Otherwise the limits are inside the graph, which gives each check's score and not its error."""
        rows, width = 1 + count, len(checks)
        self.rows: dict[str, int] = {}
        self.outlines: list[Baseline] = []
        """Each one's pace, period, important fields and links."""
        self.digests = np.zeros(rows, np.uint64)
        self.parameters = np.zeros((rows, len(default.parameters)))
        self.ranges = np.full((rows, len(watched), len(_NO_RANGE)), nan)
        self.centres = np.zeros((rows, width))
        self.reach = np.zeros((rows, 2, len(SPANS), width), np.float32)
        """By side (above, below), span and check: how far an average may be from the centre."""
        self.usual, self.room, self.follows, self.strayed = np.zeros((4, rows, width), np.float32)
        self.headroom = np.zeros((rows, width), np.float16)
        self.wanders = np.zeros((rows, width), bool)
        self.remembers = False
        """Whether any score depends on earlier records."""
        self._add(default)
        for name, baseline in own:
            self.rows[name] = len(self.outlines)
            self._add(baseline)
        self._using: dict[int, list[int]] = {}
        for index, check in enumerate(checks):
            for field in check.fields:
                self._using.setdefault(field, []).append(index)
        self.fields = lru_cache(maxsize=64)(self._fields)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in vars(self).values() if isinstance(each, np.ndarray))

    def scale(self, row: int, check: int, features: Floats) -> Floats:
        """What the graph divided a check's error by, for one or more rows of its input."""
        if (places := self.checks[check].scale) is None:
            return np.ones(features.shape[:-1])
        return bounded_scale(features[..., places[0]] * self.parameters[row, places[1]])

    def checks_using(self, field: int) -> list[int]:
        return self._using.get(field, [])

    def link(self, row: int, check: int) -> Link | None:
        return next((each for each in self.outlines[row].links if each.check == check), None)

    def _add(self, baseline: Baseline) -> None:
        row, limits = len(self.outlines), baseline.limits
        if (
            len(baseline.parameters) != self.parameters.shape[1]
            or len(baseline.ranges) > self.ranges.shape[1]
            or len(limits) not in (0, len(self.checks))
        ):
            raise ValueError("a baseline does not match its kind")
        inputs = len(VIEWS) * len(baseline.witnesses) + len(CALENDAR)
        for link in baseline.links:
            if (
                not (0 <= link.check < len(self.checks) and self.checks[link.check].kind in LINK_CHECKS)
                or not all(
                    0 <= each < inputs for each in (link.target + len(CALENDAR), link.target, *link.inputs)
                )
                or len(link.weights) != len(link.inputs)
                or len(link.offsets) not in (1, len(link.inputs) or 1)
            ):
                raise ValueError("a link does not match its baseline")
        self.outlines.append(replace(baseline, ranges=(), parameters=(), limits=(), coverage=()))
        # Snapshots name a baseline by this, so it must stay as it is for every stored model.
        named = [each and astuple(each)[:_DIGESTED] for each in limits]
        described = msgspec.json.encode((named, baseline.parameters))
        self.digests[row] = int.from_bytes(hashlib.blake2b(described, digest_size=8).digest())
        self.parameters[row] = baseline.parameters
        for field, known in enumerate(baseline.ranges):
            self.ranges[row, field] = astuple(known) if known else _NO_RANGE
        if not (own := [each or _NO_LIMITS for each in limits] or [_OF_A_SCORE] * len(self.checks)):
            return
        sides = [(*(e.above + _OPEN)[: len(SPANS)], *(e.below + _OPEN)[: len(SPANS)]) for e in own]
        reach = np.array(sides).T.reshape(self.reach.shape[1:])
        self.reach[row] = np.where(reach > 0, reach.clip(1 / LARGEST_ERROR, LARGEST_ERROR / 2), inf)
        numbers = np.array(
            [(e.centre, e.usual, e.room, e.follows or inf, e.strayed, e.wanders) for e in own]
        ).T
        self.centres[row], self.usual[row], self.room[row], self.follows[row] = numbers[:4]
        self.strayed[row], self.wanders[row] = numbers[4].clip(max=LARGEST_ERROR), numbers[5]
        self.headroom[row] = [each.headroom for each in own]
        self.remembers |= bool(baseline.interval and limits) or bool(reach[:, 1:].any())

    def _fields(self, row: int) -> tuple[Field, ...]:
        """The watched fields, with a source's own figures."""
        fields = list(self._watched)
        for index, (low, high, typical, spread) in enumerate(self.ranges[row].tolist()):
            if low == low:
                fields[index] = replace(fields[index], low=low, high=high, typical=typical, spread=spread)
        return tuple(fields)
