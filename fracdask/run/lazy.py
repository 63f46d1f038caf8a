"""A job's result as an ordinary Dask graph of its operation, one task for each block."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from operator import getitem
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from fracdask.engine.array_reader import ArrayReader
from fracdask.engine.memory_sink import empty_outputs
from fracdask.engine.plan import Plan
from fracdask.engine.protocols import Blocks, Reader, ReadLog
from fracdask.engine.tasks import NonFiniteTargetError, apply_to_block
from fracdask.errors import FracdaskWarning
from fracdask.numerics.arrays import Array, Workspace
from fracdask.numerics.blas import one_blas_thread
from fracdask.operations.base import Operation
from fracdask.operations.variables import Variable, attributes_of
from fracdask.result.open import presented
from fracdask.run.graphs import lazy_matrix
from fracdask.run.inputs import Inputs, absent_note
from fracdask.run.job import Job, non_finite_target
from fracdask.run.routes.direct import Direct
from fracdask.targets.columns import Columns

TALLY = "tally"
# The chunks of such an array are whatever its tasks return.
OPAQUE = np.empty(0, object)


def lazy_result(
    job: Job, operation: Operation, frame: xr.Dataset, plan: Plan, inputs: Inputs
) -> xr.Dataset:
    blocks = Blocks(job.targets, plan.block_width)
    positions = da.arange(job.targets, chunks=blocks.width)
    readers: list[Reader] = [_unwasteful(part, plan) for part in job.model_parts]
    absent = inputs.absent_chunks
    if job.aligned is not None:
        readers.append(job.transformed(_unwasteful(job.aligned.columns, plan)))
        absent += job.aligned.columns.source.absent_chunks
    _warn_of(absent)
    arrays = [_in_blocks(reader, positions) for reader in readers]
    labels = dask.delayed(job.coords["target"].values) if job.refuses_non_finite else None

    first = dask.delayed(operation, traverse=False)
    shared, tallies = dask.delayed(_after)(first), []
    results = _applied(shared, positions, arrays, labels)
    for _ in range(operation.tally_passes):
        tallies.append(_tally(shared, results))
        shared = dask.delayed(_after)(first, *tallies)
        results = _applied(shared, positions, arrays, labels)

    result = frame.copy()
    for variable in operation.variables:
        values = _variable(results, variable)
        result[variable.name] = variable.dims, values, attributes_of(variable.name)
    for name in filter(frame.__contains__, operation.reduced_names):
        reduced = dask.delayed(_reduced)(shared, _tally(shared, results), name)
        like = result[name]
        result[name] = like.copy(data=da.from_delayed(reduced, like.shape, like.dtype))
    if operation.spanning:
        known = {name: result[name].data for name in operation.spanning_from}
        spanning = dask.delayed(_across_targets)(shared, known, _tally(shared, results))
        for name in operation.spanning:
            like = result[name].data
            values = da.from_delayed(spanning[name], like.shape, like.dtype)
            result[name] = result[name].copy(data=values.rechunk(like.chunks))
    return presented(result.assign_attrs(complete=1))


def _unwasteful(reader: Any, plan: Plan) -> Reader:
    """Dask cuts up anew what is already a graph, or is stored in chunks that span many blocks."""
    if not isinstance(reader, Columns) or reader.source.density is not None:
        return reader
    if reader.source.graphs or Direct(reader).is_wasteful(plan):
        return ArrayReader(lazy_matrix(reader))
    return reader


def _in_blocks(reader: Reader, positions: da.Array) -> da.Array:
    inner: Any = reader
    while hasattr(inner, "reader"):
        inner = inner.reader
    if isinstance(getattr(inner, "values", None), da.Array):
        whole = reader.read(slice(0, len(positions)), ReadLog())
        return whole.rechunk((-1, positions.chunks[0], *[-1] * (whole.ndim - 2)))
    shared = dask.delayed(reader, traverse=False)
    return da.blockwise(_read, "t", shared, None, positions, "t", meta=OPAQUE)


def _read(reader: Reader, positions: Array) -> Any:
    log = ReadLog()
    values = reader.read(slice(int(positions[0]), int(positions[-1]) + 1), log)
    _warn_of(log.absent_chunks)
    return values


def _warn_of(absent_chunks: int) -> None:
    if absent_chunks:
        warnings.warn(absent_note(absent_chunks), FracdaskWarning, stacklevel=2)


def _applied(
    operation: Any, positions: da.Array, arrays: Sequence[da.Array], labels: Any
) -> da.Array:
    arguments = [operation, None, labels, None, positions, "t"]
    for number, array in enumerate(arrays):
        axes = (f"rows {number}", "t", f"columns {number}")
        arguments += [array, ("t",) if array.ndim == 1 else axes[: array.ndim]]
    return da.blockwise(_apply, "t", *arguments, concatenate=True, meta=OPAQUE)


def _apply(operation: Operation, labels: Any, positions: Array, *inputs: Array) -> dict[str, Any]:
    out = empty_outputs(operation, len(positions))
    refuse = None if labels is None else int(positions[0])
    try:
        with one_blas_thread():
            return out | {TALLY: apply_to_block(operation, inputs, out, Workspace(), refuse)}
    except NonFiniteTargetError as error:
        raise non_finite_target(labels[error.args[0]]) from None


def _variable(results: da.Array, variable: Variable) -> da.Array:
    others = {dim: size for dim, size in variable.sizes.items() if dim != "target"}
    meta = np.empty((0,) * len(variable.dims), variable.dtype)
    arguments = results, ("target",), variable.name, None
    return da.blockwise(getitem, variable.dims, *arguments, new_axes=others, meta=meta)


def _tally(operation: Any, results: da.Array) -> Any:
    tallies = results.map_blocks(getitem, TALLY, meta=OPAQUE).to_delayed(optimize_graph=False)
    return operation.combined(tallies.tolist())


def _after(operation: Operation, *tallies: Array) -> Operation:
    """The pass that follows those with these tallies."""
    passes = operation.passes()
    settings = next(passes)
    for tally in tallies:
        settings = passes.send(tally)
    return replace(operation, **settings) if settings else operation


def _reduced(operation: Operation, tally: Array, name: str) -> Array:
    return operation.reduced(tally)[name][1]


def _across_targets(operation: Operation, known: dict[str, Array], tally: Any) -> dict[str, Array]:
    return operation.across_targets(known, tally)(slice(None))
