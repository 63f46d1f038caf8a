"""What the ridge operations share: tiles, the choice of precision, statuses and coefficients."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fracdask.errors import InputError
from fracdask.numerics.arrays import Array, Workspace
from fracdask.numerics.expansion import CACHED_BYTES, Expansion
from fracdask.numerics.factors import Factors
from fracdask.numerics.fractions import alphas_for, fractions_at
from fracdask.numerics.ridge import FLOAT32_CONDITION_LIMIT, Projected, RidgeKernel
from fracdask.operations.base import Cost, Operation, Outputs, tile_width, tiles
from fracdask.operations.model import Levels
from fracdask.operations.variables import Status, Variable

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
FLOAT32_SMALLEST_FRACTION = 1e-6
FLOAT32_ALPHA_RANGE = 1e33


@dataclass(frozen=True, eq=False)
class RidgeOperation(Operation):
    factors: Factors
    levels: Levels
    keep: str
    dtype: str  # of the results
    precision: float  # of the targets as they are stored

    def __post_init__(self) -> None:
        if self.keep == "compact" and not len(self.factors.rates):
            raise InputError(
                'No regressor varies, so there is nothing for keep="compact" to store.'
            )
        largest = self.factors.alpha_unit
        smallest = largest / self.factors.condition_number**2
        if self.dtype == FLOAT32 and max(largest, 1 / smallest) > FLOAT32_ALPHA_RANGE:
            raise InputError(
                f"The design's eigenvalues run from {smallest:.1e} to {largest:.1e}, so its alphas "
                "do not fit in float32. Change the design's units, or give float64 targets."
            )

    @abstractmethod
    def apply_tile(
        self, targets: Array, out: Outputs, dtype: np.dtype, work: Workspace
    ) -> tuple[Array, Array | None]:
        """Fill `out`. Return which targets need float64, and the tally of the others."""

    @property
    @abstractmethod
    def solution_sizes(self) -> dict[str, int]:
        """The dimensions of `intercept`."""

    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> Array | None:
        (targets,) = inputs
        narrow = np.result_type(targets.dtype, FLOAT32) == FLOAT32
        dtype = FLOAT32 if narrow and self.suits_float32 else FLOAT64
        variables, width = self.variables, tile_width(len(targets), dtype.itemsize)
        doubtful, tallies = np.zeros(targets.shape[1], bool), []
        for tile in tiles(targets.shape[1], width):
            views = {v.name: out[v.name][v.at(tile)] for v in variables}
            doubtful[tile], tally = self.apply_tile(targets[:, tile], views, dtype, work)
            tallies.append(tally)
        again = np.flatnonzero(doubtful)
        for first in range(0, len(again), width // 2):
            some = again[first : first + width // 2]
            exact = {
                v.name: work(f"exact {v.name}", v.shape(len(some)), FLOAT64) for v in variables
            }
            tallies.append(self.apply_tile(targets[:, some], exact, FLOAT64, work)[1])
            for variable in variables:
                out[variable.name][variable.at(some)] = exact[variable.name]
        return None if tallies[0] is None else np.sum(tallies, axis=0)  # type: ignore[arg-type]

    @property
    def suits_float32(self) -> bool:
        values = self.levels.values
        tiny = (
            self.levels.dim == "fraction" and (values[values > 0] < FLOAT32_SMALLEST_FRACTION).any()
        )
        return self.factors.condition_number <= FLOAT32_CONDITION_LIMIT and not tiny

    @property
    def working_dtype(self) -> np.dtype:
        return np.dtype(self.dtype) if self.suits_float32 else FLOAT64

    def kernel(self, dtype: np.dtype) -> tuple[RidgeKernel, Expansion | None]:
        def make() -> tuple[RidgeKernel, Expansion | None]:
            factors, expansion = self.factors, None
            if self.keep == "coef":
                expansion = Expansion(factors.rates, factors.coef_map, self.solutions, dtype)
            return RidgeKernel(factors, dtype, self.precision), expansion

        return self.once(dtype, make)

    @property
    def solutions(self) -> int:
        return self.solution_sizes.get(self.levels.dim, 1)

    def alphas(self, kernel: RidgeKernel, projected: Projected, work: Workspace) -> Array:
        """Each target's alpha at each level, in the kernel's unit."""
        if self.levels.dim == "fraction":
            return alphas_for(self.levels.values, kernel.rates, projected.shares, work)
        alphas = work("alphas", (len(self.levels.values), len(projected.constant)), kernel.dtype)
        with np.errstate(over="ignore"):
            alphas[...] = (self.levels.values / self.factors.alpha_unit)[:, None]
        return alphas

    def write_measure(self, measure: str, alphas: Array, projected: Projected, out: Array) -> None:
        """Write kernel alphas as the user's "alpha", or as the "fraction" that they reach."""
        if measure == "alpha":
            np.multiply(alphas, self.factors.alpha_unit, out=out)
        else:
            out[...] = fractions_at(alphas, self.kernel(alphas.dtype)[0].rates, projected.shares)

    @property
    def solution_variables(self) -> list[Variable]:
        sizes = self.solution_sizes
        variables = [Variable("intercept", sizes, self.dtype)]
        if self.keep == "coef":
            regressors = self.factors.coef_map.shape[1]
            variables.insert(0, Variable("coef", {**sizes, "regressor": regressors}, self.dtype))
        if self.keep == "compact":
            rotated = Variable(
                "rotated", {"target": 1, "component": len(self.factors.rates)}, self.dtype
            )
            variables += [rotated, Variable("target_mean", {"target": 1}, self.dtype)]
        return variables

    def constants(self) -> dict[str, tuple[tuple[str, ...], Array]]:
        if self.keep != "compact":
            return {}
        with np.errstate(divide="ignore"):
            eigenvalues = self.factors.alpha_unit / self.factors.rates
        return {
            "eigenvalue": (("component",), eigenvalues),
            "coef_map": (("component", "regressor"), self.factors.coef_map),
            "regressor_mean": (("regressor",), self.factors.confounds.matrix_means),
        }

    def write_solution(
        self, projected: Projected, alphas: Array, out: Outputs, work: Workspace
    ) -> None:
        kernel, expansion = self.kernel(alphas.dtype)
        if expansion is not None:
            coef = out["coef"] if out["coef"].ndim == 3 else out["coef"][None]
            expansion(kernel.in_target_units(projected, work), alphas, coef, work)
        elif self.keep == "compact":
            out["rotated"][...] = kernel.in_target_units(projected, work).T
            out["target_mean"][...] = projected.centred.mean

    def write_status(self, projected: Projected, out: Outputs) -> None:
        """The last step for a tile: it also blanks the targets that have no result."""
        out["status"][...] = np.where(projected.constant, Status.constant, Status.ok)
        bad = ~projected.centred.finite
        if bad.any():
            for variable in self.variables:
                out[variable.name][variable.at(bad)] = variable.fill
            out["status"][bad] = Status.non_finite

    @property
    def cost(self) -> Cost:
        factors, itemsize = self.factors, self.working_dtype.itemsize
        (rank, regressors), samples = factors.coef_map.shape, len(factors.root_weights)
        shared = factors.basis.nbytes + factors.nuisance_basis.nbytes + factors.coef_map.nbytes
        copies = (
            1 + bool(len(factors.nuisance_basis) or factors.unpenalised) + bool(factors.unpenalised)
        )
        values = (copies + 0.5) * samples + 5 * rank + 12 * len(self.levels.values) + 32
        flops = 2.0 * samples * (rank + 2 * len(factors.nuisance_basis) + 10)
        flops += 40.0 * rank * len(self.levels.values)
        if self.keep == "coef":
            values += self.solutions * (rank + 2 * regressors)
            flops += 2.0 * self.solutions * rank * regressors
        return Cost(
            shared + (shared // 2 if itemsize == 4 else 0),
            CACHED_BYTES,
            int(values * itemsize),
            tile_width(samples, itemsize),
            flops,
        )
