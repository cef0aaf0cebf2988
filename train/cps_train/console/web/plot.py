"""Where to draw a field against what was expected of it. Positions are percentages, to fit any width."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, groupby, pairwise
from statistics import median
from typing import Any, Literal

from cps_edge.input.recording import TIME_KEY
from cps_train.console import words
from cps_train.console.incidents import Incident
from cps_train.console.messages import is_plausible
from cps_train.console.trends import MAX_FIELDS, Point, WholeTrend, has_band
from cps_train.console.web.clock import local

_LEAD_IN = 25
"""Records before the incident: about as many as its first alert has expectations for."""
_MARGIN = 0.08
_GAP = 10
"""In usual intervals. Across a longer one, no line is drawn."""
_LARGEST = 1e300
_TIME_STEPS = (1, 2, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
_TICKS = 4

Scale = Callable[[float], float]
Band = Literal["Expected", "Normal range"] | None


@dataclass(frozen=True)
class Plot:
    source: str
    field: str
    line: str
    band: str
    outside: str
    """Each is an SVG path."""
    band_name: Band
    band_has_gaps: bool
    began: float
    ended: float
    commands: list[tuple[float, str]]
    times: list[tuple[float, str]]
    levels: list[tuple[float, str]]
    until: float
    zone: str


def plots(incident: Incident, trend: WholeTrend, records: Sequence[dict[str, Any]]) -> list[Plot]:
    """The likeliest cause's fields and then the other sources', all on one axis of time."""
    own = trend.points.get(incident.source, {})
    names = list(dict.fromkeys([*(each.field for each in incident.alert.reasons), *own]))[:MAX_FIELDS]
    series = {(incident.source, name): _recorded(name, own.get(name, []), records) for name in names}
    for source, fields in trend.points.items():
        if source != incident.source:
            series |= {(source, name): points for name, points in fields.items()}
    series = {key: _from_lead_in(points, incident.started) for key, points in series.items()}
    series = {key: points for key, points in series.items() if any(_usable(each[1]) for each in points)}
    if not series:
        return []
    # A slow witness reaches further back, and would squeeze the incident into a corner.
    leading = [points for (source, _), points in series.items() if source == incident.source]
    first = min(points[0][0] for points in leading or series.values())
    span = first, max(first + 1, *(points[-1][0] for points in series.values()))
    shown = {key: [each for each in points if each[0] >= first] for key, points in series.items()}
    return [
        _plot(*key, *_with_band(*key, points, incident), incident, trend, span)
        for key, points in shown.items()
        if any(_usable(each[1]) for each in points)
    ]


def _recorded(name: str, trend: list[Point], records: Sequence[dict[str, Any]]) -> list[Point]:
    """The alerts' trend, with the whole records where it has gaps. Either may be missing."""
    usable = (row for row in records if _usable(row.get(TIME_KEY)) and _usable(row.get(name)))
    recorded: list[Point] = [(row[TIME_KEY], row[name], None, None) for row in usable]
    by_time = {round(each[0], 3): each for each in (*recorded, *trend)}
    return [by_time[each] for each in sorted(by_time)]


def _from_lead_in(points: list[Point], started: float) -> list[Point]:
    points = [each for each in points if is_plausible(each[0])]
    return points[max(0, sum(each[0] < started for each in points) - _LEAD_IN) :]


def _with_band(source: str, name: str, points: list[Point], incident: Incident) -> tuple[list[Point], Band]:
    if any(map(has_band, points)):
        return _bridged(points), "Expected"
    reasons = incident.alert.reasons if source == incident.source else ()
    match next((each.normal for each in reasons if each.field == name), ()):
        case float(low), float(high):
            return [(time, value, low, high) for time, value, *_ in points], "Normal range"
    return points, None


def _bridged(points: list[Point]) -> list[Point]:
    """Between its alerts a gateway does not say what it expected. A level band is carried across."""
    runs = [list(run) for _, run in groupby(points, has_band)]
    bands = {each[2:] for each in points if has_band(each)}
    for at, run in enumerate(runs):
        if not has_band(run[0]):
            sides = {runs[at - 1][-1][2:], runs[at + 1][0][2:]} if 0 < at < len(runs) - 1 else bands
            if len(sides) == 1:
                (band,) = sides
                runs[at] = [(time, value, *band) for time, value, *_ in run]
    return [each for run in runs for each in run]


