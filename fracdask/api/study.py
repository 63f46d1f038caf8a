"""From the arguments of `fit` and `fit_cv` to a job."""

import math
from typing import Any

import numpy as np

from fracdask.design.checks import checked_flag
from fracdask.design.design import Design, as_design
from fracdask.design.splits import checked_splits
from fracdask.digests import digest
from fracdask.errors import InputError
from fracdask.labels.selections import order_mark
from fracdask.numerics.arrays import precision_of, result_dtype
from fracdask.numerics.cv.folds import Split, factor_folds
from fracdask.numerics.cv.scores import SCORINGS
from fracdask.numerics.factor.factors import Problem, factor
from fracdask.numerics.lasso.system import LassoSystem
from fracdask.operations.cross_validate import CrossValidate
from fracdask.operations.fit import Fit
from fracdask.operations.model import Levels, checked_choice, checked_levels
from fracdask.operations.path import PathOperation, alphas_fit_float32
from fracdask.run.job import Job
from fracdask.run.routes.direct import Samples
from fracdask.targets.open import open_targets
from fracdask.targets.source import Coordinate

MOST_NAMED_COLLINEAR = MOST_SINGULAR_VALUES = 100


class Fitting:
    """A design, targets and a model that have been checked against each other."""

    def __init__(
        self,
        design: Any,
        targets: Any,
        levels: Levels,
        penalty: str,
        keep: str,
        missing: str,
        storage_options: Any,
        groups: Any = None,
    ) -> None:
        self.levels = levels
        self.model = {
            "penalty": checked_choice(penalty, "penalty", "ridge", "lasso"),
            "keep": checked_choice(keep, "keep", "coef", "compact", "scores"),
            "missing": checked_choice(missing, "missing", "flag", "drop", "raise"),
        }
        if (keep, missing) == ("compact", "drop"):
            raise InputError(
                'missing="drop" gives targets their own bases, which keep="compact" cannot store. '
                'Use keep="coef".'
            )
        if (keep, penalty) == ("compact", "lasso"):
            raise InputError(
                'The lasso has no rotated solution for keep="compact". Use keep="coef".'
            )
        given = as_design(design)
        rows = given.rows.copy()
        self.groups = rows.vector(groups, "groups", are_labels=True)
        self.targets = open_targets(targets, storage_options=storage_options)
        self.aligned = self.targets.align(rows)
        self.design: Design = given.with_rows(rows)

    def shared_fields(self, problem: Problem) -> dict[str, Any]:
        """The fields of a `PathOperation`. This factors the design, or its condensed rows."""
        stored = self.aligned.columns.source.dtype
        factors = self.design.factors if problem is self.design.problem else factor(problem)
        return {
            "factors": factors,
            "lasso": LassoSystem.of(problem) if self.model["penalty"] == "lasso" else None,
            "levels": self.levels,
            "keep": self.model["keep"],
            "dtype": result_dtype(stored) if alphas_fit_float32(factors) else "float64",
            "precision": precision_of(stored),
            "problem": problem if self.model["missing"] == "drop" else None,
        }

    def job(self, name: str, build: Any, splits: list[Split], **options: Any) -> Job:
        levels, targets, regressors = self.levels, self.targets, self.design.regressors
        coords = {
            levels.dim: Coordinate((levels.dim,), levels.values),
            **self.aligned.coords,
            "regressor": Coordinate(("regressor",), regressors, order_mark(regressors)),
        }
        if (encoding := self.design.encoding) is not None:
            coords["term"] = Coordinate(("regressor",), np.array(encoding.term_names(), object))
        attrs = {
            "operation": name,
            # JSON has no infinity.
            f"{levels.dim}s": [v if math.isfinite(v) else "inf" for v in levels.values.tolist()],
            **self.model,
            **options,
            **self.design.describe(),
            **self.aligned.attrs,
        }
        return Job(
            build,
            Samples(self.design.problem, splits),
            coords,
            attrs,
            aligned=self.aligned,
            condensable=self.model["missing"] != "drop" and options.get("cv") != "loo",
            locations=targets.locations,
            named=targets.are_files,
            describe=self._describe,
            design_bytes=self.design.held_bytes,
        )

    def _describe(self, operation: PathOperation) -> dict[str, Any]:
        factors = operation.factors
        values = np.sqrt(factors.alpha_unit / factors.rates[factors.unpenalised :])
        collinear = self.design.regressors[factors.collinear[:MOST_NAMED_COLLINEAR]]
        return {
            "rank": len(factors.rates),
            "condition_number": factors.condition_number,
            "singular_values": values[
                np.unique(
                    np.linspace(0, len(values) - 1, min(len(values), MOST_SINGULAR_VALUES)).astype(
                        int
                    )
                )
            ].tolist(),
            "collinear_regressors": ", ".join(map(str, collinear)),
        }


def fit_job(design: Any, targets: Any, *, fractions: Any, alphas: Any, **model: Any) -> Job:
    fitting = Fitting(design, targets, checked_levels(fractions, alphas), **model)
    return fitting.job("fit", lambda samples: Fit(**fitting.shared_fields(samples.problem)), [])


def fit_cv_job(
    design: Any,
    targets: Any,
    *,
    fractions: Any,
    alphas: Any,
    cv: Any,
    groups: Any,
    shuffle_seed: int | None,
    scoring: str,
    select: str,
    per_target: bool,
    **model: Any,
) -> Job:
    per_target = checked_flag(per_target, "per_target")
    options: dict[str, Any] = {
        "scoring": checked_choice(scoring, "scoring", *SCORINGS),
        "select": checked_choice(select, "select", "best", "1se"),
        "per_target": int(per_target),
        "whole_path": int(per_target and fractions is None and alphas is None),
    }
    levels = checked_levels(fractions, alphas, per_target)
    fitting = Fitting(design, targets, levels, **model, groups=groups)
    problem = fitting.design.problem
    runs = fitting.aligned.run_of if fitting.design.runs is None else fitting.design.runs
    method, listed, how = checked_splits(cv, fitting.groups, problem, scoring, runs, shuffle_seed)
    is_lasso = model["penalty"] == "lasso"
    if is_lasso and method != "folds":
        raise InputError(f'The lasso has no closed form for cv="{method}". Give a number of folds.')
    if select == "1se" and (method == "gcv" or len(listed) == 1):
        cause = 'cv="gcv"' if method == "gcv" else "a single split"
        raise InputError(
            f'select="1se" needs a standard error, which {cause} does not give. Use "best".'
        )

    def build(samples: Samples) -> CrossValidate:
        rows = samples.problem
        shared = fitting.shared_fields(rows)
        folds = factor_folds(
            rows, shared["factors"], samples.splits, scoring == "correlation", is_lasso
        )
        return CrossValidate(**shared, method=method, folds=folds, **options)

    described = {
        "cv": len(listed) or method,
        "folds": how,
        "groups": int(groups is not None),
        "splits_digest": digest(listed),
    }
    return fitting.job("fit_cv", build, listed, **described, **options)
