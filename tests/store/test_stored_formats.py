"""Results that released versions stored must open, whole, for good. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import assert_same_values
from sklearn.model_selection import KFold

import fracdask

STORED = Path(__file__).parents[1] / "stored"
STEPS = np.arange(1.0, 13)
DESIGN = pd.DataFrame({"rise": STEPS, "wave": np.sin(STEPS), "step": STEPS > 5})
TARGETS = xr.DataArray(
    np.cos(np.outer(STEPS, np.arange(6))).reshape(12, 2, 3), {"x": [5, 7]}, ["time", "x", "y"]
)
JOBS = {
    "fit": lambda **run: fracdask.fit(DESIGN, TARGETS, fractions=[0, 0.5, 1], **run),
    "compact_cv": lambda **run: fracdask.fit_cv(
        DESIGN, TARGETS, alphas=[1, 9], keep="compact", cv=KFold(5), **run
    ),
}


@pytest.mark.parametrize("name", JOBS)
def test_format_1_opens(tmp_path, name):
    shutil.unpack_archive(STORED / "format_1.zip", tmp_path)
    stored, fresh = fracdask.open_result(tmp_path / name), JOBS[name]()
    names = [name for name in fresh if name not in ("rotated", "coef_map")]
    assert stored.format_version == 1
    assert_same_values(stored[names], fresh[names])
    xr.testing.assert_allclose(fracdask.to_grid(stored.coef), fracdask.to_grid(fresh.coef))
    assert_same_values(fracdask.predict(stored, DESIGN), fracdask.predict(fresh, DESIGN))
