"""Batches of targets with their own gaps, against a factoring for each pattern and the oracle."""

import tracemalloc
import warnings

import dask
import numpy as np
import pandas as pd
import pytest
from cases import DESIGNS, OPTIONS, assert_close, conditioned, one_hot, options_for, targets_for
from oracle import Ridge
from scipy import sparse
from sklearn.model_selection import KFold, TimeSeriesSplit

from fracdask import Design, FracdaskWarning, drift, fit, fit_cv
from fracdask.numerics.arrays import Workspace
from fracdask.operations import gaps, path

SCORINGS = ["neg_mean_squared_error", "r2", "correlation"]
MODELS = [
    (fit, {"fractions": [0, 0.3, 0.01, 1]}),
    (fit, {"alphas": [0, 2, 300, np.inf]}),
    (fit_cv, {}),
    (fit_cv, {"scoring": "r2", "select": "1se", "alphas": [0, 3, 50, np.inf]}),
    (fit_cv, {"scoring": "correlation"}),
    (fit_cv, {"per_target": False, "select": "1se"}),
    (fit_cv, {"per_target": False, "scoring": "correlation", "keep": "scores"}),
]
SPECTRA = {
    "tall": DESIGNS["tall"],
    "deficient": DESIGNS["deficient"],
    "one_hot": DESIGNS["one_hot"],
    "ill": DESIGNS["ill"],
    "units": lambda rng: rng.normal(size=(90, 5)) * [1e-2, 1, 1e3, 5, 0.1] + 3,
    "single": lambda rng: rng.normal(size=(40, 1)),
    "constant": lambda rng: np.column_stack([rng.normal(size=(60, 4)), np.ones(60), np.zeros(60)]),
}


def with_gaps(rng, values, share=0.05):
    values[rng.random(values.shape) < share] = np.nan
    values[rng.integers(len(values), size=values.shape[1]), np.arange(values.shape[1])] = np.inf
    return values


@pytest.fixture
def compare(monkeypatch):
    """Check that both ways agree, and return the targets that the batches left."""

    def check(function, design, values, tolerance=1e-8, **model):
        left = set()

        def by_pattern(targets, affected):
            left.update(affected.tolist())
            return gaps.by_pattern(targets, affected)

        with monkeypatch.context() as patch, warnings.catch_warnings():
            warnings.simplefilter("ignore", FracdaskWarning)
            patch.setattr(path, "by_pattern", by_pattern)
            actual, found = function(design, values, missing="drop", **model), sorted(left)
            patch.setattr(gaps, "SHARED_FROM", 0)
            expected = function(design, values, missing="drop", **model)
        for name, variable in expected.data_vars.items():
            assert actual[name].dtype == variable.dtype
            for target in range(values.shape[1]):
                ours, theirs = actual[name][{"target": target}], variable[{"target": target}]
                size = np.abs(theirs.values[np.isfinite(theirs.values)]).max(initial=0)
                size = max(size, name in ("cv_r2", "r2"))
                np.testing.assert_allclose(ours, theirs, 0, tolerance * size, err_msg=name)
        return found

    return check


@pytest.mark.parametrize(("function", "model"), MODELS)
@pytest.mark.parametrize(
    "names", [(), *((name,) for name in OPTIONS), OPTIONS[1:], OPTIONS], ids="+".join
)
def test_each_option_is_batched(rng, compare, names, function, model):
    matrix = rng.normal(size=(90, 6)) * rng.uniform(0.3, 3, 6) + 2
    design = Design(matrix, **options_for(names, rng, matrix))
    assert compare(function, design, with_gaps(rng, targets_for(rng, matrix, 5)), **model) == []


@pytest.mark.parametrize("function", [fit, fit_cv])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", SPECTRA)
def test_each_spectrum_is_batched(rng, compare, name, standardize, function):
    matrix = SPECTRA[name](rng)
    values = with_gaps(rng, targets_for(rng, matrix, 5))
    assert compare(function, Design(matrix, standardize=standardize), values) == []


