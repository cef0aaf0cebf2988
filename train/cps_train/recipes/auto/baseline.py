"""Learning one source's weights and limits for its kind's checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from cps_edge.arrays import Floats
from cps_edge.detect.past import ROUND
from cps_edge.detect.precision import rounding_step, significant
from cps_edge.detect.seasons import MOST_STRETCH_A_DAY
from cps_edge.model.manifest import SPANS, Limits
from cps_train.data.knowledge import Knowledge
from cps_train.recipes.auto.expectations import Expectation, Learned, Prediction, ValueSet, columns_of
from cps_train.recipes.auto.history import History, is_code
from cps_train.recipes.auto.limits import (
    Caution,
    Slack,
    Style,
    average,
    learn_limits,
    long_spells,
    longest_spell,
    usual_score,
)
from cps_train.recipes.auto.weights import FEWEST_ROWS, Fit, fit_prediction

_STYLES = {
    "range": Style((1,), follows=True, bounded=True),
    "relation": Style(follows=True),
    "schedule": Style(follows=True),
    "dynamics": Style(follows=True, cancels=True),
    "rate": Style(follows=True, cancels=True),
    "change": Style((1, 4, 16), cancels=True),
    "noise": Style((4, 16), (1,)),
    "switching": Style((4, 16), (1,), cancels=True),
    "threshold": Style((1, 4), bounded=True),
}
_MOST_UNEXPLAINED = 0.7
"""A prediction of a level that leaves more of its mean deviation adds nothing to the field's range."""
_BLOCKS, _FIRST_JUDGED = 10, 4
_HICCUP = 2.5
"""Records for which a reading may be absent, beyond what training saw."""
_FLOOD = 0.35
"""Of the shortest average gap in training."""
_RARE_REPEATS, _MOST_REPEATS = 0.05, 0.6
_REGULAR_SPELLS = 10
"""A state that has lasted about its longest less often than this says nothing of how long it may last."""
_RESTING_RECORDS = 5
_RARELY_ROUND = 0.25
_EXACTLY = 1 + 1e-9


@dataclass
class SourceNormality:
    numbers: dict[Learned, Floats] = field(default_factory=dict)
    limits: dict[Expectation, Limits] = field(default_factory=dict)
    period: tuple[float, float] | None = None
    important: tuple[int, ...] = ()


