"""`fit_cv`: the solution that cross-validation chooses."""

from __future__ import annotations

from typing import Unpack

import xarray as xr
from numpy.typing import ArrayLike

from fracdask.aliases import BandWeights, Folds, Table
from fracdask.api.bands import BandedStudy
from fracdask.api.study import Study
from fracdask.design.design import DesignLike
from fracdask.design.splits import among_rows_in_use, checked_splits
from fracdask.digests import digest
from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.operations.cross_validate import CrossValidate
from fracdask.operations.levels import checked_levels
from fracdask.options import (
    CvOptions,
    Join,
    JoinOptions,
    Keep,
    Missing,
    ModelOptions,
    Penalty,
    RunKeywords,
    Scoring,
    Select,
)
from fracdask.run.execution import run_job
from fracdask.run.job import Samples
from fracdask.targets.open import TargetsLike


@documented
def fit_cv(
    design: DesignLike,
    targets: TargetsLike,
    *,
    fractions: ArrayLike | None = None,
    alphas: ArrayLike | None = None,
    penalty: Penalty = ModelOptions.penalty,
    keep: Keep = ModelOptions.keep,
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
    """Choose each target's fraction by cross-validation, and refit on all samples.

    With neither `fractions` nor `alphas`, each target's whole path is searched.

    Returns
    -------
    xarray.Dataset
        `coef` (target, regressor); `cv_score` and `cv_se` (fraction, target); and `intercept`,
        `best_fraction`, `best_alpha`, `cv_r2` and `status` (target). With bands, also
        `band_weight` (target, band), `candidate_score` (candidate, target) and `candidate_weight`
        (candidate, band).

    See Also
    --------
    score : The score on new samples, which is the one to publish.

    Examples
    --------
    >>> best = fracdask.fit_cv(X, Y, groups=np.arange(60) // 20)
    >>> best.coef.shape, best.attrs["folds"]
    ((8, 3), '3, one for each group')
    """
    model = ModelOptions(penalty=penalty, keep=keep, missing=missing)
    choice = CvOptions(scoring=scoring, select=select, per_target=per_target)
    levels = checked_levels(fractions, alphas, per_target)
    study = Study(design, targets, levels, model, join, run.get("storage_options"), groups)
    problem = study.design.problem
    method, splits, folds = checked_splits(
        among_rows_in_use(cv, study.design.rows),
        study.groups,
        problem,
        scoring,
        study.runs,
        shuffle_seed,
    )
    check_method(method, len(splits), penalty, select)
    whole_path = per_target and fractions is None and alphas is None
    options = choice.attributes() | {"whole_path": int(whole_path)}

    def build(rows: Samples) -> CrossValidate:
        fields = study.fields(rows.problem) | options
        return CrossValidate.of(rows.problem, method, rows.splits, study.workload, **fields)

    described = {
        "cv": len(splits) or method,
        "folds": folds,
        "groups": int(groups is not None),
        "splits_digest": digest(splits),
    }
    job = study.job("fit_cv", build, splits, options | described)
    if study.design.bands is not None or band_weights is not None:
        job = BandedStudy(study).search_job(job, band_weights, method, options)
    return run_job(job, **run)


def check_method(method: str, splits: int, penalty: str, select: str) -> None:
    if penalty == "lasso" and method != "folds":
        raise InputError(f'The lasso has no closed form for cv="{method}". Give a number of folds.')
    if select == "1se" and (method == "gcv" or splits == 1):
        cause = 'cv="gcv"' if method == "gcv" else "a single split"
        raise InputError(
            f'select="1se" needs a standard error, which {cause} does not give. Use "best".'
        )
