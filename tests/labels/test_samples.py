"""Each way in which a design and its targets can label their samples."""

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import assert_close, assert_same_values

from fracdask import Design, directional_derivative, drift, fit, fit_cv, lagged, open_targets
from fracdask.errors import InputError

RNG = np.random.default_rng(1)
N = 20
IDS = [f"s{i}" for i in range(N)]
X = RNG.normal(size=N)
ORDER = RNG.permutation(N)
SHEET = pd.DataFrame({"x": X, "Run": IDS})
GENES = pd.DataFrame({"g1": 2 * X, "g2": -X}, IDS).iloc[ORDER]


def assert_paired(design, targets, by):
    result = fit(design, targets, fractions=1).isel(fraction=0)
    assert list(result.regressor.values) == ["x"]
    assert_close(result.coef[:, 0], [2, -1], 1e-9)
    assert result.attrs["matched_by"] == by


def tables(ids, name):
    targets = pd.DataFrame({"g1": 2 * X, "g2": -X, name: ids}).iloc[ORDER]
    return pd.DataFrame({name: ids, "x": X}), targets.reset_index(drop=True)


@pytest.mark.parametrize("name", ["subject_id", "eid", "SEQN", "row"])
@pytest.mark.parametrize("first", [0, 1, 1000])
def test_a_shared_column_of_numbers_is_the_key_and_is_not_fitted(name, first):
    assert_paired(*tables(np.arange(N) + first, name), name)


def test_the_key_is_found_in_any_column():
    assert_paired(SHEET, GENES, "Run")
    assert_paired(SHEET.sort_values("x"), GENES.T, "Run")
    sheet = SHEET.assign(other=[f"GSM{i}" for i in range(N)])[["other", "x", "Run"]]
    assert_paired(Design.from_formula("~ x", sheet), GENES, "Run")


def test_a_header_of_numbers_is_a_header(tmp_path):
    ids = 1000 + 7 * np.arange(N)
    genes = GENES.set_axis(ids[ORDER]).T
    genes.to_csv(tmp_path / "y.csv")
    assert_paired(pd.DataFrame({"mouse": ids, "x": X}), tmp_path / "y.csv", "mouse")


def test_months_as_numbers_match_dates():
    months = pd.date_range("1990-01-01", periods=N, freq="MS")
    design = pd.DataFrame({"date": months.year * 100 + months.month, "x": X})
    assert_paired(design, GENES.set_axis(months[ORDER]), "date")


def test_columns_that_together_are_the_key():
    keys = pd.DataFrame({"subject": np.repeat(IDS[:10], 2), "visit": ["a", "b"] * 10})
    index = pd.MultiIndex.from_frame(keys)
    design, targets = pd.DataFrame({"x": X}, index), GENES.set_axis(index[ORDER])
    assert_paired(design, targets, "subject, visit")
    declared = Design(design.reset_index(), sample_id=["subject", "visit"])
    assert_paired(declared, targets.reset_index(), "subject, visit")


def test_a_coordinate_that_is_no_index_is_a_key():
    targets = xr.DataArray(GENES.to_numpy(), {"name": ("scan", GENES.index)}, ("scan", "gene"))
    assert_paired(SHEET, targets, "Run")
    assert_paired(xr.Dataset({"x": ("t", X)}, {"Run": ("t", IDS)}), targets, "Run")


def test_a_column_of_obs_is_a_key():
    obs = pd.DataFrame({"library": GENES.index}, [str(i) for i in range(N)])
    assert_paired(SHEET, anndata.AnnData(GENES.to_numpy(), obs), "Run")


@pytest.mark.parametrize(
    ("changes", "odd"),
    [
        ({3: "s33"}, "'s33'.*'s3'"),
        ({3: "s4"}, "repeat.*'s4'.*'s3'"),
        ({3: None}, "blank in row 3"),
        ({i: f"t{i}" for i in range(10)}, "10 in the design.*'t0'"),
        ({i: f"t{i}" for i in range(N)}, "20 in the design.*'t0'"),
    ],
)
def test_a_near_match_lists_the_odd_labels(changes, odd):
    sheet = SHEET.assign(Run=[changes.get(i, name) for i, name in enumerate(IDS)])
    with pytest.raises(InputError, match=odd + ".*sample_id"):
        fit(Design.from_formula("~ x", sheet), GENES)


