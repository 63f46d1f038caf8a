"""`missing="drop"` with scattered gaps, against a factoring for each pattern of gaps."""

from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from harness import best_time, print_row, race, regression, shape_name

import fracdask

SAMPLES, REGRESSORS, MISSING = 500, 12, 0.004
FEW, MANY = 4000, 800_000
GOALS = {fracdask.fit: 15, fracdask.fit_cv: 25}


def with_gaps(targets: int, dtype: str) -> tuple[Any, Any]:
    design, values = regression(SAMPLES, REGRESSORS, targets, dtype)
    gaps = np.random.default_rng(1).integers(values.size, size=int(MISSING * values.size))
    values.flat[gaps] = np.nan
    return design, values


def by_pattern(function: Any, design: Any, values: Any) -> Any:
    with patch("fracdask.operations.gaps.SHARED_FROM", 0):
        return function(design, values, missing="drop")


def name(function: Any, targets: int) -> str:
    shape = shape_name(SAMPLES, REGRESSORS, targets)
    return f"`{function.__name__}`, {MISSING:.1%} missing, {shape}"


def run() -> None:
    data, slow = with_gaps(FEW, "float64"), {}
    for function, goal in GOALS.items():
        ours, theirs = (
            partial(function, *data, missing="drop"),
            partial(by_pattern, function, *data),
        )
        actual = ours()
        for variable, expected in theirs().data_vars.items():
            np.testing.assert_allclose(actual[variable], expected, rtol=1e-7, atol=1e-9)
        fast, slow[function] = race(ours, theirs)
        print_row(name(function, FEW), "each pattern", fast, slow[function], goal)
    data = with_gaps(MANY, "float32")
    for function, seconds in slow.items():
        large = best_time(partial(function, *data, missing="drop"), 1)
        peer = f"each pattern, scaled from {FEW:,} targets"
        print_row(name(function, MANY), peer, large, seconds * MANY / FEW, None)
