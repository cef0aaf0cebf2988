"""What the gateway says about a record."""

from typing import Literal

from msgspec import Struct

Pattern = Literal[
    "frozen",
    "replay",
    "false-reading",
    "process-change",
    "setting-change",
    "unexpected-command",
    "command-ignored",
    "flood",
    "unclear",
]


class Reason(Struct, omit_defaults=True, gc=False):
    field: str
    value: float | str | None
    normal: tuple[float | str, ...]
    """The lowest and highest value of normal history, or a text field's usual words."""
    check: str | None = None
    """The check that the field failed, or `classifier` if it only weighed in a trained class."""
    expected: tuple[float, float] | None = None
    """Where the value should have been in this record, if the check predicts a number."""
    detail: str | None = None
    """What was expected and what was seen, in words."""


class Verdict(Struct, omit_defaults=True, gc=False, kw_only=True):
    key: str
    ref: str | int | float | None = None
    source: str
    time: str
    label: str
    attack: bool
    confidence: float
    model: str
    pattern: Pattern | None = None
    closest: str | None = None
    fault: bool = False
    family: str | None = None
    location: str | None = None
    reasons: tuple[Reason, ...] = ()
    missing: tuple[str, ...] = ()
    """Required fields that the record lacked. It was judged by the checks that do not need them."""
    muted: bool = False
    lesson: str | None = None
    """The id of the lesson that muted or named it."""
