"""The labels of an array, by the CF conventions that NetCDF, HDF5, Zarr and xarray share."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.files.arrays.packed import Packing
from fracdask.files.arrays.stored import StoredArray, StoredGroup, listed_coordinates
from fracdask.labels.calendars import interval_mark
from fracdask.labels.forms import text_of
from fracdask.numerics.arrays import Array


def stored_labels(
    array: StoredArray, groups: Sequence[StoredGroup], dims: Sequence[str]
) -> xr.Dataset:
    """`groups` are the one that holds the array and those above it, nearest first."""
    sizes = dict(zip(dims, array.shape, strict=True))
    coords = {}
    for group in groups:
        for name, member, along in _labels_in(group, array, sizes):
            shape, expected = member.shape[: len(along)], tuple(sizes[dim] for dim in along)
            if shape == expected and name not in coords:
                coords[name] = _read_labels(member, along)
                edges = group.arrays.get(text_of(member.attrs.get("bounds", "")))
                if edges is not None and " since " in coords[name].attrs.get("units", ""):
                    dated = (
                        _dated(xr.Variable(own.dims, own.values, coords[name].attrs))
                        for own in (coords[name], _read_labels(edges, unique_dims(edges.dims)))
                    )
                    coords[name].attrs |= interval_mark(*(own.values for own in dated))
            elif shape != expected and group is groups[0]:  # above, it is another dimension
                raise InputError(
                    f"The labels {name!r} have shape {shape}, but the array has {expected} along "
                    f"{along}. If its last records were never written, open the file with xarray "
                    "and give that. Otherwise correct the labels."
                )
    return xr.Dataset(coords={name: _dated(labels) for name, labels in coords.items()})


def _dated(labels: xr.Variable) -> xr.Variable:
    """Times in a unit that gives no dates, such as "seconds since onset", stay numbers."""
    try:
        return xr.coders.CFDatetimeCoder().decode(labels).load()
    except (ValueError, OverflowError):
        require("cftime", "hdf5")  # without which dates in other calendars fail too
        return labels


def labelled(values: Any, array: StoredArray, groups: Sequence[StoredGroup]) -> Any:
    """The array's decoded values, as a DataArray if its axes have names or labels."""
    dims = unique_dims(array.dims)
    labels = stored_labels(array, groups, dims)
    if not labels.coords and not any(array.dims):
        return values
    return xr.DataArray(values, labels.coords, dims)


def read_labelled(array: StoredArray, groups: Sequence[StoredGroup], netcdf: bool) -> Any:
    if not array.is_text:
        stored = np.asarray(array.read(), array.dtype.newbyteorder("="))
        packing = Packing.from_attributes(array.attrs, stored.dtype, netcdf)
        return labelled(packing.decode(stored), array, groups)
    axes = len(array.dims) - (array.dtype == "S1" and len(array.dims) > 1)
    text = _read_labels(array, unique_dims(array.dims[:axes])).values
    return labelled(text, array._replace(dims=array.dims[:axes], shape=text.shape), groups)


def unique_dims(names: Sequence[str | None]) -> tuple[str, ...]:
    """An axis without a name, or with that of an earlier one, is known by its number."""
    dims: list[str] = []
    for axis, name in enumerate(names):
        dim = name if name and name not in dims else f"dim_{axis}"
        while dim != name and dim in names:
            dim += "_"
        dims.append(dim)
    return tuple(dims)


def _labels_in(
    group: StoredGroup, array: StoredArray, sizes: Mapping[str, int]
) -> Iterator[tuple[str, StoredArray, tuple[str, ...]]]:
    """The members that label the array, each with its name and its axes."""
    paths = [*listed_coordinates(array.attrs), *listed_coordinates(group.attrs)]
    listed = set(map(posixpath.basename, paths))
    for name, member in group.arrays.items():
        own = _label_dims(member, array)
        lies_along = bool(own) and None not in own and set(own) <= set(array.dims)
        # Text along an axis labels it, whether or not the file says so.
        is_label = name in listed or (member.is_text and len(own) == 1)
        if name in array.dims and own in ((name,), (None,)):
            for dim, given in zip(sizes, array.dims, strict=True):
                if given == name:
                    yield dim, member, (dim,)
        elif name in listed and own == (None,):
            yield name, member, (_axis_of_length(name, member, sizes),)
        elif lies_along and is_label:
            yield name, member, tuple(map(str, own))


def _label_dims(member: StoredArray, array: StoredArray) -> tuple[str | None, ...]:
    """Without the last axis of a character array, which runs along each string."""
    if member.dtype != "S1" or not member.dims:
        return member.dims
    last = member.dims[-1]
    runs_along_text = len(member.dims) > 1 if last is None else last not in array.dims
    return member.dims[:-1] if runs_along_text else member.dims


def _axis_of_length(name: str, member: StoredArray, sizes: Mapping[str, int]) -> str:
    axes = [dim for dim, size in sizes.items() if size == member.shape[0]]
    if len(axes) != 1:
        raise InputError(
            f"The array lists {name!r} among its coordinates, but neither a dimension's name nor "
            "the length tells which axis it labels. Name the dimensions of both."
        )
    return axes[0]


def _read_labels(member: StoredArray, dims: tuple[str, ...]) -> xr.Variable:
    values, attrs = np.asarray(member.read()), member.attrs
    if member.is_text:
        if values.ndim > len(dims):  # characters, padded with zeros or, by Fortran, with spaces
            joined = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")
            values = np.strings.rstrip(joined[..., 0])
        return xr.Variable(dims, decoded_text(values, text_of(attrs.get("_Encoding", "utf-8"))))
    if values.dtype.kind in "iuf":
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        values = Packing.from_attributes(attrs, values.dtype).for_labels(values).decode(values)
    time = {key: text_of(np.ravel(attrs[key])[0]) for key in ("units", "calendar") if key in attrs}
    # HDF5's references to other arrays cannot be copied, as xarray copies attributes.
    own = {key: attrs[key] for key in attrs if key not in ("DIMENSION_LIST", "REFERENCE_LIST")}
    return xr.Variable(dims, values, own | time)


def decoded_text(values: Array, encoding: str = "utf-8") -> Array:
    return np.asarray(np.frompyfunc(text_of, 2, 1)(values.astype(object), encoding), object)
