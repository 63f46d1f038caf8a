"""A checked design: its arrays and its options."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import EPS64, Array
from fracdask.numerics.factor.constraints import Constraints
from fracdask.numerics.factor.pieces import ALL, part_of

HALF_PRECISION = float(np.finfo(np.float16).eps)


class Rows(NamedTuple):
    """Rows of the three parts of a design, each multiplied by the root of its weight."""

    ones: Array  # (rows,)
    nuisance: Array  # (rows, k)
    matrix: Array  # (rows, p)


@dataclass(frozen=True)
class Problem:
    """A checked design. Only a large matrix is left in another type than float64."""

    matrix: Array  # (n, p)
    nuisance: Array  # (n, k)
    weights: Array  # (n,)
    penalty_weights: Array  # (p,)
    intercept: bool
    standardize: bool
    tol: float | None
    precision: Array  # (p,): the relative rounding of each column as it was given
    nuisance_precision: Array  # (k,)
    counts: Array | None = None  # (n,): the samples that each row stands for, if it is summed
    constraints: Constraints | None = None

    def subset(self, rows: Array | slice) -> "Problem":
        names = ("matrix", "nuisance", "weights", *(() if self.counts is None else ("counts",)))
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def columns(self, some: Array | slice) -> "Problem":
        """A slice of a mapped matrix stays in its file."""
        is_view = isinstance(some, slice)
        return replace(
            self,
            matrix=self.matrix[:, some] if is_view else part_of(self.matrix, ALL, some),
            penalty_weights=self.penalty_weights[some],
            precision=self.precision[some],
        )

    def piece(self, span: slice) -> "Problem":
        """Some columns, to be computed with."""
        return replace(self.columns(span), matrix=part_of(self.matrix, ALL, span))

    @property
    def samples(self) -> int:
        """Those of positive weight."""
        if self.counts is None:
            return int(np.count_nonzero(self.weights))
        return round(self.counts.sum())

    def weighted(self) -> Rows:
        roots = np.sqrt(self.weights)
        return Rows(roots, self.nuisance * roots[:, None], self.matrix * roots[:, None])

    @property
    def cutoff(self) -> float:
        """The share of a float64 column's length below which a direction is only rounding."""
        return EPS64 * max(self.samples, self.matrix.shape[1], 64)

    def coarseness(self, precision: Array) -> Array:
        """How many times `cutoff` the rounding is of columns that came in these precisions."""
        if self.tol is not None:
            return np.ones(len(precision))
        # Float32 values have often been computed in that type, and float16 values only stored.
        margin = np.where(precision > HALF_PRECISION / 2, 0.5, 4)
        # Independent errors have this largest singular value, for columns of length 1.
        spread = 1 + np.sqrt(len(precision) / max(self.samples, 1))
        narrow = precision > EPS64
        return np.maximum(narrow * margin * precision * spread / self.cutoff, 1)
