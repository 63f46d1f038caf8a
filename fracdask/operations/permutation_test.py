"""Scores, and how often rearranged blocks of samples correlate as well."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, column_lengths, ratio
from fracdask.numerics.centre import Centred
from fracdask.numerics.kernel import Cost
from fracdask.numerics.significance.blocks import Rearrangements
from fracdask.numerics.significance.false_discovery import QValues
from fracdask.numerics.significance.permutations import LANES, MOST_PAIRS, TIE, Permuter
from fracdask.operations.base import Outputs
from fracdask.operations.score import Score
from fracdask.operations.variables import Status, Variable


@dataclass(frozen=True, eq=False)
class PermutationTest(Score):
    """Its tally is each permutation's highest correlation, (level, permutation)."""

    plan: Rearrangements
    gain: float

    reduction = np.maximum
    spanning = ("q_value", "p_fwer")
    spanning_from = ("p_value", "correlation")

    @property
    def variables(self) -> list[Variable]:
        names = ("p_value", *self.spanning)
        return [*super().variables, *(Variable(name, self.sizes, "float64") for name in names)]

    def tested(
        self, tile: slice, predicted: Array, centred: Centred, out: Outputs, work: Workspace
    ) -> Array:
        permuter = self.once(
            "permuter", lambda: Permuter(self.plan, self.gain, self.root_weights**2)
        )
        basis = self.once(("bases", "float32"), partial(self._bases, "float32"))[1]
        count, usable = len(self.plan.orders), np.flatnonzero(out["status"][tile] == Status.ok)
        p_values = np.full(predicted.shape[:2], np.nan)
        highest = np.full((len(predicted), count - 1), -1.0)
        actual = _of_length_1(centred.values[:, usable])
        for level, coordinates in enumerate(predicted if len(usable) else ()):
            series = work.product("series", basis.T, _of_length_1(coordinates[usable].T))
            reached, highest[level] = permuter(series, actual, work)
            p_values[level, usable] = (1 + reached) / count
        np.atleast_2d(out["p_value"])[:, tile] = p_values
        for name in self.spanning:
            out[name][..., tile] = np.nan
        return highest

    def across_targets(self, known: Mapping[str, Any], tally: Any) -> Callable[[slice], Outputs]:
        def read(level: int, span: slice) -> Array:
            return known["p_value"][(level, span) if self.levels else span]

        targets, highest = known["p_value"].shape[-1], np.sort(tally, axis=1)
        tables = [QValues.of(partial(read, level), targets) for level in range(self.solutions)]

        def values_of(span: slice) -> Outputs:
            p_values, scores = (known[name][..., span] for name in self.spanning_from)
            q_values, corrected = np.empty((2, self.solutions, p_values.shape[-1]))
            for level, (own, score) in enumerate(
                zip(*np.atleast_2d(p_values, scores), strict=True)
            ):
                below = np.searchsorted(highest[level], score - TIE)
                q_values[level] = tables[level](own)
                corrected[level] = np.maximum(1 - below / len(self.plan.orders), own)
            return {
                "q_value": q_values.reshape(p_values.shape),
                "p_fwer": corrected.reshape(p_values.shape),
            }

        return values_of

    @property
    def cost(self) -> Cost:
        orders, samples = self.plan.orders, len(self.root_weights)
        lanes = 4 * LANES * (2 * len(orders) + 2 * samples + MOST_PAIRS)
        own = Cost(
            shared_bytes=4 * orders.nbytes,
            thread_bytes=lanes + 32 * self.solutions * len(orders),
            work_bytes=32 * samples,
            flops=self.solutions * (8.0 * orders.size + 2 * self.basis.size),
        )
        return super().cost.plus(own)


def _of_length_1(columns: Array) -> Array:
    lengths = column_lengths(columns)
    return np.ascontiguousarray(
        columns * ratio(np.ones(1, columns.dtype), lengths, lengths > 0), np.float32
    )
