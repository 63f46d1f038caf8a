"""Opened targets, and how they line up with a design."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fracdask.errors import InputError, a_few
from fracdask.io.columns import Columns
from fracdask.io.grid import target_coordinates
from fracdask.io.source import Axes, Coordinate, Source
from fracdask.labels import as_labels, positions
from fracdask.numerics.arrays import Array


class Aligned(NamedTuple):
    columns: Columns
    coords: dict[str, Coordinate]  # along `target`


@dataclass(frozen=True)
class Targets:
    """What `open_targets` returns. It holds no values that can stay in their store."""

    source: Source
    axes: Axes
    sample_dim: str | int | None = None
    mask: Array | None = None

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
            rows = positions(labels, own, "sample", ("the design", "the targets"))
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
        return Aligned(columns, target_coordinates(self.axes, columns))

    def describe(self, aligned: Aligned) -> dict[str, Any]:
        """The identity of the targets, as attributes of a result."""
        return {
            "targets": self.origin,
            "targets_shape": list(self.shape),
            "targets_dtype": self.dtype.name,
            "sample_dim": self.axes.dims[aligned.columns.sample_axis],
            "mask": int(self.mask is not None),
        }

    def _cells(self, grid: tuple[int, ...]) -> Array | None:
        if self.mask is None:
            return None
        if self.mask.shape != grid:
            raise InputError(
                f"The mask has shape {self.mask.shape}, but without their sample axis the targets "
                f"have {grid}. Give a mask on the targets' own grid."
            )
        if not self.mask.any():
            raise InputError("The mask selects no target: all its values are zero.")
        return np.flatnonzero(self.mask)


def _overlap(first: pd.Index | None, second: pd.Index | None) -> bool:
    if first is None or second is None:
        return False
    if first.dtype != second.dtype and len(first) <= 2 * len(second):
        first, second = first.astype(str), second.astype(str)
    return bool(first.isin(second).any())
