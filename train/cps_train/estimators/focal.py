"""LightGBM with a multi-class focal loss."""

import lightgbm
import numpy as np
from scipy.special import softmax

from cps_edge.arrays import Floats, Indices
from cps_export.stage import Stage
from cps_export.stages import Softmax
from cps_export.trees import Trees
from cps_train.estimators.base import Classifier

_TINY = 1e-12


def focal_derivatives(scores: Floats, labels: Indices, gamma: float) -> tuple[Floats, Floats]:
    """The gradient of -(1 - p) ** gamma * log(p), p being the softmax of the true class, and a curvature.

    The gradient is that of cross-entropy times a positive weight for each row. The true second derivative
    can be negative, so the curvature is cross-entropy's times the same weight.
    """
    shares = softmax(scores, axis=1)
    truth = np.arange(len(labels)), labels
    p = shares[truth].clip(_TINY, 1 - _TINY)
    weight = ((1 - p) ** gamma * (1 - gamma * p * np.log(p) / (1 - p)))[:, None]
    gradient = weight * shares
    curvature = np.maximum(gradient * (1 - shares), _TINY)
    gradient[truth] -= weight[:, 0]
    return gradient, curvature


class FocalLightGbm(Classifier):
    """Boosted trees that attend to the rows they still get wrong. `gamma` 0 gives plain cross-entropy.

    The focal loss leaves probabilities timid. Scores are divided by `temperature`, which mends that, needs no
    new fit and changes no prediction.
    """

    def __init__(
        self,
        *,
        gamma: float = 2.0,
        n_estimators: int = 100,
        num_leaves: int = 15,
        learning_rate: float = 0.15,
        temperature: float = 1.0,
        random_state: int | None = None,
    ) -> None:
        self.gamma = gamma
        self.n_estimators = n_estimators
        self.num_leaves = num_leaves
        self.learning_rate = learning_rate
        self.temperature = temperature
        self.random_state = random_state

    def _fit(self, values: Floats, labels: Indices) -> None:
        if not np.ptp(values, axis=0).any():
            raise ValueError("every feature is constant")
        parameters = {
            "objective": lambda scores, _: focal_derivatives(scores, labels, self.gamma),
            "num_class": len(self.classes_),
            "num_leaves": self.num_leaves,
            "learning_rate": self.learning_rate,
            # Without these two, a leaf of a rare class takes a huge step and training diverges.
            "lambda_l2": 1.0,
            "max_delta_step": 5.0,
            "min_data_in_leaf": int(np.clip(len(labels) // 100, 1, 20)),
            "min_data_in_bin": 1,
            "feature_pre_filter": False,
            "metric": "none",
            "seed": self.random_state or 0,
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }
        self.booster_ = lightgbm.train(parameters, lightgbm.Dataset(values, labels), self.n_estimators)

    def _probabilities(self, values: Floats) -> Floats:
        scores = np.asarray(self.booster_.predict(values, raw_score=True))
        probabilities: Floats = softmax(scores / self.temperature, axis=1)
        return probabilities

    def stages(self) -> list[Stage]:
        return [Trees(self.booster_), Softmax(self.temperature)]
