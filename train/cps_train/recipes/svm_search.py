"""Choosing an RBF SVM's C and sigma with a particle swarm."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cps_edge.arrays import Floats, Indices
from cps_edge.model.manifest import Class
from cps_train.data.rows import Rows
from cps_train.estimators.kernel_machine import fit_svc, merge_repeats
from cps_train.estimators.swarm import swarm
from cps_train.evaluation.charts import Curve
from cps_train.evaluation.figures import measure
from cps_train.recipes.options import Count, Positive, RecipeOptions, RowCount
from cps_train.recipes.sampling import folds, thinned, validation_split, with_drift
from cps_train.recipes.steps import Steps, fit_steps, transformed
from cps_train.recipes.task import Task

_CLEAR_GAIN = 0.02
_C_RANGE = np.array([0.1, 3000])
_SIGMA_RANGE = np.array([0.03, 3])
"""In units of the rows' root-mean-square distance from their centre."""


class SvmOptions(RecipeOptions, frozen=True):
    C: Positive | None = None
    sigma: Positive | None = None
    particles: Count = 8
    iterations: Count = 20
    search_rows: RowCount = 3000
    compact: bool = True


@dataclass(frozen=True)
class Kernel:
    C: float
    gamma: float
    note: str
    charts: tuple[Curve, ...]


@dataclass(frozen=True)
class _Fold:
    seen: tuple[Floats, Indices, Floats]
    unseen: Floats
    truth: Indices


class Search:
    """Cross-validation on a sample of the rows. The `steps` before the SVM are fitted inside each fold.

    Held-out rows are scored as they are, and again with the `drifting` columns slightly off.
    """

    def __init__(
        self, steps: Steps, rows: Rows, options: SvmOptions, task: Task, drifting: Sequence[int] = ()
    ) -> None:
        self._steps, self._rows, self._options, self._task, self._drifting = (
            steps,
            rows,
            options,
            task,
            drifting,
        )
        sample = thinned(rows, options.search_rows, task.seed)
        self._size = len(sample)
        self._folds = [self._prepared(*fold) for fold in folds(sample, task.seed)]
        self._fitness = partial(_fitness, self._folds, rows.classes)
        values, _, repeats = self._folds[0].seen
        centred = values - np.average(values, axis=0, weights=repeats)
        self._spread = np.sqrt(np.average(np.square(centred).sum(axis=1), weights=repeats)) or 1.0

    def clearly_beats(self, other: "Search") -> bool:
        """Whether these steps do clearly better than the other's, each with a middling C and sigma."""
        ours, theirs = (each._fitness(each._box().mean(axis=0)) for each in (self, other))
        return ours > theirs + _CLEAR_GAIN

    def run(self) -> Kernel:
        options = self._options
        if options.C and options.sigma:
            note = f"C is {options.C:g} and sigma {options.sigma:g}, as given."
            return Kernel(options.C, _gamma(options.sigma), note, ())
        steps = []
        low, high = self._box()
        for step in swarm(
            self._fitness,
            low,
            high,
            particles=options.particles,
            iterations=options.iterations,
            seed=self._task.seed,
        ):
            steps.append(step)
            self._task.progress(f"searching for C and sigma: iteration {len(steps)}")
        C, sigma = np.exp(steps[-1][0]).tolist()
        scores = np.array([scores for _, scores in steps])
        series = {
            "best so far": np.maximum.accumulate(scores.max(axis=1)).tolist(),
            "mean of the swarm": scores.mean(axis=1).tolist(),
        }
        iterations = [float(number) for number in range(1, len(steps) + 1)]
        note = (
            f"A swarm of {options.particles} chose C {C:.3g} and sigma {sigma:.3g} in {len(steps)} "
            f"iterations, cross-validated on {self._size:,} rows."
        )
        chart = Curve("Swarm convergence", "iteration", "fitness", iterations, series)
        return Kernel(C, _gamma(sigma), note, (chart,))

    def validate(self, kernel: Kernel) -> float:
        """The kernel's fitness on one split of all the rows, which can show faults that the sample hides."""
        fold = self._prepared(*validation_split(self._rows, self._task.seed))
        return _fitness([fold], self._rows.classes, np.log([kernel.C, (2 * kernel.gamma) ** -0.5]))

    def _prepared(self, seen: Rows, unseen: Rows) -> _Fold:
        fitted, seen = fit_steps(self._steps, seen)
        unseen = transformed(fitted, with_drift(unseen, self._drifting, self._task.seed))
        return _Fold(merge_repeats(seen.values, seen.labels), unseen.values, unseen.labels)

    def _box(self) -> Floats:
        """The lowest and the highest (log C, log sigma). One that the user gave has no room to move."""
        C, sigma = self._options.C, self._options.sigma
        ranges = [[C, C] if C else _C_RANGE, [sigma, sigma] if sigma else _SIGMA_RANGE * self._spread]
        return np.log(np.array(ranges, dtype=np.float64)).T


def _gamma(sigma: float) -> float:
    return 1 / (2 * sigma**2)


def _fitness(prepared: list[_Fold], classes: tuple[Class, ...], position: Floats) -> float:
    """The mean of accuracy, which normal rows rule, and macro F1, which rare classes rule."""
    C, sigma = np.exp(position)
    predicted = [fit_svc(*fold.seen, C, _gamma(sigma)).predict(fold.unseen) for fold in prepared]
    figures = measure(np.concatenate([fold.truth for fold in prepared]), np.concatenate(predicted), classes)
    return (figures.accuracy + figures.macro_f1) / 2
