"""Accepting a lasting change.

A field that has settled at a new level gets a shift, which the gateway takes off before the source's own
checks. They are then as sharp as before. Links, and any check that is still off, move to where their errors
now are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from cps_edge.arrays import Floats
from cps_edge.detect.reasons import OF_LEVELS, OF_STEPS
from cps_edge.model.commands import CommandTopic
from cps_edge.model.lessons import Lesson, Replaced
from cps_edge.model.links import LEVEL_CHECK, Link, Witness
from cps_edge.model.manifest import SPANS, Baseline, Kind, Manifest, Range
from cps_edge.model.session import Model
from cps_edge.routing import Router
from cps_train.runs.evidence import Replay, UnteachableError, replay
from cps_train.runs.marks import Example
from cps_train.runs.moving import (
    FEWEST_RECORDS,
    allowing,
    centred,
    is_off,
    known,
    spread_over,
    widened,
    widening,
)
from cps_train.runs.new_commands import Shifts, accepting

Place = tuple[str, str]
Home = tuple[str, str | None]
"""A kind's name, and a source's or None for the kind's default."""

_SETTLING = 1 / 3
"""This share of the incident's time is left to the plant to settle."""
_LASTING = 0.5
"""With this share of its settled records flagged, a source is at a new level."""
_WIDEST = 10.0
"""An event that has ended is no new normal if one record needs limits so many times as wide."""
_MOVABLE = (*OF_LEVELS, *OF_STEPS, "noise", "rate")
_LEVEL_VIEWS = ("last", "before", "mean")
_LEVEL_FEATURES = ("last", "previous", "before", "mean", "past_mean")


class _Shift(NamedTuple):
    by: float
    exact: bool
    """Otherwise the field's range only grows by so much."""
    against_witnesses: tuple[float, float]
    """The least and the most."""


@dataclass
class _Settled:
    """One source's records since the plant settled, by field or by check."""

    values: Floats
    errors: Floats
    scales: Floats
    """What a link's error was divided by."""
    flagged: float
    """The share of them."""

    @classmethod
    def of(cls, played: Replay, source: str, since: float) -> "_Settled | None":
        own = [e for e in played.results if e.record.source == source and e.record.time >= since]
        rows = [(each, each.scored.errors[each.at]) for e in own if (each := e.judgement) and each.scored]
        if len(rows) < FEWEST_RECORDS:
            return None
        scales = [[1.0] * (len(errors) - len(e.linked)) + [by for _, by in e.linked] for e, errors in rows]
        values, errors = np.array([e.values for e, _ in rows]), np.array([errors for _, errors in rows])
        return cls(values, errors, np.array(scales), sum(bool(e.label) for e, _ in rows) / len(rows))


def settled_from(example: Example) -> float:
    """A change that shows only at some points of a cycle does not settle. All of its records then count."""
    results = example.replay.results
    since = example.started + _SETTLING * (results[-1].record.time - example.started)
    sources = {each.source for each in example.incident.episodes if not each.commanded}
    settled = (_Settled.of(example.replay, each, since) for each in sources)
    return since if any(not each or each.flagged > _LASTING for each in settled) else -np.inf


def accept(lesson: Lesson, example: Example, load: Callable[[Manifest], Model]) -> tuple[Manifest, Lesson]:
    """The manifest with its baselines and commands moved, and the lesson that can move them back."""
    manifest, since, homes = example.manifest, settled_from(example), _homes(example)
    kinds = {kind.name: kind for kind in manifest.kinds}
    old = {
        (k.name, name): own for k in manifest.kinds for name, own in [*k.baselines.items(), (None, k.default)]
    }
    settled = {name: own for name in homes if (own := _Settled.of(example.replay, name, since))}
    readings = {(e.source, name) for e in example.incident.episodes if not e.commanded for name in e.fields}
    if (cause := (example.cue.source, example.cue.field)) in readings and cause[0] in homes.keys() - settled:
        raise UnteachableError("It has too few records so far to show a new level. Teach it again later.")

    new, shifts, changed = dict(old), dict[Place, tuple[float, float]](), set[Place]()
    for source, field in sorted(each for each in readings if each[0] in settled):
        home, own = homes[source], settled[source]
        kind, place = kinds[home[0]], (home[1] or source, field)
        if field in (names := [each.name for each in kind.fields]):
            shift = _shift(kind, old[home], names.index(field), own, (source, field), example)
            new[home] = _shifted(kind, new[home], names.index(field), shift)
            shifts[place] = shift.against_witnesses
            changed.add(place)

    for home, baseline in new.items():
        new[home] = replace(baseline, witnesses=tuple(_witness_moved(e, shifts) for e in baseline.witnesses))
    records = [each.record for each in example.replay.results if each.record.time >= since]
    again = replay(load(_with(manifest, new, {})), records)
    heard = {homes[name]: (name, own) for name in settled if (own := _Settled.of(again, name, since))}
    for home, (source, own) in heard.items():
        new[home] = _fitted_to(own, kinds[home[0]], new[home], home[1] or source, changed, example)
    at_once, widest = (max((widening(old[e], new[e], n) for e in heard), default=1) for n in (1, len(SPANS)))
    if at_once > _WIDEST and since < example.started:
        raise UnteachableError(
            "It has ended, and was far from normal. If it may come again, mark it as false."
        )
    for home, baseline in new.items():
        measured = heard[home][1] if home in heard else None
        new[home] = _with_links_moved(kinds[home[0]], baseline, old[home], measured, shifts)

    commands = {e.topic: now for e in manifest.commands if (now := accepting(e, example, shifts)) != e}
    before = [Replaced(*home, msgspec.to_builtins(own)) for home, own in old.items() if new[home] != own]
    if not (before or commands):
        raise UnteachableError(
            "No limit of the model can be moved to it. If it has ended, mark it as false. Otherwise record "
            "the plant as it is now, and give that to `cps-train update`."
        )
    about = ", ".join(f"{field} of {source}" for source, field in sorted(example.places))
    about += f", with limits up to {widest:.1f} times as wide" * (widest > 1)
    topics = tuple(each for each in manifest.commands if each.topic in commands)
    return _with(manifest, new, commands), replace(
        lesson, about=about, baselines=tuple(before), commands=topics
    )


