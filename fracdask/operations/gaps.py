"""Refit the targets that have missing values, each on its own finite samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fracdask.numerics.arrays import Array, dense

COLUMNS_AT_ONCE = 4096


def by_pattern(targets: Any, affected: Array) -> Iterator[tuple[Array, Array]]:
    """For each pattern of gaps: the rows that are finite, and the targets that share it."""
    packed = [
        np.packbits(
            np.isfinite(dense(targets[:, affected[first : first + COLUMNS_AT_ONCE]])), axis=0
        ).T
        for first in range(0, len(affected), COLUMNS_AT_ONCE)
    ]
    if packed:
        patterns, which = np.unique(np.vstack(packed), axis=0, return_inverse=True)
        order = np.argsort(which, kind="stable")
        groups = np.split(affected[order], np.flatnonzero(np.diff(which[order])) + 1)
        for pattern, columns in zip(patterns, groups, strict=True):
            yield np.unpackbits(pattern, count=targets.shape[0]).astype(bool), columns
