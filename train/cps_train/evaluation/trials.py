"""Tampering with one source's held-out rows, and whether the gateway's code opens an incident."""

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from cps_edge.alerts.alert import Alert
from cps_edge.arrays import Floats
from cps_edge.detect.precision import rounding_step, significant
from cps_edge.detect.reasons import OF_NUMBERS, OF_STEPS
from cps_edge.model.manifest import SPANS, Coverage, Field
from cps_train.data.rows import NORMAL, Rows
from cps_train.evaluation.copies import Copies
from cps_train.evaluation.tampering import Stretch

SORTS = ("bias", "ramp", "freeze", "replay", "noise", "forgery", "device")
RECORDS = 120
"""Tampering is caught if it opens an incident within so many records."""
_FEWEST_RECORDS = 30
_PLACES, _TRIED_PLACES = 2, 12
_CHUNKS = (12, 40)
"""A trial ends at the first of these after an incident has opened."""
_MANY_VALUES = 16
_AT_ONCE = 32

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
    size: float | None = None
    caught: tuple[tuple[Stretch, Forge], ...] = ()


Trial = tuple[Stretch, Floats]
Search = Generator[Trial, float | None, dict[str, Outcome]]
"""It yields the trials that it wants, is sent the seconds to each one's incident, and returns by sort."""
_Key = tuple[int, str]


