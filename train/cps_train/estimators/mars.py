"""Feature selection by multivariate adaptive regression splines."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.preprocessing import minmax_scale

from cps_edge.arrays import Floats, Indices
from cps_train.estimators.base import Selector, strongest

_KNOTS = 8
_KNOT_COST = 3
_NEGLIGIBLE = 1e-8


class _Term(NamedTuple):
    features: tuple[int, ...]
    column: Floats


class MarsSelector(Selector):
    """Fits MARS to the class indicators, and keeps the `k` columns whose removal would cost it most.

    The forward pass adds mirrored pairs of hinges, alone or times an earlier hinge, up to `max_terms`.
    The backward pass prunes them to the best generalised cross-validation score.
    """

    def __init__(self, *, k: int = 6, max_terms: int = 21) -> None:
        self.k = k
        self.max_terms = max_terms

    def _choose(self, values: Floats, labels: Indices) -> ArrayLike:
        targets = np.eye(labels.max() + 1)[labels]
        terms = _prune(_grow(minmax_scale(values), targets, self.max_terms), targets)
        self.terms_ = [term.features for term in terms]
        self.scores_ = np.zeros(values.shape[1])
        for feature in {feature for features in self.terms_ for feature in features}:
            others = [term for term in terms if feature not in term.features]
            self.scores_[feature] = _error(others, targets) - _error(terms, targets)
        return strongest(self.scores_, self.k)


def _grow(values: Floats, targets: Floats, max_terms: int) -> list[_Term]:
    knots = [
        np.unique(np.quantile(np.unique(x), np.arange(_KNOTS) / _KNOTS, method="lower")) for x in values.T
    ]
    features = np.repeat(np.arange(len(knots)), [*map(len, knots)])
    offsets = values[:, features] - np.concatenate(knots)
    hinges = np.maximum(offsets, 0), np.maximum(-offsets, 0)
    terms = [_Term((), np.ones(len(values)))]
    while len(terms) + 2 <= max_terms:
        basis = _orthonormal(terms)
        residuals = targets - basis @ (basis.T @ targets)
        parents = [term for term in terms if len(term.features) < 2]
        gains = np.array(
            [
                _gains(each.column, hinges, basis, residuals) * ~np.isin(features, each.features)
                for each in parents
            ]
        )
        if gains.max() <= _NEGLIGIBLE * len(values):
            break
        row, knot = np.unravel_index(gains.argmax(), gains.shape)
        parent = parents[row]
        terms += [
            _Term((*parent.features, int(features[knot])), parent.column * side[:, knot]) for side in hinges
        ]
    return terms


def _gains(parent: Floats, hinges: tuple[Floats, Floats], basis: Floats, residuals: Floats) -> Floats:
    """For each knot, the fall in squared error from adding its two hinges times the parent."""
    probes = parent[:, None] * np.hstack([basis, residuals])
    (right, right_fit), (left, left_fit) = (np.split(probes.T @ side, [basis.shape[1]]) for side in hinges)
    right_size, left_size = (np.einsum("i,ij,ij->j", parent**2, side, side) for side in hinges)
    # Gram-Schmidt: the right hinge less its part in the basis, then the left less its part in both.
    right_size = np.maximum(right_size - (right**2).sum(axis=0), _NEGLIGIBLE)
    overlap = -(right * left).sum(axis=0) / right_size
    left_size = np.maximum(left_size - (left**2).sum(axis=0) - overlap**2 * right_size, _NEGLIGIBLE)
    left_fit = left_fit - overlap * right_fit
    gains: Floats = (right_fit**2).sum(axis=0) / right_size + (left_fit**2).sum(axis=0) / left_size
    return gains


def _prune(terms: list[_Term], targets: Floats) -> list[_Term]:
    def score(model: list[_Term]) -> float:
        freedom = len(targets) - len(model) - _KNOT_COST * (len(model) - 1) / 2
        return _error(model, targets) / freedom**2 if freedom > 0 else np.inf

    models = [terms]
    while len(last := models[-1]) > 1:
        smaller = (last[:index] + last[index + 1 :] for index in range(1, len(last)))
        models.append(min(smaller, key=lambda model: _error(model, targets)))
    return min(reversed(models), key=score)


def _orthonormal(terms: list[_Term]) -> Floats:
    vectors, sizes, _ = np.linalg.svd(np.column_stack([term.column for term in terms]), full_matrices=False)
    basis: Floats = vectors[:, sizes > _NEGLIGIBLE * sizes[0]]
    return basis


def _error(terms: list[_Term], targets: Floats) -> float:
    return round(float(np.square(targets).sum() - np.square(_orthonormal(terms).T @ targets).sum()), 8)
