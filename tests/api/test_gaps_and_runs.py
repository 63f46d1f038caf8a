import dask.array as da
import numpy as np
import pandas as pd
import pytest
from cases import OPTIONS, assert_close, assert_same_values, options_for, targets_for
from scipy.stats import zscore
from sklearn.model_selection import KFold

from fracdask import (
    Design,
    FracdaskError,
    FracdaskWarning,
    drift,
    fit,
    fit_cv,
    lagged,
    open_targets,
)
from fracdask.operations import path


def alone(matrix, options, rows):
    per_sample = {
        name: options[name][rows] for name in ("nuisance", "sample_weight") if name in options
    }
    return Design(matrix[rows], **options | per_sample)


@pytest.mark.parametrize("names", [(), OPTIONS[1:]], ids="+".join)
@pytest.mark.parametrize("cv", [None, 4, "loo", "gcv"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 2e-5)])
def test_drop_equals_fitting_each_target_alone(rng, names, cv, dtype, tolerance):
    matrix = rng.normal(size=(48, 5))
    options, values = options_for(names, rng, matrix), targets_for(rng, matrix, 5).astype(dtype)
    values[[3, 20], 1], values[[3, 20], 2], values[:12, 3], values[40, 4] = (
        np.nan,
        np.nan,
        np.nan,
        np.inf,
    )
    operation, model = (fit, {}) if cv is None else (fit_cv, {"cv": cv})
    result = operation(Design(matrix, **options), values, missing="drop", **model)
    for target, y in enumerate(values.T):
        rows = np.isfinite(y)
        if cv == 4:
            splits = [
                [np.isin(np.arange(48), part)[rows] for part in split]
                for split in KFold(4).split(y)
            ]
            model = {"cv": [split for split in splits if split[1].any()]}
        expected = operation(alone(matrix, options, rows), y[rows], **model)
        assert_same_values(result.isel(target=[target]).drop_vars("n_samples"), expected, tolerance)
        assert result.n_samples[target] == rows.sum()


def test_targets_with_the_same_gaps_share_their_factors(rng, monkeypatch):
    values, calls, factor = rng.normal(size=(30, 900)), [], path.factor
    values[0, ::2], values[1, ::3] = np.nan, np.nan
    monkeypatch.setattr(path, "factor", lambda problem: calls.append(1) or factor(problem))
    assert (fit(rng.normal(size=(30, 3)), values, missing="drop").status == 0).all()
    assert len(calls) == 3


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"per_target": False, "select": "1se"},
        {"cv": "loo", "per_target": False, "select": "1se"},
    ],
)
def test_too_few_samples_get_their_status(rng, tmp_path, client, model):
    values = rng.normal(size=(20, 4))
    values[:, 0], values[1:, 1], values[:5, 2] = np.nan, np.nan, np.nan
    with pytest.warns(FracdaskWarning, match="2 too_few_samples"):
        result = fit_cv(
            rng.normal(size=(20, 2)),
            values,
            missing="drop",
            out=tmp_path / "o",
            client=client,
            **model,
        )
    assert result.status.values.tolist() == [3, 3, 0, 0]
    assert result.coef.notnull().values.all(axis=1).tolist() == [False, False, True, True]


def test_drop_with_compact_is_refused():
    with pytest.raises(FracdaskError, match="drop.*compact"):
        fit(np.eye(3), np.eye(3), missing="drop", keep="compact")


@pytest.mark.parametrize("container", [np.asarray, lambda v: da.from_array(v, chunks=(40, 2))])
def test_zscoring_within_runs(rng, container):
    matrix, values, runs = (
        rng.normal(size=(40, 3)),
        1e4 + rng.normal(size=(40, 4)),
        np.repeat(["b", "a"], [15, 25]),
    )
    values[:15, 0], values[3, 1] = 0.1, np.nan
    expected = np.vstack(
        [zscore(values[rows, 1:], nan_policy="omit") for rows in (slice(15), slice(15, 40))]
    )
    expected = np.column_stack([np.append(np.zeros(15), zscore(values[15:, 0])), expected])
    for targets in (
        open_targets(container(values), zscore_runs=runs),
        open_targets([container(values[:15]), values[15:]], zscore_runs=True),
    ):
        assert_same_values(
            fit(matrix, targets, missing="drop"), fit(matrix, expected, missing="drop")
        )


def test_lags_stop_at_the_ends_of_runs():
    delayed = lagged(pd.DataFrame({"a": [1, 2, 3, 4, 5]}), [0, 1, -1, 9], runs=[1, 1, 1, 2, 2])
    assert delayed.to_dict("list") == {
        "a_lag0": [1, 2, 3, 4, 5],
        "a_lag1": [0, 1, 2, 0, 4],
        "a_lag-1": [2, 3, 0, 5, 0],
        "a_lag9": [0] * 5,
    }


def test_drift_spans_each_runs_polynomials():
    runs, time = np.repeat([7, 3], [6, 9]), np.arange(15.0)
    basis, curve = drift(runs, 2).to_numpy(), np.where(runs == 7, time**2, 3 - time)
    assert basis.shape == (15, 6)
    assert_close(basis @ np.linalg.lstsq(basis, curve)[0], curve, 1e-12)
    with pytest.raises(FracdaskError, match="each of the 4 samples"):
        lagged(np.ones(4), [0], runs)
