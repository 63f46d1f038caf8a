import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fracdask
from fracdask import Design, FracdaskError, FracdaskWarning, fit, fracridge

X = np.random.default_rng(0).normal(size=(20, 3))
Y = np.random.default_rng(1).normal(size=(20, 6))
WITH_NAN = pd.DataFrame(X, columns=["a", "motion", "c"]).mask(X[0, 1] == X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(X, Y[:19]), "20 samples.*19"),
        (lambda: fit(X, Y.T), "sample_dim"),
        (lambda: fit(WITH_NAN, Y), "column 'motion', row 0"),
        (lambda: Design(X, nuisance=WITH_NAN), "nuisance has nan in column 'motion.*row 0"),
        (lambda: fit(np.where(X > 1, np.inf, X), Y), "inf in column"),
        (lambda: fit(X, Y, fractions=[0.5, 1.2]), r"\[0, 1\].*1.2"),
        (lambda: fit(X, Y, fractions=[np.nan]), r"\[0, 1\].*nan"),
        (lambda: fit(X, Y, fractions=[0.3, 0.1 + 0.2]), "repeat '0.3'"),
        (lambda: fit(X, Y, fractions=[]), "1 to 10,000"),
        (lambda: fit(X, Y, fractions="half"), "real numbers"),
        (lambda: fit(X, Y, alphas=[-1]), "alphas must lie"),
        (lambda: fit(X, Y, alphas=[1], fractions=[1]), "not both"),
        (lambda: fit(X[:0], Y[:0]), "design is empty"),
        (lambda: fit(X[:, :0], Y), "design is empty"),
        (lambda: fit(X, Y[:, :0]), "targets are empty"),
        (lambda: fit(X, Y + 1j), "complex"),
        (lambda: fit(X[None], Y), "shape"),
        (lambda: fit(X * 1e80, Y), "Change its units"),
        (lambda: fracridge((X * 1e20).astype("float32"), Y), "float32"),
        (lambda: fit(X, Y, keep="all"), "keep must be one of"),
        (lambda: fit(X, Y, memory="lots"), "2GB"),
        (lambda: fit(X, Y, client=3), "Dask client"),
        (lambda: Design(X, nuisance=X[1:]), "19 rows"),
        (lambda: Design(X, sample_weight=-np.ones(20)), "not negative"),
        (lambda: Design(X, sample_weight=np.zeros(20)), "zero for every"),
        (lambda: Design(X, penalty_weights=[1, 2]), "3 in all"),
        (lambda: Design(WITH_NAN.fillna(0), penalty_weights={"b": 1}), "names 'b'"),
        (lambda: Design(X, tol=2), "tol"),
        (lambda: Design(X, intercept="no"), "True or False"),
        (lambda: Design(pd.DataFrame(X, columns=list("aab"))), "several columns named 'a'"),
        (lambda: Design(pd.DataFrame(X).assign(sex="f")), "not numbers: 'sex'"),
        (lambda: fit(X, xr.DataArray(np.ones((20, 20)), dims=["a", "b"])), "'a', 'b'.*sample_dim"),
    ],
)
def test_bad_values_are_named(call, message):
    with pytest.raises(FracdaskError, match=message) as raised:
        call()
    assert isinstance(raised.value, ValueError)


def test_a_missing_store_is_named_and_nothing_is_created(tmp_path):
    with pytest.raises(FracdaskError, match=r"typo\.zarr does not exist"):
        fit(X, tmp_path / "typo.zarr", out=tmp_path / "out.zarr")
    with pytest.raises(FracdaskError, match="no fracdask result"):
        fracdask.open_result(tmp_path / "typo.zarr")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bad_targets_cost_only_themselves(dtype):
    values = Y.astype(dtype)
    values[0, 1], values[7, 3], values[2:4, 4] = np.nan, np.inf, [np.inf, -np.inf]
    with pytest.warns(FracdaskWarning, match="3 of 6 targets") as warned:
        result = fit(X, values)
    assert len(warned) == 1
    assert warned[0].filename == __file__
    assert result.status.values.tolist() == [0, 2, 0, 2, 2, 0]
    assert result.drop_vars("status").isel(target=[1, 3, 4]).to_dataarray().isnull().all()
    xr.testing.assert_allclose(
        result.isel(target=[0, 2, 5]), fit(X, Y.astype(dtype)).isel(target=[0, 2, 5])
    )


def test_missing_raise_names_the_target():
    frame = pd.DataFrame(Y, columns=list("abcdef")).mask(Y[3, 2] == Y)
    with pytest.raises(FracdaskError, match="Target c has NaN"):
        fit(X, frame, missing="raise")


def test_masked_entries_are_missing():
    with pytest.warns(FracdaskWarning):
        assert fit(X, np.ma.masked_equal(Y, Y[3, 2])).status[2] == 2


def test_inputs_are_neither_changed_nor_kept():
    matrix, values = X.copy(), Y.copy()
    design = Design(matrix)
    matrix[:] = 0
    xr.testing.assert_allclose(fit(design, values), fit(X, Y))
    np.testing.assert_array_equal(values, Y)
