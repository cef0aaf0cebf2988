"""Learning a kind's model of normal behaviour, within the site's budget of false alerts."""

import math
from collections.abc import Mapping, Sequence
from zoneinfo import ZoneInfo

import numpy as np

from cps_edge.input.clock import DAY
from cps_train.data.knowledge import Knowledge, knowledge_of, require_own_baselines
from cps_train.data.rows import NORMAL, Rows
from cps_train.data.sample import sample_rows
from cps_train.evaluation.summary import Suspect
from cps_train.recipes.auto.baseline import SourceLearner, SourceNormality
from cps_train.recipes.auto.expectations import Expectation, Prediction, Timetable, ValueSet
from cps_train.recipes.auto.history import History
from cps_train.recipes.auto.limits import Risk, between, envelope
from cps_train.recipes.auto.normal import Normality
from cps_train.recipes.auto.proposals import Proposals
from cps_train.recipes.auto.roles import RARE
from cps_train.recipes.auto.suspects import Stretch, find_stretches, follows_a_setting, passed, rows_of
from cps_train.recipes.auto.table import Table
from cps_train.recipes.task import Task

_MOST_ROWS, _MOST_CELLS = 100_000, 4_000_000
_SAFETY = 4
"""Limits aim at this many times fewer false alerts than the budget, since a plant does things that its
history lacks."""
_FLAGS_AN_ALERT = 15
"""About so many records are flagged in a false alert."""
_FEW_EVENTS = 4
"""So many stretches of a kind's history count as rare, however small its share of the budget."""