def _plot(
    source: str,
    name: str,
    points: list[Point],
    band_name: Band,
    incident: Incident,
    trend: WholeTrend,
    span: tuple[float, float],
) -> Plot:
    first, last = span
    numbers = [each for point in points for each in point[1:] if each is not None and _usable(each)]
    margin = max(_MARGIN * (max(numbers) - min(numbers)), 1e-5 * abs(numbers[0]), 1e-12)
    if min(numbers) == max(numbers):
        margin = abs(numbers[0]) / 10 + 1
    bottom, top = min(numbers) - margin, max(numbers) + margin
    x, y = _scale(first, last), _scale(top, bottom)
    longest = _GAP * median([b[0] - a[0] for a, b in pairwise(points)] or [1])

    line, band, outside = [], [], []
    for before, (time, value, low, high) in zip([None, *points], points, strict=False):
        joined = before if before and time - before[0] <= longest else None
        if value is not None:
            at = f"{x(time)},{y(value)}"
            line.append(f"L{at}" if joined and joined[1] is not None else f"M{at}h0")
            if (low is not None and value < low) or (high is not None and value > high):
                outside.append(f"M{at}h0")
    stretches = _band_stretches(points, longest)
    for start, end in stretches:
        (low_0, high_0), (low_1, high_1) = _sides(y, *start[2:]), _sides(y, *end[2:])
        band.append(f"M{x(start[0])},{low_0}V{high_0}L{x(end[0])},{high_1}V{low_1}z")
    ends = [points[0], *chain.from_iterable(stretches), points[-1]]
    return Plot(
        source=source,
        field=name,
        line="".join(line),
        band="".join(band),
        outside="".join(outside),
        band_name=band_name,
        band_has_gaps=bool(band) and ends[::2] != ends[1::2],
        began=x(incident.started),
        ended=x(incident.until or last),
        commands=[
            (x(each.time), words.command(each)) for each in trend.commands if first <= each.time <= last
        ],
        times=[(x(each), label) for each, label in _time_ticks(first, last)],
        levels=[(y(each), words.number(each)) for each in _level_ticks(bottom, top)],
        until=points[-1][0],
        zone=f"{local(last):%Z}",
    )


def _band_stretches(points: list[Point], longest: float) -> list[tuple[Point, Point]]:
    """The pairs of points between which the band is drawn. Where it is level, one pair does."""
    stretches: list[tuple[Point, Point]] = []
    for start, end in pairwise(points):
        level = start[2:] == end[2:]
        if level and stretches and stretches[-1][1] is start and stretches[-1][0][2:] == end[2:]:
            stretches[-1] = stretches[-1][0], end
        elif has_band(start) and has_band(end) and (level or end[0] - start[0] <= longest):
            stretches.append((start, end))
    return stretches


def _usable(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < _LARGEST


def _scale(start: float, end: float) -> Scale:
    return lambda value: round(min(max(100 * (value - start) / (end - start), 0), 100), 2)


def _sides(y: Scale, low: float | None, high: float | None) -> tuple[float, float]:
    """A side with no limit reaches the edge."""
    return 100 if low is None else y(low), 0 if high is None else y(high)


def _level_ticks(bottom: float, top: float) -> list[float]:
    rough = (top - bottom) / (_TICKS + 1)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(each * power for each in (1, 2, 5, 10, 20) if each * power >= rough)
    return [each * step for each in range(math.ceil(bottom / step), math.floor(top / step) + 1)]


def _time_ticks(first: float, last: float) -> list[tuple[float, str]]:
    rough, day = (last - first) / _TICKS, _TIME_STEPS[-1]
    step = next((each for each in _TIME_STEPS if each >= rough), day * math.ceil(rough / day))
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < day / 4 else "%a %H:%M" if step < day else "%d %b"
    offset = (local(first).utcoffset() or timedelta()).total_seconds()
    steps = range(math.ceil((first + offset) / step), math.floor((last + offset) / step) + 1)
    return [(each * step - offset, local(each * step - offset).strftime(form)) for each in steps]
