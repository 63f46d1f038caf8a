import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import null_space

from fracdask import Design, cv_penlmabc, fit

CASES = {
    p.stem: json.loads(p.read_text())
    for p in sorted((Path(__file__).parents[1] / "reference").glob("abc_*"))
}


def table_of(case):
    table = pd.DataFrame(case["data"])
    return table.assign(
        **{name: pd.Categorical(table[name], levels) for name, levels in case["levels"].items()}
    )


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_design_constraints_and_least_squares(name):
    case = CASES[name]
    design = Design.from_formula(case["formula"], table_of(case), props=case["props"])
    assert design.regressors.tolist() == case["columns"][1:]
    close(design.to_frame(), np.array(case["design"])[:, 1:])
    ours, theirs = null_space(design.constraints), null_space(np.array(case["constraints"])[:, 1:])
    close(ours @ ours.T, theirs @ theirs.T)
    for penalty in ("ridge", "lasso"):
        result = fit(
            design, np.array(case["data"][case["response"]], float), fractions=1, penalty=penalty
        )
        close([result.intercept.item(), *result.coef.values[0, 0]], case["ols"]["coefficients"])


@pytest.mark.parametrize("entry", ["ridge", "ridge_grid", "lasso", "lasso_grid"])
@pytest.mark.parametrize("name", CASES)
def test_paths_match_r_or_the_certified_minimiser(name, entry):
    case = CASES[name]
    expected = case[entry].get("check", case[entry])
    lambdas, kept = np.unique(case[entry]["lambda_path"], return_index=True)
    result = cv_penlmabc(
        case["formula"],
        table_of(case),
        entry[:5],
        lambdas,
        props=case["props"],
        folds=case["fold"],
        penalty_weights=case["penalty_weights"],
    )
    assert result.regressor.values.tolist() == case["columns"]
    close(result.coefficients, np.array(expected["coefficients"])[:, kept])
    close(result.mse, np.array(expected["mse"])[kept])
    close(result.se, np.array(expected["se"])[kept])


def test_the_iris_point_at_which_r_misses_the_minimum():
    case = CASES["abc_iris"]
    result = cv_penlmabc(
        case["formula"],
        table_of(case),
        lambda_path=[3.264885583414292],
        penalty_weights=case["penalty_weights"],
    )
    close(
        result.coefficients[:, 0],
        [5.5007389, 0.5134222, 0, 0.0383558, -0.0383558, -0.2892214, 0.1706113, 0.1186101],
    )
    assert (result.coefficients[2, 0], result.df[0]) == (0, 5)


@pytest.mark.parametrize("type", ["ridge", "lasso"])
def test_defaults_span_the_path_and_ignore_origin_and_units(type):
    case, table = CASES["abc_iris"], table_of(CASES["abc_iris"])
    result = cv_penlmabc(case["formula"], table, type)
    assert result.sizes["lambda_path"] == 100
    assert (np.diff(result.lambda_path) < 0).all()
    assert [result.df[0], result.df[-1]] == pytest.approx([1, 6], abs=0.05)
    assert result.lambda_1se >= result.lambda_min == result.lambda_path[result.ind_min]
    limit = (result.mse + result.se)[result.ind_min]
    assert result.mse[result.ind_1se] <= limit < result.mse[result.ind_1se - 1]
    moved = table.assign(
        **{"Sepal.Length": table["Sepal.Length"] + 100, "Petal.Length": table["Petal.Length"] * 1e4}
    )
    close(cv_penlmabc(case["formula"], moved, type).mse, result.mse)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ a * b"])
def test_cases_on_which_r_fails(rng, formula):
    table = pd.DataFrame(
        {
            "a": list("uv") * 20,
            "b": list("sstt") * 10,
            "x": rng.normal(size=40),
            "y": rng.normal(size=40),
        }
    )
    props = None if formula == "y ~ x" else {"a": {"u": 0.3, "v": 0.7}, "b": {"s": 0.5, "t": 0.5}}
    for given in (None, props):
        assert np.isfinite(cv_penlmabc(formula, table, props=given).mse).all()
