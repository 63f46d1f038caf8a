"""Targets in tables: data frames, text files and Parquet. Annotations become coordinates."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fracdask.design.checks import real_array
from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError
from fracdask.files.location import Location
from fracdask.files.tables.columns import (
    check_listed,
    is_digits,
    is_mostly_numbers,
    perhaps_annotations,
)
from fracdask.files.tables.frames import as_table, is_numeric, numpy_dtypes, stored_index_keys
from fracdask.files.tables.parquet import parquet_file, read_fields
from fracdask.files.tables.text import layout_of, read_sheet, typed
from fracdask.labels.forms import counts_as_text
from fracdask.numerics.arrays import Array
from fracdask.targets.formats.arrays import array_source
from fracdask.targets.source import ArraySource, Axes, Box, Source
from fracdask.targets.table import TargetTable


def _is_value(frame: pd.DataFrame, listed: Collection[str], where: Any) -> Array:
    check_listed(listed, frame.columns, where)
    dtypes = frame.dtypes.to_numpy()
    if any(dtype.kind == "c" for dtype in set(dtypes)):
        raise InputError(f"The targets must be real numbers, but {where} has complex ones.")
    return np.array([is_numeric(dtype) for dtype in dtypes], bool) & ~frame.columns.isin(listed)


def _annotations(frame: pd.DataFrame, listed: Collection[str], where: Any) -> dict[Any, Any]:
    named = {*listed, *perhaps_annotations(frame.columns)}
    for name, column in frame.items():
        if name not in named and is_mostly_numbers(column):
            raise InputError(
                f"Column {name!r} of {where} holds numbers as text, or among text. Convert it "
                "or, if it describes the rows, list it in `annotations`."
            )
    return {name: pd.Index(column, tupleize_cols=False) for name, column in frame.items()}


def open_in_memory(values: Any, listed: Collection[str]) -> tuple[Source, Axes]:
    """Any library's data frame, or else an array."""
    if (table := as_table(values)) is None:
        source = array_source(values)
        return source, Axes.plain(len(source.shape))
    frame, where = table.frame, "the table of targets"
    named = perhaps_annotations(frame.columns)
    text = frame.select_dtypes(exclude="number").items()
    if digits := [n for n, column in text if n not in {*named, *listed} and is_digits(column)]:
        frame = frame.astype(dict.fromkeys(digits, np.int64))
    is_value = _is_value(frame, listed, where)
    values = frame if is_value.all() else frame.iloc[:, is_value]
    # An ID's type must not change the measurements', nor lose digits to theirs.
    exact = {name: pd.Index(c) for name, c in values.loc[:, values.columns.isin(named)].items()}
    plain = all(isinstance(dtype, np.dtype) for dtype in set(values.dtypes))
    array = values.to_numpy() if plain else values.to_numpy(np.float64, na_value=np.nan)
    return TargetTable(
        ArraySource(real_array(array, "targets")),
        values.columns,
        frame.index,
        table.keys,
        _annotations(frame.iloc[:, ~is_value], listed, where),
        where,
        numpy_dtypes(values),
        exact,
    ).opened()


def open_text(location: Location, listed: Collection[str]) -> tuple[Source, Axes]:
    with location.open() as file:
        layout = layout_of(file, str(location))
        names = layout.header
        check_listed(listed, names or [], location)
        named = perhaps_annotations(names or [])
        numeric, numbers, text = read_sheet(
            file, str(location), layout, set(listed), lambda name: name in named
        )
    source = ArraySource(numbers)
    source.locations = (location,)
    columns = {position: pd.Index(typed(cells)) for position, cells in text.items()}
    index: pd.Index = pd.RangeIndex(len(numbers))
    if names is None:
        labels: pd.Index = pd.RangeIndex(len(numeric))
        annotations = {f"column_{position}": cells for position, cells in columns.items()}
    else:
        labels = pd.Index([names[position] for position in numeric], dtype=object)
        annotations = {names[position]: cells for position, cells in columns.items()}
        if counts_as_text(labels):
            labels = pd.Index(np.arange(len(labels)))
        index = annotations.pop("", index)
    keys = stored_index_keys(index)
    return TargetTable(
        source, labels, index, keys, annotations, location, lacks_header=names is None
    ).opened()


class ParquetSource(Source):
    copies = 3

    def __init__(
        self, location: Location, fields: Sequence[int], dtype: np.dtype, groups: Sequence[int]
    ) -> None:
        self.locations, self.fields, self.dtype = (location,), fields, dtype
        self.starts = np.cumsum([0, *groups])
        self.shape = (int(self.starts[-1]), len(fields))
        self.chunks = (max(groups, default=1), 1)
        self.read_dtype = np.result_type(dtype, np.float32)  # a null needs NaN

    def read(self, box: Box, log: ReadLog) -> Array:
        rows, columns = box
        first, last = np.searchsorted(self.starts, [rows.start, rows.stop - 1], "right") - 1
        with self.locations[0].open() as file:
            found = read_fields(file, range(first, last + 1), self.fields[columns])
        wanted = (rows.start - self.starts[first], rows.stop - rows.start)
        return np.array([c.slice(*wanted).to_numpy() for c in found], self.read_dtype).T


def open_parquet(location: Location, listed: Collection[str]) -> tuple[Source, Axes]:
    with location.open() as file:
        opened = parquet_file(file)
        schema = opened.schema_arrow
        empty = schema.empty_table().to_pandas()
        is_value = _is_value(empty, listed, location)
        is_named = empty.columns.isin(perhaps_annotations(empty.columns))
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        fields = np.flatnonzero([name not in indexes for name in schema.names])
        loaded = dict.fromkeys(schema.names[field] for field in fields[~is_value | is_named])
        described = opened.read(list(loaded), use_pandas_metadata=True).to_pandas()
        groups = [opened.metadata.row_group(i).num_rows for i in range(opened.num_row_groups)]
    if not is_value.any():
        raise InputError(f"{location} has no column of numbers.")
    index = described.index if len(described) == sum(groups) else pd.RangeIndex(sum(groups))
    values, dtypes = empty.columns[is_value], numpy_dtypes(empty.loc[:, is_value])
    dtype = np.result_type(*set(dtypes))
    source = ParquetSource(location, fields[is_value].tolist(), dtype, groups)
    is_number = described.columns.isin(values)
    return TargetTable(
        source,
        values,
        index,
        stored_index_keys(index),
        _annotations(described.loc[:, ~is_number], listed, location),
        location,
        dtypes,
        {name: pd.Index(column) for name, column in described.loc[:, is_number].items()},
    ).opened()
