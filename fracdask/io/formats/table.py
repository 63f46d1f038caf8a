"""Targets in tables: DataFrames, text files and Parquet. Annotation columns become coordinates."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fracdask.design.checks import real_array
from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.io.location import Location
from fracdask.io.source import ArraySource, Axes, Box, Coordinate, Source
from fracdask.labels import as_labels, counts_as_text
from fracdask.numerics.arrays import Array
from fracdask.tables.columns import annotation_names, is_numeric
from fracdask.tables.reading import header_of, joined_text, row_index, sheets


def _axes(index: pd.Index, names: pd.Index, annotations: Mapping[Any, Array], where: Any) -> Axes:
    """Without an index of its own, a table's rows are labelled by its first annotation."""
    if not len(names):
        raise InputError(f"{where} has no column of numbers.")
    if as_labels(index) is None and annotations:
        index = pd.Index(next(iter(annotations.values())))
    coords = {str(name): Coordinate(("row",), values) for name, values in annotations.items()}
    coords |= {"row": Coordinate(("row",), index), "column": Coordinate(("column",), names)}
    bare = as_labels(index) is None and as_labels(names) is None
    return Axes(("row", "column"), coords, sample_axis=0 if bare else None)


def _is_value(frame: pd.DataFrame, listed: Collection[str], where: Any) -> Array:
    named = annotation_names(frame.columns.tolist(), listed, where)
    kinds = zip(frame.columns, frame.dtypes, strict=True)
    return np.array([is_numeric(dtype) and name not in named for name, dtype in kinds], bool)


def _annotations(frame: pd.DataFrame, listed: Collection[str], where: Any) -> dict[Any, Array]:
    named = annotation_names(frame.columns.tolist(), [n for n in listed if n in frame], where)
    for name, column in frame.items():
        if name not in named and (
            column.dtype == object or isinstance(column.dtype, pd.StringDtype)
        ):
            numbers = pd.to_numeric(column.dropna()[:1000], errors="coerce")
            if 2 * numbers.notna().sum() > len(numbers):
                raise InputError(
                    f"Column {name!r} of {where} holds numbers as text, or among text. Convert it "
                    "or, if it describes the targets, list it in `annotations`."
                )
    return {name: column.to_numpy() for name, column in frame.items()}


def open_frame(frame: pd.DataFrame, listed: Collection[str]) -> tuple[Source, Axes]:
    frame, where = frame.infer_objects(), "the table of targets"
    is_value = _is_value(frame, listed, where)
    values = frame if is_value.all() else frame.iloc[:, is_value]
    axes = _axes(
        frame.index, values.columns, _annotations(frame.iloc[:, ~is_value], listed, where), where
    )
    plain = all(isinstance(dtype, np.dtype) for dtype in set(values.dtypes))
    array = values.to_numpy() if plain else values.to_numpy(np.float64, na_value=np.nan)
    return ArraySource(real_array(array, "targets")), axes


def open_text(location: Location, listed: Collection[str]) -> tuple[Source, Axes]:
    """Text cannot be read by target, so its numbers go once to a file that vanishes with us."""
    with location.open() as file:
        named = annotation_names(header_of(file, str(location)), listed, location)
    text, rows = [], 0
    with location.open() as file, tempfile.TemporaryFile() as spool:
        for sheet in sheets(file, str(location), named):
            spool.write(sheet.numbers.tobytes())
            text.append(sheet.text)
            rows += len(sheet.numbers)
        names, numeric, columns = sheet.names, sheet.numeric, joined_text(text)
        index = pd.Index(pd.RangeIndex(rows))
        if names is None:
            labels = pd.Index(pd.RangeIndex(len(numeric)))
            annotations = {f"column_{position}": cells for position, cells in columns.items()}
        else:
            labels = pd.Index([names[position] for position in numeric])
            annotations = {names[position]: cells for position, cells in columns.items()}
            if counts_as_text(labels):
                labels = pd.RangeIndex(len(labels))
            if "" in annotations:
                index = row_index(annotations.pop(""))
        axes = _axes(index, labels, annotations, location)
        spool.flush()
        source = ArraySource(
            np.asarray(np.memmap(spool, np.float64, "r", shape=(rows, len(numeric))))
        )
    source.locations = (location,)
    return source, axes


class ParquetSource(Source):
    copies = 3

    def __init__(
        self, location: Location, names: Sequence[str], dtype: np.dtype, groups: Sequence[int]
    ) -> None:
        self.locations, self.names, self.dtype = (location,), names, dtype
        self.starts = np.cumsum([0, *groups])
        self.shape, self.chunks = (int(self.starts[-1]), len(names)), (max(groups, default=1), 1)

    @property
    def read_dtype(self) -> np.dtype:
        return np.result_type(self.dtype, np.float32)  # a null needs NaN

    def read(self, box: Box, log: ReadLog) -> Array:
        rows, columns = box
        first, last = np.searchsorted(self.starts, [rows.start, rows.stop - 1], "right") - 1
        with self.locations[0].open() as file:
            opened = require("pyarrow.parquet", "parquet").ParquetFile(file)
            table = opened.read_row_groups(
                range(first, last + 1), self.names[columns], use_threads=False
            )
        table = table.slice(rows.start - self.starts[first], rows.stop - rows.start)
        return np.array([column.to_numpy() for column in table.columns], self.read_dtype).T


def open_parquet(location: Location, listed: Collection[str]) -> tuple[Source, Axes]:
    with location.open() as file:
        opened = require("pyarrow.parquet", "parquet").ParquetFile(file)
        empty = opened.schema_arrow.empty_table().to_pandas()
        is_value = _is_value(empty, listed, location)
        indexes = (opened.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        fields = np.array(
            [name for name in opened.schema_arrow.names if name not in indexes], object
        )
        described = opened.read(list(fields[~is_value]), use_pandas_metadata=True).to_pandas()
        groups = [opened.metadata.row_group(i).num_rows for i in range(opened.num_row_groups)]
    index = described.index if len(described) == sum(groups) else pd.RangeIndex(sum(groups))
    axes = _axes(
        index, empty.columns[is_value], _annotations(described, listed, location), location
    )
    dtype = np.result_type(*{getattr(kind, "numpy_dtype", kind) for kind in empty.dtypes[is_value]})
    return ParquetSource(location, list(fields[is_value]), dtype, groups), axes
