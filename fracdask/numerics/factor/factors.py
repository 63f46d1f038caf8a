"""Fold every design option into one orthonormal basis and one map back to coefficients."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import EPS64, Array, column_lengths
from fracdask.numerics.blas import threads_for_factoring
from fracdask.numerics.factor.constraints import Constraints, filled_scales, free_directions
from fracdask.numerics.factor.decomposition import Decomposition, decompose

# Columns with a larger variance inflation factor are reported as nearly collinear.
INFLATION_LIMIT = 1e4
# Past this condition number most targets would fail the float32 check, so none is tried.
FLOAT32_CONDITION_LIMIT = 1e3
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

    @property
    def samples(self) -> int:
        """Those of positive weight."""
        return (
            int(np.count_nonzero(self.weights)) if self.counts is None else round(self.counts.sum())
        )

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


@dataclass(frozen=True)
class Confounds:
    """The intercept and the nuisance, as estimated from one set of rows."""

    intercept: bool
    total_weight: float
    nuisance_means: Array  # (k,)
    matrix_means: Array  # (p,)
    lengths: Array  # (k,) of the nuisance columns
    directions: Array  # (k, rank): the combinations of unit-length columns that the rows determine
    values: Array  # (rank,) their singular values
    loadings: Array  # (rank, p): the matrix on the nuisance basis

    def offset(self, root_weights: Array) -> Array:
        """The intercept's row of the basis at some samples, or no row without an intercept."""
        row = root_weights[None] / np.sqrt(self.total_weight)
        return row if self.intercept else row[:0]

    def centred_nuisance(self, rows: Rows) -> Array:
        return (rows.nuisance - np.outer(rows.ones, self.nuisance_means)) / self.lengths

    def evaluate(self, rows: Rows) -> tuple[Array, Array]:
        """At any rows: the basis of intercept and nuisance, and the matrix less its fit on them."""
        basis = self.centred_nuisance(rows) @ (self.directions / self.values)
        remainder = rows.matrix - np.outer(rows.ones, self.matrix_means)
        if len(self.values):
            remainder -= basis @ self.loadings
        return np.hstack([self.offset(rows.ones).T, basis]), remainder


@dataclass(frozen=True)
class Factors:
    """A factored design.

    With z = basis @ (root_weights × y), the coefficients are (z / (1 + a × rates)) @ coef_map,
    where a = alpha / alpha_unit. Unpenalised components come first and have rate 0.
    """

    root_weights: Array  # (n,)
    confounds: Confounds
    nuisance_basis: Array  # (k, n), orthonormal rows, orthogonal to the intercept
    basis: Array  # (m, n), orthonormal rows, orthogonal to intercept and nuisance
    rates: Array  # (m,): largest eigenvalue ÷ eigenvalue, ascending
    alpha_unit: float  # the largest eigenvalue
    coef_map: Array  # (m, p)
    collinear: Array  # indices of nearly collinear columns
    samples: int  # of positive weight

    @property
    def columns(self) -> int:
        return len(self.confounds.matrix_means)

    @cached_property
    def unpenalised(self) -> int:
        return int(np.count_nonzero(self.rates == 0))

    @property
    def spare_samples(self) -> int:
        """The degrees of freedom that least squares leaves."""
        return self.samples - self.confounds.intercept - len(self.nuisance_basis) - len(self.rates)

    @cached_property
    def largest_rate(self) -> float:
        return float(self.rates.max(initial=1.0))

    @property
    def condition_number(self) -> float:
        return float(np.sqrt(self.largest_rate))

    def whole_basis(self) -> Array:
        """Orthonormal rows for the intercept, the nuisance and the regressors."""
        return np.vstack(
            [self.confounds.offset(self.root_weights), self.nuisance_basis, self.basis]
        )


def factor(problem: Problem, *, with_basis: bool = True) -> Factors:
    """Factor a design. With `with_basis=False` the basis is left empty if it would cost extra."""
    with threads_for_factoring(*problem.matrix.shape):
        return _factor(problem, with_basis)


