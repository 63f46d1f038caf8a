"""`fit` in memory, with all coefficients at 20 fractions, against the fracridge package."""

from collections.abc import Callable
from functools import partial
from typing import Any

import fracridge
from harness import (
    FRACTIONS,
    check_against_fracridge,
    peak_flops,
    print_row,
    race,
    regression,
    shape_name,
)

import fracdask

GOALS = {
    (300, 20, 100_000): (20, 12),
    (1000, 100, 50_000): (8, 5),
    (3000, 500, 10_000): (3, 2),
    (1000, 3000, 300): (2, 2),
}


def run() -> None:
    compare("`fit`", coefficients)


def coefficients(design: Any, values: Any) -> Any:
    """Of the package's model, which has no intercept."""
    result = fracdask.fit(fracdask.Design(design, intercept=False), values)
    return result.coef.values.transpose(2, 0, 1)


def compare(name: str, solve: Callable[..., Any]) -> None:
    for (samples, regressors, targets), goals in GOALS.items():
        for dtype, goal in zip(("float32", "float64"), goals, strict=True):
            design, values = regression(samples, regressors, targets, dtype)
            mine = partial(solve, design, values)
            peer = partial(fracridge.fracridge, design, values, FRACTIONS)
            check_against_fracridge(mine(), peer()[0])
            ours, theirs = race(mine, peer)
            # The plain algorithm's products. We do fewer, so the share can pass 100%.
            flops = 2 * targets * min(samples, regressors) * (samples + len(FRACTIONS) * regressors)
            work = f"{name}, {shape_name(samples, regressors, targets)}, {dtype}"
            print_row(work, "fracridge", ours, theirs, goal, flops / ours / peak_flops(dtype))
