"""Slow, plain computations to check against. They share no code with the package."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import null_space, orth


def project_out(confounds, values):
    basis = orth(confounds, rcond=1e-9) if confounds.size else confounds[:, :0]
    return values - basis @ (basis.T @ values)


@dataclass
class Ridge:
    matrix: np.ndarray
    intercept: bool = True
    standardize: bool = False
    nuisance: np.ndarray | None = None
    sample_weight: np.ndarray | None = None
    penalty_weights: np.ndarray | None = None

    def __post_init__(self):
        self.matrix = np.asarray(self.matrix, float)
        samples, columns = self.matrix.shape
        if self.nuisance is None:
            self.nuisance = np.zeros((samples, 0))
        if self.sample_weight is None:
            self.sample_weight = np.ones(samples)
        if self.penalty_weights is None:
            self.penalty_weights = np.ones(columns)
        self.roots = np.sqrt(self.sample_weight)[:, None]
        self.confounds = np.hstack([np.ones((samples, int(self.intercept))), self.nuisance])

    def rows(self, index):
        return replace(
            self,
            matrix=self.matrix[index],
            nuisance=self.nuisance[index],
            sample_weight=self.sample_weight[index],
        )

    def mean(self, values):
        return np.average(values, axis=0, weights=self.sample_weight)

    @property
    def scales(self):
        scales = np.sqrt(self.penalty_weights)
        if self.standardize:
            count = max(np.count_nonzero(self.sample_weight), self.sample_weight.sum())
            variance = self.mean((self.matrix - self.mean(self.matrix)) ** 2) * count / (count - 1)
            scales = scales * np.where(variance > 1e-26, np.sqrt(variance), 0)
        return scales

    def remainder(self, values):
        return project_out(self.roots * self.confounds, self.roots * values)

    def solve(self, y, alpha):
        """The coefficients of one target."""
        scales, matrix = self.scales, self.remainder(self.matrix)
        matrix[:, np.abs(matrix).max(axis=0) <= 1e-12 * np.abs(self.matrix).max(axis=0)] = 0
        y, free = self.remainder(np.asarray(y, float)[:, None])[:, 0], scales == 0
        coef = np.zeros(len(scales))
        if np.isfinite(alpha) and not free.all():
            penalised = project_out(matrix[:, free], matrix[:, ~free]) / scales[~free]
            stacked = np.vstack([penalised, np.sqrt(float(alpha)) * np.eye(penalised.shape[1])])
            padded = np.concatenate([y, np.zeros(penalised.shape[1])])
            coef[~free] = np.linalg.lstsq(stacked, padded, rcond=1e-11)[0] / scales[~free]
        if free.any():
            coef[free] = np.linalg.lstsq(matrix[:, free], y - matrix @ coef, rcond=1e-11)[0]
        return coef

    def offset(self, y, coef):
        return self.mean(y - self.matrix @ coef) if self.intercept else 0.0

    def length(self, coef):
        return np.linalg.norm(coef * self.scales, axis=-1)

    def r2(self, y, coef):
        residual, total = self.remainder(np.column_stack([y - self.matrix @ coef, y])).T
        return 1 - residual @ residual / (total @ total)

    def df(self, alpha):
        free, matrix = self.scales == 0, self.remainder(self.matrix)
        penalised = project_out(matrix[:, free], matrix[:, ~free]) / self.scales[~free]
        values = np.linalg.svd(penalised, compute_uv=False)
        values = values[values > 1e-10 * values[0]]
        return np.sum(values**2 / (values**2 + alpha))

    def held_out(self, y, alpha, train, test):
        """What remains of the test rows of y, and of their prediction, in weighted space."""
        fitted, tested = self.rows(train), self.rows(test)
        coef = fitted.solve(y[train], alpha)
        both = np.column_stack([y, self.matrix @ coef])
        seen = fitted.roots * fitted.confounds
        estimate = np.linalg.lstsq(seen, fitted.roots * both[train], rcond=1e-9)[0]
        remainder = tested.roots * (both[test] - tested.confounds @ estimate)
        unseen = tested.roots * tested.confounds @ null_space(seen, rcond=1e-9)
        if unseen.size:
            left, values, _ = np.linalg.svd(unseen, full_matrices=False)
            unseen = left[:, values > 1e-7]
        # The covariance that noise in the training rows gives the nuisance at the test rows.
        carried = project_out(unseen, tested.roots * tested.confounds @ np.linalg.pinv(seen, 1e-9))
        variances, directions = np.linalg.eigh(carried @ carried.T)
        usual = max(1, tested.sample_weight.sum() / fitted.sample_weight.sum())
        unknown = np.hstack([unseen, directions[:, variances > 7.07 * usual]])
        remainder = project_out(unknown, remainder)
        return remainder.T

    def fold_score(self, y, alpha, train, test, scoring):
        actual, predicted = self.held_out(y, alpha, train, test)
        roots = self.roots[test]
        error = np.sum((actual - predicted) ** 2)
        if scoring == "neg_mean_squared_error":
            return -error / np.sum(roots**2)
        actual, predicted = project_out(roots, np.column_stack([actual, predicted])).T
        if scoring == "r2":
            return 1 - error / (actual @ actual)
        if predicted @ predicted < 1e-22 * (actual @ actual):
            return 0.0
        return actual @ predicted / np.sqrt((actual @ actual) * (predicted @ predicted))
