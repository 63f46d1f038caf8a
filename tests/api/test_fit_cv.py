import tracemalloc

import numpy as np
import pytest
import zarr
from cases import (
    DESIGNS,
    OPTIONS,
    assert_close,
    assert_same_values,
    one_hot,
    options_for,
    targets_for,
)
from oracle import Ridge
from refits import MSE, TOLERANCE, check_against_refits, fold_scores
from sklearn import model_selection as splitters
from sklearn.linear_model import RidgeCV

from fracdask import Design, FracdaskError, FracdaskWarning, fit, fit_cv, score
from fracdask.targets.formats.zarr import ZarrSource

OPTION_SETS = [(), *((name,) for name in OPTIONS), OPTIONS[1:], OPTIONS]


@pytest.mark.parametrize("scoring", [MSE, "r2", "correlation"])
@pytest.mark.parametrize("names", OPTION_SETS, ids="+".join)
@pytest.mark.parametrize("kind", DESIGNS)
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_scores_equal_a_refit_of_every_fold(rng, kind, names, scoring, dtype):
    matrix = DESIGNS[kind](rng)
    options, values = options_for(names, rng, matrix), targets_for(rng, matrix, 1).astype(dtype)
    splits = list(splitters.KFold(5).split(matrix))
    check_against_refits(matrix, values, options, splits, scoring, cv=5)


GROUPS = np.arange(60) * 3 // 60
SPLITTERS = {
    "shuffled": splitters.KFold(4, shuffle=True, random_state=0),
    "overlapping": splitters.ShuffleSplit(4, test_size=0.3, train_size=0.6, random_state=0),
    "time": splitters.TimeSeriesSplit(3, gap=2),
    "repeated": splitters.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    "each": splitters.LeaveOneOut(),
}


@pytest.mark.parametrize("name", SPLITTERS)
@pytest.mark.parametrize("kind", ["tall", "one_hot", "deficient"])
def test_scikit_learn_splitters(rng, name, kind):
    matrix = DESIGNS[kind](rng)
    options = options_for(["nuisance", "standardize"], rng, matrix)
    splits = list(SPLITTERS[name].split(matrix))
    check_against_refits(matrix, targets_for(rng, matrix, 1), options, splits, cv=SPLITTERS[name])


@pytest.mark.parametrize(
    ("cv", "splitter"), [(None, splitters.LeaveOneGroupOut()), (2, splitters.GroupKFold(2))]
)
def test_groups_with_their_own_drift(rng, cv, splitter):
    matrix, runs = DESIGNS["tall"](rng), one_hot(GROUPS)
    options = {"nuisance": np.hstack([runs, runs * np.arange(60)[:, None]])}
    splits, names = list(splitter.split(matrix, groups=GROUPS)), np.array(list("abc"))[GROUPS]
    check_against_refits(matrix, targets_for(rng, matrix), options, splits, cv=cv, groups=names)


def test_bootstrap_splits_repeat_rows(rng):
    matrix = DESIGNS["tall"](rng)
    draws = rng.integers(0, 60, (3, 60))
    splits = [(drawn, np.setdiff1d(np.arange(60), drawn)) for drawn in draws]
    check_against_refits(matrix, targets_for(rng, matrix), {}, splits)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("jitter", [1e-13, 1e-10, 1e-7, 1e-4])
def test_nearly_equal_eigenvalues(rng, dtype, jitter):
    matrix = DESIGNS["one_hot"](rng) + jitter * rng.normal(size=(60, 6))
    folds = np.arange(60) // 12
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)[:7]) for k in range(5)]
    check_against_refits(
        matrix, targets_for(rng, matrix).astype(dtype), {"intercept": False}, splits
    )


@pytest.mark.parametrize("scoring", [MSE, "r2", "correlation"])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_column_that_is_constant_in_training(rng, scoring, standardize):
    matrix = np.column_stack([rng.normal(size=(50, 3)), np.arange(50) < 4])
    splits = list(splitters.KFold(5).split(matrix))
    check_against_refits(
        matrix, targets_for(rng, matrix), {"standardize": standardize}, splits, scoring
    )


