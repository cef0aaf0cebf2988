"""Reading a column of times, in any of the ways that historians and spreadsheets spell them."""

import math
import re
from datetime import date

import numpy as np
import pyarrow as pa
from pyarrow import compute

from cps_edge.arrays import Floats
from cps_edge.errors import UserError
from cps_train.data.cells import Cells, by_distinct, gaps, locate, matches
from cps_train.data.numbers import PLAIN, read_numbers

DAY = 86400
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
DATE = "|".join(
    (
        r"\d{4}[-/.]\d\d?[-/.]\d\d?",
        r"\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)",
        r"(?:19|20)\d\d[01]\d[0-3]\d",
        rf"\d\d?[-/. ]*{_MONTH}[-/., ]*(?:\d{{4}}|\d\d)",
        rf"{_MONTH}\.? \d\d?,? \d{{4}}",
        rf"\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?",
    )
)
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_HOUR = r"(?P<hour>\d\d?)(?:[:.]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?)?"
_ZONE = r"(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?"
MOMENT = rf"(?:{_WEEKDAY})?(?P<date>{DATE})(?:(?:t|_|,? +)?{_HOUR} ?(?P<half>[ap]m)? ?{_ZONE})?"
TIME_OF_DAY = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)?(?:z|[-+]\d\d:?\d\d)?"
MIDNIGHT = r"[ T]00:00(:00(\.0+)?)?"
COMPACT = r"(19|20)\d\d[01]\d[0-3]\d(\d{6})?"
"""20260105 or 20260105093000, which would also pass for numbers."""
EPOCH_UNITS = (1, 10**3, 10**6, 10**9)
_SPREADSHEET_EPOCH = 25569


def read_times(cells: Cells, order: str | None) -> Floats:
    """Epoch seconds, NaN where a cell is empty. A time with no zone is in UTC, as on the gateway."""
    times = np.full(len(cells), np.nan)
    numeric = matches(cells, PLAIN) & ~matches(cells, COMPACT)
    written = ~numeric & ~gaps(cells)
    if numeric.any():
        times[numeric] = _from_numbers(read_numbers(cells[numeric]))
    if written.any():
        times[written] = _from_text(cells[written], order)
    unread = (numeric | written) & ~(times >= 0)
    if unread.any():
        raise UserError(
            f"{locate(cells, unread)} is not a time from 1970 on. Write it as 2026-01-05 09:30:00, "
            "with a zone such as +01:00 if it has one."
        )
    return times


def are_spreadsheet_days(low: float, high: float) -> bool:
    """From 1990 to 2050, and within ten years: seconds since midnight can be as large, but spread wider."""
    return 32874 <= low <= high <= min(54789, low + 3653)


def _from_numbers(numbers: Floats) -> Floats:
    if are_spreadsheet_days(numbers.min(), numbers.max()):
        return ((numbers - _SPREADSHEET_EPOCH) * DAY).round(3)
    # The gateway's rule: the first unit that gives a time before the year 5138.
    fitting = [numbers < 1e11 * unit for unit in EPOCH_UNITS]
    return np.select(fitting, [numbers / unit for unit in EPOCH_UNITS], np.nan)


def _from_text(cells: Cells, order: str | None) -> Floats:
    spaced = cells.str.lower().str.replace("\u202f", " ")  # Browsers put a narrow space before AM.
    found = compute.extract_regex(pa.array(spaced), f"^(?:{MOMENT})$")

    def part(name: str) -> Cells:
        text: Cells = compute.struct_field(found, name).fill_null("").to_pandas()
        return text

    def number(name: str) -> Floats:
        return np.nan_to_num(read_numbers(part(name)))

    hour, minute, second, half = number("hour"), number("minute"), number("second"), part("half").to_numpy()
    valid = (hour <= np.where(half == "", 24, 12)) & (minute < 60) & (second <= 60)
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    zone = (number("zone_hour") * 60 + number("zone_minute")) * np.where(part("sign") == "-", -60, 60)
    whole = _read_days(part("date"), cells, order) * DAY + hour * 3600 + minute * 60 + second - zone
    microseconds = read_numbers(part("part").str.ljust(6, "0").str.slice(0, 6))
    return np.where(valid, (whole * 1e6 + microseconds) / 1e6, np.nan)


def _read_days(dates: Cells, cells: Cells, order: str | None) -> Floats:
    """Days since 1970, in the one order of day, month and year that the whole column allows."""

    def read(order: str) -> Floats:
        return by_distinct(dates, lambda distinct: np.array([_day(each, order) for each in distinct]))

    if order:
        return read(order)
    day_first, month_first, year_first = read("dmy"), read("mdy"), read("ymd")
    # Nobody writes the month first with dots.
    days = day_first if matches(dates, r".*\..*").all() else min(day_first, month_first, key=_unread)
    rivals = {"mdy": month_first} if days is day_first and "." not in dates.iloc[0] else {}
    # Nearly any 06/01/14 can be read with the year first, so that counts only if it is the likelier.
    if np.ptp(year_first) < np.ptp(days):
        rivals["ymd"] = year_first
    for rival, other in rivals.items():
        if not _unread(other) and (other != days).any():
            raise UserError(
                f"{locate(cells, other != days)} can be read as more than one date. Give --date-order "
                f"{'dmy if the day' if days is day_first else 'mdy if the month'} comes first, "
                f"or --date-order {rival} if the {'month' if rival == 'mdy' else 'year'} does."
            )
    return days


def _unread(days: Floats) -> int:
    return int(np.isnan(days).sum())


def _day(text: str, order: str) -> float:
    parts = [text[:4], text[4:6], text[6:]] if text.isdigit() else re.findall(r"\d+|[a-z]+", text)
    if len(parts) != 3:
        return math.nan
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif not text[0].isdigit():
        order = "mdy"
    elif not parts[1].isdigit():
        order = "dmy"
    elif order == "ymd" and len(parts[2]) == 4:
        return math.nan
    numbers = [int(each) if each.isdigit() else _MONTHS.index(each[:3]) + 1 for each in parts]
    year, month, day = (numbers[order.index(letter)] for letter in "ymd")
    try:
        century = 0 if year >= 100 else 2000 if year < 70 else 1900
        return (date(century + year, month, day) - date(1970, 1, 1)).days
    except ValueError:
        return math.nan


def join_date_and_time(dates: Cells, times: Cells) -> Cells:
    days = dates.str.replace(f"{MIDNIGHT}$", "", regex=True)
    return (days + " " + times).where(~gaps(dates) & ~gaps(times), "").rename(str(dates.name))
