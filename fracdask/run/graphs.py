"""Targets as one Dask array, and whether computing its blocks apart would repeat work."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.core import get_dependencies
from dask.task_spec import DataNode

from fracdask.engine.array_reader import ArrayReader
from fracdask.engine.protocols import ReadLog
from fracdask.numerics.arrays import Array, dense
from fracdask.targets.columns import Columns
from fracdask.targets.source import ArraySource, Box, Source


@dataclass(frozen=True)
class _Sliceable:
    source: Source

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.source.read_dtype

    def __getitem__(self, box: Box) -> Array:
        sides = (slice(*side.indices(size)[:2]) for side, size in zip(box, self.shape, strict=True))
        return dense(self.source.read(tuple(sides), ReadLog()))


def _whole(source: Source) -> da.Array:
    if source.graphs:
        return source.read(tuple(slice(0, size) for size in source.shape), ReadLog())
    chunks = da.core.normalize_chunks(
        -1 if source.sequential else "auto",
        source.shape,
        dtype=source.read_dtype,
        previous_chunks=source.chunks,
    )
    meta = np.empty((0,) * len(source.shape), source.read_dtype)
    return da.from_array(_Sliceable(source), chunks, name=False, fancy=False, meta=meta)


def lazy_matrix(columns: Columns) -> da.Array:
    """(sample, target), in the design's order. Nothing is read yet."""
    members = [_whole(member) for _, member in columns.source.segments()]
    whole = ArraySource(da.concatenate(members, columns.sample_axis))
    return replace(columns, source=whole).read(slice(0, columns.targets), ReadLog())


def as_graph(columns: Columns) -> Columns:
    return Columns(ArraySource(lazy_matrix(columns)), 0)


def persisted(columns: Columns, client: Any) -> Columns:
    return Columns(ArraySource(client.persist(lazy_matrix(columns))), 0)


def is_entangled(source: Source) -> bool:
    return any(_shares_work(graph) for graph in source.graphs if isinstance(graph, da.Array))


def shared_once(parts: Sequence[Any], client: Any) -> list[Any]:
    """A model whose blocks share work, as after one choice for all targets, is computed first."""
    lazy = [part for part in parts if isinstance(getattr(part, "values", None), da.Array)]
    if not any(_shares_work(part.values, along=1) for part in lazy):
        return list(parts)
    values = dask.persist(*(part.values for part in lazy), scheduler=client or "threads")
    computed = {id(part): ArrayReader(own) for part, own in zip(lazy, values, strict=True)}
    return [computed.get(id(part), part) for part in parts]


def _shares_work(array: da.Array, along: int | None = None) -> bool:
    """Whether its chunks are uneven, or the first has a task in common with another."""
    graph, origin = dict(array.dask), (0,) * array.ndim
    first = _tasks_behind(graph, (array.name, *origin))
    for axis in range(array.ndim) if along is None else [along]:
        sizes = array.chunks[axis]
        if len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0]:
            return True
        for index in {1, len(sizes) - 1} if len(sizes) > 1 else ():
            other = (array.name, *origin[:axis], index, *origin[axis + 1 :])
            if first & _tasks_behind(graph, other):
                return True
    return False


def _tasks_behind(graph: dict[Any, Any], key: Any) -> set[Any]:
    """Without the data, such as an open array, that tasks only take their slices from."""
    seen, waiting = {key}, [key]
    while waiting:
        new = get_dependencies(graph, waiting.pop()) - seen
        seen |= new
        waiting.extend(new)
    return {key for key in seen if _is_task(graph[key])}


def _is_task(node: Any) -> bool:
    if isinstance(node, tuple):
        return bool(node) and callable(node[0])
    return hasattr(node, "dependencies") and not isinstance(node, DataNode)
