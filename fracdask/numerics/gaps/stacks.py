"""Stacks of small matrices, one for each target."""

import numpy as np

from fracdask.numerics.arrays import Array, compiled_sum

# The most that gaps may add to the trace of the inverse of a Gram matrix that was the identity.
INFLATION_LIMIT = 1e3


@compiled_sum
def gram_without_gaps(gram: Array, columns: Array, rows: Array, present: Array, out: Array) -> None:
    """`gram` is that of `columns`, which belong to the samples `rows`. `present` is (t, n)."""
    size = len(gram)
    lost = np.empty((size, len(rows)))
    for t in range(len(present)):
        count = 0
        for row in range(len(rows)):
            if not present[t, rows[row]]:
                for i in range(size):
                    lost[i, count] = columns[row, i]
                count += 1
        for i in range(size):
            for j in range(i + 1):
                product = 0.0
                for k in range(count):
                    product += lost[i, k] * lost[j, k]
                out[t, i, j] = out[t, j, i] = gram[i, j] - product


def whitening(grams: Array, limit: float = INFLATION_LIMIT) -> tuple[Array, Array]:
    """The inverse Cholesky factors, and which are within the limit. The others are the identity."""
    inverses, size = np.zeros(grams.shape), grams.shape[1]
    _invert_cholesky(np.ascontiguousarray(grams), inverses)
    usual = squares(inverses) <= size + limit
    inverses[~usual] = np.eye(size)
    return inverses, usual


def squares(stack: Array) -> Array:
    return np.einsum("tij,tij->t", stack, stack)


@compiled_sum
def _invert_cholesky(grams: Array, out: Array) -> None:
    """Where LAPACK's would stop the whole stack for a singular matrix, this leaves NaN."""
    size = grams.shape[1]
    lower = np.empty(size)
    for t in range(len(grams)):
        for i in range(size):
            pivot = grams[t, i, i]
            for j in range(i):
                along = 0.0
                for k in range(j + 1):
                    along += out[t, j, k] * grams[t, i, k]
                lower[j] = along
                pivot -= along * along
            out[t, i, i] = inverse = 1 / np.sqrt(pivot)
            for j in range(i):
                along = lower[j] * inverse
                for k in range(j + 1):
                    out[t, i, k] -= along * out[t, j, k]
