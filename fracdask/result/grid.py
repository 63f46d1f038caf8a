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
from fracdask.targets.coordinates import coordinate_name


def grid_of(array: xr.DataArray | xr.Dataset) -> dict[str, Any]:
    """Empty for the targets of a plain matrix."""
    if not isinstance(array, xr.DataArray | xr.Dataset) or "target" not in array.dims:
        raise InputError("Give a variable of a result that still has its `target` dimension.")
    return dict(json.loads(array["target"].attrs.get("grid", "{}")))


def outside_value(array: xr.DataArray, otherwise: float = np.nan) -> float:
    return -1 if array.dtype.kind == "i" else otherwise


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
        With those axes in the place of `target`. What a mask left out is NaN, or −1 in `status`.

    Examples
    --------
    >>> fracdask.to_grid(fracdask.fit_cv(X, Y.reshape(60, 2, 4)).cv_r2).shape
    (2, 4)
    """
    grid = grid_of(data_array)
    if isinstance(data_array, xr.Dataset):
        arrays = {name: to_grid(a) if "target" in a.dims else a for name, a in data_array.items()}
        return xr.Dataset(arrays, attrs=data_array.attrs)
    if not grid:
        return data_array
    dims = [dim if dim == "target" else coordinate_name(dim) for dim in grid["dims"]]
    if not grid["numbered"]:
        if dims == ["target"]:
            return data_array
        return data_array.swap_dims(target=dims[0]).drop_vars("target")

    along = [
        name for name, c in data_array.coords.items() if "target" in c.dims and name != "target"
    ]
    every = pd.RangeIndex(math.prod(grid["shape"]))
    filled = data_array.drop_vars(along).reindex(target=every, fill_value=outside_value(data_array))
    axis = filled.dims.index("target")
    coords: dict[Any, Any] = {name: c for name, c in filled.coords.items() if name != "target"}
    for dim, name, size in zip(grid["dims"], dims, grid["shape"], strict=True):
        labels = grid["labels"].get(dim)
        coords[name] = np.arange(size) if labels is None else from_json(labels)
    return xr.DataArray(
        filled.data.reshape(*filled.shape[:axis], *grid["shape"], *filled.shape[axis + 1 :]),
        coords,
        (*filled.dims[:axis], *dims, *filled.dims[axis + 1 :]),
        data_array.name,
        data_array.attrs,
    )
