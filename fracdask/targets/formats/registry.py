"""Open a file, a store or an object by its kind."""

import os
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr
import zarr

from fracdask.errors import InputError
from fracdask.files.location import Location
from fracdask.files.tables import matlab
from fracdask.files.tables.frames import as_table
from fracdask.files.tables.text import PARQUET_ENDINGS
from fracdask.files.tables.variables import choose_variable, complex_values
from fracdask.targets.formats.anndata import anndata_axes, matrix_name
from fracdask.targets.formats.arrays import array_source
from fracdask.targets.formats.hdf5 import open_hdf5
from fracdask.targets.formats.netcdf import open_netcdf_group, open_netcdf_variable
from fracdask.targets.formats.nifti import open_image, open_nifti
from fracdask.targets.formats.raw import open_npy
from fracdask.targets.formats.table import open_frame, open_parquet, open_text
from fracdask.targets.formats.xarray import open_data_array, open_dataset, open_tree
from fracdask.targets.formats.zarr import location_of, open_zarr, open_zarr_node
from fracdask.targets.source import Axes, Source

HDF5_ENDINGS = (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".h5ad", ".nwb")
TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".tab", ".dat", ".1d")
FORMATS = "Zarr, NIfTI, CIFTI, HDF5, NetCDF-4, MATLAB, .npy, h5ad, CSV, TSV or Parquet"
Opened = tuple[Source, Axes]


@dataclass(frozen=True)
class Opener:
    variable: str | None = None
    annotations: Collection[str] = ()
    storage_options: Mapping[str, Any] | None = None

    def open(self, source: Any) -> Opened:
        opened, axes = self._container(source) or self._single(source)
        if opened.dtype.kind == "c":
            raise complex_values(opened.locations[0] if opened.locations else "The array")
        return opened, axes

    def _container(self, source: Any) -> Opened | None:
        """Whatever may hold several arrays."""
        if isinstance(source, str | os.PathLike):
            return self._path(Location(source, self.storage_options))
        if isinstance(source, zarr.Array | zarr.Group):
            if location := location_of(source):
                return open_zarr(location, self.variable)
            return open_zarr_node(source, self.variable)
        if isinstance(source, xr.DataTree):
            return open_tree(source, self.variable)
        if isinstance(source, xr.Dataset):
            return open_dataset(source, self.variable)
        if _is(source, "h5py", "Group"):
            return open_hdf5(Location(source.file.filename), self.variable, source.name)
        if _is(source, "h5netcdf", "Group"):
            root = source
            while root.parent is not None:
                root = root.parent
            return open_hdf5(Location(root.filename), self.variable, source.name)
        if _is(source, "netCDF4", "Dataset"):
            return open_netcdf_group(source, self.variable)
        if hasattr(source, "obs_names") and hasattr(source, "layers"):
            return self._anndata(source)
        return None

    def _single(self, source: Any) -> Opened:
        self._no_variable("The targets")
        if isinstance(source, xr.DataArray):
            return open_data_array(source)
        if _is(source, "h5py", "Dataset"):
            return open_hdf5(Location(source.file.filename), source.name)
        if hasattr(source, "dataobj"):
            return open_image(source)
        if hasattr(source, "dimensions") and hasattr(source, "dtype"):
            return open_netcdf_variable(source)
        if (table := as_table(source)) is not None:
            return open_frame(table, self.annotations)
        opened = array_source(source)
        return opened, Axes.plain(len(opened.shape))

    def _no_variable(self, what: Any) -> None:
        if self.variable is not None:
            raise InputError(f"{what}: a single array has no variable {self.variable!r}.")

    def _path(self, location: Location) -> Opened:
        name = location.name.lower()
        if name.endswith(HDF5_ENDINGS):
            return open_hdf5(location, self.variable)
        if name.endswith(".mat"):
            return self._matlab(location)
        readers = {
            (".nii",): open_nifti,
            (".npy",): open_npy,
            PARQUET_ENDINGS: lambda place: open_parquet(place, self.annotations),
            TEXT_ENDINGS: lambda place: open_text(place, self.annotations),
        }
        for endings, read in readers.items():
            if name.removesuffix(".gz").endswith(endings):
                self._no_variable(location)
                return read(location)
        if location.is_local and location.is_file():
            raise InputError(
                f"The ending of {location} is not that of a known format. Give {FORMATS}."
            )
        return open_zarr(location, self.variable)

    def _matlab(self, location: Location) -> Opened:
        with location.open() as file:
            name = choose_variable(matlab.shapes_in(file), self.variable, location)
            if matlab.is_hdf5_dataset(file, name):
                return open_hdf5(location, name)
            source = array_source(matlab.load(file, name))
        source.locations, source.part = (location,), name
        return source, Axes.plain(len(source.shape))

    def _anndata(self, data: Any) -> Opened:
        layers = [name for name in data.layers if name is not None]
        has = {"X": data.X is not None, "raw": data.raw is not None}
        name = matrix_name(self.variable, layers, has, "The AnnData")
        holder = data.raw if name == "raw" else data
        matrix = holder.X if name in has else data.layers[name.removeprefix("layers/")]
        on_disk = data.isbacked and not data.is_view and name in has
        source = Opener(name).open(data.filename)[0] if on_disk else array_source(matrix)
        return source, anndata_axes(data.obs, holder.var)


def _is(source: Any, library: str, kind: str) -> bool:
    """`isinstance`, for a library that may not be installed."""
    return isinstance(source, getattr(sys.modules.get(library), kind, ()))
