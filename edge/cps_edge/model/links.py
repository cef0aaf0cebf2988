"""What a model says of the sources that vouch for each other."""

from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from msgspec import Struct

LEVEL_CHECK, STEP_CHECK = "neighbours", "neighbour-steps"
LINK_CHECKS = (LEVEL_CHECK, STEP_CHECK)
"""These come last among a kind's checks. Their errors come from links, and not from the graph."""

View = Literal["last", "before", "mean", "step", "past_step"]
"""What a record sees of a field: its last value; that at the record before; its mean over the time between;
the first less the second; and that step, one record earlier."""
VIEWS: tuple[View, ...] = get_args(View)
CALENDAR = ("sine", "cosine", "second sine", "second cosine", "weekend")
"""They follow the witnesses' views among a link's inputs."""


class Witness(Struct, frozen=True, array_like=True):
    """A field that a source's links use. Its own fields are among them."""

    source: str
    field: str
    age: float
    """The seconds for which a value is good."""
    together: bool = False
    """It reports in the same round as the source, a moment before or after."""
    lowest: float | None = None
    highest: float | None = None
    """Beyond these the history has only a rare mode, such as a surge, of which no link has learned enough."""
    usual: tuple[float, float] | None = None
    """The range in which links were fitted on it."""


class Link(Struct, frozen=True, array_like=True):
    """One of a source's values or steps, predicted from other sources.

    An input is a position among the `VIEWS` of each witness in turn, followed by the `CALENDAR`.
    """

    check: int
    target: int
    inputs: tuple[int, ...]
    weights: tuple[float, ...]
    offsets: tuple[float, ...]
    """With one, the weighted inputs are added to it. With one for each, the prediction is their median."""
    growth: float = 0.0
    """Errors are divided by one and so many times the prediction, since noise may grow with the level."""

    @property
    def is_late(self) -> bool:
        """It checks the record before, for which the witnesses that report in the same round are known."""
        return VIEWS[self.target % len(VIEWS)] in ("before", "past_step")

    def involved(self, witnesses: Sequence[Witness]) -> Iterator[tuple[str, str, View, float]]:
        """The source, field and view of its target and then each input, and how each moves its error."""
        # One peer of several cannot move their median far.
        factors = (1.0, *(-weight / len(self.offsets) for weight in self.weights))
        for at, factor in zip((self.target, *self.inputs), factors, strict=True):
            number, view = divmod(at, len(VIEWS))
            if number < len(witnesses):
                yield witnesses[number].source, witnesses[number].field, VIEWS[view], factor

    def others(self, witnesses: Sequence[Witness]) -> list[tuple[str, str]]:
        """The source and field of its witnesses on other sources, the most telling first."""
        (own, *_), *inputs = self.involved(witnesses)
        return list(dict.fromkeys((source, field) for source, field, *_ in inputs if source != own))
