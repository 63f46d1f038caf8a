"""From the arguments of `fit` to a job."""

import math
from typing import Any

import numpy as np

from fracdask.design.design import Design, as_design
from fracdask.io.opening import open_targets
from fracdask.io.source import Coordinate
from fracdask.jobs import Job
from fracdask.numerics.arrays import precision_of
from fracdask.operations.fit import Fit
from fracdask.operations.model import Levels, checked_choice, checked_levels
from fracdask.operations.ridge import RidgeOperation

MOST_NAMED_COLLINEAR = 100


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
    ) -> None:
        self.levels = levels
        self.model = {
            "penalty": checked_choice(penalty, "penalty", "ridge"),
            "keep": checked_choice(keep, "keep", "coef", "scores"),
            "missing": checked_choice(missing, "missing", "flag", "raise"),
        }
        self.design: Design = as_design(design)
        self.targets = open_targets(targets, storage_options=storage_options)
        self.aligned = self.targets.align(self.design.shape[0], self.design.samples)

    def shared_fields(self) -> dict[str, Any]:
        """The fields of a `RidgeOperation`. This factors the design."""
        return {
            "factors": self.design.factors,
            "levels": self.levels,
            "keep": self.model["keep"],
            "dtype": result_dtype(self.targets.dtype),
            "precision": precision_of(self.targets.dtype),
        }

    def job(self, name: str, build: Any, **options: Any) -> Job:
        levels, targets = self.levels, self.targets
        coords = {
            levels.dim: Coordinate((levels.dim,), levels.values),
            **self.aligned.coords,
            "regressor": Coordinate(("regressor",), self.design.regressors),
        }
        attrs = {
            "operation": name,
            # JSON has no infinity.
            f"{levels.dim}s": [v if math.isfinite(v) else "inf" for v in levels.values.tolist()],
            **self.model,
            **options,
            **self.design.describe(),
            **targets.describe(self.aligned),
        }
        readers = [self.aligned.columns]
        return Job(build, readers, coords, attrs, targets.source.locations, self._describe)

    def _describe(self, operation: RidgeOperation) -> dict[str, Any]:
        factors = operation.factors
        collinear = self.design.regressors[factors.collinear[:MOST_NAMED_COLLINEAR]]
        return {
            "rank": len(factors.rates),
            "condition_number": factors.condition_number,
            "collinear_regressors": ", ".join(map(str, collinear)),
        }


def result_dtype(stored: np.dtype) -> str:
    return "float32" if np.result_type(stored, np.float32) == np.float32 else "float64"


def fit_job(design: Any, targets: Any, *, fractions: Any, alphas: Any, **model: Any) -> Job:
    fitting = Fitting(design, targets, checked_levels(fractions, alphas), **model)
    return fitting.job("fit", lambda: Fit(**fitting.shared_fields()))
