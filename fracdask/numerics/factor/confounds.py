"""Take the intercept, the nuisance and the unpenalised columns out of a design, and scale it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array, column_lengths
from fracdask.numerics.factor.constraints import filled_scales
from fracdask.numerics.factor.decomposition import decompose
from fracdask.numerics.factor.problem import Problem, Rows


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
    if problem.constraints is not None:
        deviations = filled_scales(problem.constraints, deviations)
    return weights * np.where(np.isinf(weights), 1, deviations)  # such a column is left out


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


class Unpenalised(NamedTuple):
    basis: Array  # (f, n), orthonormal
    coef_map: Array  # (f, columns): the shortest coefficients of each basis vector
    rounding: Array  # (columns,): the lengths of those that came in a narrow type

    @classmethod
    def of(cls, columns: Array, lengths: Array, narrow: Array, cutoff: float) -> "Unpenalised":
        left, values, right = decompose(columns, lengths, cutoff, gram=False)
        assert left is not None
        return cls(left.T, (right / values).T, lengths * narrow)

    def remove(self, remainder: Array, lengths: Array) -> Array:
        """Project them out of other columns in place, and return those columns' loadings."""
        loadings = self.basis @ remainder
        if len(loadings):
            np.maximum(lengths, _borrowed(self.rounding, self.coef_map, loadings), out=lengths)
            remainder -= self.basis.T @ loadings
        return loadings
