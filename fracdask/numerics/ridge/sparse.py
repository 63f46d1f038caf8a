"""Centre and rotate sparse targets in time that grows with their non-zero values."""

from typing import Any

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, compiled
from fracdask.numerics.centre import Centred

# If less than this share of a target's squares is left once its mean and nuisance are taken
# out, subtracting sums has cost too many digits.
CANCELLATION = 0.02


def rotate_sparse(
    targets: Any, table: Array, root_weights: Array, intercept: bool, nuisance: int, work: Workspace
) -> tuple[Centred, Array, Array]:
    """For CSC targets: `Centred` without values, the coordinates, and which targets to redo.

    Row i of `table` is the nuisance basis and then the basis at sample i, times its root weight.
    """
    count = targets.shape[1]
    rotated = work("by_target", (count, table.shape[1]), table.dtype)
    mean, scale, raw = np.zeros((3, count))
    values = targets.data.astype(np.float64)
    pointers, rows = targets.indptr.astype(np.int64), targets.indices.astype(np.int64)
    _rotate(values, rows, pointers, root_weights, table, mean, scale, raw, rotated)
    total_weight, finite = root_weights @ root_weights, np.isfinite(mean)
    mean = np.where(finite & intercept, mean / total_weight, 0)
    spread = raw - total_weight * (mean / np.where(scale > 0, scale, 1)) ** 2
    total = spread - np.einsum("tk,tk->t", rotated[:, :nuisance], rotated[:, :nuisance])
    coordinates = work("coordinates", (table.shape[1] - nuisance, count), table.dtype)
    np.copyto(coordinates, rotated[:, nuisance:].T)
    centred = Centred(
        np.empty((len(table), 0)), mean, scale, finite, spread, total, np.zeros(count)
    )
    return centred, coordinates, total < CANCELLATION * raw


@compiled
def _rotate(
    values: Array,
    rows: Array,
    pointers: Array,
    root_weights: Array,
    table: Array,
    sums: Array,
    scale: Array,
    squares: Array,
    rotated: Array,
) -> None:
    for t in range(len(sums)):
        out = rotated[t]
        for j in range(len(out)):
            out[j] = 0
        for k in range(pointers[t], pointers[t + 1]):
            root = root_weights[rows[k]]
            sums[t] += root * root * values[k]
            scale[t] = max(scale[t], abs(root * values[k]))
        if not np.isfinite(sums[t]) or scale[t] < 1e-300:
            scale[t] = 0
            continue
        shrink = 1 / scale[t]
        for k in range(pointers[t], pointers[t + 1]):
            value, row = table.dtype.type(values[k] * shrink), table[rows[k]]
            squares[t] += (root_weights[rows[k]] * values[k] * shrink) ** 2
            for j in range(len(out)):
                out[j] += value * row[j]