@pytest.mark.parametrize("scoring", ["r2", "correlation"])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_a_target_that_is_constant_in_a_fold_scores_0_there(rng, scoring, dtype):
    matrix, splits = rng.normal(size=(50, 3)), list(splitters.KFold(5).split(range(50)))
    y = np.where(np.arange(50) < 10, 0.7, targets_for(rng, matrix, 1)[:, 0]).astype(dtype)
    others = fold_scores(Ridge(matrix), y, [3], splits[1:], scoring)
    result = fit_cv(matrix, y, alphas=[3], scoring=scoring)
    assert result.cv_score.item() == pytest.approx(others.sum() / 5, abs=TOLERANCE[dtype])


@pytest.mark.parametrize(
    "names", [(), ("intercept",), ("nuisance",), ("penalty_weights",)], ids="+".join
)
@pytest.mark.parametrize("kind", ["tall", "wide", "deficient", "one_hot", "ill"])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_leave_one_out_equals_refits(rng, kind, names, dtype):
    matrix = DESIGNS[kind](rng)
    options, values = options_for(names, rng, matrix), targets_for(rng, matrix, 1).astype(dtype)
    check_against_refits(
        matrix, values, options, list(splitters.LeaveOneOut().split(matrix)), cv="loo"
    )


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("shape", [(700, 60), (90, 200)])
def test_weighted_leave_one_out_agrees_with_scikit_learn(rng, dtype, shape):
    matrix, weights = rng.normal(size=shape), rng.uniform(0.5, 2, shape[0])
    values, alphas = targets_for(rng, matrix, 70).astype(dtype), np.geomspace(0.1, 1e4, 30)
    scaled = matrix / Ridge(matrix, standardize=True, sample_weight=weights).scales
    peer = RidgeCV(alphas, alpha_per_target=True, store_cv_results=True).fit(
        scaled, values.astype(float), weights
    )
    result = fit_cv(
        Design(matrix, sample_weight=weights, standardize=True), values, alphas=alphas, cv="loo"
    )
    assert_close(result.cv_score, -peer.cv_results_.sum(axis=0).T / weights.sum(), TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kind", ["tall", "wide"])
def test_gcv_follows_its_formula(rng, kind, dtype):
    matrix, alphas = DESIGNS[kind](rng), [0.01, 5, 1e3]
    options, y = (
        options_for(OPTIONS[1:], rng, matrix),
        targets_for(rng, matrix, 1)[:, 0].astype(dtype),
    )
    oracle, samples = Ridge(matrix, **options), len(matrix)
    unpenalised = np.linalg.matrix_rank(oracle.confounds) + 2
    expected = [
        -np.sum(oracle.remainder((y - matrix @ oracle.solve(y, alpha))[:, None]) ** 2)
        / options["sample_weight"].sum()
        / (1 - (oracle.df(alpha) + unpenalised) / samples) ** 2
        for alpha in alphas
    ]
    result = fit_cv(Design(matrix, **options), y, alphas=[*alphas, 0], cv="gcv")
    assert_close(result.cv_score[:3, 0], expected, TOLERANCE[dtype])
    assert np.isfinite(result.cv_score).all()


NOISE_CVS = [
    {},
    {"cv": "loo"},
    {"cv": "gcv"},
    {"groups": np.arange(120) // 20},
    {"cv": SPLITTERS["overlapping"]},
]


@pytest.mark.parametrize("model", NOISE_CVS, ids=str)
@pytest.mark.parametrize("standardize", [False, True])
def test_pure_noise_scores_no_better_than_chance(rng, model, standardize):
    design = Design(
        rng.normal(size=(120, 500)), nuisance=rng.normal(size=(120, 24)), standardize=standardize
    )
    result = fit_cv(design, rng.normal(size=(120, 400)), fractions=[0, 0.1, 0.5, 1], **model)
    gain = 1 - result.cv_score / result.cv_score.sel(fraction=0)
    assert gain.mean("target").max() < 0.002
    assert result.cv_r2.median() < 0.01


def test_defaults_match_a_fine_alpha_grid_when_square(rng):
    matrix = rng.normal(size=(2201, 200))
    values = targets_for(rng, matrix, 100)
    new, old = slice(201, None), slice(201)
    default = score(fit_cv(matrix[old], values[old]), matrix[new], values[new]).r2
    grid = RidgeCV(np.geomspace(1e-2, 1e6, 200), alpha_per_target=True).fit(
        matrix[old], values[old]
    )
    errors = (grid.predict(matrix[new]) - values[new]) ** 2
    assert default.median() > np.median(1 - errors.mean(axis=0) / values[new].var(axis=0)) - 0.01


def test_the_whole_path_finds_fractions_off_the_list(rng):
    matrix = DESIGNS["ill"](rng)
    values, oracle = targets_for(rng, matrix, 20), Ridge(matrix)
    result = fit_cv(matrix, values)
    assert result.best_fraction.min() < 0.05
    for y, alpha, fraction, coef in zip(
        values.T, *(result[n].values for n in ("best_alpha", "best_fraction", "coef")), strict=True
    ):
        assert_close(coef, oracle.solve(y, alpha), 1e-8)
        assert oracle.length(coef) / oracle.length(oracle.solve(y, 0)) == pytest.approx(fraction)


def test_one_standard_error(rng):
    matrix = DESIGNS["many"](rng)
    result = fit_cv(
        matrix, targets_for(rng, matrix, 30), fractions=np.arange(20, 0, -1) / 20, select="1se"
    )
    best = result.isel(fraction=result.cv_score.argmax("fraction"))
    within = result.fraction.where(result.cv_score >= best.cv_score - best.cv_se)
    np.testing.assert_array_equal(result.best_fraction, within.min("fraction"))
    assert (result.best_fraction < best.fraction).any()


@pytest.mark.parametrize("select", ["best", "1se"])
@pytest.mark.parametrize("cv", [4, "loo"])
def test_one_shared_fraction_whatever_the_blocks(rng, tmp_path, select, cv):
    matrix, fractions = rng.normal(size=(24, 4)), [0.01, 0.2, 0.4, 0.6, 0.8, 1]
    values = np.hstack(
        [targets_for(rng, matrix, 5, 0.5), 1e3 * rng.normal(size=(24, 3)), np.ones((24, 1))]
    )
    splits = list(splitters.KFold(24 if cv == "loo" else cv).split(matrix))
    alphas = fit(matrix, values, fractions=[*fractions, 0]).alpha.values
    each = np.array(
        [fold_scores(Ridge(matrix), values[:, t], alphas[:, t], splits) for t in range(8)]
    )
    relative = (each[..., :-1] / -each[..., -1].mean(axis=1)[:, None, None]).mean(axis=0)
    mean, se = relative.mean(axis=0), relative.std(axis=0, ddof=1) / np.sqrt(len(splits))
    expected = fractions[np.argmax(mean >= mean.max() - (select == "1se") * se[mean.argmax()])]

    stored = zarr.create_array(tmp_path / "y", data=values.repeat(3000, axis=1), chunks=(24, 3000))
    model = {"fractions": fractions, "cv": cv, "select": select, "per_target": False}
    result = fit_cv(matrix, stored, out=tmp_path / "out", **model)
    assert result.encoding["blocks"] > 2
    assert np.unique(result.best_fraction).tolist() == [expected]
    assert_same_values(result.isel(target=slice(None, None, 3000)), fit_cv(matrix, values, **model))
    assert_close(result.coef[::3000], fit(matrix, values, fractions=expected).coef[0], 1e-9)


def test_shared_default_fractions_reach_lower(rng):
    result = fit_cv(rng.normal(size=(20, 2)), rng.normal(size=20), per_target=False)
    assert result.fraction.values[:5].tolist() == [0.001, 0.003, 0.01, 0.03, 0.05]
    assert "Optimistic" in result.cv_r2.comment


def test_a_nearly_perfect_float32_fit_keeps_its_tiny_error(rng):
    matrix = DESIGNS["many"](rng)
    values = targets_for(rng, matrix, 5, noise=1e-4).astype("float32")
    narrow, wide = (
        fit_cv(matrix, y).cv_score.sel(fraction=1) for y in (values, values.astype(float))
    )
    np.testing.assert_allclose(narrow, wide, rtol=1e-4)


@pytest.mark.parametrize("cv", [3, "loo", "gcv"])
@pytest.mark.parametrize("model", [{}, {"alphas": [1, 10]}, {"per_target": False}], ids=str)
def test_constant_and_bad_targets(rng, cv, model):
    values = np.column_stack([np.full(30, 4.0), np.full(30, np.nan), rng.normal(size=30)])
    with pytest.warns(FracdaskWarning):
        result = fit_cv(rng.normal(size=(30, 3)), values, cv=cv, **model)
    assert result.status.values.tolist() == [1, 2, 0]
    constant, bad = result.isel(target=0), result.isel(target=1)
    assert (constant.best_alpha, constant.cv_r2, constant.intercept) == (0, 0, 4)
    assert not constant.coef.any()
    assert all(bad[name].isnull().all() for name in result if name != "status")


def test_each_block_is_read_once(rng, tmp_path, monkeypatch):
    stored = zarr.create_array(tmp_path / "y", data=rng.normal(size=(30, 9000)), chunks=(30, 1000))
    widths, read = [], ZarrSource.read
    monkeypatch.setattr(
        ZarrSource, "read", lambda *a: widths.append(a[1][1].stop - a[1][1].start) or read(*a)
    )
    fit_cv(rng.normal(size=(30, 3)), stored, out=tmp_path / "out")
    assert sum(widths) == 9000


def test_memory_does_not_grow_with_samples_times_fractions(rng):
    matrix, values, peaks = rng.normal(size=(2000, 5)), rng.normal(size=(2000, 400)), []
    for count in (2, 2, 50):
        tracemalloc.start()
        fit_cv(matrix, values, fractions=np.linspace(0.1, 1, count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 2 * values.nbytes


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"cv": [([], [1])]}, "training set of split 0 is empty"),
        ({"cv": [([0, 1], [2]), ([0], [])]}, "test set of split 1 is empty"),
        ({"cv": [([0, 1], [1, 2])]}, "overlap"),
        ({"cv": [([0, 1], [12])]}, "0 to 11"),
        ({"cv": [1, 2]}, "pair"),
        ({"cv": []}, "1 to 10,000 splits"),
        ({"cv": 13}, "13 folds.*12 samples"),
        ({"cv": 1}, "Give 2 to 12"),
        ({"cv": 2.5}, "whole number"),
        ({"cv": "five"}, "not 'five'"),
        ({"cv": splitters.GroupKFold(2)}, "GroupKFold.*groups"),
        ({"groups": [1] * 12}, "single group"),
        ({"groups": [1, 2]}, "each of the 12"),
        ({"groups": [1, None] * 6}, "no label for sample 1"),
        ({"groups": [1, 2] * 6, "cv": 3}, "3 folds.*2 groups"),
        ({"groups": [1, 2] * 6, "cv": "loo"}, "groups"),
        ({"cv": 12, "scoring": "r2"}, "two samples in each test set"),
        ({"cv": "loo", "scoring": "correlation"}, "correlation"),
        ({"cv": "gcv", "select": "1se"}, "1se.*gcv"),
        ({"scoring": "accuracy"}, "scoring must be"),
    ],
)
def test_refused_before_any_computing(rng, model, message):
    design = Design(rng.normal(size=(12, 2)))
    with pytest.raises(FracdaskError, match=message):
        fit_cv(design, rng.normal(size=12), **model)
    assert "factors" not in vars(design)


@pytest.mark.parametrize("mean", [3, 10, 30])
def test_float32_scores_without_an_intercept_survive_a_large_mean(rng, mean):
    matrix = rng.normal(size=(200, 6)) + 3
    values = (targets_for(rng, matrix) + mean).astype("float32")
    check_against_refits(
        matrix, values, {"intercept": False}, list(splitters.KFold(5).split(matrix))
    )


def test_a_constant_nuisance_column_changes_nothing(rng):
    matrix, weights = DESIGNS["tall"](rng), rng.uniform(0.2, 3, 60)
    options = {"nuisance": np.full((60, 1), 0.1), "sample_weight": weights}
    splits = list(splitters.KFold(5).split(matrix))
    check_against_refits(matrix, targets_for(rng, matrix), options, splits)
