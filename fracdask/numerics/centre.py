"""Bring a tile of targets to a common footing: weighted, unit-sized and free of confounds."""

from typing import Any, NamedTuple

import numpy as np

from fracdask.numerics.arrays import EPS64, Array, Workspace, compiled, dense


class Centred(NamedTuple):
    values: Array  # (n, t): what remains of each target ÷ its scale; zero if not finite
    mean: Array  # (t,) in the targets' units
    scale: Array  # (t,)
    finite: Array  # (t,)
    spread: Array  # (t,) sum of squares before the nuisance was removed
    total: Array  # (t,) sum of squares of `values`
    rounding: Array  # (t,) a sum of squares no larger than this is only rounding


def centre(
    targets: Any,
    root_weights: Array,
    intercept: bool,
    nuisance_basis: Array,
    precision: float,
    work: Workspace,
) -> Centred:
    """Centre (n, t) targets in the type of `nuisance_basis`. `precision` is that of their store."""
    dtype = nuisance_basis.dtype
    values = work("centred", targets.shape, dtype)
    mean, scale, spread = np.zeros((3, targets.shape[1]))
    if hasattr(targets, "tocsc") and _is_mostly_zero(targets := targets.tocsc(), root_weights):
        entries = targets.data.astype(np.float64), targets.indices.astype(np.int64)
        _centre_sparse(
            *entries,
            targets.indptr.astype(np.int64),
            root_weights,
            intercept,
            values,
            mean,
            scale,
            spread,
        )
    else:
        # Narrowing comes after centring, or a large mean would cost digits.
        exact = np.result_type(targets.dtype, dtype)
        wide = values if exact == dtype else work("uncentred", targets.shape, exact)
        np.copyto(wide, dense(targets), casting="unsafe")
        _centre_in_place(wide, root_weights, intercept, mean, scale, spread)
        if wide is not values:
            np.copyto(values, wide)
    rounding = rounding_of(float(root_weights @ root_weights), precision, mean, scale, spread)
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
    values: Array, root_weights: Array, intercept: bool, mean: Array, scale: Array, spread: Array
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


@compiled
def rounding_of(weight: float, precision: float, mean: Array, scale: Array, spread: Array) -> Array:
    out = np.zeros(len(mean))
    for t in range(len(out)):
        if spread[t] > 0:
            raw = spread[t] + weight * (mean[t] / scale[t]) ** 2
            out[t] = (2 * precision) ** 2 * raw + (1e3 * EPS64) ** 2 * spread[t]
    return out


def _is_mostly_zero(targets: Any, root_weights: Array) -> bool:
    """Whether zeros hold at least half of every target's weight, so that no mean can cancel."""
    weights = root_weights**2
    return bool(np.diff(targets.indptr).max() * weights.max() <= weights.sum() / 2)


@compiled
def _centre_sparse(
    entries: Array,
    rows: Array,
    pointers: Array,
    root_weights: Array,
    intercept: bool,
    values: Array,
    mean: Array,
    scale: Array,
    spread: Array,
) -> None:
    """Fill in what the zeros become, and then the other entries, in one pass over `values`."""
    total_weight, background = np.sum(root_weights**2), np.zeros(len(mean), values.dtype)
    for t in range(len(mean)):
        for k in range(pointers[t], pointers[t + 1]):
            mean[t] += root_weights[rows[k]] ** 2 * entries[k] / total_weight
            scale[t] = max(scale[t], abs(root_weights[rows[k]] * entries[k]))
        if not np.isfinite(mean[t]):
            mean[t], scale[t] = np.nan, 1.0
        elif intercept and scale[t] > 1e-300:
            background[t] = -mean[t] / scale[t]
        else:
            mean[t] = 0
    for i in range(len(values)):
        root = values.dtype.type(root_weights[i])
        for t in range(len(mean)):
            values[i, t] = root * background[t]
    for t in range(len(mean)):
        if np.isfinite(mean[t]) and scale[t] > 1e-300:
            zeros = total_weight
            for k in range(pointers[t], pointers[t + 1]):
                value = root_weights[rows[k]] * (entries[k] - mean[t]) / scale[t]
                values[rows[k], t] = value
                spread[t] += value * value
                zeros -= root_weights[rows[k]] ** 2
            spread[t] += zeros * (mean[t] / scale[t]) ** 2
