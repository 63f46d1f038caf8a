"""`residuals`: what a fitted model leaves of the targets."""

from __future__ import annotations

from typing import Unpack

import numpy as np
import xarray as xr

from fracdask.aliases import Result
from fracdask.api.fitted import FittedModel, only_variable, sample_coordinates
from fracdask.api.new_samples import NewSamples
from fracdask.design.design import DesignLike
from fracdask.docstrings import documented
from fracdask.numerics.cv.yardstick import without_regressors
from fracdask.numerics.factor.confounds import remove_confounds
from fracdask.operations.residuals import Residuals
from fracdask.options import Join, JoinOptions, RunKeywords
from fracdask.run.execution import run_job
from fracdask.run.job import Samples
from fracdask.targets.open import TargetsLike


@documented
def residuals(
    result: Result,
    design: DesignLike,
    targets: TargetsLike,
    *,
    join: Join = JoinOptions.join,
    **run: Unpack[RunKeywords],
) -> xr.DataArray:
    """Take a fitted model's predictions, and the design's nuisance, from the targets.

    Returns
    -------
    xarray.DataArray
        (sample, target), after the `fraction` or `alpha` of a result of `fit`. It is NaN for a
        sample of weight 0.

    Examples
    --------
    >>> left = fracdask.residuals(fracdask.fit_cv(X[:, :2], Y), X[:, :2], Y)
    >>> fracdask.fit_cv(X[:, 2], left).coef.shape
    (8, 1)
    """
    model = FittedModel(result, design, run.get("storage_options"), False)
    new = NewSamples(model, targets, join, run.get("storage_options"))

    def build(samples: Samples) -> Residuals:
        problem, roots = samples.problem, np.sqrt(samples.problem.weights)
        found, basis, *_ = remove_confounds(without_regressors(problem))
        confounds = np.vstack([found.offset(roots), basis]) if problem.nuisance.size else basis
        fields = model.fields(model.in_own_terms(problem).matrix)
        return Residuals(**fields, root_weights=roots, confounds=confounds)

    job = new.job("residuals", build, sample_coordinates(model.design), summable=False)
    return only_variable(run_job(job, **run), "residual")
