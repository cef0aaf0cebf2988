"""What a model says of the incidents that a person has judged."""

from typing import Any, Literal

from msgspec import Struct

from cps_edge.model.commands import CommandTopic


class Mark(Struct, frozen=True, omit_defaults=True):
    """How far one field may go in an event."""

    source: str
    field: str
    way: str = ""
    """How it fails, where size alone does not say: a check such as `frozen`, or a trained class."""
    score: float | None = None
    """The highest."""
    range: tuple[float, float] | None = None
    values: tuple[float | str | None, ...] = ()
    """For codes and words, which have no size."""
    side: int = 0
    """1 if it must be too high, and -1 if too low."""


class Replaced(Struct, frozen=True):
    """A baseline as it was before a lesson moved it, so that the lesson can be undone."""

    kind: str
    source: str | None
    baseline: dict[str, Any]


class Lesson(Struct, frozen=True, omit_defaults=True):
    id: str
    """That of the incident that it was taught from."""
    answer: Literal["false", "attack", "fault", "new-normal"]
    about: str
    """In words."""
    name: str = ""
    """Of an attack or a fault."""
    family: str | None = None
    location: str | None = None
    technique: str | None = None
    cue: Mark | None = None
    """What the event begins with. A new normal has none, since the baselines themselves have moved."""
    marks: tuple[Mark, ...] = ()
    seconds: float | None = None
    """The longest that it may last."""
    pause: float = 0.0
    """After so many seconds without a flag, the next one belongs to a new event."""
    baselines: tuple[Replaced, ...] = ()
    commands: tuple[CommandTopic, ...] = ()
    """Like `baselines`, as they were before."""
