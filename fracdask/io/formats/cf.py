"""The CF conventions that Zarr and NetCDF share: packed values and encoded coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fracdask.io.source import Coordinate
from fracdask.numerics.arrays import Array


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


def decoded_coordinates(stored: Mapping[str, Coordinate]) -> dict[str, Coordinate]:
    variables = {}
    for name, (dims, values, attrs) in stored.items():
        if values.dtype.kind in "iuf":
            values = Packing.from_attributes(attrs).decode(values)
        time = {
            key: np.asarray(attrs[key]).astype(str).item()
            for key in ("units", "calendar")
            if key in attrs
        }
        variables[name] = (
            dims,
            values.astype(object) if values.dtype.kind == "T" else values,
            time,
        )
    return coordinates_of(xr.decode_cf(xr.Dataset(coords=variables), decode_timedelta=False))


def coordinates_of(labelled: xr.Dataset | xr.DataArray) -> dict[str, Coordinate]:
    return {
        str(name): Coordinate(
            tuple(map(str, coordinate.dims)),
            labelled.indexes[name] if name in labelled.dims else coordinate.to_numpy(),
        )
        for name, coordinate in labelled.coords.items()
        if coordinate.ndim
    }
