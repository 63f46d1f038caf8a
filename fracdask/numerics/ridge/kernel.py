"""The steps of a ridge fit for one tile of targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, for_blas
from fracdask.numerics.centre import Centred
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.cv.scores import Validation
from fracdask.numerics.factor.dual import DualMap
from fracdask.numerics.factor.factors import FLOAT32_CONDITION_LIMIT, Factors
from fracdask.numerics.factor.memory import Footprint, design_footprint
from fracdask.numerics.factor.pieces import piece_bytes
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.factor.wide import is_very_wide
from fracdask.numerics.kernel import ONE_TARGET, Cost, Kernel, Projected, Summary, Workload
from fracdask.numerics.ridge.dual_image import DualImage
from fracdask.numerics.ridge.expansion import CACHED_BYTES, Expansion
from fracdask.numerics.ridge.filters import summarise
from fracdask.numerics.ridge.folds import LARGE_RANK
from fracdask.numerics.ridge.fractions import alphas_for, fractions_at
from fracdask.numerics.ridge.methods import ridge_footprint, ridge_validation
from fracdask.numerics.ridge.one_pass import rotate_in_one_pass
from fracdask.numerics.ridge.sparse import rotate_sparse

FLOAT32_LENGTH_ERROR = 5e-6
# With many weak directions, a target's own noise along them outweighs rounding.
LARGE_FLOAT32_CONDITION_LIMIT = 3e5
# The whole path: from this share of the smallest eigenvalue to this multiple of the largest.
PATH_ENDS = (1e-2, 1e3)
PATH_STEPS_PER_DECADE, MOST_PATH_STEPS = 4, 80
# Above this density a matrix product is faster than visiting the non-zero values.
SPARSE_DENSITY = 0.15
# From this many samples on, a tile is far larger than the cache.
ONE_PASS_ROWS = 4000
DUAL_TILE_VALUES, WIDEST_TILE = 3 * 2**19, 1984


@dataclass(frozen=True, eq=False)
class RidgeKernel(Kernel):
    @classmethod
    def of(cls, problem: Problem, factors: Factors, precision: float) -> Self:
        return cls(factors, precision)

    def validation(
        self,
        problem: Problem,
        splits: Sequence[Split],
        scoring: str,
        workload: Workload = ONE_TARGET,
    ) -> Validation:
        is_narrow = self.suits_float32 and scoring != "correlation"
        dtype = workload.dtype if is_narrow else "float64"
        return ridge_validation(problem, self.factors, splits, scoring, workload, dtype)

    @classmethod
    def footprint(cls, problem: Problem, splits: Sequence[Split], workload: Workload) -> Footprint:
        own = design_footprint(problem.matrix.shape, is_very_wide(problem))
        return own.then(ridge_footprint(problem, splits, workload)) if splits else own

    def without_coefficients(self) -> Self:
        to_coef = self.factors.to_coef
        if not isinstance(to_coef, DualMap):
            return self
        bare = replace(to_coef, matrix=np.zeros((0, 0)))
        return replace(self, factors=replace(self.factors, to_coef=bare))

    @property
    def suits_float32(self) -> bool:
        is_large = len(self.factors.rates) > LARGE_RANK
        limit = LARGE_FLOAT32_CONDITION_LIMIT if is_large else FLOAT32_CONDITION_LIMIT
        return self.factors.condition_number <= limit

    def cost(self, levels: int, solutions: int) -> Cost:
        (rank, samples), columns = self.factors.basis.shape, self.factors.columns
        to_coef, parts = self.factors.to_coef, 2 * columns if solutions > 1 else 0
        own = Cost(
            thread_bytes=CACHED_BYTES,
            work_bytes=solutions * (rank + parts) * self.itemsize,
            flops=2.0 * solutions * rank * columns,
        )
        if isinstance(to_coef, DualMap):
            held = Cost(
                shared_bytes=4 * to_coef.means.nbytes,
                thread_bytes=piece_bytes(to_coef.matrix) if solutions else 0,
                work_bytes=solutions * 6 * samples * self.itemsize,
                design_bytes=to_coef.matrix.nbytes,
                # Each tile goes through the whole design, so a wide one pays.
                tile=min(DUAL_TILE_VALUES // samples, WIDEST_TILE) if solutions == 1 else 0,
            )
        else:
            held = Cost(shared_bytes=self.bytes_with_copy(to_coef))
        return own.plus(held).plus(self.projection_cost(levels))

    def project(
        self, centred: Centred, work: Workspace, coordinates: Array | None = None
    ) -> Projected:
        projected = super().project(centred, work, coordinates)
        if self.dtype == "float64":
            return projected
        # Compare the length with the rounding of one coordinate along the weakest direction.
        samples = len(centred.values)
        from_product = (1e-6 / samples**0.5 + 3e-8) ** 2 * centred.total
        from_nuisance = 1.5e-7**2 / samples * centred.spread
        error = (from_product + from_nuisance) * self.factors.largest_rate
        doubtful = error > FLOAT32_LENGTH_ERROR**2 * projected.squared_length
        return projected._replace(doubtful=doubtful & ~projected.constant)

    def rotate(self, targets: Any, work: Workspace) -> Projected:
        """By a way that never forms the centred targets, if one applies."""
        intercept, nuisance = self.factors.confounds.intercept, len(self.nuisance_basis)
        if self.factors.unpenalised:
            return super().rotate(targets, work)
        if hasattr(targets, "nnz"):
            if targets.nnz <= SPARSE_DENSITY * math.prod(targets.shape):
                centred, coordinates, inexact = rotate_sparse(
                    targets, self._by_sample, self.root_weights, intercept, nuisance, work
                )
                projected = self.project(centred, work, coordinates)
                return projected._replace(doubtful=projected.doubtful | inexact)
        elif not nuisance and targets.dtype == self.dtype and len(targets) >= ONE_PASS_ROWS:
            found = rotate_in_one_pass(
                targets, self.basis, self.root_weights, intercept, self.precision, work
            )
            if found is not None:
                return self.project(found[0], work, found[1])
        return super().rotate(targets, work)

    @cached_property
    def _by_sample(self) -> Array:
        both = np.vstack([self.factors.nuisance_basis, self.factors.basis]) * self.root_weights
        return np.ascontiguousarray(both.T, self.dtype)

    def alphas_for(self, fractions: Array, projected: Projected, work: Workspace) -> Array:
        return alphas_for(fractions, self.rates, projected.shares, work)

    def fractions_at(self, alphas: Array, projected: Projected) -> Array:
        return fractions_at(alphas, self.rates, projected.shares)

    def alpha_unit(self, projected: Projected) -> float:
        return self.factors.alpha_unit

    @property
    def path_length(self) -> int:
        decades = np.log10(PATH_ENDS[1] / PATH_ENDS[0] * self.factors.largest_rate)
        return min(MOST_PATH_STEPS, int(PATH_STEPS_PER_DECADE * decades) + 1)

    def path(self, projected: Projected) -> Array:
        weakest = PATH_ENDS[0] / self.factors.largest_rate
        return np.geomspace(weakest, PATH_ENDS[1], self.path_length)[:, None]

    def coefficients(
        self, projected: Projected, alphas: Array, out: Array, work: Workspace
    ) -> None:
        if len(alphas) not in self._expansions:
            expansion = Expansion(self.factors.rates, self._coef_map, len(alphas), self.dtype)
            self._expansions[len(alphas)] = expansion
        self._expansions[len(alphas)](in_target_units(projected, work), alphas, out, work)

    @cached_property
    def _expansions(self) -> dict[int, Expansion]:
        return {}

    @cached_property
    def _coef_map(self) -> Array | DualImage:
        to_coef = self.factors.to_coef
        if isinstance(to_coef, DualMap):
            return DualImage(self.factors, to_coef, self.basis)
        return for_blas(to_coef, self.dtype)

    @cached_property
    def _offsets(self) -> Array:
        return self.factors.at_means.astype(self.dtype)

    def summarise(self, projected: Projected, alphas: Array, work: Workspace) -> Summary:
        """The intercept is in float64."""
        centred = projected.centred
        sums = work("summary", (3, *alphas.shape), self.dtype)
        summarise(self.rates, projected.coordinates, self._offsets, alphas, sums)
        r2, df, at_mean = sums
        r2 /= np.where(centred.total > centred.rounding, centred.total, np.inf).astype(self.dtype)
        np.minimum(r2, 1, out=r2)
        df[:, projected.constant] = 0
        intercept = np.multiply(at_mean, -centred.scale, out=work("intercept", r2.shape, float))
        intercept += centred.mean
        return Summary(intercept, r2, df)


def in_target_units(projected: Projected, work: Workspace) -> Array:
    coordinates, dtype = projected.coordinates, projected.coordinates.dtype
    scaled = work("scaled", coordinates.shape, dtype)
    return np.multiply(coordinates, projected.centred.scale.astype(dtype), out=scaled)
