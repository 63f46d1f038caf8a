"""Results that released versions stored must open, whole, for good. Never regenerate them."""

import shutil
from pathlib import Path

import pytest
import xarray as xr
from cases import assert_same_values
from stored_jobs import DESIGN, DESIGNS, OF_0_1_0, OF_0_2_0

import fracdask

STORED = Path(__file__).parents[1] / "stored"
# Their signs are arbitrary, and `coef` is made of them.
FACTORS = ("rotated", "coef_map", "dual_weight", "dual_map")


@pytest.mark.parametrize("name", OF_0_1_0)
def test_format_1_opens(tmp_path, name):
    shutil.unpack_archive(STORED / "format_1.zip", tmp_path)
    stored, fresh = fracdask.open_result(tmp_path / name), OF_0_1_0[name]()
    names = [name for name in fresh if name not in FACTORS]
    assert stored.format_version == 1
    assert_same_values(stored[names], fresh[names])
    xr.testing.assert_allclose(fracdask.to_grid(stored.coef), fracdask.to_grid(fresh.coef))
    assert_same_values(fracdask.predict(stored, DESIGN), fracdask.predict(fresh, DESIGN))


@pytest.mark.parametrize("name", OF_0_2_0)
def test_each_kind_of_release_0_2_0_opens(tmp_path, name):
    shutil.unpack_archive(STORED / "release_0.2.0.zip", tmp_path)
    stored, fresh = fracdask.open_result(tmp_path / name), OF_0_2_0[name]()
    assert stored.format_version == 1
    if isinstance(fresh, xr.DataArray):
        fresh = fresh.to_dataset()
    for variable in set(fresh) - set(FACTORS):
        both = stored[variable], fresh[variable]
        xr.testing.assert_allclose(*both, atol=1e-8)
        if "target" in stored[variable].dims:
            xr.testing.assert_allclose(*map(fracdask.to_grid, both), atol=1e-8)
    if name in DESIGNS:
        predictions = (fracdask.predict(own, DESIGNS[name]()) for own in (stored, fresh))
        xr.testing.assert_allclose(*predictions, atol=1e-8)
