"""The estimators in scikit-learn's layout, and the drop-ins beside them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from cases import assert_close, targets_for
from mne.decoding import ReceptiveField
from oracle import Ridge
from sklearn.base import is_regressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold

import fracdask
from fracdask import FractionalRidge, FractionalRidgeCV, fit_cv, fracridge
from fracdask.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4))
Y = targets_for(RNG, X)


@pytest.mark.parametrize("y", [Y, Y[:, :1], Y[:, 0]], ids=["several", "column", "flat"])
def test_the_layout_is_that_of_linear_regression(y):
    ours, theirs = FractionalRidge(1.0).fit(X, y), LinearRegression().fit(X, y)
    for name in ("coef_", "intercept_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-10)
    assert_close(ours.predict(X), theirs.predict(X), 1e-10)


def test_a_fraction_is_ridge_at_its_alpha():
    model = FractionalRidge(0.4).fit(X, Y)
    assert_close(model.coef_[1], Ridge(X).solve(Y[:, 1], model.alpha_[1]), 1e-9)
    lengths = [np.linalg.norm(m.coef_, axis=1) for m in (model, LinearRegression().fit(X, Y))]
    assert_close(lengths[0], 0.4 * lengths[1], 1e-9)


@pytest.mark.parametrize("per_target", [True, False])
@pytest.mark.parametrize("scoring", [None, "correlation"])
def test_cross_validation_is_that_of_fit_cv(per_target, scoring):
    model = FractionalRidgeCV(per_target=per_target, scoring=scoring).fit(X, da.from_array(Y))
    best = fit_cv(X, Y, per_target=per_target, scoring=scoring or "neg_mean_squared_error")
    assert_close(model.coef_, best.coef, 1e-9)
    assert_close(np.broadcast_to(model.best_fraction_, 3), best.best_fraction, 1e-9)


def test_any_scorer_chooses_as_a_grid_search_does():
    options = {"cv": KFold(4), "scoring": "neg_mean_absolute_error"}
    search = GridSearchCV(FractionalRidge(), {"fraction": [0.2, 0.9, 1]}, **options).fit(X, Y)
    model = FractionalRidgeCV([0.2, 0.9, 1], per_target=False, **options).fit(X, Y)
    assert model.best_fraction_ == search.best_params_["fraction"]
    assert model.best_score_ == pytest.approx(search.best_score_)


def test_mne_gets_the_filters_of_linear_regression_and_refuses_a_drop_in():
    def filters(estimator):
        return ReceptiveField(0, 3, 1, estimator=estimator).fit(X, Y).coef_

    assert_close(filters(FractionalRidge(1.0)), filters(LinearRegression()), 1e-9)
    with pytest.raises(ValueError, match="estimator"):
        filters(fracdask.FracRidgeRegressor(1.0))


@pytest.mark.parametrize("name", ["FracRidgeRegressor", "FracRidgeRegressorCV"])
def test_drop_ins_are_marked_as_the_package_marks_them(name):
    model = getattr(fracdask, name)().fit(X, Y)
    assert model.is_fitted_ is True
    assert not is_regressor(model)


@pytest.mark.parametrize("y", [Y, Y[:, 0], da.from_array(Y)], ids=["several", "flat", "dask"])
@pytest.mark.parametrize("fracs", [0.3, [0, 0.3, 1]])
def test_fracridge_takes_back_its_alphas(y, fracs):
    coef, alphas = fracridge(X, y, fracs)
    again = fracridge(X, y, alphas, mode=1)[0]
    assert again.shape == coef.shape
    assert_close(again, coef, 1e-9)


def test_labels_may_not_contradict_the_positions():
    ids = [f"s{i}" for i in range(60)]
    with pytest.raises(InputError, match="different orders"):
        FractionalRidge().fit(pd.DataFrame(X, ids), pd.DataFrame(Y, ids)[::-1])
