"""The design: a labelled matrix, and the options that say how it is penalised."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fracdask.aliases import Hrf, Table
from fracdask.design.bands import Bands, joined, of_terms
from fracdask.design.checks import LARGEST_COPY, checked_problem, real_array
from fracdask.design.covariates import formula_table, sheet_labels
from fracdask.design.encoding import Encoding, check_present
from fracdask.design.events import condition_matrix, event_files
from fracdask.design.files import as_runs, files_among
from fracdask.design.formula import mentions, parse
from fracdask.design.known_runs import noted_runs
from fracdask.design.left_out import counted, rows_not_selected, rows_with_nan
from fracdask.design.mapped import rows_of_problem
from fracdask.design.matrices import LabelledMatrix, labelled_matrix
from fracdask.design.nuisance import gathered
from fracdask.design.rows import Rows, rows_of
from fracdask.design.runs import lagged, run_codes
from fracdask.digests import digest
from fracdask.docstrings import documented
from fracdask.errors import InputError, a_few
from fracdask.labels.forms import flat_index, is_positional
from fracdask.labels.keys import SampleId
from fracdask.numerics.arrays import EPS64, Array
from fracdask.numerics.factor.factors import Factors, factor
from fracdask.numerics.factor.pieces import mapping_of
from fracdask.options import DesignKeywords, DesignMissing, DesignOptions, checked_flag


@documented
class Design:
    """A (sample, regressor) matrix, factored once for any number of fits.

    Parameters
    ----------
    matrix : array, data frame, DataArray or path
        (sample, regressor). A table may also hold the samples' labels. A list of tables, or a
        pattern, has one for each run.

    Attributes
    ----------
    shape, regressors, samples, runs
        Its size and labels.
    rank, condition_number, collinear_regressors
        What is left of it beside the intercept and the nuisance.

    Examples
    --------
    >>> design = fracdask.Design(X, nuisance=X[:, 0])
    >>> design.rank
    2
    """

    bands: Bands | None = None
    formula: str | None = None
    encoding: Encoding | None = None
    covariates: pd.DataFrame | None = None
    _recipe: _Recipe | None = None
    _with_gaps: tuple[LabelledMatrix, LabelledMatrix, Any] | None = None

    def __init__(
        self,
        matrix: Table | Sequence[Table],
        *,
        intercept: bool = DesignOptions.intercept,
        standardize: bool = DesignOptions.standardize,
        nuisance: Table | Sequence[Table] | None = None,
        sample_weight: Table | None = None,
        penalty_weights: ArrayLike | Mapping[Any, float] | None = None,
        tol: float | None = None,
        sample_id: SampleId = None,
        runs: Table | None = None,
        missing: DesignMissing = DesignOptions.missing,
    ) -> None:
        given = labelled_matrix(matrix, "design", sample_id)
        self.files = files_among(as_runs(matrix), as_runs(nuisance), sample_weight, runs)
        self.rows = rows_of(given, sample_id, missing)
        confounds, weights = _follow(self.rows, nuisance, sample_weight, runs)
        given = given.without(self.rows.key_columns)
        if given.columns is not None and given.columns.has_duplicates:
            repeated = given.columns[given.columns.duplicated()].unique()
            raise InputError(
                f"The design has several columns named {a_few(repeated)}. Rename them."
            )
        if missing == "drop":
            lacking = rows_with_nan(self.rows.labels.size, given.values, confounds.values, weights)
            self.rows.leave_out("missing", lacking)
            self._with_gaps = (given, confounds, weights) if len(lacking) else None
        self.problem = checked_problem(
            self.rows.in_use(given.values),
            intercept=intercept,
            standardize=standardize,
            nuisance=self.rows.in_use(confounds.values),
            sample_weight=self.rows.in_use(weights),
            penalty_weights=_by_label(penalty_weights),
            tol=tol,
            names=None if given.columns is None else given.columns.tolist(),
            nuisance_names=None if confounds.columns is None else confounds.columns.tolist(),
            precision=given.precision,
            nuisance_precision=confounds.precision,
        )
        self.regressors = pd.RangeIndex(self.shape[1]) if given.columns is None else given.columns
        # A large array is used where it lies.
        is_mapped = mapping_of(self.problem.matrix) is not None
        is_copy = given.columns is not None or self.problem.matrix.size <= LARGEST_COPY
        self.held_bytes = self.problem.matrix.nbytes if is_copy and not is_mapped else 0
        self._factored: list[Factors] = []  # shared with the copies that jobs make

    @classmethod
    @documented
    def from_formula(
        cls,
        formula: str,
        table: Table | Mapping[str, ArrayLike],
        *,
        props: Mapping[str, Mapping[Any, float]] | None = None,
        bands: bool | Mapping[str, Sequence[str]] = False,
        where: Mapping[str, Any] | None = None,
        intercept: bool = DesignOptions.intercept,
        standardize: bool = DesignOptions.standardize,
        nuisance: Table | Sequence[Table] | None = None,
        sample_weight: Table | None = None,
        penalty_weights: ArrayLike | Mapping[Any, float] | None = None,
        tol: float | None = None,
        sample_id: SampleId = None,
        runs: Table | None = None,
        missing: DesignMissing = DesignOptions.missing,
    ) -> Design:
        """A design with a column for every level, under abundance-based constraints.

        Parameters
        ----------
        table : data frame, mapping, path or AnnData
            A row for each sample. Of an AnnData, its `obs` is used.

        Returns
        -------
        Design

        Examples
        --------
        >>> sheet = {"age": X[:, 0], "sex": ["f", "m"] * 30}
        >>> list(fracdask.Design.from_formula("~ age + sex", sheet).regressors)
        ['age', 'sexf', 'sexm']
        """
        if not isinstance(where, Mapping | None):
            raise InputError('`where` must map columns to values, such as {"cell_type": "B"}.')
        levels = [*(where or ()), *([runs] if isinstance(runs, str) else [])]
        sheet = formula_table(formula, table, levels)
        named, has_dot = mentions(formula)
        columns = {column for covariate in named for column in covariate.columns}
        serving = [name for name in (*levels, sample_weight) if isinstance(name, str)]
        labels, others = sheet_labels(sheet, columns, has_dot, sample_id, serving)
        runs_of_tables = noted_runs(sheet.frame) if sheet.parts else None
        given = LabelledMatrix(sheet.frame, labels, runs=runs_of_tables, parts=sheet.parts)
        rows = replace(rows_of(given, sample_id, missing), sheet=sheet.frame)
        confounds, weights = _follow(rows, nuisance, sample_weight, runs)
        rows.leave_out("by_where", rows_not_selected(sheet.frame, where or {}))
        if missing == "drop":
            terms = parse(formula, [name for name in others if name not in rows.key_columns]).terms
            used = {name for term in terms for covariate in term for name in covariate.columns}
            lacking = sheet.frame.loc[:, sheet.frame.columns.isin(used)].isna().any(axis=1)
            rows.leave_out("missing", np.flatnonzero(lacking))
            rows.leave_out("missing", rows_with_nan(labels.size, confounds.values, weights))
        frame = sheet.frame.iloc[rows.kept] if rows.left_out else sheet.frame
        weights = checked_problem(np.zeros(len(frame)), sample_weight=rows.in_use(weights)).weights

        options = {
            "intercept": checked_flag(intercept, "intercept"),
            "standardize": standardize,
            "nuisance": confounds._replace(values=rows.in_use(confounds.values), rows=None),
            "sample_weight": weights,
            "tol": tol,
        }
        recipe = _Recipe(formula, frame, others, props, bands, _by_label(penalty_weights), options)
        design = recipe.without(rows.key_columns).design()
        # A term that is only taken away must be spelled right too.
        known = {str(name).casefold() for name in (*sheet.frame, *(k.column for k in sheet.keys))}
        for name in sorted(name for name in columns if name.casefold() not in known):
            check_present(sheet.frame, name)
        design.rows = rows
        design.files = files_among(as_runs(table), as_runs(nuisance), sample_weight, runs)
        return design

    @classmethod
    @documented
    def from_bands(
        cls,
        bands: Mapping[str, Table],
        *,
        intercept: bool = DesignOptions.intercept,
        standardize: bool = DesignOptions.standardize,
        nuisance: Table | Sequence[Table] | None = None,
        sample_weight: Table | None = None,
        penalty_weights: ArrayLike | Mapping[Any, float] | None = None,
        tol: float | None = None,
        sample_id: SampleId = None,
        runs: Table | None = None,
        missing: DesignMissing = DesignOptions.missing,
    ) -> Design:
        """A design of several feature spaces, each of which gets its own penalty.

        Parameters
        ----------
        bands : mapping of name to array, data frame, DataArray or path
            Each is (sample, regressor). Their rows are matched with the first one's.

        Returns
        -------
        Design

        Examples
        --------
        >>> design = fracdask.Design.from_bands({"motion": X[:, :2], "words": X[:, 2:]})
        >>> fracdask.fit_cv(design, Y).band_weight.shape
        (8, 2)
        """
        matrix, rows, found = joined(bands, sample_id, missing)
        settled = len(rows.key_columns)
        confounds, weights = _follow(rows, nuisance, sample_weight, runs)
        assert matrix.columns is not None
        design = cls(
            matrix,
            intercept=intercept,
            standardize=standardize,
            nuisance=confounds._replace(rows=None),
            sample_weight=weights,
            penalty_weights=_by_group(_by_label(penalty_weights), matrix.columns, found.labels),
            tol=tol,
            missing=missing,
        )
        design.bands, rows.left_out = found, design.rows.left_out
        design.rows = replace(rows, key_columns=rows.key_columns[:settled])
        design.files = files_among(*map(as_runs, (*bands.values(), nuisance)), sample_weight, runs)
        return design.with_rows(rows)

    @classmethod
    @documented
    def from_events(
        cls,
        events: Table | Sequence[Table],
        *,
        tr: float,
        volumes: int | Sequence[int],
        hrf: Hrf = "canonical",
        **options: Unpack[DesignKeywords],
    ) -> Design:
        """A design with a column for each trial type: its events, convolved with a response.

        Parameters
        ----------
        hrf : "canonical", array or path, default "canonical"
            An array is the response to one trial, sampled every `tr`.
        **options
            Those of `Design`. It knows its runs.

        Returns
        -------
        Design

        Examples
        --------
        >>> events = {"onset": [4.0, 31.5], "duration": [2, 6], "trial_type": ["face", "house"]}
        >>> fracdask.Design.from_events([events, events], tr=2, volumes=30).shape
        (60, 2)
        """
        design = cls(condition_matrix(events, tr, volumes, hrf), **options)
        design.rows.tr = float(tr)
        design.files = [*design.files, *event_files(events), *files_among(hrf)]
        return design

    def encoded_as(self, encoding: Encoding) -> Design:
        """This formula design with a fit's own levels and centring, for predicting."""
        assert self.covariates is not None
        matrix, problem = encoding.matrix(self.covariates), self.problem
        design = Design(
            LabelledMatrix(matrix.to_numpy(), None, flat_index(matrix.columns)),
            intercept=problem.intercept,
            nuisance=self.nuisance,
            sample_weight=problem.weights,
        )
        used = frozenset(encoding.columns)
        design.rows = replace(self.rows, labels=self.rows.labels.only_using(used))
        design.files = self.files
        return design

    def with_rows(self, rows: Rows) -> Design:
        """This design, less any column that has proved to be its key and any row left out."""
        keys = [name for name in rows.key_columns if name not in self.rows.key_columns]
        design = self._without(keys) if keys else copy(self)
        if len(kept := rows.kept) < self.shape[0]:
            design = design._among(np.searchsorted(self.rows.kept, kept))
        design.rows, design.files = rows, self.files
        return design

    def _among(self, rows: Array) -> Design:
        if self._recipe is not None:  # levels, centring and shares are those of the rows in use
            return self._recipe.among(rows).design()
        design, problem = copy(self), self.problem
        if not problem.weights[rows].any():
            raise InputError("sample_weight is zero for every sample that is not left out.")
        design._factored = []
        design.problem = rows_of_problem(problem, rows)
        if mapping_of(design.problem.matrix) is None:
            design.held_bytes = self.held_bytes + design.problem.matrix.nbytes
        return design

    def _without(self, keys: Collection[Any]) -> Design:
        if self._recipe is not None:
            return self._recipe.without(keys).design()
        if delayed := [key for key in keys if re.search(r"_lag-?\d+$", str(key))]:
            raise InputError(
                f"Column {a_few(delayed)} holds the samples' IDs, which were lagged with the "
                "regressors. Name their column with the `sample_id` of `lagged`."
            )
        is_key, design = self.regressors.isin(keys), copy(self)
        if self.bands is not None:  # the keys are columns of the first band, perhaps renamed
            renamed = [f"{self.bands.names[0]}_{key}" for key in keys]
            is_key = self.regressors.isin([*keys, *renamed]) & (self.bands.of_column == 0)
            design.bands = self.bands._replace(of_column=self.bands.of_column[~is_key])
        kept = np.flatnonzero(~is_key)
        design.regressors, design._factored = self.regressors[kept], []
        problem = self.problem.columns(kept)
        design.problem = replace(problem, matrix=np.ascontiguousarray(problem.matrix))
        return design

    @property
    def samples(self) -> pd.Index | None:
        """The labels of the rows, if they have any."""
        return self.rows.in_use(self.rows.labels.index)

    @property
    def runs(self) -> Array | None:
        """The number of each sample's run: as given, or as `drift` or `lagged` had them."""
        runs = self.rows.in_use(self.rows.known_runs)
        return run_codes(runs, len(runs)) if runs is not None and self.rows.left_out else runs

    def with_nuisance(self, more: np.ndarray) -> Design:
        """This design, with further nuisance in the order of its rows."""
        design, nuisance = copy(self), np.hstack([self.problem.nuisance, self.rows.in_use(more)])
        precision = np.append(self.problem.nuisance_precision, np.full(more.shape[1], EPS64))
        design.problem = replace(self.problem, nuisance=nuisance, nuisance_precision=precision)
        design._factored = []
        if self._recipe is not None:
            options = self._recipe.options | {"nuisance": design.nuisance}
            design._recipe = self._recipe._replace(options=options)
        return design

    @property
    def nuisance(self) -> LabelledMatrix:
        return LabelledMatrix(self.problem.nuisance, precision=self.problem.nuisance_precision)

    def with_lags(self, lags: Sequence[int], **options: Any) -> Design:
        """Delayed within its runs, before any sample with a gap is left out."""
        problem = self.problem
        values, confounds, weights = problem.matrix, self.nuisance, problem.weights
        if self._with_gaps is not None:
            given, confounds, weights = self._with_gaps
            values = real_array(given.values, "design").reshape(self.rows.labels.size, -1)
            if given.columns is not None:
                values = values[:, given.columns.get_indexer(self.regressors)]
        matrix = LabelledMatrix(values, self.rows.dated(), self.regressors, problem.precision)
        paired = {"nuisance": confounds._replace(rows=None), "sample_weight": weights}
        options |= paired | {"sample_id": False, "runs": None}
        design = Design(lagged(matrix, lags, self.rows.runs), **options)
        design.files = self.files
        if self.bands is not None:
            design.bands = Bands.of(np.repeat(self.bands.labels, len(lags)))
        labels, left_out = self.rows.labels.only_using(()), design.rows.left_out
        design.rows = replace(self.rows, labels=labels, key_columns=(), left_out=left_out)
        return design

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

    @property
    def factors(self) -> Factors:
        if not self._factored:
            self._factored.append(factor(self.problem))
        return self._factored[0]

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
            **counted(self.rows.left_out, self.rows.labels),
            "tol": "default" if problem.tol is None else problem.tol,
            **(
                {}
                if self.encoding is None
                else {"formula": self.formula, "encoding": self.encoding.to_json()}
            ),
        }

    def __repr__(self) -> str:
        return f"<Design: {self.shape[0]} samples × {self.shape[1]} regressors>"


