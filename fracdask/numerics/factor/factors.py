"""Fold every design option into one orthonormal basis and one map back to coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fracdask.numerics.arrays import EPS64, Array
from fracdask.numerics.blas import threads_for_factoring
from fracdask.numerics.factor.confounds import (
    Confounds,
    Unpenalised,
    penalty_scales,
    remove_confounds,
)
from fracdask.numerics.factor.constraints import free_directions
from fracdask.numerics.factor.decomposition import Decomposition, decompose
from fracdask.numerics.factor.dual import DualMap
from fracdask.numerics.factor.memory import require_spare
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.factor.wide import WideDesign, is_very_wide

# Columns with a larger variance inflation factor are reported as nearly collinear.
INFLATION_LIMIT = 1e4
# Past this condition number most targets would fail the float32 check, so none is tried.
FLOAT32_CONDITION_LIMIT = 1e3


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
    to_coef: Array | DualMap  # (m, p), or what a wide design has instead
    collinear: Array  # indices of nearly collinear columns
    samples: int  # of positive weight

    @cached_property
    def coef_map(self) -> Array:
        if not isinstance(self.to_coef, DualMap):
            return self.to_coef
        return self.to_coef.columns(self.dual_basis(), slice(None))

    def storable_map(self, dtype: str) -> Any:
        """`coef_map`, which for a wide design is as large as that, and so in the results' type."""
        return CoefMapInPieces(self, dtype) if isinstance(self.to_coef, DualMap) else self.to_coef

    def dual_basis(self) -> Array:
        """(m, n): the mix of the design's rows that gives each row of `coef_map`."""
        return self.basis * (self.rates / self.alpha_unit)[:, None] * self.root_weights

    @property
    def at_means(self) -> Array:
        """(m,): each component's prediction for the mean row."""
        if isinstance(self.to_coef, DualMap):
            return self.to_coef.at_means
        return self.to_coef @ self.confounds.matrix_means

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


@dataclass(frozen=True)
class CoefMapInPieces:
    """A wide design's `coef_map`, as an array whose columns are computed when they are read."""

    factors: Factors
    dtype: str
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.factors.rates), self.factors.columns

    def __getitem__(self, box: tuple[slice, slice]) -> Array:
        assert isinstance(self.factors.to_coef, DualMap)
        columns = self.factors.to_coef.columns(self.factors.dual_basis(), box[1])
        return columns[box[0]].astype(self.dtype, copy=False)


def factor(problem: Problem, *, with_basis: bool = True) -> Factors:
    """Factor a design. With `with_basis=False` the basis is left empty if it would cost extra."""
    with threads_for_factoring(*problem.matrix.shape):
        if is_very_wide(problem):
            if (found := _through_kernel(problem)) is not None:
                return found
            require_spare(24 * problem.matrix.size, "Factoring this ill-conditioned design")
        return _factor(problem, with_basis)


def _through_kernel(problem: Problem) -> Factors | None:
    """None if the kernel's eigenvalues cannot show what is only rounding."""
    design = WideDesign(problem)
    sums = design.sums()
    found = design.spectrum(sums)
    if found is None:
        return None
    values, basis = found
    rates = np.concatenate([np.zeros(len(design.free.basis)), (values[0] / values) ** 2])
    return Factors(
        np.sqrt(problem.weights),
        sums.confounds,
        design.nuisance_basis,
        np.vstack([design.free.basis, basis]) if len(design.free.basis) else basis,
        rates,
        float(values[0] ** 2),
        design.dual_map(sums, basis, values),
        np.zeros(0, int),
        problem.samples,
    )


def _factor(problem: Problem, with_basis: bool) -> Factors:
    roots = np.sqrt(problem.weights)
    confounds, nuisance_basis, remainder, lengths = remove_confounds(problem)
    scales, allowed = penalty_scales(problem, np.sqrt(problem.penalty_weights)), None
    if problem.constraints is not None:
        shares = problem.constraints.matrix(problem.matrix, problem.weights)
        allowed, scales = free_directions(problem.constraints, shares, scales)
        remainder, lengths = remainder @ allowed, np.sqrt(lengths**2 @ allowed**2)

    free = scales == 0
    narrow = problem.precision > EPS64
    narrow = narrow if allowed is None else narrow @ (allowed != 0)
    part = Unpenalised.of(remainder[:, free], lengths[free], narrow[free], problem.cutoff)
    free_basis, free_map = part.basis, part.coef_map
    free_loadings = part.remove(remainder, lengths)
    if free.any():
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
