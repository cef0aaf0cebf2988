"""Training the classifier of `auto`: its features, its size, then its decision."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from cps_edge.arrays import Mask
from cps_edge.errors import UserError
from cps_export.trees import BYTES_PER_LEAF
from cps_train.estimators.boosted import BoostedTrees
from cps_train.evaluation.charts import Curve
from cps_train.recipes.auto.assembly import RESERVED_BYTES, Classification
from cps_train.recipes.auto.selection import select_columns
from cps_train.recipes.auto.sizing import choose_size
from cps_train.recipes.auto.table import Table
from cps_train.recipes.auto.thresholds import Allowance, choose_decision
from cps_train.recipes.auto.validation import Examples, make_folds
from cps_train.recipes.task import Task

_SPENT = 0.9
"""Of the false-alarm budget, on validation rows, by the whole detector."""
_ROWS_TIMES_CLASSES = 800_000
"""Boosting takes time in proportion to this."""
_BYTES_A_PAIR_OF_CLASSES = 32
"""In the manifest: a cost, and a count of the confusion matrix."""


@dataclass(frozen=True)
class Trained:
    final: Classification
    earlier: Classification
    """The same, fitted without the first fold: with a clock, the latest quarter."""
    chart: Curve
    note: str


def train_classifier(
    task: Task,
    table: Table,
    flagged: Mask,
    size_with: Callable[[Classification], int],
) -> Trained:
    """`flagged` are the rows that fail a check of normal behaviour. `size_with` weighs the whole model."""
    classes, everything = len(table.rows.classes), np.arange(len(table.rows))
    folds = make_folds(table.rows, task.seed)
    if not folds:
        raise UserError("there are too few rows to validate a classifier; give at least four of each class")
    examples = Examples(table, task.seed)
    base = BoostedTrees(max_rows=max(20_000, _ROWS_TIMES_CLASSES // max(classes, 8)), random_state=task.seed)
    scout = clone(base).set_params(rounds=30, leaves=24, learning_rate=0.3, max_rows=base.max_rows // 2)
    columns = select_columns(examples, folds, scout, task.progress)

    task.progress("searching for the smallest good classifier")
    stump = clone(base).set_params(rounds=1, leaves=2).fit(*examples.plain(columns, everything))
    taken = size_with(Classification(stump, columns)) + RESERVED_BYTES + _BYTES_A_PAIR_OF_CLASSES * classes**2
    base.set_params(max_leaves=max(0, task.budget.max_size - taken) // BYTES_PER_LEAF)
    choice = choose_size(examples, columns, folds, base)
    allowance = Allowance(_SPENT * task.budget.false_alarms, flagged)
    decision = choose_decision(examples, columns, folds, choice.by_fold, task.costs, allowance)

    task.progress("fitting the classifier on all training rows")
    trees = choice.model.fit(*examples.to_fit(columns, everything))
    context = sum(map(table.is_context, columns))
    note = (
        f"The classifier has {trees.rounds_} rounds of trees with up to {trees.leaves} leaves, "
        f"and reads {len(columns) - context} fields and {context} of the context features."
    )
    earlier = Classification(choice.by_fold[0], columns, decision)
    return Trained(replace(earlier, trees=trees), earlier, choice.chart, note)
