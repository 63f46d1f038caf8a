"""An array that lies in one piece in a file, perhaps compressed: .npy and most brain images."""

import bz2
import gzip
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError
from fracdask.files import npy
from fracdask.files.arrays.packed import Packing
from fracdask.files.location import Location
from fracdask.numerics.arrays import Array
from fracdask.targets.source import Axes, Box, Source

UNPACKERS: dict[str, Any] = {"gz": gzip.open, "mgz": gzip.open, "bz2": bz2.open}


def unpacker_of(location: Location) -> Any:
    return UNPACKERS.get(location.name.lower().rpartition(".")[2])


@contextmanager
def unpacked(location: Location) -> Iterator[Any]:
    unpack = unpacker_of(location)
    with location.open() as file:
        yield unpack(file) if unpack else file


class RawSource(Source):
    def __init__(self, location: Location, header: npy.Header, packing: Packing) -> None:
        offset, shape, dtype, fortran = header
        self.locations: tuple[Location, ...] = (location,)
        self.header, self.packing = header, packing
        self.shape, self.dtype = shape, dtype.newbyteorder("=")
        self.read_dtype = packing.decoded_dtype(self.dtype)
        self.sequential = bool(unpacker_of(location)) or not location.has_ranges
        # In a Fortran-ordered volume, consecutive targets lie far apart.
        self.mapped = location.is_local and not self.sequential and not (fortran and len(shape) > 2)
        slab = (*shape[:-1], 1) if fortran else (1, *shape[1:])
        self.chunks = (1,) * len(shape) if self.mapped else slab
        expected = offset + math.prod(shape) * dtype.itemsize
        if not self.sequential and location.size() < expected:
            raise self._truncated()

    def _truncated(self) -> InputError:
        return InputError(
            f"{self.locations[0]} is truncated: its header promises more values. Copy it again."
        )

    def read(self, box: Box, log: ReadLog) -> Array:
        (values,) = self.read_each([box], log)
        return values

    def read_each(self, boxes: Sequence[Box], log: ReadLog) -> Iterator[Array]:
        with unpacked(self.locations[0]) as file:
            for box in boxes:
                if self.mapped:
                    values = np.array(npy.mapped(file, self.header)[box])
                else:
                    values = self._read_slabs(file, box)
                yield self.packing.decode(values.astype(self.dtype, copy=False))

    def _read_slabs(self, file: IO[bytes], box: Box) -> Array:
        offset, shape, stored, fortran = self.header
        if fortran:
            shape, box = shape[::-1], box[::-1]
        slabs, *within = box
        values = np.empty((slabs.stop - slabs.start, *shape[1:]), stored)
        file.seek(offset + slabs.start * values[:1].nbytes)
        if file.readinto(values.reshape(-1).view(np.uint8).data) < values.nbytes:  # type: ignore[attr-defined]
            raise self._truncated()
        if slabs.stop == shape[0]:
            file.read(1)  # gzip checks its checksum on reaching the end
        values = values[:, *within]
        return values.T if fortran else values


def open_npy(location: Location) -> tuple[Source, Axes]:
    with unpacked(location) as file:
        header = npy.read_header(file)
    if header.dtype.kind not in "biuf":
        raise InputError(f"{location} holds values of type {header.dtype}. Save real numbers.")
    return RawSource(location, header, Packing()), Axes.plain(len(header.shape))
