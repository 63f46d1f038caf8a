"""`fit_cv` with its refit, against himalaya and scikit-learn, at 20 fractions or alphas."""

from functools import partial
from typing import Any

import numpy as np
from harness import FRACTIONS, check_close, print_row, race, regression, shape_name
from himalaya.kernel_ridge import KernelRidgeCV
from himalaya.ridge import RidgeCV
from sklearn import linear_model

import fracdask

ALPHAS = np.logspace(0, 6, len(FRACTIONS))
# Within 10% of the best of 100 to 20,000 targets and 1 to 20 alphas a batch, on every shape.
BATCHES = {"n_targets_batch": 2000, "n_alphas_batch": 10, "n_targets_batch_refit": 2000}


def ridge_cv(design: Any, values: Any) -> tuple[Any, Any]:
    model = RidgeCV(ALPHAS, fit_intercept=True, cv=5, solver_params=BATCHES).fit(design, values)
    return model.best_alphas_, model.coef_


def kernel_ridge_cv(design: Any, values: Any) -> tuple[Any, Any]:
    model = KernelRidgeCV(ALPHAS, fit_intercept=True, cv=5, solver_params=BATCHES, warn=False)
    return model.fit(design, values).best_alphas_, model.get_primal_coef()


def leave_one_out(design: Any, values: Any) -> tuple[Any, Any]:
    model = linear_model.RidgeCV(ALPHAS, alpha_per_target=True).fit(design, values)
    return model.alpha_, model.coef_.T


def check(peer: Any, design: Any, values: Any, cv: Any) -> None:
    """On the peer's alphas, we choose as it does but for near ties, and get its coefficients."""
    alphas, coef = peer(design, values[:, :100])
    ours = fracdask.fit_cv(design, values[:, :100], alphas=ALPHAS, cv=cv)
    same = np.isclose(ours.best_alpha, alphas, rtol=1e-3)
    assert same.mean() > 0.9
    check_close(ours.coef[same], coef.T[same], 2e-3)


PEERS = {"RidgeCV": ridge_cv, "KernelRidgeCV": kernel_ridge_cv}
# The faster of the two on each shape.
GOALS = {
    (1000, 100, 20_000): ("RidgeCV", 20),
    (3000, 500, 10_000): ("RidgeCV", 15),
    (3600, 2000, 5000): ("RidgeCV", 3),
    (1200, 3000, 20_000): ("KernelRidgeCV", 2),
}


def run() -> None:
    for shape, (name, goal) in GOALS.items():
        data = regression(*shape, "float32")
        check(PEERS[name], *data, 5)
        ours = partial(fracdask.fit_cv, *data, fractions=FRACTIONS, cv=5)
        times = race(ours, partial(PEERS[name], *data))
        print_row(f"`fit_cv`, 5 folds, {shape_name(*shape)}", f"himalaya `{name}`", *times, goal)
    for shape in [(1000, 100, 20_000), (3000, 500, 5000), (600, 2000, 5000)]:
        data = regression(*shape, "float32")
        check(leave_one_out, *data, "loo")
        ours = partial(fracdask.fit_cv, *data, fractions=FRACTIONS, cv="loo")
        times = race(ours, partial(leave_one_out, *data))
        work = f"`fit_cv`, leave-one-out, {shape_name(*shape)}"
        print_row(work, "scikit-learn `RidgeCV`", *times, 2)
