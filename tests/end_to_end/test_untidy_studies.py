"""Inputs whose names, places or units contradict their positions, and maps that could mislead."""

import nibabel
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import fracdask
from fracdask import Design, export, fit, lagged, open_targets, score, to_grid
from fracdask.errors import InputError

X = np.random.default_rng(0).normal(size=(30, 1))
MONTHS = pd.date_range("2000-01", periods=31, freq="MS")
ROWS, COLUMNS = np.mgrid[:4, :5]
CURVED = xr.DataArray(
    X[:, :, None] * ROWS,
    {"lat": (("y", "x"), 60 + 3.0 * ROWS + COLUMNS), "lon": (("y", "x"), ROWS - 5.0 * COLUMNS)},
    ["sample", "y", "x"],
)
STATIONS = xr.DataArray(X * np.arange(4), {"name": ("site", list("abcd"))}, ["sample", "site"])
BRAIN = nibabel.Nifti1Image(np.arange(1.0, 13).reshape(3, 2, 2, 1) * X[:, 0], np.eye(4))
MIRRORED = BRAIN.as_reoriented(np.array([[0, -1], [1, 1], [2, 1]]))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_lagged_runs_are_still_known_by_their_files():
    for run, rows in zip((1, 2, 10), np.split(X, 3), strict=True):
        np.save(f"run{run}_x.npy", rows)
        np.save(f"run{run}_y.npy", 2 * rows)
    designs, targets = ([f"run{run}_{side}.npy" for run in (10, 1, 2)] for side in "xy")
    assert_allclose(fit(lagged(designs, [0]), targets, fractions=1).coef, 2)
    with pytest.raises(InputError, match="by its name is another run"):
        fit(lagged(designs, [0]), "run*_y.npy")


def test_hemispheres_of_different_runs_are_refused():
    for name in ("lh.run1", "lh.run2", "rh.run1", "rh.run3"):
        np.save(f"{name}.npy", X[:15] * [1, 2])
    with pytest.raises(InputError, match="lh.run2.npy and rh.run3.npy are different runs"):
        open_targets("*h.run*.npy")


def test_files_of_one_volume_each_are_one_run():
    for number, volume in enumerate(nibabel.four_to_three(BRAIN)):
        volume.to_filename(f"f{number}.nii")
    options = {"zscore_runs": True, "skip": 2}
    apart, whole = (fit(X, open_targets(own, **options)) for own in ("f*.nii", BRAIN))
    assert_allclose(apart.coef, whole.coef)
    assert apart.count_ok == 12


@pytest.mark.parametrize("field", [CURVED, STATIONS], ids=["curved", "stations"])
def test_runs_whose_cells_lie_elsewhere_are_refused(field):
    assert fit(X, [field[:15], field[15:]]).samples == 30
    with pytest.raises(InputError, match="another order, of '(lat|name)'"):
        fit(X, [field[:15], field[15:, ::-1]])


def test_a_mask_or_new_data_must_lie_on_a_curved_grid():
    result, flipped = fit(X, CURVED, fractions=1), CURVED[:, ::-1]
    assert fit(X, open_targets(CURVED, mask=(CURVED.lat > 65).T)).lat.min() > 65
    assert_allclose(score(result, X, CURVED.assign_coords(lon=CURVED.lon % 360)).r2[0, 5:], 1)
    with pytest.raises(InputError, match="mask has other values"):
        open_targets(CURVED, mask=flipped.lat > 65)
    with pytest.raises(InputError, match="new data has other values"):
        score(result, X, flipped)


def test_runs_in_different_units_are_refused():
    for number, units in enumerate(["K", "degC"]):
        CURVED[:15].assign_attrs(units=units).rename("t").to_netcdf(f"t{number}.nc")
    with pytest.raises(InputError, match="is in 'degC', and .* in 'K'"):
        open_targets("t*.nc:t")


