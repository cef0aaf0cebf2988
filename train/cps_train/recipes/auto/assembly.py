"""Putting the classifier and the model of normal behaviour on one feature matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs

from cps_edge import __version__
from cps_edge.arrays import Floats
from cps_edge.model.manifest import Baseline, Decision, Kind, Provenance
from cps_edge.model.session import Model
from cps_export.freeze import freeze
from cps_export.stage import Stage
from cps_export.stages import Columnwise, Select
from cps_train.estimators.boosted import BoostedTrees
from cps_train.recipes.auto.expectations import columns_of
from cps_train.recipes.auto.normal import Normality
from cps_train.recipes.auto.normal_model import NormalModel
from cps_train.recipes.auto.table import Column, Table
from cps_train.recipes.task import Fitted

RESERVED_BYTES = 3000
"""For what a trial model lacks, such as how it was made."""


@dataclass(frozen=True)
class Classification:
    """Fitted trees and what they read. With none, every row is classed as normal."""

    trees: BoostedTrees | None = None
    columns: Sequence[Column] = (0,)
    decision: Decision = field(default_factory=Decision)


class _Classifier:
    def __init__(self, classification: Classification, layout: Sequence[Column]) -> None:
        self._trees, self._width = classification.trees, len(layout)
        self._positions = np.array([layout.index(column) for column in classification.columns])

    def predict_proba(self, features: Floats) -> Floats:
        if self._trees is None:
            return np.ones((len(features), 1))
        return self._trees.predict_proba(features[:, self._positions])

    def stages(self) -> list[Stage]:
        if self._trees is None:
            # Even NaN to the power of 0 is 1.
            return [Select(self._positions), Columnwise("Pow", np.zeros(1))]
        reads_all = np.array_equal(self._positions, np.arange(self._width))
        return self._trees.stages() if reads_all else [Select(self._positions), *self._trees.stages()]


def assemble(table: Table, classification: Classification, normal: Normality) -> tuple[Fitted, list[Column]]:
    """The fitted detector, and the columns of the graph's input."""
    plan, layout = table.layout(classification.columns, columns_of(normal.expectations))
    fitted = Fitted(_Classifier(classification, layout), context=plan, decision=classification.decision)
    if not normal.expectations:
        return fitted, layout
    model = NormalModel(normal.expectations, layout)

    def learned(name: str | None, described: Baseline) -> Baseline:
        parameters = model.parameters(normal.of(name).numbers)
        return structs.replace(normal.baseline(name, described), parameters=parameters)

    default, baselines = table.baselines
    own = {name: learned(name, each) for name, each in baselines.items()}
    return replace(
        fitted, normal=model, checks=model.checks, default=learned(None, default), baselines=own
    ), layout


def trial_model(table: Table, classification: Classification, normal: Normality) -> Model:
    """The detector as the gateway would load it, to be weighed or run on validation rows."""
    fitted, layout = assemble(table, classification, normal)
    default, baselines = table.baselines
    kind = Kind(
        fields=table.fields,
        classes=table.rows.classes,
        default=fitted.default or default,
        baselines=dict(baselines if fitted.baselines is None else fitted.baselines),
        context=fitted.context,
        checks=fitted.checks,
        decision=fitted.decision,
        provenance=Provenance("auto", __version__),
    )
    probed = Table(table.rows.take(slice(-200, None)), table.fields, table.plan, table.baselines)
    rows = probed.matrix(layout)
    return Model(freeze(fitted.classifier, kind, rows, fitted.normal).content)