class SourceLearner:
    def __init__(self, history: History, caution: Caution, knowledge: Mapping[int, Knowledge]) -> None:
        self._history, self._caution, self._knowledge = history, caution, knowledge
        self._ignored = {index for index, each in knowledge.items() if each.ignore}
        self._fits: dict[Prediction, Fit | None] = {}
        self._unsettled: dict[int, float] = {}
        times = history.times
        self._learned = SourceNormality(
            period=None if times is None else (times.min().item(), times.max().item())
        )
        self.level_errors: list[tuple[int, Floats, float]] = []
        """The field, errors and slack of each check on a level, for whoever looks for odd stretches."""

    def learn(self, expectations: Sequence[Expectation]) -> SourceNormality:
        self._history.prepare(columns_of(expectations))
        # A field's range shows whether it has settled, which its other checks allow for.
        for each in sorted(expectations, key=lambda each: each.kind != "range"):
            known = self._knowledge.get(each.fields[0])
            if known and (known.ignore or known.allow):
                continue
            if (limits := self._limits(each)) and (limits.below or limits.above):
                self._learned.limits[each] = limits
        return self._learned

    def _limits(self, check: Expectation) -> Limits | None:
        history, subject = self._history, check.subject
        if isinstance(subject, ValueSet):
            return self._values(subject)
        if not isinstance(subject, Prediction):
            errors, slack = (
                history[subject],
                Slack(1.0 if check.kind == "switching" else history.noise(subject)),
            )
        elif fit := self._fit(subject):
            errors, slack = fit.errors, fit.slack
        else:
            return None
        errors = check.finish(errors, history.__getitem__)
        known = ~np.isnan(errors)
        if np.count_nonzero(known & history.learning) < (1 if check.kind == "range" else FEWEST_ROWS):
            return None
        if check.kind not in _STYLES:
            return self._of_counts(check, errors[known])
        if isinstance(subject, Prediction) and not self._is_useful(check, subject, errors):
            return None
        limits = self._of_errors(check, errors, slack)
        own_range = self._learned.limits.get(Expectation("range", check.fields[0]))
        # Two fields that both creep seem related. It shows when following the field alone does as well.
        if (
            check.kind == "relation"
            and own_range
            and own_range.wanders
            and _width(limits) > _width(own_range)
        ):
            return None
        if check.kind in ("range", "relation") and not limits.wanders:
            self.level_errors.append((check.fields[0], errors, slack.rounding))
        return limits

    def _fit(self, prediction: Prediction) -> Fit | None:
        if prediction not in self._fits:
            fit = self._fits[prediction] = fit_prediction(prediction, self._history, self._ignored)
            if fit:
                self._learned.numbers[prediction] = fit.numbers
        return self._fits[prediction]

    def _is_useful(self, check: Expectation, prediction: Prediction, errors: Floats) -> bool:
        if check.kind == "threshold":
            return self._ignored.isdisjoint(check.fields)
        if check.kind in ("dynamics", "noise"):
            return True
        target = self._history[prediction.target]
        return bool(
            np.nanmean(np.abs(errors)) < _MOST_UNEXPLAINED * np.nanmean(np.abs(target - np.nanmean(target)))
        )

    def _of_errors(self, check: Expectation, errors: Floats, slack: Slack) -> Limits:
        history, index, style = self._history, check.fields[0], _STYLES[check.kind]
        known = ~np.isnan(errors)
        if check.kind == "range":
            # A reading with few digits leaves its range by a whole step at once.
            step = 0 if history.is_discrete(index) else float(np.diff(history.levels[index]).min())
            slack = Slack(max(history.tolerance(index), step))
            style = style._replace(follows=not history.is_discrete(index))
        if len(errors[known]) < FEWEST_ROWS:
            return between(
                float(errors[known].min()) - slack.rounding, float(errors[known].max()) + slack.rounding
            )
        if check.when:
            last = errors[:-1][known[:-1] & ~known[1:]]
            if not len(last):
                return Limits()
            style = style._replace(sides=(1 if np.median(last) > np.nanmedian(errors) else -1,))
        limits, unsettled = learn_limits(
            errors[known],
            history.learning[known],
            style,
            slack,
            self._caution,
            self._unsettled.get(index, 1.0),
        )
        if check.kind == "range":
            self._unsettled[index] = unsettled
        # A setting or a switching level has no seasons.
        fixed = check.when or (check.kind == "range" and not style.follows)
        return replace(limits, room=0.0) if fixed else limits

    def _values(self, subject: ValueSet) -> Limits | None:
        history = self._history
        described, values = history.fields[subject.target], history[subject.target]
        known = ~np.isnan(values)
        levels, firsts = np.unique(values[known], return_index=True)
        if not (0 < len(levels) <= subject.size and history.is_discrete(subject.target)):
            return None
        # A new value that the user calls fine shows that a number is a setting, with others near it as fine.
        if len(levels) > len(history.levels[subject.target]) and not is_code(described):
            return None
        # Values that keep turning up will go on doing so. One block may hold a move to a new one.
        blocks = np.arange(known.sum()) * _BLOCKS // known.sum()
        new = blocks[firsts][np.searchsorted(levels, values[known])] == blocks
        surprises = np.sort(np.bincount(blocks, new & history.learning[known])[_FIRST_JUDGED:])[:-1].sum()
        if surprises > self._caution.odd_share * known.sum():
            return None
        self._learned.numbers[subject] = np.pad(levels, (0, subject.size - len(levels)), "edge")
        return Limits(above=(1.0,))

    def _of_counts(self, check: Expectation, errors: Floats) -> Limits | None:
        """The checks whose error counts seconds or records."""
        pace = self._history.pace
        assert pace is not None
        if check.kind == "duration":
            if long_spells(errors) < _REGULAR_SPELLS:
                return None
            longest = longest_spell(errors, pace)
            return Limits(
                0.0, (), (significant(longest, 3),), usual_score(errors / longest), MOST_STRETCH_A_DAY
            )
        if check.kind == "frozen":
            outages = 2 * self._caution.odd_blocks * bool(self._history.learning.all())
            moving = longest_spell(errors.clip(min=0), pace, outages)
            resting = max(moving, longest_spell((-errors).clip(min=0), pace), self._when_rounded(check, pace))
            usual = usual_score(np.maximum(errors / moving, -errors / resting))
            # Where a field spends most of its time at rest, as a setpoint does, any longer is as ordinary.
            below, above = (
                () if np.median(still) > _RESTING_RECORDS * pace else (significant(limit, 3),)
                for still, limit in ((np.abs(errors), resting), (errors, moving))
            )
            return Limits(0.0, below, above, usual, MOST_STRETCH_A_DAY)
        if check.kind == "missing":
            return (
                Limits(above=(float(errors.max()) + _HICCUP,))
                if np.mean(errors > 0) < _RARE_REPEATS
                else None
            )
        centre = float(errors.mean())
        averages = [average(errors, span, centre) for span in SPANS[1:3]]
        if check.kind == "replay":
            limits = (significant(each.max() + _MOST_REPEATS, 3) for each in averages)
            return Limits(above=(0.0, *limits)) if centre < _RARE_REPEATS else None
        floors = (_FLOOD * float(np.quantile(each, self._caution.odd_share)) for each in averages)
        return Limits(
            significant(centre, 3),
            (0.0, *(significant(centre - each, 3) if each > centre / 100 else 0 for each in floors)),
        )

    def _when_rounded(self, check: Expectation, pace: float) -> float:
        """How long the field would seem still if live values were rounded as coarsely as they may be."""
        history, index = self._history, check.fields[0]
        step, values = rounding_step(history.fields[index]), history[index]
        assert history.times is not None
        times, steps = history.times[~np.isnan(values)], values[~np.isnan(values)] / step
        if np.mean(np.abs(steps - steps.round()) < ROUND) > _RARELY_ROUND:
            return 0.0
        moved = np.r_[True, (np.diff(steps.round()) != 0) | (np.abs(np.diff(times)) > 10 * pace)]
        return longest_spell(times - times[np.maximum.accumulate(moved * np.arange(len(moved)))], pace)


