"""What stored numbers mean: CF's scaling, missing marks and valid range."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fracdask.labels.forms import text_of
from fracdask.numerics.arrays import Array

# What NetCDF stores where nothing was written. Bytes have too few values to spare one.
NETCDF_DEFAULT_FILL = {
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}
UNLIMITED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Packing:
    """`missing` and `valid` refer to the values before they are scaled."""

    scale: float = 1.0
    offset: float = 0.0
    missing: tuple[float, ...] = ()
    valid: tuple[float, float] = UNLIMITED
    unsigned: bool = False

    @classmethod
    def from_attributes(
        cls, attrs: Mapping[str, Any], stored: np.dtype, netcdf: bool = False
    ) -> "Packing":
        """The rules of the netCDF4 library. Only a NetCDF file has a default fill value."""
        if stored.kind not in "biuf":
            return cls()
        scale = float(np.ravel(attrs.get("scale_factor", 1))[0])
        offset = float(np.ravel(attrs.get("add_offset", 0))[0])
        unsigned = stored.kind == "i" and text_of(attrs.get("_Unsigned")) in ("true", "True")
        wrap = 2 ** (8 * stored.itemsize) if unsigned else 0

        def as_read(number: float) -> float:
            return number + wrap if number < 0 else number

        fill = _numbers(attrs, "_FillValue")
        if netcdf and not fill and stored.name in NETCDF_DEFAULT_FILL:
            fill = [NETCDF_DEFAULT_FILL[stored.name]]
        marks = [*fill, *_numbers(attrs, "missing_value")]
        low, high = _limits(attrs, stored, scale, offset)
        missing = tuple(as_read(mark) for mark in marks if not math.isnan(mark))
        return cls(scale, offset, missing, (as_read(low), as_read(high)), unsigned)

    def remaining(self, dtype: np.dtype, scale: Any, offset: Any) -> "Packing":
        """What is left to mask in values that another library has unpacked into `dtype`."""
        # In that library's own types and order, so that equal values stay equal.
        with np.errstate(over="ignore"):
            numbers = np.array([*self.valid, *self.missing], np.result_type(dtype, np.float32))
            numbers *= scale
            numbers += offset
        low, high = np.sort(numbers[:2]).tolist()
        return Packing(missing=tuple(numbers[2:].tolist()), valid=(low, high))

    def for_labels(self, stored: Array) -> "Packing":
        """Labels have no valid range, and whole numbers stay whole unless one is missing."""
        read = self._as_read(stored)
        present = tuple(mark for mark in self.missing if (read == mark).any())
        return replace(self, missing=present, valid=UNLIMITED)

    def decoded_dtype(self, stored: np.dtype) -> np.dtype:
        if self.offset:  # may be far larger than the values that it shifts
            return np.dtype(np.float64)
        if self == Packing(unsigned=True):
            return _unsigned(stored)
        return stored if self == Packing() else np.result_type(stored, np.float32)

    def decode(self, stored: Array) -> Array:
        dtype, read = self.decoded_dtype(stored.dtype), self._as_read(stored)
        masks = self._masks(read)
        if not masks and (self.scale, self.offset) == (1, 0):
            return read.astype(dtype, copy=False)
        values = read.astype(dtype)
        for mask in masks:
            values[mask] = np.nan
        values *= self.scale
        values += self.offset
        return values

    def _as_read(self, stored: Array) -> Array:
        return stored.view(_unsigned(stored.dtype)) if self.unsigned else stored

    def _masks(self, read: Array) -> list[Array]:
        low, high = self.valid
        with np.errstate(over="ignore"):  # a limit may be wider than the type
            masks = [read == mark for mark in self.missing]
            if self.valid != UNLIMITED:
                masks += [read < low, read > high]
        return [mask for mask in masks if mask.any()]


def _unsigned(signed: np.dtype) -> np.dtype:
    return np.dtype(signed.str.replace("i", "u"))


def _numbers(attrs: Mapping[str, Any], name: str) -> list[float]:
    """Python's numbers, which keep every digit of an int64 and adapt to a float32."""
    numbers = []
    for value in np.ravel(attrs.get(name, ())).tolist():
        with suppress(TypeError, ValueError):  # such as "none"
            numbers.append(value if isinstance(value, int) else float(value))
    return numbers


def _limits(
    attrs: Mapping[str, Any], stored: np.dtype, scale: float, offset: float
) -> tuple[float, float]:
    def usable(name: str) -> list[float]:
        numbers = _numbers(attrs, name)
        if (scale, offset) == (1, 0) or stored.kind not in "iu":
            return numbers
        # Limits in the unpacked values' type and range describe those, and mark nothing missing.
        is_float = any(isinstance(number, float) for number in numbers)
        widest = 1.01 * np.iinfo(_unsigned(stored)).max * abs(scale)
        unpacked = is_float and all(abs(number - offset) <= widest for number in numbers)
        return [] if unpacked or not all(_holds(stored, n) for n in numbers) else numbers

    if len(both := usable("valid_range")) == 2:
        return both[0], both[1]
    return min(usable("valid_min"), default=-math.inf), max(usable("valid_max"), default=math.inf)


def _holds(integers: np.dtype, number: float) -> bool:
    """Whether the number is one of the type's, signed or unsigned."""
    lowest, highest = np.iinfo(integers).min, np.iinfo(_unsigned(integers)).max
    return lowest <= number <= highest and number == int(number)
