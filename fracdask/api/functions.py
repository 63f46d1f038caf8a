"""The public operations."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import xarray as xr

from fracdask.api.contrast import directional_job, influence_job, sensitivity_job
from fracdask.api.fitted import predict_job, score_job
from fracdask.api.study import fit_cv_job, fit_job
from fracdask.engine.plan import Plan
from fracdask.errors import InputError
from fracdask.run.job import Job, Run, plan_job, run_job

Out = str | os.PathLike[str] | None
Memory = str | float | None
StorageOptions = Mapping[str, Any] | None


def fit(
    design: Any,
    targets: Any,
    *,
    fractions: Any = None,
    alphas: Any = None,
    penalty: str = "ridge",
    keep: str = "coef",
    missing: str = "flag",
    out: Out = None,
    client: Any = None,
    memory: Memory = None,
    overwrite: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """Fit every target at each fraction of its least-squares length.

    Args:
        design: A `Design`, or anything that `Design` takes.
        targets: The result of `open_targets`, or anything that it takes.
        fractions: In [0, 1], in any order. By default 0.05, 0.10, ..., 1.
        alphas: Fixed penalties, instead of fractions.
        penalty: "ridge", or "lasso", whose fraction is of the L1 length.
        keep: "coef", "compact" (the same `coef`, built lazily) or "scores" (no `coef`).
        missing: For a target with NaN or infinity: "flag" it, "drop" those samples, or "raise".
        out: The path or URL of a Zarr store. The same call with the same `out` resumes.
        client: A Dask client or scheduler address. By default the active client, or threads.
        memory: The budget of each worker, such as "2GB".
        overwrite: Replace the fracdask result at `out`.
        progress: Show a bar. By default, on a terminal or in a notebook.
        storage_options: Passed to fsspec for the URLs of `targets` and `out`.

    Returns:
        `coef`, `intercept`, `alpha`, `r2`, `df` and `status`.
    """
    return run_job(*_job(fit, locals()))


def fit_cv(
    design: Any,
    targets: Any,
    *,
    fractions: Any = None,
    alphas: Any = None,
    penalty: str = "ridge",
    keep: str = "coef",
    missing: str = "flag",
    cv: Any = None,
    groups: Any = None,
    shuffle_seed: int | None = None,
    scoring: str = "neg_mean_squared_error",
    select: str = "best",
    per_target: bool = True,
    out: Out = None,
    client: Any = None,
    memory: Memory = None,
    overwrite: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """Choose each target's fraction by cross-validation, and refit on all samples.

    With neither `fractions` nor `alphas`, each target's whole path is searched. The arguments
    not listed here are those of `fit`.

    Args:
        cv: A number of folds, a scikit-learn splitter, a list of (train, test), "loo" or "gcv".
            By default each group or each run is left out once, and otherwise five folds are.
        groups: A label for each sample. No group is split.
        shuffle_seed: Shuffle the samples, or the groups, into a number of folds with this seed.
        scoring: "neg_mean_squared_error", "r2" or "correlation".
        select: "best", or "1se" for the strongest penalty within a standard error of the best.
        per_target: False chooses one fraction for all targets.

    Returns:
        `coef`, `intercept`, `best_fraction`, `best_alpha`, `cv_r2`, `cv_score`, `cv_se`, `status`.
    """
    return run_job(*_job(fit_cv, locals()))


def predict(
    result: Any,
    design: Any,
    *,
    out: Out = None,
    client: Any = None,
    memory: Memory = None,
    overwrite: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> xr.DataArray:
    """Predict every target for new samples, from a result of `fit` or `fit_cv` or its path."""
    whole = run_job(*_job(predict, locals()))
    prediction = whole["prediction"].assign_attrs(whole.attrs)
    prediction.encoding = whole.encoding
    return prediction


def score(
    result: Any,
    design: Any,
    targets: Any,
    *,
    out: Out = None,
    client: Any = None,
    memory: Memory = None,
    overwrite: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """`r2`, `correlation` and `mse` on new samples, with their design's nuisance and weights."""
    return run_job(*_job(score, locals()))


def sensitivity(
    design: Any,
    targets: Any,
    *,
    of: Any,
    fraction: Any = None,
    alpha: Any = None,
    wrt: Any = ("targets", "design"),
    columns: Any = None,
    out: Out = None,
    client: Any = None,
    memory: Memory = None,
    overwrite: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """The derivatives `d_targets` and `d_design` of one coefficient or contrast.

    Args:
        of: A regressor's name, "intercept", or a mapping from names to weights.
        fraction: Hold the fraction fixed: one value, one for each target, or a `fit_cv` result.
        alpha: Hold the penalty fixed instead.
        wrt: "targets", "design" or both.
        columns: Limit `d_design` to these columns or, for a formula, numeric covariates.
    """
    return run_job(*_job(sensitivity, locals()))


def directional_derivative(
    design: Any,
    targets: Any,
    *,
    of: Any,
    fraction: Any = None,
    alpha: Any = None,
    d_design: Any = None,
    d_targets: Any = None,
    out: Out = None,
    client: Any = None,
    memory: Memory = None,
    overwrite: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """The `derivative` of `sensitivity`'s contrast along a change `d_design` and `d_targets`."""
    return run_job(*_job(directional_derivative, locals()))


def influence(
    design: Any,
    targets: Any,
    *,
    of: Any,
    fraction: Any = None,
    alpha: Any = None,
    k: int = 5,
    out: Out = None,
    client: Any = None,
    memory: Memory = None,
    overwrite: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """Each target's `k` samples that change the contrast most when left out, at fixed alpha.

    Returns:
        `influential_sample` and `change` (target, rank), and `influence` (sample) over all targets.
    """
    return run_job(*_job(influence, locals()))


def dry_run(operation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
    """Check and plan `operation(*args, **kwargs)`, without reading targets or writing anything."""
    if operation not in _JOBS:
        names = ", ".join(f"fracdask.{function.__name__}" for function in _JOBS)
        raise InputError(f"dry_run's first argument must be one of {names}.")
    call = inspect.signature(operation).bind(*args, **kwargs)
    call.apply_defaults()
    return plan_job(*_job(operation, call.arguments))


def _job(operation: Callable[..., Any], arguments: Mapping[str, Any]) -> tuple[Job, Run]:
    own = dict(arguments)
    run = Run(**{field.name: own.pop(field.name) for field in fields(Run)})
    return _JOBS[operation](**own, storage_options=run.storage_options), run


_JOBS: dict[Callable[..., Any], Callable[..., Job]] = {
    fit: fit_job,
    fit_cv: fit_cv_job,
    predict: predict_job,
    score: score_job,
    sensitivity: sensitivity_job,
    directional_derivative: directional_job,
    influence: influence_job,
}
