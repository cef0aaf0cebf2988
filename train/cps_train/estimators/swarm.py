"""Particle swarm optimisation."""

from collections.abc import Callable, Iterator

import numpy as np
from joblib import Parallel, delayed

from cps_edge.arrays import Floats

# Clerc and Kennedy's constriction values, with which a swarm settles without a speed limit.
_INERTIA = 0.7298
_PULL = 1.4962


def swarm(
    fitness: Callable[[Floats], float],
    low: Floats,
    high: Floats,
    *,
    particles: int = 8,
    iterations: int = 20,
    patience: int = 4,
    tolerance: float = 1e-3,
    seed: int = 0,
) -> Iterator[tuple[Floats, Floats]]:
    """Maximise `fitness` inside a box. After each iteration, yield the best position yet and all fitnesses.

    It stops once `patience` iterations have together gained no more than `tolerance`. Particles are
    evaluated through joblib and all move at once, so the number of workers does not change the result.
    """
    random = np.random.default_rng(seed)
    # A Latin hypercube: even a few particles then cover the whole range of every coordinate.
    strata = np.column_stack([random.permutation(particles) for _ in low])
    positions = low + (strata + random.random(strata.shape)) / particles * (high - low)
    velocities = np.zeros_like(positions)
    own_best, own_fitness = positions.copy(), np.full(particles, -np.inf)
    history: list[float] = []
    for _ in range(iterations):
        scores = np.array(Parallel()(delayed(fitness)(position) for position in positions))
        improved = scores > own_fitness
        own_best[improved], own_fitness[improved] = positions[improved], scores[improved]
        best = own_best[own_fitness.argmax()].copy()
        yield best, scores
        history.append(own_fitness.max())
        if len(history) > patience and history[-1] - history[-1 - patience] <= tolerance:
            return
        own_pull, shared_pull = _PULL * random.random((2, *positions.shape))
        velocities = (
            _INERTIA * velocities + own_pull * (own_best - positions) + shared_pull * (best - positions)
        )
        positions = np.clip(positions + velocities, low, high)