def test_two_keys_that_disagree_need_sample_id():
    sheet = SHEET.assign(mother=IDS[::-1])
    with pytest.raises(InputError, match="Two keys.*sample_id"):
        fit(sheet, GENES)
    assert_paired(Design.from_formula("~ x", sheet, sample_id="Run"), GENES, "Run")
    with pytest.raises(InputError, match="'run'.*choices are.*'Run'"):
        Design(sheet, sample_id="run")


def test_a_sorted_index_against_a_default_one_is_unclear():
    design, targets = pd.DataFrame({"x": X}), GENES.set_axis(ORDER)
    with pytest.raises(InputError, match='sample_id="index"'):
        fit(design, targets)
    by_index = Design(design, sample_id="index"), open_targets(targets, sample_id="index")
    assert_paired(*by_index, "index")


def test_position_is_used_without_labels_or_on_request():
    in_order = GENES.loc[IDS]
    assert_paired(SHEET, in_order.to_numpy(), "position")
    assert_paired(Design(SHEET, sample_id=False), in_order.set_axis(IDS[::-1]), "position")
    assert_paired(SHEET, open_targets(in_order.set_axis(IDS[::-1]), sample_id=False), "position")


@pytest.mark.parametrize("name", ["probe", "index", "cell", "id"])
def test_a_measurement_is_never_dropped_for_its_name(name):
    frame = pd.DataFrame({"x": X, name: X**2})
    result = fit(frame, frame.rename(columns={"x": "y"}).assign(**{name: X**3}))
    assert list(result.regressor.values) == ["x", name]
    assert list(result.target.values) == ["y", name]


def test_whole_numbers_that_could_be_an_id_are_not_guessed_at():
    design = pd.DataFrame({"x": X, "probe": 37 * ORDER + 5})
    with pytest.raises(InputError, match="'probe'.*an ID or a measurement.*sample_id"):
        fit(design, X)
    assert list(fit(Design(design, sample_id=False), X).regressor.values) == ["x", "probe"]
    assert list(fit(design.assign(Run=IDS), GENES).regressor.values) == ["x", "probe"]


def side_inputs(name, values):
    design, targets = SHEET.set_index("Run"), (GENES**2).loc[IDS]
    match name:
        case "groups":
            return fit_cv(design, targets, groups=values)
        case "d_design":
            return directional_derivative(design, targets, of="x", fraction=0.5, d_design=values)
        case "zscore_runs":
            return fit(design, open_targets(targets, zscore_runs=values))
    return fit(Design(design, **{name: values}), targets)


