"""Open a file, a store or an object by its kind."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from scipy import sparse

from fracdask.design.checks import real_array
from fracdask.errors import InputError
from fracdask.io.formats.anndata import anndata_axes, is_anndata, matrix_name, open_anndata
from fracdask.io.formats.cf import coordinates_of
from fracdask.io.formats.hdf5 import Hdf5Source, hdf5_file, open_hdf5
from fracdask.io.formats.nifti import open_nifti, volume_axes
from fracdask.io.formats.raw import open_npy
from fracdask.io.formats.sparse import sparse_in_memory
from fracdask.io.formats.table import open_frame, open_parquet, open_text
from fracdask.io.formats.zarr import (
    ZarrSource,
    axes_of,
    location_of,
    open_node,
    open_zarr_source,
    packing_of,
)
from fracdask.io.location import Location
from fracdask.io.source import ArraySource, Axes, Source
from fracdask.tables import matlab
from fracdask.tables.choosing import choose_variable
from fracdask.tables.reading import PARQUET_ENDINGS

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
        if isinstance(source, str | os.PathLike):
            return self._path(Location(source, self.storage_options))
        if isinstance(source, zarr.Array | zarr.Group):
            location = location_of(source)
            return self._zarr(location) if location else self._zarr_in_memory(source)
        if hasattr(source, "obs_names") and hasattr(source, "layers"):
            return self._anndata(source)
        if isinstance(source, xr.Dataset):
            shapes = {str(name): array.shape for name, array in source.data_vars.items()}
            return _labelled(source[choose_variable(shapes, self.variable, "The Dataset")])
        if hasattr(source, "is_scale"):  # an open HDF5 dataset
            return Opener(source.name).open(source.file.filename)
        self._no_variable("The targets")
        if isinstance(source, xr.DataArray):
            return _labelled(source)
        if isinstance(source, pd.Series | pd.DataFrame):
            return open_frame(pd.DataFrame(source), self.annotations)
        if hasattr(source, "dataobj"):
            return _image(source)
        opened = _array(source)
        return opened, Axes.plain(len(opened.shape))

    def _no_variable(self, what: Any) -> None:
        if self.variable is not None:
            raise InputError(f"{what}: a single array has no variable {self.variable!r}.")

    def _path(self, location: Location) -> Opened:
        name = location.name.lower()
        if name.endswith(HDF5_ENDINGS):
            return self._hdf5(location)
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
        return self._zarr(location)

    def _zarr(self, location: Location) -> Opened:
        node = open_node(location)
        if isinstance(node, zarr.Group) and node.attrs.get("encoding-type") == "anndata":
            group: Any = node
            return open_anndata(
                location, group, self.variable, lambda key: ZarrSource(location / key, group[key])
            )
        return open_zarr_source(location, node, self.variable)

    def _hdf5(self, location: Location) -> Opened:
        with hdf5_file(location) as file:
            if is_anndata(file):
                return open_anndata(
                    location, file, self.variable, lambda key: Hdf5Source(location, file[key])
                )
            return open_hdf5(location, file, self.variable)

    def _matlab(self, location: Location) -> Opened:
        with location.open() as file:
            name = choose_variable(matlab.shapes_in(file), self.variable, location)
            if matlab.is_hdf5_based(file):
                return Opener(name)._hdf5(location)
            source = _array(matlab.load(file, name))
        source.locations = (location,)
        return source, Axes.plain(len(source.shape))

    def _anndata(self, data: Any) -> Opened:
        layers = [name for name in data.layers if name is not None]
        has = {"X": data.X is not None, "raw": data.raw is not None}
        name = matrix_name(self.variable, layers, has, "The AnnData")
        holder = data.raw if name == "raw" else data
        matrix = holder.X if name in has else data.layers[name.removeprefix("layers/")]
        on_disk = data.isbacked and not data.is_view and name in has
        source = Opener(name).open(data.filename)[0] if on_disk else _array(matrix)
        return source, anndata_axes(data.obs_names, holder.var)

    def _zarr_in_memory(self, node: Any) -> Opened:
        group = None
        if isinstance(node, zarr.Group):
            shapes = {name: array.shape for name, array in node.arrays()}
            group, node = node, node[choose_variable(shapes, self.variable, "The Zarr group")]
        packing = packing_of(node)
        values = da.from_array(node, chunks=node.chunks, name=False)
        decoded = values.map_blocks(packing.decode, dtype=packing.decoded_dtype(node.dtype))
        return ArraySource(decoded), axes_of(node, group)


def _labelled(array: xr.DataArray) -> Opened:
    if array.chunks is None and "source" in array.encoding:  # still in its file
        array = array.chunk(array.encoding.get("preferred_chunks") or "auto")
    return _array(array.data), Axes(tuple(map(str, array.dims)), coordinates_of(array))


def _image(image: Any) -> Opened:
    if not image.in_memory and image.get_filename():
        return open_nifti(Location(image.get_filename()))
    if not hasattr(image.header, "get_qform"):
        raise InputError("Save this image as NIfTI or CIFTI, and give its path.")
    values = np.asarray(image.dataobj)
    return ArraySource(values.reshape(*values.shape[:3], -1)), volume_axes(image.header)


def _array(values: Any) -> Source:
    if sparse.issparse(values):
        return sparse_in_memory(values)
    if not isinstance(values, da.Array):
        return ArraySource(real_array(values, "targets"))
    if np.isnan(values.shape).any():
        raise InputError("The Dask array's shape is unknown. Call its compute_chunk_sizes() first.")
    return ArraySource(values)
