"""SMOTE for classes of any size."""

from typing import Any

import numpy as np
from sklearn.neighbors import KDTree

from cps_edge.arrays import Floats, Indices
from cps_train.estimators.oversampler import Oversampler, common_size


class Smote(Oversampler):
    """Raises each class to the size of the largest or, with `together`, to where their total matches it.

    A new row lies between a member and one of its `k_neighbors` nearest fellows. Unlike imbalanced-learn's
    SMOTE it takes classes of any size: a small one has fewer neighbours, and a lone row is repeated.
    """

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        together: bool = False,
        k_neighbors: int = 5,
        random_state: int | None = None,
    ) -> None:
        super().__init__(sampling_strategy=sampling_strategy)
        self.together = together
        self.k_neighbors = k_neighbors
        self.random_state = random_state

    def _auto_size(self, counts: Indices) -> int:
        others = np.sort(counts)[:-1]
        return common_size(others, counts.max() - others.sum()) if self.together else int(counts.max())

    def _draw(self, members: Floats, count: int, random: np.random.RandomState) -> Floats:
        if len(members) == 1:
            return members.repeat(count, axis=0)
        k = min(self.k_neighbors, len(members) - 1)
        neighbours = KDTree(members).query(members, k + 1, return_distance=False)[:, 1:]
        starts = random.randint(len(members), size=count)
        ends = neighbours[starts, random.randint(k, size=count)]
        drawn: Floats = members[starts] + random.uniform(size=(count, 1)) * (members[ends] - members[starts])
        return drawn
