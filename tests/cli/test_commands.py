import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from cases import assert_same_values, snapshot

from fracdask import Design, fit, open_result
from fracdask.cli.job_file import load_job_file

CONFIGS = Path(__file__).parents[2] / "configs"
JOB = "design: design.csv\ntargets: y.zarr\nrun:\n  out: out.zarr\n"


@pytest.fixture
def inputs(tmp_path, rng):
    design = pd.DataFrame(rng.normal(size=(30, 3)), columns=["a", "b", "c"])
    design.to_csv(tmp_path / "design.csv", index=False)
    values = rng.normal(size=(30, 50))
    zarr.create_array(tmp_path / "y.zarr", data=values)
    return design, values


def test_fit_with_options_then_info(cli, inputs, rng):
    design, values = inputs
    drift, weights = rng.normal(size=(30, 2)), rng.uniform(1, 2, 30)
    np.savetxt("drift.txt", drift)
    np.save("weights.npy", weights)
    status, out, _ = cli(
        *[
            "fit",
            "design.csv",
            "y.zarr",
            "--out",
            "out.zarr",
            "--fractions",
            "0.5,0.1",
            "--standardize",
        ],
        *["--nuisance", "drift.txt", "--sample-weight", "weights.npy", "--penalty-weights", "b=0"],
    )
    assert (status, "50 ok" in out) == (0, True)
    expected = Design(
        design, standardize=True, nuisance=drift, sample_weight=weights, penalty_weights=[1, 0, 1]
    )
    assert_same_values(open_result("out.zarr"), fit(expected, values, fractions=[0.5, 0.1]))
    out = cli("info", "out.zarr")[1]
    assert "complete" in out
    assert "fraction: 2, target: 50, regressor: 3" in out


def test_job_file_paths_start_at_its_folder(cli, inputs, tmp_path, monkeypatch):
    (tmp_path / "job.yaml").write_text(JOB + "  progress: true\nmodel:\n  alphas: [1e-6, 10]\n")
    monkeypatch.chdir(tmp_path.parent)
    status, _, bar = cli("run", tmp_path / "job.yaml")
    assert (status, "1/1" in bar) == (0, True)
    assert_same_values(open_result(tmp_path / "out.zarr"), fit(*inputs, alphas=[1e-6, 10]))


def test_dry_run_writes_nothing(cli, inputs):
    status, out, _ = cli("fit", "design.csv", "y.zarr", "--out", "o", "--dry-run", "--workers", 3)
    assert status == 0
    assert all(word in out for word in ("Blocks", "3 with 1", "Memory per worker", "Result size"))
    assert not Path("o").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "model:\n  fraction: 0.5\n", "unknown key 'fraction'; did you mean 'fractions'"),
        (JOB + "extra: 1\n", "unknown key 'extra'"),
        (JOB + "  out: other\n", "duplicate key"),
        (JOB + "  cluster: {kind: slurm}\n", "needs `workers` and `memory`"),
        (JOB.replace("y.zarr", "gone.zarr"), "gone.zarr does not exist"),
        (JOB + "  storage_options: {secret: 'hunter2\n", "not valid YAML"),
        (JOB + "  storage_options: hunter2\n", "run.storage_options"),
        (JOB + "model: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        (JOB + "model: &loop [*loop]\n", "aliases"),
        (JOB + "model: " + "[" * 500 + "]" * 500, "not valid YAML"),
        (JOB.replace("targets: y.zarr", ""), "`targets` is required"),
        ("design: design.csv\n", "run: Field required"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(cli, inputs, text, message):
    Path("job.yaml").write_text(text)
    status, out, error = cli("run", "job.yaml")
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error
    assert "hunter2" not in error
    assert not Path("out.zarr").exists()


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.name)
def test_example_job_files_are_valid(path):
    assert load_job_file(path).run.out


def test_demo_and_the_job_file_that_follows_it(cli, tmp_path):
    for _ in range(2):
        status, out, _ = cli("demo")
        assert (status, "20,000 ok" in out) == (0, True)
    coef = open_result("fracdask-demo/fit.zarr").coef.sel(fraction=0.3, regressor="face")
    assert coef.to_series().nlargest(100).index.max() < 500
    shutil.copytree(CONFIGS, "configs")
    assert cli("run", "configs/demo.yaml")[0] == 0


def test_demo_leaves_other_folders_alone(cli, inputs, tmp_path):
    assert cli("demo", "--out", tmp_path)[0] == 2
    assert pd.read_csv("design.csv").shape == (30, 3)


def test_help_loads_no_heavy_library():
    code = "import sys, fracdask.cli.main; print({'numpy', 'dask', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "command",
    [
        "export f.zarr cv_r2 x.csv",
        "export f.zarr cv_r2 w.csv",
        "report f.zarr --out y.npy",
        "report f.zarr --out f.zarr/zarr.json",
        "sensitivity x.csv y.npy --of a --fraction f.zarr --out f.zarr",
        "fit x.csv y.npy --lags 0-2 --out f.zarr",
    ],
)
def test_no_file_is_lost_to_a_slip(cli, rng, tmp_path, command):
    pd.DataFrame(rng.normal(size=(20, 2)), columns=["a", "b"]).to_csv("x.csv", index=False)
    pd.Series(rng.uniform(size=20), name="w").to_csv("w.csv", index=False)
    np.save("y.npy", rng.normal(size=(20, 3)))
    first = "fit x.csv y.npy --sample-weight w.csv --lags 0,1 --cv 4 --out f.zarr"
    assert cli(*first.split())[0] == 0
    before = snapshot(tmp_path)
    status, _, message = cli(*command.split(), "--overwrite")
    assert status == 2
    assert "input" in message or "lags" in message
    assert snapshot(tmp_path) == before
