"""The work done on each block: computing it, or checking a stored one against its input."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from fracdask.digests import digest
from fracdask.engine.overlap import overlapped, patiently
from fracdask.engine.protocols import Blocks, Reader, ReadLog, Receipt, Report, Shipped, Sink
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array, Workspace
from fracdask.numerics.checksums import column_checksums
from fracdask.operations.base import Operation, Outputs, Settings
from fracdask.operations.variables import OUTCOMES, Status


class NonFiniteTargetError(InputError):
    """Its argument is the target's position."""


class Loaded(NamedTuple):
    block: int
    inputs: list[Array]
    input_digest: str
    absent_chunks: int


def in_memory(values: Any) -> Any:
    """An array, or a list of them that may share their tasks."""
    if not any(hasattr(own, "dask") for own in (values if isinstance(values, list) else [values])):
        return values
    import dask

    return dask.compute(values, scheduler="sync")[0]  # the caller is already one of many threads


def apply_to_block(
    operation: Operation, inputs: Sequence[Array], out: Outputs, work: Workspace, refuse: int | None
) -> Array | None:
    """`refuse` is the block's first target, if one that is not finite must stop the job."""
    tally = operation.apply(inputs, out, work)
    if refuse is not None and (bad := out["status"] == Status.non_finite).any():
        raise NonFiniteTargetError(refuse + int(bad.argmax()))
    return tally


def _identity(values: Array) -> Array:
    """The same by every route, so that a job may resume by another."""
    return column_checksums(values) if values.ndim == 2 else values


@dataclass(frozen=True)
class Feed:
    """The inputs of a job, block by block."""

    readers: tuple[Reader | None, ...]  # None, on a worker, for those that are shipped
    blocks: Blocks
    depth: int
    digested: bool

    def load(self, items: Iterator[int], shipped: Shipped, stop: Event) -> Iterator[Loaded]:
        reads = (partial(self._load, block, shipped.get(block, {})) for block in items)
        return overlapped((partial(patiently, read, stop) for read in reads), self.depth)

    def _load(self, block: int, shipped: Mapping[int, Any]) -> Loaded:
        log = ReadLog()
        found = {**shipped, **self._read(block, log, lambda reader: True)}
        inputs = in_memory([found[index] for index in range(len(self.readers))])
        if not self.digested:
            return Loaded(block, inputs, "", log.absent_chunks)
        identities = [found[~i] if ~i in found else _identity(own) for i, own in enumerate(inputs)]
        return Loaded(block, inputs, digest(identities), log.absent_chunks)

    def shipment(self, block: int) -> dict[int, Any]:
        return self._read(block, ReadLog(), lambda reader: reader.shipped)

    def _read(self, block: int, log: ReadLog, wanted: Callable[[Reader], bool]) -> dict[int, Any]:
        """Values under each reader's index, and any identity under its complement."""
        span, found = self.blocks.span(block), {}
        for index, reader in enumerate(self.readers):
            if reader is not None and wanted(reader):
                found[index] = reader.read(span, log)
                if hasattr(reader, "identity"):
                    found[~index] = reader.identity(span)
        return found

    def for_workers(self) -> "Feed":
        return replace(
            self, readers=tuple(None if r is None or r.shipped else r for r in self.readers)
        )


@dataclass(frozen=True)
class Pass:
    """One pass over the blocks of a job."""

    feed: Feed
    sink: Sink
    stage: int
    recipe: str

    def shipment(self, item: int) -> dict[int, Any]:
        return self.feed.shipment(item)


@dataclass(frozen=True)
class Check(Pass):
    """Reuse a stored block only if its input still has the hash that it had then."""

    def process(self, items: Iterator[int], shipped: Shipped, stop: Event) -> Iterator[Report]:
        checks = (
            partial(patiently, partial(self._check, loaded.block, loaded.input_digest), stop)
            for loaded in self.feed.load(items, shipped, stop)
        )
        return overlapped(checks, self.feed.depth)

    def _check(self, block: int, input_digest: str) -> Report:
        receipt = self.sink.receipt(self.stage, block)
        if receipt is None or receipt.input_digest != input_digest:
            return Report(block, input_changed=receipt is not None)
        return Report(block, receipt if receipt.recipe == self.recipe else None)

    def for_workers(self) -> Callable[[], "Check"]:
        return partial(Check, self.feed.for_workers(), self.sink, self.stage, self.recipe)


@dataclass(frozen=True)
class Compute(Pass):
    operation: Operation
    settings: Settings
    refuse_non_finite: bool

    def process(self, items: Iterator[int], shipped: Shipped, stop: Event) -> Iterator[Report]:
        loads = self.feed.load(items, shipped, stop)
        with closing(loads):  # type: ignore[type-var]
            yield from overlapped(self._commits(loads, stop), self.feed.depth * self.sink.durable)

    def _commits(self, loads: Iterator[Loaded], stop: Event) -> Iterator[Callable[[], Report]]:
        operation, scratch = self.operation, Workspace()
        # A block's buffers are free again once `depth` later blocks have been handed over.
        ring = cycle([Workspace() for _ in range(self.feed.depth + 1)])
        for loaded in loads:
            if stop.is_set():
                return
            span = self.feed.blocks.span(loaded.block)
            outputs = self.sink.buffers(span, operation, next(ring))
            used = slice(0, span.stop - span.start)
            views = {v.name: outputs[v.name][v.at(used)] for v in operation.variables}
            refuse = span.start if self.refuse_non_finite else None
            tally = apply_to_block(operation, loaded.inputs, views, scratch, refuse)
            status = views.get("status", np.zeros(0, np.int8))
            counts = np.bincount(status, minlength=len(OUTCOMES)).tolist()
            receipt = Receipt(loaded.input_digest, self.recipe, counts, loaded.absent_chunks, tally)
            commit = partial(
                self.sink.commit, self.stage, loaded.block, operation, outputs, receipt
            )
            del loaded
            yield partial(patiently, commit, stop)

    def for_workers(self) -> Callable[[], "Compute"]:
        sink, load_operation = self.sink.for_workers(self.operation)
        where = Pass(self.feed.for_workers(), sink, self.stage, self.recipe)
        return partial(_compute, where, load_operation, self.settings, self.refuse_non_finite)


def _compute(
    where: Pass, load: Callable[[], Operation], settings: Settings, refuse_non_finite: bool
) -> Compute:
    operation = replace(patiently(load, Event()), **settings)
    return Compute(
        **vars(where), operation=operation, settings=settings, refuse_non_finite=refuse_non_finite
    )
