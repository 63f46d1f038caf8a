"""Columns count in their own units, and at their own precision."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from cases import assert_close, one_hot, targets_for

from fracdask import Design, fit, fit_cv, lagged, score
from fracdask.errors import InputError


def exact_ridge(matrix, y, alpha):
    """By elimination in rational numbers."""
    rational = np.frompyfunc(Fraction, 1, 1)
    matrix, y = rational(matrix), rational(y)
    matrix, y = matrix - matrix.sum(axis=0) / len(y), y - y.sum() / len(y)
    system = np.column_stack([matrix.T @ matrix, matrix.T @ y])
    for j in range(len(system)):
        system[j, j] += Fraction(alpha)
    for j in range(len(system)):
        system[j] /= system[j, j]
        others = np.arange(len(system)) != j
        system[others] -= np.outer(system[others, j], system[j])
    return system[:, -1].astype(float)


def graded(rng, kind, ratio):
    samples = 8 if kind == "wide" else 40
    large, middle = ratio * rng.integers(1, 99, samples), ratio**0.5 * rng.normal(size=samples)
    columns = [rng.normal(size=(samples, 2)), large, middle]
    extra = {
        "full": [],
        "dummies": [one_hot(np.arange(samples) % 3)],
        "twice": [2 * large],
        "wide": [rng.normal(size=(samples, 8))],
    }
    matrix = np.column_stack(columns + extra[kind])
    return matrix[:, rng.permutation(matrix.shape[1])]


@pytest.mark.parametrize("kind", ["full", "dummies", "twice", "wide"])
@pytest.mark.parametrize("power", [20, 40, 57, 100, 160, -57, -160])
def test_any_ratio_of_scales_is_exact(rng, kind, power):
    matrix = graded(rng, kind, 2.0**power)
    units = matrix.std(axis=0)
    y = targets_for(rng, matrix / units, 1, 0.1)[:, 0]
    result = fit(matrix, y, fractions=[0.3, 0.9, 1]).isel(target=0)
    for coef, alpha in zip(result.coef.values, result.alpha.values, strict=True):
        expected = exact_ridge(matrix, y, alpha or 1e-15 * units.min() ** 2)
        assert_close(coef * units, expected * units, 1e-8)
    lengths = np.linalg.norm(result.coef, axis=1)
    assert_close(lengths / lengths[-1], [0.3, 0.9, 1], 1e-8)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_dates_in_nanoseconds_cross_validate_like_dates_in_days(rng, dtype):
    dates = pd.date_range("2015-01-01", periods=120, freq="MS", unit="ns").astype("int64")
    design = pd.DataFrame({"dose": rng.normal(size=120), "date": dates})
    targets = targets_for(rng, (design / design.std()).to_numpy()).astype(dtype)
    # In either unit the date's coefficient is far too small to be penalised.
    best, expected = (fit_cv(d, targets, fractions=[0.5, 1]) for d in (design, design / [1, 1e9]))
    assert_close(best.cv_score, expected.cv_score, 1e-5)
    assert_close(
        score(best, design, targets).r2, score(expected, design / [1, 1e9], targets).r2, 1e-5
    )


def test_a_ratio_past_the_limit_is_refused(rng):
    with pytest.raises(InputError, match="'1'.*1e-60.*units"):
        Design(rng.normal(size=(9, 2)) * [1, 1e-70])


@pytest.mark.parametrize("narrow", ["float32", "float16"])
def test_a_narrow_column_does_not_blur_the_others(rng, narrow):
    x, time = rng.normal(size=600).astype(narrow), 1.7e9 + 2.0 * np.arange(600)
    frame, y = pd.DataFrame({"x": x, "time": time}), x.astype(float) + 0.01 * (time - time[0])
    for design in (frame, Design.from_formula("~ x + time", frame), lagged(frame, [0])):
        assert_close(fit(design, y, fractions=1).coef[0, 0], [1, 0.01], 1e-9)
    assert_close(fit(Design(time, nuisance=x), y, fractions=1).coef, 0.01, 1e-9)


def test_directions_well_above_rounding_are_kept(rng):
    turn = np.linalg.qr(rng.normal(size=(200, 200)))[0]
    matrix = rng.normal(size=(1000, 200)) / np.arange(1, 201) @ turn
    assert Design((matrix / matrix.std() + rng.normal(size=200)).astype("float16")).rank == 200


@pytest.mark.parametrize("narrow", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(300, 60), (40, 400)])
def test_directions_that_are_only_rounding_are_dropped(rng, narrow, shape):
    factors = rng.normal(size=(shape[0], 20)), rng.normal(size=(20, shape[1]))
    product = np.matmul(*(part.astype("float32") for part in factors))
    assert Design(product.astype(narrow)).rank == 20


def test_a_narrow_copy_of_a_column_takes_it_out(rng):
    matrix = rng.normal(size=(50, 3))
    copy = matrix[:, 0].astype("float32")
    assert Design(matrix, nuisance=copy).rank == 2
    frame = pd.DataFrame(matrix).assign(copy=copy)
    assert Design(frame).rank == Design(frame, penalty_weights={"copy": 0}).rank == 3


@pytest.mark.parametrize("power", [30, 57, 100])
def test_the_lasso_reaches_every_column_at_any_ratio(rng, power):
    matrix = graded(rng, "full", 2.0**power)
    units = matrix.std(axis=0)
    y = targets_for(rng, matrix / units, 1, 0.1)[:, 0]
    coef = fit(matrix, y, fractions=[0.5, 1], penalty="lasso").coef.values[:, 0]
    assert_close(coef[1] * units, exact_ridge(matrix, y, 0) * units, 1e-8)
    assert np.abs(coef[0]).sum() == pytest.approx(np.abs(coef[1]).sum() / 2)
