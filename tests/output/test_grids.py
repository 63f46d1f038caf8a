"""`to_grid` and the maps that are drawn from it."""

import matplotlib
import matplotlib.pyplot as plt
import nibabel
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from surfaces import mgh

from fracdask import (
    Design,
    FracdaskWarning,
    export,
    fit,
    fit_cv,
    open_result,
    open_targets,
    plots,
    predict,
    to_grid,
    write_report,
)

matplotlib.use("agg")
X = np.random.default_rng(0).normal(size=(72, 1))
MONTHS = pd.date_range("1990", periods=72, freq="MS")
SLOPES = np.arange(12.0).reshape(3, 4) + 1
LAT, LON = np.add.outer([10.0, 0, -10], np.arange(4)), np.add.outer([0, 1, 2], [340.0, 350, 0, 10])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def field(times):
    coords = {
        "time": ("time", times, {"axis": "T"}),
        "nav_lat": (("j", "i"), LAT, {"units": "degrees_north"}),
        "nav_lon": (("i", "j"), LON.T, {"units": "degrees_east"}),
        "j": ("j", [5, 6, 7], {"long_name": "row"}),
        "basin": ("i", list("aabb")),
    }
    return xr.DataArray(X[: len(times), :, None] * SLOPES, coords, ["time", "j", "i"], "sst")


@pytest.mark.parametrize("mask", [None, SLOPES % 3 > 0])
def test_coordinates_come_back_whole(tmp_path, mask):
    observed = field(MONTHS)
    observed.to_netcdf(tmp_path / "y.nc", engine="h5netcdf")
    for source, out in ((observed, None), (tmp_path / "y.nc", tmp_path / "out")):
        result = fit(X, open_targets(source, mask=mask), fractions=1, out=out)
        export(predict(result, X), tmp_path / "p.nc", overwrite=True)
        for placed in (to_grid(result), to_grid(result.r2), xr.load_dataset(tmp_path / "p.nc")):
            for name in ("nav_lat", "nav_lon", "j", "basin"):
                xr.testing.assert_identical(placed[name].variable, observed[name].variable)


NOLEAP = xr.date_range("1990", periods=72, freq="MS", calendar="noleap").shift(15, "D")
DAYS = pd.date_range("1992-01-01", periods=72)


@pytest.mark.parametrize(
    ("dates", "times"),
    [
        (MONTHS.strftime("%Y-%m-%d"), NOLEAP),
        (MONTHS.strftime("%d/%m/%Y"), MONTHS + pd.Timedelta("15D12h")),
        (MONTHS.strftime("%Y%m"), MONTHS + pd.offsets.MonthEnd(0)),
        (
            MONTHS.strftime("%b %Y"),
            xr.date_range("1990", periods=72, freq="ME", calendar="360_day"),
        ),
        (DAYS.strftime("%Y-%m-%d"), DAYS + pd.Timedelta("12h")),
    ],
)
def test_observed_minus_predicted_also_beyond_the_fitted_dates(tmp_path, dates, times):
    design, observed = tmp_path / "x.csv", field(times)
    pd.DataFrame({"date": dates, "nino": X[:, 0]}).to_csv(design, index=False)
    result = fit(design, observed[12:48], join="inner", fractions=1, out=tmp_path / "fit")
    predict(result, design, out=tmp_path / "predicted")
    for predicted in (predict(result, design), open_result(tmp_path / "predicted").prediction):
        residuals = observed - to_grid(predicted.sel(fraction=1))
        assert residuals.sizes == observed.sizes
        assert abs(residuals).max() < 1e-9
    assert to_grid(predicted).time.attrs == {"axis": "T"}


def test_dates_and_text_along_target_have_gaps_around_a_mask():
    result = fit(X, open_targets(field(MONTHS), mask=SLOPES < 3), fractions=1)
    placed = to_grid(result.assign_coords(since=("target", DAYS[:2]), by=("target", ["a", "b"])))
    assert (placed.since.count(), placed.by[0].values.tolist()) == (2, ["a", "b", "", ""])


