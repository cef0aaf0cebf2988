"""What a model file says about itself. docs/model-format.md gives an overview."""

from itertools import zip_longest
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from cps_edge.errors import UserError
from cps_edge.input.plan import Plan
from cps_edge.model.commands import CommandTopic
from cps_edge.model.lessons import Lesson
from cps_edge.model.links import LINK_CHECKS, Link, Witness

# Raise FORMAT whenever an older gateway would misread a new file, and keep reading every earlier one.
FORMAT = 3
METADATA_KEY = "cps-detect"
UNKNOWN = "unknown"
SPANS = (1, 4, 16, 64)
"""A check's error is averaged over about so many records, and each average has its own limits."""
MOST_HEADROOM = 2.0

Role = Literal["reading", "state", "setting", "command", "counter", "angle", "housekeeping"]
Count = Annotated[int, Meta(ge=1, le=100_000)]
Index = Annotated[int, Meta(ge=0)]
Seconds = Annotated[float, Meta(gt=0)]
Size = Annotated[float, Meta(ge=0)]


class Part(Struct, frozen=True, omit_defaults=True):
    pass


class Field(Part, frozen=True):
    """One input of the model. Its figures describe the normal training rows, as encoded."""

    name: str
    vocabulary: tuple[str, ...] | None = None
    """The words of a text field; each is encoded as its position."""
    required: bool = True
    """Training never saw it missing, so a record without it is rejected."""
    low: float | None = None
    high: float | None = None
    typical: float | None = None
    spread: float = 0.0
    step: float = 0.0
    """The last decimal place that the history uses, such as 0.01; 0 if it looks unrounded."""
    usual: tuple[str, ...] = ()
    """The commonest words of a text field."""
    held: bool = False
    """It is sent only now and then, so a gateway that has just started may not know it."""
    role: Role | None = None
    fault_codes: tuple[float, ...] = ()
    """Values that stand for a failed reading, and are taken as missing."""
    fastest: float = 0.0
    """The most that a counter has risen in a second, which tells a reset from a rollback."""


class Class(Part, frozen=True):
    name: str
    kind: Literal["normal", "attack", "fault"]
    family: str | None = None
    location: str | None = None
    technique: str | None = None
    """Its id in ATT&CK for ICS."""


ContextKind = Literal[
    "last",
    "previous",
    "change",
    "rate",
    "mean",
    "deviation",
    "volatility",
    "novelty",
    "since_change",
    "since_seen",
    "absence",
    "before",
    "step",
    "past_step",
    "stride",
    "past_mean",
    "switched",
    "duration",
    "stillness",
    "day_sine",
    "day_cosine",
    "weekend",
    "time_of_day",
    "rise",
    "past_volatility",
    "repeats",
]


class ContextFeature(Part, frozen=True):
    """A column computed from a stream's past. `cps_edge.detect.features` defines the kinds."""

    kind: ContextKind
    field: Index
    """A position in `Kind.watched`."""
    span: Count = 1
    typical: float | None = None


class ContextPlan(Part, frozen=True):
    gap: Field
    """The seconds since the stream's previous record, which is treated as one more field."""
    features: tuple[ContextFeature, ...]
    max_gap: Seconds
    """The record after a longer gap is judged alone."""
    warmup: Count
    """So many records of a fresh stream are judged alone."""
    repeat: Field | None = None
    """If given, another: 1 where all of a record's values are those of a recent one, as in a replay."""
    timezone: str | None = None
    """The IANA name of the zone that times of day are in. By default, UTC."""

    @property
    def derived(self) -> tuple[Field, ...]:
        return (self.gap, self.repeat) if self.repeat else (self.gap,)


class Check(Part, frozen=True):
    """One expectation of normal behaviour, and one column of the graph's `deviations`."""

    kind: str
    fields: Annotated[tuple[Index, ...], Meta(min_length=1)]
    """Positions in `Kind.watched`: the field that is checked, then those it is predicted from."""
    values: tuple[Index, Count] | None = None
    """For a check on a set of values: where they start in a baseline's parameters, and how many there are."""
    scale: tuple[Index, Index] | None = None
    """A column of the graph's input and a parameter. Their product divides the error, if it is over 1."""


