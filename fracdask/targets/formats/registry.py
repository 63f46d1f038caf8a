"""Every format of targets.

To add one, write its `open_…` function and list it here. A file's
signature and endings go in `files/kinds.py`.
"""

import os
import re
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from fracdask.errors import InputError
from fracdask.files.bundles import Bundle, located
from fracdask.files.kinds import Kind, kind_of
from fracdask.files.location import Location
from fracdask.files.patterns import file_and_part, is_path
from fracdask.files.tables.text import reading
from fracdask.files.tables.variables import complex_values
from fracdask.options import StorageOptions
from fracdask.targets.formats import images
from fracdask.targets.formats.anndata_object import open_anndata_object
from fracdask.targets.formats.arrays import InDoubles
from fracdask.targets.formats.hdf5 import open_hdf5, open_hdf5_dataset, open_hdf5_group
from fracdask.targets.formats.matlab import open_matlab
from fracdask.targets.formats.netcdf import open_netcdf_group, open_netcdf_variable
from fracdask.targets.formats.netcdf3 import open_netcdf3
from fracdask.targets.formats.npz import open_npz
from fracdask.targets.formats.parquet import open_parquet
from fracdask.targets.formats.raw import open_npy
from fracdask.targets.formats.table import open_excel, open_in_memory, open_text
from fracdask.targets.formats.xarray import open_data_array, open_dataset, open_tree
from fracdask.targets.formats.zarr import open_zarr, open_zarr_object
from fracdask.targets.source import Axes, Source

Opened = tuple[Source, Axes]


VARIABLE, ANNOTATIONS = ("variable",), ("annotations",)


class Reader(NamedTuple):
    open: Callable[..., Opened]
    options: tuple[str, ...] = ()  # the further arguments of `open`


def _is(library: str, *kinds: str) -> Callable[[Any], bool]:
    """`isinstance`, for a library that may not be installed."""
    return lambda source: any(
        isinstance(source, getattr(sys.modules.get(library), kind, ())) for kind in kinds
    )


def _has(*attributes: str) -> Callable[[Any], bool]:
    return lambda source: all(hasattr(source, name) for name in attributes)


IMAGES = Reader(images.open_file)
FILES = {
    Kind.HDF5: Reader(open_hdf5, VARIABLE),
    Kind.NETCDF3: Reader(open_netcdf3, VARIABLE),
    Kind.MATLAB: Reader(open_matlab, VARIABLE),
    Kind.NPY: Reader(open_npy),
    Kind.NPZ: Reader(open_npz, VARIABLE),
    Kind.TEXT: Reader(open_text, ANNOTATIONS),
    Kind.EXCEL: Reader(open_excel, VARIABLE + ANNOTATIONS),
    Kind.PARQUET: Reader(open_parquet, ANNOTATIONS),
    Kind.ZARR: Reader(open_zarr, VARIABLE),
}
# The first that matches is used.
OBJECTS = [
    (_is("zarr", "Array", "Group"), Reader(open_zarr_object, VARIABLE)),
    (_is("xarray", "DataTree"), Reader(open_tree, VARIABLE)),
    (_is("xarray", "Dataset"), Reader(open_dataset, VARIABLE)),
    (_is("xarray", "DataArray"), Reader(open_data_array)),
    (_is("h5py", "Group"), Reader(open_hdf5_group, VARIABLE)),
    (_is("h5py", "Dataset"), Reader(open_hdf5_dataset)),
    (_is("h5netcdf", "Group"), Reader(open_hdf5_group, VARIABLE)),
    (_is("netCDF4", "Dataset"), Reader(open_netcdf_group, VARIABLE)),
    (_has("obs_names", "layers"), Reader(open_anndata_object, VARIABLE)),
    (images.is_image, Reader(images.open_image)),
    (_has("dimensions", "dtype"), Reader(open_netcdf_variable)),
    (_has(), Reader(open_in_memory, ANNOTATIONS)),
]


def open_source(
    source: Any, variable: str | None, annotations: Collection[str], storage_options: StorageOptions
) -> Opened:
    if not is_path(source):
        reader = next(reader for matches, reader in OBJECTS if matches(source))
        return _opened(reader, source, "The targets", variable, annotations)
    if variable is None and not re.search("://|::", os.fspath(source)):
        source, variable = file_and_part(source)
    with reading(Location(source)):
        location = located(source, storage_options)
        is_image = location.name.lower().endswith(images.ENDINGS)
        reader = (
            IMAGES if is_image and not isinstance(location, Bundle) else FILES[kind_of(location)]
        )
        return _opened(reader, location, str(location), variable, annotations)


def _opened(
    reader: Reader, source: Any, what: str, variable: str | None, annotations: Collection[str]
) -> Opened:
    if variable is not None and "variable" not in reader.options:
        raise InputError(f"{what}: a single array has no variable {variable!r}.")
    given = {"variable": variable, "annotations": annotations}
    opened, axes = reader.open(source, *(given[option] for option in reader.options))
    if opened.dtype.kind == "c":
        raise complex_values(opened.locations[0] if opened.locations else "The array")
    is_extended = opened.dtype.kind == "f" and opened.dtype.itemsize > 8
    return InDoubles(opened) if is_extended else opened, axes
