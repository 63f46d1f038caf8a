"""Designs from the containers that targets come from."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import assert_same_values
from formats import SAMPLES, TABLE, X, Y, cells
from scipy import sparse

from fracdask import Design, FracdaskError, fit, fit_cv

FRAME = pd.DataFrame(X, pd.Index(SAMPLES, name="scan"), ["a1", "a2", "b", "c"])
MATRIX = xr.DataArray(FRAME, dims=["scan", "feature"], name="X")
COLUMNS = FRAME.assign(site=["north", "south"] * 30).to_xarray()
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")


def zipped(labelled, path):
    labelled.to_zarr(path.with_suffix(""))
    shutil.make_archive(path.with_suffix(""), "zip", path.with_suffix(""))


WRITERS = {
    "x.nc": lambda labelled, path: labelled.to_netcdf(path, engine="scipy"),
    "x.h5": lambda labelled, path: labelled.to_netcdf(path, engine="h5netcdf"),
    "x.zarr": lambda labelled, path: labelled.to_zarr(path),
    "x.zarr.zip": zipped,
}


def assert_is(design, frame):
    np.testing.assert_array_equal(design.problem.matrix, frame)
    assert design.regressors.tolist() == frame.columns.tolist()
    assert design.samples.tolist() == SAMPLES


@pytest.mark.parametrize("name", WRITERS)
def test_a_matrix_keeps_its_labels(tmp_path, name):
    WRITERS[name](MATRIX, tmp_path / name)
    assert_is(Design(tmp_path / name), FRAME)


@pytest.mark.parametrize("name", WRITERS)
def test_series_are_columns(tmp_path, name):
    WRITERS[name](COLUMNS, path := tmp_path / name)
    assert_is(Design(f"{path}:c,a*"), FRAME[["c", "a1", "a2"]])
    expected = Design.from_formula("~ b + site", COLUMNS.to_dataframe()).to_frame()
    assert_is(Design.from_formula("~ b + site", path), expected)
    assert sorted(Design(path).regressors) == FRAME.columns.tolist()


def test_plain_arrays_and_objects(tmp_path):
    np.savez_compressed(tmp_path / "x.npz", X=X, other=Y)
    sparse.save_npz(tmp_path / "s.npz", sparse.csr_array(X))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.update({"a/X": 2 * X, "other": Y, "short": [1, 2], "long": X[:, 0]})
        file["a/X"].attrs["scale_factor"] = 0.5
        np.testing.assert_array_equal(Design(file["a/X"]).problem.matrix, X)
    for name in ("x.npz:X", "s.npz", "x.h5:a/X"):
        np.testing.assert_array_equal(Design(tmp_path / name).problem.matrix, X)
    for name in ("x.npz", "x.h5"):
        with pytest.raises(FracdaskError, match=f"several arrays.*{name}:NAME"):
            Design(tmp_path / name)
    with pytest.raises(FracdaskError, match="along one dimension"):
        Design(tmp_path / "x.h5:short,long")
    assert_is(Design(MATRIX.to_dataset()), FRAME)
    assert_is(Design(FRAME.astype(pd.SparseDtype(float, 0))), FRAME)


def test_obs_gives_groups_weights_and_regressors(tmp_path):
    data, weights, donors = cells(obsm={"pca": X}), np.arange(60) / 9, np.arange(60) % 3
    data.obs = data.obs.assign(w=weights, donor=pd.Categorical(np.array(list("pqr"))[donors]))
    data[::-1].copy().write_h5ad(path := tmp_path / "cells.h5ad")
    design = Design(FRAME, sample_weight=f"{path}:w")
    expected = fit_cv(Design(X, sample_weight=weights), Y, groups=donors)
    assert_same_values(fit_cv(design, TABLE, groups=f"{path}:donor"), expected, 2e-5)
    assert Design(FRAME, runs=f"{path}:donor").rows.runs.tolist() == donors.tolist()
    assert_same_values(fit(f"{path}:obsm/pca", TABLE), fit(X, Y), 2e-5)
    with pytest.raises(FracdaskError, match="is an AnnData.*'w', 'donor'"):
        Design(path)
