import shutil
import sys

import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.io
from cases import assert_same_values
from formats import (
    AFFINE,
    FORMATS,
    LABELLED,
    SAMPLES,
    TABLE,
    VOLUMES,
    X,
    Y,
    annotated,
    matlab73,
    nifti,
)
from servers import Minio
from sklearn.model_selection import KFold

import fracdask
from fracdask import (
    Design,
    FracdaskError,
    fit,
    fit_cv,
    open_targets,
    score,
)
from fracdask.run.routes.direct import Direct
from fracdask.targets.pieces import Pieces

DESIGN = pd.DataFrame(X, SAMPLES)
MASK = np.arange(120) % 7 < 3
MORE_ON_S3 = ("netcdf3", "zarr_zipped", "references", "parquet_folder", "npz")
pytestmark = pytest.mark.filterwarnings("ignore:.*chunks of the targets are not in their store")


@pytest.fixture
def route(request, monkeypatch):
    """Force a small job onto the route that a large one would take, in many small pieces."""
    name = request.param
    if name != "direct":
        cut = Pieces.cut
        monkeypatch.setattr(Pieces, "cut", lambda columns, *_: cut(columns, 1500))
        monkeypatch.setattr(Direct, "is_wasteful", lambda *_: True)
        monkeypatch.setattr("fracdask.engine.plan._preferred_width", lambda *_: 25)
    if name == "summed":
        monkeypatch.setattr("fracdask.run.execution.prefers_sums", lambda *_: True)
        monkeypatch.setattr("fracdask.run.routes.summed.GAIN", 1)
    return name


@pytest.mark.parametrize(
    "route",
    ["direct", *(pytest.param(own, marks=pytest.mark.slow) for own in ("staged", "summed"))],
    indirect=True,
)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_result(tmp_path, name, route, monkeypatch):
    source = FORMATS[name](tmp_path)
    assert route != "summed" or fracdask.dry_run(fit_cv, DESIGN, source).route == route
    best = fit_cv(DESIGN, source, fractions=[0.2, 1], cv=KFold(5), out=tmp_path / "out")
    results = [fit(DESIGN, source), best[["cv_score"]], score(best, DESIGN, source)]
    assert not list((tmp_path / "out").glob("_fracdask/scratch/*"))
    monkeypatch.undo()
    best = fit_cv(X, Y, fractions=[0.2, 1])
    for result, expected in zip(
        results, [fit(X, Y), best[["cv_score"]], score(best, X, Y)], strict=True
    ):
        assert_same_values(result, expected, 2e-5)


SOME = [
    "dask_by_sample",
    "zarr_tiles",
    "nifti_runs",
    "h5ad_csr",
    "h5ad_csc",
    "tsv_genes_in_rows",
    "mixed_list",
]


@pytest.mark.parametrize("route", ["direct", "staged", "summed"], indirect=True)
@pytest.mark.parametrize("name", SOME)
@pytest.mark.slow
def test_masked_on_a_cluster_and_resumed(tmp_path, name, route, client, monkeypatch):
    source = FORMATS[name](tmp_path)
    targets = open_targets(source, mask=MASK.reshape(6, 5, 4) if name in SOME[:3] else MASK)
    result = fit(DESIGN, targets, client=client, out=tmp_path / "out")
    again = fit(DESIGN, targets, out=tmp_path / "out")
    assert again.encoding["reused_blocks"] == again.encoding["blocks"]
    in_memory = fit(DESIGN, targets, client=client)
    monkeypatch.undo()
    assert_same_values(result, fit(X, Y[:, MASK]), 2e-5)
    assert_same_values(in_memory, result, 2e-5)


@pytest.mark.parametrize("route", ["staged", "summed"], indirect=True)
def test_a_file_rewritten_in_place_is_noticed_after_a_first_pass(tmp_path, route):
    path, changed = nifti(tmp_path / "y.nii.gz"), VOLUMES.copy()
    fit(X, path, out=tmp_path / "out")
    changed[[3, 4], 0, 0, 0] = 1, 2
    result = fit(X, nifti(path, changed), out=tmp_path / "out")
    assert result.encoding["reused_blocks"] == result.encoding["blocks"] - 1
    assert_same_values(result, fit(X, changed), 2e-5)


@pytest.mark.parametrize("route", ["staged"], indirect=True)
@pytest.mark.slow
def test_files_on_s3_are_staged_in_the_bucket(tmp_path, need, route, client):
    need(shutil.which("minio"), "the S3 tests need MinIO")
    with Minio(tmp_path / "s3") as s3:
        filesystem = fsspec.filesystem("s3", skip_instance_cache=True, **s3.options)
        for name in ("nifti_gz", "npy", "h5ad_csr", "csv", "parquet", *MORE_ON_S3):
            path = FORMATS[name](tmp_path)
            for file in (path, *tmp_path.glob("y.bin")):
                filesystem.put(str(file), f"lab/{file.name}", recursive=True)
            run = {"out": f"s3://lab/{name}", "client": client, "storage_options": s3.options}
            assert_same_values(fit(DESIGN, f"s3://lab/{path.name}", **run), fit(X, Y), 2e-5)
        assert not [key for key in filesystem.find("lab") if "scratch" in key]


def test_axes_and_annotations_become_coordinates(tmp_path):
    result = fit(DESIGN, FORMATS["netcdf"](tmp_path)).isel(target=47)
    assert (result.x, result.y, result.z) == (5, 1, 3)
    for name in ("tsv_genes_in_rows", "parquet_genes_in_rows", "frame_genes_in_rows"):
        gene = fit(DESIGN, FORMATS[name](tmp_path), out=tmp_path / name).sel(target="g5").compute()
        assert (gene.symbol, gene.chr, gene.length) == ("ABC", 7, 1200)
    assert fit(DESIGN, FORMATS["h5ad_csr"](tmp_path)).sel(target="g5").chrom == "X"


