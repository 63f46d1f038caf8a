"""Some of a source's samples. The others are read only where they share a chunk or lie close."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fracdask.engine.protocols import ReadLog
from fracdask.numerics.arrays import Array
from fracdask.targets.concat import JoinedSource
from fracdask.targets.source import Box, Derived, Source, concatenated

# Reading across a smaller gap is faster than starting another read.
GAP_BYTES = 2**18
SMALL_READ_BYTES = 2**22


def some_samples(source: Source, axis: int, samples: Array) -> Source:
    """`samples` are in ascending order."""
    if len(samples) == source.shape[axis]:
        return source
    members: list[Source] = []
    for start, member in source.segments():
        own = samples[(start <= samples) & (samples < start + member.shape[axis])] - start
        if len(own):
            members.append(member if len(own) == member.shape[axis] else Some(member, axis, own))
    return JoinedSource(members, axis) if len(members) > 1 else members[0]


class Some(Derived):
    def __init__(self, source: Source, axis: int, samples: Array) -> None:
        super().__init__(source)
        self.axis, self.samples = axis, samples
        self.shape = _with(source.shape, axis, len(samples))
        self.copies = 2 * source.copies + 2 if source.copies else 1
        self.across = int(axis == 0)  # the axis along which a wasteful read is cut

    def read_each(self, boxes: Sequence[Box], log: ReadLog) -> Iterator[Any]:
        plans = [[(rows, self._cut(box, rows)) for rows in self._groups(box)] for box in boxes]
        reads = [read for plan in plans for _, cuts in plan for read in cuts]
        values = self.source.read_each(reads, log)
        for plan in plans:
            parts = []
            for rows, cuts in plan:
                is_whole = rows[-1] - rows[0] + 1 == len(rows)
                wanted = (*[slice(None)] * self.axis, slice(None) if is_whole else rows - rows[0])
                parts.append(concatenated([next(values)[wanted] for _ in cuts], self.across))
            yield concatenated(parts, self.axis)

    def _row_bytes(self, box: Box) -> float:
        sides = [side.stop - side.start for side in _with(box, self.axis, slice(0, 1))]
        return math.prod(sides) * self.bytes_per_cell

    @property
    def _is_free(self) -> bool:
        """Whether a slice of the source costs nothing."""
        return not self.source.copies or bool(self.graphs)

    def _groups(self, box: Box) -> list[Array]:
        """The samples of each read. One spans little more than the box itself holds."""
        rows, chunk = self.samples[box[self.axis]], self.chunks[self.axis]
        if self._is_free:
            return [rows]
        row_bytes = self._row_bytes(box)
        window = chunk * -(-max(len(rows), int(SMALL_READ_BYTES / row_bytes)) // chunk)
        is_far = (np.diff(rows // chunk) - 1) * chunk * row_bytes > GAP_BYTES
        is_far |= np.diff((rows - rows[0] // chunk * chunk) // window) > 0
        return np.split(rows, np.flatnonzero(is_far) + 1)

    def _cut(self, box: Box, rows: Array) -> list[Box]:
        """Where a tall chunk holds few of the samples, a few chunks are read at a time."""
        span = slice(int(rows[0]), int(rows[-1]) + 1)
        wanted = box[self.axis].stop - box[self.axis].start
        room = max(2 * wanted, SMALL_READ_BYTES / self._row_bytes(box)) / (span.stop - span.start)
        box = _with(box, self.axis, span)
        if room >= 1 or len(box) == 1 or self._is_free:
            return [box]
        side, chunk = box[self.across], self.chunks[self.across]
        step = chunk * max(1, int((side.stop - side.start) * room) // chunk)
        edges = [side.start, *range((side.start // step + 1) * step, side.stop, step), side.stop]
        return [_with(box, self.across, slice(*pair)) for pair in pairwise(edges)]


def _with(items: tuple[Any, ...], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])