def _factor(problem: Problem, with_basis: bool) -> Factors:
    roots = np.sqrt(problem.weights)
    confounds, nuisance_basis, remainder, lengths = remove_confounds(problem)
    scales, allowed = penalty_scales(problem, np.sqrt(problem.penalty_weights)), None
    if problem.constraints is not None:
        shares = problem.constraints.matrix(problem.matrix, problem.weights)
        allowed, scales = free_directions(problem.constraints, shares, scales)
        remainder, lengths = remainder @ allowed, np.sqrt(lengths**2 @ allowed**2)

    free = scales == 0
    free_basis, free_map = _span(remainder[:, free], lengths[free], problem.cutoff)
    free_loadings = free_basis @ remainder
    if free.any():
        narrow = problem.precision > EPS64
        narrow = narrow if allowed is None else narrow @ (allowed != 0)
        lengths = np.maximum(lengths, _borrowed((lengths * narrow)[free], free_map, free_loadings))
        remainder -= free_basis.T @ free_loadings
        remainder[:, free] = 0
        scales = np.where(free, 1.0, scales)
    if (scales != 1).any():
        remainder /= scales

    parts = decompose(remainder, lengths / scales, problem.cutoff)
    room = int(np.count_nonzero(roots)) - problem.intercept - len(nuisance_basis) - len(free_basis)
    left, values, right = _truncate(parts, max(room, 0), problem.tol)

    unpenalised = len(free_basis)
    coef_map = np.zeros((unpenalised + len(values), len(scales)))
    penalised_map = np.divide(right.T, values[:, None], out=coef_map[unpenalised:])
    if left is not None:
        basis = left.T
    else:
        basis = penalised_map @ remainder.T if with_basis else np.zeros((0, len(roots)))
    penalised_map /= scales
    if unpenalised:
        coef_map[:unpenalised, free] = free_map
        penalised_map[:, free] = -(penalised_map @ free_loadings.T) @ free_map
        basis = np.vstack([free_basis, basis])

    largest = values[0] if len(values) else 1.0
    rates = np.concatenate([np.zeros(unpenalised), (largest / values) ** 2])
    collinear = _collinear(remainder, values, right) if with_basis else np.zeros(0, int)
    if allowed is not None:
        coef_map, collinear = (
            coef_map @ allowed.T,
            np.flatnonzero(allowed[:, collinear].any(axis=1)),
        )
    return Factors(
        roots,
        confounds,
        nuisance_basis,
        basis,
        rates,
        float(largest**2),
        coef_map,
        collinear,
        problem.samples,
    )


def _centre(matrix: Array, weights: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """The centred and weighted columns, their means, and their lengths before centring."""
    total = weights.sum()
    means = weights @ matrix / total if intercept else np.zeros(matrix.shape[1])
    centred = matrix - means
    if (weights != 1).any():
        centred *= np.sqrt(weights)[:, None]
    return centred, means, np.hypot(column_lengths(centred), means * np.sqrt(total))


def penalty_scales(problem: Problem, weights: Array) -> Array:
    """What each coefficient is multiplied by in the penalty."""
    if not problem.standardize:
        return weights
    deviations = _deviations(problem)
    if problem.constraints is None:
        return weights * deviations
    return weights * filled_scales(problem.constraints, deviations)


def _deviations(problem: Problem) -> Array:
    """Weighted standard deviations; whole-number weights count as repeated rows."""
    centred, _, lengths = _centre(problem.matrix, problem.weights, intercept=True)
    total = problem.weights.sum()
    count = max(problem.samples, total, 2)
    spread = column_lengths(centred)
    spread[spread <= problem.cutoff * problem.coarseness(problem.precision) * lengths] = 0
    return spread / np.sqrt(total * (1 - 1 / count))


def remove_confounds(problem: Problem) -> tuple[Confounds, Array, Array, Array]:
    """Also the nuisance basis, what is left of the weighted matrix, and `decompose`'s lengths."""
    centred, means, matrix_lengths = _centre(problem.matrix, problem.weights, problem.intercept)
    nuisance, nuisance_means, lengths = _centre(
        problem.nuisance, problem.weights, problem.intercept
    )
    lengths[lengths == 0] = 1
    coarseness = problem.coarseness(problem.nuisance_precision)
    left, values, right = decompose(nuisance / lengths, coarseness, problem.cutoff, gram=False)
    assert left is not None
    total = float(problem.weights.sum())
    confounds = Confounds(
        problem.intercept, total, nuisance_means, means, lengths, right, values, left.T @ centred
    )
    matrix_lengths *= problem.coarseness(problem.precision)
    if len(values):
        centred -= left @ confounds.loadings
        borrowed = _borrowed(coarseness * (coarseness > 1), (right / values).T, confounds.loadings)
        matrix_lengths = np.maximum(matrix_lengths, borrowed)
    return confounds, left.T, centred, matrix_lengths


def _borrowed(rounding: Array, coef_map: Array, loadings: Array) -> Array:
    """A column takes on the rounding of the narrow columns that are projected out of it."""
    narrow = np.flatnonzero(rounding)
    return column_lengths((coef_map[:, narrow] * rounding[narrow]).T @ loadings)


def _span(columns: Array, lengths: Array, cutoff: float) -> tuple[Array, Array]:
    """An orthonormal basis of the columns, and the shortest coefficients of each basis vector."""
    left, values, right = decompose(columns, lengths, cutoff, gram=False)
    assert left is not None
    return left.T, (right / values).T


def _truncate(parts: Decomposition, rank: int, tol: float | None) -> Decomposition:
    left, values, right = parts
    if tol is not None:
        rank = min(rank, int(np.sum(values >= tol * values.max(initial=0))))
    return Decomposition(None if left is None else left[:, :rank], values[:rank], right[:, :rank])


def _collinear(matrix: Array, values: Array, right: Array) -> Array:
    """Columns that the others nearly reproduce. In a wide design all do, so none is named."""
    if matrix.shape[1] >= matrix.shape[0]:
        return np.zeros(0, int)
    shares = right**2
    explained = shares.sum(axis=1)
    inflation = (shares @ values**2) * (shares @ values**-2)
    return np.flatnonzero(
        (explained > 0) & ((explained < 1 - 1e-6) | (inflation > INFLATION_LIMIT))
    )
