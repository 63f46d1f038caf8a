"""Ridge folds that are each factored, and then cost only their rank for each alpha."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, column_lengths, compiled, in_type
from fracdask.numerics.cv.folds import Evidence, Fold, Moments, Split, Tested
from fracdask.numerics.factor.factors import FLOAT32_CONDITION_LIMIT, Factors, factor
from fracdask.numerics.factor.memory import fold_values
from fracdask.numerics.factor.problem import Problem, Rows
from fracdask.numerics.factor.shared import sharing
from fracdask.numerics.factor.workers import map_folds
from fracdask.numerics.ridge.filters import gain, quadratic_sums
from fracdask.numerics.ridge.fractions import alphas_for, length_shares

# Rates closer than this, relatively, are one eigenvalue that rounding has split.
TIE = 1e-11
# A pair whose partial fraction would magnify rounding more than this is summed directly.
MAGNIFICATION_LIMIT = 100
# Past this, the fold's basis is too far from the full data's to be derived from it.
DERIVED_BASIS_LIMIT = 30
FLOAT32_LEVERAGE_LIMIT = 100
# Folds of a higher rank are kept only in the working precision.
LARGE_RANK = 1000


@dataclass(frozen=True, kw_only=True)
class RidgeFold(Fold):
    """With h the filter, the prediction is (h × z) @ test_basis.

    Its squared length is Σ diagonal × (h z)² + 2 Σ h z (cross @ z), plus the listed pairs. For a
    correlation, that is of the prediction less its mean.
    """

    rates: Array  # (m,) in the full data's unit of alpha
    diagonal: Array  # (m,)
    cross: Array  # (m, m)
    pairs: Array  # (2, P)
    pair_products: Array  # (P,)
    leverage: float  # of the test rows in the worst direction, relative to the training rows
    # If given, it ignores the alphas and is fitted at these, as in a grid search.
    own_fractions: Array | None = None

    @property
    def suits_float32(self) -> bool:
        well_conditioned = self.rates.max(initial=0) <= FLOAT32_CONDITION_LIMIT**2
        return bool(well_conditioned and self.leverage <= FLOAT32_LEVERAGE_LIMIT)

    def moments(self, evidence: Evidence, alphas: Array, work: Workspace) -> Moments:
        z, none = evidence.z, np.zeros_like(evidence.z)
        variance, covariance, mean = work("moments", (3, *alphas.shape), z.dtype)
        self._squares(z, none, 0 * evidence.offset, alphas, variance, work)
        quadratic_sums(self.rates, none, evidence.agreement * z, alphas, covariance)
        quadratic_sums(self.rates, none, self.basis_means[:, None] * z, alphas, mean)
        return Moments(variance, covariance, mean)

    def errors(self, evidence: Evidence, alphas: Array, work: Workspace) -> Array:
        _, z, agreement, spread, offset = evidence
        if self.own_fractions is not None:
            own = work.of("fold")
            shares = length_shares(self.rates, z, own)[0]
            alphas = alphas_for(self.own_fractions, self.rates, shares, own)
        error = work("error", alphas.shape, z.dtype)
        self._squares(z, agreement, offset, alphas, error, work)
        error += (spread + offset**2).astype(z.dtype)
        return error

    def _squares(
        self, z: Array, agreement: Array, offset: Array, alphas: Array, out: Array, work: Workspace
    ) -> None:
        """The prediction's squared length, less twice its product with the test rows."""
        square, linear = work("square", z.shape, z.dtype), work.product("linear", self.cross, z)
        _terms(z, self.diagonal, agreement, self.basis_means, offset, square, linear)
        quadratic_sums(self.rates, square, linear, alphas, out)
        if len(self.pair_products):
            _add_pairs(self.rates, self.pairs, self.pair_products, z, alphas, out)


def ridge_folds(
    problem: Problem, factors: Factors, splits: Sequence[Split], scoring: str, dtype: str
) -> tuple[RidgeFold, ...]:
    (samples, columns), rank, sums = problem.matrix.shape, len(factors.rates), None
    # With `tol`, the full data's basis leaves out directions that a fold may keep.
    if problem.tol is None and any(_cheaper_from_sums(train, samples, rank) for train, _ in splits):
        basis = factors.whole_basis()
        sums = Rows(*(basis @ part for part in problem.weighted()))
    build = partial(
        _factor_fold, problem, factors.alpha_unit, sums, scoring == "correlation", dtype
    )
    each = max((fold_values(len(train), len(test), columns) for train, test in splits), default=0)
    shared, tasks = sharing(), []
    for train, test in splits:
        is_shared = shared is not None and shared.is_shared(train)
        tasks.append(_Task((train, test), is_shared, shared.known(train) if shared else None))
    built = map_folds(build, tasks, 8 * each)
    for task, (_, fitted) in zip(tasks, built, strict=True):
        if shared and task.is_shared:
            shared.used(task.split[0], fitted)
    return tuple(fold for fold, _ in built)


class _Task(NamedTuple):
    split: Split
    is_shared: bool  # whether another outer fold has the same training rows
    known: Factors | None


