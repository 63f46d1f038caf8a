"""HDF5, which includes NetCDF-4, NWB and MATLAB 7.3."""

import math
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fracdask.engine.protocols import ReadLog
from fracdask.errors import InputError, NotFoundError
from fracdask.extras import require
from fracdask.files.location import Location
from fracdask.files.tables.variables import SOME_MATRIX, choose_variable, complex_values
from fracdask.numerics.arrays import Array
from fracdask.targets.formats.anndata import is_anndata, matrix_key, open_anndata
from fracdask.targets.formats.hdf5_labels import (
    axes_of,
    is_dataset,
    is_netcdf,
    stored_array,
    stored_group,
)
from fracdask.targets.formats.nwb import in_units
from fracdask.targets.formats.packed import Packing
from fracdask.targets.formats.stored import (
    StoredGroup,
    is_sparse_group,
    lineage,
    not_an_array,
    shapes_to_choose_from,
)
from fracdask.targets.source import Axes, Box, Source

COMPLEX_FIELDS = (("real", "imag"), ("r", "i"))


@contextmanager
def hdf5_file(location: Location) -> Iterator[Any]:
    h5py = require("h5py", "hdf5")
    with (
        location.open() as file,
        h5py.File(location.url if location.is_local else file, "r") as opened,
    ):
        yield opened


class Hdf5Source(Source):
    def __init__(self, location: Location, dataset: Any) -> None:
        if location.is_local:  # an external link leads to another file
            location = Location(dataset.file.filename)
        self.locations, self.part = (location, *_virtual_files(location, dataset)), dataset.name
        self.absent_chunks = _absent_chunks(dataset)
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


def _absent_chunks(dataset: Any) -> int:
    if dataset.chunks is None:
        return int(dataset.size > 0 and not (dataset.is_virtual or dataset.id.get_storage_size()))
    grid = (-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return max(math.prod(grid) - int(dataset.id.get_num_chunks()), 0)


def _virtual_files(location: Location, dataset: Any) -> list[Location]:
    """HDF5 reads a virtual dataset's missing part as the fill value."""
    sources = dataset.virtual_sources() if dataset.is_virtual else ()
    files = []
    for name, path in dict.fromkeys((source.file_name, source.dset_name) for source in sources):
        found = name == "." and path in dataset.file
        if name != "." and location.is_local and "%b" not in name:
            beside = Path(location.url).parent
            # The places in which HDF5 looks, in its order.
            places = (beside / name, beside / Path(name).name, Path(name))
            if file := next((place for place in places if place.is_file()), None):
                files.append(Location(file))
                with hdf5_file(files[-1]) as opened:
                    found = path in opened
        if not found:
            raise NotFoundError(
                f"{dataset.name!r} in {location} is a virtual dataset, and its part {path!r} in "
                f"{name!r} is missing, or cannot be checked. Restore it beside that file, or give "
                "the parts as a list."
            )
    return files


def open_hdf5(location: Location, variable: str | None, within: str = "/") -> tuple[Source, Axes]:
    """`variable` is a path from the group `within`."""
    with hdf5_file(location) as file:
        group = file[within]
        variable = variable and variable.strip("/")
        if is_anndata(group):
            return _open_anndata(location, group, variable)
        if not variable or variable not in group:
            variable = choose_variable(_shapes(location, group), variable, location)
        path = posixpath.join(within, variable).strip("/")
        _refuse_unreadable(location, file, path)
        if (key := matrix_key(path)) and is_anndata(holder := file["/" + path.removesuffix(key)]):
            return _open_anndata(location, holder, key)
        dataset = _numbers(file[path], f"{path!r} in {location}")
        source: Source = Hdf5Source(location, dataset)
        if "conversion" in dataset.attrs:
            series = stored_group(file["/" + posixpath.dirname(path)])
            source = in_units(source, stored_array(dataset), series, location.name)
        return source, axes_of(dataset)


def open_hdf5_group(group: Any, variable: str | None) -> tuple[Source, Axes]:
    """Of h5py, or of h5netcdf, in which only the root knows its file."""
    root = group
    while not hasattr(root, "filename"):
        root = root.file if hasattr(root, "file") else root.parent
    return open_hdf5(Location(root.filename), variable, group.name)


def open_hdf5_dataset(dataset: Any) -> tuple[Source, Axes]:
    return open_hdf5(Location(dataset.file.filename), dataset.name)


def _open_anndata(location: Location, group: Any, variable: str | None) -> tuple[Source, Axes]:
    def source_of(key: str) -> Source:
        path = posixpath.join(group.name, key).strip("/")
        _refuse_unreadable(location, group.file, path)
        return Hdf5Source(location, _numbers(group[key], f"{path!r} in {location}"))

    return open_anndata(location, group, variable, source_of)


def _follow(location: Location, group: Any, name: str) -> Any:
    """None for a link that cannot be followed."""
    item = group.get(name)
    # In a file that is read through a stream, HDF5 takes that same stream for any other file.
    if item is None or (not location.is_local and item.file != group.file):
        return None
    return item


def _is_pandas(item: Any) -> bool:
    return "pandas_type" in item.attrs


def _shapes(location: Location, root: Any) -> dict[str, tuple[int, ...]]:
    """Everything below the group, and once only however many links lead to it."""
    groups: dict[str, StoredGroup] = {}
    unreadable, seen, pending = [], {root}, [("", root)]
    while pending:
        path, group = pending.pop(0)
        arrays = {}
        for name in group:
            item, key = _follow(location, group, name), posixpath.join(path, name)
            if item is None:
                unreadable.append(key)
            elif item in seen or name.startswith("#"):  # MATLAB's own groups
                continue
            elif is_dataset(item):
                arrays[name] = stored_array(item)
            elif hasattr(item, "keys") and (_is_pandas(item) or is_sparse_group(item)):
                unreadable.append(key)
            elif hasattr(item, "keys"):
                pending.append((key, item))
            seen.add(item)
        groups[path] = StoredGroup(group.attrs, arrays)
    return shapes_to_choose_from(groups) | dict.fromkeys(unreadable, SOME_MATRIX)


def _refuse_unreadable(location: Location, file: Any, path: str) -> None:
    for place in reversed(lineage(path)[:-1]):
        item = _follow(location, file, place)
        if item is None:
            link = file.get(place, getlink=True)
            target = getattr(link, "filename", None) or getattr(link, "path", None)
            raise InputError(
                f"{place!r} in {location} is a link to {target!r}, which is missing or, from a "
                "URL, cannot be followed. Give the file that holds the array."
            )
        if _is_pandas(item):
            raise InputError(
                f"{place!r} in {location} was written by pandas' to_hdf, which may pickle the "
                "labels, so it is not read. If you trust the file, give pandas.read_hdf(path, "
                "key), or save that with to_parquet."
            )


def _numbers(item: Any, what: str) -> Any:
    """The item, if it is an array of real numbers."""
    if not is_dataset(item):
        raise not_an_array(item if hasattr(item, "keys") else (), what)
    if item.dtype.kind == "c" or item.dtype.names in COMPLEX_FIELDS:
        raise complex_values(what)
    if item.dtype.kind not in "biuf" or item.shape is None:
        kind = "records" if item.dtype.names else "text, references, ragged rows or nothing"
        raise InputError(f"{what} holds {kind}. Save the targets as one array of real numbers.")
    return item
