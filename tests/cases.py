"""Designs and options that the tests run through."""

import numpy as np
import xarray as xr


def conditioned(rng, samples, regressors, condition):
    rank = min(samples, regressors)
    left = np.linalg.qr(rng.normal(size=(samples, rank)))[0]
    right = np.linalg.qr(rng.normal(size=(regressors, rank)))[0]
    return left * np.geomspace(1, 1 / condition, rank) @ right.T


def one_hot(labels):
    return np.eye(max(labels) + 1)[labels]


DESIGNS = {
    "tall": lambda rng: rng.normal(size=(60, 8)) * rng.uniform(0.3, 3, 8) + 2,
    "wide": lambda rng: rng.normal(size=(30, 70)) + 1,
    "deficient": lambda rng: rng.normal(size=(60, 5)) @ rng.normal(size=(5, 12)),
    "one_hot": lambda rng: one_hot(np.arange(60) % 6),
    "many": lambda rng: rng.normal(size=(200, 60)),
    "ill": lambda rng: conditioned(rng, 80, 10, 1e4),
}


def _runs_and_drift(rng, samples, regressors):
    runs = one_hot(np.arange(samples) * 3 // samples)
    return np.column_stack([runs, np.linspace(0, 1, samples), rng.normal(size=samples)])


def _some_unpenalised(rng, samples, regressors):
    return np.concatenate([[0, 0], rng.uniform(0.2, 4, regressors - 2)])


_MAKERS = {
    "intercept": lambda *_: False,
    "standardize": lambda *_: True,
    "nuisance": _runs_and_drift,
    "sample_weight": lambda rng, samples, _: rng.uniform(0.2, 3, samples),
    "penalty_weights": _some_unpenalised,
}
OPTIONS = list(_MAKERS)


def options_for(names, rng, matrix):
    return {name: _MAKERS[name](rng, *matrix.shape) for name in names}


def targets_for(rng, matrix, count=3, noise=1.0):
    signal = matrix @ rng.normal(size=(matrix.shape[1], count))
    return signal / signal.std(axis=0) + noise * rng.normal(size=(len(matrix), count)) + 5


def assert_close(actual, expected, tolerance):
    """Relative to the largest expected value."""
    expected = np.asarray(expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def assert_same_values(actual, expected, tolerance=1e-9):
    if isinstance(expected, xr.DataArray):
        actual, expected = actual.to_dataset(name="it"), expected.to_dataset(name="it")
    assert set(actual.data_vars) == set(expected.data_vars)
    for name in expected.data_vars:
        assert actual[name].dims == expected[name].dims
        assert_close(actual[name].values, expected[name].values, tolerance)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
