"""Options that meet each other still give the model that a user means."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from cases import assert_close, assert_same_values, one_hot, targets_for
from oracle import Ridge
from scipy import sparse

import fracdask
from fracdask import Design, drift, fit, fit_cv, open_result, open_targets, predict, score
from fracdask.errors import InputError

RNG = np.random.default_rng(0)
GROUPS = np.arange(60) // 20
SHEET = pd.DataFrame(
    {
        "g": np.array(list("abc"))[GROUPS],
        "s": RNG.choice(["f", "m"], 60),
        "x": RNG.uniform(9, 20, 60),
    }
)
X = RNG.normal(size=(60, 3))
Y = targets_for(RNG, X)


@pytest.mark.parametrize(
    ("formula", "options", "matrix"),
    [
        ("~ 0 + g", {}, one_hot(GROUPS)),
        ("~ g", {"intercept": False}, one_hot(GROUPS)),
        ("~ x - 1", {}, SHEET[["x"]].to_numpy()),
        ("~ 0 + x + g", {}, np.column_stack([SHEET.x, one_hot(GROUPS)])),
    ],
)
def test_without_an_intercept_a_formula_is_the_model_of_r(tmp_path, formula, options, matrix):
    design = Design.from_formula(formula, SHEET, **options)
    result = fit(design, Y[:, 0], alphas=[0, 2], out=tmp_path / "fit").isel(target=0)
    expected = [Ridge(matrix, intercept=False).solve(Y[:, 0], alpha) for alpha in (0, 2)]
    assert_close(result.coef, expected, 1e-9)
    assert_close(predict(tmp_path / "fit", SHEET[:7])[..., 0], expected @ matrix[:7].T, 1e-9)


def test_only_the_first_factor_stands_in_for_the_intercept():
    free, usual = (
        Design.from_formula(f, SHEET) for f in ("~ 0 + g * s + g * x", "~ g * s + g * x")
    )
    assert len(free.constraints) == len(usual.constraints) - 1
    assert_same_values(*(predict(fit(d, Y, fractions=1), SHEET) for d in (free, usual)))


def test_a_covariate_that_is_not_centred_is_differentiated_so():
    def coef(sheet):
        return fit(Design.from_formula("~ 0 + x", sheet), Y, alphas=3).coef[0, :, 0]

    design, step = Design.from_formula("~ 0 + x", SHEET), 1e-6 * (np.arange(60) == 4)
    slope = (coef(SHEET.assign(x=SHEET.x + step)) - coef(SHEET.assign(x=SHEET.x - step))) / 2e-6
    held = {"of": "x", "alpha": 3}
    assert_close(fracdask.sensitivity(design, Y, **held).d_design[:, 4, 0], slope, 1e-4)
    along = fracdask.directional_derivative(design, Y, d_design=1e6 * step, **held)
    assert_close(along.derivative, slope, 1e-4)


@pytest.mark.parametrize("regressors", [1, 2, 3, 20])
@pytest.mark.parametrize(
    "model",
    [{}, {"select": "1se"}, {"per_target": False}, {"cv": [(range(150), range(150, 200))]}],
    ids=["best", "1se", "shared", "one_split"],
)
def test_correlation_does_not_shrink_what_it_cannot_see(rng, regressors, model):
    matrix = rng.normal(size=(600, regressors))
    values = targets_for(rng, matrix, 100)
    by_error, by_correlation = (
        score(fit_cv(matrix[:200], values[:200], scoring=s, **model), matrix[200:], values[200:])
        for s in ("neg_mean_squared_error", "correlation")
    )
    assert by_correlation.r2.mean() > by_error.r2.mean() - 0.02


def test_score_standardises_targets_as_the_fit_did(tmp_path):
    raw = 1000 + 20 * Y
    standardised = open_targets(raw, zscore_runs=GROUPS)
    fit_cv(X, standardised, out=tmp_path / "fit")
    best = open_result(tmp_path / "fit")
    expected = score(best, X, standardised)
    assert_same_values(score(best, Design(X, runs=GROUPS), raw), expected)
    assert_same_values(score(best, X, np.split(raw, 3)), expected)
    assert_same_values(score(best, X, [raw]), score(best, X, open_targets(raw, zscore_runs=True)))
    with_drift = Design(X, nuisance=drift(GROUPS))
    assert_same_values(score(best, with_drift, raw), score(best, with_drift, standardised))
    with pytest.raises(InputError, match="z-scored by run.*`runs`"):
        score(best, X, raw)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, da.from_array, "summed", "zscore"])
@pytest.mark.parametrize("junk", [np.nan, np.inf, 1e9])
def test_samples_of_weight_0_count_nowhere(rng, monkeypatch, form, junk):
    matrix = rng.normal(size=(400, 2))
    values, counted = targets_for(rng, matrix), np.arange(400) % 7 > 0
    runs, spoiled = np.arange(400) // 100, np.where(counted[:, None], values, junk)
    kept = values[counted]
    if form == "zscore":
        spoiled = open_targets(spoiled, zscore_runs=runs)
        kept = open_targets(kept, zscore_runs=runs[counted])
    elif form == "summed":
        monkeypatch.setattr("fracdask.run.execution.prefers_sums", lambda *_: True)
    else:
        spoiled = form(spoiled)
    design, best = Design(matrix, sample_weight=counted), fit_cv(matrix[counted], kept)
    assert form != "summed" or fracdask.dry_run(fit_cv, design, spoiled).route == "summed"
    assert_same_values(fit_cv(design, spoiled, missing="raise"), best, 1e-7)
    assert_same_values(score(best, design, spoiled), score(best, matrix[counted], kept), 1e-7)


@pytest.mark.parametrize("operation", [fit, fit_cv])
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_a_level_without_data_has_no_effect_to_report(operation, penalty):
    values = Y.copy()
    values[:20, 0], values[3, 1] = np.nan, np.nan
    model = {"fractions": [1], "missing": "drop", "penalty": penalty}
    result = operation(Design.from_formula("~ g + x", SHEET), values, **model)
    assert list(result.n_samples.values) == [40, 59, 60]
    lost = np.isnan(result.coef.values.reshape(3, 4))
    assert lost.tolist() == [[True, False, False, False], [False] * 4, [False] * 4]
    predicted = predict(result, SHEET).values.reshape(60, 3)
    assert np.isnan(predicted[:20, 0]).all()
    rest = np.column_stack([one_hot(GROUPS), SHEET.x])[20:, 1:]
    assert_close(predicted[20:, 0], rest @ np.linalg.lstsq(rest, Y[20:, 0])[0], 1e-8)


def test_differences_from_a_reference_without_data_cannot_be_estimated():
    values = np.where(GROUPS == 0, np.nan, Y[:, 0])
    result = fit(np.column_stack([one_hot(GROUPS)[:, 1:], X[:, 0]]), values, missing="drop")
    assert np.isnan(result.coef[-1, 0]).values.tolist() == [True, True, False]
    assert np.isnan(result.intercept).all()


def test_a_wide_design_loses_no_column_to_a_gap(rng):
    values = np.where(np.arange(60) == 5, np.nan, Y[:, 0])
    assert np.isfinite(fit(rng.normal(size=(60, 90)), values, missing="drop").coef).all()
