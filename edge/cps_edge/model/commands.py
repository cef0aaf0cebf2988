"""What a model says of each topic that carries commands."""

import msgspec
from msgspec import Struct


class Place(Struct, frozen=True, omit_defaults=True):
    source: str
    field: str

    def __str__(self) -> str:
        return f"{self.field} of {self.source}"


class Allowed(Struct, frozen=True, omit_defaults=True):
    """What one field of a command may say: one of a few values, or else a number in a range."""

    values: tuple[float | str, ...] = ()
    range: tuple[float, float] | None = None


class Condition(Struct, frozen=True, omit_defaults=True):
    """Where some value was whenever an action came."""

    place: Place | None
    """None is the time of day, in seconds, and then a band may run on past midnight."""
    usual: tuple[float, float]
    allowed: tuple[float, float]
    age: float = 0.0


class Response(Struct, frozen=True, omit_defaults=True):
    place: Place
    threshold: float
    rises: bool
    seconds: float
    """How long to wait for it."""
    exclusive: bool = False
    """The field never made that move unless it was told to."""


class Action(Struct, frozen=True, omit_defaults=True):
    """A command that changes a field to a value, or with no field, that turns more (1) or fewer (-1) on."""

    field: str | None
    value: float | str
    seen: int
    conditions: tuple[Condition, ...] = ()
    """A few commands cannot tell the cause from what goes with it, so it is enough that one holds."""
    response: Response | None = None


class Rule(Struct, frozen=True, omit_defaults=True):
    """The engineer's: a command must not have this value while a field is above or below a limit."""

    field: str
    value: float | str | None
    place: Place
    limit: float | Place
    above: bool


class CommandTopic(Struct, frozen=True, omit_defaults=True):
    topic: str
    source: str
    fields: dict[str, Allowed]
    actions: tuple[Action, ...] = ()
    rules: tuple[Rule, ...] = ()
    latest: dict[str, float | str] = msgspec.field(default_factory=dict)
    """The settings that the history ended with, for rules that refer to them."""
    switches: tuple[str, ...] = ()
    """The fields that are on or off."""
