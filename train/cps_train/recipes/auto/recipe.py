"""The `auto` recipe, step by step. docs/detector.md explains each."""

import math
from dataclasses import replace

import numpy as np

from cps_edge.errors import UserError
from cps_edge.input.clock import DAY
from cps_edge.model.manifest import AlertRule
from cps_train.data.rows import FEWEST_ROWS, NORMAL
from cps_train.data.sample import sample_rows
from cps_train.evaluation.alerting import mean_interval
from cps_train.evaluation.coverage import size_of_coverage
from cps_train.recipes.auto.alerts import EVIDENCE, choose_alert_rule
from cps_train.recipes.auto.assembly import RESERVED_BYTES, Classification, assemble, trial_model
from cps_train.recipes.auto.classifier import train_classifier
from cps_train.recipes.auto.learning import learn_normality
from cps_train.recipes.auto.normal import Normality, describe_normality
from cps_train.recipes.auto.table import Table, empty_plan
from cps_train.recipes.task import Fitted, Task

_MOST_TIMED_ROWS = 300_000
_MOST_TIMED_CELLS = 8_000_000
_SHARE_BESIDE_A_CLASSIFIER = 0.002
"""The most of normal rows that checks may flag. They name no class, so the rest is the classifier's."""


def fit(task: Task) -> Fitted:
    if task.options:
        raise UserError(f"`auto` takes no [recipe] settings; the config gives {', '.join(task.options)}")
    return _Training(task).fit()


class _Training:
    def __init__(self, task: Task) -> None:
        self._task = task
        rows, self._notes = task.rows, []
        most = min(_MOST_TIMED_ROWS, _MOST_TIMED_CELLS // len(task.fields))
        if rows.times is not None and len(rows) > most:
            rows = sample_rows(rows, most, task.seed)
            if len(rows.classes) > 1:
                self._notes.append(
                    f"The classifier learned from {len(rows):,} rows, in stretches that cover every class."
                )
        self._labelled = len(rows.classes) > 1
        self._table = Table(
            rows, task.fields, empty_plan(rows, task.timezone), (task.default, task.baselines)
        )
        budget = task.budget.false_alarms
        self._share = min(budget / 5, _SHARE_BESIDE_A_CLASSIFIER) if self._labelled else budget
        self._all = np.arange(len(rows))

    def fit(self) -> Fitted:
        task, table = self._task, self._table
        task.progress("learning normal behaviour")
        normality, rule = self._within_size(self._normality()), AlertRule(evidence=EVIDENCE)
        final, charts = Classification(), []
        if self._labelled:
            normality, flagged = normality.within_budget(table, self._share)
        if normality.expectations:
            self._notes += describe_normality(normality, table)
        self._notes += self._too_short()
        if self._labelled:
            trained = train_classifier(
                task, table, flagged, lambda each: trial_model(table, each, normality).size
            )
            final, earlier, charts = trained.final, trained.earlier, [trained.chart]
            self._notes.append(trained.note)
            if table.rows.times is not None:
                task.progress("tuning alerts")
                # `earlier` was fitted without the latest quarter.
                later = table.rows.take(slice(-math.ceil(len(self._all) / 4), None))
                rule, note = choose_alert_rule(
                    trial_model(table, earlier, normality), later, task.budget.false_alerts_per_day
                )
                self._notes.append(note)
        fitted, _ = assemble(table, final, normality)
        return replace(
            fitted, alerts=rule, notes=tuple(self._notes), charts=tuple(charts), suspects=normality.suspects
        )

    def _normality(self) -> Normality:
        """A history that does not show normal behaviour is refused, unless a classifier can stand alone."""
        rows, budget = self._task.rows, self._task.budget.false_alarms
        have, needed = int((rows.labels == NORMAL).sum()), max(FEWEST_ROWS, math.ceil(2 / budget))
        if have < needed:
            interval = mean_interval(rows)
            span = f" (about {needed * interval / DAY:.2g} days at this pace)" if interval else ""
            problem = (
                f"the history is too short to learn normal behaviour: it has {have:,} normal training "
                f"rows, and {budget:.2%} false alarms takes at least {needed:,}{span}, besides those held out"
            )
        elif (normality := learn_normality(self._task, self._table, self._share)).expectations:
            return normality
        else:
            problem = "no field is steady enough to learn from; give a longer history, with its clock"
        if not self._labelled:
            raise UserError(problem)
        self._notes.append(f"Only the trained classes will be detected, since {problem}.")
        return Normality()

    def _too_short(self) -> list[str]:
        """With no event in a time t, the rate may still be 3 / t, at 95% confidence."""
        rows, per_day = self._task.rows, self._task.site_alerts_per_day
        days = 0.0 if rows.times is None else float(np.ptp(rows.times)) / DAY
        if not 0 < days * per_day < 2.95:  # Three days of records span one interval less than that.
            return []
        return [
            f"The history is too short to promise {per_day:.3g} false alert{'s' * (per_day != 1)} a day. "
            f"That takes {3 / per_day:.3g} days of training rows, and it has {days:.3g}, "
            "so the limits are extrapolated."
        ]

    def _within_size(self, normality: Normality) -> Normality:
        """Under a limit that the user gave, the longest predictions go first. A classifier gets half."""
        budget, whole = self._task.budget, len(normality.expectations)
        room = budget.max_size // (2 if self._labelled else 1) - size_of_coverage(
            self._task.fields, self._task.baselines
        )
        while not budget.grows and (longest := normality.longest_predictions()):
            if trial_model(self._table, Classification(), normality).size + RESERVED_BYTES <= room:
                break
            normality = normality.without(longest)
        if dropped := whole - len(normality.expectations):
            self._notes.append(f"{dropped:,} checks were left out to stay within --max-size.")
        return normality
