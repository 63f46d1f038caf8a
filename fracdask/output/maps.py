"""Write arrays as brain images, with the geometry of the input.

Every dimension but `target` is flattened, in order, into the volumes or the maps.
"""

import base64
import io
import math
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.output import chosen
from fracdask.output.chosen import map_labels, pieces, refuse_text
from fracdask.output.drafts import Draft
from fracdask.output.tables import as_text, cells_of, write_text
from fracdask.result.grid import cells_of_grid, grid_of, outside_value
from fracdask.targets.formats.surfaces import STRUCTURE, side_in_name
from fracdask.targets.formats.volumes import affine_in_millimetres

Arrays = Sequence[xr.DataArray]
Grid = Mapping[str, Any]

NIFTI, MGH, GIFTI = (".nii", ".nii.gz"), (".mgh", ".mgz"), (".gii",)
ENDINGS = (*NIFTI, *MGH, *GIFTI)
P_VALUES = ("p_value", "q_value", "p_fwer")
LARGEST_CIFTI_XML = 2**28
NIFTI1_LONGEST_AXIS = 2**15 - 1
CIFTI_KINDS = {
    "grayordinate": (".dscalar.nii", "ConnDenseScalar"),
    "parcel": (".pscalar.nii", "ConnParcelScalr"),
}


def image_files(file: Path, grid: Grid, maps: int, are_trials: bool) -> list[Path]:
    """One for each hemisphere, and then any that name their volumes."""
    geometry, name = grid.get("geometry"), file.name.lower()
    if not geometry:
        raise InputError(
            "These targets came from no brain image, or the array has lost the attributes of its "
            "`target`. Export a .csv, .parquet, .nc or .h5ad file, or `assign` the array to its "
            "result and export that."
        )
    endings = _endings(grid)
    says_cifti = name.endswith(("scalar.nii", "tseries.nii"))
    if not name.endswith(endings) or (says_cifti and "cifti" not in geometry):
        raise InputError(f"A map of these targets needs a name that ends in {', '.join(endings)}.")
    sides = list(geometry.get("hemispheres", [geometry.get("hemisphere")]))
    said = side_in_name(file.name)
    if said and sides[0] and sides != [said]:
        raise InputError(
            f"{file.name} names the {said} hemisphere, but the targets are of the "
            f"{' and the '.join(sides)}. Leave the hemisphere out of the name."
        )
    images = [file] if len(sides) == 1 else [_of_side(file, side) for side in sides]
    if ("cifti" in geometry or name.endswith(GIFTI)) and not are_trials:  # their maps have names
        return images
    lists = [image.with_name(f"{image.name}.tsv") for image in images]
    # An old list must not outlive the volumes that it names.
    return images + (lists if maps > 1 or any(map(Path.exists, lists)) else [])


def _endings(grid: Grid) -> tuple[str, ...]:
    geometry = grid["geometry"]
    if "cifti" in geometry:
        return (_cifti_kind(grid)[0],)
    parts = geometry.get("hemispheres", {"": geometry}).values()
    has_affine = all("affine" in part for part in parts)
    return GIFTI * bool(geometry.get("surface")) + NIFTI * has_affine + MGH


def _cifti_kind(grid: Grid) -> tuple[str, str]:
    return CIFTI_KINDS[grid["dims"][-1]]


def _of_side(file: Path, side: str) -> Path:
    """As BIDS names a GIFTI file, and as FreeSurfer names the others."""
    if found := re.search(r"(\.(func|shape|time))?\.gii$", file.name, re.IGNORECASE):
        return file.with_name(f"{file.name[: found.start()]}_hemi-{side[0].upper()}{found[0]}")
    return file.with_name(f"{side[0]}h.{file.name}")


def write_images(arrays: Arrays, drafts: Sequence[Draft]) -> None:
    """`drafts` are those of `image_files`."""
    refuse_text(arrays)
    cells_of_grid(arrays[0])
    grid, name = grid_of(arrays[0]), drafts[0].name
    arrays = [array.transpose(..., "target") for array in arrays]
    write = (
        _write_gifti if name.endswith(GIFTI) else _write_mgh if name.endswith(MGH) else _write_nifti
    )
    parts = list(_hemispheres(arrays, grid))
    for (own, part), draft in zip(parts, drafts, strict=False):
        with draft.open() as file:
            (_write_cifti if "cifti" in grid["geometry"] else write)(own, part, file)
    for draft in drafts[len(parts) :]:
        write_text([_list_of_volumes(arrays)], draft)


