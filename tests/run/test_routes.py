"""Large inputs take a first pass, so that no chunk is read twice and memory stays bounded."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import zarr
from cases import OPTIONS, assert_same_values, conditioned, options_for, targets_for
from scipy import sparse
from sklearn.model_selection import ShuffleSplit

from fracdask import Design, FracdaskWarning, dry_run, fit, fit_cv, score
from fracdask.files.location import Location
from fracdask.run.routes import summed


def peak_memory(call):
    call()  # loads the kernels
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("regressors", "route"), [(3, "summed"), (150, "staged")])
@pytest.mark.slow
def test_a_store_chunked_by_sample_is_read_once_within_the_budget(
    rng, tmp_path, monkeypatch, regressors, route
):
    matrix, values = rng.normal(size=(2000, regressors)), rng.standard_normal((2000, 20_000), "f4")
    path, budget = tmp_path / "y", values.nbytes // 4
    zarr.create_array(path, data=values, chunks=(2, 20_000), compressors=None)
    run = {"fractions": [0.5, 1], "memory": budget, "out": tmp_path / "out", "overwrite": True}
    plan = dry_run(fit, matrix, path, **run)
    assert (plan.route, plan.bytes_read) == (route, values.nbytes)
    keys, read = [], Location.read
    monkeypatch.setattr(
        Location, "read", lambda self, key, *a: keys.append(key) or read(self, key, *a)
    )
    result, peak = peak_memory(lambda: fit(matrix, path, **run))
    assert sum(key.startswith("c/") for key in keys) == 2 * 1000
    assert peak <= budget
    assert_same_values(result, fit(matrix, values, fractions=[0.5, 1]), 1e-5)


def test_scratch_files_are_removed_after_a_failure(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    (tmp_path / "tmp").mkdir()
    values = np.where(np.arange(9000) == 8000, np.nan, rng.normal(size=(200, 9000)))
    stored = zarr.create_array(tmp_path / "y", data=values, chunks=(1, 9000))
    matrix = rng.normal(size=(200, 40))
    assert dry_run(fit, matrix, stored, memory="20MB").route == "staged"
    with pytest.raises(ValueError, match="Target 8000"):
        fit(matrix, stored, memory="20MB", missing="raise")
    assert not list((tmp_path / "tmp").iterdir())


MODELS = [
    (fit, {}),
    (fit, {"alphas": [1, 300], "keep": "compact"}),
    (fit_cv, {"scoring": "r2"}),
    (fit_cv, {"scoring": "correlation", "groups": np.arange(3000) % 3}),
    (
        fit_cv,
        {"cv": ShuffleSplit(2, train_size=0.5, test_size=0.3, random_state=0), "per_target": False},
    ),
    (fit_cv, {"cv": "gcv"}),
]


@pytest.mark.filterwarnings("ignore:1 of 6 targets")
@pytest.mark.parametrize(("operation", "model"), MODELS)
@pytest.mark.parametrize("names", [(), ("intercept",), OPTIONS[1:], OPTIONS], ids="+".join)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 3e-5)])
def test_sums_over_samples_give_the_same_result(
    rng, monkeypatch, operation, model, names, dtype, tolerance
):
    matrix = np.column_stack([rng.normal(size=(3000, 6)) + 3, np.arange(3000) < 20])
    design = Design(matrix, **options_for(names, rng, matrix))
    values = (targets_for(rng, matrix, 6) + 1000 * ("intercept" not in names)).astype(dtype)
    values[:, 0], values[5, 1] = 0, np.nan
    if "intercept" not in names:
        values[:, 0] = 0.1
    expected = operation(design, values, **model)
    scores = score(expected, design, values)
    monkeypatch.setattr(summed, "LARGE_DESIGN_BYTES", 0)
    assert dry_run(operation, design, values, **model).route == "summed"
    result = operation(design, values, **model)
    assert_same_values(score(expected, design, values), scores, tolerance)
    names = [name for name in expected if name not in ("rotated", "coef_map")]
    assert_same_values(result[names], expected[names], tolerance)


def test_an_ill_conditioned_design_is_not_summed(rng, monkeypatch):
    monkeypatch.setattr(summed, "LARGE_DESIGN_BYTES", 0)
    assert dry_run(fit, conditioned(rng, 3000, 6, 1e7), np.ones((3000, 2))).route == "direct"


def test_very_many_samples_fit_a_budget_smaller_than_the_design(rng, tmp_path):
    matrix = rng.standard_normal((400_000, 50), "f4")
    np.save(tmp_path / "x.npy", matrix)
    values = sparse.random_array((400_000, 100), density=0.01, format="csr", dtype="f4", rng=rng)
    result, peak = peak_memory(lambda: fit(tmp_path / "x.npy", values, fractions=1, memory="200MB"))
    assert peak < matrix.nbytes
    centred = matrix - matrix.mean(axis=0, dtype=float)
    expected = np.linalg.solve(centred.T @ centred, (values.T @ centred).T)
    np.testing.assert_allclose(result.coef[0].T, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("operation", [fit, fit_cv])
def test_a_sparse_matrix_is_never_dense_as_a_whole(rng, operation):
    values = sparse.random_array((2000, 40_000), density=0.01, format="csr", dtype="f4", rng=rng)
    matrix = rng.normal(size=(2000, 3))
    _, peak = peak_memory(lambda: operation(matrix, values, fractions=0.5))
    assert peak < 2000 * 40_000 * 4 / 4


@pytest.mark.parametrize("names", [(), *((name,) for name in OPTIONS)], ids="+".join)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-5)])
@pytest.mark.parametrize("targets", [slice(None), slice(3, None)])
def test_sparse_targets_equal_dense_ones(rng, targets, names, dtype, tolerance):
    matrix = rng.normal(size=(300, 5))
    design = Design(matrix, **options_for(names, rng, matrix))
    values = sparse.random_array((300, 200), density=0.03, dtype=dtype, rng=rng).toarray()
    values[:, 0], values[:, 1], values[:, 2], values[7, 3] = 0, 7, 1e4 + values[:, 2], np.inf
    values[:, 4] *= 1e-12
    values = values[:, targets]
    entries = sparse.csc_array(values / 2)
    doubled = sparse.csc_array(
        (entries.data.repeat(2), entries.indices.repeat(2), 2 * entries.indptr), values.shape
    )
    for operation in (fit, partial(fit_cv, fractions=0.5)):
        with pytest.warns(FracdaskWarning):
            results = [operation(design, own) for own in (doubled, values)]
        # cv_r2 is 1 less a ratio, and so has the rounding of that ratio.
        ratios = (r.assign(cv_r2=1 - r.cv_r2) if "cv_r2" in r else r for r in results)
        assert_same_values(*ratios, tolerance)
    assert doubled.nnz == 2 * entries.nnz
