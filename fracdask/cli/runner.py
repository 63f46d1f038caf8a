"""Run a job file through the public functions."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from inspect import signature
from time import perf_counter
from typing import Any

import numpy as np

import fracdask
from fracdask import options
from fracdask.cli.exports import Exports
from fracdask.cli.job_file import ClusterSection
from fracdask.cli.summary import closing_summary
from fracdask.design.design import Design
from fracdask.design.runs import drift, run_codes
from fracdask.engine.plan import Resources
from fracdask.engine.threads import core_count
from fracdask.engine.workers import SHARE_OF_LIMIT, machine_memory, parse_memory
from fracdask.errors import InputError, a_few
from fracdask.files.location import Location
from fracdask.result.open import state_of
from fracdask.targets.align import Targets
from fracdask.targets.open import open_targets


def run_job_file(job: Any, only_plan: bool) -> str:
    """Return the text to print."""
    started = perf_counter()
    operation, arguments = _operation(job)
    _refuse_idle_options(job, operation)
    targets = _targets(job) if job.targets else None
    inputs = [own for own in (job.model.result, _design(job, targets), targets) if own is not None]
    arguments |= job.model.given(options.JoinOptions) | job.run.given(options.RunOptions)
    exports = Exports(job, targets, operation.__name__)
    if only_plan or job.run.cluster:
        # Mistakes are reported before any worker is started or queued.
        expected = {"client": _expected(job.run.cluster)} if job.run.cluster else {}
        plan = fracdask.dry_run(operation, *inputs, **arguments | expected)
        if only_plan:
            return str(plan)
    with _client(job.run) as client:
        result = operation(*inputs, **arguments | {"client": client})
        exported = exports.write(result)
    return closing_summary(result, perf_counter() - started, exported)


def _operation(job: Any) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The function that the job's keys ask for, and its options."""
    model, contrast = job.model, job.model.sensitivity
    if job.targets is None and model.result is None:
        raise InputError(
            "`targets` is required, unless `model.result` names a fit to predict from."
        )
    if job.run.client and job.run.cluster:
        raise InputError("Give either `client` or `cluster` (--workers), not both.")
    if model.result is not None:
        return fracdask.predict if job.targets is None else fracdask.score, model.given(
            options.SplitOptions
        )
    if contrast is None:
        chooses = model.given(options.CvOptions) or isinstance(model.band_weights, str)
        given = model.given(options.ModelOptions, options.CvOptions)
        return fracdask.fit_cv if chooses else fracdask.fit, given
    if contrast.of is None:
        raise InputError("`sensitivity` needs `of`: a regressor, or weights by name.")
    given = contrast.given(*options.CONTRAST)
    if contrast.given(options.DirectionOptions):
        return fracdask.directional_derivative, given
    return fracdask.influence if "k" in given else fracdask.sensitivity, given


def _refuse_idle_options(job: Any, operation: Callable[..., Any]) -> None:
    design, name = job.design, operation.__name__
    of_design, of_model = design.given(*options.DESIGN), job.model.given(*options.MODEL)
    if job.model.sensitivity is not None:
        of_model |= job.model.sensitivity.given(*options.CONTRAST)
    useful = set({"predict": options.FOR_PREDICT, "score": options.FOR_SCORE}.get(name, of_design))
    formula = design.formula if job.model.result is None else _stored_formula(job)
    if design.formula == formula:
        useful.add("formula")
    in_targets = job.targets and (job.targets.zscore or job.targets.skip)
    if not (design.given(options.SeriesOptions) or in_targets or name in ("fit_cv", "score")):
        useful.discard("runs")
    if formula is None:
        useful -= {"props", "bands", "where"}
    idle = _changed(of_design, options.DESIGN) - useful
    idle |= _changed(of_model, options.MODEL) - set(signature(operation).parameters)
    if idle:
        raise InputError(
            f"In this job of `{name}`, {a_few(sorted(idle))} would have no effect. Leave it out."
        )


def _changed(given: dict[str, Any], groups: Any) -> set[str]:
    defaults = {own.name: own.default for group in groups for own in fields(group)}
    return {key for key, value in given.items() if value != defaults.get(key)}


def _stored_formula(job: Any) -> str | None:
    return state_of(Location(job.model.result, job.run.storage_options)).attrs.get("formula")


def _targets(job: Any) -> Targets:
    section = job.targets
    return open_targets(
        section.source,
        **section.given(options.TargetOptions),
        sample_id=section.sample_id,
        zscore_runs=section.zscore,
        storage_options=section.storage_options or job.run.storage_options,
    )


def _design(job: Any, targets: Targets | None) -> Design:
    section = job.design
    given = section.given(options.DesignOptions)
    formula = section.formula if job.model.result is None else _stored_formula(job)
    if formula and section.lags:
        raise InputError("`lags` cannot have a formula. Give the design as a matrix.")
    # The penalty's options are for the lagged columns.
    later = ("penalty_weights", "standardize", "tol") if section.lags else ()
    first = {key: value for key, value in given.items() if key not in later}
    if isinstance(section.matrix, dict):
        if formula:
            raise InputError("A formula takes one table. Its terms can be the `bands`.")
        design = Design.from_bands(section.matrix, **first)
    elif formula is None:
        design = Design(section.matrix, **first)
    else:
        own = section.given(options.FormulaOptions) | {"formula": formula}
        design = Design.from_formula(table=section.matrix, **own, **first)
    if not section.given(options.SeriesOptions):
        return design
    # The key is settled first, so that it is neither lagged nor lost.
    join = job.model.join or options.JoinOptions.join
    rows, size = design.rows.for_join(join), design.rows.labels.size
    items = np.zeros(size, int) if targets is None else targets.align(rows, join).items
    if rows.runs is None:
        is_one_file = not items.any() and rows.evident_runs is not None
        rows.runs = run_codes(rows.evident_runs if is_one_file else items, size)
    # A sample that the targets lack still has its say in the lags of the next.
    design = design.with_rows(replace(rows, left_out=design.rows.left_out))
    if section.lags is not None:
        design = design.with_lags(section.lags, **given)
    if section.drift is not None:
        design = design.with_nuisance(drift(rows.runs, section.drift).to_numpy())
    return design


def _expected(cluster: ClusterSection) -> Resources:
    workers = cluster.workers or max(1, core_count() // cluster.threads)
    limit = parse_memory(cluster.memory) or machine_memory() / workers
    return Resources(workers, cluster.threads, SHARE_OF_LIMIT * limit, on_cluster=True)


def _client(run: Any) -> AbstractContextManager[Any]:
    cluster = run.cluster
    if cluster is None:
        return nullcontext(run.client)
    from fracdask.engine.launch import local_cluster, queue_cluster  # slow to import

    if cluster.kind == "local":
        return local_cluster(cluster.workers, threads=cluster.threads, memory=cluster.memory)
    options = {"cores": cluster.threads, "memory": cluster.memory, **cluster.options}
    return queue_cluster(cluster.kind, cluster.workers or 1, options)
