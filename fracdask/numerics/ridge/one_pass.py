"""Centre and rotate a tall tile in one pass, a cache's worth of rows at a time."""

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, compiled
from fracdask.numerics.centre import Centred, rounding_of

CACHED_BYTES = 2**19
OPENING_ROWS = 32
# If less than this share of the squares about the opening rows' mean is left about the true mean,
# correcting for the difference has cost too many digits.
CANCELLATION = 0.1
SAFE_SIZES = (1e-25, 1e25)


def rotate_in_one_pass(
    targets: Array,
    basis: Array,
    root_weights: Array,
    intercept: bool,
    precision: float,
    work: Workspace,
) -> tuple[Centred, Array] | None:
    """`Centred` without values, and the coordinates. None if the targets need more care.

    The basis is orthogonal to the intercept, so a rough mean serves as well as the true one.
    """
    count, dtype = targets.shape[1], basis.dtype
    sums, squares, scale, origin = np.zeros((4, count))
    coordinates = work("coordinates", (len(basis), count), dtype)
    coordinates[...] = 0
    step = max(256, CACHED_BYTES // (count * dtype.itemsize))
    with np.errstate(invalid="ignore", over="ignore"):
        if intercept:
            opening = targets[:OPENING_ROWS].astype(np.float64)
            origin = opening[0] + (opening - opening[0]).mean(axis=0)
        for first in range(0, len(targets), step):
            rows = slice(first, first + step)
            part = work("centred", targets[rows].shape, dtype)
            np.copyto(part, targets[rows])
            _shift(part, root_weights[rows], origin, sums, squares, scale)
            coordinates += work.product("some coordinates", basis[:, rows], part)
        weight = float(root_weights @ root_weights)
        shift = sums * (intercept / weight)
        total = squares - weight * shift**2
    sized = (scale == 0) | ((SAFE_SIZES[0] < scale) & (scale < SAFE_SIZES[1]))
    if not (sized & (total >= CANCELLATION * squares)).all():
        return None
    divisor, mean = np.where(scale > 0, scale, 1), origin + shift
    coordinates /= divisor.astype(dtype)
    total /= divisor**2
    rounding, none = rounding_of(weight, precision, mean, scale, total), np.empty((len(targets), 0))
    return Centred(none, mean, scale, np.ones(count, bool), total, total, rounding), coordinates


@compiled
def _shift(
    values: Array, root_weights: Array, origin: Array, sums: Array, squares: Array, scale: Array
) -> None:
    for i in range(len(values)):
        root = root_weights[i]
        for t in range(len(origin)):
            value = (values[i, t] - origin[t]) * root
            values[i, t] = value
            sums[t] += root * value
            squares[t] += value * value
            scale[t] = abs(value) if abs(value) > scale[t] else scale[t]
