"""Learning one source's weights and limits for its kind's checks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from cps_edge.arrays import Floats, Mask
from cps_edge.detect.precision import significant
from cps_edge.model.manifest import SPANS, Limits
from cps_train.recipes.auto.expectations import (
    Expectation,
    Learned,
    Prediction,
    Timetable,
    ValueSet,
    columns_of,
)
from cps_train.recipes.auto.history import History
from cps_train.recipes.auto.limits import Chart, Residuals, Risk, average, between, learn_limits
from cps_train.recipes.auto.roles import RARE, full_turn, is_code
from cps_train.recipes.auto.timers import LEEWAY, find_timer
from cps_train.recipes.auto.weights import FEWEST_ROWS, Fit, fit_prediction, fit_scale

_CHARTS = {
    "range": Chart((1,), follows=True, bounded=True),
    "relation": Chart(follows=True),
    "schedule": Chart(follows=True),
    "dynamics": Chart(follows=True, cancels=True),
    "rate": Chart(follows=True, cancels=True),
    "change": Chart((1, 4, 16), cancels=True),
    "noise": Chart((4, 16), (1,)),
    "switching": Chart((4, 16), (1,), cancels=True),
    "threshold": Chart((1, 4), bounded=True, stretches=False),
    "frozen": Chart((1,), bounded=True),
    "duration": Chart((1,), (1,), bounded=True),
    "missing": Chart((1,), (1,), bounded=True, stretches=False),
    "repeat": Chart((1,), (1,), bounded=True, stretches=False),
    "replay": Chart((4, 16), (1,), stretches=False),
}
"""The checks whose limits are return levels. Those of the others follow from what they check."""
_UNSETTLED = 1.3
"""A field whose level wanders may leave what its history shows, so checks that use it get this margin."""
_HICCUP = 3
"""The records for which a reading may be late, absent or still, beyond what its history suggests."""


@dataclass
class SourceNormality:
    numbers: dict[Learned, Floats] = field(default_factory=dict)
    limits: dict[Expectation, Limits] = field(default_factory=dict)
    period: tuple[float, float] | None = None
    important: tuple[int, ...] = ()


class SourceLearner:
    """Fits each check's weights when it is made. `learn` then sets their limits, given the allowed risk."""

    def __init__(self, history: History, checks: Sequence[Expectation], ignored: Collection[int]) -> None:
        """No check may use an `ignored` field."""
        self.history, self._ignored = history, ignored
        self.residuals: dict[Expectation, Residuals] = {}
        self._fixed: dict[Expectation, Limits] = {}
        self._numbers: dict[Learned, Floats] = {}
        self._fits: dict[Prediction, Fit | None] = {}
        history.prepare(columns_of(checks))
        for check in checks:
            match self._fit(check):
                case Residuals() as residuals:
                    self.residuals[check] = residuals
                case Limits() as limits:
                    self._fixed[check] = limits

    @property
    def charts(self) -> int:
        """How many limits share the source's false alerts. A check's averages count as one."""
        return sum(len(each.chart.sides) for each in self.residuals.values())

    def learn(self, risk: Risk, passing: Mask) -> SourceNormality:
        """The `passing` rows must not be flagged, however much they stand out."""
        history, learned = self.history, dict(self._fixed)
        passing = passing | ~history.learning

        wandering: set[int] = set()

        def limits_of(check: Expectation, residuals: Residuals) -> Limits:
            unsettled = not (residuals.chart.bounded or wandering.isdisjoint(check.fields))
            own = risk._replace(margin=_UNSETTLED) if unsettled else risk
            return learn_limits(residuals, history.learning, passing, own, history.pace)

        for check in sorted(self.residuals, key=lambda each: each.kind != "range"):
            residuals = self.residuals[check]
            limits = limits_of(check, residuals)
            if check.kind == "range" and limits.wanders:
                wandering.add(check.fields[0])
            if check.kind == "frozen":
                rounded = limits_of(check, residuals._replace(errors=history.rounded[check.columns[0]]))
                limits = self._of_stillness(limits, rounded, residuals)
            learned[check] = limits
        useful = {check: own for check, own in learned.items() if _adds_something(check, learned)}
        times = history.times
        period = None if times is None else (times.min().item(), times.max().item())
        return SourceNormality(self._numbers, useful, period)

    def flagged(self, learned: SourceNormality) -> int:
        """How many of the history's rows are past a limit, each taken by itself."""
        past = np.zeros(len(self.history), dtype=bool)
        for check in self.residuals.keys() & learned.limits.keys():
            own = learned.limits[check]
            for side, reach in ((1, own.above), (-1, own.below)):
                if reach:
                    past |= side * (self.residuals[check].errors - own.centre) > reach[0]
        return int(past.sum())

    def _fit(self, check: Expectation) -> Residuals | Limits | None:
        history, subject = self.history, check.subject
        if isinstance(subject, ValueSet):
            return self._of_values(subject)
        if isinstance(subject, Timetable):
            return self._of_timer(check, subject)
        if check.kind == "range":
            return self._of_range(check.fields[0])
        if not isinstance(subject, Prediction):
            errors = history[subject]
            if check.kind in ("replay", "repeat"):  # Live values may be rounded, which makes them alike.
                errors = np.fmax(errors, history.rounded[subject])
            tolerance = history.noise(subject)
        elif (fit := self._of_prediction(subject)) and self._predicts(check, fit):
            errors, tolerance = fit.errors, fit.tolerance
        else:
            return None
        if check.scale:
            # Tampering makes a reading volatile, so limits grow with volatility only where the history calls
            # for it.
            number = fit_scale(history[check.scale.column], errors, presumed=check.kind == "noise")
            self._numbers[check.scale] = np.array([number])
        errors = check.finish(errors, history.__getitem__, self._numbers)
        known = errors[~np.isnan(errors) & history.learning]
        if len(known) < FEWEST_ROWS or not _is_telling(check.kind, known):
            return None
        if check.kind == "flood":
            return _of_gaps(known)
        return self._residuals(check, errors, tolerance)

    def _residuals(self, check: Expectation, errors: Floats, rounding: float) -> Residuals:
        """A check's errors with their tolerance: how far a live error may be off with no fault in the plant.
        Mostly that is `rounding`."""
        history, chart, index = self.history, _CHARTS[check.kind], check.fields[0]
        match check.kind:
            case "frozen" | "duration":
                # How long a state lasts goes with the load, and a history seldom shows every load.
                usual = float(np.nanmax(errors[history.learning])) * (check.kind == "duration")
                return Residuals(errors, chart, usual + _HICCUP * (history.pace or 0), 0.0)
            case "missing" | "repeat":
                return Residuals(errors, chart, _HICCUP - 1, 0.0)
            case "replay":
                return Residuals(errors, chart, 0.55, 0.0)  # A broker may deliver a few records twice.
            case "switching":
                return Residuals(errors, chart, 1.0)
            case "relation" | "schedule" if history.is_discrete(index) and len(history.levels[index]) > 1:
                # A prediction of a state is right while it is much nearer to that state than to another.
                rounding = max(rounding, np.diff(history.levels[index]).min() / 4)
            case "schedule":
                # The centre lags behind a season, and stops following once the field is flagged.
                rounding = max(rounding, float(np.nanstd(history[index])) / 10)
            case "rate":
                # A counter may be read before it has been updated, and then catches up in the next record.
                rounding += float(np.nanquantile(history[check.columns[0]], 1 - RARE))
            case "threshold":
                last = errors[:-1][~np.isnan(errors[:-1]) & np.isnan(errors[1:])]
                chart = chart._replace(
                    sides=(1 if len(last) and np.median(last) > np.nanmedian(errors) else -1,)
                )
        return Residuals(errors, chart, rounding)

    def _of_prediction(self, prediction: Prediction) -> Fit | None:
        if prediction not in self._fits:
            fit = self._fits[prediction] = fit_prediction(prediction, self.history, self._ignored)
            if fit:
                self._numbers[prediction] = fit.numbers
        return self._fits[prediction]

    def _predicts(self, check: Expectation, fit: Fit) -> bool:
        """A prediction of a level that leaves most of its deviation adds nothing to the field's range."""
        assert isinstance(check.subject, Prediction)
        if not check.subject.fitted:
            return all(index not in self._ignored for index in check.fields)
        target = self.history[check.subject.target]
        left, whole = np.nanmean(np.abs(fit.errors)), np.nanmean(np.abs(target - np.nanmean(target)))
        return check.kind not in ("relation", "schedule") or bool(left < 0.7 * whole)

    def _of_range(self, index: int) -> Residuals | Limits | None:
        history, described = self.history, self.history.fields[index]
        values, levels, tolerance = history[index], history.levels[index], history.tolerance(index)
        if described.role == "angle":
            return between(-full_turn(described), full_turn(described))
        if not len(levels):
            return None
        if np.count_nonzero(~np.isnan(values) & history.learning) < FEWEST_ROWS:
            return between(float(np.nanmin(values)) - tolerance, float(np.nanmax(values)) + tolerance)
        if history.is_discrete(index):
            return Residuals(values, _CHARTS["range"]._replace(follows=False, stretches=False), tolerance)
        # A reading with few digits leaves its range by a whole step at once.
        step = float(np.diff(levels).min()) if len(levels) > 1 else 0.0
        return Residuals(values, _CHARTS["range"], max(tolerance, step))

    def _of_values(self, subject: ValueSet) -> Limits | None:
        history = self.history
        values = history[subject.target]
        known = ~np.isnan(values)
        levels, firsts = np.unique(values[known], return_index=True)
        if not 0 < len(levels) <= subject.size:
            return None
        # A new value that the user calls fine shows that a number is a setting, with others near it as fine.
        if len(levels) > len(history.levels[subject.target]) and not is_code(history.fields[subject.target]):
            return None
        # New values that turn up in several of the later tenths will go on doing so.
        tenths = np.arange(known.sum()) * 10 // known.sum()
        new = tenths[firsts][np.searchsorted(levels, values[known])] == tenths
        if np.sort(np.bincount(tenths, new & history.learning[known])[4:])[:-1].sum() > 0.002 * known.sum():
            return None
        self._numbers[subject] = np.pad(levels, (0, subject.size - len(levels)), "edge")
        return Limits(above=(1.0,))

    def _of_timer(self, check: Expectation, subject: Timetable) -> Limits | None:
        history = self.history
        timer = find_timer(history, subject.target, subject.state)
        if not timer or len(timer.opens) > subject.size or (check.kind == "overdue" and not timer.daily):
            return None
        self._numbers[subject] = np.pad(timer.opens, (0, subject.size - len(timer.opens)), "edge")
        errors = np.nan_to_num(check.errors(history.__getitem__, self._numbers))
        # A run that someone started by hand must not open the whole day.
        ends = errors[:-1][(errors[1:] < errors[:-1]) & history.learning[:-1]]
        latest = np.quantile(ends, 0.9, method="lower") if len(ends) else 0.0
        latest = max(latest, LEEWAY, errors[~history.learning].max(initial=0))
        return Limits(above=(significant(latest + LEEWAY + (history.pace or 0), 3),))

    def _of_stillness(self, limits: Limits, rounded: Limits, residuals: Residuals) -> Limits:
        """Limits for `frozen`. The lower one is for a field that rests or is rounded coarsely, and is never
        the tighter one."""
        seconds, pace = residuals.errors, self.history.pace or 0.0
        resting = max(*limits.below, *limits.above, *rounded.below)
        # Where a field spends most of its time still, as a setpoint does, any longer is as ordinary.
        below, above = (
            () if np.nanmedian(still) > 2 * _HICCUP * pace else (limit,)
            for still, limit in ((np.abs(seconds), resting), (seconds, limits.above[0]))
        )
        return replace(limits, below=below, above=above)


