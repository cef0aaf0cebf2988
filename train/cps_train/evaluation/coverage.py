"""What a model would catch, with no labels: held-out rows are tampered with and sent through the gateway."""

import math
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from functools import partial
from itertools import islice
from statistics import median
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from cps_edge.arrays import Floats
from cps_edge.detect.precision import rounding_step, significant
from cps_edge.detect.reasons import OF_NUMBERS, OF_STEPS
from cps_edge.input.record import Record
from cps_edge.model.baselines import DEFAULT
from cps_edge.model.manifest import SPANS, Coverage, Field, Kind
from cps_edge.model.session import Model
from cps_edge.pipeline import Pipeline, Result
from cps_train.data.rows import NORMAL, Rows, without_failed
from cps_train.evaluation.judging import as_record, as_values, training_pipeline
from cps_train.evaluation.tampering import Stretch

KINDS = ("bias", "ramp", "freeze", "replay", "noise", "forgery")
RECORDS = 120
"""Tampering is caught if it opens an incident within so many records."""
_FEWEST_RECORDS = 30
_LATEST_ROWS = 3000
_PLACES, _FEWEST_PLACES, _TRIED_PLACES = 3, 2, 12
_CHUNKS = (4, 12, 30, 60)
"""A trial ends at the first of these after an incident has opened."""
_MANY_VALUES = 16
_BYTES_A_FIELD = 190

# The work is bounded by an estimate and not by the clock, so that a fit gives the same model on any machine.
_RECORDS_A_PLACE, _MICROSECONDS_A_RECORD, _MICROSECONDS_A_CHECK = 500, 40, 0.6
_SECONDS, _SECONDS_A_SOURCE, _SECONDS_FOR_ALL_PLACES = 40, 1, 20

Forge = Callable[[Stretch], Floats]
_Found = TypeVar("_Found")
Search = Generator[list[Record], list[Result], _Found]
"""It yields the records that it wants judged, and is sent their results."""


def size_of_coverage(fields: Sequence[Field], sources: Collection[str]) -> int:
    """About the bytes that it adds to a model."""
    return _BYTES_A_FIELD * len(fields) * max(1, len(sources))


def measure_coverage(model: Model, rows: Rows) -> dict[str, tuple[Coverage, ...]]:
    """By source, for a model of one kind that was not fitted on `rows`.

    A source with too few quiet rows is left out, and so are the last fields, or all, of a very wide one.
    """
    kind = model.manifest.kind
    if not kind.default.limits:
        return {}
    rows = without_failed(rows, kind.fields)
    streams = dict(sorted(rows.by_stream(), key=lambda each: len(each[1])))  # Each source's longest.
    wanted = {name: own for name, own in streams.items() if name in kind.baselines or len(streams) == 1}
    seconds = _RECORDS_A_PLACE * (_MICROSECONDS_A_RECORD + _MICROSECONDS_A_CHECK * len(kind.checks)) / 1e6
    seconds *= max(1, len(wanted))
    places = _PLACES if _PLACES * seconds * len(kind.fields) <= _SECONDS_FOR_ALL_PLACES else _FEWEST_PLACES
    fields = min(len(kind.fields), int((_SECONDS + _SECONDS_A_SOURCE * len(wanted)) / (places * seconds)))
    if 4 * fields < len(kind.fields):
        return {}
    pipeline, found = training_pipeline(model), {}
    pipeline.observer.illustrating = False
    for name, own in wanted.items():
        if (trials := _Trials(pipeline, name, rows.take(own[-_LATEST_ROWS:]), places)).stretches:
            found[name] = _together(pipeline, [trials.coverage(index) for index in range(fields)])
    return found


def _together(pipeline: Pipeline, searches: Sequence[Search[Coverage]]) -> tuple[Coverage, ...]:
    """Their records share batches, since a small batch costs nearly as much as a large one."""
    found: dict[Search[Coverage], Coverage] = {}
    answers: dict[Search[Coverage], list[Result] | None] = dict.fromkeys(searches)
    while answers:
        asked = {}
        for search, answer in answers.items():
            try:
                asked[search] = next(search) if answer is None else search.send(answer)
            except StopIteration as end:
                found[search] = end.value
        results = iter(pipeline.judge([record for own in asked.values() for record in own]))
        answers = {search: list(islice(results, len(own))) for search, own in asked.items()}
    return tuple(found[each] for each in searches)


