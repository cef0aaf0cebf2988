"""The part of status that is about the plant's sources."""

from collections.abc import Container, Sequence
from heapq import nsmallest
from typing import Literal

from msgspec import Struct

from cps_edge.alerts.drift import Drift, site_drift, source_drift
from cps_edge.detect.context import RECENT
from cps_edge.model.baselines import DEFAULT
from cps_edge.pipeline import ALL_SOURCES, Pipeline
from cps_edge.site import Source

LISTED_SOURCES = 500
_FIRST_RECORDS = 3
"""A link may need so many before it can be worked out."""
_MEASURED_SOURCES = 50
"""Measuring the values of every source for each status would cost more than scoring them."""

State = Literal["ok", "waiting", "silent", "rejected", "no-kind"]


class SourceStatus(Struct, omit_defaults=True, kw_only=True):
    state: State
    kind: str | None = None
    new: bool = False
    """The model has baselines for its kind and none for it, so it is judged by the kind's limits."""
    records: int
    seconds_ago: float | None = None
    flagged: float = 0.0
    drifting: Sequence[str] = ()
    unguarded: Sequence[str] = ()
    """Its fields whose witnesses are away, so that only their own past is checked."""


def site_status(pipeline: Pipeline, conditions: Container[tuple[str, str]], now: float) -> dict[str, object]:
    def state(source: Source) -> State:
        if (source.name, "source-silent") in conditions:
            return "silent"
        if source.rejected and (source.name, "input-rejected") in conditions:
            return "rejected"
        return "no-kind" if source.detector is None else "waiting" if source.heard is None else "ok"

    def unguarded(source: Source) -> tuple[str, ...]:
        party = pipeline.neighbourhood.parties.get(source.name)
        return tuple(party.unguarded(_FIRST_RECORDS)) if party else ()

    devices = [each for each in pipeline.site if not each.name.startswith(f"{ALL_SOURCES},")]
    chosen = nsmallest(
        LISTED_SOURCES,
        devices,
        key=lambda e: (state(e) == "ok", not e.blamed, not unguarded(e), not _is_new(e)),
    )
    measured = [each for at, each in enumerate(chosen) if each.blamed or at < _MEASURED_SOURCES]
    drifts = {each.name: drift for each in measured if (drift := _drift(pipeline, each))}
    listed = {}
    for source in chosen:
        drift = drifts.get(source.name)
        listed[source.name] = SourceStatus(
            state=state(source),
            kind=source.detector.kind.name if source.detector else None,
            new=_is_new(source),
            records=source.inputs,
            seconds_ago=None if source.heard is None else round(max(0.0, now - source.heard), 1),
            flagged=drift.flagged if drift else 0.0,
            drifting=drift.drifting if drift else (),
            unguarded=unguarded(source),
        )
    return {
        "watched_sources": len(devices),
        "room_used": round(pipeline.site.share_used, 3),
        "drift": site_drift(list(drifts.values())),
        "sources": listed,
    }


def _is_new(source: Source) -> bool:
    return bool(source.detector and source.detector.kind.baselines and source.baseline == DEFAULT)


def _drift(pipeline: Pipeline, source: Source) -> Drift | None:
    if not ((detector := source.detector) and source.inputs and RECENT in detector.past.columns):
        return None
    fields = detector.baselines.fields(source.baseline)[: len(detector.kind.fields)]
    stream = pipeline.site.sources.get(f"{ALL_SOURCES}, {detector.kind.name}", source)
    rows = detector.past.columns[RECENT][stream.row, :, : len(fields)]
    drift = source_drift(fields, rows, source.blamed or {}, source.inputs)
    return drift if drift.fields else None
