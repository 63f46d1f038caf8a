"""Closed-form derivatives of one contrast of a ridge fit, and its exact leave-out changes.

The contrast is θ = Σ loadings × gain × z + offset × mean(y). At a fixed fraction γ, alpha moves so
that F = Σ rate z² (gain² − γ²) stays 0, which adds `drag` × dF to the derivative at fixed alpha.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array, column_lengths, ratio
from fracdask.numerics.cv.leave_one_out import slack
from fracdask.numerics.factor.confounds import penalty_scales, remove_confounds
from fracdask.numerics.factor.constraints import free_directions
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.factor.problem import Problem

NULL_SHARE = 1e-6


@dataclass(frozen=True)
class Contrast:
    weights: Array  # (p,), less the intercept's share of each column
    loadings: Array  # (m,)
    offset: float  # the weight on the intercept

    @classmethod
    def of(cls, factors: Factors, weights: Array, offset: float) -> "Contrast":
        own = weights - offset * factors.confounds.matrix_means
        return cls(own, factors.coef_map @ own, offset)


class Point(NamedTuple):
    """A tile's fit. Arrays are (m, t) or (t,), in the kernel's units."""

    z: Array
    alpha: Array
    gain: Array
    drag: Array
    squared_fraction: Array
    slope: Array  # dθ / dz


def point_at(
    rates: Array, loadings: Array, z: Array, alpha: Array, fraction: Array | None
) -> Point:
    rates, loadings = rates[:, None], loadings[:, None]
    gain = 1 / (1 + rates * np.minimum(alpha, 1e25))
    if fraction is None:
        return Point(z, alpha, gain, np.zeros_like(alpha), np.zeros_like(alpha), loadings * gain)
    pulled = rates * z * gain
    stiffness = np.einsum("mt,mt,mt->t", pulled, pulled, gain)
    drag = ratio(
        -np.einsum("mt,mt->t", loadings * gain, pulled),
        2 * stiffness,
        (stiffness > 0) & (fraction > 0),
    )
    squared = (fraction**2).astype(z.dtype)
    return Point(
        z, alpha, gain, drag, squared, loadings * gain + 2 * drag * rates * z * (gain**2 - squared)
    )


@dataclass(frozen=True)
class DesignTerms:
    """What the derivative by the design needs besides the factors."""

    null_response: Array  # (p,): alpha × the part of (XᵀX + αP)⁻¹ contrast that X does not see
    penalty_slopes: Array  # (n, p): dP[j] / dX[i, j], which standardising brings
    breaks_rank: Array  # (p,): least squares jumps if this column moves
    undefined: Array  # (p,): even a penalised fit does

    @classmethod
    def of(cls, problem: Problem, factors: Factors, contrast: Contrast) -> "DesignTerms":
        remainder = remove_confounds(problem)[2]
        scales = roots = penalty_scales(problem, np.sqrt(problem.penalty_weights))
        allowed = np.eye(len(scales))
        if problem.constraints is not None:
            shares = problem.constraints.matrix(problem.matrix, problem.weights)
            allowed, roots = free_directions(problem.constraints, shares, scales)
        unseen = allowed - factors.coef_map.T @ (factors.basis @ remainder @ allowed)
        lengths = column_lengths(problem.weighted().matrix)
        lengths[lengths == 0] = 1
        share = np.abs(unseen) * lengths[:, None] / (np.abs(allowed).T @ lengths)
        unseen[share < NULL_SHARE**2] = 0
        unseen[:, share.max(axis=0) < NULL_SHARE] = 0
        response = unseen @ ratio(unseen.T @ contrast.weights, roots**2, roots > 0)

        centred = problem.matrix - np.average(problem.matrix, axis=0, weights=problem.weights)
        squares = problem.weights @ centred**2
        flat = squares <= (problem.cutoff * problem.coarseness(problem.precision) * lengths) ** 2
        slopes = (
            2
            * problem.weights[:, None]
            * centred
            * ratio(scales**2, squares, ~flat & problem.standardize)
        )
        truncated = column_lengths(remainder @ unseen) > NULL_SHARE * (np.abs(allowed).T @ lengths)
        undefined = (share[:, (roots == 0) | truncated] > NULL_SHARE).any(axis=1) | truncated.any()
        breaks = (share > NULL_SHARE).any(axis=1) & (factors.spare_samples > 0)
        return cls(response, slopes, breaks, undefined | (flat & problem.standardize))


class DesignGradient(NamedTuple):
    """dθ / dX[i, j] = Σ by_sample[k, i] by_column[k, j] + slopes[i, j] by_penalty[j]."""

    by_sample: Array
    by_column: Array
    by_penalty: Array
    slopes: Array

    def entries(self, columns: Array) -> Array:
        low_rank = self.by_sample.transpose(0, 2, 1) @ self.by_column[..., columns]
        if self.slopes.any():
            low_rank += self.slopes[:, columns] * self.by_penalty[:, None, columns]
        return low_rank

    def along(self, direction: Array) -> Array:
        """The product with an (n, p) change, row by row: (t, n)."""
        rows = np.einsum("tki,tki->ti", self.by_sample, self.by_column @ direction.T)
        return rows + self.by_penalty @ (self.slopes * direction).T


def design_gradient(
    factors: Factors, contrast: Contrast, terms: DesignTerms, at: Point, values: Array
) -> DesignGradient:
    """For centred `values` (n, t). A functional v of β moves by rᵀ dX u − (X u)ᵀ dX β − α uᵀ dP β,
    where u = (XᵀX + αP)⁻¹ v. The contrast and the two lengths in F are three such functionals."""
    rates, unit, basis, to_coef = (
        factors.rates[:, None],
        factors.alpha_unit,
        factors.basis,
        factors.coef_map,
    )
    z, gain, alpha = at.z, at.gain, np.minimum(at.alpha, 1e25)
    outside = (values - basis.T @ z).T * (factors.spare_samples > 0)
    per_alpha = (rates * gain * z).T @ basis
    adjoint = gain * (contrast.loadings[:, None] + 2 * at.drag * rates * gain * z)
    free_adjoint = -2 * at.drag * at.squared_fraction * rates * z
    coef, free_coef, response = (gain * z).T @ to_coef, z.T @ to_coef, adjoint.T @ to_coef
    roots = factors.root_weights
    mean_pull = contrast.offset * roots / (roots @ roots)
    null = np.broadcast_to(terms.null_response / unit, coef.shape)
    pairs = [
        (outside + alpha[:, None] * per_alpha, response),
        (per_alpha + ratio(outside, alpha[:, None], alpha[:, None] > 0), null),
        (-adjoint.T @ basis - mean_pull, coef),
        (outside, free_adjoint.T @ to_coef),
        (-free_adjoint.T @ basis, free_coef),
    ]
    lengths = at.drag[:, None] * (coef**2 - at.squared_fraction[:, None] * free_coef**2)
    # Times alpha, the unpenalised columns' share of u would be huge, but their dP is 0.
    by_penalty = unit * (lengths - (alpha[:, None] * response + null) * coef)
    by_sample, by_column = (np.stack(side, axis=1) for side in zip(*pairs, strict=True))
    return DesignGradient(by_sample * roots, by_column, by_penalty, terms.penalty_slopes)


class LeaveOut:
    """The exact change in θ when each sample is left out, at fixed alpha and column scaling."""

    def __init__(self, factors: Factors, contrast: Contrast, matrix: Array | None) -> None:
        self.factors, self.contrast, self.slack = factors, contrast, slack(factors)
        self.squares = factors.basis**2
        if matrix is not None:
            self.fitted = factors.coef_map @ (matrix - factors.confounds.matrix_means).T

    def changes(self, z: Array, alpha: Array, values: Array, deviations: Array) -> Array:
        """(t, n). `deviations` are the targets less only their means, in the units of `values`."""
        factors, basis = self.factors, self.factors.basis
        strength = factors.rates[:, None] * np.clip(
            alpha, 1e-25 / factors.condition_number**2, 1e25
        )
        gain, lost = 1 / (1 + strength), strength / (1 + strength)
        residual = (values - basis.T @ z).T * (self.slack > 0) + (lost * z).T @ basis
        predictable = (self.slack > 0) | (self.squares[factors.unpenalised :].sum(axis=0) > 1e-9)
        error = ratio(residual, self.slack + lost.T @ self.squares, predictable)
        change = -error * ((self.contrast.loadings[:, None] * gain).T @ basis)
        if self.contrast.offset:
            weights = factors.root_weights**2
            held_out = (
                deviations.T - (gain * z).T @ self.fitted + error * (gain.T @ (self.fitted * basis))
            )
            change -= self.contrast.offset * weights / (weights.sum() - weights) * held_out
        return change
