"""A stored result is never lost to a job that fails, and never passes for another job's."""

import json
import os
import shutil
import tracemalloc

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from cases import assert_same_values, snapshot
from jobs import CHUNK, X, done_blocks, store, values
from scipy import sparse
from scipy.io import savemat

import fracdask
from fracdask import FracdaskError, FracdaskWarning, fit, fit_cv, open_result, open_targets
from fracdask.errors import ResourceError
from fracdask.numerics.checksums import column_checksums
from fracdask.store.blocks import BlockStore

pytestmark = pytest.mark.usefixtures("narrow_blocks")
Y = values(4)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def before_block_2(monkeypatch):
    """Do something once, when a job is about to write its third block."""

    def arrange(action):
        commit, pending = BlockStore.commit, [action]

        def hooked(self, stage, block, *rest):
            if block == 2 and pending:
                pending.pop()()
            return commit(self, stage, block, *rest)

        monkeypatch.setattr(BlockStore, "commit", hooked)
        monkeypatch.setattr("fracdask.engine.workers.core_count", lambda: 1)

    return arrange


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("fault", ["damaged", "nan", "staged"])
@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_old_result_outlives_a_job_that_fails_at_once(tmp_path, out, fault, on_cluster, client):
    lazy, before = fit(X, Y, out=out), snapshot(out)
    targets = np.where(np.arange(Y.shape[1]) == 9, np.nan, Y)
    if fault != "nan":
        chunks = (1, Y.shape[1]) if fault == "staged" else (len(Y), CHUNK)
        zarr.create_array(targets := tmp_path / "y", data=Y, chunks=chunks)
        (targets / "c/0/0").write_bytes(b"damaged")
    with pytest.raises(FracdaskError, match="cannot be decoded|has NaN"):
        fit(
            X,
            targets,
            missing="raise",
            out=out,
            overwrite=True,
            client=(on_cluster and client) or None,
        )
    assert snapshot(out) == before
    assert_same_values(lazy, fit(X, Y))


def test_the_old_result_stays_if_a_worker_cannot_reach_it(client):
    out = "memory://only-here/out"
    fit(X, Y, out=out)
    with pytest.raises(FracdaskError, match="worker must reach `out`"):
        fit(X, 2 * Y, out=out, overwrite=True, client=client)
    assert_same_values(open_result(out), fit(X, Y))