def _hemispheres(arrays: Arrays, grid: Grid) -> Iterator[tuple[Arrays, Grid]]:
    """The arrays and the grid of each file."""
    if "hemispheres" not in grid["geometry"]:
        yield arrays, {**grid, "shape": (*grid["shape"], 1, 1)[:3]}
        return
    cells, start = arrays[0]["target"].to_numpy(), 0
    for side, geometry in grid["geometry"]["hemispheres"].items():
        inside = np.flatnonzero((start <= cells) & (cells < start + geometry["size"]))
        own = [a.isel(target=inside).assign_coords(target=cells[inside] - start) for a in arrays]
        yield own, {"shape": (geometry["size"], 1, 1), "geometry": geometry | {"hemisphere": side}}
        start += geometry["size"]


def _list_of_volumes(arrays: Arrays) -> pd.DataFrame:
    table = pd.concat(map(_volumes_of, arrays), ignore_index=True)
    table.insert(0, "volume", range(len(table)), allow_duplicates=True)
    return table


def _volumes_of(array: xr.DataArray) -> pd.DataFrame:
    """Their labels, and the other coordinates along those, such as each trial's condition."""
    table = pd.DataFrame(
        {"variable": as_text(array.name)}
        | {dim: _cell(array[dim], own) for dim, own in labels.items()}
        for labels in map_labels(array)
    )
    sizes = {dim: size for dim, size in array.sizes.items() if dim != "target"}
    for name, own in array.coords.items():
        if own.ndim == 1 and own.dims[0] in sizes and name not in table:
            table[name] = xr.Variable(own.dims, cells_of(own, True)).set_dims(sizes).values.ravel()
    return table


def _cell(coordinate: xr.DataArray, label: str) -> str:
    return label if coordinate.dtype.kind in "biufM" else as_text(label)


def _names(arrays: Arrays) -> list[str]:
    names = [
        " ".join([str(array.name), *(f"{dim}={label}" for dim, label in labels.items())])
        for array in arrays
        for labels in map_labels(array)
    ]
    return [re.sub(r"[\x00-\x1f]", " ", name) for name in names]  # XML cannot hold these


def _stored_dtype(arrays: Arrays) -> np.dtype:
    """Numbers take at least 16 bits, and are never narrowed."""
    dtype = np.result_type(*(array.dtype for array in arrays))
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return np.result_type(dtype, {"i": np.int16, "f": np.float32}.get(dtype.kind, dtype))


def _narrow_dtype(arrays: Arrays) -> np.dtype:
    """GIFTI and MGH have no types of 64 bits."""
    return np.dtype(np.float32 if _stored_dtype(arrays).kind == "f" else np.int32)


def _volumes(arrays: Arrays, grid: Grid, dtype: np.dtype) -> Iterator[np.ndarray]:
    for array in arrays:
        volume = np.full(grid["shape"], _outside(array), dtype)
        for _, piece in pieces(array):
            rows = piece.to_numpy().reshape(math.prod(piece.shape[:-1]), piece.shape[-1])
            for values in _converted(rows, dtype, array.name):
                volume.ravel()[array["target"].to_numpy()] = values
                yield volume


def _outside(array: xr.DataArray) -> float:
    """Viewers expect zeros outside the brain, but a p-value of 0 would pass any threshold."""
    return outside_value(array, 1 if array.name in P_VALUES else 0)


def _converted(values: np.ndarray, dtype: np.dtype, name: object) -> np.ndarray:
    with np.errstate(over="ignore"):  # a penalty beyond float32 is as good as infinite
        converted = values.astype(dtype, copy=False)
    if dtype.kind == "i" and not np.array_equal(converted, values):
        raise InputError(f"{name!r} is too large for this format's integers. Give it as floats.")
    return converted


