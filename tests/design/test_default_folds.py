"""Which folds a design gets, and that they can choose."""

import numpy as np
import pandas as pd
import pytest
from cases import assert_close, assert_same_values, one_hot, targets_for
from oracle import Ridge
from scipy.linalg import block_diag
from sklearn.model_selection import GroupKFold, KFold

from fracdask import Design, drift, fit, fit_cv, lagged, open_targets
from fracdask.design.folds import assign_folds
from fracdask.errors import InputError

RNG = np.random.default_rng(0)
RUNS = np.repeat(np.arange(6), [20, 24, 20, 18, 20, 22])
X = RNG.normal(size=(len(RUNS), 3))
Y = targets_for(RNG, X)
BY_RUN = [Y[run == RUNS] for run in range(6)]
JOINED = pd.concat([pd.DataFrame({"motion": X[:, 0] ** 2}), drift(RUNS, 1)], axis=1)
KNOWS_ITS_RUNS = {
    "runs": lambda: (Design(X, runs=RUNS), Y),
    "formula": lambda: (Design.from_formula("~ x", {"x": X[:, 0]}, runs=RUNS), Y),
    "drift": lambda: (Design(X, nuisance=drift(RUNS)), Y),
    "drift_and_motion": lambda: (Design(X, nuisance=JOINED), Y),
    "lagged": lambda: (lagged(X, [0, 1], RUNS), Y),
    "list": lambda: (X, BY_RUN),
    "zscore": lambda: (X, open_targets(Y, zscore_runs=RUNS)),
}


def folds_of(design, count=None, runs=None):
    design = design if isinstance(design, Design) else Design(design)
    return assign_folds(count, design.problem, runs, None).fold_of


