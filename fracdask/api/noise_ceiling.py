"""`noise_ceiling`: the best score that any model could reach."""

from __future__ import annotations

from typing import Unpack

import numpy as np
import xarray as xr

from fracdask.aliases import Table
from fracdask.design.checks import checked_problem
from fracdask.design.files import files_among
from fracdask.digests import digest
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.numerics.arrays import precision_of, result_dtype
from fracdask.operations.noise_ceiling import NoiseCeiling
from fracdask.options import Join, JoinOptions, RunKeywords
from fracdask.run.execution import run_job
from fracdask.run.job import Job, Samples
from fracdask.targets.open import TargetsLike, open_targets


@documented
def noise_ceiling(
    targets: TargetsLike,
    conditions: Table,
    *,
    join: Join = JoinOptions.join,
    **run: Unpack[RunKeywords],
) -> xr.Dataset:
    """Estimate the share of each target's variance that repeats with the conditions.

    Returns
    -------
    xarray.Dataset
        `explainable_variance`, of single samples; `ceiling_r2`, of the conditions' means; and
        `status` (target). Being unbiased, the shares may be negative where nothing repeats.

    Examples
    --------
    >>> twice = np.vstack([Y + rng.normal(size=Y.shape) for repeat in range(2)])
    >>> ceiling = fracdask.noise_ceiling(twice, np.tile(np.arange(60), 2))
    >>> bool((ceiling.ceiling_r2 > ceiling.explainable_variance).all())
    True
    """
    opened = open_targets(targets, storage_options=run.get("storage_options"))
    if opened.average is not None:
        raise InputError(
            "The ceiling needs the single repeats. Open the targets without `average`."
        )
    aligned, (names, codes) = opened.by_condition(conditions, "conditions", join)
    if not 2 <= len(names) < len(codes):
        raise InputError(
            f"The {len(codes):,} samples have {len(names):,} condition(s). The ceiling needs at "
            "least two, and some that occur more than once."
        )
    stored = aligned.columns.source.dtype
    attrs = {
        "operation": "noise_ceiling",
        "samples": len(codes),
        "conditions": len(names),
        "conditions_digest": digest(codes),
    }
    job = Job(
        lambda _: NoiseCeiling(codes, precision_of(stored), result_dtype(stored)),
        Samples(checked_problem(np.zeros(len(codes))), []),
        aligned.coords,
        attrs | aligned.attrs,
        aligned=aligned,
        locations=opened.locations,
        files=files_among(conditions),
        named=opened.are_files,
        smaller="Use a mask",
    )
    return run_job(job, **run)
