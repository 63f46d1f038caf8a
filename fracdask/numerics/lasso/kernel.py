"""The steps of a lasso fit for one tile of targets. It always computes in float64."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Self

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, ratio
from fracdask.numerics.blas import map_on_cores
from fracdask.numerics.centre import Centred
from fracdask.numerics.cv.folds import Evidence, Fold, Moments, Split, Tested
from fracdask.numerics.cv.k_fold import KFold
from fracdask.numerics.cv.scores import Validation
from fracdask.numerics.factor.confounds import remove_confounds
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.factor.memory import Footprint, design_footprint, folds_footprint
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.kernel import ONE_TARGET, Cost, Kernel, Projected, Summary, Workload
from fracdask.numerics.lasso.system import LassoSystem

# The whole path, as shares of the alpha at which the first coefficient leaves zero.
PATH = np.geomspace(1, 1e-4, 17)


@dataclass
class _Solved:
    """A tile's products with the columns, and the solutions found for it so far."""

    products: Array
    found: list[tuple[Array, Array, Array]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class LassoFold(Fold):
    """Its z is the products of the lasso's columns with the training rows."""

    lasso: LassoSystem
    products: Array  # (p, p) of the centred test rows

    @classmethod
    def of(cls, problem: Problem, split: Split) -> "LassoFold":
        trained = problem.subset(split[0])
        confounds, nuisance, remainder, lengths = remove_confounds(trained)
        lasso = LassoSystem.of(trained, remainder, lengths)
        tested = Tested.of(problem, confounds, split[1])
        basis = (tested.remainder / lasso.lengths).T
        means = basis @ tested.mean
        basis -= np.outer(means, tested.mean)
        return cls(
            **tested.fields(),
            rows=split[0],
            from_sums=False,
            projector=np.vstack([confounds.offset(trained.weights**0.5), nuisance, lasso.columns]),
            test_basis=basis,
            basis_means=means,
            lasso=lasso,
            products=basis @ basis.T,
        )

    def moments(self, evidence: Evidence, alphas: Array, work: Workspace) -> Moments:
        coef = self.lasso.solve(evidence.z, alphas, evidence.projected.converged)[0]
        variance = np.einsum("tfp,tfp->ft", coef @ self.products, coef)
        covariance = np.einsum("tfp,pt->ft", coef, evidence.agreement)
        return Moments(variance, covariance, (coef @ self.basis_means).T)


@dataclass(frozen=True, eq=False)
class LassoKernel(Kernel):
    lasso: LassoSystem

    @classmethod
    def of(cls, problem: Problem, factors: Factors, precision: float) -> Self:
        return cls(factors, precision, LassoSystem.of(problem, *remove_confounds(problem)[2:]))

    def validation(
        self,
        problem: Problem,
        splits: Sequence[Split],
        scoring: str,
        workload: Workload = ONE_TARGET,
    ) -> Validation:
        folds = tuple(map_on_cores(partial(LassoFold.of, problem), splits))
        each = self._solver_cost(2 * len(PATH))
        cost = len(folds) * each.shared_bytes, 0, each.work_bytes, len(folds) * each.flops
        return KFold(folds, scoring, cost)

    @classmethod
    def footprint(cls, problem: Problem, splits: Sequence[Split], workload: Workload) -> Footprint:
        samples, columns = problem.matrix.shape
        folds = folds_footprint((samples, columns), splits, from_sums=False)
        kept, passing = design_footprint((samples, columns)).then(folds)
        system = 8 * (columns + samples) * columns
        return Footprint(kept + (1 + len(splits)) * system, passing + 2 * system)

    @property
    def suits_float32(self) -> bool:
        return False

    def cost(self, levels: int, solutions: int) -> Cost:
        factors = Cost(shared_bytes=8 * len(self.factors.rates) * self.factors.columns)
        return self._solver_cost(levels).plus(self.projection_cost(levels)).plus(factors)

    def _solver_cost(self, levels: int) -> Cost:
        rank, regressors = len(self.factors.rates), len(self.weights)
        return Cost(
            shared_bytes=self.lasso.system.nbytes + self.lasso.columns.nbytes,
            thread_bytes=3 * self.lasso.system.nbytes,
            work_bytes=7 * 8 * levels * regressors,
            flops=200.0 * regressors * rank * (rank + 20),
        )

    @cached_property
    def weights(self) -> Array:
        return self.lasso.weights[len(self.lasso.first) :]

    @cached_property
    def gram(self) -> Array:
        return self.lasso.system[len(self.lasso.first) :, len(self.lasso.first) :]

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
            np.maximum(freedom.T - self.factors.unpenalised, 0) * ~projected.constant,
        )

    def coefficients(
        self, projected: Projected, alphas: Array, out: Array, work: Workspace
    ) -> None:
        coef = self._at(projected, alphas)[0] / self.lasso.lengths
        np.multiply(coef.transpose(1, 0, 2), projected.centred.scale[:, None], out=out)
