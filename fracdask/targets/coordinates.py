"""Coordinates along `target`, from the axes that were flattened into it."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fracdask.labels.dates import as_json
from fracdask.labels.forms import flat_index, is_positional, storable
from fracdask.labels.selections import order_mark
from fracdask.numerics.arrays import Array
from fracdask.operations.variables import RESERVED
from fracdask.targets.columns import Columns
from fracdask.targets.source import Axes, Coordinate

# The attribute of `target` that says how many there were, if their labels are their positions.
NUMBERED = "numbered"
DIMS = ("target", "regressor", "sample", "component", "rank", "term")
TAKEN = {*RESERVED, *DIMS, "zarr.json"}


def target_coordinates(axes: Axes, columns: Columns) -> dict[str, Coordinate]:
    dims = tuple(dim for axis, dim in enumerate(axes.dims) if axis != columns.sample_axis)
    cells = pd.RangeIndex(columns.targets) if columns.cells is None else pd.Index(columns.cells)
    given = {name: c for name, c in axes.coords.items() if set(c.dims) <= set(dims)}
    if len(dims) == 1:
        labels, along = _along_one_axis(dims[0], given, columns.cells)
        target = cells if labels is None else pd.Index(labels, dtype=labels.dtype)
        numbered = labels is None or is_positional(pd.Index(given[dims[0]].values))
        if dims != ("target",) and columns.cells is not None:
            along.setdefault(dims[0], target)
    else:
        target, numbered = cells, True
        along = _along_a_grid(dims, given, np.asarray(cells), columns.grid) if dims else {}
    if is_positional(target):
        target = pd.RangeIndex(len(target))
    labelled = [dim for dim in dims if dim in given] if len(dims) > 1 else []
    grid = {
        "dims": dims,
        "shape": columns.grid,
        "numbered": numbered,  # whether `target` is the position in the grid
        "labels": {dim: as_json(_labels(given[dim].values)) for dim in labelled},
        "geometry": dict(axes.geometry),
    }
    attrs: dict[str, Any] = {NUMBERED: math.prod(columns.grid) if numbered else 0}
    if not numbered:
        attrs |= order_mark(target)
    if dims not in ((), ("target",)) or columns.cells is not None:
        attrs["grid"] = json.dumps(grid)
    coords = {
        coordinate_name(name): Coordinate(("target",), _unindexed(values))
        for name, values in along.items()
    }
    return {"target": Coordinate(("target",), target, attrs), **coords}


def _along_one_axis(
    dim: str, given: Mapping[str, Coordinate], cells: np.ndarray | None
) -> tuple[Any, dict[str, Any]]:
    """The axis's own labels, if any, and the coordinates to keep beside them."""
    values = {name: coordinate.values for name, coordinate in given.items()}
    values = levels_of(values.get(dim)) | values
    chosen = slice(None) if cells is None else cells
    along = {name: _labels(own)[chosen] for name, own in values.items()}
    labels = along.pop(dim, None) if dim == "target" else along.get(dim)
    return labels, along


def _along_a_grid(
    dims: tuple[str, ...], given: Mapping[str, Coordinate], cells: Array, shape: tuple[int, ...]
) -> dict[str, Any]:
    indices = dict(zip(dims, np.unravel_index(cells, shape), strict=True))
    along: dict[str, Any] = {dim: index.astype(np.int32) for dim, index in indices.items()}
    for name, coordinate in given.items():
        places = tuple(indices[dim] for dim in coordinate.dims)
        along[name] = _labels(coordinate.values)[places if len(places) > 1 else places[0]]
    return along


def levels_of(index: Any) -> dict[str, pd.Index]:
    """A MultiIndex is kept as joined text, with each of its levels as a coordinate beside it."""
    if not isinstance(index, pd.MultiIndex):
        return {}
    return {
        str(name or f"level_{level}"): index.get_level_values(level)
        for level, name in enumerate(index.names)
    }


def _unindexed(values: Any) -> Any:
    """NumPy has no type for periods, or for dates in a zone."""
    return np.asarray(values) if isinstance(values.dtype, np.dtype) else values.array


def coordinate_name(name: str) -> str:
    """A name that is safe as a folder in a store, and that no result variable has."""
    safe = re.sub(r"[^\w.\-]", "_", name)
    taken = not safe or safe.lower() in TAKEN or safe.startswith(("_", "."))
    return f"target_{safe}" if taken else safe


def _labels(values: pd.Index | np.ndarray) -> pd.Index | np.ndarray:
    if isinstance(values, np.ndarray):
        return storable(values)
    return flat_index(pd.Index(values))
