"""Calibrating a classifier's confidence by dividing its scores by one number."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from cps_edge.arrays import Floats, Indices


def best_temperature(
    scores: Floats,
    labels: Indices,
    bounds: tuple[float, float],
    *,
    weights: Floats | None = None,
    within: float = 1e-5,
) -> tuple[float, float]:
    """The temperature with the least log loss, and that loss."""

    def loss(temperature: float) -> float:
        logs = log_softmax(scores / temperature, axis=1)[np.arange(len(labels)), labels]
        return float(-np.average(logs, weights=weights))

    best = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": within})
    return float(best.x), float(best.fun)
