"""Sending a history's rows through the gateway's pipeline."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from cps_edge.alerts.alert import Alert
from cps_edge.alerts.flag import Flag
from cps_edge.arrays import Floats, Indices, Mask
from cps_edge.detect.encode import Encoder
from cps_edge.detect.mutes import Mute
from cps_edge.errors import UserError
from cps_edge.input.record import Record
from cps_edge.input.settings import InputSettings, Limits
from cps_edge.model.manifest import Field, Kind
from cps_edge.model.session import Model
from cps_edge.pipeline import Pipeline, Result
from cps_train.data.rows import Rows
from cps_train.data.split import row_groups

_BATCH_CELLS = 50_000
_SETTINGS = InputSettings(limits=Limits(sources=sys.maxsize))


@dataclass
class Judged:
    """What the gateway made of each of one kind's rows."""

    model: Model
    index: int
    rows: Rows
    whole: Mask
    """The gateway rejects the other rows, unless they fail a check that needs none of what they lack."""
    labels: Indices
    """Positions in the kind's classes; one past the last is `unknown`."""
    closest: Indices
    confidence: Floats
    suspicion: Floats
    """What the threshold is applied to."""
    flags: dict[int, Flag] = field(default_factory=dict)
    alerts: dict[int, Sequence[Alert]] = field(default_factory=dict)

    @property
    def kind(self) -> Kind:
        return self.model.manifest.kinds[self.index]


def judge_rows(
    model: Model, rows: Rows, kind: int = 0, *, mutes: Sequence[Mute] = (), explaining: bool = False
) -> Judged:
    return judge_site(model, [(kind, rows)], mutes=mutes, explaining=explaining)[0]


def judge_site(
    model: Model, parts: Sequence[tuple[int, Rows]], *, mutes: Sequence[Mute] = (), explaining: bool = False
) -> list[Judged]:
    """Each kind's rows. With a clock every flag is explained, since incidents go by the fields."""
    found, alerts = [], []
    for kind, rows in parts:
        numbers = (np.zeros(len(rows), each) for each in (np.bool_, np.intp, np.intp, np.float64, np.float64))
        found.append(Judged(model, kind, rows, *numbers))  # type: ignore[arg-type]
    explaining = explaining or any(rows.times is not None for _, rows in parts)
    for part, row, result in site_results(model, parts, mutes, explaining):
        if (judgement := result.judgement) is None:
            continue
        judged = found[part]
        judged.whole[row], judged.confidence[row] = judgement.complete, judgement.confidence
        judged.suspicion[row] = judgement.score
        if judgement.savings:
            judged.suspicion[row] = sys.float_info.max if judgement.score > 1 else max(judgement.savings[1:])
        if result.flag:
            judged.labels[row], judged.closest[row] = judgement.label, judgement.closest
            judged.flags[row], result.flag.verdict = result.flag, None
        alerts += [(judged, row, alert) for alert in result.alerts]
    _file_under_causes(alerts, found)
    return found


def _file_under_causes(alerts: Sequence[tuple[Judged, int, Alert]], found: Sequence[Judged]) -> None:
    """An incident's alerts may come with several sources' rows. They count as its likeliest cause's."""
    causes = {alert.incident: alert.sources[0] for *_, alert in alerts}
    wanted = set(causes.values())
    homes = {name: (e, own) for e in found for name, own in e.rows.by_source().items() if name in wanted}
    for judged, row, alert in alerts:
        home, at, names = judged, row, judged.rows.source_names
        if names and names[judged.rows.streams[row]] != (cause := causes[alert.incident]) and cause in homes:
            home, own = homes[cause]
            assert judged.rows.times is not None
            assert home.rows.times is not None
            at = own.item(
                min(int(np.searchsorted(home.rows.times[own], judged.rows.times[row])), len(own) - 1)
            )
        home.alerts[at] = [*home.alerts.get(at, ()), alert]


