"""Targets in Zarr, format 2 or 3."""

import base64
import warnings
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, StorePath

from fracdask.engine.protocols import ReadLog
from fracdask.errors import FracdaskError, InputError, NotFoundError, StoreError
from fracdask.io.formats.cf import Packing, decoded_coordinates
from fracdask.io.location import Location
from fracdask.io.source import Axes, Box, Coordinate, Source
from fracdask.io.zarr_store import WatchedStore, run_here
from fracdask.numerics.arrays import Array
from fracdask.tables.choosing import choose_variable


class ZarrSource(Source):
    def __init__(self, location: Location, array: zarr.Array) -> None:
        self.locations = (location,)
        self.metadata: Any = array.metadata
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        self.packing = packing_of(array)

    @property
    def read_dtype(self) -> np.dtype:
        return self.packing.decoded_dtype(self.dtype)

    def read(self, box: Box, log: ReadLog) -> Array:
        (location,) = self.locations
        store = WatchedStore(location)
        try:
            values = np.asarray(
                run_here(zarr.AsyncArray(self.metadata, StorePath(store)).getitem(box))
            )
        except (FracdaskError, MemoryError):
            raise
        except Exception as error:  # each codec has its own
            raise StoreError(
                f"A chunk of {location} cannot be decoded ({error}). Copy or write the store again."
            ) from error
        if store.absent:
            if location.read("zarr.json" if self.metadata.zarr_format == 3 else ".zarray") is None:
                raise NotFoundError(
                    f"{location} vanished while it was read. Restore it and run again."
                )
            log.absent_chunks += len(store.absent)
        return self.packing.decode(values)


def packing_of(array: zarr.Array) -> Packing:
    return Packing.from_attributes(_cf_attributes(array))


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


def location_of(node: zarr.Array | zarr.Group) -> Location | None:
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


def open_node(location: Location) -> zarr.Array | zarr.Group | None:
    try:
        # Consolidated metadata may be stale, but over HTTP it is the only way to list a group.
        return zarr.open(
            WatchedStore(location), mode="r", use_consolidated=None if _is_web(location) else False
        )
    except FracdaskError:
        raise
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The Zarr metadata of {location} is damaged ({error}).") from None


def _is_web(location: Location) -> bool:
    return location.url.startswith(("http://", "https://"))


def open_zarr_source(
    location: Location, node: zarr.Array | zarr.Group | None, variable: str | None
) -> tuple[Source, Axes]:
    if node is None:
        raise NotFoundError(
            f"{location} does not exist, or is not a Zarr store or a file of a known format. "
            "Check the path."
        )
    if isinstance(node, zarr.Group):
        location = location / (variable or _only_variable(node, location))
        group, array = node, open_node(location)
        if not isinstance(array, zarr.Array):
            choose_variable(_shapes(group), variable, location.parent)
            raise InputError(f"{location} is not an array.")
        return ZarrSource(location, array), axes_of(
            array, group if "/" not in (variable or "") else _parent(location)
        )
    if variable is not None:
        raise InputError(f"{location} is a single array, so it has no variable {variable!r}.")
    return ZarrSource(location, node), axes_of(node, _parent(location) if dims_of(node) else None)


def _parent(location: Location) -> zarr.Group | None:
    """The group that may hold an array's coordinates."""
    if location.parent.url.endswith(":/"):
        return None
    try:
        node = open_node(location.parent)
    except StoreError as error:
        if type(error) is not StoreError:
            raise
        return None  # the user may be allowed the array alone
    return node if isinstance(node, zarr.Group) else None


def _arrays(group: zarr.Group) -> dict[str, zarr.Array]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Object at .* is not recognized")
        return dict(group.arrays())


def _shapes(group: zarr.Group) -> dict[str, tuple[int, ...]]:
    arrays = _arrays(group)
    coordinates = {name for array in arrays.values() for name in _coordinate_names(array)}
    return {name: array.shape for name, array in arrays.items() if name not in coordinates}


def _only_variable(group: zarr.Group, location: Location) -> str:
    return choose_variable(_shapes(group), None, location)


def dims_of(array: zarr.Array) -> tuple[str, ...]:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get(
        "_ARRAY_DIMENSIONS", ()
    )
    return tuple(names) if all(names) else ()


def _coordinate_names(array: zarr.Array) -> list[str]:
    return [*dims_of(array), *str(array.attrs.get("coordinates", "")).split()]


def axes_of(array: zarr.Array, group: zarr.Group | None) -> Axes:
    dims = dims_of(array)
    if not dims:
        return Axes.plain(array.ndim)
    members = {} if group is None else {name: group.get(name) for name in _coordinate_names(array)}
    stored = {
        name: Coordinate(dims_of(member), np.asarray(member[...]), _cf_attributes(member))
        for name, member in members.items()
        if isinstance(member, zarr.Array) and dims_of(member) and set(dims_of(member)) <= set(dims)
    }
    return Axes(dims, decoded_coordinates(stored))
