"""Check a design's arrays and options, and name what is wrong with them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fracdask.errors import InputError, a_few
from fracdask.numerics.arrays import EPS64, Array, precision_of
from fracdask.numerics.factor.pieces import extremes
from fracdask.numerics.factor.problem import Problem
from fracdask.options import checked_flag

# Squares of values, and their ratios, must stay inside float64.
LARGEST_VALUE = 1e60
# A larger matrix is used where it lies, and must not change while its design is in use.
LARGEST_COPY = 2**24
DROP = 'the design\'s missing="drop" (--design-missing drop)'


def checked_problem(
    matrix: Any,
    *,
    intercept: bool = True,
    standardize: bool = False,
    nuisance: Any = None,
    sample_weight: Any = None,
    penalty_weights: Any = None,
    tol: float | None = None,
    names: Sequence[Any] | None = None,
    nuisance_names: Sequence[Any] | None = None,
    precision: Array | float = EPS64,
    nuisance_precision: Array | float = EPS64,
) -> Problem:
    values, own_precision = checked_matrix(matrix, "design", names)
    samples, columns = values.shape
    if not values.size:
        raise InputError(f"The design is empty ({samples} samples × {columns} regressors).")
    if nuisance is None:
        confounds, confounds_precision = np.zeros((samples, 0)), EPS64
    else:
        confounds, confounds_precision = checked_matrix(nuisance, "nuisance", nuisance_names)
    if len(confounds) != samples:
        raise InputError(
            f"The nuisance has {len(confounds)} rows and the design has {samples}. "
            "Give one row for each sample."
        )
    weights = _checked_weights(sample_weight, samples, "sample_weight", "sample")
    if sample_weight is not None and not weights.any():
        raise InputError("sample_weight is zero for every sample. Give some a positive weight.")
    if isinstance(penalty_weights, Mapping):
        penalty_weights = _by_name(penalty_weights, range(columns) if names is None else names)
    penalties = _checked_weights(penalty_weights, columns, "penalty_weights", "regressor")
    if tol is not None and not (isinstance(tol, int | float | np.number) and 0 <= tol < 1):
        raise InputError(
            f"tol is relative to the largest singular value: give 0 ≤ tol < 1, not {tol!r}."
        )
    return Problem(
        values,
        confounds,
        weights,
        penalties,
        checked_flag(intercept, "intercept"),
        checked_flag(standardize, "standardize"),
        None if tol is None else float(tol),
        np.maximum(precision, np.full(columns, own_precision)),
        np.maximum(nuisance_precision, np.full(confounds.shape[1], confounds_precision)),
    )


def real_array(values: Any, what: str) -> Array:
    """The values as a NumPy array of real numbers, with NaN for masked entries."""
    try:
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"The {what} must hold real numbers, not values of type {array.dtype}.")
    return array


def checked_matrix(
    matrix: Any, what: str, names: Sequence[Any] | None, gaps: bool = False
) -> tuple[Array, float]:
    """A matrix that is finite but for any `gaps`, and the precision that it was given in."""
    given = real_array(matrix, what)
    if given.ndim not in (1, 2):
        raise InputError(f"The {what} must be (sample, column), but its shape is {given.shape}.")
    values = given[:, None] if given.ndim == 1 else given
    if values.size <= LARGEST_COPY:
        values = np.array(values, np.float64, order="C")
    largest = extremes(values)
    if not np.isfinite(largest).all() and (bad := _unusable(values, gaps)).any():
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        name = int(column) if names is None else names[int(column)]
        raise InputError(
            f"The {what} has {values[row, column]} in column {name!r}, row {row} (counting from "
            f"0); {bad.sum()} of its values are NaN or infinite. Fill them in, or leave out "
            f"samples with NaN by {DROP}. If the column labels the samples, fill in their IDs and "
            "name it with `sample_id`."
        )
    outside = (largest > 0) & ((largest <= 1 / LARGEST_VALUE) | (largest >= LARGEST_VALUE))
    if outside.any():
        first = int(outside.argmax())
        name = first if names is None else names[first]
        raise InputError(
            f"In column {str(name)!r}, the {what}'s largest value is {largest[first]:.3g}, "
            f"outside the supported {1 / LARGEST_VALUE:g} to {LARGEST_VALUE:g}. Change its units."
        )
    return values, precision_of(given.dtype)


def _unusable(values: Array, gaps: bool) -> Array:
    return np.isinf(values) if gaps else ~np.isfinite(values)


def _checked_weights(given: Any, count: int, option: str, each: str) -> Array:
    if given is None:
        return np.ones(count)
    weights = real_array(given, option).astype(np.float64)
    if weights.shape != (count,):
        raise InputError(
            f"{option} has shape {weights.shape}. Give one weight for each {each}: {count} in all."
        )
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(bad):
        raise InputError(
            f"{option} must be finite and not negative, but is {weights[bad[0]]} for {each} "
            f"{bad[0]} (counting from 0)."
        )
    return weights


def _by_name(weights: Mapping[Any, float], names: Sequence[Any]) -> list[float]:
    given = {str(name): weight for name, weight in weights.items()}
    unknown = sorted(given.keys() - set(map(str, names)))
    if unknown:
        raise InputError(
            f"penalty_weights names {a_few(unknown)}, but the regressors are {a_few(names)}."
        )
    return [given.get(str(name), 1.0) for name in names]