class Trials:
    """Tampering counts as caught only if it is caught at each of two places in the rows."""

    def __init__(self, copies: Copies, rows: Rows) -> None:
        self._copies, self._rows, self._baseline = copies, rows, copies.baseline
        kind = self._kind = copies.detector.kind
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
        self.caught: list[tuple[str, Stretch, Forge]] = []
        """The sort, the place and the forge of all that was caught; of a bias or a ramp, the smallest."""

    def coverage(self, fields: int) -> tuple[Coverage, ...]:
        """Of the first so many fields. There is none without enough quiet rows."""
        self._stretches = self._quiet_stretches()
        if not self._stretches:
            return ()
        spreads = np.array([each.spread for each in self._fields])
        forge = partial(Stretch.device, spreads=spreads, smooth=self._smooth, counts=self._counts)
        searches: dict[tuple[int, str], Search] = {(-1, "device"): self._outcome("device", [forge])}
        for index, field in enumerate(self._fields[:fields]):
            for sort, forges in self._forges(index).items():
                if sort in sorts_for(field):
                    searches[index, sort] = self._outcome(sort, forges)
            if field.vocabulary is None and field.low is not None and field.high is not None:
                searches[index, "offsets"] = self._offsets(index, field.high - field.low)
        found = self._together(searches)
        self.caught = [
            (sort, *e) for own in found.values() for sort, each in own.items() for e in each.caught
        ]
        outcomes: list[dict[str, Outcome]] = [{} for _ in range(fields)]
        device = found.pop((-1, "device"))["device"]
        for (index, _), own in found.items():
            outcomes[index] |= own
        return tuple(self._of_field(index, own, device) for index, own in enumerate(outcomes))

    def alerts(self, trials: Sequence[Trial], *, to_the_end: bool = False) -> list[list[tuple[float, Alert]]]:
        """Those of each trial, with the seconds since its tampering began."""
        copies, found = self._copies, [list[tuple[float, Alert]]() for _ in trials]
        copies.pipeline.forget_blame()
        running = {}
        for number, (stretch, forged) in enumerate(trials):
            first = stretch.start - self._lead
            copy = copies.start(number, self._times.item(first))
            if saved := self._seasons[first]:
                copies.detector.scores.restore(copy.row, saved)
            values = np.vstack([self._rows.values[first : stretch.start], forged])
            running[copy.name] = number, copy, values, self._times[first : stretch.end]
        for start, end in pairwise((0, *(self._lead + each for each in _CHUNKS), self._lead + RECORDS)):
            records = (
                record
                for number, copy, values, times in running.values()
                if to_the_end or not found[number]
                for record in copies.records(copy, values[start:end], times[start:end])
            )
            for result in copies.pipeline.judge(records):
                number, _, _, times = running[result.record.source]
                seconds = max(0.0, result.record.time - times.item(self._lead))
                found[number] += ((seconds, alert) for alert in result.alerts)
        return found

    def _together(self, searches: Mapping[_Key, Search]) -> dict[_Key, dict[str, Outcome]]:
        """Each round runs the next trial of the first so many searches."""
        found = {}
        answers: dict[_Key, float | None] = dict.fromkeys(searches)
        while answers:
            asked = {}
            for key in list(answers)[:_AT_ONCE]:
                try:
                    asked[key] = searches[key].send(answers[key])
                except StopIteration as end:
                    found[key] = end.value
                    del answers[key]
            for key, alerts in zip(asked, self.alerts(list(asked.values())), strict=True):
                answers[key] = alerts[0][0] if alerts else None
        return found

    def _of_field(self, index: int, outcomes: dict[str, Outcome], device: Outcome) -> Coverage:
        field = self._fields[index]
        # A forged device that told the truth about this field says nothing of it.
        errors = device.largest if device.passed is None else device.passed
        if "device" in sorts_for(field) and errors is not None and errors[index]:
            outcomes["device"] = device
        seconds = {sort: each.seconds for sort, each in outcomes.items() if each.seconds is not None}
        # A forgery moves other fields too, and their being protected does not make this one so.
        if field.vocabulary is None and seconds.keys() <= {"forgery", "device"}:
            outcomes, seconds = {sort: each for sort, each in outcomes.items() if sort not in seconds}, {}
        passed = {sort: each.passed.item(index) for sort, each in outcomes.items() if each.passed is not None}
        return Coverage(
            field=field.name,
            bias=outcomes.get("bias", Outcome()).size,
            bias_seconds=None if self._rows.times is None else seconds.get("bias"),
            ramp_per_hour=outcomes.get("ramp", Outcome()).size,
            ramp_seconds=seconds.get("ramp"),
            caught=tuple(each for each in SORTS if each in seconds),
            missed=tuple(each for each in SORTS if each in passed and each not in seconds),
            passed=significant(max(passed.values(), default=0.0), 2),
        )

    def _offsets(self, index: int, span: float) -> Search:
        """The smallest bias, and from there the slowest ramp."""
        field, pace = self._fields[index], self._baseline.interval
        # A bias that must be larger than the whole normal range to be seen is not worth calling caught.
        largest = max(span, 2 * rounding_step(field), field.step)
        least = field.step or largest / 10_000
        found = yield from self._smallest("bias", index, self._guess(index), least, largest)
        if pace and self._rows.times is not None and self._smooth[index] and "ramp" in sorts_for(field):
            hours = len(self._stretches[0].true) * pace / 3600
            sizes = (each / hours for each in (found["bias"].size or largest, least, 2 * largest))
            found |= yield from self._smallest("ramp", index, *sizes)
        return found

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

    def _smallest(self, sort: str, index: int, guess: float, least: float, most: float) -> Search:
        """Of 1, 2, 5, 10 and so on, the smallest size that is caught: how soon, and what passed below it."""
        sizes, caught, missed = list(_ladder(least, most)), Outcome(), None
        at = min(int(np.searchsorted(sizes, guess)), len(sizes) - 1)
        while 0 <= at < len(sizes) and (caught.size is None or missed is None):
            forge = partial(getattr(Stretch, sort), field=index, size=sizes[at])
            outcome = (yield from self._outcome(sort, [forge]))[sort]
            if outcome.seconds is None:
                at, missed = at + 1, outcome
            else:
                at, caught = at - 1, outcome._replace(size=sizes[at])
        return {sort: caught._replace(passed=missed.passed if missed else None)}

    def _outcome(self, sort: str, forges: Sequence[Forge]) -> Search:
        """Several forges take turns. A place where the forgery is the truth does not count."""
        stretches, delays, trials, errors = list(self._stretches), [], [], []
        for turn in range(max(len(stretches), len(forges))):
            stretch = stretches[turn % len(stretches)]
            if np.array_equal(forged := forges[turn % len(forges)](stretch), stretch.true, equal_nan=True):
                continue
            errors.append(np.nan_to_num(abs(forged - stretch.true)).max(axis=0))
            if (delay := (yield stretch, forged)) is None:
                # The hardest place is tried first from now on, which ends most misses after one trial.
                self._stretches.sort(key=lambda each: each is not stretch)
                return {sort: Outcome(passed=errors[-1])}
            delays.append(delay)
            trials.append((stretch, forges[turn % len(forges)]))
        if not delays:
            return {sort: Outcome()}
        seconds = significant(median(delays), 3)
        return {sort: Outcome(seconds, largest=np.max(errors, axis=0), caught=tuple(trials))}

    def _quiet_stretches(self) -> list[Stretch]:
        """Judge the true rows, to find where nothing is flagged and how far the limits have followed."""
        values, times = self._rows.values, self._times
        length = min(RECORDS, len(values) // 2)
        if length < _FEWEST_RECORDS:
            return []
        window = self._lead + length
        firsts = np.unique(np.linspace(0, len(values) - window, _TRIED_PLACES).astype(np.intp)).tolist()
        copies, quiet = self._copies, self._rows.labels == NORMAL
        copy = copies.start(0, times.item(0))
        for first, end in zip(firsts, [*firsts[1:], len(values)], strict=True):
            self._seasons[first] = copies.detector.scores.seasons.saved(copy.row)
            results = copies.pipeline.judge(copies.records(copy, values[first:end], times[first:end]))
            quiet[first:end] &= [not each.flag for each in results]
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
