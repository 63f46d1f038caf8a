"""Write a variable as NIfTI or CIFTI, with the geometry of the input."""

import base64
import io
import math
import zlib
from collections.abc import Iterator
from itertools import product
from typing import IO, Any

import numpy as np
import xarray as xr

from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.result.grid import grid_of, outside_value

BYTES_AT_ONCE = 2**28
LARGEST_CIFTI_XML = 2**28
NIFTI1_LONGEST_AXIS = 2**15 - 1
CIFTI_KINDS = {
    "grayordinate": (".dscalar.nii", "ConnDenseScalar"),
    "parcel": (".pscalar.nii", "ConnParcelScalr"),
}


def write_map(array: xr.DataArray, file: IO[bytes], name: str) -> None:
    """Every dimension but `target` is flattened, in order, into the volumes or the maps."""
    grid = grid_of(array)
    geometry = grid.get("geometry")
    if not geometry:
        raise InputError(
            "These targets came from neither NIfTI nor CIFTI. Export a .csv or .parquet file."
        )
    ending = CIFTI_KINDS[grid["dims"][0]][0] if "cifti" in geometry else (".nii", ".nii.gz")
    if not name.endswith(ending) or ("cifti" not in geometry and name.endswith("scalar.nii")):
        raise InputError(f"A map of these targets needs a name that ends in {ending}.")
    write = _write_cifti if "cifti" in geometry else _write_nifti
    write(array.transpose(..., "target"), grid, file)


def _stored_dtype(array: xr.DataArray) -> np.dtype:
    """Signed integers take at least 16 bits, and are never narrowed."""
    return np.result_type(array.dtype, np.int16) if array.dtype.kind == "i" else array.dtype


def _maps(array: xr.DataArray) -> Iterator[np.ndarray]:
    """One row of values for each map, computing as many at a time as memory allows."""
    if array.nbytes <= BYTES_AT_ONCE or array.ndim == 1:
        yield from array.to_numpy().reshape(-1, array.shape[-1])
        return
    step = BYTES_AT_ONCE * len(array) // array.nbytes
    for first in range(0, len(array), max(step, 1)):
        yield from _maps(array[first : first + step] if step else array[first])


def _write_nifti(array: xr.DataArray, grid: dict[str, Any], file: IO[bytes]) -> None:
    nibabel, geometry = require("nibabel", "nifti"), grid["geometry"]
    volumes, dtype = math.prod(array.shape[:-1]), _stored_dtype(array)
    shape = (*grid["shape"], *([volumes] if volumes > 1 else []))
    header = nibabel.Nifti1Header() if max(shape) <= NIFTI1_LONGEST_AXIS else nibabel.Nifti2Header()
    header.set_data_dtype(dtype)
    header.set_data_shape(shape)
    header.set_qform(np.array(geometry["qform"]), geometry["codes"][0])
    header.set_sform(np.array(geometry["affine"]), geometry["codes"][1])
    header["xyzt_units"] = geometry["unit"]
    header.write_to(file)
    # Viewers expect zeros outside the brain.
    volume = np.full(grid["shape"], outside_value(array, 0), dtype)
    for values in _maps(array):
        volume.ravel()[array["target"].to_numpy()] = values
        file.write(volume.tobytes("F"))


def _write_cifti(array: xr.DataArray, grid: dict[str, Any], file: IO[bytes]) -> None:
    nibabel = require("nibabel", "nifti")
    cifti, packed = nibabel.cifti2, base64.b64decode(grid["geometry"]["cifti"])
    parser = cifti.parse_cifti2.Cifti2Parser()
    parser.parse(fptr=io.BytesIO(zlib.decompressobj().decompress(packed, LARGEST_CIFTI_XML)))
    labels = [[f"{dim}={label}" for label in array[dim].to_numpy()] for dim in array.dims[:-1]]
    names = [" ".join([str(array.name), *parts]) for parts in product(*labels)]
    axes = (cifti.ScalarAxis(names), parser.header.get_axis(1))

    header, dtype = nibabel.Nifti2Header(), _stored_dtype(array)
    header.set_data_dtype(dtype)
    header.set_data_shape((1, 1, 1, 1, len(names), *grid["shape"]))
    intent = CIFTI_KINDS[grid["dims"][0]][1]
    header.set_intent(intent, name=intent)
    header.extensions.append(
        cifti.Cifti2Extension.from_bytes(cifti.Cifti2Header.from_axes(axes).to_xml())
    )
    header.write_to(file)
    # In CIFTI the maps vary fastest, so the pieces are runs of places.
    cells, step = np.arange(grid["shape"][0]), max(1, BYTES_AT_ONCE // (8 * len(names)))
    for first in range(0, len(cells), step):
        piece = array.reset_coords(drop=True).reindex(
            target=cells[first : first + step], fill_value=outside_value(array, 0)
        )
        file.write(piece.to_numpy().reshape(len(names), -1).astype(dtype).tobytes("F"))
