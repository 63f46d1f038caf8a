"""Estimators that follow scikit-learn's conventions, and what the drop-ins share with them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.utils.validation import check_is_fitted, validate_data

from fracdask.compat.arrays import (
    Path,
    checked_targets,
    cross_validate,
    distinct_levels,
    fit_path,
    is_streamed,
    output_dtype,
)
from fracdask.design.checks import checked_problem
from fracdask.design.splits import checked_splits
from fracdask.errors import InputError
from fracdask.labels.forms import as_labels
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.cv.scores import MSE
from fracdask.numerics.factor.problem import Problem
from fracdask.operations.levels import Levels, default_levels
from fracdask.options import Scoring, checked_choice

if TYPE_CHECKING:
    from fracdask.aliases import Folds

SCORINGS = get_args(Scoring)
FLOATS = (np.float64, np.float32)


class Data(NamedTuple):
    problem: Problem
    y: Any
    dtype: str


class Choice(NamedTuple):
    path: Path  # of one solution
    fraction: Any  # one number, or one for each target
    score: Any


class RidgeEstimator(MultiOutputMixin, BaseEstimator, ABC):
    """Checking and cross-validating, whatever the layout of the coefficients."""

    fit_intercept: bool

    @abstractmethod
    def _at(self, fraction: float, path: Path, y: Any) -> RidgeEstimator:
        """An estimator of one fraction that holds this solution, for a scorer."""

    def _checked(
        self, X: Any, y: Any, sample_weight: Any, tol: float | None = None, least: int = 1
    ) -> Data:
        options = {"dtype": FLOATS, "ensure_min_samples": least}
        _refuse_other_order(X, y=y, sample_weight=sample_weight)
        if is_streamed(y):  # scikit-learn's checks would load it
            X = validate_data(self, X, **options)
        else:
            X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **options)
        if np.isscalar(sample_weight):
            sample_weight = np.full(len(X), sample_weight)
        problem = checked_problem(
            X, intercept=self.fit_intercept, sample_weight=sample_weight, tol=tol
        )
        return Data(problem, checked_targets(y, len(X)), output_dtype(X))

    def _checked_new(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=FLOATS)

    def _choose_as_fit_cv(
        self, data: Data, fractions: Any, cv: Any, groups: Any, scoring: Any, per_target: bool
    ) -> Choice:
        scoring = checked_choice(scoring or MSE, "With per_target, scoring", *SCORINGS)
        levels = default_levels(per_target) if fractions is None else distinct_levels(fractions)[0]
        out = cross_validate(
            *data,
            levels,
            checked_splits(cv, groups, data.problem, scoring),
            keep="coef",
            scoring=scoring,
            per_target=per_target,
            whole_path=per_target and fractions is None,
            with_best_score=True,
        )
        path = Path(out["coef"].T[:, None], out["best_alpha"][None], out["intercept"][None])
        if per_target:
            return Choice(path, out["best_fraction"], out["best_score"])
        nearest = np.abs(levels.values - out["best_fraction"][0]).argmin()
        return Choice(path, float(levels.values[nearest]), float(out["best_score"].mean()))

    def _choose_by_scorer(
        self, data: Data, levels: Levels, cv: Any, groups: Any, scoring: Any
    ) -> Choice:
        """As `GridSearchCV` would, with each fold at its own fractions."""
        splits = checked_splits(cv, groups, data.problem, MSE)
        if splits.method != "folds":
            raise InputError(f'cv="{splits.method}" cannot use a scorer. Give a number of folds.')
        scores = [self._scorer_scores(data, levels, split, scoring) for split in splits.listed]
        return best_of(data, levels, np.mean(scores, axis=0), scoring)

    def _scorer_scores(self, data: Data, levels: Levels, split: Split, scoring: Any) -> list[float]:
        """One fit for the fold, and then the scorer at each fraction. It needs y in memory."""
        (train, test), problem, y = split, data.problem, np.asarray(data.y[:])
        coef, alphas, offsets = fit_path(problem.subset(train), y[train], data.dtype, levels.values)
        scorer, scores = check_scoring(self, scoring), []
        weighted = {"sample_weight": problem.weights[test]} if (problem.weights != 1).any() else {}
        for f, fraction in enumerate(levels.values):
            one = self._at(fraction, Path(coef[:, [f]], alphas[[f]], offsets[[f]]), y)
            scores.append(scorer(one, problem.matrix[test], y[test], **weighted))
        return scores


def _refuse_other_order(X: Any, **others: Any) -> None:
    """scikit-learn pairs rows by position, which their labels must not contradict."""
    ours = _labels(X)
    for name, other in others.items():
        theirs = None if ours is None else _labels(other)
        if theirs is not None and not theirs.equals(ours) and theirs.isin(ours).all():
            raise InputError(
                f"X and {name} have the same row labels in different orders, and an estimator "
                f"pairs rows by position. Give {name}.loc[X.index], or use fracdask.fit."
            )


def _labels(table: Any) -> pd.Index | None:
    return as_labels(table.index) if isinstance(table, pd.Series | pd.DataFrame) else None


def best_of(data: Data, levels: Levels, scores: np.ndarray, scoring: Any) -> Choice:
    if np.isnan(scores).all():
        raise InputError(f"scoring={scoring!r} gave NaN for every fraction. Choose another.")
    best = int(np.nanargmax(scores))
    fraction = float(levels.values[best])
    return Choice(fit_path(*data, fraction), fraction, float(scores[best]))


class _Regressor(RegressorMixin, RidgeEstimator):
    def _keep(self, path: Path, y: Any) -> Self:
        targets = 0 if y.ndim == 1 else slice(None)
        self.coef_, self.alpha_ = path.coef[:, 0].T[targets], path.alphas[0, targets]
        self.intercept_ = path.offsets[0, targets] if self.fit_intercept else 0.0
        return self

    def _at(self, fraction: float, path: Path, y: Any) -> RidgeEstimator:
        return FractionalRidge(fraction, self.fit_intercept)._keep(path, y)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict (samples, targets), or (samples,) if `y` had one axis."""
        return self._checked_new(X) @ self.coef_.T + self.intercept_


