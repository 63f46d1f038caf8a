"""What every operation promises of `out`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from cases import assert_same_values, snapshot
from jobs import CHUNK, OPERATIONS, X, assert_finishes_as_undisturbed, done_blocks, store, values

import fracdask
from fracdask import FracdaskError, fit, open_result
from fracdask.files.location import Location
from fracdask.store import lease
from fracdask.store.blocks import BlockStore
from fracdask.store.broadcast import load_operation

pytestmark = pytest.mark.usefixtures("narrow_blocks")
BLOCKS = 6


@pytest.fixture
def targets(tmp_path):
    return store(tmp_path / "y.zarr", BLOCKS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out [1].zarr"


@pytest.fixture
def interrupted(monkeypatch):
    """Run a job that fails when it is about to write its last pass's fourth block."""

    def run(job, *arguments, **options):
        commit = BlockStore.commit

        def failing(self, stage, block, operation, *rest):
            if block >= 3 and not operation.only_tallies:
                raise KeyboardInterrupt
            return commit(self, stage, block, operation, *rest)

        with monkeypatch.context() as patch, dask.config.set(num_workers=1):
            patch.setattr(BlockStore, "commit", failing)
            with pytest.raises(KeyboardInterrupt):
                job(*arguments, **options)

    return run


@pytest.mark.parametrize("name", OPERATIONS)
def test_threads_cluster_memory_and_store_agree(name, targets, out, client):
    job = OPERATIONS[name]
    expected = job(targets).compute()
    for run in (
        {"out": out},
        {"client": client},
        {"client": client.scheduler.address, "out": out, "overwrite": True},
    ):
        assert_finishes_as_undisturbed(job(targets, **run), expected)
    assert client.status == "running"
    assert job(targets, client=client, out=out).encoding["reused_blocks"] == BLOCKS


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_unfinished_store_is_refused_and_then_resumed(
    name, targets, out, interrupted, cli, monkeypatch
):
    job = OPERATIONS[name]
    expected = job(targets).compute()
    interrupted(job, targets, out=out)
    with pytest.raises(FracdaskError, match="unfinished: 3 of 6 blocks.*same job again"):
        open_result(out)
    assert "3 of 6 blocks" in cli("info", out)[1]
    for variable in xr.open_zarr(out).isel(target=slice(3 * CHUNK, None)).values():
        if "target" in variable.dims:
            assert (variable == -1 if variable.name == "status" else variable.isnull()).all()

    monkeypatch.setattr("fracdask.design.design.factor", None)  # it is not factored again
    result = job(targets, out=out)
    assert result.encoding["reused_blocks"] == 3
    assert_finishes_as_undisturbed(result, expected)


@pytest.mark.parametrize("name", ["fit", "compact", "cv", "shared", "score"])
def test_targets_rewritten_in_place_never_give_the_old_answer(name, targets, out):
    job = OPERATIONS[name]
    job(targets, out=out)
    before = snapshot(out)
    assert job(targets, out=out).encoding["reused_blocks"] == BLOCKS
    assert snapshot(out) == before
    zarr.open_array(targets, mode="r+")[3, 2 * CHUNK] += 1e-6
    result = job(targets, out=out)
    assert result.encoding["reused_blocks"] == BLOCKS - 1
    assert_finishes_as_undisturbed(result, job(targets).compute())


def test_a_new_shared_choice_redoes_every_block(targets, out, rng):
    first = OPERATIONS["shared"](targets, out=out).best_fraction.values[0]
    zarr.open_array(targets, mode="r+")[:, CHUNK:] = rng.normal(size=(40, 5 * CHUNK))
    assert (OPERATIONS["shared"](targets, out=out).best_fraction < first).all()


def test_flipped_singular_vectors_never_mix_in_a_compact_store(targets, out, monkeypatch):
    OPERATIONS["compact"](targets, out=out)
    (out / "rotated/c.2.0").unlink()
    eigh = np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda gram: (eigh(gram)[0], -eigh(gram)[1]))
    assert_same_values(OPERATIONS["compact"](targets, out=out).coef, fit(X, targets).coef)


def test_another_jobs_result_is_refused_and_unharmed(targets, out, tmp_path):
    fit(X, values(BLOCKS), out=out)
    before = snapshot(out)
    for design, other, model in [
        (X + 1e-9, values(BLOCKS), {}),
        (X, values(BLOCKS), {"fractions": 0.5}),
        (fracdask.Design(X, standardize=True), values(BLOCKS), {}),
        (X, values(BLOCKS, seed=2), {}),
        (X, targets, {}),
    ]:
        with pytest.raises(FracdaskError, match="overwrite=True"):
            fit(design, other, out=out, **model)
    for run in ({"fractions": 2}, {"memory": "1kB"}):
        with pytest.raises(FracdaskError):
            fit(X, targets, out=out, overwrite=True, **run)
    assert snapshot(out) == before


def test_overwrite_removes_only_what_fracdask_wrote(targets, out):
    fracdask.fit_cv(X, targets, out=out)
    (out / "notes.txt").write_text("mine")
    assert_same_values(fit(X, targets, out=out, overwrite=True), fit(X, targets))
    assert (out / "notes.txt").read_text() == "mine"
    assert not (out / "cv_score").exists()


