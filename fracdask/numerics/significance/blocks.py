"""Cut the samples into blocks, and draw the orders in which a test rearranges them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from fracdask.errors import InputError
from fracdask.numerics.arrays import Array

MOST_PERMUTATIONS, MOST_PLACES = 1_000_000, 200_000_000
# The cuts between blocks lose this share of a correlation's variance: usually, and at the most.
USUAL_LOSS, GREATEST_LOSS = 0.04, 0.1
# Noise is taken to be as slow as the predictions, and no faster than this from sample to sample.
NOISE_MEMORY = 0.7
# An autocorrelation has ended once so many lags in a row lie within so many standard errors of 0.
QUIET_LAGS, QUIET_ERRORS = 3, 2.6
SLOWEST_SHARE = 0.9


@dataclass(frozen=True)
class Rearrangements:
    blocks: Array  # (block, length) of row numbers, run after run
    fixed: Array  # the rows that a run has left over, which stay in their places
    counts: Array  # of each run's blocks
    orders: Array  # (1 + permutations, block), the first as it is

    @classmethod
    def draw(
        cls, runs: Sequence[Array], length: int, permutations: int, seed: int
    ) -> "Rearrangements":
        counts = np.array([len(rows) // length for rows in runs])
        if not suffice(runs, length, permutations):
            raise InputError(
                f"Blocks of {length} samples give {counts.sum()} blocks in {len(runs)} run(s), "
                f"too few for {permutations:,} permutations. Score more samples, ask for fewer "
                "permutations, or give a shorter `block`: 1 if the samples are independent."
            )
        if permutations * counts.sum() > MOST_PLACES:
            raise InputError(
                f"Permutations × blocks may be at most {MOST_PLACES:,}, but there are "
                f"{counts.sum():,} blocks. Ask for fewer permutations, or a longer `block`."
            )
        orders = np.tile(np.arange(counts.sum(), dtype=np.int32), (1 + permutations, 1))
        rng = np.random.default_rng(seed)
        for own in np.split(orders[1:], np.cumsum(counts)[:-1], axis=1):
            rng.permuted(own, axis=1, out=own)
        cut = [np.split(rows, [count * length]) for rows, count in zip(runs, counts, strict=True)]
        blocks, fixed = (np.concatenate(parts) for parts in zip(*cut, strict=True))
        return cls(blocks.reshape(-1, length), fixed, counts, orders)

    def rows(self, permutation: int, samples: int) -> Array:
        """The row that takes each row's place."""
        rows = np.arange(samples)
        rows[self.blocks] = self.blocks[self.orders[permutation]]
        return rows


def suffice(runs: Sequence[Array], length: int, permutations: int) -> bool:
    orders = sum(math.lgamma(len(rows) // length + 1) for rows in runs)
    return orders >= math.log(permutations + 0.5)


def default_length(predictions: Array, runs: Sequence[Array], permutations: int) -> int:
    """From some predictions (sample, target). Of nearly equal lengths, the one that fits best."""
    reach = np.quantile(_reach(autocorrelation(predictions, runs)), SLOWEST_SHARE)
    usual, shortest = (max(1, math.ceil(reach / loss)) for loss in (USUAL_LOSS, GREATEST_LOSS))
    usable = [own for own in range(usual, shortest - 1, -1) if suffice(runs, own, permutations)]
    near = [own for own in usable if own >= 0.8 * usable[0]]
    return min(near, key=lambda own: sum(len(rows) % own for rows in runs), default=shortest)


def autocorrelation(series: Array, runs: Sequence[Array]) -> Array:
    """(lag from 1, target), within runs, and 0 from where it has ended."""
    longest = max(map(len, runs))
    size, power = fft.next_fast_len(2 * longest), 0
    for rows in runs:
        power += np.abs(fft.rfft(series[rows] - series[rows].mean(axis=0), size, axis=0)) ** 2
    sums = fft.irfft(power, size, axis=0)[: max(longest // 2, 2)]
    found = sums[1:] / np.where(sums[0] > 0, sums[0], np.inf)
    errors = np.sqrt((1 + 2 * (np.cumsum(found**2, axis=0) - found**2)) / sum(map(len, runs)))
    is_quiet = np.pad(np.abs(found) < QUIET_ERRORS * errors, ((0, QUIET_LAGS - 1), (0, 0)), "edge")
    ends = np.lib.stride_tricks.sliding_window_view(is_quiet, QUIET_LAGS, axis=0).all(axis=-1)
    return np.where(np.logical_or.accumulate(ends, axis=0), 0, found)


def _reach(correlations: Array) -> Array:
    """A block of length L loses this ÷ L of the variance of a product with the noise."""
    lags = np.arange(1, len(correlations) + 1)[:, None]
    shared = np.abs(correlations) * np.maximum(np.abs(correlations), NOISE_MEMORY**lags)
    return 2 * (lags * shared).sum(axis=0) / (1 + 2 * shared.sum(axis=0))
