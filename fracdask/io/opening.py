"""`open_targets`: from whatever the user has to a source and its axes."""

import os
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from fracdask.design.checks import real_array
from fracdask.errors import InputError
from fracdask.io.choosing import choose_variable
from fracdask.io.location import Location
from fracdask.io.source import ArraySource, Axes, Coordinate, Source
from fracdask.io.targets import Targets
from fracdask.io.zarr_source import (
    axes_of,
    coordinates_of,
    location_of,
    open_zarr_source,
    packing_of,
)


def open_targets(
    source: Any,
    *,
    variable: str | None = None,
    sample_dim: str | int | None = None,
    mask: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Targets:
    """Open targets without reading their values.

    Args:
        source: An array, DataArray, DataFrame, path or URL.
        variable: The array to use, where the source holds several.
        sample_dim: The name or number of the sample axis, where it is not evident.
        mask: Selects targets. Its shape is that of the source without the sample axis.
        storage_options: Passed to fsspec for a URL.
    """
    if isinstance(source, Targets):
        return source
    opened, axes = _open(source, variable, storage_options)
    return Targets(opened, axes, sample_dim, None if mask is None else np.asarray(mask, bool))


def _open(source: Any, variable: str | None, options: Any) -> tuple[Source, Axes]:
    if isinstance(source, str | os.PathLike):
        return open_zarr_source(Location(source, options), variable)
    if isinstance(source, zarr.Array | zarr.Group):
        return _open_zarr_object(source, variable)
    if isinstance(source, xr.Dataset):
        shapes = {str(name): array.shape for name, array in source.data_vars.items()}
        source = source[choose_variable(shapes, variable, "The Dataset")]
    elif variable is not None:
        raise InputError(f"The targets are a single array, so they have no variable {variable!r}.")
    if isinstance(source, xr.DataArray):
        if source.chunks is None and "source" in source.encoding:  # still in its file
            source = source.chunk(source.encoding.get("preferred_chunks") or "auto")
        return _array(source.data), Axes(tuple(map(str, source.dims)), coordinates_of(source))
    if isinstance(source, pd.Series | pd.DataFrame):
        frame = pd.DataFrame(source)
        coords = {
            "row": Coordinate(("row",), frame.index),
            "column": Coordinate(("column",), frame.columns),
        }
        return _array(frame.to_numpy()), Axes(("row", "column"), coords)
    opened = _array(source)
    return opened, Axes.plain(len(opened.shape))


def _array(values: Any) -> Source:
    if not isinstance(values, da.Array):
        return ArraySource(real_array(values, "targets"))
    if np.isnan(values.shape).any():
        raise InputError("The Dask array's shape is unknown. Call its compute_chunk_sizes() first.")
    return ArraySource(values)


def _open_zarr_object(node: zarr.Array | zarr.Group, variable: str | None) -> tuple[Source, Axes]:
    if (location := location_of(node)) is not None:
        return open_zarr_source(location, variable)
    group = None
    if isinstance(node, zarr.Group):
        shapes = {name: array.shape for name, array in node.arrays()}
        group, node = node, node[choose_variable(shapes, variable, "The Zarr group")]
    assert isinstance(node, zarr.Array)
    packing = packing_of(node)
    values = da.from_array(node, chunks=node.chunks, name=False)
    decoded = values.map_blocks(packing.decode, dtype=packing.decoded_dtype(node.dtype))
    return ArraySource(decoded), axes_of(node, group)
