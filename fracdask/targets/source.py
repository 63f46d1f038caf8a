"""An N-dimensional array as it is stored, and what is known of its axes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from fracdask.engine.protocols import ReadLog
from fracdask.files.location import Location
from fracdask.numerics.arrays import dense

if TYPE_CHECKING:
    from fracdask.labels.keys import Key
    from fracdask.targets.table import TargetTable

Box = tuple[slice, ...]


class Coordinate(NamedTuple):
    dims: tuple[str, ...]
    values: Any
    attrs: Mapping[str, Any] = {}


@dataclass(frozen=True)
class Axes:
    dims: tuple[str, ...]
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    sample_axis: int | None = None  # where the format fixes it
    geometry: Mapping[str, Any] = field(default_factory=dict)  # of a NIfTI or CIFTI file
    # Of a table: how to open it with other columns, what labels its rows, and the rows left out.
    table: "TargetTable | None" = None
    row_keys: Sequence["Key"] = ()
    row_notes: Mapping[Any, Any] = field(default_factory=dict)
    totals: Sequence[str] = ()
    units: str = ""  # of the values, where the file says

    @classmethod
    def plain(cls, ndim: int) -> "Axes":
        if ndim <= 2:
            return cls(("sample", "target")[:ndim], sample_axis=0)
        return cls(tuple(f"dim_{axis}" for axis in range(ndim)))


class Source(ABC):
    shape: tuple[int, ...]
    dtype: np.dtype  # as stored, which sets the precision of the results
    read_dtype: np.dtype  # of what `read` gives
    chunks: tuple[int, ...]  # the smallest box that is read without waste
    locations: tuple[Location, ...] = ()
    behind: tuple[Location, ...] = ()  # the files that its Dask array is known to read
    part = ""  # which array of its file it is, if that may hold several
    absent_chunks = 0  # that are known without reading
    shipped = False  # see Reader.shipped
    copies = 2  # see Access.copies
    sequential = False  # can only be read from its start
    density: float | None = None  # of a source that gives sparse arrays

    @property
    def bytes_per_cell(self) -> float:
        if self.density is None:
            return self.read_dtype.itemsize
        return max(self.density, 1e-4) * (max(self.read_dtype.itemsize, 4) + 8)

    def segments(self) -> list[tuple[int, "Source"]]:
        """The sources that make up this one, and the sample at which each starts."""
        return [(0, self)]

    @property
    def graphs(self) -> list[Any]:
        """The Dask arrays that it reads, and what lies `behind` them."""
        return []

    def read_each(self, boxes: Sequence[Box], log: ReadLog) -> Iterator[Any]:
        return (self.read(box, log) for box in boxes)

    @abstractmethod
    def read(self, box: Box, log: ReadLog) -> Any: ...


class ArraySource(Source):
    """A NumPy or Dask array."""

    shipped = True

    def __init__(self, values: Any) -> None:
        self.values, self.shape = values, values.shape
        self.dtype = self.read_dtype = values.dtype
        self.chunks = getattr(values, "chunksize", (1,) * values.ndim)
        self.copies = 0 if isinstance(values, np.ndarray) else 2

    @property
    def graphs(self) -> list[Any]:
        return [self.values, *self.behind] if hasattr(self.values, "dask") else []

    def read(self, box: Box, log: ReadLog) -> Any:
        return self.values[box]


class Derived(Source):
    """One that is read through another. It defines `read_each`."""

    def __init__(self, source: Source) -> None:
        self.source, self.shape, self.chunks = source, source.shape, source.chunks
        self.dtype, self.read_dtype, self.density = source.dtype, source.read_dtype, source.density
        self.locations, self.part, self.shipped = source.locations, source.part, source.shipped
        self.absent_chunks, self.sequential = source.absent_chunks, source.sequential

    @property
    def graphs(self) -> list[Any]:
        return self.source.graphs

    def read(self, box: Box, log: ReadLog) -> Any:
        [values] = self.read_each([box], log)
        return values


class Outline(Source):
    """What a worker knows of a source whose values are shipped to it."""

    def __init__(self, source: Source) -> None:
        self.shape, self.chunks = source.shape, source.chunks
        self.dtype = self.read_dtype = source.read_dtype
        self.density, self.copies = source.density, source.copies

    def read(self, box: Box, log: ReadLog) -> Any:
        raise RuntimeError("The values of this source travel with each task.")


def concatenated(parts: Sequence[Any], axis: int) -> Any:
    """NumPy, Dask or sparse arrays, end to end."""
    if len(parts) == 1:
        return parts[0]
    if all(map(sparse.issparse, parts)):
        return (sparse.hstack if axis else sparse.vstack)(parts)
    return np.concatenate([dense(part) for part in parts], axis)
