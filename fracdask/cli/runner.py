"""Run a job file through the public functions."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from fracdask.api.functions import dry_run, fit, fit_cv, influence, predict, score, sensitivity
from fracdask.cli.exports import Exports
from fracdask.cli.job_file import ClusterSection, DesignSection, JobFile, RunSection
from fracdask.cli.summary import closing_summary
from fracdask.design.design import Design
from fracdask.design.runs import drift, lagged, run_codes
from fracdask.engine.launch import local_cluster, queue_cluster
from fracdask.engine.plan import Resources
from fracdask.engine.threads import core_count
from fracdask.engine.workers import SHARE_OF_LIMIT, machine_memory, parse_memory
from fracdask.errors import InputError
from fracdask.files.location import Location
from fracdask.result.open import open_result, state_of
from fracdask.targets.align import Targets
from fracdask.targets.open import open_targets


def run_job_file(job: JobFile, only_plan: bool) -> str:
    """Return the text to print."""
    started = perf_counter()
    operation, inputs, options = _call(job)
    options |= job.run.model_dump(exclude={"cluster", "export"})
    exports = Exports(job, inputs[-1].locations if job.targets else ())
    if only_plan or job.run.cluster:
        # Mistakes are reported before any worker is started or queued.
        expected = {"client": _expected(job.run.cluster)} if job.run.cluster else {}
        plan = dry_run(operation, *inputs, **options | expected)
        if only_plan:
            return str(plan)
    with _client(job.run) as client:
        result = operation(*inputs, **options | {"client": client})
        exports.write(result)
    return closing_summary(result, perf_counter() - started, list(job.run.export.values()))


def _call(job: JobFile) -> tuple[Callable[..., Any], list[Any], dict[str, Any]]:
    targets = None
    if job.targets is not None:
        opening = job.targets.model_dump(exclude={"zscore"})
        opening["storage_options"] = job.targets.storage_options or job.run.storage_options
        opening["zscore_runs"] = job.targets.zscore and (job.design.runs or True)
        targets = open_targets(**opening)
    inputs: list[Any] = [_design(job, targets), *([] if targets is None else [targets])]
    if job.model.sensitivity is not None:
        options = job.model.sensitivity.model_dump(exclude_none=True)
        for level in ("fraction", "alpha"):
            if isinstance(options.get(level), str):
                options[level] = open_result(
                    options[level], storage_options=job.run.storage_options
                )
        return influence if "k" in options else sensitivity, inputs, options
    if job.model.result is not None:
        return predict if job.targets is None else score, [job.model.result, *inputs], {}
    return fit_cv if job.model.cross_validates else fit, inputs, job.model.arguments()


def _design(job: JobFile, targets: Targets | None) -> Design:
    section = job.design
    options = section.model_dump(exclude={"matrix", "formula", "props", "runs", "lags", "drift"})
    formula = section.formula
    if job.model.result is not None:
        formula = state_of(Location(job.model.result, job.run.storage_options)).attrs.get("formula")
    if (formula is None and section.props) or (formula and section.lags):
        raise InputError("`props` needs a formula, and `lags` cannot have one.")
    make: Any = (
        Design if formula is None else partial(Design.from_formula, formula, props=section.props)
    )
    design: Design = make(section.matrix, **options) if section.lags is None else _plain(section)
    if section.lags is None and section.drift is None and section.runs is None:
        return design
    # The key is settled first, so that it is neither lagged nor lost.
    rows = design.rows.copy()
    runs = rows.vector(section.runs, "runs", are_labels=True)
    if targets is not None:
        items = targets.align(rows).items
        runs = items if runs is None else runs
    runs = np.ones(design.shape[0], int) if runs is None else runs
    rows.runs = run_codes(runs, design.shape[0])
    design = design.with_rows(rows)
    if section.lags is not None:
        delayed = lagged(design.to_matrix(), section.lags, runs)
        given = {"nuisance": design.nuisance, "sample_weight": design.problem.weights}
        options |= given | {"sample_id": False}
        design = Design(delayed, **options)
        design.rows = replace(rows, labels=rows.labels.only_using(()), key_columns=())
    if section.drift is not None:
        design = design.with_nuisance(drift(runs, section.drift).to_numpy())
    return design


def _plain(section: DesignSection) -> Design:
    return Design(
        section.matrix,
        nuisance=section.nuisance,
        sample_weight=section.sample_weight,
        sample_id=section.sample_id,
    )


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
