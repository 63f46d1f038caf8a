from itertools import combinations

import numpy as np
import pytest
from cases import DESIGNS, OPTIONS, assert_close, conditioned, one_hot, options_for, targets_for
from oracle import Ridge

from fracdask import Design, fit

FRACTIONS = [0.5, 1, 0.001, 0.05, 0, 0.999, 0.8]
TOLERANCE = {"float64": 1e-8, "float32": 1e-5}
OPTION_SETS = [(), *combinations(OPTIONS, 1), *combinations(OPTIONS, 2), OPTIONS[1:], OPTIONS]


def fraction_error(result, oracle, values):
    lengths = [oracle.length(oracle.solve(y, 0)) for y in values.T]
    reached = oracle.length(result.coef.values.astype(float)) / lengths
    return np.abs(reached - result.fraction.values[:, None]).max()


@pytest.mark.parametrize("names", OPTION_SETS, ids="+".join)
@pytest.mark.parametrize("kind", DESIGNS)
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_every_variable_matches_plain_ridge(rng, kind, names, dtype):
    matrix = DESIGNS[kind](rng)
    options, values = options_for(names, rng, matrix), targets_for(rng, matrix, 2).astype(dtype)
    result = fit(Design(matrix, **options), values, fractions=FRACTIONS)
    oracle, tolerance = Ridge(matrix, **options), TOLERANCE[dtype]

    assert result.fraction.values.tolist() == FRACTIONS
    assert {str(result[name].dtype) for name in result if name != "status"} == {dtype}
    assert fraction_error(result, oracle, values) < tolerance
    assert (result.alpha.sel(fraction=0) == np.inf).all()
    assert (result.alpha.sel(fraction=1) == 0).all()
    for target, y in enumerate(values.T.astype(float)):
        own = result.isel(target=target)
        coef = np.array([oracle.solve(y, alpha) for alpha in own.alpha.values])
        assert_close(own.coef, coef, tolerance)
        assert_close(own.intercept, [oracle.offset(y, c) for c in coef], 3 * tolerance)
        assert_close(own.r2, [oracle.r2(y, c) for c in coef], tolerance)
        assert_close(own.df, [oracle.df(alpha) for alpha in own.alpha.values], tolerance)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("design_scale", [1e-12, 1e-9, 1, 1e12])
@pytest.mark.parametrize("target_scale", [1e-12, 1, 1e12])
def test_any_scale(rng, dtype, design_scale, target_scale):
    matrix = (rng.normal(size=(500, 40)) * design_scale).astype(dtype)
    values = (rng.normal(size=(500, 5)) * target_scale).astype(dtype)
    result = fit(Design(matrix, intercept=False), values)
    assert fraction_error(result, Ridge(matrix, intercept=False), values) < TOLERANCE[dtype]
    assert np.isfinite(result.alpha).all()


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_spectra_and_fractions(seed):
    rng = np.random.default_rng(seed)
    samples, regressors = rng.integers(3, 120, 2)
    matrix = conditioned(rng, samples, regressors, 10 ** rng.uniform(0, 6))
    dtype = ["float32", "float64"][seed % 2]
    values = targets_for(rng, matrix, 8, noise=10 ** rng.uniform(-6, 1)).astype(dtype)
    fractions = np.unique([*rng.uniform(size=15), *10 ** rng.uniform(-8, 0, 5)])
    result = fit(matrix, values, fractions=fractions)
    assert fraction_error(result, Ridge(matrix), values) < TOLERANCE[dtype]
    assert (np.diff(result.alpha, axis=0) <= 0).all()


@pytest.mark.parametrize("condition", [30, 300, 900, 1e6])
@pytest.mark.parametrize("noise", [0, 1e-3, 1])
def test_float32_keeps_the_fraction_when_ill_conditioned(rng, condition, noise):
    matrix = conditioned(rng, 500, 40, condition).astype("float32")
    values = targets_for(rng, matrix, 50, noise).astype("float32")
    assert fraction_error(fit(matrix, values), Ridge(matrix), values) < 1e-5


