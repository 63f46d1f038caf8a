"""Opened targets, and how they line up with a design."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.design.runs import rows_of_runs
from fracdask.digests import digest
from fracdask.errors import InputError, a_few
from fracdask.io.columns import Columns
from fracdask.io.grid import target_coordinates
from fracdask.io.location import Location
from fracdask.io.source import Axes, Coordinate, Source
from fracdask.labels import as_labels, positions
from fracdask.numerics.arrays import Array


class Aligned(NamedTuple):
    columns: Columns
    coords: dict[str, Coordinate]  # along `target`
    runs: list[Array] | None  # the rows to standardise together


class Mask(NamedTuple):
    values: Array
    coords: Mapping[str, Coordinate]
    locations: tuple[Location, ...]


@dataclass(frozen=True)
class Targets:
    """What `open_targets` returns. It holds no values that can stay in their store."""

    source: Source
    axes: Axes
    sample_dim: str | int | None = None
    mask: Mask | None = None
    zscore_runs: Any = None

    def __post_init__(self) -> None:
        if self.dtype.kind not in "biuf":
            raise InputError(f"The targets must be real numbers, not values of type {self.dtype}.")
        if not self.shape or not math.prod(self.shape):
            raise InputError(
                f"The targets are empty or a single number: their shape is {self.shape}."
            )
        self.named_sample_axis()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __repr__(self) -> str:
        return f"<Targets ({self._sizes}) {self.dtype} from {self.origin}>"

    @property
    def _sizes(self) -> str:
        return ", ".join(
            f"{dim}: {size}" for dim, size in zip(self.axes.dims, self.shape, strict=True)
        )

    @property
    def locations(self) -> tuple[Location, ...]:
        return self.source.locations + (() if self.mask is None else self.mask.locations)

    @property
    def origin(self) -> str:
        return ", ".join(map(str, self.source.locations)) or "memory"

    def labels(self, axis: int) -> pd.Index | None:
        coordinate = self.axes.coords.get(self.axes.dims[axis])
        return None if coordinate is None else as_labels(pd.Index(coordinate.values))

    def named_sample_axis(self) -> int | None:
        """The sample axis, if it is known without the design."""
        dims, wanted = self.axes.dims, self.sample_dim
        if wanted is None:
            return dims.index("sample") if "sample" in dims else self.axes.sample_axis
        if wanted in dims:
            return dims.index(wanted)
        if isinstance(wanted, int | np.integer) and -len(dims) <= wanted < len(dims):
            return int(wanted) % len(dims)
        raise InputError(f"sample_dim is {wanted!r}, but the targets' axes are ({self._sizes}).")

    def sample_axis(self, samples: int, labels: pd.Index | None) -> int:
        if (named := self.named_sample_axis()) is not None:
            return named
        every = range(len(self.shape))
        by_length = [axis for axis in every if self.shape[axis] == samples]
        by_label = [axis for axis in every if _overlap(self.labels(axis), labels)]
        candidates = [axis for axis in by_length if axis in by_label] or by_length
        # Text that matches is no coincidence, as a length or a run of numbers may be.
        if by_label and (not candidates or (labels is not None and labels.dtype.kind == "O")):
            candidates = [axis for axis in by_label if axis in by_length] or by_label
        if not candidates:
            raise InputError(
                f"The design has {samples} samples, but no axis of the targets ({self._sizes}) "
                "has that length. Give both the same samples."
            )
        if len(candidates) > 1:
            names = a_few(self.axes.dims[axis] for axis in candidates)
            raise InputError(
                f"Any of the axes {names} could be the samples. Name one with `sample_dim`."
            )
        return candidates[0]

    def align(self, samples: int, labels: pd.Index | None) -> Aligned:
        """Put the samples in the design's order, and flatten the other axes."""
        axis, rows = self.sample_axis(samples, labels), None
        if labels is not None and (own := self.labels(axis)) is not None:
            hint = " List a table's other columns in `annotations`." * (
                self.axes.dims[axis] == "column"
            )
            rows = positions(labels, own, "sample", ("the design", "the targets"), hint=hint)
        elif self.shape[axis] != samples:
            hint = " If they lie along another axis, name it with `sample_dim`." * (
                samples in self.shape
            )
            raise InputError(
                f"The design has {samples} samples, but the targets ({self._sizes}) have "
                f"{self.shape[axis]}. Give both the same samples.{hint}"
            )
        grid = Columns(self.source, axis).grid
        columns = Columns(self.source, axis, rows, self._cells(grid))
        runs = _item_of_each_row(columns) if self.zscore_runs is True else self.zscore_runs
        by_run = None if runs is None else list(rows_of_runs(runs, samples).values())
        return Aligned(columns, target_coordinates(self.axes, columns), by_run)

    def runs(self, samples: int, labels: pd.Index | None) -> Array:
        """For each of the design's rows, the number of the list item that holds its sample."""
        return _item_of_each_row(self.align(samples, labels).columns)

    def describe(self, aligned: Aligned) -> dict[str, Any]:
        """The identity of the targets, as attributes of a result."""
        return {
            "targets": self.origin,
            "targets_shape": list(self.shape),
            "targets_dtype": self.dtype.name,
            "sample_dim": self.axes.dims[aligned.columns.sample_axis],
            "mask": int(self.mask is not None),
            "zscore_runs": 0 if aligned.runs is None else digest(aligned.runs),
        }

    def _cells(self, grid: tuple[int, ...]) -> Array | None:
        if self.mask is None:
            return None
        mask = self.mask.values
        for dim, own in self.mask.coords.items():
            if (
                dim in self.axes.dims
                and dim in self.axes.coords
                and not np.array_equal(own.values, self.axes.coords[dim].values)
            ):
                raise InputError(
                    f"The mask's labels along {dim!r} are not the targets'. Reindex it like them."
                )
        if [size for size in mask.shape if size > 1] != [size for size in grid if size > 1]:
            raise InputError(
                f"The mask has shape {mask.shape}, but without their sample axis the targets "
                f"have {grid}. Give a mask on the targets' own grid."
            )
        if not mask.any():
            raise InputError("The mask selects no target: all its values are zero.")
        return np.flatnonzero(mask)


def _item_of_each_row(columns: Columns) -> Array:
    starts = [start for start, _ in columns.source.segments()]
    items = np.searchsorted(starts, np.arange(columns.samples), "right")
    return items if columns.rows is None else items[columns.rows]


def _overlap(first: pd.Index | None, second: pd.Index | None) -> bool:
    if first is None or second is None:
        return False
    if first.dtype != second.dtype and len(first) <= 2 * len(second):
        first, second = first.astype(str), second.astype(str)
    return bool(first.isin(second).any())
