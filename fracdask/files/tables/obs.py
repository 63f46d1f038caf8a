"""The `obs` and `var` tables of a stored AnnData."""

import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from fracdask.extras import require
from fracdask.files.tables.text import reading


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


def read_obs(path: Path) -> pd.DataFrame:
    with reading(path):
        if path.is_dir():
            return read_frames(require("zarr", "anndata").open_group(path, mode="r"), str(path))[0]
        with require("h5py", "hdf5").File(path, "r") as file:
            return read_frames(file, str(path))[0]
