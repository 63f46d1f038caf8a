"""`influence`: the samples whose absence would change a coefficient most."""

from __future__ import annotations

from typing import Unpack

import numpy as np
import xarray as xr

from fracdask.aliases import ByTarget, Contrast
from fracdask.api.one_level import ContrastStudy
from fracdask.design.design import DesignLike
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.operations.sensitivity import Influence
from fracdask.options import (
    ContrastOptions,
    InfluenceOptions,
    Join,
    JoinOptions,
    RunKeywords,
)
from fracdask.run.execution import run_job
from fracdask.run.job import Samples
from fracdask.targets.open import TargetsLike


@documented
def influence(
    design: DesignLike,
    targets: TargetsLike,
    *,
    of: Contrast,
    fraction: ByTarget | None = None,
    alpha: ByTarget | None = None,
    k: int = InfluenceOptions.k,
    join: Join = JoinOptions.join,
    **run: Unpack[RunKeywords],
) -> xr.Dataset:
    """Find each target's `k` samples that change a contrast most when left out, at fixed alpha.

    Returns
    -------
    xarray.Dataset
        `influential_sample` and `change` (target, rank); `influence` (sample), over all targets;
        and `status` (target).

    Examples
    --------
    >>> Y[7] += 50
    >>> int(fracdask.influence(X, Y, of=0, fraction=0.9).influence.idxmax())
    7
    """
    held = ContrastOptions(of=of, fraction=fraction, alpha=alpha)
    study = ContrastStudy(design, targets, held, join, run.get("storage_options"))
    problem = study.design.problem
    if not isinstance(k, int | np.integer) or k < 1 or problem.samples < 2:
        raise InputError(
            f"influence needs two samples or more, and a whole k of at least 1, not {k!r}."
        )
    top = min(int(k), len(problem.matrix))

    def build(_: Samples) -> Influence:
        matrix = problem.matrix if study.offset else None
        return Influence(**study.fields_at_level(None), top=top, matrix=matrix)

    return run_job(study.job_at_level("influence", build, k=top), **run)