def undo(manifest: Manifest, lesson: Lesson) -> Manifest:
    baselines = {(e.kind, e.source): msgspec.convert(e.baseline, Baseline) for e in lesson.baselines}
    return _with(manifest, baselines, {each.topic: each for each in lesson.commands})


def _with(manifest: Manifest, baselines: dict[Home, Baseline], commands: dict[str, CommandTopic]) -> Manifest:
    kinds = (
        replace(
            kind,
            default=baselines.get((kind.name, None), kind.default),
            baselines={name: baselines.get((kind.name, name), own) for name, own in kind.baselines.items()},
        )
        for kind in manifest.kinds
    )
    topics = tuple(commands.get(each.topic, each) for each in manifest.commands)
    return replace(manifest, kinds=tuple(kinds), commands=topics)


def _homes(example: Example) -> dict[str, Home]:
    """Where the sources in the evidence have limits that may be moved. A kind's are not one stranger's."""
    router, homes = Router(example.manifest), {}
    for source, detector in {
        e.record.source: e.detector for e in example.replay.results if e.detector
    }.items():
        name, kind = router.known_as(source), detector.kind
        if kind.default.limits and (name or not kind.baselines):
            homes[source] = kind.name, name
    return homes


def _shift(
    kind: Kind, baseline: Baseline, index: int, settled: _Settled, place: Place, example: Example
) -> _Shift:
    field, values = kind.fields_of(baseline)[index], known(settled.values[:, index])
    own = [
        (at, check)
        for at, check in enumerate(kind.checks)
        if check.fields[0] == index and baseline.limits[at]
    ]
    has_a_level = field.role in (None, "reading", "setting") and not any(check.values for _, check in own)
    if field.low is None or field.high is None or not (has_a_level and len(values)):
        return _Shift(0.0, True, (0.0, 0.0))
    # The evidence may show only part of a cycle. Any shift between these brings it into the normal range.
    least, most = values.max().item() - field.high, values.min().item() - field.low
    offs = []
    for at, check in own:
        limits, scales = baseline.limits[at], settled.scales[:, at]
        if (
            check.kind in OF_LEVELS
            and limits
            and len(errors := known(settled.errors[:, at])) >= FEWEST_RECORDS
        ):
            off = known((settled.errors[:, at] - limits.centre) * scales).mean().item()
            reach = min(filter(None, limits.above), default=np.inf)
            offs.append((reach, off if is_off(limits, errors) else 0.0, check.kind == LEVEL_CHECK))
    witnessed = next((off for _, off, is_link in sorted(offs) if is_link), None)
    is_cause = place == (example.cue.source, example.cue.field)
    shift, exact = 0.0, True
    if settled.flagged > _LASTING and (is_cause or not least <= 0 <= most):
        before = example.field(*place)[1]
        by_itself = np.median(values).item() - (field.typical or 0.0 if before is None else before)
        measured = next((off for _, off, _ in sorted(offs) if off and is_cause), None)
        shift = np.clip(measured or by_itself, *sorted((least, most))).item()
        # Near its old range and with nothing to measure it by, it may only be at the top of a wider cycle.
        exact = bool(measured) or abs(shift) > field.high - field.low
    if witnessed is not None:
        return _Shift(shift, exact, (witnessed, witnessed))
    # A recalibration moves it against its witnesses, and a true change does not. With none here, allow both.
    return _Shift(shift, exact, (min(shift, 0.0), max(shift, 0.0)) if is_cause else (0.0, 0.0))