@pytest.mark.parametrize("function", [fit, fit_cv])
@pytest.mark.parametrize("formula", ["~ a * x", "~ a * b + x", "~ a/x", "~ a + x - 1", "~ a + c"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": True, "sample_weight": np.arange(150) % 4},
        {"props": {"a": {"u": 0.2, "v": 0.3, "w": 0.5}, "b": {"f": 0.4, "m": 0.6}}},
    ],
)
def test_constraints_follow_each_targets_own_shares(rng, compare, formula, options, function):
    table = pd.DataFrame({"a": rng.choice(list("uvw"), 150), "b": rng.choice(list("fm"), 150)})
    table["x"], table["c"] = rng.uniform(20, 80, 150), np.where(np.arange(150) < 9, "r", table.b)
    if "props" in options:
        options = {"props": {n: v for n, v in options["props"].items() if n in formula}}
    design = Design.from_formula(formula, table, **options)
    values = with_gaps(rng, rng.normal(size=(150, 4)) + (table[["a"]] == "u").to_numpy())
    # The first fold holds all of the level "r".
    model = {"cv": KFold(4)} if function is fit_cv else {}
    assert compare(function, design, values, **model) == []


@pytest.mark.parametrize("scoring", SCORINGS)
@pytest.mark.parametrize(
    ("nuisance", "cv"),
    [
        (drift(np.arange(120) // 30, 2).to_numpy(), KFold(4)),  # unseen
        (drift(np.zeros(120), 3).to_numpy()[:, 1:], KFold(5)),  # extrapolated
        (drift(np.arange(120) // 40, 1).to_numpy(), TimeSeriesSplit(3, gap=2)),
        (None, [(np.arange(160) % 70, np.arange(80, 120))]),  # repeated rows
    ],
)
def test_folds_treat_the_nuisance_as_the_oracle_does(rng, compare, nuisance, cv, scoring):
    matrix, alphas = rng.normal(size=(120, 4)), [0.5, 40]
    options = {"nuisance": nuisance, "standardize": True, "sample_weight": rng.uniform(1, 2, 120)}
    design, values = Design(matrix, **options), with_gaps(rng, targets_for(rng, matrix, 3), 0.15)
    model = {"cv": cv, "scoring": scoring, "alphas": alphas}
    assert compare(fit_cv, design, values, **model) == []
    result, oracle = fit_cv(design, values, missing="drop", **model), Ridge(matrix, **options)
    for target, y in enumerate(values.T):
        splits = cv if isinstance(cv, list) else cv.split(y)
        own = [[rows[np.isfinite(y[rows])] for rows in split] for split in splits]
        y = np.where(np.isfinite(y), y, 0)
        scores = [[oracle.fold_score(y, a, *split, scoring) for split in own] for a in alphas]
        assert_close(result.cv_score[:, target], np.mean(scores, axis=1), 1e-8)


@pytest.mark.parametrize("names", [(), OPTIONS[1:], OPTIONS], ids="+".join)
def test_solutions_are_the_oracles_and_reach_their_fractions(rng, names):
    matrix = DESIGNS["tall"](rng)
    options, values = options_for(names, rng, matrix), with_gaps(rng, targets_for(rng, matrix), 0.2)
    result = fit(Design(matrix, **options), values, fractions=[0.05, 0.6, 1], missing="drop")
    for target, y in enumerate(values.T):
        oracle, y = Ridge(matrix, **options).rows(np.isfinite(y)), y[np.isfinite(y)]
        own = result.isel(target=target)
        coef = np.array([oracle.solve(y, alpha) for alpha in own.alpha.values])
        assert_close(own.coef, coef, 1e-9)
        assert_close(own.intercept, [oracle.offset(y, row) for row in coef], 1e-9)
        assert_close(own.r2, [oracle.r2(y, row) for row in coef], 1e-9)
        assert_close(own.df, [oracle.df(alpha) for alpha in own.alpha.values], 1e-9)
        assert_close(oracle.length(coef) / oracle.length(coef[-1]), own.fraction, 1e-9)


@pytest.mark.parametrize(("function", "model"), MODELS[::2])
@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_float32_targets_are_batched(rng, compare, container, function, model):
    matrix = DESIGNS["tall"](rng).astype("float32")
    values = container(with_gaps(rng, targets_for(rng, matrix, 4).astype("float32")))
    assert compare(function, matrix, values, 1e-4, **model) == []


@pytest.mark.parametrize(("function", "model"), MODELS)
def test_unusual_targets_are_left_to_their_patterns(rng, compare, function, model):
    level, nuisance = np.arange(80) % 8, np.isin(np.arange(80), [7, 27, 47, 67])[:, None] * 1.0
    matrix = np.column_stack([one_hot(level)[:, 1:3], rng.normal(size=(80, 2))])
    values = with_gaps(rng, targets_for(rng, matrix, 12), 0)
    values[level == 1, 0] = np.nan  # a column is lost
    values[nuisance[:, 0] > 0, 1] = np.nan  # so is the nuisance
    values[:, 2], values[1:, 3] = np.nan, np.nan
    values[:, 4] = 3 + 0 * np.nan_to_num(values[:, 4], posinf=np.nan)
    values[1:, 5], values[0, 5] = 2 * nuisance[1:, 0] + 1, np.nan
    known = np.column_stack([np.ones(80), nuisance, matrix])[1:]
    noise = rng.normal(size=79)
    values[1:, 6], values[0, 6] = noise - known @ np.linalg.lstsq(known, noise)[0], np.nan
    values[1:, 6] += 1e-6 * matrix[1:, 2]  # its direction is nearly rounding
    values[:20, 7] = np.nan  # a fold is lost
    values[(level == 2) & (np.arange(80) >= 20), 8] = np.nan  # a fold loses a column
    values[20:40, 9], values[0, 9] = 1, np.nan  # a fold is constant
    expected = list(range(7))
    if function is fit_cv:
        model = model | {"cv": KFold(4)}
        expected += [7, 8]
    design = Design(matrix, nuisance=nuisance)
    assert compare(function, design, values, **model)[: len(expected)] == expected


@pytest.mark.parametrize("scoring", SCORINGS[1:])
def test_a_constant_fold_is_left_to_its_pattern(rng, compare, scoring):
    matrix, values = rng.normal(size=(60, 3)), rng.normal(size=(60, 3))
    matrix[:10], values[0] = matrix[0], np.nan
    values[20:40, 0], values[10:20, 1] = 1.3, np.nan  # the second one's predictions are constant
    left = compare(fit_cv, matrix, values, cv=KFold(3), scoring=scoring)
    assert left == ([0] if scoring == "r2" else [0, 1])


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: Design(DESIGNS["wide"](rng)),
        lambda rng: Design(DESIGNS["ill"](rng), tol=1e-2),
        lambda rng: Design(DESIGNS["ill"](rng), tol=5e-5),
        lambda rng: Design(conditioned(rng, 60, 5, 1e9)),
        lambda rng: Design(DESIGNS["tall"](rng) + 1e7),
        lambda rng: Design(DESIGNS["deficient"](rng).astype("float32")),
    ],
)
def test_designs_of_unclear_rank_are_not_batched(rng, compare, make):
    design = make(rng)
    values = with_gaps(rng, rng.normal(size=(len(design.problem.matrix), 3)))
    assert compare(fit, design, values) == [0, 1, 2]


def _nearly_lost_column(rng, matrix, values):
    matrix[2:, 0] *= 1e-5
    return Design(matrix), {}


def _lost_variance(rng, matrix, values):
    matrix[:, 0] = np.append([5, 5], 1 + 1e-4 * matrix[2:, 0])
    return Design(matrix[:, :1], intercept=False, standardize=True), {}


def _units_far_apart(rng, matrix, values):
    return Design(matrix * [1e-8, 1, 1e3]), {}


def _nothing_penalised_varies(rng, matrix, values):
    return Design(matrix * [1, 1, 0], penalty_weights=[0, 0, 1]), {}


def _nearly_all_nuisance(rng, matrix, values):
    nuisance = rng.normal(size=(60, 1))
    values += 1e4 * nuisance
    return Design(matrix, nuisance=nuisance), {}


def _wild_test_row(rng, matrix, values):
    matrix[:30] *= 1e5
    values[:30] *= 1e5
    return Design(matrix), {"cv": [(np.arange(30, 60), np.arange(30))]}


def _lost_unseen_nuisance(rng, matrix, values):
    nuisance = np.isin(np.arange(60), [0, 1, 25])[:, None] * 1.0
    return Design(matrix, nuisance=nuisance), {"cv": [(np.arange(30, 60), np.arange(20))]}


def _barely_seen_nuisance(rng, matrix, values):
    nuisance = (np.arange(60) == 25) + 1e-9 * (np.arange(60) == 5)
    return Design(matrix, nuisance=nuisance), {"cv": [(np.arange(30, 60), np.arange(20))]}


def _lost_fold(rng, matrix, values):
    return Design(matrix), {"cv": [(np.arange(30, 60), np.arange(stop)) for stop in (2, 9, 20)]}


def _nothing_to_predict(rng, matrix, values):
    values[2:20] = values[30:].mean(axis=0) + 1e-3 * values[2:20]
    return Design(matrix), {"cv": [(np.arange(30, 60), np.arange(20))]}


@pytest.mark.parametrize(
    "make",
    [
        _nearly_lost_column,
        _lost_variance,
        _units_far_apart,
        _nothing_penalised_varies,
        _nearly_all_nuisance,
        _wild_test_row,
        _lost_unseen_nuisance,
        _barely_seen_nuisance,
        _lost_fold,
        _nothing_to_predict,
    ],
)
def test_what_cannot_be_shown_exact_is_left_to_its_pattern(rng, compare, make):
    matrix, values = rng.normal(size=(60, 3)), rng.normal(size=(60, 2))
    values[:2] = np.nan
    design, model = make(rng, matrix, values)
    assert compare(fit_cv if model else fit, design, values, **model) == [0, 1]


@pytest.mark.parametrize("formula", ["~ a + b", "~ a * b", "~ a * x", "~ a/b", "~ x/a"])
@pytest.mark.parametrize("props", [None, {"a": {"u": 0.2, "v": 0.3, "w": 0.5}}])
def test_confounded_factors_are_settled_or_left(rng, compare, formula, props):
    table = pd.DataFrame({"a": rng.choice(list("uvw"), 90), "x": rng.normal(size=90)})
    table["b"] = np.where(table.a == "u", "f", rng.choice(list("fm"), 90))  # an empty cell
    nuisance, props = (table[["a"]] == "v") * 1.0, None if "b" in formula else props
    design = Design.from_formula(formula, table, nuisance=nuisance.to_numpy(), props=props)
    compare(fit, design, with_gaps(rng, rng.normal(size=(90, 3))))


def test_a_pattern_that_many_share_is_factored(rng, compare):
    values = rng.normal(size=(30, gaps.SHARED_FROM + 2))
    values[0, 2:], values[1, :2] = np.nan, np.nan
    assert compare(fit, rng.normal(size=(30, 3)), values) == list(range(2, values.shape[1]))


@pytest.mark.parametrize("function", [fit, fit_cv])
@pytest.mark.parametrize("shape", [(100, 3, 3000), (1500, 8, 500), (200, 40, 100)])
def test_batches_stay_within_the_declared_memory(rng, monkeypatch, shape, function):
    matrix, measured, apply = rng.normal(size=shape[:2]), [], path.PathOperation.apply
    values = with_gaps(rng, targets_for(rng, matrix, shape[2]))
    design = Design(matrix, standardize=True)
    function(design, values[:, :2], missing="drop")  # compiles

    def traced(self, inputs, out, work):
        tracemalloc.start()
        apply(self, inputs, out, Workspace())
        peak, cost = tracemalloc.get_traced_memory()[1], self.cost
        tracemalloc.stop()
        scratch = min(inputs[0].shape[1], cost.tile) * cost.work_bytes
        measured.append(peak / (cost.shared_bytes + cost.thread_bytes + scratch))

    monkeypatch.setattr(path.PathOperation, "apply", traced)
    with dask.config.set(num_workers=1):
        function(design, values, missing="drop")
    assert max(measured) <= 1
