"""The scikit-learn estimators of the fracridge package."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import check_scoring, r2_score
from sklearn.utils.validation import check_is_fitted, validate_data

from fracdask.compat.solving import (
    checked_targets,
    distinct_levels,
    fit_path,
    is_streamed,
    output_dtype,
    ridge_fields,
    solve,
    squeezed,
)
from fracdask.design.checks import checked_problem
from fracdask.design.splits import checked_splits
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array
from fracdask.numerics.factors import Problem
from fracdask.numerics.folds import Split, factor_folds
from fracdask.numerics.scoring import MSE, SCORINGS
from fracdask.operations.base import Outputs
from fracdask.operations.cross_validate import CrossValidate
from fracdask.operations.model import Levels, checked_choice, checked_levels
from fracdask.operations.variables import Status

FLOATS = (np.float64, np.float32)


class _FractionalRidge(MultiOutputMixin, RegressorMixin, BaseEstimator):
    fit_intercept: bool
    tol: float | None

    def _checked(
        self, X: Any, y: Any, sample_weight: Any, least: int = 1
    ) -> tuple[Problem, Any, str]:
        options = {"dtype": FLOATS, "ensure_min_samples": least}
        if is_streamed(y):  # scikit-learn's checks would load it
            X = validate_data(self, X, **options)
        else:
            X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **options)
        if np.isscalar(sample_weight):
            sample_weight = np.full(len(X), sample_weight)
        problem = checked_problem(
            X, intercept=self.fit_intercept, sample_weight=sample_weight, tol=self.tol
        )
        return problem, checked_targets(y, len(X)), output_dtype(X)

    def _keep(self, path: tuple[Array, Array, Array], fracs: Any, y: Any) -> Self:
        coef, self.alpha_, offsets = path
        self.coef_ = squeezed(coef, fracs, y)
        self.intercept_ = squeezed(offsets, fracs, y)[()] if self.fit_intercept else 0.0
        return self

    def predict(self, X: Any) -> Array:
        """One row for each sample, and then the axes of `coef_` after its first."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=FLOATS)
        return np.tensordot(X, self.coef_, axes=1) + self.intercept_

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets and the fractions."""
        predicted, y = self.predict(X), np.asarray(y)
        if predicted.ndim > y.ndim:
            y = np.broadcast_to(y[:, None], predicted.shape)
        flat = (values.reshape(len(y), -1) for values in (y, predicted))
        return float(r2_score(*flat, sample_weight=sample_weight))


class FracRidgeRegressor(_FractionalRidge):
    """Ridge at given fractions of the least-squares length.

    Args:
        fracs: One fraction or several. By default 0.1, 0.2, ..., 1.
        fit_intercept: Fit an unpenalised offset.
        copy_X, jit: Accepted, and have no effect. X is never changed.
        tol: As in `Design`.

    Attributes:
        coef_: (p, f, t), without the axis of a scalar fraction or a 1-D `y`.
        alpha_: (f, t).
        intercept_: Shaped like one row of `coef_`; 0.0 without an intercept.
    """

    def __init__(
        self,
        fracs: Any = None,
        fit_intercept: bool = False,
        copy_X: bool = True,
        tol: float | None = None,
        jit: bool = True,
    ) -> None:
        self.fracs, self.fit_intercept, self.copy_X = fracs, fit_intercept, copy_X
        self.tol, self.jit = tol, jit

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        problem, y, dtype = self._checked(X, y, sample_weight)
        return self._keep(fit_path(problem, y, self.fracs, dtype), self.fracs, y)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if isinstance(self.fracs, float | int | np.number):
            tags.regressor_tags.poor_score = bool(self.fracs < 0.7)
        else:  # with several fractions, predictions are not shaped like y
            tags.estimator_type = tags.regressor_tags = None
        return tags


class FracRidgeRegressorCV(_FractionalRidge):
    """Ridge at the fraction that cross-validation chooses.

    Args:
        cv: As in `fit_cv`, but for "loo" and "gcv", which need `per_target`.
        scoring: Any scikit-learn scorer; R² by default. With `per_target`, a scoring of `fit_cv`.
        per_target: Choose for each target, as `fit_cv` does.
        fit_intercept, copy_X, tol, jit: As in `FracRidgeRegressor`.

    Attributes:
        best_frac_, best_score_: One number or, with `per_target`, one for each target.
        coef_, alpha_, intercept_: As in a `FracRidgeRegressor` of one fraction.
    """

    def __init__(
        self,
        fit_intercept: bool = False,
        copy_X: bool = True,
        tol: float | None = None,
        jit: bool = True,
        cv: Any = None,
        scoring: Any = None,
        per_target: bool = False,
    ) -> None:
        self.fit_intercept, self.copy_X, self.tol, self.jit = fit_intercept, copy_X, tol, jit
        self.cv, self.scoring, self.per_target = cv, scoring, per_target

    def fit(
        self, X: Any, y: Any, frac_grid: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        problem, y, dtype = self._checked(X, y, sample_weight, least=2)
        if self.per_target:
            return self._fit_each(problem, y, dtype, frac_grid, groups)
        levels, scoring = (
            distinct_levels(frac_grid)[0],
            "r2" if self.scoring is None else self.scoring,
        )
        fast = scoring in ("r2", MSE)
        splits = checked_splits(self.cv, groups, problem, scoring if fast else MSE)
        if isinstance(splits, str):
            raise InputError(f'cv="{splits}" needs per_target=True, or use fracdask.fit_cv.')
        if fast:
            model = {"keep": "scores", "scoring": scoring, "own_fractions": True}
            out = _cross_validate(problem, y, dtype, levels, splits, **model)
            # scikit-learn gives an R² of 1 to a constant that is predicted exactly.
            perfect = (out["status"] == Status.constant) * (scoring == "r2")
            scores = (out["cv_score"] + perfect).mean(axis=1, dtype=np.float64)
        else:
            scores = np.mean(
                [self._scorer_scores(problem, y, dtype, levels, s) for s in splits], axis=0
            )
        if np.isnan(scores).all():
            raise InputError(f"scoring={scoring!r} gave NaN for every fraction. Choose another.")
        best = int(np.nanargmax(scores))
        self.best_frac_: Any = float(levels.values[best])
        self.best_score_: Any = float(scores[best])
        return self._keep(fit_path(problem, y, self.best_frac_, dtype), self.best_frac_, y)

    def _fit_each(self, problem: Problem, y: Any, dtype: str, frac_grid: Any, groups: Any) -> Self:
        scoring = checked_choice(self.scoring or MSE, "With per_target, scoring", *SCORINGS)
        levels = checked_levels(None, None) if frac_grid is None else distinct_levels(frac_grid)[0]
        splits = checked_splits(self.cv, groups, problem, scoring)
        model = {"keep": "coef", "scoring": scoring, "whole_path": frac_grid is None}
        out = _cross_validate(problem, y, dtype, levels, splits, **model, with_best_score=True)
        self.best_frac_, self.best_score_ = out["best_fraction"], out["best_score"]
        return self._keep(
            (out["coef"].T[:, None], out["best_alpha"][None], out["intercept"][None]), 0, y
        )

    def _scorer_scores(
        self, problem: Problem, y: Any, dtype: str, levels: Levels, split: Split
    ) -> list[float]:
        """One fit for the fold, and then the scorer at each fraction. It needs y in memory."""
        (train, test), y = split, np.asarray(y[:])
        coef, alphas, offsets = fit_path(problem.subset(train), y[train], levels.values, dtype)
        scorer, scores = check_scoring(self, self.scoring), []
        weighted = {"sample_weight": problem.weights[test]} if (problem.weights != 1).any() else {}
        for f, fraction in enumerate(levels.values):
            one = FracRidgeRegressor(fraction, self.fit_intercept)
            one._keep((coef[:, [f]], alphas[[f]], offsets[[f]]), fraction, y)
            scores.append(scorer(one, problem.matrix[test], y[test], **weighted))
        return scores


def _cross_validate(
    problem: Problem, y: Any, dtype: str, levels: Levels, splits: list[Split] | str, **model: Any
) -> Outputs:
    method, listed = (splits, []) if isinstance(splits, str) else ("folds", splits)

    def build(rows: Problem, own: list[Split]) -> CrossValidate:
        fields = ridge_fields(rows, levels, y, dtype)
        folds = factor_folds(rows, fields["factors"], own, model["scoring"] == "correlation")
        return CrossValidate(**fields, method=method, folds=folds, **model)

    return solve(build, problem, y, listed, condensable=method != "loo")
