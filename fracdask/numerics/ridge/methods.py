"""Pick the cheapest exact way to cross-validate ridge, and say what it will take."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from fracdask.numerics.blas import map_on_cores
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.cv.k_fold import KFold
from fracdask.numerics.cv.scores import Validation
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.factor.memory import Footprint, folds_footprint, require_spare
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.factor.wide import has_plain_kernel
from fracdask.numerics.kernel import Workload
from fracdask.numerics.ridge.fold_kernels import from_fold_kernels
from fracdask.numerics.ridge.folds import ridge_folds
from fracdask.numerics.ridge.held_out import Outside, held_out
from fracdask.numerics.ridge.one_factoring import from_one_factoring

Method = Literal["partial fractions", "one factoring", "fold kernels"]

# By the results' type: the share of the variance by which interpolation may move a score.
TOLERANCES = {"float32": 5e-5, "float64": 2e-8}
# Without an intercept, a target's mean square may be this many times its variance.
UNCENTRED = 30
# By the same: the nodes, and the filters in a stretch of the spectrum, that are usual.
USUAL = {"float32": (20, 4), "float64": (32, 7)}
# Costs are in the operations of a large float32 product. These are measured equivalents.
FLOAT64, EIGEN, FILTER, SMALL_PRODUCTS = 2.4, 18, 500, 8
# A job that costs less takes partial fractions, which are exact to rounding.
SMALL_JOB = 1e10


class Estimate(NamedTuple):
    once: float  # in float64
    each: float  # target

    def total(self, workload: Workload) -> float:
        slowness = FLOAT64 if workload.dtype == "float64" else 1
        return FLOAT64 * self.once + slowness * workload.targets * self.each


def cheapest(problem: Problem, splits: Sequence[Split], workload: Workload) -> Method:
    """From shapes alone, so that a job's memory is known before anything is factored."""
    (samples, columns), (nodes, filters) = problem.matrix.shape, USUAL[workload.dtype]
    train, test = np.array([[len(rows) for rows in split] for split in splits], float).T
    rank, own, out = min(samples, columns), np.minimum(train, columns), samples - train
    factored = Estimate(
        np.sum((3 * train + 2 * test) * columns * own + EIGEN * own**3),
        np.sum(own * (2 * np.minimum(train, rank) + 2 * own + 4 * test + FILTER)),
    )
    if factored.total(workload) < SMALL_JOB or not _may_use_nodes(problem, splits):
        return "partial fractions"
    once = np.sum(2 * EIGEN * out**3)
    each = np.sum(SMALL_PRODUCTS * nodes**2 * (test + 100) + 2 * out * test)
    method: Method
    if problem.standardize:
        method = "fold kernels"
        once += np.sum(train**2 * (1.5 * columns + nodes * (train / 2 + 2 * test)))
        each += np.sum(2 * nodes * train * test)
    else:
        method = "one factoring"
        once += np.sum(out**2 * (2 * filters * rank + 4 * nodes * out))
        each += 2 * samples * (filters * rank + 200 * nodes) + np.sum(2 * nodes * out * test)
    is_cheaper = Estimate(once, each).total(workload) < factored.total(workload)
    return method if is_cheaper else "partial fractions"


def _may_use_nodes(problem: Problem, splits: Sequence[Split]) -> bool:
    is_same = problem.constraints is None and problem.tol is None
    repeats = any((np.diff(rows) == 0).any() for split in splits for rows in split)
    fits = has_plain_kernel(problem) if problem.standardize else is_same
    return fits and problem.counts is None and not repeats


def ridge_footprint(problem: Problem, splits: Sequence[Split], workload: Workload) -> Footprint:
    method, samples = cheapest(problem, splits, workload), len(problem.matrix)
    if method == "partial fractions":
        return folds_footprint(problem.matrix.shape, splits)
    nodes, kept, passing = USUAL[workload.dtype][0], 0, 0
    for train, test in splits:
        out = samples - len(train)
        rows = out if method == "one factoring" else len(train)
        kept += (nodes * rows + 3 * out) * len(test) * np.dtype(workload.dtype).itemsize
        own = out * (2 * nodes * out + 6 * samples) if method == "one factoring" else 6 * rows**2
        passing = max(passing, 8 * own)
    return Footprint(kept, passing)


def ridge_validation(
    problem: Problem,
    factors: Factors,
    splits: Sequence[Split],
    scoring: str,
    workload: Workload,
    dtype: str,
) -> Validation:
    """`dtype` is the narrowest that the job may compute in."""
    if cheapest(problem, splits, workload) != "partial fractions":
        if (found := _at_nodes(problem, factors, splits, scoring, workload, dtype)) is not None:
            return found
        needed = sum(folds_footprint(problem.matrix.shape, splits))
        require_spare(
            needed - sum(ridge_footprint(problem, splits, workload)), "Factoring each fold"
        )
    return KFold(ridge_folds(problem, factors, splits, scoring, dtype), scoring)


def _at_nodes(
    problem: Problem,
    factors: Factors,
    splits: Sequence[Split],
    scoring: str,
    workload: Workload,
    dtype: str,
) -> Validation | None:
    if len(factors.rates) == factors.unpenalised:
        return None
    outside, tolerance = Outside.of(factors), TOLERANCES[workload.dtype]
    if not problem.intercept:
        tolerance /= UNCENTRED
    found = map_on_cores(partial(held_out, problem, factors, outside), splits)
    held = [fold for fold in found if fold is not None]
    if len(held) < len(splits):
        return None
    if problem.standardize:
        return from_fold_kernels(problem, factors, splits, held, scoring, tolerance, dtype)
    return from_one_factoring(factors, outside, held, scoring, tolerance, dtype)