@pytest.mark.parametrize("name", ["nuisance", "sample_weight", "groups", "d_design", "zscore_runs"])
def test_side_inputs_are_matched_by_label(name):
    values = pd.Series(1.0 + np.arange(N) // 5, IDS, name="x" if name == "d_design" else None)
    assert_same_values(side_inputs(name, values.iloc[ORDER]), side_inputs(name, values.to_numpy()))
    with pytest.raises(InputError, match="labels differ.*'others0'"):
        side_inputs(name, values.add_prefix("other"))


def test_side_inputs_may_not_contradict_the_targets_of_an_unlabelled_design():
    with pytest.raises(InputError, match="different orders"):
        fit(Design(X, nuisance=pd.Series(X**2, IDS)), GENES)


def test_lags_and_drift_keep_and_follow_labels():
    runs = pd.Series(np.arange(N) // 10, IDS)
    delayed = lagged(SHEET, [0, 1], runs.iloc[ORDER])
    assert list(delayed.index) == list(drift(runs).index) == IDS
    assert_close(delayed, lagged(X, [0, 1], runs.to_numpy()), 0)
    with pytest.raises(InputError, match="interleaved"):
        drift(runs.iloc[ORDER])


def test_a_mask_is_matched_by_label():
    mask = pd.Series([True, False], ["g2", "g1"])
    assert list(fit(SHEET, open_targets(GENES, mask=mask)).target.values) == ["g2"]


def test_a_table_whose_labels_cannot_be_read_is_refused():
    class Strange:
        columns = ("x",)

        def __array__(self, dtype=None, copy=None):
            return X[:, None]

    with pytest.raises(InputError, match="labels of a Strange cannot be read"):
        Design(Strange())


def test_the_command_says_how_it_matched_and_takes_sample_id(cli):
    SHEET.assign(mother=IDS[::-1]).to_csv("x.csv")
    GENES.to_csv("y.csv")
    np.save("y.npy", X)
    command = ["fit", "x.csv", "--formula", "~ x", "--overwrite", "--out", "fit.zarr"]
    status, _, error = cli(*command, "y.csv")
    assert status == 2
    assert "sample_id" in error
    assert "matched by Run" in cli(*command, "y.csv", "--sample-id", "Run")[1]
    assert "by position" in cli(*command, "y.npy")[1]


def test_a_rank_is_not_taken_for_the_key_of_numbered_rows():
    design, numbered = pd.DataFrame({"x": X, "order": ORDER + 1}), range(1, N + 1)
    targets = GENES.loc[IDS].set_axis(numbered)
    with pytest.raises(InputError, match="could be a rank.*sample_id"):
        fit(design, targets)
    named = fit(Design.from_formula("~ x + order", design), targets, fractions=1)
    assert_close(named.coef[0, 0], [2, 0], 1e-9)
    cells = anndata.AnnData(targets.to_numpy())
    assert_close(fit(design.assign(order=ORDER), cells, fractions=1).coef[0, 0], [2, 0], 1e-9)
    assert_paired(design.iloc[ORDER].assign(order=ORDER + 1), targets.T, "order")


def test_a_header_of_times_is_a_header(tmp_path):
    GENES.set_axis(2.5 * ORDER).T.to_csv(tmp_path / "y.csv")
    assert_paired(pd.DataFrame({"x": X, "time": 2.5 * np.arange(N)}), tmp_path / "y.csv", "time")


def test_numeric_keys_under_two_names_must_match_wholly():
    design, targets = tables(1000 + 37 * np.arange(N), "mouse")
    targets = targets.rename(columns={"mouse": "animal"})
    assert_paired(design, targets, "mouse")
    assert_paired(design.astype({"mouse": str}), targets, "mouse")
    assert_paired(design, targets.astype({"animal": str}), "mouse")
    targets.loc[0, "animal"] = 77
    with pytest.raises(InputError, match="labels differ.*'77'"):
        fit(design, targets)


def test_a_key_that_was_lagged_is_an_error():
    design, targets = tables(1000 + 37 * np.arange(N), "mouse")
    with pytest.raises(InputError, match="`sample_id` of `lagged`"):
        fit(lagged(design, [0, 1]), targets)
    assert fit(lagged(design, [0, 1], sample_id="mouse"), targets).sizes["regressor"] == 2


def test_a_trend_in_years_stays_a_regressor_but_must_be_in_order():
    design = pd.DataFrame({"x": X, "year": 1990 + np.arange(N)})
    targets = GENES.loc[IDS].set_axis(pd.date_range("1990", periods=N, freq="YS"))
    assert list(fit(design, targets).regressor.values) == ["x", "year"]
    with pytest.raises(InputError, match="another order"):
        fit(design, targets.iloc[ORDER])


def test_groups_may_come_from_the_filtered_sheet_itself():
    sheet = SHEET.assign(batch=np.arange(N) % 3).iloc[2:]
    design, targets = sheet.set_index("Run")[["x"]], GENES.loc[sheet.Run] ** 2
    assert_same_values(
        fit_cv(design, targets, groups=sheet.batch),
        fit_cv(design, targets, groups=sheet.batch.to_numpy()),
    )


def test_labels_match_across_letter_case():
    assert_paired(SHEET, GENES.rename(index=str.upper), "Run")
