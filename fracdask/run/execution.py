"""Check and plan a job, and then run it into memory or into a store."""

import math
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, Unpack

import numpy as np
import xarray as xr

from fracdask.engine.executor import Executor, Totals
from fracdask.engine.graph import GraphRunner
from fracdask.engine.memory_sink import MemorySink
from fracdask.engine.overlap import patiently
from fracdask.engine.plan import Demand, Plan, Resources, make_plan, times_read
from fracdask.engine.progress import Progress
from fracdask.engine.protocols import Blocks, Reader, Sink
from fracdask.engine.tasks import NonFiniteTargetError
from fracdask.engine.workers import check_memory, connected, parse_memory, resources_of, runner_for
from fracdask.errors import FracdaskWarning, InputError, PassingError, ResourceError, StoreError
from fracdask.files.location import Location
from fracdask.numerics.factor.workers import factoring_with
from fracdask.numerics.significance.false_discovery import BYTES_PER_TARGET
from fracdask.operations.base import Operation
from fracdask.operations.variables import OUTCOMES, Status, attributes_of
from fracdask.options import RunKeywords, RunOptions
from fracdask.result.open import open_result, presented
from fracdask.run.budget import Budget
from fracdask.run.candidates import Candidates
from fracdask.run.factoring import mapper_for
from fracdask.run.graphs import as_graph, is_entangled, persisted, shared_once
from fracdask.run.inputs import Inputs, absent_note, check_visible
from fracdask.run.job import Job, Samples, Search, non_finite_target
from fracdask.run.lazy import lazy_result
from fracdask.run.routes.direct import Direct, FirstPass
from fracdask.run.routes.staged import Staged, scratch_in
from fracdask.run.routes.summed import Summed, is_large_design, prefers_sums
from fracdask.store.claim import Contents, ResultStore, free_disk
from fracdask.store.layout import labelled
from fracdask.targets.logarithms import uncounted
from fracdask.units import size


class Planned(Exception):
    """Ends a dry run. Its argument is the plan."""


def run_job(job: Job, *, only_plan: bool = False, **given: Unpack[RunKeywords]) -> xr.Dataset:
    run = RunOptions(**given)
    if not run.compute and (run.out is not None or run.overwrite or run.progress):
        raise InputError(
            "compute=False runs nothing, so it takes no `out`, `overwrite` or `progress`. Store "
            "the lazy result with its to_zarr, or leave compute=False out."
        )
    with ExitStack() as stack:
        # A dry run may be given the resources of a cluster that has not been started.
        is_unstarted = isinstance(run.client, Resources)
        client = run.client if is_unstarted else stack.enter_context(connected(run.client))
        execution = Execution(job, run, client, only_plan)
        if only_plan:
            raise Planned(execution.plan)
        return execution.execute() if run.compute else execution.lazy()


