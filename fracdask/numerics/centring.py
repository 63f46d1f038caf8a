"""Bring a tile of targets to a common footing: weighted, unit-sized and free of confounds."""

from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import EPS64, Array, Workspace, compiled


class Centred(NamedTuple):
    values: Array  # (n, t): what remains of each target ÷ its scale; zero if not finite
    mean: Array  # (t,) in the targets' units
    scale: Array  # (t,)
    finite: Array  # (t,)
    spread: Array  # (t,) sum of squares before the nuisance was removed
    total: Array  # (t,) sum of squares of `values`
    rounding: Array  # (t,) a sum of squares no larger than this is only rounding


def centre(
    targets: Array,
    root_weights: Array,
    intercept: bool,
    nuisance_basis: Array,
    precision: float,
    work: Workspace,
) -> Centred:
    """Centre (n, t) targets in the type of `nuisance_basis`. `precision` is that of their store."""
    dtype = nuisance_basis.dtype
    # Narrowing comes after centring, or a large mean would cost digits.
    exact = np.result_type(targets.dtype, dtype)
    values = work("centred" if exact == dtype else "uncentred", targets.shape, exact)
    if hasattr(targets, "tocsr"):
        targets.tocsr().astype(exact, copy=False).toarray(out=values)
    else:
        np.copyto(values, targets, casting="unsafe")
    mean, scale, spread, rounding = np.zeros((4, targets.shape[1]))
    _centre_in_place(values, root_weights, intercept, precision, mean, scale, spread, rounding)
    if exact != dtype:
        values, wide = work("centred", targets.shape, dtype), values
        np.copyto(values, wide)
    total = spread
    if len(nuisance_basis):
        total = remove(values, nuisance_basis.T, nuisance_basis @ values, values, work)
    return Centred(values, mean, scale, np.isfinite(mean), spread, total, rounding)


def remove(values: Array, basis: Array, weights: Array, out: Array, work: Workspace) -> Array:
    """Write values − basis @ weights to `out`, and return its sums of squares."""
    squares = np.zeros(values.shape[1])
    if out is not values:
        np.copyto(out, values)
    # np.dot, because matmul leaves BLAS for a slow loop when the basis has a single column.
    _subtract(out, np.dot(basis, weights, out=work("fitted", out.shape, out.dtype)), squares)
    return squares


@compiled
def _subtract(values: Array, fitted: Array, squares: Array) -> None:
    for i in range(values.shape[0]):
        for t in range(values.shape[1]):
            values[i, t] -= fitted[i, t]
            squares[t] += np.float64(values[i, t]) ** 2


@compiled
def _centre_in_place(
    values: Array,
    root_weights: Array,
    intercept: bool,
    precision: float,
    mean: Array,
    scale: Array,
    spread: Array,
    rounding: Array,
) -> None:
    samples, targets = values.shape
    # Summing distances from one sample makes the mean of a constant exact.
    heaviest, total_weight = 0, 0.0
    for i in range(samples):
        total_weight += root_weights[i] ** 2
        if root_weights[i] > root_weights[heaviest]:
            heaviest = i
    origin = np.zeros(targets)
    if intercept:
        for t in range(targets):
            origin[t] = values[heaviest, t]
    for i in range(samples):
        root = root_weights[i]
        share = root * root / total_weight
        for t in range(targets):
            distance = values[i, t] - origin[t]
            mean[t] += share * distance
            size = abs(root * distance)
            scale[t] = size if size > scale[t] else scale[t]
    shrink = np.zeros(targets)
    for t in range(targets):
        if not np.isfinite(mean[t]):
            mean[t], scale[t] = np.nan, 1.0
            continue
        mean[t] = mean[t] + origin[t] if intercept else 0.0
        if scale[t] > 1e-300:
            shrink[t] = 1 / scale[t]
    for i in range(samples):
        root = root_weights[i]
        for t in range(targets):
            value = (values[i, t] - mean[t]) * (root * shrink[t]) if shrink[t] > 0 else 0.0
            values[i, t] = value
            spread[t] += value * value
    for t in range(targets):
        if shrink[t] > 0:
            raw = spread[t] + total_weight * (mean[t] * shrink[t]) ** 2
            rounding[t] = (2 * precision) ** 2 * raw + (1e3 * EPS64) ** 2 * spread[t]
