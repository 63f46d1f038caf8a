"""`fit`: a solution at each fraction."""

from __future__ import annotations

from typing import Unpack

import xarray as xr
from numpy.typing import ArrayLike

from fracdask.aliases import BandWeights
from fracdask.api.bands import BandedStudy
from fracdask.api.study import Study
from fracdask.design.design import DesignLike
from fracdask.docstrings import documented
from fracdask.operations.fit import Fit
from fracdask.operations.levels import checked_levels
from fracdask.options import Join, JoinOptions, Keep, Missing, ModelOptions, Penalty, RunKeywords
from fracdask.run.execution import run_job
from fracdask.targets.open import TargetsLike


@documented
def fit(
    design: DesignLike,
    targets: TargetsLike,
    *,
    fractions: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    penalty: Penalty = ModelOptions.penalty,
    keep: Keep = ModelOptions.keep,
    missing: Missing = ModelOptions.missing,
    band_weights: BandWeights | None = None,
    join: Join = JoinOptions.join,
    **run: Unpack[RunKeywords],
) -> xr.Dataset:
    """Fit every target at each fraction of its least-squares length.

    Returns
    -------
    xarray.Dataset
        `coef` (fraction, target, regressor); `intercept`, `alpha`, `r2` and `df` (fraction,
        target); and `status` (target). With `alphas`, the first dimension is `alpha`.

    See Also
    --------
    fit_cv : Choose the fraction by cross-validation.

    Examples
    --------
    >>> result = fracdask.fit(X, Y, fractions=[0.5, 1])
    >>> lengths = np.linalg.norm(result.coef.sel(target=0), axis=1)
    >>> float((lengths[0] / lengths[1]).round(6))
    0.5
    """
    model = ModelOptions(penalty=penalty, keep=keep, missing=missing)
    levels = checked_levels(fractions, alphas)
    study = Study(design, targets, levels, model, join, run.get("storage_options"))
    if study.design.bands is not None or band_weights is not None:
        return run_job(BandedStudy(study).fit_job(band_weights), **run)
    return run_job(study.job("fit", lambda rows: Fit(**study.fields(rows.problem))), **run)
