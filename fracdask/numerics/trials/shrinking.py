"""Fractional ridge across all runs' trials, for voxels that have one response shape."""

from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, ratio
from fracdask.numerics.ridge.filters import shrink
from fracdask.numerics.ridge.fractions import alphas_for, length_shares
from fracdask.numerics.trials.repeats import Repeats
from fracdask.numerics.trials.runs import Run, Solver


class Shrunken(NamedTuple):
    betas: Array  # (trial, t)
    least_squares: Array
    level: Array  # (t,): the position of the chosen fraction
    disagreement: Array  # (fraction, t)
    explained: Array  # (t,): the squares that the fit takes from the series


class Shrinker:
    """The design is block-diagonal, so its spectrum is the union of the runs'."""

    def __init__(self, runs: tuple[Run, ...], shape: int, components: Array, dtype: str) -> None:
        solvers = [Solver.of(run.designs[shape], components[:, run.rows]) for run in runs]
        values = np.concatenate([solver.values for solver in solvers])
        self.rates = ((values.max() / values) ** 2).astype(dtype)
        self.ascending = np.argsort(self.rates)
        self.runs, self.solvers = runs, [solver.narrowed(dtype) for solver in solvers]
        self.trials = places([len(solver.to_trials) for solver in solvers])
        self.directions = places([len(solver.values) for solver in solvers])

    def coordinates(self, values: Array) -> Array:
        both = zip(self.runs, self.solvers, strict=True)
        return np.vstack([solver.basis @ values[run.rows] for run, solver in both])

    def responses(self, coordinates: Array, work: Workspace, name: str) -> Array:
        """From (…, m, t) to (…, trial, t)."""
        *levels, _, count = coordinates.shape
        out = work(name, (*levels, self.trials[-1].stop, count), coordinates.dtype)
        for solver, own, trials in zip(self.solvers, self.directions, self.trials, strict=True):
            np.matmul(solver.to_trials, coordinates[..., own, :], out=out[..., trials, :])
        return out

    def __call__(
        self, values: Array, fractions: Array, repeats: Repeats, work: Workspace
    ) -> Shrunken:
        coordinates, rates = self.coordinates(values), self.rates[self.ascending]
        shares = length_shares(rates, coordinates[self.ascending], work)[0]
        filtered = work("filtered", (len(fractions), *coordinates.shape), values.dtype)
        shrink(self.rates, coordinates, alphas_for(fractions, rates, shares, work), filtered)
        candidates = self.responses(filtered, work, "candidates")
        least_squares = self.responses(coordinates, work, "least squares")
        disagreement = repeats.disagreement(least_squares, candidates)
        level, every = disagreement.argmin(axis=0), np.arange(values.shape[1])
        fitted = filtered[level, :, every].T
        explained = np.einsum("mt,mt->t", fitted, 2 * coordinates - fitted, dtype=float)
        return Shrunken(
            candidates[level, :, every].T, least_squares, level, disagreement, explained
        )


def places(sizes: list[int]) -> list[slice]:
    return [
        slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes).tolist(), strict=True)
    ]


def rescaled(shrunken: Array, least_squares: Array) -> Array:
    """The least-squares responses, as a line through the shrunken ones predicts them."""
    centred = shrunken - shrunken.mean(axis=0, dtype=float)
    squares = np.einsum("it,it->t", centred, centred)
    slope = ratio(np.einsum("it,it->t", centred, least_squares), squares, squares > 0)
    return np.where(slope < 0, shrunken, slope * centred + least_squares.mean(axis=0, dtype=float))
