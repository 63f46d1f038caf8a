"""The design: a labelled matrix, and the options that say how it is penalised."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fracdask.design.checks import checked_problem
from fracdask.design.covariates import covariate_table
from fracdask.design.encoding import Encoding
from fracdask.design.formula import parse
from fracdask.design.matrices import LabelledMatrix, labelled_matrix, vector
from fracdask.digests import digest
from fracdask.errors import InputError, a_few
from fracdask.labels import as_labels, flat_index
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

    formula: str | None = None
    encoding: Encoding | None = None
    covariates: pd.DataFrame | None = None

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

    @classmethod
    def from_formula(
        cls,
        formula: str,
        table: Any,
        *,
        props: Any = None,
        intercept: bool = True,
        standardize: bool = False,
        nuisance: Any = None,
        sample_weight: Any = None,
        penalty_weights: Any = None,
        tol: float | None = None,
    ) -> "Design":
        """A design with a column for every level, under abundance-based constraints.

        Args:
            formula: Such as "~ age * sex + C(batch)". A response, if there is one, is ignored.
            table: A DataFrame, a file, or an AnnData, whose `obs` is used.
            props: The shares of each factor's levels, instead of those observed.
            penalty_weights: As in `Design`. A term's name stands for all its columns.
        """
        covariates = covariate_table(table)
        parsed = parse(formula, list(covariates.columns))
        weights = checked_problem(
            np.zeros(len(covariates)), sample_weight=vector(sample_weight, "sample_weight")
        ).weights
        encoding = Encoding.learn(parsed, covariates, props, weights)
        matrix = encoding.matrix(covariates)
        if isinstance(penalty_weights, Mapping):
            terms = dict(zip(matrix.columns, encoding.term_names(), strict=True))
            by_term = {
                name: penalty_weights[term]
                for name, term in terms.items()
                if term in penalty_weights
            }
            penalty_weights = by_term | {
                k: w for k, w in penalty_weights.items() if k not in terms.values()
            }
        design = cls(
            LabelledMatrix(
                matrix.to_numpy(),
                as_labels(matrix.index),
                flat_index(matrix.columns),
                encoding.precision(covariates),
            ),
            intercept=intercept and parsed.intercept,
            standardize=standardize,
            nuisance=nuisance,
            sample_weight=weights,
            penalty_weights=penalty_weights,
            tol=tol,
        )
        design.problem = replace(design.problem, constraints=encoding.constraints())
        design.formula, design.encoding, design.covariates = formula, encoding, covariates
        return design

    def encoded_as(self, encoding: Encoding) -> "Design":
        """This formula design with a fit's own levels and centring, for predicting."""
        assert self.covariates is not None
        matrix, problem = encoding.matrix(self.covariates), self.problem
        given = LabelledMatrix(matrix.to_numpy(), self.samples, flat_index(matrix.columns))
        return Design(
            given,
            intercept=problem.intercept,
            nuisance=problem.nuisance,
            sample_weight=problem.weights,
        )

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.problem.matrix, self.samples, self.regressors)

    @property
    def constraints(self) -> np.ndarray:
        """The matrix C of the constraints C @ coef = 0."""
        own, problem = self.problem.constraints, self.problem
        return (
            np.zeros((0, self.shape[1]))
            if own is None
            else own.matrix(problem.matrix, problem.weights)
        )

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
            **(
                {}
                if self.encoding is None
                else {"formula": self.formula, "encoding": self.encoding.to_json()}
            ),
        }

    def __repr__(self) -> str:
        return f"<Design: {self.shape[0]} samples × {self.shape[1]} regressors>"


def as_design(design: Any) -> Design:
    return design if isinstance(design, Design) else Design(design)
