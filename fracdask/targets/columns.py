"""Read an N-dimensional source as a (sample, target) matrix."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fracdask.engine.protocols import Access, ReadLog
from fracdask.numerics.arrays import Array
from fracdask.targets.source import Box, Source, concatenated

# Zarr decodes up to this many chunks of one read at once.
CHUNKS_AT_ONCE = 10


@dataclass(frozen=True)
class Columns:
    source: Source
    sample_axis: int
    rows: Array | None = None  # the source's sample for each row, if not the same
    cells: Array | None = None  # the flat position of each target, if not all in order

    @property
    def grid(self) -> tuple[int, ...]:
        return self._without_samples(self.source.shape)

    @property
    def samples(self) -> int:
        return self.source.shape[self.sample_axis]

    @property
    def targets(self) -> int:
        return math.prod(self.grid) if self.cells is None else len(self.cells)

    @property
    def shipped(self) -> bool:
        return self.source.shipped

    def _without_samples(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        return sizes[: self.sample_axis] + sizes[self.sample_axis + 1 :]

    @property
    def slab(self) -> int:
        """The fewest consecutive cells that consist of whole chunks."""
        for axis, chunk in enumerate(self._without_samples(self.source.chunks)):
            if min(chunk, self.grid[axis]) > 1:
                return min(chunk, self.grid[axis]) * math.prod(self.grid[axis + 1 :])
        return 1

    @cached_property
    def access(self) -> Access:
        source, cell = self.source, self.source.bytes_per_cell
        rearranged = self.rows is not None or self.cells is not None or len(self.grid) > 1
        chunk_rows = min(source.chunks[self.sample_axis], self.samples)
        held = min(CHUNKS_AT_ONCE, -(-self.samples // chunk_rows)) * math.prod(source.chunks)
        grain = self.slab
        if self.cells is not None and grain > 1:
            held += 2 * self.samples * grain  # a whole slab is read before the mask is applied
            slabs = self.cells // grain
            grain = -(-self.targets // len(np.unique(slabs)))
            if (np.diff(slabs) < 0).any():  # any block may touch any slab
                grain = self.targets
        return Access(
            math.ceil(self.samples * cell),
            grain=grain,
            aligned=self.cells is None,
            copies=source.copies + (2 if rearranged else 0),
            chunk_bytes=int(held * cell) if source.copies else 0,
            remote=any(not location.is_local for location in source.locations),
        )

    @cached_property
    def sorted_cells(self) -> tuple[Array, Array]:
        """The cells in ascending order, and the target that each is."""
        assert self.cells is not None
        order = np.argsort(self.cells, kind="stable")
        return self.cells[order], order

    def read(self, span: slice, log: ReadLog) -> Any:
        if self.cells is None:
            values = self._read_range(span.start, span.stop, log)
        else:
            values = self._read_cells(self.cells[span], log)
        return values if self.rows is None else values[self.rows]

    def _read_cells(self, cells: Array, log: ReadLog) -> Any:
        """Read scattered cells window by window, so that the gaps between them take no memory."""
        order = np.argsort(cells, kind="stable")
        ascending, window = cells[order], self.slab * max(1, len(cells) // self.slab)
        groups = np.split(ascending, np.flatnonzero(np.diff(ascending // window)) + 1)
        parts = [self._read_range(g[0], g[-1] + 1, log)[:, g - g[0]] for g in groups]
        values = concatenated(parts, 1)
        return values if (ascending == cells).all() else values[:, np.argsort(order)]

    def _read_range(self, start: int, stop: int, log: ReadLog) -> Any:
        every = slice(0, self.samples)
        wanted = [self.with_samples(box, every) for box in boxes(self.grid, int(start), int(stop))]
        parts = self.source.read_each(wanted, log)
        return concatenated([self.as_matrix(part) for part in parts], 1)

    def with_samples(self, box: Box, samples: slice) -> Box:
        return (*box[: self.sample_axis], samples, *box[self.sample_axis :])

    def as_matrix(self, values: Any) -> Any:
        """A box of the source as (sample, cell)."""
        axis = self.sample_axis
        if values.ndim == 2:
            return values.T if axis else values
        values = values.transpose([axis, *self._without_samples(tuple(range(values.ndim)))])
        return values.reshape(values.shape[0], -1)


def boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[Box]:
    """The few boxes that hold the cells from `start` to `stop`, in C order."""
    if not shape:
        yield ()
        return
    inner = math.prod(shape[1:])
    while start < stop:
        index, offset = divmod(start, inner)
        whole = 0 if offset else (stop - start) // inner
        if whole:
            yield (slice(index, index + whole), *(slice(0, size) for size in shape[1:]))
            start += whole * inner
        else:
            end = min(inner, offset + stop - start)
            yield from ((slice(index, index + 1), *box) for box in boxes(shape[1:], offset, end))
            start += end - offset