def test_an_interrupted_overwrite_resumes(out, before_block_2):
    fit(X, Y, out=out)
    before_block_2(interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit_cv(X, Y, out=out, overwrite=True)
    result = fit_cv(X, Y, out=out, overwrite=True)
    assert result.encoding["reused_blocks"] >= 2
    assert_same_values(result, fit_cv(X, Y))


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_a_command_interrupted_while_it_exports_resumes(cli, monkeypatch, flags):
    np.save("x.npy", X), np.save("y.npy", Y)
    exports = ["--export", "r2=r2.csv", "--export", "df=df.parquet"]
    command = ["fit", "x.npy", "y.npy", "--out", "out", *exports, *flags]
    with monkeypatch.context() as patch:
        patch.setattr("pyarrow.parquet.ParquetWriter", lambda *_: interrupt())
        assert cli(*command)[0] != 0
    assert os.path.exists("r2.csv")
    assert "4 of 4 blocks were already there" in cli(*command)[1]
    assert len(pd.read_parquet("df.parquet")) == 20 * Y.shape[1]
    assert flags or "r2.csv exists" in cli(*command)[2]


@pytest.mark.parametrize("name", ["y.csv", "./x.csv", "w.csv", "link.csv"])
def test_an_export_never_replaces_an_input(cli, tmp_path, name):
    np.savetxt("x.csv", X), np.savetxt("y.csv", Y[:, :9])
    pd.DataFrame({"w": np.ones(len(X))}).to_csv("w.csv", index=False)
    os.symlink("y.csv", "link.csv")
    before = snapshot(tmp_path)
    command = ["fit", "x.csv", "y.csv", "--sample-weight", "w.csv:w", "--out", "out", "--overwrite"]
    assert "would change the input" in cli(*command, "--export", f"r2={name}")[2]
    with pytest.raises(FracdaskError, match="would change the input"):
        fracdask.export(fit(X, "y.csv"), "r2", "y.csv", overwrite=True)
    assert snapshot(tmp_path) == before


def test_a_receipt_holds_only_for_its_own_job(tmp_path, out):
    fit(X[:, ::-1], Y, out=tmp_path / "other")
    fit(X, Y, out=out)
    for folder in ("coef", "_fracdask/receipts"):
        shutil.copytree(tmp_path / "other" / folder, out / folder, dirs_exist_ok=True)
    assert_same_values(fit(X, Y, out=out), fit(X, Y))


@pytest.mark.parametrize(
    "job",
    [
        lambda out: fit(X, pd.DataFrame(Y[:, :9]).add_prefix("g"), keep="compact", out=out),
        lambda out: fracdask.influence(X, Y[:, :9], of=0, alpha=1, out=out),
    ],
    ids=["compact", "influence"],
)
def test_any_deleted_file_is_restored(out, job):
    expected = job(out).load()
    for file in snapshot(out):
        file.unlink()
        xr.testing.assert_allclose(job(out).load(), expected)
        assert file.exists()


@pytest.mark.parametrize("summed", [False, True])
def test_corrected_sample_labels_redo_every_block(tmp_path, out, rng, monkeypatch, summed):
    monkeypatch.setattr("fracdask.run.execution.prefers_sums", lambda *_: summed)
    ids = np.array([f"s{i}" for i in range(200)], object)
    design, targets = pd.DataFrame(rng.normal(size=(200, 2)), ids), rng.normal(size=(200, 9))
    for labels in (rng.permutation(ids), ids):
        data = xr.Dataset({"y": (("sample", "gene"), targets)}, {"sample": labels})
        data.to_zarr(tmp_path / "y.zarr", mode="w", consolidated=False)
        result = fit(design, tmp_path / "y.zarr", out=out)
    assert (fracdask.dry_run(fit, design, tmp_path / "y.zarr").route == "summed") == summed
    assert_same_values(result, fit(design, targets))


@pytest.mark.parametrize("name", ["y.h5", "y.h5ad", "sparse.h5ad", "y.mat"])
def test_another_array_of_a_file_is_another_job(tmp_path, out, name):
    path, arrays = tmp_path / name, {"a": Y, "b": 2 * Y}
    if name == "y.h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif name == "y.mat":
        savemat(path, arrays)
    else:
        form = sparse.csc_matrix if "sparse" in name else np.asarray
        anndata.AnnData(Y, layers={k: form(v) for k, v in arrays.items()}).write_h5ad(path)
    fit(X, open_targets(path, variable="a"), out=out)
    with pytest.raises(FracdaskError, match="another job"):
        fit(X, open_targets(path, variable="b"), out=out)


def test_another_slice_or_edit_of_a_result_is_another_job(tmp_path, out):
    fitted = fit_cv(pd.DataFrame(X, columns=list("abcde")), Y, out=tmp_path / "fit")
    fracdask.predict(fitted.sel(regressor=["a"]), X[:, :1], out=out)
    for other in (
        fitted.sel(regressor=["b"]),
        fitted.assign(coef=2 * fitted.coef).isel(regressor=[0]),
    ):
        with pytest.raises(FracdaskError, match="overwrite=True"):
            fracdask.predict(other, X[:, :1], out=out)


def test_a_lazy_result_never_shows_its_successors_values(out):
    old = fit(X, Y, fractions=0.1, out=out)
    kept = old.persist()
    assert fit(X, Y, fractions=0.1, out=out).coef.data.name == old.coef.data.name
    new = fit(X, 3 * Y, fractions=0.1, out=out, overwrite=True)
    assert_same_values(new.coef - kept.coef, 2 * kept.coef)
    with pytest.raises(FracdaskError, match="has been replaced"):
        old.coef.compute()


@pytest.mark.parametrize("kind", ["npy", "zarr", "open_zarr", "from_zarr", "netcdf"])
def test_an_input_that_changes_leaves_the_job_unfinished(tmp_path, out, before_block_2, kind):
    data, path = xr.Dataset({"y": (("sample", "v"), Y)}).chunk(v=CHUNK), tmp_path / "y.zarr"
    if kind == "npy":
        np.save(path := tmp_path / "y.npy", Y), np.save(tmp_path / "new.npy", 2 * Y)
    elif kind == "netcdf":
        data.to_netcdf(path := tmp_path / "y.nc"), (2 * data).to_netcdf(tmp_path / "new.npy")
    else:
        data.to_zarr(path, consolidated=False)
    opened = {
        "open_zarr": lambda: xr.open_zarr(path, consolidated=False),
        "from_zarr": lambda: da.from_zarr(path / "y"),
        "netcdf": lambda: xr.open_dataset(path),
    }.get(kind, lambda: path)
    if path.is_file():
        before_block_2(lambda: os.replace(tmp_path / "new.npy", path))
    else:
        before_block_2(lambda: zarr.open_array(path / "y").set_basic_selection(..., 2 * Y))
    with pytest.raises(FracdaskError, match="changed or removed while"):
        fit(X, first := opened(), out=out)
    if kind == "netcdf":
        first.close()  # or xarray would go on reading the old file
    with pytest.raises(FracdaskError, match="unfinished"):
        open_result(out)
    assert_same_values(fit(X, opened(), out=out, overwrite=True), fit(X, 2 * Y))


@pytest.mark.parametrize("kind", ["end", "start", "hdf5", "open_zarr", "from_zarr"])
def test_absent_chunks_are_counted_wherever_they_are(tmp_path, kind):
    source, chunks = tmp_path / "y", (10, CHUNK)
    if kind == "hdf5":
        with h5py.File(source := tmp_path / "y.h5", "w") as file:
            file.create_dataset("y", Y.shape, "f8", chunks=chunks)[:30] = Y[:30]
    else:
        shards = {"shape": (20, 2 * CHUNK), "index_location": kind}
        array = zarr.open_group(source).create_array(
            "y", shape=Y.shape, dtype="f8", chunks=chunks, dimension_names=["sample", "v"],
            shards=shards if kind in ("start", "end") else None,
        )  # fmt: skip
        array[:30] = Y[:30]
        if kind == "open_zarr":
            source = xr.open_zarr(source, consolidated=False)
        elif kind == "from_zarr":
            source = da.from_zarr(source / "y")
    with pytest.warns(FracdaskWarning, match="4 chunks of the targets are not in their store"):
        assert fit(X, source).attrs["absent_chunks"] == 4


def test_a_virtual_dataset_needs_all_its_files(tmp_path):
    layout = h5py.VirtualLayout(Y.shape, "f8")
    for part, rows in enumerate([slice(0, 20), slice(20, 40)]):
        with h5py.File(tmp_path / f"{part}.h5", "w") as file:
            file["y"] = Y[rows]
        layout[rows] = h5py.VirtualSource(f"{part}.h5", "y", Y[rows].shape)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("y", layout)
    assert_same_values(fit(X, tmp_path / "all.h5"), fit(X, Y))
    (tmp_path / "1.h5").unlink()
    with pytest.raises(FracdaskError, match="virtual dataset.*'1.h5' is missing"):
        fit(X, tmp_path / "all.h5")


@pytest.mark.parametrize("opened", [str, da.from_zarr])
def test_a_store_that_the_workers_cannot_see_is_an_error(client, opened):
    with pytest.raises(FracdaskError, match="worker cannot see"):
        fit(X, opened(store(f"memory://only-here/{opened.__name__}", 2)), client=client)


@pytest.mark.parametrize("first", ["summed", "direct"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_blocks_are_reused_by_another_route(out, rng, monkeypatch, first, form):
    design = fracdask.Design(rng.normal(size=(300, 2)), sample_weight=np.arange(300) % 9)
    targets = form(rng.normal(size=(300, 3 * CHUNK)).astype("float32"))
    with monkeypatch.context() as patch:
        patch.setattr("fracdask.run.execution.prefers_sums", lambda *_: first == "summed")
        fit(design, targets, out=out)
    assert json.loads((out / "_fracdask/job.json").read_text())["summed"] == (first == "summed")
    monkeypatch.setattr("fracdask.run.execution.is_large_design", lambda *_: True)
    if first == "summed":
        monkeypatch.setattr("fracdask.run.routes.summed.Summed.if_it_fits", lambda *_: None)
    assert fracdask.dry_run(fit, design, targets, out=out).route != first
    assert fit(design, targets, out=out).encoding["reused_blocks"] == done_blocks(out) == 3


@pytest.mark.parametrize("seed", range(20))
def test_a_checksum_sees_any_change_and_no_layout(seed):
    rng = np.random.default_rng(seed)
    block = rng.integers(1, 9, (12, 3)).astype("float32") * 2.0 ** np.arange(12)[:, None]
    sums, (i, j) = column_checksums(block), rng.choice(12, 2, replace=False)
    for same in (np.asfortranarray(block), block.astype(int), sparse.csc_array(block)):
        assert (column_checksums(same) == sums).all()
    flipped, swapped = block.copy(), block.copy()
    flipped[[i, j]] *= -1
    swapped[[i, j]] = block[[j, i]] * 3
    for changed in (flipped, swapped, np.nextafter(block, 0)):
        assert (column_checksums(changed) != sums).all()


def test_folds_that_do_not_fit_are_refused_before_they_are_factored(rng):
    matrix = rng.normal(size=(3000, 300))
    tracemalloc.start()
    with pytest.raises(ResourceError, match="600 folds.*Raise `memory`"):
        fit_cv(fracdask.Design(matrix, tol=1e-9), matrix, cv=600, memory="750MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_labels_count_against_the_budget(out):
    names = [f"{number:0300}" for number in range(200_000)]
    targets = xr.DataArray(
        np.ones((5, len(names))), {"gene": np.array(names, object)}, ["s", "gene"]
    )
    assert fracdask.dry_run(fit, X[:5, :1], targets, out=out).memory_per_worker > 140e6
    with pytest.raises(ResourceError, match="the labels and the design 2"):
        fit(X[:5, :1], targets, out=out, memory="100MB")


def test_the_slower_factoring_of_an_ill_conditioned_design_is_budgeted(rng):
    matrix, targets = rng.normal(size=(4000, 400)), rng.normal(size=(4000, 9))
    ill = matrix[:, :200] @ np.diag(np.geomspace(1, 1e-7, 200)) @ matrix[:200]
    with pytest.raises(ResourceError, match="ill-conditioned design takes"):
        fit_cv(ill, targets, cv="loo", memory="2MB")
