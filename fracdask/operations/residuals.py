"""What a fitted model leaves of the targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, dense, ratio
from fracdask.numerics.kernel import Cost
from fracdask.operations.base import Outputs
from fracdask.operations.fitted_model import ApplyModel
from fracdask.operations.variables import Variable


@dataclass(frozen=True, eq=False)
class Residuals(ApplyModel):
    """Its last input is the targets."""

    root_weights: Array
    confounds: Array  # (k, n): orthonormal rows for the nuisance, and for any intercept with it

    @property
    def variables(self) -> list[Variable]:
        return [Variable("residual", {**self.sizes, "sample": len(self.root_weights)}, self.dtype)]

    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> None:
        residuals, roots = (
            out["residual"] if self.levels else out["residual"][None],
            self.root_weights,
        )
        for tile, left in self.images(inputs, np.dtype(np.float64), work):
            left += inputs[0][:, tile, None]
            with np.errstate(invalid="ignore"):
                np.subtract(dense(inputs[-1][:, tile]).T, left, out=left)
            if len(self.confounds):
                left[..., roots == 0] = 0
                self._remove_nuisance(left.reshape(-1, len(roots)))
            residuals[:, tile] = left
        residuals[..., roots == 0] = np.nan

    def _remove_nuisance(self, left: Array) -> None:
        """A gap spoils only its own sample."""
        roots, present = self.root_weights, np.isfinite(left)
        weighted = np.where(present, left, 0) * roots
        along = weighted @ self.confounds.T
        for row in np.flatnonzero(~present.all(axis=1) & present.any(axis=1)):
            own = present[row]
            along[row] = np.linalg.lstsq(self.confounds[:, own].T, weighted[row, own], 1e-9)[0]
        left -= along @ ratio(self.confounds, roots, roots > 0)

    @property
    def cost(self) -> Cost:
        values, size = self.solutions * len(self.root_weights), self.confounds.size
        own = Cost(8 * size, 16 * size, 32 * values, 4.0 * self.solutions * size)
        return super().cost.plus(own)
