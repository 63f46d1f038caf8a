"""An N-dimensional array as it is stored, and what is known of its axes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fracdask.engine.protocols import ReadLog
from fracdask.io.location import Location
from fracdask.numerics.arrays import Array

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

    @classmethod
    def plain(cls, ndim: int) -> "Axes":
        if ndim <= 2:
            return cls(("sample", "target")[:ndim], sample_axis=0)
        return cls(tuple(f"dim_{axis}" for axis in range(ndim)))


class Source(ABC):
    shape: tuple[int, ...]
    dtype: np.dtype  # as stored, which sets the precision of the results
    chunks: tuple[int, ...]  # the smallest box that is read without waste
    locations: tuple[Location, ...] = ()
    shipped = False  # see Reader.shipped
    copies = 2  # see Access.copies

    @property
    def read_dtype(self) -> np.dtype:
        return self.dtype

    @abstractmethod
    def read(self, box: Box, log: ReadLog) -> Any: ...


class ArraySource(Source):
    """A NumPy or Dask array."""

    shipped = True

    def __init__(self, values: Any) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.chunks = getattr(values, "chunksize", (1,) * values.ndim)
        self.copies = 0 if isinstance(values, np.ndarray) else 2

    def read(self, box: Box, log: ReadLog) -> Any:
        return self.values[box]


@dataclass(frozen=True)
class Packing:
    """CF's conventions for values that are stored as scaled integers, or with a missing mark."""

    scale: float = 1.0
    offset: float = 0.0
    missing: tuple[float, ...] = ()

    @classmethod
    def from_attributes(cls, attrs: Mapping[str, Any]) -> "Packing":
        marks = [np.ravel(attrs[name]) for name in ("_FillValue", "missing_value") if name in attrs]
        return cls(
            float(np.ravel(attrs.get("scale_factor", 1))[0]),
            float(np.ravel(attrs.get("add_offset", 0))[0]),
            tuple(float(mark) for some in marks for mark in some if not np.isnan(float(mark))),
        )

    def decoded_dtype(self, stored: np.dtype) -> np.dtype:
        if self.offset:  # may be far larger than the values that it shifts
            return np.dtype(np.float64)
        return stored if self == Packing() else np.result_type(stored, np.float32)

    def decode(self, stored: Array) -> Array:
        if self == Packing():
            return stored
        values = stored.astype(self.decoded_dtype(stored.dtype))
        for mark in self.missing:
            values[stored == mark] = np.nan
        values *= self.scale
        values += self.offset
        return values
