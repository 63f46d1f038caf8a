"""From coordinates and alphas to coefficients, or to any other linear image of them."""

import numpy as np
from numpy.typing import DTypeLike

from fracdask.numerics.arrays import Array, Workspace, compiled, for_blas
from fracdask.numerics.ridge.dual_image import DualImage
from fracdask.numerics.ridge.filters import gains_by_target, shrink
from fracdask.numerics.ridge.skeleton import skeleton

# Filtered coordinates are made this many bytes at a time, to stay in the cache.
CACHED_BYTES = 2**21
# Mixing runs in small products: one of its operations costs as much as this many in a large one.
MIXING_COST = 3
SKELETON_MIN_RANK = 40


class Expansion:
    """Computes (coordinates / (1 + alpha × rates)) @ image for `count` alphas a target."""

    def __init__(
        self, rates: Array, image: Array | DualImage, count: int, dtype: DTypeLike
    ) -> None:
        self.rates = rates.astype(dtype)
        self.image = image if isinstance(image, DualImage) else for_blas(image, dtype)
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
                levels = alphas[first : first + group]
                shrunk = work("shrunk", (len(levels), rank, targets), dtype)
                shrink(self.rates, coordinates, levels, shrunk)
                self._product(shrunk.transpose(0, 2, 1), out[first : first + group], work)
            return
        nodes, weights = self.skeleton
        weighted = work("shrunk", (targets, len(nodes), rank), dtype)
        _split_by_node(coordinates, weights, weighted)
        parts = work("parts", (1, targets * len(nodes), out.shape[2]), dtype)
        self._product(weighted.reshape(1, -1, rank), parts, work)
        gains = work("gains", (targets, len(alphas), len(nodes)), dtype)
        gains_by_target(nodes, alphas, gains)
        np.matmul(gains, parts.reshape(targets, len(nodes), -1), out=out.transpose(1, 0, 2))

    def _product(self, rows: Array, out: Array, work: Workspace) -> None:
        if isinstance(self.image, DualImage):
            for own, place in zip(rows, out, strict=True):
                self.image.product(own, place, work)
        else:
            np.matmul(rows, self.image, out=out)


@compiled
def _split_by_node(coordinates: Array, weights: Array, out: Array) -> None:
    """The part (t, K, m) of each target's coordinates that each skeleton node stands for."""
    column = np.empty(len(coordinates), out.dtype)
    for t in range(out.shape[0]):
        for i in range(len(column)):
            column[i] = coordinates[i, t]
        for k in range(len(weights)):
            for i in range(len(column)):
                out[t, k, i] = weights[k, i] * column[i]


def in_kernel_units(eigenvalues: Array, alphas: Array, dtype: DTypeLike) -> tuple[Array, Array]:
    """Rates and alphas, from a result's. An unpenalised component's eigenvalue is infinite."""
    finite = eigenvalues[np.isfinite(eigenvalues)]
    unit = finite.max() if len(finite) else 1.0
    with np.errstate(over="ignore"):
        return unit / eigenvalues, np.array(alphas.astype(np.float64) / unit, dtype, order="C")
