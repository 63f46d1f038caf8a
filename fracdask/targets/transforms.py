"""Change the targets as they are read: standardise runs, average repeats, blank weights of 0."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fracdask.design.runs import rows_of_runs
from fracdask.engine.protocols import Access, Reader, ReadLog
from fracdask.numerics.arrays import Array, dense, precision_of

VALUES_AT_ONCE = 2**17


def transformed(
    reader: Reader, runs: Array | None, averaging: Any, weights: Array, dtype: str
) -> Reader:
    """Whatever a sample of weight 0 holds, it is read as 0. Z-scoring comes before averaging."""
    counted = weights > 0
    if averaging is not None:
        samples = averaging.shape[1]
        reader = transformed(reader, runs, None, np.ones(samples), dtype)
        change = partial(averaged, averaging=averaging, dtype=dtype)
        reader, runs = Transformed(reader, change, dtype, samples, len(weights)), None
    if runs is not None:
        by_run = [rows[counted[rows]] for rows in rows_of_runs(runs).values()]
        change = partial(zscore, runs=[rows for rows in by_run if len(rows)], dtype=dtype)
        return Transformed(reader, change, dtype, len(weights), len(weights))
    if counted.all():
        return reader
    return Transformed(reader, partial(blanked, counted=counted), None, len(weights), len(weights))


@dataclass(frozen=True)
class Transformed:
    reader: Reader
    change: Callable[[Any], Any]
    dtype: str | None  # of the dense array that it gives, unless it keeps the block's form
    samples: int
    rows: int  # that it gives

    @property
    def shipped(self) -> bool:
        return self.reader.shipped

    @property
    def access(self) -> Access:
        inner = self.reader.access
        if self.dtype is None:
            return inner._replace(copies=inner.copies + 2)
        filled = self.samples * np.dtype(self.dtype).itemsize
        return inner._replace(
            copies=inner.copies + 2 * -(-filled // inner.bytes_per_target),
            chunk_bytes=inner.chunk_bytes + 6 * 8 * VALUES_AT_ONCE,
        )

    def read(self, span: slice, log: ReadLog) -> Any:
        values = self.reader.read(span, log)
        if hasattr(values, "map_blocks"):
            meta = np.empty((0, 0), self.dtype or values.dtype)
            chunks = (self.rows, values.shape[1])
            return values.rechunk(-1).map_blocks(self.change, meta=meta, chunks=chunks)
        return self.change(values)


def blanked(block: Any, counted: Array) -> Any:
    if not sparse.issparse(block):
        return np.where(counted[:, None], block, block.dtype.type(0))
    columns = block.tocsc(copy=True)
    columns.data[~counted[columns.indices]] = 0
    return columns


def averaged(block: Any, averaging: Any, dtype: str) -> Array:
    with np.errstate(invalid="ignore"):
        return dense(averaging @ block).astype(dtype, copy=False)


def zscore(block: Any, runs: Sequence[Array], dtype: str) -> Array:
    """Missing values stay missing. A target that is constant in a run is 0 there."""
    values = dense(block)
    out, rounding = np.zeros(values.shape, dtype), 2 * max(precision_of(values.dtype), 1e-14)
    for rows in runs:
        step = max(1, VALUES_AT_ONCE // len(rows))
        for first in range(0, values.shape[1], step):
            part = values[rows, first : first + step].astype(np.float64)
            missing = ~np.isfinite(part)
            count = np.maximum(len(rows) - missing.sum(axis=0), 1)
            part[missing] = 0
            mean = part.sum(axis=0) / count
            part -= mean
            part[missing] = 0
            deviation = np.sqrt(np.einsum("ij,ij->j", part, part) / count)
            part /= np.where(deviation > rounding * np.abs(mean), deviation, np.inf)
            part[missing] = np.nan
            out[rows, first : first + step] = part
    return out
