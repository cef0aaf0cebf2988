"""From a fitted scikit-learn or imbalanced-learn pipeline to stages."""

from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)

from cps_edge.errors import UserError
from cps_export.foreign import Foreign
from cps_export.stage import Stage
from cps_export.stages import Affine, Branches, Chain, Clip, Columnwise, Fill, Missing, Select, Softmax
from cps_export.trees import Trees
from cps_export.words import Words, code_of, encoder_stages, require_numbers, with_fills


def stages_of(estimator: Any, words: Words = ()) -> list[Stage]:
    """The stages that compute a fitted estimator's `transform` or `predict_proba`.

    `words` is for a pipeline that was fitted on text, where the graph will get the codes of those words.
    """
    if hasattr(estimator, "steps"):
        return _pipeline(estimator, words)
    if hasattr(estimator, "best_estimator_"):
        return stages_of(estimator.best_estimator_, words)
    if _changes_nothing(estimator):
        return []
    if reader := _TEXT_READERS.get(type(estimator)):
        return reader(estimator, words)
    require_numbers(estimator, words)
    if hasattr(estimator, "stages"):
        return list(estimator.stages())
    if isinstance(estimator, SelectorMixin):
        return [Select(estimator.get_support(indices=True))]
    if converter := _CONVERTERS.get(type(estimator)):
        return converter(estimator)
    return [Foreign(estimator)]


def _changes_nothing(step: Any) -> bool:
    identity = isinstance(step, FunctionTransformer) and step.func is None
    return identity or step in (None, "passthrough") or hasattr(step, "fit_resample")


def _pipeline(pipeline: Any, words: Words) -> list[Stage]:
    stages = []
    for _, step in pipeline.steps:
        stages += stages_of(step, words)
        if isinstance(step, SimpleImputer):
            words = list(compress(with_fills(words, step), pd.notna(step.statistics_)))
        elif not _changes_nothing(step):
            words = ()
    return stages


def _column_transformer(transformer: Any, words: Words) -> list[Stage]:
    if transformer.transformer_weights:
        raise UserError("ColumnTransformer's transformer_weights cannot be exported")
    names = list(getattr(transformer, "feature_names_in_", ()))
    branches = []
    for name, step, wanted in transformer.transformers_:
        output = transformer.output_indices_[name]
        if output.start == output.stop:
            continue
        if not isinstance(wanted, slice):
            wanted = [names.index(each) if isinstance(each, str) else each for each in np.atleast_1d(wanted)]
        elif isinstance(wanted.start or wanted.stop, str):
            raise UserError("ColumnTransformer's slices of names cannot be exported; list the columns")
        columns = np.arange(transformer.n_features_in_)[wanted]
        own_words = [words[column] for column in columns] if words else ()
        if _changes_nothing(step):
            require_numbers(transformer, own_words)
        branches.append(Chain([Select(columns), *stages_of(step, own_words)]))
    return [Branches(branches)]


def _imputer(imputer: Any, words: Words) -> list[Stage]:
    if imputer.missing_values is not None and str(imputer.missing_values) not in ("nan", "<NA>"):
        raise UserError("SimpleImputer can be exported only with missing_values=np.nan")
    words = with_fills(words, imputer)
    fills = np.array([code_of(fill, words, column) for column, fill in enumerate(imputer.statistics_)])
    stages: list[Stage] = [Fill(fills), Select(np.flatnonzero(~np.isnan(fills)))]
    if not imputer.add_indicator or not len(imputer.indicator_.features_):
        return stages
    require_numbers(imputer, words)
    return [Branches([Chain(stages), Chain([Select(imputer.indicator_.features_), Missing()])])]


def _shift_and_divide(centres: Any, scales: Any) -> list[Stage]:
    return [Columnwise(name, each) for name, each in (("Sub", centres), ("Div", scales)) if each is not None]


def _min_max(scaler: Any) -> list[Stage]:
    stages: list[Stage] = [Columnwise("Mul", scaler.scale_), Columnwise("Add", scaler.min_)]
    return [*stages, Clip(*map(float, scaler.feature_range))] if scaler.clip else stages


def _max_abs(scaler: Any) -> list[Stage]:
    stages = _shift_and_divide(None, scaler.scale_)
    return [*stages, Clip(-1.0, 1.0)] if scaler.clip else stages


def _pca(pca: Any) -> list[Stage]:
    axes = pca.components_.T.astype(np.float64)
    if pca.whiten:
        axes = axes / np.maximum(np.sqrt(pca.explained_variance_), np.finfo(float).eps)
    return [Affine(axes, -pca.mean_ @ axes)]


def _lightgbm(classifier: Any) -> list[Stage]:
    settings = classifier.booster_.params
    plain = settings.get("boosting_type") != "rf" and not settings.get("linear_tree")
    if not plain or classifier.objective_ not in ("binary", "multiclass"):
        raise UserError(
            "LightGBM can be exported only with boosted, constant leaves and its default objective"
        )
    return [Trees(classifier.booster_), Softmax()]


_TEXT_READERS: dict[type, Callable[[Any, Words], list[Stage]]] = {
    ColumnTransformer: _column_transformer,
    SimpleImputer: _imputer,
    OneHotEncoder: encoder_stages,
    OrdinalEncoder: encoder_stages,
}
_CONVERTERS: dict[type, Callable[[Any], list[Stage]]] = {
    StandardScaler: lambda scaler: _shift_and_divide(
        scaler.mean_ if scaler.with_mean else None, scaler.scale_
    ),
    RobustScaler: lambda scaler: _shift_and_divide(scaler.center_, scaler.scale_),
    MinMaxScaler: _min_max,
    MaxAbsScaler: _max_abs,
    PCA: _pca,
    LGBMClassifier: _lightgbm,
}
