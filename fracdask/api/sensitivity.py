"""`sensitivity`: which data drives a coefficient."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Unpack

import numpy as np
import xarray as xr

from fracdask.aliases import ByTarget, Contrast
from fracdask.api.one_level import ContrastStudy
from fracdask.design.contrasts import position
from fracdask.design.design import DesignLike
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array
from fracdask.operations.sensitivity import Sensitivity
from fracdask.options import (
    ContrastOptions,
    Join,
    JoinOptions,
    RunKeywords,
    SensitivityOptions,
)
from fracdask.run.execution import run_job
from fracdask.run.job import Samples
from fracdask.targets.open import TargetsLike


@documented
def sensitivity(
    design: DesignLike,
    targets: TargetsLike,
    *,
    of: Contrast,
    fraction: ByTarget | None = None,
    alpha: ByTarget | None = None,
    wrt: str | Collection[str] = SensitivityOptions.wrt,
    columns: Sequence[str | int] | None = None,
    join: Join = JoinOptions.join,
    **run: Unpack[RunKeywords],
) -> xr.Dataset:
    """Differentiate one coefficient or contrast by each value of the targets and the design.

    Returns
    -------
    xarray.Dataset
        `d_targets` (target, sample) and `d_design` (target, sample, regressor), with the
        coordinate `status`.

    Examples
    --------
    >>> fracdask.sensitivity(X, Y, of=0, fraction=0.5).d_design.shape
    (8, 60, 3)
    """
    parts = {wrt} if isinstance(wrt, str) else set(wrt)
    if not parts or not parts <= {"targets", "design"}:
        raise InputError(f'wrt must be "targets", "design" or both, not {wrt!r}.')
    if columns is not None and "design" not in parts:
        raise InputError('`columns` has no effect with wrt="targets". Leave one of them out.')
    held = ContrastOptions(of=of, fraction=fraction, alpha=alpha)
    study = ContrastStudy(design, targets, held, join, run.get("storage_options"))
    chosen = _chosen(study, columns) if "design" in parts else np.zeros(0, int)

    def build(_: Samples) -> Sensitivity:
        chain, moved = None, np.isin(np.arange(study.design.shape[1]), chosen)
        if study.design.encoding is not None and len(chosen):
            chain = np.array([study.chain(index) for index in chosen])
            moved = np.asarray(chain.any(axis=(0, 1)))
        fields = study.fields_at_level(moved if len(chosen) else None)
        return Sensitivity(**fields, with_targets="targets" in parts, columns=chosen, chain=chain)

    regressors = study.names[chosen] if len(chosen) else None
    job = study.job_at_level("sensitivity", build, regressors, wrt=" ".join(sorted(parts)))
    return run_job(job, **run)


def _chosen(study: ContrastStudy, columns: Sequence[str | int] | None) -> Array:
    listed = study.names if columns is None else np.atleast_1d(np.array(columns, object))
    if not len(listed):
        raise InputError('There is no numeric column to differentiate by. Use wrt="targets".')
    return np.array([position(name, study.names) for name in listed])
