"""The design: a labelled matrix, and the options that say how it is penalised."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fracdask.design.checks import checked_problem
from fracdask.design.matrices import labelled_matrix, vector
from fracdask.digests import digest
from fracdask.errors import InputError, a_few
from fracdask.numerics.factors import Factors, factor


class Design:
    """A (sample, regressor) matrix, factored once for any number of fits.

    Args:
        matrix: An array, DataFrame, DataArray, or the path of a file.
        intercept: Fit an unpenalised offset.
        standardize: Penalise in units of each column's standard deviation.
        nuisance: (sample, k) values that are projected out of the design and every target.
        sample_weight: One weight for each sample.
        penalty_weights: One weight for each column, in order or by name. 0 means unpenalised.
        tol: Singular values below `tol` × the largest count as zero. By default, the directions
            that are only rounding in the matrix's own precision do.
    """

    def __init__(
        self,
        matrix: Any,
        *,
        intercept: bool = True,
        standardize: bool = False,
        nuisance: Any = None,
        sample_weight: Any = None,
        penalty_weights: Any = None,
        tol: float | None = None,
    ) -> None:
        given = labelled_matrix(matrix, "design")
        confounds = labelled_matrix(nuisance, "nuisance")
        if given.columns is not None and given.columns.has_duplicates:
            repeated = given.columns[given.columns.duplicated()].unique()
            raise InputError(
                f"The design has several columns named {a_few(repeated)}. Rename them."
            )
        if isinstance(penalty_weights, pd.Series) and not isinstance(
            penalty_weights.index, pd.RangeIndex
        ):
            penalty_weights = penalty_weights.to_dict()
        self.problem = checked_problem(
            given.values,
            intercept=intercept,
            standardize=standardize,
            nuisance=confounds.values,
            sample_weight=vector(sample_weight, "sample_weight"),
            penalty_weights=penalty_weights,
            tol=tol,
            names=None if given.columns is None else given.columns.tolist(),
            nuisance_names=None if confounds.columns is None else confounds.columns.tolist(),
            precision=max(given.precision, confounds.precision),
        )
        self.samples = given.rows
        self.regressors = pd.RangeIndex(self.shape[1]) if given.columns is None else given.columns

    @property
    def shape(self) -> tuple[int, int]:
        samples, regressors = self.problem.matrix.shape
        return samples, regressors

    @cached_property
    def factors(self) -> Factors:
        return factor(self.problem)

    @property
    def rank(self) -> int:
        """The rank of the matrix once the intercept and the nuisance are removed."""
        return len(self.factors.rates)

    @property
    def condition_number(self) -> float:
        """Largest ÷ smallest singular value of the penalised part."""
        return self.factors.condition_number

    @property
    def collinear_regressors(self) -> list[Any]:
        return self.regressors[self.factors.collinear].tolist()

    def describe(self) -> dict[str, Any]:
        """The options and the identity of the design, as attributes of a result."""
        problem = self.problem
        samples = None if self.samples is None else self.samples.to_numpy()
        weighted = bool((problem.penalty_weights != 1).any())
        return {
            "design_digest": digest(problem, self.regressors.to_numpy(), samples),
            "samples": self.shape[0],
            "intercept": int(problem.intercept),
            "standardize": int(problem.standardize),
            "nuisance": problem.nuisance.shape[1],
            "sample_weight": int(np.any(problem.weights != 1)),
            "penalty_weights": problem.penalty_weights.tolist() if weighted else "equal",
            "tol": "default" if problem.tol is None else problem.tol,
        }

    def __repr__(self) -> str:
        return f"<Design: {self.shape[0]} samples × {self.shape[1]} regressors>"


def as_design(design: Any) -> Design:
    return design if isinstance(design, Design) else Design(design)
