"""HDF5, which includes NetCDF-4, NWB and MATLAB 7.3."""

import posixpath
from functools import partial
from typing import Any

from fracdask.engine.protocols import ReadLog
from fracdask.files.arrays.hdf5 import (
    absent_chunks,
    hdf5_file,
    real_numbers,
    refuse_unreadable,
    shapes_in,
    virtual_files,
)
from fracdask.files.arrays.hdf5_labels import (
    described,
    is_netcdf,
    stored_array,
    stored_group,
)
from fracdask.files.arrays.packed import Packing
from fracdask.files.location import Location
from fracdask.files.tables.obs import is_anndata
from fracdask.files.tables.variables import choose_variable
from fracdask.numerics.arrays import Array
from fracdask.targets.formats.anndata import matrix_key, open_anndata
from fracdask.targets.formats.cf import stored_axes
from fracdask.targets.formats.nwb import in_units
from fracdask.targets.formats.tenx import is_tenx, open_tenx
from fracdask.targets.source import Axes, Box, Source


class Hdf5Source(Source):
    def __init__(self, location: Location, dataset: Any) -> None:
        if location.is_local:  # an external link leads to another file
            location = Location(dataset.file.filename)
        self.locations, self.part = (location, *virtual_files(location, dataset)), dataset.name
        self.absent_chunks = absent_chunks(dataset)
        self.dtype = dataset.dtype.newbyteorder("=")
        self.packing = Packing.from_attributes(dataset.attrs, self.dtype, is_netcdf(dataset))
        self.read_dtype = self.packing.decoded_dtype(self.dtype)
        # MATLAB stores its arrays with the axes reversed.
        self.step = -1 if "MATLAB_class" in dataset.attrs else 1
        contiguous = (1,) * dataset.ndim if location.is_local else (1, *dataset.shape[1:])
        self.shape = dataset.shape[:: self.step]
        self.chunks = (dataset.chunks or contiguous)[:: self.step]

    def read(self, box: Box, log: ReadLog) -> Array:
        with hdf5_file(self.locations[0]) as file:
            values = file[self.part][box[:: self.step]].astype(self.dtype, copy=False)
        return self.packing.decode(values.T if self.step < 0 else values)


def open_hdf5(location: Location, variable: str | None, within: str = "/") -> tuple[Source, Axes]:
    """`variable` is a path from the group `within`."""
    with hdf5_file(location) as file:
        group = file[within]
        variable = variable and variable.strip("/")
        if is_anndata(group):
            return _open_anndata(location, group, variable)
        if is_tenx(group):
            return open_tenx(group, partial(_part, location, group))
        if not variable or variable not in group:
            variable = choose_variable(shapes_in(location, group), variable, location)
        path = posixpath.join(within, variable).strip("/")
        refuse_unreadable(location, file, path)
        if (key := matrix_key(path)) and is_anndata(holder := file["/" + path.removesuffix(key)]):
            return _open_anndata(location, holder, key)
        if is_tenx(file[path]):
            return open_tenx(file[path], partial(_part, location, file[path]))
        dataset = real_numbers(file[path], f"{path!r} in {location}")
        source: Source = Hdf5Source(location, dataset)
        if "conversion" in dataset.attrs:
            series = stored_group(file["/" + posixpath.dirname(path)])
            source = in_units(source, stored_array(dataset), series, location.name)
        return source, stored_axes(*described(dataset))


def open_hdf5_group(group: Any, variable: str | None) -> tuple[Source, Axes]:
    """Of h5py, or of h5netcdf, in which only the root knows its file."""
    root = group
    while not hasattr(root, "filename"):
        root = root.file if hasattr(root, "file") else root.parent
    return open_hdf5(Location(root.filename), variable, group.name)


def open_hdf5_dataset(dataset: Any) -> tuple[Source, Axes]:
    return open_hdf5(Location(dataset.file.filename), dataset.name)


def _open_anndata(location: Location, group: Any, variable: str | None) -> tuple[Source, Axes]:
    return open_anndata(location, group, variable, partial(_part, location, group))


def _part(location: Location, group: Any, key: str) -> Source:
    path = posixpath.join(group.name, key).strip("/")
    refuse_unreadable(location, group.file, path)
    return Hdf5Source(location, real_numbers(group[key], f"{path!r} in {location}"))
