"""Held-out scores of each candidate alpha, and the choice between candidates."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, compiled
from fracdask.numerics.centring import Centred
from fracdask.numerics.ridge import Projected

MSE = "neg_mean_squared_error"
SCORINGS = (MSE, "r2", "correlation")


class Scores(NamedTuple):
    """All (candidate, target). Errors are those of the centred targets, per mean sample weight."""

    mean: Array
    se: Array
    error: Array  # squared, and pooled over the folds
    by_fold: Callable[[Array], Array]  # from weights of the targets to their sum (fold, candidate)


class Validator(Protocol):
    def score(
        self,
        centred: Centred,
        candidates: Callable[[Projected], Array],
        work: Workspace,
    ) -> tuple[Projected, Array, Scores]:
        """Project the targets, ask for their candidate alphas, and score those."""


def ratio(numerator: Array, denominator: Array, defined: Array) -> Array:
    """The quotient, or 0 where it is not defined."""
    return np.where(defined, numerator / np.where(defined, denominator, 1), 0)


@compiled
def mean_and_se(scores: Array, mean: Array, se: Array) -> None:
    """Over the first axis of (fold, candidate, target). One fold has no standard error."""
    folds = len(scores)
    for c in range(scores.shape[1]):
        centre, spread = mean[c], se[c]
        for t in range(len(centre)):
            centre[t] = spread[t] = 0
        for k in range(folds):
            for t in range(len(centre)):
                centre[t] += scores[k, c, t]
        for t in range(len(centre)):
            centre[t] /= folds
        for k in range(folds):
            for t in range(len(centre)):
                spread[t] += (scores[k, c, t] - centre[t]) ** 2
        for t in range(len(centre)):
            spread[t] = np.sqrt(spread[t] / (folds * (folds - 1.0)))


@compiled
def choose(mean: Array, se: Array, strengths: Array, one_se: bool) -> Array:
    """For each target, the strongest candidate that is best, or within a standard error of it."""
    candidates, targets = mean.shape
    chosen = np.zeros(targets, np.int64)
    bar, strongest = np.full(targets, -np.inf), np.full(targets, -np.inf)
    for c in range(candidates):
        for t in range(targets):
            score, strength = mean[c, t], strengths[c, t]
            better = (score > bar[t]) | ((score == bar[t]) & (strength > strongest[t]))
            bar[t] = score if better else bar[t]
            strongest[t] = strength if better else strongest[t]
            chosen[t] = c if better else chosen[t]
    if one_se:
        for t in range(targets):
            bar[t] -= se[chosen[t], t]
        for c in range(candidates):
            for t in range(targets):
                better = (mean[c, t] >= bar[t]) & (strengths[c, t] > strongest[t])
                strongest[t] = strengths[c, t] if better else strongest[t]
                chosen[t] = c if better else chosen[t]
    return chosen
