"""Transforms of counts, alone and on some of the samples."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from formats import FORMATS, SAMPLES, X, Y
from numpy.testing import assert_allclose
from scipy import sparse

from fracdask import Design, dry_run, fit, fit_cv, open_targets, score
from fracdask.errors import InputError

USED = np.arange(60) % 7 != 3
DESIGN = pd.DataFrame(np.where(USED[:, None], X, np.nan), SAMPLES)


def log_cpm(counts):
    counts = np.asarray(counts, float)
    return np.log2(1 + 1e6 * counts / np.nansum(counts, axis=1, keepdims=True))


def assert_fits(result, design, values):
    expected = np.linalg.lstsq(np.column_stack([design, np.ones(len(design))]), values)[0][:-1]
    assert_allclose(result.coef.sel(fraction=1), expected.T, atol=2e-5)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_log_cpm_of_some_samples(name, tmp_path):
    targets = open_targets(FORMATS[name](tmp_path), transform="log_cpm")
    result = fit(Design(DESIGN, missing="drop"), targets, fractions=1)
    assert_fits(result, X[USED], log_cpm(Y[USED]))


@pytest.mark.parametrize("name", ["h5ad_csr", "nifti_runs", "dask_by_sample", "csc", "zarr_tiles"])
@pytest.mark.parametrize(("transform", "by_hand"), [("log1p", np.log1p), ("log_cpm", log_cpm)])
def test_on_a_cluster_and_lazily(name, transform, by_hand, tmp_path, client):
    targets = open_targets(FORMATS[name](tmp_path), transform=transform)
    for run in ({"client": client, "out": tmp_path / "out"}, {"compute": False}):
        result = fit(Design(DESIGN, missing="drop"), targets, fractions=1, **run)
        assert_fits(result, X[USED], by_hand(Y[USED]))


def test_a_lazy_result_reads_no_totals_yet():
    def unread(block):
        raise AssertionError

    lazy = da.from_array(Y, (20, 40)).map_blocks(unread, meta=Y[:0, :0])
    assert fit(X, open_targets(lazy, transform="log_cpm"), compute=False).coef.chunks


def test_sparse_counts_are_summed_as_they_stream(rng):
    counts = sparse.random_array((60_000, 30), density=0.05, rng=rng, format="lil") * 50
    counts[:, 0] = 1
    x = rng.normal(size=(60_000, 2))
    x[::3] = np.nan
    targets, used = open_targets(counts.tocsr(), transform="log_cpm"), ~np.isnan(x[:, 0])
    design = Design(x, missing="drop")
    assert dry_run(fit_cv, design, targets).route == "summed"
    expected = fit_cv(x[used], log_cpm(counts.toarray()[used]))
    assert_allclose(fit_cv(design, targets).cv_score, expected.cv_score, rtol=1e-8)


def test_totals_are_of_all_targets_but_not_of_gaps():
    counts, mask = Y.astype(float), np.arange(120) > 50
    counts[4, 2] = np.nan
    result = fit(X, open_targets(counts, mask=mask, transform="log_cpm"), fractions=1)
    assert_fits(result, X, log_cpm(counts)[:, mask])


def test_score_transforms_again():
    best = fit_cv(X[:40], open_targets(Y[:40], transform="log_cpm"))
    expected = score(fit_cv(X[:40], log_cpm(Y[:40])), X[40:], log_cpm(Y[40:]))
    assert_allclose(score(best, X[40:], Y[40:]).mse, expected.mse, rtol=1e-3)
    with pytest.raises(InputError, match='had transform="log_cpm"'):
        score(best, X[40:], open_targets(Y[40:], transform="log1p"))


def test_what_is_no_count_is_named():
    for transform in ("log1p", "log_cpm"):
        with pytest.raises(InputError, match="is for counts, but the targets hold -0.5"):
            fit(X, open_targets(Y - 0.5, transform=transform))
    empty = pd.DataFrame(Y * (np.arange(60) != 9)[:, None], SAMPLES)
    with pytest.raises(InputError, match="Sample 's9' has a total of 0"):
        fit(Design(DESIGN, missing="drop"), open_targets(empty, transform="log_cpm"))
    with pytest.raises(InputError, match="transform must be one of"):
        open_targets(Y, transform="log")


def test_a_sample_of_weight_0_may_be_empty():
    weights = np.arange(60) != 9
    targets = open_targets(Y * weights[:, None], transform="log_cpm")
    assert_fits(
        fit(Design(X, sample_weight=weights), targets, fractions=1), X[weights], log_cpm(Y[weights])
    )


def test_totals_are_of_genes_alone():
    table, design = pd.DataFrame(Y, SAMPLES).add_prefix("g"), pd.DataFrame(X, SAMPLES)
    for untidy in (table.assign(Total=table.sum(axis=1)), table.assign(__no_feature=Y[:, 0] + 9).T):
        result = fit(design, open_targets(untidy, transform="log_cpm"), fractions=1)
        assert_fits(result, X, log_cpm(Y))
    with pytest.raises(InputError, match="were of 120 targets"):
        score(result.isel(target=[0, 1]), design, table.iloc[:, :2] + 1)
