"""Any library's data frame as pandas', with the keys that its index holds."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.errors import InputError
from fracdask.files.patterns import RunFile
from fracdask.labels.forms import is_default_index
from fracdask.labels.keys import Key, column_key, index_keys


class Table(NamedTuple):
    frame: pd.DataFrame
    keys: list[Key]  # what labels its rows, apart from its own columns
    picked: bool = False  # whether the user chose its columns by name
    parts: tuple[RunFile, ...] = ()  # if it was given as one for each run


def is_numeric(dtype: Any) -> bool:
    return dtype.kind in "biuf"


def numpy_dtypes(frame: pd.DataFrame) -> list[np.dtype]:
    """Each column's type, without pandas' marks for missing or sparse values."""
    plain = {d: getattr(d, "numpy_dtype", getattr(d, "subtype", d)) for d in set(frame.dtypes)}
    return [plain[d] if isinstance(plain[d], np.dtype) else np.dtype(object) for d in frame.dtypes]


def stored_index_keys(index: pd.Index) -> list[Key]:
    """A file without a column for the index reads back with a count, which was never in it."""
    if is_default_index(index) and index.name is None:
        return []
    return index_keys(index, written=True)


def as_table(source: Any) -> Table | None:
    """None for anything that is not a frame or a series."""
    if isinstance(source, pd.Series | pd.DataFrame):
        frame = pd.DataFrame(source).infer_objects()
        frame.attrs = source.attrs
        return Table(frame, index_keys(frame.index))
    if isinstance(source, np.ndarray | list | tuple) or hasattr(source, "dims"):
        return None
    if hasattr(source, "index") and hasattr(source, "compute"):  # Dask
        return as_table(source.compute())
    if hasattr(source, "collect_schema"):  # Polars, lazy or not
        source = source.lazy().collect()
    if hasattr(source, "to_pandas"):  # Polars or Arrow
        frame = pd.DataFrame(source.to_pandas()).infer_objects()
        return Table(frame, stored_index_keys(frame.index))
    if hasattr(source, "columns") or hasattr(source, "column_names"):
        raise InputError(
            f"The labels of a {type(source).__name__} cannot be read. Convert it to a pandas "
            "DataFrame or, if it has none, to a NumPy array."
        )
    return None


def keys_along(labelled: Any, dim: Any) -> list[Key]:
    others = [
        column_key(name, coordinate.to_index())
        for name, coordinate in labelled.coords.items()
        if coordinate.dims == (dim,) and name not in labelled.indexes
    ]
    return [*index_keys(labelled.indexes.get(dim)), *others]
