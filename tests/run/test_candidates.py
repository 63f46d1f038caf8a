"""Where a search's candidates are factored and kept."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from cases import assert_same_values
from jobs import CHUNK, SAMPLES, store, values
from servers import Minio

import fracdask
from fracdask import Design, FracdaskError, dry_run, fit_cv
from fracdask.api import bands
from fracdask.operations.band_search import BandSearch
from fracdask.targets.formats.zarr import ZarrSource

RNG = np.random.default_rng(0)
BANDS = {"a": RNG.normal(size=(SAMPLES, 3)), "b": RNG.normal(size=(SAMPLES, 50))}
DESIGN, BLOCKS = Design.from_bands(BANDS), 3
pytestmark = pytest.mark.usefixtures("narrow_blocks")


@pytest.fixture
def factored(monkeypatch):
    calls, factor = [], bands.factor
    monkeypatch.setattr(bands, "factor", lambda problem: calls.append(1) or factor(problem))
    return calls


@pytest.fixture(params=["held", "read in turn"])
def place(request, monkeypatch):
    if request.param != "held":
        monkeypatch.setattr("fracdask.run.candidates.HELD_SHARE", 0)
    return request.param


@pytest.mark.parametrize("stored", [False, True])
def test_each_is_factored_once_and_the_targets_are_read_once(
    tmp_path, monkeypatch, factored, place, stored
):
    targets, run = store(tmp_path / "y", BLOCKS), {"out": tmp_path / "out"} if stored else {}
    plan = dry_run(fit_cv, DESIGN, targets, **run)
    assert plan.candidates.startswith("5 factorings")
    assert place in str(plan)
    assert len(factored) == 1
    reads, read = [], ZarrSource.read
    monkeypatch.setattr(ZarrSource, "read", lambda *a: reads.append(1) or read(*a))
    result = fit_cv(DESIGN, targets, **run)
    assert (len(factored), len(reads)) == (1 + 5, BLOCKS)
    assert not list(tmp_path.glob("out/_fracdask/candidates/*"))
    assert_same_values(result, fit_cv(DESIGN, values(BLOCKS), compute=place != "held").compute())


@pytest.mark.parametrize("model", [{}, {"keep": "compact"}, {"per_target": False}], ids=str)
def test_a_cluster_factors_them(tmp_path, client, monkeypatch, factored, place, model):
    monkeypatch.setattr("fracdask.numerics.factor.workers.WORTH_SENDING_BYTES", 0)
    result = fit_cv(
        DESIGN, store(tmp_path / "y", BLOCKS), out=tmp_path / "out", client=client, **model
    )
    assert len(factored) == 1
    assert_same_values(result, fit_cv(DESIGN, values(BLOCKS), **model))


def test_a_cluster_without_a_store_must_hold_them(client, monkeypatch):
    assert_same_values(fit_cv(DESIGN, values(1), client=client), fit_cv(DESIGN, values(1)))
    monkeypatch.setattr("fracdask.run.candidates.HELD_SHARE", 0)
    with pytest.raises(FracdaskError, match="Give `out`"):
        fit_cv(DESIGN, values(1), client=client)


def test_they_pass_through_a_bucket(tmp_path, need, client, place):
    need(shutil.which("minio"), "the S3 tests need MinIO")
    with Minio(tmp_path / "s3") as s3:
        run = {"out": "s3://lab/out", "storage_options": s3.options, "client": client}
        assert_same_values(fit_cv(DESIGN, values(BLOCKS), **run), fit_cv(DESIGN, values(BLOCKS)))


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_stopped_job_factors_only_what_is_lost(tmp_path, monkeypatch, factored, overwrite):
    out, expected = tmp_path / "out", fit_cv(DESIGN, values(BLOCKS))
    if overwrite:
        fit_cv(BANDS["a"], values(1), out=out)
    with monkeypatch.context() as patch:
        patch.setattr(BandSearch, "apply", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fit_cv(DESIGN, values(BLOCKS), out=out, overwrite=overwrite)
    (out / "_fracdask/candidates/2.json").unlink()
    with open(out / "_fracdask/candidates/3.bin", "r+b") as file:
        file.write(b"damage")
    factored.clear()
    assert_same_values(fit_cv(DESIGN, values(BLOCKS), out=out, overwrite=overwrite), expected)
    assert len(factored) == 2
    assert fit_cv(DESIGN, values(BLOCKS), out=out).encoding["reused_blocks"] == BLOCKS
    assert len(factored) == 3  # only the one that the plan is made by


def test_other_bands_or_weights_are_another_job(tmp_path):
    fit_cv(DESIGN, values(1), out=tmp_path / "out")
    with pytest.raises(FracdaskError, match="another job"):
        fit_cv(DESIGN, values(1), out=tmp_path / "out", band_weights="single")


def test_by_sums_over_samples(rng, monkeypatch):
    design = Design.from_bands({"a": rng.normal(size=(900, 2)), "b": rng.normal(size=(900, 3))})
    targets = rng.normal(size=(900, CHUNK)) + design.problem.matrix[:, :1]
    expected = fit_cv(design, targets)
    monkeypatch.setattr("fracdask.run.execution.prefers_sums", lambda *_: True)
    assert dry_run(fit_cv, design, targets).route == "summed"
    assert_same_values(fit_cv(design, targets), expected, 1e-8)


def test_commands_and_job_files_take_named_bands(cli, tmp_path, rng):
    for name, band in BANDS.items():
        pd.DataFrame(band).add_prefix(name).to_csv(f"{name}.csv", index=False)
    np.save("y.npy", volumes := values(1)[:, :24].reshape(SAMPLES, 2, 3, 4))
    files = "one=a.csv:a0,a1,a2,two=b.csv"
    for command in (
        f"fit {files} y.npy --lags 0,1 --band-weights single --out cv",
        f"score cv {files} y.npy --lags 0,1 --split --out scores --export split_r2=r2.csv",
        f"predict cv {files} --lags 0,1 --split --out parts",
        f"fit {files} y.npy --band-weights one=1,two=3 --out fixed",
        f"fit {files} y.npy --band-weights [[1,3],[1,0]] --cv 3 --out listed",
        "report cv --out cv.html",
        "report scores --out scores.html",
    ):
        assert cli(*command.split())[0] == 0, command
    lagged = {n: fracdask.lagged(f"{f}.csv", [0, 1]) for n, f in (("one", "a"), ("two", "b"))}
    expected = fit_cv(Design.from_bands(lagged), volumes, band_weights="single")
    assert_same_values(fracdask.open_result("cv"), expected)
    assert fracdask.open_result("fixed").band_weight[5].values.tolist() == [0.25, 0.75]
    assert set(pd.read_csv("r2.csv").band) == {"one", "two"}
    for page in ("cv.html", "scores.html"):
        assert "Map of the winning band" in (tmp_path / page).read_text()

    job = {
        "design": {"matrix": {"one": "a.csv", "two": "b.csv"}, "lags": [0, 1]},
        "targets": "y.npy",
        "model": {"band_weights": "single"},
        "run": {"out": "job"},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    assert cli("run", "job.yaml")[0] == 0
    assert_same_values(fracdask.open_result("job"), expected)
