"""MINC, whose samples may lie along any axis. Version 2 is read in pieces."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.io import netcdf_file

from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.files.location import Location
from fracdask.labels.forms import text_of
from fracdask.numerics.arrays import Array
from fracdask.targets.formats.nifti import with_nibabel
from fracdask.targets.formats.raw import unpacked, unpacker_of
from fracdask.targets.source import ArraySource, Box, Source

IMAGE = "minc-2.0/image/0/image"


class Minc2Source(Source):
    """(x, y, z, time), whichever axis the file has the samples along."""

    def __init__(self, location: Location, image: Any, axis: int, chunks: Sequence[int]) -> None:
        self.locations, self.order = (location,), [*np.delete(range(4), axis).tolist(), axis]
        self.shape = tuple(image.shape[own] for own in self.order)
        self.chunks = tuple(chunks[own] for own in self.order)
        self.dtype = self.read_dtype = image.dataobj[:1, :1, :1, :1].dtype.newbyteorder("=")

    def read(self, box: Box, log: ReadLog) -> Array:
        [values] = self.read_each([box], log)
        return values

    def read_each(self, boxes: Sequence[Box], log: ReadLog) -> Iterator[Array]:
        with with_nibabel(self.locations[0]) as nibabel:
            stored = nibabel.load(self.locations[0].url).dataobj
            for box in boxes:
                values = stored[tuple(box[own] for own in np.argsort(self.order))]
                yield values.transpose(self.order).astype(self.dtype, copy=False)


def minc_series(image: Any, location: Location | None, is_second: bool) -> Source:
    """Of an image with four axes. nibabel does not say which is time, so the file is asked."""
    if location is None:
        raise InputError("Only its file says which axis of a MINC image is time. Give its path.")
    if is_second:
        with require("h5py", "hdf5").File(location.url) as file:
            axis = _time_axis(text_of(file[IMAGE].attrs["dimorder"]).split(","))
            chunks = file[IMAGE].chunks or (1, 1, 1, 1)
        return Minc2Source(location, image, axis, chunks)
    with unpacked(location) as file, netcdf_file(file, mmap=not unpacker_of(location)) as opened:
        axis = _time_axis(opened.variables["image"].dimensions)
    values = np.asarray(image.dataobj)
    return ArraySource(
        np.moveaxis(values.astype(values.dtype.newbyteorder("="), copy=False), axis, 3)
    )


def _time_axis(names: Sequence[str]) -> int:
    return next(axis for axis, name in enumerate(names) if not name.endswith("space"))
