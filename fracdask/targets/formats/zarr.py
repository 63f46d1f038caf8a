"""Targets in Zarr, format 2 or 3."""

import base64
import posixpath
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath

from fracdask.engine.protocols import ReadLog
from fracdask.errors import FracdaskError, InputError, NotFoundError, PassingError, StoreError
from fracdask.files.location import Location
from fracdask.files.tables.variables import SOME_MATRIX, choose_variable
from fracdask.files.zarr_store import WatchedStore, run_here
from fracdask.numerics.arrays import Array
from fracdask.targets.formats.anndata import is_anndata, matrix_key, open_anndata
from fracdask.targets.formats.arrays import array_source
from fracdask.targets.formats.cf import stored_axes
from fracdask.targets.formats.nwb import in_units
from fracdask.targets.formats.packed import Packing
from fracdask.targets.formats.shards import absent_in_shards
from fracdask.targets.formats.stored import (
    StoredArray,
    StoredGroup,
    is_sparse_group,
    listed_coordinates,
    not_an_array,
    shapes_to_choose_from,
)
from fracdask.targets.source import Axes, Box, Source

Node = zarr.Array | zarr.Group


class ZarrSource(Source):
    def __init__(self, location: Location, array: zarr.Array) -> None:
        self.locations = (location,)
        self.metadata: Any = array.metadata
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self.packing = packing_of(array)
        self.read_dtype = self.packing.decoded_dtype(self.dtype)

    def read(self, box: Box, log: ReadLog) -> Array:
        (location,) = self.locations
        store = WatchedStore(location)
        array = zarr.AsyncArray(self.metadata, StorePath(store))
        try:
            values = np.asarray(run_here(array.getitem(box)))
        except (FracdaskError, MemoryError):
            raise
        except Exception as error:  # each codec has its own
            raise StoreError(
                f"A chunk of {location} cannot be decoded ({error}). Copy or write the store again."
            ) from error
        description = "zarr.json" if self.metadata.zarr_format == 3 else ".zarray"
        if store.absent and location.read(description) is None:
            raise NotFoundError(
                f"{location} has vanished, or a worker cannot see it. Restore it where every "
                "worker reaches it by that path, and run again."
            )
        if self.metadata.shards is None:
            log.absent_chunks += len(store.absent)
        elif values.size:
            log.absent_chunks += absent_in_shards(location, self.metadata, box, values)
        return self.packing.decode(values)


def packing_of(array: zarr.Array) -> Packing:
    return Packing.from_attributes(_cf_attributes(array), array.dtype)


def _cf_attributes(array: zarr.Array) -> dict[str, Any]:
    attrs: dict[str, Any] = dict(array.attrs)
    mark = attrs.get("_FillValue")
    if isinstance(mark, str) and mark.endswith("="):  # xarray's spelling of a float in format 3
        attrs["_FillValue"] = np.frombuffer(base64.b64decode(mark), "<f8")
    elif mark is None:
        attrs.pop("_FillValue", None)
        # In format 2 xarray keeps the mark as the fill value. Zero is Zarr's default, not a mark.
        if "_ARRAY_DIMENSIONS" in attrs and array.metadata.zarr_format == 2 and array.fill_value:
            attrs["_FillValue"] = array.fill_value
    return attrs


def location_of(node: Node) -> Location | None:
    """Where workers can find an open array or group, if anywhere."""
    root = store_location(node.store)
    return root and root / node.path


def store_location(store: Any) -> Location | None:
    if isinstance(store, WatchedStore):
        return store.location
    if isinstance(store, LocalStore):
        return Location(store.root)
    if isinstance(store, FsspecStore):
        filesystem = getattr(store.fs, "sync_fs", store.fs)
        options = {k: v for k, v in filesystem.storage_options.items() if k != "asynchronous"}
        if not filesystem.storage_args and "fo" not in options:
            return Location(filesystem.unstrip_protocol(store.path), options)
    return None


def open_node(location: Location) -> Node | None:
    # Consolidated metadata may be stale, but over HTTP it is the only way to list a group.
    consolidated = None if location.url.startswith(("http://", "https://")) else False
    try:
        return zarr.open(WatchedStore(location), mode="r", use_consolidated=consolidated)
    except FracdaskError:
        raise
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The Zarr metadata of {location} is damaged ({error}).") from None


def open_zarr(location: Location, variable: str | None) -> tuple[Source, Axes]:
    node = open_node(location)
    if node is None:
        raise NotFoundError(
            f"{location} does not exist, or is not a Zarr store or a file of a known format. "
            "Check the path."
        )
    return _open_zarr_node(node, variable)


def open_zarr_object(node: Node, variable: str | None) -> tuple[Source, Axes]:
    location = location_of(node)
    return open_zarr(location, variable) if location else _open_zarr_node(node, variable)


