"""Plan a job and run it, into memory or into a store."""

import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fracdask import __version__
from fracdask.digests import digest
from fracdask.engine.array_reader import ArrayReader
from fracdask.engine.executor import Executor, Totals
from fracdask.engine.memory_sink import MemorySink
from fracdask.engine.overlap import patiently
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
from fracdask.errors import FracdaskWarning, InputError, PassingError, ResourceError, StoreError
from fracdask.files.location import Location
from fracdask.numerics.arrays import result_dtype
from fracdask.numerics.factor.memory import Footprint, factoring_footprint
from fracdask.operations.base import Operation
from fracdask.operations.variables import OUTCOMES, Status, attributes_of
from fracdask.result.open import open_result, presented
from fracdask.run.budget import Budget
from fracdask.run.inputs import Inputs, check_visible
from fracdask.run.routes.direct import (
    Condensed,
    Direct,
    FirstPass,
    Samples,
    Staged,
    is_large_design,
    prefers_sums,
    scratch_in,
)
from fracdask.store.claim import Contents, ResultStore, free_disk
from fracdask.store.layout import FORMAT_VERSION, labelled
from fracdask.targets.align import Aligned
from fracdask.targets.columns import Columns
from fracdask.targets.source import ArraySource, Coordinate
from fracdask.targets.transforms import transformed
from fracdask.units import size


