"""Putting the classifier and the model of normal behaviour on one feature matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cps_edge import __version__
from cps_edge.arrays import Floats
from cps_edge.model.manifest import FORMAT, Decision, Manifest, Provenance
from cps_edge.model.session import Model
from cps_export.freeze import freeze
from cps_export.stage import Stage
from cps_export.stages import Missing, Select, Softmax
from cps_train.estimators.boosted import BoostedTrees
from cps_train.evaluation.alerting import mean_interval
from cps_train.recipes.auto.expectations import Expectation, NormalModel, columns_of
from cps_train.recipes.auto.table import Column, Table
from cps_train.recipes.task import Fitted

_TRIAL_PROBES = 200


@dataclass(frozen=True)
class Classification:
    """Fitted trees and what they read. With none, every row is classed as normal."""

    trees: BoostedTrees | None = None
    columns: Sequence[Column] = (0,)
    decision: Decision = field(default_factory=Decision)


class _Classifier:
    def __init__(self, classification: Classification, layout: Sequence[Column]) -> None:
        self._trees = classification.trees
        self._positions = np.array([layout.index(column) for column in classification.columns])

    def predict_proba(self, features: Floats) -> Floats:
        if self._trees is None:
            return np.ones((len(features), 1))
        return self._trees.predict_proba(features[:, self._positions])

    def stages(self) -> list[Stage]:
        # The softmax of any one finite number is 1.
        return [Select(self._positions), *(self._trees.stages() if self._trees else (Missing(), Softmax()))]


def assemble(table: Table, classification: Classification, expectations: Sequence[Expectation]) -> Fitted:
    plan, layout = table.layout([*classification.columns, *columns_of(expectations)])
    normal = NormalModel(expectations, layout) if expectations else None
    return Fitted(
        _Classifier(classification, layout),
        normal=normal,
        checks=normal.checks if normal else (),
        context=plan,
        decision=classification.decision,
    )


def trial_model(table: Table, classification: Classification, expectations: Sequence[Expectation]) -> Model:
    """The detector as the gateway would load it, to be weighed or run on validation rows."""
    fitted = assemble(table, classification, expectations)
    manifest = Manifest(
        format=FORMAT,
        fields=table.fields,
        classes=table.rows.classes,
        interval=mean_interval(table.rows),
        context=fitted.context,
        checks=fitted.checks,
        decision=fitted.decision,
        provenance=Provenance("auto", __version__),
    )
    _, layout = table.layout([*classification.columns, *columns_of(expectations)])
    rows = table.matrix(layout, slice(-_TRIAL_PROBES, None))
    return Model(freeze(fitted.classifier, manifest, rows, fitted.normal).content)