def _shifted(kind: Kind, baseline: Baseline, index: int, shift: _Shift) -> Baseline:
    if not (by := shift.by):
        return baseline
    features = enumerate(kind.context_features, len(kind.watched))
    columns = [index, *(at for at, each in features if each.field == index and each.kind in _LEVEL_FEATURES)]
    shifts = dict(baseline.shifts)
    shifts |= {each: shifts.get(each, 0.0) + by for each in columns if shift.exact}
    least, most = sorted((by, by * shift.exact))
    limits = (
        spread_over(own, least, most) if own and (check.kind, check.fields[0]) == ("range", index) else own
        for check, own in zip(kind.checks, baseline.limits, strict=True)
    )
    field = kind.fields_of(baseline)[index]
    low, high, typical = (field.low or 0.0) + least, (field.high or 0.0) + most, (field.typical or 0.0) + by
    baseline = _with_range(baseline, index, Range(low, high, typical, field.spread))
    return replace(baseline, shifts=tuple(shifts.items()), limits=tuple(limits))


def _with_range(baseline: Baseline, index: int, new: Range) -> Baseline:
    ranges = [*baseline.ranges, *[None] * (index + 1 - len(baseline.ranges))]
    return replace(baseline, ranges=(*ranges[:index], new, *ranges[index + 1 :]))


def _fitted_to(
    settled: _Settled, kind: Kind, baseline: Baseline, source: str, changed: set[Place], example: Example
) -> Baseline:
    """So that these records pass each check that uses a changed field."""
    limits, parameters = list(baseline.limits), baseline.parameters
    links = {each.check: each for each in baseline.links}
    for at, (check, own) in enumerate(zip(kind.checks, limits, strict=True)):
        used = {(source, kind.watched[each].name) for each in check.fields}
        used |= set(links[at].others(baseline.witnesses)) if at in links else set()
        errors, index = known(settled.errors[:, at]), check.fields[0]
        if not own or used.isdisjoint(changed) or len(errors) < FEWEST_RECORDS or index >= len(kind.fields):
            continue
        field, values = kind.fields_of(baseline)[index], known(settled.values[:, index])
        if check.kind in _MOVABLE:
            limits[at] = widened(centred(own, errors), errors)
        elif check.kind == "range":
            limits[at] = widened(own, errors)
        elif check.values and errors[-1]:
            if field.vocabulary is not None and values[-1] < 0:
                raise UnteachableError("The model has no code for a word that its history lacks.")
            parameters = allowing(
                parameters, check.values, values[-1].item(), example.field(source, field.name)[1]
            )
        if check.kind in ("range", "values") and field.low is not None and field.high is not None:
            low, high = min(field.low, values.min().item()), max(field.high, values.max().item())
            baseline = _with_range(baseline, index, Range(low, high, field.typical or 0.0, field.spread))
    return replace(baseline, limits=tuple(limits), parameters=parameters)


def _factor(link: Link, baseline: Baseline, place: Place) -> float:
    """How far a link's error moves when this field's level rises by 1."""
    involved = link.involved(baseline.witnesses)
    return sum(by for *own, view, by in involved if tuple(own) == place and view in _LEVEL_VIEWS)


def _with_links_moved(
    kind: Kind, baseline: Baseline, old: Baseline, settled: _Settled | None, shifts: Shifts
) -> Baseline:
    """The links that the evidence has no errors for move by their weights.

    In the end a link's prediction moves and its centre stays, since a discounted error shrinks towards 0.
    """
    limits, links = list(baseline.limits), []
    for link in baseline.links:
        at, offsets = link.check, link.offsets
        if (own := limits[at]) and (was := old.limits[at]):
            scale = 1 + link.growth * abs(kind.fields_of(baseline)[kind.checks[at].fields[0]].typical or 0)
            if settled and len(known(settled.errors[:, at])) >= FEWEST_RECORDS:
                scale = settled.scales[np.isfinite(settled.errors[:, at]), at].mean().item()
            else:
                for place, moved in shifts.items():
                    factor = _factor(link, baseline, place)
                    own = spread_over(own, *sorted(factor * each / scale for each in moved))
            offsets = tuple(each + (own.centre - was.centre) * scale for each in offsets)
            limits[at] = replace(own, centre=was.centre)
        links.append(replace(link, offsets=offsets))
    return replace(baseline, limits=tuple(limits), links=tuple(links))


def _witness_moved(witness: Witness, shifts: Shifts) -> Witness:
    """Its new level must not pass for an unusual one, at which links count for less or not at all."""
    least, most = shifts.get((witness.source, witness.field), (0.0, 0.0))
    return replace(
        witness,
        lowest=None if witness.lowest is None else witness.lowest + least,
        highest=None if witness.highest is None else witness.highest + most,
        usual=witness.usual and (witness.usual[0] + least, witness.usual[1] + most),
    )