def test_float32_with_the_offset_and_drift_of_raw_fmri(rng):
    matrix, drift = rng.normal(size=(400, 10)), np.linspace(-1, 1, 400)[:, None]
    values = (10_000 + 3000 * drift + targets_for(rng, matrix, 20)).astype("float32")
    result = fit(Design(matrix, nuisance=drift), values)
    assert fraction_error(result, Ridge(matrix, nuisance=drift), values) < 1e-5


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_fixed_alphas(rng, dtype):
    matrix, alphas = DESIGNS["tall"](rng), [10, 0, np.inf, 0.1]
    values, oracle = targets_for(rng, matrix).astype(dtype), Ridge(matrix)
    result = fit(matrix, values, alphas=alphas)
    expected = np.array([[oracle.solve(y, alpha) for y in values.T] for alpha in alphas])
    assert result.fraction.dims == ("alpha", "target")
    assert_close(result.coef, expected, TOLERANCE[dtype])
    assert_close(
        result.fraction, oracle.length(expected) / oracle.length(expected[1]), TOLERANCE[dtype]
    )


def least_squares(matrix, values, **options):
    return fit(Design(matrix, intercept=False, **options), values, fractions=1).coef.values[0].T


def test_twin_columns_share_their_weight(rng):
    matrix, values = rng.normal(size=(500, 40)), rng.normal(size=(500, 50))
    matrix = np.column_stack([matrix, matrix[:, 0]])
    coef = least_squares(matrix, values)
    assert_close(coef, np.linalg.pinv(matrix) @ values, 1e-10)
    assert_close(coef[0], coef[-1], 1e-10)
    assert Design(matrix).collinear_regressors == [0, 40]


def test_float32_mixtures_have_the_rank_that_the_precision_supports(rng):
    base = rng.normal(size=(500, 30)).astype("float32")
    matrix = np.column_stack([base, base @ rng.normal(size=(30, 10)).astype("float32")])
    values = rng.normal(size=(500, 50)).astype("float32")
    assert Design(matrix).rank == 30
    assert_close(
        least_squares(matrix, values), np.linalg.pinv(matrix.astype(float), 1e-5) @ values, 1e-5
    )


