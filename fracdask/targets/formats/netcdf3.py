"""Targets in NetCDF-3."""

from collections.abc import Iterator, Sequence

import numpy as np

from fracdask.engine.protocols import ReadLog
from fracdask.files.arrays.netcdf3 import mapped_group
from fracdask.files.arrays.packed import Packing
from fracdask.files.arrays.stored import StoredArray, shapes_to_choose_from
from fracdask.files.location import Location
from fracdask.files.tables.variables import choose_variable
from fracdask.numerics.arrays import Array
from fracdask.targets.formats.cf import stored_axes
from fracdask.targets.source import Axes, Box, Source


class Netcdf3Source(Source):
    def __init__(self, location: Location, name: str, array: StoredArray) -> None:
        self.locations, self.part, self.shape = (location,), name, array.shape
        self.dtype, self.chunks = array.dtype.newbyteorder("="), (1,) * len(array.shape)
        self.packing = Packing.from_attributes(array.attrs, self.dtype, netcdf=True)
        self.read_dtype = self.packing.decoded_dtype(self.dtype)
        # Only this process has the copy of a remote file.
        self.shipped = not location.is_local
        self.copy = array.read() if self.shipped else None

    def read(self, box: Box, log: ReadLog) -> Array:
        (values,) = self.read_each([box], log)
        return values

    def read_each(self, boxes: Sequence[Box], log: ReadLog) -> Iterator[Array]:
        stored = self.copy
        if stored is None:
            stored = mapped_group(self.locations[0]).arrays[self.part].read()
        return (self.packing.decode(np.array(stored[box], self.dtype)) for box in boxes)


def open_netcdf3(location: Location, variable: str | None) -> tuple[Source, Axes]:
    group = mapped_group(location)
    name = choose_variable(shapes_to_choose_from({"": group}), variable, location)
    array = group.arrays[name]
    return Netcdf3Source(location, name, array), stored_axes(array, [group])
