"""Solve with positive definite matrices, by products. SciPy's solvers would hold the GIL."""

import numpy as np

from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.pieces import spans

SMALLEST_SPLIT, PANEL = 64, 192


def inverse_root(matrix: Array) -> Array:
    """The inverse of the lower Cholesky factor, by halves, so that it is nearly all products."""
    size = matrix.shape[-1]
    if size <= SMALLEST_SPLIT:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    first, second = slice(size // 2), slice(size // 2, None)
    root = np.zeros_like(matrix, order="C")
    upper = root[..., first, first] = inverse_root(matrix[..., first, first])
    below = matrix[..., second, first] @ upper.mT
    lower = root[..., second, second] = inverse_root(matrix[..., second, second] - below @ below.mT)
    root[..., second, first] = -lower @ (below @ upper)
    return root


def positive_inverse(matrix: Array) -> Array:
    root = inverse_root(matrix)
    return root.mT @ root


def solve_in_place(stacked: Array) -> Array:
    """`stacked` is a positive definite A over some rows B. Those become B A⁻¹, and are returned."""
    size, roots = stacked.shape[1], []
    panels = spans(size, PANEL)
    for panel in panels:  # Cholesky's factor, whose steps also divide the rows by its transpose
        below, done = stacked[panel.start :], slice(panel.start)
        rest = below[:, panel] - below[:, done] @ stacked[panel, done].T
        roots.append(inverse_root(rest[: rest.shape[1]]))
        below[:, panel] = rest @ roots[-1].T
    rows = stacked[size:]
    for panel, root in zip(panels[::-1], roots[::-1], strict=True):
        done = slice(panel.stop, size)
        rows[:, panel] = (rows[:, panel] - rows[:, done] @ stacked[done, panel]) @ root
    return rows
