"""`predict`: a fitted model on new samples."""

from __future__ import annotations

from typing import Unpack

import xarray as xr

from fracdask.aliases import Result
from fracdask.api.fitted import FittedModel, only_variable, sample_coordinates
from fracdask.design.design import DesignLike
from fracdask.docstrings import documented
from fracdask.operations.predict import Predict
from fracdask.options import RunKeywords
from fracdask.run.execution import run_job
from fracdask.run.job import Samples


@documented
def predict(
    result: Result, design: DesignLike, *, split: bool = False, **run: Unpack[RunKeywords]
) -> xr.DataArray:
    """Predict every target for new samples.

    Returns
    -------
    xarray.DataArray
        (sample, target), after the `fraction` or `alpha` of a result of `fit`. With `split`,
        `band` comes before `sample`, and each band has an equal part of the intercept.

    Examples
    --------
    >>> fracdask.predict(fracdask.fit_cv(X[:50], Y[:50]), X[50:]).shape
    (10, 8)
    """
    model = FittedModel(result, design, run.get("storage_options"), split)

    def build(samples: Samples) -> Predict:
        return Predict(**model.fields(model.in_own_terms(samples.problem).matrix))

    whole = run_job(model.job("predict", build, sample_coordinates(model.design)), **run)
    return only_variable(whole, "prediction")
