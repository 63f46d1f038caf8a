"""A table of targets, whose keys and totals are told from its measurements by their values."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError
from fracdask.files.tables.columns import perhaps_annotations
from fracdask.labels.forms import is_positional
from fracdask.labels.keys import OPENING_ROWS, Key, Role, holds_whole_numbers, whole_columns
from fracdask.numerics.arrays import Array
from fracdask.targets.source import ArraySource, Axes, Box, Coordinate, Source

TOTAL = re.compile(r"\W*(grand |column )?(totals?|sum)\W*", re.IGNORECASE)
# Under any other name, a last row is a total only if it is the exact sum of this many.
FEWEST_SUMMED = 10
# What HTSeq and STAR count besides the genes.
UNASSIGNED = (
    "__no_feature",
    "__ambiguous",
    "__too_low_aQual",
    "__not_aligned",
    "__alignment_not_unique",
    "N_unmapped",
    "N_multimapping",
    "N_noFeature",
    "N_ambiguous",
)
CELLS_AT_ONCE = 2**22
LEFTOVER_INDEXES = ("Unnamed: 0", "level_0")


@dataclass(frozen=True)
class TargetTable:
    numbers: Source  # all the columns of numbers
    names: pd.Index
    index: pd.Index
    index_keys: Sequence[Key]
    annotations: Mapping[Any, pd.Index]
    where: Any
    dtypes: Sequence[np.dtype] | None = None  # of the columns, if they can differ
    exact: Mapping[Any, pd.Index] = field(default_factory=dict)  # some, in their own type
    lacks_header: bool = False

    def opened(self, hide: Collection[Any] | None = None) -> tuple[Source, Axes]:
        """Until the design says otherwise, whole numbers named like a gene's ID are no target."""
        hidden = self.suspects if hide is None else [name for name in hide if name in self.names]
        columns = np.flatnonzero(~self.names.isin(hidden))
        if not len(columns):
            hidden, columns = [], np.arange(len(self.names))
        if not len(columns):
            raise InputError(f"{self.where} has no column of numbers.")
        summed = _total_column(self._subset(None, columns), self.names[columns])
        summed = sorted({*summed, *_unassigned(self.names[columns])})
        of_columns, columns = self.names[columns[summed]].tolist(), np.delete(columns, summed)
        described = {**self.annotations, **{name: self.column(name) for name in hidden}}
        labels = self._row_labels(described)
        totals = _total_rows(self._subset(None, columns), labels)
        rows = np.delete(np.arange(len(labels)), totals) if totals else None
        kept = slice(None) if rows is None else rows

        coords = {str(name): Coordinate(("row",), c[kept]) for name, c in described.items()}
        coords["row"] = Coordinate(("row",), labels[kept])
        coords["column"] = Coordinate(
            ("column",), self.names[columns] if hidden or summed else self.names
        )
        keys = [replace(key, values=key.values[kept]) for key in self.index_keys]
        bare = not described and all(key.only_counts for key in keys) and is_positional(self.names)
        axes = Axes(
            ("row", "column"),
            coords,
            sample_axis=0 if bare else None,
            table=self,
            row_keys=keys,
            row_notes={name: c[kept] for name, c in described.items()},
            totals=[*labels[totals].tolist(), *of_columns],
        )
        return self._subset(rows, columns), axes

    @cached_property
    def suspects(self) -> list[Any]:
        has_text = self.names.dtype.kind == "O"
        named = perhaps_annotations([*self.names, *self.annotations]) if has_text else ()
        listed = self.names[self.names.isin(named)].unique() if named else ()
        return [name for name in listed if holds_whole_numbers(self.column(name))]

    def column(self, name: Any) -> pd.Index:
        if name in self.exact:
            return self.exact[name]
        values = read_column(self.numbers, int(np.argmax(self.names == name)))
        fits = np.isfinite(values).all() and holds_whole_numbers(values)
        return pd.Index(values.astype(np.int64) if fits and abs(values).max() < 2**53 else values)

    def first_row(self) -> pd.Index:
        return pd.Index(self.numbers.read((slice(0, 1), slice(0, len(self.names))), ReadLog())[0])

    def with_header(self) -> "TargetTable":
        """The table, once its first row has proved to hold the samples' IDs."""
        samples, columns = self.numbers.shape
        return replace(
            self,
            numbers=self._subset(np.arange(1, samples), np.arange(columns)),
            names=self.first_row(),
            index=pd.RangeIndex(samples - 1),
            annotations={name: values[1:] for name, values in self.annotations.items()},
            lacks_header=False,
        )

    def _row_labels(self, described: Mapping[Any, pd.Index]) -> pd.Index:
        """Without an index of its own, a table's rows are labelled by its first annotation."""
        if any(key.role is Role.LABEL or not key.is_count for key in self.index_keys):
            return self.index
        named = [values for name, values in described.items() if name not in LEFTOVER_INDEXES]
        if named:
            return named[0].rename(None)
        written = self.index_keys and self.index_keys[0].automatic
        return pd.RangeIndex(len(self.index)) if written else self.index

    def _subset(self, rows: Array | None, columns: Array) -> Source:
        if rows is None and len(columns) == len(self.names):
            return self.numbers
        dtype = self.numbers.dtype
        if self.dtypes is not None:
            dtype = np.result_type(*{self.dtypes[column] for column in columns})
        return Subset(self.numbers, rows, columns, dtype)


