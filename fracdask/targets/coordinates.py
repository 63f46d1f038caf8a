"""Coordinates along `target`, from the axes that were flattened into it."""

import base64
import json
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fracdask.labels.dates import as_json
from fracdask.labels.forms import flat_index, is_dates, is_positional, storable, text_of
from fracdask.labels.selections import order_mark
from fracdask.numerics.arrays import Array
from fracdask.operations.variables import RESERVED
from fracdask.targets.columns import Columns
from fracdask.targets.source import Axes, Coordinate

# The attribute of `target` that says how many there were, if their labels are their positions.
NUMBERED = "numbered"
# Its attributes that describe the input's axes. Two fits on one grid agree in the first.
GRID, SAMPLE_AXIS = "grid", "sample_axis"
AFFINE = "affine"  # the attribute of `x` in a volume that `to_grid` made
MOST_KEPT_VALUES, MOST_KEPT_DATES = 2**22, 2**16
OF_STORAGE = re.compile(
    "_.*|CLASS|NAME|(DIMENSION|REFERENCE)_LIST|scale_factor|add_offset|missing_value|valid_.*"
    "|bounds|climatology|coordinates|label_type"
    "|data|maskandscale"  # SciPy keeps these among a variable's attributes
)
DIMS = ("target", "regressor", "sample", "component", "rank", "term")
TAKEN = {*RESERVED, *DIMS, "zarr.json"}


def target_coordinates(axes: Axes, columns: Columns) -> dict[str, Coordinate]:
    dims = tuple(dim for axis, dim in enumerate(axes.dims) if axis != columns.sample_axis)
    inherited = _of_a_result(axes)
    if (
        inherited
        and "target" in dims
        and math.prod(columns.grid) == columns.grid[dims.index("target")]
    ):
        dims = ("target",)  # without the one fraction that a prediction may have
    elif dims != ("target",):
        inherited = {}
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
        "coordinates": {
            name: _described(coordinate, name, columns)
            for name, coordinate in given.items()
            if name != "target" and (len(dims) > 1 or coordinate.attrs)
        },
    }
    attrs: dict[str, Any] = {NUMBERED: math.prod(columns.grid) if numbered else 0}
    if not numbered:
        attrs |= order_mark(target)
    if dims not in ((), ("target",)) or columns.cells is not None:
        attrs[GRID] = json.dumps(grid)
    if GRID in inherited:
        attrs |= {name: inherited[name] for name in (GRID, NUMBERED) if name in inherited}
    if samples := _sample_axis(axes, columns.sample_axis) or inherited.get(SAMPLE_AXIS):
        attrs[SAMPLE_AXIS] = samples
    coords = {
        coordinate_name(name): Coordinate(("target",), _unindexed(values))
        for name, values in along.items()
    }
    return {"target": Coordinate(("target",), target, attrs), **coords}


def _of_a_result(axes: Axes) -> Mapping[str, Any]:
    """The attributes of `target`, if the targets are predictions, residuals or the like."""
    attrs = axes.coords["target"].attrs if "target" in axes.coords else {}
    return attrs if NUMBERED in attrs else {}


def inherited_grid(axes: Axes) -> dict[str, Any]:
    return dict(json.loads(_of_a_result(axes).get(GRID, "{}")))


def geometry_of(axes: Axes) -> Mapping[str, Any]:
    return axes.geometry or inherited_grid(axes).get("geometry", {})


def restored_affine(axes: Axes) -> dict[str, Any]:
    """Of a volume that `to_grid` made, as a geometry."""
    attrs = axes.coords["x"].attrs if "x" in axes.coords else {}
    affine = np.ravel(attrs.get(AFFINE, ()))
    return {"affine": affine.reshape(4, 4)} if affine.size == 16 else {}


def _described(coordinate: Coordinate, name: str, columns: Columns) -> dict[str, Any]:
    """What `to_grid` cannot tell from a coordinate's values along `target`."""
    described = {"dims": coordinate.dims, "attrs": _descriptive(coordinate.attrs)}
    values = coordinate.values
    is_cut = columns.cells is not None and len(columns.grid) > 1 and coordinate.dims != (name,)
    if is_cut and values.dtype.kind in "iuf" and values.size <= MOST_KEPT_VALUES:
        stored = np.asarray(values)
        packed = base64.b64encode(zlib.compress(stored.tobytes(), 1)).decode()
        described |= {"dtype": stored.dtype.str, "values": packed}
    return described


def whole_values(described: Mapping[str, Any], shape: Sequence[int]) -> Array:
    """Of a coordinate that `_described` kept whole, because a mask cut it."""
    dtype = np.dtype(described["dtype"])
    size = dtype.itemsize * math.prod(shape)
    data = zlib.decompressobj().decompress(base64.b64decode(described["values"]), size)
    return np.frombuffer(data, dtype).reshape(shape)


def _sample_axis(axes: Axes, axis: int) -> str:
    """Its name, attributes and dates as JSON, or "" if it has none of its own."""
    dim = axes.dims[axis]
    if axes.table is not None or re.fullmatch(r"sample|dim_\d+", dim):
        return ""
    described: dict[str, Any] = {"dim": dim}
    if (coordinate := axes.coords.get(dim)) is not None:
        described["attrs"] = _descriptive(coordinate.attrs)
        if is_dates(coordinate.values) and len(coordinate.values) <= MOST_KEPT_DATES:
            described["dates"] = as_json(coordinate.values)
    return json.dumps(described)


def _descriptive(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The text and numbers that still hold once the values are decoded, as JSON has them."""
    kept = {}
    for name, value in attrs.items():
        if OF_STORAGE.fullmatch(str(name)):
            continue
        if isinstance(value, str | bytes):
            kept[str(name)] = text_of(value)
        elif isinstance(value, int | float | np.generic | np.ndarray | list | tuple):
            items = np.asarray(value, object).ravel().tolist()
            if items and all(isinstance(item, int | float | np.number) for item in items):
                kept[str(name)] = np.array(items).squeeze().tolist()
    return kept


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
