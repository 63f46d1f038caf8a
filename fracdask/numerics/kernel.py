"""What a penalty must provide: the steps of a fit for one tile of targets, its folds, its cost."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, for_blas
from fracdask.numerics.centre import Centred, centre, remove
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.factor.memory import Footprint
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.ridge.fractions import length_shares

if TYPE_CHECKING:
    from fracdask.numerics.cv.folds import Split
    from fracdask.numerics.cv.scores import Validation


class Cost(NamedTuple):
    shared_bytes: int = 0  # the factors and their working copies, once in each worker
    thread_bytes: int = 0  # scratch of each thread, whatever its tile
    work_bytes: int = 0  # scratch for each target of a tile
    flops: float = 0  # for each target
    tile: int = 0  # targets that are worked on at once
    design_bytes: int = 0  # of a design that is used where it lies

    def plus(self, other: "Cost") -> "Cost":
        return Cost._make(ours + theirs for ours, theirs in zip(self, other, strict=True))


class Workload(NamedTuple):
    """What the best way to cross-validate depends on, besides the design and the splits."""

    targets: int = 1
    dtype: str = "float64"  # of the results


ONE_TARGET = Workload()


class Projected(NamedTuple):
    centred: Centred
    coordinates: Array  # (m, t) of the centred targets
    shares: Array  # (m, t) of the squared least-squares length
    squared_length: Array  # (t,)
    constant: Array  # (t,)
    doubtful: Array  # (t,): float32 may have lost this target's fraction
    converged: Array  # (t,)
    solved: Any = None  # what a kernel remembers of this tile


class Summary(NamedTuple):
    intercept: Array  # all (f, t)
    r2: Array
    df: Array


@dataclass(frozen=True, eq=False)
class Kernel(ABC):
    """Its alphas are (f, t), in a unit of its own. A copy in another `dtype` computes in that."""

    factors: Factors
    precision: float  # the relative rounding of the targets as they are stored
    dtype: str = field(default="float64", kw_only=True)

    @classmethod
    @abstractmethod
    def of(cls, problem: Problem, factors: Factors, precision: float) -> Self: ...

    @abstractmethod
    def validation(
        self,
        problem: Problem,
        splits: "Sequence[Split]",
        scoring: str,
        workload: Workload = ONE_TARGET,
    ) -> "Validation":
        """Factor what it needs to score these splits."""

    @classmethod
    @abstractmethod
    def footprint(
        cls, problem: Problem, splits: "Sequence[Split]", workload: Workload
    ) -> Footprint:
        """The memory that making it and its folds will take."""

    def without_coefficients(self) -> Self:
        """Less whatever only `coefficients` needs."""
        return self

    @property
    @abstractmethod
    def suits_float32(self) -> bool: ...

    @abstractmethod
    def cost(self, levels: int, solutions: int) -> Cost:
        """Of finding so many alphas for a target, and so many rows of coefficients."""

    @abstractmethod
    def alphas_for(self, fractions: Array, projected: Projected, work: Workspace) -> Array: ...

    @abstractmethod
    def fractions_at(self, alphas: Array, projected: Projected) -> Array: ...

    @abstractmethod
    def alpha_unit(self, projected: Projected) -> Array | float:
        """The user's alpha ÷ the kernel's."""

    @property
    @abstractmethod
    def path_length(self) -> int: ...

    @abstractmethod
    def path(self, projected: Projected) -> Array:
        """Alphas that span the whole path, (path_length, 1 or t)."""

    @abstractmethod
    def summarise(self, projected: Projected, alphas: Array, work: Workspace) -> Summary: ...

    @abstractmethod
    def coefficients(
        self, projected: Projected, alphas: Array, out: Array, work: Workspace
    ) -> None: ...

    @cached_property
    def root_weights(self) -> Array:
        return self.factors.root_weights.copy()  # one from another process may be read-only

    @cached_property
    def nuisance_basis(self) -> Array:
        return for_blas(self.factors.nuisance_basis, self.dtype)

    @cached_property
    def basis(self) -> Array:
        return for_blas(self.factors.basis, self.dtype)

    @cached_property
    def rates(self) -> Array:
        return self.factors.rates.astype(self.dtype)

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    def bytes_with_copy(self, *arrays: Array) -> int:
        """Of some factors, and of their working copies if those have another type."""
        copied = sum(array.size for array in arrays if array.dtype != self.dtype)
        return sum(array.nbytes for array in arrays) + copied * self.itemsize

    def centre(self, targets: Array, work: Workspace) -> Centred:
        roots, intercept = self.root_weights, self.factors.confounds.intercept
        return centre(targets, roots, intercept, self.nuisance_basis, self.precision, work)

    def rotate(self, targets: Any, work: Workspace) -> Projected:
        return self.project(self.centre(targets, work), work)

    def project(
        self, centred: Centred, work: Workspace, coordinates: Array | None = None
    ) -> Projected:
        """Rotate centred targets, unless their `coordinates` are already known."""
        if coordinates is None:
            coordinates = work.product("coordinates", self.basis, centred.values)
        free, remaining = self.factors.unpenalised, centred.total
        if free:
            scratch = work("unexplained", centred.values.shape, self.dtype)
            basis = self.basis[:free].T
            remaining = remove(centred.values, basis, coordinates[:free], scratch, work)
        constant = remaining <= centred.rounding
        if constant.any():
            coordinates[free:, constant] = 0
            coordinates[:free, centred.total <= centred.rounding] = 0
        shares, length = length_shares(self.rates, coordinates, work)
        doubtful, converged = np.zeros_like(constant), np.ones_like(constant)
        return Projected(centred, coordinates, shares, length, constant, doubtful, converged)

    def projection_cost(self, levels: int) -> Cost:
        factors = self.factors
        (rank, samples), nuisance = factors.basis.shape, len(factors.nuisance_basis)
        copies = 1.5 + bool(nuisance or factors.unpenalised) + bool(factors.unpenalised)
        values = copies * samples + 5 * rank + 12 * levels + 32
        return Cost(
            shared_bytes=self.bytes_with_copy(factors.basis, factors.nuisance_basis),
            work_bytes=int(values * self.itemsize),
            flops=2.0 * samples * (rank + 2 * nuisance + 10) + 40.0 * rank * levels,
        )
