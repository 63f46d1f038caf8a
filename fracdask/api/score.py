"""`score`: how well a fitted model predicts new samples."""

from __future__ import annotations

from typing import Unpack

import xarray as xr

from fracdask.aliases import Result
from fracdask.api.fitted import FittedModel
from fracdask.api.new_samples import NewSamples
from fracdask.api.permutations import permutations_for
from fracdask.design.design import DesignLike
from fracdask.digests import digest
from fracdask.docstrings import documented
from fracdask.numerics.arrays import precision_of
from fracdask.operations.permutation_test import PermutationTest
from fracdask.operations.score import Score, scoring_geometry
from fracdask.options import Join, JoinOptions, PermutationOptions, RunKeywords
from fracdask.run.execution import run_job
from fracdask.run.job import Samples
from fracdask.targets.open import TargetsLike


@documented
def score(
    result: Result,
    design: DesignLike,
    targets: TargetsLike,
    *,
    split: bool = False,
    permutations: int = PermutationOptions.permutations,
    block: int | None = None,
    random_state: int = PermutationOptions.random_state,
    join: Join = JoinOptions.join,
    **run: Unpack[RunKeywords],
) -> xr.Dataset:
    """Score a fitted model on new samples, with their own design's nuisance and weights.

    Returns
    -------
    xarray.Dataset
        `r2`, `correlation` and `mse` (target), after the `fraction` or `alpha` of a result of
        `fit`, with the coordinate `status`. With `split`, also `split_r2` (band, target), which
        sums to `r2`. With `permutations`, also the one-sided `p_value`, `q_value` and `p_fwer` of
        `correlation`.

    Examples
    --------
    >>> best = fracdask.fit_cv(X[:40], Y[:40])
    >>> fracdask.score(best, X[40:], Y[40:]).r2.median().item() > 0.3
    True
    >>> fracdask.score(best, X[40:], Y[40:], permutations=99).p_value.min().item()
    0.01
    """
    model = FittedModel(result, design, run.get("storage_options"), split)
    new = NewSamples(model, targets, join, run.get("storage_options"))
    wanted = PermutationOptions(permutations=permutations, block=block, random_state=random_state)
    test = permutations_for(new, wanted)

    def build(samples: Samples) -> Score:
        matrix, geometry = scoring_geometry(model.in_own_terms(samples.problem))
        precision = precision_of(new.aligned.columns.source.dtype)
        fields = {**model.fields(matrix), **geometry, "precision": precision}
        return (
            PermutationTest(**fields, plan=test.plan, gain=test.gain) if test else Score(**fields)
        )

    attrs = {} if test is None else test.attrs | {"blocks_digest": digest(test.plan.blocks)}
    return run_job(new.job("score", build, {}, summable=test is None, **attrs), **run)
