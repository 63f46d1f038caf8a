"""The axes of an array that has CF's labels, from its file or from xarray."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.files.arrays.cf import decoded_text, stored_labels, unique_dims
from fracdask.files.arrays.stored import StoredArray, StoredGroup
from fracdask.labels.forms import text_of
from fracdask.targets.source import Axes, Coordinate


def stored_axes(array: StoredArray, groups: Sequence[StoredGroup]) -> Axes:
    bare = Axes(unique_dims(array.dims)) if any(array.dims) else Axes.plain(len(array.shape))
    coords = coordinates_of(stored_labels(array, groups, bare.dims))
    return replace(bare, coords=coords, units=units_in(array.attrs))


def units_in(attrs: Mapping[str, Any]) -> str:
    units = attrs.get("units")
    return text_of(units).strip() if isinstance(units, str | bytes) else ""


def coordinates_of(labelled: xr.Dataset | xr.DataArray) -> dict[str, Coordinate]:
    coords = {}
    for name, coordinate in labelled.coords.items():
        if not coordinate.ndim:
            continue
        is_index = name in labelled.dims and name in labelled.xindexes
        # The data of dates in a zone, or of periods, is a pandas array.
        is_dated = coordinate.ndim == 1 and not isinstance(coordinate.dtype, np.dtype)
        own = coordinate.to_index() if is_dated else coordinate.to_numpy()
        values: Any = labelled.indexes[name] if is_index else own
        if values.dtype.kind in "OS" and pd.api.types.infer_dtype(values) == "bytes":
            text = decoded_text(np.asarray(values))
            values = pd.Index(text, object) if isinstance(values, pd.Index) else text
        coords[str(name)] = Coordinate(tuple(map(str, coordinate.dims)), values, coordinate.attrs)
    return coords
