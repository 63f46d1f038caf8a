"""What the fitting functions share: a design and targets that were checked against each other."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fracdask.aliases import Table
from fracdask.design.bands import features_and_lags
from fracdask.design.design import Design, DesignLike, as_design
from fracdask.design.files import files_among
from fracdask.errors import InputError
from fracdask.labels.selections import order_mark
from fracdask.numerics.arrays import Array, precision_of, result_dtype
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.factor.factors import Factors, factor
from fracdask.numerics.factor.memory import Footprint
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.kernel import Kernel, Workload
from fracdask.numerics.lasso.kernel import LassoKernel
from fracdask.numerics.ridge.kernel import RidgeKernel
from fracdask.operations.base import Operation
from fracdask.operations.levels import Levels
from fracdask.operations.path import alphas_fit_float32
from fracdask.options import ModelOptions, StorageOptions
from fracdask.run.job import Job, Samples, Search
from fracdask.targets.open import TargetsLike, open_targets
from fracdask.targets.source import Coordinate

KERNELS: dict[str, type[Kernel]] = {"ridge": RidgeKernel, "lasso": LassoKernel}
MOST_NAMED_COLLINEAR = MOST_SINGULAR_VALUES = 100


def path_fields(
    model: ModelOptions, levels: Levels, stored: np.dtype, problem: Problem, factors: Factors
) -> dict[str, Any]:
    kernel = KERNELS[model.penalty].of(problem, factors, precision_of(stored))
    is_only_scored = model.keep == "scores" and model.missing != "drop"
    return {
        "kernel": kernel.without_coefficients() if is_only_scored else kernel,
        "levels": levels,
        "keep": model.keep,
        "dtype": result_dtype(stored) if alphas_fit_float32(factors) else "float64",
        "problem": problem if model.missing == "drop" else None,
    }


class Study:
    def __init__(
        self,
        design: DesignLike,
        targets: TargetsLike,
        levels: Levels,
        model: ModelOptions,
        join: str,
        storage_options: StorageOptions,
        groups: Table | None = None,
    ) -> None:
        self.levels, self.model = levels, model
        if (model.keep, model.missing) == ("compact", "drop"):
            raise InputError(
                'missing="drop" gives targets their own bases, which keep="compact" cannot store. '
                'Use keep="coef".'
            )
        if (model.keep, model.penalty) == ("compact", "lasso"):
            raise InputError(
                'The lasso has no rotated solution for keep="compact". Use keep="coef".'
            )
        given = as_design(design)
        self.files = [*given.files, *files_among(groups)]
        rows = given.rows.for_join(join)
        is_coordinate = not rows.knows(groups)
        labels = None if is_coordinate else rows.vector(groups, "groups", are_labels=True)
        self.targets = open_targets(targets, storage_options=storage_options)
        self.aligned = self.targets.align(rows, join)
        self.groups = (
            self.aligned.coordinate(str(groups), "groups") if is_coordinate else rows.in_use(labels)
        )
        self.design: Design = given.with_rows(rows)

    @property
    def runs(self) -> Array:
        return self.aligned.runs_beside(self.design.rows)

    @property
    def workload(self) -> Workload:
        columns = self.aligned.columns
        return Workload(columns.targets, result_dtype(columns.source.dtype))

    def footprint(self, samples: Samples) -> Footprint:
        kernel = KERNELS[self.model.penalty]
        return kernel.footprint(samples.problem, samples.splits, self.workload)

    def fields(self, problem: Problem) -> dict[str, Any]:
        """Those of a `PathOperation`. This factors the design, or its summed rows."""
        factors = self.design.factors if problem is self.design.problem else factor(problem)
        stored = self.aligned.columns.source.dtype
        return path_fields(self.model, self.levels, stored, problem, factors)

    def job(
        self,
        name: str,
        build: Callable[[Samples], Operation] | Search,
        splits: Sequence[Split] = (),
        options: Mapping[str, Any] = {},
    ) -> Job:
        levels, targets, regressors = self.levels, self.targets, self.design.regressors
        coords = {
            levels.dim: Coordinate((levels.dim,), levels.values),
            **self.aligned.coords,
            "regressor": Coordinate(("regressor",), regressors, order_mark(regressors)),
        }
        if (encoding := self.design.encoding) is not None:
            coords["term"] = Coordinate(("regressor",), np.array(encoding.term_names(), object))
        if found := features_and_lags(regressors, self.design.bands):
            for label, values in zip(("feature", "lag"), found, strict=True):
                free = f"regressor_{label}" if label in coords else label
                coords[free] = Coordinate(("regressor",), values)
        attrs = {
            "operation": name,
            # JSON has no infinity.
            f"{levels.dim}s": [v if math.isfinite(v) else "inf" for v in levels.values.tolist()],
            **self.model.attributes(),
            **options,
            **self.design.describe(),
            **self.aligned.attrs,
        }
        return Job(
            build,
            Samples(self.design.problem, list(splits)),
            coords,
            attrs,
            aligned=self.aligned,
            summable=self.model.missing != "drop" and options.get("cv") != "loo",
            locations=targets.locations,
            named=targets.are_files,
            describe=lambda operation: self.describe(operation.factors),
            files=self.files,
            footprint=self.footprint,
            design_bytes=self.design.held_bytes,
        )

    def describe(self, factors: Factors) -> dict[str, Any]:
        values = np.sqrt(factors.alpha_unit / factors.rates[factors.unpenalised :])
        shown = np.linspace(0, len(values) - 1, min(len(values), MOST_SINGULAR_VALUES))
        collinear = self.design.regressors[factors.collinear[:MOST_NAMED_COLLINEAR]]
        return {
            "rank": len(factors.rates),
            "condition_number": factors.condition_number,
            "singular_values": values[np.unique(shown.astype(int))].tolist(),
            "collinear_regressors": ", ".join(map(str, collinear)),
        }
