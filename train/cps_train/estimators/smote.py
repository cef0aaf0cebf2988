"""SMOTE for classes of any size."""

from typing import Any

import numpy as np
from imblearn.over_sampling import SMOTE

from cps_edge.arrays import Floats, Indices
from cps_train.estimators.oversampler import Oversampler, common_size


class Smote(Oversampler):
    """Raises each class to the size of the largest or, with `together`, to where their total matches it.

    imbalanced-learn's SMOTE draws the new rows. This adds classes of any size: a small one has fewer
    neighbours than `k_neighbors`, and a lone row is repeated.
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
        # SMOTE has one number of neighbours for all classes, so it is given one class and a stand-in row.
        smote = SMOTE(
            sampling_strategy={0: len(members) + count},
            k_neighbors=min(self.k_neighbors, len(members) - 1),
            random_state=random,
        )
        grown: Floats = smote.fit_resample(
            np.r_[members, members[:1]], np.r_[np.zeros(len(members), int), 1]
        )[0]
        return grown[-count:]
