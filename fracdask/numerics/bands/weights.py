"""A design under one row of band weights, and what all such rows share."""

from dataclasses import dataclass, replace

import numpy as np

from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.dual import DualMap
from fracdask.numerics.factor.pieces import ALL, part_of
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.factor.wide import WideDesign


def weighted(problem: Problem, weights: Array) -> Problem:
    """`weights` has one for each column. At 0, its penalty is infinite."""
    penalties = np.full(len(weights), np.inf)
    np.divide(problem.penalty_weights, weights, out=penalties, where=weights > 0)
    return replace(problem, penalty_weights=penalties)


def columns_in_use(weights: Array, is_constrained: bool) -> Array | slice:
    """Constraints refer to columns by their places, so those all stay."""
    used = np.flatnonzero(weights)
    if is_constrained:
        return ALL
    return slice(used[0], used[-1] + 1) if np.ptp(used) < len(used) else used


def candidate_problem(problem: Problem, weights: Array) -> Problem:
    """Without the columns that are left out, which then cost nothing."""
    return weighted(problem, weights).columns(
        columns_in_use(weights, problem.constraints is not None)
    )


def survey(problem: Problem) -> tuple[Array, DualMap]:
    """Each penalised column's variance in units of its penalty, and the map from weights of the
    rows to coefficients, before the bands' weights."""
    free = problem.penalty_weights == 0
    penalties = np.where(free, 1, problem.penalty_weights)
    design = WideDesign(replace(problem, penalty_weights=penalties, constraints=None))
    sums = design.sums(with_kernel=False)
    rows = design.dual_map(sums, np.zeros((0, len(problem.matrix))), np.zeros(0))
    variances = sums.sizes**2 * ~free / problem.weights.sum()
    return variances, replace(rows, gains=rows.gains * ~free, free=np.flatnonzero(free))


@dataclass(frozen=True)
class DualRows:
    """What a compact result's dual weights multiply, as an array that is made as it is read: the
    design's rows, and then a row for each unpenalised column."""

    rows: DualMap
    dtype: str
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.matrix) + len(self.rows.free), len(self.rows.gains)

    def __getitem__(self, box: tuple[slice, slice]) -> Array:
        rows, span = self.rows, box[1]
        scaled = (part_of(rows.matrix, ALL, span) - rows.means[span]) * rows.gains[span]
        marks = rows.free[:, None] == np.arange(self.shape[1])[span]
        return np.vstack([scaled, marks], dtype=self.dtype)[box[0]]