class Decision(Part, frozen=True):
    """How the graph's outputs become a label. The defaults choose the likeliest class."""

    costs: tuple[tuple[float, ...], ...] | None = None
    """True class by row, verdict by column."""
    threshold: float = 0.0
    """A record is flagged when that saves more expected cost than this."""
    warmup_threshold: float = 0.0
    names_failures: bool = False
    """A record that fails a check is flagged anyway. If its likeliest class is abnormal, it gets a name."""


class AlertRule(Part, frozen=True):
    """When flagged records become an incident, counted in records of one source."""

    flags: Count = 3
    window: Count = 5
    quiet: Count = 30
    """So many records without a flag close the incident."""
    certain: float = 0.95
    """One record of a trained class opens an incident by itself at this confidence."""
    lone_unknown: bool = True
    """So does one `unknown` record that is far beyond normal."""
    evidence: float | None = None
    """So do two or more of the last five records whose scores add up to this; by default, to `flags`."""
    likely: float = 0.0
    """Flags open an incident by their number only if one of them has this confidence."""


class SelfTest(Part, frozen=True):
    rows: tuple[tuple[float | None, ...], ...] = ()
    outputs: dict[str, tuple[tuple[float | None, ...], ...]] = {}
    parameters: tuple[float, ...] = ()
    """The baseline that the rows were judged by, if it was not the kind's default."""


class Provenance(Part, frozen=True):
    recipe: str
    version: str
    seed: int = 0
    rows: int = 0
    digest: str = ""
    """Of the encoded training rows, so that it does not depend on how the file was saved."""
    config: dict[str, Any] = {}
    """How the history was read; `evaluate` reads other files the same way."""
    budget: dict[str, Any] = {}
    options: dict[str, Any] = {}
    """The recipe's overrides."""
    scored_on: str = ""
    confusion: tuple[tuple[int, ...], ...] = ()
    """Counts on the `scored_on` rows: true class by row, verdict by column."""


class Range(Struct, frozen=True, array_like=True):
    """What one source's normal rows say about a number."""

    low: float
    high: float
    typical: float
    spread: float


class Limits(Struct, frozen=True, array_like=True, omit_defaults=True):
    """Where one check's error may lie for one source."""

    centre: float = 0.0
    below: tuple[Size, ...] = ()
    above: tuple[Size, ...] = ()
    """How far its average over each of SPANS may be from the centre. 0, or no entry, is no limit."""
    usual: Size = 0.0
    """Its root mean square score in training, against which a score below 1 can still be telling."""
    room: Size = 0.0
    """The margin: the ratio of the limits to the largest error in training. With 0 they never widen."""
    follows: Size = 0.0
    """The seconds in which the centre follows a lasting error. With 0 it stays."""
    strayed: Size = 0.0
    """How far the centre would have drifted in training, had it followed the errors."""
    wanders: bool = False
    """Both limits move with the centre. Otherwise only the limit on the side that it moves to does."""
    headroom: Annotated[float, Meta(ge=0, le=MOST_HEADROOM)] = 0.0
    """The limits stretch to so many times a day's largest error. By default it is `room`, up to 1.4."""


class Coverage(Part, frozen=True):
    """Which simulated tampering with one field of one source opened an incident. None is not caught."""

    field: str
    bias: float | None = None
    """The smallest, in the field's units."""
    bias_seconds: float | None = None
    ramp_per_hour: float | None = None
    """The slowest."""
    ramp_seconds: float | None = None
    caught: tuple[str, ...] = ()
    missed: tuple[str, ...] = ()
    """A sort of tampering that is in neither was not tried. Formats 1 and 2 list only what was caught."""
    passed: float | None = None
    """The largest error that raised no alert, in the field's units."""


class Baseline(Part, frozen=True):
    """What is normal for one source."""

    interval: Seconds | None = None
    """The mean time between its records."""
    gaps: tuple[float, Seconds] | None = None
    """The shortest time between them, and its own `ContextPlan.max_gap`."""
    ranges: tuple[Range | None, ...] = ()
    """For each field. Without them, the kind's own figures hold."""
    parameters: tuple[float, ...] = ()
    """Its weights and allowed values, which the graph takes beside each of its rows."""
    limits: tuple[Limits | None, ...] = ()
    """For each check, or None where it is not checked so. Format 1 has none: its graph gives scores."""
    period: tuple[float, float] | None = None
    """The times of the first and last record that the limits were learned from."""
    important: tuple[Index, ...] = ()
    """The fields whose alerts rank one severity higher."""
    coverage: tuple[Coverage, ...] = ()
    witnesses: tuple[Witness, ...] = ()
    links: tuple[Link, ...] = ()
    shifts: tuple[tuple[Index, float], ...] = ()
    """After a lasting change, some columns of the graph's input and what is taken off each."""


