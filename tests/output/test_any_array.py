"""Derived arrays and lists of variables, in every format."""

from pathlib import Path

import anndata
import nibabel
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import snapshot
from formats import AFFINE, FORMATS, TABLE, VOLUMES, X, Y, nifti
from surfaces import gifti

import fracdask
from fracdask import Design, FracdaskError, export, fit, fit_cv, open_targets, predict, to_grid
from fracdask.cli.exports import OFFERED
from fracdask.output import chosen, tables

DESIGN = pd.DataFrame(X, columns=["face", "house", "=A1", "CD4+/CD25 <T>"])
MASK = VOLUMES[:8].any(axis=0)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch, tmp_path):
    monkeypatch.setattr(chosen, "BYTES_AT_ONCE", 1500)
    monkeypatch.setattr(tables, "ROWS_AT_ONCE", 300)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def brain():
    return fit(DESIGN, open_targets(nifti("y.nii"), mask=MASK), fractions=[0.5, 1], out="out")


def test_derived_arrays_and_the_users_own(brain):
    contrast = (brain.coef.sel(regressor="face") - brain.coef.sel(regressor="house")).sel(
        fraction=1
    )
    own = brain.assign(q=("target", np.arange(MASK.sum())))
    for number, (arguments, values) in enumerate([
        ([contrast], contrast),
        ([contrast * brain.df[0]], contrast * brain.df[0]),
        ([contrast > 0], contrast > 0),
        ([contrast, "mine"], contrast),
        ([own, "q"], own.q),
    ]):  # fmt: skip
        for ending in ("nii.gz", "mgz"):
            [file] = export(*arguments, f"{number}.{ending}")
            image = nibabel.load(file)
            np.testing.assert_allclose(image.get_fdata()[MASK], values)
            np.testing.assert_allclose(image.affine, AFFINE)
            assert not image.get_fdata()[~MASK].any()
    export(contrast * brain.df[0], "t.csv")
    assert list(pd.read_csv("t.csv"))[-1] == "value"


def test_volumes_are_named_beside_their_file(brain):
    export(brain, ["coef", "status"], "all.nii", fraction=1)
    names = pd.read_csv("all.nii.tsv", sep="\t")
    assert names["variable"].tolist() == ["coef"] * 4 + ["status"]
    assert names["regressor"].tolist()[1:3] == ["house", "'=A1"]
    volumes = nibabel.load("all.nii").get_fdata()
    np.testing.assert_array_equal(volumes[MASK][:, :4], brain.coef[1])
    assert (volumes[~MASK] == [0, 0, 0, 0, -1]).all()
    export(brain, "status", "all.nii", overwrite=True)
    assert len(pd.read_csv("all.nii.tsv")) == 1


def test_nothing_is_replaced_unasked(brain, tmp_path):
    both = fit(X, {"left": gifti("a_hemi-L.gii", Y), "right": Y}, fractions=1)
    Path("coef.nii.tsv").write_text("mine"), Path("r2_hemi-R.gii").write_text("mine")
    before = snapshot(tmp_path)
    for arguments, overwrite, message in [
        ([brain, "coef", "coef.nii"], False, "coef.nii.tsv exists"),
        ([both, "r2", "r2.gii"], False, "r2_hemi-R.gii exists"),
        ([both, "r2", "a.gii"], True, "would change the input"),
        ([brain.r2 * 2 - brain.df, "y.nii"], True, "would change the input"),
        ([predict(brain, DESIGN) * 2, "y.nii"], True, "would change the input"),
        ([both, "r2", "lh.r2.gii"], False, "names the left hemisphere"),
        ([both, "r2", "r2.nii"], False, "ends in .gii, .mgh"),
        ([brain, "r2", "r2.gii"], False, "ends in .nii"),
        ([brain, "r2.nii"], False, "Give export"),
        ([brain, ["r2", "r2"], "t.csv"], False, "once"),
        ([to_grid(brain.r2), "t.nii"], False, "before `to_grid`"),
        ([brain.r2.astype(str), "t.nii"], False, "real numbers"),
        ([brain.r2, "a/b", "t.nc"], False, "cannot hold the name"),
        ([brain.target + 2**40, "t.mgz"], False, "too large"),
    ]:
        with pytest.raises(FracdaskError, match=message):
            export(*arguments, overwrite=overwrite)
    assert snapshot(tmp_path) == before


