"""What a model would catch, with no labels: held-out rows are tampered with and sent through the gateway."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from cps_edge.model.manifest import Coverage, Field, Kind
from cps_train.data.rows import Rows, without_failed
from cps_train.evaluation.copies import Copies
from cps_train.evaluation.judging import Judged, training_pipeline
from cps_train.evaluation.trials import Trials

_LATEST_ROWS = 3000
_BYTES_A_FIELD = 220

# The work is bounded by an estimate and not by the clock, so that a fit gives the same model on any machine.
_RECORDS_A_FIELD, _MICROSECONDS_A_RECORD, _MICROSECONDS_A_CHECK = 1000, 40, 0.6
_SECONDS_A_SOURCE, _SECONDS_A_SITE = 41, 3


class Tried(NamedTuple):
    part: int
    source: str
    coverage: tuple[Coverage, ...]
    trials: Trials


class _Subject(NamedTuple):
    part: int
    source: str
    fields: int
    seconds: float


def size_of_coverage(fields: Sequence[Field], sources: Collection[str]) -> int:
    """About the bytes that it adds to a model."""
    return _BYTES_A_FIELD * len(fields) * max(1, len(sources))


def try_tampering(parts: Sequence[Judged]) -> Iterator[Tried]:
    """`parts` has each kind's held-out rows, and a model that was not fitted on them.

    Of a large site only a sample of each kind's sources is tried. A source with too few quiet rows is left
    out, and so are the last fields, or all, of a very wide one.
    """
    rows = [_longest_streams(each) for each in parts]
    subjects = _sample([_subjects(at, each.kind, rows[at]) for at, each in enumerate(parts)])
    site = {name: own for each in rows for name, own in each.items()}
    pipeline_of = cache(training_pipeline)  # Kinds with links between them have one model.
    for part, name, fields, _ in subjects:
        pipeline = pipeline_of(parts[part].model)
        pipeline.observer.illustrating = False
        latest = rows[part][name].take(slice(-_LATEST_ROWS, None))
        trials = Trials(Copies(pipeline, name, parts[part].index, site), latest)
        if coverage := trials.coverage(fields):
            yield Tried(part, name, coverage, trials)


def with_coverage(kind: Kind, coverage: Mapping[str, tuple[Coverage, ...]]) -> Kind:
    """A lone source that has no name in the model is covered by the kind's own baseline."""
    baselines = {name: replace(own, coverage=coverage.get(name, ())) for name, own in kind.baselines.items()}
    default = kind.default if baselines else replace(kind.default, coverage=next(iter(coverage.values()), ()))
    return replace(kind, baselines=baselines, default=default)


def _longest_streams(judged: Judged) -> dict[str, Rows]:
    rows = without_failed(judged.rows, judged.kind.fields)
    return {name: rows.take(own) for name, own in sorted(rows.by_stream(), key=lambda each: len(each[1]))}


def _subjects(part: int, kind: Kind, sources: Collection[str]) -> list[_Subject]:
    """In a random order, which is always the same."""
    seconds = _RECORDS_A_FIELD * (_MICROSECONDS_A_RECORD + _MICROSECONDS_A_CHECK * kind.graph_checks) / 1e6
    fields = min(len(kind.fields), int(_SECONDS_A_SOURCE / seconds))
    if not kind.default.limits or 4 * fields < len(kind.fields):
        return []
    names = sorted(name for name in sources if name in kind.baselines or len(sources) == 1)
    return [_Subject(part, name, fields, fields * seconds) for name in Random(0).sample(names, len(names))]


def _sample(kinds: Sequence[Sequence[_Subject]]) -> list[_Subject]:
    """The kinds take turns until the time is used up. Each one's first source may take longer."""
    chosen, spent = [], 0.0
    for turn, subjects in enumerate(zip_longest(*kinds)):
        for each in filter(None, subjects):
            if spent < _SECONDS_A_SITE + _SECONDS_A_SOURCE * (not turn):
                chosen.append(each)
                spent += each.seconds
    return chosen
