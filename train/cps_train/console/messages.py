"""What the console takes from the gateways' messages.

Anyone who can write to the broker can send these, and a gateway may be older or newer than the console. So
text is cut and made printable, and a key that cannot be read is left out without costing the whole message.
"""

from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import FieldInfo

from cps_edge.alerts.alert import SEVERITIES, Severity
from cps_edge.alerts.evidence import MAX_PUBLISHED_RECORDS
from cps_edge.errors import BadInput, printable
from cps_edge.input.clock import parse_time

MAX_PAYLOAD = 1_000_000
MAX_ALERT = 100_000
PLAUSIBLE_TIMES = (86_400, 32e9)
"""Windows has no local time outside these."""
_LONGEST_TEXT = 1_000
_Message = TypeVar("_Message", bound=Struct)
Count = Annotated[int, Meta(ge=0, le=2**53)]


class Reason(Struct, omit_defaults=True):
    field: str
    value: float | str | None = None
    normal: tuple[float | str, ...] = ()
    check: str | None = None
    expected: tuple[float | None, float | None] | None = None
    detail: str | None = None


class Series(Struct):
    values: list[float | None]
    low: list[float | None] = []
    high: list[float | None] = []


class Track(Struct):
    source: str
    field: str
    times: list[float]
    values: list[float | None]


class SentCommand(Struct):
    time: float
    source: str
    values: dict[str, bool | float | str | None]


class Trend(Struct):
    times: list[float] = []
    fields: dict[str, Series] = {}
    witnesses: tuple[Track, ...] = ()
    commands: tuple[SentCommand, ...] = ()


class Finding(Struct):
    time: str
    source: str
    reason: Reason


class Findings(Struct):
    first: Finding
    worst: Finding
    latest: Finding


class Alert(Struct, omit_defaults=True, kw_only=True):
    """It is stored in this form too, so it is part of the database's format and not the gateway's class."""

    state: Literal["open", "update", "close"]
    incident: str
    source: str
    sources: tuple[str, ...] = ()
    label: str
    pattern: str | None = None
    time: str = ""
    started: str = ""
    recovered: str | None = None
    last_heard: str | None = None
    attack: bool = False
    severity: Severity | None = None
    worse: bool = False
    records: Count = 0
    confidence: float | None = None
    fields: tuple[str, ...] = ()
    reasons: tuple[Reason, ...] = ()
    findings: Findings | None = None
    trend: Trend | None = None
    closest: str | None = None
    technique: str | None = None
    location: str | None = None
    detail: str | None = None
    model: str | None = None
    evidence: str | None = None
    health: bool = False
    trial: bool = False
    sequence: str | None = None
    number: Count = 0

    @property
    def rank(self) -> int:
        """Its severity's position. Older gateways send none."""
        return SEVERITIES.index(self.severity or ("high" if self.attack else "medium"))

    @property
    def others(self) -> list[str]:
        """The sources that are involved, other than the likeliest cause."""
        return [each for each in dict.fromkeys(self.sources) if each != self.source]


class Listing(Struct):
    """A gateway's open incidents."""

    open: list[Alert]
    unlisted: Count = 0


class Device(Struct):
    state: str
    kind: str | None = None
    new: bool = False
    seconds_ago: float | None = None
    drifting: tuple[str, ...] = ()
    unguarded: tuple[str, ...] = ()


class Mute(Struct):
    until: str
    source: str | None = None
    label: str | None = None
    field: str | None = None
    reason: str | None = None


class Answer(Struct):
    order: str
    time: str
    result: Literal["done", "refused", "superseded"]
    detail: str = ""
    what: str = ""
    by: str = ""
    kind: str = ""
    number: Count = 0


class OrderReport(Struct):
    key: str
    previous: str | None = None
    packaged: str | None = None
    mutes: tuple[Mute, ...] = ()
    fields: dict[str, tuple[str, ...]] = {}
    answers: Annotated[tuple[Answer, ...], Meta(max_length=100)] = ()


class Numbering(Struct):
    sequence: str
    number: Count


class Status(Struct, omit_defaults=True):
    state: str
    instance: str = ""
    reason: str | None = None
    version: str | None = None
    model: str | None = None
    uptime: float | None = None
    shadow: bool = False
    open_incidents: Count | None = None
    latest_alert: Numbering | None = None
    watched_sources: Count = 0
    notes: tuple[str, ...] = ()
    mutes: tuple[Mute, ...] = ()
    orders: OrderReport | None = None
    sources: Annotated[dict[str, Device], Meta(max_length=1_000)] = {}


class Part(Struct):
    """Some of an incident's records."""

    version: Literal[1]
    incident: str
    first: Annotated[int, Meta(ge=0, lt=MAX_PUBLISHED_RECORDS)]
    records: list[dict[str, bool | int | float | str | None]]


def read(payload: bytes, kind: type[_Message]) -> _Message:
    """Raises `BadInput` if a key that cannot be done without is missing or unreadable."""
    if len(payload) > (limit := MAX_ALERT if kind is Alert else MAX_PAYLOAD):
        raise BadInput(f"it is over {limit:,} bytes")
    try:
        given = msgspec.json.decode(payload, type=dict[str, Any])
        found = {}
        for field in _fields(kind):
            if field.name in given:
                # Records are only ever trained on, so they stay as they were.
                value = (
                    given[field.name]
                    if (kind, field.name) == (Part, "records")
                    else _tamed(given[field.name])
                )
                with suppress(msgspec.ValidationError):
                    found[field.name] = msgspec.convert(value, field.type)
            if field.required and field.name not in found:
                raise BadInput(f"it has no readable `{field.name}`")
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise BadInput("it is not a JSON object") from None
    return kind(**found)


def moment(text: str | None) -> float | None:
    """A time that a gateway wrote, in epoch seconds, unless it is unreadable or implausible."""
    try:
        seconds = parse_time(text or "")
    except BadInput:
        return None
    return seconds if is_plausible(seconds) else None


def is_plausible(seconds: float) -> bool:
    return PLAUSIBLE_TIMES[0] < seconds < PLAUSIBLE_TIMES[1]


@cache
def _fields(kind: type[Struct]) -> tuple[FieldInfo, ...]:
    return msgspec.structs.fields(kind)


def _tamed(value: Any) -> Any:
    if isinstance(value, str):
        text = value[:_LONGEST_TEXT]
        return text if text.isprintable() else printable(text)
    if isinstance(value, list):
        return [_tamed(each) for each in value]
    if isinstance(value, dict):
        return {_tamed(key): _tamed(each) for key, each in value.items()}
    return value
