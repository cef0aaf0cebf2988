"""Tampering with one source's held-out rows, and whether the gateway's code opens an incident."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

from cps_edge.alerts.alert import Alert
from cps_edge.arrays import Floats
from cps_edge.detect.precision import rounding_step, significant
from cps_edge.detect.reasons import OF_NUMBERS, OF_STEPS
from cps_edge.model.manifest import SPANS, Coverage, Field
from cps_edge.pipeline import Pipeline, Result
from cps_train.data.rows import NORMAL, Rows
from cps_train.evaluation.judging import as_record, as_values
from cps_train.evaluation.tampering import Stretch
from cps_train.evaluation.testimony import Testimony

SORTS = ("bias", "ramp", "freeze", "replay", "noise", "forgery", "device")
RECORDS = 120
"""Tampering is caught if it opens an incident within so many records."""
_FEWEST_RECORDS = 30
_PLACES, _TRIED_PLACES = 2, 12
_CHUNKS = (12, 40)
"""A trial ends at the first of these after an incident has opened."""
_MANY_VALUES = 16

Forge = Callable[[Stretch], Floats]


def sorts_for(field: Field) -> tuple[str, ...]:
    """The sorts of tampering that apply to it."""
    if field.vocabulary is not None:
        return ("forgery",) if len(field.vocabulary) < 2 else SORTS[2:]
    if field.low == field.high:
        return ("bias",)
    return tuple(each for each in SORTS if field.role != "state" or each not in ("ramp", "forgery"))


class Outcome(NamedTuple):
    """Of one forgery at all places."""

    seconds: float | None = None
    """The median time to an incident, if there was one at each."""
    passed: Floats | None = None
    """If it was missed, each field's largest error there. With neither, it could not be tried."""
    largest: Floats | None = None
    """If it was caught, each field's largest error at any place."""


