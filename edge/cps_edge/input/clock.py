"""Times as plants write them, and as verdicts do."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from cps_edge.errors import BadInput, excerpt

DAY = 86_400
CLOCK_IS_SET = 1e9
"""A board with no battery starts in 1970 or 2000. Before this time, in 2001, its clock says nothing."""
# Epoch seconds reach this in the year 5138, so larger numbers are in a finer unit.
_LATEST = 1e11
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OFFSET = re.compile(rb':\d\d(?:[.,]\d+)?([+-])(\d\d):?(\d\d)"')
_UNITS = (("days", DAY), ("hours", 3_600), ("minutes", 60))


def parse_time(value: object) -> float:
    """Epoch seconds from ISO 8601 (UTC if it has no zone) or an epoch in s, ms, µs or ns."""
    if isinstance(value, str):
        value = _from_text(value.strip())
    if type(value) is float and 0 <= value < _LATEST:
        return value
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        for per_second in (1, 10**3, 10**6, 10**9):
            if 0 <= value < _LATEST * per_second:
                return value / per_second
    raise BadInput(f"the time {excerpt(value)} is neither an epoch nor ISO 8601, from 1970 on")


def _from_text(text: str) -> float | str:
    if ":" not in text:
        with suppress(ValueError):
            return float(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return text
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return seconds if 0 <= seconds < _LATEST else text


def format_time(seconds: float) -> str:
    """ISO 8601 in UTC, to the millisecond."""
    minute, milliseconds = divmod(round(seconds * 1000), 60_000)
    digits = str(100_000 + milliseconds)
    return f"{_format_minute(minute)}{digits[1:3]}.{digits[3:]}Z"


@lru_cache(maxsize=16)
def _format_minute(minute: int) -> str:
    return (_EPOCH + timedelta(minutes=minute)).isoformat()[:17]  # Windows' own conversion ends in 3001.


def utc_offset(zone: str, time: float) -> float:
    """In seconds."""
    return _offset_in_quarter(zone, time // 900) if time == time else 0.0


@lru_cache(maxsize=16)
def _offset_in_quarter(zone: str, quarter: float) -> float:
    """Clocks change only on a quarter of an hour."""
    offset = (_EPOCH + timedelta(seconds=900 * quarter)).astimezone(ZoneInfo(zone)).utcoffset()
    return offset.total_seconds() if offset else 0.0


def stated_offset(payload: bytes) -> int:
    """The seconds east of UTC that the first time in a payload shows. 0 if none does."""
    found = _OFFSET.search(payload, 0, 1000)
    return int(found[1] + b"1") * (3_600 * int(found[2]) + 60 * int(found[3])) if found else 0


def format_duration(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("s", 1))
    count = round(seconds / size, 1) or seconds
    return f"{count:,.0f} {unit}" if count >= 100 else f"{count:.3g} {unit}"
