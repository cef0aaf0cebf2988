"""What a historian says about its values: a value that it calls bad is missing."""

import re
from itertools import pairwise

import pandas as pd

from cps_edge.arrays import Mask
from cps_edge.errors import excerpt
from cps_train.data.cells import Cells, commonest, has_any, matches, unique
from cps_train.data.names import VALUE, column_key, has_word, is_named, listing

_STATUS = "quality|opcquality|qual|q|status|sts|valid(ity)?|good|(data)?integrity|questionable"
_GOOD_CODE = r"good.*|19[2-9]|2[01]\d|\{((ok|alarm|unackedalarm|overridden)[, ]*)+\}"
"""With the Good range of OPC's quality byte, and the flags under which Niagara's values are real."""
_GOOD = rf"(ok|valid)\b.*|{_GOOD_CODE}"
_BAD = r"(bad|uncertain|invalid).*|\{.*(down|fault|stale|disabled|null).*\}"
_MARKED = r"([-+]?\d[^{(\[]*?) *(?:(\{[a-z, ]+\})(?: @ \w+)?|[ (\[]((?:good|bad|uncertain)\w*)[)\]]?)"
"""`72.5 °F {ok} @ 10` or `0 (Bad)`."""


def is_status(cells: Cells) -> bool:
    """A few codes, under a name that says so or with a code for Good as the commonest."""
    code, share = commonest(cells)
    good = share > 0.5 and re.fullmatch(_GOOD, code, re.IGNORECASE)
    return cells.nunique() <= 20 and bool(good or has_word(str(cells.name), _STATUS))


def bad_rows(status: Cells, findings: list[str]) -> Mask:
    """Good is 0 to one historian and 1 or 192 to another. Where no code says which, it is the commonest."""
    good = matches(status, _GOOD + "|1|true|yes" * has_word(str(status.name), "valid(ity)?|good"))
    if not good.any():
        good = (status == commonest(status)[0]).to_numpy() & ~matches(status, _BAD)
    bad = ~good & ~matches(status, "")
    codes = listing(sorted(status[bad].unique())) or "none"
    findings.append(f"Bad codes in {excerpt(status.name)}: {codes}. Values so made missing: {bad.sum():,}.")
    return bad


def without_marks(cells: Cells, findings: list[str]) -> Cells:
    """The values of a column whose cells may carry their own status."""
    if not (has_any(cells, r"{(\[ ") and matches(cells, _MARKED).any()):
        return cells
    status = cells.str.replace(f"(?i)^{_MARKED}$", r"\2\3", regex=True).where(matches(cells, _MARKED), "")
    return cells.str.replace(f"(?i)^{_MARKED}$", r"\1", regex=True).mask(bad_rows(status, findings), "")


def apply_qualities(table: pd.DataFrame, free: list[str], findings: list[str]) -> None:
    """Each column of quality codes blanks its own column's bad values, and leaves the table.

    A pump's `Status` is a reading, so the codes must be a historian's.
    """
    named = [name for name in free if has_word(name, _STATUS)]
    codes = {name: unique(table[name]) for name in named}
    named = [n for n in named if matches(codes[n], _GOOD_CODE).any() and len(codes[n]) <= 20]
    named = [n for n in named if matches(codes[n], rf"{_GOOD_CODE}|{_BAD}|\d\d?").all()]
    columns = [name for name in table.columns if name not in named]
    values = [name for name in columns if is_named(name, VALUE)]
    before = {name: previous for previous, name in pairwise(table.columns) if len(named) > 1}
    tags = {_tag_in(name): name for name in columns if _tag_in(name)}
    for name in named:
        own = tags.get(_tag_in(name)) or before.get(name) or (values[0] if len(values) == 1 else None)
        if own in columns:
            table[own] = table[own].mask(bad_rows(table.pop(name), findings), "")


def _tag_in(name: str) -> str:
    """What `LT101 Value` and `LT101.Quality` have in common."""
    return re.sub(rf"\W*({_STATUS}|value)$", "", column_key(name))