def _series_shape(arrays: Arrays, grid: Grid) -> tuple[int, ...]:
    volumes = sum(math.prod(array.shape[:-1]) for array in arrays)
    return (*grid["shape"], *([volumes] if volumes > 1 else []))


def _write_nifti(arrays: Arrays, grid: Grid, file: IO[bytes]) -> None:
    nibabel, geometry = require("nibabel", "nifti"), grid["geometry"]
    shape, dtype = _series_shape(arrays, grid), _stored_dtype(arrays)
    header = nibabel.Nifti1Header() if max(shape) <= NIFTI1_LONGEST_AXIS else nibabel.Nifti2Header()
    header.set_data_dtype(dtype)
    header.set_data_shape(shape)
    header.set_qform(np.array(geometry["qform"]), geometry["codes"][0])
    header.set_sform(np.array(geometry["affine"]), geometry["codes"][1])
    header["xyzt_units"] = geometry["unit"]
    header.write_to(file)
    for volume in _volumes(arrays, grid, dtype):
        file.write(volume.tobytes("F"))


def _write_mgh(arrays: Arrays, grid: Grid, file: IO[bytes]) -> None:
    nibabel, geometry = require("nibabel", "nifti"), grid["geometry"]
    blank = np.broadcast_to(np.zeros((), _narrow_dtype(arrays)), _series_shape(arrays, grid))
    affine = affine_in_millimetres(geometry) if "affine" in geometry else np.eye(4)
    header = nibabel.MGHImage(blank, affine).header
    header.writehdr_to(file)
    file.write(bytes(header.get_data_offset() - file.tell()))
    for volume in _volumes(arrays, grid, header.get_data_dtype()):
        file.write(volume.tobytes("F"))
    header.writeftr_to(file)


def _write_gifti(arrays: Arrays, grid: Grid, file: IO[bytes]) -> None:
    gifti, geometry = require("nibabel", "nifti").gifti, grid["geometry"]
    cortex = f"Cortex{geometry['hemisphere'].title()}" if "hemisphere" in geometry else None
    structure = geometry.get("structure", cortex)
    image = gifti.GiftiImage(meta=gifti.GiftiMetaData({STRUCTURE: structure} if structure else {}))
    volumes = _volumes(arrays, grid, _narrow_dtype(arrays))
    for name, volume in zip(_names(arrays), volumes, strict=True):
        image.add_gifti_data_array(gifti.GiftiDataArray(volume.flatten(), meta={"Name": name}))
    file.write(image.to_bytes())


def _write_cifti(arrays: Arrays, grid: Grid, file: IO[bytes]) -> None:
    nibabel = require("nibabel", "nifti")
    cifti, packed = nibabel.cifti2, base64.b64decode(grid["geometry"]["cifti"])
    parser = cifti.parse_cifti2.Cifti2Parser()
    parser.parse(fptr=io.BytesIO(zlib.decompressobj().decompress(packed, LARGEST_CIFTI_XML)))
    names, places = _names(arrays), grid["shape"][0]
    axes = (cifti.ScalarAxis(names), parser.header.get_axis(1))

    header, dtype = nibabel.Nifti2Header(), _stored_dtype(arrays)
    header.set_data_dtype(dtype)
    header.set_data_shape((1, 1, 1, 1, len(names), places))
    intent = _cifti_kind(grid)[1]
    header.set_intent(intent, name=intent)
    header.extensions.append(
        cifti.Cifti2Extension.from_bytes(cifti.Cifti2Header.from_axes(axes).to_xml())
    )
    header.write_to(file)
    # In CIFTI the maps vary fastest, so the pieces are runs of places.
    step = max(1, chosen.BYTES_AT_ONCE // (8 * len(names)))
    for first in range(0, places, step):
        cells, rows = np.arange(first, min(first + step, places)), []
        for array in arrays:
            bare = array.reset_coords(drop=True).astype(dtype)
            piece = bare.reindex(target=cells, fill_value=_outside(array))
            rows.append(piece.to_numpy().reshape(-1, len(cells)))
        file.write(np.concatenate(rows).astype(dtype).tobytes("F"))
