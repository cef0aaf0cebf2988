"""Learning a model of normal behaviour that holds on later data."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cps_edge.arrays import Indices, Mask
from cps_train.recipes.auto import proposals
from cps_train.recipes.auto.expectations import Expectation, checked_field, columns_of
from cps_train.recipes.auto.limits import BLOCKS, FIRST_JUDGED, Trial, calibrate
from cps_train.recipes.auto.relations import relation_checks
from cps_train.recipes.auto.table import Table

_RARE_REPEATS = 0.05
_MOST_ROWS = 100_000
_MOST_CELLS = 6_000_000


@dataclass(frozen=True)
class Normality:
    expectations: list[Expectation]
    flagged: float
    """The share of normal rows that it flagged in forward validation."""
    notes: tuple[str, ...] = ()

    def flags(self, table: Table) -> Mask:
        flagged = np.zeros(len(table.rows), dtype=bool)
        for each in self.expectations:
            flagged |= each.deviations(each.sums(table.__getitem__)) > 1
        return flagged


def learn_normality(
    table: Table, rows: Indices, counters: Sequence[int], budget: float, target: float
) -> Normality:
    """`rows` are normal ones, in the order in which to validate. `target` is the part of `budget` to spend."""
    rows = rows[:: 1 + len(rows) // min(_MOST_ROWS, _MOST_CELLS // len(table.fields))]

    def trials_of(checks: Iterable[Expectation]) -> list[Trial]:
        checks = list(checks)
        table.prepare(columns_of(checks))
        return [trial for check in checks if (trial := Trial(check, table, rows, budget)).can_fail()]

    plain = [index for index in range(len(table.fields)) if index not in counters]
    levels = trials_of(check for index in plain for check in proposals.level_checks(table, index, rows))
    held = [trial for trial in levels if not trial.drifts()]
    steady = sorted({checked_field(trial.check) for trial in held})
    drifting = sorted({checked_field(trial.check) for trial in levels} - {*steady})

    # Relations are fitted on rows that validation never judges.
    others: list[Expectation] = [*relation_checks(table, steady, rows[: len(rows) * FIRST_JUDGED // BLOCKS])]
    if table.plan:
        numeric = [index for index in plain if table.fields[index].vocabulary is None]
        others += [proposals.change_check(table, index) for index in drifting if index in numeric]
        others += [proposals.rate_check(table, index) for index in counters]
        others += [proposals.frozen_check(table, index) for index in numeric if table.fields[index].spread]
        others.append(proposals.flood_check(table))
        if np.nansum(table[table.repeat][rows]) < _RARE_REPEATS * len(rows):
            others.append(proposals.replay_check(table))
    held += [trial for trial in trials_of(others) if not trial.drifts()]
    if not held:
        return Normality([], 0.0)
    expectations, flagged = calibrate(held, target)
    return Normality(expectations, flagged, _notes(table, expectations, drifting, flagged))


def _notes(
    table: Table, expectations: Sequence[Expectation], drifting: Sequence[int], flagged: float
) -> tuple[str, ...]:
    def fields_with(*kinds: str) -> set[int]:
        return {checked_field(each) for each in expectations if each.kind in kinds}

    unchecked = set(range(len(table.fields))) - fields_with("range", "values", "change", "rate")
    lists = {
        "Counters, checked by their rate": fields_with("rate"),
        "These fields drift, so they are checked by their change and not their level": fields_with("change"),
        "These fields drift, so they are left out of the model of normal behaviour": unchecked & {*drifting},
        "Also left out of that model, for want of a steady level or rate": unchecked - {*drifting},
    }
    kinds = ", ".join(
        f"{count} {kind}" for kind, count in Counter(each.kind for each in expectations).items()
    )
    return (
        f"The model of normal behaviour has {len(expectations)} checks ({kinds}) "
        f"and flagged {flagged:.2%} of normal rows in validation.",
        *(
            f"{words}: {', '.join(table.fields[i].name for i in sorted(found))}."
            for words, found in lists.items()
            if found
        ),
    )
