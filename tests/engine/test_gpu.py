"""What is particular to a GPU. `pytest --gpu` also puts the other tests' jobs on it."""

import numpy as np
import pytest
import zarr
from cases import assert_same_values, targets_for
from scipy import sparse

import fracdask
from fracdask import Design, FracdaskError, dry_run, fit, fit_cv, predict, score
from fracdask.engine import gpu
from fracdask.engine.plan import Demand
from fracdask.engine.protocols import Access
from fracdask.numerics.kernel import Cost

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4))
Y = targets_for(RNG, X, 700)
CUDA = {"device": "cuda"}


def why_none():
    try:
        gpu.this_card()
    except FracdaskError as error:
        return str(error)


NONE = why_none()
needs_gpu = pytest.mark.skipif(bool(NONE), reason="it needs an NVIDIA GPU and CuPy")


@pytest.mark.skipif(not NONE, reason="this machine has a GPU")
def test_without_one_the_error_comes_before_any_work(tmp_path, client):
    design = Design(X)
    for run in ({}, {"client": client}):
        with pytest.raises(FracdaskError, match='device="cuda" needs'):
            fit(design, Y, out=tmp_path / "out", **CUDA, **run)
    assert not design._factored
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(X, Y, penalty="lasso", **CUDA), "no GPU path for the lasso"),
        (lambda: fit_cv(X, Y, missing="drop", **CUDA), "no GPU path for missing"),
        (lambda: fracdask.influence(X, Y, of=0, fraction=1, **CUDA), "no GPU path for influence"),
        (lambda: fit(X, Y, device="gpu"), "'cpu', 'cuda'"),
    ],
)
def test_what_has_no_gpu_path_is_named(call, message):
    with pytest.raises(FracdaskError, match=message):
        call()


def test_tiles_shrink_to_fit_the_card():
    demand = Demand(10**6, [Access(14_400)], 28_000, Cost(3 * 10**8, 10**8, 10**5, 1e8, 448), False)
    large, small = (gpu.GpuPlan.of(gpu.Card("A", "", n * 10**9), demand) for n in (80, 8))
    assert large.tile > small.tile
    assert small.memory < 8e9
    with pytest.raises(FracdaskError, match="on the GPU, but the A has"):
        gpu.GpuPlan.of(gpu.Card("A", "", 10**9), demand)


@needs_gpu
@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, sparse.csr_array, lambda y: y.astype(">f4"), lambda y: y.astype("int16")],
)
def test_any_targets_give_the_hosts_result(form, monkeypatch):
    monkeypatch.setattr(gpu, "WIDEST_TILE", 300)
    monkeypatch.setattr("fracdask.numerics.gpu.copies.PIECE_BYTES", 4096)
    values, best = form(Y), fit_cv(X, Y, keep="compact")
    assert_same_values(fit(X, values, **CUDA), fit(X, values), 2e-5)
    assert_same_values(score(best, X, values, **CUDA), score(best, X, values), 2e-5)
    assert_same_values(predict(best, X, **CUDA), predict(best, X))


@needs_gpu
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", [(1500, 3000), (2500, 800)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-7)])
def test_large_designs_are_factored_there(rng, shape, standardize, dtype, tolerance):
    matrix = rng.normal(size=shape) / np.arange(1, shape[1] + 1) ** 0.4
    values, model = (
        targets_for(rng, matrix, 3000).astype(dtype),
        {"cv": 12, "fractions": [0.1, 0.6]},
    )
    ours, hosts = (
        fit_cv(Design(matrix, standardize=standardize), values, **model, **run)
        for run in (CUDA, {})
    )
    same = (ours.best_fraction == hosts.best_fraction).values
    assert same.mean() > 0.99
    assert_same_values(ours.isel(target=same), hosts.isel(target=same), tolerance)


@needs_gpu
def test_factors_go_to_the_card_once(rng, monkeypatch):
    from fracdask.numerics.gpu import copies

    matrix, shapes, upload = rng.normal(size=(50, 7)), [], copies.upload
    monkeypatch.setattr(copies, "upload", lambda host: shapes.append(host.shape) or upload(host))
    monkeypatch.setattr(gpu, "WIDEST_TILE", 100)
    fit(matrix, rng.normal(size=(50, 1000)), **CUDA)
    assert shapes.count((7, 50)) == shapes.count((7, 7)) == 1
    assert len(shapes) > 10


@needs_gpu
def test_a_worker_with_a_gpu_writes_a_store_that_the_host_resumes(tmp_path):
    stored = zarr.create_array(tmp_path / "y", data=Y, chunks=(60, 100))
    with fracdask.local_cluster(1, threads=2):
        assert "targets at once" in str(dry_run(fit_cv, X, stored, **CUDA))
        result = fit_cv(X, stored, out=tmp_path / "out", per_target=False, **CUDA)
    assert_same_values(result, fit_cv(X, Y, per_target=False))
    assert fit_cv(X, stored, out=tmp_path / "out", per_target=False).encoding["reused_blocks"]
    assert_same_values(fit_cv(X, stored, compute=False, **CUDA).compute(), fit_cv(X, Y))


@needs_gpu
def test_rounded_products_are_refused(monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    with pytest.raises(FracdaskError, match="CUPY_TF32"):
        fit(X, Y, **CUDA)