def test_unlabelled_samples_go_by_position():
    residuals = field(NOLEAP) - to_grid(predict(fit_cv(X, field(NOLEAP)), X))
    assert (residuals.shape, float(abs(residuals).max().round(6))) == ((72, 3, 4), 0)


def test_a_day_that_the_calendar_lacks_is_left_out(tmp_path):
    design = pd.DataFrame({"nino": X[:, 0]}, DAYS)
    observed = field(DAYS).convert_calendar("noleap")
    predicted = predict(fit(design, observed, join="inner", fractions=1), design)
    with pytest.warns(FracdaskWarning, match="has no '1992-02-29"):
        export(predicted, tmp_path / "p.nc")
    found = xr.load_dataset(tmp_path / "p.nc").prediction[0]
    np.testing.assert_allclose(found, observed, atol=1e-9)
    assert found.indexes["time"].equals(observed.indexes["time"])


def test_a_brain_is_drawn_alike_however_it_is_stored():
    slopes = np.arange(1.0, 61).reshape(5, 4, 3)
    affine = nibabel.affines.from_matvec(np.diag([2.0, 3, 4]), [-4, -3, 10])
    image = nibabel.Nifti1Image(slopes[..., None] * X[:, 0], affine)
    for turn in ([[0, 1], [1, 1], [2, 1]], [[0, -1], [1, 1], [2, 1]], [[2, -1], [0, 1], [1, -1]]):
        ax = plots.plot_slices(fit(X, image.as_reoriented(np.array(turn)), fractions=1).coef * 1)
        np.testing.assert_allclose(ax.images[0].get_array()[:4, 1:6], slopes[..., 0].T)
        assert (ax.get_title("left"), ax.get_title("right")) == ("L", "R")
        assert [text.get_text() for text in ax.texts] == ["z = 10 mm", "z = 14 mm", "z = 18 mm"]
        ticks = [label.get_text() for label in ax.get_xticklabels()]
        assert ax.get_xticks()[ticks.index("0")] == 3  # the margin, and two voxels
    unoriented = nibabel.AnalyzeImage(image.dataobj, None)
    ax = plots.plot_slices(fit(X, unoriented, fractions=1), "r2")
    assert (ax.get_title("left"), "does not say" in ax.get_title()) == ("", True)


def test_latitude_and_longitude_are_drawn_as_such():
    coords = {"lon": [340.0, 350, 0, 10], "level": [850, 500], "lat": [10.0, 0, -10]}
    regular = xr.DataArray(
        X[:, :, None, None] * SLOPES.T[:, None] * [[1], [2]], dims=["time", *coords]
    )
    ax = plots.plot_slices(fit(X, regular.assign_coords(coords), fractions=1), "coef", level=500)
    np.testing.assert_allclose(ax.collections[0].get_array(), 2 * SLOPES[::-1])
    assert (ax.get_xlim(), ax.get_ylim(), ax.get_title()) == ((335, 375), (-15, 15), "level = 500")
    ax = plots.plot_slices(fit(X, field(MONTHS), fractions=1), "coef")
    corners = ax.collections[0].get_coordinates()
    np.testing.assert_allclose((corners[1:, 1:] + corners[:-1, :-1])[..., 1] / 2, LAT)
    assert np.ptp(ax.get_xlim()) < 50
    stations = field(MONTHS).isel(j=0)
    ax = plots.plot_slices(fit(X, stations, fractions=1), "coef")
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), np.c_[[-20, -10, 0, 10], LAT[0]])
    bands = Design.from_bands({"a": X, "b": X**2})
    assert "latitude" in plots.plot_winning_band(fit_cv(bands, field(MONTHS))).get_ylabel()


def test_a_surface_has_a_histogram_and_no_map(tmp_path):
    result = fit_cv(X, mgh(tmp_path / "lh.mgh", X * SLOPES.ravel()))
    assert plots.plot_distribution(result.coef * 2).patches[0].get_data().values.sum() == 12
    write_report(result, tmp_path / "report.html")
    assert "Map of" not in (tmp_path / "report.html").read_text()
