"""Take a matrix, and its labels, out of whatever holds it."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.errors import InputError, a_few
from fracdask.labels import as_labels, flat_index
from fracdask.numerics.arrays import EPS64, precision_of
from fracdask.tables import matlab
from fracdask.tables.choosing import choose_variable
from fracdask.tables.columns import is_numeric, looks_like_id, with_sample_labels
from fracdask.tables.reading import read_table, reading


class LabelledMatrix(NamedTuple):
    values: Any
    rows: pd.Index | None = None
    columns: pd.Index | None = None
    precision: float = EPS64


def labelled_matrix(source: Any, what: str) -> LabelledMatrix:
    if isinstance(source, LabelledMatrix):
        return source
    if isinstance(source, str | os.PathLike):
        source = read_file(source)
    if hasattr(source, "dims") and hasattr(source, "to_pandas") and len(source.dims) in (1, 2):
        source = _samples_first(source).to_pandas()
    if isinstance(source, pd.Series):
        source = source.to_frame()
    return _from_frame(source, what) if isinstance(source, pd.DataFrame) else LabelledMatrix(source)


def vector(source: Any, what: str) -> Any:
    """One value for each sample: a sequence, a file with one column, or "file:column"."""
    if not isinstance(source, str | os.PathLike):
        return source
    table = pd.DataFrame(read_file(source))
    if table.shape[1] != 1:
        raise InputError(
            f'For {what}, name one column as "{Path(source).name}:COLUMN". The file has '
            f"{a_few(table.columns, 10)}."
        )
    return table.iloc[:, 0].to_numpy()


def read_file(source: str | os.PathLike[str]) -> Any:
    """An array or a table. "file:a,b" picks columns of a table, or a variable of a MATLAB file."""
    path, part = Path(source).expanduser(), None
    if ":" in path.name and not path.exists():
        name, _, part = path.name.partition(":")
        path = path.with_name(name)
    with reading(path):
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r", allow_pickle=False)
        if path.suffix.lower() == ".mat":
            with open(path, "rb") as file:
                remedy = f'Name one as "{path.name}:NAME"'
                return matlab.load(
                    file, choose_variable(matlab.shapes_in(file), part, path, remedy)
                )
    table = read_table(path)
    if part is None:
        return table
    wanted = [part] if part in table else [name.strip() for name in part.split(",")]
    if unknown := [name for name in wanted if name not in table]:
        raise InputError(
            f"{path} has no column {a_few(unknown)}. It has {a_few(table.columns, 10)}."
        )
    return table[wanted].set_axis(with_sample_labels(table).index)


def _samples_first(array: Any) -> Any:
    if array.ndim == 2 and (array.dims[0] == "regressor" or array.dims[1] == "sample"):
        return array.T
    return array


def _from_frame(frame: pd.DataFrame, what: str) -> LabelledMatrix:
    frame = with_sample_labels(frame.infer_objects()) if len(frame) else frame
    dtypes = set(frame.dtypes)
    if not all(map(is_numeric, dtypes)):
        text = frame.loc[:, [not is_numeric(dtype) for dtype in frame.dtypes]]
        first = text.iloc[:, 0]
        row = int(
            np.argmax(pd.to_numeric(first.astype(str), errors="coerce").isna() & first.notna())
        )
        raise InputError(
            f"The {what} has columns that are not numbers: {a_few(text.columns)} ({first.name!r} "
            f"has {str(first.iloc[row])!r} in row {row}). Correct, remove or encode them. A "
            "column of sample labels must have no repeats."
        )
    if ids := [name for name, column in frame.items() if looks_like_id(column)]:
        raise InputError(
            f"Column {a_few(ids)} of the {what} looks like an ID. Remove it, or rename it if it "
            "is a real covariate. A column of sample labels must have no repeats."
        )
    precisions = [precision_of(getattr(dtype, "numpy_dtype", dtype)) for dtype in dtypes]
    values = frame.to_numpy(np.float64, na_value=np.nan)
    columns = flat_index(frame.columns)
    return LabelledMatrix(values, as_labels(frame.index), columns, max(precisions, default=EPS64))