def test_one_hot_conditions_and_runs(rng):
    matrix = np.column_stack([one_hot(np.arange(500) % 8), one_hot(np.arange(500) // 50)])
    values = rng.normal(size=(500, 50))
    assert_close(least_squares(matrix, values), np.linalg.pinv(matrix, 1e-10) @ values, 1e-10)


def test_condition_number_of_a_billion(rng):
    matrix, values = conditioned(rng, 500, 40, 1e9), rng.normal(size=(500, 50))
    assert_close(least_squares(matrix, values), np.linalg.lstsq(matrix, values)[0], 1e-5)
    assert Design(matrix, intercept=False).condition_number == pytest.approx(1e9, rel=1e-4)


@pytest.mark.parametrize(("dtype", "large"), [("float32", 1e7), ("float64", 1e17)])
def test_a_large_column_does_not_hide_small_ones(rng, dtype, large):
    units = np.array([0.1, 0.1, large, 0.1])
    matrix, values = (rng.normal(size=(200, 4)) * units).astype(dtype), rng.normal(size=(200, 3))
    expected = np.linalg.lstsq(matrix / units, values)[0]
    assert_close(least_squares(matrix, values) * units[:, None], expected, 1e-9)


def test_integers_are_as_their_values(rng):
    matrix = rng.integers(-30_000, 30_000, (500, 40)).astype("int16")
    values = rng.integers(-30_000, 30_000, (500, 5)).astype("int16")
    result = fit(matrix, values)
    assert result.coef.dtype == "float32"
    assert_close(result.coef, fit(matrix.astype(float), values.astype(float)).coef, 1e-5)
    assert fit(matrix, values.astype("int32")).coef.dtype == "float64"


def test_tol_cuts_singular_values_relative_to_the_largest(rng):
    matrix, values = conditioned(rng, 100, 9, 1e4) * 1e-6, rng.normal(size=(100, 3))
    assert_close(
        least_squares(matrix, values, tol=0.02), np.linalg.pinv(matrix, 0.02) @ values, 1e-9
    )


def test_whole_number_weights_repeat_rows(rng):
    matrix, counts = rng.normal(size=(40, 5)), rng.integers(0, 4, 40)
    values = targets_for(rng, matrix)
    weighted = fit(Design(matrix, sample_weight=counts, standardize=True), values)
    repeated = fit(Design(matrix.repeat(counts, 0), standardize=True), values.repeat(counts, 0))
    for name in ("coef", "alpha", "intercept", "r2"):
        assert_close(weighted[name], repeated[name], 1e-10)


@pytest.mark.parametrize("standardize", [False, True])
def test_constant_and_zero_columns_get_zero(rng, standardize):
    matrix = np.column_stack([rng.normal(size=(50, 3)), np.full(50, 0.1), np.zeros(50)])
    values = targets_for(rng, matrix)
    result = fit(Design(matrix, standardize=standardize), values)
    assert (result.coef[..., 3:] == 0).all()
    assert_close(
        result.coef[..., :3],
        fit(Design(matrix[:, :3], standardize=standardize), values).coef,
        1e-12,
    )


def test_a_design_with_nothing_to_penalise(rng):
    values = rng.normal(size=(20, 3))
    result = fit(np.ones((20, 1)), values)
    assert result.attrs["rank"] == 0
    assert (result.coef == 0).all()
    assert_close(result.intercept[0], values.mean(axis=0), 1e-12)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_constant_targets(rng, dtype):
    matrix, drift = rng.normal(size=(90, 4)), rng.normal(size=(90, 2))
    columns = [
        np.zeros(90),
        np.full(90, 0.1),
        drift @ [2, 3] + 7,
        3 * matrix[:, 0] + 1,
        matrix[:, 1],
    ]
    design = Design(matrix, nuisance=drift, penalty_weights=[0, 1, 1, 1])
    result = fit(design, np.column_stack(columns).astype(dtype), fractions=[0, 0.5, 1])
    assert result.status.values.tolist() == [1, 1, 1, 1, 0]
    assert (result.coef[:, :4, 1:] == 0).all()
    assert (result.alpha[:, :4] == 0).all()
    assert_close(result.coef[1, :4, 0], [0, 0, 0, 3], 1e-6)
    assert_close(result.intercept[1, :2], [0, 0.1], 1e-6)
    assert_close(result.r2[1, :4], [0, 0, 0, 1], 1e-6)


def test_without_an_intercept_a_constant_is_fitted(rng):
    matrix = rng.normal(size=(30, 3)) + 1
    result = fit(Design(matrix, intercept=False), np.full(30, 2.0), fractions=1)
    assert result.status.item() == 0
    assert_close(result.coef[0, 0], np.linalg.lstsq(matrix, np.full(30, 2.0))[0], 1e-10)


def test_no_dimension_is_squeezed(rng):
    result = fit(rng.normal(size=10), rng.normal(size=10), fractions=0.3)
    assert dict(result.coef.sizes) == {"fraction": 1, "target": 1, "regressor": 1}


def test_fraction_labels_can_be_selected(rng):
    result = fit(rng.normal(size=(9, 2)), rng.normal(size=9), fractions=np.arange(0.1, 1.1, 0.1))
    assert result.sel(fraction=0.3).fraction == 0.3
    assert result.sel(fraction=slice(0.1, 0.3)).sizes["fraction"] == 3


def test_a_million_targets_of_ten_samples(rng):
    matrix, values = rng.normal(size=(10, 2)), rng.standard_normal((10, 1_000_000), "float32")
    result = fit(matrix, values, fractions=[0.5])
    assert (
        fraction_error(
            result.isel(target=slice(None, None, 9973)), Ridge(matrix), values[:, ::9973]
        )
        < 1e-5
    )


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("names", [(), ("intercept",), ("sample_weight",)], ids="+".join)
@pytest.mark.parametrize("oddity", ["none", "spike", "tiny"])
def test_very_tall_targets(rng, dtype, names, oddity):
    matrix = rng.normal(size=(5000, 4))
    options, values = options_for(names, rng, matrix), targets_for(rng, matrix, 4) + 1e4
    values[:, 3] = 0.1 * ("intercept" not in names)
    values[:32, 0] += 1e3 * (oddity == "spike")
    values = (values * (1e-30 if oddity == "tiny" else 1)).astype(dtype)
    result, oracle = fit(Design(matrix, **options), values), Ridge(matrix, **options)
    assert result.status.values.tolist() == [0, 0, 0, 1]
    assert fraction_error(result.isel(target=[0, 1, 2]), oracle, values[:, :3]) < TOLERANCE[dtype]
    y, own = values[:, 0].astype(float), result.isel(fraction=5, target=0)
    assert own.r2.item() == pytest.approx(oracle.r2(y, own.coef.values), abs=TOLERANCE[dtype])
    assert_close(own.intercept, oracle.offset(y, own.coef.values), TOLERANCE[dtype])
