"""The balanced binary decision tree of SVMs."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from scipy.spatial.distance import pdist

from cps_edge.arrays import Floats, Indices
from cps_export.kernels import TreePaths
from cps_export.stage import Stage
from cps_train.estimators.kernel_machine import KernelMachine, Sides


class BalancedTreeSvm(KernelMachine):
    """k - 1 RBF SVMs for k classes, each of which halves the classes left at its node.

    The two classes whose centres lie farthest apart seed a node's groups, which take turns to claim the class
    nearest to the centre of their rows. A class's probability is the product of those along its path.
    `sides_` lists the nodes, each before those below it.
    """

    def _divide(self, values: Floats, labels: Indices) -> Sides:
        classes = np.arange(len(self.classes_))
        centres = np.array([values[labels == each].mean(axis=0) for each in classes])
        nodes = _nodes(classes.tolist(), centres, np.bincount(labels))
        return np.array(
            [np.isin(classes, one) * 1 - np.isin(classes, other) for one, other in nodes], np.int8
        )

    def _combine(self, against_positive: Floats, against_negative: Floats) -> Floats:
        surprise = np.log1p(against_positive) @ (self.sides_ > 0) + np.log1p(against_negative) @ (
            self.sides_ < 0
        )
        probabilities: Floats = np.exp(-surprise)
        return probabilities

    def _combining_stage(self) -> Stage:
        return TreePaths(self.sides_)


def _nodes(classes: list[int], centres: Floats, counts: Indices) -> Iterator[list[list[int]]]:
    if len(classes) < 2:
        return
    farthest = pdist(centres[classes]).argmax()
    groups = [[classes[ends[farthest]]] for ends in np.triu_indices(len(classes), 1)]
    remaining = [each for each in classes if [each] not in groups]
    turns = cycle(groups)
    while remaining:
        group = next(turns)
        centre = np.average(centres[group], axis=0, weights=counts[group])
        group.append(remaining.pop(np.linalg.norm(centres[remaining] - centre, axis=1).argmin()))
    yield groups
    for group in groups:
        yield from _nodes(group, centres, counts)
