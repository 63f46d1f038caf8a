"""The blocks and orders of a permutation test, from a model and its new samples."""

from typing import Any, NamedTuple

import numpy as np

from fracdask.api.fitted import FittedModel
from fracdask.api.new_samples import NewSamples
from fracdask.design.runs import rows_of_runs
from fracdask.errors import InputError
from fracdask.labels.times import steps_in_time
from fracdask.numerics.arrays import Array
from fracdask.numerics.cv.yardstick import Yardstick
from fracdask.numerics.factor.pieces import ALL, column_spans, part_of
from fracdask.numerics.significance.blocks import MOST_PERMUTATIONS, Rearrangements, default_length
from fracdask.numerics.significance.permutations import nuisance_gain
from fracdask.options import PermutationOptions, checked_whole

# The predictions that are looked at: stretches of targets, spread over the result.
STRETCHES, MOST_TARGETS, MOST_VALUES = 4, 128, 2**22


class Permutations(NamedTuple):
    plan: Rearrangements
    gain: float
    attrs: dict[str, Any]


def permutations_for(new: NewSamples, given: PermutationOptions) -> Permutations | None:
    count = checked_whole(given.permutations, "permutations", 0, MOST_PERMUTATIONS)
    seed = checked_whole(given.random_state, "random_state", 0)
    if not count:
        if given.block is not None or seed != PermutationOptions.random_state:
            raise InputError("`block` and `random_state` have no effect without `permutations`.")
        return None
    model = new.model
    roots, nuisance, _ = Yardstick.of(model.design.problem)
    counted = [rows[roots[rows] > 0] for rows in rows_of_runs(new.runs).values()]
    dates = new.dates
    counted = [rows[np.argsort(steps_in_time(dates, rows))] for rows in counted if len(rows)]
    if new.is_what_was_fitted:
        raise InputError(
            "These are the samples that the model was fitted on, so any target would seem "
            "significant. Test it on other samples."
        )
    confounds = np.vstack([roots / np.linalg.norm(roots), nuisance])
    length = None if given.block is None else checked_whole(given.block, "block", 1)
    series = np.zeros((len(roots), 1))
    if length is None or (length > 1 and len(nuisance)):
        series = _without(confounds, _some_predictions(model) * roots[:, None])
    length = length or default_length(series, counted, count)
    plan, gain = Rearrangements.draw(counted, length, count, seed), 1.0
    if len(nuisance):
        if length == 1:
            noise = np.random.default_rng(0).normal(size=(len(roots), _width(len(roots))))
            series = _without(confounds, noise * (roots > 0)[:, None])
        gain = nuisance_gain(plan, confounds, series)
    attrs = {"permutations": count, "block": length, "random_state": seed, "runs": len(counted)}
    return Permutations(plan, gain, attrs)


def _width(samples: int) -> int:
    return max(STRETCHES, min(MOST_TARGETS, MOST_VALUES // samples))


def _without(confounds: Array, series: Array) -> Array:
    return series - confounds.T @ (confounds @ series)


def _some_predictions(model: FittedModel) -> Array:
    """(sample, target). Where none of them varies, the regressors stand in."""
    matrix, result = model.design.problem.matrix, model.result
    targets, width = result.sizes["target"], _width(len(matrix))
    starts = np.linspace(0, targets, STRETCHES, endpoint=False).astype(int)
    some = np.unique((starts[:, None] + np.arange(width // STRETCHES)).clip(max=targets - 1))
    coef = result["coef"].isel(target=some).to_numpy().reshape(-1, result.sizes["regressor"])
    coef = coef[np.isfinite(coef).all(axis=1) & coef.any(axis=1)]
    if not len(coef):
        return part_of(matrix, ALL, slice(width))
    coef, order = coef[:: -(-len(coef) // width)], np.arange(matrix.shape[1])[model.columns]
    found = np.zeros((len(matrix), len(coef)))
    for span in column_spans(matrix):
        found += part_of(matrix, ALL, order[span]) @ coef[:, span].T
    return found
