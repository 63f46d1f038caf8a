"""The estimators of the fracridge package, whose `coef_` is the transpose of scikit-learn's.

Like the package's own they are not tagged as regressors, or tools would misread that `coef_`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

from fracdask.compat.arrays import Path, cross_validate, distinct_levels, fit_path, squeezed
from fracdask.compat.estimators import Choice, Data, RidgeEstimator, best_of
from fracdask.design.folds import DEFAULT_FOLDS
from fracdask.design.splits import checked_splits
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array
from fracdask.numerics.cv.scores import MSE
from fracdask.operations.variables import Status

if TYPE_CHECKING:
    from fracdask.aliases import Folds


class _DropIn(RidgeEstimator):
    def _keep(self, path: Path, fracs: Any, y: Any) -> Self:
        self.coef_, self.alpha_ = squeezed(path.coef, fracs, y), path.alphas
        self.intercept_ = squeezed(path.offsets, fracs, y)[()] if self.fit_intercept else 0.0
        self.is_fitted_ = True
        return self

    def _at(self, fraction: float, path: Path, y: Any) -> RidgeEstimator:
        return FracRidgeRegressor(fraction, self.fit_intercept)._keep(path, fraction, y)

    def predict(self, X: ArrayLike) -> Array:
        """One row for each sample, and then the axes of `coef_` after its first."""
        return np.tensordot(self._checked_new(X), self.coef_, axes=1) + self.intercept_

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R², averaged over the targets and the fractions."""
        predicted, y = self.predict(X), np.asarray(y)
        if predicted.ndim > y.ndim:
            y = np.broadcast_to(y[:, None], predicted.shape)
        flat = (values.reshape(len(y), -1) for values in (y, predicted))
        return float(r2_score(*flat, sample_weight=sample_weight))


@documented
class FracRidgeRegressor(_DropIn):
    """Ridge at given fractions of the least-squares length, in the fracridge package's layout.

    Parameters
    ----------
    fracs : float or list of float, optional
        By default 0.1, 0.2, ..., 1.
    fit_intercept : bool, default False
        Fit an unpenalised offset.
    copy_X : bool
        Has no effect: X is never changed.
    jit : bool
        Has no effect: the loops are always compiled.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        (p, f, t) and (f, t), without the axis of a scalar fraction or a 1-D `y`.
    alpha_ : ndarray
        (f, t).

    Examples
    --------
    >>> fracdask.FracRidgeRegressor([0.5, 1]).fit(X, Y).coef_.shape
    (3, 2, 8)
    """

    def __init__(
        self,
        fracs: ArrayLike | None = None,
        fit_intercept: bool = False,
        copy_X: bool = True,
        tol: float | None = None,
        jit: bool = True,
    ) -> None:
        self.fracs, self.fit_intercept, self.copy_X = fracs, fit_intercept, copy_X
        self.tol, self.jit = tol, jit

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        data = self._checked(X, y, sample_weight, self.tol)
        return self._keep(fit_path(*data, self.fracs), self.fracs, data.y)


@documented
class FracRidgeRegressorCV(_DropIn):
    """Ridge at the fraction that cross-validation chooses, in the fracridge package's layout.

    Parameters
    ----------
    fit_intercept : bool, default False
        Fit an unpenalised offset.
    copy_X : bool
        Has no effect: X is never changed.
    jit : bool
        Has no effect: the loops are always compiled.
    cv : int, splitter or list of (train, test), optional
        By default five folds. "loo" and "gcv" need `per_target`.
    scoring : str or callable, optional
        Any scikit-learn scorer; R² by default. With `per_target`, a scoring of `fit_cv`.
    per_target : bool, default False
        Choose for each target, as `fit_cv` does.

    Attributes
    ----------
    best_frac_, best_score_ : float or ndarray
        One number or, with `per_target`, one for each target.
    coef_, intercept_, alpha_
        As in a `FracRidgeRegressor` of one fraction.

    Examples
    --------
    >>> fracdask.FracRidgeRegressorCV().fit(X, Y).coef_.shape
    (3, 8)
    """

    def __init__(
        self,
        fit_intercept: bool = False,
        copy_X: bool = True,
        tol: float | None = None,
        jit: bool = True,
        cv: Folds | None = None,
        scoring: str | Callable[..., float] | None = None,
        per_target: bool = False,
    ) -> None:
        self.fit_intercept, self.copy_X, self.tol, self.jit = fit_intercept, copy_X, tol, jit
        self.cv, self.scoring, self.per_target = cv, scoring, per_target

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        frac_grid: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        data = self._checked(X, y, sample_weight, self.tol, least=2)
        if self.per_target:
            choice = self._choose_as_fit_cv(data, frac_grid, self.cv, groups, self.scoring, True)
        else:
            choice = self._choose_as_grid_search(data, frac_grid, groups)
        path, self.best_frac_, self.best_score_ = choice
        return self._keep(path, 0, data.y)

    def _choose_as_grid_search(self, data: Data, frac_grid: Any, groups: Any) -> Choice:
        levels, cv, scoring = distinct_levels(frac_grid)[0], self.cv, self.scoring or "r2"
        if isinstance(cv, str):
            raise InputError(f'cv="{cv}" needs per_target=True, or use fracdask.fit_cv.')
        count = DEFAULT_FOLDS if cv is None else cv
        if groups is None and isinstance(count, int | np.integer) and count > 1:
            cv = KFold(count)
        if scoring not in ("r2", MSE):
            return self._choose_by_scorer(data, levels, cv, groups, scoring)
        splits = checked_splits(cv, groups, data.problem, scoring)
        out = cross_validate(
            *data, levels, splits, keep="scores", scoring=scoring, own_fractions=True
        )
        scores = out["cv_score"]
        if scoring == "r2":  # scikit-learn gives 1 to a constant that is predicted exactly
            scores = np.where(out["status"] == Status.constant, scores + 1, scores)
        return best_of(data, levels, scores.mean(axis=1, dtype=np.float64), scoring)
