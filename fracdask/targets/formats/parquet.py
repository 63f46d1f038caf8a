"""Targets in a Parquet file, or in a folder of them."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError
from fracdask.files.location import Location
from fracdask.files.tables import parquet
from fracdask.files.tables.columns import check_listed, perhaps_annotations
from fracdask.files.tables.frames import numpy_dtypes, stored_index_keys
from fracdask.numerics.arrays import Array
from fracdask.targets.formats.table import annotations_of, value_columns
from fracdask.targets.source import Axes, Box, Source
from fracdask.targets.table import TargetTable


class Part(NamedTuple):
    file: Location
    starts: Array  # the first row of each of its row groups in the whole table, and its end


class ParquetSource(Source):
    copies = 3

    def __init__(
        self, location: Location, parts: Sequence[Part], fields: Sequence[int], dtype: np.dtype
    ) -> None:
        self.locations, self.parts, self.fields, self.dtype = (location,), parts, fields, dtype
        self.shape = (int(parts[-1].starts[-1]), len(fields))
        self.chunks = (max(int(np.diff(part.starts).max(initial=1)) for part in parts), 1)
        self.read_dtype = np.result_type(dtype, np.float32)  # a null needs NaN

    def read(self, box: Box, log: ReadLog) -> Array:
        rows, fields = box[0], self.fields[box[1]]
        values = np.empty((len(fields), rows.stop - rows.start), self.read_dtype)
        for location, starts in self.parts:
            low, high = max(rows.start, starts[0]), min(rows.stop, starts[-1])
            if low >= high:
                continue
            first, last = np.searchsorted(starts, [low, high - 1], "right") - 1
            rows_here = values[:, low - rows.start : high - rows.start]
            with location.open() as file:
                found = parquet.read_fields(file, range(first, last + 1), fields)
                for own, column in zip(rows_here, found, strict=True):
                    own[:] = column.slice(low - starts[first], high - low).to_numpy()
        return values.T


class Fields(NamedTuple):
    schema: Any
    values: pd.Index  # the names of the columns of numbers
    positions: list[int]  # of those in the schema
    dtypes: list[np.dtype]
    loaded: list[str]  # those that may describe the rows

    @classmethod
    def of(cls, schema: Any, listed: Collection[str], where: Location) -> "Fields":
        empty = schema.empty_table().to_pandas()
        is_value = value_columns(empty, [name for name in listed if name in empty], where)
        is_named = empty.columns.isin(perhaps_annotations(empty.columns))
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        names = schema.names
        fields = np.flatnonzero([name not in indexes for name in names])
        loaded = dict.fromkeys(names[field] for field in fields[~is_value | is_named])
        dtypes = numpy_dtypes(empty.loc[:, is_value])
        return cls(schema, empty.columns[is_value], fields[is_value].tolist(), dtypes, list(loaded))


def open_parquet(location: Location, listed: Collection[str]) -> tuple[Source, Axes]:
    parts: list[Part] = []
    kinds: list[Fields] = []
    frames = {}
    for name, part in parquet.parts_of(location).items():
        with part.open() as file:
            opened = parquet.parquet_file(file)
            if not kinds or not opened.schema_arrow.equals(kinds[-1].schema):
                kinds.append(Fields.of(opened.schema_arrow, listed, part))
                parquet.check_alike(kinds[0].schema.names, kinds[-1].schema.names, part)
                parquet.check_alike(kinds[0].values, kinds[-1].values, part)
            frame = opened.read(kinds[0].loaded, use_pandas_metadata=True).to_pandas()
            groups = [opened.metadata.row_group(i).num_rows for i in range(opened.num_row_groups)]
        frames[name] = (
            frame if len(frame) == sum(groups) else pd.DataFrame(index=range(sum(groups)))
        )
        parts.append(Part(part, np.cumsum([parts[-1].starts[-1] if parts else 0, *groups])))
    described, values = parquet.joined_parts(frames), kinds[0].values
    check_listed(listed, [*values, *described.columns], location)
    if not len(values):
        raise InputError(f"{location} has no column of numbers.")
    dtypes = kinds[0].dtypes
    if len(kinds) > 1:  # a column of whole numbers has floats in a part with a gap
        dtypes = [np.result_type(*set(own)) for own in zip(*(k.dtypes for k in kinds), strict=True)]
    is_number = described.columns.isin(values)
    return TargetTable(
        ParquetSource(location, parts, kinds[0].positions, np.result_type(*set(dtypes))),
        values,
        described.index,
        stored_index_keys(described.index),
        annotations_of(described.loc[:, ~is_number], listed, location),
        location,
        dtypes,
        {name: pd.Index(column) for name, column in described.loc[:, is_number].items()},
    ).opened()
