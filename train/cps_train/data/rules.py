"""What the engineer forbids: the config's `[[commands]]` tables."""

from msgspec import Struct


class Where(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    source: str
    field: str


class State(Where, frozen=True):
    above: float | Where | None = None
    below: float | Where | None = None

    def __post_init__(self) -> None:
        if (self.above is None) == (self.below is None):
            raise ValueError("give either `above` or `below`")


class CommandRule(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    to: str
    """The source that is commanded, or the command's topic."""
    field: str
    value: bool | float | str | None = None
    """By default, any."""
    never_while: State
