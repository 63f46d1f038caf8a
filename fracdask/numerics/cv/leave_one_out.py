"""Leave-one-out and generalised cross-validation, in closed form.

What ridge leaves of a component, alpha / (eigenvalue + alpha), is the same filter as what it
keeps, with the eigenvalue for the rate and 1 / alpha for alpha.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, column_lengths, compiled, compiled_sum
from fracdask.numerics.centre import Centred, remove
from fracdask.numerics.cv.folds import EXTRAPOLATION_LIMIT
from fracdask.numerics.cv.scores import Candidates, Scored, Scores, Validation, Validator
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.kernel import Cost, Kernel
from fracdask.numerics.ridge.expansion import Expansion
from fracdask.numerics.ridge.filters import quadratic_sums

FLOAT32_LEAST_SLACK = 0.01
# Least squares reproduces a sample whose leverage is this close to 1.
SATURATED = 1e-9
# By item size: stands in for alpha 0, as a share of the smallest eigenvalue, to avoid 0 / 0.
NEAR_ZERO = {4: 1e-7, 8: 1e-25}
ROWS_AT_ONCE, TARGETS_AT_ONCE = 512, 32


@dataclass(frozen=True)
class Generalised(Validation):
    def suits_float32(self, kernel: Kernel) -> bool:
        return not 0 < kernel.factors.spare_samples < kernel.factors.samples / 10

    def validator(self, kernel: Kernel, candidates: int) -> Validator:
        return _Generalised(kernel)

    def cost(self, kernel: Kernel, candidates: int) -> Cost:
        rank, samples = kernel.factors.basis.shape
        values = 3 * samples + 10 * rank + 24 * candidates
        return Cost(work_bytes=values * kernel.itemsize, flops=10 * rank * candidates)


@dataclass(frozen=True)
class LeaveOneOut(Generalised):
    def suits_float32(self, kernel: Kernel) -> bool:
        left = slack(kernel.factors)
        return bool(left[left > 0].min(initial=1) > FLOAT32_LEAST_SLACK)

    def validator(self, kernel: Kernel, candidates: int) -> Validator:
        return _LeaveOneOut(kernel, candidates)

    def cost(self, kernel: Kernel, candidates: int) -> Cost:
        rank, samples = kernel.factors.basis.shape
        piece = candidates * TARGETS_AT_ONCE * (ROWS_AT_ONCE + rank) * kernel.itemsize
        own = Cost(
            shared_bytes=rank * samples * kernel.itemsize,
            thread_bytes=4 * piece,
            flops=2 * samples * min(rank, 40) * (rank + 2 * candidates),
        )
        return own.plus(super().cost(kernel, candidates))


CLOSED_FORMS = {"loo": LeaveOneOut(), "gcv": Generalised()}


def slack(factors: Factors) -> Array:
    """1 − each sample's leverage under least squares."""
    left = 1 - column_lengths(factors.whole_basis()) ** 2
    return np.where(left < SATURATED, 0, left)


def _is_extrapolated(factors: Factors) -> Array:
    """The samples at which the others can only extrapolate the nuisance, as in a fold."""
    weights = factors.root_weights**2
    leverage = column_lengths(factors.nuisance_basis) ** 2
    leverage += factors.confounds.intercept * weights / weights.sum()
    usual = np.maximum(weights / (weights.sum() - weights), 1)
    return leverage > EXTRAPOLATION_LIMIT * usual * (1 - leverage)


class _Residuals:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.free = kernel, kernel.factors.unpenalised
        self.eigenvalues = (1 / kernel.factors.rates[self.free :]).astype(kernel.dtype)
        self.samples = kernel.factors.samples
        self.all_samples = len(kernel.root_weights)

    def inverse(self, alphas: Array) -> Array:
        return 1 / np.maximum(alphas, NEAR_ZERO[alphas.itemsize] / self.kernel.factors.largest_rate)


class _Generalised(_Residuals):
    def score(self, centred: Centred, candidates: Candidates, work: Workspace) -> Scored:
        projected = self.kernel.project(centred, work)
        alphas = candidates(projected)
        inverse, squares = self.inverse(alphas), projected.coordinates**2
        spare = self.kernel.factors.spare_samples
        outside = np.maximum(centred.total - squares.sum(axis=0, dtype=float), 0) * (spare > 0)
        error, freedom = work("gcv", (2, *alphas.shape), alphas.dtype)
        squares = squares[self.free :]
        none = np.zeros_like(squares)
        quadratic_sums(self.eigenvalues, squares, none, inverse, error)
        quadratic_sums(self.eigenvalues, none, none + 1, inverse, freedom)
        left = np.maximum(spare + freedom.astype(float), 1e-150) / self.samples
        pooled = (outside + error) / left**2
        mean = -pooled / self.all_samples
        scores = Scores(mean, np.full_like(mean, np.nan), pooled, lambda w: (mean @ w)[None])
        return Scored(projected, alphas, scores)


