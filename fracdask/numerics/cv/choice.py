"""Choose among candidates whose held-out scores are known."""

import numpy as np

from fracdask.numerics.arrays import Array, compiled
from fracdask.numerics.cv.scores import Scores

TIE = 1e-9
# In standard errors: correlations this near differ by chance, and errors this far apart do not.
NEAR, CLEAR = 0.25, 0.5
ONE_SPLIT_SE = 0.05  # stands in where there is no second fold to measure it by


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
