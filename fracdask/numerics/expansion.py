"""From coordinates and alphas to coefficients, or to any other linear image of them."""

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, for_blas
from fracdask.numerics.filters import gains_by_target, shrink
from fracdask.numerics.skeleton import skeleton

# Filtered coordinates are made this many bytes at a time, to stay in the core's cache.
CACHED_BYTES = 2**19
# Mixing runs in small products: one of its operations costs as much as this many in a large one.
MIXING_COST = 3
SKELETON_MIN_RANK = 40


class Expansion:
    """Computes (coordinates / (1 + alpha × rates)) @ image for `count` alphas a target."""

    def __init__(self, rates: Array, image: Array, count: int, dtype: np.dtype) -> None:
        self.rates = rates.astype(dtype)
        self.image = for_blas(image, dtype)
        rank = len(rates)
        affordable = int(count * rank / (rank + MIXING_COST * count + 1))
        self.skeleton = skeleton(rates, dtype, affordable) if rank >= SKELETON_MIN_RANK else None

    def __call__(self, coordinates: Array, alphas: Array, out: Array, work: Workspace) -> None:
        """Fill `out` (f, t, q) from coordinates (m, t) and alphas (f, t)."""
        rank, targets = coordinates.shape
        dtype = coordinates.dtype
        if self.skeleton is None:
            group = max(1, CACHED_BYTES // max(coordinates.nbytes, 1))
            for first in range(0, len(alphas), group):
                some = alphas[first : first + group]
                shrunk = work("shrunk", (len(some), rank, targets), dtype)
                shrink(self.rates, coordinates, some, shrunk)
                np.matmul(shrunk.transpose(0, 2, 1), self.image, out=out[first : first + group])
            return
        parts = split_by_node(coordinates, self.skeleton.weights, self.image, work)
        gains = work("gains", (targets, len(alphas), len(self.skeleton.nodes)), dtype)
        gains_by_target(self.skeleton.nodes, alphas, gains)
        np.matmul(gains, parts, out=out.transpose(1, 0, 2))


def split_by_node(coordinates: Array, weights: Array, image: Array, work: Workspace) -> Array:
    """The image (t, K, q) of the part of the coordinates that each skeleton node stands for."""
    rank, targets = coordinates.shape
    by_target = work("by_target", (targets, 1, rank), coordinates.dtype)
    np.copyto(by_target[:, 0], coordinates.T)
    weighted = work("shrunk", (targets, len(weights), rank), coordinates.dtype)
    np.multiply(by_target, weights, out=weighted)
    parts = work.product("parts", weighted.reshape(-1, rank), image)
    return parts.reshape(targets, len(weights), -1)
