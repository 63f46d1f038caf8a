"""Refit the targets that have missing values, each on its own finite samples."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array, column_lengths, dense
from fracdask.numerics.factor.confounds import remove_confounds
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.factor.problem import Problem

COLUMNS_AT_ONCE = 4096
# From this many targets of a block on, factoring their pattern once is cheaper than batches.
SHARED_FROM = 16


def patterns_of(targets: Any, affected: Array) -> Array:
    """Each target's finite rows, as one string of bits."""
    packed = np.empty((len(affected), -(-targets.shape[0] // 8)), np.uint8)
    for first in range(0, len(affected), COLUMNS_AT_ONCE):
        some = slice(first, first + COLUMNS_AT_ONCE)
        packed[some] = np.packbits(np.isfinite(dense(targets[:, affected[some]])), axis=0).T
    return packed.view(f"V{packed.shape[1]}")[:, 0]


def with_rare_patterns(targets: Any, affected: Array) -> Array:
    _, which, counts = np.unique(
        patterns_of(targets, affected), return_inverse=True, return_counts=True
    )
    order = np.argsort(which, kind="stable")  # a batch solves each of its patterns once
    return affected[order][counts[which[order]] < SHARED_FROM]


def by_pattern(targets: Any, affected: Array) -> Iterator[tuple[Array, Array]]:
    """For each pattern of gaps: the rows that are finite, and the targets that share it."""
    if len(affected):
        patterns, which = np.unique(patterns_of(targets, affected), return_inverse=True)
        order = np.argsort(which, kind="stable")
        groups = np.split(affected[order], np.flatnonzero(np.diff(which[order])) + 1)
        for pattern, columns in zip(patterns, groups, strict=True):
            bits = np.frombuffer(pattern, np.uint8)
            yield np.unpackbits(bits, count=targets.shape[0]).astype(bool), columns


class Estimable(NamedTuple):
    varies: Array  # (p,): something is left of the column beside the intercept and the nuisance
    alone: Array  # (p,): no combination of the other columns makes it up


def estimable(problem: Problem, factors: Factors) -> Estimable:
    _, _, remainder, lengths = remove_confounds(problem)
    # What least squares gives a column's own coefficient, with that column as the target.
    own = np.einsum("mp,mp->p", factors.coef_map, factors.basis @ remainder)
    return Estimable(column_lengths(remainder) > problem.cutoff * lengths, own > 1 - 1e-6)


def lost_columns(whole: Estimable, left: Estimable, factors: Factors) -> Array:
    """With no sample to spare, as in any wide design, the penalty settles the columns that vary."""
    lost = whole.varies & ~left.varies
    return lost | (whole.alone & ~left.alone) if factors.spare_samples > 0 else lost
