"""Factor some training rows once, and then correct that for each target's gaps.

In a basis that is orthonormal on all those rows, a target's Gram matrix is the identity less one
outer product for each gap. Its Cholesky factor gives a basis that is orthonormal on the target's
own rows, and the eigenvectors of the penalty in that basis are the target's components.
"""

from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array, column_lengths
from fracdask.numerics.factor.confounds import remove_confounds
from fracdask.numerics.factor.factors import factor
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.gaps.penalty import ColumnSums, Penalty
from fracdask.numerics.gaps.stacks import gram_without_gaps, whitening

# Gaps within the inflation limit cannot bring a direction this far above rounding down to it.
HEADROOM = 1e3
# Along a weaker direction, the basis is not exact enough for fractions to 1e-8.
LEAST_SINGULAR_VALUE = 1e-4
# How exact the components must prove to be, each relative to its own size.
COMPONENT_ERROR = 1e-9
LARGEST_RATE = 1e12


class UnclearRankError(Exception):
    """Gaps could change what counts as rounding, so each pattern needs its own factoring."""


class Spectra(NamedTuple):
    """Each target's c confounds and m components. Those of an unusual target are stand-ins."""

    projector: Array  # (t, c + m, c + m): each as a combination of `Training.columns`
    shifts: Array  # (t, m, d): each component's part along the null directions
    coef_map: Array  # (t, m, p)
    inverse_eigenvalues: Array  # (t, m), ascending, and 0 where unpenalised
    usual: Array  # (t,)


class Training:
    def __init__(self, problem: Problem, rows: Array, sums: ColumnSums) -> None:
        trained = problem.subset(rows)
        factors, weighted = factor(trained, with_basis=False), trained.weighted()
        self.rows, self.confounds = np.array(rows, np.int64), factors.confounds
        self.free, rank = factors.unpenalised, len(factors.rates)
        if rank == self.free or factors.spare_samples < 1:
            raise UnclearRankError
        self.coef_map = factors.coef_map
        confounds, remainder = self.confounds.evaluate(weighted)
        self.confound_count = confounds.shape[1]
        self.columns = np.ascontiguousarray(np.hstack([confounds, remainder @ self.coef_map.T]))
        self.gram = self.columns.T @ self.columns

        nuisance = self.confounds.centred_nuisance(weighted)
        coarseness = trained.coarseness(trained.nuisance_precision)
        _null_directions(nuisance, len(self.confounds.values), trained.cutoff, coarseness)
        lengths = column_lengths(weighted.matrix)
        lengths[lengths == 0] = 1
        coarseness = remove_confounds(trained)[3] / lengths
        null = _null_directions(remainder / lengths, rank, trained.cutoff, coarseness) / lengths
        varies = column_lengths(remainder) > trained.cutoff * lengths
        repeats = np.bincount(self.rows, minlength=len(problem.matrix)).astype(float)
        self.penalty = Penalty(trained, repeats, sums, null, varies)

    def spectra(self, present: Array) -> Spectra:
        """For targets that have the samples `present` (t, n). Each pattern is solved once."""
        bits = np.ascontiguousarray(np.packbits(present[:, self.rows], axis=1))
        patterns = bits.view(f"V{bits.shape[1]}")[:, 0]
        _, firsts, which = np.unique(patterns, return_index=True, return_inverse=True)
        if len(firsts) == len(present):
            return self._spectra(present)
        return Spectra._make(field[which] for field in self._spectra(present[firsts]))

    def _spectra(self, present: Array) -> Spectra:
        grams, first = np.empty((len(present), *self.gram.shape)), self.confound_count
        gram_without_gaps(self.gram, self.columns, self.rows, present, grams)
        projector, usual = whitening(grams)
        coef = projector[:, first:, first:] @ self.coef_map
        scales, shifts, settled = self.penalty.settle(coef, present)
        usual &= settled
        if shifts.size:
            shifts[~usual] = 0
            coef += shifts @ self.penalty.null
        scaled = coef * scales
        penalties = scaled @ scaled.mT
        penalties[~usual] = np.eye(len(self.coef_map))
        # Their entries grow towards the last corner. Starting there keeps the small ones exact.
        values, vectors = np.linalg.eigh(penalties, UPLO="U")
        values[:, : self.free] = 0
        turn = vectors.mT
        usual &= _are_exact(turn @ scaled, values, self.free)
        values[~usual, self.free :] = 1
        projector[:, first:] = turn @ projector[:, first:]
        return Spectra(projector, turn @ shifts, turn @ coef, values, usual)

    def coordinates(self, spectra: Spectra, values: Array) -> tuple[Array, Array]:
        """Along the confounds (t, c) and the components (t, m), of values that are 0 in gaps."""
        both = np.matvec(spectra.projector, values[self.rows].T @ self.columns)
        return both[:, : self.confound_count], both[:, self.confound_count :]


def _null_directions(columns: Array, rank: int, cutoff: float, coarseness: Array) -> Array:
    """Of columns that had length 1, if each direction is clearly present or clearly absent."""
    _, values, right = np.linalg.svd(np.linalg.qr(columns, mode="r"))
    least = max(HEADROOM * cutoff * coarseness.max(initial=1), LEAST_SINGULAR_VALUE)
    if (values[:rank] < least).any() or (values[rank:] > cutoff).any():
        raise UnclearRankError
    # Rounding on a column that takes no part would be magnified by that column's units.
    return right[rank:] * (np.abs(right[rank:]) > cutoff)


def _are_exact(scaled: Array, values: Array, free: int) -> Array:
    """Whether the penalty of these coefficients (t, m, p) is diagonal, with these values."""
    sizes = np.maximum(values, values[:, free, None])
    relative = scaled / np.sqrt(sizes)[..., None]
    errors = relative @ relative.mT
    np.einsum("tii->ti", errors)[...] -= values / sizes
    is_exact = np.abs(errors).max(axis=(1, 2)) <= COMPONENT_ERROR
    return is_exact & (values[:, -1] < LARGEST_RATE * values[:, free])
