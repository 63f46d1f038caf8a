"""How predictions are held against samples: by their weights, and beside their nuisance."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fracdask.numerics.arrays import EPS64, Array, Workspace, ratio
from fracdask.numerics.centre import centre
from fracdask.numerics.factor.confounds import remove_confounds
from fracdask.numerics.factor.problem import Problem

SCORES = ("r2", "correlation", "mse")


class Yardstick(NamedTuple):
    root_weights: Array
    nuisance_basis: Array  # (k, n), orthogonal to the mean
    mean_probe: Array  # (n,): along the mean, as far as that is not projected out

    @classmethod
    def of(cls, problem: Problem) -> "Yardstick":
        problem = without_regressors(problem)
        roots = mean = np.sqrt(problem.weights)
        nuisance_basis = remove_confounds(replace(problem, intercept=True))[1]
        if problem.nuisance.shape[1]:
            confounds = remove_confounds(problem)[1]
            mean = (roots - confounds.T @ (confounds @ roots)) * (not problem.intercept)
        length = np.linalg.norm(mean)
        probe = roots * mean / length if length > 1e-8 * np.linalg.norm(roots) else 0 * roots
        return cls(roots, nuisance_basis, probe)

    def scores(
        self, actual: Array, predicted: Array, precision: float, work: Workspace
    ) -> tuple[dict[str, Array], Array]:
        """Of (sample, target) values, and which targets vary."""
        roots, basis = self.root_weights, self.nuisance_basis
        ours = centre(actual, roots, True, basis, precision, work.of("actual"))
        theirs = centre(predicted, roots, True, basis, EPS64, work.of("predicted"))
        total = ours.total * ours.scale**2
        variance = np.where(theirs.total > theirs.rounding, theirs.total, 0) * theirs.scale**2
        covariance = np.einsum("nt,nt->t", ours.values, theirs.values) * ours.scale * theirs.scale
        with np.errstate(invalid="ignore"):
            offset = self.mean_probe @ actual - self.mean_probe @ predicted
        error = np.maximum(total - 2 * covariance + variance, 0) + offset**2
        varies = ours.total > ours.rounding
        return scores_of(total, variance, covariance, error, varies, roots @ roots), varies


def without_regressors(problem: Problem) -> Problem:
    """Only its samples' weights and nuisance."""
    matrix, ones = np.zeros((len(problem.weights), 1)), np.ones(1)
    return replace(
        problem, matrix=matrix, penalty_weights=ones, precision=ones * EPS64, constraints=None
    )


def scores_of(
    total: Array, variance: Array, covariance: Array, error: Array, varies: Array, weight: Array
) -> dict[str, Array]:
    """From the sums of squares of the targets, the predictions, their product and difference."""
    spread = np.sqrt(variance) * np.sqrt(total)
    return {
        "r2": ratio(total - error, total, varies),
        "correlation": ratio(covariance, spread, varies & (spread > 0)).clip(-1, 1),
        "mse": error / weight,
    }
