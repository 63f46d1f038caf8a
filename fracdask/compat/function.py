"""The function of the fracridge package, with the options of its MATLAB version."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fracdask.compat.arrays import (
    PACKAGE_FRACTIONS,
    checked_targets,
    fit_own_alphas,
    fit_path,
    output_dtype,
    squeezed,
)
from fracdask.design.checks import checked_problem, real_array
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array
from fracdask.numerics.ridge.small import fit_small, is_small


@documented
def fracridge(
    X: ArrayLike,
    y: ArrayLike,
    fracs: ArrayLike | None = None,
    tol: float | None = None,
    jit: bool = True,
    *,
    mode: int = 0,
    standardizemode: int = 0,
    return_offset: bool = False,
) -> tuple[Array, ...]:
    """Find ridge solutions whose lengths are given fractions of the least-squares length.

    Parameters
    ----------
    X : array
        (samples, p). The results are float32 if it is, and float64 otherwise.
    y : array
        (samples, t) or (samples,).
    fracs : float or list of float, optional
        In [0, 1], in any order. By default 0.1, 0.2, ..., 1.
    jit : bool
        Has no effect: the loops are always compiled.
    mode : {0, 1}, default 0
        1 takes `fracs` to be alphas, (f,) or (f, t) as returned, and returns empty alphas.
    standardizemode : {0, 1, 2}, default 0
        1 fits an offset. 2 also standardises the columns.
    return_offset : bool, default False
        Also return the offsets (f, t).

    Returns
    -------
    coef, alphas : ndarray
        (p, f, t), without the axis of a scalar fraction or a 1-D `y`; and (f, t).

    Examples
    --------
    >>> fracdask.fracridge(X, Y, [0.3, 1])[0].shape
    (3, 2, 8)
    """
    if mode not in (0, 1) or standardizemode not in (0, 1, 2):
        raise InputError(
            f"mode must be 0 or 1, and standardizemode 0, 1 or 2, not {mode!r} and "
            f"{standardizemode!r}."
        )
    found = None if mode or standardizemode or tol is not None else _small(X, y, fracs)
    if found is None:
        matrix = X.to_numpy() if hasattr(X, "to_numpy") else X
        problem = checked_problem(
            matrix, intercept=standardizemode > 0, standardize=standardizemode == 2, tol=tol
        )
        y = checked_targets(y, len(problem.matrix))
        if mode == 1 and fracs is not None and np.ndim(fracs) == 2:
            alphas = real_array(fracs, "alphas").astype(np.float64)
            found = fit_own_alphas(problem, y, output_dtype(matrix), alphas)
            fracs = 0 if len(alphas) == 1 else fracs  # as those of a scalar fraction are
        else:
            found = fit_path(problem, y, output_dtype(matrix), fracs, as_alphas=mode == 1)
    coef, alphas, offsets = found
    return (squeezed(coef, fracs, y), alphas, offsets)[: 3 if return_offset else 2]


def _small(X: Any, y: Any, fracs: Any) -> tuple[Array, Array, Array] | None:
    if not (
        type(X) is type(y) is np.ndarray
        and X.ndim == 2
        and 0 < y.ndim <= 2
        and X.dtype.char in "fd"
        and y.dtype.char in "fd"
    ):
        return None
    samples, regressors = X.shape
    fractions = np.atleast_1d(PACKAGE_FRACTIONS if fracs is None else fracs)
    plain = fractions.ndim == 1 and fractions.size and fractions.dtype.char == "d"
    if not (plain and len(y) == samples and X.size and y.size and is_small(X, y)):
        return None
    targets = np.require(y.reshape(samples, -1), np.float64, ["C", "W"])
    coef = np.empty((len(fractions), regressors, targets.shape[1]))
    alphas = np.empty((len(fractions), targets.shape[1]))
    if not fit_small(
        np.require(X, np.float64, ["C", "W"]), targets, fractions.round(12), coef, alphas
    ):
        return None
    alphas = alphas.astype(X.dtype, copy=False)
    return coef.transpose(1, 0, 2).astype(X.dtype, copy=False), alphas, np.zeros_like(alphas)


@documented
def vec_len(vec: ArrayLike, axis: int = 0) -> Array:
    """Measure Euclidean lengths along an axis.

    Parameters
    ----------
    vec : array
        Such as the coefficients of `fracridge`.
    axis : int, default 0
        The axis that is summed over.

    Returns
    -------
    ndarray
        Without that axis.

    Examples
    --------
    >>> float(fracdask.vec_len([3, 4]))
    5.0
    """
    return np.linalg.norm(vec, axis=axis)
