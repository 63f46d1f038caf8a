"""Write arrays as NetCDF, on the input's grid, or as an AnnData."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.labels.forms import as_text
from fracdask.output import chosen
from fracdask.output.chosen import map_labels, pieces, refuse_text, runs_of_targets
from fracdask.output.drafts import Draft
from fracdask.output.tables import annotations_of, column_names
from fracdask.result.grid import grid_dims, grid_of, to_grid
from fracdask.store.layout import INPUT_FILES

Arrays = Sequence[xr.DataArray]
ROW = "<row>"
# What only fracdask reads.
BOOKKEEPING = ("grid", "sample_axis", "numbered", "order", "complete", "encoding", INPUT_FILES)


def write_netcdf(arrays: Arrays, draft: Draft, attrs: Mapping[str, Any]) -> None:
    """xarray writes the coordinates, and the values follow a piece at a time."""
    h5netcdf = require("h5netcdf", "hdf5")
    _check_names(arrays)
    refuse_text(arrays)
    grid = grid_of(arrays[0])
    if taken := {array.name for array in arrays} & set(grid_dims(grid) if grid else ()):
        raise InputError(f"{taken.pop()!r} is an axis of the grid. Give the array another name.")
    arrays = [array.transpose(..., "target") for array in arrays]
    # Placed once with the arrays' labels, and without reading their values.
    placed = to_grid(xr.Dataset({array.name: _outline(array) for array in arrays}))
    # `to_grid` leaves out the days that the targets' calendar lacks.
    rows = placed[ROW].to_numpy() if ROW in placed.coords else None
    placed = placed.drop_vars(ROW, errors="ignore")
    coords = {name: _for_netcdf(own) for name, own in placed.coords.items()}
    frame = xr.Dataset(coords=coords, attrs=_plain_attributes(attrs))
    encoding: dict[Any, Any] = {name: {"_FillValue": None} for name in frame.indexes}
    # As variables, because xarray would list them in an attribute of the whole file.
    frame.reset_coords().to_netcdf(draft.path, engine="h5netcdf", encoding=encoding)
    with h5netcdf.File(draft.path, "r+") as file:
        for array in arrays:
            outline = placed[array.name]
            for dim, size in outline.sizes.items():
                if dim not in file.dimensions:
                    file.dimensions[dim] = size
            dtype = np.dtype({"bool": "i1", "float16": "f4"}.get(outline.dtype.name, outline.dtype))
            fill = np.nan if dtype.kind == "f" else None
            variable = file.create_variable(array.name, outline.dims, dtype, fillvalue=fill)
            beside = " ".join(str(n) for n, own in outline.coords.items() if n not in own.dims)
            variable.attrs.update(_plain_attributes({**array.attrs, "coordinates": beside}))
            is_cut = rows is not None and len(rows) < array.sizes.get("sample", 0)
            _fill(variable, array.isel(sample=rows) if is_cut else array, grid)


def _outline(array: xr.DataArray) -> xr.DataArray:
    blank = da.zeros(array.shape, dtype=array.dtype, chunks=-1)
    rows = {ROW: ("sample", np.arange(array.sizes["sample"]))} if "sample" in array.dims else {}
    return array.copy(deep=False, data=blank).assign_coords(rows)


def _fill(variable: Any, array: xr.DataArray, grid: Mapping[str, Any]) -> None:
    bare = array.drop_vars(set(array.coords) - {"target"})
    is_spread = bool(grid and grid["numbered"])
    for index, piece in pieces(bare, math.prod(grid["shape"]) if is_spread else 0):
        values = to_grid(piece) if is_spread else piece
        variable[(*index, ...)] = values.to_numpy().astype(variable.dtype, copy=False)


def _for_netcdf(coordinate: xr.DataArray) -> xr.Variable:
    """NetCDF has no periods and no time zones."""
    values = coordinate.to_numpy()
    if values.dtype == object and isinstance(first := values.flat[0], pd.Period | pd.Timestamp):
        index = pd.Index(list(values.ravel()))
        dates = index.to_timestamp() if isinstance(first, pd.Period) else index.tz_convert(None)
        values = dates.to_numpy().reshape(values.shape)
    elif values.dtype == object and not hasattr(values.flat[0], "calendar"):
        values = as_text(values.ravel()).reshape(values.shape)
    return xr.Variable(coordinate.dims, values, _plain_attributes(coordinate.attrs))


def _plain_attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Text and numbers. Anything else becomes JSON."""
    plain = {}
    for name, value in attrs.items():
        if (
            name in BOOKKEEPING
            or str(name).startswith("_")
            or (isinstance(value, str) and not value)
        ):
            continue
        items = np.asarray(value, object).ravel().tolist()
        are_numbers = all(
            type(item) in (int, float) or isinstance(item, np.number) for item in items
        )
        is_plain = isinstance(value, str) or (items and are_numbers and np.ndim(value) < 2)
        plain[str(name).replace("/", "_")] = value if is_plain else json.dumps(value, default=str)
    return plain


