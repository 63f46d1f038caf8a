"""Find the arrays of an HDF5 file, and name those that cannot be read."""

import math
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fracdask.errors import InputError, NotFoundError
from fracdask.extras import require
from fracdask.files.arrays.hdf5_labels import is_dataset, stored_array
from fracdask.files.arrays.stored import (
    StoredGroup,
    is_sparse_group,
    lineage,
    not_an_array,
    shapes_to_choose_from,
)
from fracdask.files.location import Location
from fracdask.files.tables.variables import SOME_MATRIX, complex_values

COMPLEX_FIELDS = (("real", "imag"), ("r", "i"))


@contextmanager
def hdf5_file(location: Location) -> Iterator[Any]:
    h5py = require("h5py", "hdf5")
    with (
        location.open() as file,
        h5py.File(location.url if location.is_local else file, "r") as opened,
    ):
        yield opened


def absent_chunks(dataset: Any) -> int:
    if dataset.chunks is None:
        return int(dataset.size > 0 and not (dataset.is_virtual or dataset.id.get_storage_size()))
    grid = (-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return max(math.prod(grid) - int(dataset.id.get_num_chunks()), 0)


def virtual_files(location: Location, dataset: Any) -> list[Location]:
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


def _follow(location: Location, group: Any, name: str) -> Any:
    """None for a link that cannot be followed."""
    item = group.get(name)
    # In a file that is read through a stream, HDF5 takes that same stream for any other file.
    if item is None or (not location.is_local and item.file != group.file):
        return None
    return item


def _is_pandas(item: Any) -> bool:
    return "pandas_type" in item.attrs


def shapes_in(location: Location, root: Any) -> dict[str, tuple[int, ...]]:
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


def refuse_unreadable(location: Location, file: Any, path: str) -> None:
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


def real_numbers(item: Any, what: str) -> Any:
    """The item, if it is an array of real numbers."""
    if not is_dataset(item):
        raise not_an_array(item if hasattr(item, "keys") else (), what)
    if item.dtype.kind == "c" or item.dtype.names in COMPLEX_FIELDS:
        raise complex_values(what)
    if item.dtype.kind not in "biuf" or item.shape is None:
        kind = "records" if item.dtype.names else "text, references, ragged rows or nothing"
        raise InputError(f"{what} holds {kind}. Save it as one array of real numbers.")
    return item
