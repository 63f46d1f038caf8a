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
from fracdask.design.matrices import LabelledMatrix
from fracdask.design.runs import drift, run_codes
from fracdask.engine.plan import Resources
from fracdask.engine.threads import core_count
from fracdask.engine.workers import SHARE_OF_LIMIT, machine_memory, parse_memory
from fracdask.errors import InputError, a_few
from fracdask.files.location import Location
from fracdask.result.open import state_of
from fracdask.targets.align import Targets
from fracdask.targets.open import open_targets
from fracdask.targets.timing import repetition_time


def run_job_file(job: Any, only_plan: bool) -> str:
    """Return the text to print."""
    started = perf_counter()
    operation, arguments = _operation(job)
    if job.targets and any(
        str(path).endswith("events.tsv") for path in np.ravel(job.targets.source)
    ):
        raise InputError(
            "Events are among the targets. Put their pattern in quotes: 'run*_events.tsv'."
        )
    targets = _targets(job) if job.targets else None
    design = job.design and (
        job.design.events if operation is fracdask.fit_trials else _design(job, targets)
    )
    inputs = [own for own in (job.model.result, design, targets) if own is not None]
    arguments |= job.run.given(options.RunOptions)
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
    model, derivative = job.model, job.model.sensitivity
    if job.run.client and job.run.cluster:
        raise InputError("Give either `client` or `cluster` (--workers), not both.")
    operation = getattr(fracdask, model.function or _evident_function(job))
    given = model.given(*options.MODEL) | ({} if model.of is None else {"of": model.of})
    given |= {} if derivative is None else derivative.given(*options.CONTRAST)
    parameters, name = signature(operation).parameters, operation.__name__
    inputs = {"result": model.result, "design": job.design, "targets": job.targets}
    if name == "fit_trials" and (design := inputs.pop("design")) is not None:
        inputs["events"] = design.events
        given |= design.given(*options.DESIGN) | (
            {"matrix": design.matrix} if design.matrix else {}
        )
        given.pop("events", None)
    present = given.keys() | {key for key, own in inputs.items() if own is not None}
    if name == "contrast" and "groups" in model.model_fields_set:
        given["groups"] = None if str(model.groups).lower() == "none" else model.groups
        present.add("groups")
    if absent := [
        key for key, own in parameters.items() if own.default is own.empty and key not in present
    ]:
        hint = " `groups: none` says that the samples are independent." * ("groups" in absent)
        raise InputError(f"In a job of `{name}`, `{absent[0]}` is required.{hint}")
    idle = _changed(given, options.MODEL) | (present & inputs.keys())
    idle = idle - parameters.keys() | _idle_in_design(job, name)
    if idle:
        raise InputError(
            f"In this job of `{name}`, {a_few(sorted(idle))} would have no effect. Leave it out."
        )
    return operation, {key: value for key, value in given.items() if key in parameters}


def _evident_function(job: Any) -> str:
    model, derivative = job.model, job.model.sensitivity
    if model.result is not None:
        return "predict" if job.targets is None else "score"
    if derivative is not None:
        if derivative.given(options.DirectionOptions):
            return "directional_derivative"
        return "sensitivity" if derivative.k is None else "influence"
    for key, name in (("of", "contrast"), ("conditions", "noise_ceiling"), ("outer", "nested_cv")):
        if getattr(model, key) is not None:
            return name
    if model.given(options.TrialOptions):
        return "fit_trials"
    chooses = model.given(options.CvOptions) or isinstance(model.band_weights, str)
    return "fit_cv" if chooses else "fit"


def _idle_in_design(job: Any, name: str) -> set[str]:
    if (design := job.design) is None or name == "fit_trials":
        return set()
    given = design.given(*options.DESIGN)
    useful = set(given)
    if job.model.result is not None:
        useful = set(options.FOR_PREDICT if name == "predict" else options.FOR_SCORE)
    formula = design.formula if job.model.result is None else _stored_formula(job)
    if design.formula == formula:
        useful.add("formula")
    in_targets = job.targets and (job.targets.zscore or job.targets.skip)
    uses_runs = name in ("fit_cv", "nested_cv", "score", "residuals")
    if not (design.given(options.SeriesOptions) or in_targets or uses_runs):
        useful.discard("runs")
    if formula is None:
        useful -= {"props", "bands", "where"}
    useful -= {"tr", "volumes", "hrf"} if design.events is None else {"formula"}
    return _changed(given, options.DESIGN) - useful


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
    if (section.matrix is None) == (section.events is None):
        raise InputError("Give the design either as `matrix` or as `events`.")
    if section.events is not None:
        design = Design.from_events(
            **_timing(targets, section.given(options.EventOptions)), **first
        )
    elif isinstance(section.matrix, dict):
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
        design = design.with_nuisance(
            drift(LabelledMatrix(rows.runs, rows.dated()), section.drift).to_numpy()
        )
    return design


def _timing(targets: Targets | None, given: dict[str, Any]) -> dict[str, Any]:
    """The options of events, with what the targets can say of their runs."""
    if targets is not None and "tr" not in given:
        given["tr"] = repetition_time(targets.source.locations, None)
    if targets is not None and (axis := targets.named_sample_axis()) is not None:
        given.setdefault("volumes", [own.shape[axis] for _, own in targets.source.segments()])
    if absent := {"tr", "volumes"} - given.keys():
        raise InputError(f"A design from events needs {a_few(sorted(absent))}.")
    return given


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
