"""Which samples a number of folds holds out together."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from fracdask.design.indicators import Indicators
from fracdask.design.reach import in_use
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.problem import Problem

DEFAULT_FOLDS = 5
# By default each run is a fold, if there are this many.
FEWEST_RUNS, MOST_RUNS = 3, 20
# Holding out more of the samples than this would leave too few to train on.
LARGEST_FOLD = 0.7


class Assignment(NamedTuple):
    fold_of: Array  # for each sample
    description: str


def assign_folds(
    count: int | None, problem: Problem, runs: Array | None, seed: int | None
) -> Assignment:
    """Whole runs if there are enough, and otherwise contiguous or shuffled samples."""
    counted = np.flatnonzero(problem.weights)
    if count is not None and not 2 <= count <= len(counted):
        raise InputError(
            f"cv asks for {count} folds, but there are {len(counted)} samples. Give 2 to "
            f"{len(counted)}."
        )
    if seed is not None:
        counted = np.random.default_rng(seed).permutation(counted)
    indicators = Indicators.of(problem, counted)
    found = None if runs is None or seed is not None else _of_runs(count, runs[counted], indicators)
    if found is None:
        count = count or min(DEFAULT_FOLDS, len(counted))
        fold_of, by_level = _balanced(count, np.arange(len(counted)), indicators)
        kind = "contiguous" if seed is None else f"shuffled with seed {seed}"
        found = Assignment(fold_of, f"{count}, {kind}" + (" within each level" if by_level else ""))
    return found._replace(fold_of=_of_all(found.fold_of, counted, problem))


def folds_across(count: int | None, problem: Problem, runs: Array | None) -> Iterator[Assignment]:
    """Other contiguous folds, for columns that the usual ones hold out whole."""
    counted = np.flatnonzero(problem.weights)
    count = count or min(DEFAULT_FOLDS, len(counted))
    used = np.zeros(len(problem.weights), bool)
    for part in in_use(problem):
        used |= part.any(axis=1)
    for strata, name in ((runs, "each run"), (used, "the used and the unused rows")):
        if strata is not None:
            fold_of = _of_all(_cut_each(strata[counted], count), counted, problem)
            yield Assignment(fold_of, f"{count}, contiguous within {name}")


def _of_all(fold_of: Array, counted: Array, problem: Problem) -> Array:
    """A sample of weight 0 goes with the one before it, so that folds stay in one piece."""
    known = pd.Series(fold_of, counted).reindex(range(len(problem.weights)))
    return known.ffill().bfill().to_numpy(np.int64)


def _of_runs(count: int | None, runs: Array, indicators: Indicators) -> Assignment | None:
    unit_of = pd.factorize(runs)[0]
    sizes = np.bincount(unit_of)
    if count is None:
        count = len(sizes) if FEWEST_RUNS <= len(sizes) <= MOST_RUNS else DEFAULT_FOLDS
    if len(sizes) < count or np.median(sizes) < 2:
        return None
    fold_of, by_level = _balanced(count, unit_of, indicators)
    too_large = np.bincount(fold_of).max() > LARGEST_FOLD * len(fold_of)
    if too_large or _crowded(fold_of, count, unit_of, indicators).shape[1]:
        return None
    if count == len(sizes):
        return Assignment(fold_of, f"{count}, one for each run")
    return Assignment(
        fold_of, f"{count}, of whole runs" + (" within each level" if by_level else "")
    )


def _balanced(count: int, unit_of: Array, indicators: Indicators) -> tuple[Array, bool]:
    """Each sample's fold, and whether levels had to be cut. A unit is a run or a sample."""
    units = unit_of.max() + 1
    strata, sizes = np.zeros(units, np.int64), np.full(units, np.inf)
    half_a_fold, evenly_from = len(unit_of) / count / 2, np.inf
    while True:
        fold_of, before = _cut_each(strata, count)[unit_of], sizes.copy()
        for members in _columns(_crowded(fold_of, count, unit_of, indicators, evenly_from)):
            # Cutting a small level also spreads any larger one that it lies in.
            own = np.unique(unit_of[members])
            own = own[sizes[own] > len(members)]
            strata[own], sizes[own] = strata.max() + 1, len(members)
            if len(members) >= half_a_fold:  # then so are its fellow levels
                evenly_from = half_a_fold
        if np.array_equal(sizes, before):
            return fold_of, bool(strata.any())
        strata = pd.factorize(strata)[0] + 1


def _cut_each(strata: Array, count: int) -> Array:
    """Cut each stratum into contiguous parts, and deal the remainders out in turn."""
    order = np.argsort(strata, kind="stable")
    dealt, folds = np.arange(len(strata)) % count, np.empty(len(strata), np.int64)
    folds[order] = dealt[np.lexsort((dealt, strata[order]))]
    return folds


def _crowded(
    fold_of: Array, count: int, unit_of: Array, indicators: Indicators, evenly_from: float = np.inf
) -> sparse.csc_array:
    """The samples (rows) of each level that lies half in one fold or, from a size, unevenly."""
    by_fold = indicators.counts(fold_of)
    sizes, most = by_fold.sum(axis=0), by_fold.max(axis=0, initial=0)
    uneven = most > np.ceil(sizes / count)
    is_half = most >= max(1 / 2, 1.6 / count) * sizes
    members = indicators.members(np.flatnonzero(uneven & (is_half | (sizes >= evenly_from))))
    if indicators.are_factors or not members.shape[1]:
        return members
    return members[:, ~_are_events(members, unit_of, len(fold_of) / count)]


def _are_events(members: sparse.csc_array, unit_of: Array, fold_size: float) -> Array:
    """Indicators that come and go in a time series, whose folds must stay in one piece."""
    sizes, unit_sizes = members.sum(axis=0), np.bincount(unit_of)
    if len(unit_sizes) < len(unit_of):  # a level would fill its runs
        spans = [unit_sizes[np.unique(unit_of[rows])].sum() for rows in _columns(members)]
        return sizes < np.array(spans) / 2
    # Levels are apart or nested, where the words of a story overlap.
    shared = (members.T @ members).tocoo()
    partly = shared.data < np.minimum(sizes[shared.row], sizes[shared.col])
    return np.isin(np.arange(len(sizes)), shared.row[partly]) & (sizes < fold_size / 2)


def _columns(members: sparse.csc_array) -> Iterator[Array]:
    return iter(np.split(members.indices, members.indptr[1:])[:-1])
