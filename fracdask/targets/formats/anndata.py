"""The matrices and labels of an AnnData, as h5ad or as Zarr."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fracdask.files.tables.obs import read_frames
from fracdask.files.tables.variables import SOME_MATRIX, choose_variable
from fracdask.labels.forms import counts_as_text, text_of
from fracdask.targets.formats.sparse import SparseSource
from fracdask.targets.source import Axes, Coordinate, Source

MATRIX_PATH = re.compile(r"(?:^|/)(raw/X|layers/[^/]+|X)$")


def matrix_key(path: str) -> str | None:
    """The end of an array's path, if an AnnData would keep a matrix there."""
    found = MATRIX_PATH.search(path)
    return found[1] if found else None


def anndata_axes(obs: pd.DataFrame, var: pd.DataFrame) -> Axes:
    coords = {str(name): Coordinate(("var",), column.to_numpy()) for name, column in var.items()}
    for dim, labels in (("obs", obs.index), ("var", var.index)):
        counting = counts_as_text(labels)
        coords[dim] = Coordinate((dim,), pd.RangeIndex(len(labels)) if counting else labels)
    notes = {name: pd.Index(column) for name, column in obs.items()}
    return Axes(("obs", "var"), coords, sample_axis=0, row_notes=notes)


def matrix_name(variable: str | None, layers: list[str], has: dict[str, bool], where: Any) -> str:
    """ "X", "raw" or "layers/NAME"."""
    names = [*(name for name, present in has.items() if present), *layers]
    wanted = {"raw/X": "raw", "raw.X": "raw"}.get(variable or "", variable)
    if wanted is not None:
        wanted = wanted.removeprefix("layers/")
    elif has["X"]:
        wanted = "X"
    chosen = choose_variable(dict.fromkeys(names, SOME_MATRIX), wanted, where)
    is_layer = chosen in layers and (not has.get(chosen) or str(variable).startswith("layers/"))
    return f"layers/{chosen}" if is_layer else chosen


def open_anndata(
    where: object, group: Any, variable: str | None, source_of: Callable[[str], Source]
) -> tuple[Source, Axes]:
    """`group` is an open HDF5 file or Zarr group, and `source_of` opens one of its arrays."""
    raw = next((key for key in ("raw/X", "raw.X") if key in group), None)
    layers = sorted(group["layers"]) if "layers" in group else []
    name = matrix_name(variable, layers, {"X": "X" in group, "raw": bool(raw)}, where)
    key = raw if name == "raw" and raw else name
    obs, var = read_frames(group, str(where), raw=name == "raw")
    attrs, shape = group[key].attrs, (len(obs), len(var))
    encoding = text_of(attrs.get("encoding-type", attrs.get("h5sparse_format", "")))
    if not encoding.startswith(("csr", "csc")):
        return source_of(key), anndata_axes(obs, var)
    values, indices = source_of(f"{key}/data"), source_of(f"{key}/indices")
    pointers = np.asarray(group[f"{key}/indptr"][...], np.int64)
    major = int(encoding.startswith("csc"))
    return SparseSource(values, indices, pointers, shape, major), anndata_axes(obs, var)