class Execution:
    """A job that has passed every check, and has changed nothing yet."""

    def __init__(self, job: Job, run: RunOptions, client: Any, only_plan: bool) -> None:
        self.job, self.run, self.client, self.only_plan = job, run, client, only_plan
        self.resources = resources_of(client, parse_memory(run.memory))
        self.out = None if run.out is None else Location(run.out, run.storage_options)
        self.store = None
        self.inputs = Inputs.of(job.locations, job.graphs)
        if self.out is not None:
            self.inputs.refuse_overlap(self.out)
            self.store = ResultStore(self.out, job.fingerprint, run.overwrite)
        self.budget = Budget.of(self.resources, job.design_bytes, job.coords, self.out is not None)
        # Blocks of such a Dask array cannot be computed apart without repeating work.
        self.as_one_graph = job.aligned is not None and is_entangled(job.aligned.columns.source)
        self.route = self._first_route()
        self.candidates: Candidates | None = None
        self.operation = self._build()
        self.plan = self._plan_or_stage() if run.compute else self._plan()
        if run.compute:
            self._check_space()

    def _build(self) -> Operation:
        job, samples, is_summed = self.job, self.job.samples, isinstance(self.route, Summed)
        if isinstance(self.route, Summed):
            samples = Samples(self.route.design.problem, self.route.design.splits)
        factoring = partial(self._factoring, samples)
        if isinstance(job.build, Search):
            self.candidates = Candidates(job.build, samples, factoring, self.store, is_summed)
            can_spill = self.run.compute and not self.resources.on_cluster
            return self.candidates.operation(self.budget.left(self.resources), can_spill)
        if self.store is not None and not is_summed and (saved := self.store.operation()):
            return saved
        with factoring():
            return job.build(samples)

    @contextmanager
    def _factoring(self, samples: Samples) -> Iterator[int]:
        """Within the budget, and with the job's workers. It gives the bytes that this takes."""
        footprint, design = self.job.footprint(samples), samples.problem.matrix.nbytes
        mapper = mapper_for(self.client, self.resources, design, self.only_plan)
        with self.budget.spent_on(footprint, len(samples.splits)), factoring_with(mapper):
            yield sum(footprint)

    @property
    def frame(self) -> xr.Dataset:
        described = self.operation if self.candidates is None else self.candidates.example
        return self.job.frame(self.operation, described)

    def lazy(self) -> xr.Dataset:
        operation = self.operation
        if self.candidates is not None:
            operation = operation.with_parts(self.candidates.in_memory())
        return lazy_result(self.job, operation, self.frame, self.plan, self.inputs)

    def _first_route(self) -> Direct | None:
        job = self.job
        if job.aligned is None:
            return None
        direct = Direct(job.aligned.columns)
        if not (job.summable and self.run.compute) or job.aligned.mixes_samples:
            return direct
        wants_sums = prefers_sums(direct, job.samples, self.resources)
        if self.store is not None and self.store.resumed is not None:
            # The same route gives the same factors, which the blocks of a compact result need.
            is_large = is_large_design(job.samples, self.resources)
            wants_sums = self.store.resumed.summed or is_large
        needs_sums = not self.budget.allows(job.footprint(job.samples))
        if needs_sums or (wants_sums and not self.as_one_graph):
            left = self.budget.left(self.resources)
            return Summed.if_it_fits(direct.columns, job.samples, left, needs_sums) or direct
        return direct

    def _plan_or_stage(self) -> Plan:
        route = self.route
        if route is None or isinstance(route, Summed):
            return self._plan()
        with suppress(ResourceError):
            plan, is_graph = self._plan(), bool(route.columns.source.graphs)
            reads = times_read(route.access, plan.block_width, plan.targets)
            self.as_one_graph |= is_graph and (reads > 1 or self.operation.only_tallies)
            if not (self.as_one_graph or route.is_wasteful(plan)):
                return plan
        if route.access.grain == 1 and not self.as_one_graph:
            return self._plan()
        if self.as_one_graph and self.resources.on_cluster and self.out is None:
            return self._plan()  # with no folder that the workers share, they keep it in memory
        columns = as_graph(route.columns) if self.as_one_graph else route.columns
        self.route = Staged(columns, self.budget.left(self.resources), self.out)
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
            held_bytes=self.budget.held + self._design_copies + (route.held if route else 0),
        )
        width = store.resumed.block_width if store and store.resumed else None
        plan = replace(make_plan(demand, self.resources, width), folds=self.operation.folds_made)
        constants = sum(_bytes_of(values) for _, values in self.operation.constants().values())
        written = plan.bytes_written + constants if store else 0
        plan = replace(plan, result_bytes=plan.result_bytes + constants, bytes_written=written)
        if self.operation.spanning:
            ranking = self.budget.for_ranking(BYTES_PER_TARGET * job.targets)
            plan = replace(plan, memory_per_worker=max(plan.memory_per_worker, ranking))
        if self.candidates is not None:
            in_files = self.candidates.total_bytes if store or not self.candidates.are_held else 0
            described = self.candidates.described(job.targets)
            plan = replace(plan, candidates=described, bytes_written=written + in_files)
        if route is None:
            return plan
        plan, columns = route.adjusted(plan), route.columns
        counted = sum(
            math.prod(own.shape) * own.bytes_per_cell for _, own in uncounted(columns.source)
        )
        return replace(plan, bytes_read=plan.bytes_read + int(counted))

    @property
    def _design_copies(self) -> int:
        """The bytes of a wide design that each worker holds. One in a local store is mapped."""
        is_sent = self.resources.on_cluster if self.out is None else not self.out.is_local
        return self.operation.cost.design_bytes if is_sent else 0

    def _readers(self, targets: Any) -> list[Reader]:
        if self.route is None:
            return list(self.job.model_parts)
        is_summed = isinstance(self.route, Summed)
        return [*self.job.model_parts, targets if is_summed else self.job.transformed(targets)]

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
        frame, blocks = self.frame, Blocks(job.targets, self.plan.block_width)
        if self.store is None:
            sink = MemorySink.allocate(operation, job.targets)
            totals = self._fill(sink, blocks)
            sink.fill_spanning(operation, totals.tally)
            arrays = {
                v.name: (v.dims, sink.arrays[v.name], attributes_of(v.name)) for v in sink.variables
            }
            result = frame.compute(scheduler="sync").assign({**arrays, **self._reduced(totals)})
            result = presented(result.assign_attrs(self._outcome(totals), complete=1))
        else:
            contents = Contents(operation, frame, blocks, job.named, isinstance(self.route, Summed))
            with self.store.claimed(contents) as claim:
                if claim.replaced is not None:
                    self._on_each_worker(claim.lease.check)
                totals = self._fill(claim.sink, blocks)
                claim.finish(self._outcome(totals), self._reduced(totals), totals.tally)
            result = open_result(self.store.location.url, storage_options=self.run.storage_options)
        result.encoding |= {"blocks": blocks.total, "reused_blocks": totals.reused_blocks}
        _warn(totals, job.targets)
        return result

    def _outcome(self, totals: Totals) -> dict[str, Any]:
        counts = {f"count_{status.name}": int(totals.counts[status]) for status in OUTCOMES}
        attrs = {"absent_chunks": totals.absent_chunks, **self.operation.learned()}
        return counts | attrs if totals.counts.any() else attrs

    def _reduced(self, totals: Totals) -> dict[Any, Any]:
        if not self.operation.reduced_names:
            return {}
        return dict(labelled({}, self.operation.reduced(totals.tally)))

    def _fill(self, sink: Sink, blocks: Blocks) -> Totals:
        self._check_workers_see_inputs()
        runner = runner_for(self.client, self.plan.threads)
        self.job = replace(self.job, model_parts=shared_once(self.job.model_parts, self.client))
        if self.as_one_graph and type(self.route) is Direct:
            self.route = Direct(persisted(self.route.columns, self.client))
        with Progress(self.run.progress) as progress, ExitStack() as stack:
            is_one_graph = self.as_one_graph and isinstance(self.route, Staged)
            first_pass = FirstPass(GraphRunner(self.client) if is_one_graph else runner, progress)
            if self.job.aligned is not None and not self.as_one_graph:
                self.job.aligned.count_totals(first_pass.run, self.job.samples.problem.weights)
            targets = self.route and stack.enter_context(self.route.reader(first_pass, blocks))
            readers, refuse = self._readers(targets), self.job.refuses_non_finite
            executor, operation = (
                Executor(readers, self.plan, sink, runner, progress, refuse),
                self.operation,
            )
            if self.candidates is not None:
                operation = stack.enter_context(self.candidates.placed(operation))
                executor = replace(executor, get_ready=self.candidates.shelve)
            try:
                self.operation, totals = executor.execute(operation)
            except NonFiniteTargetError as error:
                raise non_finite_target(self.job.coords["target"].values[error.args[0]]) from None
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


def _bytes_of(values: Any) -> int:
    return int(np.prod(values.shape)) * np.dtype(values.dtype).itemsize


def _warn(totals: Totals, targets: int) -> None:
    failed = [status for status in OUTCOMES if status > Status.constant and totals.counts[status]]
    notes = []
    if failed:
        causes = ", ".join(f"{totals.counts[status]:,} {status.name}" for status in failed)
        count = totals.counts[failed].sum()
        notes.append(f"{count:,} of {targets:,} targets have no result ({causes}); see `status`.")
    if totals.absent_chunks:
        notes.append(absent_note(totals.absent_chunks))
    if notes:
        warnings.warn(" ".join(notes), FracdaskWarning, stacklevel=5)
