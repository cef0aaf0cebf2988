"""The `[input]` table of the config. docs/payloads.md describes each key."""

from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

from cps_edge.errors import BadInput

Format = Literal["json", "influx", "tags", "senml", "sparkplug"]
TextFormat = Literal["json", "influx", "tags", "senml"]
Streams = Literal["one", "per-topic"]
JoinMode = Literal["parts", "changes", "tags", "off"]

Scalar = bool | int | float | str
Paths = str | tuple[str, ...]
"""A dotted path into a message, or several to try in turn. The empty path is the object itself."""
Positive = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]

OPC_UA: Final = "opc-ua"
"""As `good`: every status code of the severity Good."""
MAX_TEXT = 512
"""Characters in a topic, a source, a field's name or a held value."""

_LIMITED = {
    "payload_bytes": "bytes in a payload",
    "nesting": "levels of nesting",
    "records": "records in a message",
    "values": "values in a message",
    "sources": "sources",
    "held_values": "held values",
}


class Table(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Conversion(Table, frozen=True, rename={"origin": "from"}):
    """How to compute a field from what the plant sends."""

    origin: str | tuple[str, str] | None = None
    """The plant's name for it, if that differs; or two 16-bit registers, the high word first."""
    type: Literal["int16", "int32", "uint32", "float32"] | None = None
    scale: float = 1.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        if isinstance(self.origin, tuple) != (self.type in ("int32", "uint32", "float32")):
            raise ValueError("a 32-bit `type` goes with two registers in `from`, and the reverse")


class Mapping(Table, frozen=True):
    """Where the values, source and time are in the messages of some topics."""

    topic: str = "#"
    format: TextFormat | None = None
    records: Paths = ""
    values: Paths = ""
    name: Paths = ()
    value: Paths = ()
    quality: Paths = ()
    good: tuple[Scalar, ...] | Literal["opc-ua"] = (True,)
    time: Paths = ()
    time_format: str | None = None
    skip: dict[str, tuple[Scalar, ...]] = {}
    source: Paths = ()
    field: str | None = None
    fields: dict[str, str | Conversion] = {}
    mode: JoinMode | None = None


class Joining(Table, frozen=True):
    mode: JoinMode | None = None
    """By default, what the plan says or the format implies."""
    wait: Annotated[float, Meta(gt=0, le=86_400)] = 0.5
    stale: Seconds | None = None


class Limits(Table, frozen=True):
    payload_bytes: Positive = 1_000_000
    nesting: Annotated[int, Meta(ge=1, le=100)] = 16
    records: Positive = 10_000
    values: Positive = 100_000
    sources: Positive = 10_000
    held_values: Positive = 200_000

    def passed_by(self, sources: int, held_values: int) -> str | None:
        """The limit that holding so much would break."""
        return (
            "sources" if sources > self.sources else "held_values" if held_values > self.held_values else None
        )

    def exceeded(self, limit: str) -> BadInput:
        what = _LIMITED[limit]
        return BadInput(f"over the limit of {getattr(self, limit)} {what} (input.limits.{limit})")


class InputSettings(Table, frozen=True):
    format: Format = "json"
    streams: Streams | None = None
    ignore: tuple[str, ...] = ()
    """Topic filters whose messages are not telemetry."""
    rebirth: bool = False
    """Ask a Sparkplug node for its births when they are missing, which is a write to the plant."""
    mapping: tuple[Mapping, ...] = ()
    join: Joining = Joining()
    limits: Limits = Limits()

    @property
    def default_topics(self) -> tuple[str, ...]:
        return ("spBv1.0/#",) if self.format == "sparkplug" else ("sensors/#", "controllers/#")
