"""Finding each field's role, which decides how it is checked, and the values that are failed readings."""

import math
import re
from collections.abc import Sequence

import numpy as np
from msgspec import structs

from cps_edge.arrays import Floats
from cps_edge.detect.precision import significant
from cps_edge.model.manifest import Field, Role
from cps_export.fields import STRAY_WIDTHS, describe_fields
from cps_train.data.knowledge import Knowledge, knowledge_of
from cps_train.data.names import has_word, listing
from cps_train.data.rows import NORMAL, Rows, without_failed

DISCRETE = ("state", "setting", "command")
MOST_LEVELS = 16
"""A field with more distinct values is no state or setting."""
RARE = 0.05

# These are matched against a name without its punctuation, at its end. A name that a process value might
# have too, such as `signal`, `channel` or `battery_power`, is left out: nothing would check that value.
_HOUSEKEEPING = re.compile(
    r"(rssi|rsrp|rsrq|sinr|snr|lqi|(link|signal)(quality|strength)|spreadingfactor|txpower|ssid"
    r"|^bat(t|tery)?(level|percent(age)?|pct|low|ok|state)?|lowbat(t|tery)?|vbatt?"
    r"|uptime(sec(ond)?s?|ms|s)?|heap|(ram|mem|fs)(free|size)|free(ram|mem(ory)?)|loadavg|^sleep(mode)?"
    r"|(mqtt|link|boot|connect|poweroutage)count|reconnects|reboots|(reset|restart)reason|lastseen"
    r"|^(ip|mac)|(ip|mac)addr(ess)?|hostname|firmware|(fw|sw|firmware)ver(sion)?|yesterday)$"
)
_FAULT_CODES = (-32768.0, -32767.0, -9999.0, -3276.8, -999.0, -127.0, 85.0, 3276.7, 6553.5, 32767.0, 65535.0)
"""What probes and Modbus registers commonly give in place of a reading."""


def with_roles(
    fields: Sequence[Field], rows: Rows, knowledge: Sequence[Knowledge]
) -> tuple[tuple[Field, ...], Rows]:
    """The fields with their roles and fault codes, and the rows as the gateway will then encode them."""
    normal = rows.labels == NORMAL
    unvouched = normal if rows.vouched is None else normal & ~rows.vouched
    sources = [own[unvouched[own]] for own in rows.by_source().values()]
    given = knowledge_of(knowledge, None, fields)
    has_radio = any(map(_is_housekeeping, fields))
    found = []
    for index, (field, column) in enumerate(zip(fields, rows.values.T, strict=True)):
        known = [own[~np.isnan(column[own])] for own in sources]
        known = [own for own in known if len(own)]
        codes = _fault_codes(np.concatenate([column[own] for own in known])) if known else ()
        # A table without a clock holds no readings, and a value that marks an attack is evidence.
        codes = (
            () if rows.times is None else tuple(np.setdiff1d(codes, column[rows.labels > NORMAL]).tolist())
        )
        known = [own[~np.isin(column[own], codes)] for own in known]
        series = [column[own] for own in known]
        role = (index in given and given[index].role) or field.role or _role(field, series, has_radio)
        fastest = 0.0
        if role == "counter" and rows.times is not None:
            fastest = significant(
                max((_fastest(column[own], rows.times[own]) for own in known), default=0), 3
            )
            # A number that the counter may one day reach is no sign of a failed reading.
            codes = tuple(code for code in codes if not 0 < code < 100 * (field.high or 0))
        elif role not in ("reading", "angle"):
            codes = ()
        found.append(structs.replace(field, role=role, fault_codes=codes, fastest=fastest))
    rows = without_failed(rows, found)
    return describe_fields(found, rows.values, normal), rows


def describe_failures(fields: Sequence[Field], rows: Rows) -> list[str]:
    """`rows` still hold their fault codes."""
    pairs = zip(fields, rows.values.T, strict=True)
    seen = [
        f"{each.name} = {code:g}" for each, column in pairs for code in each.fault_codes if code in column
    ]
    return [f"Failed readings, taken as missing: {listing(seen)}."] if seen else []


def is_code(field: Field) -> bool:
    return field.vocabulary is not None or has_word(
        field.name, "code|function|mode|state|status|address|command|type"
    )


def full_turn(field: Field) -> float:
    """Of an angle, in its own units."""
    return math.tau if 6 < (field.high or 0) - (field.low or 0) < 6.3 else 360.0


def _role(field: Field, series: Sequence[Floats], has_radio: bool) -> Role:
    """`series` are each source's known values."""
    if _is_housekeeping(field) or (has_radio and _is_cell_voltage(field)):
        return "housekeeping"
    if field.vocabulary is not None:
        return "state"
    if not series:
        return "reading"
    if _is_counter(field, series):
        return "counter"
    if all(_is_discrete(field, each) for each in series):
        return "state" if is_code(field) or {field.low, field.high} <= {0, 1} else "setting"
    return "angle" if _is_angle(field, series) else "reading"


def _is_housekeeping(field: Field) -> bool:
    names = field.name, re.split("[./]", field.name)[-1]
    named = any(_HOUSEKEEPING.search(re.sub(r"[\W_]", "", each.casefold())) for each in names)
    return named or has_word(field.name, "wifi|lora")


