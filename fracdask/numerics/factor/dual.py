"""A wide design's coefficients, as a mix of its own rows."""

from dataclasses import dataclass

import numpy as np

from fracdask.numerics.arrays import Array, Workspace
from fracdask.numerics.factor.pieces import ALL, column_spans, part_of


@dataclass(frozen=True)
class DualMap:
    """Stands in for a (m, p) map from components to coefficients, which would be as large as the
    design and cost a product with it."""

    matrix: Array  # (n, p), as it was given
    means: Array  # (p,)
    gains: Array  # (p,): 1 ÷ the squared scale of a penalised column that varies, or 0
    free: Array  # the unpenalised columns
    free_map: Array  # (m, free)
    at_means: Array  # (m,)
    is_centred: bool  # nearly enough to be multiplied as it is
    excess: float  # the length of the columns that are multiplied ÷ that of what is factored

    def product(self, dual: Array, out: Array, work: Workspace) -> None:
        """Fill the penalised columns of `out` (r, p) from weights (r, n) of the rows."""
        as_it_is = self.is_centred and self.matrix.dtype == dual.dtype
        for span in column_spans(self.matrix):
            piece = part_of(self.matrix, ALL, span)
            if not as_it_is:
                centred = work("design", piece.shape, dual.dtype)
                piece = np.subtract(piece, self.means[span], out=centred, casting="same_kind")
            np.matmul(dual, piece, out=out[:, span], casting="same_kind")
            if (self.gains[span] != 1).any():
                out[:, span] *= self.gains[span].astype(out.dtype)

    def columns(self, dual_basis: Array, span: slice) -> Array:
        """Some columns of the map itself."""
        first, stop, _ = span.indices(len(self.gains))
        part = dual_basis @ (part_of(self.matrix, ALL, span) - self.means[span])
        part *= self.gains[span]
        among = (first <= self.free) & (self.free < stop)
        part[:, self.free[among] - first] = self.free_map[:, among]
        return part
