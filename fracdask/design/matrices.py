"""Take a matrix or a vector, and its labels, out of whatever holds it."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.design.checks import LARGEST_COPY
from fracdask.design.containers import hdf5_matrix
from fracdask.design.files import as_runs, read_file
from fracdask.design.known_runs import noted_files, noted_runs
from fracdask.design.stacks import each_run, names_of, stacked
from fracdask.design.zarr_file import spilled
from fracdask.errors import InputError, a_few
from fracdask.files.patterns import RunFile
from fracdask.files.tables.columns import (
    descriptive_keys,
    first_non_number,
    is_digits,
    is_mostly_numbers,
)
from fracdask.files.tables.frames import Table, as_table, is_numeric, keys_along, numpy_dtypes
from fracdask.files.tables.text import Wanted
from fracdask.labels.forms import flat_index
from fracdask.labels.keys import (
    DataColumns,
    Key,
    Labels,
    Role,
    SampleId,
    column_key,
    id_names,
)
from fracdask.labels.names import may_be_id, says_id
from fracdask.labels.times import date_in_columns
from fracdask.numerics.arrays import EPS64, Array, precision_of


class LabelledMatrix(NamedTuple):
    values: Any
    rows: Labels | None = None
    columns: pd.Index | None = None
    precision: Array | float = EPS64  # of each column, if that may differ from the values' type
    runs: Array | None = None  # of a matrix that `lagged` made
    parts: tuple[RunFile, ...] = ()  # see `Table`

    def among(self, rows: Array) -> "LabelledMatrix":
        return self._replace(
            values=self.values[rows],
            rows=self.rows and self.rows.among(rows),
            runs=None if self.runs is None else self.runs[rows],
            parts=(),
        )

    def without(self, keys: Collection[Any]) -> "LabelledMatrix":
        """The matrix once these columns have proved to be labels."""
        if not keys:
            return self
        assert self.rows is not None
        assert self.columns is not None
        kept = np.flatnonzero(~self.columns.isin(keys))
        return self._replace(
            values=self.values[:, kept],
            rows=self.rows.promoted(keys),
            columns=self.columns[kept],
            precision=np.broadcast_to(self.precision, len(self.columns))[kept],
        )


def open_table(source: Any, wanted: Wanted | None = None) -> Any:
    """A `Table` if the source has labels, and otherwise the values."""
    source, *others = runs = each_run(source)
    if others:
        only = () if wanted is None or wanted.others else list(wanted.columns)
        return stacked([open_table(run, wanted) for run in runs], names_of(runs), only)
    if isinstance(source, str | os.PathLike):
        source = read_file(source, wanted)
        if not hasattr(source, "dims"):
            return source
    if hasattr(source, "is_scale"):  # an h5py dataset
        source = hdf5_matrix(source)
    if hasattr(source, "data_vars"):
        return _from_dataset(source)
    if hasattr(source, "dims") and hasattr(source, "to_pandas") and len(source.dims) in (1, 2):
        return _from_xarray(source)
    return as_table(source) or source


def _from_xarray(array: Any) -> Table | LabelledMatrix:
    if array.ndim == 2 and (array.dims[0] == "regressor" or array.dims[1] == "sample"):
        array = array.T
    keys = keys_along(array, array.dims[0])
    if array.ndim == 2 and array.size > LARGEST_COPY:  # a frame would copy it
        columns = flat_index(array.get_index(array.dims[1]))
        return LabelledMatrix(spilled(array.data), Labels(len(array), keys), columns)
    return Table(pd.DataFrame(array.to_pandas()), keys, picked=True)


def _from_dataset(dataset: Any) -> Table | LabelledMatrix:
    matrices = [array for array in dataset.data_vars.values() if array.ndim == 2]
    if len(matrices) == len(dataset.data_vars) == 1:
        return _from_xarray(matrices[0])
    dims = {variable.dims for variable in dataset.data_vars.values()}
    if len(dims) != 1 or len(dim := dims.pop()) != 1:
        raise InputError(
            "A Dataset serves as a table only if all its variables lie along one dimension. "
            "Select such variables, or give one DataArray."
        )
    columns = {name: variable.to_numpy() for name, variable in dataset.data_vars.items()}
    return Table(pd.DataFrame(columns), keys_along(dataset, dim[0]))


def labelled_matrix(source: Any, what: str, sample_id: SampleId = None) -> LabelledMatrix:
    if isinstance(source, LabelledMatrix):
        return source
    table = open_table(as_runs(source))
    if not isinstance(table, Table):
        return table if isinstance(table, LabelledMatrix) else LabelledMatrix(spilled(table))
    frame, declared = table.frame, id_names(sample_id)
    described = {} if table.picked or not len(frame) else descriptive_keys(frame)
    for position, name in enumerate(frame.columns):
        if str(name) in declared or (table.picked and not is_numeric(frame.dtypes.iloc[position])):
            described[position] = column_key(name, frame.iloc[:, position])
    _check_only_labels(frame, described, declared, what)

    numbers = frame.iloc[:, ~np.isin(np.arange(frame.shape[1]), list(described))]
    columns = flat_index(numbers.columns)
    rows = Labels(
        len(frame),
        [*table.keys, *described.values(), *date_in_columns(frame)],
        DataColumns.of(numbers.set_axis(columns, axis=1), Role.USED if table.picked else Role.DATA),
        doubtful=[key for position, key in described.items() if may_be_covariate(position, key)],
    )
    runs, parts = noted_runs(frame), table.parts or noted_files(frame)
    return LabelledMatrix(_values(numbers), rows, columns, _precision(numbers), runs, parts)


def may_be_covariate(position: int, key: Key) -> bool:
    """Dates among the regressors, and text with repeats, are labels only if they are the key."""
    if key.role is not Role.LABEL or says_id(key.column):
        return False
    if is_digits(pd.Series(key.values)) and not may_be_id(key.column) and key.name:
        return True
    return not key.values.is_unique or (position > 0 and key.values.dtype.kind in "mM")


def _check_only_labels(
    frame: pd.DataFrame, described: Mapping[int, Key], declared: Collection[str], what: str
) -> None:
    """What is not fitted must be labels, or a covariate would be lost."""
    text, ids = [], []
    for position, key in described.items():
        column = frame.iloc[:, position]
        if str(key.column) in declared:
            continue
        if column.dtype.kind == "c":
            raise InputError(f"The {what} must hold real numbers, but {key.title} is complex.")
        if is_numeric(column.dtype) and key.role is Role.NOTE:
            ids.append(key.column)
        elif is_digits(column):
            continue  # an error later, unless it proves to be the key
        elif key.role is Role.NOTE or (is_mostly_numbers(column) and not may_be_id(key.column)):
            text.append(column)
    if text and {"onset", "trial_type"} <= set(frame.columns):
        raise InputError(
            f"The {what} is a table of events. Use Design.from_events or, in a command, give "
            "--hrf canonical."
        )
    if text:
        raise InputError(
            f"The {what} has columns that are not numbers: {a_few(c.name for c in text)} "
            f"({first_non_number(text[0])}). Correct, remove or encode them or, if they label "
            "the samples, name them with `sample_id`."
        )
    if ids:
        raise InputError(
            f"Column {a_few(ids)} of the {what} looks like an ID, but repeats. Remove it, rename "
            "it if it is a real covariate, or list all the key's columns in `sample_id`."
        )


def _values(numbers: pd.DataFrame) -> np.ndarray:
    if numbers.size > LARGEST_COPY and (numbers.dtypes == np.float32).all():
        return numbers.to_numpy()
    return numbers.to_numpy(np.float64, na_value=np.nan)


def _precision(numbers: pd.DataFrame) -> Array:
    return np.array([precision_of(dtype) for dtype in numpy_dtypes(numbers)])


def labelled_vector(source: Any, what: str, are_labels: bool = False) -> LabelledMatrix:
    """One value for each sample: a sequence, a series, a table, a file, or "file:column".

    A table may have its key beside the values. Then `values` has both columns until it is paired.
    """
    if isinstance(source, LabelledMatrix):
        return source
    source = pd.Series(source) if isinstance(source, Mapping) else source
    table = open_table(source, Wanted(spelled=are_labels))
    if not isinstance(table, Table):
        is_column = isinstance(source, str | os.PathLike) and table.ndim == 2
        return LabelledMatrix(table[:, 0] if is_column and table.shape[1] == 1 else table)
    frame = table.frame
    described = descriptive_keys(frame) if frame.shape[1] > 1 else {}
    keys = {position: key for position, key in described.items() if key.role is not Role.NOTE}
    rest = frame.iloc[:, ~np.isin(np.arange(frame.shape[1]), list(keys))]
    numbers = rest.loc[:, [is_numeric(dtype) for dtype in rest.dtypes]]
    role = Role.USED if rest.shape[1] == 1 else Role.DATA
    rows = Labels(len(frame), [*table.keys, *keys.values()], DataColumns.of(numbers, role))
    if rest.shape[1] == 1 and not numbers.shape[1]:
        own = replace(column_key(rest.columns[0], rest.iloc[:, 0]), role=Role.USED)
        rows = replace(rows, keys=[*rows.keys, own])
    return LabelledMatrix(rest.to_numpy(), rows, rest.columns, parts=table.parts)


def only_column(given: LabelledMatrix, what: str) -> Any:
    if given.columns is None:
        return given.values
    if len(given.columns) != 1:
        raise InputError(
            f'For {what}, give one column, or name it as "FILE:COLUMN". The table has '
            f"{a_few(given.columns, 10) or 'only labels'}."
        )
    return pd.Series(given.values[:, 0]).infer_objects().to_numpy()
