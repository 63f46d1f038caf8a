"""The levels of a design: its columns that take only two values, and the rows that have none."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fracdask.numerics.arrays import Array
from fracdask.numerics.factors import Problem

CELLS_AT_ONCE = 2**22
PROBED_ROWS = 64


@dataclass(frozen=True)
class Indicators:
    """The level after the last column's is the reference, as dummy codes leave it out."""

    matrix: Array
    rows: Array  # the samples that count, in the order in which they are cut
    columns: Array
    marks: Array  # each column's rarer value
    are_factors: bool  # as a formula's are known to be

    @classmethod
    def of(cls, problem: Problem, rows: Array) -> "Indicators":
        matrix, are_factors = problem.matrix, problem.constraints is not None
        probed = matrix[rows[:: max(1, len(rows) // PROBED_ROWS)]]
        at_ends = (probed == probed.min(axis=0)) | (probed == probed.max(axis=0))
        columns = np.flatnonzero(at_ends.all(axis=0))
        lowest, highest = np.full((2, len(columns)), [[np.inf], [-np.inf]])
        for _, slab in _slabs(matrix, rows, columns):
            lowest = np.minimum(lowest, slab.min(axis=0))
            highest = np.maximum(highest, slab.max(axis=0))
        lows, highs = np.zeros((2, len(columns)))
        for _, slab in _slabs(matrix, rows, columns):
            lows += (slab == lowest).sum(axis=0)
            highs += (slab == highest).sum(axis=0)
        two = lows + highs == len(rows)
        marks = np.where(highs <= lows, highest, lowest)
        return cls(matrix, rows, columns[two], marks[two], are_factors)

    def _levels(self) -> Iterator[tuple[slice, Array]]:
        for place, slab in _slabs(self.matrix, self.rows, self.columns):
            marked = slab == self.marks
            yield place, np.column_stack([marked, ~marked.any(axis=1)])

    def counts(self, fold_of: Array) -> Array:
        """(fold, level)."""
        samples = len(fold_of)
        in_fold = sparse.csc_array((np.ones(samples, np.int32), fold_of, np.arange(samples + 1)))
        counts = np.zeros((in_fold.shape[0], len(self.columns) + 1))
        for place, levels in self._levels():
            counts += in_fold[:, place] @ levels
        return counts

    def members(self, chosen: Array) -> sparse.csc_array:
        """(sample, chosen level)."""
        if not len(chosen):
            return sparse.csc_array((len(self.rows), 0), dtype=np.int64)
        parts = [sparse.csr_array(levels[:, chosen]) for _, levels in self._levels()]
        return sparse.vstack(parts, "csc", np.int64)


def _slabs(matrix: Array, rows: Array, columns: Array) -> Iterator[tuple[slice, Array]]:
    step = max(1, CELLS_AT_ONCE // matrix.shape[1])
    for first in range(0, len(rows) if len(columns) else 0, step):
        place = slice(first, first + step)
        yield place, matrix[rows[place]][:, columns]