def read_column(source: Source, position: int) -> Array:
    box = (slice(0, source.shape[0]), slice(position, position + 1))
    return np.asarray(source.read(box, ReadLog()))[:, 0]


def columns_of_whole_numbers(source: Source) -> list[int]:
    if not source.shipped:  # reading one row would read the whole file
        return []
    box = (slice(0, min(OPENING_ROWS, source.shape[0])), slice(0, source.shape[1]))
    return whole_columns(np.asarray(source.read(box, ReadLog()), np.float64))


class Subset(Source):
    """Some rows and columns of a matrix, in their order."""

    def __init__(self, source: Source, rows: Array | None, columns: Array, dtype: np.dtype) -> None:
        self.source, self.rows, self.columns = source, rows, columns
        self.shape = (source.shape[0] if rows is None else len(rows), len(columns))
        self.dtype, self.chunks, self.locations = dtype, source.chunks, source.locations
        self.read_dtype = dtype if dtype.kind == "f" else source.read_dtype
        self.shipped, self.copies = source.shipped, source.copies + 1
        self.part = source.part

    def read(self, box: Box, log: ReadLog) -> Array:
        rows = np.arange(box[0].start, box[0].stop) if self.rows is None else self.rows[box[0]]
        wanted = (rows, self.columns[box[1]])
        values = self.source.read(tuple(slice(int(w[0]), int(w[-1]) + 1) for w in wanted), log)
        for axis, places in enumerate(wanted):
            if values.shape[axis] > len(places):
                values = values.take(places - places[0], axis)
        return values.astype(self.read_dtype, copy=False)


def _total_rows(numbers: Source, labels: pd.Index) -> list[int]:
    """The row, if any, that is the sum of all the others, and those of unassigned reads."""
    rows, columns = numbers.shape
    if labels.dtype.kind != "O" or rows < 3:
        return []
    texts = ((row, label) for row, label in enumerate(labels.tolist()) if isinstance(label, str))
    named = [row for row, label in texts if TOTAL.fullmatch(label)]
    candidates = dict.fromkeys(named[:3], 1e-2)
    if rows > FEWEST_SUMMED and columns > 2:
        candidates.setdefault(rows - 1, 1e-6)
    total = next(([r] for r, within in candidates.items() if _is_sum(numbers, r, within)), [])
    return sorted({*total, *_unassigned(labels)})


def _unassigned(labels: pd.Index) -> list[int]:
    if labels.dtype.kind != "O":
        return []
    return list(np.flatnonzero(pd.Series(labels.to_flat_index()).isin(UNASSIGNED)))


def _total_column(numbers: Source, names: pd.Index) -> list[int]:
    """A last column that is called a total and, in the opening rows, is the sum of the others."""
    rows, columns = numbers.shape
    if columns < 3 or not TOTAL.fullmatch(str(names[-1])):
        return []
    opening = numbers.read((slice(0, min(rows, OPENING_ROWS)), slice(0, columns)), ReadLog())
    return [columns - 1] * _is_sum(ArraySource(np.asarray(opening).T), columns - 1, 1e-6)


def _is_sum(numbers: Source, row: int, tolerance: float) -> bool:
    rows, columns = numbers.shape
    step, any_sum = max(1, CELLS_AT_ONCE // rows), False
    # One column comes first, since it nearly always says no.
    edges = [0, *range(1, columns, step), columns]
    for start, stop in pairwise(edges):
        values = np.asarray(numbers.read((slice(0, rows), slice(start, stop)), ReadLog()), float)
        values = np.nan_to_num(values, posinf=0, neginf=0)
        others = values.sum(axis=0) - values[row]
        if (abs(others - values[row]) > tolerance * abs(values).max(axis=0)).any():
            return False
        any_sum = any_sum or bool(values[row].any())
    return any_sum