def with_coverage(kind: Kind, coverage: dict[str, tuple[Coverage, ...]]) -> Kind:
    """A lone source that has no name in the model is covered by the kind's own baseline."""
    baselines = {name: replace(own, coverage=coverage.get(name, ())) for name, own in kind.baselines.items()}
    default = kind.default if baselines else replace(kind.default, coverage=next(iter(coverage.values()), ()))
    return replace(kind, baselines=baselines, default=default)


class _Trials:
    """Of one source. Tampering counts as caught only if it is caught at each of a few places in the rows."""

    def __init__(self, pipeline: Pipeline, name: str, rows: Rows, places: int) -> None:
        kind = pipeline.model.manifest.kind
        self._pipeline, self._name, self._kind, self._rows = pipeline, name, kind, rows
        self._baseline = kind.baselines.get(name, kind.default)
        self._fields = kind.fields_of(self._baseline)
        self._times = np.zeros(len(rows)) if rows.times is None else rows.times
        self._lead = 1 + (kind.context.warmup if kind.context else 0)
        self._smooth = np.array(
            [
                field.vocabulary is None and len(np.unique(column)) > _MANY_VALUES
                for field, column in zip(kind.fields, rows.values.T, strict=True)
            ]
        )
        self._seasons: dict[int, dict[str, bytes]] = {}
        self.stretches = self._quiet_stretches(places)

    def coverage(self, index: int) -> Search[Coverage]:
        field, pace = self._fields[index], self._baseline.interval
        tried: dict[str, Forge] = {
            "freeze": partial(Stretch.freeze, field=index),
            "replay": partial(Stretch.replay, field=index),
            "noise": partial(Stretch.chatter, field=index),
        }
        if field.vocabulary is not None:
            tried["forgery"] = partial(Stretch.new_word, field=index)
        bias = ramp = None
        if field.vocabulary is None and field.low is not None and field.high is not None:
            # A bias that must be larger than the whole normal range to be seen is not worth calling caught.
            largest = max(field.high - field.low, 2 * rounding_step(field), field.step)
            least = field.step or largest / 10_000
            bias = yield from self._smallest(
                index, partial(Stretch.bias, field=index), self._guess(index), least, largest
            )
            if pace and self._rows.times is not None and self._smooth[index]:
                hours = len(self.stretches[0].true) * pace / 3600
                guess = 2 * (bias[0] if bias else largest) / hours
                ramp = yield from self._smallest(
                    index, partial(Stretch.ramp, field=index), guess, least / hours, 2 * largest / hours
                )
            if self._smooth[index]:
                tried["noise"] = partial(Stretch.noise, field=index, spread=field.spread)
                tried["forgery"] = partial(
                    Stretch.forgery, field=index, spread=field.spread, smooth=self._smooth
                )
        caught = {"bias": bool(bias), "ramp": bool(ramp)}
        for name, forge in tried.items():
            caught[name] = (yield from self._delay(index, forge)) is not None
        # A forgery moves other fields too, and their being protected does not make this one so.
        if field.vocabulary is None and not any(caught.get(each) for each in KINDS if each != "forgery"):
            caught = {}
        (size, seconds), (slope, ramp_seconds) = bias or (None, None), ramp or (None, None)
        seconds = None if self._rows.times is None else seconds
        return Coverage(
            field.name, size, seconds, slope, ramp_seconds, tuple(k for k in KINDS if caught.get(k))
        )

    def _guess(self, index: int) -> float:
        """The narrowest limit on the field, in its own units, which is where the search starts."""
        return min(
            (
                limit * (span if check.kind in OF_STEPS else 1)
                for check, own in zip(self._kind.checks, self._baseline.limits, strict=True)
                if own and check.fields[0] == index and check.kind in OF_NUMBERS
                for limit, span in zip(own.above, SPANS, strict=False)
                if limit
            ),
            default=math.inf,
        )

    def _smallest(
        self, index: int, forge: Callable[..., Floats], guess: float, least: float, most: float
    ) -> Search[tuple[float, float] | None]:
        """Of 1, 2, 5, 10 and so on, the smallest size that is caught, and how soon."""
        sizes = list(_ladder(least, most))
        at = min(int(np.searchsorted(sizes, guess)), len(sizes) - 1)
        delay = yield from self._delay(index, partial(forge, size=sizes[at]))
        while at and delay is not None:
            if (lower := (yield from self._delay(index, partial(forge, size=sizes[at - 1])))) is None:
                break
            at, delay = at - 1, lower
        while delay is None and at + 1 < len(sizes):
            at += 1
            delay = yield from self._delay(index, partial(forge, size=sizes[at]))
        return None if delay is None else (sizes[at], delay)

    def _delay(self, index: int, forge: Forge) -> Search[float | None]:
        """The median seconds to an incident. A place where the forgery is the truth does not count."""
        delays = []
        for stretch in list(self.stretches):
            if np.array_equal(forged := forge(stretch), stretch.true, equal_nan=True):
                continue
            if (delay := (yield from self._trial(index, stretch, forged))) is None:
                # The hardest place is tried first from now on, which ends most misses after one trial.
                self.stretches.sort(key=lambda each: each is not stretch)
                return None
            delays.append(delay)
        return significant(median(delays), 3) if delays else None

    def _trial(self, index: int, stretch: Stretch, forged: Floats) -> Search[float | None]:
        """Each field is tried on its own copy of the source."""
        first, detector = stretch.start - self._lead, self._pipeline.detectors[0]
        source = self._pipeline.start(f"copy {index}", 0)
        self._pipeline.site.place(source, detector, detector.baselines.rows.get(self._name, DEFAULT))
        if saved := self._seasons[first]:
            detector.scores.restore(source.row, saved)
        values = np.vstack([self._rows.values[first : stretch.start], forged])
        for part in np.split(np.arange(len(values)), self._lead + np.array(_CHUNKS)):
            for result in (yield self._records(source.name, values[part], self._times[first + part])):
                if result.alerts:
                    return max(0.0, result.record.time - self._times.item(stretch.start))
        return None

    def _records(self, name: str, values: Floats, times: Floats) -> list[Record]:
        rows = zip(times.tolist(), as_values(self._kind.fields, values), strict=True)
        return [as_record(name, time, each) for time, each in rows]

    def _quiet_stretches(self, places: int) -> list[Stretch]:
        """Judge the true rows, to find where nothing is flagged and how far the limits have followed."""
        values, times = self._rows.values, self._times
        length = min(RECORDS, len(values) // 2)
        if length < _FEWEST_RECORDS:
            return []
        window = self._lead + length
        firsts = np.unique(np.linspace(0, len(values) - window, _TRIED_PLACES).astype(np.intp)).tolist()
        source, quiet = self._pipeline.start(self._name, 0), self._rows.labels == NORMAL
        for first, end in zip(firsts, [*firsts[1:], len(values)], strict=True):
            self._seasons[first] = self._pipeline.detectors[0].scores.seasons.saved(source.row)
            records = self._records(self._name, values[first:end], times[first:end])
            quiet[first:end] &= [not each.flag for each in self._pipeline.judge(records)]
        # A counter that falls has been reset, which is no attack.
        counts = np.isin(
            range(values.shape[1]), [each.fields[0] for each in self._kind.checks if each.kind == "rate"]
        )
        usable = [first for first in firsts if quiet[first : first + window].all()]
        chosen = (
            np.unique(np.linspace(len(usable) - 1, len(usable) // 3, places).astype(np.intp))
            if usable
            else ()
        )
        return [
            Stretch(
                values,
                times,
                usable[at] + self._lead,
                usable[at] + window,
                np.where(counts, 1.0, (-1.0) ** number),
            )
            for number, at in enumerate(chosen)
        ]


def _ladder(least: float, most: float) -> Iterator[float]:
    for power in range(math.floor(math.log10(least)), math.floor(math.log10(most)) + 2):
        for size in (float(f"{digit}e{power}") for digit in (1, 2, 5)):
            if size >= least:
                yield size
            if size >= most:
                return
