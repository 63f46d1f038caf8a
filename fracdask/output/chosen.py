"""The arrays that the user chose to export or to plot, and their values a piece at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import dask
import numpy as np
import xarray as xr

from fracdask.errors import InputError, a_few

BYTES_AT_ONCE = 2**28
UNNAMED = "value"


def chosen_arrays(
    source: xr.Dataset | xr.DataArray, names: Sequence[Any], selection: Mapping[str, Any]
) -> list[xr.DataArray]:
    """Each has a name, and keeps the dimensions that the selection narrows."""
    if isinstance(source, xr.DataArray):
        if "target" not in source.dims:
            raise InputError(
                f"This array has the dimensions {a_few(source.dims) or 'of a single number'}, and "
                "no `target`. Give it as it was before `to_grid`, and select targets with a list."
            )
        is_free = source.name is not None and source.name not in source.dims
        arrays = [source.rename(str(source.name) if is_free else UNNAMED)]
    else:
        offered = [
            n for n, own in source.variables.items() if "target" in own.dims and n != "target"
        ]
        offered.sort(key=lambda name: name in source.coords)
        if absent := [name for name in names if name not in offered]:
            raise InputError(
                f"This result has no {absent[0]!r} for each target. It has {a_few(offered, 12)}."
            )
        arrays = [source[name].rename(str(name)) for name in names]
    every = list(dict.fromkeys(dim for array in arrays for dim in array.dims))
    selectable = {*every, *(name for array in arrays for name in _along_one_dim(array))}
    if unknown := [dim for dim in selection if dim not in selectable]:
        what = " or ".join(str(array.name) for array in arrays)
        raise InputError(f"{what} has no dimension {unknown[0]!r}. It has {a_few(every)}.")
    own_names = [array.name for array in arrays]
    return [selected(a.drop_vars(own_names, errors="ignore"), selection) for a in arrays]


def _along_one_dim(array: xr.DataArray) -> list[Any]:
    return [name for name, own in array.coords.items() if own.ndim == 1]


def selected(array: xr.DataArray, selection: Mapping[str, Any]) -> xr.DataArray:
    """By dimensions, or by coordinates such as a trial's condition."""
    for name, wanted in selection.items():
        if name not in (*array.dims, *_along_one_dim(array)):
            continue
        index, labels = array[name].to_index(), np.atleast_1d(wanted)
        found = (index.astype(str) if labels.dtype.kind == "U" else index).get_indexer_for(labels)
        if (found < 0).any() or not len(found):
            raise InputError(
                f"{name} must be among {a_few(index.unique(), 25)}, not {a_few(labels)}."
            )
        array = array.isel({array[name].dims[0]: found})
    if not array.size:
        raise InputError("The selection is empty, so there is nothing to show or to export.")
    return array


def refuse_text(arrays: Sequence[xr.DataArray]) -> None:
    for array in arrays:
        if array.dtype.kind not in "biuf":
            raise InputError(
                f"{array.name!r} holds values of type {array.dtype}, and a map needs real numbers. "
                "Export it as a table."
            )


def map_labels(array: xr.DataArray) -> list[dict[str, str]]:
    """For each map, in order, its label along each dimension but `target`."""
    dims = [str(dim) for dim in array.dims if dim != "target"]
    labels = [[str(label) for label in array[dim].to_numpy()] for dim in dims]
    return [dict(zip(dims, own, strict=True)) for own in product(*labels)]


def pieces(array: xr.DataArray, cells: int = 0) -> Iterator[tuple[tuple[Any, ...], xr.DataArray]]:
    """Whole maps, as many as memory allows at `cells` values each, and their index in the array.

    `target` must be its last dimension.
    """
    size = math.prod(array.shape[:-1]) * max(array.shape[-1], cells) * array.dtype.itemsize
    if size <= BYTES_AT_ONCE or array.ndim == 1:
        yield (), array.compute()
        return
    step = BYTES_AT_ONCE * len(array) // size
    for first in range(0, len(array), max(step, 1)):
        index = slice(first, min(first + step, len(array))) if step else first
        for within, piece in pieces(array[index], cells):
            yield (index, *within), piece


def runs_of_targets(arrays: Sequence[xr.DataArray], values: int) -> Iterator[list[xr.DataArray]]:
    """All the arrays, for as many targets at a time as have about this many values together."""
    targets = arrays[0].sizes["target"]
    step = max(1, values * targets // sum(array.size for array in arrays))
    # Whole chunks are loaded, so that none is read twice.
    chunk = max(a.chunksizes["target"][0] if a.chunks else 1 for a in arrays)
    width = -(-step // chunk) * chunk
    for first in range(0, targets, width):
        part = [array.isel(target=slice(first, first + width)) for array in arrays]
        loaded = dask.compute(*part)
        for start in range(0, loaded[0].sizes["target"], step):
            yield [array.isel(target=slice(start, start + step)) for array in loaded]
