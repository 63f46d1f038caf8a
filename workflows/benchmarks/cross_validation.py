"""`fit_cv` with its refit, against himalaya and scikit-learn, at 20 fractions or alphas."""

from functools import partial
from typing import Any

import numpy as np
from harness import FRACTIONS, best_time, print_row, regression, shape_name
from himalaya.kernel_ridge import KernelRidgeCV
from himalaya.ridge import RidgeCV
from sklearn import linear_model

import fracdask

ALPHAS = np.logspace(0, 6, len(FRACTIONS))
# Within 10% of the best of 100 to 20,000 targets and 1 to 20 alphas a batch, on every shape.
BATCHES = {"n_targets_batch": 2000, "n_alphas_batch": 10, "n_targets_batch_refit": 2000}


def ridge_cv(design: Any, values: Any) -> None:
    RidgeCV(ALPHAS, fit_intercept=True, cv=5, solver_params=BATCHES).fit(design, values)


def kernel_ridge_cv(design: Any, values: Any) -> None:
    model = KernelRidgeCV(ALPHAS, fit_intercept=True, cv=5, solver_params=BATCHES, warn=False)
    model.fit(design, values).get_primal_coef()


PEERS = {"RidgeCV": ridge_cv, "KernelRidgeCV": kernel_ridge_cv}
GOALS = {
    (1000, 100, 20_000): (["RidgeCV"], 20),
    (3000, 500, 10_000): (["RidgeCV"], 15),
    (3600, 2000, 5000): (["RidgeCV", "KernelRidgeCV"], 3),
    (1200, 3000, 20_000): (["KernelRidgeCV"], 2),
}


def run() -> None:
    for shape, (peers, goal) in GOALS.items():
        data = regression(*shape, "float32")
        ours = best_time(partial(fracdask.fit_cv, *data, fractions=FRACTIONS, cv=5))
        theirs, peer = min((best_time(partial(PEERS[peer], *data), 2), peer) for peer in peers)
        print_row(
            f"`fit_cv`, 5 folds, {shape_name(*shape)}", f"himalaya `{peer}`", ours, theirs, goal
        )
    for shape in [(1000, 100, 20_000), (3000, 500, 5000), (600, 2000, 5000)]:
        data = regression(*shape, "float32")
        ours = best_time(partial(fracdask.fit_cv, *data, fractions=FRACTIONS, cv="loo"))
        theirs = best_time(
            partial(linear_model.RidgeCV(ALPHAS, alpha_per_target=True).fit, *data), 2
        )
        print_row(
            f"`fit_cv`, leave-one-out, {shape_name(*shape)}",
            "scikit-learn `RidgeCV`",
            ours,
            theirs,
            2,
        )
