"""Tables: a long one has a row for each value, and a wide one a row for each target."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask.errors import InputError, a_few
from fracdask.extras import require
from fracdask.output.chosen import map_labels, runs_of_targets
from fracdask.output.drafts import Draft

ROWS_AT_ONCE = 500_000
MONTHS = "jan|feb|mar|march|apr|april|may|jun|june|jul|july|aug|sep|sept|oct|nov|dec"
# What a spreadsheet would run as a formula, or turn into a date, a number or a truth value.
REINTERPRETED = re.compile(
    rf"\s*[=+\-@].*|[\t\r].*|({MONTHS})[- ]?\d+|\d+[- ]?({MONTHS})|\s*\d[\d.,:/%e+\- ]*|true|false",
    re.IGNORECASE | re.DOTALL,
)


def as_text(label: Any) -> Any:
    return f"'{label}" if isinstance(label, str) and REINTERPRETED.fullmatch(label) else label


def long_frames(array: xr.DataArray, guard: bool) -> Iterator[pd.DataFrame]:
    array = array.transpose("target", ...)
    names = [*array.dims, *(name for name in array.coords if name not in array.dims)]
    for [piece] in runs_of_targets([array], ROWS_AT_ONCE):
        columns = {}
        for name in names:
            labels = xr.Variable(piece[name].dims, cells_of(piece[name], guard))
            columns[name] = labels.set_dims(dict(piece.sizes)).values.ravel()
        yield pd.DataFrame({**columns, array.name: cells_of(piece, guard).ravel()})


def wide_frames(arrays: Sequence[xr.DataArray], guard: bool) -> Iterator[pd.DataFrame]:
    arrays = [array.transpose("target", ...) for array in arrays]
    targets = arrays[0]["target"].variable
    others = [name for name in annotations_of(arrays[0]) if not targets.equals(arrays[0][name])]
    described = ["target", *others]
    names = [column_names(array) for array in arrays]
    header = pd.Index([*described, *(name for own in names for name in own)])
    if not header.is_unique:
        raise InputError(
            f"Several columns would be named {a_few(header[header.duplicated()])}. Rename a "
            "variable, or select each label once."
        )
    for pieces in runs_of_targets(arrays, ROWS_AT_ONCE):
        labels = pd.DataFrame({name: cells_of(pieces[0][name], guard) for name in described})
        values = [
            pd.DataFrame(cells_of(piece, guard).reshape(len(piece), -1), columns=own)
            for piece, own in zip(pieces, names, strict=True)
        ]
        yield pd.concat([labels, *values], axis=1)


def column_names(array: xr.DataArray) -> list[str]:
    """One for each map, such as coef_0.3_age."""
    return ["_".join([str(array.name), *labels.values()]) for labels in map_labels(array)]


def annotations_of(array: xr.DataArray) -> list[str]:
    return [str(n) for n, own in array.coords.items() if own.dims == ("target",) and n != "target"]


def cells_of(array: xr.DataArray, guard: bool) -> np.ndarray:
    is_plain = isinstance(array.dtype, np.dtype) or array.ndim != 1
    values = array.to_numpy() if is_plain else array.to_index().to_numpy(object)
    if values.dtype.kind not in "OUT":
        return values
    if hasattr(values.flat[0], "calendar"):  # no table has a type for these dates
        values = values.astype(str)
    values = values.astype(object)
    return np.asarray(np.frompyfunc(as_text, 1, 1)(values), object) if guard else values


def write_table(arrays: Sequence[xr.DataArray], draft: Draft, is_wide: bool) -> None:
    is_text = not draft.name.endswith(".parquet")
    frames = wide_frames(arrays, is_text) if is_wide else long_frames(arrays[0], is_text)
    (write_text if is_text else _write_parquet)(frames, draft)


def write_text(frames: Iterable[pd.DataFrame], draft: Draft) -> None:
    separator = "\t" if draft.name.removesuffix(".gz").endswith(".tsv") else ","
    with draft.open() as file:
        for index, frame in enumerate(frames):
            header = [as_text(column) for column in frame.columns] if index == 0 else False
            frame.to_csv(file, sep=separator, index=False, header=header, lineterminator="\r\n")


def _write_parquet(frames: Iterable[pd.DataFrame], draft: Draft) -> None:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    with draft.open() as file, ExitStack() as stack:
        writer = None
        for frame in frames:
            table = arrow.Table.from_pandas(frame, preserve_index=False)
            writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)
