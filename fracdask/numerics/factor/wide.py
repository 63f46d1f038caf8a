"""A wide design's kernel, summed over pieces of its columns."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import EPS64, Array, column_lengths
from fracdask.numerics.blas import map_on_cores
from fracdask.numerics.factor.confounds import (
    Confounds,
    Unpenalised,
    penalty_scales,
    remove_confounds,
)
from fracdask.numerics.factor.dual import DualMap
from fracdask.numerics.factor.gram import is_above_rounding, is_rounding, spectrum_of
from fracdask.numerics.factor.pieces import column_spans
from fracdask.numerics.factor.problem import Problem

# A smaller design is factored whole.
VERY_WIDE_VALUES = 2**22
# With more samples than this, preparing a piece costs little beside its product.
SIDE_BY_SIDE_SAMPLES, LANES = 2048, 2
# A column may be multiplied uncentred if that is no more than this many times as long.
NEARLY_CENTRED = 2


def has_plain_kernel(problem: Problem) -> bool:
    """Whether each column's part in the kernel is known without looking at the others."""
    constants_are_free = problem.standardize and not problem.intercept
    return problem.constraints is None and problem.tol is None and not constants_are_free


def is_very_wide(problem: Problem) -> bool:
    samples, penalised = len(problem.matrix), np.count_nonzero(problem.penalty_weights)
    is_large = penalised > samples and problem.matrix.size > VERY_WIDE_VALUES
    return bool(is_large and has_plain_kernel(problem))


class Piece(NamedTuple):
    values: Array  # (n, columns): what is penalised, in units of the penalty; 0 if only rounding
    confounds: Confounds
    free_loadings: Array  # (f, columns)
    inverse_scales: Array  # (columns,), 0 where `values` is
    sizes: Array  # (columns,) of `values`
    lengths: Array  # (columns,): as in `decompose`, for the whole design's cutoff


class KernelSums(NamedTuple):
    kernel: Array  # (n, n)
    of_means: Array  # (n,): the kernel of the rows with the mean row
    of_free: Array  # (n, f): and with the loadings on the unpenalised columns
    confounds: Confounds
    inverse_scales: Array
    sizes: Array
    lengths: Array


