"""Random combinations of features. Each equals the oracle, or is refused by name."""

from dataclasses import replace
from types import SimpleNamespace

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from oracle import Ridge
from scipy import sparse
from scipy.linalg import null_space

import fracdask
from fracdask.errors import InputError

ALPHAS = [0.5, 20]
BAND_WEIGHTS = np.array([0.2, 0.8])
CHOICES = {
    "function": ["fit", "fit_cv", "nested_cv", "contrast"],
    "design": ["matrix", "formula", "bands", "banded formula"],
    "join": [False, True],
    "transform": [None, "log1p", "log_cpm"],
    "gaps": [False, True],
    "weights": [False, True],
    "nuisance": [False, True],
    "source": ["frame", "zarr by sample", "h5ad"],
    "keep": ["coef", "coef", "compact"],
    "run": ["memory", "lazy", "resumed"],
}


def drawn(rng):
    return SimpleNamespace(**{name: own[rng.integers(len(own))] for name, own in CHOICES.items()})


def study_of(case, rng):
    """A sheet and counts, each in an order of its own, and the rows that both can use."""
    ids = pd.Index([f"s{i}" for i in range(72)], name="id")
    columns = {name: rng.normal(size=72) for name in "xyz"} | {"w": rng.uniform(0.5, 2, 72)}
    sheet = pd.DataFrame(columns | {"g": list("abc") * 24, "run": np.arange(72) // 18}, ids)
    counts = pd.DataFrame(
        rng.poisson(np.exp(1 + sheet[["x"]] / 2), (72, 6)), ids, list("pqrstu"), float
    )
    if case.gaps:
        counts.iloc[[5, 40, 41], 0] = np.nan
    sheet, counts = sheet.sample(frac=1, random_state=rng), counts.sample(frac=1, random_state=rng)
    if case.join:
        sheet, counts = sheet[3:].copy(), counts[4:]
        sheet.iloc[7, 0] = np.nan
    return sheet, counts, sheet[sheet.index.isin(counts.index)].dropna()


def design_of(case, sheet):
    options = {
        "missing": "drop" if case.join else "raise",
        "sample_weight": sheet.w[::-1] if case.weights else None,
        "nuisance": sheet.z if case.nuisance else None,
    }
    if "formula" in case.design:
        return fracdask.Design.from_formula(
            "~ x + g", sheet, bands="band" in case.design, **options
        )
    if case.design == "bands":
        return fracdask.Design.from_bands({"x": sheet[["x"]], "y": sheet[["y"]][::-1]}, **options)
    return fracdask.Design(sheet[["x", "y"]].reset_index(), **options)


def targets_of(case, counts, folder):
    source = counts.T
    if case.source == "zarr by sample":
        array, source = xr.DataArray(counts, dims=["id", "gene"], name="y"), folder / "y.zarr"
        array.chunk(id=2).to_zarr(source, consolidated=False)
    if case.source == "h5ad":
        cells, source = (
            anndata.AnnData(sparse.csr_matrix(counts), counts[[]], counts.T[[]]),
            folder / "y.h5ad",
        )
        cells.write_h5ad(source)
    return fracdask.open_targets(source, transform=case.transform)


def by_hand(case, counts, used):
    values = counts.loc[used.index].to_numpy()
    if case.transform == "log_cpm":
        values = np.log2(1 + 1e6 * values / np.nansum(values, axis=1, keepdims=True))
    is_formula = "formula" in case.design
    matrix = np.column_stack([used.x, pd.get_dummies(used.g) if is_formula else used.y]).astype(
        float
    )
    oracle = Ridge(
        matrix,
        nuisance=used[["z"]].to_numpy() if case.nuisance else None,
        sample_weight=used.w.to_numpy() if case.weights else None,
    )
    if "band" in case.design:  # a column that is scaled by the root of its weight has that penalty
        oracle = replace(oracle, matrix=matrix * scales_of(case))
    return oracle, np.log1p(values) if case.transform == "log1p" else values


def scales_of(case):
    weights = BAND_WEIGHTS if "band" in case.design else np.ones(2)
    return np.sqrt(np.repeat(weights, [1, 3 if "formula" in case.design else 1]))


def constrained(case, oracle, rows):
    """The oracle in the directions that the shares of these rows leave free, and those."""
    free = np.eye(oracle.matrix.shape[1])
    if "formula" in case.design:
        free = null_space(np.append(0, oracle.rows(rows).mean(oracle.matrix[rows, 1:]))[None])
    return replace(oracle, matrix=oracle.matrix @ free, penalty_weights=None), free


def solved(case, oracle, y, rows, alpha):
    own, free = constrained(case, oracle, rows)
    return free @ own.rows(rows).solve(y[rows], alpha)


def scores(case, oracle, y, rows, runs):
    splits = [(rows[runs[rows] != run], rows[runs[rows] == run]) for run in np.unique(runs[rows])]
    each = [
        [
            constrained(case, oracle, train)[0].fold_score(
                np.nan_to_num(y), alpha, train, test, "neg_mean_squared_error"
            )
            for alpha in ALPHAS
        ]
        for train, test in splits
    ]
    return np.mean(each, axis=0)


def check(case, result, oracle, y, runs):
    rows = np.flatnonzero(np.isfinite(y))
    if case.function == "fit":
        expected = [solved(case, oracle, y, rows, alpha) * scales_of(case) for alpha in ALPHAS]
        assert_allclose(result.coef, expected, rtol=1e-7, atol=1e-9)
    if case.function == "fit_cv":
        curve = scores(case, oracle, y, rows, runs)
        assert_allclose(result.cv_score, curve, rtol=1e-7)
        expected = solved(case, oracle, y, rows, ALPHAS[curve.argmax()]) * scales_of(case)
        assert_allclose(result.coef, expected, rtol=1e-7, atol=1e-9)
    for run in np.unique(runs) if case.function == "nested_cv" else ():
        train = rows[runs[rows] != run]
        coef = solved(case, oracle, y, train, ALPHAS[scores(case, oracle, y, train, runs).argmax()])
        expected = oracle.matrix[runs == run] @ coef + oracle.rows(train).offset(y[train], coef)
        assert_allclose(result.prediction[runs == run], expected, rtol=1e-7)
    if case.function == "contrast":
        slopes = [solved(case, oracle, y, rows[runs[rows] != run], 0)[0] for run in [-1, *range(4)]]
        expected = np.array([slopes[0], np.std(slopes[1:]) * np.sqrt(3)]) * scales_of(case)[0]
        assert_allclose([result.estimate, result.se], expected, rtol=1e-7)


@pytest.mark.parametrize("seed", range(80))
@pytest.mark.slow
def test_a_combination(seed, tmp_path):
    rng = np.random.default_rng(seed)
    case = drawn(rng)
    sheet, counts, used = study_of(case, rng)
    options = {
        "join": "inner" if case.join else "exact",
        "missing": "drop" if case.gaps else "flag",
    }
    options |= {"of": "x"} if case.function == "contrast" else {"alphas": ALPHAS, "keep": case.keep}
    options |= {"keep": "predictions"} if case.function == "nested_cv" else {}
    options |= {"groups": sheet.run.sort_index()} if case.function != "fit" else {}
    if "band" in case.design and case.function != "contrast":
        options["band_weights"] = BAND_WEIGHTS
    options |= {"memory": {}, "lazy": {"compute": False}, "resumed": {"out": tmp_path / "out"}}[
        case.run
    ]

    def run():
        return getattr(fracdask, case.function)(design_of(case, sheet), targets, **options)

    targets = targets_of(case, counts, tmp_path)
    if case.gaps and options.get("keep") == "compact":
        with pytest.raises(InputError, match='missing="drop".*keep="compact"'):
            run()
        return
    result = run()
    if case.run == "resumed":
        next((tmp_path / "out/status").glob("c.*")).unlink()
        result = run()
    result, (oracle, values) = result.compute(), by_hand(case, counts, used)
    assert result.attrs["samples"] == len(used), case
    for target in (0, 3):
        check(case, result.isel(target=target), oracle, values[:, target], used.run.to_numpy())
