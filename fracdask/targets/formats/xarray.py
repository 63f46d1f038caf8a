"""xarray's DataArray, Dataset and DataTree."""

import os
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.files.arrays.packed import Packing
from fracdask.files.location import Location
from fracdask.files.tables.variables import NOT_DATA, choose_variable
from fracdask.labels.calendars import interval_mark
from fracdask.targets.formats.arrays import array_source
from fracdask.targets.formats.cf import coordinates_of, units_in
from fracdask.targets.source import Axes, Source

# xarray moves these from the attributes to the encoding once it has applied them.
DECODED_BY_XARRAY = {"scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"}


def open_data_array(array: xr.DataArray) -> tuple[Source, Axes]:
    packing = _packing(array)
    if array.chunks is None and "source" in array.encoding:  # still in its file
        array = array.chunk(array.encoding.get("preferred_chunks") or "auto")
    axes = Axes(tuple(map(str, array.dims)), coordinates_of(array), units=units_in(array.attrs))
    source = array_source(array.data, packing)
    path = array.encoding.get("source")
    if source.graphs and isinstance(path, str) and os.path.isfile(path):
        source.behind = (Location(path),)
    return source, axes


def open_dataset(dataset: xr.Dataset, variable: str | None) -> tuple[Source, Axes]:
    arrays = {str(name): array for name, array in dataset.data_vars.items()}
    shapes = {name: _shape(array) for name, array in arrays.items()}
    array = arrays[choose_variable(shapes, variable, "The Dataset")]
    return open_data_array(_with_labels(array, [dataset]))


def open_tree(tree: xr.DataTree, variable: str | None) -> tuple[Source, Axes]:
    found = {
        f"{node.relative_to(tree)}/{name}".removeprefix("./"): (node, array)
        for node in tree.subtree
        for name, array in node.data_vars.items()
    }
    shapes = {path: _shape(array) for path, (_, array) in found.items()}
    node, array = found[choose_variable(shapes, variable and variable.strip("/"), "The DataTree")]
    datasets = [group.to_dataset() for group in (node, *node.parents)]
    return open_data_array(_with_labels(array, datasets))


def _shape(array: xr.DataArray) -> tuple[int, ...]:
    return NOT_DATA if _is_text(array.variable) else array.shape


def _is_text(variable: xr.Variable) -> bool:
    if variable.dtype.kind == "O" and variable.ndim == 1:
        return pd.api.types.infer_dtype(variable.to_numpy()) in ("string", "bytes")
    return variable.dtype.kind in "SUT"


def _with_labels(array: xr.DataArray, datasets: Sequence[xr.Dataset]) -> xr.DataArray:
    """The labels that it has when read from a file: also text variables, and those from above."""
    for dataset in datasets:
        labels = {
            name: variable
            for name, variable in dataset.variables.items()
            if name not in array.coords
            and name != array.name
            and variable.sizes.items() <= array.sizes.items()
            and (name in dataset.coords or (variable.ndim == 1 and _is_text(variable)))
        }
        array = array.assign_coords(labels)
        for name, times in list(array.coords.items()):
            edges = dataset.variables.get(times.attrs.get("bounds", times.encoding.get("bounds")))
            if edges is not None and (mark := interval_mark(times.values, edges.values)):
                array = array.assign_coords({name: times.assign_attrs(mark).variable})
    return array


def _packing(array: xr.DataArray) -> Packing:
    """What xarray leaves undone: the valid range and the default fill value, or everything."""
    encoding = array.encoding
    # Arithmetic drops the encoding, but may keep attributes that no longer apply.
    if "dtype" not in encoding or array.dtype.kind not in "biuf":
        return Packing()
    # SciPy's reader of NetCDF-3 is the one that leaves no trace of itself.
    netcdf = "original_shape" in encoding or not encoding.keys() & {"source", "preferred_chunks"}
    if not encoding.keys() & DECODED_BY_XARRAY:
        return Packing.from_attributes(array.attrs, array.dtype, netcdf)
    attrs = {**array.attrs, **encoding, "missing_value": ()}  # those are NaN already
    if "_FillValue" in encoding:
        attrs["_FillValue"] = np.nan
    whole = Packing.from_attributes(attrs, np.dtype(encoding["dtype"]), netcdf)
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    return whole.remaining(array.dtype, scale, offset)