def test_overwrite_never_touches_other_folders_or_inputs(targets, out, tmp_path):
    fitted = fracdask.fit_cv(X, targets, out=out)
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.jpg").write_text("cat")
    (tmp_path / "link").symlink_to(targets)
    before = snapshot(tmp_path)
    for path in ("photos", "photos/cat.jpg", "y.zarr", "y.zarr/inside", "link", "."):
        with pytest.raises(FracdaskError, match="not a fracdask result|overlaps the input"):
            fit(X, targets, out=tmp_path / path, overwrite=True)
    run = {"out": out, "overwrite": True}
    for call in (
        lambda: fracdask.predict(fitted, X, **run),
        lambda: fit(np.eye(5), (fitted.coef * 2).data.T, **run),
        lambda: fit(np.eye(5), xr.open_zarr(out).coef + 1, **run),
        lambda: fit(np.eye(5), out / "coef", **run),
    ):
        with pytest.raises(FracdaskError, match="overlaps the input"):
            call()
    assert snapshot(tmp_path) == before


def test_a_second_run_on_one_out_is_refused_while_the_first_lives(targets, out, monkeypatch):
    writing, go_on, commit = Event(), Event(), BlockStore.commit
    monkeypatch.setattr(
        BlockStore, "commit", lambda *a: (writing.set(), go_on.wait(), commit(*a))[2]
    )
    with ThreadPoolExecutor() as pool:
        first = pool.submit(fit, X, targets, out=out)
        writing.wait()
        try:
            for model in ({}, {"fractions": 0.5, "overwrite": True}):
                with pytest.raises(FracdaskError, match="Another run is writing"):
                    fit(X, targets, out=out, **model)
        finally:
            go_on.set()
    assert_same_values(first.result(), fit(X, targets))


def test_a_silent_lease_from_another_host_is_taken_over_and_fenced(targets, out, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.05)
    old = lease.Lease(Location(out), 0, "old")
    holder = {"token": "old", "host": "elsewhere", "pid": 1, "started": 0, "beat": time.time()}
    old.location.write(old.key, json.dumps(holder).encode())
    old.check()
    assert_same_values(fit(X, targets, out=out), fit(X, targets))
    with pytest.raises(FracdaskError, match="no longer holds"):
        old.check()


def test_a_beating_lease_from_another_host_is_respected(targets, out, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.3)
    hosts = iter(range(10**6))
    monkeypatch.setattr(lease, "_host", lambda: f"host{next(hosts)}")
    with lease.leased(Location(out)), pytest.raises(FracdaskError, match="Another run is writing"):
        fit(X, targets, out=out)


@pytest.mark.parametrize("damage", ["flip", "truncate", "empty", "delete"])
def test_a_damaged_chunk_raises_when_read_and_can_be_restored(targets, out, damage):
    fit(X, targets, out=out)
    chunk = out / "coef/c.0.2.0"
    data = bytearray(chunk.read_bytes())
    data[100] ^= 1
    chunk.write_bytes({"flip": data, "truncate": data[:50]}.get(damage, b""))
    if damage == "delete":
        chunk.unlink()
    else:
        with pytest.raises(ValueError, match="checksum"):
            xr.open_zarr(out).coef.compute()
    with pytest.raises(FracdaskError, match="coef/c.0.2.0 is (corrupt|missing)"):
        open_result(out).coef.compute()
    chunk.unlink(missing_ok=True)
    assert_same_values(fit(X, targets, out=out), fit(X, targets))


def test_stored_factors_cannot_name_outside_code(targets, out, interrupted):
    interrupted(fit, X, targets, out=out)
    outline = out / "_fracdask/operation.json"
    assert load_operation(Location(out)) is not None
    outline.write_text(json.dumps({"operation": {"module": "os", "class": "abort", "fields": {}}}))
    assert load_operation(Location(out)) is None
    assert_same_values(fit(X, targets, out=out), fit(X, targets))
    assert not outline.exists()


def test_large_chunks_of_odd_size_are_written_whole(rng, out, monkeypatch):
    monkeypatch.setattr("fracdask.engine.plan._preferred_width", lambda *_: 9001)
    matrix, many = rng.normal(size=(20, 13)), rng.normal(size=(20, 10_007))
    result = fit(matrix, many, out=out)
    assert len(result.coef.chunks[0]) > 1
    assert_same_values(xr.open_zarr(out), fit(matrix, many))
    assert done_blocks(out) == 2


def test_a_copy_made_by_xarray_opens(targets, out, tmp_path):
    part = fit(X, targets, out=out).isel(target=[9, 4]).drop_encoding()
    part.to_zarr(tmp_path / "copy", consolidated=False)
    xr.testing.assert_equal(open_result(tmp_path / "copy"), part)


def test_a_later_format_is_refused(targets, out):
    fit(X, targets, out=out)
    root = out / "zarr.json"
    root.write_text(root.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(FracdaskError, match="format version 99.*Upgrade"):
        open_result(out)
