"""Folds at nodes, and kernels in pieces, forced onto designs small enough for brute force."""

import numpy as np
import pytest
from cases import (
    DESIGNS,
    OPTIONS,
    assert_same_values,
    conditioned,
    one_hot,
    options_for,
    targets_for,
)
from refits import MSE, TOLERANCE, check_against_refits
from sklearn import model_selection as splitters

import fracdask
from fracdask import Design, dry_run, fit_cv
from fracdask.numerics.arrays import Workspace
from fracdask.numerics.ridge import methods
from fracdask.numerics.ridge.nodes import Nodes

KINDS = DESIGNS | {
    "square": lambda rng: rng.normal(size=(40, 40)),
    "nearly_square": lambda rng: rng.normal(size=(50, 45)),
    "wide_deficient": lambda rng: rng.normal(size=(40, 15)) @ rng.normal(size=(15, 90)),
    "repeated_rows": lambda rng: rng.normal(size=(36, 90))[np.arange(40) % 36],
    "very_tall": lambda rng: rng.normal(size=(150, 6)),
}
OPTION_SETS = [(), *((name,) for name in OPTIONS), OPTIONS[1:], OPTIONS[2:]]
RUNS = np.repeat(np.arange(4), [9, 21, 12, 18])
SPLITS = {
    "unequal runs": lambda: splitters.LeaveOneGroupOut().split(RUNS, groups=RUNS),
    "scattered": lambda: splitters.KFold(4, shuffle=True, random_state=0).split(RUNS),
    "overlapping": lambda: splitters.ShuffleSplit(5, test_size=0.2, random_state=0).split(RUNS),
    "unused rows": lambda: splitters.ShuffleSplit(
        3, test_size=9, train_size=40, random_state=0
    ).split(RUNS),
    "gaps": lambda: splitters.TimeSeriesSplit(3, test_size=8, gap=3).split(RUNS),
}


@pytest.fixture(autouse=True)
def at_nodes(monkeypatch):
    def chosen(problem, splits, workload):
        if not methods._may_use_nodes(problem, splits):
            return "partial fractions"
        return "fold kernels" if problem.standardize else "one factoring"

    monkeypatch.setattr(methods, "cheapest", chosen)


def check(matrix, values, options, splits, scoring=MSE, covered=True):
    plan = dry_run(fit_cv, Design(matrix, **options), values, cv=splits, scoring=scoring)
    expected = (
        "each from its own kernel" if options.get("standardize") else "all from one factoring"
    )
    assert plan.folds == (expected if covered else "each factored on its own")
    assert plan.folds in str(plan)
    check_against_refits(matrix, values, options, splits, scoring)


@pytest.mark.parametrize(
    "scoring", [MSE, *(pytest.param(own, marks=pytest.mark.slow) for own in ("r2", "correlation"))]
)
@pytest.mark.parametrize("names", OPTION_SETS, ids="+".join)
@pytest.mark.parametrize("kind", KINDS)
def test_scores_equal_a_refit_of_every_fold(rng, kind, names, scoring):
    matrix = KINDS[kind](rng)
    options, values = options_for(names, rng, matrix), targets_for(rng, matrix, 1)
    splits = list(splitters.KFold(4).split(matrix))
    for dtype in TOLERANCE:
        # A kernel squares the condition number, which float64's tolerance has no room for here.
        is_covered = not (kind == "ill" and "standardize" in names and dtype == "float64")
        check(matrix, values.astype(dtype), options, splits, scoring, is_covered)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("columns", [8, 130])
@pytest.mark.parametrize("name", SPLITS)
def test_any_splits_with_each_runs_own_drift_and_weights_of_0(
    rng, name, columns, standardize, dtype
):
    matrix, weights = rng.normal(size=(60, columns)), np.arange(60) % 7 / 3
    options = {"sample_weight": weights, "standardize": standardize}
    options["nuisance"] = fracdask.drift(RUNS, 1).to_numpy() if "run" in name else one_hot(RUNS)
    check(matrix, targets_for(rng, matrix, 2).astype(dtype), options, list(SPLITS[name]()))


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("scoring", [MSE, "correlation"])
@pytest.mark.parametrize("shape", [(90, 20), (40, 100), (50, 50)])
def test_a_spectrum_that_spans_1e10(rng, shape, scoring, dtype):
    matrix = conditioned(rng, *shape, 1e5)
    values = targets_for(rng, matrix, 2).astype(dtype)
    check(matrix, values, {}, list(splitters.KFold(5).split(matrix)), scoring)