def results(
    model: Model, rows: Rows, kind: int = 0, mutes: Sequence[Mute] = (), explaining: bool = True
) -> Iterator[tuple[int, Result]]:
    """Each row's position and result."""
    return ((row, result) for _, row, result in site_results(model, [(kind, rows)], mutes, explaining))


def site_results(
    model: Model, parts: Sequence[tuple[int, Rows]], mutes: Sequence[Mute] = (), explaining: bool = True
) -> Iterator[tuple[int, int, Result]]:
    """Each row's part, position and result, by time. Each stream starts as after a gateway's start."""
    kinds = [model.manifest.kinds[kind] for kind, _ in parts]
    layers: list[dict[str, tuple[int, Indices]]] = []  # A source's second stream follows everyone's first.
    for part, (kind, (_, rows)) in enumerate(zip(kinds, parts, strict=True)):
        if kind.context and rows.times is None:
            raise UserError(
                f"this model follows records in time, so the data needs its clock, {kind.time_field!r}"
            )
        for name, positions in rows.by_stream():
            if (layer := next((each for each in layers if name not in each), None)) is None:
                layers.append(layer := {})
            layer[name] = part, positions
    pipeline = training_pipeline(model)
    pipeline.explaining, pipeline.mutes = explaining, mutes
    size = 1 + _BATCH_CELLS // max(len(kind.fields) for kind in kinds)
    for layer in layers:
        for name, (part, _) in layer.items():
            pipeline.start(name, parts[part][0])
        names, streams = list(layer), list(layer.values())
        stream = np.repeat(np.arange(len(names)), [len(own) for _, own in streams])
        owner, position = (
            np.array([part for part, _ in streams])[stream],
            np.concatenate([e for _, e in streams]),
        )
        times = np.concatenate(
            [np.zeros(len(own)) if (t := parts[part][1].times) is None else t[own] for part, own in streams]
        )
        # Within a stream the rows keep their order, whatever their times.
        keys = np.concatenate(
            [np.maximum.accumulate(e) for e in np.split(times, np.flatnonzero(np.diff(stream)) + 1)]
        )
        order = np.argsort(keys, kind="stable")
        for batch in (order[start : start + size] for start in range(0, len(order), size)):
            values = {
                part: iter(
                    as_values(
                        kinds[part].fields, parts[part][1].values[position[batch][owner[batch] == part]]
                    )
                )
                for part in np.unique(owner[batch]).tolist()
            }
            owners = owner[batch].tolist()
            sent = zip(stream[batch].tolist(), times[batch].tolist(), owners, strict=True)
            records = [as_record(names[at], time, next(values[part])) for at, time, part in sent]
            yield from zip(owners, position[batch].tolist(), pipeline.judge(records), strict=True)


def as_record(source: str, time: float, values: dict[str, float | str | None]) -> Record:
    """A row of a history, which is taken to have arrived at its own time."""
    return Record("", source, time, values, time, time, trusted=True)


def training_pipeline(model: Model) -> Pipeline:
    pipeline = Pipeline(_SETTINGS, model)
    pipeline.strict = True
    return pipeline


def as_values(fields: Sequence[Field], encoded: Floats) -> list[dict[str, float | str | None]]:
    """Encoded rows as a plant would send them."""
    names, columns = [each.name for each in fields], encoded.T.tolist()
    for position, each in enumerate(fields):
        if each.vocabulary is not None:
            words = dict(enumerate(each.vocabulary))
            columns[position] = [
                None if math.isnan(code) else words.get(code, "(a word that training never saw)")
                for code in columns[position]
            ]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def whole_rows(fields: Sequence[Field], rows: Rows) -> Mask:
    """Those that have every value that the gateway would require."""
    whole: Mask = np.isnan(rows.values).sum(axis=1) == 0
    patterns = row_groups(np.isnan(rows.values[~whole]).astype(np.float64))
    examples = rows.values[~whole][np.unique(patterns, return_index=True)[1]]
    encode = Encoder(fields).encode
    accepted = np.array([not encode(each)[1] for each in as_values(fields, examples)], dtype=bool)
    whole[~whole] = accepted[patterns]
    return whole
