"""What is checked of a kind's sources, and each check's error."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.input.clock import DAY
from cps_edge.model.baselines import bounded_scale
from cps_edge.model.manifest import ContextFeature
from cps_export.checks import DOUBT, NEW_VALUE
from cps_train.recipes.auto.table import Column, field_of, is_clock

Lookup = Callable[[Column], Floats]


@dataclass(frozen=True)
class Bend:
    """A hinge term: how far a column is above a knot, or 0. Each source has its own knot, at the quantile
    `share`."""

    column: Column
    share: float


Factor = Column | Bend
Term = tuple[Factor, ...]
"""One factor, or the product of two."""


def column_of(factor: Factor) -> Column:
    return factor.column if isinstance(factor, Bend) else factor


class Weights(NamedTuple):
    """What one source has learned for a prediction. All but the first have a number for each term."""

    intercept: float
    weights: Floats
    lows: Floats
    highs: Floats
    knots: Floats
    """Only for the terms that bend."""


@dataclass(frozen=True)
class Prediction:
    """A column is near a weighted sum of terms. Only a term of one factor bends."""

    target: Column
    terms: tuple[Term, ...] = ()
    fitted: bool = True
    """If not, every weight is 1, as when a level is compared with its setpoint."""
    turn: float = 0.0
    """For an angle, a whole turn. Its error is then the shorter way round."""

    @property
    def columns(self) -> list[Column]:
        return [self.target, *(column_of(factor) for term in self.terms for factor in term)]

    @property
    def bends(self) -> list[Bend]:
        return [term[0] for term in self.terms if isinstance(term[0], Bend)]

    @property
    def size(self) -> int:
        return 1 + 3 * len(self.terms) + len(self.bends)

    def unpack(self, numbers: Floats) -> Weights:
        return Weights(numbers[0], *np.split(numbers[1:], len(self.terms) * np.arange(1, 4)))

    def design(self, lookup: Lookup, knots: Floats) -> Floats:
        """By term and row."""
        knot_of = dict(zip(self.bends, knots, strict=True))

        def values(factor: Factor) -> Floats:
            if isinstance(factor, Bend):
                return np.maximum(lookup(factor.column) - knot_of[factor], 0)  # type: ignore[no-any-return]
            return lookup(factor)

        rows = [values(term[0]) * values(term[1]) if term[1:] else values(term[0]) for term in self.terms]
        return np.reshape(rows, (len(rows), len(lookup(self.target))))

    def errors(self, lookup: Lookup, numbers: Floats) -> Floats:
        intercept, weights, lows, highs, knots = self.unpack(numbers)
        parts = self.design(lookup, knots).T * weights
        doubt = DOUBT * np.abs(parts - parts.clip(lows, highs)).sum(axis=1)
        errors: Floats = lookup(self.target) - (parts.sum(axis=1) + intercept)
        if self.turn:
            errors -= self.turn * (errors / self.turn).round()
        errors -= errors.clip(-doubt, doubt)
        return errors


@dataclass(frozen=True)
class ValueSet:
    """A field takes one of up to `size` values."""

    target: int
    size: int
    tolerance: float

    @property
    def columns(self) -> list[Column]:
        return [self.target]

    def errors(self, lookup: Lookup, numbers: Floats) -> Floats:
        values, nearest = lookup(self.target), np.full(len(lookup(self.target)), np.inf)
        for allowed in np.unique(numbers):
            nearest = np.minimum(nearest, np.abs(values - allowed))
        return np.where(np.isnan(values), np.nan, NEW_VALUE * (nearest > self.tolerance))


@dataclass(frozen=True)
class Timetable:
    """A switch takes a state at up to `size` times of day. The error is the seconds since the latest."""

    target: int
    state: float
    size: int

    @property
    def columns(self) -> list[Column]:
        return [ContextFeature("duration", self.target), ContextFeature("time_of_day", self.target)]

    def errors(self, lookup: Lookup, numbers: Floats) -> Floats:
        seconds: Floats = np.fmod(lookup(self.columns[1])[:, None] + DAY - numbers, DAY).min(axis=1)
        return seconds


@dataclass(frozen=True)
class Scale:
    """Where errors grow with a column, they are divided by that column times a number, if that is over 1."""

    column: Column
    kind: str
    """The kind of check, since each kind has a number of its own."""
    size: int = 1


Subject = Prediction | ValueSet | Timetable
Learned = Subject | Scale
"""What has numbers of its own in each baseline's parameters."""


@dataclass(frozen=True)
class Expectation:
    kind: str
    """The check's name. docs/detector.md lists them."""
    subject: Column | Subject
    """What is checked. If it is a plain column, its value is taken as the error."""
    when: tuple[int, float] | None = None
    """It holds only while this field has this value."""
    scale: Scale | None = None

    @property
    def columns(self) -> list[Column]:
        own = self.subject.columns if isinstance(self.subject, Subject) else [self.subject]
        return [*own, *(self.when or ())[:1], *([self.scale.column] if self.scale else ())]

    @property
    def fields(self) -> tuple[int, ...]:
        """The one that is checked, then those that it is predicted from."""
        return tuple(dict.fromkeys(field_of(each) for each in self.columns if not is_clock(each)))

    def finish(self, errors: Floats, lookup: Lookup, numbers: Mapping[Learned, Floats]) -> Floats:
        """From its subject's errors to its own."""
        if self.kind == "noise":
            errors = np.abs(errors)
        elif self.kind == "overdue":  # A switch that has changed since its time came has had its run.
            errors = np.where(lookup(self.columns[0]) < errors, 0.0, errors)
        if self.scale:
            errors = errors / bounded_scale(lookup(self.scale.column) * numbers[self.scale])
        return np.where(lookup(self.when[0]) == self.when[1], errors, np.nan) if self.when else errors

    def errors(self, lookup: Lookup, numbers: Mapping[Learned, Floats]) -> Floats:
        subject = self.subject
        own = subject.errors(lookup, numbers[subject]) if isinstance(subject, Subject) else lookup(subject)
        return self.finish(own, lookup, numbers)


def columns_of(expectations: Iterable[Expectation]) -> list[Column]:
    return [column for each in expectations for column in each.columns]
