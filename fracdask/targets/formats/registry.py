"""Every format of targets. To add one, write its `open_…` function and list it here."""

import os
import sys
from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple

from fracdask.errors import InputError
from fracdask.files.location import Location
from fracdask.files.tables import parquet
from fracdask.files.tables.variables import complex_values
from fracdask.options import StorageOptions
from fracdask.targets.formats import images
from fracdask.targets.formats.anndata_object import open_anndata_object
from fracdask.targets.formats.hdf5 import open_hdf5, open_hdf5_dataset, open_hdf5_group
from fracdask.targets.formats.matlab import open_matlab
from fracdask.targets.formats.netcdf import open_netcdf_group, open_netcdf_variable
from fracdask.targets.formats.raw import open_npy
from fracdask.targets.formats.table import open_in_memory, open_parquet, open_text
from fracdask.targets.formats.xarray import open_data_array, open_dataset, open_tree
from fracdask.targets.formats.zarr import open_zarr, open_zarr_object
from fracdask.targets.source import Axes, Source

Opened = tuple[Source, Axes]


class Format(NamedTuple):
    name: str
    matches: Callable[[Any], bool]
    open: Callable[..., Opened]
    option: Literal["variable", "annotations"] | None = None  # the second argument of `open`


def _ends(*endings: str, gzip: bool = False) -> Callable[[Location], bool]:
    if gzip:
        endings += tuple(f"{ending}.gz" for ending in endings)
    return lambda location: location.name.lower().endswith(endings)


def _is(library: str, *kinds: str) -> Callable[[Any], bool]:
    """`isinstance`, for a library that may not be installed."""
    return lambda source: any(
        isinstance(source, getattr(sys.modules.get(library), kind, ())) for kind in kinds
    )


def _has(*attributes: str) -> Callable[[Any], bool]:
    return lambda source: all(hasattr(source, name) for name in attributes)


TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".tab", ".dat", ".1d")
# In each list, the first that matches is used.
FILES = [
    Format(images.NAMES, _ends(*images.ENDINGS), images.open_file),
    Format("HDF5", _ends(".h5", ".hdf5", ".hdf", ".he5", ".nwb"), open_hdf5, "variable"),
    Format("NetCDF-4", _ends(".nc", ".nc4"), open_hdf5, "variable"),
    Format("MATLAB", _ends(".mat"), open_matlab, "variable"),
    Format(".npy", _ends(".npy", gzip=True), open_npy),
    Format("h5ad", _ends(".h5ad"), open_hdf5, "variable"),
    Format("CSV, TSV", _ends(*TEXT_ENDINGS, gzip=True), open_text, "annotations"),
    Format("Parquet", _ends(*parquet.ENDINGS, gzip=True), open_parquet, "annotations"),
    Format("Zarr", lambda place: not (place.is_local and place.is_file()), open_zarr, "variable"),
]
OBJECTS = [
    Format("Zarr", _is("zarr", "Array", "Group"), open_zarr_object, "variable"),
    Format("DataTree", _is("xarray", "DataTree"), open_tree, "variable"),
    Format("Dataset", _is("xarray", "Dataset"), open_dataset, "variable"),
    Format("DataArray", _is("xarray", "DataArray"), open_data_array),
    Format("h5py group", _is("h5py", "Group"), open_hdf5_group, "variable"),
    Format("h5py dataset", _is("h5py", "Dataset"), open_hdf5_dataset),
    Format("h5netcdf group", _is("h5netcdf", "Group"), open_hdf5_group, "variable"),
    Format("netCDF4 group", _is("netCDF4", "Dataset"), open_netcdf_group, "variable"),
    Format("AnnData", _has("obs_names", "layers"), open_anndata_object, "variable"),
    Format("nibabel image", images.is_image, images.open_image),
    Format("NetCDF variable", _has("dimensions", "dtype"), open_netcdf_variable),
    Format("frame or array", _has(), open_in_memory, "annotations"),
]


def open_source(
    source: Any, variable: str | None, annotations: Collection[str], storage_options: StorageOptions
) -> Opened:
    formats, what = OBJECTS, "The targets"
    if isinstance(source, str | os.PathLike):
        source = Location(source, storage_options)
        formats, what = FILES, str(source)
    found = next((format for format in formats if format.matches(source)), None)
    if found is None:
        known = ", ".join(format.name for format in formats)
        raise InputError(f"The ending of {what} is not that of a known format: {known}.")
    if variable is not None and found.option != "variable":
        raise InputError(f"{what}: a single array has no variable {variable!r}.")
    if found.option is None:
        opened, axes = found.open(source)
    else:
        opened, axes = found.open(source, variable if found.option == "variable" else annotations)
    if opened.dtype.kind == "c":
        raise complex_values(opened.locations[0] if opened.locations else "The array")
    return opened, axes
