"""The correlations of predictions with targets whose blocks are rearranged."""

from functools import cached_property

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, column_lengths, compiled
from fracdask.numerics.significance.blocks import Rearrangements

LANES = 32  # targets that are summed side by side
MOST_PAIRS = 2**15  # whose products stay in the cache
TIE = 5e-6  # correlations that are closer differ only by rounding
PROBED_ORDERS, SMOOTHEST_NOISE = 16, 0.9


def nuisance_gain(plan: Rearrangements, confounds: Array, predictions: Array) -> float:
    """How much a permuted correlation would grow if the confounds were removed once more.

    Rearranging moves some of a prediction back along the confounds (k, sample), where the targets
    have no noise left. The noise is taken to be as smooth as the predictions (sample, target).
    """
    from scipy.signal import lfilter  # slow to import

    lengths = column_lengths(predictions)
    unit = predictions[:, lengths > 0] / lengths[lengths > 0]
    if not unit.size:
        return 1.0
    in_time = plan.blocks.ravel()
    memory = np.sum(unit[in_time[1:]] * unit[in_time[:-1]]) / np.sum(unit[in_time] ** 2)
    memory = np.clip(memory, 0, SMOOTHEST_NOISE)
    variances = np.zeros(2)
    for order in range(1, min(len(plan.orders), 1 + PROBED_ORDERS)):
        moved = unit[plan.rows(order, len(unit))]
        both = np.array([moved, moved - confounds.T @ (confounds @ moved)])
        variances += np.sum(lfilter([1], [1, -memory], both[:, in_time], axis=1) ** 2, axis=(1, 2))
    return float(np.sqrt(variances[0] / variances[1]))


