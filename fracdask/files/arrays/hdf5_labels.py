"""The names and labels of an HDF5 dataset's axes, from its dimension scales and its neighbours."""

import posixpath
from collections import ChainMap
from typing import Any

import numpy as np

from fracdask.extras import require
from fracdask.files.arrays.cf import unique_dims
from fracdask.files.arrays.stored import StoredArray, StoredGroup, lineage, listed_coordinates
from fracdask.labels.forms import text_of

BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def is_dataset(item: Any) -> bool:
    return hasattr(item, "is_scale")


def is_netcdf(dataset: Any) -> bool:
    """Files from before NetCDF 4.4.1 show it only in their dimensions."""
    scales = [scale for dim in dataset.dims for scale in dim.values()]
    return any(name in dataset.file.attrs for name in ("_NCProperties", "_nc3_strict")) or any(
        "_Netcdf4Dimid" in scale.attrs or _is_bare(scale) for scale in scales
    )


def stored_array(dataset: Any) -> StoredArray:
    dtype = dataset.dtype
    if dtype.kind == "O" and require("h5py", "hdf5").check_string_dtype(dtype):
        dtype = np.dtype(str)
    shape = dataset.shape or ()
    return StoredArray(_dims(dataset), shape, dtype, dataset.attrs, lambda: dataset[...])


def stored_group(group: Any) -> StoredGroup:
    """Without other files' arrays, which label none of this file's axes."""
    arrays = {
        name: stored_array(item)
        for name, item in group.items()
        if is_dataset(item) and item.file == group.file and not _is_bare(item)
    }
    return StoredGroup(group.attrs, arrays)


def described(dataset: Any) -> tuple[StoredArray, list[StoredGroup]]:
    """The array, and the groups that may label it."""
    array = stored_array(dataset)
    if not any(array.dims) and not listed_coordinates(array.attrs):
        return array, []
    places = lineage(dataset.parent.name.strip("/"))
    own, *above = (stored_group(dataset.file["/" + place]) for place in places)
    # Attached scales and listed coordinates may lie anywhere in the file.
    arrays, listed = dict(own.arrays), listed_coordinates(array.attrs)
    for path in listed:
        item = dataset.file.get(posixpath.normpath(posixpath.join(dataset.parent.name, path)))
        if is_dataset(item) and not _is_bare(item):
            arrays[_name(item)] = stored_array(item)
    dims = list(array.dims)
    for axis, dim in enumerate(unique_dims(array.dims)):
        scales = [scale for scale in dataset.dims[axis].values() if not _is_bare(scale)]
        for number, scale in enumerate(scales):
            member = stored_array(scale)
            name = _name(scale) if number else dim
            arrays[name] = member._replace(dims=(dim, *member.dims[1:]))
            dims[axis] = dim
            listed.append(name)
    attrs = ChainMap({"coordinates": " ".join(listed)}, dataset.attrs)
    array = array._replace(dims=tuple(dims), attrs=attrs)
    return array, [own._replace(arrays=arrays), *above]


def _name(item: Any) -> str:
    return str(posixpath.basename(item.name))


def _is_bare(dataset: Any) -> bool:
    return text_of(dataset.attrs.get("NAME", "")).startswith(BARE_DIMENSION)


def _dims(dataset: Any) -> tuple[str | None, ...]:
    if not dataset.shape:
        return ()
    if dataset.is_scale:  # has no scales itself, and several axes only as a character array
        return (_name(dataset), *(None,) * (dataset.ndim - 1))
    return tuple(_name(dim[0]) if len(dim) else dim.label or None for dim in dataset.dims)
