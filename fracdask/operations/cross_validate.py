"""Score each level on held-out samples, choose one, and refit at it."""

from collections.abc import Generator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fracdask.numerics.arrays import Array, Workspace
from fracdask.numerics.centre import Centred
from fracdask.numerics.cv.folds import Fold, Split, factor_folds
from fracdask.numerics.cv.k_fold import FoldValidator
from fracdask.numerics.cv.leave_one_out import (
    ROWS_AT_ONCE,
    TARGETS_AT_ONCE,
    GeneralisedValidator,
    LeaveOneOutValidator,
    slack,
)
from fracdask.numerics.cv.scores import MSE, Scores, Validator, best_candidates, ratio
from fracdask.numerics.factor.factors import Factors, Problem
from fracdask.numerics.ridge.kernel import FLOAT32_CONDITION_LIMIT, Projected, RidgeKernel
from fracdask.operations.base import Cost, Outputs, Settings
from fracdask.operations.path import FLOAT32, PathOperation
from fracdask.operations.variables import STATUS, Variable

# An error below this share of the variance is mostly rounding in float32.
NEARLY_PERFECT = 1e-3
MOSTLY_MEAN = 0.9
FLOAT32_LEVERAGE_LIMIT = 100


@dataclass(frozen=True, eq=False)
class CrossValidate(PathOperation):
    method: str  # "folds", "loo" or "gcv"
    folds: tuple[Fold, ...]
    scoring: str
    select: str = "best"
    per_target: bool = True
    whole_path: bool = False
    # For the estimator: each fold is fitted at its own fractions; the chosen score is kept.
    own_fractions: bool = False
    with_best_score: bool = False
    shared_level: int | None = None  # once it is known

    @property
    def only_tallies(self) -> bool:
        return not self.per_target and self.shared_level is None

    def passes(self) -> Generator[Settings, Array | None, None]:
        tally = yield {}
        if tally is not None:
            scores, *by_error = map(_of_all_targets, tally)
            scores = scores._replace(by_error=next(iter(by_error), None))
            strengths = self.levels.values * (-1 if self.levels.dim == "fraction" else 1)
            level = best_candidates(scores, strengths[:, None].copy(), self.select == "1se")
            yield {"shared_level": int(level[0])}

    @property
    def solution_sizes(self) -> dict[str, int]:
        return {"target": 1}

    @property
    def variables(self) -> list[Variable]:
        curve = {self.levels.dim: len(self.levels.values), "target": 1}
        return [
            *self.solution_variables,
            *(
                Variable(name, {"target": 1}, self.dtype)
                for name in (
                    "best_fraction",
                    "best_alpha",
                    "cv_r2",
                    *["best_score"] * self.with_best_score,
                )
            ),
            *(Variable(name, curve, self.dtype) for name in ("cv_score", "cv_se")),
            *([Variable("fraction", curve, self.dtype)] * (self.levels.dim == "alpha")),
            STATUS,
        ]

    @cached_property
    def candidates(self) -> int:
        """The levels, then any alphas of the whole path, and last the null model."""
        path = self.kernel(self.working_dtype).path_length if self.whole_path else 0
        return len(self.levels.values) + path + 1

    @cached_property
    def suits_float32(self) -> bool:
        # A correlation is a ratio of terms that both vanish as alpha grows.
        if not super().suits_float32 or self.scoring == "correlation":
            return False
        if self.method == "loo":
            left = slack(self.factors)
            return bool(left[left > 0].min(initial=1) > 1 / FLOAT32_LEVERAGE_LIMIT)
        if self.method == "gcv":
            return not 0 < self.factors.spare_samples < self.factors.samples / 10
        return all(
            fold.leverage <= FLOAT32_LEVERAGE_LIMIT
            and fold.rates.max(initial=0) <= FLOAT32_CONDITION_LIMIT**2
            for fold in self.folds
        )

    def _usable_splits(self, finite: Array) -> dict[int, Split]:
        """The folds that still have enough rows among the finite ones, renumbered."""
        assert self.problem is not None
        position, counted, usable = np.cumsum(finite) - 1, finite & (self.problem.weights > 0), {}
        for k, fold in enumerate(self.folds):
            train, test = fold.rows, fold.test
            if fold.from_sums:
                train = np.setdiff1d(np.arange(len(finite)), fold.rows)
            if counted[train].any() and counted[test].sum() >= 1 + (self.scoring != MSE):
                usable[k] = position[train[finite[train]]], position[test[finite[test]]]
        return usable

    def restricted(self, finite: Array, subset: Problem, factors: Factors) -> PathOperation | None:
        splits = list(self._usable_splits(finite).values())
        if len(splits) < min(2, len(self.folds)) or subset.samples < 2:
            return None
        folds = factor_folds(
            subset, factors, splits, self.scoring == "correlation", self.lasso is not None
        )
        complete: Any = super().restricted(finite, subset, factors)
        return replace(complete, folds=folds)

    def widen_tally(self, tally: Array, finite: Array) -> Array:
        """A fold that a target lacks counts as that target's mean."""
        if tally.shape[1] == 1:
            return tally
        present = finite[self.factors.root_weights > 0]
        if self.method == "folds":
            present = np.isin(np.arange(len(self.folds)), list(self._usable_splits(finite)))
        widened = np.repeat(tally[:, :1], 1 + len(present), axis=1)
        widened[:, 1:][:, present] = tally[:, 1:]
        return widened

    def validator(self, kernel: RidgeKernel) -> Validator:
        if self.method == "loo":
            return LeaveOneOutValidator(kernel, self.candidates)
        if self.method == "gcv":
            return GeneralisedValidator(kernel)
        own = np.append(self.levels.values, 0) if self.own_fractions else None
        return FoldValidator(kernel, self.folds, self.scoring, own)

    def _candidates(self, kernel: RidgeKernel, work: Workspace, projected: Projected) -> Array:
        levels = self.alphas(kernel, projected, work)
        alphas = work("candidates", (self.candidates, levels.shape[1]), kernel.dtype)
        alphas[: len(levels)], alphas[-1] = levels, np.inf
        if self.whole_path:
            alphas[len(levels) : -1] = kernel.path(projected)
        return alphas

    def apply_tile(
        self, targets: Array, out: Outputs, dtype: np.dtype, work: Workspace, *others: Array
    ) -> tuple[Array, Array | None]:
        kernel = self.kernel(dtype)
        validator = self.once(("validator", dtype), partial(self.validator, kernel))
        centred = kernel.centre(targets, work)
        projected, alphas, scores = validator.score(
            centred, partial(self._candidates, kernel, work), work
        )
        doubtful = projected.doubtful
        if dtype == FLOAT32:
            doubtful |= ~projected.constant & self._cancels(centred, scores)
        tally = None
        if self.only_tallies:
            tally = self._tally(
                scores, centred.finite & projected.converged & ~projected.constant & ~doubtful
            )
        else:
            self._write_curves(projected, alphas, scores, out)
            self._write_best(projected, alphas, scores, out, work)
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

    def _write_curves(
        self, projected: Projected, alphas: Array, scores: Scores, out: Outputs
    ) -> None:
        levels, unit = slice(len(self.levels.values)), self._score_unit(projected)
        np.multiply(scores.mean[levels], unit, out=out["cv_score"])
        np.multiply(scores.se[levels], unit, out=out["cv_se"])
        if self.levels.dim == "alpha":
            self.write_measure("fraction", alphas[levels], projected, out["fraction"])

    def _write_best(
        self, projected: Projected, alphas: Array, scores: Scores, out: Outputs, work: Workspace
    ) -> None:
        kernel = self.kernel(alphas.dtype)
        levels, every = self.levels.values, np.arange(alphas.shape[1])
        if self.shared_level is None:
            chosen = best_candidates(scores, alphas[:-1], self.select == "1se")
            if self.levels.dim == "fraction":
                chosen[projected.constant] = levels.argmin()
        else:
            chosen = np.full(len(every), self.shared_level)
        best = np.where(projected.constant, 0, alphas[chosen, every])[None]
        listed = np.append(levels, np.full(len(alphas), np.nan))[chosen]
        if self.whole_path or self.levels.dim == "alpha":
            self.write_measure("fraction", best, projected, out["best_fraction"][None])
        if self.with_best_score:
            out["best_score"][...] = scores.mean[chosen, every] * self._score_unit(projected)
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
        base, (rank, samples) = super().complete_cost, self.factors.basis.shape
        itemsize = self.working_dtype.itemsize
        arrays = (getattr(fold, field.name) for fold in self.folds for field in fields(fold))
        held = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
        rows = len(self.factors.nuisance_basis) + rank + 1
        shared = base.shared_bytes + held + held // 2 * (itemsize == 4)
        shared += (
            (1 + sum(len(f.rows) for f in self.folds if f.from_sums) // samples)
            * rows
            * samples
            * itemsize
        )
        values = 3 * samples + 10 * rows + min(len(self.folds) * rows, 4 * samples)
        values += (
            (len(self.folds) + 24) * self.candidates * (2 if self.scoring == "correlation" else 1)
        )
        flops = 2 * (held // 8) + 10 * rank * self.candidates * max(len(self.folds), 1)
        scratch = 0
        if self.lasso is not None:
            shared += len(self.folds) * (self.lasso.system.nbytes + self.lasso.columns.nbytes)
            values += 4 * self.candidates * len(self.lasso.lengths)
            flops += len(self.folds) * int(base.flops)
        if self.method == "loo":
            flops += 2 * samples * min(rank, 40) * (rank + 2 * self.candidates)
            scratch = 4 * self.candidates * TARGETS_AT_ONCE * (ROWS_AT_ONCE + rank) * itemsize
        return base._replace(
            shared_bytes=shared,
            thread_bytes=base.thread_bytes + scratch,
            work_bytes=base.work_bytes + values * itemsize,
            flops=base.flops + flops,
        )


def _of_all_targets(sums: Array) -> Scores:
    """One criterion's tally, as the scores of a single target."""
    mean, by_fold = sums[:1].T.copy(), sums[1:]
    se = np.zeros_like(mean)
    if len(by_fold) > 1:
        se[:, 0] = by_fold.std(axis=0, ddof=1) / np.sqrt(len(by_fold))
    return Scores(mean, se, mean, lambda _: by_fold)
