"""Score each level on held-out samples, choose one, and refit at it."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, ratio
from fracdask.numerics.centre import Centred
from fracdask.numerics.cv.choice import best_candidates
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.cv.leave_one_out import CLOSED_FORMS
from fracdask.numerics.cv.scores import MSE, FoldScores, Scored, Scores, Validation
from fracdask.numerics.factor.factors import Factors
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.gaps.batches import Batches
from fracdask.numerics.gaps.folds import GappedFolds
from fracdask.numerics.gaps.kernel import GappedKernel
from fracdask.numerics.kernel import Cost, Kernel, Projected, Workload
from fracdask.numerics.ridge.kernel import MOST_PATH_STEPS
from fracdask.operations.base import Outputs, Settings
from fracdask.operations.levels import Levels
from fracdask.operations.path import FLOAT32, PathOperation
from fracdask.operations.variables import STATUS, Variable

# An error below this share of the variance is mostly rounding in float32.
NEARLY_PERFECT = 1e-3
MOSTLY_MEAN = 0.9


@dataclass(frozen=True, eq=False)
class CrossValidate(PathOperation):
    validation: Validation
    splits: tuple[Split, ...]  # only for the targets with gaps, which need folds of their own
    scoring: str
    select: str = "best"
    per_target: bool = True
    whole_path: bool = False
    with_best_score: bool = False
    with_top_score: bool = False
    shared_level: int | None = None  # once it is known

    @classmethod
    def of(
        cls, rows: Problem, method: str, splits: list[Split], workload: Workload, **fields: Any
    ) -> Self:
        """`method` is "folds", or the name of a closed form."""
        kernel, validation = fields["kernel"], CLOSED_FORMS.get(method)
        validation = validation or kernel.validation(rows, splits, fields["scoring"], workload)
        kept = () if fields["problem"] is None else tuple(splits)
        return cls(**fields, validation=validation, splits=kept)

    @property
    def folds_made(self) -> str:
        return self.validation.name

    @property
    def only_tallies(self) -> bool:
        return not self.per_target and self.shared_level is None

    def passes(self) -> Generator[Settings, Array | None, None]:
        tally = yield {}
        if tally is not None:
            yield {"shared_level": shared_level(tally, self.levels, self.select)}

    @property
    def solution_sizes(self) -> dict[str, int]:
        return {"target": 1}

    @property
    def variables(self) -> list[Variable]:
        curve = {self.levels.dim: len(self.levels.values), "target": 1}
        bests, curves = ["best_fraction", "best_alpha", "cv_r2"], ["cv_score", "cv_se"]
        if self.with_best_score:
            bests.append("best_score")
        if self.with_top_score:
            bests.append("candidate_score")
        if self.levels.dim == "alpha":
            curves.append("fraction")
        return [
            *self.solution_variables,
            *(Variable(name, {"target": 1}, self.dtype) for name in bests),
            *(Variable(name, curve, self.dtype) for name in curves),
            STATUS,
        ]

    @cached_property
    def candidates(self) -> int:
        """The levels, then any alphas of the whole path, and last the null model."""
        path = self.kernel.path_length if self.whole_path else 0
        return len(self.levels.values) + path + 1

    @property
    def suits_float32(self) -> bool:
        # A correlation is a ratio of terms that both vanish as alpha grows.
        if not super().suits_float32 or self.scoring == "correlation":
            return False
        return self.validation.suits_float32(self.kernel)

    def _usable_splits(self, finite: Array) -> dict[int, Split]:
        """The folds that still have enough rows among the finite ones, renumbered."""
        position, counted = np.cumsum(finite) - 1, finite & (self.factors.root_weights > 0)
        fewest = 1 if self.scoring == MSE else 2
        return {
            k: (position[train[finite[train]]], position[test[finite[test]]])
            for k, (train, test) in enumerate(self.splits)
            if counted[train].any() and counted[test].sum() >= fewest
        }

    def restricted(self, finite: Array, subset: Problem, factors: Factors) -> PathOperation | None:
        splits = list(self._usable_splits(finite).values())
        if len(splits) < min(2, len(self.splits)) or subset.samples < 2:
            return None
        own: Any = super().restricted(finite, subset, factors)
        if splits:
            own = replace(own, validation=own.kernel.validation(subset, splits, self.scoring))
        return own

    @property
    def held_out(self) -> Sequence[Split]:
        return self.splits

    def for_batch(self, kernel: GappedKernel, batches: Batches) -> PathOperation:
        validation = GappedFolds(batches.folds, self.scoring)
        return replace(self, kernel=kernel, problem=None, validation=validation)

    @cached_property
    def batch_cost(self) -> Cost | None:
        if not self.splits:  # a closed form
            return None
        most = len(self.levels.values) + self.whole_path * MOST_PATH_STEPS + 1
        return self.batch_cost_at(most, FoldScores.values(len(self.splits), self.scoring))

    def widen_tally(self, tally: Array, finite: Array) -> Array:
        """A fold that a target lacks counts as that target's mean."""
        if tally.shape[1] == 1:
            return tally
        present = finite[self.factors.root_weights > 0]
        if self.splits:
            present = np.isin(np.arange(len(self.splits)), list(self._usable_splits(finite)))
        widened = np.repeat(tally[:, :1], 1 + len(present), axis=1)
        widened[:, 1:][:, present] = tally[:, 1:]
        return widened

    def _candidates(self, kernel: Kernel, work: Workspace, projected: Projected) -> Array:
        levels = self.alphas(kernel, projected, work)
        alphas = work("candidates", (self.candidates, levels.shape[1]), kernel.dtype)
        alphas[: len(levels)], alphas[-1] = levels, np.inf
        if self.whole_path:
            alphas[len(levels) : -1] = kernel.path(projected)
        return alphas

    def scored(self, targets: Array, kernel: Kernel, work: Workspace) -> Scored:
        make = partial(self.validation.validator, kernel, self.candidates)
        validator = self.once(("validator", kernel.dtype), make)
        candidates = partial(self._candidates, kernel, work)
        return validator.score(kernel.centre(targets, work), candidates, work)

    def chosen(self, scored: Scored) -> Array:
        """Each target's candidate."""
        projected, alphas, scores = scored
        if self.shared_level is not None:
            return np.full(alphas.shape[1], self.shared_level)
        chosen = best_candidates(scores, alphas[:-1], self.select == "1se")
        if self.levels.dim == "fraction":
            chosen[projected.constant] = self.levels.values.argmin()
        return chosen

    def apply_tile(
        self, targets: Array, out: Outputs, kernel: Kernel, work: Workspace, *others: Array
    ) -> tuple[Array, Array | None]:
        scored = self.scored(targets, kernel, work)
        projected, doubtful, tally = scored.projected, scored.projected.doubtful, None
        if kernel.dtype == FLOAT32:
            doubtful |= ~projected.constant & self._cancels(projected.centred, scored.scores)
        if self.only_tallies:
            fitted = projected.centred.finite & projected.converged & ~projected.constant
            tally = self._tally(scored.scores, fitted & ~doubtful)
        else:
            self._write_curves(scored, out)
            self._write_best(scored, self.chosen(scored), out, work)
        self.write_status(projected, out)
        return doubtful, tally

    def _cancels(self, centred: Centred, scores: Scores) -> Array:
        """Whether the errors, or the variance, are small beside the squares they come from."""
        squares = np.maximum(scores.error[-1], centred.total)
        cancels = scores.error.min(axis=0) < NEARLY_PERFECT * squares
        if not self.factors.confounds.intercept:
            roots = self.factors.root_weights
            along_mean = (roots / np.linalg.norm(roots)).astype(FLOAT32) @ centred.values
            cancels |= along_mean**2 > MOSTLY_MEAN * centred.total
        return cancels

    def _tally(self, scores: Scores, counted: Array) -> Array:
        """Scale-free scores, summed over targets: (criterion, the mean and each fold, level)."""
        by_error = scores if self.scoring == MSE else scores.by_error
        criteria = [] if self.scoring == MSE else [(scores, 1.0 * counted)]
        if by_error is not None:
            null = -by_error.mean[-1]
            criteria.append((by_error, ratio(np.ones(1), null, counted & (null > 0))))
        needs_se = self.select == "1se" or self.scoring == "correlation"
        sums = [
            np.vstack([own.mean @ weights, *([own.by_fold(weights)] if needs_se else [])])
            for own, weights in criteria
        ]
        return np.array(sums)[..., : len(self.levels.values)]

    def _score_unit(self, projected: Projected) -> Array:
        unit = 1.0 * ~projected.constant
        if self.scoring == MSE:
            unit *= projected.centred.scale**2 / np.mean(self.factors.root_weights**2)
        return unit

    def _write_curves(self, scored: Scored, out: Outputs) -> None:
        projected, alphas, scores = scored
        levels, unit = slice(len(self.levels.values)), self._score_unit(projected)
        np.multiply(scores.mean[levels], unit, out=out["cv_score"])
        np.multiply(scores.se[levels], unit, out=out["cv_se"])
        if self.levels.dim == "alpha":
            self.write_measure("fraction", alphas[levels], projected, out["fraction"])

    def _write_best(self, scored: Scored, chosen: Array, out: Outputs, work: Workspace) -> None:
        projected, alphas, scores = scored
        kernel = self.kernel_in(alphas.dtype.name)
        levels, every = self.levels.values, np.arange(alphas.shape[1])
        best = np.where(projected.constant, 0, alphas[chosen, every])[None]
        listed = np.append(levels, np.full(len(alphas), np.nan))[chosen]
        if self.whole_path or self.levels.dim == "alpha":
            self.write_measure("fraction", best, projected, out["best_fraction"][None])
        if self.with_best_score:
            out["best_score"][...] = scores.mean[chosen, every] * self._score_unit(projected)
        if self.with_top_score:
            out["candidate_score"][...] = scores.mean[:-1].max(axis=0) * self._score_unit(projected)
        self.write_measure("alpha", best[0], projected, out["best_alpha"])
        exact = ~np.isnan(listed) & (self.levels.dim == "fraction" or ~projected.constant)
        np.copyto(out[f"best_{self.levels.dim}"], listed, where=exact)
        null = scores.error[-1]
        defined = ~projected.constant & (null > projected.centred.rounding)
        out["cv_r2"][...] = ratio(null - scores.error[chosen, every], null, defined)
        out["intercept"][...] = kernel.summarise(projected, best, work).intercept[0]
        self.write_solution(projected, best, out, work)

    @property
    def complete_cost(self) -> Cost:
        return super().complete_cost.plus(
            self.validation.cost(self.working_kernel, self.candidates)
        )


def shared_level(tally: Array, levels: Levels, select: str) -> int:
    scores, *by_error = map(_of_all_targets, tally)
    scores = scores._replace(by_error=next(iter(by_error), None))
    strengths = levels.values * (-1 if levels.dim == "fraction" else 1)
    return int(best_candidates(scores, strengths[:, None].copy(), select == "1se")[0])


def _of_all_targets(sums: Array) -> Scores:
    """One criterion's tally, as the scores of a single target."""
    mean, by_fold = sums[:1].T.copy(), sums[1:]
    se = np.zeros_like(mean)
    if len(by_fold) > 1:
        se[:, 0] = by_fold.std(axis=0, ddof=1) / np.sqrt(len(by_fold))
    return Scores(mean, se, mean, lambda _: by_fold)
