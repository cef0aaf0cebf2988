"""What becomes of each column, and why."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from cps_edge.arrays import Floats, Indices
from cps_edge.errors import UserError, excerpt
from cps_edge.input.recording import REF_KEY, SOURCE_KEY
from cps_edge.input.values import SWITCH_WORDS
from cps_train.data.cells import Cells, matches, sample, unique
from cps_train.data.clock import named_like_time, repeats_time
from cps_train.data.config import Config
from cps_train.data.names import find_column, find_columns, has_word, listing, natural_order, require_column
from cps_train.data.numbers import read_numbers
from cps_train.data.units import MEASURE

MOST_WORDS = 1000
_FEW = 10
_IDENTIFIER = "(uu|gu|row)?id|index|idx|row(num)?|record|sample|seq(uence)?|serial|no|nr|num(ber)?|unnamed"
_NOTES = "(note|remark|comment)s?|description|annotation"
_ACCOUNTING = r"\([\d.,]+\)|[\d.,]+-"
"""(7) or 7-: meant as numbers, so they must not pass for words."""

Use = Literal["number", "text", "label", "clock", "source", "dropped"]


@dataclass(frozen=True)
class Column:
    name: str
    use: Use
    reason: str = ""
    asked: bool = False
    """The settings chose this, so it is no news to the user."""

    def describe(self) -> str:
        fate = {"dropped": "is left out", "number": "holds numbers"}.get(self.use, f"is the {self.use}")
        return f"The column {excerpt(self.name)} {fate}{': ' if self.reason else ''}{self.reason}."


def plan_columns(
    table: pd.DataFrame, config: Config, times: Floats | None, series: Indices | None
) -> list[Column]:
    """In the order of a config's `columns`, else by name, so that the order in the file changes nothing."""
    listed = [found for name in config.columns if (found := find_column(name, table.columns))]
    names = list(dict.fromkeys([*listed, *sorted(table.columns, key=natural_order)]))
    keep, text, drop = (
        {require_column(name, names, f"--{flag}") for name in given}
        for flag, given in (("keep", config.keep), ("text", config.text), ("drop", config.drop))
    )
    settled = {name: Column(name, "dropped", "as asked", asked=True) for name in drop - keep}
    for name in find_columns((rule.column for rule in config.classes if rule.column), names) - keep:
        settled[name] = Column(name, "dropped", "another labelling of the same rows", asked=True)
    special: list[tuple[str | None, Use]] = [(config.label, "label"), (config.source, "source")]
    special += [(name, "clock") for name in config.time_columns]
    settled |= {name: Column(name, use) for name, use in special if name}
    if SOURCE_KEY in names and REF_KEY not in keep:
        settled.setdefault(REF_KEY, Column(REF_KEY, "dropped", "a recording's own identifier", asked=True))
    return [settled.get(n) or plan_column(table[n], n in keep, n in text, times, series) for n in names]


def plan_column(cells: Cells, kept: bool, text: bool, times: Floats | None, series: Indices | None) -> Column:
    name = str(cells.name)
    if sample(cells).empty and not text:
        return Column(name, "dropped", "it has no values")
    if not kept and repeats_time(cells, times):
        return Column(name, "dropped", "it holds times, which never come again")
    if text or is_text(cells):
        reason = _why_not_words(name, cells, kept)
        return Column(name, "dropped", reason) if reason else Column(name, "text")
    numbers = read_numbers(cells)
    if not kept and (reason := _why_not_numbers(name, numbers, series)):
        return Column(name, "dropped", reason)
    words = sorted(unique(cells[np.isnan(numbers)]))
    return Column(name, "number", f"its words count as missing values ({listing(words)})" if words else "")


def is_text(cells: Cells) -> bool:
    """A few status words do not turn numbers into text, but `auto` beside `on` and `off` does."""
    some = sample(cells)
    switches = some.str.lower().isin(SWITCH_WORDS).to_numpy()
    numbers = (~np.isnan(read_numbers(some)) | matches(some, f"{MEASURE}|{_ACCOUNTING}")) & ~switches
    if numbers.any():
        words = ~numbers & ~switches
        varied = some[numbers].nunique() > max(_FEW, some[words].nunique())
        return not varied and bool(words.mean() > 0.05)
    return not switches.all() or bool(np.isnan(read_numbers(unique(cells))).any())


def _why_not_words(name: str, cells: Cells, kept: bool) -> str | None:
    distinct = cells.nunique()
    if distinct > MOST_WORDS and kept:
        raise UserError(f"{excerpt(name)} has {distinct:,} different words and the limit is {MOST_WORDS:,}")
    if not kept and has_word(name, _NOTES, last=True):
        return "notes by people, which a live record will not have"
    if not kept and distinct > max(_FEW, (cells != "").sum() / 2):
        return "an identifier or a note: most rows have a text of their own"
    return f"free text: it has more than {MOST_WORDS:,} different words" if distinct > MOST_WORDS else None


def _why_not_numbers(name: str, numbers: Floats, sources: Indices | None) -> str | None:
    present = ~np.isnan(numbers)
    numbers = numbers[present]
    if len(numbers) < _FEW:
        return None
    by_source = numbers if sources is None else numbers[np.argsort(sources[present], kind="stable")]
    if _counts_rows(numbers) or _counts_rows(by_source):
        return "a row counter"
    distinct, whole = len(pd.unique(numbers)), (numbers == numbers.round()).all()
    named = has_word(name, _IDENTIFIER, last=True) and distinct > max(_FEW, len(numbers) / 2)
    if whole and (named or distinct == len(numbers) == np.ptp(numbers) + 1):
        return "an identifier"
    if named_like_time(name) and (np.diff(by_source) > 0).mean() > 0.95:
        return "elapsed time; if it is in seconds, --time makes it the clock"
    return None


def _counts_rows(numbers: Floats) -> bool:
    """A row counter goes on by one step. Run hours and totalisers pause, or rise unevenly."""
    steps = np.diff(numbers)
    still = steps == 0
    # A row that was exported twice is no pause.
    if still.mean() > 0.02 or (still[1:] & still[:-1]).any():
        return False
    steps = steps[~still]
    step = np.median(steps)
    even, onward = np.isclose(steps, step, rtol=1e-6, atol=0), steps * step > 0
    if abs(step) != 1:
        return bool(even.all())
    # It may skip deleted rows and restart with each batch, but it does not turn round as a ramp does.
    turns = (steps == -step).sum() * 10 > (~onward).sum()
    return bool(onward.mean() >= 0.7 and even.sum() >= 0.9 * onward.sum() and not turns)