def learn_normality(task: Task, table: Table, share: float) -> Normality:
    """`table` holds all sources' rows, or a sample. The checks may flag this `share` of normal rows."""
    positions = task.rows.by_source()
    names = list(task.baselines) if len(positions) > 1 else []
    most = min(_MOST_ROWS, _MOST_CELLS // len(task.fields))

    def history_of(name: str | None) -> History:
        rows = task.rows if name is None else task.rows.take(positions[name])
        return History(sample_rows(rows.take(rows.labels == NORMAL), most, task.seed), table, task.seed)

    # Sources without enough rows of their own are learned from together.
    learned_from: list[str | None] = [*names] or [None]
    samples = {name: history_of(name) for name in learned_from[:: math.ceil(len(learned_from) / 4)]}
    everyone: list[str | None] = [*task.baselines, None]
    knowledge = {name: knowledge_of(task.knowledge, name, task.fields) for name in everyone}
    require_own_baselines(task.knowledge, positions, task.baselines)
    ignored = [i for i in range(len(task.fields)) if all(i in k and k[i].ignore for k in knowledge.values())]
    expectations = Proposals(list(samples.values()), ignored).all(_levels(task.rows))

    learned, budget = {}, _Budget(task, share, len(learned_from), len(positions) > 1)
    for name in learned_from:
        history = samples.pop(name) if name in samples else history_of(name)
        whose = name or next(iter(task.baselines), None)
        learned[name] = budget.learn(name, history, expectations, knowledge[whose])
    default = _for_new_sources(expectations, list(learned.values())) if names else learned[None]
    sources = {name: _informed(learned.get(name, default), knowledge[name]) for name in task.baselines}
    default = _informed(default, knowledge[None])
    used = {each for own in (default, *sources.values()) for each in own.limits}
    given = sorted(used.difference(expectations), key=lambda each: (each.fields, each.kind))
    suspects = tuple(sorted(budget.suspects, key=lambda each: each.start))
    return Normality([*(each for each in expectations if each in used), *given], default, sources, suspects)


class _Budget:
    """A kind's false alerts, which its sources share equally."""

    def __init__(self, task: Task, share: float, sources: int, several: bool) -> None:
        self._per_day, self._share = max(task.budget.false_alerts_per_day, 1e-6), share
        self._part = self._per_day / max(task.site_alerts_per_day, 1e-6) / sources
        """Each source's part of the site."""
        self._sources, self._several, self._zone = sources, several, ZoneInfo(task.timezone or "UTC")
        self.suspects: list[Suspect] = []

    def learn(
        self,
        name: str | None,
        history: History,
        checks: Sequence[Expectation],
        known: Mapping[int, Knowledge],
    ) -> SourceNormality:
        ignored = {index for index, each in known.items() if each.ignore}
        checks = [each for each in checks if each.fields[0] not in _overruled(known)]
        learner = SourceLearner(history, checks, ignored)
        if history.pace is None:
            return self._without_a_clock(learner)
        stretches = find_stretches(history, learner.residuals) if name or not self._several else []
        suspect = [each for each in stretches if not follows_a_setting(each, history)]
        left_out = self._to_leave_out(history, suspect, known)
        self.suspects += [each.described(history, name, each in left_out) for each in suspect]
        passing = rows_of((each for each in stretches if each not in left_out), len(history))
        if left_out:
            rows = rows_of(left_out, len(history))
            learner, passing = SourceLearner(history.without(rows), checks, ignored), passing[~rows]
        # Both budgets count: that of alerts, and that of the time for which any source is flagged. So ten
        # devices with one field each get the limits of one device with ten.
        records_an_alert = DAY / history.pace * self._sources / self._per_day
        records = _SAFETY * records_an_alert + _FLAGS_AN_ALERT / (self._share * self._part)
        return learner.learn(
            Risk(learner.charts * records, min(2, int(len(history) / records_an_alert))), passing
        )

    def _without_a_clock(self, learner: SourceLearner) -> SourceNormality:
        """There are no stretches to leave out, so limits ignore as many outlying rows as the budget buys."""
        records, passing = learner.charts * _SAFETY / self._share, ~learner.history.learning
        outliers = allowed = int(self._share * len(passing))
        while True:
            learned = learner.learn(Risk(records, outliers), passing)
            if not outliers or learner.flagged(learned) <= allowed:
                return learned
            outliers //= 2

    def _to_leave_out(
        self, history: History, stretches: Sequence[Stretch], known: Mapping[int, Knowledge]
    ) -> list[Stretch]:
        """The stretches to leave out. Each would open an alert if it came again, so a field keeps its
        stretches if the budget cannot pay for them."""
        assert history.times is not None
        assert history.pace is not None
        moments = [moment for each in known.values() for moment in each.keep or ()]
        kept = [each.replace(tzinfo=each.tzinfo or self._zone).timestamp() for each in moments]
        by_field: dict[int, list[Stretch]] = {}
        for stretch in passed(stretches, len(history)):
            start, end = history.times[rows_of([stretch], len(history))][[0, -1]]
            if not any(start <= each <= end for each in kept):
                by_field.setdefault(stretch.fields[0], []).append(stretch)
        budget = max(_FEW_EVENTS, self._per_day * len(history) * history.pace / DAY)
        spare = budget - sum(each.left_out for each in self.suspects)
        found: list[Stretch] = []
        for own in sorted(by_field.values(), key=len):
            if len(found + own) <= spare and rows_of(found + own, len(history)).mean() < 3 * RARE:
                found += own
        return found


def _levels(rows: Rows) -> list[int]:
    normal = rows.labels == NORMAL
    return [int(np.count_nonzero(~np.isnan(np.unique(column[normal])))) for column in rows.values.T]


def _for_new_sources(
    expectations: Sequence[Expectation], sources: Sequence[SourceNormality]
) -> SourceNormality:
    """How one source's fields go together, or when its jobs run, says nothing about a new source's."""
    default = SourceNormality()
    for each in expectations:
        if isinstance(each.subject, Prediction | Timetable) or not all(each in own.limits for own in sources):
            continue
        default.limits[each] = envelope([own.limits[each] for own in sources])
        if isinstance(each.subject, ValueSet):
            levels = np.unique([own.numbers[each.subject] for own in sources])
            default.numbers[each.subject] = np.pad(levels, (0, each.subject.size - len(levels)), "edge")
        if each.scale:
            default.numbers[each.scale] = np.max([own.numbers[each.scale] for own in sources], axis=0)
    return default


def _overruled(knowledge: Mapping[int, Knowledge]) -> set[int]:
    return {index for index, known in knowledge.items() if known.ignore or known.allow}


def _informed(learned: SourceNormality, knowledge: Mapping[int, Knowledge]) -> SourceNormality:
    """With what the engineer knows in place of what was learned."""
    overruled = _overruled(knowledge)
    limits = {each: own for each, own in learned.limits.items() if each.fields[0] not in overruled}
    for index, known in knowledge.items():
        if known.allow and not known.ignore:
            limits[Expectation("range", index)] = between(*known.allow)
        if known.min is not None or known.max is not None:
            limits[Expectation("limit", index)] = between(known.min, known.max)
    important = tuple(index for index, known in knowledge.items() if known.important)
    return SourceNormality(learned.numbers, limits, learned.period, important)
