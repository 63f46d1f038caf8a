"""The keys along one axis of the targets."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from fracdask.labels.keys import DataColumns, Key, Labels, column_key, index_keys, joined_keys
from fracdask.targets.source import Axes, Source
from fracdask.targets.table import columns_of_whole_numbers, read_column


def axis_labels(source: Source, parts: Sequence[tuple[Source, Axes]], axis: int) -> Labels:
    """`parts` are the items of a list that is joined along this axis, or else the whole."""
    each = [axis_keys(axes, axis) for _, axes in parts]
    sizes = [part.shape[axis] for part, _ in parts]
    keys = each[0] if len(parts) == 1 else joined_keys(each, sizes)
    axes, data = parts[0][1], None
    if axes.table is not None and axis == 0:
        names = axes.coords["column"].values
        data = DataColumns(names, partial(read_column, source), columns_of_whole_numbers(source))
    return Labels(source.shape[axis], keys, data)


def axis_keys(axes: Axes, axis: int) -> list[Key]:
    if axes.table is not None and axis == 0:
        return [*axes.row_keys, *(column_key(*note) for note in axes.row_notes.items())]
    dim, keys = axes.dims[axis], []
    if dim in axes.coords:
        index = pd.Index(axes.coords[dim].values)
        keys = index_keys(index if axes.table is not None or index.name else index.rename(dim))
        keys = [replace(key, is_header=axes.table is not None) for key in keys]
    taken = {key.column for key in keys}
    others = {name: c.values for name, c in axes.coords.items() if c.dims == (dim,) and name != dim}
    notes = {**others, **(axes.row_notes if axis == 0 else {})}
    return keys + [column_key(name, values) for name, values in notes.items() if name not in taken]
