"""What the gateway says about an incident."""

from typing import Literal, get_args

from msgspec import Struct

from cps_edge.detect.verdict import Reason

State = Literal["open", "update", "close"]
Severity = Literal["low", "medium", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

_HEALTH: dict[str, Severity] = {
    **dict.fromkeys(("no-input", "source-silent", "input-rejected"), "high"),
    **dict.fromkeys(("drift", "input-damaged", "evidence-failed", "incidents-lost"), "low"),
}
"""High where a source is not judged at all, and low where nothing is missed. The rest are medium."""


class Series(Struct):
    values: list[float | None]
    low: list[float | None]
    high: list[float | None]
    """Between these, each value was expected."""


class Trend(Struct):
    times: list[float]
    """Epoch seconds."""
    fields: dict[str, Series]


class Alert(Struct, omit_defaults=True, kw_only=True):
    state: State
    incident: str
    source: str
    sources: tuple[str, ...] = ()
    """Every source that is involved, if there are several."""
    label: str
    time: str
    started: str | None = None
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

    def __post_init__(self) -> None:
        self.severity = self.severity or _HEALTH.get(self.label if self.health else "", "medium")
