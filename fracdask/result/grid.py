"""Put `target` back onto the axes of the input."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.labels.dates import from_json
from fracdask.result.sample_axis import with_sample_axis
from fracdask.targets.coordinates import AFFINE, GRID, coordinate_name, whole_values
from fracdask.targets.hemispheres import vertex_coordinates

_IT = "<the array>"  # its name in a Dataset, where no coordinate has it
# Whole numbers for which −1 can only mean "none".
MARKED_OUTSIDE = ("status", "influential_sample", "n_samples", "hrf")


def grid_of(array: xr.DataArray | xr.Dataset) -> dict[str, Any]:
    """Empty for the targets of a plain matrix."""
    if not isinstance(array, xr.DataArray | xr.Dataset) or "target" not in array.dims:
        raise InputError("Give a variable of a result that still has its `target` dimension.")
    grid = array["target"].attrs.get(GRID, "{}")
    if isinstance(array, xr.Dataset) and grid not in ("{}", array.encoding.get(GRID, grid)):
        raise InputError(
            "An array that was assigned to this result is from another grid, which has replaced "
            "the result's own. Fit both on one grid, or export each by itself."
        )
    return dict(json.loads(grid))


def cells_of_grid(array: xr.DataArray | xr.Dataset) -> pd.Index:
    cells = array.get_index("target")
    if not cells.is_unique:
        raise InputError("Some targets are selected twice, so they have no one place on the grid.")
    return cells


def outside_value(array: xr.DataArray, otherwise: float = np.nan) -> float:
    return -1 if array.dtype.kind == "i" and array.name in MARKED_OUTSIDE else otherwise


@documented
def to_grid(data_array: xr.DataArray | xr.Dataset) -> xr.DataArray | xr.Dataset:
    """Put `target` back onto the axes of the input.

    Parameters
    ----------
    data_array : xarray.DataArray or xarray.Dataset
        A result, or a variable of one that still has its `target`.

    Returns
    -------
    xarray.DataArray or xarray.Dataset
        With those axes and their coordinates in the place of `target`, and with `sample` named and
        dated as the input's. What a mask left out is NaN, or −1 in `status`.

    Examples
    --------
    >>> fracdask.to_grid(fracdask.fit_cv(X, Y.reshape(60, 2, 4)).cv_r2).shape
    (2, 4)
    """
    grid = grid_of(data_array)
    dataset = data_array if isinstance(data_array, xr.Dataset) else data_array.to_dataset(name=_IT)
    placed = with_sample_axis(_placed(dataset, grid, data_array), data_array["target"].attrs)
    if isinstance(data_array, xr.Dataset):
        return placed
    array = placed[_IT]
    array.name = data_array.name
    return array


def grid_dims(grid: dict[str, Any]) -> list[str]:
    return [dim if dim == "target" else coordinate_name(dim) for dim in grid["dims"]]


def _placed(dataset: xr.Dataset, grid: dict[str, Any], given: Any) -> xr.Dataset:
    if not grid:
        return dataset
    dims = grid_dims(grid)
    if grid["numbered"]:
        placed = _reshaped(dataset, grid, given)
    elif dims == ["target"]:
        return dataset
    else:
        placed = dataset.swap_dims(target=dims[0]).drop_vars("target")
    described = {coordinate_name(name): own for name, own in grid.get("coordinates", {}).items()}
    return placed.assign_coords(
        {
            name: placed[name].assign_attrs(own["attrs"]).variable
            for name, own in described.items()
            if name in placed.coords
        }
    )


def _reshaped(dataset: xr.Dataset, grid: dict[str, Any], given: Any) -> xr.Dataset:
    cells = cells_of_grid(dataset)
    sizes = dict(zip(grid_dims(grid), grid["shape"], strict=True))
    every = pd.RangeIndex(math.prod(grid["shape"]))

    def spread(array: xr.DataArray) -> xr.Variable:
        if "target" not in array.dims:
            return array.variable
        outside = outside_value(given if array.name == _IT else array)
        bare = array.drop_vars(set(array.coords) - {"target"})
        if bare.dtype.kind == "b" and len(cells) < len(every):
            bare = bare.astype(np.float32)
        blank = np.array("NaT", bare.dtype) if bare.dtype.kind in "mM" else outside
        filled = bare.reindex(target=every, fill_value="" if bare.dtype.kind in "OUT" else blank)
        axis = filled.dims.index("target")
        shape = (*filled.shape[:axis], *sizes.values(), *filled.shape[axis + 1 :])
        dims = (*filled.dims[:axis], *sizes, *filled.dims[axis + 1 :])
        return xr.Variable(dims, filled.data.reshape(shape), array.attrs)

    coords: dict[Any, Any] = {}
    for dim, (name, size) in zip(grid["dims"], sizes.items(), strict=True):
        labels = grid["labels"].get(dim)
        coords[name] = np.arange(size) if labels is None else from_json(labels)
    if "affine" in grid["geometry"] and not grid["geometry"].get("surface") and "x" in coords:
        coords["x"] = "x", coords["x"], {AFFINE: np.ravel(grid["geometry"]["affine"]).tolist()}
    if "hemispheres" in grid["geometry"]:
        whole = vertex_coordinates(grid["geometry"]["hemispheres"])
        coords |= {name: (own.dims, own.values) for name, own in whole.items()}
    described = {coordinate_name(name): own for name, own in grid.get("coordinates", {}).items()}
    for name in (str(name) for name in dataset.coords if name not in {*coords, "target"}):
        coordinate, own = dataset[name], described.get(name)
        if own is None or len(sizes) == 1:
            coords[name] = spread(coordinate)
        else:
            coords[name] = _on_own_axes(coordinate, own, sizes)
    arrays = {name: spread(array) for name, array in dataset.items()}
    return xr.Dataset(arrays, coords, dataset.attrs)


def _on_own_axes(
    along: xr.DataArray, described: dict[str, Any], sizes: dict[str, int]
) -> xr.Variable:
    """A coordinate such as a latitude (j, i), from its value at each target."""
    dims = [coordinate_name(dim) for dim in described["dims"]]
    shape = [sizes[dim] for dim in dims]
    if "values" in described:
        return xr.Variable(dims, whole_values(described, shape))
    places = dict(zip(sizes, np.unravel_index(along["target"], tuple(sizes.values())), strict=True))
    cells, first = np.unique(
        np.ravel_multi_index([places[d] for d in dims], shape), return_index=True
    )
    values = pd.Series(along.to_numpy()[first], cells, along.to_numpy().dtype)
    filled = values.reindex(
        range(math.prod(shape)), fill_value="" if values.dtype == object else None
    )
    return xr.Variable(dims, filled.to_numpy().reshape(shape))
