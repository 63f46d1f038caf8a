"""Outer folds, and the inner folds of each one's training rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fracdask.design.design import Design
from fracdask.design.mapped import rows_of_problem
from fracdask.design.splits import (
    MOST_FOLDS,
    Splits,
    among_rows_in_use,
    checked_splits,
    refuse_cut_groups,
)
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.cv.scores import MSE
from fracdask.numerics.factor.problem import Problem


class Folds(NamedTuple):
    """What decides them, at both levels."""

    groups: Array | None
    runs: Array
    seed: int | None

    def among(self, rows: Array) -> "Folds":
        groups = None if self.groups is None else np.asarray(self.groups)[rows]
        return Folds(groups, self.runs[rows], self.seed)

    def splits(self, cv: Any, problem: Problem, scoring: str) -> Splits:
        seed = self.seed if is_count(cv) else None
        if cv is None and self.groups is None and seed is None and len(np.unique(self.runs)) == 2:
            halves = checked_splits(2, None, problem, scoring, self.runs)
            if halves.description.endswith("each run"):
                return halves
        return checked_splits(cv, self.groups, problem, scoring, self.runs, seed)


def is_count(cv: Any) -> bool:
    return cv is None or isinstance(cv, int | np.integer)


def outer_splits(outer: Any, design: Design, folds: Folds) -> Splits:
    problem, groups = design.problem, folds.groups
    if isinstance(outer, str):
        if outer != "loo" or groups is not None or problem.samples > MOST_FOLDS:
            raise InputError(
                "outer must be a number of folds, a splitter, a list of splits or, for up to "
                f'{MOST_FOLDS:,} samples without `groups`, "loo".'
            )
        rows = np.arange(len(problem.weights))
        alone = [(np.delete(rows, row), rows[[row]]) for row in np.flatnonzero(problem.weights)]
        return Splits("folds", alone, f"{len(alone)}, one for each sample")
    is_listed = not (is_count(outer) or hasattr(outer, "split"))
    try:
        own = folds._replace(groups=None) if is_listed else folds
        found = own.splits(among_rows_in_use(outer, design.rows), problem, MSE)
    except InputError as error:
        raise InputError(f"For `outer`: {error}") from None
    if is_listed and groups is not None:
        refuse_cut_groups(found.listed, groups, problem.weights, "`outer`")
    tested = np.concatenate([test for _, test in found.listed])
    if len(np.unique(tested)) < len(tested):
        raise InputError(
            "`outer` tests some samples more than once, so they would have several predictions. "
            "Give folds whose test sets do not overlap."
        )
    return found


def inner_splits(
    cv: Any, design: Design, outer: list[Split], folds: Folds, scoring: str
) -> list[Splits]:
    if not (is_count(cv) or isinstance(cv, str) or hasattr(cv, "split")):
        raise InputError(
            "cv cannot be a list here, since each outer fold trains on other rows. Give a number "
            "of folds or a splitter, and list the outer folds as `outer`."
        )
    found = []
    for fold, (train, _) in enumerate(outer):
        try:
            found.append(
                folds.among(train).splits(cv, rows_of_problem(design.problem, train), scoring)
            )
        except InputError as error:
            raise InputError(f"In the training rows of outer fold {fold}: {error}") from None
    return found


def is_recentred(design: Design) -> bool:
    """Whether a formula's matrix or constraints depend on the rows that it is fitted on."""
    return design.encoding is not None and any(len(term) > 1 for term in design.encoding.terms)


def encoded_for(design: Design, train: Array) -> Problem:
    """All rows, with a formula's means and shares taken from the training rows."""
    problem, encoding, table = design.problem, design.encoding, design.covariates
    if encoding is None or table is None or not is_recentred(design):
        return problem
    weights = np.bincount(train, problem.weights[train], len(problem.weights))
    encoding = encoding.centred_on(table, weights)
    matrix = np.ascontiguousarray(encoding.matrix(table))
    return replace(problem, matrix=matrix, constraints=encoding.constraints(table, weights))
