"""The checks worth trying on a kind's fields. Each source then learns its own weights and limits for them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cps_edge.arrays import Floats
from cps_edge.detect.features import is_weekend
from cps_edge.input.clock import DAY
from cps_edge.model.manifest import ContextFeature
from cps_train.recipes.auto.expectations import Expectation, Prediction, Scale, Term, Timetable, ValueSet
from cps_train.recipes.auto.history import History
from cps_train.recipes.auto.limits import BLOCKS
from cps_train.recipes.auto.roles import DISCRETE, full_turn
from cps_train.recipes.auto.search import Search
from cps_train.recipes.auto.table import Column
from cps_train.recipes.auto.timers import find_timer

_MOST_WORDS, _MOST_STATES = 128, 6
_DAYS_FOR_HOURS, _DAYS_FOR_WEEKS = 3, 12
_FEWEST_SWITCHES = 12
_SHARP = 0.15
"""A reading decides a switch if it is past the switching level in under this share of the other rows."""


class Proposals:
    def __init__(self, samples: Sequence[History], ignored: Collection[int]) -> None:
        """`samples` are a few of the sources."""
        self._samples, first = samples, samples[0]
        self._fields, self._gap, self._timed = first.fields, first.table.gap, first.pace is not None
        wanted = [i for i in range(len(self._fields)) if i not in ignored]
        self._wanted = [i for i in wanted if any(len(each.levels[i]) for each in samples)]
        self._discrete = set(self._with_role(*DISCRETE))
        self._plain = self._with_role("reading", *DISCRETE)
        self._moving = [i for i in self._plain if any(len(each.levels[i]) > 1 for each in samples)]
        self._switches = {i for i in self._moving if all(len(each.levels[i]) <= 2 for each in samples)}

    def all(self, most_levels: Sequence[int]) -> list[Expectation]:
        """`most_levels` says for each field how many values its sources take between them."""
        checks = [check for index in self._plain for check in self._of_level(index, most_levels[index])]
        checks += self._predictions()
        checks += (check for index in self._with_role("angle") for check in self._of_angle(index))
        if self._timed:
            checks += (check for index in self._moving for check in self._of_movement(index))
            checks += (check for index in sorted(self._switches) for check in self._of_timer(index))
            checks += self._of_records()
            checks = list(map(self._scaled, checks))
        return checks

    def _with_role(self, *roles: str) -> list[int]:
        return [index for index in self._wanted if self._fields[index].role in roles]

    def _of_level(self, index: int, levels: int) -> Iterator[Expectation]:
        field, tolerance = self._fields[index], self._samples[0].tolerance(index)
        if field.vocabulary is None:
            yield Expectation("range", index)
        if index in self._discrete and levels <= _MOST_WORDS and (field.vocabulary or index in self._moving):
            # Whole numbers are codes, which nobody rounds.
            exact = field.vocabulary is not None or field.step == 1
            yield Expectation("values", ValueSet(index, levels, 0.5 if exact else tolerance))

    def _of_movement(self, index: int) -> Iterator[Expectation]:
        if index not in self._discrete:
            yield Expectation("change", ContextFeature("stride", index))
            yield self._frozen(index)
            yield Expectation("repeat", ContextFeature("repeats", index))
            return
        yield Expectation("switching", ContextFeature("switched", index))
        states = np.unique(np.concatenate([each.levels[index] for each in self._samples])).tolist()
        for state in states if len(states) <= _MOST_STATES else ():
            yield Expectation("duration", ContextFeature("duration", index), (index, state))

    def _frozen(self, index: int) -> Expectation:
        """A round value has the wider limit of a field at rest, if this field tends to rest at them.

        Otherwise it has that only after two more round values, which show that live values are coarser.
        """
        rests, others = 0.0, 0.0
        for history in self._samples:
            seconds, levels = history[ContextFeature("stillness", index)], history.levels[index]
            inside = ~np.isin(history[index], [0, *levels[:1], *levels[-1:]])
            rests, others = rests + np.nansum(seconds[inside] < 0), others + np.nansum(seconds[inside] > 0)
        return Expectation("frozen", ContextFeature("stillness", index, 1 if rests > others / 3 + 10 else 3))

    def _of_angle(self, index: int) -> Iterator[Expectation]:
        """An angle may point anywhere, but it turns only so fast, and it may keep close to another."""
        turn, history = full_turn(self._fields[index]), self._samples[0]
        yield Expectation("range", index)
        if self._timed:
            step = Prediction(ContextFeature("step", index), fitted=False, turn=turn)
            yield from (Expectation("change", step), Expectation("noise", step), self._frozen(index))

        def concentration(angles: Floats) -> float:
            return float(abs(np.nansum(np.exp(2j * np.pi * angles / turn)))) / len(angles)

        closeness = {
            i: concentration(history[index] - history[i]) for i in self._with_role("angle") if i != index
        }
        if closeness and 1 - max(closeness.values()) < (1 - concentration(history[index])) / 2:
            other = max(closeness, key=closeness.__getitem__)
            yield Expectation("relation", Prediction(index, ((other,),), fitted=False, turn=turn))

    def _of_timer(self, index: int) -> Iterator[Expectation]:
        """The job is the rarer of a switch's two states."""
        values = np.concatenate([each[index] for each in self._samples])
        states, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        job, idle = states[np.argsort(counts)][[0, -1]].tolist()
        if runs := [len(timer.opens) for each in self._samples if (timer := find_timer(each, index, job))]:
            timetable = Timetable(index, job, max(runs))
            yield Expectation("timer", timetable, (index, job))
            yield Expectation("overdue", timetable, (index, idle))

    def _scaled(self, check: Expectation) -> Expectation:
        """Let a check's limits grow with a reading's recent volatility, or for `noise` with its level."""
        index = check.fields[0]
        if index >= self._gap or self._fields[index].role != "reading":
            return check
        if check.kind in ("relation", "schedule", "dynamics", "change"):
            return replace(check, scale=Scale(ContextFeature("past_volatility", index, 16), check.kind))
        if check.kind == "noise":
            return replace(check, scale=Scale(ContextFeature("before", index), check.kind))
        return check

    def _of_records(self) -> Iterator[Expectation]:
        for index in self._wanted:
            usually_there = any(np.isnan(each[index]).mean() < 0.5 for each in self._samples)
            if usually_there and not self._fields[index].required:
                yield Expectation("missing", ContextFeature("absence", index))
        yield Expectation("flood", self._gap)
        yield Expectation("replay", self._samples[0].table.repeat)

    def _predictions(self) -> Iterator[Expectation]:
        # The code of a word is no quantity, unless there are only two.
        inputs = [i for i in self._moving if self._fields[i].vocabulary is None or i in self._switches]
        clock, gaps = self._clock(), self._uneven_gaps()
        rates = [ContextFeature("rise", index) for index in self._with_role("counter") if self._timed]
        columns = [c for index in inputs for c in dict.fromkeys([*self._seen(index), *self._own(index)])]
        if not (columns or rates):
            return
        outside = self._samples[0].table.predictors
        search = Search(self._samples, [*columns, *outside, *clock, *gaps, *rates])
        views = [[self._seen(index)[view] for index in inputs] for view in ((0, 2) if self._timed else (0,))]
        weekend = [each for each in clock if isinstance(each, ContextFeature) and each.kind == "weekend"]
        for index, nearest in zip(inputs, search.neighbours(views), strict=True):
            near = [inputs[position] for position in nearest if inputs[position] != index]
            others = [column for other in near for column in self._seen(other)] + outside + clock
            gates = [*(other for other in near if other in self._switches), *weekend]
            relation = Prediction(index, search.terms(index, others, gates))
            if len(Expectation("relation", relation).fields) > 1:
                yield Expectation("relation", relation)
            if clock and (terms := search.terms(index, clock, weekend)):
                yield Expectation("schedule", Prediction(index, terms))
            if index in self._discrete:
                yield from self._thresholds(index, near) if self._timed else ()
            elif self._timed:
                change = ContextFeature("step", index)
                step = Prediction(change, search.terms(change, self._own(index) + others, gates + gaps))
                yield from (Expectation(kind, step) for kind in ("noise", "dynamics"))
        for rate in rates:
            yield Expectation("rate", rate)
            terms = search.terms(rate, [c for index in inputs for c in self._seen(index)[:2]], ())
            if terms := terms or self._load(rate, inputs):
                yield Expectation("rate", Prediction(rate, terms))

    def _load(self, rate: Column, inputs: Sequence[int]) -> tuple[Term, ...]:
        """What drives a counter that ticks too coarsely for any one record to show it."""
        columns = self._samples[0].table.matrix([rate, *inputs])
        columns = columns[~np.isnan(columns).any(axis=1)]
        if not inputs or len(columns) < BLOCKS:
            return ()
        with np.errstate(invalid="ignore"):
            means = np.array([block.mean(axis=0) for block in np.array_split(columns, BLOCKS)])
            likeness = np.nan_to_num(np.corrcoef(means.T)[0, 1:])
        return ((inputs[likeness.argmax()],),) if likeness.max() > 0.8 else ()

    def _seen(self, index: int) -> list[Column]:
        """The columns of this field that another field's prediction may use."""
        if not self._timed:
            return [index]
        past = ContextFeature("past_mean", index, 8)
        return [index, ContextFeature("before", index), ContextFeature("step", index), past]

    def _own(self, index: int) -> list[Column]:
        """The columns of this field that its own prediction may use. None has its present value."""
        seen = self._seen(index)
        return [seen[1], ContextFeature("past_step", index), seen[3]] if self._timed else []

    def _clock(self) -> list[Column]:
        """Working days say nothing of a weekend's hours, so the time of day needs both to be seen."""
        if not self._timed:
            return []
        times = [each.times for each in self._samples if each.times is not None]
        days = min(len(np.unique(each // (DAY / 24))) / 24 for each in times)
        both = all(len({*map(is_weekend, each[:: 1 + len(each) // 1000].tolist())}) > 1 for each in times)
        if days < _DAYS_FOR_HOURS or not both:
            return []
        clock: list[Column] = [ContextFeature("day_sine", self._gap, harmonic) for harmonic in (1, 2, 3)]
        clock += [ContextFeature("day_cosine", self._gap, harmonic) for harmonic in (1, 2, 3)]
        return clock + [ContextFeature("weekend", self._gap)] * (days >= _DAYS_FOR_WEEKS)

    def _uneven_gaps(self) -> list[Column]:
        """Where records come unevenly, a step is a rate times the gap."""
        gaps = [each[self._gap] for each in self._samples] if self._timed else []
        return [self._gap] * any(np.nanstd(each) > 0.1 * np.nanmean(each) for each in gaps)

    def _thresholds(self, index: int, near: Sequence[int]) -> Iterator[Expectation]:
        """A state that ends when a reading reaches a level, or a distance from its setpoint."""
        history = self._samples[0]
        readings = [other for other in near if other not in self._discrete]
        for state in history.levels[index].tolist() if len(history.levels[index]) <= _MOST_STATES else ():
            during = history[index] == state
            ends = np.flatnonzero(during[:-1] & ~during[1:] & ~np.isnan(history[index][1:]))
            if len(ends) < _FEWEST_SWITCHES or during.sum() < 3 * len(ends):
                continue
            rows = np.setdiff1d(np.flatnonzero(during), ends)[:: 1 + during.sum() // 500]
            best: tuple[float, Prediction | None] = _SHARP, None
            for reading in readings:
                for other in (None, *(each for each in near if self._overlap(reading, each))):
                    values = history[reading] - (0 if other is None else history[other])
                    # A second field is used only if it makes the level clearly sharper.
                    blur = _blur(values[ends], values[rows]) + _SHARP / 10 * (other is not None)
                    if blur < best[0]:
                        best = blur, Prediction(reading, () if other is None else ((other,),), fitted=False)
            if best[1]:
                yield Expectation("threshold", best[1], (index, state))

    def _overlap(self, reading: int, other: int) -> bool:
        """Whether one field's range lies within the other's, which suggests that they have the same unit."""
        own, theirs = (self._samples[0].levels[index] for index in (reading, other))
        return (
            reading != other
            and len(own) > 1
            and len(theirs) > 1
            and own[0] <= theirs[0] <= theirs[-1] <= own[-1]
        )


def _blur(at_ends: Floats, during: Floats) -> float:
    """The share of a state's other rows that had already gone as far as where it usually ends."""
    at_ends, during = at_ends[~np.isnan(at_ends)], during[~np.isnan(during)]
    if len(at_ends) < _FEWEST_SWITCHES or not len(during):
        return np.inf
    low, high = np.quantile(at_ends, (0.1, 0.9))
    return float(min(np.mean(during >= low), np.mean(during <= high)))
