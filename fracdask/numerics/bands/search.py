"""The default candidates for the bands' weights, once all bands have the same total variance."""

from itertools import combinations, product

import numpy as np

from fracdask.numerics.arrays import Array

# Up to this many bands, each takes every one of these weights. A small one does better than 0.
MOST_IN_A_GRID, GRID = 3, (1, 0.2, 0.02)
# With more, this is what the faint bands weigh together: beside one or two, and in a mix.
FAINT, FAINT_IN_A_MIX = 0.03, 0.6
MOST_IN_PAIRS, MOST_MIXES = 8, 90


def default_candidates(bands: int) -> Array:
    """(candidate, band). The first has equal weights, and each has a largest weight of 1."""
    if bands <= MOST_IN_A_GRID:
        return np.array([row for row in product(GRID, repeat=bands) if max(row) == 1], float)
    few, count = list(np.eye(bands)), min(7 * bands, MOST_MIXES)
    if bands <= MOST_IN_PAIRS:
        few, count = few + [one + other for one, other in combinations(few, 2)], 5 * bands
    # In turn, about two bands are strong, a third of them, and a quarter.
    mixes = _even_points(count, bands) ** np.resize([bands / 2, 2, 3], count)[:, None]
    mixes = np.maximum(mixes / mixes.max(axis=1, keepdims=True), FAINT_IN_A_MIX / bands)
    return np.vstack([np.ones(bands), np.maximum(few, FAINT / bands), mixes])


def _even_points(count: int, dimensions: int) -> Array:
    """Multiples of the primes' square roots, which fill the unit cube without a pattern."""
    numbers = np.arange(2, 10 * dimensions + 2)
    primes = numbers[(numbers[:, None] % numbers == 0).sum(axis=1) == 1][:dimensions]
    return np.outer(np.arange(1, count + 1), np.sqrt(primes)) % 1