class Trials:
    """Tampering counts as caught only if it is caught at each of two places in the rows."""

    def __init__(self, pipeline: Pipeline, name: str, index: int, rows: Rows, testimony: Testimony) -> None:
        """`index` is that of the source's kind."""
        kind = pipeline.model.manifest.kinds[index]
        self._pipeline, self._name, self._index, self._kind = pipeline, name, index, kind
        self._rows, self._testimony = rows, testimony
        self._baseline = kind.baselines.get(name, kind.default)
        self._fields = kind.fields_of(self._baseline)[: len(kind.fields)]
        self._times = np.zeros(len(rows)) if rows.times is None else rows.times
        self._lead = 1 + (kind.context.warmup if kind.context else 0)
        self._smooth = np.array(
            [
                field.vocabulary is None and len(np.unique(column)) > _MANY_VALUES
                for field, column in zip(kind.fields, rows.values.T, strict=True)
            ]
        )
        counted = [each.fields[0] for each in kind.checks if each.kind == "rate"]
        self._counts = np.isin(range(len(kind.fields)), counted)
        self._seasons: dict[int, dict[str, bytes]] = {}
        self._stretches: list[Stretch] = []
        self.caught: list[tuple[str, Stretch, Floats]] = []
        """The sort, the place and the rows of all that was caught; of a bias or a ramp, the smallest."""

    def coverage(self, fields: int) -> tuple[Coverage, ...]:
        """Of the first so many fields. There is none without enough quiet rows."""
        self._stretches = self._quiet_stretches()
        if not self._stretches:
            return ()
        spreads = np.array([each.spread for each in self._fields])
        forge = partial(Stretch.device, spreads=spreads, smooth=self._smooth, counts=self._counts)
        device = self._outcome("device", forge)
        return tuple(self._of_field(index, device) for index in range(fields))

    def alerts(self, stretch: Stretch, forged: Floats) -> Iterator[tuple[float, Alert]]:
        """Each with the seconds since the tampering began. Rows are judged only as alerts are asked for."""
        first = stretch.start - self._lead
        source = self._start(first)
        if saved := self._seasons[first]:
            self._pipeline.detectors[self._index].scores.restore(source, saved)
        values = np.vstack([self._rows.values[first : stretch.start], forged])
        for part in np.split(np.arange(len(values)), self._lead + np.array(_CHUNKS)):
            for result in self._judge(values[part], self._times[first + part]):
                seconds = max(0.0, result.record.time - self._times.item(stretch.start))
                yield from ((seconds, alert) for alert in result.alerts)

    def _of_field(self, index: int, device: Outcome) -> Coverage:
        field, sorts = self._fields[index], sorts_for(self._fields[index])
        outcomes = {
            sort: self._outcome(sort, *forges)
            for sort, forges in self._forges(index).items()
            if sort in sorts
        }
        # A forged device that told the truth about this field says nothing of it.
        errors = device.largest if device.passed is None else device.passed
        if "device" in sorts and errors is not None and errors[index]:
            outcomes["device"] = device
        bias = ramp = None
        if field.vocabulary is None and field.low is not None and field.high is not None:
            # A bias that must be larger than the whole normal range to be seen is not worth calling caught.
            largest = max(field.high - field.low, 2 * rounding_step(field), field.step)
            least = field.step or largest / 10_000
            bias, outcomes["bias"] = self._smallest("bias", index, self._guess(index), least, largest)
            pace = self._baseline.interval
            if pace and self._rows.times is not None and self._smooth[index] and "ramp" in sorts:
                hours = len(self._stretches[0].true) * pace / 3600
                sizes = (each / hours for each in (bias or largest, least, 2 * largest))
                ramp, outcomes["ramp"] = self._smallest("ramp", index, *sizes)
        seconds = {sort: each.seconds for sort, each in outcomes.items() if each.seconds is not None}
        # A forgery moves other fields too, and their being protected does not make this one so.
        if field.vocabulary is None and seconds.keys() <= {"forgery", "device"}:
            outcomes, seconds = {sort: each for sort, each in outcomes.items() if sort not in seconds}, {}
        passed = {sort: each.passed.item(index) for sort, each in outcomes.items() if each.passed is not None}
        return Coverage(
            field=field.name,
            bias=bias,
            bias_seconds=None if self._rows.times is None else seconds.get("bias"),
            ramp_per_hour=ramp,
            ramp_seconds=seconds.get("ramp"),
            caught=tuple(each for each in SORTS if each in seconds),
            missed=tuple(each for each in SORTS if each in passed and each not in seconds),
            passed=significant(max(passed.values(), default=0.0), 2),
        )

    def _forges(self, index: int) -> dict[str, list[Forge]]:
        field = self._fields[index]
        forges: dict[str, list[Forge]] = {
            "freeze": [partial(Stretch.freeze, field=index)],
            "replay": [partial(Stretch.replay, field=index)],
            "noise": [partial(Stretch.chatter, field=index)],
        }
        if field.vocabulary is not None:
            forges["forgery"] = [partial(Stretch.new_word, field=index)]
        elif self._smooth[index] and field.spread:
            # A field is allowed to rest for longer at a round number.
            step = max(10 * field.step, 10.0 ** math.floor(math.log10(field.spread)))
            forges["freeze"].append(partial(Stretch.freeze, field=index, step=step))
            forges["noise"] = [partial(Stretch.noise, field=index, spread=field.spread)]
            forges["forgery"] = [
                partial(Stretch.forgery, field=index, spread=field.spread, smooth=self._smooth)
            ]
        return forges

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
        self, sort: str, index: int, guess: float, least: float, most: float
    ) -> tuple[float | None, Outcome]:
        """Of 1, 2, 5, 10 and so on, the smallest size that is caught: how soon, and what passed below it."""
        sizes, earlier = list(_ladder(least, most)), len(self.caught)
        at, missed = min(int(np.searchsorted(sizes, guess)), len(sizes) - 1), None
        size = seconds = None
        while 0 <= at < len(sizes) and (size is None or missed is None):
            before = len(self.caught)
            outcome = self._outcome(sort, partial(getattr(Stretch, sort), field=index, size=sizes[at]))
            if outcome.seconds is None:
                at, missed = at + 1, outcome
            else:
                del self.caught[earlier:before]
                at, size, seconds = at - 1, sizes[at], outcome.seconds
        return size, Outcome(seconds, missed.passed if missed else None)

    def _outcome(self, sort: str, *forges: Forge) -> Outcome:
        """Several forges take turns. A place where the forgery is the truth does not count."""
        delays, caught, errors = [], [], []
        for turn in range(max(len(self._stretches), len(forges))):
            stretch, forge = self._stretches[turn % len(self._stretches)], forges[turn % len(forges)]
            if np.array_equal(forged := forge(stretch), stretch.true, equal_nan=True):
                continue
            errors.append(np.nan_to_num(abs(forged - stretch.true)).max(axis=0))
            if (first := next(self.alerts(stretch, forged), None)) is None:
                # The hardest place is tried first from now on, which ends most misses after one trial.
                self._stretches.sort(key=lambda each: each is not stretch)
                return Outcome(passed=errors[-1])
            delays.append(first[0])
            caught.append((sort, stretch, forged))
        self.caught += caught
        return (
            Outcome(significant(median(delays), 3), largest=np.max(errors, axis=0)) if delays else Outcome()
        )

    def _start(self, row: int) -> int:
        """Begin afresh at one of the rows. Returns the source's row in the site's table."""
        self._pipeline.forget_blame()
        self._testimony.start(self._times.item(row))
        return self._pipeline.start(self._name, self._index).row

    def _judge(self, values: Floats, times: Floats) -> list[Result]:
        rows = zip(times.tolist(), as_values(self._kind.fields, values), strict=True)
        return self._pipeline.judge(self._testimony.among(as_record(self._name, *each) for each in rows))

    def _quiet_stretches(self) -> list[Stretch]:
        """Judge the true rows, to find where nothing is flagged and how far the limits have followed."""
        values, times = self._rows.values, self._times
        length = min(RECORDS, len(values) // 2)
        if length < _FEWEST_RECORDS:
            return []
        window = self._lead + length
        firsts = np.unique(np.linspace(0, len(values) - window, _TRIED_PLACES).astype(np.intp)).tolist()
        source, quiet = self._start(0), self._rows.labels == NORMAL
        for first, end in zip(firsts, [*firsts[1:], len(values)], strict=True):
            self._seasons[first] = self._pipeline.detectors[self._index].scores.seasons.saved(source)
            quiet[first:end] &= [not each.flag for each in self._judge(values[first:end], times[first:end])]
        usable = [first for first in firsts if quiet[first : first + window].all()]
        chosen = (
            np.unique(np.linspace(len(usable) - 1, len(usable) // 3, _PLACES).astype(np.intp))
            if usable
            else ()
        )
        return [
            Stretch(
                values,
                times,
                usable[at] + self._lead,
                usable[at] + window,
                # A counter that falls has been reset, which is no attack.
                np.where(self._counts, 1.0, (-1.0) ** number),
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