def _is_cell_voltage(field: Field) -> bool:
    """Wireless sensors report their battery as `voltage`, in volts or millivolts."""
    named = has_word(field.name, "voltage|mv", last=True)
    return named and any(2 * unit < (field.low or 0) <= (field.high or 0) < 4.3 * unit for unit in (1, 1000))


def _is_counter(field: Field, series: Sequence[Floats]) -> bool:
    """A counter rises or pauses. It may dip by a tick, and falls further only in a rare reset."""
    steps = np.concatenate([np.diff(each) for each in series])
    rises = steps > 0
    if not rises.any():
        return False
    falls, dips = np.sum(steps < -1.5 * steps[rises].min()), np.sum(steps < 0)
    if falls > RARE * rises.sum() or dips > rises.sum() / 2:
        return False
    # The hours of a standby pump rise seldom, and so may a setting, which must keep its range.
    named = re.search("hour|hrs|run.?time|total|kwh|odometer|starts", field.name, re.IGNORECASE)
    if dips > RARE * rises.sum():
        return bool(named or rises.sum() - dips > 2 * MOST_LEVELS)
    # A setpoint that is ramped from one value to another also rises for a while, and is no counter.
    ramped = re.search(r"set.?point|(^|[\W_])sp($|[\W_])|target", field.name, re.IGNORECASE)
    return bool(named or (not ramped and (rises.sum() >= 10 or (rises[1:] & rises[:-1]).any())))


def _fastest(values: Floats, times: Floats) -> float:
    rises, seconds = np.diff(values[values != 0]), np.diff(times[values != 0])
    return float(rises.max(initial=0) / np.median(seconds[seconds > 0])) if (seconds > 0).any() else 0.0


def _is_discrete(field: Field, values: Floats) -> bool:
    """A sensor with few digits, such as a room's in whole degrees, takes few values only for now.

    They lie side by side at its resolution. If they are only three or four, it never skips one, or it
    flickers between two.
    """
    levels = np.unique(values)
    if len(levels) > min(MOST_LEVELS, RARE * len(values)):
        return False
    if len(levels) < 3 or is_code(field):
        return True
    gaps = np.diff(levels)
    beside = gaps < 1.1 * gaps.min()
    if field.step and gaps.min() > 1.1 * field.step and np.isclose(gaps.min(), round(gaps.min(), 1)):
        return True  # Round steps, as a person sets them.
    moves = np.abs(np.diff(values))
    ticks = (moves > 0) & (moves < 1.1 * gaps.min())
    never_skips = beside.all() and ticks.sum() > (1 - RARE) * np.count_nonzero(moves)
    return not (beside.sum() >= 5 or never_skips or (ticks.mean() > RARE and not beside.all()))


def _is_angle(field: Field, series: Sequence[Floats]) -> bool:
    """An angle keeps within one turn, and is named as a bearing or jumps from one end to the other both
    ways."""
    turn, low, high = full_turn(field), field.low or 0, field.high or 0
    if low < -turn / 1.99 or high > 1.01 * turn or high - low > 1.01 * turn:
        return False
    steps = np.concatenate([np.diff(each) for each in series]) / turn
    wraps = min(np.sum(steps > 0.9), np.sum(steps < -0.9))
    named = has_word(field.name, "(wind)?dir(ection)?|heading|azimuth|yaw")
    # A flow that a pump switches between 0 and 360 jumps too, but seldom takes a value in between.
    spread = np.histogram(np.concatenate(series) % turn, 8, (0, turn))[0] > RARE * len(steps) / 8
    return named or bool(wraps and (spread.all() or has_word(field.name, "angle|phase|bearing|deg(rees)?")))


def _fault_codes(values: Floats) -> tuple[float, ...]:
    """The exact values that lie far from all others and are no mode of the plant's, whether seen or not."""
    levels, counts = np.unique(values, return_counts=True)
    repeated = levels[counts > 1]
    candidates = np.union1d(_FAULT_CODES, np.intersect1d(repeated, np.r_[levels[:2], levels[-2:]]))
    others = values[~np.isin(values, candidates)]
    if not len(others):
        return ()
    low, high = np.quantile(others, (0.001, 0.999), method="nearest")
    reach = STRAY_WIDTHS * (high - low or max(abs(high), 1))

    def has_failed(code: float) -> bool:
        if code <= -1 and code == round(code) and others.min() >= 0 and code in repeated:
            return bool(np.sum(levels < 0) == 1 and len(levels) > MOST_LEVELS)
        # A full speed or a stopped pump's 0 is far from the rest too, but it lasts.
        at = values == code
        passing = at.mean() < RARE and np.sum(at[1:] & at[:-1]) <= at.sum() / 2
        is_absurd = code in _FAULT_CODES and not 0 < code < 1000
        if not (is_absurd or at.any() or -127 in levels):  # A probe that gives -127 also gives 85.
            return False
        return not low - reach <= code <= high + reach and bool(passing or is_absurd)

    return tuple(filter(has_failed, candidates.tolist()))
