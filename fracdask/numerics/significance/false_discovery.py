"""Benjamini and Hochberg's q-values, for more p-values than should be held several times."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.pieces import spans

AT_ONCE = 2**18
BYTES_PER_TARGET = 25


class QValues(NamedTuple):
    """A step function of the p-value."""

    up_to: Array
    values: Array

    @classmethod
    def of(cls, read: Callable[[slice], Array], targets: int) -> "QValues":
        """A p-value of NaN does not count."""
        ordered, count = np.empty(targets), 0
        for span in spans(targets, AT_ONCE):
            some = read(span)
            some = some[~np.isnan(some)]
            ordered[count : count + len(some)] = some
            count += len(some)
        ordered = ordered[:count]
        ordered.sort()
        values = np.arange(1.0, count + 1)
        np.divide(ordered, values, out=values)
        values *= count
        np.minimum.accumulate(values[::-1], out=values[::-1])
        is_step = np.append(values[:-1] < values[1:], True)[:count]
        values = values[is_step]
        return cls(ordered[is_step], np.minimum(values, 1, out=values))

    def __call__(self, p_values: Array) -> Array:
        found, known = np.full(p_values.shape, np.nan), ~np.isnan(p_values)
        found[known] = self.values[np.searchsorted(self.up_to, p_values[known])]
        return found
