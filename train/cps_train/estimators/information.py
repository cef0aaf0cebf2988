"""Entropy and mutual information of discrete columns, in bits."""

import numpy as np
from numpy.typing import ArrayLike

from cps_edge.arrays import Floats, Indices


def codes(column: ArrayLike) -> Indices:
    """The column's distinct values numbered from 0. Missing values share a number."""
    return np.unique(column, return_inverse=True)[1]


def contingency(first: Indices, second: Indices) -> Floats:
    """How often each pair of codes occurs."""
    height, width = first.max() + 1, second.max() + 1
    return np.bincount(first * width + second, minlength=height * width).reshape(height, width).astype(float)


def entropy(counts: ArrayLike) -> float:
    shares = np.ravel(counts) / np.sum(counts)
    shares = shares[shares > 0]
    return float(-shares @ np.log2(shares))


def mutual_information(first: Indices, second: Indices) -> float:
    table = contingency(first, second)
    # Rounded, so that independent columns give exactly 0.
    return round(entropy(table.sum(axis=0)) + entropy(table.sum(axis=1)) - entropy(table), 12)
