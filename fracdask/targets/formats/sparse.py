"""Compressed sparse matrices, which stay sparse until a tile of them is worked on."""

from typing import Any

import numpy as np
from scipy import sparse

from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array
from fracdask.targets.source import ArraySource, Box, Source

TALL_SAMPLES = 50_000


class SparseSource(Source):
    """CSR or CSC, from the sources of its values and indices."""

    def __init__(
        self, values: Source, indices: Source, pointers: Array, shape: tuple[int, ...], major: int
    ) -> None:
        self.values, self.indices, self.pointers, self.major = values, indices, pointers, major
        self.shape, self.dtype, self.read_dtype = shape, values.dtype, values.dtype
        self.locations, self.part, self.shipped = values.locations, values.part, values.shipped
        self.chunks = (1, shape[1]) if major == 0 else (shape[0], 1)
        self.density = int(pointers[-1]) / max(shape[0] * shape[1], 1)
        ascending = (np.diff(pointers) >= 0).all()
        sound = len(pointers) == shape[major] + 1 and pointers[0] == 0 and ascending
        if not sound or pointers[-1] > min(values.shape[0], indices.shape[0]):
            raise self._damaged()

    def _damaged(self) -> InputError:
        where = "".join(f" in {location}" for location in self.locations)
        return InputError(
            f"The indices of the sparse matrix{where} do not fit its shape. Write it again."
        )

    def read(self, box: Box, log: ReadLog) -> Any:
        major, minor = box[self.major], box[1 - self.major]
        pointers = self.pointers[major.start : major.stop + 1]
        stored = (slice(int(pointers[0]), int(pointers[-1])),)
        width = self.shape[1 - self.major]
        # Zarr leaves out chunks of zeros, which here are not worth a report.
        values, indices = (part.read(stored, ReadLog()) for part in (self.values, self.indices))
        if indices.size and (indices.min() < 0 or indices.max() >= width):
            raise self._damaged()
        values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
        shape = (len(pointers) - 1, width)
        rows = sparse.csr_array((values, indices, pointers - pointers[0]), shape=shape)
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        if minor.stop - minor.start < width:
            rows = rows[:, minor]
        return rows.T if self.major else rows


def sparse_in_memory(matrix: Any) -> SparseSource:
    if matrix.ndim != 2:
        raise InputError(
            f"A sparse matrix of targets must have two axes, not shape {matrix.shape}."
        )
    # A tall matrix is summed over slabs of samples. Any other is read by target.
    by_sample = matrix.format == "csr" and matrix.shape[0] >= TALL_SAMPLES
    kept = matrix if by_sample else matrix.tocsc()
    parts = ArraySource(kept.data), ArraySource(kept.indices)
    return SparseSource(*parts, kept.indptr, kept.shape, major=0 if by_sample else 1)
