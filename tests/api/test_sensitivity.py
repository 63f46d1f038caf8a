import nibabel
import numpy as np
import pandas as pd
import pytest
from cases import DESIGNS, OPTIONS, assert_close, assert_same_values, options_for, targets_for
from oracle import Ridge

import fracdask
from fracdask import (
    Design,
    FracdaskError,
    directional_derivative,
    fit,
    fit_cv,
    influence,
    open_result,
    sensitivity,
)

LEVELS = [{"alpha": 3.0}, {"fraction": 0.4}, {"fraction": 1.0}, {"alpha": 0.0}, {"fraction": 0.0}]
STEP = 1e-5


def contrast(design, values, of, level):
    result = fit(design, values, **{f"{name}s": value for name, value in level.items()})
    parts = (
        weight * (result.intercept if name == "intercept" else result.coef.sel(regressor=name))
        for name, weight in of.items()
    )
    return sum(part.values[0] for part in parts)


def central(function):
    return (function(STEP) - function(-STEP)) / (2 * STEP)


def agree(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("level", LEVELS, ids=str)
@pytest.mark.parametrize("names", [(), *((name,) for name in OPTIONS), OPTIONS[1:]], ids="+".join)
@pytest.mark.parametrize("kind", ["tall", "wide"])
def test_derivatives_match_finite_differences(rng, kind, names, level):
    matrix = DESIGNS[kind](rng)
    options, values = options_for(names, rng, matrix), targets_for(rng, matrix, 2)
    of = {0: 1.0, 3: -2.0} | ({} if "intercept" in names else {"intercept": 0.5})
    design = Design(matrix, **options)
    result = sensitivity(design, values, of=of, **level)
    assert result.d_design.dims == ("target", "sample", "regressor")
    dx, dy = rng.normal(size=matrix.shape), rng.normal(size=values.shape)
    by_design = central(lambda h: contrast(Design(matrix + h * dx, **options), values, of, level))
    by_targets = central(lambda h: contrast(design, values + h * dy, of, level))
    agree(np.einsum("tij,ij->t", result.d_design, dx), by_design)
    agree(np.einsum("ti,it->t", result.d_targets, dy), by_targets)
    both = directional_derivative(design, values, of=of, d_design=dx, d_targets=dy, **level)
    agree(both.derivative, by_design + by_targets)


@pytest.mark.parametrize("level", LEVELS[:3], ids=str)
@pytest.mark.parametrize("standardize", [False, True])
def test_a_formula_is_differentiated_by_its_covariates(rng, level, standardize):
    table = pd.DataFrame(
        {"a": rng.choice(list("uvw"), 50), "x": rng.normal(size=50) + 2, "z": rng.normal(size=50)}
    )
    values, dx, weights = rng.normal(size=(50, 2)), rng.normal(size=50), rng.uniform(1, 2, 50)
    of = {"x:au": 1.0, "av": 1.0, "intercept": 1.0}

    def design(h=0):
        return Design.from_formula(
            "~ x * a + x * z",
            table.assign(x=table.x + h * dx),
            standardize=standardize,
            sample_weight=weights,
        )

    expected = central(lambda h: contrast(design(h), values, of, level))
    result = sensitivity(design(), values, of=of, **level)
    assert result.regressor.values.tolist() == ["x", "z"]
    agree(result.d_design.sel(regressor="x").values @ dx, expected)
    agree(
        directional_derivative(
            design(), values, of=of, d_design=pd.DataFrame({"x": dx}), **level
        ).derivative,
        expected,
    )


def test_a_deficient_design_has_derivatives_only_where_its_rank_holds(rng):
    matrix = np.column_stack([DESIGNS["one_hot"](rng), rng.normal(size=60)])
    values, dx = rng.normal(size=(60, 2)), rng.normal(size=matrix.shape)
    with pytest.raises(FracdaskError, match="No derivative exists by '0', '1'.*rank"):
        sensitivity(matrix, values, of=0, fraction=0.5)
    at_alpha = sensitivity(matrix, values, of=0, alpha=2).d_design
    agree(
        np.einsum("tij,ij->t", at_alpha, dx),
        central(lambda h: contrast(matrix + h * dx, values, {0: 1}, {"alpha": 2})),
    )
    dx[:, :6] = 0
    last = sensitivity(matrix, values, of=0, fraction=0.5, wrt="design", columns=[6]).d_design
    agree(
        last.values[..., 0] @ dx[:, 6],
        central(lambda h: contrast(matrix + h * dx, values, {0: 1}, {"fraction": 0.5})),
    )


@pytest.mark.parametrize("name", ["fraction", "alpha"])
def test_each_target_at_its_cross_validated_level(rng, tmp_path, client, name):
    matrix = DESIGNS["tall"](rng)
    values = pd.DataFrame(targets_for(rng, matrix, 4), columns=list("abcd")).astype("f4")
    best = fit_cv(matrix, values).isel(target=[3, 1, 0, 2])
    result = sensitivity(
        matrix, values, of=1, wrt="targets", out=tmp_path / "o", client=client, **{name: best}
    )
    for target in values:
        level = {name: best[f"best_{name}"].sel(target=target).item()}
        alone = sensitivity(matrix, values[target].astype(float), of=1, **level)
        assert_close(result.d_targets.sel(target=target), alone.d_targets[0], 1e-5)


@pytest.mark.parametrize("alpha", [0.0, 4.0])
@pytest.mark.parametrize("names", [(), OPTIONS[1:]], ids="+".join)
@pytest.mark.parametrize("kind", ["tall", "wide"])
def test_leave_out_changes_match_refits(rng, tmp_path, kind, names, alpha):
    matrix = DESIGNS[kind](rng)
    options, y = options_for(names, rng, matrix), targets_for(rng, matrix, 1)[:, 0]
    fixed = options | {
        "standardize": False,
        "penalty_weights": Ridge(matrix, **options).scales ** 2,
    }

    def value(rows):
        oracle = Ridge(matrix, **fixed).rows(rows)
        coef = oracle.solve(y[rows], alpha)
        return coef[2] + 0.3 * oracle.offset(y[rows], coef)

    every = np.arange(len(y))
    expected = np.array([value(every != i) for i in every]) - value(every)
    for run in ({}, {"out": tmp_path / "o"}, {"out": tmp_path / "o"}):
        result = influence(
            Design(matrix, **options), y, of={2: 1, "intercept": 0.3}, alpha=alpha, k=4, **run
        )
        top = np.argsort(-np.abs(expected))[:4]
        assert result.influential_sample.values[0].tolist() == top.tolist()
        assert_close(result.change[0], expected[top], 1e-8)
        assert_close(result.influence, expected**2 / (expected**2).sum(), 1e-8)


@pytest.mark.parametrize("volume", [3, 700])
def test_a_spike_in_one_haxby_volume_ranks_first(data, volume):
    bold = nibabel.load(data / "haxby/bold.nii.gz").get_fdata()
    bold[..., volume] *= 3
    design = Design(
        data / "haxby/design.csv", nuisance=fracdask.drift(f"{data}/haxby/samples.csv:run")
    )
    result = influence(
        design,
        bold,
        of={"face_lag0": 1, "face_lag1": 1, "face_lag2": 1, "face_lag3": 1},
        fraction=0.5,
    )
    assert result.influence.argmax("sample") == volume


def test_the_published_line_example(rng):
    x = rng.normal(size=150)
    y = 1.5 * x + rng.normal(size=150)
    slope, total = fit(x, y, alphas=60).coef.item(), np.sum((x - x.mean()) ** 2) + 60
    result = sensitivity(x, y, of=0, alpha=60)
    assert_close(result.d_targets[0], (x - x.mean()) / total, 1e-10)
    assert_close(
        result.d_design[0, :, 0], (y - y.mean() - 2 * slope * (x - x.mean())) / total, 1e-10
    )


def test_bad_input_is_named(rng):
    design, values = (
        pd.DataFrame(rng.normal(size=(500, 2)), columns=["face", "house"]),
        np.ones((500, 2)),
    )
    for options, message in [
        ({"of": "fase", "alpha": 1}, "no regressor 'fase'.*'face'"),
        ({"of": "face"}, "either"),
        ({"of": "face", "fraction": 2}, r"\[0, 1\]"),
        ({"of": "face", "alpha": [1, 2, 3]}, "each of the 2"),
        ({"of": "face", "alpha": 1, "wrt": "noise"}, "wrt"),
        ({"of": "face", "alpha": fit_cv(design, values, penalty="lasso")}, "lasso"),
    ]:
        with pytest.raises(FracdaskError, match=message):
            sensitivity(design, values, **options)
    with pytest.raises(FracdaskError, match=r"would take \d+.\d+ TiB.*wrt=.*influence"):
        sensitivity(design, np.broadcast_to(1.0, (500, 10**9)), of="face", alpha=1)


def test_the_command_and_the_job_file(cli, rng, tmp_path):
    matrix, values = (
        pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"]),
        rng.normal(size=(30, 5)),
    )
    matrix.to_csv("x.csv", index=False), np.save("y.npy", values)
    best = fit_cv(matrix, values, out="cv")
    assert (
        cli("sensitivity", "x.csv", "y.npy", "--of", "a=1,b=-1", "--alpha", "cv", "--out", "s")[0]
        == 0
    )
    assert_same_values(
        open_result("s"), sensitivity(matrix, values, of={"a": 1, "b": -1}, alpha=best)
    )
    (tmp_path / "job.yaml").write_text(
        "design: x.csv\ntargets: y.npy\nmodel: "
        "{sensitivity: {of: a, fraction: 0.5, k: 2}}\nrun: {out: i}"
    )
    assert cli("run", "job.yaml")[0] == 0
    assert_same_values(open_result("i"), influence(matrix, values, of="a", fraction=0.5, k=2))


def test_with_nothing_to_penalise_the_intercept_is_the_mean(rng):
    result = sensitivity(
        np.ones((8, 1)), rng.normal(size=8), of="intercept", alpha=1, wrt="targets"
    )
    assert_close(result.d_targets[0], np.full(8, 1 / 8), 1e-12)
