"""NumPy, Dask and sparse arrays."""

from collections.abc import Iterator, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from scipy import sparse

from fracdask.design.checks import real_array
from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError
from fracdask.files.arrays.packed import Packing
from fracdask.files.tables.variables import complex_values
from fracdask.targets.formats.sparse import sparse_in_memory
from fracdask.targets.source import ArraySource, Box, Derived, Source

AS_STORED = Packing()


class DaskSource(ArraySource):
    """Any block may turn out to be masked, whatever the array says of itself."""

    def __init__(self, values: da.Array, packing: Packing) -> None:
        super().__init__(values)
        self.packing = packing
        self.read_dtype = packing.decoded_dtype(self.dtype)
        if np.ma.isMaskedArray(meta_from_array(values)):
            self.read_dtype = np.result_type(self.read_dtype, np.float32)

    def read(self, box: Box, log: ReadLog) -> Any:
        # After the slice, which Dask can then still pass on to the array's own store.
        dtype = self.read_dtype
        meta = np.empty((0,) * len(box), dtype)
        return self.values[box].map_blocks(_decoded, self.packing, dtype, dtype=dtype, meta=meta)


class InDoubles(Derived):
    """Extended precision, in which nothing here computes."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.dtype = self.read_dtype = np.dtype(np.float64)
        self.copies = 2 * source.copies + 1

    def read_each(self, boxes: Sequence[Box], log: ReadLog) -> Iterator[Any]:
        for values in self.source.read_each(boxes, log):
            with np.errstate(over="ignore"):  # infinity is flagged later
                doubles = values.astype(np.float64)
            yield doubles


def array_source(values: Any, packing: Packing = AS_STORED) -> Source:
    if sparse.issparse(values):
        return sparse_in_memory(values)
    if not isinstance(values, da.Array):
        if getattr(getattr(values, "dtype", None), "kind", None) == "c":
            raise complex_values("The array of targets")
        stored = real_array(values, "targets")
        source = ArraySource(packing.decode(stored))
        source.dtype = stored.dtype
        return source
    if np.isnan(values.shape).any():
        raise InputError("The Dask array's shape is unknown. Call its compute_chunk_sizes() first.")
    return DaskSource(values, packing)


def _decoded(block: Any, packing: Packing, dtype: np.dtype) -> Any:
    if block.dtype.kind == "c":
        raise complex_values("A block of the Dask array")
    if not np.ma.isMaskedArray(block):
        values = block if packing == AS_STORED else packing.decode(block)
        needs_floats = dtype.kind == "f" and values.dtype.kind != "f"
        return values.astype(dtype) if needs_floats else values
    if np.ma.is_masked(block) and dtype.kind != "f":
        raise InputError(
            f"The Dask array has masked values, which its type {dtype} cannot hold as NaN. "
            "Give its astype(float)."
        )
    values = packing.decode(block.data).astype(dtype)
    if np.ma.is_masked(block):
        values[block.mask] = np.nan
    return values
