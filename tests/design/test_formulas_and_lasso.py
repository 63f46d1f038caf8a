import numpy as np
import pandas as pd
import pytest
from cases import DESIGNS, OPTIONS, assert_close, assert_same_values, options_for, targets_for
from oracle import Ridge
from scipy.linalg import null_space
from scipy.optimize import linprog
from sklearn.model_selection import KFold

from fracdask import (
    Design,
    FracdaskError,
    FracdaskWarning,
    fit,
    fit_cv,
    open_result,
    predict,
    score,
)
from fracdask.numerics.lasso import system as lasso_system

FORMULAS = [
    "~ x * a + b",
    "~ a * b + `dose mg` + x.2",
    "~ x * a * b",
    "~ log(`dose mg`) * C(n) + x:x.2 + x + x.2",
]
FRACTIONS = [0.4, 0, 1, 0.03, 0.9]


def table_for(rng, rows=80, balanced=False):
    factors = {name: np.array(list(levels)) for name, levels in {"a": "uvw", "b": "st"}.items()}
    cells = {
        n: v[np.arange(rows) % len(v) if balanced else rng.integers(0, len(v), rows)]
        for n, v in factors.items()
    }
    numbers = {
        "x": rng.normal(size=rows) + 3,
        "x.2": rng.normal(size=rows),
        "dose mg": rng.uniform(1, 9, rows),
    }
    return pd.DataFrame({**cells, **numbers, "n": rng.integers(1, 4, rows)})


def optimality_gap(oracle, constraints, y, coef, alpha):
    """How far the best multipliers leave the lasso's conditions unmet, relative to the gradient."""
    matrix, weights = (
        oracle.remainder(oracle.matrix),
        oracle.scales * np.sqrt(oracle.penalty_weights),
    )
    gradient, size = (
        matrix.T @ (oracle.remainder(y[:, None])[:, 0] - matrix @ coef),
        np.abs(matrix.T @ (oracle.roots[:, 0] * y)).max(),
    )
    off = (gradient - alpha * weights * np.sign(coef)) / size
    room, ones = alpha * weights * (coef == 0) / size, np.ones((len(coef), 1))
    rows = np.block([[constraints.T, -ones], [-constraints.T, -ones]])
    bounds = [(None, None)] * len(constraints) + [(0, None)]
    return linprog(
        np.eye(rows.shape[1])[-1], rows, np.concatenate([room + off, room - off]), bounds=bounds
    ).fun


def check_lasso(design, oracle, values):
    result = fit(design, values, fractions=FRACTIONS, penalty="lasso")
    weights = oracle.scales * np.sqrt(oracle.penalty_weights)
    lengths = np.abs(result.coef.values) @ weights
    assert_close(lengths / lengths[2], np.tile(FRACTIONS, (values.shape[1], 1)).T, 1e-8)
    assert np.abs(result.coef.values @ design.constraints.T).max(initial=0) < 1e-9
    for t, y in enumerate(values.T):
        own = result.isel(target=t, fraction=[0, 2, 3, 4])
        for coef, alpha, r2, offset in zip(
            *(own[n].values for n in ("coef", "alpha", "r2", "intercept")), strict=True
        ):
            assert optimality_gap(oracle, design.constraints, y, coef, alpha) < 1e-7
            assert [r2, offset] == pytest.approx(
                [oracle.r2(y, coef), oracle.offset(y, coef)], abs=1e-8
            )
        again = fit(design, y, alphas=own.alpha.values, penalty="lasso")
        assert_close(again.fraction[:, 0], own.fraction, 1e-7)
    return result


@pytest.mark.parametrize("names", [(), *((name,) for name in OPTIONS), OPTIONS], ids="+".join)
@pytest.mark.parametrize("kind", DESIGNS)
def test_the_lasso_is_optimal(rng, kind, names):
    matrix = DESIGNS[kind](rng)
    options = options_for(names, rng, matrix)
    result = check_lasso(
        Design(matrix, **options), Ridge(matrix, **options), targets_for(rng, matrix, 2)
    )
    penalised = options.get("penalty_weights", np.ones(matrix.shape[1])) > 0
    np.testing.assert_array_equal(
        result.df[0], (result.coef[0].values[:, penalised] != 0).sum(axis=1)
    )


