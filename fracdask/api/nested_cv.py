"""`nested_cv`: a score that no choice has seen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fracdask.aliases import BandWeights, Folds, Table
from fracdask.api.bands import BandedStudy
from fracdask.api.fit_cv import check_method
from fracdask.api.fitted import sample_coordinates
from fracdask.api.study import Study, path_fields
from fracdask.design import nesting
from fracdask.design.design import Design, DesignLike
from fracdask.design.mapped import rows_of_problem
from fracdask.design.splits import Splits
from fracdask.digests import digest
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array
from fracdask.numerics.bands.weights import candidate_problem, survey
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.cv.yardstick import without_regressors
from fracdask.numerics.factor.factors import Factors, factor
from fracdask.numerics.factor.memory import Footprint
from fracdask.numerics.factor.pieces import column_spans, part_of
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.factor.shared import SharedFactors
from fracdask.numerics.kernel import Workload
from fracdask.numerics.ridge.methods import cheapest
from fracdask.operations.cross_validate import CrossValidate
from fracdask.operations.levels import Levels, checked_levels
from fracdask.operations.nested import Nested, OuterFold
from fracdask.options import (
    CvOptions,
    Join,
    JoinOptions,
    Missing,
    ModelOptions,
    NestedKeep,
    NestedOptions,
    Penalty,
    RunKeywords,
    Scoring,
    Select,
)
from fracdask.run.execution import run_job
from fracdask.run.job import Job, Samples, Search, without_clashes
from fracdask.targets.open import TargetsLike
from fracdask.targets.source import Coordinate


@documented
def nested_cv(
    design: DesignLike,
    targets: TargetsLike,
    *,
    outer: Folds | None = None,
    keep: NestedKeep = NestedOptions.keep,
    fractions: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    penalty: Penalty = ModelOptions.penalty,
    missing: Missing = ModelOptions.missing,
    band_weights: BandWeights | None = None,
    cv: Folds | None = None,
    groups: Table | None = None,
    shuffle_seed: int | None = None,
    scoring: Scoring = CvOptions.scoring,
    select: Select = CvOptions.select,
    per_target: bool = CvOptions.per_target,
    join: Join = JoinOptions.join,
    **run: Unpack[RunKeywords],
) -> xr.Dataset:
    """Score `fit_cv` on samples that it has not seen, by holding out each outer fold in turn.

    Parameters
    ----------
    keep : {"scores", "predictions"}, default "scores"
        "predictions" also keeps each sample's prediction from the fold that held it out.

    Returns
    -------
    xarray.Dataset
        `r2`, `correlation` and `mse` (target) of all the predictions together, with the coordinate
        `status`; `best_fraction` (fold, target); with bands, `band_weight` (fold, target, band);
        and any `prediction` (sample, target).

    Examples
    --------
    >>> honest = fracdask.nested_cv(X, Y)
    >>> honest.best_fraction.shape, honest.r2.median().item() > 0.3
    ((5, 8), True)
    """
    NestedOptions(keep=keep)
    model = ModelOptions(penalty=penalty, keep="scores", missing=missing)
    choice = CvOptions(scoring=scoring, select=select, per_target=per_target)
    levels = checked_levels(fractions, alphas, per_target)
    study = Study(design, targets, levels, model, join, run.get("storage_options"), groups)
    if shuffle_seed is not None and not (nesting.is_count(outer) or nesting.is_count(cv)):
        raise InputError("shuffle_seed has no effect on these folds. Give a number of folds.")
    folds = nesting.Folds(study.groups, study.runs, shuffle_seed)
    outside = nesting.outer_splits(outer, study.design, folds)
    inside = nesting.inner_splits(cv, study.design, outside.listed, folds, scoring)
    for own in inside:
        check_method(own.method, len(own.listed), penalty, select)
    whole_path = per_target and fractions is None and alphas is None
    options = choice.attributes() | {"whole_path": int(whole_path)}
    weights = _candidates(study, outside.listed, band_weights)
    stored = study.aligned.columns.source.dtype
    parts = Parts(
        study.design,
        outside.listed,
        inside,
        weights,
        model,
        levels,
        stored,
        study.workload,
        options,
    )
    described = {
        "keep": keep,
        "outer": len(outside.listed),
        "folds": f"outer: {outside.description}; inner: {inside[0].description}",
        "groups": int(groups is not None),
        "splits_digest": digest(outside.listed, [own[:2] for own in inside], weights),
    }
    return run_job(_job(study, parts.sharing(), keep, options | described), **run)


def _candidates(study: Study, outer: Sequence[Split], given: Any) -> Array:
    """(fold, candidate, band). The default search scales the bands by the training rows."""
    if study.design.bands is None and given is None:
        return np.zeros((len(outer), 1, 0))
    banded, found = BandedStudy(study), []
    for train, _ in outer:
        problem = rows_of_problem(nesting.encoded_for(study.design, train), train)
        variances = np.bincount(banded.bands.of_column, survey(problem)[0])
        found.append(banded.candidates("search" if given is None else given, variances))
    return np.array(found)


@dataclass(frozen=True)
class Parts:
    """Makes the `OuterFold` of each candidate and fold, here or on a worker."""

    design: Design
    outer: Sequence[Split]
    inner: Sequence[Splits]
    weights: Array
    model: ModelOptions
    levels: Levels
    stored: np.dtype
    workload: Workload
    options: Mapping[str, Any]
    shared: SharedFactors | None = None

    def sharing(self) -> Parts:
        """With one run held out at each level, two outer folds train on the same runs."""
        is_alike = (self.weights == self.weights[0]).all() and not nesting.is_recentred(self.design)
        if not (is_alike and self.inner[0].listed and self.model.penalty == "ridge"):
            return self
        first = rows_of_problem(self.design.problem, self.outer[0][0])
        if cheapest(first, self.inner[0].listed, self.workload) != "partial fractions":
            return self  # its inner folds come from one factoring
        both = zip(self.outer, self.inner, strict=True)
        shared = SharedFactors(rows[train] for (rows, _), own in both for train, _ in own.listed)
        return replace(self, shared=shared) if shared.uses else self

    def problem(self, fold: int, candidate: int) -> Problem:
        """Of all rows."""
        problem, bands = nesting.encoded_for(self.design, self.outer[fold][0]), self.design.bands
        if bands is None:
            return problem
        return candidate_problem(problem, self.weights[fold, candidate, bands.of_column])

    def __call__(self, samples: Samples, number: int) -> OuterFold:
        candidate, fold = divmod(number, len(self.outer))
        (train, test), (method, splits, _) = self.outer[fold], self.inner[fold]
        whole = self.problem(fold, candidate)
        problem = rows_of_problem(whole, train)
        factors = factor(problem)
        # Ridge predicts straight from its components, which spares it the coefficients.
        is_direct = self.model.penalty == "ridge" and self.model.missing != "drop"
        is_direct = is_direct and len(factors.rates) > 0
        model = self.model if is_direct else replace(self.model, keep="coef")
        fields = path_fields(model, self.levels, self.stored, problem, factors)
        fields |= {
            **self.options,
            "keep": "compact" if is_direct else "coef",
            "with_top_score": True,
        }
        with self.shared.serving(train, candidate) if self.shared else nullcontext():
            inner = CrossValidate.of(problem, method, splits, self.workload, **fields)
        if not is_direct:
            return OuterFold(inner, whole.matrix[test].T.astype(float))
        return OuterFold(inner, _image(factors, whole, test).astype(inner.working_kernel.dtype))


def _image(factors: Factors, problem: Problem, test: Array) -> Array:
    """(m, test): each component's prediction, about the training rows' mean."""
    coef_map, means = factors.storable_map("float64"), factors.confounds.matrix_means
    image = np.zeros((len(factors.rates), len(test)))
    for span in column_spans(problem.matrix):
        image += (
            coef_map[:, span] @ (part_of(problem.matrix, slice(None), span)[test] - means[span]).T
        )
    return image


def _job(study: Study, parts: Parts, keep: str, attrs: Mapping[str, Any]) -> Job:
    problem, bands, (folds, count, _) = (
        study.design.problem,
        study.design.bands,
        parts.weights.shape,
    )
    fold = int(np.argmax([len(train) for train, _ in parts.outer]))
    widths = [0] if bands is None else (parts.weights[fold] > 0) @ np.bincount(bands.of_column)
    candidate = int(np.argmax(widths))
    tested = np.concatenate([test for _, test in parts.outer])
    scored = replace(
        problem, weights=np.bincount(tested, problem.weights[tested], len(problem.weights))
    )

    def whole(_: Samples, example: OuterFold, are_held: bool) -> Nested:
        return Nested.like(
            example,
            splits=tuple(parts.outer),
            scored=without_regressors(scored),
            weights=parts.weights,
            keep=keep,
            stored=parts.stored.name,
            are_held=are_held,
        )

    def footprint(_: Samples) -> Footprint:
        largest = rows_of_problem(parts.problem(fold, candidate), parts.outer[fold][0])
        own = study.footprint(Samples(largest, parts.inner[fold].listed))
        rank, (samples, columns) = min(largest.matrix.shape), largest.matrix.shape
        waiting = 0 if parts.shared is None else len(parts.shared.uses) // 2 + folds
        return own.then(Footprint(8 * waiting * rank * (columns + samples * (samples < 2 * rank))))

    search = Search(folds * count, candidate * folds + fold, parts, whole, bool(parts.shared))
    dims = {"fold": pd.RangeIndex(folds)} | ({} if bands is None else {"band": bands.names})
    coords = without_clashes(study.aligned.coords, dims)
    coords |= {dim: Coordinate((dim,), labels) for dim, labels in dims.items()}
    return replace(
        study.job("nested_cv", search, options=attrs),
        coords=coords | (sample_coordinates(study.design) if keep == "predictions" else {}),
        summable=False,
        describe=lambda _: {},
        footprint=footprint,
        smaller='Use keep="scores"',
    )
