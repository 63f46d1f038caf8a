"""A design in Zarr, or in any array that is read in chunks."""

import tempfile
import warnings
from typing import Any

import numpy as np

from fracdask.design.checks import LARGEST_COPY
from fracdask.errors import FracdaskWarning, ResourceError
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.pieces import spans

SLAB_BYTES = 2**26


def zarr_matrix(node: Any) -> Any:
    """A DataArray if the store labels it. The values of a large one are not read yet."""
    import dask.array as da

    from fracdask.files.arrays import zarr
    from fracdask.files.arrays.cf import labelled, read_labelled

    zarr.refuse_pickles(node)
    chunks, (array, groups) = zarr.chunks_of(node), zarr.described(node)
    warn_of_absent(node.nchunks - node.nchunks_initialized, zarr.location_of(node))
    if node.size <= LARGEST_COPY or array.is_text:
        return read_labelled(array, groups, netcdf=False)
    packing, values = zarr.packing_of(node), da.from_array(node, chunks, name=False)
    dtype = packing.decoded_dtype(node.dtype)
    decoded = values.map_blocks(packing.decode, meta=np.empty((0,) * node.ndim, dtype))
    return labelled(decoded, array, groups)


def warn_of_absent(chunks: int, where: object) -> None:
    if chunks > 0:
        warnings.warn(
            f"{chunks:,} chunks of {where} are not in their store, and were read as its fill "
            "value. That is normal for a block of zeros, but not for a partial copy.",
            FracdaskWarning,
            stacklevel=2,
        )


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