def test_a_wide_lassos_fraction_is_of_the_shortest_exact_fit(rng):
    matrix, y = rng.normal(size=(15, 40)), rng.normal(size=15)
    shortest = linprog(np.ones(80), A_eq=np.hstack([matrix, -matrix]), b_eq=y).fun
    coef = fit(Design(matrix, intercept=False), y, fractions=[1, 0.5], penalty="lasso").coef
    assert_close(np.abs(coef).sum("regressor")[:, 0], [shortest, shortest / 2], 1e-8)


@pytest.mark.parametrize("seed", range(24))
def test_constrained_fits_are_optimal(seed):
    rng = np.random.default_rng(seed)
    table, standardize = table_for(rng, 84, balanced=seed % 3 == 0), seed % 2 == 1
    design = Design.from_formula(FORMULAS[seed // 6], table, standardize=standardize)
    matrix = design.to_frame().to_numpy()
    oracle, values = Ridge(matrix, standardize=standardize), targets_for(rng, matrix, 3)
    check_lasso(design, oracle, values)
    ridge, allowed = fit(design, values[:, 0], fractions=[0.4, 1]), null_space(design.constraints)
    coef, alpha, centred = (
        ridge.coef.values[:, 0],
        ridge.alpha.values[0, 0],
        oracle.remainder(matrix) @ allowed,
    )
    penalty = alpha * allowed.T * oracle.scales**2 @ allowed
    assert_close(
        coef[0],
        allowed @ np.linalg.solve(centred.T @ centred + penalty, centred.T @ values[:, 0]),
        1e-9,
    )
    assert oracle.length(coef[0]) / oracle.length(coef[1]) == pytest.approx(0.4)


def test_every_target_converges_on_a_balanced_design(rng):
    design = Design.from_formula("~ a * b * x", table_for(rng, 60, balanced=True))
    assert not fit_cv(design, rng.poisson(1, (60, 400)), penalty="lasso").status.any()


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("seed", range(4))
def test_predictions_ignore_level_order_origin_and_units(penalty, seed):
    rng = np.random.default_rng(seed)
    table, values = table_for(rng), rng.normal(size=(80, 3))
    changed = table.assign(a=pd.Categorical(table["a"], list("wzuv")), x=1e4 * table["x"] - 7)
    results = [
        predict(
            fit(Design.from_formula(FORMULAS[seed], t, standardize=True), y, penalty=penalty), t[:9]
        )
        for t, y in ((table, values), (changed, values + 100))
    ]
    assert_close(results[1] - 100, results[0], 1e-7)


@pytest.mark.parametrize("scoring", ["neg_mean_squared_error", "r2", "correlation"])
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_cross_validation_equals_refits_with_each_folds_own_shares(rng, penalty, scoring):
    table, weights = table_for(rng), rng.uniform(1, 2, 80)
    values, model = (
        rng.normal(size=(80, 2)) + table[["x"]].to_numpy(),
        {"alphas": [0.5, 6], "penalty": penalty},
    )

    def design(rows):
        return Design.from_formula(
            "~ a * b + x", table.iloc[rows], standardize=True, sample_weight=weights[rows]
        )

    name, sign = {"neg_mean_squared_error": ("mse", -1)}.get(scoring, (scoring, 1))
    scores = [
        score(fit(design(a), values[a], **model), design(b), values[b])[name]
        for a, b in KFold(4).split(table)
    ]
    result = fit_cv(design(slice(None)), values, cv=4, scoring=scoring, **model)
    assert_close(result.cv_score, sign * np.mean(scores, axis=0), 1e-8)
    assert_close(
        result.coef,
        fit(design(slice(None)), values, **model).coef.sel(alpha=result.best_alpha),
        1e-9,
    )


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("props", [None, {"a": {"u": 0.3, "v": 0.3, "w": 0.3, "rare": 0.1}}])
def test_a_level_that_one_fold_lacks_scores_sensibly(rng, tmp_path, client, penalty, props):
    table, values = table_for(rng), rng.normal(size=(80, 3))
    table.loc[:2, "a"], values[5, 0], values[:, 2] = "rare", np.nan, 1
    design = Design.from_formula("~ a * x", table, standardize=True, props=props)
    model = {"penalty": penalty, "missing": "drop"}
    result = fit_cv(design, values, out=tmp_path / "out", client=client, **model)
    assert result.status.values.tolist() == [0, 0, 1]
    assert (result.cv_score.sel(fraction=0.3) > -3).all()
    assert_same_values(result, fit_cv(design, values, **model))


def test_a_stored_formula_fit_takes_a_new_table(rng, cli):
    table, values = table_for(rng), rng.normal(size=(80, 3))
    table.to_csv("old.csv", index=False), table[table["a"] == "v"].to_csv("new.csv", index=False)
    np.save("y.npy", values)
    assert (
        cli(
            "fit",
            "old.csv",
            "y.npy",
            "--formula",
            FORMULAS[3] + " + a",
            "--penalty",
            "lasso",
            "--out",
            "fit",
        )[0]
        == 0
    )
    assert cli("predict", "fit", "new.csv", "--out", "new")[0] == 0
    result = open_result("fit")
    assert result.term.sel(regressor="log(dose mg):C(n)2") == "log(dose mg):C(n)"
    assert_close(
        open_result("new").prediction,
        predict(result, table)[:, (table["a"] == "v").to_numpy()],
        1e-10,
    )
    with pytest.raises(FracdaskError, match="level 'z'.*not seen"):
        predict(result, table.assign(a="z"))


def test_a_terms_name_sets_the_penalty_of_all_its_columns(rng):
    design = Design.from_formula(
        "~ . - n - `dose mg` - x.2", table_for(rng), penalty_weights={"a": 0, "bs": 2}
    )
    assert dict(zip(design.regressors, design.problem.penalty_weights, strict=True)) == {
        "au": 0,
        "av": 0,
        "aw": 0,
        "bs": 2,
        "bt": 1,
        "x": 1,
    }
    for penalty in ("ridge", "lasso"):
        coef = fit(design, rng.normal(size=80), fractions=0, penalty=penalty).coef.values.ravel()
        assert (np.abs(coef) > 1e-12).tolist() == [True] * 3 + [False] * 3


def test_a_search_that_fails_gets_its_status(rng, monkeypatch):
    def failing(*arguments):
        solve(*arguments)
        arguments[-1][0] = False

    solve = lasso_system.solve_paths
    monkeypatch.setattr(lasso_system, "solve_paths", failing)
    with pytest.warns(FracdaskWarning, match="1 not_converged"):
        result = fit(rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), penalty="lasso")
    assert (result.status.values.tolist(), result.coef[:, 0].isnull().all()) == ([4, 0], True)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("~ dose", {}, "'dose'.*Did you mean 'dose mg'"),
        ("~ dose mg", {}, "backticks"),
        ("~ gap", {}, "'gap' has no value in row 3"),
        ("~ log(x.2)", {}, r"log\(x.2\) is nan in row"),
        ("~ a", {"props": {"a": {"u": 0.5, "v": 0.5}}}, "complete"),
        ("~ b", {"props": {"b": {"s": -0.5, "t": 1.5}}}, "negative"),
        ("~ b", {"props": {"b": {"s": 0.5, "t": 0.6}}}, "sum to 1"),
        ("~ x + __import__('os').abort()", {}, "cannot be read"),
        ("~ eval(x)", {}, "cannot be read"),
        ("~ {x + 1}", {}, "cannot be read"),
        ("~ " + "(" * 99 + "x" + ")" * 99, {}, "20 deep"),
        ("~ " + "*".join(f"c{i}" for i in range(40)), {}, "200,000 names"),
        (
            ":".join(f"({p}" + f"+{p}".join(map(str, range(101))) + ")" for p in "cd"),
            {},
            "10,000 terms",
        ),
        ("~ 1", {}, "no covariate"),
    ],
)
def test_bad_formulas_are_named(rng, formula, options, message):
    table = table_for(rng).assign(gap=np.where(np.arange(80) == 3, np.nan, 1))
    with pytest.raises(FracdaskError, match=message):
        Design.from_formula(formula, table, **options)


@pytest.mark.parametrize("model", [{"keep": "compact"}, {"cv": "loo"}, {"cv": "gcv"}])
def test_what_the_lasso_cannot_do_is_refused(model):
    with pytest.raises(FracdaskError, match="lasso"):
        fit_cv(np.eye(9), np.eye(9), penalty="lasso", **model)
