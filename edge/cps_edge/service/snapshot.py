"""What a run hands on to the next: the sources, their held values and seasons, and what was open."""

from collections.abc import Iterable
from typing import Any, cast

import msgspec
import numpy as np
from msgspec import Raw, Struct

from cps_edge.detect.seasons import SAVED
from cps_edge.input.assembler import Assembler
from cps_edge.input.reading import Reading
from cps_edge.input.record import Message
from cps_edge.input.settings import JoinMode
from cps_edge.neighbours.neighbourhood import Saved
from cps_edge.pipeline import Pipeline
from cps_edge.site import Source
from cps_edge.stored import check_version

VERSION = 2


class _Held(Struct, omit_defaults=True):
    source: str
    sender: str
    values: list[dict[str, Any]]
    series: dict[str, str] | None = None
    named: bool = False
    mode: JoinMode | None = None
    join: JoinMode | None = None


class _Seasons(Struct):
    baseline: int
    """The digest of the one that they belong to."""
    time: float
    """Until when the source was watched."""
    arrays: dict[str, bytes]


class _Source(Struct, omit_defaults=True):
    accepted: int
    kind: str | None = None
    pauses: tuple[float, ...] = ()
    clock: tuple[float, float] | None = None
    """Its latest own time and its pace. Only a clean stop knows that no later record came."""
    seasons: _Seasons | None = None


class Snapshot(Struct, kw_only=True):
    version: int = VERSION
    filters: tuple[str, ...]
    incidents: Any
    sources: dict[str, _Source]
    held: list[_Held]
    births: list[bytes]
    witnessed: Saved = {}
    commands: dict[str, dict[str, float | str]] = {}


class _Versioned(Struct):
    version: int


def take_snapshot(pipeline: Pipeline, filters: tuple[str, ...], incidents: bytes, final: bool) -> bytes:
    # Each is encoded at once, since all their numbers together would be the gateway's peak of memory.
    sources = {
        each.name: cast(_Source, Raw(msgspec.json.encode(_saved(each, final))))
        for each in pipeline.site
        if each.is_established and each.timeline and (each.accepted or each.timeline.watched)
    }
    held, births = _held(pipeline.assembler), pipeline.assembler.intake.decoder.saved()
    return msgspec.json.encode(
        Snapshot(
            filters=filters,
            incidents=Raw(incidents),
            sources=sources,
            held=held,
            births=births,
            witnessed=pipeline.neighbourhood.saved(),
            commands=pipeline.commands.judged.said,
        )
    )


def restore_snapshot(pipeline: Pipeline, filters: tuple[str, ...], payload: bytes, now: Message) -> bytes:
    """Returns the earlier run's open incidents. Raises ValueError or UserError if it cannot be read."""
    version = msgspec.json.decode(payload, type=_Versioned).version
    check_version(version, VERSION, "it")
    snapshot = msgspec.json.decode(_from_version_1(payload) if version == 1 else payload, type=Snapshot)
    if snapshot.filters == filters:  # Or its sources may now be another gateway's.
        kinds = {kind.name: index for index, kind in enumerate(pipeline.router.kinds)}
        for name, saved in snapshot.sources.items():
            if (kind := pipeline.router.known.get(name, kinds.get(saved.kind or ""))) is not None:
                _resume(pipeline.start(name, kind), saved, now.monotonic)
        _recall(pipeline.assembler, snapshot.births, snapshot.held, now)
        pipeline.neighbourhood.restore(snapshot.witnessed)
        pipeline.commands.judged.restore(snapshot.commands)
    return msgspec.json.encode(snapshot.incidents)


def hand_over(earlier: Assembler, later: Assembler, now: Message) -> None:
    """Give a new model's assembler all that the last one holds."""
    if later.intake.settings == earlier.intake.settings:
        earlier.intake.decoder.fields, later.intake.decoder = (
            later.intake.decoder.fields,
            earlier.intake.decoder,
        )
        _recall(later, (), _held(earlier), now)
    else:
        _recall(later, earlier.intake.decoder.saved(), _held(earlier), now)


def _held(assembler: Assembler) -> list[_Held]:
    return [
        _Held(each.source, each.sender, [values], each.series, each.named, each.mode, each.join)
        for each, values in assembler.saved()
    ]


def _recall(assembler: Assembler, births: Iterable[bytes], all_held: Iterable[_Held], now: Message) -> None:
    for birth in births:
        assembler.add_all(assembler.intake.recall(Message("", birth, now.arrived, True, 0, now.monotonic)))
    for held in all_held:
        values = {name: value for part in held.values for name, value in part.items()}
        reading = Reading(held.source, values, sender=held.sender, series=held.series, named=held.named)
        reading.mode, reading.join = held.mode, held.join or ("tags" if len(held.values) > 1 else None)
        reading.retained, reading.event, reading.monotonic = True, False, now.monotonic
        assembler.add_all([reading])


def _saved(source: Source, final: bool) -> _Source:
    detector, timeline = source.detector, source.timeline
    assert detector
    assert timeline
    saved = _Source(source.accepted, detector.kind.name, tuple(round(each, 1) for each in source.pauses))
    if final and timeline.time and timeline.has_pace:
        saved.clock = timeline.time, timeline.interval
    if timeline.watched and detector.baselines.remembers:
        digest = detector.baselines.digests.item(source.baseline)
        saved.seasons = _Seasons(digest, timeline.watched[1], detector.scores.seasons.saved(source.row))
    return saved


def _resume(source: Source, saved: _Source, now: float) -> None:
    source.accepted, source.pauses, source.seen = saved.accepted, saved.pauses, now
    if not ((detector := source.detector) and source.timeline):
        return
    if saved.clock:
        source.timeline.resume(*saved.clock)
    # What was learned under other limits means nothing.
    if (seasons := saved.seasons) and seasons.baseline == detector.baselines.digests.item(source.baseline):
        detector.scores.restore(source.row, seasons.arrays)
        source.timeline.watched = seasons.time, seasons.time


def _from_version_1(payload: bytes) -> bytes:
    """It spelled each source's seasons as a digest, a time and four lists of numbers."""
    snapshot = msgspec.json.decode(payload)
    try:
        for source in snapshot["sources"].values():
            if source.get("seasons"):
                digest, time, *lists = source["seasons"]
                arrays = np.array(lists) - np.array([[name == "stretch"] for name in SAVED])
                named = {name: each.astype("<f4").tobytes() for name, each in zip(SAVED, arrays, strict=True)}
                source["seasons"] = _Seasons(int(digest, 16), time, named)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(repr(error)) from None
    return msgspec.json.encode(snapshot)
