import json
import pickle
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
import zarr
from cases import assert_close, conditioned, one_hot, targets_for
from oracle import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fracdask import (
    Design,
    FracdaskError,
    FracRidgeRegressor,
    FracRidgeRegressorCV,
    FractionalRidge,
    FractionalRidgeCV,
    fit_cv,
    fracridge,
    vec_len,
)

MATLAB = sorted((Path(__file__).parents[1] / "reference").glob("matlab_*.json"))
GRID = np.arange(0.1, 1.1, 0.1)


@pytest.mark.parametrize("path", MATLAB, ids=lambda path: path.stem)
def test_matlab_references(path):
    case = json.loads(path.read_text())
    X, y, fracs, coef, offset = (
        np.array(case[k], float) for k in ("X", "y", "fracs", "coef", "offset")
    )
    standardizemode = case["standardizemode"]
    alphas = (
        np.array(case["alphas"], float) if case["mode"] == 0 else np.tile(fracs, (y.shape[1], 1)).T
    )
    options = {"intercept": standardizemode > 0, "standardize": standardizemode == 2}
    for t in range(y.shape[1]):
        found = fracridge(
            X, y[:, t], alphas[:, t], mode=1, standardizemode=standardizemode, return_offset=True
        )
        assert found[1].size == 0
        np.testing.assert_allclose(found[0], coef[..., t], rtol=0, atol=1e-9)
        if standardizemode:
            np.testing.assert_allclose(found[2][:, 0], offset[:, t], rtol=0, atol=1e-9)
        if case["wantlooe"]:
            errors = -fit_cv(Design(X, **options), y[:, t], alphas=alphas[:, t], cv="loo").cv_score[
                :, 0
            ]
            expected = np.array(case["looe_brute_force"], float)[:, t]
            np.testing.assert_allclose(errors, expected, rtol=1e-7)
    if case["mode"] == 0:
        ours, own_alphas = fracridge(X, y, fracs, standardizemode=standardizemode)
        oracle, live = Ridge(X, **options), y.any(axis=0)
        whole = [oracle.length(oracle.solve(column, 0)) for column in y.T[live]]
        gap = np.abs(oracle.length(ours.transpose(1, 2, 0)[:, live]) / whole - fracs[:, None]).max()
        assert gap < 1e-8 < case["max_frac_gap"]
        assert not own_alphas[:, ~live].any()


@pytest.mark.parametrize("samples", [30, 30_000], ids=["small", "general"])
def test_shapes_order_repeats_and_precision(rng, samples):
    X, y = rng.normal(size=(samples, 4)), rng.normal(size=(samples, 3))
    coef, alphas = fracridge(X, y, GRID, None, False)
    assert (coef.shape, alphas.shape) == ((4, 10, 3), (10, 3))
    assert_close(vec_len(coef) / vec_len(np.linalg.lstsq(X, y)[0]), np.tile(GRID, (3, 1)).T, 1e-9)
    assert_close(coef[:, 2, 1], Ridge(X, intercept=False).solve(y[:, 1], alphas[2, 1]), 1e-9)
    assert [a.shape for a in fracridge(X, y[:, 0])] == [(4, 10), (10, 1)]
    assert [a.shape for a in fracridge(X, y, 0.3, return_offset=True)] == [(4, 3), (1, 3), (1, 3)]
    assert fracridge(X, y[:, 0], 0.3)[0].shape == (4,)
    mixed, ends = fracridge(X, y, [1, 0.3, 0.3, 0])
    assert_close(mixed[:, :3], coef[:, [9, 2, 2]], 1e-9)
    assert (mixed[:, 3].any(), ends[0].any(), np.isinf(ends[3]).all()) == (False, False, True)
    assert fracridge(X.astype("f4"), y)[0].dtype == "f4"
    assert_close(
        fracridge(X, y.astype("f4"))[0], fracridge(X, y.astype("f4").astype(float))[0], 1e-12
    )
    for bad in ((X, y * np.nan), (X + np.inf, y), (X, y[1:]), (X, y, [2.0]), (X, y, [np.nan])):
        with pytest.raises(FracdaskError):
            fracridge(*bad)


def mixtures(rng):
    base = rng.normal(size=(500, 30)).astype("f4")
    return np.column_stack([base, base @ rng.normal(size=(30, 10)).astype("f4")])


