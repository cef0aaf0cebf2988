"""A classifier made of two-sided RBF SVMs that share one set of vectors."""

import copy
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

from cps_edge.arrays import Floats, Indices, Mask
from cps_export.kernels import LARGEST_EXPONENT, Rbf
from cps_export.stage import Stage
from cps_export.stages import Affine
from cps_train.estimators.base import Classifier
from cps_train.estimators.reduced_set import reduced_sets

Sides = NDArray[np.int8]
"""One row an SVM and one column a class: 1 and -1 for the two sides, 0 for classes it does not see."""

_CALIBRATION_FOLDS = 3
_SLICE = 2048


class KernelMachine(Classifier):
    """The kernel is exp(-gamma |x - v|^2), and `gamma` defaults to 1 over the features' total variance.

    Each SVM's output becomes log-odds by Platt's method, fitted on cross-validated outputs. `predict` is
    the likeliest class of `predict_proba`. `max_vectors` replaces the support vectors with a reduced set.
    """

    def __init__(self, *, C: float = 1.0, gamma: float | None = None, max_vectors: int | None = None) -> None:
        self.C = C
        self.gamma = gamma
        self.max_vectors = max_vectors

    @abstractmethod
    def _divide(self, values: Floats, labels: Indices) -> Sides: ...

    @abstractmethod
    def _combine(self, against_positive: Floats, against_negative: Floats) -> Floats:
        """Class probabilities from the odds against each side of each SVM."""

    @abstractmethod
    def _combining_stage(self) -> Stage: ...

    def _fit(self, values: Floats, labels: Indices) -> None:
        self.gamma_ = float(self.gamma or 1 / (values.var(axis=0).sum() or 1))
        self.sides_ = self._divide(values, labels)
        values, labels, repeats = merge_repeats(values, labels)
        members = [np.flatnonzero(sides[labels]) for sides in self.sides_]
        machines = Parallel()(
            delayed(_fit_log_odds)(values[rows], sides[labels[rows]] > 0, repeats[rows], self.C, self.gamma_)
            for sides, rows in zip(self.sides_, members, strict=True)
        )
        weights = np.zeros((len(values), len(members)))
        for column, (rows, (row_weights, _)) in enumerate(zip(members, machines, strict=True)):
            weights[rows, column] = row_weights
        self.offsets_ = np.array([offset for _, offset in machines])
        # Where the rows say nothing every weight is 0, and a kernel still needs one vector.
        used = np.flatnonzero(weights.any(axis=1)).tolist() or [0]
        self._keep(values[used], weights[used])
        if self.max_vectors is not None and self.max_vectors < len(self.vectors_):
            self._keep(*next(reduced_sets(self.vectors_, self.weights_, self.gamma_, [self.max_vectors])))

    def _keep(self, vectors: NDArray[np.floating], weights: Floats) -> None:
        # Rounded here, so that the model file is half the size and still computes just what this does.
        self.vectors_, self.weights_ = vectors.astype(np.float32), weights.astype(np.float32)

    def reductions(self, sizes: Iterable[int]) -> Iterator[Self]:
        """Copies with at most so many vectors, for each of the rising `sizes`."""
        for vectors, weights in reduced_sets(self.vectors_, self.weights_, self.gamma_, sizes):
            reduced = copy.copy(self)
            reduced._keep(vectors, weights)
            yield reduced

    def _probabilities(self, values: Floats) -> Floats:
        vectors, weights = self.vectors_.astype(np.float64), self.weights_.astype(np.float64)
        parts = []
        for start in range(0, len(values), _SLICE):
            log_odds = (
                rbf_kernel(values[start : start + _SLICE], vectors, self.gamma_) @ weights + self.offsets_
            )
            log_odds = log_odds.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)
            parts.append(self._combine(np.exp(-log_odds), np.exp(log_odds)))
        return np.vstack(parts)

    def stages(self) -> list[Stage]:
        return [
            Rbf(self.vectors_, self.gamma_),
            Affine(self.weights_, self.offsets_),
            self._combining_stage(),
        ]


def merge_repeats(values: Floats, labels: Indices) -> tuple[Floats, Indices, Floats]:
    """Distinct rows and how often each occurs. As weights, these give the same SVM for much less work."""
    distinct, repeats = np.unique(np.column_stack([values, labels]), axis=0, return_counts=True)
    return distinct[:, :-1], distinct[:, -1].astype(np.intp), repeats.astype(np.float64)


def fit_svc(values: Floats, labels: ArrayLike, repeats: Floats, C: float, gamma: float) -> SVC:
    """The solver's steps are limited: on overlapping classes with a large C it would polish for hours."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return SVC(C=C, gamma=gamma, max_iter=10_000 + 10 * len(values)).fit(values, labels, repeats)


def _fit_log_odds(
    values: Floats, positive: Mask, repeats: Floats, C: float, gamma: float
) -> tuple[Floats, float]:
    """Each row's weight, and the offset, of a kernel expansion that gives the log-odds of `positive`."""
    svc = fit_svc(values, positive, repeats, C, gamma)
    if np.bincount(positive, repeats).min() < 2 * _CALIBRATION_FOLDS:
        slope, intercept = platt(svc.decision_function(values), positive, repeats)
    else:
        trials = []
        for held in _held_repeats(positive, repeats):
            seen, unseen = held < repeats, held > 0
            trial = fit_svc(values[seen], positive[seen], (repeats - held)[seen], C, gamma)
            trials.append((trial.decision_function(values[unseen]), positive[unseen], held[unseen]))
        slope, intercept = platt(*map(np.concatenate, zip(*trials, strict=True)))
    weights = np.zeros(len(values))
    weights[svc.support_] = slope * svc.dual_coef_[0]
    return weights, slope * svc.intercept_[0] + intercept


def _held_repeats(positive: Mask, repeats: Floats) -> Iterator[Indices]:
    """For each fold, how many of each row's repeats it holds out.

    Repeats are dealt out singly. Held out together, one common row could turn the sigmoid over.
    """
    rows = np.arange(len(repeats)).repeat(repeats.astype(np.intp))
    folds = StratifiedKFold(_CALIBRATION_FOLDS, shuffle=True, random_state=0)
    for _, held in folds.split(rows, positive[rows]):
        yield np.bincount(rows[held], minlength=len(repeats))


def platt(outputs: Floats, positive: Mask, repeats: Floats) -> tuple[float, float]:
    """The slope and intercept of Platt's sigmoid. Softened targets keep them finite for separable sides."""
    positives, negatives = repeats[positive].sum(), repeats[~positive].sum()
    targets = np.where(positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    sigmoid = LogisticRegression(C=1e6, tol=1e-8, max_iter=500).fit(
        np.tile(outputs, 2)[:, None],
        np.repeat([1, 0], len(outputs)),
        np.concatenate([repeats * targets, repeats * (1 - targets)]),
    )
    return float(sigmoid.coef_[0, 0]), float(sigmoid.intercept_[0])