class _Recipe(NamedTuple):
    """A formula's design is made again if a column that its dot took in proves to be the key."""

    formula: str
    table: pd.DataFrame
    dot: list[str]
    props: Any
    bands: Any
    penalty_weights: Any
    options: dict[str, Any]

    def without(self, keys: Collection[Any]) -> _Recipe:
        return self._replace(dot=[name for name in self.dot if name not in keys])

    def among(self, rows: Array) -> _Recipe:
        nuisance, weights = self.options["nuisance"], self.options["sample_weight"]
        if nuisance.values is not None:
            nuisance = nuisance._replace(values=np.asarray(nuisance.values)[rows])
        options = self.options | {"nuisance": nuisance, "sample_weight": weights[rows]}
        return self._replace(table=self.table.iloc[rows], options=options)

    def design(self) -> Design:
        parsed = parse(self.formula, self.dot)
        parsed = parsed._replace(intercept=parsed.intercept and self.options["intercept"])
        encoding = Encoding.learn(parsed, self.table, self.props, self.options["sample_weight"])
        matrix = encoding.matrix(self.table)
        names = flat_index(matrix.columns)
        options: dict[str, Any] = {**self.options, "intercept": parsed.intercept}
        design = Design(
            LabelledMatrix(matrix.to_numpy(), None, names, encoding.precision(self.table)),
            **options,
            penalty_weights=_by_group(self.penalty_weights, names, encoding.term_names()),
        )
        constraints = encoding.constraints(self.table, design.problem.weights)
        design.problem = replace(design.problem, constraints=constraints)
        design.formula, design.encoding, design.covariates = self.formula, encoding, self.table
        design._recipe, design.bands = self, of_terms(self.bands, encoding.term_names())
        return design


def _follow(rows: Rows, nuisance: Any, sample_weight: Any, runs: Any) -> tuple[LabelledMatrix, Any]:
    """The nuisance and the weights in the order of the rows, which also learn their runs."""
    if runs is not None:
        rows.runs = run_codes(rows.vector(runs, "runs", are_labels=True), rows.labels.size)
    return gathered(nuisance, rows), rows.vector(sample_weight, "sample_weight")


def _by_label(weights: Any) -> Any:
    if hasattr(weights, "to_series"):
        weights = weights.to_series()
    if isinstance(weights, pd.Series) and not is_positional(weights.index):
        return weights.to_dict()
    return weights


def _by_group(weights: Any, names: pd.Index, groups: Any) -> Any:
    """A term's or a band's weight stands for each of its columns that has none of its own."""
    if not isinstance(weights, Mapping):
        return weights
    terms = dict(zip(names, groups, strict=True))
    of_terms = {name: weights[term] for name, term in terms.items() if term in weights}
    return of_terms | {name: w for name, w in weights.items() if name not in terms.values()}


DesignLike = Design | Table


def as_design(design: DesignLike) -> Design:
    return design if isinstance(design, Design) else Design(design)