class _LeaveOneOut(_Residuals):
    def __init__(self, kernel: Kernel, candidates: int) -> None:
        super().__init__(kernel)
        factors, dtype = kernel.factors, kernel.dtype
        left, basis = slack(factors), factors.basis[self.free :]
        self.saturated = left == 0
        # A sample that the unpenalised parts absorb cannot be predicted, and counts as no error.
        absorbed = self.saturated & (column_lengths(basis) < SATURATED**0.5)
        absorbed |= _is_extrapolated(factors)
        self.slack = np.where(absorbed, np.inf, left).astype(dtype)
        eigenvalues = 1 / factors.rates[self.free :]
        self.parts = []
        for first in range(0, len(left), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            residual = Expansion(eigenvalues, basis[:, rows], candidates, dtype)
            nodes, squares = eigenvalues, basis[:, rows] ** 2
            if residual.skeleton is not None:
                nodes, squares = residual.skeleton.nodes, residual.skeleton.weights @ squares
            self.parts.append((rows, residual, Expansion(nodes, squares, candidates, dtype)))

    def score(self, centred: Centred, candidates: Candidates, work: Workspace) -> Scored:
        projected = self.kernel.project(centred, work)
        alphas = candidates(projected)
        outside = work("outside", centred.values.shape, alphas.dtype)
        remove(centred.values, self.kernel.basis.T, projected.coordinates, outside, work)
        outside[self.saturated] = 0
        inputs = (projected.coordinates[self.free :], self.inverse(alphas), outside, work)

        squares, fourths = np.zeros((2, *alphas.shape))
        for _, some, errors in self._errors(*inputs):
            _add_powers(errors, some.start, squares, fourths)
        mean = -squares / self.all_samples
        variance = np.maximum(fourths - squares**2 / self.samples, 0) / (self.samples - 1)
        se = np.sqrt(variance * self.samples) / self.all_samples

        def by_sample(weights: Array) -> Array:
            sums = np.zeros((self.all_samples, len(alphas)))
            for rows, some, errors in self._errors(*inputs):
                sums[rows] -= (weights[some] @ errors**2).T
            return sums[self.kernel.root_weights > 0] * (self.samples / self.all_samples)

        return Scored(projected, alphas, Scores(mean, se, squares, by_sample))

    def _errors(
        self, coordinates: Array, inverse: Array, outside: Array, work: Workspace
    ) -> Iterator[tuple[slice, slice, Array]]:
        """Leave-one-out errors (candidate, target, sample), in pieces that fit the cache."""
        for first in range(0, inverse.shape[1], TARGETS_AT_ONCE):
            some = slice(first, first + TARGETS_AT_ONCE)
            z, at = (
                np.ascontiguousarray(coordinates[:, some]),
                np.ascontiguousarray(inverse[:, some]),
            )
            for rows, residual, freedom in self.parts:
                base = np.ascontiguousarray(outside[rows, some].T)
                errors, divisors = work("loo", (2, len(at), *base.shape), z.dtype)
                residual(z, at, errors, work)
                freedom(np.ones((len(freedom.rates), len(base)), z.dtype), at, divisors, work)
                _divide(errors, base, divisors, self.slack[rows])
                yield rows, some, errors


@compiled
def _divide(errors: Array, outside: Array, divisors: Array, slack: Array) -> None:
    for f in range(errors.shape[0]):
        for t in range(errors.shape[1]):
            for i in range(errors.shape[2]):
                errors[f, t, i] = (errors[f, t, i] + outside[t, i]) / (divisors[f, t, i] + slack[i])


@compiled_sum
def _add_powers(errors: Array, first: int, squares: Array, fourths: Array) -> None:
    for f in range(errors.shape[0]):
        for t in range(errors.shape[1]):
            second = fourth = errors.dtype.type(0)
            for i in range(errors.shape[2]):
                square = errors[f, t, i] * errors[f, t, i]
                second += square
                fourth += square * square
            squares[f, first + t] += second
            fourths[f, first + t] += fourth
