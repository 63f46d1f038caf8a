"""A design, or columns for one, from a file of several arrays: HDF5, NetCDF or Zarr.

Their readers are imported on use, since a design from anywhere else needs neither xarray nor Zarr.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fracdask.design.zarr_file import warn_of_absent, zarr_matrix
from fracdask.errors import InputError, a_few
from fracdask.files.location import Location
from fracdask.files.patterns import picks_in, starred
from fracdask.files.tables.frames import Table, as_table, keys_along
from fracdask.files.tables.obs import is_anndata, read_embedding, read_frames
from fracdask.files.tables.text import Wanted
from fracdask.files.tables.variables import NOT_DATA, choose_variable, is_matrix
from fracdask.labels.names import respelled


def read_hdf5(location: Location, part: str | None, wanted: Wanted | None) -> Any:
    from fracdask.files.arrays import hdf5

    def load(name: str) -> Any:
        hdf5.refuse_unreadable(location, file, name)
        return hdf5_matrix(file[name])

    with hdf5.hdf5_file(location) as file:
        if is_anndata(file):
            return _of_cells(file, location, part, wanted)
        return _chosen(hdf5.shapes_in(location, file), load, location, part, wanted)


def hdf5_matrix(dataset: Any) -> Any:
    from fracdask.files.arrays import hdf5
    from fracdask.files.arrays.cf import read_labelled
    from fracdask.files.arrays.hdf5_labels import described, is_netcdf

    array, groups = described(dataset)
    location = Location(dataset.file.filename)
    if not array.is_text:
        hdf5.real_numbers(dataset, f"{dataset.name!r} in {location}")
    hdf5.virtual_files(location, dataset)  # refuses one with a missing part
    warn_of_absent(hdf5.absent_chunks(dataset), location)
    values = read_labelled(array, groups, is_netcdf(dataset))
    return values.T if "MATLAB_class" in dataset.attrs else values


def read_netcdf3(location: Location, part: str | None, wanted: Wanted | None) -> Any:
    from fracdask.files.arrays.cf import read_labelled
    from fracdask.files.arrays.netcdf3 import mapped_group
    from fracdask.files.arrays.stored import shapes_to_choose_from

    def load(name: str) -> Any:
        return read_labelled(group.arrays[name], [group], netcdf=True)

    group = mapped_group(location)
    return _chosen(shapes_to_choose_from({"": group}), load, location, part, wanted)


def read_zarr(location: Location, part: str | None, wanted: Wanted | None) -> Any:
    from fracdask.files.arrays import zarr
    from fracdask.files.arrays.stored import not_an_array
    from fracdask.files.bundles import unbundled

    def load(name: str) -> Any:
        member: Any = zarr.member_of(node, name)
        if not hasattr(member, "shape"):
            raise not_an_array(list(member), f"{name!r} in {location}")
        return zarr_matrix(member)

    node: Any = zarr.open_store(unbundled(location))
    if hasattr(node, "shape"):
        return zarr_matrix(node)
    if is_anndata(node):
        return _of_cells(node, location, part, wanted)
    return _chosen(zarr.shapes_in(node), load, location, part, wanted)


def _of_cells(group: Any, location: Location, part: str | None, wanted: Wanted | None) -> Any:
    """An AnnData's `obs`, or one of its embeddings."""
    obs = read_frames(group, str(location))[0]
    if part is not None and part.startswith("obsm/"):
        return as_table(read_embedding(group, part, obs.index, location))
    if part is None and wanted is None:
        raise InputError(
            f"{location} is an AnnData. Pick columns of its obs ({a_few(obs.columns, 10)}) as "
            '"FILE:a,b", or an embedding as "FILE:obsm/NAME", or use a formula.'
        )
    return obs


def _chosen(
    shapes: Mapping[str, tuple[int, ...]],
    load: Callable[[str], Any],
    where: Location,
    part: str | None,
    wanted: Wanted | None,
) -> Any:
    """One array, or several series as the columns of a table."""
    series = [name for name, shape in shapes.items() if shape != NOT_DATA and not is_matrix(shape)]
    if part is not None:
        part = part.strip("/")
        names = [part] if part in shapes else starred(picks_in(part), shapes)
    elif wanted is not None and wanted.columns:  # by a formula
        spelling = respelled(wanted.columns, shapes)
        names = [name for name in shapes if spelling.get(name, name) in wanted.columns]
        names = list(dict.fromkeys([*(series if wanted.others or not names else ()), *names]))
    else:
        names = [] if any(map(is_matrix, shapes.values())) else series
    remedy = f'Name one as "{where}:NAME"'
    chosen = [choose_variable(shapes, name, where, remedy) for name in names]
    chosen = chosen or [choose_variable(shapes, None, where, remedy)]
    arrays = {name: load(name) for name in chosen}
    if len(arrays) == 1 and arrays[chosen[0]].ndim != 1:
        return arrays[chosen[0]]
    return _columns(arrays, where, picked=part is not None)


def _columns(arrays: Mapping[str, Any], where: Location, picked: bool) -> Any:
    first = next(iter(arrays.values()))
    layouts = {(own.shape, getattr(own, "dims", ())) for own in arrays.values()}
    if len(layouts) > 1 or first.ndim != 1:
        raise InputError(
            f"{where} serves as a table only if its arrays ({a_few(arrays, 10)}) lie along one "
            'dimension. Pick such arrays as "FILE:a,b", or one matrix as "FILE:NAME".'
        )
    frame = pd.DataFrame({name: np.asarray(own) for name, own in arrays.items()})
    keys = keys_along(first, first.dims[0]) if hasattr(first, "dims") else []
    own_keys = [key for key in keys if key.column not in arrays or key.column == first.dims[0]]
    return Table(frame, own_keys, picked)