def _open_zarr_node(node: Node, variable: str | None) -> tuple[Source, Axes]:
    """A node that has no location, such as one in memory, is read through Dask."""
    where = location_of(node) or "The Zarr store"
    variable = variable and variable.strip("/")
    if isinstance(node, zarr.Group):
        if is_anndata(node):
            return _open_anndata(node, variable)
        member = _member(node, variable) if variable else None
        if member is None:
            variable = choose_variable(_shapes(node), variable, where)
            member = _member(node, variable)
        if member is None:
            raise InputError(f"{where} lists {variable!r}, but does not hold it. Write it again.")
        node = member
    elif variable is not None:
        raise InputError(f"{where} is a single array, so it has no variable {variable!r}.")
    if key := matrix_key(str(location_of(node) or node.path)):
        holder = next(islice(_groups_above(node), key.count("/"), None), None)
        if holder is not None and is_anndata(holder):
            return _open_anndata(holder, key)
    if isinstance(node, zarr.Group):
        raise not_an_array(list(node), f"{variable!r} in {where}")
    return _open_array(node)


def _open_array(node: zarr.Array) -> tuple[Source, Axes]:
    array, source = _stored_array(node), _source(node)
    names = [*filter(None, array.dims), *listed_coordinates(array.attrs)]
    groups = []
    if names or "conversion" in array.attrs:
        groups = [_stored_group(group, names) for group in _groups_above(node)]
    if groups:
        source = in_units(source, array, groups[0], str(location_of(node) or node.path))
    return source, stored_axes(array, groups)


def _open_anndata(group: Any, variable: str | None) -> tuple[Source, Axes]:
    where = location_of(group) or "The Zarr store"
    return open_anndata(where, group, variable, lambda key: _source(group[key]))


def _source(array: zarr.Array) -> Source:
    _refuse_pickles(array)
    if location := location_of(array):
        return ZarrSource(location, array)
    return array_source(da.from_array(array, chunks=array.chunks, name=False), packing_of(array))


def _refuse_pickles(array: zarr.Array) -> None:
    codecs = (*array.filters, *array.compressors)
    if any(getattr(codec, "codec_id", None) == "pickle" for codec in codecs):
        raise InputError(
            f"{location_of(array) or array.path} is pickled, and reading it could run code. "
            "Write it again with another codec."
        )


def _member(group: zarr.Group, path: str) -> Node | None:
    location = location_of(group)
    return open_node(location / path) if location else group.get(path)


def _groups_above(node: Node) -> Iterator[zarr.Group]:
    """Nearest first, up to the root of the store."""
    while (parent := _parent(node)) is not None:
        yield parent
        if str(location_of(parent)).lower().endswith(".zarr"):
            return
        node = parent


def _parent(node: Node) -> zarr.Group | None:
    location = location_of(node)
    if location is None:
        with suppress(FileNotFoundError):
            path = posixpath.dirname(node.path)
            return zarr.open_group(node.store, path=path, mode="r") if node.path else None
        return None
    if location.parent.url.endswith(":/") or location.parent.url == location.url:
        return None
    try:
        parent = open_node(location.parent)
    except (PassingError, NotFoundError):
        raise
    except StoreError:  # the user may be allowed the array alone
        return None
    return parent if isinstance(parent, zarr.Group) else None


def _members(group: zarr.Group) -> dict[str, Node]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Object at .* is not recognized")
        return dict(group.members())


def _shapes(root: zarr.Group) -> dict[str, tuple[int, ...]]:
    groups: dict[str, StoredGroup] = {}
    sparse, pending = [], [("", root)]
    while pending:
        path, group = pending.pop()
        members = _members(group)
        if path and is_sparse_group(members):
            sparse.append(path)
            continue
        groups[path] = StoredGroup(group.attrs, _stored_arrays(members))
        for name, member in members.items():
            if isinstance(member, zarr.Group):
                pending.append((posixpath.join(path, name), member))
    return shapes_to_choose_from(groups) | dict.fromkeys(sparse, SOME_MATRIX)


def _stored_group(group: zarr.Group, wanted: list[str]) -> StoredGroup:
    """The wanted arrays are found even in a group that cannot be listed."""
    members: dict[str, Node | None] = {}
    try:
        members |= _members(group)
    except (StoreError, ValueError) as error:  # not allowed, or a member is beyond Zarr
        if isinstance(error, PassingError):
            raise
    for name in map(posixpath.basename, [*wanted, *listed_coordinates(group.attrs)]):
        if name not in members:
            members[name] = group.get(name)
    return StoredGroup(group.attrs, _stored_arrays(members))


def _stored_arrays(members: Mapping[str, Node | None]) -> dict[str, StoredArray]:
    return {name: _stored_array(m) for name, m in members.items() if isinstance(m, zarr.Array)}


def _stored_array(array: zarr.Array) -> StoredArray:
    def read() -> Any:
        _refuse_pickles(array)
        return array[...]

    names: Any = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS") or (None,) * array.ndim
    # Objects in Zarr are strings or bytes of any length.
    dtype = np.dtype(str) if array.dtype.kind == "O" else array.dtype
    return StoredArray(tuple(names), array.shape, dtype, _cf_attributes(array), read)
