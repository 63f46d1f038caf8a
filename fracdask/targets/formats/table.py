"""Targets in tables: data frames, text files and Excel. Annotations become coordinates."""

from collections.abc import Collection
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pandas as pd

from fracdask.design.checks import real_array
from fracdask.errors import InputError
from fracdask.files.location import Location
from fracdask.files.tables import excel
from fracdask.files.tables.columns import (
    check_listed,
    is_digits,
    is_mostly_numbers,
    perhaps_annotations,
)
from fracdask.files.tables.frames import as_table, is_numeric, numpy_dtypes, stored_index_keys
from fracdask.files.tables.text import layout_of, read_sheet, typed
from fracdask.labels.forms import counts_as_text
from fracdask.numerics.arrays import Array
from fracdask.targets.formats.arrays import array_source
from fracdask.targets.source import ArraySource, Axes, Source
from fracdask.targets.table import TargetTable


def value_columns(frame: pd.DataFrame, listed: Collection[str], where: Any) -> Array:
    check_listed(listed, frame.columns, where)
    dtypes = frame.dtypes.to_numpy()
    if any(dtype.kind == "c" for dtype in set(dtypes)):
        raise InputError(f"The targets must be real numbers, but {where} has complex ones.")
    return np.array([is_numeric(dtype) for dtype in dtypes], bool) & ~frame.columns.isin(listed)


def annotations_of(frame: pd.DataFrame, listed: Collection[str], where: Any) -> dict[Any, Any]:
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
    is_value = value_columns(frame, listed, where)
    values = frame if is_value.all() else frame.iloc[:, is_value]
    # An ID's type must not change the measurements', nor lose digits to theirs.
    exact = {name: pd.Index(c) for name, c in values.loc[:, values.columns.isin(named)].items()}
    plain = all(isinstance(d, np.dtype) and d.itemsize <= 8 for d in set(values.dtypes))
    array = values.to_numpy() if plain else values.to_numpy(np.float64, na_value=np.nan)
    return TargetTable(
        ArraySource(real_array(array, "targets")),
        values.columns,
        frame.index,
        table.keys,
        annotations_of(frame.iloc[:, ~is_value], listed, where),
        where,
        [d if d.itemsize <= 8 else array.dtype for d in numpy_dtypes(values)],
        exact,
    ).opened()


def open_text(location: Location, listed: Collection[str]) -> tuple[Source, Axes]:
    with location.open() as file:
        return _open_text(file, str(location), location, listed)


def open_excel(
    location: Location, variable: str | None, listed: Collection[str]
) -> tuple[Source, Axes]:
    with location.open() as file, excel.workbook(file, location) as book:
        remedy = f'Name one with `variable`, or as "{location.name}:SHEET"'
        name = variable or excel.only_sheet(book, location, remedy)
        with excel.sheet_as_text(book, name, location) as (text, where):
            return _open_text(text, where, location, listed, name)


def _open_text(
    file: IO[bytes], where: str, location: Location, listed: Collection[str], part: str = ""
) -> tuple[Source, Axes]:
    layout = layout_of(file, where)
    names = layout.header
    check_listed(listed, names or [], where)
    named = perhaps_annotations(names or [])
    numeric, numbers, text = read_sheet(file, where, layout, set(listed), lambda n: n in named)
    source = ArraySource(numbers)
    source.locations, source.part = (location,), part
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
    if layout.described:
        index = columns[layout.key]
    keys = stored_index_keys(index)
    opened, axes = TargetTable(
        source, labels, index, keys, annotations, where, lacks_header=names is None
    ).opened()
    return opened, replace(axes, sample_axis=1) if layout.described else axes
