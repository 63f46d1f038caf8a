import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import DESIGNS, OPTIONS, assert_close, assert_same_values, options_for, targets_for
from oracle import Ridge
from sklearn.metrics import mean_squared_error, r2_score

from fracdask import (
    Design,
    FracdaskError,
    FracdaskWarning,
    at_fractions,
    fit,
    fit_cv,
    open_result,
    predict,
    score,
)
from fracdask.result import compact

MODELS = {
    "fractions": lambda *data, **run: fit(*data, fractions=np.arange(21) / 20, **run),
    "alphas": lambda *data, **run: fit(*data, alphas=[0, 3, np.inf], **run),
    "cv": fit_cv,
    "cv_alphas": lambda *data, **run: fit_cv(*data, alphas=[1, 30], **run),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", ["tall", "wide", "many", "ill"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-5)])
def test_compact_and_full_results_agree(rng, tmp_path, model, kind, dtype, tolerance):
    matrix = DESIGNS[kind](rng)
    design, values = (
        Design(matrix, **options_for(OPTIONS[1:], rng, matrix)),
        targets_for(rng, matrix).astype(dtype),
    )
    values[:, 0] = 2
    full = MODELS[model](design, values)
    for run in ({}, {"out": tmp_path / "out"}):
        small = MODELS[model](design, values, keep="compact", **run)
        assert small.coef.chunks is not None
        assert small.coef.dtype == dtype
        assert_same_values(small[list(full)], full, tolerance)
        assert_same_values(predict(small, matrix), predict(full, matrix), 30 * tolerance)
        assert_same_values(
            score(small, design, values), score(full, design, values), 30 * tolerance
        )
    assert "coef" not in xr.open_zarr(tmp_path / "out")
    assert_same_values(MODELS[model](design, values, keep="scores"), full.drop_vars("coef"))


def test_a_selection_computes_only_its_own_block(rng, tmp_path, monkeypatch):
    fit(rng.normal(size=(30, 4)), rng.normal(size=(30, 20_000)), keep="compact", out=tmp_path / "o")
    shapes, expand = [], compact._expand
    monkeypatch.setattr(compact, "_expand", lambda *a: shapes.append(a[1].shape) or expand(*a))
    result = open_result(tmp_path / "o")
    assert not shapes
    result.coef.sel(fraction=0.3, target=[5, 6]).compute()
    assert shapes == [(1, result.rotated.chunks[0][0])]
    assert shapes[0][1] < 10_000


@pytest.mark.parametrize("model", MODELS)
def test_fractions_that_were_not_in_the_fit(rng, tmp_path, model):
    matrix = DESIGNS["tall"](rng)
    design, values = (
        Design(matrix, **options_for(OPTIONS[1:], rng, matrix)),
        targets_for(rng, matrix, 4),
    )
    values[:, 0], values[0, 1] = 2, np.nan
    with pytest.warns(FracdaskWarning):
        stored, expected = (
            MODELS[model](design, values, keep="compact", out=tmp_path / "out"),
            fit(design, values, fractions=[0.123, 0, 1]),
        )
    solved, names = at_fractions(stored, [0.123, 0, 1]), ["coef", "alpha", "intercept"]
    assert_same_values(solved[names], expected[names])
    assert_same_values(predict(solved, matrix), predict(expected, matrix))
    with pytest.raises(FracdaskError, match="compact"):
        at_fractions(expected, 0.5)


@pytest.fixture
def frames(rng):
    design = pd.DataFrame(rng.normal(size=(70, 3)) + 1, [f"s{i}" for i in range(70)], list("abc"))
    values = pd.DataFrame(targets_for(rng, design.values, 5), design.index, list("vwxyz"))
    return design[:40], values[:40], design[40:], values[40:]


@pytest.mark.parametrize("keep", ["coef", "compact"])
@pytest.mark.parametrize("stored", [False, True])
def test_predictions_and_scores_are_matched_by_label(frames, rng, tmp_path, keep, stored):
    design, values, new_design, new_values = frames
    result = fit(
        design, values, fractions=[0.2, 1], keep=keep, out=tmp_path / "fit" if stored else None
    )
    given = tmp_path / "fit" if stored else result
    prediction = predict(given, new_design[list("cab")], out=tmp_path / "p" if stored else None)
    expected = (
        new_design.values @ result.coef.values.transpose(0, 2, 1) + result.intercept.values[:, None]
    )
    assert prediction.dims == ("fraction", "sample", "target")
    assert prediction.sample.values.tolist() == new_design.index.tolist()
    assert_close(prediction, expected, 1e-12)

    weights, shuffled = rng.uniform(0.5, 2, 30), new_values[list("zxvwy")][::-1].assign(spare=1.0)
    scores = score(
        given,
        Design(new_design[list("cab")], sample_weight=weights),
        shuffled,
        out=tmp_path / "s" if stored else None,
    )
    assert set(scores) == {"r2", "correlation", "mse"}
    for level, predicted in enumerate(expected):
        options = {"sample_weight": weights, "multioutput": "raw_values"}
        assert_close(scores.r2[level], r2_score(new_values, predicted, **options), 1e-10)
        assert_close(scores.mse[level], mean_squared_error(new_values, predicted, **options), 1e-10)
        cov = np.cov(new_values["x"], predicted[:, 2], aweights=weights)
        assert scores.correlation[level, 2].values == pytest.approx(
            cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1])
        )

    part = predict(result.sel(fraction=0.2, target=["y", "w"]), new_design)
    assert_close(part, expected[0][:, [3, 1]], 1e-12)


