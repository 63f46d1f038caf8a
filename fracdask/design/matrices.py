"""Take a small matrix, and its labels, out of whatever holds it."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.errors import InputError, a_few
from fracdask.labels import as_labels, flat_index
from fracdask.numerics.arrays import EPS64, precision_of
from fracdask.tables.reading import is_numeric, read_table, reading, why_not_numeric

ID_NAME = re.compile(
    r"(.*[\W_])?id|(sample|subject|subj|participant|patient|donor|cell|row)(id)?|index|unnamed: 0",
    re.IGNORECASE,
)


class LabelledMatrix(NamedTuple):
    values: Any
    rows: pd.Index | None = None
    columns: pd.Index | None = None
    precision: float = EPS64


def labelled_matrix(source: Any, what: str) -> LabelledMatrix:
    if isinstance(source, str | os.PathLike):
        source = _read(Path(source).expanduser(), what)
    if hasattr(source, "dims") and hasattr(source, "to_pandas") and len(source.dims) in (1, 2):
        source = _samples_first(source).to_pandas()
    if isinstance(source, pd.Series):
        source = source.to_frame()
    return _from_frame(source, what) if isinstance(source, pd.DataFrame) else LabelledMatrix(source)


def vector(source: Any, what: str) -> Any:
    """One value for each sample: a sequence, a file with one column, or "file:column"."""
    if not isinstance(source, str | os.PathLike):
        return source
    path, column = Path(source).expanduser(), None
    if ":" in path.name and not path.exists():
        name, _, column = path.name.partition(":")
        path = path.with_name(name)
    table = pd.DataFrame(_read(path, what))
    if column is None and table.shape[1] == 1:
        return table.iloc[:, 0].to_numpy()
    if column not in table.columns:
        raise InputError(
            f'For {what}, name one column of {path} as "{path.name}:COLUMN". '
            f"It has {a_few(table.columns, 10)}."
        )
    return table[column].to_numpy()


def _read(path: Path, what: str) -> Any:
    if path.suffix.lower() == ".npy":
        with reading(path):
            return np.load(path, allow_pickle=False)
    return read_table(path)


def _samples_first(array: Any) -> Any:
    if array.ndim == 2 and (array.dims[0] == "regressor" or array.dims[1] == "sample"):
        return array.T
    return array


def _from_frame(frame: pd.DataFrame, what: str) -> LabelledMatrix:
    if len(frame.columns) and len(frame) and _is_id(frame.iloc[:, 0]):
        frame = frame.iloc[:, 1:].set_axis(pd.Index(frame.iloc[:, 0]))
    dtypes = set(frame.dtypes)
    if not all(map(is_numeric, dtypes)):
        text = frame.loc[:, [not is_numeric(dtype) for dtype in frame.dtypes]]
        raise InputError(
            f"The {what} has columns that are not numbers: {a_few(text.columns)} "
            f"({why_not_numeric(text.iloc[:, 0])}). Correct, remove or encode them."
        )
    ids = [name for name in frame.columns if ID_NAME.fullmatch(str(name))]
    ids = [name for name in ids if _counts_things(frame[name].to_numpy(float, na_value=np.nan))]
    if ids:
        raise InputError(
            f"Column {a_few(ids)} of the {what} looks like an ID. Remove it, or rename it if it "
            "is a real covariate. Sample labels go in the first column, and must be unique."
        )
    precisions = [precision_of(getattr(dtype, "numpy_dtype", dtype)) for dtype in dtypes]
    values = frame.to_numpy(np.float64, na_value=np.nan)
    columns = flat_index(frame.columns)
    return LabelledMatrix(values, as_labels(frame.index), columns, max(precisions, default=EPS64))


def _is_id(column: pd.Series) -> bool:
    """Whether a first column labels the samples: unique, and either text or named like an ID."""
    if not column.is_unique or column.hasnans:
        return False
    if ID_NAME.fullmatch(str(column.name)):
        return not is_numeric(column.dtype) or _counts_things(column.to_numpy(float))
    # A column of numbers with a typing error in it is text too, but not a label.
    return not is_numeric(column.dtype) and bool(
        pd.to_numeric(column.astype(str), errors="coerce").isna().all()
    )


def _counts_things(values: np.ndarray) -> bool:
    """Whole numbers, other than those of an indicator."""
    return bool((values == np.round(values)).all() and np.abs(values).max(initial=0) > 1)
