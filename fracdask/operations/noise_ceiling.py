"""How much of each target's variance is the same whenever a condition is repeated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fracdask.numerics.arrays import Array, Workspace, ratio
from fracdask.numerics.centre import centre
from fracdask.numerics.kernel import Cost
from fracdask.operations.base import Operation, Outputs, tile_width, tiles
from fracdask.operations.variables import STATUS, Status, Variable

SHARES = ("explainable_variance", "ceiling_r2")


@dataclass(frozen=True, eq=False)
class NoiseCeiling(Operation):
    conditions: Array  # of each sample, numbered from 0
    precision: float
    dtype: str

    @property
    def variables(self) -> list[Variable]:
        return [*(Variable(name, {"target": 1}, self.dtype) for name in SHARES), STATUS]

    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> None:
        targets: Any = inputs[-1].tocsc() if hasattr(inputs[-1], "tocsc") else inputs[-1]
        repeats, samples = np.bincount(self.conditions), len(self.conditions)
        count, ones, none = len(repeats), np.ones(samples), np.zeros((0, samples))
        summing = sparse.csr_array((ones, (self.conditions, np.arange(samples))))
        for tile in tiles(targets.shape[1], self.cost.tile):
            centred = centre(targets[:, tile], ones, True, none, self.precision, work)
            means = summing @ centred.values / repeats[:, None]
            noise = np.maximum(centred.total - repeats @ means**2, 0) / (samples - count)
            # The inverse of a variance is too large by (count - 1) / (count - 3), on average.
            spread = means.var(axis=0, ddof=3 if count > 3 else 1)
            signal = spread - noise * np.mean(1 / repeats)
            varies = centred.total > centred.rounding
            for name, whole in zip(SHARES, (signal + noise, spread), strict=True):
                share = ratio(signal, whole, varies & (whole > 0))
                out[name][tile] = np.where(centred.finite, share, np.nan)
            status = np.where(varies, Status.ok, Status.constant)
            out["status"][tile] = np.where(centred.finite, status, Status.non_finite)

    @property
    def cost(self) -> Cost:
        samples = len(self.conditions)
        return Cost(0, 48 * samples, 48 * samples, 60.0 * samples, tile_width(samples, 8))