def test_a_numeric_annotation_is_listed_or_named_in_the_error(tmp_path):
    annotated(TABLE).assign(gc=0.4).to_csv(tmp_path / "y.csv", index=False)
    with pytest.raises(
        FracdaskError, match="in the targets but not in the design.*'gc'.*annotations"
    ):
        fit(DESIGN, tmp_path / "y.csv")
    result = fit(DESIGN, open_targets(tmp_path / "y.csv", annotations=["gc"]))
    assert result.gc.values.tolist() == [0.4] * 120


def test_a_typing_error_never_turns_a_target_into_an_annotation(tmp_path):
    table = TABLE.astype(object)
    table.iloc[0, 0] = "1.O"
    table.to_csv(tmp_path / "y.csv")
    for source in (table, tmp_path / "y.csv"):
        with pytest.raises(FracdaskError, match="'g0'"):
            open_targets(source)


def test_designs_from_npy_mat_and_parquet(tmp_path):
    np.save(tmp_path / "x.npy", X)
    scipy.io.savemat(tmp_path / "x.mat", {"X": X, "other": X + 1})
    matlab73(tmp_path / "x73.mat", X=X)
    DESIGN.rename(columns=str).to_parquet(tmp_path / "x.parquet")
    for name in ("x.npy", "x.mat:X", "x73.mat", "x.parquet"):
        np.testing.assert_array_equal(Design(tmp_path / name).problem.matrix, X)
    with pytest.raises(FracdaskError, match="several arrays.*x.mat:NAME"):
        Design(tmp_path / "x.mat")


@pytest.mark.parametrize(
    "name",
    [
        "nifti",
        "nifti_gz",
        "cifti",
        "hdf5",
        "matlab5",
        "npy",
        "h5ad_csr",
        "parquet",
        "tsv_genes_in_rows",
        "csv",
        "netcdf3",
        "zarr_zipped",
        "references",
        "npz",
        "gct",
        "geo",
    ],
)
@pytest.mark.parametrize("share", [0.01, 0.7])
def test_a_truncated_file_is_named(tmp_path, name, share):
    path = FORMATS[name](tmp_path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(FracdaskError, match=path.name):
        fit(DESIGN, path)


def test_masks_and_runs_on_other_grids_are_named(tmp_path):
    bold, shifted = nifti(tmp_path / "y.nii"), AFFINE + np.eye(4, k=3)
    for options, message in [
        ({"mask": np.ones((6, 5, 3))}, r"mask has shape \(6, 5, 3\).*\(6, 5, 4\)"),
        ({"mask": np.zeros((6, 5, 4))}, "selects no target"),
        ({"mask": nifti(tmp_path / "m.nii", VOLUMES[:1], affine=shifted)}, "another affine"),
        ({"variable": "bold"}, "no variable"),
        ({"sample_dim": "scan"}, "sample_dim is 'scan'"),
    ]:
        with pytest.raises(FracdaskError, match=message):
            fit(X, open_targets(bold, **options))
    for other, message in [
        (nifti(tmp_path / "b.nii", affine=shifted), "b.nii has another affine"),
        (nifti(tmp_path / "c.nii", VOLUMES[:, 1:]), r"c.nii has shape \(5, 5, 4, 60\)"),
    ]:
        with pytest.raises(FracdaskError, match=f"different grids.*{message}"):
            open_targets([bold, other])
    with pytest.raises(FracdaskError, match="different grids.*another order"):
        open_targets([TABLE[:30], TABLE[30:].iloc[:, ::-1]])
    with pytest.raises(FracdaskError, match="grid.*(is not|another affine.*than) the result's"):
        score(fit(X, bold), X, tmp_path / "b.nii")
    with pytest.raises(FracdaskError, match="'dim_0', 'dim_1'.*sample_dim"):
        fit(X, np.ones((60, 60, 2)))


def test_a_labelled_mask_is_matched_by_its_dimensions():
    mask = LABELLED[0] > 0
    assert_same_values(fit(X, open_targets(LABELLED, mask=mask.T)), fit(X, Y[:, Y[0] > 0]))
    assert_same_values(fit(X, open_targets(LABELLED, mask=mask[::-1])), fit(X, Y[:, Y[0] > 0]))
    with pytest.raises(FracdaskError, match="labels differ between 'x' of the targets"):
        fit(X, open_targets(LABELLED, mask=mask.assign_coords(x=mask.x + 100)))


def test_files_in_alphabetical_order_need_a_design_in_that_order(tmp_path):
    for run, rows in zip((1, 2, 10), np.array_split(np.arange(len(X)), 3), strict=True):
        np.save(tmp_path / f"x{run}.npy", X[rows])
        np.save(tmp_path / f"y{run}.npy", Y[rows])
    designs, targets = (sorted(tmp_path.glob(f"{name}*.npy")) for name in "xy")
    stacked = np.vstack([np.load(path) for path in designs])

    for arguments in ((X, targets), (designs, Y)):
        with pytest.raises(FracdaskError, match="10.npy comes before [xy]2.npy"):
            fit(*arguments)
    with pytest.raises(FracdaskError, match="y10.npy comes before y2.npy"):
        Design(X, nuisance=targets)
    expected = fit(X, Y).coef
    for arguments in ((X, tmp_path / "y*.npy"), (designs, targets)):
        np.testing.assert_allclose(fit(*arguments).coef, expected, atol=1e-5)
    kept = fit(stacked, open_targets(targets, sample_id=False))
    np.testing.assert_allclose(kept.coef, expected, atol=1e-5)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(FracdaskError, match=r'pip install "\.\[nifti\]"'):
        open_targets(tmp_path / "y.nii")
