"""The site's time zone, and the instants that its wall clock means."""

import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from cps_edge.arrays import Floats
from cps_edge.errors import UserError
from cps_edge.input.clock import DAY, format_time

_HOUR = 3600
_LIKELIEST = (
    *("UTC", "Europe/Berlin", "Europe/London", "Europe/Athens"),
    *("Asia/Shanghai", "Asia/Kolkata", "Asia/Tokyo"),
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "Australia/Sydney"),
)
"""Many zones share a clock. These stand for their neighbours."""


@cache
def all_zones() -> list[str]:
    """Fixed offsets, such as Etc/GMT-4, come before places."""
    return sorted(available_timezones() - {"localtime"}, key=lambda name: ("Etc/" not in name, name))


def _zones(*first: str) -> Iterator[str]:
    yield from (*first, *_LIKELIEST)
    yield from all_zones()


def _has_offsets(zone: str, offsets: Iterable[tuple[float, float]]) -> bool:
    return all(_offset(datetime.fromtimestamp(epoch, ZoneInfo(zone))) == offset for epoch, offset in offsets)


def _offset(moment: datetime) -> float:
    return round(moment.replace(tzinfo=UTC).timestamp() - moment.timestamp())


def desktop_zone() -> str:
    """Windows has no IANA name for its zone, so this is one whose clock agrees with it for a year."""
    year = [(epoch, time.localtime(epoch).tm_gmtoff) for epoch in time.time() + np.arange(0, 366, 3) * DAY]
    return next((zone for zone in _zones() if _has_offsets(zone, year)), "UTC")


def _abbreviations(zone: str) -> dict[str | None, float]:
    seasons = [datetime(2025, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7)]
    return {each.tzname(): _offset(each) for each in seasons}


def offset_of(abbreviation: str, site: str | None) -> float:
    """The seconds east of UTC that a name such as EST stands for."""
    for zones in ([site or desktop_zone()], [*_LIKELIEST, *all_zones()][::-1]):
        meanings = {own[abbreviation]: z for z in zones if abbreviation in (own := _abbreviations(z))}
        if len(meanings) == 1:
            return next(iter(meanings))
    options = " or ".join(f"--timezone {zone}" for zone in meanings.values())
    raise UserError(f"may be in several zones; give {options}" if options else "names no known zone")


def choose_zone(offsets: Iterable[tuple[float, float]], walls: Iterable[Floats] = ()) -> tuple[str, str]:
    """The site's zone where the user has named none, and a sentence that says so.

    The evidence is pairs of an epoch and its seconds east of UTC, and columns of times that have no zone.
    An offset of zero is none, since sites anywhere write UTC.
    """
    daily = {(epoch // DAY, offset): (epoch, offset) for epoch, offset in offsets if offset}.values()
    tests: list[Callable[[str], bool]] = [lambda zone: _has_offsets(zone, daily)]
    tests += [test for wall in walls if len(wall) for test in _clock_changes(wall)]
    zone = desktop = desktop_zone()
    met: list[Callable[[str], bool]] = []
    for test in tests:
        # Evidence that fits no zone, such as a logger's clock being reset, is passed over.
        if agreeing := next((z for z in _zones(desktop) if all(t(z) for t in (*met, test))), None):
            zone, met = agreeing, [*met, test]
    why = "this computer's clock" if zone == desktop else "the data's offsets and clock changes"
    return zone, (
        f"The site's time zone is taken to be {zone}, from {why}. "
        "Times with no zone are read in it; --timezone names another."
    )


def _clock_changes(wall: Floats) -> list[Callable[[str], bool]]:
    """Tests of a zone: it changes when the clock goes back, or an hour is lost or doubled, and only then."""
    back = (np.diff(wall) * _direction(wall) <= -_HOUR / 2) & (np.diff(wall // _HOUR) == 0)
    repeated = np.unique(wall[1:][back])
    shares = _rows_by_hour(wall)
    odd = shares[shares.isin([0, 2])]
    return [
        lambda zone: bool((_occurrences(repeated, zone) == 2).all()),
        lambda zone: bool((_occurrences(odd.index.to_numpy(), zone) == odd).all()),
        lambda zone: _steady_through(shares, zone).empty,
    ]


def _direction(wall: Floats) -> int:
    """Some exports have the newest row first."""
    return -1 if np.sign(np.diff(wall)).sum() < 0 else 1


def _rows_by_hour(wall: Floats) -> "pd.Series[float]":
    """For each hour between two that are equally full, its rows as a multiple of theirs."""
    counts = pd.Series(wall // _HOUR * _HOUR).value_counts()
    hours = counts.index + _HOUR
    own, after = (counts.reindex(hours + step, fill_value=0).to_numpy() for step in (0, _HOUR))
    return pd.Series((own / counts.to_numpy()).round(), hours)[abs(after / counts.to_numpy() - 1) < 0.2]


def _steady_through(shares: "pd.Series[float]", zone: str) -> "pd.Series[float]":
    """The hours that the zone skips (0) or repeats (2), but that have the usual number of rows."""
    hours = shares.index[shares == 1]
    return pd.Series(_occurrences(hours.to_numpy(), zone), hours).loc[lambda count: count != 1]


def instants(
    wall: Floats, zone: str, *, later: bool = False, skipped: Literal["NaT", "shift_forward"] = "NaT"
) -> Floats:
    """Epoch seconds. A time that comes twice is its first unless `later`."""
    whole = pd.DatetimeIndex(wall.astype("datetime64[s]"))
    found = whole.tz_localize(zone, ambiguous=np.full(len(wall), not later), nonexistent=skipped)
    offsets: Floats = np.array((whole - found.tz_convert(None)).total_seconds())
    return wall - offsets


def _occurrences(wall: Floats, zone: str) -> Floats:
    first, last = instants(wall, zone), instants(wall, zone, later=True)
    return np.select([np.isnan(first), first == last], [0.0, 1.0], 2.0)


def from_wall_clock(wall: Floats, zone: str) -> Floats:
    """Epoch seconds for a column in the file's order. NaN where a change of the clocks leaves it in doubt."""
    first, last = instants(wall, zone), instants(wall, zone, later=True)
    if (first == last).all():
        return first
    shares = _rows_by_hour(wall)
    if len(skipped := _steady_through(shares, zone).loc[lambda count: count == 0]):
        raise UserError(
            f"the clock runs through {format_time(skipped.index.min())[:16]}, an hour that {zone} skips. "
            "If it keeps UTC, add UTC to its column's name; or give its own zone with --timezone."
        )
    twice = np.flatnonzero(abs(last - first) > 0)[:: _direction(wall)]
    # A file that is sorted by tag passes through the repeated hour once for each.
    for run in filter(len, np.split(twice, np.flatnonzero(abs(np.diff(twice)) > 1) + 1)):
        turns = np.flatnonzero(np.diff(wall[run]) < -np.ptp(wall[run]) / 2) + 1
        if not np.ptp(wall[run]) and shares.get(wall[run[0]] // _HOUR * _HOUR) == 2:
            turns = np.array([len(run) // 2])
        unsure, second = (run[:0], run[turns[0] :]) if len(turns) == 1 else (run, run[:0])
        first[unsure], first[second] = np.nan, last[second]
    return first
