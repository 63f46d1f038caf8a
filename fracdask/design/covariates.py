"""The table that a formula's covariates come from."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from fracdask.design.matrices import read_file
from fracdask.errors import InputError
from fracdask.labels import counts_as_text
from fracdask.tables.annotations import read_obs
from fracdask.tables.columns import with_sample_labels


def covariate_table(table: Any) -> pd.DataFrame:
    """A DataFrame, a file, a dict of columns, or an AnnData's `obs`."""
    if isinstance(table, str | os.PathLike):
        is_anndata = Path(table).suffix.lower() in (".h5ad", ".zarr")
        table = read_obs(Path(table).expanduser()) if is_anndata else read_file(table)
    table = getattr(table, "obs", table) if not isinstance(table, pd.DataFrame) else table
    if not isinstance(table, pd.DataFrame | dict) or not len(frame := pd.DataFrame(table)):
        raise InputError("A formula needs a table with rows: a DataFrame, a file or an AnnData.")
    frame = frame.rename(columns=str)
    if counts_as_text(frame.index):
        frame = frame.reset_index(drop=True)
    return (
        frame
        if not isinstance(frame.index, pd.RangeIndex)
        else frame.set_axis(with_sample_labels(frame).index)
    )
