"""The noise ceiling, means of repeats, and residuals."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import assert_same_values
from numpy.testing import assert_allclose
from scipy import sparse, stats

from fracdask import (
    Design,
    fit,
    fit_cv,
    noise_ceiling,
    open_result,
    open_targets,
    predict,
    residuals,
    score,
)
from fracdask.errors import InputError


@pytest.mark.parametrize("share", [0, 0.1, 0.6])
@pytest.mark.parametrize("repeats", [[3] * 60, [1, 2, 6] * 20])
def test_the_ceiling_is_unbiased(rng, share, repeats):
    conditions = rng.permutation(np.repeat(np.arange(60), repeats))
    signal, noise = rng.normal(size=(60, 20_000))[conditions], rng.normal(size=(180, 20_000))
    found = noise_ceiling(share**0.5 * signal + (1 - share) ** 0.5 * noise + 50, conditions)
    of_means = share / (share + (1 - share) * np.mean(1 / np.array(repeats)))
    assert_allclose(found.explainable_variance.mean(), share, atol=0.015)
    assert_allclose(found.ceiling_r2.mean(), of_means, atol=0.015)


def test_conditions_are_matched_by_label(rng, cli):
    sheet = pd.DataFrame({"id": [f"s{i}" for i in range(24)], "image": list("abcdef") * 4})
    values = rng.normal(size=(24, 5))
    expected = noise_ceiling(values, sheet.image.to_numpy())
    genes = pd.DataFrame(values.T, columns=sheet.id).iloc[:, ::-1]
    assert_same_values(noise_ceiling(genes, sheet), expected)
    field = xr.DataArray(values.T, {"image": ("trial", sheet.image)}, ["voxel", "trial"])
    assert_same_values(noise_ceiling(field, "image"), expected)
    sheet.to_csv("sheet.csv", index=False)
    genes.to_csv("genes.csv")
    assert cli("ceiling", "genes.csv", "--conditions", "sheet.csv:image", "--out", "a.zarr")[0] == 0
    assert_same_values(open_result("a.zarr"), expected)
    with pytest.raises(InputError, match="occur more than once"):
        noise_ceiling(values, np.arange(24))
    with pytest.raises(InputError, match="`conditions` has 20 samples"):
        noise_ceiling(values, np.arange(20) % 2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, da.from_array])
def test_a_model_meets_the_mean_of_the_repeats(rng, form):
    labels, values = rng.permutation(list("abcdefghij") * 3), rng.poisson(2, (30, 4)).astype(float)
    design = pd.DataFrame(rng.normal(size=(10, 2)), list("jihgfedcba"))
    means = pd.DataFrame(np.log1p(values)).groupby(labels).mean()
    targets = open_targets(form(values), average=labels, transform="log1p")
    assert_same_values(fit(design, targets, compute=False).compute(), fit(design, means))
    best = fit_cv(design, means)
    assert_same_values(
        score(best, design[2:], targets, join="inner"), score(best, design[2:], means[:8])
    )


def test_runs_are_z_scored_before_they_are_averaged(rng):
    runs, matrix = [rng.normal(k, k, (20, 3)) for k in (1, 2, 5)], rng.normal(size=(20, 2))
    targets = open_targets(runs, zscore_runs=True, average=np.tile(np.arange(20), 3))
    assert_same_values(
        fit_cv(matrix, targets), fit_cv(matrix, np.mean(stats.zscore(runs, 1), axis=0))
    )


def test_an_unlabelled_design_needs_conditions_in_a_clear_order(rng):
    values, matrix = rng.normal(size=(8, 2)), rng.normal(size=(4, 1))
    expected = fit(matrix, (values[3::-1] + values[:3:-1]) / 2)
    assert_same_values(fit(matrix, open_targets(values, average=[3, 2, 1, 0] * 2)), expected)
    targets = open_targets(values, average=list("dcba") * 2)
    with pytest.raises(InputError, match="sorted order or as they first occur"):
        fit(matrix, targets)
    assert_same_values(fit(Design(matrix, sample_id=False), targets), expected)


@pytest.mark.parametrize("keep", ["coef", "compact"])
def test_residuals_are_the_targets_less_the_predictions(rng, keep):
    matrix, values = rng.normal(size=(30, 3)), rng.normal(size=(30, 4))
    result = fit(matrix, values, fractions=[0.5, 1], keep=keep)
    expected = values - predict(result, matrix)
    assert residuals(result, matrix, values).dims == expected.dims
    assert_allclose(residuals(result, matrix, values), expected, atol=1e-12)


@pytest.mark.parametrize("intercept", [True, False])
def test_residuals_lose_the_nuisance_as_scores_do(rng, intercept):
    matrix, values, weights = (
        rng.normal(size=(30, 3)),
        rng.normal(3, 1, (30, 4)),
        rng.uniform(size=30),
    )
    weights[0], nuisance = 0, rng.normal(size=(30, 2))
    design = Design(matrix, nuisance=nuisance, sample_weight=weights, intercept=intercept)
    best = fit_cv(design, values)
    left = residuals(best, design, values)
    assert left[0].isnull().all()
    assert_allclose(np.average(left[1:] ** 2, 0, weights[1:]), score(best, design, values).mse)
    values[5, 0], weights[5] = np.nan, 0
    without = Design(matrix, nuisance=nuisance, sample_weight=weights, intercept=intercept)
    assert_allclose(residuals(best, design, values)[:, 0], residuals(best, without, values)[:, 0])


def test_stored_residuals_are_the_targets_of_another_fit(rng, cli):
    matrix, values = rng.normal(size=(30, 3)), rng.normal(size=(30, 4))
    for name, array in (("a", matrix[:, :2]), ("b", matrix[:, 2:]), ("y", values)):
        np.save(name, array)
    assert cli("fit", "a.npy", "y.npy", "--cv", 3, "--out", "fit.zarr")[0] == 0
    assert cli("residuals", "fit.zarr", "a.npy", "y.npy", "--out", "left.zarr")[0] == 0
    assert (
        cli("nested", "b.npy", "left.zarr", "--keep", "predictions", "--out", "again.zarr")[0] == 0
    )
    left = values - predict(open_result("fit.zarr"), matrix[:, :2]).values
    assert_same_values(fit("b.npy", "left.zarr"), fit(matrix[:, 2:], left))


def test_numbered_names_need_a_labelled_design(rng):
    targets = open_targets(rng.normal(size=(24, 2)), average=[f"img{k}" for k in range(12)] * 2)
    with pytest.raises(InputError, match="not their counting order"):
        fit(Design(rng.normal(size=12), sample_id=False), targets)