class Permuter:
    def __init__(self, plan: Rearrangements, gain: float, weights: Array) -> None:
        self.plan, self.gain, self.total_weight = plan, gain, weights.sum()
        self.uneven = np.zeros(len(weights), np.float32)  # each weight less its run's mean
        for own in np.split(plan.blocks, np.cumsum(plan.counts)[:-1]):
            self.uneven[own] = weights[own] - weights[own].sum() / max(own.size, 1)
        (blocks, length), pairs = plan.blocks.shape, int(plan.counts @ plan.counts)
        directly = len(plan.orders) * blocks * length
        is_cheaper = pairs * length + 2 * len(plan.orders) * blocks < directly
        self.pairs = pairs if is_cheaper and pairs <= MOST_PAIRS else 0

    @cached_property
    def _partners(self) -> Array:
        """(2, pair): each block with each of its run."""
        counts = self.plan.counts
        each = zip(np.cumsum(counts) - counts, counts, strict=True)
        return np.hstack([first + np.indices((n, n)).reshape(2, -1) for first, n in each])

    @cached_property
    def _picks(self) -> Array:
        """(order, block): the pairs that each order adds up."""
        own = np.flatnonzero(self._partners[0] == self._partners[1])
        return (self.plan.orders + (own - np.arange(len(own)))).astype(np.uint32)

    def _gains(self, predicted: Array, actual: Array) -> Array:
        """Weights that are not inverse variances leave a target's heavy samples larger, just where
        the prediction is too. Permuting parts them, which would make the null too narrow."""
        if not self.uneven.any():
            return np.full(actual.shape[1], self.gain, np.float32)
        slope = self.uneven @ actual**2 / (self.uneven @ self.uneven)
        shared = slope.clip(0, 1 / self.total_weight) * (self.uneven @ predicted**2)
        return (self.gain * np.sqrt(1 + self.plan.blocks.size * shared.clip(0))).astype(np.float32)

    def __call__(self, predicted: Array, actual: Array, work: Workspace) -> tuple[Array, Array]:
        """Of (sample, target) columns of length 1: how many permutations correlate as well as
        the data, and each permutation's highest correlation."""
        plan, targets = self.plan, actual.shape[1]
        reached = np.zeros(-(-targets // LANES) * LANES, np.int64)
        highest = np.full((len(plan.orders), LANES), -np.inf, np.float32)
        sums = work("sums", highest.shape, np.float32)
        sides = work("sides", (2, *plan.blocks.shape, LANES), np.float32)
        products = work("products", (self.pairs, LANES), np.float32)
        fixed = np.einsum("nt,nt->t", predicted[plan.fixed], actual[plan.fixed]).astype(np.float32)
        gains = self._gains(predicted, actual)
        for first in range(0, targets, LANES):
            # The last target fills the spare lanes, which leaves the highest as it is.
            columns = np.minimum(np.arange(first, first + LANES), targets - 1)
            _gather(predicted, plan.blocks, columns, sides[0])
            _gather(actual, plan.blocks, columns, sides[1])
            if self.pairs:
                _multiply_pairs(sides[0], sides[1], self._partners, products)
                _add_pairs(products, self._picks, sums)
            else:
                _multiply_in_order(sides[0], sides[1], plan.orders, sums)
            _compare(sums, fixed[columns], gains[columns], reached[first : first + LANES], highest)
        return reached[:targets], highest[1:].max(axis=1)


@compiled
def _gather(values: Array, blocks: Array, columns: Array, out: Array) -> None:
    for block in range(blocks.shape[0]):
        for step in range(blocks.shape[1]):
            row = values[blocks[block, step]]
            for t in range(LANES):
                out[block, step, t] = row[columns[t]]


@compiled
def _multiply_pairs(first: Array, second: Array, partners: Array, out: Array) -> None:
    total = np.zeros(LANES, np.float32)
    for pair in range(len(out)):
        one, other = partners[0, pair], partners[1, pair]
        for t in range(LANES):
            total[t] = 0
        for step in range(first.shape[1]):
            for t in range(LANES):
                total[t] += first[one, step, t] * second[other, step, t]
        for t in range(LANES):
            out[pair, t] = total[t]


@compiled
def _add_pairs(products: Array, picks: Array, out: Array) -> None:
    """Four blocks at a time, or each sum would wait for the one before it to be stored."""
    total, blocks = np.zeros(LANES, np.float32), picks.shape[1]
    for order in range(len(picks)):
        own = picks[order]
        for t in range(LANES):
            total[t] = 0
        for k in range(0, blocks - 3, 4):
            a, b, c, d = own[k], own[k + 1], own[k + 2], own[k + 3]
            for t in range(LANES):
                total[t] += (products[a, t] + products[b, t]) + (products[c, t] + products[d, t])
        for k in range(blocks - blocks % 4, blocks):
            for t in range(LANES):
                total[t] += products[own[k], t]
        for t in range(LANES):
            out[order, t] = total[t]


@compiled
def _multiply_in_order(first: Array, second: Array, orders: Array, out: Array) -> None:
    total, blocks = np.zeros(LANES, np.float32), orders.shape[1]
    for order in range(len(orders)):
        own = orders[order].view(np.uint32)
        for t in range(LANES):
            total[t] = 0
        for step in range(first.shape[1]):
            for k in range(0, blocks - 3, 4):
                a, b, c, d = own[k], own[k + 1], own[k + 2], own[k + 3]
                for t in range(LANES):
                    total[t] += (
                        first[k, step, t] * second[a, step, t]
                        + first[k + 1, step, t] * second[b, step, t]
                    ) + (
                        first[k + 2, step, t] * second[c, step, t]
                        + first[k + 3, step, t] * second[d, step, t]
                    )
            for k in range(blocks - blocks % 4, blocks):
                for t in range(LANES):
                    total[t] += first[k, step, t] * second[own[k], step, t]
        for t in range(LANES):
            out[order, t] = total[t]


@compiled
def _compare(sums: Array, fixed: Array, gains: Array, reached: Array, highest: Array) -> None:
    for order in range(1, len(sums)):
        for t in range(LANES):
            permuted = sums[order, t] * gains[t]
            reached[t] += permuted >= sums[0, t] - np.float32(TIE)
            highest[order, t] = max(highest[order, t], permuted + fixed[t])
