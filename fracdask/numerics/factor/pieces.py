"""Go through a large matrix a piece at a time, so that a mapped one never fills the memory."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from fracdask.numerics.arrays import Array

PIECE_VALUES = 2**21
MAPPED_AT_ONCE = 2**26
ALL = slice(None)


def spans(size: int, most: int) -> list[slice]:
    """Slices of nearly equal width."""
    edges = np.linspace(0, size, -(-size // max(most, 1)) + 1).round().astype(int).tolist()
    return [slice(*ends) for ends in pairwise(edges)]


def piece_values(samples: int) -> int:
    """Never so few that adding up the pieces' kernels would cost as much as making them."""
    return max(PIECE_VALUES, samples * min(samples, 2048))


def piece_bytes(matrix: Array) -> int:
    """What going through it holds: a piece as it is and in float64, and what is mapped."""
    mapped = 3 * MAPPED_AT_ONCE if matrix.nbytes > 4 * MAPPED_AT_ONCE else 0
    return (8 + matrix.itemsize) * min(piece_values(len(matrix) or 1), matrix.size) + mapped


def column_spans(matrix: Any) -> list[slice]:
    samples, columns = matrix.shape
    if samples > 4 * columns:  # no kernel is made of it
        return spans(columns, max(PIECE_VALUES // samples, 8))
    return spans(columns, piece_values(samples) // samples)


def part_of(matrix: Array, rows: Array | slice, columns: Array | slice) -> Array:
    """matrix[rows][:, columns]. A large mapped one is copied a stretch of its file at a time,
    because touching one value may map megabytes around it."""
    if matrix.nbytes <= MAPPED_AT_ONCE or mapping_of(matrix) is None:
        return matrix[rows][:, columns]
    if matrix.strides[0] < matrix.strides[1]:
        return part_of(matrix.T, columns, rows).T
    wanted = np.arange(len(matrix))[rows]
    out = np.empty((len(wanted), matrix[:0, columns].shape[1]), matrix.dtype)
    stretch_of = wanted * matrix.strides[0] // MAPPED_AT_ONCE
    for stretch in np.unique(stretch_of) if out.size else ():
        among = stretch_of == stretch
        own = wanted[among] if isinstance(columns, slice) else wanted[among, None]
        with borrowed(matrix):
            out[among] = matrix[own, columns]
    return out


def extremes(matrix: Array) -> Array:
    """Each column's largest absolute value, or NaN."""
    largest, by_column = np.zeros(matrix.shape[1]), matrix.strides[0] < matrix.strides[1]
    along = matrix.shape[by_column]
    for span in spans(along, 8 * PIECE_VALUES * along // max(matrix.size, 1)):
        rows, columns = (slice(None), span) if by_column else (span, slice(None))
        with borrowed(matrix[rows, columns]) as slab:
            for extreme in (slab.max(axis=0, initial=0), slab.min(axis=0, initial=0)):
                largest[columns] = np.maximum(largest[columns], np.abs(extreme.astype(np.float64)))
    return largest


@contextmanager
def borrowed(values: Array) -> Iterator[Array]:
    """Hand a mapped file's pages back to the system's cache, since Dask counts them as ours."""
    yield values
    if (mapping := mapping_of(values)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def mapping_of(values: Array) -> mmap.mmap | None:
    """The file that they lie in, if it is read-only and so has no changes to lose."""
    owner: object = values
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) and memoryview(owner).readonly else None