def _check_names(arrays: Arrays) -> None:
    for name in (name for array in arrays for name in (array.name, *array.coords)):
        if "/" in str(name) or str(name) in ("", ".", "_index"):
            raise InputError(f"An HDF5 file cannot hold the name {name!r}. Rename it.")


def write_anndata(arrays: Arrays, draft: Draft, attrs: Mapping[str, Any]) -> None:
    """Maps go to `var`, values for each sample to `layers`, and the others to `varm`."""
    anndata, h5py = require("anndata", "anndata"), require("h5py", "anndata")
    _check_names(arrays)
    first = arrays[0]
    large = [
        array for array in arrays if array.size > array.sizes["target"] or "regressor" in array.dims
    ]
    single = [array for array in arrays if not any(array is own for own in large)]
    refuse_text(large)
    layers = [array for array in large if set(array.dims) == {"sample", "target"}]
    matrices = [array for array in large if set(array.dims) != {"sample", "target"}]
    names = _text_index(first, "target")
    columns = {name: _column(first[name]) for name in annotations_of(first)}
    columns = {name: own for name, own in columns.items() if not np.array_equal(own, names)}
    # As in a wide table, the one fraction of a fit is in its maps' names.
    columns |= {column_names(array)[0].replace("/", "_"): _column(array) for array in single}
    # A label may hold a slash, which the name of a column in HDF5 may not.
    uns: dict[str, Any] = {
        f"{array.name}_columns": np.array(
            ["_".join(own.values()) for own in map_labels(array)], object
        )
        for array in matrices
    }
    samples = _text_index(layers[0], "sample") if layers else pd.Index([], object)
    frames = {"obs": pd.DataFrame(index=samples), "var": pd.DataFrame(columns, names)}
    uns["fracdask"] = _plain_attributes(attrs)
    anndata.AnnData(**frames, uns=uns).write_h5ad(draft.path)
    with h5py.File(draft.path, "r+") as file:
        for group, own in (("varm", matrices), ("layers", layers)):
            for array in own:
                _write_matrix(file[group], array, is_layer=group == "layers")


def _text_index(array: xr.DataArray, dim: str) -> pd.Index:
    return pd.Index([str(label) for label in array.get_index(dim)], object)


def _column(array: xr.DataArray) -> np.ndarray:
    values = array.to_numpy().ravel()
    return values if values.dtype.kind in "biuf" else as_text(pd.Index(values).to_numpy(object))


def _write_matrix(group: Any, array: xr.DataArray, is_layer: bool) -> None:
    """As AnnData's specification has a dense array."""
    shape = (array.sizes["target"], array.size // array.sizes["target"])
    stored = group.create_dataset(array.name, shape[::-1] if is_layer else shape, array.dtype)
    stored.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    first = 0
    for [piece] in runs_of_targets([array], chosen.BYTES_AT_ONCE // 16):
        values = piece.transpose("target", ...).to_numpy().reshape(-1, shape[1])
        span = slice(first, first := first + len(values))
        stored[(..., span) if is_layer else span] = values.T if is_layer else values