@dataclass(frozen=True)
class Job:
    """Everything about a job but where and how it runs. Making one is cheap."""

    build: Callable[[Samples], Operation]  # factors the design
    samples: Samples
    coords: Mapping[str, Coordinate]
    attrs: Mapping[str, Any]  # the options and the inputs' identity
    model_parts: Sequence[ArrayReader | Columns] = ()
    aligned: Aligned | None = None  # the targets, which are the last input
    condensable: bool = False  # whether the operation needs only sums over samples
    locations: Sequence[Location] = ()
    named: bool = False  # whether paths identify all inputs
    design_bytes: int = 0  # of our own copy
    describe: Callable[[Any], Mapping[str, Any]] = field(default=lambda operation: {})

    smaller: str = 'Use keep="compact" or "scores"'

    @property
    def targets(self) -> int:
        return len(self.coords["target"].values)

    def footprint(self, samples: Samples) -> Footprint:
        if self.aligned is None:  # nothing is factored
            return Footprint()
        is_lasso = self.attrs.get("penalty") == "lasso"
        rows, columns = samples.problem.matrix.shape
        return factoring_footprint(rows, columns, samples.splits, is_lasso)

    @property
    def graphs(self) -> list[Any]:
        """The Dask arrays among its inputs."""
        graphs = [] if self.aligned is None else self.aligned.columns.source.graphs
        for part in self.model_parts:
            source = part.source if isinstance(part, Columns) else ArraySource(part.values)
            graphs += source.graphs
        return graphs

    @property
    def fingerprint(self) -> str:
        labels = {
            name: repr(c.values) if isinstance(c.values, pd.RangeIndex) else np.asarray(c.values)
            for name, c in self.coords.items()
        }
        return digest(__version__, dict(self.attrs), labels, dict(self.coords["target"].attrs))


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
        self.resources = resources_of(client, parse_memory(run.memory))
        self.out = None if run.out is None else Location(run.out, run.storage_options)
        self.store = None
        self.inputs = Inputs.of(job.locations, job.graphs)
        if self.out is not None:
            self.inputs.refuse_overlap(self.out)
            self.store = ResultStore(self.out, job.fingerprint, run.overwrite)
        self.budget = Budget.of(self.resources, job.design_bytes, job.coords, self.out is not None)
        self.route = self._first_route()
        if self.route is not None and (condenser := self.route.condenser) is not None:
            self.operation = self._build(Samples(condenser.problem, condenser.splits))
        else:
            self.operation = (self.store and self.store.operation()) or self._build(job.samples)
        self.plan = self._plan_or_stage()
        self._check_space()

    def _build(self, samples: Samples) -> Operation:
        with self.budget.spent_on(self.job.footprint(samples), len(samples.splits)):
            return self.job.build(samples)

    def _first_route(self) -> Direct | None:
        job = self.job
        if job.aligned is None:
            return None
        direct = Direct(job.aligned.columns)
        if not job.condensable or job.aligned.zscore_runs is not None:
            return direct
        wants_sums = prefers_sums(direct, job.samples, self.resources)
        if self.store is not None and self.store.resumed is not None:
            # The same route gives the same factors, which the blocks of a compact result need.
            is_large = is_large_design(job.samples, self.resources)
            wants_sums = self.store.resumed.summed or is_large
        needs_sums = not self.budget.allows(job.footprint(job.samples))
        if wants_sums or needs_sums:
            left = self.budget.left(self.resources)
            return Condensed.if_it_fits(direct.columns, job.samples, left, needs_sums) or direct
        return direct

    def _plan_or_stage(self) -> Plan:
        route = self.route
        if route is None or route.condenser is not None or route.access.grain == 1:
            return self._plan()
        try:
            if not route.is_wasteful(plan := self._plan()):
                return plan
        except ResourceError:
            pass
        self.route = Staged(route.columns, self.budget.left(self.resources), self.out)
        return self._plan()

    def _plan(self) -> Plan:
        job, store, route = self.job, self.store, self.route
        demand = Demand(
            job.targets,
            [reader.access for reader in self._readers(route)],
            sum(variable.bytes_per_target for variable in self.operation.variables),
            self.operation.cost,
            stored=store is not None,
            remote_store=self.out is not None and not self.out.is_local,
            held_bytes=self.budget.held + (0 if route is None else route.held),
        )
        width = store.resumed.block_width if store and store.resumed else None
        plan = make_plan(demand, self.resources, width)
        return plan if route is None else route.adjusted(plan)

    def _readers(self, targets: Any) -> list[Reader]:
        aligned = self.job.aligned
        if aligned is not None and self.route is not None and self.route.condenser is None:
            weights, stored = self.job.samples.problem.weights, aligned.columns.source.dtype
            targets = transformed(targets, aligned.zscore_runs, weights, result_dtype(stored))
        return [*self.job.model_parts, *([] if aligned is None else [targets])]

    def _check_space(self) -> None:
        plan, folder = self.plan, Path(tempfile.gettempdir())
        if self.store is None:
            check_memory(
                plan.result_bytes,
                "The result",
                f"Give `out` to store it. {self.job.smaller} for a smaller one",
            )
        else:
            self.store.check_disk(plan.bytes_written, plan.scratch_bytes, self.job.smaller)
        in_store = scratch_in(self.out, self.resources.on_cluster) is not None
        if plan.scratch_bytes and not in_store and plan.scratch_bytes > free_disk(folder):
            raise ResourceError(
                f"The job needs {size(plan.scratch_bytes)} of scratch files, but {folder} has "
                f"{size(free_disk(folder))} free. Put TMPDIR or `out` on a larger disk."
            )

    def execute(self) -> xr.Dataset:
        job, operation = self.job, self.operation
        frame = labelled(job.coords, operation.constants())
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
            result = presented(
                frame.assign({**arrays, **self._reduced(totals)}).assign_attrs(
                    _outcome(totals), complete=1
                )
            )
        else:
            summed = self.route is not None and self.route.condenser is not None
            contents = Contents(operation, frame, blocks, job.named, summed)
            with self.store.claimed(contents) as claim:
                if claim.replaced is not None:
                    self._on_each_worker(claim.lease.check)
                totals = self._fill(claim.sink, blocks)
                claim.finish(_outcome(totals), self._reduced(totals))
            result = open_result(self.store.location.url, storage_options=self.run.storage_options)
        result.encoding |= {"blocks": blocks.total, "reused_blocks": totals.reused_blocks}
        _warn(totals, job.targets)
        return result

    def _reduced(self, totals: Totals) -> dict[Any, Any]:
        return (
            {} if totals.tally is None else dict(labelled({}, self.operation.reduced(totals.tally)))
        )

    def _fill(self, sink: Sink, blocks: Blocks) -> Totals:
        self._check_workers_see_inputs()
        runner = runner_for(self.client, self.plan.threads)
        refuse = self.job.attrs.get("missing") == "raise"
        with Progress(self.run.progress) as progress, ExitStack() as stack:
            first_pass = FirstPass(runner, progress)
            targets = self.route and stack.enter_context(self.route.reader(first_pass, blocks))
            feed = Feed(tuple(self._readers(targets)), blocks, self.plan.depth, sink.durable)
            try:
                totals = Executor(feed, sink, runner, progress, refuse).execute(self.operation)
            except NonFiniteTargetError as error:
                label = self.job.coords["target"].values[error.args[0]]
                raise InputError(
                    f'Target {label} has NaN or infinity, and missing="raise". Repair it, or use '
                    'missing="flag" or "drop".'
                ) from None
            except (StoreError, InputError):
                self.inputs.check_unchanged()  # the likelier cause of a file that seems damaged
                raise
        self._check_workers_see_inputs()
        patiently(self.inputs.check_unchanged, Event())
        totals.absent_chunks += first_pass.absent_chunks + self.inputs.absent_chunks
        if self.job.aligned is not None:
            totals.absent_chunks += self.job.aligned.columns.source.absent_chunks
        return totals

    def _check_workers_see_inputs(self) -> None:
        if self.inputs.behind_graphs:
            self._on_each_worker(partial(check_visible, self.inputs.behind_graphs))

    def _on_each_worker(self, check: Callable[[], None]) -> None:
        """Workers may be lost at any time, so only their own refusals count."""
        answers = {} if self.client is None else self.client.run(check, on_error="return")
        for answer in answers.values():
            if isinstance(answer, StoreError) and not isinstance(answer, PassingError):
                raise answer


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
