"""`directional_derivative`: how a coefficient moves with a given change in the data."""

from __future__ import annotations

from dataclasses import replace
from typing import Unpack

import numpy as np
import xarray as xr

from fracdask.aliases import ByTarget, Contrast, Table
from fracdask.api.fitted import match_targets
from fracdask.api.one_level import ContrastStudy
from fracdask.design.checks import checked_matrix
from fracdask.design.contrasts import position
from fracdask.design.design import DesignLike
from fracdask.digests import digest
from fracdask.docstrings import documented
from fracdask.errors import InputError, a_few
from fracdask.labels.forms import as_labels
from fracdask.numerics.arrays import Array
from fracdask.operations.sensitivity import Directional
from fracdask.options import (
    ContrastOptions,
    Join,
    JoinOptions,
    RunKeywords,
)
from fracdask.run.execution import run_job
from fracdask.run.job import Samples
from fracdask.store.layout import labelled
from fracdask.targets.open import TargetsLike, open_targets


@documented
def directional_derivative(
    design: DesignLike,
    targets: TargetsLike,
    *,
    of: Contrast,
    fraction: ByTarget | None = None,
    alpha: ByTarget | None = None,
    d_design: Table | None = None,
    d_targets: TargetsLike | None = None,
    join: Join = JoinOptions.join,
    **run: Unpack[RunKeywords],
) -> xr.Dataset:
    """Differentiate one coefficient or contrast along a change in the design and the targets.

    Returns
    -------
    xarray.Dataset
        `derivative` and `status` (target).

    Examples
    --------
    >>> along = fracdask.directional_derivative(X, Y, of=0, alpha=0, d_targets=Y)
    >>> np.allclose(along.derivative, fracdask.fit(X, Y, alphas=0).coef[0, :, 0])
    True
    """
    if d_design is None and d_targets is None:
        raise InputError("Give a direction: `d_design`, `d_targets` or both.")
    held = ContrastOptions(of=of, fraction=fraction, alpha=alpha)
    study = ContrastStudy(design, targets, held, join, run.get("storage_options"))
    direction = None if d_design is None else _design_direction(study, d_design)

    def build(_: Samples) -> Directional:
        moved = None if direction is None else np.any(direction, axis=0)
        return Directional(**study.fields_at_level(moved), direction=direction)

    job = study.job_at_level("directional_derivative", build, d_design=digest(direction))
    if d_targets is not None:
        opened = open_targets(d_targets, storage_options=run.get("storage_options"))
        if opened.average is not None:
            raise InputError("d_targets cannot be averaged. Give a change in the means themselves.")
        own = labelled(study.aligned.coords, {})["target"]
        rows = study.rows()
        change = match_targets(own, opened.align(rows, join), "the targets")
        if change.samples != study.design.shape[0]:
            raise InputError("d_targets lacks some of the samples in use. Give it all of them.")
        parts, locations = [*job.model_parts, change], [*job.locations, *opened.locations]
        job = replace(job, model_parts=parts, locations=locations, named=False)
    return run_job(job, **run)


def _design_direction(study: ContrastStudy, d_design: Table) -> Array:
    given = study.rows().matrix(d_design, "d_design")
    values = checked_matrix(study.design.rows.in_use(given.values), "d_design", None)[0]
    samples = study.design.shape[0]
    names = study.names if as_labels(given.columns) is None else given.columns
    if names is None or values.shape != (samples, len(names)):
        raise InputError(
            f"d_design must have {samples} rows, and a column for each of {a_few(study.names)}."
        )
    direction, weights = np.zeros(study.design.shape), study.design.problem.weights
    for name, change in zip(names, values.T, strict=True):
        index = position(name, study.names)
        if study.design.encoding is None:
            direction[:, index] = change
        else:
            centred = study.design.encoding.is_centred(study.names[index])
            mean = np.average(change, weights=weights) if centred else 0
            direction += study.chain(index) * (change - mean)[:, None]
    return direction
