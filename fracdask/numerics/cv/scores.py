"""Held-out scores of each candidate alpha, and the choice between candidates."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, compiled
from fracdask.numerics.centre import Centred
from fracdask.numerics.ridge.kernel import Projected

MSE = "neg_mean_squared_error"
SCORINGS = (MSE, "r2", "correlation")
TIE = 1e-9
# In standard errors: correlations this near differ by chance, and errors this far apart do not.
NEAR, CLEAR = 0.25, 0.5
ONE_SPLIT_SE = 0.05  # stands in where there is no second fold to measure it by


class Scores(NamedTuple):
    """All (candidate, target). Errors are those of the centred targets, per mean sample weight."""

    mean: Array
    se: Array
    error: Array  # squared, and pooled over the folds
    by_fold: Callable[[Array], Array]  # from weights of the targets to their sum (fold, candidate)
    by_error: "Scores | None" = None  # the squared error's, beside correlations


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


def over_folds(scores: Array, pooled: Array, work: Workspace) -> Scores:
    """From (fold, candidate, target)."""
    mean, se = work("mean and se", (2, *pooled.shape), np.float64)
    mean_and_se(scores, mean, se)
    return Scores(mean, se, pooled, lambda weights: scores @ weights)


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


def best_candidates(scores: Scores, strengths: Array, one_se: bool) -> Array:
    """Each target's choice among the first candidates, of which `strengths` has a row for each."""
    count = len(strengths)
    mean, se = scores.mean[:count], scores.se[:count]
    if scores.by_error is None:
        return choose(mean, se, strengths, one_se)
    # Correlation cannot see the coefficients' size, so the error settles what it leaves open.
    targets, (errors, errors_se) = np.arange(mean.shape[1]), scores.by_error[:2]
    best = mean.argmax(axis=0), targets
    chance = np.nan_to_num(se[best], nan=ONE_SPLIT_SE)

    def least_error(slack: Array | float) -> Array:
        alike = np.where(mean >= mean[best] - slack - TIE, errors[:count], -np.inf)
        return choose(alike, errors_se[:count], strengths, one_se)

    if one_se:
        return least_error(chance)
    tied, near = least_error(0), least_error(NEAR * chance)
    gain = errors[near, targets] - errors[tied, targets]
    return np.where(gain <= CLEAR * errors_se[near, targets], tied, near)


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
