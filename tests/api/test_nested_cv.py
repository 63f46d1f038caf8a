"""`nested_cv` against an outer loop of `fit_cv` and `predict`."""

import numpy as np
import pandas as pd
import pytest
from cases import assert_same_values
from numpy.testing import assert_allclose
from oracle import project_out
from scipy import sparse
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit

from fracdask import Design, FracdaskWarning, drift, fit_cv, nested_cv, predict
from fracdask.errors import InputError

RUNS = np.arange(80) // 20


def data(rng, columns=6):
    matrix = rng.normal(size=(80, columns)) * np.linspace(1, 3, columns)
    return matrix, matrix[:, :3] @ rng.normal(size=(3, 7)) + 3 * rng.normal(size=(80, 7)) + 5


def looped(make, values, splits, groups=None, **model):
    predicted, fits = np.full(values.shape, np.nan), []
    for train, test in splits:
        own = None if groups is None else groups[train]
        fits.append(fit_cv(make(train), values[train], groups=own, **model))
        predicted[test] = predict(fits[-1], make(test))
    return predicted, fits


def check(result, values, predicted, fits, weights=None, nuisance=None, tolerance=1e-8):
    assert_allclose(result.prediction, predicted, rtol=tolerance, atol=tolerance)
    assert_allclose(result.best_fraction, [own.best_fraction for own in fits], atol=tolerance)
    for target, (y, p) in enumerate(zip(values.T, predicted.T, strict=True)):
        rows = np.isfinite(y + p)
        roots = np.sqrt(np.ones(80) if weights is None else weights)[rows]
        confounds = np.column_stack([np.ones(80), *([] if nuisance is None else [nuisance])])
        y, p = y[rows] * roots, p[rows] * roots
        a, b = (project_out(confounds[rows] * roots[:, None], own) for own in (y, p))
        error = np.sum((y - p if nuisance is None else a - b) ** 2)
        expected = 1 - error / (a @ a), a @ b / np.sqrt(a @ a * (b @ b)), error / (roots @ roots)
        found = [result[name][target] for name in ("r2", "correlation", "mse")]
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("columns", [6, 150])
@pytest.mark.parametrize(
    "model",
    [
        {},
        {"cv": "gcv"},
        {"cv": 3, "select": "1se", "scoring": "correlation"},
        {"per_target": False, "select": "1se"},
        {"alphas": [1, 100, 1e4], "scoring": "r2"},
        {"penalty": "lasso", "fractions": [0.1, 0.5]},
    ],
)
def test_it_equals_a_loop(rng, columns, model):
    matrix, values = data(rng, columns)
    result = nested_cv(matrix, values, outer=4, keep="predictions", **model)
    check(
        result, values, *looped(lambda rows: matrix[rows], values, KFold(4).split(matrix), **model)
    )


@pytest.mark.parametrize("model", [{}, {"band_weights": "single", "per_target": False}])
def test_bands_weights_and_nuisance_with_whole_runs(rng, model):
    (matrix, values), weights, trend = data(rng), rng.uniform(0.5, 2, 80), drift(RUNS, 1).to_numpy()

    def make(rows):
        bands = {"a": matrix[rows, :2], "b": matrix[rows, 2:]}
        return Design.from_bands(
            bands, nuisance=trend[rows], sample_weight=weights[rows], runs=RUNS[rows]
        )

    result = nested_cv(make(slice(None)), values, keep="predictions", **model)
    predicted, fits = looped(make, values, KFold(4).split(matrix), **model)
    check(result, values, predicted, fits, weights, trend)
    assert_allclose(result.band_weight, [own.band_weight for own in fits])
    assert result.attrs["folds"] == "outer: 4, one for each run; inner: 3, one for each run"


def test_a_formula_is_centred_on_the_training_rows(rng):
    matrix, values = data(rng)
    table = pd.DataFrame({"x": matrix[:, 0] + RUNS, "g": rng.choice(list("abc"), 80)})
    result = nested_cv(
        Design.from_formula("~ x * g", table), values, groups=RUNS, keep="predictions"
    )

    def make(rows):
        return Design.from_formula("~ x * g", table.iloc[rows])

    check(result, values, *looped(make, values, KFold(4).split(matrix), RUNS))


def test_gaps_and_samples_that_no_fold_tests(rng):
    matrix, values = data(rng)
    values[[3, 50, 70], [0, 0, 2]] = np.nan
    outer = TimeSeriesSplit(3)
    result = nested_cv(matrix, values, outer=outer, missing="drop", keep="predictions")
    check(
        result,
        values,
        *looped(lambda rows: matrix[rows], values, outer.split(matrix), missing="drop"),
    )
    with pytest.warns(FracdaskWarning, match="2 non_finite"):
        flagged = nested_cv(matrix, values, outer=outer)
    assert list(np.isnan(flagged.r2.values)) == [True, False, True, *[False] * 4]


def test_float32_and_sparse_targets(rng):
    matrix, values = data(rng)
    values *= values > 8
    found = nested_cv(matrix, sparse.csr_array(values.astype("f4")), fractions=[0.3, 0.9])
    assert_allclose(found.r2, nested_cv(matrix, values, fractions=[0.3, 0.9]).r2, atol=1e-5)


@pytest.mark.parametrize("banded", [False, True])
def test_noise_scores_no_more_than_0(rng, banded):
    matrix, noise = rng.normal(size=(80, 12)), rng.normal(size=(80, 400))
    design = Design.from_bands({"a": matrix[:, :4], "b": matrix[:, 4:]}) if banded else matrix
    assert nested_cv(design, noise).r2.mean() < 0 < fit_cv(design, noise).cv_r2.mean()


def test_shared_factorings_are_made_once(rng, monkeypatch):
    from fracdask.numerics.ridge import folds

    calls, factor = [], folds.factor
    monkeypatch.setattr(folds, "factor", lambda *a, **k: calls.append(1) or factor(*a, **k))
    nested_cv(*data(rng), groups=np.arange(80) // 16)
    assert len(calls) == 5 * 4 // 2


def test_two_runs_that_are_left_stay_whole(rng):
    matrix, values = data(rng)
    result = nested_cv(Design(matrix, runs=np.arange(80) % 3), values)
    assert result.attrs["folds"].endswith("inner: 2, one for each run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outer": ShuffleSplit(5, test_size=0.5)}, "more than once"),
        ({"outer": "gcv"}, "outer must be"),
        ({"outer": 200}, "For `outer`"),
        ({"cv": [(range(9), range(9, 20))]}, "cv cannot be a list"),
        ({"groups": RUNS, "outer": [(range(30), range(30, 80))]}, "group '1' in both"),
        ({"groups": RUNS // 2}, "outer fold 0: groups has a single group"),
        ({"keep": "coef"}, "keep must be one of"),
    ],
)
def test_what_cannot_be_nested_is_named(rng, options, message):
    with pytest.raises(InputError, match=message):
        nested_cv(*data(rng), **options)


def test_stored_on_a_cluster_and_lazily(rng, client, tmp_path, narrow_blocks):
    matrix, values = data(rng)[0], rng.normal(size=(80, 600))
    model = {"groups": RUNS, "keep": "predictions", "per_target": False}
    expected = nested_cv(matrix, values, **model)
    assert_same_values(nested_cv(matrix, values, compute=False, **model).compute(), expected)
    for reused in (0, 3):
        stored = nested_cv(matrix, values, out=tmp_path / "out", client=client, **model)
        assert_same_values(stored, expected)
        assert stored.encoding["reused_blocks"] == reused