KNOWN_FAILURES = {
    "twins": (lambda rng: rng.normal(size=(500, 40))[:, [0, *range(40)]], 1e-10, 1e-8),
    "float32 mixtures": (mixtures, 1e-5, 1e-5),
    "one-hot": (
        lambda _: np.hstack([one_hot(np.arange(500) % 8), one_hot(np.arange(500) // 50)]),
        1e-10,
        1e-8,
    ),
    "1e-9": (lambda rng: rng.normal(size=(500, 40)) * 1e-9, 1e-10, 1e-8),
    "1e-12": (lambda rng: rng.normal(size=(500, 40)) * 1e-12, 1e-10, 1e-8),
    "condition 1e9": (lambda rng: conditioned(rng, 500, 40, 1e9), 1e-13, 1e-5),
    "int16": (lambda rng: rng.integers(-30_000, 30_000, (500, 40)).astype("i2"), 1e-10, 1e-8),
}


@pytest.mark.parametrize("name", KNOWN_FAILURES)
def test_inputs_on_which_the_package_fails(rng, name):
    make, cutoff, tolerance = KNOWN_FAILURES[name]
    X, y = make(rng), rng.normal(size=(500, 50))
    y[:, 0] = 0
    exact, fracs = np.linalg.pinv(X.astype(float), cutoff) @ y, GRID[::-1]
    for coef in (fracridge(X, y, fracs)[0], FracRidgeRegressor(fracs).fit(X, y).coef_):
        assert not coef[..., 0].any()
        assert_close(coef[:, 0], exact, tolerance)
        assert_close(
            vec_len(coef[..., 1:]) / vec_len(exact[:, 1:]), np.tile(fracs, (49, 1)).T, tolerance
        )


def test_the_cross_validated_intercept_is_kept(rng):
    X, y = rng.normal(size=(500, 40)), rng.normal(size=(500, 50)) + 100
    np.testing.assert_allclose(
        FracRidgeRegressorCV(fit_intercept=True).fit(X, y).intercept_, 100, atol=0.3
    )


@parametrize_with_checks(
    [
        FractionalRidge(0.9),
        FractionalRidge(),
        FractionalRidgeCV(),
        FractionalRidgeCV(per_target=False),
        FracRidgeRegressor(),
        FracRidgeRegressor(0.3),
        FracRidgeRegressor(0.9, fit_intercept=True),
        FracRidgeRegressorCV(),
        FracRidgeRegressorCV(fit_intercept=True, per_target=True),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scoring", [None, "neg_mean_squared_error", "neg_mean_absolute_error"])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("shape", [(60, 20), (30, 50)])
def test_the_choice_is_that_of_a_grid_search(rng, scoring, intercept, shape):
    X = rng.normal(size=shape)
    y = targets_for(rng, X, 4) - 5 * (not intercept)
    y[:, 0] = 0
    ours = FracRidgeRegressorCV(fit_intercept=intercept, scoring=scoring).fit(X, y)
    search = GridSearchCV(FracRidgeRegressor(0.5, intercept), {"fracs": GRID}, scoring=scoring).fit(
        X, y
    )
    assert (ours.best_frac_, ours.best_score_) == pytest.approx(
        (search.best_params_["fracs"], search.best_score_)
    )
    assert_close(ours.predict(X), search.predict(X), 1e-9)


def test_per_target_selects_as_fit_cv_does(rng):
    X, weights, groups = rng.normal(size=(60, 8)), rng.uniform(1, 2, 60), np.arange(60) % 4
    y = targets_for(rng, X, 9)
    for grid in (None, GRID):
        ours = FracRidgeRegressorCV(fit_intercept=True, per_target=True).fit(
            X, y, grid, weights, groups
        )
        expected = fit_cv(Design(X, sample_weight=weights), y, fractions=grid, groups=groups)
        assert_close(ours.coef_.T, expected.coef, 1e-10)
        assert_close(ours.best_frac_, expected.best_fraction, 1e-10)
    assert_close(ours.best_score_, expected.cv_score.max("fraction"), 1e-10)


def test_pipelines_routing_names_and_pickles(rng):
    X = pd.DataFrame(rng.normal(size=(60, 3)), columns=list("abc"))
    y, groups = targets_for(rng, X.values, 2, 0.1), np.arange(60) // 10
    with sklearn.config_context(enable_metadata_routing=True):
        model = FracRidgeRegressorCV(fit_intercept=True, cv=GroupKFold(3)).set_fit_request(
            groups=True
        )
        scores = cross_val_score(
            make_pipeline(StandardScaler(), model),
            X,
            y,
            cv=GroupKFold(3),
            params={"groups": groups},
        )
    assert scores.min() > 0.9
    fitted = pickle.loads(pickle.dumps(FracRidgeRegressor(fit_intercept=True).fit(X, y)))
    assert (fitted.feature_names_in_.tolist(), fitted.predict(X).shape) == (
        list("abc"),
        (60, 10, 2),
    )
    assert 0 < fitted.score(X, y) < 1


@pytest.mark.parametrize(
    "estimator",
    [FracRidgeRegressor(), FracRidgeRegressorCV(), FracRidgeRegressorCV(per_target=True)],
)
def test_dask_and_zarr_targets_are_streamed(rng, tmp_path, monkeypatch, estimator):
    X, y = rng.normal(size=(40, 3)), rng.normal(size=(40, 500))
    expected = estimator.fit(X, y).coef_
    stored = zarr.create_array(tmp_path / "y", data=y, chunks=(40, 100))
    for kind in (zarr.Array, da.Array):
        monkeypatch.setattr(kind, "__array__", lambda *_, **__: pytest.fail("loaded whole"))
    for lazy in (stored, da.from_array(y, chunks=(40, 100))):
        assert_close(estimator.fit(X, lazy).coef_, expected, 1e-10)


def test_importing_fracridge_imports_neither_dask_nor_xarray():
    code = (
        "import sys; from fracdask import fracridge; print({'dask', 'xarray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("shape", [(30, 8), (12, 12), (9, 25)])
def test_the_path_for_small_problems_agrees_with_the_general_one(rng, shape):
    X, y = rng.normal(size=shape), rng.normal(size=(shape[0], 3))
    for small, general in zip(fracridge(X, y), fracridge(X, y, tol=0), strict=True):
        assert_close(small, general, 1e-9)
