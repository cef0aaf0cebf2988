"""Sending a history's rows through the gateway's pipeline."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from cps_edge.alerts.alert import Alert
from cps_edge.alerts.incidents import Flag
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
    """With a clock every flag is explained, since incidents go by the responsible fields."""
    count, classified = len(rows), len(model.manifest.kinds[kind].classes) > 1
    numbers = (np.zeros(count, each) for each in (np.bool_, np.intp, np.intp, np.float64, np.float64))
    judged = Judged(model, kind, rows, *numbers)  # type: ignore[arg-type]
    for row, result in results(model, rows, kind, mutes, explaining or rows.times is not None):
        if (judgement := result.judgement) is None:
            continue
        judged.whole[row], judged.confidence[row] = judgement.complete, judgement.confidence
        judged.suspicion[row] = judgement.score
        if classified:
            failed = judgement.score > 1
            judged.suspicion[row] = sys.float_info.max if failed else max(judgement.savings[1:])
        if result.flag:
            judged.labels[row], judged.closest[row] = judgement.label, judgement.closest
            judged.flags[row], result.flag.verdict = result.flag, None
        if result.alerts:
            judged.alerts[row] = result.alerts
    return judged


def results(
    model: Model, rows: Rows, kind: int = 0, mutes: Sequence[Mute] = (), explaining: bool = True
) -> Iterator[tuple[int, Result]]:
    """Each row's position and result, stream by stream. Each stream starts as after a gateway's start."""
    described = model.manifest.kinds[kind]
    if described.context and rows.times is None:
        raise UserError(
            f"this model follows records in time, so the data needs its clock, {described.time_field!r}"
        )
    pipeline = training_pipeline(model)
    pipeline.explaining, pipeline.mutes = explaining, mutes
    size = 1 + _BATCH_CELLS // len(described.fields)
    for name, positions in rows.by_stream():
        pipeline.start(name, kind)
        for start in range(0, len(positions), size):
            part = positions[start : start + size]
            times = repeat(0.0) if rows.times is None else rows.times[part].tolist()
            values = as_values(described.fields, rows.values[part])
            records = [as_record(name, time, each) for time, each in zip(times, values, strict=False)]
            yield from zip(part.tolist(), pipeline.judge(records), strict=True)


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
    whole[~whole] = np.array([not encode(each)[1] for each in as_values(fields, examples)], dtype=bool)[
        patterns
    ]
    return whole