class Kind(Part, frozen=True, kw_only=True):
    """The detector of all sources that have the same fields."""

    name: str = ""
    fields: Annotated[tuple[Field, ...], Meta(min_length=1)]
    classes: Annotated[tuple[Class, ...], Meta(min_length=1)]
    """The normal class comes first."""
    time_field: str | None = None
    source_field: str | None = None
    baselines: dict[str, Baseline] = {}
    """By source. There are none if the history did not name its sources."""
    default: Baseline = Baseline()
    """For a source without a baseline of its own."""
    context: ContextPlan | None = None
    checks: tuple[Check, ...] = ()
    clearing: Count = 10
    """So many records after its cause has gone, a score is back under 1."""
    decision: Decision = Decision()
    alerts: AlertRule = AlertRule()
    provenance: Provenance
    selftest: SelfTest = msgspec.field(default_factory=SelfTest)

    @property
    def watched(self) -> tuple[Field, ...]:
        """What a verdict can blame: the fields, and those that context derives from whole records."""
        return (*self.fields, *self.context.derived) if self.context else self.fields

    def fields_of(self, baseline: Baseline) -> tuple[Field, ...]:
        """`watched`, with a source's own figures."""
        return tuple(
            replace(field, **asdict(own)) if own else field
            for field, own in zip_longest(self.watched, baseline.ranges)
        )

    @property
    def context_features(self) -> tuple[ContextFeature, ...]:
        return self.context.features if self.context else ()

    @property
    def graph_checks(self) -> int:
        """How many of the checks, from the first, are columns of the graph's `deviations`."""
        return sum(each.kind not in LINK_CHECKS for each in self.checks)

    @property
    def width(self) -> int:
        """Columns of the graph's input: the watched fields, then the context features."""
        return len(self.watched) + len(self.context_features)

    def __post_init__(self) -> None:
        kinds = [each.kind for each in self.classes]
        if kinds[0] != "normal" or "normal" in kinds[1:]:
            raise ValueError("the first class, and no other, must be the normal one")
        used = [index for check in self.checks for index in check.fields]
        used += [feature.field for feature in self.context_features]
        if max(used, default=0) >= len(self.watched):
            raise ValueError("a check or context feature refers to a field that does not exist")
        scales = [check.scale for check in self.checks if check.scale]
        if any(column >= self.width or at >= len(self.default.parameters) for column, at in scales):
            raise ValueError("a check's scale refers to a column or parameter that does not exist")
        costs = self.decision.costs
        if costs is not None and {len(costs), *map(len, costs)} != {len(kinds)}:
            raise ValueError("the cost matrix does not match the classes")
        if any(len(row) != self.width for row in self.selftest.rows):
            raise ValueError("the self-test rows do not match the fields")
        for each in self.baselines.values():
            if len(each.parameters) != len(self.default.parameters) or len(each.ranges) > len(self.fields):
                raise ValueError("a baseline does not match its kind")
        for each in (self.default, *self.baselines.values()):
            spans = [len(side) for own in each.limits if own for side in (own.below, own.above)]
            if any(column >= self.width for column, _ in each.shifts):
                raise ValueError("a baseline shifts a column that does not exist")
            if len(each.limits) not in (0, len(self.checks)) or max(spans, default=0) > len(SPANS):
                raise ValueError("a baseline's limits do not match the checks")


class Manifest(Part, frozen=True):
    format: int
    kinds: Annotated[tuple[Kind, ...], Meta(min_length=1)]
    plan: Plan | None = None
    """How the site's messages become records, if the model was fitted on a log."""
    commands: tuple[CommandTopic, ...] = ()
    lessons: tuple[Lesson, ...] = ()

    @property
    def kind(self) -> Kind:
        """For what makes sense of one kind only."""
        if len(self.kinds) > 1:
            raise UserError(f"this needs a model of one kind of device, and this one has {len(self.kinds)}")
        return self.kinds[0]