def _cheaper_from_sums(train: Array, samples: int, rank: int) -> bool:
    return rank + (samples - len(train)) // 2 < len(train) == len(np.unique(train))


def _factor_fold(
    problem: Problem, alpha_unit: float, sums: Rows | None, centred: bool, dtype: str, task: _Task
) -> tuple[RidgeFold, Factors | None]:
    fitted, rows, from_sums, projector = _train(problem, task.split[0], sums, task.known)
    tested = Tested.of(problem, fitted.confounds, task.split[1])
    basis = fitted.coef_map @ tested.remainder.T
    rates = fitted.rates * (alpha_unit / fitted.alpha_unit)
    _untie(rates, basis, projector[tested.confounds.shape[1] :], tested.mean if centred else None)
    basis_means = basis @ tested.mean
    if centred:
        basis -= np.outer(basis_means, tested.mean)
    products = basis @ basis.T
    diagonal, share = products.diagonal().copy(), tested.weight / fitted.confounds.total_weight
    cross, pairs = _partial_fractions(products, rates, np.maximum(diagonal, share))
    largest = max(diagonal.max(initial=0), column_lengths(tested.confounds).max(initial=0) ** 2)
    fold = RidgeFold(
        **tested.fields(),
        rows=rows,
        from_sums=from_sums,
        projector=projector,
        test_basis=basis,
        basis_means=basis_means,
        rates=rates,
        diagonal=diagonal,
        cross=cross,
        pairs=pairs,
        pair_products=2 * products[pairs[0], pairs[1]],
        leverage=float(largest / share),
    )
    fold = in_type(fold, dtype) if len(rates) > LARGE_RANK and fold.suits_float32 else fold
    return fold, fitted if task.is_shared else None


def _train(
    problem: Problem, train: Array, sums: Rows | None, known: Factors | None
) -> tuple[Factors, Array, bool, Array]:
    samples, subset = len(problem.matrix), problem.subset(train)
    if sums is not None and _cheaper_from_sums(train, samples, len(sums.ones)):
        fitted = known or factor(subset, with_basis=False)
        confounds, remainder = fitted.confounds.evaluate(sums)
        projector = np.vstack([confounds.T, fitted.coef_map @ remainder.T])
        if column_lengths(projector.T).max(initial=0) <= DERIVED_BASIS_LIMIT:
            return fitted, np.setdiff1d(np.arange(samples), train), True, projector
    fitted = known if known and len(known.basis) == len(known.rates) else factor(subset)
    return fitted, train, False, fitted.whole_basis()


def _untie(rates: Array, basis: Array, projector: Array, mean: Array | None) -> None:
    """Among equal rates any rotation serves, so take the one that leaves no cross terms."""
    starts = np.flatnonzero(np.diff(rates, prepend=-1, append=np.inf) > TIE * np.append(rates, 0))
    for first in np.flatnonzero(np.diff(starts) > 1):
        tied = slice(starts[first], starts[first + 1])
        part = basis[tied] if mean is None else basis[tied] - np.outer(basis[tied] @ mean, mean)
        turn = np.linalg.eigh(part @ part.T)[1].T
        basis[tied], projector[tied] = turn @ basis[tied], turn @ projector[tied]
        rates[tied] = rates[tied].mean()


def _partial_fractions(products: Array, rates: Array, sizes: Array) -> tuple[Array, Array]:
    """Split h[i] h[j] = (r[i] h[i] − r[j] h[j]) / (r[i] − r[j]), where that is stable."""
    cross = np.subtract.outer(rates, rates)
    cross[cross == 0] = np.inf
    np.divide(products, cross, out=cross)
    cross *= rates[:, None]
    roots = np.sqrt(sizes * MAGNIFICATION_LIMIT)
    # The rates ascend, so a pair's larger term is the one below the diagonal.
    larger, smaller = np.nonzero(np.abs(cross) > np.outer(roots, roots))
    pairs = np.array([larger, smaller])[:, larger > smaller]
    cross[pairs[0], pairs[1]] = cross[pairs[1], pairs[0]] = 0
    return cross, pairs


@compiled
def _terms(
    z: Array,
    diagonal: Array,
    agreement: Array,
    means: Array,
    offset: Array,
    square: Array,
    linear: Array,
) -> None:
    """`linear` comes in as cross @ z."""
    for i in range(len(z)):
        own, mean = diagonal[i], means[i]
        for t in range(z.shape[1]):
            square[i, t] = own * z[i, t] * z[i, t]
            linear[i, t] = (z[i, t] + z[i, t]) * (linear[i, t] - agreement[i, t] - mean * offset[t])


@compiled
def _add_pairs(
    rates: Array, pairs: Array, products: Array, z: Array, alphas: Array, out: Array
) -> None:
    one = out.dtype.type(1)
    for f in range(len(alphas)):
        for pair in range(len(products)):
            i, j = pairs[0, pair], pairs[1, pair]
            product, first, second = products[pair], rates[i], rates[j]
            for t in range(z.shape[1]):
                both = gain(alphas[f, t], first, one) * gain(alphas[f, t], second, one)
                out[f, t] += product * z[i, t] * z[j, t] * both
