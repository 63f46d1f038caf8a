import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from jobs import X, store
from servers import Minio

WORKFLOWS = Path(__file__).parents[2] / "workflows"

pytestmark = pytest.mark.slow


def run(script, *arguments):
    done = subprocess.run(
        [sys.executable, WORKFLOWS / script, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_haxby_gives_the_known_least_squares_figures(data, tmp_path):
    assert "530 voxels: median 0.06535, maximum 0.60508" in run(
        "haxby_fit.py", data / "haxby", tmp_path
    )


def test_haxby_held_out_score_keeps_up_with_himalaya(data):
    ours, theirs = (
        float(line.split()[-1]) for line in run("haxby_cv.py", data / "haxby").splitlines()
    )
    assert ours > theirs - 0.002


def test_voxelwise_encoding(data, tmp_path):
    assert "median 0.0100" in run("voxelwise_encoding.py", data / "haxby", tmp_path)
    assert (tmp_path / "held_out_r2.nii.gz").exists()


def test_gene_expression_finds_known_markers(data):
    lines = run("gene_expression.py", data / "pbmc68k/pbmc68k_reduced.h5ad").splitlines()
    assert ["CD79A" in line for line in lines if "CD19+ B" in line] == [True, True]


def test_classic_examples():
    assert "reached 0.3000000000" in run("classic/requested_length.py")
    assert "20 fractions" in run("classic/against_naive_ridge.py", 50, 80, 10)
    assert "standardised: the two equal effects are [0.5" in run("classic/standardising.py")


@pytest.mark.parametrize("script", ["classic/coefficient_paths.py", "line_sensitivity.py"])
def test_pictures(script, tmp_path):
    run(script, tmp_path / "picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


def test_s3_to_s3_and_a_query(tmp_path, need, monkeypatch):
    need(shutil.which("minio"), "the S3 tests need MinIO")
    np.save(tmp_path / "x.npy", X)
    with Minio(tmp_path / "s3") as s3:
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3.options["endpoint_url"])
        targets = store("s3://lab/y.zarr", 2, storage_options=s3.options)
        assert "500 targets fitted" in run(
            "s3_to_s3.py", tmp_path / "x.npy", targets, "s3://lab/fit.zarr"
        )
        assert "of 500 targets" in run("query_a_result.py", "s3://lab/fit.zarr")


def test_banded_encoding(data, tmp_path):
    lines = run("banded_encoding.py", data / "haxby", tmp_path).splitlines()
    assert "10, one for each run" in lines[0]
    assert float(dict(map(str.split, lines[-3:]))["category"]) > 0.1
    assert (tmp_path / "split_r2.nii.gz").exists()


def test_haxby_has_significant_voxels_in_held_out_runs(data, tmp_path):
    by_q, by_maximum = (
        int(line.split()[0])
        for line in run("haxby_significance.py", data / "haxby", tmp_path).splitlines()[1:]
    )
    assert 530 > by_q > by_maximum > 0
    assert (tmp_path / "significant.nii.gz").exists()


def test_airway_ranks_known_targets_of_dexamethasone(data, tmp_path):
    run("airway_genes.py", data / "airway", tmp_path)
    genes = pd.read_csv(tmp_path / "genes.csv", index_col="target")
    assert genes.p_value.is_monotonic_increasing
    dusp1, klf15 = genes.loc["ENSG00000120129"], genes.loc["ENSG00000163884"]
    assert min(dusp1.estimate, klf15.estimate) > 2
    assert max(dusp1.q_value, klf15.q_value) < 0.05


def test_single_trials_decode_better_than_least_squares(data, tmp_path):
    plain, whole = map(
        float, re.findall(r"0\.\d+", run("single_trials.py", data / "haxby", tmp_path))
    )
    assert whole > plain > 1 / 8
