"""`predict`: a fitted model on new samples."""

from __future__ import annotations

from typing import Unpack

import xarray as xr

from fracdask.aliases import Result
from fracdask.api.fitted import FittedModel, sample_coordinates
from fracdask.design.design import DesignLike
from fracdask.docstrings import documented
from fracdask.operations.predict import Predict
from fracdask.options import RunKeywords
from fracdask.run.execution import run_job


@documented
def predict(result: Result, design: DesignLike, **run: Unpack[RunKeywords]) -> xr.DataArray:
    """Predict every target for new samples.

    Returns
    -------
    xarray.DataArray
        (sample, target), after the `fraction` or `alpha` of a result of `fit`.

    Examples
    --------
    >>> fracdask.predict(fracdask.fit_cv(X[:50], Y[:50]), X[50:]).shape
    (10, 8)
    """
    model = FittedModel(result, design, run.get("storage_options"))
    matrix, samples = model.design.problem.matrix, sample_coordinates(model.design)
    whole = run_job(model.job("predict", lambda _: Predict(**model.fields(matrix)), samples), **run)
    prediction = whole["prediction"].assign_attrs(whole.attrs)
    prediction.encoding = whole.encoding
    return prediction
