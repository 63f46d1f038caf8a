"""Constrained ridge and lasso, the plain lasso, and sensitivity."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from harness import FRACTIONS, best_time, check_close, print_row, regression
from joblib import Parallel, delayed
from sklearn.linear_model import LassoCV

import fracdask

TARGETS, LOOPED = 20_000, 400
# Seconds for one target in R's cv.penlmabc, measured once on another two-core machine.
R_SECONDS = {"lasso": 0.22, "ridge": 0.057}


def lasso_cv(design: Any, y: Any) -> Any:
    # Its tolerance is a duality gap. This one brings its coefficients within 1e-9 of ours.
    return LassoCV(alphas=len(FRACTIONS), cv=10, tol=1e-8, max_iter=10_000).fit(design, y)


def run() -> None:
    rng = np.random.default_rng(0)
    matrix, values = regression(500, 30, TARGETS, "float64")
    factors = {
        name: rng.choice(list("abcdef")[:levels], 500)
        for name, levels in (("f", 6), ("g", 3), ("h", 2))
    }
    table = pd.DataFrame(matrix[:, :4], columns=list("wxyz")).assign(**factors)
    model = {"fractions": FRACTIONS, "cv": 10}
    for penalty, goal in (("lasso", 100), ("ridge", 1000)):

        def constrained(penalty: str = penalty) -> None:
            design = fracdask.Design.from_formula(
                "~ w * f + x * g + g * h + y + z", table, standardize=True
            )
            assert design.shape[1] == 30
            fracdask.fit_cv(design, values, penalty=penalty, **model)

        work = f"Constrained {penalty}, 10 folds, 500 × 30 × 20,000"
        print_row(
            work,
            "R's `cv.penlmabc`, scaled",
            best_time(constrained, 2),
            TARGETS * R_SECONDS[penalty],
            goal,
        )

    ours = best_time(partial(fracdask.fit_cv, matrix, values, penalty="lasso", **model), 2)
    peer = lasso_cv(matrix, values[:, 0])
    check_close(
        fracdask.fit(matrix, values[:, 0], penalty="lasso", alphas=500 * peer.alpha_).coef[0, 0],
        peer.coef_,
        1e-6,
    )
    with Parallel(-1) as loop:
        theirs = best_time(lambda: loop(delayed(lasso_cv)(matrix, y) for y in values.T[:LOOPED]), 2)
    work = "Lasso, 10 folds, 500 × 30 × 20,000"
    print_row(
        work, f"`LassoCV` on all cores, scaled from {LOOPED}", ours, theirs * TARGETS / LOOPED, 10
    )

    data = regression(1000, 100, 100_000, "float32")
    ours = best_time(partial(fracdask.sensitivity, *data, of=0, fraction=0.3, wrt="targets"))
    print_row(
        "`d_targets`, 1,000 × 100 × 100,000",
        "our `fit`",
        ours,
        best_time(partial(fracdask.fit, *data)),
        0.5,
    )