@pytest.mark.parametrize("scoring", [MSE, "correlation"])
def test_a_column_that_only_one_fold_uses(rng, scoring):
    matrix = np.column_stack([rng.normal(size=(50, 3)), np.arange(50) < 4])
    values, splits = targets_for(rng, matrix), list(splitters.KFold(5).split(matrix))
    check(matrix, values, {}, splits, scoring)
    check(matrix, values, {"standardize": True}, splits, scoring)
    check(matrix, values, {"penalty_weights": np.array([1, 1, 1, 0])}, splits, scoring, False)
    matrix[:, 3] += 1e-5 * rng.normal(size=50)
    check(matrix, values, {}, splits, scoring, covered=False)


def test_a_fold_whose_prediction_is_constant_has_no_correlation(rng):
    matrix = rng.normal(size=(50, 70)) * (np.arange(50) >= 10)[:, None]
    splits = list(splitters.KFold(5).split(matrix))
    check(matrix, targets_for(rng, matrix), {}, splits, "correlation")


def test_repeated_training_rows_are_left_to_the_other_way(rng):
    matrix, drawn = DESIGNS["tall"](rng), rng.integers(0, 60, (3, 60))
    splits = [(rows, np.setdiff1d(np.arange(60), rows)) for rows in drawn]
    check(matrix, targets_for(rng, matrix), {}, splits, covered=False)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("model", [{}, {"per_target": False}, {"select": "1se"}], ids=str)
def test_through_a_store_on_a_cluster(rng, tmp_path, client, monkeypatch, model, standardize):
    monkeypatch.setattr("fracdask.numerics.factor.workers.WORTH_SENDING_BYTES", 0)
    design = Design(rng.normal(size=(40, 70)), standardize=standardize)
    values = targets_for(rng, design.problem.matrix, 50)
    stored = fit_cv(design, values, out=tmp_path / "out", client=client, **model)
    monkeypatch.undo()
    assert_same_values(stored, fit_cv(design, values, **model), 1e-7)


@pytest.mark.parametrize("spread", [1, 3, 1e4, 1e10, 1e15])
def test_nodes_give_every_filter_to_their_tolerance(spread):
    nodes, rates = Nodes.over(1, spread, 1e-7, True), np.append(0, np.geomspace(1, spread, 500))
    alphas = np.concatenate([[0], np.geomspace(1e-3 / spread, 1e4, 300), nodes.alphas[:-1]])
    at_nodes = np.vstack([1 / (1 + np.outer(nodes.alphas[:-1], rates)), rates == 0])
    mixed = nodes.weights(alphas[:, None], Workspace())[0] @ at_nodes
    np.testing.assert_allclose(mixed, 1 / (1 + np.outer(alphas, rates)), rtol=1.1e-7)


def test_the_cost_model(monkeypatch):
    monkeypatch.undo()

    def chosen(samples, columns, targets, **options):
        problem = Design(np.ones((samples, columns), bool), **options).problem
        splits = list(splitters.KFold(12).split(problem.matrix))
        return methods.cheapest(problem, splits, methods.Workload(targets, "float32"))

    assert chosen(1800, 3600, 10_000) == "one factoring"
    assert chosen(1800, 3600, 10_000, standardize=True) == "fold kernels"
    assert chosen(3000, 500, 10_000) == chosen(30, 70, 10) == "partial fractions"


@pytest.mark.parametrize(("columns", "condition"), [(1150, 1e2), (1400, 1e5), (4000, 3e3)])
@pytest.mark.slow
def test_float32_holds_at_a_real_size(rng, monkeypatch, columns, condition):
    """The oracle would take minutes, so float64 and each fold's own factoring stand in for it."""
    design = Design(conditioned(rng, 1100, columns, condition))
    values = np.hstack([targets_for(rng, design.problem.matrix, 8, s) for s in (1e-3, 0.1, 1, 10)])
    model = {"cv": 4, "fractions": [0.001, 0.05, 0.5, 0.9, 1]}
    narrow = fit_cv(design, values := values.astype("float32"), **model)
    path = fracdask.fit(design, values, fractions=model["fractions"])
    monkeypatch.setattr(methods, "cheapest", lambda *_: "partial fractions")
    wide = fit_cv(design, values.astype(float), **model)
    assert (abs(narrow.cv_score - wide.cv_score) < 1e-4 * values.var(axis=0)).all()
    exact = fracdask.fit(design, values.astype(float), fractions=model["fractions"]).coef.values
    lengths = np.linalg.norm(exact, axis=2)
    assert (np.linalg.norm(path.coef - exact, axis=2) < 1e-4 * lengths).all()
    assert (
        np.abs(
            np.linalg.norm(path.coef, axis=2) / lengths[-1] - path.fraction.values[:, None]
        ).max()
        < 1e-5
    )
