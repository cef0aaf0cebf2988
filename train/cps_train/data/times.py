"""Reading a column of times, in any of the ways that historians and spreadsheets spell them."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from cps_edge.arrays import Floats, Mask
from cps_edge.errors import UserError
from cps_edge.input.clock import DAY
from cps_train.data.cells import Cells, by_distinct, gaps, locate, matches
from cps_train.data.config import Config
from cps_train.data.numbers import PLAIN, read_numbers
from cps_train.data.zones import offset_of

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)|(?:19|20)\d\d[01]\d[0-3]\d"
    rf"|\d{{1,4}}[-/. ]*{_MONTH}[-/., ]*\d{{1,4}}|{_MONTH}\.? \d\d?,? \d{{4}}"
)
MOMENT = (
    rf"(?:[a-z]{{3,9}},? )??(?P<date>{DATE})(?:(?:t|_|,? +)?(?P<hour>\d\d?)(?:[:.]?(?P<minute>\d\d)"
    r"(?:[:.]?(?P<second>\d\d)(?:[.,:](?P<part>\d+))?)?)? ?(?P<half>[ap]m)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<zone>[-+]\d\d?):?(?P<zone_minute>\d\d)?)?(?: ?[\[(]?(?P<name>[a-z][a-z_/]+)[\])]?)?)?"
)
CTIME = r"\w{3} (\w{3}) +(\d\d?) ([\d:]{8}(?: \w+)?) (\d{4})"
"""Sat Mar 14 08:00:00 CET 2026, as Java and `date` write it."""
MIDNIGHT = r"[ T]00:00(:00(\.0+)?)?"
COMPACT = r"(19|20)\d\d[01]\d[0-3]\d(\d{6})?"
"""20260105 or 20260105093000, which would also pass for numbers."""
EPOCH_UNITS = (1, 10**3, 10**6, 10**9)
_SPREADSHEET_EPOCH = 25569
_CLEAR_DATES = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%Y %b %d")
_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}


class Written(NamedTuple):
    """A column of times as the file has them."""

    seconds: Floats
    """Since 1970: in UTC where there is an offset, and otherwise by the wall clock. NaN for an empty cell."""
    offsets: Floats
    """Seconds east of UTC, or NaN."""

    @property
    def local(self) -> Mask:
        return np.isnan(self.offsets) & np.isfinite(self.seconds)


def read_times(cells: Cells, config: Config) -> Written:
    """The column's name may give the zone, as in `Time (UTC)` or `Date Time, GMT-05:00`."""
    times, offsets = np.full((2, len(cells)), np.nan)
    numeric = matches(cells, PLAIN) & ~matches(cells, COMPACT)
    written = ~numeric & ~gaps(cells)
    if numeric.any():
        times[numeric], offsets[numeric] = _from_numbers(read_numbers(cells[numeric]))
    if written.any():
        times[written], offsets[written] = _from_text(cells[written], config)
    if named := re.search(r"(?:utc|gmt)(?![a-z]) ?(?:([-+])(\d\d?):?(\d\d)?)?", str(cells.name).lower()):
        sign, hours, minutes = named.groups("0")
        offsets[np.isnan(offsets)] = (int(hours) * 60 + int(minutes)) * (-60 if sign == "-" else 60)
    times -= np.nan_to_num(offsets)
    if (unread := (numeric | written) & ~(times >= 0)).any():
        raise UserError(
            f"{locate(cells, unread)} is not a time from 1970 on. Write it as 2026-01-05 09:30:00, "
            "with a zone such as +01:00 if it has one."
        )
    return Written(times, offsets)


def are_spreadsheet_days(low: float, high: float) -> bool:
    """From 1990 to 2050, and within ten years: seconds since midnight can be as large, but spread wider."""
    return 32874 <= low <= high <= min(54789, low + 3653)


