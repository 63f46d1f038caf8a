"""The SVD of a matrix whose columns differ vastly in length, such as nanoseconds beside doses.

An ordinary SVD gives each right vector to 1e-16 of its largest entry. The entry of a column that
is 1e17 times longer than the others must be far more exact than that, or the fit is lost.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.lapack import dgejsv

from fracdask.numerics.arrays import Array, column_lengths


def graded_svd(core: Array, rounding: Array) -> tuple[Array, Array, Array]:
    """Left vectors, values and right vectors of `core`, whose rows are independent.

    Less than `rounding[j]` left of column j means that the others make it up.
    """
    basis, triangle, basic = _longest_first(core, rounding)
    others = np.setdiff1d(np.arange(core.shape[1]), basic)
    # The other columns are core[:, basic] @ mixtures, and no entry of that is large.
    square = triangle[:, basic]
    mixtures = solve_triangular(square, triangle[:, others])
    lower = cholesky(np.eye(len(basic)) + mixtures @ mixtures.T, lower=True)
    # joba=2 is LAPACK's "F": relative accuracy under any scaling of rows and columns.
    values, left, _, scaling, _, _ = dgejsv(square @ lower, joba=2, jobr=0, jobp=0)
    values *= scaling[0] / scaling[1]
    # Solving for the right vectors keeps each entry exact in its own column's units.
    inner = solve_triangular(lower, solve_triangular(square, left * values), lower=True)
    right = np.zeros((core.shape[1], len(values)))
    right[basic] = solve_triangular(lower, inner, lower=True, trans="T")
    right[others] = mixtures.T @ right[basic]
    return basis @ left, values, right


def _longest_first(core: Array, rounding: Array) -> tuple[Array, Array, Array]:
    """Pivoted QR, in which a long column's rounding cannot pass for a short column."""
    rest, triangle, basic = core.copy(), np.zeros(core.shape), []
    basis = np.eye(len(core))
    for step in range(len(core)):
        left = column_lengths(rest)
        spent = left <= rounding
        if spent.all():
            break
        rest[:, spent] = 0
        basic.append(pivot := int(np.argmax(left * ~spent)))
        mirror = rest[:, pivot] / left[pivot]
        mirror[0] += np.copysign(1, mirror[0])
        mirror /= np.sqrt(abs(mirror[0]))
        rest -= np.outer(mirror, mirror @ rest)
        basis[:, step:] -= np.outer(basis[:, step:] @ mirror, mirror)
        triangle[step], rest = rest[0], rest[1:]
        rest[:, pivot] = 0
    return basis[:, : len(basic)], triangle[: len(basic)], np.array(basic)
