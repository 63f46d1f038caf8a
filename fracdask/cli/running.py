"""Run a job file through the public functions."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter
from typing import Any

import fracdask
from fracdask.api import dry_run, fit, fit_cv, predict, score
from fracdask.cli.job_file import ClusterSection, JobFile, RunSection
from fracdask.cli.summary import closing_summary
from fracdask.engine.launch import local_cluster, queue_cluster
from fracdask.engine.plan import Resources
from fracdask.engine.threads import core_count
from fracdask.engine.workers import SHARE_OF_LIMIT, machine_memory, parse_memory


def run_job_file(job: JobFile, only_plan: bool) -> str:
    """Return the text to print."""
    started = perf_counter()
    operation, inputs, options = _call(job)
    options |= job.run.model_dump(exclude={"cluster"})
    if only_plan or job.run.cluster:
        # Mistakes are reported before any worker is started or queued.
        expected = {"client": _expected(job.run.cluster)} if job.run.cluster else {}
        plan = dry_run(operation, *inputs, **options | expected)
        if only_plan:
            return str(plan)
    with _client(job.run) as client:
        result = operation(*inputs, **options | {"client": client})
    return closing_summary(result, perf_counter() - started)


def _call(job: JobFile) -> tuple[Callable[..., Any], list[Any], dict[str, Any]]:
    inputs: list[Any] = [fracdask.Design(**job.design.model_dump())]
    if job.targets is not None:
        opening = job.targets.model_dump()
        opening["storage_options"] = job.targets.storage_options or job.run.storage_options
        inputs.append(fracdask.open_targets(**opening))
    if job.model.result is not None:
        return predict if job.targets is None else score, [job.model.result, *inputs], {}
    return fit_cv if job.model.cross_validates else fit, inputs, job.model.arguments()


def _expected(cluster: ClusterSection) -> Resources:
    workers = cluster.workers or max(1, core_count() // cluster.threads)
    limit = parse_memory(cluster.memory) or machine_memory() / workers
    return Resources(workers, cluster.threads, SHARE_OF_LIMIT * limit, on_cluster=True)


def _client(run: RunSection) -> AbstractContextManager[Any]:
    cluster = run.cluster
    if cluster is None:
        return nullcontext(run.client)
    if cluster.kind == "local":
        return local_cluster(cluster.workers, threads=cluster.threads, memory=cluster.memory)
    options = {"cores": cluster.threads, "memory": cluster.memory, **cluster.options}
    return queue_cluster(cluster.kind, cluster.workers or 1, options)
