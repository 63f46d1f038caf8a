"""How one contrast of each target's fit depends on the data."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, dense, ratio
from fracdask.numerics.derivatives import (
    Contrast,
    DesignGradient,
    DesignTerms,
    LeaveOut,
    Point,
    design_gradient,
    point_at,
)
from fracdask.numerics.kernel import Cost, Kernel, Projected
from fracdask.numerics.ridge.fractions import alphas_for_each
from fracdask.operations.base import Outputs
from fracdask.operations.path import PathOperation
from fracdask.operations.variables import STATUS, Variable


@dataclass(frozen=True, eq=False)
class AtOneLevel(PathOperation):
    """Its first input is each target's own fraction or alpha, (1, t)."""

    contrast: Contrast
    terms: DesignTerms | None

    @property
    def solution_sizes(self) -> dict[str, int]:
        return {"target": 1}

    @property
    def samples(self) -> int:
        return len(self.factors.root_weights)

    @property
    def suits_float32(self) -> bool:
        return False

    def fitted(
        self, targets: Array, level: Array, kernel: Kernel, work: Workspace
    ) -> tuple[Projected, Point]:
        projected = kernel.project(kernel.centre(targets, work), work)
        fraction = np.nan_to_num(level[0], nan=1, posinf=np.inf).astype(np.float64)
        projected.centred.finite[np.isnan(level[0])] = False
        if self.levels.dim == "fraction":
            alpha = alphas_for_each(fraction, kernel.rates, projected.shares, work)
        else:
            alpha = np.minimum(fraction / self.factors.alpha_unit, 1e30).astype(kernel.dtype)
        held = fraction if self.levels.dim == "fraction" else None
        return projected, point_at(
            kernel.rates,
            self.contrast.loadings.astype(kernel.dtype),
            projected.coordinates,
            alpha,
            held,
        )

    def by_targets(self, at: Point, out: Array | None = None) -> Array:
        """(t, n)."""
        roots, dtype = self.factors.root_weights, at.z.dtype
        rows = self.once(
            ("weighted basis", dtype), lambda: (self.factors.basis * roots).astype(dtype)
        )
        slopes = np.matmul(at.slope.T, rows, out=out)
        if self.contrast.offset:
            slopes += self.contrast.offset * roots**2 / (roots @ roots)
        return slopes

    def by_design(self, projected: Projected, at: Point) -> DesignGradient:
        assert self.terms is not None
        found = design_gradient(
            self.factors, self.contrast, self.terms, at, projected.centred.values
        )
        scale = projected.centred.scale[:, None]
        # The intercept's own term has no factor of the targets but the coefficients.
        return found._replace(
            by_sample=found.by_sample * scale[:, None], by_penalty=found.by_penalty * scale
        )

    def blank_kinks(self, projected: Projected, out: Outputs) -> None:
        """A constant target has no fraction, so nothing can hold it fixed."""
        self.write_status(projected, out)
        for variable in self.variables[:-1] if self.levels.dim == "fraction" else ():
            out[variable.name][projected.constant] = variable.fill

    @property
    def complete_cost(self) -> Cost:
        base, (rank, columns) = super().complete_cost, self.factors.coef_map.shape
        outputs = sum(variable.bytes_per_target for variable in self.variables)
        heavy = not self.suits_float32
        work = 8 * 12 * rank + heavy * (8 * 24 * (self.samples + columns) + 4 * outputs)
        return base._replace(
            shared_bytes=(2 + 2 * heavy) * base.shared_bytes,
            work_bytes=base.work_bytes + work,
            flops=base.flops * (2 + 6 * heavy),
        )


