"""Shrinking a kernel expansion to a few of its vectors."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from sklearn.metrics.pairwise import rbf_kernel

from cps_edge.arrays import Floats

# A vector this close to the span of the chosen ones would need weights too large to round to float32.
_LEAST_NOVELTY = 1e-6
_SLICE = 1024


def reduced_sets(
    vectors: NDArray[np.floating], weights: NDArray[np.floating], gamma: float, sizes: Iterable[int]
) -> Iterator[tuple[Floats, Floats]]:
    """For each of the rising `sizes`, at most so many of the vectors and their new weights.

    The new expansion is the projection of the old onto the chosen vectors in the kernel's feature space.
    Each next vector is the one that shrinks the remaining distance most (a pivoted Cholesky factorisation).
    """
    points = vectors.astype(np.float64)
    slices = np.split(points, range(_SLICE, len(points), _SLICE))
    residuals = np.vstack([rbf_kernel(part, points, gamma) @ weights for part in slices])
    novelty = np.ones(len(points))
    chosen: list[int] = []
    coordinates = []
    factor = np.empty((0, len(points)))
    for size in sizes:
        factor = np.vstack([factor, np.empty((min(size, len(points)) - len(factor), len(points)))])
        while len(chosen) < len(factor) and (usable := novelty > _LEAST_NOVELTY).any():
            gains = np.einsum("ij,ij->i", residuals, residuals) / np.maximum(novelty, _LEAST_NOVELTY)
            best = int(np.where(usable, gains, -1).argmax())
            kernel = np.exp(-gamma * np.square(points - points[best]).sum(axis=1))
            earlier, length = factor[: len(chosen)], np.sqrt(novelty[best])
            direction = factor[len(chosen)] = (kernel - earlier[:, best] @ earlier) / length
            coordinates.append(residuals[best] / length)
            residuals -= np.outer(direction, coordinates[-1])
            novelty -= direction**2
            chosen.append(best)
        yield points[chosen], solve_triangular(factor[: len(chosen), chosen], np.array(coordinates))
