"""Samples that only one side has, or that lack a covariate."""

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import fracdask
from fracdask import Design, fit, fit_cv, open_targets, predict, score
from fracdask.errors import InputError

IDS = [f"s{i}" for i in range(40)]


@pytest.fixture
def sheet(rng):
    columns = {"age": rng.uniform(20, 80, 40), "g": list("abcd") * 10, "w": rng.uniform(1, 2, 40)}
    return pd.DataFrame(columns | {"run": np.arange(40) // 10}, pd.Index(IDS, name="id"))


@pytest.fixture
def genes(rng):
    return pd.DataFrame(rng.normal(size=(40, 5)), IDS, list("pqrst"))


def same(found, expected):
    for name in expected.data_vars:
        assert_allclose(found[name], expected[name], rtol=1e-9, atol=1e-11, err_msg=name)


@pytest.mark.parametrize("seed", range(12))
def test_an_inner_join_is_the_fit_of_the_shared_samples(sheet, genes, seed):
    rng = np.random.default_rng(seed)
    ours, theirs = sheet.iloc[rng.permutation(40)[:34]].copy(), genes.iloc[rng.permutation(40)[:36]]
    ours.iloc[0, 0] = np.nan
    shared = ours.dropna().loc[lambda table: table.index.isin(theirs.index)]
    make = [
        lambda table, **more: Design.from_formula("~ age * g", table, sample_weight="w", **more),
        lambda table, **more: Design(table[["age"]].reset_index(), nuisance=table.w, **more),
        lambda table, **more: Design.from_bands({"a": table[["age"]], "b": table[["w"]]}, **more),
    ][seed % 3]
    targets = theirs.T if seed % 2 else theirs.rename_axis("name").reset_index()
    found = fit_cv(make(ours, missing="drop"), targets, groups=sheet.run, join="inner")
    expected = fit_cv(make(shared), genes.loc[shared.index], groups=shared.run)
    same(found, expected)
    counts = {name: found.attrs.get(f"left_out_{name}", 0) for name in ("missing", "design_only")}
    assert counts == {"missing": 1, "design_only": 33 - len(shared)}
    assert found.attrs["left_out_targets_only"] == (~theirs.index.isin(ours.index)).sum()
    scored = score(found, make(ours, missing="drop"), targets, join="inner")
    same(scored, score(expected, make(shared), genes.loc[shared.index]))


def test_an_exact_join_names_the_inner_one(sheet, genes):
    with pytest.raises(InputError, match='1 in the targets but not.*join="inner"'):
        fit(sheet[["age"]][1:], genes)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_missing_covariate_leaves_its_sample_out(sheet, genes, labelled):
    sheet.loc["s3", "age"], sheet.loc["s7", "w"] = np.nan, np.nan
    with pytest.raises(InputError, match='missing="drop"'):
        Design.from_formula("~ age", sheet)
    design = Design.from_formula("~ age + g", sheet, nuisance=sheet.w, missing="drop")
    whole = sheet.dropna()
    expected = fit(
        Design.from_formula("~ age + g", whole, nuisance=whole.w), genes.loc[whole.index]
    )
    same(fit(design, genes[::-1] if labelled else genes.to_numpy()), expected)
    assert list(predict(expected, design).sample) == list(whole.index)
    if labelled:  # the targets need not have what is left out anyway, but must have the rest
        same(fit(design, genes.drop("s3")), expected)
        with pytest.raises(InputError, match="s4"):
            fit(design, genes.drop("s4"))
    else:
        with pytest.raises(InputError, match="40 samples"):
            fit(design, genes.to_numpy()[2:])


def test_a_level_that_only_spare_samples_have_gets_no_column(sheet, genes):
    result = fit(Design.from_formula("~ g", sheet), genes[sheet.g != "d"], join="inner")
    assert list(result.regressor) == ["ga", "gb", "gc"]


def test_where_selects_rows(sheet, genes):
    design = Design.from_formula("~ .", sheet, where={"g": ["a", "b"], "run": 1}, sample_weight="W")
    some = sheet[sheet.g.isin(["a", "b"]) & (sheet.run == 1)]
    result = fit(design, genes)
    same(
        result, fit(Design.from_formula("~ age", some, sample_weight=some.w), genes.loc[some.index])
    )
    assert result.attrs["left_out_by_where"] == 40 - len(some)
    with pytest.raises(InputError, match="asks for 'e'.*has 'a'"):
        Design.from_formula("~ age", sheet, where={"g": "e"})
    with pytest.raises(InputError, match="also has 'A'"):
        Design.from_formula("~ age", sheet.replace("b", "A"), where={"g": "a"})


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (lambda sheet: sheet.age.to_numpy()[1:], "needs labels on both sides"),
        (lambda sheet: sheet.age.rename({"s1": "s2"})[1:], "repeat"),
        (lambda sheet: sheet.age.add_prefix("x"), "labels differ"),
    ],
)
def test_what_cannot_be_joined_is_named(sheet, genes, design, message):
    with pytest.raises(InputError, match=message):
        fit(design(sheet), genes, join="inner")


