"""Coordinates along `target`, from the axes that were flattened into it."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd

from fracdask.io.columns import Columns
from fracdask.io.source import Axes, Coordinate
from fracdask.labels import flat_index, is_positional, storable
from fracdask.operations.variables import DESCRIPTIONS

RESERVED = {
    *DESCRIPTIONS,
    "target",
    "regressor",
    "sample",
    "component",
    "rank",
    "term",
    "zarr.json",
}


def target_coordinates(axes: Axes, columns: Columns) -> dict[str, Coordinate]:
    dims = tuple(dim for axis, dim in enumerate(axes.dims) if axis != columns.sample_axis)
    cells = pd.RangeIndex(columns.targets) if columns.cells is None else pd.Index(columns.cells)
    given = {name: c for name, c in axes.coords.items() if set(c.dims) <= set(dims)}
    if len(dims) <= 1:
        chosen = slice(None) if columns.cells is None else columns.cells
        along = {name: _labels(coordinate.values)[chosen] for name, coordinate in given.items()}
        labels = (
            along.pop("target", None)
            if dims == ("target",)
            else along.get(dims[0])
            if dims
            else None
        )
        target = cells if labels is None else pd.Index(labels, dtype=labels.dtype)
        if dims and dims != ("target",) and columns.cells is not None:
            along.setdefault(dims[0], target)
    else:
        target = cells
        indices = np.unravel_index(np.asarray(cells), columns.grid)
        along = {dim: index.astype(np.int32) for dim, index in zip(dims, indices, strict=True)}
        along |= {
            name: np.asarray(_labels(c.values))[tuple(indices[dims.index(dim)] for dim in c.dims)]
            for name, c in given.items()
        }
    coords = {
        coordinate_name(name): Coordinate(("target",), np.asarray(v)) for name, v in along.items()
    }
    numbered = target is cells
    if is_positional(target):
        target, numbered = pd.RangeIndex(len(target)), numbered or columns.cells is None
    grid = {
        "dims": dims,
        "shape": columns.grid,
        "numbered": numbered,  # whether `target` is the position in the grid
        "labels": {
            dim: _as_json(given[dim].values) for dim in dims if dim in given and len(dims) > 1
        },
        "geometry": dict(axes.geometry),
    }
    attrs = (
        {} if dims in ((), ("target",)) and columns.cells is None else {"grid": json.dumps(grid)}
    )
    return {"target": Coordinate(("target",), target, attrs), **coords}


def _as_json(values: pd.Index | np.ndarray) -> dict[str, Any]:
    labels = np.asarray(_labels(values))
    return {"dtype": labels.dtype.str, "text": labels.astype(str).tolist()}


def coordinate_name(name: str) -> str:
    """A name that is safe as a folder in a store, and that no result variable has."""
    safe = re.sub(r"[^\w.\-]", "_", name)
    taken = not safe or safe.lower() in RESERVED or safe.startswith(("_", "."))
    return f"target_{safe}" if taken else safe


def _labels(values: pd.Index | np.ndarray) -> pd.Index | np.ndarray:
    return flat_index(values) if isinstance(values, pd.Index) else storable(np.asarray(values))
