import csv
import re

import nibabel
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from formats import AFFINE, FORMATS, LABELLED, PLACES, TABLE, VOLUMES, X, Y

from fracdask import FracdaskError, export, fit, fit_cv, open_targets, to_grid
from fracdask.output import chosen, tables

MASK = VOLUMES[:8].any(axis=0)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(chosen, "BYTES_AT_ONCE", 700)
    monkeypatch.setattr(tables, "ROWS_AT_ONCE", 100)


@pytest.mark.parametrize("stored", [False, True])
def test_to_grid_restores_the_axes_around_a_mask(tmp_path, stored):
    labelled = LABELLED.assign_coords(y=list("edcba"), z=pd.date_range("2020", periods=4))
    mask = MASK & (np.arange(6) != 2)[:, None, None]
    result = fit(X, open_targets(labelled, mask=mask), out=tmp_path / "o" if stored else None)
    grid = to_grid(result.coef.sel(fraction=0.3))
    assert grid.dims == ("x", "y", "z", "regressor")
    xr.testing.assert_equal(
        grid.coords.to_dataset()[["x", "y", "z"]].reset_coords(drop=True),
        labelled.coords.to_dataset()[["x", "y", "z"]],
    )
    expected = fit(X, Y).coef.sel(fraction=0.3).values.reshape(6, 5, 4, 4)
    np.testing.assert_allclose(grid, np.where(mask[..., None], expected, np.nan), atol=1e-6)
    assert (to_grid(result).status.values[~mask] == -1).all()


def test_to_grid_of_one_axis():
    assert to_grid(fit(X, xr.DataArray(TABLE, dims=["scan", "gene"])).r2).sel(gene="g3").ndim == 1
    assert to_grid(fit(X, Y).r2).dims == ("fraction", "target")
    assert to_grid(fit(X, open_targets(Y, mask=MASK.ravel())).status).size == 120


@pytest.mark.parametrize("name", ["map.nii", "map.nii.gz"])
def test_nifti_maps_overlay_the_input(tmp_path, name):
    targets = open_targets(FORMATS["nifti_gz"](tmp_path), mask=MASK)
    result = fit(X, targets, fractions=[0.3, 1], keep="compact", out=tmp_path / "out")
    export(tmp_path / "out", "coef", tmp_path / name)
    image = nibabel.load(tmp_path / name)
    np.testing.assert_allclose(image.affine, AFFINE)
    expected = to_grid(result.coef).fillna(0).transpose("x", "y", "z", ...).values
    np.testing.assert_array_equal(image.dataobj, expected.reshape(6, 5, 4, 8))
    with pytest.raises(FracdaskError, match="exists.*overwrite"):
        export(result, "r2", tmp_path / name)
    export(result, "r2", tmp_path / name, fraction=1, overwrite=True)
    np.testing.assert_array_equal(nibabel.load(tmp_path / name).get_fdata()[MASK], result.r2[1])


def test_cifti_maps_keep_the_surface(tmp_path):
    result = fit_cv(X, open_targets(FORMATS["cifti"](tmp_path), mask=MASK.ravel()))
    export(result, "coef", tmp_path / "coef.dscalar.nii")
    image = nibabel.load(tmp_path / "coef.dscalar.nii")
    assert image.header.get_axis(1) == PLACES
    assert image.header.get_axis(0).name[1] == "coef regressor=1"
    np.testing.assert_array_equal(image.get_fdata()[:, MASK.ravel()], result.coef.T)
    assert (result.vertex == 2 * result.target).all()


@pytest.mark.parametrize("name", ["t.csv", "t.tsv.gz", "t.parquet"])
def test_tables_hold_every_value_with_its_labels(tmp_path, name):
    design = pd.DataFrame(X, columns=list("abcd"))
    result = fit(
        design, FORMATS["frame_genes_in_rows"](tmp_path), fractions=[0.3, 1], out=tmp_path / "o"
    )
    export(result, "coef", tmp_path / name, regressor=["c", "a"])
    read = (
        pd.read_parquet
        if "parquet" in name
        else lambda p: pd.read_csv(p, sep="\t" if "tsv" in name else ",")
    )
    table = read(tmp_path / name)
    assert (len(table), set(table["symbol"])) == (120 * 2 * 2, {"ABC"})
    found = table.set_index(["fraction", "target", "regressor"])["coef"]
    np.testing.assert_allclose(found, result.coef.to_series()[found.index], rtol=1e-6)


def test_labels_stay_text_in_a_spreadsheet(tmp_path):
    risky = ["=1+1", "+A1", "-x", "@SUM(A1)", "\t=1", "SEPT2", "MARCH1", "007", "1e5", "TRUE"]
    names = [*risky, "TP53", 'a,"b"\n=c']
    result = fit_cv(X, pd.DataFrame(Y[:, :12] - 9, columns=names))
    export(result, "intercept", tmp_path / "t.csv")
    with open(tmp_path / "t.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["target"] for row in rows] == [f"'{name}" for name in risky] + names[-2:]
    assert all(float(row["intercept"]) < 0 for row in rows)
    export(result, "intercept", tmp_path / "t.parquet")
    assert pd.read_parquet(tmp_path / "t.parquet")["target"].tolist() == names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("r2 map.nii", "no brain image"),
        ("cv_r2 t.csv", "no 'cv_r2'.*'r2'"),
        ("r2 t.xlsx", "must end in"),
        ("r2 gone/t.csv", "folder"),
        ("r2 t.csv --fraction 0.33", "fraction must be among.*'0.33'"),
        ("r2 t.csv --regressor a", "no dimension 'regressor'"),
    ],
)
def test_mistakes_leave_no_file(cli, tmp_path, arguments, message):
    fit(X, Y, out="out")
    status, _, error = cli("export", "out", *arguments.split())
    assert status == 2
    assert re.search(message, error)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
