"""The least-squares estimate of one contrast, and its t-test."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from fracdask.numerics.arrays import Array, Workspace, dense, ratio
from fracdask.numerics.centre import Centred, centre
from fracdask.numerics.factor.pieces import spans
from fracdask.numerics.kernel import Cost
from fracdask.numerics.significance.false_discovery import QValues
from fracdask.numerics.significance.least_squares import LeastSquares, Subsets
from fracdask.operations.base import Operation, Outputs, tile_width, tiles
from fracdask.operations.gaps import patterns_of
from fracdask.operations.variables import STATUS, Status, Variable

STATISTICS = ("estimate", "se", "t", "df", "p_value", "q_value")
# A smaller share of a target's squares is not found exactly enough as a difference.
CANCELS = 1e-5
GAP_BYTES = 2**23


@dataclass(frozen=True, eq=False)
class TTest(Operation):
    model: LeastSquares
    root_weights: Array
    intercept: bool
    offset: float  # the contrast's weight on the intercept
    precision: float
    drops_gaps: bool
    complete: tuple[Array, ...]  # the `Subsets` of a target without gaps
    most_df: float

    spanning = ("q_value",)
    spanning_from = ("p_value",)

    @property
    def variables(self) -> list[Variable]:
        counts = [Variable("n_samples", {"target": 1}, "int32")] * self.drops_gaps
        return [*(Variable(name, {"target": 1}, "float64") for name in STATISTICS), *counts, STATUS]

    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> None:
        targets: Any = inputs[-1].tocsc() if hasattr(inputs[-1], "tocsc") else inputs[-1]
        counted, basis = self.root_weights > 0, self.model.basis
        for tile in tiles(targets.shape[1], self.cost.tile):
            centred = self._centred(targets[:, tile], work)
            sums = basis @ centred.values
            squares = centred.total - np.einsum("rt,rt->t", sums, sums)
            if (close := squares < CANCELS * centred.total).any():
                squares[close] = np.sum(
                    (centred.values[:, close] - basis.T @ sums[:, close]) ** 2, 0
                )
            self._write(Subsets(*self.complete), centred, sums, squares, out, tile)
        if self.drops_gaps:
            out["n_samples"][...] = counted.sum()
            gapped = np.flatnonzero(out["status"] == Status.non_finite)
            gapped = gapped[np.argsort(patterns_of(targets, gapped), kind="stable")]
            for span in spans(len(gapped), max(1, GAP_BYTES // self._gap_bytes)):
                self._with_gaps(dense(targets[:, gapped[span]]), out, gapped[span], work)

    def _centred(self, targets: Any, work: Workspace) -> Centred:
        roots, none = self.root_weights.copy(), np.zeros((0, len(self.root_weights)))
        return centre(targets, roots, self.intercept, none, self.precision, work)

    def _with_gaps(self, targets: Array, out: Outputs, places: Array, work: Workspace) -> None:
        present, basis = np.isfinite(targets) & (self.root_weights > 0)[:, None], self.model.basis
        # Any of its own values fills a target's gaps without spoiling its scale.
        filler = np.nan_to_num(
            targets[present.argmax(axis=0), np.arange(len(places))], posinf=0, neginf=0
        )
        centred = self._centred(np.where(present, targets, filler), work)
        values = np.multiply(centred.values, present, out=centred.values)
        is_new = np.append(True, (present[:, 1:] != present[:, :-1]).any(axis=0))
        subsets = self.model.subsets(present.T[is_new]).of_targets(np.cumsum(is_new) - 1)
        sums = basis @ values
        fitted = basis.T @ np.einsum("tij,jt->it", subsets.inverse, sums)
        self._write(
            subsets, centred, sums, np.sum((values - fitted * present) ** 2, 0), out, places
        )
        out["n_samples"][places] = present.sum(axis=0)

    def _write(
        self, subsets: Subsets, centred: Centred, sums: Array, squares: Array, out: Outputs, at: Any
    ) -> None:
        estimate = np.sum(subsets.weights.T * sums, axis=0) * centred.scale
        estimate += self.offset * centred.mean
        variance = self.model.variance(subsets, centred.values, sums, squares)
        least = centred.rounding * (subsets.weights @ self.model.loadings) / len(self.root_weights)
        status = np.where(
            (squares > centred.rounding) & (variance > least), Status.ok, Status.constant
        )
        is_testable = subsets.is_estimable.all(axis=1) & (subsets.df > 0)
        status = np.where(is_testable, status, Status.too_few_samples)
        status = np.where(centred.finite, status, Status.non_finite)
        se = np.sqrt(variance) * centred.scale * (status == Status.ok)
        t = np.where(se > 0, ratio(estimate, se, se > 0), np.nan)
        df = np.minimum(subsets.df, self.most_df)
        p_value = 2 * special.stdtr(df, -np.abs(t))
        found = (estimate, se, t, df, p_value, np.full(1, np.nan))
        for name, values in zip(STATISTICS, found, strict=True):
            out[name][at] = np.where(status <= Status.constant, values, np.nan)
        out["status"][at] = status

    def across_targets(self, known: Mapping[str, Any], tally: Any) -> Callable[[slice], Outputs]:
        p_values = known["p_value"]
        q_values = QValues.of(p_values.__getitem__, p_values.shape[0])
        return lambda span: {"q_value": q_values(p_values[span])}

    @property
    def _gap_bytes(self) -> int:
        rank, samples = self.model.basis.shape
        return 8 * (rank * (samples + 6 * rank + 2 * len(self.model.groups)) + 6 * samples)

    @property
    def cost(self) -> Cost:
        (rank, samples), groups = self.model.basis.shape, len(self.model.groups)
        return Cost(
            shared_bytes=self.model.basis.nbytes + sum(own.nbytes for own in self.complete),
            thread_bytes=self.drops_gaps * max(GAP_BYTES, self._gap_bytes),
            work_bytes=8 * (4 * samples + 4 * rank + 3 * groups + 16),
            flops=2.0 * samples * (rank * (1 + bool(groups)) + 30),
            tile=tile_width(samples, 8),
        )
