"""Targets in Zarr, format 2 or 3."""

from itertools import islice
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.storage import StorePath

from fracdask.engine.protocols import ReadLog
from fracdask.errors import FracdaskError, InputError, NotFoundError, StoreError
from fracdask.files.arrays.stored import (
    not_an_array,
)
from fracdask.files.arrays.zarr import (
    Node,
    chunks_of,
    described,
    groups_above,
    location_of,
    member_of,
    open_store,
    packing_of,
    refuse_pickles,
    shapes_in,
)
from fracdask.files.bundles import Bundle, unbundled
from fracdask.files.location import Location
from fracdask.files.tables.obs import is_anndata
from fracdask.files.tables.variables import choose_variable
from fracdask.files.zarr_store import WatchedStore, run_here
from fracdask.numerics.arrays import Array
from fracdask.targets.formats.anndata import matrix_key, open_anndata
from fracdask.targets.formats.arrays import array_source
from fracdask.targets.formats.cf import stored_axes
from fracdask.targets.formats.nwb import in_units
from fracdask.targets.formats.shards import absent_in_shards
from fracdask.targets.source import Axes, Box, Source


class ZarrSource(Source):
    def __init__(self, location: Location, array: zarr.Array) -> None:
        self.location, self.locations = location, (location,)
        if isinstance(location, Bundle):
            self.locations, self.part = location.files(), location.key
        self.metadata: Any = array.metadata
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, chunks_of(array)
        if not self.dtype.isnative:
            self.dtype = self.dtype.newbyteorder("=")
        self.packing = packing_of(array)
        self.read_dtype = self.packing.decoded_dtype(self.dtype)

    def read(self, box: Box, log: ReadLog) -> Array:
        location = self.location
        store = WatchedStore(location)
        array = zarr.AsyncArray(self.metadata, StorePath(store))
        try:
            values = np.asarray(run_here(array.getitem(box)), self.dtype)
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


def open_zarr(location: Location, variable: str | None) -> tuple[Source, Axes]:
    return _open_zarr_node(open_store(unbundled(location)), variable)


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
        member = member_of(node, variable) if variable else None
        if member is None:
            variable = choose_variable(shapes_in(node), variable, where)
            member = member_of(node, variable)
        if member is None:
            raise InputError(f"{where} lists {variable!r}, but does not hold it. Write it again.")
        node = member
    elif variable is not None:
        raise InputError(f"{where} is a single array, so it has no variable {variable!r}.")
    if key := matrix_key(str(location_of(node) or node.path)):
        holder = next(islice(groups_above(node), key.count("/"), None), None)
        if holder is not None and is_anndata(holder):
            return _open_anndata(holder, key)
    if isinstance(node, zarr.Group):
        raise not_an_array(list(node), f"{variable!r} in {where}")
    return _open_array(node)


def _open_array(node: zarr.Array) -> tuple[Source, Axes]:
    source = _source(node)
    array, groups = described(node)
    if groups:
        source = in_units(source, array, groups[0], str(location_of(node) or node.path))
    return source, stored_axes(array, groups)


def _open_anndata(group: Any, variable: str | None) -> tuple[Source, Axes]:
    where = location_of(group) or "The Zarr store"
    return open_anndata(where, group, variable, lambda key: _source(group[key]))


def _source(array: zarr.Array) -> Source:
    refuse_pickles(array)
    if location := location_of(array):
        return ZarrSource(location, array)
    return array_source(
        da.from_array(array, chunks=chunks_of(array), name=False), packing_of(array)
    )
