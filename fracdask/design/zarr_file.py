"""A design in Zarr, or in any array that is read in chunks."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from fracdask.design.checks import LARGEST_COPY
from fracdask.errors import FracdaskWarning, ResourceError
from fracdask.files.tables.variables import choose_variable
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.pieces import spans

GROUP_MARKS = ("zarr.json", ".zgroup")
SLAB_BYTES = 2**26


def open_zarr_design(path: Path, name: str | None) -> Any:
    """A DataArray if the store labels it, and otherwise a Zarr array. No value is read yet."""
    import xarray as xr
    import zarr

    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Group):
        shapes = {own: array.shape for own, array in node.arrays()}
        path /= choose_variable(shapes, name, path, f'Name one as "{path.name}:NAME"')
        node = zarr.open_array(path, mode="r")
    if absent := node.nchunks - node.nchunks_initialized:
        warnings.warn(
            f"{absent:,} chunks of {path} are not in their store, and were read as its fill value. "
            "That is normal for a block of zeros, but not for a partial copy.",
            FracdaskWarning,
            stacklevel=2,
        )
    has_dims = getattr(node.metadata, "dimension_names", None) or "_ARRAY_DIMENSIONS" in node.attrs
    if has_dims and any((path.parent / mark).exists() for mark in GROUP_MARKS):
        return xr.open_zarr(path.parent, consolidated=False)[path.name]
    return node


def spilled(array: Any) -> Any:
    """A large chunked matrix, unpacked once into a temporary file that is then mapped."""
    is_chunked = getattr(array, "chunks", None) is not None and array.ndim == 2
    if not (is_chunked and array.size > LARGEST_COPY and array.dtype.kind in "biuf"):
        return array
    import dask.array as da

    whole = array if isinstance(array, da.Array) else da.from_array(array, array.chunks, name=False)
    # Slabs follow the chunks, so that each is unpacked once.
    by_column = whole.chunksize[1] * whole.shape[0] < whole.chunksize[0] * whole.shape[1]
    try:
        mapped = _mapped_copy(whole.T if by_column else whole)
    except OSError as error:
        raise ResourceError(
            f"The design cannot be unpacked into {tempfile.gettempdir()} ({error}). Put TMPDIR on "
            "a larger disk, or save the design as .npy."
        ) from None
    return mapped.T if by_column else mapped


def _mapped_copy(array: Any) -> Array:
    rows = SLAB_BYTES * len(array) // array.nbytes
    with tempfile.TemporaryFile() as file:
        for chunks in spans(array.numblocks[0], rows // array.chunksize[0]):
            file.write(np.ascontiguousarray(array.blocks[chunks].compute(scheduler="threads")).data)
        file.flush()
        return np.memmap(file, array.dtype, "r", shape=array.shape)
