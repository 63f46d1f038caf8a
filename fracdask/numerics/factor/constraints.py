"""Abundance-based constraints: coefficients, weighted by their levels' shares, sum to zero."""

from dataclasses import dataclass

import numpy as np

from fracdask.numerics.arrays import Array

RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Constraints:
    members: Array  # (c, p): the columns in each constraint
    terms: Array  # (p,): columns of different terms never share a constraint
    indicators: Array  # (p,): the column whose mean is this one's share
    fixed: Array  # (p,): the share where it is given, and otherwise NaN

    def matrix(self, design: Array, weights: Array) -> Array:
        """With the shares of these rows, so that a level which a fold lacks has none."""
        observed = (weights @ design / weights.sum())[self.indicators]
        observed[observed < RANK_TOLERANCE] = 0
        return self.members * np.where(np.isnan(self.fixed), observed, self.fixed)


def filled_scales(constraints: Constraints, deviations: Array) -> Array:
    """A level without samples has no deviation. Unpenalised, it would void its constraints."""
    scales = deviations.copy()
    for term in np.unique(constraints.terms[constraints.members.any(axis=0)]):
        own = constraints.terms == term
        varying = deviations[own & (deviations > 0)]
        scales[own & (deviations == 0)] = varying.mean() if len(varying) else 1
    return scales


def null_space(matrix: Array) -> Array:
    _, values, right = np.linalg.svd(matrix)
    return right[np.count_nonzero(values > RANK_TOLERANCE * values.max(initial=0)) :].T


def free_directions(constraints: Constraints, matrix: Array, scales: Array) -> tuple[Array, Array]:
    """Coefficients (p, q) that meet the constraints, and the root of each one's penalty.

    The penalty has no cross terms in them, so the problem becomes an ordinary ridge.
    """
    directions, roots = [], []
    for term in np.unique(constraints.terms):
        own = np.flatnonzero(constraints.terms == term)
        penalised, units = scales[own] > 0, np.where(scales[own] > 0, scales[own], 1)
        rows = matrix[:, own] / units
        rows = rows[rows.any(axis=1)]
        allowed = null_space(rows / np.linalg.norm(rows, axis=1, keepdims=True))
        squares, turn = np.linalg.eigh(allowed[penalised].T @ allowed[penalised])
        block = np.zeros((len(scales), len(squares)))
        block[own] = allowed @ turn / units[:, None]
        directions.append(block)
        roots.append(np.sqrt(np.where(squares > 1e-14, squares, 0)))
    return np.hstack(directions), np.concatenate(roots)
