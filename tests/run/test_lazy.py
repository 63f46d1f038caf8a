import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from cases import assert_same_values
from scipy import sparse

import fracdask
from fracdask import FracdaskError, fit, fit_cv, predict, score
from fracdask.targets.formats.zarr import ZarrSource

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = X @ RNG.normal(size=(3, 1000)) + RNG.normal(size=(40, 1000))
RUNS = np.arange(40) // 20
AT = {"of": 0, "fraction": 0.5}
JOBS = {
    "fit": lambda y, **run: fit(X, y, fractions=[0.2, 1], **run),
    "compact": lambda y, **run: fit(X, y, keep="compact", **run),
    "lasso": lambda y, **run: fit(X, y, fractions=0.5, penalty="lasso", **run),
    "z-scored": lambda y, **run: fit(X, fracdask.open_targets(y, zscore_runs=RUNS), **run),
    "fit_cv": lambda y, **run: fit_cv(X, y, **run),
    "two passes": lambda y, **run: fit_cv(X, y, per_target=False, **run),
    "predict": lambda y, **run: predict(fit_cv(X, y, **run), X[:7], **run),
    "score": lambda y, **run: score(fit_cv(X, y, keep="compact", **run), X, y, **run),
    "sensitivity": lambda y, **run: fracdask.sensitivity(X, y, **AT, **run),
    "influence": lambda y, **run: fracdask.influence(X, y, **AT, **run),
    "direction": lambda y, **run: fracdask.directional_derivative(X, y, d_targets=y, **AT, **run),
}
pytestmark = pytest.mark.usefixtures("narrow_blocks")


@pytest.fixture
def stored(tmp_path):
    zarr.create_array(tmp_path / "y.zarr", data=Y, chunks=(40, 250))
    return tmp_path / "y.zarr"


@pytest.fixture
def reads(monkeypatch):
    """The first target of each read of a Zarr array."""
    firsts, read = [], ZarrSource.read
    monkeypatch.setattr(ZarrSource, "read", lambda *a: firsts.append(a[1][1].start) or read(*a))
    return firsts


@pytest.mark.parametrize("name", JOBS)
def test_nothing_is_read_before_compute_and_then_it_equals_the_eager_result(name, stored, reads):
    lazy = JOBS[name](stored, compute=False)
    assert dask.is_dask_collection(lazy)
    assert not reads
    assert_same_values(lazy.compute(), JOBS[name](Y))
    assert reads


@pytest.mark.parametrize("name", JOBS)
def test_on_a_cluster(name, stored, client):
    assert_same_values(JOBS[name](stored, compute=False).compute(scheduler=client), JOBS[name](Y))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame, da.from_array])
def test_from_memory(form):
    assert_same_values(fit_cv(X, form(Y), compute=False).compute(), fit_cv(X, Y))


def test_a_selection_computes_only_its_blocks(stored, reads):
    some = fit_cv(X, stored, compute=False).isel(target=[260, 270, 999]).compute()
    assert sorted(reads) == [250, 750]
    assert_same_values(some, fit_cv(X, Y[:, [260, 270, 999]]))


def test_it_composes_with_xarray_before_and_after():
    data = xr.DataArray(Y, dims=["time", "cell"])

    def study(data, **run):
        return fit(X, data - data.mean("cell"), **run).r2.mean("target")

    assert_same_values(study(data.chunk(cell=300), compute=False).compute(), study(data))


@pytest.mark.parametrize("compute", [True, False])
@pytest.mark.parametrize("name", ["fit", "z-scored", "two passes", "sensitivity"])
@pytest.mark.parametrize("chunks", [((40,), (125,) * 8), ((10,) * 4, (1000,))])
def test_a_lazy_input_is_loaded_once(name, compute, chunks):
    loads = []

    def load(block_info=None):
        loads.append(place := block_info[None]["array-location"])
        return Y[tuple(slice(*side) for side in place)]

    loaded = da.map_blocks(load, chunks=chunks, meta=np.empty((0, 0)))
    result = JOBS[name](loaded - loaded.mean(axis=1, keepdims=True), compute=compute).compute()
    assert len(loads) == loaded.npartitions
    assert_same_values(result, JOBS[name](Y - Y.mean(axis=1, keepdims=True)))


def test_a_bad_target_is_named_when_it_is_computed():
    values = pd.DataFrame(Y[:, :3], columns=list("abc")).assign(b=np.nan)
    lazy = fit(X, values, missing="raise", compute=False)
    with pytest.raises(FracdaskError, match="Target b has NaN"):
        lazy.compute()


@pytest.mark.parametrize("option", [{"out": "a"}, {"overwrite": True}, {"progress": True}])
def test_options_of_a_run_are_refused(option):
    with pytest.raises(FracdaskError, match="compute=False runs nothing"):
        fit(X, Y, compute=False, **option)


def test_a_stored_result_answers_what_one_in_memory_does(tmp_path):
    stored, held = fit_cv(X, Y, out=tmp_path / "out"), fit_cv(X, Y)
    assert stored.best_fraction.median() == held.best_fraction.median()
    assert stored.cv_r2.quantile(0.9).item() == pytest.approx(held.cv_r2.quantile(0.9).item())
    assert_same_values(*(r.where(r.cv_r2 > 0.5, drop=True) for r in (stored, held)))
    assert_same_values(*(r.sortby("cv_r2") for r in (stored, held)))


def test_a_saved_lazy_result_opens_and_its_report_reads_little(tmp_path, stored, reads):
    lazy = fit_cv(X, stored, keep="scores", compute=False)
    fracdask.write_report(lazy, tmp_path / "report.html")
    assert len(reads) == 4
    lazy.to_zarr(tmp_path / "copy", consolidated=False)
    assert_same_values(fracdask.open_result(tmp_path / "copy"), fit_cv(X, Y, keep="scores"))