class WideDesign:
    """Some rows of a design, of which only a piece of columns is ever held."""

    def __init__(self, problem: Problem, rows: Array | slice = slice(None)) -> None:
        self.problem, self.rows, self.spans = problem, rows, column_spans(problem.matrix)
        self.free_columns = np.flatnonzero(problem.penalty_weights == 0)
        own = problem.columns(self.free_columns).subset(rows)
        self.free_confounds, self.nuisance_basis, remainder, lengths = remove_confounds(own)
        self.free = Unpenalised.of(remainder, lengths, own.precision > EPS64, own.cutoff)
        self.roots = np.sqrt(own.weights)
        offset = self.free_confounds.offset(self.roots)
        self.removed = np.vstack([offset, self.nuisance_basis, self.free.basis])

    def piece(self, span: slice) -> Piece:
        own = self.problem.piece(span).subset(self.rows)
        confounds, _, values, lengths = remove_confounds(own)
        scales = penalty_scales(own, np.sqrt(own.penalty_weights))
        loadings = self.free.remove(values, lengths)
        sizes = column_lengths(values)
        is_live = (scales > 0) & (sizes > own.cutoff * lengths)
        inverse = is_live / np.where(is_live, scales, 1)
        if (inverse != 1).any():
            values *= inverse
        narrow = np.where(own.precision > EPS64, own.cutoff / self.problem.cutoff, 1)
        lengths = np.maximum(lengths * narrow, sizes)
        return Piece(values, confounds, loadings, inverse, sizes * inverse, lengths * inverse)

    def total(self, term: Callable[[slice, Piece], tuple[Array, ...]]) -> tuple[Array, ...]:
        """The sums over all pieces of some arrays."""
        lanes = LANES if len(self.roots) <= SIDE_BY_SIDE_SAMPLES else 1
        shares = [self.spans[lane::lanes] for lane in range(min(lanes, len(self.spans)))]
        first, *others = map_on_cores(partial(self._lane, term), shares)
        for other in others:
            _add(first, other)
        return first

    def _lane(
        self, term: Callable[[slice, Piece], tuple[Array, ...]], spans: list[slice]
    ) -> tuple[Array, ...]:
        totals = term(spans[0], self.piece(spans[0]))
        for span in spans[1:]:
            _add(totals, term(span, self.piece(span)))
        return totals

    def sums(self, with_kernel: bool = True) -> KernelSums:
        columns = self.problem.matrix.shape[1]
        means, inverse, sizes, lengths = np.zeros((4, columns))
        loadings = np.zeros((len(self.nuisance_basis), columns))

        def term(span: slice, piece: Piece) -> tuple[Array, ...]:
            values, confounds = piece.values, piece.confounds
            means[span], loadings[:, span] = confounds.matrix_means, confounds.loadings
            inverse[span], sizes[span], lengths[span] = piece[-3:]
            others = np.vstack([confounds.matrix_means, piece.free_loadings]) * inverse[span]
            return values @ values.T if with_kernel else np.zeros(0), values @ others.T

        kernel, others = self.total(term)
        confounds = replace(self.free_confounds, matrix_means=means, loadings=loadings)
        return KernelSums(kernel, others[:, 0], others[:, 1:], confounds, inverse, sizes, lengths)

    def spectrum(self, sums: KernelSums) -> tuple[Array, Array] | None:
        """The singular values and the basis (m, n), if the kernel gives them accurately."""
        is_live, cutoff = sums.inverse_scales > 0, self.problem.cutoff
        if not is_live.any():
            return None
        sizes, lengths = sums.sizes[is_live], sums.lengths[is_live]
        values, vectors, null = spectrum_of(sums.kernel, self._times_kernel)
        room = np.count_nonzero(self.roots) - len(self.removed)
        if len(values) > room or not is_above_rounding(values, sizes, lengths, cutoff):
            return None
        if len(values) < room and not is_rounding(self._along(null), values, lengths, cutoff):
            return None
        # The rows that it will mix still have their means and their nuisance.
        vectors -= self.removed.T @ (self.removed @ vectors)
        return values, vectors.T

    def _times_kernel(self, vectors: Array) -> Array:
        return self.total(lambda _, piece: (piece.values @ (piece.values.T @ vectors),))[0]

    def _along(self, vectors: Array) -> Array:
        def squares(_: slice, piece: Piece) -> tuple[Array]:
            lengths = np.where(piece.lengths > 0, piece.lengths, 1)
            return (column_lengths(piece.values.T @ vectors / lengths[:, None]) ** 2,)

        return np.sqrt(self.total(squares)[0])

    def dual_map(self, sums: KernelSums, basis: Array, values: Array) -> DualMap:
        means, inverse, free = sums.confounds.matrix_means, sums.inverse_scales, self.free
        of_free = -(basis @ sums.of_free / values[:, None] ** 2) @ free.coef_map
        free_map = np.vstack([free.coef_map, of_free])
        at_means = free_map @ means[self.free_columns]
        at_means[len(free.basis) :] += basis @ sums.of_means / values**2
        offsets = np.abs(means * inverse) * np.sqrt(sums.confounds.total_weight)
        centred = np.hypot(sums.sizes, column_lengths(sums.confounds.loadings) * inverse)
        return DualMap(
            self.problem.matrix,
            means,
            inverse**2,
            self.free_columns,
            free_map,
            at_means,
            is_centred=bool((np.hypot(offsets, centred) <= NEARLY_CENTRED * centred).all()),
            excess=float(np.linalg.norm(centred) / (np.linalg.norm(sums.sizes) or 1)),
        )


def _add(totals: tuple[Array, ...], terms: tuple[Array, ...]) -> None:
    for total, term in zip(totals, terms, strict=True):
        total += term
