"""One small job of each operation, in many blocks."""

from pathlib import Path

import numpy as np
import xarray as xr
import zarr

import fracdask

SAMPLES, CHUNK = 40, 250
X = np.random.default_rng(0).normal(size=(SAMPLES, 5))


def values(blocks, seed=1):
    return np.random.default_rng(seed).normal(size=(SAMPLES, blocks * CHUNK)) + X[:, :1]


def store(path, blocks, **options):
    zarr.create_array(path, data=values(blocks), chunks=(SAMPLES, CHUNK), **options)
    return path


def _model(targets):
    """A stored fit beside the targets, made once."""
    path = Path(f"{targets}.model")
    if not path.exists():
        fracdask.fit_cv(X, targets, keep="compact", out=path)
    return path


OPERATIONS = {
    "fit": lambda targets, **run: fracdask.fit(X, targets, fractions=[0.3, 1], **run),
    "compact": lambda targets, **run: fracdask.fit(X, targets, keep="compact", **run),
    "cv": lambda targets, **run: fracdask.fit_cv(X, targets, **run),
    "shared": lambda targets, **run: fracdask.fit_cv(X, targets, per_target=False, **run),
    "predict": lambda targets, **run: fracdask.predict(_model(targets), X[:7], **run),
    "score": lambda targets, **run: fracdask.score(_model(targets), X, targets, **run),
}


def done_blocks(out):
    return len([path for path in Path(out).glob("_fracdask/receipts/*/*") if path.name.isdigit()])


def assert_finishes_as_undisturbed(result, expected):
    xr.testing.assert_allclose(result.compute(scheduler="sync"), expected, rtol=1e-9, atol=1e-12)
