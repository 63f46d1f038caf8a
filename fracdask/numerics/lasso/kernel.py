"""The lasso behind the ridge kernel's interface. It always computes in float64."""

from dataclasses import dataclass, field

import numpy as np

from fracdask.numerics.arrays import Array, Workspace
from fracdask.numerics.centre import Centred
from fracdask.numerics.cv.scores import ratio
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.lasso.system import LassoSystem
from fracdask.numerics.ridge.kernel import Projected, RidgeKernel, Summary

# The whole path, as shares of the alpha at which the first coefficient leaves zero.
PATH = np.geomspace(1, 1e-4, 17)


@dataclass
class _Solved:
    """A tile's products with the columns, and the solutions found for it so far."""

    products: Array
    found: list[tuple[Array, Array, Array]] = field(default_factory=list)


class LassoKernel(RidgeKernel):
    def __init__(self, factors: Factors, lasso: LassoSystem, precision: float) -> None:
        super().__init__(factors, np.dtype(np.float64), precision)
        self.lasso, self.weights = lasso, lasso.weights[len(lasso.first) :]
        self.gram = lasso.system[len(lasso.first) :, len(lasso.first) :]

    def rotate(self, targets: Array, work: Workspace) -> Projected:
        return self.project(self.centre(targets, work), work)

    def project(
        self, centred: Centred, work: Workspace, coordinates: Array | None = None
    ) -> Projected:
        projected = super().project(centred, work, coordinates)
        products = self.lasso.columns @ centred.values
        products[:, centred.total <= centred.rounding] = 0
        return projected._replace(solved=_Solved(products))

    def _at(self, projected: Projected, alphas: Array) -> tuple[Array, Array]:
        alphas = np.where(projected.constant, np.inf, alphas)
        for coef, freedom, known in projected.solved.found:
            if np.array_equal(known, alphas.T):
                return coef, freedom
        found = self.lasso.solve(projected.solved.products, alphas, projected.converged)
        projected.solved.found.append(found)
        return found[:2]

    def alphas_for(self, fractions: Array, projected: Projected, work: Workspace) -> Array:
        found = self.lasso.solve(projected.solved.products, fractions, projected.converged, True)
        coef, _, alphas = found
        coef[np.ix_(projected.constant, np.ones(len(fractions), bool), self.weights > 0)] = 0
        alphas[projected.constant] = np.inf
        projected.solved.found.append(found)
        return np.where(projected.constant, 0, alphas.T)

    def alpha_unit(self, projected: Projected) -> Array:
        return np.where(projected.centred.scale > 0, projected.centred.scale, 1)

    def path(self, projected: Projected) -> Array:
        penalised = self.weights > 0
        pulls = np.abs(projected.solved.products[penalised]) / self.weights[penalised, None]
        return np.outer(PATH, pulls.max(axis=0, initial=0))

    @property
    def path_length(self) -> int:
        return len(PATH)

    def fractions_at(self, alphas: Array, projected: Projected) -> Array:
        lengths, whole = (
            np.abs(self._at(projected, at)[0]) @ self.weights
            for at in (alphas, np.zeros_like(alphas[:1]))
        )
        return ratio(lengths, whole, whole > 0).T

    def summarise(self, projected: Projected, alphas: Array, work: Workspace) -> Summary:
        centred, (coef, freedom) = projected.centred, self._at(projected, alphas)
        explained = np.einsum(
            "tfp,tfp->ft", coef, 2 * projected.solved.products.T[:, None] - coef @ self.gram
        )
        at_mean = coef @ (self.factors.confounds.matrix_means / self.lasso.lengths)
        return Summary(
            centred.mean - at_mean.T * centred.scale,
            ratio(explained, centred.total, centred.total > centred.rounding).clip(max=1),
            np.maximum(freedom.T - self.unpenalised, 0) * ~projected.constant,
        )

    def coefficients(
        self, projected: Projected, alphas: Array, out: Array, work: Workspace
    ) -> None:
        coef = self._at(projected, alphas)[0] / self.lasso.lengths
        np.multiply(coef.transpose(1, 0, 2), projected.centred.scale[:, None], out=out)
