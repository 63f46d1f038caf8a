"""Plan a job and run it, into memory or into a store."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask import __version__
from fracdask.digests import digest
from fracdask.engine.executor import Executor, Totals
from fracdask.engine.memory_sink import MemorySink
from fracdask.engine.plan import Demand, Plan, Resources, make_plan
from fracdask.engine.progress import Progress
from fracdask.engine.protocols import Blocks, Reader, Sink
from fracdask.engine.tasks import Feed, NonFiniteTargetError
from fracdask.engine.workers import (
    check_memory,
    connected,
    parse_memory,
    resources_of,
    runner_for,
)
from fracdask.errors import FracdaskWarning, InputError
from fracdask.io.ancestry import refuse_overlap
from fracdask.io.layout import FORMAT_VERSION, labelled
from fracdask.io.location import Location
from fracdask.io.result_store import ResultStore
from fracdask.io.source import Coordinate
from fracdask.operations.base import Operation
from fracdask.operations.variables import OUTCOMES, Status, attributes_of
from fracdask.results import open_result, presented


@dataclass(frozen=True)
class Job:
    """Everything about a job but where and how it runs. Making one is cheap."""

    build: Callable[[], Operation]  # factors the design
    readers: Sequence[Reader]
    coords: Mapping[str, Coordinate]
    attrs: Mapping[str, Any]  # the options and the inputs' identity
    locations: Sequence[Location] = ()
    named: bool = False  # whether paths identify all inputs
    describe: Callable[[Any], Mapping[str, Any]] = field(default=lambda operation: {})

    @property
    def targets(self) -> int:
        return len(self.coords["target"].values)

    @property
    def fingerprint(self) -> str:
        labels = {
            name: len(c.values) if isinstance(c.values, pd.RangeIndex) else np.asarray(c.values)
            for name, c in self.coords.items()
        }
        return digest(__version__, dict(self.attrs), labels)


@dataclass(frozen=True)
class Run:
    """The run options of the public functions."""

    out: str | os.PathLike[str] | None = None
    client: Any = None
    memory: str | float | None = None
    overwrite: bool = False
    progress: bool | None = None
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)


class Prepared:
    """A job that has passed every check, and has changed nothing yet."""

    def __init__(self, job: Job, run: Run, client: Any) -> None:
        self.job, self.run, self.client = job, run, client
        resources = resources_of(client, parse_memory(run.memory))
        self.store = None
        if run.out is not None:
            out = Location(run.out, run.storage_options)
            refuse_overlap(out, job.locations, job.readers if run.overwrite else None)
            self.store = ResultStore(out, job.fingerprint, run.overwrite)
        store = self.store
        self.operation = (store and store.operation()) or job.build()
        demand = Demand(
            job.targets,
            [reader.access for reader in job.readers],
            sum(variable.bytes_per_target for variable in self.operation.variables),
            self.operation.cost,
            stored=store is not None,
            remote_store=store is not None and not store.location.is_local,
        )
        width = store.resumed.block_width if store and store.resumed else None
        self.plan = make_plan(demand, resources, width)
        if store is None:
            remedy = 'Give `out` to store it, or keep less with keep="compact" or "scores"'
            check_memory(self.plan.result_bytes, "The result", remedy)
        else:
            store.check_disk(self.plan.bytes_written)

    def execute(self) -> xr.Dataset:
        job, operation = self.job, self.operation
        frame = labelled(job.coords, operation)
        frame.attrs = {
            "fracdask_version": __version__,
            "format_version": FORMAT_VERSION,
            **job.attrs,
            **job.describe(operation),
        }
        blocks = Blocks(job.targets, self.plan.block_width)
        if self.store is None:
            sink = MemorySink.allocate(operation, job.targets)
            totals = self._fill(sink, blocks)
            arrays = {
                v.name: (v.dims, sink.arrays[v.name], attributes_of(v.name)) for v in sink.variables
            }
            result = presented(frame.assign(arrays).assign_attrs(_outcome(totals), complete=1))
        else:
            with self.store.claimed(operation, frame, blocks, job.named) as claim:
                totals = self._fill(claim.sink, blocks)
                claim.finish(_outcome(totals))
            result = open_result(self.store.location.url, storage_options=self.run.storage_options)
        result.encoding |= {"blocks": blocks.total, "reused_blocks": totals.reused_blocks}
        _warn(totals, job.targets)
        return result

    def _fill(self, sink: Sink, blocks: Blocks) -> Totals:
        feed = Feed(tuple(self.job.readers), blocks, self.plan.depth, digested=sink.durable)
        runner = runner_for(self.client, self.plan.threads)
        refuse = self.job.attrs.get("missing") == "raise"
        with Progress(self.run.progress) as progress:
            try:
                return Executor(feed, sink, runner, progress, refuse).execute(self.operation)
            except NonFiniteTargetError as error:
                label = self.job.coords["target"].values[error.args[0]]
                raise InputError(
                    f'Target {label} has NaN or infinity, and missing="raise". Repair it, or use '
                    'missing="flag" or "drop".'
                ) from None


def run_job(job: Job, run: Run) -> xr.Dataset:
    with connected(run.client) as client:
        return Prepared(job, run, client).execute()


def plan_job(job: Job, run: Run) -> Plan:
    if isinstance(run.client, Resources):  # of a cluster that has not been started
        return Prepared(job, run, run.client).plan
    with connected(run.client) as client:
        return Prepared(job, run, client).plan


def _outcome(totals: Totals) -> dict[str, int]:
    counts = {f"count_{status.name}": int(totals.counts[status]) for status in OUTCOMES}
    return {**(counts if totals.counts.any() else {}), "absent_chunks": totals.absent_chunks}


def _warn(totals: Totals, targets: int) -> None:
    failed = [status for status in OUTCOMES if status > Status.constant and totals.counts[status]]
    notes = []
    if failed:
        causes = ", ".join(f"{totals.counts[status]:,} {status.name}" for status in failed)
        count = totals.counts[failed].sum()
        notes.append(f"{count:,} of {targets:,} targets have no result ({causes}); see `status`.")
    if totals.absent_chunks:
        notes.append(
            f"{totals.absent_chunks:,} chunks of the targets are not in their store, and were read "
            "as its fill value. That is normal for empty background, but not for a partial copy."
        )
    if notes:
        warnings.warn(" ".join(notes), FracdaskWarning, stacklevel=5)