@pytest.mark.parametrize("intercept", [True, False])
def test_score_projects_out_the_new_nuisance(frames, rng, intercept):
    design, values, new_design, new_values = frames
    result, drift = fit_cv(design, values), rng.normal(size=(30, 2)) + 1
    scores = score(
        result,
        Design(new_design, nuisance=drift, intercept=intercept),
        new_values + 9 * drift[:, :1],
    )
    residual = Ridge(new_design, intercept, nuisance=drift).remainder(
        new_values.values - predict(result, new_design).values
    )
    total = Ridge(new_design, nuisance=drift).remainder(new_values.values)
    assert_close(scores.mse, (residual**2).mean(axis=0), 1e-10)
    assert_close(scores.r2, 1 - (residual**2).sum(axis=0) / (total**2).sum(axis=0), 1e-10)


def test_scores_of_constant_and_bad_new_targets(frames):
    design, values, new_design, new_values = frames
    with pytest.warns(FracdaskWarning, match="1 of 5"):
        scores = score(fit_cv(design, values), new_design, new_values.assign(v=1.0, w=np.inf))
    assert scores.status.values.tolist() == [1, 2, 0, 0, 0]
    assert (scores.r2[0], scores.correlation[0], scores.mse[0] > 0) == (0, 0, True)
    assert scores.isel(target=1).to_dataarray().isnull().all()


def test_a_selection_of_unlabelled_targets_keeps_its_positions(frames):
    design, values, new_design, new_values = (frame.values for frame in frames)
    result = fit_cv(design, values)
    part = score(result.isel(target=[4, 1]), new_design, new_values)
    assert_same_values(part, score(result, new_design, new_values).isel(target=[4, 1]))


def test_other_regressors_or_targets_are_refused(frames):
    design, values, new_design, new_values = frames
    result = fit(design, values)
    for call, message in [
        (
            lambda: predict(result, new_design.rename(columns={"a": "q"})),
            "regressor labels.*'a'.*'q'",
        ),
        (lambda: predict(result, new_design.values[:, :2]), "3 regressors.*has 2"),
        (lambda: score(result, new_design, new_values[["v"]]), "target labels.*'w'"),
        (lambda: score(result, new_design, new_values.values[:, :2]), "5 targets"),
        (lambda: predict(fit(design, values, keep="scores"), new_design), "no coefficients"),
        (lambda: predict(new_design, result), "first argument"),
    ]:
        with pytest.raises(FracdaskError, match=message):
            call()


def test_the_commands_and_job_files(cli, frames, tmp_path):
    design, values, new_design, new_values = frames
    design.to_csv("old.csv"), new_design.to_csv("new.csv")
    for name, frame in (("old.zarr", values), ("new.zarr", new_values)):
        xr.DataArray(frame, name="y").to_zarr(name, consolidated=False)
    groups = np.arange(40) // 10
    pd.DataFrame({"run": groups, "note": "x"}).to_csv("samples.csv", index=False)
    for command in (
        "fit old.csv old.zarr --out cv --groups samples.csv:run --keep compact"
        " --select 1se --shared",
        "predict cv new.csv --out predicted",
        "score cv new.csv new.zarr --out scored",
    ):
        assert cli(*command.split())[0] == 0
    result = fit_cv(design, values, groups=groups, select="1se", per_target=False)
    assert_same_values(open_result("predicted").prediction, predict(result, new_design))
    assert_same_values(open_result("scored"), score(result, new_design, new_values))
    (tmp_path / "job.yaml").write_text(
        "design: new.csv\ntargets: new.zarr\nmodel: {result: cv}\nrun: {out: again}"
    )
    assert cli("run", "job.yaml")[0] == 0
    assert_same_values(open_result("again"), open_result("scored"))
    assert "mse" in cli("info", "again")[1]


@pytest.mark.parametrize(
    ("change", "uses_parts"),
    [
        (lambda r: r.isel(target=[4, 0, 2]).sel(fraction=0.3), True),
        (lambda r: r.assign(coef=r.coef.where(r.coef > 0, 0)), False),
        (lambda r: r.mean("fraction"), False),
        (lambda r: r.where(r.r2.sel(fraction=1, drop=True) > 0.05, drop=True), False),
        (lambda r: r.compute(), False),
    ],
)
def test_a_compact_result_predicts_with_the_coef_that_it_shows(rng, change, uses_parts):
    matrix, values = rng.normal(size=(40, 3)), rng.normal(size=(40, 12))
    small, full = (change(fit(matrix, values, keep=keep)) for keep in ("compact", "coef"))
    assert compact.stands_for_coef(small) == uses_parts
    assert_same_values(predict(small, matrix), predict(full, matrix))
