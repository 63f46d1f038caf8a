"""What `fit` and `fit_cv` share: tiles, the choice of precision, statuses and coefficients."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from fracdask.errors import InputError
from fracdask.numerics.arrays import Array, Workspace, dense
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.factor.factors import Factors, factor
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.gaps.batches import Batches, batch_cost, prepare_batches
from fracdask.numerics.gaps.kernel import GappedKernel
from fracdask.numerics.kernel import Cost, Kernel, Projected
from fracdask.numerics.ridge.kernel import in_target_units
from fracdask.operations.base import Operation, Outputs, tile_width, tiles
from fracdask.operations.gaps import by_pattern, estimable, lost_columns, with_rare_patterns
from fracdask.operations.levels import Levels
from fracdask.operations.variables import STATUS, Status, Variable

FLOAT32, FLOAT64 = "float32", "float64"
FLOAT32_SMALLEST_FRACTION = 1e-6
FLOAT32_ALPHA_RANGE = 1e33
# Scratch for a batch of targets with gaps. A block that is narrower than a tile gets its share.
BATCH_BYTES = 2**24


def alphas_fit_float32(factors: Factors) -> bool:
    largest = factors.alpha_unit
    return max(largest, factors.condition_number**2 / largest) <= FLOAT32_ALPHA_RANGE


@dataclass(frozen=True, eq=False)
class PathOperation(Operation):
    kernel: Kernel
    levels: Levels
    keep: str
    dtype: str  # of the results
    problem: Problem | None  # to refit the targets that have gaps, with missing="drop"
    # The columns that a pattern of gaps leaves no data for.
    lost: Array | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.keep == "compact" and not len(self.factors.rates):
            raise InputError(
                'No regressor varies, so there is nothing for keep="compact" to store.'
            )
        if self.dtype == FLOAT32 and not alphas_fit_float32(self.factors):
            raise InputError(
                "The design's values are so large or small that its alphas do not fit in float32. "
                "Change its units, or give it in float64."
            )

    @property
    def factors(self) -> Factors:
        return self.kernel.factors

    @abstractmethod
    def apply_tile(
        self, targets: Array, out: Outputs, kernel: Kernel, work: Workspace, *others: Array
    ) -> tuple[Array, Array | None]:
        """Fill `out`. Return which targets need float64, and the tally of the others."""

    @property
    @abstractmethod
    def solution_sizes(self) -> dict[str, int]:
        """The dimensions of `intercept`."""

    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> Array | None:
        targets: Any = inputs[-1]
        if hasattr(targets, "tocsc"):
            targets = targets.tocsc()
        kernel, variables = self.working_kernel, self.variables
        width = self.once("tile", lambda: self.complete_cost.tile)
        doubtful, tallies = np.zeros(targets.shape[1], bool), []
        for tile in tiles(targets.shape[1], width):
            views = {v.name: out[v.name][v.at(tile)] for v in variables}
            others = (other[:, tile] for other in inputs[:-1])
            doubtful[tile], tally = self.apply_tile(targets[:, tile], views, kernel, work, *others)
            tallies.append(tally)

        for some in _in_parts(np.flatnonzero(doubtful), width // 2):
            with self._scattered(some, out, work, "exact") as own:
                others = (other[:, some] for other in inputs[:-1])
                values, exact = dense(targets[:, some]), self.kernel_in(FLOAT64)
                tallies.append(self.apply_tile(values, own, exact, work, *others)[1])
        if self.problem is not None:
            tallies += self._refit_in_batches(targets, out, work.of("batch"), width)
            tallies += self._refit_gaps(targets, out, work, width // 2)
        return self.combined(tallies)

    @contextmanager
    def _scattered(
        self, targets: Array, out: Outputs, work: Workspace, name: str
    ) -> Iterator[Outputs]:
        """Outputs for some of the targets, which are put in their places afterwards."""
        variables = self.variables
        own = {v.name: work(f"{name} {v.name}", v.shape(len(targets)), FLOAT64) for v in variables}
        yield own
        # A pass for the tally leaves the other scratch as it found it.
        for variable in [STATUS] if self.only_tallies else variables:
            out[variable.name][variable.at(targets)] = own[variable.name]

    def _refit_in_batches(
        self, targets: Any, out: Outputs, work: Workspace, tile: int
    ) -> Iterator[Array | None]:
        """Fit targets with rare patterns of gaps side by side. Unusual ones keep their status."""
        assert self.problem is not None
        if self.batch_cost is None:
            return
        rare = with_rare_patterns(targets, np.flatnonzero(out["status"] == Status.non_finite))
        prepare = partial(prepare_batches, self.problem, self.held_out)
        if not len(rare) or (batches := self.once("batches", prepare)) is None:
            return
        room = BATCH_BYTES * min(targets.shape[1], tile) // tile
        for some in _in_parts(rare, 1 + room // self.batch_cost.work_bytes):
            values = dense(targets[:, some])
            # What is computed for an unusual target is discarded.
            with self._scattered(some, out, work, "gaps") as own, np.errstate(all="ignore"):
                kernel = batches.kernel(self.kernel, values)
                tally = self.for_batch(kernel, batches).apply_tile(values, own, kernel, work)[1]
                own["n_samples"][...] = kernel.present[:, kernel.root_weights > 0].sum(axis=1)
            yield tally

    def for_batch(self, kernel: GappedKernel, batches: Batches) -> "PathOperation":
        return replace(self, kernel=kernel, problem=None)

    @property
    def held_out(self) -> Sequence[Split]:
        """The splits that a target with gaps is scored on."""
        return ()

    @cached_property
    def batch_cost(self) -> Cost | None:
        """None if each pattern of gaps must be factored."""
        return self.batch_cost_at(len(self.levels.values), 0)

    def batch_cost_at(self, candidates: int, scores: int) -> Cost | None:
        """For so many alphas, and so many values that are held for each."""
        assert self.problem is not None
        cost = batch_cost(self.kernel, self.problem, self.held_out, candidates)
        outputs = sum(math.prod(variable.shape(1)) for variable in self.variables)
        return cost and cost.plus(Cost(work_bytes=8 * (outputs + candidates * scores)))

    def _refit_gaps(
        self, targets: Any, out: Outputs, work: Workspace, width: int
    ) -> Iterator[Array | None]:
        """Fit each target with missing values on its own finite samples."""
        restricted = self.once("gaps", lambda: lru_cache(self.patterns_kept)(self._for_pattern))
        for finite, columns in by_pattern(
            targets, np.flatnonzero(out["status"] == Status.non_finite)
        ):
            operation = restricted(finite.tobytes())
            samples = np.count_nonzero(self.factors.root_weights[finite])
            out["n_samples"][columns] = samples
            if operation is None:
                out["status"][columns] = Status.too_few_samples
                continue
            for some in _in_parts(columns, width):
                with self._scattered(some, out, work, "gaps") as own:
                    tally = operation.apply([dense(targets[:, some])[finite]], own, work)
                    own["n_samples"][...] = samples
                    operation.blank_lost(own)
                yield None if tally is None else self.widen_tally(tally, finite)

    def _for_pattern(self, pattern: bytes) -> "PathOperation | None":
        assert self.problem is not None
        finite = np.frombuffer(pattern, bool)
        subset = self.problem.subset(finite)
        if not subset.samples:
            return None
        factors = factor(subset)
        if factors.spare_samples + len(factors.rates) - factors.unpenalised < 1:
            return None
        operation = self.restricted(finite, subset, factors)
        if operation is None or len(factors.rates) == len(self.factors.rates):
            return operation
        whole = self.once("estimable", partial(estimable, self.problem, self.factors))
        return replace(operation, lost=lost_columns(whole, estimable(subset, factors), factors))

    def blank_lost(self, out: Outputs) -> None:
        if self.lost is None or self.only_tallies:
            return
        if "coef" in out:
            out["coef"][..., self.lost] = np.nan
        if self.factors.confounds.matrix_means[self.lost].any():
            out["intercept"][...] = np.nan

    def restricted(
        self, finite: Array, subset: Problem, factors: Factors
    ) -> "PathOperation | None":
        """This operation on some of its samples; None if they are too few."""
        kernel = self.kernel.of(subset, factors, self.kernel.precision)
        return replace(self, kernel=kernel, problem=None)

    def widen_tally(self, tally: Array, finite: Array) -> Array:
        """A restricted operation's tally, in the shape of this one's."""
        return tally

    @property
    def patterns_kept(self) -> int:
        """How many patterns of gaps keep their factors from one block to the next."""
        size = self.factors.basis.nbytes + 8 * len(self.factors.rates) * self.factors.columns
        return 0 if self.problem is None else min(16, 2**19 // (size + 1))

    @property
    def suits_float32(self) -> bool:
        smallest = self.levels.values[self.levels.values > 0].min(initial=1)
        is_tiny = self.levels.dim == "fraction" and smallest < FLOAT32_SMALLEST_FRACTION
        return self.kernel.suits_float32 and not is_tiny

    @cached_property
    def working_kernel(self) -> Kernel:
        return self.kernel_in(FLOAT32 if self.dtype == FLOAT32 and self.suits_float32 else FLOAT64)

    def kernel_in(self, dtype: str) -> Kernel:
        return self.once(dtype, partial(replace, self.kernel, dtype=dtype))

    @property
    def solutions(self) -> int:
        return self.solution_sizes.get(self.levels.dim, 1)

    def alphas(
        self, kernel: Kernel, projected: Projected, work: Workspace, own: Array | None = None
    ) -> Array:
        """Each target's alpha at each level, in the kernel's unit."""
        if self.levels.dim == "fraction":
            return kernel.alphas_for(self.levels.values, projected, work)
        alphas = work("alphas", (len(self.levels.values), len(projected.constant)), kernel.dtype)
        with np.errstate(over="ignore"):
            given = self.levels.values[:, None] if own is None else own
            alphas[...] = given / kernel.alpha_unit(projected)
        return alphas

    def write_measure(self, measure: str, alphas: Array, projected: Projected, out: Array) -> None:
        """Write kernel alphas as the user's "alpha", or as the "fraction" that they reach."""
        kernel = self.kernel_in(alphas.dtype.name)
        if measure == "alpha":
            np.multiply(alphas, kernel.alpha_unit(projected), out=out)
        else:
            out[...] = kernel.fractions_at(alphas, projected)

    @property
    def solution_variables(self) -> list[Variable]:
        sizes = self.solution_sizes
        variables = [Variable("intercept", sizes, self.dtype)]
        if self.keep == "coef":
            regressors = self.factors.columns
            variables.insert(0, Variable("coef", {**sizes, "regressor": regressors}, self.dtype))
        if self.keep == "compact":
            rotated = Variable(
                "rotated", {"target": 1, "component": len(self.factors.rates)}, self.dtype
            )
            variables += [rotated, Variable("target_mean", {"target": 1}, self.dtype)]
        if self.problem is not None:
            variables.append(Variable("n_samples", {"target": 1}, "int32"))
        return variables

    def constants(self) -> dict[str, tuple[tuple[str, ...], Array]]:
        if self.keep != "compact":
            return {}
        with np.errstate(divide="ignore"):
            eigenvalues = self.factors.alpha_unit / self.factors.rates
        return {
            "eigenvalue": (("component",), eigenvalues),
            "coef_map": (("component", "regressor"), self.factors.storable_map(self.dtype)),
            "regressor_mean": (("regressor",), self.factors.confounds.matrix_means),
        }

    def write_solution(
        self, projected: Projected, alphas: Array, out: Outputs, work: Workspace
    ) -> None:
        if self.keep == "coef":
            coef = out["coef"] if out["coef"].ndim == 3 else out["coef"][None]
            self.kernel_in(alphas.dtype.name).coefficients(projected, alphas, coef, work)
        elif self.keep == "compact":
            out["rotated"][...] = in_target_units(projected, work).T
            out["target_mean"][...] = projected.centred.mean

    def write_status(self, projected: Projected, out: Outputs) -> None:
        """The last step for a tile: it also blanks the targets that have no result."""
        out["status"][...] = np.where(projected.constant, Status.constant, Status.ok)
        bad = ~(projected.centred.finite & projected.converged)
        if bad.any():
            for variable in self.variables:
                out[variable.name][variable.at(bad)] = variable.fill
            out["status"][bad] = np.where(
                projected.centred.finite[bad], Status.not_converged, Status.non_finite
            )
        if self.problem is not None:
            out["n_samples"][...] = self.factors.samples

    @property
    def cost(self) -> Cost:
        cost = self.complete_cost
        if self.problem is None:
            return cost
        outputs = sum(variable.bytes_per_target for variable in self.variables)
        cost = cost._replace(
            shared_bytes=cost.shared_bytes * (1 + self.patterns_kept) + self.problem.matrix.nbytes,
            thread_bytes=cost.thread_bytes + 3 * cost.shared_bytes,
            work_bytes=cost.work_bytes + outputs + 8 * len(self.problem.matrix),
        )
        if self.batch_cost is None:
            return cost
        shared, thread, each, *_ = self.batch_cost
        return cost.plus(Cost(shared, thread + each, BATCH_BYTES // cost.tile))

    @property
    def complete_cost(self) -> Cost:
        """For targets without gaps."""
        kernel, solutions = self.working_kernel, self.solutions if self.keep == "coef" else 0
        cost = kernel.cost(len(self.levels.values), solutions)
        return cost._replace(
            tile=max(cost.tile, tile_width(len(kernel.root_weights), kernel.itemsize))
        )


def _in_parts(indices: Array, most: int) -> list[Array]:
    return [indices[first : first + most] for first in range(0, len(indices), most)]
