"""A thin singular value decomposition that keeps only the rank that the data supports."""

from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array, column_lengths
from fracdask.numerics.factor.gram import (
    GRAM_CONDITION_LIMIT,
    is_above_rounding,
    is_rounding,
    spectrum_of,
)
from fracdask.numerics.factor.memory import require_spare
from fracdask.numerics.factor.positive import inverse_root

# Past this ratio of column lengths an ordinary SVD blurs the small singular values.
GRADING_LIMIT = 1e5


class Decomposition(NamedTuple):
    left: Array | None  # (rows, rank); None where it is matrix @ right / values
    values: Array  # (rank,), descending
    right: Array  # (columns, rank)


def decompose(matrix: Array, lengths: Array, cutoff: float, *, gram: bool = True) -> Decomposition:
    """Decompose `matrix`, without the directions that are only rounding.

    Column j is known to within `cutoff` × `lengths[j]`: its length before anything was projected
    out, and more if it came in a narrow type. With `gram=False` the left vectors are always
    given, orthonormal to rounding.
    """
    sizes = column_lengths(matrix)
    live = sizes > cutoff * lengths
    if not live.any():
        return Decomposition(np.zeros((len(matrix), 0)), np.zeros(0), np.zeros((len(live), 0)))
    if not live.all():
        left, values, live_right = decompose(matrix[:, live], lengths[live], cutoff, gram=gram)
        right = np.zeros((len(live), len(values)))
        right[live] = live_right
        return Decomposition(left, values, right)
    found = _through_gram(matrix, sizes, lengths, cutoff) if gram else None
    return found or _through_svd(matrix, sizes, lengths, cutoff)


def _through_gram(
    matrix: Array, sizes: Array, lengths: Array, cutoff: float
) -> Decomposition | None:
    """None unless its own result shows it to be accurate."""
    tall = matrix.shape[0] >= matrix.shape[1]
    half = matrix if tall else matrix.T
    values, kept, null = spectrum_of(half.T @ half, lambda vectors: half.T @ (half @ vectors))
    if not is_above_rounding(values, sizes, lengths, cutoff):
        return None
    if null.size:
        # Tiny eigenvalues say nothing, so measure their directions on the matrix itself.
        if tall:
            rest = matrix @ (np.linalg.qr(null * lengths[:, None])[0] / lengths[:, None])
        else:
            rest = (matrix.T @ null) / lengths[:, None]
        if not is_rounding(column_lengths(rest), values, lengths, cutoff):
            return None
    if tall and (values[0] / values[-1]) ** 2 > GRAM_CONDITION_LIMIT:
        # A weak left vector takes in the rounding of the strong ones, which must come out again.
        left = matrix @ (kept / values)
        return Decomposition(left @ inverse_root(left.T @ left).T, values, kept)
    if tall:
        return Decomposition(None, values, kept)
    return Decomposition(kept, values, ((kept / values).T @ matrix).T)


def _through_svd(matrix: Array, sizes: Array, lengths: Array, cutoff: float) -> Decomposition:
    """Decide the rank on columns of equal rounding, then decompose the rest in its own units."""
    require_spare(3 * matrix.nbytes, "Factoring this ill-conditioned design")
    # QR errs in each column only by that column's own rounding.
    frame, core = np.linalg.qr(matrix)
    turn, scaled, _ = np.linalg.svd(core / lengths, full_matrices=False)
    noise = cutoff * max(1.0, scaled[0])
    rank = int(np.count_nonzero(scaled > noise))
    if rank < len(core):
        frame, core = frame @ turn[:, :rank], turn[:, :rank].T @ core
    if rank and sizes.max() > GRADING_LIMIT * sizes.min():
        from fracdask.numerics.factor.graded import graded_svd

        spent = min(noise, scaled[rank - 1] / (2 * np.sqrt(len(lengths))))
        left, values, right = graded_svd(core, spent * lengths)
        return Decomposition(frame @ left, values, right)
    right, values, left = np.linalg.svd(core.T, full_matrices=False)
    return Decomposition(frame @ left.T, values, right)
