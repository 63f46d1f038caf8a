"""The job files of whole studies, each against the same analysis in NumPy."""

import shutil
import warnings
from pathlib import Path

import anndata
import nibabel
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.linalg import block_diag, null_space
from surfaces import gifti

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture
def run(cli, tmp_path):
    def run_job(name):
        status, summary, error = cli("run", shutil.copy(CONFIGS / name, tmp_path))
        assert status == 0, error
        return summary

    return run_job


def without(nuisance, values):
    return values - nuisance @ np.linalg.lstsq(nuisance, values)[0]


def alphas_at(X, Y, fraction):
    """For each target, by bisection."""
    left, singular, _ = np.linalg.svd(X, full_matrices=False)
    squares, least = singular[:, None] ** 2, left.T @ Y / singular[:, None]
    low, high = np.full((2, Y.shape[1]), [[-60.0], [60.0]])
    for _ in range(45):
        middle = (low + high) / 2
        shrunk = least * squares / (squares + np.exp(middle))
        is_long = np.linalg.norm(shrunk, axis=0) > fraction * np.linalg.norm(least, axis=0)
        low, high = np.where(is_long, middle, low), np.where(is_long, high, middle)
    return np.exp(middle)


def solve(X, Y, alphas):
    """Coefficients (…, regressor, target), for alphas (…, target)."""
    squares, axes = np.linalg.eigh(X.T @ X)
    return axes @ (axes.T @ X.T @ Y / (squares[:, None] + alphas[..., None, :]))


def ridge(X, Y, fraction):
    return solve(X, Y, alphas_at(X, Y, fraction))


def r2(X, Y, coef):
    return 1 - ((Y - X @ coef) ** 2).sum(axis=0) / (Y**2).sum(axis=0)


def cleaned(confounds, runs):
    return [without(own, run) for own, run in zip(confounds, runs, strict=True)]


def cv_r2(X, Y, alphas):
    """Of lists of runs, each of which is held out once."""
    errors = 0
    for held in range(len(X)):
        train = [np.vstack(runs[:held] + runs[held + 1 :]) for runs in (X, Y)]
        errors += ((Y[held] - X[held] @ solve(*train, alphas)) ** 2).sum(axis=-2)
    return 1 - errors / (np.vstack(Y) ** 2).sum(axis=0)


def test_haxby(run, data, tmp_path):
    folder = tmp_path / "haxby"
    folder.symlink_to(data / "haxby")
    run("haxby.yaml")
    mask, found = nibabel.load(folder / "mask.nii.gz"), nibabel.load("haxby_cv_r2.nii.gz")
    inside = mask.get_fdata() > 0
    bold = [nibabel.load(p).get_fdata()[inside][::10].T for p in sorted(folder.glob("runs/*.gz"))]
    drift = np.vander(np.linspace(-1, 1, 121), 3)
    confounds = [np.c_[np.loadtxt(p), drift] for p in sorted(folder.glob("runs/*motion.txt"))]
    X = np.split(pd.read_csv(folder / "design.csv").to_numpy(float), 12)
    X, Y = cleaned(confounds, X), cleaned(confounds, bold)
    values, chosen = found.get_fdata()[inside][::10], xr.open_zarr("haxby.zarr").best_alpha[::10]
    np.testing.assert_allclose(values, cv_r2(X, Y, chosen.values), atol=1e-5)
    # No penalty does much better than the chosen one.
    best = cv_r2(X, Y, np.geomspace(1e-2, 1e7, 50)[:, None]).max(axis=0)
    np.testing.assert_allclose(values, best, atol=1e-3)
    np.testing.assert_allclose(found.affine, mask.affine)
    assert not found.get_fdata()[~inside].any()


def test_airway(run, data, tmp_path):
    (tmp_path / "airway").mkdir()
    (tmp_path / "airway/counts.csv").symlink_to(data / "airway/counts.csv")
    sheet = pd.read_csv(data / "airway/samples.csv").iloc[[5, 0, 7, 2, 1, 6, 4]]
    sheet.to_csv("airway/samples.csv", index=False)
    assert "SRR1039513" in run("airway.yaml")
    counts = pd.read_csv("airway/counts.csv", index_col=0)[sheet["id"]]
    genes = pd.read_csv("airway_genes.csv", index_col="target")
    assert genes.index.tolist() == counts.index.tolist()
    assert (genes["status"] == ~counts.any(axis=1)).all()
    logged = np.log2(1 + 1e6 * counts / counts.sum())[counts.any(axis=1)].iloc[::20]
    codes = [
        pd.get_dummies(sheet[[name]], prefix_sep="", dtype=float) for name in ("dex", "celltype")
    ]
    # Each factor's coefficients, weighted by their levels' shares, sum to zero.
    basis = null_space(block_diag(*(own.mean() for own in codes)))
    dummies, ones = pd.concat(codes, axis=1), np.ones((7, 1))
    X, Y = without(ones, dummies.to_numpy() @ basis), without(ones, logged.to_numpy().T)
    for fraction in (0.5, 1.0):
        coef, found = ridge(X, Y, fraction), genes.loc[logged.index]
        names = [f"coef_{fraction}_{name}" for name in dummies]
        np.testing.assert_allclose(found[names].T, basis @ coef, atol=1e-4)
        np.testing.assert_allclose(found[f"r2_{fraction}"], r2(X, Y, coef), atol=1e-4)