def _from_numbers(numbers: Floats) -> tuple[Floats, float]:
    if are_spreadsheet_days(numbers.min(), numbers.max()):
        return ((numbers - _SPREADSHEET_EPOCH) * DAY).round(3), np.nan
    # The gateway's rule: the first unit that gives a time before the year 5138.
    fitting = [numbers < 1e11 * unit for unit in EPOCH_UNITS]
    return np.select(fitting, [numbers / unit for unit in EPOCH_UNITS], np.nan), 0


def _from_text(cells: Cells, config: Config) -> tuple[Floats, Floats | float]:
    with suppress(pa.ArrowInvalid):  # Arrow reads plain ISO 8601 many times faster.
        utc = cells.iloc[0].endswith("Z") and bool(cells.str.endswith("Z").all())
        micros = np.array(pa.array(cells).cast(pa.timestamp("us", "UTC" if utc else None)).cast(pa.int64()))
        return micros / 1e6, 0 if utc else np.nan
    text = cells.str.lower().str.replace(f"^{CTIME}$", r"\2 \1 \4 \3", regex=True)
    found = compute.extract_regex(pa.array(text), f"^(?:{MOMENT})$")
    parts = pa.Table.from_struct_array(found).to_pandas().fillna("")
    parts["part"] = parts["part"].str.ljust(6, "0").str.slice(0, 6)
    hour, minute, second, microsecond, zone_hour, zone_minute = (
        np.nan_to_num(read_numbers(parts[name]))
        for name in ("hour", "minute", "second", "part", "zone", "zone_minute")
    )
    valid = (hour <= np.where(parts["half"] == "", 24, 12)) & (minute < 60) & (second <= 60)
    hour = np.where(parts["half"] == "", hour, hour % 12 + 12 * (parts["half"] == "pm"))
    whole = _read_days(parts["date"], cells, config.date_order) + (hour * 60 + minute) * 60 + second
    zoned = (parts["zone"] != "") | (parts["utc"] != "")
    minutes_east = zone_hour * 60 + np.where(parts["zone"].str.startswith("-"), -zone_minute, zone_minute)
    offsets = np.where(zoned, minutes_east * 60, np.nan)
    for name in sorted(set(parts["name"][~zoned].unique()) - {""}):
        own = np.array((parts["name"] == name) & ~zoned)
        try:
            offsets[own] = offset_of(name.upper(), config.timezone)
        except UserError as error:
            raise UserError(f"{locate(cells, own)} {error}") from None
    return np.where(valid, (whole * 1e6 + microsecond) / 1e6, np.nan), offsets


def _read_days(dates: Cells, cells: Cells, order: str | None) -> Floats:
    """Each date's midnight, in the one order of day, month and year that the whole column allows."""
    # Nobody writes the month first with dots.
    orders = [order] if order else ["dmy", "ymd"] if matches(dates, r".*\..*").all() else list(_ORDERS)
    days = {each: by_distinct(dates, partial(_day, each)) for each in orders}
    fewest = min(np.isnan(each).sum() for each in days.values())
    best, *rivals = (each for each in orders if np.isnan(days[each]).sum() == fewest)
    for rival in rivals:
        # Nearly any 06/01/14 can be read with the year first, so that counts only if it is the likelier.
        likely = rival != "ymd" or np.ptp(days[rival]) < np.ptp(days[best])
        if likely and (differ := abs(days[rival] - days[best]) > 0).any():
            raise UserError(
                f"{locate(cells, differ)} can be read as more than one date. "
                f"Give the order of day, month and year: --date-order {best} or --date-order {rival}."
            )
    return days[best]


def _day(order: str, text: str) -> float:
    spaced = " ".join(part[:3] if part.isalpha() else part for part in re.findall(r"\d+|[a-z]+", text))
    for form in (*_ORDERS[order], *_CLEAR_DATES):
        with suppress(ValueError):
            return datetime.strptime(spaced, form).replace(tzinfo=UTC).timestamp()
    return np.nan