def between(low: float | None, high: float | None) -> Limits:
    """Fixed limits that both ends pass. Either may be open."""
    if low is not None and high is not None:
        reach = max((high - low) / 2, 1e-9 * abs(high), 1e-30) * _EXACTLY
        return Limits((low + high) / 2, (reach,), (reach,))
    if low is not None:
        return Limits(low + (reach := abs(low) or 1.0), below=(reach * _EXACTLY,))
    assert high is not None
    return Limits(high - (reach := abs(high) or 1.0), above=(reach * _EXACTLY,))


def envelope(limits: Sequence[Limits]) -> Limits:
    """Limits that pass whatever any of these would."""
    centre = significant(float(np.mean([each.centre for each in limits])), 9)

    def side(sign: int) -> tuple[float, ...]:
        shifts = [sign * (each.centre - centre) + each.strayed * each.wanders for each in limits]
        spans = zip_longest(*(each.above if sign > 0 else each.below for each in limits), fillvalue=0.0)
        return tuple(significant(1.01 * max(np.add(own, shifts)), 3) if all(own) else 0.0 for own in spans)

    follows, room = max(each.follows for each in limits), min(each.room for each in limits)
    return Limits(centre, side(-1), side(1), max(each.usual for each in limits), room, follows)


def _width(limits: Limits) -> float:
    return sum((*limits.below[:1], *limits.above[:1]))
