"""Formulas have R's terms and R's model space, and none of their text is run."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cases import assert_close
from scipy.linalg import null_space

from fracdask import Design, FracdaskError, directional_derivative, fit, fit_cv, predict
from fracdask.design.encoding import Encoding
from fracdask.design.formula import parse


@pytest.fixture
def table(rng):
    factors = {name: rng.choice(list("uvw"), 150) for name in "abc"}
    return pd.DataFrame({**factors, "x": rng.uniform(1, 5, 150), "z": rng.uniform(1, 2, 150)})


@pytest.mark.parametrize(
    ("formula", "terms", "intercept"),
    [
        ("~ (a + b + c)^2", "a b c a:b a:c b:c", True),
        ("~ (a + b + c)^99999999999 - a:b", "a b c a:c b:c a:b:c", True),
        ("y ~ .^2", "p q p:q", True),
        ("I(y/q) ~ .", "p", True),
        ("~ a/b/c", "a a:b a:b:c", True),
        ("~ (a + b)/c", "a b a:b:c", True),
        ("~ a + b %in% a", "a a:b", True),
        ("~ a * b %in% c", "a b:c a:b:c", True),
        ("b:a + a + b", "a b b:a", True),
        ("~ -1 + a", "a", False),
        ("~ a + 0", "a", False),
        ("~ 0 + a + 1", "a", True),
        ("~ as.factor(class) + log(x.2) + `a+b` + .z", "as.factor(class) log(x.2) a+b .z", True),
        ("~ I(x ^ 2) + I(x**2) + I(x / `1`)", "I(x^2) I(x/1)", True),
    ],
)
def test_terms_are_rs(formula, terms, intercept):
    parsed = parse(formula, ["y", "p", "q"])
    assert [":".join(c.name for c in term) for term in parsed.terms] == terms.split()
    assert parsed.intercept == intercept


@pytest.mark.parametrize(
    ("name", "compute"),
    [
        ("I(x * z)", lambda x, z: x * z),
        ("I(-x^2 + 2 * z^0.5)", lambda x, z: -(x**2) + 2 * z**0.5),
        ("log(x + 1)", lambda x, z: np.log(x + 1)),
        ("sqrt(abs((x - z)/1e-05))", lambda x, z: np.sqrt(abs((x - z) / 1e-5))),
    ],
)
def test_arithmetic_is_computed_and_stored(table, name, compute):
    design, expected = Design.from_formula(f"~ {name}", table), compute(table.x, table.z)
    assert_close(design.to_frame()[name], expected - expected.mean(), 1e-12)
    result = fit(design, 3 * expected.to_numpy(), fractions=1)
    assert_close(predict(result, table[:5]).values.ravel(), 3 * expected[:5], 1e-10)


def dummy_coded(formula, table):
    parsed = parse(formula, [])
    blocks = [np.ones((len(table), int(parsed.intercept)))]
    for term in parsed.terms:
        block = np.ones((len(table), 1))
        for covariate in term:
            own = pd.get_dummies(table[[covariate.name]]).to_numpy(float)
            block = (block[:, :, None] * own[:, None]).reshape(len(table), -1)
        blocks.append(block)
    return np.hstack(blocks)


NESTED = ["a/b", "a/b/c", "0 + a + a:x", "a/x", "x/a", "x/z", "a:x", "a:x + b:x"]
NESTED += ["0 + a:b", "a*b + a:b:x", "a/(x*z)", "(a + b + x)^2"]


@pytest.mark.parametrize("formula", [*NESTED, "a:b", "a:b + a:c", "(a + b)/c"])
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_the_model_space_is_that_of_dummy_codes(rng, table, formula, penalty):
    design, y = Design.from_formula(formula, table, standardize=True), rng.normal(size=150)
    dummies = dummy_coded(formula, table)
    result = fit(design, y, fractions=1, penalty=penalty)
    assert_close(
        predict(result, table).values.ravel(), dummies @ np.linalg.lstsq(dummies, y)[0], 1e-7
    )
    assert not fit_cv(design, y, penalty=penalty).status.any()
    if formula in NESTED:  # no direction is left to the penalty alone
        free = null_space(design.constraints).shape[1] + design.problem.intercept
        assert free == np.linalg.matrix_rank(dummies)


def test_slopes_within_a_factor_that_has_no_term_take_its_shares(rng, table):
    weights = rng.uniform(1, 2, 150)
    shares = pd.Series(weights).groupby(table.a).sum() / weights.sum()
    design = Design.from_formula("~ x/a", table, sample_weight=weights)
    assert_close(design.constraints, [[0, *shares]], 1e-12)


@pytest.mark.parametrize("formula", ["a/x", "0 + a + a:x", "x/a", "a:x", "a/b + x/z"])
def test_sensitivity_follows_the_centring(rng, table, formula):
    y, change = rng.normal(size=150), pd.DataFrame({"x": rng.normal(size=150) + 1})
    design = Design.from_formula(formula, table)
    name = design.regressors[0]

    def coef(step):
        moved = Design.from_formula(formula, table.assign(x=table.x + step * change.x))
        return fit(moved, y, alphas=2).coef.sel(regressor=name).item()

    found = directional_derivative(design, y, of=name, alpha=2, d_design=change)
    assert found.derivative.item() == pytest.approx((coef(1e-5) - coef(-1e-5)) / 2e-5, rel=1e-5)


def test_an_earlier_results_encoding_is_read(table):
    stored = {
        "covariates": {"log(x)": ["x", "log"], "a": ["a", ""]},
        "terms": [["log(x)"], ["a"]],
        "levels": {"a": ["u", "v", "w"]},
        "means": {"log(x)": 1.0},
        "props": {},
    }
    matrix = Encoding.from_json(json.dumps(stored)).matrix(table)
    assert_close(matrix, np.column_stack([np.log(table.x) - 1, pd.get_dummies(table.a)]), 1e-12)


def test_letter_case_may_differ_if_that_is_unambiguous(tmp_path, table):
    sheet = table[["x", "z"]].assign(clone=["1.1", "1.10"] * 75)
    sheet.to_csv(tmp_path / "x.csv", index=False)
    design = Design.from_formula("~ C(Clone) + . - Clone - Z", tmp_path / "x.csv")
    assert list(design.regressors) == ["C(Clone)1.1", "C(Clone)1.10", "x"]
    result = fit(design, table.x.to_numpy(), fractions=1)
    assert_close(predict(result, sheet.rename(columns=str.upper)).values.ravel(), table.x, 1e-10)
    with pytest.raises(FracdaskError, match="'Age', which is not a column"):
        Design.from_formula("~ Age", table.assign(age=table.x, AGE=table.z))


UNREADABLE = ["I(x if z else 1)", "I(x[0])", "I('x')", "I(x > 1)", "I(x % 2)", "I(~x)", "I(2)"]
UNREADABLE += ["log(x, 2)", "log(x, base=2)", "I(open(x))", "C(x + 1)", "log(C(x))", "I(x z)"]
UNREADABLE += [
    "x | a",
    "(x]",
    "x +",
    "(x",
    "2 * x",
    "x + z ~ a",
    "a ~ x ~ z",
    "",
    "`x",
    "I(1j * x)",
]
UNREADABLE += ["I(" + "x + " * 200 + "x)", "I(" + "-" * 50_000 + "x)"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        *((formula, "cannot be read") for formula in UNREADABLE),
        ("x^2", r"write I\(x\^2\)"),
        ("(x + z)^0", "whole number above 0"),
        ("(x + z)^a", "whole number above 0"),
        ("I(x * a)", "needs numbers, but column 'a'"),
        ("I(x + 9^9^9^9)", "is inf in row 0"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused(table, formula, message):
    with pytest.raises(FracdaskError, match=message):
        Design.from_formula(formula, table)


def test_formulaic_is_imported_only_for_a_formula():
    code = "import sys, fracdask; fracdask.Design([[1.], [2.]]); print('formulaic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
