"""The levels of a design: the rarer values of its coded columns, and the rows that have none."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.pieces import part_of, spans
from fracdask.numerics.factor.problem import Problem

CELLS_AT_ONCE = 2**22
PROBED_ROWS = 64


@dataclass(frozen=True)
class Indicators:
    """The level after the last column's is the reference, as dummy codes leave it out."""

    matrix: Array
    rows: Array  # the samples that count, in the order in which they are cut
    columns: Array
    marks: Array  # the value of each of those columns that marks its level
    are_factors: bool  # as a formula's are known to be

    @classmethod
    def of(cls, problem: Problem, rows: Array) -> "Indicators":
        matrix, are_factors = problem.matrix, problem.constraints is not None
        columns = _perhaps_coded(matrix, rows[:: max(1, len(rows) // PROBED_ROWS)])
        lowest, highest = np.full((2, len(columns)), [[np.inf], [-np.inf]])
        for _, slab in _slabs(matrix, rows, columns):
            lowest = np.minimum(lowest, slab.min(axis=0))
            highest = np.maximum(highest, slab.max(axis=0))
        counts = np.zeros((3, len(columns)))
        for _, slab in _slabs(matrix, rows, columns):
            counts += _at_codes(slab, lowest, highest).sum(axis=1)
        is_level = (counts > 0) & (counts.sum(axis=0) == len(rows))
        is_level[counts.argmax(axis=0), np.arange(len(columns))] = False
        column, code = np.nonzero(is_level.T)
        marks = _codes(lowest, highest)[code, column]
        return cls(matrix, rows, columns[column], marks, are_factors)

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


def _perhaps_coded(matrix: Array, rows: Array) -> Array:
    """The columns that hold only codes in these few rows."""
    is_coded = np.zeros(matrix.shape[1], bool)
    for span in spans(matrix.shape[1], CELLS_AT_ONCE // len(rows)):
        probed = part_of(matrix, rows, span)
        is_coded[span] = _at_codes(probed, probed.min(0), probed.max(0)).any(0).all(0)
    return np.flatnonzero(is_coded)


def _codes(lowest: Array, highest: Array) -> Array:
    """Dummy codes have the two ends, and sum codes or genotypes the middle too."""
    lowest, highest = lowest.astype(np.float64), highest.astype(np.float64)
    return np.array([lowest, (lowest + highest) / 2, highest])


def _at_codes(values: Array, lowest: Array, highest: Array) -> Array:
    """(code, sample, column)."""
    return np.asarray(values == _codes(lowest, highest)[:, None])


def _slabs(matrix: Array, rows: Array, columns: Array) -> Iterator[tuple[slice, Array]]:
    step = max(1, CELLS_AT_ONCE // matrix.shape[1])
    for first in range(0, len(rows) if len(columns) else 0, step):
        place = slice(first, first + step)
        yield place, part_of(matrix, rows[place], columns)