def test_one_cell_type_of_pbmc68k(run, data, tmp_path):
    (tmp_path / "pbmc68k").symlink_to(data / "pbmc68k")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of its old layout
        run("pbmc68k.yaml")
        cells = anndata.read_h5ad("pbmc68k/pbmc68k_reduced.h5ad")
    cells, found = (
        cells[cells.obs["bulk_labels"] == "Dendritic"],
        anndata.read_h5ad("dendritic.h5ad"),
    )
    names, ones = ["S_score", "G2M_score", "percent_mito"], np.ones((240, 1))
    X, Y = without(ones, cells.obs[names].to_numpy(float)), without(ones, cells.raw.X.toarray())
    fitted, scales = Y.any(axis=0), X.std(axis=0)
    coef = ridge(X / scales, Y[:, fitted], 0.5) / scales[:, None]
    assert found.var_names.tolist() == cells.raw.var_names.tolist()
    assert found.uns["coef_columns"].tolist() == [f"0.5_{name}" for name in names]
    np.testing.assert_allclose(found.varm["coef"][fitted], coef.T, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(found.var["r2_0.5"][fitted], r2(X, Y[:, fitted], coef), atol=1e-5)


def test_two_hemispheres(run, rng, tmp_path):
    (tmp_path / "surface").mkdir()
    X = rng.normal(size=(3, 30, 4))
    bold = X @ rng.normal(size=(2, 1, 4, 50)) + 3 * rng.normal(size=(2, 3, 30, 50))
    cortex = rng.uniform(size=(2, 50)) < 0.8
    for number, design in enumerate(X, 1):
        pd.DataFrame(design, columns=list("abcd")).to_csv(
            f"surface/run-{number}_design.csv", index=False
        )
        for side, runs, inside in zip("LR", bold, cortex, strict=True):
            gifti(f"surface/run-{number}_hemi-{side}_bold.func.gii", runs[number - 1])
            gifti(f"surface/hemi-{side}_cortex.shape.gii", inside[None])
    assert "cv_r2_hemi-R.func.gii" in run("hemispheres.yaml")
    drift = [np.vander(np.arange(30.0), 2)] * 3
    for side, runs, inside in zip(("Left", "Right"), bold, cortex, strict=True):
        found = nibabel.load(f"cv_r2_hemi-{side[0]}.func.gii")
        both = cleaned(drift, X), cleaned(drift, runs)
        alphas = [alphas_at(*map(np.vstack, both), fraction) for fraction in (0.2, 0.6, 1)]
        expected = cv_r2(*both, np.array(alphas)).max(axis=0)
        np.testing.assert_allclose(found.agg_data(), expected * inside, atol=1e-5)
        assert found.meta["AnatomicalStructurePrimary"] == f"Cortex{side}"


@pytest.mark.filterwarnings("ignore:.*targets have no result")
def test_a_monthly_field_on_a_longer_index(run, rng, tmp_path):
    (tmp_path / "climate").mkdir()
    months = pd.date_range("1980", periods=120, freq="MS").strftime("%Y-%m")
    indices = pd.DataFrame(rng.normal(size=(120, 2)), months.rename("date"), ["nino34", "nao"])
    indices.to_csv("climate/indices.csv")
    X, sea = indices.to_numpy()[24:84], rng.uniform(size=(4, 6)) < 0.7
    Y = X @ rng.normal(size=(2, 24)) + rng.normal(size=(60, 24)) + 15
    coords = {
        "time": xr.date_range("1982", periods=60, freq="MS", calendar="noleap").shift(14, "D"),
        "lat": ("lat", [30.0, 10, -10, -30], {"units": "degrees_north"}),
        "lon": ("lon", np.arange(6) * 60.0, {"units": "degrees_east"}),
    }
    field = xr.DataArray(np.where(sea, Y.reshape(60, 4, 6), np.nan), coords, list(coords), "sst")
    land = {"sst": {"_FillValue": -999.0}}
    field.to_netcdf("climate/sst.nc", format="NETCDF3_CLASSIC", encoding=land)
    run("climate.yaml")
    found, ones = xr.load_dataset("sst_on_indices.nc", engine="netcdf4"), np.ones((60, 1))
    X, Y = without(ones, X), without(ones, Y)
    assert found["coef"].dims == ("fraction", "regressor", "lat", "lon")
    for name in ("lat", "lon"):
        xr.testing.assert_identical(found[name], field[name])
    for fraction in (0.5, 1):
        coef, at = ridge(X, Y, fraction), found.sel(fraction=fraction, regressor=["nino34", "nao"])
        for name, expected in (
            ("coef", coef.reshape(2, 4, 6)),
            ("r2", r2(X, Y, coef).reshape(4, 6)),
        ):
            np.testing.assert_allclose(at[name], np.where(sea, expected, np.nan), atol=1e-6)
