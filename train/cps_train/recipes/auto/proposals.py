"""The checks worth trying on each field. `limits` learns how wide they are and whether they hold."""

import math
from collections.abc import Iterator

import numpy as np

from cps_edge.arrays import Indices
from cps_edge.model.manifest import ContextFeature, Field
from cps_train.recipes.auto.expectations import Band, Expectation, ValueSet
from cps_train.recipes.auto.table import Table

SPAN = 8
MOST_LEVELS = 16
_MOST_WORDS = 128
_ROWS_A_LEVEL = 20


def tolerance(field: Field) -> float:
    """How far rounding may move a value: to the history's own last place, three digits or two decimals."""
    magnitude = max(abs(field.low or 0), abs(field.high or 0))
    if field.vocabulary is not None or not magnitude:
        return 0.5 if field.vocabulary is not None else 0.005
    last_place = 10.0 ** (math.floor(math.log10(magnitude)) - (2 if magnitude >= 1 else 1))
    return max(field.step, last_place) / 2


def level_checks(table: Table, index: int, normal: Indices) -> Iterator[Expectation]:
    field = table.fields[index]
    values = table[index][normal]
    levels = len(np.unique(values[~np.isnan(values)]))
    if field.vocabulary is not None:
        if 0 < levels <= _MOST_WORDS:
            yield ValueSet(((index,),), tolerance(field))
        return
    if levels:
        yield Band("range", ((index,),), (1.0,), tolerance(field))
    if 1 < levels <= min(MOST_LEVELS, len(normal) // _ROWS_A_LEVEL):
        # Whole numbers are codes, which nobody rounds.
        yield ValueSet(((index,),), 0.5 if field.step == 1 else tolerance(field))


def change_check(table: Table, index: int) -> Band:
    return Band("change", ((ContextFeature("change", index),),), (1.0,), 2 * tolerance(table.fields[index]))


def rate_check(table: Table, index: int) -> Band:
    """A counter's size says nothing of its precision, so it may be rounded as far as whole units."""
    assert table.plan is not None
    seconds = table.plan.gap.typical or table.plan.max_gap
    slack = max(table.fields[index].step, min(1.0, 2 * tolerance(table.fields[index])))
    return Band("rate", ((ContextFeature("rate", index),),), (1.0,), slack / seconds)


def frozen_check(table: Table, index: int) -> Band:
    """A reading that always moves has stopped."""
    movement = ContextFeature("volatility", index, SPAN)
    return Band("frozen", ((movement,),), (1.0,), tolerance(table.fields[index]), floor_only=True)


def missing_check(index: int) -> Band:
    """A reading that is nearly always there has gone for longer than a hiccup."""
    return Band("missing", ((ContextFeature("absence", index),),), (1.0,), 2.5)


def replay_check(table: Table) -> Band:
    """Most of the latest records are exact repeats."""
    return Band("replay", ((ContextFeature("mean", table.repeat, SPAN),), (table.repeat,)), (1.0,), 0.5)


def flood_check(table: Table) -> Band:
    """Records come far faster than they ever did."""
    return Band(
        "flood", ((ContextFeature("mean", table.gap, SPAN),), (table.gap,)), (1.0,), 0.0, floor_only=True
    )
