"""Very wide designs, forced onto small ones and cut into many pieces."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from cases import OPTIONS, assert_close, assert_same_values, conditioned, options_for, targets_for
from oracle import Ridge

import fracdask
from fracdask import Design, fit, fit_cv, predict, score
from fracdask.numerics.factor import factors, pieces, wide
from fracdask.numerics.factor.dual import DualMap

KINDS = {
    "plain": lambda rng: rng.normal(size=(30, 200)),
    "large means": lambda rng: rng.normal(size=(30, 200)) + 100,
    "constants": lambda rng: rng.normal(size=(30, 200)) * (np.arange(200) % 9 < 7) + 1,
    "repeated rows": lambda rng: rng.normal(size=(25, 200))[np.arange(30) % 25],
    "deficient": lambda rng: rng.normal(size=(30, 12)) @ rng.normal(size=(12, 200)),
    "ill": lambda rng: conditioned(rng, 30, 200, 3e4),
}
TOLERANCE = {"float64": 1e-8, "float32": 2e-5}


@pytest.fixture(autouse=True)
def in_pieces(monkeypatch):
    monkeypatch.setattr(wide, "VERY_WIDE_VALUES", 0)
    monkeypatch.setattr(pieces, "PIECE_VALUES", 1)
    monkeypatch.setattr("fracdask.store.layout.PIECE_VALUES", 2000)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("names", [(), *((name,) for name in OPTIONS), OPTIONS[1:]], ids="+".join)
@pytest.mark.parametrize("kind", KINDS)
def test_coefficients_equal_the_oracle(rng, kind, names, dtype):
    matrix = KINDS[kind](rng)
    options, values = options_for(names, rng, matrix), targets_for(rng, matrix, 2).astype(dtype)
    design, oracle = Design(matrix, **options), Ridge(matrix, **options)
    result = fit(design, values, fractions=[0, 0.2, 0.9, 1])
    assert isinstance(design.factors.to_coef, DualMap)
    assert "coef_map" not in vars(design.factors)
    for fraction, target in np.ndindex(result.alpha.shape):
        own, y = result.isel(fraction=fraction, target=target), values[:, target].astype(float)
        coef = oracle.solve(y, own.alpha.item())
        assert_close(own.coef, coef, TOLERANCE[dtype])
        length = oracle.length(coef) / oracle.length(oracle.solve(y, 0))
        assert length == pytest.approx(own.fraction.item(), abs=TOLERANCE[dtype])
        size = np.abs(matrix.mean(axis=0)) @ np.abs(coef) + np.abs(y).mean()
        assert own.intercept.item() == pytest.approx(
            oracle.offset(y, coef), abs=TOLERANCE[dtype] * size
        )


def test_float32_weights_that_cancel_are_redone(rng, monkeypatch):
    monkeypatch.setattr("fracdask.numerics.ridge.kernel.LARGE_RANK", 0)
    matrix, y = KINDS["ill"](rng), rng.normal(size=30).astype("float32")
    assert_close(fit(matrix, y, fractions=1).coef[0, 0], Ridge(matrix).solve(y, 0), 1e-5)


def test_columns_in_other_units_are_factored_whole(rng):
    matrix, y = rng.normal(size=(30, 200)) * np.append(1e12, np.ones(199)), rng.normal(size=30)
    design = Design(matrix)
    assert design.rank == 29
    assert_close(predict(fit(design, y, fractions=1), matrix)[0, :, 0], y, 1e-8)


@pytest.mark.parametrize("keep", ["coef", "compact"])
@pytest.mark.parametrize("where", ["memory", "store", "cluster", "lazy"])
def test_results_agree_and_predict(rng, tmp_path, request, monkeypatch, keep, where):
    monkeypatch.setattr("fracdask.files.location.MAPPED_BYTES", 0)
    matrix, new = rng.normal(size=(2, 30, 200)) + 1
    options, values = options_for(OPTIONS[1:], rng, matrix), targets_for(rng, matrix, 9)
    run = {"memory": {}, "lazy": {"compute": False}}.get(where, {"out": tmp_path / "out"})
    if where == "cluster":
        run["client"] = request.getfixturevalue("client")
    result = fit_cv(Design(matrix, **options), values, keep=keep, **run)
    monkeypatch.undo()
    whole = fit_cv(Design(matrix, **options), values)
    assert_same_values(result[list(whole)], whole, 1e-8)
    assert_same_values(predict(result, new), predict(whole, new), 1e-8)
    assert_same_values(score(result, new, values), score(whole, new, values), 1e-8)


def test_a_lost_piece_of_a_compact_result_is_restored(rng, tmp_path):
    matrix, values = rng.normal(size=(2, 30, 200))
    first = fit(matrix, values, keep="compact", out=tmp_path / "out").coef_map.values
    (tmp_path / "out/coef_map/c.0.1").unlink()
    assert_close(fit(matrix, values, keep="compact", out=tmp_path / "out").coef_map, first, 1e-12)


def test_scores_alone_take_no_product_with_the_design(rng, monkeypatch):
    monkeypatch.setattr(DualMap, "product", None)
    assert "coef" not in fit(*rng.normal(size=(2, 30, 200)), keep="scores")


def test_derivatives_and_gaps(rng, monkeypatch):
    matrix, values = rng.normal(size=(30, 200)), rng.normal(size=(30, 3))
    gappy = np.where(np.eye(30, 3), np.nan, values)

    def results():
        yield fracdask.sensitivity(matrix, values, of=3, fraction=0.5)
        yield fit_cv(matrix, gappy, missing="drop")

    pieced = list(results())
    monkeypatch.undo()
    for ours, whole in zip(pieced, results(), strict=True):
        assert_same_values(ours, whole, 1e-8)


@pytest.mark.parametrize("condition", [1e2, 3e3, 1e5, 3e5])
@pytest.mark.parametrize("shape", [(300, 120), (120, 300), (120, 120)])
def test_the_gram_matrix_is_as_exact_as_an_svd(rng, monkeypatch, shape, condition):
    monkeypatch.undo()
    monkeypatch.setattr(
        "fracdask.numerics.factor.decomposition._through_svd", lambda *_: pytest.fail("an SVD")
    )
    found = factors.factor(Design(conditioned(rng, *shape, condition), intercept=False).problem)
    np.testing.assert_allclose(found.rates, np.geomspace(1, condition**2, 120), rtol=1e-9)
    assert_close(found.basis @ found.basis.T, np.eye(120), 1e-9)
    right = found.coef_map / np.sqrt(found.rates)[:, None]
    assert_close(right @ right.T, np.eye(120), 1e-9)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("chunks", [(30, 16), (4, 200)])
def test_a_design_in_zarr_keeps_its_labels(rng, tmp_path, monkeypatch, large, chunks):
    if large:
        for module in ("checks", "matrices", "zarr_file"):
            monkeypatch.setattr(f"fracdask.design.{module}.LARGEST_COPY", 100)
    frame = pd.DataFrame(rng.normal(size=(30, 200)), [f"s{i}" for i in range(30)]).add_prefix("g")
    values = pd.DataFrame(rng.normal(size=(30, 2)), frame.index)
    labelled = xr.DataArray(frame, dims=["sample", "gene"], name="x").to_dataset()
    labelled.to_zarr(tmp_path / "a.zarr", encoding={"x": {"chunks": chunks}}, consolidated=False)
    bare = zarr.create_array(tmp_path / "b.zarr", data=frame.to_numpy(), chunks=chunks)
    expected = fit(frame, values)
    for name in ("a.zarr", "a.zarr/x", "a.zarr:x"):
        result = fit(tmp_path / name, values[::-1])
        assert_same_values(result, expected)
        assert result.regressor[1] == "g1"
    for design in (bare, tmp_path / "b.zarr"):
        assert_same_values(fit(design, values.to_numpy()), expected)
    assert (pieces.mapping_of(Design(bare).problem.matrix) is not None) == large


PEAK = """
import re, sys, numpy as np, fracdask
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
y = np.random.default_rng(0).normal(size=(250, 4)).astype("float32")
fracdask.fit_cv(y, y, out="warm", keep="compact")
before = peak()
for keep in ("coef", "compact"):
    fracdask.fit_cv("x.npy", y, out=keep, keep=keep, memory="800MB")
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.slow
def test_a_mapped_design_never_fills_the_memory(rng, tmp_path, order):
    np.save(tmp_path / "x.npy", rng.random((250, 500_000), "float32").copy(order))
    grown = int(subprocess.check_output([sys.executable, "-c", PEAK], cwd=tmp_path))
    assert grown < 0.8 * (tmp_path / "x.npy").stat().st_size
