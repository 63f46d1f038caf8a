"""`cv.penlmabc` of the R package lmabc, for one response."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fracdask.aliases import Table
from fracdask.api.fit import fit
from fracdask.api.fit_cv import fit_cv
from fracdask.design.design import Design, formula_table
from fracdask.design.encoding import numeric_values
from fracdask.design.formula import parse
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.confounds import penalty_scales
from fracdask.numerics.factor.constraints import Constraints
from fracdask.options import Penalty, checked_choice

PATH_LENGTH = 100


@documented
def cv_penlmabc(
    formula: str,
    data: Table | Mapping[str, ArrayLike],
    type: Penalty = "lasso",
    lambda_path: ArrayLike | None = None,
    K: int = 10,
    props: Mapping[str, Mapping[Any, float]] | None = None,
    plot: bool = False,
    *,
    folds: ArrayLike | None = None,
    penalty_weights: ArrayLike | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> xr.Dataset:
    """Cross-validate a ridge or lasso with abundance-based constraints, as R's lmabc does.

    Parameters
    ----------
    formula : str
        With the response, such as "y ~ age * sex".
    data : data frame, mapping, path or AnnData
        A row for each sample.
    type : {"lasso", "ridge"}, default "lasso"
        The penalty.
    lambda_path : list of float, optional
        By default 100 descending, log-spaced values that span the path.
    K : int, default 10
        The number of random folds.
    plot : bool, default False
        Draw the error with its bars and both choices.
    folds : array, optional
        A fold label for each row, instead of random folds.
    penalty_weights : array, optional
        One for each column, the intercept first. By default 0 for the intercept, and each other
        column's standard deviation (lasso) or variance (ridge).
    random_state : int, default 0
        Seeds the folds.

    Returns
    -------
    xarray.Dataset
        `coefficients` (regressor, lambda_path); `df`, `mse` and `se` (lambda_path); and `ind_min`,
        `ind_1se`, `lambda_min` and `lambda_1se`.

    Examples
    --------
    >>> fracdask.cv_penlmabc("y ~ x", {"y": Y[:, 0], "x": X[:, 0]}).coefficients.shape
    (2, 100)
    """
    penalty, table = checked_choice(type, "type", "lasso", "ridge"), formula_table(formula, data)
    response = parse(formula, list(table.frame.columns)).response
    if response is None:
        raise InputError('The formula needs a response, as in "y ~ age * sex".')
    y = numeric_values(table.frame, response)
    design = _design(formula, table, props, penalty, penalty_weights)
    if folds is None:
        if not isinstance(K, int | np.integer) or not 2 <= K <= len(y):
            raise InputError(f"K must be a number of folds from 2 to {len(y)}, not {K!r}.")
        folds = np.random.default_rng(random_state).permutation(np.arange(len(y)) % K)
    model: dict[str, Any] = {"penalty": penalty, "progress": False}
    model["alphas"] = _default_path(design, y, penalty) if lambda_path is None else lambda_path
    path = fit(design, y, **model).isel(target=0)
    scores = fit_cv(design, y, groups=folds, keep="scores", **model).isel(target=0)

    lambdas = path["alpha"].to_numpy()
    mse, se = -scores["cv_score"].to_numpy(), scores["cv_se"].to_numpy()
    best = int(np.argmax(np.where(mse == mse.min(), lambdas, -1)))
    within = int(np.argmax(np.where(mse <= mse[best] + se[best], lambdas, -1)))
    result = xr.Dataset(
        {
            "coefficients": (("regressor", "lambda_path"), path["coef"].to_numpy().T),
            "df": ("lambda_path", path["df"].to_numpy() + design.factors.unpenalised),
            "mse": ("lambda_path", mse),
            "se": ("lambda_path", se),
            "ind_min": best,
            "ind_1se": within,
            "lambda_min": lambdas[best],
            "lambda_1se": lambdas[within],
        },
        {"regressor": design.regressors, "lambda_path": lambdas},
        {"formula": formula, "type": penalty},
    )
    if plot:
        from fracdask.output.plots import plot_penlmabc

        plot_penlmabc(result)
    return result


def _design(formula: str, table: Any, props: Any, penalty: str, weights: Any) -> Design:
    """The intercept is a column, and the constraints and weights are those of the full data."""
    encoded = Design.from_formula(formula, table, props=props, standardize=True)
    problem, matrix = encoded.problem, encoded.to_frame().reset_index(drop=True)
    if not problem.intercept:
        raise InputError(
            "cv_penlmabc always has an intercept. Remove the 0 or -1 from the formula."
        )
    matrix.insert(0, "(Intercept)", 1.0)
    if weights is None:
        deviations = penalty_scales(problem, problem.penalty_weights)
        power = 2 if penalty == "ridge" else 1
        weights = np.append(0, np.where(deviations > 0, deviations, 1) ** power)
    design = Design(matrix.to_numpy(), intercept=False, penalty_weights=weights)
    design.regressors = matrix.columns
    if (own := problem.constraints) is not None:
        shares = own.matrix(problem.matrix, problem.weights).max(axis=0)
        members = np.pad(own.members, ((0, 0), (1, 0)))
        terms, indicators = np.append(-1, own.terms), np.arange(matrix.shape[1])
        fixed = Constraints(members, terms, indicators, np.append(0, shares))
        design.problem = replace(design.problem, constraints=fixed)
    return design


def _default_path(design: Design, y: Array, penalty: Any) -> Array:
    fractions = [1e-9 if penalty == "lasso" else 1e-3, 0.999]
    ends = fit(design, y, fractions=fractions, penalty=penalty, progress=False)
    high, low = ends["alpha"].to_numpy()[:, 0]
    if not low > 0:
        raise InputError(
            "The response is constant, or no covariate is penalised, so there is no path."
        )
    return np.geomspace(high * (1 + 1e-6), low, PATH_LENGTH)
