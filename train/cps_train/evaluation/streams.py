"""The gateway's context and scores for a history's rows, for a recipe that has no graph yet."""

from collections.abc import Callable, Iterator, Mapping
from math import nan

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_edge.detect.batch import Batch, in_waves
from cps_edge.detect.context import Context
from cps_edge.detect.scores import Scored, Scores
from cps_edge.detect.table import Table
from cps_edge.detect.timeline import Moments, Timeline
from cps_edge.model.baselines import DEFAULT, Baselines
from cps_edge.model.manifest import Baseline, ContextPlan
from cps_train.data.rows import Rows

_BATCH_CELLS = 200_000


def with_context(
    rows: Rows, context: Context, default: Baseline, baselines: Mapping[str, Baseline]
) -> Floats:
    """The graph's input."""
    moments, _ = _timelines(rows, context.plan, lambda name: baselines.get(name, default))
    features, table = np.empty((len(rows), context.width)), Table()
    fresh = moments[:, Moments._fields.index("records")] == 1
    for positions, batch in _batches(rows, table, fresh, context.width):
        own = Moments(*moments[positions].T[:, :, None])
        with np.errstate(all="ignore"):
            extended = context.extend(table, batch, rows.values[positions], own)
            context.withhold(extended)
        features[positions] = extended.features
    return features


def scores_of(
    rows: Rows, errors: Callable[[Indices], Floats], baselines: Baselines, plan: ContextPlan | None
) -> Iterator[tuple[Indices, Scored]]:
    """Batches of rows' positions, with their scores. `errors` gives each check's error in such rows."""
    scores, own = Scores(baselines), np.zeros(len(rows), np.intp)
    for name, positions in rows.by_stream():
        own[positions] = baselines.rows.get(name, DEFAULT)
    alone, elapsed = plan is None or rows.times is None, np.full(len(rows), nan)
    if not alone:
        _, elapsed = _timelines(
            rows, plan, lambda name: baselines.outlines[baselines.rows.get(name, DEFAULT)]
        )
    for positions, batch in _batches(rows, scores.table, elapsed == elapsed, 4 * len(baselines.checks)):
        given, aside = (own[positions], errors(positions)), np.zeros(len(positions), dtype=bool)
        with np.errstate(all="ignore"):
            scored = scores.alone(*given) if alone else scores.add(batch, *given, elapsed[positions], aside)
        yield positions, scored


def _timelines(
    rows: Rows, plan: ContextPlan | None, baseline_of: Callable[[str], Baseline]
) -> tuple[Floats, Floats]:
    """Each row's `Moments`, and its `Timeline.season`."""
    assert rows.times is not None
    moments, elapsed = np.empty((len(rows), len(Moments._fields))), np.empty(len(rows))
    for name, positions in rows.by_stream():
        timeline = Timeline(baseline_of(name), plan)
        steps = [
            (timeline.advance(t, t, True), timeline.season(t, t)) for t in rows.times[positions].tolist()
        ]
        moments[positions], elapsed[positions] = zip(*steps, strict=True)
    return moments, elapsed


def _batches(rows: Rows, table: Table, cuts: np.ndarray, width: int) -> Iterator[tuple[Indices, Batch]]:
    """All streams step together, since a batch of many short runs is quicker than one of a long run."""
    streams, ranks = np.zeros((2, len(rows)), np.intp)
    for number, (_, positions) in enumerate(rows.by_stream(), 1):
        table.clear(number)
        streams[positions], ranks[positions] = number, np.arange(len(positions))
    order = np.argsort(ranks, kind="stable")
    for part in np.array_split(order, 1 + len(rows) * width // _BATCH_CELLS) if len(rows) else ():
        by_stream = part[np.argsort(streams[part], kind="stable")]
        for batch in in_waves(streams[by_stream].tolist(), cuts[by_stream].tolist()) if len(part) else ():
            yield by_stream[batch.positions], batch
