"""What the gateway says about an incident."""

from typing import Literal, get_args

from msgspec import Struct

from cps_edge.detect.verdict import Pattern, Reason

State = Literal["open", "update", "close"]
Severity = Literal["low", "medium", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

_HEALTH: dict[str, Severity] = {
    **dict.fromkeys(("no-input", "source-silent", "input-rejected", "bad-order"), "high"),
    **dict.fromkeys(("drift", "input-damaged", "evidence-failed", "incidents-lost"), "low"),
}
"""High where a source is not judged or an order is false, low where nothing is missed, and else medium."""


class Series(Struct):
    values: list[float | None]
    low: list[float | None]
    high: list[float | None]
    """Between these, each value was expected."""


class Track(Struct):
    """The latest values of another source's field."""

    source: str
    field: str
    times: list[float]
    values: list[float | None]


class SentCommand(Struct):
    time: float
    source: str
    values: dict[str, float | str | None]


class Trend(Struct, omit_defaults=True):
    times: list[float]
    """Epoch seconds."""
    fields: dict[str, Series]
    """Of the alert's `source`."""
    witnesses: tuple[Track, ...] = ()
    commands: tuple[SentCommand, ...] = ()


class Finding(Struct):
    time: str
    source: str
    score: float
    reason: Reason


class Findings(Struct):
    """The return to normal is none of them."""

    first: Finding
    worst: Finding
    latest: Finding


class Numbering(Struct):
    """A gateway's latest alert. A reader who has not had every number up to it has missed some."""

    sequence: str | None = None
    number: int = 0


class Alert(Struct, omit_defaults=True, kw_only=True):
    state: State
    incident: str
    source: str
    sources: tuple[str, ...] = ()
    """Every source that is involved, the likeliest cause first. An update may revise them, and `source`."""
    label: str
    pattern: Pattern | None = None
    time: str
    started: str | None = None
    recovered: str | None = None
    """When the readings came back, if they have. The close comes a while later."""
    last_heard: str | None = None
    """Of a silent source, if the gateway has heard it since it started."""
    attack: bool
    severity: Severity | None = None
    """An incident's highest so far. It is always sent: if it is not given, the label decides."""
    worse: bool = False
    """This update is sent because the incident has got much worse."""
    records: int = 0
    """How many were flagged so far."""
    confidence: float | None = None
    """The highest so far."""
    fields: tuple[str, ...] = ()
    reasons: tuple[Reason, ...] = ()
    findings: Findings | None = None
    trend: Trend | None = None
    closest: str | None = None
    technique: str | None = None
    family: str | None = None
    location: str | None = None
    detail: str | None = None
    model: str | None = None
    evidence: str | None = None
    """The name of the file that holds its records."""
    health: bool = False
    """It is about the detector's view of the plant, such as a silent source, and comes from no verdict."""
    trial: bool = False
    sequence: str | None = None
    number: int = 0
    """A gateway numbers its alerts from 1. After a crash it starts again, in a new `sequence`."""

    def __post_init__(self) -> None:
        self.severity = self.severity or _HEALTH.get(self.label if self.health else "", "medium")
