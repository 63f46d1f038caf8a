"""Labels come back as they went in, and still decide once a result is selected or sorted."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import assert_close, assert_same_values, targets_for

import fracdask
from fracdask import at_fractions, fit, fit_cv, open_result, predict, score, sensitivity
from fracdask.errors import InputError

RNG = np.random.default_rng(2)
X = RNG.normal(size=(30, 3)) + 5
Y = targets_for(RNG, X, 12)
NAMED = pd.DataFrame(Y, columns=[f"g{i}" for i in range(12)])
DAYS = pd.date_range("2020-03-27", periods=12)
LABELS = {
    "days": DAYS,
    "seconds": DAYS.as_unit("s"),
    "zone": DAYS.tz_localize("Europe/Berlin"),
    "offset": DAYS.tz_localize("+05:30"),
    "periods": DAYS.to_period("D"),
    "dates": pd.Index(DAYS.date),
    "durations": DAYS - DAYS[0],
    "360_day": xr.date_range("2020-02-25", periods=12, calendar="360_day"),
    "numbers": pd.RangeIndex(10, 22),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_keep_their_type_in_memory_and_in_a_store(tmp_path, kind):
    labels = LABELS[kind]
    for out in (None, tmp_path / "fit.zarr"):
        result = fit(X, pd.DataFrame(Y, columns=labels), out=out)
        assert result.indexes["target"].equals(labels)
        assert result.indexes["target"].dtype == labels.dtype
    assert_same_values(
        score(result, X, pd.DataFrame(Y, columns=labels).iloc[:, ::-1]), score(fit(X, Y), X, Y)
    )
    predict(fit(X, Y), pd.DataFrame(X[:12], labels), out=tmp_path / "predicted.zarr")
    assert open_result(tmp_path / "predicted.zarr").indexes["sample"].equals(labels)


@pytest.mark.parametrize("kind", LABELS)
def test_any_labels_can_be_exported_and_reported(tmp_path, kind):
    result = fit(X, pd.DataFrame(Y, columns=LABELS[kind]), fractions=[0.5, 1])
    fracdask.export(result, "r2", tmp_path / "r2.csv", fraction=1)
    fracdask.export(result, "r2", tmp_path / "r2.parquet", fraction=1)
    assert pd.read_csv(tmp_path / "r2.csv")["target"].nunique() == 12
    assert pd.read_parquet(tmp_path / "r2.parquet")["target"].nunique() == 12
    fracdask.write_report(result, tmp_path / "report.html")
    assert "position" in (tmp_path / "report.html").read_text()


def test_the_levels_of_a_multiindex_become_coordinates(tmp_path):
    columns = pd.MultiIndex.from_product([["left", "right"], range(6)], names=["side", "vertex"])
    result = fit(X, pd.DataFrame(Y, columns=columns), out=tmp_path / "fit.zarr")
    assert list(zip(result.side.values, result.vertex.values, strict=True)) == list(columns)


@pytest.mark.parametrize("pick", [slice(5, 10), slice(0, 5), [3, 3, 1]])
def test_a_selection_keeps_its_targets(tmp_path, pick):
    best = fit_cv(X, Y)
    scored = score(best.isel(target=pick), X, Y, out=tmp_path / "score.zarr")
    assert list(scored.target.values) == list(np.arange(12)[pick])
    assert_same_values(scored, score(best, X, Y).isel(target=pick))


def test_a_sorted_result_is_matched_by_label():
    best = fit_cv(X, NAMED)
    expected = sensitivity(X, NAMED, of=0, fraction=best)
    for fraction in (best.sortby("cv_r2"), best.best_fraction.to_series().sort_index()):
        assert_same_values(sensitivity(X, NAMED, of=0, fraction=fraction), expected)
    alphas = best.best_alpha.sortby(best.cv_r2)
    assert_same_values(
        sensitivity(X, NAMED, of=0, alpha=alphas), sensitivity(X, NAMED, of=0, alpha=best)
    )
    assert_same_values(
        score(best.sortby("cv_r2"), X, NAMED).sel(target=best.target), score(best, X, NAMED)
    )


def test_a_sorted_result_is_not_guessed_to_match_unlabelled_data():
    best = fit_cv(X, Y)
    with pytest.raises(InputError, match="targets.*were reordered.*sortby"):
        score(best.sortby("cv_r2"), X, Y)
    with pytest.raises(InputError, match="targets.*were reordered.*sortby"):
        sensitivity(X, Y, of=0, fraction=best.sortby("cv_r2"))
    with pytest.raises(InputError, match="regressors.*were reordered.*sortby"):
        predict(best.isel(regressor=[2, 0, 1]), X)


def test_selecting_regressors_leaves_the_intercept():
    compact = fit(X, Y, keep="compact")
    expected = fit(X, Y, fractions=0.3).intercept
    assert_close(at_fractions(compact.sel(regressor=[0]), 0.3).intercept, expected, 1e-9)


def test_a_sorted_result_with_names_is_not_guessed_to_match_unlabelled_data():
    named = pd.DataFrame(X, columns=["a", "b", "c"])
    best = fit_cv(named, NAMED)
    assert_same_values(score(best, X, Y), score(best, named, NAMED))
    with pytest.raises(InputError, match="targets.*were reordered"):
        score(best.sortby("cv_r2"), named, Y)
    with pytest.raises(InputError, match="regressors.*were reordered"):
        predict(best.sel(regressor=["b", "a", "c"]), X)


def test_targets_that_differ_by_a_space_stay_apart():
    targets = pd.DataFrame(Y[:, :3], columns=["Fos", "Jun", "Fos "])
    best = fit_cv(X, targets)
    assert_same_values(score(best, X, targets.iloc[:, ::-1]), score(best, X, targets))


def test_an_exact_fit_can_be_reported(tmp_path):
    fracdask.write_report(fit(X, X @ Y[:3], fractions=1), tmp_path / "report.html")
    assert "<img" in (tmp_path / "report.html").read_text()
