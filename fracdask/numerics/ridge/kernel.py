"""The steps of a ridge fit for one tile of targets, in one floating-point type."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, for_blas
from fracdask.numerics.centre import Centred, centre, remove
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.ridge.expansion import Expansion
from fracdask.numerics.ridge.filters import summarise
from fracdask.numerics.ridge.fractions import alphas_for, fractions_at, length_shares
from fracdask.numerics.ridge.one_pass import rotate_in_one_pass
from fracdask.numerics.ridge.sparse import rotate_sparse

# Past this condition number most targets would fail the float32 check, so none is tried.
FLOAT32_CONDITION_LIMIT = 1e3
FLOAT32_LENGTH_ERROR = 5e-6
# The whole path: from this share of the smallest eigenvalue to this multiple of the largest.
PATH_ENDS = (1e-2, 1e3)
PATH_STEPS_PER_DECADE, MOST_PATH_STEPS = 4, 80
# Above this density a matrix product is faster than visiting the non-zero values.
SPARSE_DENSITY = 0.15
# From this many samples on, a tile is far larger than the cache.
ONE_PASS_ROWS = 4000


class Projected(NamedTuple):
    centred: Centred
    coordinates: Array  # (m, t) of the centred targets
    shares: Array  # (m, t) of the squared least-squares length
    constant: Array  # (t,)
    doubtful: Array  # (t,): float32 may have lost this target's fraction
    converged: Array  # (t,)
    solved: Any = None  # what a kernel remembers of this tile


class Summary(NamedTuple):
    intercept: Array  # all (f, t)
    r2: Array
    df: Array


class RidgeKernel:
    def __init__(self, factors: Factors, dtype: np.dtype, precision: float) -> None:
        """`precision` is the relative rounding of the targets as they are stored."""
        self.factors, self.dtype, self.precision = factors, dtype, precision
        # A copy, because an array that came from another process may be read-only.
        self.root_weights = factors.root_weights.copy()
        self.nuisance_basis = for_blas(factors.nuisance_basis, dtype)
        self.basis = for_blas(factors.basis, dtype)
        self.rates = factors.rates.astype(dtype)
        self.offsets = (factors.coef_map @ factors.confounds.matrix_means).astype(dtype)
        self._expansions: dict[int, Expansion] = {}
        self.unpenalised = factors.unpenalised
        self.largest_rate = factors.condition_number**2

    def centre(self, targets: Array, work: Workspace) -> Centred:
        roots, intercept = self.root_weights, self.factors.confounds.intercept
        return centre(targets, roots, intercept, self.nuisance_basis, self.precision, work)

    def project(
        self, centred: Centred, work: Workspace, coordinates: Array | None = None
    ) -> Projected:
        """Rotate centred targets, unless their `coordinates` are already known."""
        if coordinates is None:
            coordinates = work.product("coordinates", self.basis, centred.values)
        free, remaining = self.unpenalised, centred.total
        if free:
            scratch = work("unexplained", centred.values.shape, self.dtype)
            remaining = remove(
                centred.values, self.basis[:free].T, coordinates[:free], scratch, work
            )
        constant = remaining <= centred.rounding
        if constant.any():
            coordinates[free:, constant] = 0
            coordinates[:free, centred.total <= centred.rounding] = 0
        shares, squared_length = length_shares(self.rates, coordinates, work)
        doubtful = ~constant & self._may_lose_length(centred, squared_length)
        return Projected(
            centred, coordinates, shares, constant, doubtful, np.ones(len(constant), bool)
        )

    def rotate(self, targets: Any, work: Workspace) -> Projected:
        """Centre and project, by a way that never forms the centred targets if one applies."""
        intercept, nuisance = self.factors.confounds.intercept, len(self.nuisance_basis)
        if not self.unpenalised and hasattr(targets, "nnz"):
            if targets.nnz <= SPARSE_DENSITY * math.prod(targets.shape):
                return self._rotate_sparse(targets, work)
        elif (
            not (self.unpenalised or nuisance)
            and targets.dtype == self.dtype
            and len(targets) >= ONE_PASS_ROWS
        ):
            found = rotate_in_one_pass(
                targets, self.basis, self.root_weights, intercept, self.precision, work
            )
            if found is not None:
                return self.project(found[0], work, found[1])
        return self.project(self.centre(targets, work), work)

    def _rotate_sparse(self, targets: Any, work: Workspace) -> Projected:
        intercept, nuisance = self.factors.confounds.intercept, len(self.nuisance_basis)
        centred, coordinates, inexact = rotate_sparse(
            targets, self._by_sample, self.root_weights, intercept, nuisance, work
        )
        projected = self.project(centred, work, coordinates)
        return projected._replace(doubtful=projected.doubtful | inexact)

    @cached_property
    def _by_sample(self) -> Array:
        both = np.vstack([self.factors.nuisance_basis, self.factors.basis]) * self.root_weights
        return np.ascontiguousarray(both.T, self.dtype)

    def _may_lose_length(self, centred: Centred, squared_length: Array) -> Array:
        """Compare the length with the rounding of one coordinate along the weakest direction."""
        if self.dtype == np.float64:
            return np.zeros(len(squared_length), bool)
        samples = len(centred.values)
        from_product = (1e-6 / samples**0.5 + 3e-8) ** 2 * centred.total
        from_nuisance = 1.5e-7**2 / samples * centred.spread
        error = (from_product + from_nuisance) * self.largest_rate
        return error > FLOAT32_LENGTH_ERROR**2 * squared_length

    def alphas_for(self, fractions: Array, projected: Projected, work: Workspace) -> Array:
        return alphas_for(fractions, self.rates, projected.shares, work)

    def fractions_at(self, alphas: Array, projected: Projected) -> Array:
        return fractions_at(alphas, self.rates, projected.shares)

    def alpha_unit(self, projected: Projected) -> Any:
        """The user's alpha ÷ the kernel's."""
        return self.factors.alpha_unit

    @property
    def path_length(self) -> int:
        decades = np.log10(PATH_ENDS[1] / PATH_ENDS[0] * self.largest_rate)
        return min(MOST_PATH_STEPS, int(PATH_STEPS_PER_DECADE * decades) + 1)

    def path(self, projected: Projected) -> Array:
        """Alphas that span the whole path, (path_length, 1 or t)."""
        return np.geomspace(PATH_ENDS[0] / self.largest_rate, PATH_ENDS[1], self.path_length)[
            :, None
        ]

    def coefficients(
        self, projected: Projected, alphas: Array, out: Array, work: Workspace
    ) -> None:
        if len(alphas) not in self._expansions:
            self._expansions[len(alphas)] = Expansion(
                self.factors.rates, self._coef_map, len(alphas), self.dtype
            )
        self._expansions[len(alphas)](self.in_target_units(projected, work), alphas, out, work)

    @cached_property
    def _coef_map(self) -> Array:
        return for_blas(self.factors.coef_map, self.dtype)

    def summarise(self, projected: Projected, alphas: Array, work: Workspace) -> Summary:
        """The intercept (in float64), R² and degrees of freedom at alphas (f, t)."""
        centred = projected.centred
        sums = work("summary", (3, *alphas.shape), self.dtype)
        summarise(self.rates, projected.coordinates, self.offsets, alphas, sums)
        r2, df, at_mean = sums
        r2 /= np.where(centred.total > centred.rounding, centred.total, np.inf).astype(self.dtype)
        np.minimum(r2, 1, out=r2)
        df[:, projected.constant] = 0
        intercept = np.multiply(at_mean, -centred.scale, out=work("intercept", r2.shape, float))
        intercept += centred.mean
        return Summary(intercept, r2, df)

    def in_target_units(self, projected: Projected, work: Workspace) -> Array:
        coordinates = projected.coordinates
        scaled = work("scaled", coordinates.shape, self.dtype)
        return np.multiply(coordinates, projected.centred.scale.astype(self.dtype), out=scaled)
