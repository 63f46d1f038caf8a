"""From filtered coordinates to a wide design's coefficients, through weights of its rows."""

from dataclasses import dataclass

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, column_lengths
from fracdask.numerics.device import (
    placed,
    resident,
    xp,
)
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
            exact = xp().empty((len(inexact), out.shape[1]), out.dtype)
            self._product(
                rows[inexact].astype(np.float64), resident(self.factors.basis), exact, work
            )
            out[inexact] = exact

    def _product(self, rows: Array, basis: Array, out: Array, work: Workspace) -> None:
        factors, dual_map, dtype = self.factors, self.dual_map, rows.dtype
        scaled = rows * placed(factors.rates / factors.alpha_unit, dtype)
        dual = work.product("dual", scaled, basis)
        dual *= resident(factors.root_weights, dtype)
        dual_map.product(dual, out, work)
        if len(dual_map.free):
            out[:, resident(dual_map.free)] = rows @ resident(dual_map.free_map)


def cancels(factors: Factors, dual_map: DualMap, rows: Array) -> Array:
    """For filtered coordinates (r, m), whether their weights of the design's rows need float64."""
    rates, wide = factors.rates, rows.T.astype(np.float64)
    typical = dual_map.excess * float(np.sum(rates[rates > 0] ** -2) / factors.samples) ** 0.5
    weights = column_lengths(wide * resident(rates)[:, None])
    return weights * typical > FLOAT32_CANCELLATION * column_lengths(wide)
