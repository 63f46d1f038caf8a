"""Cut a source into pieces of whole chunks, so that one pass reads each chunk once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fracdask.engine.plan import Resources
from fracdask.engine.protocols import ReadLog
from fracdask.engine.tasks import in_memory
from fracdask.numerics.arrays import Array
from fracdask.targets.columns import Columns
from fracdask.targets.source import Box, Outline

LARGEST_PIECE_BYTES = 2**28
PIECE_COPIES = 5


class Piece(NamedTuple):
    slab: int
    tile: int


@dataclass(frozen=True)
class Pieces:
    """Slabs of samples × tiles of the grid. An item is the pieces that one task reads in turn."""

    columns: Columns
    slabs: list[slice]
    tile_shape: tuple[int, ...]
    items: list[list[Piece]]
    piece_bytes: int

    @classmethod
    def cut(cls, columns: Columns, limit: float, rows: tuple[int, int] | None = None) -> "Pieces":
        """Pieces of about `limit` bytes, and if possible within this range of `rows`."""
        source, axis = columns.source, columns.sample_axis
        shape = list(np.minimum(source.chunks, source.shape).tolist())
        if rows is not None:
            shape[axis] = min(-(-rows[0] // shape[axis]) * shape[axis], source.shape[axis])
        cells = max(1, int(limit / source.bytes_per_cell))
        for index in [*(i for i in reversed(range(len(shape))) if i != axis), axis]:
            times = cells // math.prod(shape)
            if index == axis and rows is not None:
                times = min(times, rows[1] // shape[index])
            shape[index] = min(shape[index] * max(times, 1), source.shape[index])
        piece_bytes, height = int(math.prod(shape) * source.bytes_per_cell), shape.pop(axis)
        pieces = cls(columns, [], tuple(shape), [], piece_bytes)
        tiles = (
            [0]
            if math.prod(pieces.tile_grid) == 1
            else np.unique(pieces.tile_of(slice(0, columns.targets))).tolist()
        )
        for start, member in source.segments():
            first, stop = len(pieces.slabs), start + member.shape[axis]
            pieces.slabs.extend(
                slice(low, min(low + height, stop)) for low in range(start, stop, height)
            )
            own = [Piece(*at) for at in product(range(first, len(pieces.slabs)), tiles)]
            pieces.items.extend([own] if member.sequential else ([piece] for piece in own))
        return pieces

    @property
    def tile_grid(self) -> tuple[int, ...]:
        return tuple(
            -(-size // step) for size, step in zip(self.columns.grid, self.tile_shape, strict=True)
        )

    def box(self, tile: int) -> Box:
        corner = zip(
            np.unravel_index(tile, self.tile_grid), self.tile_shape, self.columns.grid, strict=True
        )
        return tuple(
            slice(int(i) * step, min((int(i) + 1) * step, size)) for i, step, size in corner
        )

    def tile_of(self, targets: slice) -> Array:
        cells = self.columns.cells
        flat = np.arange(targets.start, targets.stop) if cells is None else cells[targets]
        if math.prod(self.tile_grid) == 1:
            return np.zeros(len(flat), int)
        indices = zip(np.unravel_index(flat, self.columns.grid), self.tile_shape, strict=True)
        return np.asarray(
            np.ravel_multi_index([index // step for index, step in indices], self.tile_grid)
        )

    def targets_in(self, tile: int) -> tuple[Array, Array | None]:
        """A tile's targets in ascending order, and their columns in it unless that is all."""
        grid = self.columns.grid
        flat: Array = np.zeros((), int)
        for side, size in zip(self.box(tile) if grid else (), grid, strict=True):
            flat = flat[..., None] * size + np.arange(side.start, side.stop)
        flat = flat.ravel()
        if self.columns.cells is None:
            return flat, None
        ascending, order = self.columns.sorted_cells
        found = np.searchsorted(ascending, flat).clip(max=len(ascending) - 1)
        inside = np.flatnonzero(ascending[found] == flat)
        targets = order[found[inside]]
        by_target = np.argsort(targets, kind="stable")
        return targets[by_target], inside[by_target]

    def lazy(self, item: int, log: ReadLog) -> Iterator[Any]:
        """Each piece of an item as (samples, all cells of its tile)."""
        pieces, columns = self.items[item], self.columns
        first = self.slabs[pieces[0].slab].start
        start, member = [segment for segment in columns.source.segments() if segment[0] <= first][
            -1
        ]
        rows = [
            slice(self.slabs[p.slab].start - start, self.slabs[p.slab].stop - start) for p in pieces
        ]
        boxes = [
            columns.with_samples(self.box(p.tile) if columns.grid else (), r)
            for p, r in zip(pieces, rows, strict=True)
        ]
        return map(columns.as_matrix, member.read_each(boxes, log))

    def read(self, item: int, shipped: Any, log: ReadLog) -> Iterator[tuple[Piece, Array, Any]]:
        """Each piece of an item, its targets, and their values."""
        arrays = [shipped[i] for i in range(len(shipped))] if shipped else self.lazy(item, log)
        for piece, lazy in zip(self.items[item], arrays, strict=True):
            targets, used = self.targets_in(piece.tile)
            values = in_memory(lazy)
            yield piece, targets, values if used is None else values[:, used]

    def shipment(self, item: int) -> dict[int, Any]:
        return dict(enumerate(self.lazy(item, ReadLog()))) if self.columns.shipped else {}

    def for_workers(self) -> "Pieces":
        columns = self.columns
        return (
            replace(self, columns=replace(columns, source=Outline(columns.source)))
            if columns.shipped
            else self
        )


def pieces_for(
    columns: Columns, resources: Resources, room: float, rows: tuple[int, int] | None = None
) -> Pieces:
    total = columns.source.bytes_per_cell * np.prod(columns.source.shape, dtype=float)
    slots = max(resources.workers, 1) * resources.threads
    # Larger inputs get larger pieces, or each block would need very many small reads.
    preferred = min(max(total / 256, 2**23), total / (2 * slots), LARGEST_PIECE_BYTES)
    return Pieces.cut(columns, min(preferred, room / (resources.threads * PIECE_COPIES)), rows)
