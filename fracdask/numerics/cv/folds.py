"""Factor one fold: fit everything on its training rows, and carry it over to its test rows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fracdask.numerics.arrays import Array, column_lengths
from fracdask.numerics.blas import map_on_cores
from fracdask.numerics.factor.decomposition import decompose
from fracdask.numerics.factor.factors import Confounds, Factors, Problem, Rows, factor
from fracdask.numerics.factor.memory import fold_values, spare_bytes
from fracdask.numerics.lasso.system import LassoSystem

Split = tuple[Array, Array]

# Rates closer than this, relatively, are one eigenvalue that rounding has split.
TIE = 1e-11
# A pair whose partial fraction would magnify rounding more than this is summed directly.
MAGNIFICATION_LIMIT = 100
# Past this, the fold's basis is too far from the full data's to be derived from it.
DERIVED_BASIS_LIMIT = 30
# What is left of an estimable nuisance column is far below this share of its length.
UNSEEN_CUTOFF = 1e-8
# Nuisance is only extrapolated if its estimate adds this many samples' noise to the test rows.
# It is not a round number, which a ratio of two counts could equal but for rounding.
EXTRAPOLATION_LIMIT = 7.07
WILD = 1e6


@dataclass(frozen=True)
class Fold:
    """With h the filter and z the training coordinates, the prediction is (h × z) @ test_basis.

    Its squared length is Σ diagonal × (h z)² + 2 Σ h z (cross @ z), plus the listed pairs.
    """

    test: Array  # row numbers
    rows: Array  # the training rows or, if `from_sums`, all the others
    from_sums: bool  # whether `projector` acts on sums over the training rows, or on those rows
    projector: Array  # (c + m, ·): to the coordinates of c confounds, then to z
    rates: Array  # (m,) in the full data's unit of alpha
    test_weight: float
    test_probes: Array  # (u + 1, test): what training cannot estimate, then the test rows' mean
    test_confounds: Array  # (test, c + u + 1): all that is removed from the test rows
    test_offsets: Array  # (c + u + 1,): what is left along the test rows' mean
    test_basis: Array  # (m, test)
    basis_means: Array  # (m,): the basis along the test rows' mean
    diagonal: Array  # (m,)
    cross: Array  # (m, m)
    pairs: Array  # (2, P)
    pair_products: Array  # (P,)
    leverage: float  # of the test rows in the worst direction, relative to the training rows
    # For the lasso, z is its columns' products with the targets, and `cross` the whole form.
    lasso: LassoSystem | None


def whole_basis(factors: Factors) -> Array:
    """Orthonormal rows for the intercept, the nuisance and the regressors."""
    roots = factors.root_weights
    offset = [roots / np.linalg.norm(roots)] * factors.confounds.intercept
    return np.vstack([*offset, factors.nuisance_basis, factors.basis])


def factor_folds(
    problem: Problem, factors: Factors, splits: Sequence[Split], centred: bool, lasso: bool = False
) -> tuple[Fold, ...]:
    """With `centred`, the quadratic form is that of the prediction less its mean."""
    samples, rank = len(problem.matrix), len(factors.rates)
    sums = None
    # With `tol`, the full data's basis leaves out directions that a fold may keep.
    if (
        not lasso
        and problem.tol is None
        and any(_cheaper_from_sums(train, samples, rank) for train, _ in splits)
    ):
        basis = whole_basis(factors)
        sums = Rows(*(basis @ part for part in problem.weighted()))
    build = partial(_factor_fold, problem, factors.alpha_unit, sums, centred or lasso, lasso)
    each = max((fold_values(len(a), len(b), problem.matrix.shape[1]) for a, b in splits), default=0)
    # Side by side, any of them may also prove to be ill-conditioned.
    if 3 * 8 * each * (os.cpu_count() or 1) > spare_bytes():
        return tuple(map(build, splits))
    return tuple(map_on_cores(build, splits))


def _cheaper_from_sums(train: Array, samples: int, rank: int) -> bool:
    return rank + (samples - len(train)) // 2 < len(train) == len(np.unique(train))


def _factor_fold(
    problem: Problem,
    alpha_unit: float,
    sums: Rows | None,
    centred: bool,
    for_lasso: bool,
    split: Split,
) -> Fold:
    train, test = split
    fitted, rows, from_sums, projector = _train(problem, train, sums)
    lasso = LassoSystem.of(problem.subset(train)) if for_lasso else None
    tested = problem.subset(test).weighted()
    trusted = _without_wild(fitted.confounds, tested)
    confounds, remainder = trusted.evaluate(tested)
    basis = fitted.coef_map @ remainder.T if lasso is None else (remainder / lasso.lengths).T
    unseen = unknown_nuisance(problem, trusted, tested, confounds)
    if unseen.size:
        confounds -= unseen @ (unseen.T @ confounds)
        basis -= (basis @ unseen) @ unseen.T

    test_weight = float(tested.ones @ tested.ones)
    mean = tested.ones / np.sqrt(test_weight)
    removed = np.hstack([confounds, unseen])
    along_mean = mean @ removed
    rates = fitted.rates * (alpha_unit / fitted.alpha_unit)
    if lasso is None:
        _untie(rates, basis, projector[confounds.shape[1] :], mean if centred else None)
    else:
        projector = np.vstack([projector[: confounds.shape[1]], lasso.columns])
    basis_means = basis @ mean
    if centred:
        basis -= np.outer(basis_means, mean)
    products = basis @ basis.T
    share = test_weight / fitted.confounds.total_weight
    diagonal = products.diagonal().copy()
    cross, pairs = products, np.zeros((2, 0), int)
    if lasso is None:
        cross, pairs = _partial_fractions(products, rates, np.maximum(diagonal, share))
    return Fold(
        test=test,
        lasso=lasso,
        rows=rows,
        from_sums=from_sums,
        projector=projector,
        rates=rates,
        test_weight=test_weight,
        test_probes=np.vstack([unseen.T, mean]),
        test_confounds=np.column_stack([removed - np.outer(mean, along_mean), mean]),
        test_offsets=np.append(-along_mean, 1.0),
        test_basis=basis,
        basis_means=basis_means,
        diagonal=diagonal,
        cross=cross,
        pairs=pairs,
        pair_products=2 * products[pairs[0], pairs[1]],
        leverage=float(
            max(diagonal.max(initial=0), (confounds**2).sum(axis=0).max(initial=0)) / share
        ),
    )


def _train(problem: Problem, train: Array, sums: Rows | None) -> tuple[Factors, Array, bool, Array]:
    samples, subset = len(problem.matrix), problem.subset(train)
    if sums is not None and _cheaper_from_sums(train, samples, len(sums.ones)):
        fitted = factor(subset, with_basis=False)
        confounds, remainder = fitted.confounds.evaluate(sums)
        projector = np.vstack([confounds.T, fitted.coef_map @ remainder.T])
        if column_lengths(projector.T).max(initial=0) <= DERIVED_BASIS_LIMIT:
            return fitted, np.setdiff1d(np.arange(samples), train), True, projector
    fitted = factor(subset)
    return fitted, train, False, whole_basis(fitted)


def _without_wild(confounds: Confounds, tested: Rows) -> Confounds:
    """Directions that grow too much to be projected out again without rounding count as unseen."""
    growth = column_lengths(confounds.centred_nuisance(tested) @ confounds.directions)
    return replace(confounds, directions=confounds.directions * (growth < WILD * confounds.values))


def unknown_nuisance(problem: Problem, confounds: Confounds, tested: Rows, basis: Array) -> Array:
    """A basis (test, u) of the nuisance that the training rows cannot see, or only extrapolate.

    `basis` is that of the confounds, orthonormal on the training rows, at the test rows.
    """
    nuisance, known = confounds.centred_nuisance(tested), confounds.directions
    rounding = problem.cutoff * problem.coarseness(problem.nuisance_precision)
    lengths = np.maximum(column_lengths(nuisance), known.any(axis=1))
    lengths *= np.maximum(rounding / UNSEEN_CUTOFF, 1)
    unknown = nuisance - (nuisance @ known) @ known.T
    unseen = decompose(unknown, lengths, UNSEEN_CUTOFF, gram=False).left
    assert unseen is not None
    left, values, _ = np.linalg.svd(basis - unseen @ (unseen.T @ basis), full_matrices=False)
    usual = max(1.0, tested.ones @ tested.ones / confounds.total_weight)
    return np.linalg.qr(np.hstack([unseen, left[:, values**2 > EXTRAPOLATION_LIMIT * usual]]))[0]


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
