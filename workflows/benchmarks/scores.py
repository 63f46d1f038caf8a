"""Permutations, nested cross-validation and contrasts, against what people write or use now."""

from functools import partial
from typing import Any

import numpy as np
from harness import best_time, check_close, print_row, race, regression, shape_name
from himalaya.ridge import RidgeCV
from nilearn.glm import compute_contrast
from nilearn.glm.first_level import run_glm
from scipy import stats
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

import fracdask

PERMUTATIONS, LOOPED = 1000, 100
ALPHAS = np.logspace(0, 6, 20)


def permutation_loop(predicted: Any, values: Any, block: int) -> Any:
    rng, blocks = np.random.default_rng(0), values.reshape(-1, block, values.shape[1])
    observed, reached = np.einsum("nt,nt->t", predicted, values), 0
    for _ in range(LOOPED):
        permuted = blocks[rng.permutation(len(blocks))].reshape(values.shape)
        reached += np.einsum("nt,nt->t", predicted, permuted) >= observed
    return (1 + reached) / (1 + LOOPED)


def permutations() -> None:
    design, values = regression(600, 20, 100_000, "float32")
    best = fracdask.fit(design, values, fractions=0.5).isel(fraction=0)
    values = np.random.default_rng(1).standard_normal(values.shape, "float32")
    both = stats.zscore(fracdask.predict(best, design).values.copy("C")), stats.zscore(values)
    for block in (20, 5, 1):
        ours = partial(fracdask.score, best, design, values, permutations=PERMUTATIONS, block=block)
        found = []
        theirs = best_time(lambda: found.append(permutation_loop(*both, block)), 1)  # noqa: B023
        # Each side draws its own permutations, so the p-values agree only to sampling error.
        check_close(ours().p_value, found[0], 0.1)
        work = f"`score`, 1,000 permutations of blocks of {block}, 600 × 20 × 100,000"
        peer = f"a NumPy loop, scaled from {LOOPED}"
        print_row(work, peer, best_time(ours, 1), theirs * PERMUTATIONS / LOOPED, 10)


def outer_loop(design: Any, values: Any) -> Any:
    predicted = np.empty_like(values)
    for train, test in KFold(5).split(design):
        model = RidgeCV(ALPHAS, fit_intercept=True, solver_params={"n_targets_batch": 2000})
        predicted[test] = model.fit(design[train], values[train]).predict(design[test])
    return r2_score(values, predicted, multioutput="raw_values")


def nested() -> None:
    data, found = regression(3000, 500, 10_000, "float32"), []
    theirs = best_time(lambda: found.append(outer_loop(*data)), 1)
    check_close(fracdask.nested_cv(*data).r2, found[0], 0.01)
    ours = best_time(partial(fracdask.nested_cv, *data), 1)
    print_row(
        "`nested_cv`, 5 × 5 folds, 3,000 × 500 × 10,000", "a loop over himalaya", ours, theirs, 15
    )


def nilearn(design: Any, values: Any) -> Any:
    labels, results = run_glm(values, np.column_stack([design, np.ones(len(design))]), "ols")
    tested = compute_contrast(labels, results, np.eye(design.shape[1] + 1)[0], "t")
    return tested.stat(), tested.p_value()


def contrasts() -> None:
    for shape, dtype in [((500, 20, 500_000), "float32"), ((60, 5, 60_000), "float64")]:
        data = regression(*shape, dtype)
        ours, theirs = partial(fracdask.contrast, *data, of=0, groups=None), partial(nilearn, *data)
        check_close(ours().t, theirs()[0], 1e-5)
        print_row(f"`contrast`, {shape_name(*shape)}, {dtype}", "nilearn", *race(ours, theirs), 2)


def run() -> None:
    permutations()
    nested()
    contrasts()