def _of_gaps(gaps: Floats) -> Limits:
    """Records are a flood when they come at about three times the highest pace of the history."""
    centre = float(gaps.mean())
    floors = (0.35 * float(np.quantile(average(gaps, span, centre), 0.002)) for span in SPANS[1:3])
    below = (significant(centre - each, 3) if each > centre / 100 else 0 for each in floors)
    return Limits(significant(centre, 3), (0.0, *below))


def _is_telling(kind: str, errors: Floats) -> bool:
    """Whether the history is regular enough for such a check to mean something."""
    if kind == "duration":
        # A state that has seldom lasted about its longest says nothing of how long it may last.
        spells = errors[np.r_[errors[1:] < errors[:-1], True]]
        return bool(np.sum(spells >= spells.max() / 4) >= 10)
    ordinary = {"replay": 0, "repeat": 0, "missing": 1}.get(kind, np.inf)
    return bool(np.mean(errors > ordinary) < RARE)


def _adds_something(check: Expectation, learned: Mapping[Expectation, Limits]) -> bool:
    limits, own_range = learned[check], learned.get(Expectation("range", check.fields[0]))
    # Two fields that both drift only seem related if the field's own range, following the drift, is as tight.
    if check.kind == "relation" and own_range and own_range.wanders:
        return limits.below[0] + limits.above[0] <= own_range.below[0] + own_range.above[0]
    return any((*limits.below, *limits.above))
