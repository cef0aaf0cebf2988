"""The stretches of a history that stand out, for the report and the terminal alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cps_edge.input.clock import format_time
from cps_train.evaluation.summary import Suspect

_SHOWN = 12
_LEFT_OUT = (
    "These stretches stand out and are rare, so they were left out and would alert if they came again. "
    "If one was normal, add this to the [[fields]] table of its field:"
)
_LEARNED = "These stretches count as normal but look like attacks. If they were, fit again with:"


class Group(NamedTuple):
    advice: str
    rows: list[tuple[Suspect, str]]
    """Each stretch, and the setting that reverses what was done with it."""


def suspect_groups(suspects: Sequence[Suspect]) -> Iterator[Group]:
    """All that were left out, and the longest of the others."""
    if left_out := [each for each in suspects if each.left_out]:
        yield Group(_LEFT_OUT, [(each, f"keep = [{format_time(each.start)}]") for each in left_out])
    longest = sorted((each for each in suspects if not each.left_out), key=lambda each: -each.rows)[:_SHOWN]
    if learned := sorted(longest, key=lambda each: each.start):
        yield Group(
            _LEARNED, [(e, f"--exclude {format_time(e.start)}/{format_time(e.end)}") for e in learned]
        )
