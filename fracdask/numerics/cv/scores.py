"""Held-out scores of each candidate alpha, and what a way of cross-validating must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, compiled, ratio
from fracdask.numerics.centre import Centred
from fracdask.numerics.cv.folds import Moments
from fracdask.numerics.kernel import Cost, Kernel, Projected

MSE = "neg_mean_squared_error"
# Below this many units of rounding, a fold's targets or predictions count as constant.
FLAT = 30

Candidates = Callable[[Projected], Array]  # gives the alphas (candidate, target)


class Scores(NamedTuple):
    """All (candidate, target). Errors are those of the centred targets, per mean sample weight."""

    mean: Array
    se: Array
    error: Array  # squared, and pooled over the folds
    by_fold: Callable[[Array], Array]  # from weights of the targets to their sum (fold, candidate)
    by_error: "Scores | None" = None  # the squared error's, beside correlations


class Scored(NamedTuple):
    projected: Projected
    alphas: Array
    scores: Scores


class Validator(Protocol):
    def score(self, centred: Centred, candidates: Candidates, work: Workspace) -> Scored:
        """Project the targets, ask for their candidate alphas, and score those."""


class Validation(ABC):
    """A dataclass of arrays and plain values, which can be stored and sent to workers."""

    name: ClassVar[str] = "in closed form"  # for the plan

    @abstractmethod
    def suits_float32(self, kernel: Kernel) -> bool: ...

    @abstractmethod
    def cost(self, kernel: Kernel, candidates: int) -> Cost: ...

    @abstractmethod
    def validator(self, kernel: Kernel, candidates: int) -> Validator:
        """Working copies in the kernel's type."""


class FoldScores:
    """Turns each fold's squared errors into its scores, and those into their mean."""

    def __init__(
        self,
        kernel: Kernel,
        centred: Centred,
        scoring: str,
        folds: int,
        like: Array,
        work: Workspace,
    ) -> None:
        self.centred, self.scoring, self.work, self.added = centred, scoring, work, 0
        self.mean_weight = float(np.mean(kernel.factors.root_weights**2))
        criteria = 2 if scoring == "correlation" else 1  # the second is the error
        self.scores = work("fold scores", (criteria, folds, *like.shape), like.dtype)
        self.pooled = work("pooled", like.shape, like.dtype)
        self.pooled[...] = 0

    @staticmethod
    def values(folds: int, scoring: str) -> int:
        """How many it holds for each candidate and target."""
        return (folds + 24) * (2 if scoring == "correlation" else 1)

    def add(
        self, weight: float, error: Array, spread: Array, moments: Moments | None = None
    ) -> None:
        """`spread` is the test rows' squares about their mean. A correlation needs `moments`."""
        centred, own = self.centred, self.scores[:, self.added]
        self.added += 1
        self.pooled += np.maximum(error, 0, out=error)
        if self.scoring != "r2":
            np.multiply(error, -self.mean_weight / weight, out=own[-1])
        if self.scoring == MSE:
            return
        share = weight / (self.mean_weight * len(centred.values))
        flat = (FLAT * float(np.finfo(own.dtype).eps)) ** 2 * centred.spread
        varies = spread > share * (flat + centred.rounding)
        if moments is None:
            own[0] = ratio(spread - error, spread, varies)
        else:
            defined = varies & (moments.variance > 1e-24 * share * centred.total)
            lengths = np.sqrt(np.abs(moments.variance * spread))
            own[0] = ratio(moments.covariance, lengths, defined).clip(-1, 1)

    def result(self) -> Scores:
        scores, *by_error = map(self._over_folds, range(len(self.scores)))
        return scores._replace(by_error=by_error[0]) if by_error else scores

    def _over_folds(self, criterion: int) -> Scores:
        scores = self.scores[criterion]
        mean, se = self.work(f"mean and se {criterion}", (2, *self.pooled.shape), np.float64)
        mean_and_se(scores, mean, se)
        return Scores(mean, se, self.pooled, lambda weights: scores @ weights)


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
