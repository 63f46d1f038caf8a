"""The whole design's residuals at all nodes, for the price of about three products.

Within a narrow stretch of the spectrum, the filters of all nodes are mixes of a few.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from fracdask.numerics.arrays import Array, Workspace
from fracdask.numerics.factor.pieces import spans

# Mixing one partial product costs as much as this many components in it, for each node.
MIXING_COST = 6
PARTS_BYTES = 2**25
BLOCK_COLUMNS, PROBED = 100, 8


@dataclass(frozen=True)
class Stretch:
    """Components whose filters (node, component) are mix @ filters."""

    first: int
    stop: int
    mix: Array  # (K, J)
    filters: Array  # (J, components)

    @classmethod
    def of(cls, exact: Array, first: int, stop: int, tolerance: float) -> Self:
        own = exact[:, first:stop]
        sizes = own.min(axis=1, keepdims=True)
        left, values, right = np.linalg.svd(own / sizes, full_matrices=False)
        for rank in range(1, len(values) + 1):
            mix = sizes * left[:, :rank] * values[:rank]
            if np.abs(mix @ right[:rank] / own - 1).max() <= tolerance:
                break
        return cls(first, stop, mix, right[:rank].copy())

    @property
    def cost(self) -> int:
        return len(self.filters) * (self.stop - self.first + MIXING_COST * len(self.mix))


def stretches_of(rates: Array, first: int, alphas: Array, tolerance: float) -> tuple[Stretch, ...]:
    """The cheapest cuts of the spectrum from `first` on, among edges even in its logarithm."""
    with np.errstate(divide="ignore", invalid="ignore"):
        exact = 1 / (1 + 1 / np.outer(alphas, rates))
    even = np.geomspace(rates[first], rates[-1], 17)[1:-1]
    edges = np.unique([first, *np.searchsorted(rates, even).clip(first), len(rates)]).tolist()
    # The filters are smooth, so a few components show what a stretch of them costs.
    probed = [np.linspace(a, b - 1, min(b - a, PROBED)).astype(int) for a, b in pairwise(edges)]
    best: list[tuple[int, list[int]]] = [(0, [first])]  # the cost and the cuts, up to each edge
    for last in range(1, len(edges)):
        ways = []
        for at, (cost, cuts) in enumerate(best):
            some = exact[:, np.concatenate(probed[at:last])]
            filters = len(Stretch.of(some, 0, some.shape[1], tolerance).filters)
            own = filters * (edges[last] - edges[at] + MIXING_COST * len(alphas))
            ways.append((cost + own, [*cuts, edges[last]]))
        best.append(min(ways))
    return tuple(Stretch.of(exact, *ends, tolerance) for ends in pairwise(best[-1][1]))


def block_at_nodes(stretches: tuple[Stretch, ...], basis: Array) -> Array:
    """(K, g, g): the map to the residuals among some rows, whose basis is (m, g).

    It has the same small errors as `residuals_at_nodes`, so that together they are exact for a
    slightly different penalty, and nothing is magnified.
    """
    size, mix = basis.shape[1], _whole_mix(stretches)
    blocks, work = np.empty((size, len(mix), size), like=basis), Workspace()
    for columns in spans(size, BLOCK_COLUMNS):  # each from the diagonal down
        below, own = slice(columns.start, None), basis[:, columns]
        part = residuals_at_nodes(stretches, basis[:, below], own, work)
        blocks[below, :, columns], blocks[columns, :, below] = part, part.swapaxes(0, 2)
    return blocks.swapaxes(0, 1)


def _whole_mix(stretches: tuple[Stretch, ...]) -> Array:
    return np.hstack([stretch.mix for stretch in stretches])


def residuals_at_nodes(
    stretches: tuple[Stretch, ...], basis: Array, coordinates: Array, work: Workspace
) -> Array:
    """(n, K, t), of the part of the targets that lies along the basis."""
    mix, dtype = _whole_mix(stretches), coordinates.dtype
    (nodes, count), samples, targets = mix.shape, basis.shape[1], coordinates.shape[1]
    filtered = []
    for number, stretch in enumerate(stretches):
        out = work(f"filtered {number}", (*stretch.filters.T.shape, targets), dtype)
        own = coordinates[stretch.first : stretch.stop, None]
        filtered.append(
            np.multiply(stretch.filters.T[..., None], own, out=out).reshape(len(out), -1)
        )
    residuals = work("residuals", (samples, nodes, targets), dtype)
    for rows in spans(samples, PARTS_BYTES // (count * targets * dtype.itemsize)):
        parts, done = work("parts", (rows.stop - rows.start, count * targets), dtype), 0
        for stretch, own in zip(stretches, filtered, strict=True):
            left = basis[stretch.first : stretch.stop, rows].T
            np.matmul(left, own, out=parts[:, done : done + own.shape[1]])
            done += own.shape[1]
        np.matmul(mix, parts.reshape(-1, count, targets), out=residuals[rows])
    return residuals
