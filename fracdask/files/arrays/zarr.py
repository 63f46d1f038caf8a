"""Find the arrays of a Zarr store, and what labels them."""

import base64
import posixpath
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore

from fracdask.errors import FracdaskError, InputError, NotFoundError, PassingError, StoreError
from fracdask.files.arrays.packed import Packing
from fracdask.files.arrays.stored import (
    StoredArray,
    StoredGroup,
    is_sparse_group,
    listed_coordinates,
    shapes_to_choose_from,
)
from fracdask.files.location import Location
from fracdask.files.tables.variables import SOME_MATRIX
from fracdask.files.zarr_store import WatchedStore, pickled

Node = zarr.Array | zarr.Group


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
        raise InputError(
            f"The Zarr metadata of {location} cannot be read ({error}). Write the store again, "
            "with standard types, codecs and chunks."
        ) from None


def refuse_pickles(array: zarr.Array) -> None:
    codecs = (*array.filters, *array.compressors)
    if any(getattr(codec, "codec_id", None) == "pickle" for codec in codecs):
        raise pickled(location_of(array) or array.path)


def member_of(group: zarr.Group, path: str) -> Node | None:
    location = location_of(group)
    return open_node(location / path) if location else group.get(path)


def groups_above(node: Node) -> Iterator[zarr.Group]:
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


def shapes_in(root: zarr.Group) -> dict[str, tuple[int, ...]]:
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
    return {name: stored_array(m) for name, m in members.items() if isinstance(m, zarr.Array)}


def stored_array(array: zarr.Array) -> StoredArray:
    def read() -> Any:
        refuse_pickles(array)
        return array[...]

    names: Any = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS") or (None,) * array.ndim
    # Objects in Zarr are strings or bytes of any length.
    dtype = np.dtype(str) if array.dtype.kind == "O" else array.dtype
    return StoredArray(tuple(names), array.shape, dtype, _cf_attributes(array), read)


def described(node: zarr.Array) -> tuple[StoredArray, list[StoredGroup]]:
    """The array, and the groups that may label it."""
    array = stored_array(node)
    names = [*filter(None, array.dims), *listed_coordinates(array.attrs)]
    if not names and "conversion" not in array.attrs:
        return array, []
    return array, [_stored_group(group, names) for group in groups_above(node)]


def chunks_of(array: zarr.Array) -> tuple[int, ...]:
    try:
        return array.chunks
    except NotImplementedError:
        raise InputError(
            f"{location_of(array) or 'The Zarr array'} has chunks of varying size, which cannot be "
            "read in place. Write it again with one chunk shape."
        ) from None


def open_store(location: Location) -> Node:
    node = open_node(location)
    if node is None:
        raise NotFoundError(
            f"{location} does not exist, or is not a Zarr store or a file of a known format. "
            "Check the path."
        )
    return node
