"""One contrast by least squares, on all samples and without each group, despite any gaps.

A subset of the samples needs no new factoring: it only changes the products of the whole design's
orthonormal basis with itself, which are otherwise the identity.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array, column_lengths, ratio
from fracdask.numerics.derivatives import Contrast
from fracdask.numerics.factor.confounds import remove_confounds
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.gaps.stacks import gram_without_gaps, whitening

# A direction is lost with less than this share of its squares left, and so is a contrast with more
# than this share along such directions.
LOST = 1e-10
MOST_VALUES = 2**24


def loadings_of(problem: Problem, factors: Factors, weights: Array, offset: float) -> Array | None:
    """The contrast along `whole_basis`, or None if the data cannot determine it."""
    contrast = Contrast.of(factors, weights, offset)
    _, _, remainder, lengths = remove_confounds(problem)
    left = column_lengths(remainder)
    scales = np.where(left > problem.cutoff * lengths, left, np.where(lengths > 0, lengths, 1))
    # Its estimate must give the contrast back when each column in turn is the target.
    missed = (contrast.loadings @ factors.basis @ remainder - contrast.weights) / scales
    if problem.constraints is not None:
        fixed = (problem.constraints.matrix(problem.matrix, problem.weights) / scales).T
        missed -= fixed @ np.linalg.lstsq(fixed, missed)[0]
    whole = np.abs(weights) + np.abs(offset * factors.confounds.matrix_means)
    if np.linalg.norm(missed) > LOST**0.5 * np.linalg.norm(whole / scales):
        return None
    of_mean = [offset / np.sqrt(factors.confounds.total_weight)] * problem.intercept
    loadings = np.concatenate([of_mean, np.zeros(len(factors.nuisance_basis)), contrast.loadings])
    is_fixed = not offset and np.linalg.norm(loadings) <= LOST * np.linalg.norm(whole / scales)
    return None if is_fixed else loadings


class Subsets(NamedTuple):
    """Each field starts with an axis of patterns of gaps."""

    inverse: Array  # (·, r, r)
    weights: Array  # (·, r): from a target's products with the basis to the estimate
    without: Array  # (·, group, r): the same without each group
    has_group: Array  # (·, group)
    is_estimable: Array  # (·, 1 + group)
    df: Array

    def of_targets(self, pattern_of: Array) -> "Subsets":
        return Subsets._make(field[pattern_of] for field in self)


@dataclass(frozen=True)
class LeastSquares:
    basis: Array  # (r, n), orthonormal rows
    loadings: Array  # (r,)
    groups: Sequence[Array]  # the rows of each; none if the samples are independent

    def subsets(self, present: Array) -> Subsets:
        """For patterns (·, n) of the samples that count."""
        present = np.ascontiguousarray(present)
        products = self._products(present, np.arange(present.shape[1]))
        inverse, rank, is_estimable = self._inverted(products)
        without = np.zeros((len(present), len(self.groups), len(self.basis)))
        has_group, estimable = np.zeros(without.shape[:2], bool), [is_estimable]
        for group, rows in enumerate(self.groups):
            own, _, is_estimable = self._inverted(products - self._products(present, rows))
            without[:, group], has_group[:, group] = (
                own @ self.loadings,
                present[:, rows].any(axis=1),
            )
            estimable.append(is_estimable)
        df = has_group.sum(axis=1) - 1 if len(self.groups) else present.sum(axis=1) - rank
        weights = inverse @ self.loadings
        return Subsets(inverse, weights, without, has_group, np.column_stack(estimable), df)

    def effective_df(self, complete: Subsets) -> float:
        """Satterthwaite's, for the jackknife. It is low where a few groups carry the contrast."""
        samples = self.basis.shape[1]
        if not 0 < len(self.groups) * samples <= MOST_VALUES:
            return np.inf
        weights = complete.without[0] @ self.basis
        for own, rows in zip(weights, self.groups, strict=True):
            own[rows] = 0
        weights -= weights.mean(axis=0)
        products = weights @ weights.T
        return float(np.trace(products) ** 2 / np.sum(products**2))

    def _products(self, present: Array, rows: Array) -> Array:
        columns, size = np.ascontiguousarray(self.basis[:, rows].T), len(self.basis)
        products = np.empty((len(present), size, size))
        gram_without_gaps(columns.T @ columns, columns, rows, present, products)
        return products

    def _inverted(self, products: Array) -> tuple[Array, Array, Array]:
        """Also their ranks, and whether they determine the contrast."""
        roots, is_whole = whitening(products)
        found = roots.mT @ roots, np.full(len(roots), len(self.basis)), is_whole.copy()
        for own, weak in zip(found, self._pseudo_inverted(products[~is_whole]), strict=True):
            own[~is_whole] = weak
        return found

    def _pseudo_inverted(self, products: Array) -> tuple[Array, Array, Array]:
        values, vectors = np.linalg.eigh(products)
        is_kept = values > LOST
        lost = np.sum((self.loadings @ vectors) ** 2 * ~is_kept, axis=1)
        inverse = (vectors * ratio(np.ones(1), values, is_kept)[:, None]) @ vectors.swapaxes(1, 2)
        return inverse, is_kept.sum(axis=1), lost <= LOST * (self.loadings @ self.loadings)

    def variance(self, subsets: Subsets, values: Array, sums: Array, squares: Array) -> Array:
        """Of the estimate for each target (n, t), from its products with the basis and its
        residual squares. `subsets` has one pattern for all, or one for each."""
        if not len(self.groups):
            return subsets.weights @ self.loadings * ratio(squares, subsets.df, subsets.df > 0)
        estimates = np.empty((len(self.groups), values.shape[1]))
        for group, rows in enumerate(self.groups):
            others = sums - self.basis[:, rows] @ values[rows]
            estimates[group] = np.sum(subsets.without[:, group].T * others, axis=0)
        counted, count = subsets.has_group.T, np.maximum(subsets.df + 1, 1)
        estimates -= np.sum(estimates * counted, axis=0) / count
        return np.sum(estimates**2 * counted, axis=0) * subsets.df / count
