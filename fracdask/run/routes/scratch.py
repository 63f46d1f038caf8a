"""Copy a source once into scratch files that can be read block by block.

Each piece becomes one file: its part of block 0, then its part of block 1, and so on.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from threading import Event
from typing import Any

import numpy as np
from scipy import sparse

from fracdask.engine.overlap import patiently
from fracdask.engine.protocols import Access, Blocks, ReadLog, Report, Shipped, same
from fracdask.errors import StoreError
from fracdask.files.location import Location, each
from fracdask.numerics.arrays import Array, dense
from fracdask.targets.pieces import Piece, Pieces
from fracdask.targets.source import concatenated

POINTER = np.dtype(np.int64)
IN_USE = "in-use"


def staged_access(pieces: Pieces, remote: bool) -> Access:
    columns = pieces.columns
    return Access(
        columns.access.bytes_per_target, copies=2 + (columns.rows is not None), remote=remote
    )


@dataclass(frozen=True)
class Scratch:
    """The work that fills the scratch folder, and then the reader of it."""

    pieces: Pieces
    folder: Location
    blocks: Blocks
    marked: bool = False  # whether the folder has the file IN_USE while the job runs
    shipped = False

    @property
    def is_sparse(self) -> bool:
        return self.pieces.columns.source.density is not None

    @cached_property
    def dtype(self) -> np.dtype:
        values = self.pieces.columns.source.read_dtype
        return (
            np.dtype([("row", np.int32), ("value", np.result_type(values, np.float32))])
            if self.is_sparse
            else values
        )

    def process(self, items: Iterator[int], shipped: Shipped, stop: Event) -> Iterator[Report]:
        for item in items:
            yield patiently(partial(self._stage, item, shipped.get(item), stop), stop)

    def _stage(self, item: int, shipped: Any, stop: Event) -> Report:
        log = ReadLog()
        for piece, targets, values in self.pieces.read(item, shipped, log):
            if stop.is_set():
                break
            self.folder.write_scratch(_key(piece), self._encode(targets, values))
            del values
            if self.marked and self.folder.read(IN_USE) is None:
                self.folder.remove(_key(piece))  # a worker that was cut off may outlast its job
                raise StoreError(
                    f"{self.folder} was removed, or a worker cannot see it. Every worker must "
                    "reach `out` by the same path."
                )
        return Report(item, absent_chunks=log.absent_chunks)

    def _encode(self, targets: Array, values: Any) -> Iterator[Array]:
        if self.is_sparse:
            by_target = values.tocsc()
            entries = np.empty(by_target.nnz, self.dtype)
            entries["row"], entries["value"] = by_target.indices, by_target.data
            yield from (by_target.indptr.astype(POINTER), entries)
            return
        edges = np.flatnonzero(np.diff(targets // self.blocks.width)) + 1
        for part in np.split(dense(values), edges, axis=1):
            yield np.ascontiguousarray(part, self.dtype)

    def shipment(self, item: int) -> Mapping[int, Any]:
        return self.pieces.shipment(item)

    def for_workers(self) -> Callable[[], "Scratch"]:
        return partial(same, self.as_reader())

    def as_reader(self) -> "Scratch":
        return replace(self, pieces=self.pieces.for_workers())

    @property
    def access(self) -> Access:
        return staged_access(self.pieces, not self.folder.is_local)

    def read(self, span: slice, log: ReadLog) -> Any:
        tile_of, parts, places = self.pieces.tile_of(span), [], []
        for tile in np.unique(tile_of).tolist():
            places.append(np.flatnonzero(tile_of == tile))
            first, count = span.start, self.blocks.targets
            if len(self.pieces.tile_grid) and max(self.pieces.tile_grid) > 1:
                targets = self.pieces.targets_in(tile)[0]
                first, count = int(np.searchsorted(targets, span.start)), len(targets)
            fetch = partial(self._fetch, tile, slice(first, first + len(places[-1])), count)
            slabs = range(len(self.pieces.slabs))
            parts.append(
                concatenated(
                    list(map(fetch, slabs)) if self.folder.is_local else each(fetch, slabs), 0
                )
            )
        values, order = concatenated(parts, 1), np.argsort(np.concatenate(places))
        if (np.diff(order) < 0).any():
            values = values[:, order]
        rows = self.pieces.columns.rows
        return values if rows is None else values[rows]

    def _fetch(self, tile: int, columns: slice, count: int, slab: int) -> Any:
        key, samples = _key(Piece(slab, tile)), self.pieces.slabs[slab]
        shape = (samples.stop - samples.start, columns.stop - columns.start)
        if not self.is_sparse:
            return self._range(
                key, columns.start * shape[0] * self.dtype.itemsize, shape[0] * shape[1], self.dtype
            ).reshape(shape)
        pointers = self._range(key, columns.start * POINTER.itemsize, shape[1] + 1, POINTER)
        start = (count + 1) * POINTER.itemsize + int(pointers[0]) * self.dtype.itemsize
        entries = self._range(key, start, int(pointers[-1] - pointers[0]), self.dtype)
        return sparse.csc_array(
            (entries["value"].copy(), entries["row"].copy(), pointers - pointers[0]), shape
        )

    def _range(self, key: str, start: int, count: int, dtype: np.dtype) -> Array:
        length = count * dtype.itemsize
        data = self.folder.read(key, start, start + length) if length else np.zeros(0, np.uint8)
        if data is None or data.size != length:
            raise StoreError(
                f"The scratch file {self.folder / key} is missing or cut short. Give an `out` that "
                "every worker can reach, and run the job again."
            )
        return data.view(dtype)


def _key(piece: Piece) -> str:
    return f"{piece.slab}.{piece.tile}"
