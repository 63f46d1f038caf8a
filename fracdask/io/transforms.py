"""Standardise targets within runs as they are read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fracdask.engine.protocols import Access, Reader, ReadLog
from fracdask.numerics.arrays import Array, dense, precision_of

VALUES_AT_ONCE = 2**17


@dataclass(frozen=True)
class ZScored:
    reader: Reader
    runs: Sequence[Array]
    dtype: str

    @property
    def shipped(self) -> bool:
        return self.reader.shipped

    @property
    def access(self) -> Access:
        inner = self.reader.access
        filled = sum(map(len, self.runs)) * np.dtype(self.dtype).itemsize
        return inner._replace(
            copies=inner.copies + 2 * -(-filled // inner.bytes_per_target),
            chunk_bytes=inner.chunk_bytes + 6 * 8 * VALUES_AT_ONCE,
        )

    def read(self, span: slice, log: ReadLog) -> Any:
        values = self.reader.read(span, log)
        if hasattr(values, "map_blocks"):
            return values.rechunk(-1).map_blocks(
                zscore, self.runs, self.dtype, meta=np.empty((0, 0), self.dtype)
            )
        return zscore(values, self.runs, self.dtype)


def zscore(block: Any, runs: Sequence[Array], dtype: str) -> Array:
    """Missing values stay missing. A target that is constant in a run is 0 there."""
    values = dense(block)
    out, rounding = np.empty(values.shape, dtype), 2 * max(precision_of(values.dtype), 1e-14)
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