def test_surfaces_keep_their_structure_and_name_their_maps(tmp_path):
    result = fit(DESIGN, gifti("y.gii", Y, "CerebellumLeft"), fractions=1)
    image = nibabel.load(*export(result, ["coef", "status"], "fit.func.gii"))
    assert image.meta["AnatomicalStructurePrimary"] == "CerebellumLeft"
    assert image.darrays[3].meta["Name"] == "coef fraction=1.0 regressor=CD4+/CD25 <T>"
    np.testing.assert_array_equal(image.darrays[3].data, result.coef[0, :, 3])
    export(fit(DESIGN, FORMATS["cifti"](tmp_path), fractions=1), ["r2", "coef"], "a.dscalar.nii")
    np.testing.assert_allclose(
        nibabel.load("a.dscalar.nii").dataobj[1:].T, result.coef[0], atol=1e-6
    )


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_wide_table_has_a_row_for_each_target(cli, tmp_path, name):
    result = fit(DESIGN, FORMATS["frame_genes_in_rows"](tmp_path), fractions=[0.5, 1], out="out")
    assert cli("export", "out", "coef,r2,status", name, "--fraction", "1")[0] == 0
    table = pd.read_csv(name) if name == "t.csv" else pd.read_parquet(name)
    assert (table["target"].tolist(), set(table["symbol"])) == (list(TABLE), {"ABC"})
    np.testing.assert_allclose(table.filter(like="coef_1.0_"), result.coef[1], rtol=1e-6)
    assert (list(table)[-2:], table["status"].dtype.kind) == (["r2_1.0", "status"], "i")
    export(result.assign(note=("target", ["=1+1"] * 120)), ["note"], name, overwrite=True)
    assert name != "t.csv" or set(pd.read_csv(name)["note"]) == {"'=1+1"}


def test_anndata_has_maps_coefficients_and_predictions(tmp_path):
    best = fit_cv(DESIGN, FORMATS["h5ad_dense"](tmp_path), out="out")
    predicted = predict(best, DESIGN)
    export(best.assign(fitted=predicted), ["coef", "cv_r2", "fitted"], "fit.h5ad")
    found = anndata.read_h5ad("fit.h5ad")
    assert (found.var_names.tolist(), list(found.var)) == (list(TABLE), ["chrom", "cv_r2"])
    assert found.uns["coef_columns"].tolist() == list(DESIGN)
    np.testing.assert_array_equal(found.varm["coef"], best.coef)
    np.testing.assert_array_equal(found.layers["fitted"], predicted)


def test_netcdf_of_a_masked_volume_and_of_genes(brain):
    genes = fit(DESIGN, TABLE, alphas=[1, np.inf])
    for number, result in enumerate([brain, genes]):
        export(result.assign(good=result.r2 > 0.1), ["coef", "status", "good"], f"{number}.nc")
        found, placed = xr.load_dataset(f"{number}.nc"), to_grid(result)
        for name in ("coef", "status"):
            xr.testing.assert_equal(found[name], placed[name].transpose(*found[name].dims))
        assert "input_files" not in found.attrs


@pytest.mark.parametrize("stored", [False, True])
def test_a_fit_of_predictions_keeps_the_geometry(brain, stored):
    predicted = predict(brain.sel(fraction=[1]), DESIGN, out="predicted.zarr" if stored else None)
    for number, targets in enumerate([predicted[0] * 1, "predicted.zarr" if stored else predicted]):
        again = fit(DESIGN, targets, fractions=1)
        image = nibabel.load(export(again, "coef", f"{number}.nii")[0])
        np.testing.assert_allclose(image.affine, AFFINE)
        np.testing.assert_allclose(image.get_fdata()[MASK], brain.coef[1], atol=1e-5)
    assert fracdask.score(again, DESIGN, "y.nii").sizes["target"] == MASK.sum()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--export coef,r3=t.csv", "No result has a variable 'r3'"),
        ("--export coef,cv_r2=t.csv", "gives no 'cv_r2'"),
        ("--export coef=t.csv --keep scores", "no coef"),
        ("--export r2=t.gii", "ends in .nii"),
        ("--export r2=t.csv --export df=t.csv", "Two exports"),
        ("--export coef=t.nii --export df=t.nii.tsv", "Two exports"),
        ("--export coef=old.nii", "old.nii.tsv exists"),
    ],
)
def test_mistakes_are_reported_before_the_job(cli, flags, message):
    np.save("x.npy", X), nifti("y.nii"), Path("old.nii.tsv").touch()
    assert message in cli("fit", "x.npy", "y.nii", "--out", "out", *flags.split())[2]
    assert not Path("out").exists()


def test_no_variable_is_refused_before_a_job_that_gives_it():
    bands = Design.from_bands({"a": X[:, :2], "b": X[:, 2:]})
    jobs = [(X, {"missing": "drop"}), (X, {"alphas": [1, 2], "keep": "compact"}), (bands, {})]
    for function in (fit, fit_cv):
        for design, options in jobs:
            result = function(design, Y[:, :5], **options)
            given = {name for name, array in result.items() if "target" in array.dims}
            assert given <= set(OFFERED[function.__name__].split())
