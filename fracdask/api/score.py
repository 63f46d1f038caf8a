"""`score`: how well a fitted model predicts new samples."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import xarray as xr

from fracdask.aliases import Result
from fracdask.api.fitted import FittedModel, match_targets
from fracdask.design.design import DesignLike
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.numerics.arrays import precision_of
from fracdask.numerics.factor.memory import Footprint, design_footprint
from fracdask.operations.score import Score, scoring_geometry
from fracdask.options import Join, JoinOptions, RunKeywords
from fracdask.run.execution import run_job
from fracdask.run.job import Samples
from fracdask.targets.align import Targets
from fracdask.targets.concat import same_geometry
from fracdask.targets.open import TargetsLike, open_targets


@documented
def score(
    result: Result,
    design: DesignLike,
    targets: TargetsLike,
    *,
    split: bool = False,
    join: Join = JoinOptions.join,
    **run: Unpack[RunKeywords],
) -> xr.Dataset:
    """Score a fitted model on new samples, with their own design's nuisance and weights.

    Returns
    -------
    xarray.Dataset
        `r2`, `correlation` and `mse` (target), after the `fraction` or `alpha` of a result of
        `fit`, with the coordinate `status`. With `split`, also `split_r2` (band, target), which
        sums to `r2`.

    Examples
    --------
    >>> best = fracdask.fit_cv(X[:40], Y[:40])
    >>> fracdask.score(best, X[40:], Y[40:]).r2.median().item() > 0.3
    True
    """
    model = FittedModel(result, design, run.get("storage_options"), split)
    opened = open_targets(targets, storage_options=run.get("storage_options"))
    opened = _prepared_as_fitted(opened, model)
    rows = model.design.rows.for_join(join)
    aligned = opened.align(rows, join)
    model.design = model.design.with_rows(rows)
    _check_same_grid(model.result["target"].attrs, aligned.coords["target"].attrs)
    columns = match_targets(model.result["target"], aligned, "the result")

    def build(samples: Samples) -> Score:
        matrix, geometry = scoring_geometry(model.in_own_terms(samples.problem))
        precision = precision_of(columns.source.dtype)
        return Score(**model.fields(matrix), **geometry, precision=precision)

    def footprint(samples: Samples) -> Footprint:
        return design_footprint((len(samples.problem.matrix), model.width))

    job = model.job("score", build, {}, **aligned.attrs)
    job = replace(
        job,
        aligned=aligned._replace(columns=columns),
        summable=True,
        footprint=footprint,
        locations=[*job.locations, *opened.locations],
        named=job.named and opened.are_files,
    )
    return run_job(job, **run)


def _prepared_as_fitted(targets: Targets, model: FittedModel) -> Targets:
    """The coefficients of a transformed fit say nothing of targets in their own units."""
    if (transform := model.result.attrs.get("transform", "none")) != "none":
        if targets.transform not in (None, transform):
            raise InputError(
                f'The fit\'s targets had transform="{transform}", not "{targets.transform}". Leave '
                "`transform` out, and give the raw counts."
            )
        targets = replace(targets, transform=transform)
    if not model.result.attrs.get("zscore_runs") or targets.zscore_runs is not None:
        return targets
    runs = model.design.rows.known_runs
    if runs is None and not (targets.parts or targets.is_list):
        raise InputError(
            "The fit's targets were z-scored by run, so these must be too, but their runs are "
            "unknown. Give the design `runs`, give the targets as a list of runs, or open them "
            "with `zscore_runs` (--zscore), which is True for a single run."
        )
    return replace(targets, zscore_runs=True if runs is None else runs)


def _check_same_grid(*attrs: Mapping[str, Any]) -> None:
    """Targets that are known only by their place in a grid need the same grid."""
    fitted, given = (json.loads(own.get("grid", "{}")) for own in attrs)
    if not (fitted and given):
        return
    if fitted["geometry"] or min(len(fitted["dims"]), len(given["dims"])) > 1:
        same = all(fitted[key] == given[key] for key in ("shape", "labels"))
        if not same or not same_geometry(fitted["geometry"], given["geometry"]):
            raise InputError(
                f"The new data's grid {given['shape']} is not the result's {fitted['shape']}, in "
                "shape, labels or affine. Bring them onto one grid."
            )
