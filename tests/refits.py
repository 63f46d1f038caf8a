"""Compare `fit_cv` with the oracle's refit of every fold."""

import numpy as np
import pytest
from cases import assert_close
from oracle import Ridge

from fracdask import Design, fit, fit_cv

MSE = "neg_mean_squared_error"
FRACTIONS = [0.3, 1, 0.02, 0, 0.8]
TOLERANCE = {"float64": 1e-7, "float32": 1e-4}


def fold_scores(oracle, y, alphas, splits, scoring=MSE):
    y = y.astype(float)
    return np.array(
        [[oracle.fold_score(y, a, *split, scoring) for a in alphas] for split in splits]
    )


def check_against_refits(matrix, values, options, splits, scoring=MSE, **model):
    design, oracle = Design(matrix, **options), Ridge(matrix, **options)
    result = fit_cv(design, values, fractions=FRACTIONS, scoring=scoring, **{"cv": splits} | model)
    alphas, tolerance = (
        fit(design, values.astype(float), fractions=FRACTIONS).alpha.values,
        TOLERANCE[values.dtype.name],
    )
    for target, y in enumerate(values.T):
        own, scores = (
            result.isel(target=target),
            fold_scores(oracle, y, alphas[:, target], splits, scoring),
        )
        allowed = tolerance * (y.var() if scoring == MSE else 1)
        np.testing.assert_allclose(own.cv_score, scores.mean(axis=0), rtol=0, atol=allowed)
        se = scores.std(axis=0, ddof=1) / np.sqrt(len(splits))
        np.testing.assert_allclose(own.cv_se, se, rtol=0, atol=allowed)
        best = np.argmin(np.abs(np.array(FRACTIONS) - own.best_fraction.item()))
        top = int(own.cv_score.argmax("fraction"))
        if scoring == "correlation" and best != top:  # the error has settled a near tie
            assert own.cv_score[best] >= own.cv_score[top] - own.cv_se[top] / 4 - 1e-6
            errors = fold_scores(oracle, y, alphas[[best, top], target], splits).mean(axis=0)
            assert errors[0] >= errors[1]
        else:
            assert own.cv_score[best] == own.cv_score.max()
        assert own.best_alpha.item() == pytest.approx(alphas[best, target], rel=100 * tolerance)
        coef = oracle.solve(y, own.best_alpha.item())
        assert_close(own.coef, coef, tolerance)
        assert own.intercept.item() == pytest.approx(oracle.offset(y, coef), abs=10 * tolerance)
        error, null = (
            sum(
                np.sum(np.diff(oracle.held_out(y.astype(float), alpha, *split), axis=0) ** 2)
                for split in splits
            )
            for alpha in (alphas[best, target], np.inf)
        )
        assert own.cv_r2.item() == pytest.approx(1 - error / null, abs=tolerance)
