"""Write a variable as a long table: one row for each value, target by target."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.extras import require

ROWS_AT_ONCE = 500_000
MONTHS = "jan|feb|mar|march|apr|april|may|jun|june|jul|july|aug|sep|sept|oct|nov|dec"
# What a spreadsheet would run as a formula, or turn into a date, a number or a truth value.
REINTERPRETED = re.compile(
    rf"\s*[=+\-@].*|[\t\r].*|({MONTHS})[- ]?\d+|\d+[- ]?({MONTHS})|\s*\d[\d.,:/%e+\- ]*|true|false",
    re.IGNORECASE | re.DOTALL,
)


def as_text(label: Any) -> Any:
    return f"'{label}" if isinstance(label, str) and REINTERPRETED.fullmatch(label) else label


def _frames(array: xr.DataArray, guard: bool) -> Iterator[pd.DataFrame]:
    array = array.transpose("target", ...)
    names = [*array.dims, *(name for name in array.coords if name not in array.dims)]
    step = max(1, ROWS_AT_ONCE * len(array) // array.size)
    # Whole chunks are loaded, so that none is read twice.
    chunk = 1 if array.chunks is None else array.chunks[0][0]
    width = -(-step // chunk) * chunk
    for first in range(0, len(array), width):
        loaded = array[first : first + width].compute()
        for start in range(0, len(loaded), step):
            piece, columns = loaded[start : start + step], {}
            for name in names:
                labels = xr.Variable(piece[name].dims, _cells(piece[name], guard))
                columns[name] = labels.set_dims(dict(piece.sizes)).values.ravel()
            yield pd.DataFrame({**columns, array.name: piece.values.ravel()})


def _cells(labels: xr.DataArray, guard: bool) -> np.ndarray:
    is_plain = isinstance(labels.dtype, np.dtype)
    values = labels.to_numpy() if is_plain else labels.to_index().to_numpy(object)
    if values.dtype.kind not in "OUT":
        return values
    if hasattr(values.flat[0], "calendar"):  # no table has a type for these dates
        values = values.astype(str)
    values = values.astype(object)
    return np.asarray(np.frompyfunc(as_text, 1, 1)(values), object) if guard else values


def write_text(array: xr.DataArray, file: IO[bytes], name: str) -> None:
    separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    for index, frame in enumerate(_frames(array, guard=True)):
        header = [as_text(column) for column in frame.columns] if index == 0 else False
        frame.to_csv(file, sep=separator, index=False, header=header, lineterminator="\r\n")


def write_parquet(array: xr.DataArray, file: IO[bytes], name: str) -> None:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    with ExitStack() as stack:
        writer = None
        for frame in _frames(array, guard=False):
            table = arrow.Table.from_pandas(frame, preserve_index=False)
            writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)