@pytest.mark.parametrize("way", KNOWS_ITS_RUNS)
def test_runs_stay_whole_if_there_are_enough(way):
    inputs = KNOWS_ITS_RUNS[way]()
    default = fit_cv(*inputs)
    assert default.attrs["folds"] == "6, one for each run"
    assert_same_values(default, fit_cv(*inputs, groups=RUNS))
    assert_same_values(fit_cv(*inputs, cv=3), fit_cv(*inputs, groups=RUNS // 2))
    assert_same_values(fit_cv(*inputs, cv=7), fit_cv(*inputs, cv=KFold(7)))


def test_the_runs_of_lagged_follow_a_selection_or_are_forgotten():
    delayed = lagged(X, [0, 1], RUNS)
    assert list(Design(delayed.iloc[20:]).runs) == list(RUNS[20:])
    assert list(Design(delayed.iloc[:64]).runs) == list(RUNS[:64])
    assert Design(delayed.iloc[21:].reset_index(drop=True)).runs is None


@pytest.mark.parametrize("cv", [None, 7, KFold(5), "loo"])
@pytest.mark.parametrize("degree", [1, 2, 4])
def test_noise_stays_noise_under_a_drift_that_folds_cut(rng, cv, degree):
    own_drift = drift(np.repeat(np.arange(12), 120), degree).to_numpy()
    design = Design(rng.normal(size=(1440, 30)), nuisance=own_drift)
    best = fit_cv(design, rng.normal(size=(1440, 300)), cv=cv)
    assert best.cv_r2.max() < 0.06
    assert -best.cv_score.max("fraction").median() < 1.1


@pytest.mark.parametrize("cv", [5, "loo"])
def test_extrapolated_nuisance_is_projected_out_of_the_test_rows(cv):
    nuisance = drift(RUNS, 2).to_numpy(copy=True)
    nuisance[:, 1] += 30 * (np.arange(len(X)) == 7)
    splits = list(KFold(len(X) if cv == "loo" else cv).split(X))
    best = fit_cv(Design(X, nuisance=nuisance), Y[:, 0], alphas=[3.0], cv=cv)
    oracle = Ridge(X, nuisance=nuisance)
    scores = [oracle.fold_score(Y[:, 0], 3, *s, "neg_mean_squared_error") for s in splits]
    assert_close(best.cv_score, np.mean(scores), 1e-7)


CODINGS = {
    "formula": lambda groups: Design.from_formula("~ g", {"g": groups.astype(str)}),
    "one_hot": one_hot,
    "dummies": lambda groups: one_hot(groups)[:, 1:],
    "standardised": lambda groups: (one_hot(groups) - 0.2) / 0.4,
}


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("sizes", [[24] * 5, [12, 54, 54], [3] * 40])
def test_a_sorted_sheet_scores_like_a_shuffled_one(rng, coding, sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    values = 3 * rng.normal(size=(len(sizes), 200))[groups] + rng.normal(size=(120, 200))
    order = rng.permutation(120)
    best, shuffled = (fit_cv(CODINGS[coding](groups[r]), values[r]) for r in (slice(None), order))
    assert best.attrs["folds"] == "5, contiguous within each level"
    assert best.cv_r2.median() > shuffled.cv_r2.median() - 0.03
    assert best.best_fraction.median() > 0.85


def test_each_level_is_cut_into_contiguous_parts():
    assert list(folds_of(one_hot(np.repeat([0, 1, 2], 10)))) == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4] * 3


def test_runs_are_dealt_out_by_level_or_cut_if_each_is_a_level():
    runs = np.arange(120) // 10
    by_run = folds_of(one_hot(runs // 3), 3, runs)
    assert list(by_run) == list(runs % 3)
    assert list(folds_of(one_hot(runs), 5, runs)) == list(np.arange(120) % 10 // 2)


def test_rare_events_leave_a_time_series_in_one_piece(rng):
    starts, time = rng.integers(0, 590, 300), np.arange(600)[:, None]
    words = (time >= starts) & (time < starts + rng.integers(3, 10, 300))
    runs = np.arange(600) // 100
    assert list(folds_of(words, None, runs)) == list(runs)
    assert (folds_of(words) == np.arange(600) // 120).mean() > 0.8


@pytest.mark.parametrize("seed", range(30))
def test_no_fold_is_empty_or_holds_most_of_a_level(seed):
    rng = np.random.default_rng(seed)
    samples, count = rng.integers(12, 90), rng.integers(3, 8)
    levels = np.sort(rng.integers(0, rng.integers(2, 12), samples))
    sheet = {"a": levels.astype(str), "b": rng.integers(0, 2, samples).astype(str)}
    fold_of = folds_of(Design.from_formula("~ a + b", sheet), count)
    assert np.ptp(np.bincount(fold_of, minlength=count)) <= 1
    table = pd.crosstab(levels, fold_of)
    sizes = table.sum(axis=1)
    assert (table.max(axis=1) <= np.maximum(sizes / 2, np.ceil(sizes / count))).all()


@pytest.mark.parametrize("model", [{}, {"cv": 4}, {"groups": np.arange(180) // 60}])
@pytest.mark.parametrize("with_drift", [True, False])
def test_a_column_for_each_trial_leaves_no_fold_able_to_choose(rng, model, with_drift):
    response = np.arange(1, 6) / 5
    run = np.stack([np.convolve(np.arange(60) == 4 * k, response)[:60] for k in range(14)], 1)
    nuisance = drift(np.arange(180) // 60, 1) if with_drift else None
    design, values = Design(block_diag(run, run, run), nuisance=nuisance), rng.normal(size=180)
    with pytest.raises(InputError, match='No fold can choose.*cv="gcv"'):
        fit_cv(design, values, **model)
    assert fit_cv(design, values, cv="gcv").status == 0


def test_a_splitter_may_not_cut_groups():
    with pytest.raises(InputError, match="KFold has group '1' in both"):
        fit_cv(X, Y, cv=KFold(4), groups=RUNS)
    assert fit_cv(X, Y, cv=GroupKFold(4), groups=RUNS).attrs["folds"] == "4, from GroupKFold"


def test_shuffled_folds_follow_their_seed(cli, tmp_path):
    first, again, other = (fit_cv(X, Y, shuffle_seed=seed) for seed in (1, 1, 2))
    assert_same_values(first, again, 0)
    assert not np.allclose(first.cv_score, other.cv_score)
    with pytest.raises(InputError, match="no effect"):
        fit_cv(X, Y, cv="loo", shuffle_seed=1)
    np.save("x.npy", X), np.save("y.npy", Y)
    job = "design: x.npy\ntargets: y.npy\nmodel: {cv: 4, shuffle_seed: 1}\nrun: {out: b}"
    (tmp_path / "job.yaml").write_text(job)
    assert (
        "5, shuffled with seed 1"
        in cli("fit", "x.npy", "y.npy", "--shuffle-seed", 1, "--out", "a")[1]
    )
    assert "4, shuffled with seed 1" in cli("run", "job.yaml")[1]


def test_samples_of_weight_0_do_not_move_the_folds():
    counted = np.arange(len(X)) >= 40
    weighted = fit_cv(Design(X, sample_weight=counted), Y)
    assert_same_values(weighted, fit_cv(X[counted], Y[counted]))
    assert_same_values(fit(Design(X, sample_weight=counted), Y), fit(X[counted], Y[counted]))


@pytest.mark.parametrize("shared", [0, 1])
def test_conditions_that_each_run_has_for_itself_are_cut_within_runs(rng, shared):
    blocks, runs = (np.arange(200)[:, None] // 10 % 4 == [1, 3]), np.arange(800) // 200
    matrix = np.hstack([block_diag(*[blocks] * 4), rng.normal(size=(800, shared))])
    values = matrix[:, :8] @ rng.normal(3, 1, (8, 50)) + rng.normal(size=(800, 50))
    best = fit_cv(Design(matrix, nuisance=drift(runs)), values)
    assert best.attrs["folds"] == "5, contiguous within each run"
    assert best.best_fraction.min() > 0.9
    with pytest.raises(InputError, match="No fold can choose"):
        fit_cv(Design(matrix, nuisance=drift(runs)), values, groups=runs)


@pytest.mark.parametrize("kind", ["sum_codes", "genotype", "exposure"])
def test_other_sorted_columns_are_spread_too(rng, kind):
    matrix = {
        "sum_codes": np.vstack([np.eye(4), -np.ones(4)]).repeat(10, axis=0),
        "genotype": np.repeat([0, 1, 2], [40, 8, 2])[:, None],
        "exposure": np.append(np.zeros(43), rng.uniform(1, 2, 7))[:, None],
    }[kind]
    values = matrix @ rng.normal(0, 5, (matrix.shape[1], 99)) + rng.normal(size=(50, 99))
    assert fit_cv(matrix, values).best_fraction.median() > 0.9


@pytest.mark.parametrize("cosines", [8, 14])
def test_a_cosine_drift_that_folds_cut_does_not_swamp_the_scores(rng, cosines):
    one_run = np.cos(np.pi * np.outer(np.arange(200) + 0.5, range(cosines)) / 200)
    design = Design(rng.normal(size=(1600, 8)), nuisance=block_diag(*[one_run] * 8))
    values = design.to_frame().to_numpy() @ rng.normal(size=(8, 50)) + rng.normal(size=(1600, 50))
    best = fit_cv(design, values, fractions=[0.5, 1])
    assert 0.85 < -best.cv_score.sel(fraction=1).median() < 1.1
    assert (best.best_fraction == 1).all()


def test_four_samples_make_four_folds():
    assert fit_cv(X[:4, 0], Y[:4]).attrs["folds"] == "4, contiguous"
