"""The `obs` and `var` tables of a stored AnnData."""

import warnings
from typing import Any

import pandas as pd

from fracdask.errors import InputError, a_few
from fracdask.extras import require
from fracdask.labels.forms import text_of
from fracdask.numerics.arrays import dense


def read_frames(group: Any, path: str, raw: bool = False) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`obs`, and the `var` of the main matrix or of the raw one, from an open file or group."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of old layouts, which read correctly
        anndata = require("anndata", "anndata")
        if "encoding-type" in group["obs"].attrs:
            var = group["raw/var" if raw else "var"]
            return anndata.io.read_elem(group["obs"]), anndata.io.read_elem(var)
        if hasattr(group, "store"):
            opened = anndata.read_zarr(group)
        else:
            opened = anndata.read_h5ad(path, backed="r")
            opened.file.close()
        return opened.obs, (opened.raw if raw else opened).var


def is_anndata(group: Any) -> bool:
    if "encoding-type" in group.attrs:
        return text_of(group.attrs["encoding-type"]) == "anndata"
    return all(_is_table(group.get(key)) for key in ("obs", "var"))


def _is_table(item: Any) -> bool:
    """A group of columns or, before anndata 0.7, an array of records."""
    if hasattr(item, "dtype"):
        return item.dtype.names is not None
    return item is not None and "_index" in item.attrs


def read_embedding(group: Any, key: str, cells: pd.Index, where: object) -> pd.DataFrame:
    if key not in group:
        raise InputError(
            f"{where} has no {key!r}. Its obsm has {a_few(group.get('obsm', ()), 10)}."
        )
    values = require("anndata", "anndata").io.read_elem(group[key])
    if isinstance(values, pd.DataFrame):
        return values
    frame = pd.DataFrame(dense(values), cells)
    return frame.add_prefix(key.removeprefix("obsm/") + "_")
