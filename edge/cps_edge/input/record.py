"""What moves along the record path."""

from typing import Any, NamedTuple

from msgspec import Struct


class Message(Struct, gc=False):
    topic: str
    payload: bytes
    arrived: float
    """Epoch seconds. They give the time of day and nothing else, since a gateway's wall clock can jump."""
    retained: bool = False
    qos: int = 0
    monotonic: float = 0.0
    """When it arrived by the monotonic clock, which ages and pauses go by."""
    trusted: bool = False
    """It is a row from the user's own file, and so is believed about its source and its time."""


class Record(Struct, gc=False):
    """One row of a source's values, by field name."""

    key: str
    source: str
    time: float
    """Epoch seconds: its own time, or else that of its arrival."""
    values: dict[str, Any]
    monotonic: float
    arrived: float
    ref: str | int | float | None = None
    timed: bool = True
    """Whether `time` is its own."""
    qos: int = 0
    error: str | None = None
    """Why it could not be read, or with values, why some are absent."""
    aside: bool = False
    """It is late or outside its source's rounds, so it is judged by itself and does not enter the source's
    past."""
    partial: bool = False
    """It is not meant to have the source's other fields."""
    others: tuple[str, ...] = ()
    """Some names of the fields that the model has no use for."""
    replaces: str | None = None
    """What its source was called until now."""
    trusted: bool = False
    """It comes from the user's own file, so its own time stands for that of its arrival."""
    shift: float = 0.0
    """Seconds to add to its local time: an hour either way, if its payload's offset shows that the plan's
    zone is wrong about summer time."""
    command: str | None = None
    """If it is a command and no reading, its topic."""

    @property
    def stamp(self) -> tuple[str, float | None]:
        """Tells it from a later copy of the same message, and is the same each time a file is judged."""
        return self.key, None if self.trusted else self.arrived


class Notice(NamedTuple):
    """Something that a message showed about its source, for a health alert."""

    monotonic: float
    source: str
    label: str
    detail: str
    fields: tuple[str, ...] = ()


class Rejection(Struct, omit_defaults=True, gc=False, kw_only=True):
    """Input that got no verdict, and why."""

    key: str
    ref: str | int | float | None = None
    source: str
    time: str
    error: str
