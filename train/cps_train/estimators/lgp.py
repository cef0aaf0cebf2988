"""Feature selection by linear genetic programming."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.preprocessing import minmax_scale

from cps_edge.arrays import Floats, Indices
from cps_train.estimators.base import Selector, strongest

Program = Indices
"""One row an instruction: operation, target register, source register, operand.

An operand below REGISTERS is a register, and any other the feature so many places past them.
"""

REGISTERS = 4
OPERATIONS = (np.add, np.subtract, np.multiply, np.minimum, np.maximum)
_FIRST_LENGTH = 10
_LONGEST = 24
_TOURNAMENT = 3
_ELITE = 10


class LgpSelector(Selector):
    """Evolves short register programs that tell the classes apart, and keeps the `k` columns they lean on.

    A program's fitness is the share of the class indicators' variance that its registers explain at the end.
    A column's score is the fitness that the ten best programs lose when it is held at its mean.
    """

    def __init__(
        self, *, k: int = 6, population: int = 60, generations: int = 40, random_state: int | None = None
    ) -> None:
        self.k = k
        self.population = population
        self.generations = generations
        self.random_state = random_state

    def _choose(self, values: Floats, labels: Indices) -> ArrayLike:
        features = np.ascontiguousarray(minmax_scale(values).T)
        targets = np.eye(labels.max() + 1)[labels]
        targets -= targets.mean(axis=0)
        self.scores_ = np.zeros(len(features))
        for program in self._evolve(features, targets)[:_ELITE]:
            whole = _fitness(program, features, targets)
            for feature in np.unique(program[program[:, 3] >= REGISTERS, 3] - REGISTERS):
                blinded = features.copy()
                blinded[feature] = features[feature].mean()
                self.scores_[feature] += whole - _fitness(program, blinded, targets)
        return strongest(self.scores_, self.k)

    def _evolve(self, features: Floats, targets: Floats) -> list[Program]:
        """The last generation, fittest first."""
        random = np.random.default_rng(self.random_state)
        limits = np.array([len(OPERATIONS), REGISTERS, REGISTERS, REGISTERS + len(features)])
        programs = list(random.integers(limits, size=(self.population, _FIRST_LENGTH, 4)))
        for _ in range(self.generations):
            programs.sort(key=lambda program: -_fitness(program, features, targets))
            # In a sorted population, a tournament is won by its lowest position.
            parents = random.integers(len(programs), size=(len(programs) - 1, 2, _TOURNAMENT)).min(axis=2)
            programs = [programs[0], *(_child(programs[a], programs[b], limits, random) for a, b in parents)]
        return sorted(programs, key=lambda program: -_fitness(program, features, targets))


def run_program(program: Program, features: Floats) -> Floats:
    """The registers, one row each, after running on all records at once. They start at zero."""
    memory = [*np.zeros((REGISTERS, features.shape[1])), *features]
    for operation, target, source, operand in program.tolist():
        memory[target] = OPERATIONS[operation](memory[source], memory[operand])
    return np.array(memory[:REGISTERS])


def _fitness(program: Program, features: Floats, targets: Floats) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        registers = run_program(program, features)
        registers -= registers.mean(axis=1, keepdims=True)
        gram, moments = registers @ registers.T, registers @ targets
    if not np.isfinite(gram).all():
        return 0.0
    explained = np.vdot(moments, np.linalg.lstsq(gram, moments, rcond=1e-10)[0])
    return round(float(explained / (np.vdot(targets, targets) or 1)), 9)


def _child(mother: Program, father: Program, limits: Indices, random: np.random.Generator) -> Program:
    """A stretch of the mother replaced by one of the father, then one instruction drawn afresh."""
    (start, end), (first, last) = (
        np.sort(random.integers(len(each) + 1, size=2)) for each in (mother, father)
    )
    child = np.vstack([mother[:start], father[first:last], mother[end:]])
    if not 0 < len(child) <= _LONGEST:
        child = mother.copy()
    child[random.integers(len(child))] = random.integers(limits)
    return child
