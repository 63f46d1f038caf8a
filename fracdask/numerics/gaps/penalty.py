"""The penalty and the constraints that each target's own samples give."""

from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.confounds import penalty_scales
from fracdask.numerics.factor.constraints import RANK_TOLERANCE, null_space
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.gaps.stacks import squares, whitening

# A smaller variance has lost digits to its sums, or may be only the column's rounding.
LEAST_SHARE_OF_SQUARES, LEAST_SHARE_OF_MEAN = 1e-5, 1e-10
CONDITIONS_INFLATION_LIMIT = 1e5


class ColumnSums:
    """Weighted means and variances of the design's columns, over any samples."""

    def __init__(self, problem: Problem) -> None:
        weights = problem.weights[:, None]
        self.origin = np.average(problem.matrix, axis=0, weights=problem.weights)
        shifted = problem.matrix - self.origin
        self.terms = np.hstack([weights, weights > 0, weights * shifted, weights * shifted**2])

    def __call__(self, present: Array, repeats: Array) -> tuple[Array, Array]:
        """Both (t, p), with each sample counted `repeats` times. A doubtful variance is NaN."""
        sums = (present * repeats) @ self.terms
        total, samples = sums[:, :1], sums[:, 1:2]
        shift, second = np.hsplit(sums[:, 2:] / total, 2)
        means, variances = self.origin + shift, second - shift**2
        least = LEAST_SHARE_OF_SQUARES * second + LEAST_SHARE_OF_MEAN * means**2
        variances[variances <= least] = np.nan
        return means, variances / (1 - 1 / np.maximum(samples, total).clip(2))


class Settled(NamedTuple):
    scales: Array  # (t or 1, 1, p): what each coefficient is multiplied by in the penalty
    shifts: Array  # (t, m, d): how far to move along each null direction
    usual: Array  # (t,)


class Penalty:
    """Along `null` the fit does not change, so the constraints and the penalty settle the rest."""

    def __init__(
        self, trained: Problem, repeats: Array, sums: ColumnSums, null: Array, varies: Array
    ) -> None:
        self.repeats, self.sums = repeats, sums
        self.standardize, self.constraints = trained.standardize, trained.constraints
        shares = np.zeros((0, len(varies)))
        if self.constraints is not None:
            shares = self.constraints.matrix(trained.matrix, trained.weights)
        # Any penalty gives such a column the coefficient 0.
        self.idle = ~varies & ~shares.any(axis=0)
        self.roots = np.sqrt(trained.penalty_weights)
        scales = penalty_scales(trained, self.roots)
        self.units = np.where(self.idle | (scales == 0), 1, scales)
        turned = np.linalg.qr((null * self.units).T)[0].T
        self.null = turned / self.units
        # The null directions that the constraints leave open, in `units`.
        reach = _of_length_one(shares / self.units) @ turned.T
        self.open = null_space(reach * (np.abs(reach) > RANK_TOLERANCE)).T @ turned

    def settle(self, coef: Array, present: Array) -> Settled:
        """For rows of coefficients (t, m, p)."""
        scales, usual = self.roots[None], np.ones(len(coef), bool)
        if self.standardize or self.constraints is not None:
            means, variances = self.sums(present, self.repeats)
        if self.standardize:
            scales = scales * np.sqrt(variances)
        scales = np.where(self.idle, 1, scales)[:, None]
        usual &= np.isfinite(scales).all(axis=(1, 2))
        if not len(self.null) and self.constraints is None:
            return Settled(scales, coef[..., :0], usual)

        # The least penalty is where the coefficients are orthogonal to the open directions.
        conditions = self.open * (scales / self.units) ** 2
        if self.constraints is not None:
            shares = _of_length_one(self._shares(means) / self.units)
            usual &= squares(shares @ self.open.T) <= RANK_TOLERANCE**2
            conditions = np.broadcast_to(conditions, (len(coef), *self.open.shape))
            conditions = np.concatenate([conditions, shares], axis=1)
        reach = conditions @ (self.null * self.units).T
        inverse, solvable = whitening(reach.mT @ reach, CONDITIONS_INFLATION_LIMIT)
        in_units = coef * self.units
        missed = in_units @ conditions.mT
        shifts = -missed @ (reach @ inverse.mT @ inverse)
        usual &= squares(missed + shifts @ reach.mT) <= RANK_TOLERANCE**2 * squares(in_units)
        return Settled(scales, shifts, usual & solvable)

    def _shares(self, means: Array) -> Array:
        assert self.constraints is not None
        observed, fixed = means[:, None, self.constraints.indicators], self.constraints.fixed
        observed[observed < RANK_TOLERANCE] = 0
        return self.constraints.members * np.where(np.isnan(fixed), observed, fixed)


def _of_length_one(rows: Array) -> Array:
    lengths = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
