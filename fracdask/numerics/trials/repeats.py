"""How well the responses to one condition agree between runs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fracdask.numerics.arrays import Array, compiled, ratio


@dataclass(frozen=True)
class Repeats:
    """Each trial's condition, run and scanning day, numbered from 0."""

    conditions: Array
    runs: Array
    days: Array

    def among(self, trials: Array) -> "Repeats":
        labels = self.conditions, self.runs, self.days
        return Repeats(*(np.unique(own[trials], return_inverse=True)[1] for own in labels))

    @cached_property
    def _cells(self) -> Array:
        return np.unique(self.conditions * (self.runs.max() + 1) + self.runs, return_inverse=True)[
            1
        ]

    @cached_property
    def _summing(self) -> list[Any]:
        trials = np.arange(len(self.runs))
        labels = self.conditions, self._cells, self.days
        return [sparse.csr_array((np.ones(len(trials)), (own, trials))) for own in labels]

    def of_partners(self, values: Array) -> Array:
        """For each trial, the sum over the trials of its condition in the other runs."""
        by_condition, by_cell, _ = self._summing
        return (by_condition @ values)[self.conditions] - (by_cell @ values)[self._cells]

    @cached_property
    def partners(self) -> Array:
        return self.of_partners(np.ones(len(self.runs)))

    def _standardised(self, betas: Array) -> tuple[Array, Array, Array]:
        """The z-scores within each day, and the means and the inverse deviations (day, t)."""
        by_day, counts = self._summing[2], np.bincount(self.days)[:, None]
        means = by_day @ betas / counts
        centred = betas - means[self.days]
        deviations = np.sqrt(by_day @ centred**2 / np.maximum(counts - 1, 1))
        inverse = ratio(np.ones(1), deviations, deviations > 0)
        return centred * inverse[self.days], means, inverse

    def disagreement(self, least_squares: Array, candidates: Array) -> Array:
        """(candidate, t): the squared differences of each least-squares response (trial, t) from
        the candidates (candidate, trial, t) of its repeats, all in the former's z-scores."""
        scores, means, inverse = self._standardised(least_squares)
        out = np.tile(self.partners @ scores**2, (len(candidates), 1))
        _add_terms(
            candidates, self.of_partners(scores), self.partners, self.days, means, inverse, out
        )
        return out

    def reliability(self, betas: Array) -> Array:
        """The correlation over all pairs of repeats in different runs."""
        if not self.partners.any():
            return np.full(betas.shape[1], np.nan)
        scores = self._standardised(betas)[0]
        scores -= self.partners @ scores / self.partners.sum()
        squares = self.partners @ scores**2
        return ratio(np.einsum("it,it->t", scores, self.of_partners(scores)), squares, squares > 0)


@compiled
def _add_terms(
    candidates: Array,
    sums: Array,
    partners: Array,
    days: Array,
    means: Array,
    inverse: Array,
    out: Array,
) -> None:
    for candidate in range(len(candidates)):
        for trial in range(len(partners)):
            count, day = partners[trial], days[trial]
            for t in range(candidates.shape[2]):
                score = (candidates[candidate, trial, t] - means[day, t]) * inverse[day, t]
                out[candidate, t] += score * (count * score - 2 * sums[trial, t])