def test_a_measurement_is_no_key_for_a_join(rng):
    design = pd.DataFrame({"age": rng.permutation(30) + 20, "x": rng.normal(size=30)})
    targets = pd.DataFrame(rng.normal(size=(60, 2)), pd.Index(np.arange(1, 61), name="subject"))
    with pytest.raises(InputError, match="sample_id"):
        fit(design, targets, join="inner")


def test_a_join_ignores_letter_case(sheet, genes):
    result = fit(sheet[["age"]].rename({"s5": "S5"})[1:], genes, join="inner")
    assert result.attrs["samples"] == 39


def test_listed_folds_number_the_rows_as_given(sheet, genes):
    halves = [(np.arange(20), np.arange(20, 40)), (np.arange(20, 40), np.arange(20))]
    found = fit_cv(sheet[["age"]], genes[2:], cv=halves, join="inner")
    same(found, fit_cv(sheet[["age"]][2:], genes[2:], groups=np.arange(2, 40) < 20))
    with pytest.raises(InputError, match="must number all 40"):
        fit_cv(sheet[["age"]], genes[2:], cv=[(range(19), range(19, 38))], join="inner")


def test_derivatives_follow_a_join(sheet, genes):
    held, design = {"of": "age", "fraction": 0.5}, sheet[["age", "w"]]
    for function, more in [
        (fracdask.sensitivity, lambda _: {}),
        (fracdask.directional_derivative, lambda rows: {"d_design": design[rows] ** 2}),
    ]:
        found = function(design, genes[3:], join="inner", **held, **more(slice(None)))
        expected = function(design[3:], genes[3:], **held, **more(slice(3, None)))
        same(found, expected)
    assert list(fracdask.influence(design, genes[3:], join="inner", **held).sample) == IDS[3:]


def test_chunks_without_a_sample_in_use_are_not_read(sheet, tmp_path, rng):
    values = xr.DataArray(rng.normal(size=(40, 20_000)), {"id": IDS}, ["id", "gene"], "y")
    values.to_zarr(tmp_path / "y.zarr", encoding={"y": {"chunks": (5, 20_000)}}, consolidated=False)
    for chunk in (1, 2, 3, 5):
        (tmp_path / f"y.zarr/y/c/{chunk}/0").write_bytes(b"unreadable")
    some = sheet[["age"]].iloc[[0, 3, 21, 22, 24, 31, 39]]
    same(fit(some, tmp_path / "y.zarr", join="inner"), fit(some, values.sel(id=some.index)))


def test_few_samples_of_tall_chunks_keep_the_budget(tmp_path, rng):
    values = rng.normal(size=(4000, 600))
    stored = zarr.create_array(tmp_path / "y.zarr", data=values, chunks=(4000, 50))
    x = np.where(np.arange(4000) % 100, np.nan, rng.normal(size=4000))
    same(fit(Design(x, missing="drop"), stored), fit(x[::100], values[::100]))


