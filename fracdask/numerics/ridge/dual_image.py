"""From filtered coordinates to a wide design's coefficients, through weights of its rows."""

from dataclasses import dataclass

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, column_lengths
from fracdask.numerics.factor.dual import DualMap
from fracdask.numerics.factor.factors import Factors

# Large weights of nearly equal rows cancel. Past this, float32 would show in the predictions.
FLOAT32_CANCELLATION = 300


@dataclass(frozen=True)
class DualImage:
    factors: Factors
    dual_map: DualMap
    basis: Array  # in the working type

    def product(self, rows: Array, out: Array, work: Workspace) -> None:
        """out (r, p) = rows (r, m) @ coef_map."""
        self._product(rows, self.basis, out, work)
        if rows.dtype == np.float32 and len(
            inexact := np.flatnonzero(cancels(self.factors, self.dual_map, rows))
        ):
            exact = np.empty((len(inexact), out.shape[1]), out.dtype)
            self._product(rows[inexact].astype(np.float64), self.factors.basis, exact, work)
            out[inexact] = exact

    def _product(self, rows: Array, basis: Array, out: Array, work: Workspace) -> None:
        factors, dual_map, dtype = self.factors, self.dual_map, rows.dtype
        dual = work.product(
            "dual", rows * (factors.rates / factors.alpha_unit).astype(dtype), basis
        )
        dual *= factors.root_weights.astype(dtype)
        dual_map.product(dual, out, work)
        if len(dual_map.free):
            out[:, dual_map.free] = rows @ dual_map.free_map


def cancels(factors: Factors, dual_map: DualMap, rows: Array) -> Array:
    """For filtered coordinates (r, m), whether their weights of the design's rows need float64."""
    rates, wide = factors.rates, rows.T.astype(np.float64)
    typical = dual_map.excess * np.sqrt(np.sum(rates[rates > 0] ** -2) / factors.samples)
    weights = column_lengths(wide * rates[:, None])
    return weights * typical > FLOAT32_CANCELLATION * column_lengths(wide)
