"""`contrast` against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from cases import assert_same_values
from numpy.testing import assert_allclose
from scipy import stats

from fracdask import Design, FracdaskWarning, contrast, open_result
from fracdask.errors import InputError

TREATED = {"gb": 1, "ga": -1}


@pytest.fixture
def sheet(rng):
    columns = {name: rng.normal(size=48) for name in ("x", "z")}
    columns |= {"g": rng.permutation(list("aabc") * 12), "donor": np.arange(48) % 6}
    return pd.DataFrame(columns | {"w": rng.uniform(0.5, 3, 48)})


@pytest.fixture
def values(rng, sheet):
    return rng.normal(size=(48, 9)) + np.outer(sheet.g == "b", np.linspace(0, 2, 9)) + 100


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    ("formula", "of", "theirs", "test"),
    [
        ("~ x + g", TREATED, "y ~ x + g + z", "g[T.b]"),
        ("~ 0 + g + x", "gc", "y ~ 0 + g + x + z", "g[c]"),
        ("~ x * g", {"x:gc": 2, "x:ga": -2}, "y ~ x * g + z", "2 * x:g[T.c]"),
    ],
)
def test_it_equals_statsmodels(sheet, values, rng, formula, of, theirs, test, gaps):
    if gaps:
        values[rng.uniform(size=values.shape) < 0.1] = np.nan
        values[:, 1] = np.where(np.isnan(values[:, 0]), np.nan, rng.normal(size=48))
    design = Design.from_formula(
        formula, sheet, nuisance=sheet.z, sample_weight="w", standardize=True
    )
    result = contrast(design, values, of=of, groups=None, missing="drop")
    for target, y in enumerate(values.T):
        table = sheet.assign(y=y).dropna()
        own = smf.wls(theirs, table, weights=table.w).fit().t_test(test)
        expected = [
            np.ravel(part)[0] for part in (own.effect, own.sd, own.tvalue, own.df_denom, own.pvalue)
        ]
        found = [result[name][target] for name in ("estimate", "se", "t", "df", "p_value")]
        assert_allclose(found, expected, rtol=1e-8)
    assert_allclose(result.q_value, stats.false_discovery_control(result.p_value), rtol=1e-12)


def test_the_intercept_and_weights_of_0(sheet, values):
    values[:4], used = np.nan, sheet[4:].assign(y=values[4:, 0])
    result = contrast(
        Design(sheet[["x"]], sample_weight=sheet.index >= 4), values, of="intercept", groups=None
    )
    own = smf.ols("y ~ x", used).fit()
    assert_allclose([result.estimate[0], result.se[0]], [own.params.iloc[0], own.bse.iloc[0]])


def test_groups_give_the_jackknife(sheet, values):
    values[sheet.donor == 2, 1], values[::7, 2] = np.nan, np.nan
    design = Design.from_formula("~ x + g + C(donor)", sheet, sample_weight="w")
    result = contrast(design, values, of=TREATED, groups="donor", missing="drop")
    for target in range(3):
        table = sheet.assign(y=values[:, target]).dropna()
        parts = [table[table.donor != donor] for donor in table.donor.unique()]
        each = [
            smf.wls("y ~ x + g + C(donor)", own, weights=own.w).fit().params["g[T.b]"]
            for own in parts
        ]
        assert result.df[target] == len(each) - 1
        assert_allclose(result.se[target], np.std(each) * np.sqrt(len(each) - 1), rtol=1e-8)


def test_correlated_samples_keep_the_level_with_their_groups(rng):
    donor = np.repeat(np.arange(12), 15)
    table = pd.DataFrame({"g": np.where(donor < 6, "a", "b"), "x": rng.normal(size=180)})
    noise = rng.normal(size=(12, 20_000))[donor] + rng.normal(size=(180, 20_000))
    design = Design.from_formula("~ g + x", table)
    assert 0.03 < (contrast(design, noise, of=TREATED, groups=donor).p_value < 0.05).mean() < 0.06
    assert (contrast(design, noise, of=TREATED, groups=None).p_value < 0.05).mean() > 0.3


def test_targets_without_a_result_do_not_count(sheet, values):
    values[:, 0], values[sheet.g == "b", 1] = 7, np.nan
    with pytest.warns(FracdaskWarning, match="1 too_few_samples"):
        result = contrast(
            Design.from_formula("~ g", sheet), values, of=TREATED, groups=None, missing="drop"
        )
    assert list(result.status[:3]) == [1, 3, 0]
    assert result.q_value[:2].isnull().all()
    assert_allclose(result.q_value[2:], stats.false_discovery_control(result.p_value[2:]))


def test_what_cannot_be_estimated_is_an_error(sheet, values):
    dummies = pd.get_dummies(sheet.g, prefix="g", prefix_sep="")
    assert contrast(dummies, values, of=TREATED, groups=None).status.sum() == 0
    for design, of, groups, message in [
        (dummies, "ga", None, "cannot estimate"),
        (Design(sheet[["x", "z"]] * [1e9, 1], nuisance=sheet.x), "x", None, "cannot estimate"),
        (dummies, TREATED, sheet.g, "Without the group"),
        (np.eye(48)[:, 1:], 0, None, "fits every sample"),
        (dummies, "gd", None, "nearest names"),
    ]:
        with pytest.raises(InputError, match=message):
            contrast(design, values, of=of, groups=groups)
    with pytest.raises(TypeError, match="groups"):
        contrast(dummies, values, of=TREATED)


def test_q_values_span_all_blocks(sheet, rng, client, tmp_path, narrow_blocks):
    values = rng.normal(size=(48, 900)) + np.outer(sheet.x, rng.uniform(size=900))
    targets = xr.DataArray(values, {"t": ("gene", np.arange(900))}, ["sample", "gene"])
    test = {"design": sheet[["x"]], "targets": targets, "of": "x", "groups": None}
    expected = contrast(**test)
    assert_allclose(expected.q_value, stats.false_discovery_control(expected.p_value), rtol=1e-12)
    assert expected.target_t[5] == 5
    assert_same_values(contrast(**test, compute=False).compute(), expected)
    assert_same_values(contrast(**test, out=tmp_path / "out", client=client), expected)
    (tmp_path / "out/p_value/c.1").unlink()
    assert_same_values(contrast(**test, out=tmp_path / "out"), expected)


def test_the_command_needs_its_groups(cli, sheet, values):
    sheet.to_csv("sheet.csv", index=False)
    np.save("y.npy", values)
    command = ["contrast", "sheet.csv", "y.npy", "--formula", "~g", "--of", "gb=1,ga=-1", "--out"]
    assert cli(*command, "a.zarr")[0] == 2
    assert "for independent samples" in cli(*command, "a.zarr", "--groups", "none")[1]
    assert "across 6 groups" in cli(*command, "b.zarr", "--groups", "donor")[1]
    job = "design: {matrix: sheet.csv, formula: ~ g}\ntargets: y.npy\nrun: {out: c.zarr}\nmodel: "
    for model, status in (("{of: gb}", 2), ("{of: gb, groups: null}", 0)):
        with open("job.yaml", "w") as file:
            file.write(job + model)
        assert cli("run", "job.yaml")[0] == status
    assert open_result("c.zarr").df[0] == 45


def test_a_few_treated_groups_keep_the_level(rng):
    donor = np.repeat(np.arange(10), 8)
    noise = rng.normal(size=(10, 10_000))[donor] + rng.normal(size=(80, 10_000))
    assert (contrast(donor < 2, noise, of=0, groups=donor).p_value < 0.05).mean() < 0.055
