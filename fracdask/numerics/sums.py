"""Replace many samples by a few weighted rows that have the same sums of squares and products.

Every fit, fold and score depends on its samples only through those sums, so the rows can stand in
for them. Samples that all folds treat alike form a group, and each group is summed by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array, column_lengths
from fracdask.numerics.blas import map_on_cores
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.factor.problem import Problem

DESIGN_BYTES_AT_ONCE = 2**23
# Below this share of the strongest, a group's direction holds only the rounding of the sums.
WEAKEST_DIRECTION = 1e-9
LEFTOVER_ROUNDING = 1e-13
MEAN_ROUNDING = 1e-11


class Sums(NamedTuple):
    """Of some samples of one group, about `origin`."""

    origin: Array  # (t,)
    products: Array  # (q, t), with the weighted columns of the design
    squares: Array  # (t,)
    totals: Array  # (q,) of those columns; the first is the total weight

    def plus(self, other: "Sums") -> "Sums":
        products, squares = other.about(self.origin)
        with np.errstate(invalid="ignore"):
            return Sums(
                self.origin,
                self.products + products,
                self.squares + squares,
                self.totals + other.totals,
            )

    @np.errstate(invalid="ignore")
    def about(self, origin: Array) -> tuple[Array, Array]:
        shift = self.origin - origin
        squares = self.squares + shift * (2 * self.products[0] + shift * self.totals[0])
        return self.products + np.outer(self.totals, shift), squares


def group_samples(samples: int, splits: Sequence[Split], most: int) -> Array | None:
    """Number the samples by how the splits use them. None if that takes over `most` numbers."""
    groups = np.zeros(samples, np.int64)
    for train, test in splits:
        use = np.bincount(train, minlength=samples) - np.bincount(test, minlength=samples)
        groups = np.unique(groups * (np.ptp(use) + 1) + use - use.min(), return_inverse=True)[1]
        if groups.max() >= most:
            return None
    return groups if most else None


def design_rows(problem: Problem, rows: Any, means: Array) -> Array:
    """Ones, nuisance and matrix, the last two less their overall means."""
    weights = problem.weights[rows]
    stacked = np.column_stack([np.ones(len(weights)), problem.nuisance[rows], problem.matrix[rows]])
    stacked -= means
    return stacked


def rows_at_once(width: int) -> int:
    return max(4 * width, DESIGN_BYTES_AT_ONCE // (8 * width))


def sums_of(values: Any, rows: Array, problem: Problem, means: Array) -> Sums:
    """The sums of targets (dense or sparse) whose samples are these rows of `problem`."""
    weights, is_sparse = problem.weights[rows], hasattr(values, "tocsr")
    values = values.tocsr() if is_sparse else values
    if not weights.all():  # whatever those samples hold, it counts nowhere
        counted = np.flatnonzero(weights)
        values, rows, weights = values[counted], rows[counted], weights[counted]
    # A sample's own values make a constant exact, and keep a large mean out of the squares.
    origin = np.zeros(values.shape[1])
    if len(rows) and not is_sparse:
        origin[...] = values[weights.argmax()]
    sums = Sums(
        origin, np.zeros((len(means), len(origin))), np.zeros(len(origin)), np.zeros(len(means))
    )
    step = rows_at_once(len(means))
    with np.errstate(invalid="ignore"):
        for first in range(0, len(rows), step):
            some = slice(first, first + step)
            design = design_rows(problem, rows[some], means)
            design *= weights[some, None]
            if is_sparse:
                part = values[some].astype(np.float64)
                products, squares = (part.T @ design).T, weights[some] @ part.power(2)
            else:
                part = values[some] - origin
                products, squares = design.T @ part, weights[some] @ np.square(part, out=part)
            sums.products[...] += products
            sums.squares[...] += squares
            sums.totals[...] += design.sum(axis=0)
    if is_sparse:
        filled = np.bincount(values.indices, minlength=len(origin)) > len(rows) / 2
        if filled.any():  # these may be constant, or have a large mean
            exact = sums_of(values[:, filled].toarray(), rows, problem, means)
            origin[filled], sums.products[:, filled], sums.squares[filled], _ = exact
    return sums


@dataclass(frozen=True)
class SummedDesign:
    problem: Problem  # of the summed rows
    splits: list[Split]
    means: Array  # (q,)
    solvers: list[Array]  # for each group (q, q): from products to orthonormal coordinates

    @classmethod
    def build(cls, problem: Problem, groups: Array, splits: Sequence[Split]) -> "SummedDesign":
        width = 1 + problem.nuisance.shape[1] + problem.matrix.shape[1]
        step, samples = rows_at_once(width), len(groups)
        slabs = [slice(first, first + step) for first in range(0, samples, step)]
        means = np.sum(
            [problem.weights[s] @ design_rows(problem, s, np.zeros(width)) for s in slabs], axis=0
        )
        means = np.append(0, means[1:] / means[0])

        members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
        triangles = [_triangle(problem, rows, means) for rows in members]
        lengths = column_lengths(np.vstack(triangles))
        lengths[lengths == 0] = 1
        solvers = [np.linalg.pinv(t / lengths, WEAKEST_DIRECTION).T / lengths for t in triangles]

        weights = np.array([t[0, 0] ** 2 / (width + 1) for t in triangles])
        counts = [np.count_nonzero(problem.weights[rows]) / (width + 1) for rows in members]
        stacked = (
            np.vstack(
                [
                    _spread(np.vstack([t, np.zeros(width)]), w)
                    for t, w in zip(triangles, weights, strict=True)
                ]
            )
            + means
        )
        # A column of zeros must come back as zeros, and not as the rounding of its overall mean.
        by_group = stacked.reshape(len(members), width + 1, width)
        by_group *= np.abs(by_group).max(axis=1, keepdims=True) > MEAN_ROUNDING * np.abs(means)
        nuisance, matrix = np.split(stacked[:, 1:], [problem.nuisance.shape[1]], axis=1)
        summed = replace(
            problem,
            matrix=matrix,
            nuisance=nuisance,
            weights=weights.repeat(width + 1),
            counts=np.repeat(counts, width + 1),
        )

        def own_rows(rows: Array) -> Array:
            times = np.bincount(groups[rows], minlength=len(members)) // np.bincount(groups)
            return np.arange(len(stacked)).repeat(times.repeat(width + 1))

        return cls(
            summed, [(own_rows(train), own_rows(test)) for train, test in splits], means, solvers
        )

    def targets(self, origin: Array, products: Array, squares: Array) -> Array:
        """The summed rows (rows, t), from each group's sums (groups, q, t) about one origin."""
        parts = []
        weights = self.problem.weights[:: len(self.means) + 1]
        with np.errstate(invalid="ignore"):
            for solver, weight, own, total in zip(
                self.solvers, weights, products, squares, strict=True
            ):
                coordinates = solver @ own
                leftover = total - column_lengths(coordinates) ** 2
                leftover[leftover < LEFTOVER_ROUNDING * total] = 0
                parts.append(_spread(np.vstack([coordinates, np.sqrt(leftover)]), weight) + origin)
        return np.vstack(parts)


def _triangle(problem: Problem, rows: Array, means: Array) -> Array:
    """R of the QR decomposition of these rows, with a positive corner, taken slab by slab."""
    width, step = len(means), rows_at_once(len(means))

    def reduced(parts: Array) -> Array:
        triangle = np.zeros((width, width))
        for first in range(0, len(parts), step):
            some = parts[first : first + step]
            slab = design_rows(problem, some, means) * np.sqrt(problem.weights[some, None])
            triangle = np.asarray(np.linalg.qr(np.vstack([triangle, slab]), mode="r"))
        return triangle

    halves = map_on_cores(reduced, np.array_split(rows, min(8, -(-len(rows) // step))))
    triangle = np.asarray(np.linalg.qr(np.vstack(halves), mode="r"))
    return -triangle if triangle[0, 0] < 0 else triangle


def _spread(coordinates: Array, weight: float) -> Array:
    """Reflect the first coordinate, the mean's, onto equal rows, which then share one weight."""
    mirror = np.full(len(coordinates), -(len(coordinates) ** -0.5))
    mirror[0] += 1
    reflected = coordinates - np.outer(mirror, mirror @ coordinates / mirror[0])
    return reflected / np.sqrt(weight) if weight else 0 * reflected