@pytest.mark.parametrize("opened", [str, xr.load_dataset], ids=["file", "Dataset"])
def test_stamps_at_the_ends_of_their_months_are_not_guessed(opened):
    edges = np.column_stack([MONTHS[:-1], MONTHS[1:]])
    field = xr.Dataset({"t": (("time", "cell"), X * [2, 3]), "time_bnds": (("time", "n"), edges)})
    for name, stamps in (("ends", MONTHS[1:]), ("starts", MONTHS[:-1])):
        dated = field.assign_coords(time=("time", stamps, {"bounds": "time_bnds"}))
        dated.to_netcdf(f"{name}.nc", encoding={"time": {"units": "days since 2000-01-01"}})
    by_start, by_end = (pd.DataFrame(X, own) for own in (MONTHS[:-1], MONTHS[1:]))

    with pytest.raises(InputError, match="January with 1 February"):
        fit(by_start, open_targets(opened("ends.nc"), variable="t"), join="inner")
    alike = open_targets(opened("ends.nc"), variable="t", sample_id="time")
    relabelled = open_targets(opened("starts.nc"), variable="t")
    for design, targets in ((by_end, alike), (by_start, relabelled)):
        assert_allclose(fit(design, targets, fractions=1).coef.values.ravel(), [2, 3])


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_a_design_in_netcdf4_keeps_its_dates(engine):
    xr.Dataset({"nino": ("time", X[:, 0])}, {"time": MONTHS[1:]}).to_netcdf("x.nc", engine=engine)
    result = fit("x.nc:nino", pd.DataFrame(2 * X, MONTHS[1:])[::-1], fractions=1)
    assert_allclose(result.coef, 2)


def test_a_table_of_counts_has_only_its_genes_as_targets():
    genes = ["g1", "g2", "g3", "__no_feature"]
    design = pd.DataFrame(X, [f"s{number}" for number in range(30)])
    counts = pd.DataFrame(np.random.default_rng(0).poisson(9, (30, 4)), design.index, genes)
    counts.T.assign(Chr="chrX", Start=[5, 70, 900, 1], End=[9, 90, 990, 2]).to_csv("y.csv")
    by_column, by_row = fit(design, counts), fit(design, "y.csv")
    assert by_column.target.values.tolist() == by_row.target.values.tolist() == genes[:3]
    assert_allclose(by_column.coef, by_row.coef)


def test_a_design_at_a_url_is_named():
    with pytest.raises(InputError, match="Download s3://lab/x.csv"):
        Design("s3://lab/x.csv")


def test_maps_of_a_mirrored_brain_are_not_mixed():
    ours, other = (fit(X, image, fractions=1).isel(fraction=0) for image in (BRAIN, MIRRORED))
    mask = to_grid(ours.coef.isel(regressor=0, drop=True) > 6.5).drop_vars("fraction")
    assert fit(X, open_targets(BRAIN, mask=mask)).sizes["target"] == 6
    with pytest.raises(InputError, match="another affine"):
        open_targets(MIRRORED, mask=mask)
    with pytest.raises(InputError, match="from another grid"):
        export(ours.assign_coords(target=other.target), "r2", "r2.nii")
    with pytest.raises(InputError, match="selected twice"):
        export(
            xr.concat([ours.r2, other.r2], "target", coords="minimal", compat="override"), "r2.nii"
        )


def test_nothing_outside_a_mask_looks_significant(rng):
    noise = nibabel.Nifti1Image(rng.normal(size=BRAIN.shape), np.eye(4))
    inside = np.arange(12).reshape(3, 2, 2) < 5
    effect = fracdask.contrast(X, open_targets(noise, mask=inside), of=0, groups=None)
    [file, _] = export(effect, ["t", "q_value"], "effect.nii")
    assert (nibabel.load(file).get_fdata()[~inside] == [0, 1]).all()


def test_lags_select_maps_and_name_the_strongest_in_a_store():
    design = lagged(pd.DataFrame({"a": X[:, 0], "b": X[::-1, 0]}), [0, 1])
    result = fit(design, design[["b_lag1", "a_lag0"]].to_numpy(), fractions=1, out="out")
    assert result.coef.idxmax("regressor").values.tolist() == [["b_lag1", "a_lag0"]]
    export(result, "coef", "coef.csv", lag=1)
    assert set(pd.read_csv("coef.csv").regressor) == {"a_lag1", "b_lag1"}


def test_a_trial_type_in_two_unicode_forms_is_not_two_conditions():
    events = {"onset": [2, 12], "duration": [1, 1], "trial_type": ["caf\u00e9", "cafe\u0301"]}
    with pytest.raises(InputError, match="Unicode form"):
        Design.from_events(events, tr=2, volumes=20)
