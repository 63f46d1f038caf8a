"""Labels along an axis, in the forms that a result can hold."""

import datetime
import sys
from typing import Any

import numpy as np
import pandas as pd

from fracdask.numerics.arrays import Array


def flat_index(index: pd.Index) -> pd.Index:
    """An index of numbers, dates or text, without a name."""
    if isinstance(index, pd.MultiIndex):
        return pd.Index(["_".join(map(str, levels)) for levels in index], dtype=object)
    if isinstance(index, pd.RangeIndex) or is_dates(index):
        return index.rename(None)
    if isinstance(index, pd.CategoricalIndex) and not index.hasnans:
        return flat_index(index.categories.take(index.codes))
    if index.dtype.kind in "iuf" and index.hasnans:  # pandas' own types have a mark of their own
        return pd.Index(index.to_numpy(np.float64, na_value=np.nan))
    values = storable(index.to_numpy())
    return pd.Index(values, dtype=values.dtype)


def is_dates(labels: Any) -> bool:
    """Timestamps, periods, Python's dates, or those of another calendar."""
    if labels.dtype.kind == "M" or isinstance(labels.dtype, pd.PeriodDtype):
        return True
    if labels.dtype != object or not labels.size:
        return False
    flat = np.asarray(labels).ravel()
    first = flat[0]
    is_date = type(first) is datetime.date or hasattr(first, "calendar")
    return is_date and all(type(label) is type(first) for label in flat)


def storable(values: Array) -> Array:
    """Numbers and dates as they are, and anything else as Python strings."""
    if values.dtype.kind in "biufm" or is_dates(values):
        return values
    if values.dtype == object and pd.api.types.infer_dtype(values, skipna=False) == "integer":
        return pd.to_numeric(values.ravel()).reshape(values.shape)
    return as_text(values)


def as_text(values: Array) -> Array:
    """Python strings, with "" for a missing value."""
    text = values.astype(object)
    if pd.api.types.infer_dtype(text, skipna=False) == "string":
        return text
    return np.where(pd.isna(text), "", np.frompyfunc(text_of, 1, 1)(text))


def text_of(value: object, encoding: str = "utf-8") -> str:
    return value.decode(encoding, "backslashreplace") if isinstance(value, bytes) else str(value)


def is_positional(index: pd.Index) -> bool:
    return index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))


def is_default_index(index: pd.Index) -> bool:
    """The count that pandas gives rows without labels."""
    return isinstance(index, pd.RangeIndex) and is_positional(index)


def counts_as_text(index: pd.Index) -> bool:
    """Whether the labels are "0", "1", "2", ..., as AnnData and pandas' files write positions."""
    return index[:1].tolist() == ["0"] and index.equals(pd.RangeIndex(len(index)).astype(str))


def label_bytes(labels: Any) -> int:
    """In memory, where each string is an object of its own."""
    if labels.dtype.kind != "O" or not len(labels):
        return int(labels.nbytes)
    probed = np.asarray(labels[:: max(1, len(labels) // 100)], object)
    return int(len(labels) * (8 + np.mean([sys.getsizeof(label) for label in probed])))


def as_labels(index: pd.Index | None) -> pd.Index | None:
    """The index, unless it only counts the rows."""
    return None if index is None or is_positional(index) else flat_index(index)
