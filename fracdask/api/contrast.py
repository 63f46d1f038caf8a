"""`contrast`: a least-squares estimate, and its test."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import xarray as xr

from fracdask.aliases import Contrast, Table
from fracdask.api.study import Study
from fracdask.design.contrasts import described, weights_of
from fracdask.design.design import DesignLike
from fracdask.design.runs import rows_of_runs
from fracdask.design.splits import group_codes
from fracdask.digests import digest
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array, precision_of
from fracdask.numerics.significance.least_squares import LeastSquares, loadings_of
from fracdask.operations.contrast import TTest
from fracdask.operations.levels import Levels
from fracdask.options import Join, JoinOptions, Missing, ModelOptions, RunKeywords
from fracdask.run.execution import run_job
from fracdask.run.job import Samples
from fracdask.targets.open import TargetsLike

# Groups count as fewer if they give less than this share of their degrees of freedom.
UNBALANCED = 0.5


@documented
def contrast(
    design: DesignLike,
    targets: TargetsLike,
    *,
    of: Contrast,
    groups: Table | None,
    missing: Missing = ModelOptions.missing,
    join: Join = JoinOptions.join,
    **run: Unpack[RunKeywords],
) -> xr.Dataset:
    """Estimate a coefficient or contrast by least squares, and test it against 0.

    Parameters
    ----------
    groups : array, series, path, column of the formula's table, or None
        None says that the samples are independent. Labels, such as runs or donors, say that only
        the groups are, and give a leave-one-group-out standard error.

    Returns
    -------
    xarray.Dataset
        `estimate`, `se`, `t`, `df`, the two-sided `p_value`, `q_value` and `status` (target).

    Examples
    --------
    >>> tested = fracdask.contrast(X, Y, of={0: 1, 1: -1}, groups=None)
    >>> tested.df.values[0].item(), int((tested.q_value < 0.05).sum()) > 0
    (56.0, True)
    """
    least_squares, model = Levels("fraction", np.ones(1)), ModelOptions(missing=missing)
    study = Study(design, targets, least_squares, model, join, run.get("storage_options"), groups)
    own, problem = study.design, study.design.problem
    weights, offset = weights_of(of, own)
    members = _members(study.groups, problem.weights)
    name = described(own, weights, offset)

    def build(_: Samples) -> TTest:
        factors, loadings = own.factors, loadings_of(problem, own.factors, weights, offset)
        if loadings is None:
            raise InputError(
                f"The design cannot estimate {name}: its columns are constant, fixed by the "
                "constraints, or made up of other columns or the nuisance. Test a difference "
                "between such columns, or remove those that repeat them."
            )
        solver = LeastSquares(factors.whole_basis(), loadings, tuple(members.values()))
        complete = solver.subsets(problem.weights[None] > 0)
        if not complete.is_estimable.all():
            needed = list(members)[np.argmin(complete.is_estimable[0, 1:])]
            raise InputError(
                f"Without the group {str(needed)!r}, the design cannot estimate {name}, so it has "
                "no standard error across groups. Each level needs at least two groups."
            )
        if factors.spare_samples < 1:
            raise InputError(
                "Least squares fits every sample exactly, which leaves nothing to test against. "
                "Use fewer regressors."
            )
        precision = precision_of(study.aligned.columns.source.dtype)
        settings = problem.intercept, offset, precision, missing == "drop"
        effective = solver.effective_df(complete)
        most_df = effective if effective < UNBALANCED * (len(members) - 1) else np.inf
        return TTest(solver, factors.root_weights, *settings, tuple(complete), most_df)

    options = {"of": name, "groups": len(members), "groups_digest": digest(list(members.values()))}
    job = study.job("contrast", build, options=options)
    unused = ("keep", "penalty", "fractions")
    attrs = {key: value for key, value in job.attrs.items() if key not in unused}
    job = replace(
        job, coords=study.aligned.coords, attrs=attrs, summable=False, smaller="Use a mask"
    )
    return run_job(replace(job, describe=lambda _: study.describe(own.factors)), **run)


def _members(groups: Any, weights: Array) -> dict[Any, Array]:
    if groups is None:
        return {}
    group_codes(groups, len(weights))
    members = {name: rows for name, rows in rows_of_runs(groups).items() if weights[rows].any()}
    if len(members) < 2:
        raise InputError("Only one group has any weight. Give at least two.")
    return members
