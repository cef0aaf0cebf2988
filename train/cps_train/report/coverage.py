"""A model's coverage in words, for the report and the terminal alike."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cps_edge.input.clock import format_duration
from cps_edge.model.commands import CommandTopic, Place
from cps_edge.model.manifest import Coverage, Field, Kind
from cps_train.data.names import listing
from cps_train.evaluation.trials import RECORDS, SORTS, sorts_for
from cps_train.report.neighbours import witnesses_by_field

METHOD = (
    "The tampering is simulated: one device's held-out rows were changed, while the others told the truth, "
    f"and sent through the gateway's code. It counts as caught if it opened an alert within {RECORDS} "
    "records at both of the places where it was tried. What only its commands, or the checks on "
    "other devices, would notice is not counted."
)
OTHER_SORTS = SORTS[2:]
_SMALL_SHARE = 0.1


@dataclass(frozen=True)
class Tested:
    """One field of one source."""

    source: str
    name: str
    """With its source's, where there are several."""
    field: Field
    coverage: Coverage
    witnesses: Sequence[str]
    responds: bool
    """It is the known response to a command."""

    def result(self, sort: str) -> str:
        if sort in self.coverage.caught:
            return "caught"
        if sort in self.coverage.missed:
            return "missed"
        return "not tried" if sort in sorts_for(self.field) else "does not apply"

    @property
    def untried(self) -> list[str]:
        return [each for each in SORTS if self.result(each) == "not tried"]

    @property
    def share(self) -> float:
        """The largest error that passed, as a share of its normal range, and at most 1."""
        passed = self.coverage.passed
        if passed is None:  # Formats 1 and 2 give only the smallest bias that did not pass.
            passed = self.coverage.bias or (0.0 if self.coverage.caught else math.inf)
        span = 0.0 if self.field.vocabulary else (self.field.high or 0.0) - (self.field.low or 0.0)
        return min(passed / span, 1.0) if span else float(passed > 0)

    @property
    def advice(self) -> str:
        if self.field.role == "housekeeping":
            return "Nothing, unless the plant depends on it"
        if not self.coverage.caught:
            return "Your own limits, or a longer history"
        if self.share <= _SMALL_SHARE:
            return ""
        if self.responds:
            return "Its commands check it too, which was not simulated"
        if self.field.role in ("state", "setting", "command") or self.field.vocabulary:
            return "Its commands on MQTT, or a reading that it moves"
        if self.witnesses:
            return "A closer witness, or a longer history"
        return "A related measurement as a witness"


@dataclass(frozen=True)
class Covered:
    """Of one or more kinds."""

    sources: dict[str, list[Tested]]
    unmeasured: list[str]

    @property
    def fields(self) -> list[Tested]:
        """The weakest first. Housekeeping comes last, since little hangs on it."""
        return sorted(
            (each for own in self.sources.values() for each in own),
            key=lambda each: (
                each.field.role == "housekeeping",
                bool(each.coverage.caught),
                -each.share,
                -len(each.coverage.missed),
            ),
        )

    @property
    def unprotected(self) -> list[str]:
        return [each.name for each in self.fields if not each.coverage.caught]

    @property
    def complete(self) -> int:
        """On so many fields, every sort that applies was tried and caught."""
        return sum(not (each.coverage.missed or each.untried) for each in self.fields)

    def summary(self) -> str:
        fields = self.fields
        missed = sum(bool(each.coverage.missed) for each in fields)
        parts = {
            "every sort was caught on": self.complete,
            "some sorts were missed on": missed,
            "some could not be tried on": len(fields) - self.complete - missed,
        }
        counts = "; ".join(f"{words} {count:,}" for words, count in parts.items() if count)
        return f"Simulated tampering with {len(fields):,} field{'s' * (len(fields) > 1)}: {counts}."

    def gaps(self) -> list[str]:
        lists = {
            "Unprotected, since no simulated tampering up to their range's size was caught": self.unprotected,
            "Not tried, because a large site is only sampled, or for too few quiet rows": self.unmeasured,
        }
        return [f"{words}: {listing(names)}." for words, names in lists.items() if names]


def covered(kinds: Iterable[Kind], commands: Sequence[CommandTopic] = ()) -> Covered:
    responses = {each.response.place for topic in commands for each in topic.actions if each.response}
    sources = {
        name: (kind, baseline)
        for kind in kinds
        if kind.default.limits
        for name, baseline in (kind.baselines or {kind.name: kind.default}).items()
        if baseline.coverage or len(kind.classes) == 1  # Labelled attacks speak for themselves.
    }
    tested, unmeasured = {}, []
    for name, (kind, baseline) in sources.items():
        prefix, coverage = f"{name} " * (len(sources) > 1), baseline.coverage
        if coverage:
            witnesses = witnesses_by_field(kind, baseline)
            tested[name] = [
                Tested(
                    name,
                    prefix + field.name,
                    field,
                    own,
                    witnesses[field.name],
                    Place(name, field.name) in responses,
                )
                for field, own in zip(kind.fields_of(baseline), coverage, strict=False)
            ]
        rest = [prefix + each.name for each in kind.fields[len(coverage) :]]
        unmeasured += [name] if prefix and not coverage else rest
    return Covered(tested, unmeasured)


class Change(NamedTuple):
    name: str
    old: str
    new: str
    worse: bool


def changes(old: Iterable[Kind], new: Iterable[Kind]) -> Iterator[Change]:
    """Calling something normal widens a device's limits, which can hide tampering that was caught before."""
    before, after = (
        {
            (each.source, each.field.name): each.coverage
            for own in covered(kinds).sources.values()
            for each in own
        }
        for kinds in (old, new)
    )
    for (source, field), now in after.items():
        was, where = before.get((source, field), now), f"{field} of {source}" if source else field
        if was.bias != now.bias:
            sizes = ["None" if each.bias is None else f"{each.bias:g}" for each in (was, now)]
            worse = (now.bias or math.inf) > (was.bias or math.inf)
            yield Change(f"Smallest simulated offset caught in {where}", sizes[0], sizes[1], worse)
        for lost in (each for each in was.caught if each in now.missed and each != "bias"):
            yield Change(f"Simulated {lost} in {where}", "Caught", "Missed", True)


def size_and_delay(tested: Tested, sort: str) -> tuple[str, str]:
    """Of a bias or a ramp."""
    own = tested.coverage
    size, seconds = (own.bias, own.bias_seconds) if sort == "bias" else (own.ramp_per_hour, own.ramp_seconds)
    if size is None:
        return tested.result(sort), ""
    return f"{size:g}", "" if seconds is None else format_duration(seconds) if seconds else "at once"