@dataclass(frozen=True, eq=False)
class Sensitivity(AtOneLevel):
    with_targets: bool
    columns: Array  # of the design, for `d_design`
    chain: Array | None  # (c, n, p): for a formula, the design's derivative by each covariate

    @property
    def suits_float32(self) -> bool:
        is_simple = self.terms is None and self.factors.condition_number < 30
        return is_simple and super(AtOneLevel, self).suits_float32

    @property
    def variables(self) -> list[Variable]:
        sizes = {"target": 1, "sample": self.samples}
        count = len(self.columns if self.chain is None else self.chain)
        by_design = Variable("d_design", {**sizes, "regressor": count}, self.dtype)
        by_targets = Variable("d_targets", sizes, self.dtype)
        wanted = {"d_targets": self.with_targets, "d_design": self.terms is not None}
        return [*(v for v in (by_targets, by_design) if wanted[v.name]), STATUS]

    def apply_tile(
        self, targets: Array, out: Outputs, kernel: Kernel, work: Workspace, *others: Array
    ) -> tuple[Array, None]:
        projected, at = self.fitted(targets, others[0], kernel, work)
        if self.with_targets:
            self.by_targets(at, out["d_targets"])
        if self.terms is not None:
            gradient, weights = self.by_design(projected, at), self.factors.root_weights**2
            if self.chain is None:
                out["d_design"][...] = gradient.entries(self.columns)
            for index, direction in enumerate(() if self.chain is None else self.chain):
                rows = gradient.along(direction)
                if self.factors.confounds.intercept:
                    # The covariate is centred, so each of its values also moves all the others.
                    rows -= np.outer(rows.sum(axis=1), weights / weights.sum())
                out["d_design"][..., index] = rows
        self.blank_kinks(projected, out)
        return projected.doubtful, None


@dataclass(frozen=True, eq=False)
class Directional(AtOneLevel):
    """Its second input, if it has three, is the change in the targets."""

    direction: Array | None  # (n, p)

    @property
    def variables(self) -> list[Variable]:
        return [Variable("derivative", {"target": 1}, self.dtype), STATUS]

    def apply_tile(
        self, targets: Array, out: Outputs, kernel: Kernel, work: Workspace, *others: Array
    ) -> tuple[Array, None]:
        projected, at = self.fitted(targets, others[0], kernel, work)
        total = sum((np.einsum("ti,it->t", self.by_targets(at), dense(d)) for d in others[1:]), 0.0)
        if self.direction is not None:
            total = total + self.by_design(projected, at).along(self.direction).sum(axis=1)
        out["derivative"][...] = total
        projected.centred.finite[~np.isfinite(total)] = False
        self.blank_kinks(projected, out)
        return projected.doubtful, None


@dataclass(frozen=True, eq=False)
class Influence(AtOneLevel):
    top: int
    matrix: Array | None  # the design, if the contrast has the intercept in it
    reduced_names = ("influence",)

    @property
    def variables(self) -> list[Variable]:
        sizes = {"target": 1, "rank": self.top}
        return [
            Variable("change", sizes, self.dtype),
            Variable("influential_sample", sizes, "int32"),
            STATUS,
        ]

    def constants(self) -> dict[str, tuple[tuple[str, ...], Array]]:
        return self.reduced(np.zeros(self.samples))

    def reduced(self, tally: Array) -> dict[str, tuple[tuple[str, ...], Array]]:
        return {"influence": (("sample",), tally / tally.sum() if tally.any() else tally * np.nan)}

    def apply_tile(
        self, targets: Array, out: Outputs, kernel: Kernel, work: Workspace, *others: Array
    ) -> tuple[Array, Array]:
        projected, at = self.fitted(targets, others[0], kernel, work)
        centred, deviations = projected.centred, np.zeros(0)
        if self.matrix is not None:
            usable = centred.finite & (centred.scale > 0)
            deviations = ratio(
                np.where(usable, dense(targets), 0) - centred.mean, centred.scale, usable
            )
        leave_out = self.once(
            "leave out", partial(LeaveOut, self.factors, self.contrast, self.matrix)
        )
        changes = leave_out.changes(at.z, at.alpha, centred.values, deviations)
        squares = changes**2
        largest = np.argpartition(squares, -self.top, axis=1)[:, -self.top :]
        ranked = np.take_along_axis(
            largest, np.argsort(-np.take_along_axis(squares, largest, 1), axis=1), 1
        )
        out["influential_sample"][...] = ranked
        out["change"][...] = np.take_along_axis(changes, ranked, 1) * centred.scale[:, None]
        self.write_status(projected, out)
        totals = squares.sum(axis=1)
        return projected.doubtful, ratio(
            np.ones(1), totals, centred.finite & ~projected.constant & (totals > 0)
        ) @ squares
