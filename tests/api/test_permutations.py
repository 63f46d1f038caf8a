"""The permutation test of `score`."""

import numpy as np
import pandas as pd
import pytest
from cases import assert_same_values
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

from fracdask import Design, drift, fit, fit_cv, score
from fracdask.errors import InputError
from fracdask.numerics.significance.blocks import Rearrangements


def series(rng, shape, memory):
    white = rng.normal(size=(shape[0] + 50, *shape[1:]))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], white, axis=0)[50:]


def model_of(rng, targets, columns=20):
    """Its predictions differ from target to target."""
    matrix = rng.normal(size=(60, columns))
    return fit(matrix, matrix @ rng.normal(size=(columns, targets)), fractions=1).isel(fraction=0)


@pytest.mark.parametrize("block", [1, 4, 7])
def test_it_equals_a_loop_over_the_same_orders(rng, block):
    matrix, runs = rng.normal(size=(90, 3)), np.repeat([0, 1], [50, 40])
    values = 0.2 * matrix @ rng.normal(size=(3, 40)) + rng.poisson(0.3, (90, 40))
    result = fit(matrix[::2], values[::2], fractions=[0.3, 1])
    found = score(
        result, Design(matrix, runs=runs), values, permutations=199, block=block, random_state=3
    )
    plan = Rearrangements.draw([np.arange(50), np.arange(50, 90)], block, 199, 3)
    orders = np.array([plan.rows(k, 90) for k in range(200)])
    assert (runs[orders] == runs).all()
    for level, coef in enumerate(result.coef.values):
        null = (
            np.einsum("nt,knt->kt", stats.zscore(matrix @ coef.T), stats.zscore(values)[orders])
            / 90
        )
        assert_allclose(found.p_value[level], (null >= null[0] - 5e-6).mean(axis=0))
        highest = null[1:].max(axis=1, keepdims=True)
        assert_allclose(found.p_fwer[level], (1 + (highest >= null[0] - 5e-6).sum(axis=0)) / 200)
        assert_allclose(found.q_value[level], stats.false_discovery_control(found.p_value[level]))


@pytest.mark.parametrize("memory", [0, 0.7])
@pytest.mark.parametrize("confounds", [0, 25])
def test_the_default_holds_its_level(rng, memory, confounds):
    runs, below, result = np.arange(600) // 200, [], model_of(rng, 4000)
    for _ in range(4):
        nuisance = [drift(runs, 3), series(rng, (600, confounds), 0.9)] if confounds else None
        design = Design(series(rng, (600, 20), memory), nuisance=nuisance)
        found = score(result, design, series(rng, (600, 4000), memory), permutations=199)
        below.append((found.p_value < 0.0501).mean())
    assert 0.04 < np.mean(below) < 0.06
    assert (found.attrs["block"] > 15) == bool(memory)


def test_the_maximum_statistic_holds_its_level(rng):
    result, alarms = model_of(rng, 30, 4), 0
    for study in range(200):
        noise = series(rng, (300, 30), 0.7) + series(rng, (300, 1), 0.7)
        found = score(
            result, series(rng, (300, 4), 0.7), noise, permutations=99, random_state=study
        )
        alarms += bool(found.p_fwer.min() <= 0.05)
    assert stats.binomtest(alarms, 200, 0.05).pvalue > 0.05


def test_the_default_is_nearly_as_powerful_as_a_good_block(rng):
    result, matrix = model_of(rng, 3000), series(rng, (600, 20), 0.7)
    predicted = stats.zscore(matrix @ result.coef.values.T)
    values = stats.zscore(0.12 * predicted + series(rng, (600, 3000), 0.7))
    blocks = values.reshape(30, 20, -1).astype("f4")
    null = [
        np.einsum("nt,nt->t", predicted, blocks[rng.permutation(30)].reshape(600, -1))
        for _ in range(199)
    ]
    plain = (1 + (null >= np.einsum("nt,nt->t", predicted, values)).sum(axis=0)) / 200
    found = score(result, matrix, values, permutations=199)
    assert 0.3 < (plain <= 0.05).mean() < (found.p_value <= 0.05).mean() + 0.05


def test_targets_without_a_result_do_not_count(rng):
    matrix, values = rng.normal(size=(50, 2)), rng.normal(size=(50, 5))
    values[:, 0], values[:, 1] = 3, matrix[:, 0]
    found = score(fit_cv(matrix, values), matrix, values * [1, 1, -1, -1, -1], permutations=99)
    assert found[["p_value", "q_value", "p_fwer"]].isel(target=0).to_dataarray().isnull().all()
    assert [found.p_value.values[1], found.q_value.values[1]] == pytest.approx([0.01, 0.04])


def test_too_few_blocks_are_an_error(rng):
    matrix, values = series(rng, (60, 2), 0.95), rng.normal(size=(60, 3))
    result = fit_cv(matrix, values)
    for options, message in [
        ({"permutations": 1000}, "too few for 1,000 permutations"),
        ({"permutations": 24, "block": 15}, "give 4 blocks"),
        ({"permutations": -1}, "whole number"),
        ({"block": 3}, "no effect"),
    ]:
        with pytest.raises(InputError, match=message):
            score(result, matrix, values, **options)


def test_stored_on_a_cluster_and_lazily(rng, client, tmp_path, narrow_blocks):
    matrix, values = rng.normal(size=(50, 2)), rng.normal(size=(50, 700))
    arguments = fit(matrix, values, fractions=[0, 0.5], keep="compact"), matrix, values
    expected = score(*arguments, permutations=50)
    assert_same_values(score(*arguments, permutations=50, compute=False).compute(), expected)
    for _ in range(2):
        stored = score(*arguments, permutations=50, out=tmp_path / "out", client=client)
        assert_same_values(stored, expected)


@pytest.mark.parametrize("are_precisions", [False, True])
def test_weights_keep_the_level_whatever_they_mean(rng, are_precisions):
    result, below = model_of(rng, 2000), []
    for weights in (np.tile([1, 1, 1, 1, 10], 40), np.exp(rng.normal(size=200))):
        noise = rng.normal(size=(200, 2000)) / (weights[:, None] ** 0.5 if are_precisions else 1)
        design = Design(rng.normal(size=(200, 20)), sample_weight=weights)
        below.append((score(result, design, noise, permutations=199).p_value < 0.0501).mean())
    assert 0.035 < min(below) <= max(below) < 0.065


def test_blocks_follow_the_dates(rng):
    result, months = model_of(rng, 50, 2), pd.date_range("1980", periods=240, freq="MS")
    design, values = (pd.DataFrame(series(rng, (240, width), 0.8), months) for width in (2, 50))
    mixed = score(result, design.sample(frac=1, random_state=0), values, permutations=99)
    assert_same_values(mixed, score(result, design, values, permutations=99), 1e-6)


def test_the_fitted_samples_are_not_tested(rng, tmp_path):
    np.save(tmp_path / "y.npy", rng.normal(size=(40, 3)))
    study = rng.normal(size=(40, 2)), tmp_path / "y.npy"
    with pytest.raises(InputError, match="that the model was fitted on"):
        score(fit_cv(*study), *study, permutations=99)
