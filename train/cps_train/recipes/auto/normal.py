"""Learning a kind's model of normal behaviour: its checks, and a baseline for each source."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs
from scipy.special import ndtri

from cps_edge.arrays import Mask
from cps_edge.input.clock import DAY
from cps_edge.model.baselines import Baselines
from cps_edge.model.manifest import SPANS, Baseline, Check
from cps_train.data.knowledge import Knowledge, knowledge_of, require_own_baselines
from cps_train.data.names import listing
from cps_train.data.rows import NORMAL, Rows
from cps_train.data.sample import sample_rows
from cps_train.evaluation.streams import scores_of
from cps_train.evaluation.summary import Suspect
from cps_train.recipes.auto.baseline import SourceLearner, SourceNormality, between, envelope
from cps_train.recipes.auto.expectations import Expectation, Prediction, ValueSet, columns_of
from cps_train.recipes.auto.history import History
from cps_train.recipes.auto.limits import Caution
from cps_train.recipes.auto.proposals import Proposals
from cps_train.recipes.auto.suspects import find_suspects, longest_suspects
from cps_train.recipes.auto.table import Table
from cps_train.recipes.task import Task

_SAMPLED_SOURCES = 4
_MOST_ROWS, _MOST_CELLS = 100_000, 4_000_000
_ONE_IN = 1e6
"""Limits suit one false alert in so many scores, at the usual budget for flagged rows. Rarer is wider."""
_USUAL_SHARE = 0.01
_ODD_SHARES, _ALL_ODD = (0.4, 0.2, 0.05), 0.6
"""Of the budget for flagged rows: what one check may spend on leaving out its far errors, and all of them."""
_LINGERING = 0.2
"""Of that budget, on labelled rows, for the checks whose scores linger after an attack."""
_ESSENTIAL = ("range", "values", "limit")


@dataclass(frozen=True)
class Normality:
    expectations: Sequence[Expectation] = ()
    default: SourceNormality = field(default_factory=SourceNormality)
    sources: Mapping[str, SourceNormality] = field(default_factory=dict)
    suspects: tuple[Suspect, ...] = ()

    def without(self, dropped: Collection[Expectation]) -> "Normality":
        return replace(self, expectations=[each for each in self.expectations if each not in dropped])

    def longest_predictions(self) -> set[Expectation]:
        """The quarter of the checks on a prediction that have the most terms."""
        terms = {e: len(e.subject.terms) for e in self.expectations if isinstance(e.subject, Prediction)}
        return set(sorted(terms, key=terms.__getitem__, reverse=True)[: math.ceil(len(terms) / 4)])

    def of(self, source: str | None) -> SourceNormality:
        return self.sources.get(source or "", self.default)

    def baseline(self, name: str | None, described: Baseline) -> Baseline:
        """`described`, with the limits of this source or, if it has none, of its kind."""
        own = self.of(name)
        limits = tuple(map(own.limits.get, self.expectations))
        return structs.replace(described, limits=limits, period=own.period, important=own.important)

    def failures(self, table: Table) -> Mask:
        """By row and check, as the gateway would score the table."""
        table.prepare(columns_of(self.expectations))
        default, described = table.baselines
        names = list(dict.fromkeys(name for name, _ in table.rows.by_stream()))
        own = ((name, self.baseline(name, described.get(name, default))) for name in names)
        checks = [Check(each.kind, each.fields) for each in self.expectations]
        baselines = Baselines(checks, table.watched, self.baseline(None, default), own, len(names))
        errors = np.full((len(table.rows), len(checks)), np.nan)
        for name, part in table.rows.by_stream():
            source = self.of(name)
            for index, each in enumerate(self.expectations):
                if each in source.limits:
                    errors[part, index] = each.errors(lambda column: table[column][part], source.numbers)  # noqa: B023
        failed = np.zeros(errors.shape, dtype=bool)
        for positions, scored in scores_of(table.rows, errors.__getitem__, baselines, table.plan):
            failed[positions] = scored.scores > 1
        return failed

    def within_budget(self, table: Table, budget: float) -> tuple["Normality", Mask]:
        """Without the checks that flag too many normal rows among attacks; and the rows still flagged."""
        if not self.expectations:
            return self, np.zeros(len(table.rows), dtype=bool)
        failed = self.failures(table)
        false = failed[(table.rows.labels == NORMAL) & failed.any(axis=1)]
        kept = np.ones(len(self.expectations), dtype=bool)
        optional = np.array([each.kind not in _ESSENTIAL for each in self.expectations])
        most = false[:, ~optional].any(axis=1).sum() + _LINGERING * budget * np.sum(
            table.rows.labels == NORMAL
        )
        while (
            false[:, kept].any(axis=1).sum() > most and (counts := false.sum(axis=0) * kept * optional).any()
        ):
            kept[counts.argmax()] = False
        dropped = {each for each, keep in zip(self.expectations, kept, strict=True) if not keep}
        return self.without(dropped), np.count_nonzero(failed[:, kept], axis=1) > 0


def learn_normality(task: Task, table: Table, counters: Sequence[int]) -> Normality:
    """`table` holds all sources' rows, or a sample of them."""
    positions = task.rows.by_source()
    names = list(task.baselines) if len(positions) > 1 else []
    most = min(_MOST_ROWS, _MOST_CELLS // len(task.fields))

    def history_of(name: str | None) -> History:
        rows = task.rows if name is None else task.rows.take(positions[name])
        return History(sample_rows(rows.take(rows.labels == NORMAL), most, task.seed), table, task.seed)

    # Sources without enough rows of their own are learned from together.
    learned_from: list[str | None] = [*names] or [None]
    step = math.ceil(len(learned_from) / _SAMPLED_SOURCES)
    samples = {name: history_of(name) for name in learned_from[::step]}
    everyone: list[str | None] = [*task.baselines, None]
    knowledge = {name: knowledge_of(task.knowledge, name, task.fields) for name in everyone}
    require_own_baselines(task.knowledge, positions, task.baselines)
    ignored = [i for i in range(len(task.fields)) if all(i in k and k[i].ignore for k in knowledge.values())]
    expectations = Proposals(list(samples.values()), counters, ignored).all(_levels(task.rows))

    learned, suspects = {}, []
    for name in learned_from:
        history = samples.pop(name) if name in samples else history_of(name)
        whose = name or next(iter(task.baselines), None)
        caution = _caution(task, history, len(expectations), len(learned_from))
        if history.pace is None:
            learned[name] = _without_a_clock(
                history, expectations, caution, knowledge[whose], task.budget.false_alarms
            )
            continue
        learner = SourceLearner(history, caution, knowledge[whose])
        learned[name] = learner.learn(expectations)
        if name or len(positions) == 1:
            suspects += find_suspects(history, learner.level_errors, name)
    default = _for_new_sources(expectations, list(learned.values())) if names else learned[None]
    sources = {name: _informed(learned.get(name, default), knowledge[name]) for name in task.baselines}
    default = _informed(default, knowledge[None])
    used = {each for own in (default, *sources.values()) for each in own.limits}
    given = sorted(used.difference(expectations), key=lambda each: (each.fields, each.kind))
    return Normality(
        [*(each for each in expectations if each in used), *given],
        default,
        sources,
        longest_suspects(suspects),
    )


def _without_a_clock(
    history: History,
    expectations: Sequence[Expectation],
    caution: Caution,
    knowledge: Mapping[int, Knowledge],
    budget: float,
) -> SourceNormality:
    """Rows are judged one by one, so narrow limits are worth flagging the rarest, within the budget."""
    for share in _ODD_SHARES:
        learned = SourceLearner(history, replace(caution, odd_share=share * budget), knowledge).learn(
            expectations
        )
        if Normality(expectations, learned).failures(history.table).any(axis=1).mean() <= _ALL_ODD * budget:
            break
    return learned


def _levels(rows: Rows) -> list[int]:
    normal = rows.labels == NORMAL
    return [int(np.count_nonzero(~np.isnan(np.unique(column[normal])))) for column in rows.values.T]


def _caution(task: Task, history: History, checks: int, sources: int) -> Caution:
    budget, pace = task.budget, history.pace
    records_an_alert = DAY / pace * sources / max(budget.false_alerts_per_day, 1e-6) if pace else 0.0
    one_in = max(records_an_alert * checks * len(SPANS), _ONE_IN * _USUAL_SHARE / budget.false_alarms)
    # Leaving an event of the history outside the limits spends an alert on each return of it.
    spare_alerts = int(len(history) / records_an_alert / 2) if pace else 0
    # As for plain noise, and half as much again, since a rate that rare cannot be checked on the history.
    widening = float(ndtri(1 / one_in) / ndtri(1 / _ONE_IN)) ** 1.5
    return Caution(pace, widening, min(2, spare_alerts), _ODD_SHARES[1] * budget.false_alarms)


def _for_new_sources(
    expectations: Sequence[Expectation], sources: Sequence[SourceNormality]
) -> SourceNormality:
    """How one source's fields go together says nothing about a new source's."""
    default = SourceNormality()
    for each in expectations:
        if isinstance(each.subject, Prediction) or not all(each in own.limits for own in sources):
            continue
        default.limits[each] = envelope([own.limits[each] for own in sources])
        if isinstance(each.subject, ValueSet):
            levels = np.unique([own.numbers[each.subject] for own in sources])
            default.numbers[each.subject] = np.pad(levels, (0, each.subject.size - len(levels)), "edge")
    return default


def _informed(learned: SourceNormality, knowledge: Mapping[int, Knowledge]) -> SourceNormality:
    """With what the engineer knows in place of what was learned."""
    overruled = {index for index, known in knowledge.items() if known.ignore or known.allow}
    limits = {each: own for each, own in learned.limits.items() if each.fields[0] not in overruled}
    for index, known in knowledge.items():
        if known.allow and not known.ignore:
            limits[Expectation("range", index)] = between(*known.allow)
        if known.min is not None or known.max is not None:
            limits[Expectation("limit", index)] = between(known.min, known.max)
    important = tuple(index for index, known in knowledge.items() if known.important)
    return SourceNormality(learned.numbers, limits, learned.period, important)


def describe_normality(normality: Normality, table: Table, counters: Collection[int]) -> list[str]:
    checks, sources = normality.expectations, (normality.default, *normality.sources.values())

    def fields_with(*kinds: str) -> set[int]:
        return {each.fields[0] for each in checks if each.kind in kinds}

    wandering = {
        e.fields[0] for s in sources for e, own in s.limits.items() if own.wanders and e.kind == "range"
    }
    unchecked = set(range(len(table.fields))) - {each.fields[0] for each in checks if each.kind != "missing"}
    lists = {
        "Counters, checked by their rate": fields_with("rate"),
        "These fields wander, so their limits follow them closely": wandering,
        "These fields keep to the time of day, so live records need the history's clock": fields_with(
            "schedule"
        ),
        "Counters, left out for want of a clock": unchecked & {*counters},
        "Left out, being ignored or having too many words or no normal values": unchecked - {*counters},
    }
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(each.kind for each in checks).items())
    return [
        f"The model of normal behaviour has {len(checks):,} checks ({kinds}).",
        *(
            f"{words}: {listing([table.fields[i].name for i in sorted(found)])}."
            for words, found in lists.items()
            if found
        ),
    ]