class FractionalRidge(_Regressor):
    """Ridge regression at a fraction of the least-squares length.

    Parameters
    ----------
    fraction : float, default 0.5
        The length of each target's coefficients, as a share of their length under least squares.
    fit_intercept : bool, default True
        Fit an unpenalised offset.

    Attributes
    ----------
    coef_ : ndarray of shape (targets, features) or (features,)
    intercept_, alpha_ : ndarray of shape (targets,) or float
        The offset, and the penalty that gives each target its fraction.

    Examples
    --------
    >>> from fracdask import FractionalRidge
    >>> FractionalRidge(0.5).fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).coef_.round(6)
    array([1.])
    """

    def __init__(self, fraction: float = 0.5, fit_intercept: bool = True) -> None:
        self.fraction, self.fit_intercept = fraction, fit_intercept

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit `X` (samples, features) to `y` (samples, targets), which may be a Dask array."""
        if np.ndim(self.fraction) or self.fraction is None:
            raise InputError(
                f"fraction must be one number, not {self.fraction!r}. To choose among several, "
                "use FractionalRidgeCV."
            )
        data = self._checked(X, y, sample_weight)
        return self._keep(fit_path(*data, self.fraction), data.y)


class FractionalRidgeCV(_Regressor):
    """Ridge regression at the fraction that cross-validation chooses, as `fit_cv` does.

    Parameters
    ----------
    fractions : sequence of float, optional
        The candidates. By default those of `fit_cv`, which searches the whole path.
    fit_intercept : bool, default True
        Fit an unpenalised offset.
    cv : int, splitter, list of (train, test), "loo" or "gcv", optional
        As in `fit_cv`.
    scoring : str or callable, optional
        A scoring of `fit_cv`; by default the squared error. Without `per_target`, also any
        scikit-learn scorer.
    per_target : bool, default True
        False chooses one fraction for all targets.

    Attributes
    ----------
    coef_, intercept_, alpha_
        As in `FractionalRidge`.
    best_fraction_, best_score_ : ndarray of shape (targets,) or float
        The choice and its held-out score: one of each, unless they differ between targets.

    Examples
    --------
    >>> import numpy as np
    >>> from fracdask import FractionalRidgeCV
    >>> X = np.random.default_rng(0).normal(size=(40, 3))
    >>> FractionalRidgeCV(fractions=[0.5, 1]).fit(X, X[:, :2]).best_fraction_
    array([1., 1.])
    """

    def __init__(
        self,
        fractions: ArrayLike | None = None,
        fit_intercept: bool = True,
        cv: Folds | None = None,
        scoring: str | Callable[..., float] | None = None,
        per_target: bool = True,
    ) -> None:
        self.fractions, self.fit_intercept = fractions, fit_intercept
        self.cv, self.scoring, self.per_target = cv, scoring, per_target

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """As `FractionalRidge.fit`. No fold splits one of the `groups`."""
        data = self._checked(X, y, sample_weight, least=2)
        fractions, model = self.fractions, (self.cv, groups, self.scoring)
        if self.per_target or self.scoring is None or self.scoring in SCORINGS:
            choice = self._choose_as_fit_cv(data, fractions, *model, self.per_target)
        else:
            levels = default_levels(False) if fractions is None else distinct_levels(fractions)[0]
            choice = self._choose_by_scorer(data, levels, *model)
        path, self.best_fraction_, self.best_score_ = choice
        if self.per_target and data.y.ndim == 1:
            self.best_fraction_, self.best_score_ = choice.fraction[0], choice.score[0]
        return self._keep(path, data.y)