MONTHS = pd.date_range("1948-01-01", periods=60, freq="MS")
STAMPS = {
    "mid_month": MONTHS + pd.to_timedelta(MONTHS.days_in_month / 2, "D"),
    "month_end": MONTHS + pd.offsets.MonthEnd(),
    "noleap": [cftime.DatetimeNoLeap(day.year, day.month, 16) for day in MONTHS],
    "360_day": [cftime.Datetime360Day(day.year, day.month, 30) for day in MONTHS],
    "period": MONTHS.to_period("M"),
}
SPELLINGS = ["%Y-%m-%d", "%Y-%m", "%Y%m", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%b %Y"]
SPELLINGS += ["%b-%y", "%d-%b-%Y", "%B %d, %Y", "%m/%Y", "%YM%m", "%Y/%m/%d", "%d%b%Y"]


@pytest.mark.parametrize("stamps", STAMPS)
def test_monthly_series_match_by_month(stamps, tmp_path, rng):
    index = rng.normal(size=60)
    field = xr.DataArray(index[:, None] * [1, 2], {"time": STAMPS[stamps]}, ["time", "cell"])
    for spelling in SPELLINGS:
        table = pd.DataFrame({"date": MONTHS.strftime(spelling), "nino": index})[::-1]
        table.to_csv(tmp_path / "index.csv", index=False)
        for targets, join in ((field, "exact"), (field[7:50], "inner")):
            result = fit(tmp_path / "index.csv", targets, fractions=1, join=join)
            assert_allclose(result.coef.squeeze(), [1, 2], err_msg=spelling)
            assert result.attrs["samples"] == len(targets), spelling
        assert fit(table, field[7:50], join="inner").attrs["samples"] == 43, spelling


def test_a_year_and_a_month_in_two_columns_are_a_date(rng):
    table = pd.DataFrame({"YR": MONTHS.year, "MON": MONTHS.month, "nino": rng.normal(size=60)})
    field = xr.DataArray(table.nino.to_numpy(), {"time": STAMPS["noleap"]})
    for design in (
        Design.from_formula("~ nino", table[::-1].reset_index(drop=True)),
        Design.from_formula("~ nino", table.assign(MON=MONTHS.strftime("%B"))),
        Design(table[::-1], sample_id=["YR", "MON"]),
    ):
        assert_allclose(fit(design, field[5:], fractions=1, join="inner").coef, 1)


def test_days_match_across_spellings_and_calendars(rng):
    days, x = pd.date_range("2020-02-01", periods=60), rng.normal(size=60)
    text = pd.Series(x, days.strftime("%m/%d/%Y"))[::-1]
    assert_allclose(fit(text, pd.Series(x, days.strftime("%d %b %Y")), fractions=1).coef, 1)
    noon = xr.DataArray(x, {"time": days + pd.Timedelta(hours=12)}).convert_calendar("noleap")
    result = fit(text, noon, fractions=1, join="inner")
    assert_allclose(result.coef, 1)
    assert result.attrs["left_out_design_only_labels"] == "'02/29/2020'"
    even = xr.date_range("2020-02-01", periods=60, calendar="360_day", use_cftime=True)
    text = pd.Series(x, even.strftime("%Y-%m-%d"))[::-1]
    assert_allclose(fit(text, xr.DataArray(x, {"time": even}), fractions=1).coef, 1)


def test_dates_that_are_no_monthly_series_must_agree(rng):
    visits = pd.to_datetime(["2020-01-05", "2020-02-20", "2020-03-11", "2020-04-28"])
    x = pd.Series(rng.normal(size=4), visits)
    with pytest.raises(InputError, match="labels differ"):
        fit(x, x.shift(1, "D"))
    daily = pd.Series(rng.normal(size=400), pd.date_range(MONTHS[0], periods=400))
    with pytest.raises(InputError, match="a value for each month and the other has several"):
        fit(daily, pd.Series(rng.normal(size=60), MONTHS), join="inner")


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y-%m", "%b %Y", "%d-%b-%Y"])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_date_in_a_formula_is_a_number_or_an_error(spelling, dtype):
    table = pd.DataFrame({"date": pd.Series(MONTHS.strftime(spelling), dtype=dtype)})
    with pytest.raises(InputError, match=r"years\(date\)"):
        Design.from_formula("~ date", table)
    trend = fit(Design.from_formula("~ years(date)", table), np.arange(60.0), fractions=1)
    assert_allclose(trend.coef, 12, rtol=1e-3)


def test_the_command_counts_what_it_left_out(cli, sheet, genes):
    sheet.loc["s9", "age"] = np.nan
    sheet[1:].to_csv("sheet.csv")
    genes[:-2].T.to_csv("genes.csv")
    flags = "--formula ~age --design-missing drop --join inner --groups run --out a.zarr"
    status, printed, _ = cli("fit", "sheet.csv", "genes.csv", *flags.split())
    assert status == 0
    assert (
        "1 that lack a covariate; 2 that only the design has ('s38', 's39'); 1 that only the "
        "targets have ('s0')"
    ) in printed
    assert "4, one for each group" in printed


def test_a_longer_index_has_its_say_in_the_lags(cli, rng):
    index = pd.Series(rng.normal(size=60), MONTHS.rename("time"), name="nino")
    field = xr.DataArray(index.shift(2)[12:], name="sst")
    field.to_netcdf("sst.nc", engine="h5netcdf")
    index.mask(index.index == MONTHS[30]).to_csv("nino.csv")
    flags = "--lags 0,2 --design-missing drop --join inner --fractions 1 --out a.zarr"
    assert cli("fit", "nino.csv", "sst.nc", *flags.split())[0] == 0
    result = fracdask.open_result("a.zarr")
    assert_allclose(result.coef.squeeze(), [0, 1], atol=1e-12)
    assert result.attrs["samples"] == 46


def test_opened_targets_say_how_to_leave_samples_out(genes):
    with pytest.raises(InputError, match="`skip`"):
        open_targets(genes)[4:]


def test_lags_and_drift_follow_the_dates(rng):
    index = pd.Series(rng.normal(size=60), MONTHS.strftime("%b %Y"), name="nino")
    some = index.drop(["Mar 1949", "Jul 1950"]).sort_index()
    expected = index.where(index.index.isin(some.index)).shift(1).fillna(0)
    assert_allclose(fracdask.lagged(some, [1]).nino_lag1, expected[some.index])
    line = pd.Series(np.linspace(-1, 1, 60), index.index)
    assert_allclose(fracdask.drift(pd.Series(1, some.index), 1).run1_drift1, line[some.index])


def test_groups_may_name_a_coordinate_of_the_targets(sheet, genes):
    field = xr.DataArray(genes, dims=["id", "gene"]).assign_coords(donor=("id", sheet.run))
    same(
        fit_cv(sheet[["age"]][::-1], field, groups="donor"),
        fit_cv(sheet[["age"]], genes, groups=sheet.run),
    )
