"""The lasso's matrices for one set of rows. All targets share them."""

from dataclasses import dataclass

import numpy as np

from fracdask.numerics.arrays import Array, column_lengths
from fracdask.numerics.factor.confounds import penalty_scales
from fracdask.numerics.factor.constraints import null_space
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.lasso.active_set import solve_paths


@dataclass(frozen=True)
class LassoSystem:
    """In coefficients of unit-length columns, after those of the constraints' multipliers."""

    system: Array  # (c + p, c + p)
    weights: Array  # (c + p,)
    first: Array  # (c,): coefficients that determine the multipliers
    first_inverse: Array  # (2c, 2c)
    lengths: Array  # (p,) of the columns
    columns: Array  # (p, n), of unit length and free of the confounds

    @classmethod
    def of(cls, problem: Problem, remainder: Array, raw_lengths: Array) -> "LassoSystem":
        from scipy.linalg import qr

        lengths = column_lengths(remainder)
        live = lengths > problem.cutoff * raw_lengths
        lengths[~live] = np.median(lengths[live]) if live.any() else 1
        columns = np.ascontiguousarray((remainder * (live / lengths)).T)
        rows = np.zeros((0, len(lengths)))
        if problem.constraints is not None:
            rows = problem.constraints.matrix(problem.matrix, problem.weights) / lengths
            rows = rows[rows.any(axis=1)]
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        count = len(lengths) - null_space(rows).shape[1]
        first = np.zeros(0, np.int64)
        if count:
            rows = rows[qr(rows.T, mode="r", pivoting=True)[1][:count]]
            first = count + qr(rows, mode="r", pivoting=True)[1][:count].astype(np.int64)
        system = np.block([[np.zeros((count, count)), rows], [rows.T, columns @ columns.T]])
        start = np.concatenate([np.arange(count), first])
        weights = penalty_scales(problem, problem.penalty_weights) / lengths
        inverse = np.linalg.inv(system[np.ix_(start, start)])
        return cls(system, np.append(np.zeros(count), weights), first, inverse, lengths, columns)

    def solve(
        self, products: Array, levels: Array, converged: Array, as_fractions: bool = False
    ) -> tuple[Array, Array, Array]:
        """From `columns` @ targets (p, t): coef (t, f, p), degrees of freedom and alphas (t, f).

        `levels` are alphas (f, t) or fractions (f,). `converged` is cleared where a search fails.
        """
        regressors, targets = products.shape
        linear = np.zeros((targets, len(self.system)))
        linear[:, len(self.first) :] = products.T
        alphas = np.zeros((targets, len(levels))) if as_fractions else levels.T.copy()
        coef, freedom = np.zeros((*alphas.shape, regressors)), np.zeros(alphas.shape)
        # Arrays that came from another process may be read-only, which would be compiled anew.
        own = (self.system, self.weights, self.first, self.first_inverse)
        system, weights, first, inverse = (np.require(a, requirements=["C", "W"]) for a in own)
        fractions = levels.copy() if as_fractions else np.zeros(0)
        solve_paths(
            system, weights, first, inverse, linear, fractions, alphas, coef, freedom, converged
        )
        return coef, freedom, alphas
